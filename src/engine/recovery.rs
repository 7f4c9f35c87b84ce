//! Recovery: take up the checkpoint's runs, rebuild those that are lost, and catch up with the log.
//!
//! A restart, a new shape of cluster, a lost cache and a replica all take this one road.

use std::sync::Arc;

use trueup_dataflows::{Arrangement, Weight};

use super::core::{Core, everywhere, staged};
use super::retention;
use super::snapshot::Snapshot;
use crate::Result;
use crate::cluster::Command;
use crate::pipeline::Rollup;
use crate::store::{Catalog, Checkpoint, RunRef};

impl Core {
    /// `recorded` is the catalog up to which the feeds have their changes.
    pub fn recover(self: &Arc<Self>, checkpoint: &Checkpoint, recorded: Catalog, latest: &Catalog) -> Result<()> {
        let (then, now) = (&checkpoint.catalog.definition, &latest.definition);
        let same =
            |name: &String| then.rollups.get(name).map(|old| &old.signature) == Some(&now.rollups[name].signature);
        let kept: Vec<bool> = self.pipeline.rollups.iter().map(|rollup| same(&rollup.name)).collect();
        let (whole, runs) =
            self.find_runs(checkpoint, &kept, then.signature == now.signature && !kept.contains(&false))?;
        let mut needless = self.cluster.list_runs()?;
        runs.iter().for_each(|(_, run)| _ = needless.remove(&run.name));
        self.cluster.delete_runs(needless.into_iter().collect())?;
        self.restore(runs, latest)?;
        if !whole {
            if checkpoint.catalog.days().next().is_some() {
                tracing::info!("rebuilding the cache from the stored rows");
            }
            self.count_since(latest, &kept)?;
            self.replay(&Catalog::default(), &checkpoint.catalog, everywhere)?;
        }
        self.count_since(latest, &[])?;
        let replayed = match self.feeds.are_resumed {
            true => self.replay_for_feeds(&checkpoint.catalog, recorded, latest)?,
            false => self.replay(&checkpoint.catalog, latest, everywhere)?,
        };
        if self.replica.is_none() {
            self.start_recording(latest.epoch)?;
            self.advance_lines()?;
        }
        // The next start should not have to do it all again.
        self.ledger.lock().backlog.urgent = !whole || replayed;
        Ok(())
    }

    /// Gives the workers a checkpoint's runs of the `kept` rollups, and with `rows` those of the rows and marks if none
    /// of them is lost. Returns whether that is so, and all those runs by arrangement.
    pub fn find_runs(
        &self,
        checkpoint: &Checkpoint,
        kept: &[bool],
        rows: bool,
    ) -> Result<(bool, Vec<(usize, RunRef)>)> {
        let arrangements = self.layout.plan.arrangements();
        let runs_of =
            |arrangement: Arrangement| checkpoint.runs.get(&self.layout.label(arrangement)).into_iter().flatten();
        let is_rollup = |arrangement: &Arrangement| matches!(arrangement, Arrangement::Rollup(_));
        let keyed_runs = arrangements.iter().filter(|name| !is_rollup(name)).flat_map(|&name| runs_of(name));
        let whole = rows && self.cluster.place_runs(keyed_runs)?.is_empty();
        let mut found = Vec::new();
        for (number, &arrangement) in arrangements.iter().enumerate() {
            if let Arrangement::Rollup(rollup) = arrangement {
                if !kept[rollup] {
                    continue;
                }
                // Rollups may have outlived their rows, so they come from their own files, never from a replay.
                for name in self.cluster.place_runs(runs_of(arrangement))? {
                    self.rebuild_rollup_run(
                        rollup,
                        name,
                        checkpoint.rollup_files.get(name).map_or(&[], Vec::as_slice),
                    )?;
                    self.cluster.place_runs(runs_of(arrangement).filter(|run| run.name == name))?;
                }
            } else if !whole {
                continue;
            }
            found.extend(runs_of(arrangement).map(|run| (number, run.clone())));
        }
        Ok((whole, found))
    }

    /// Has the workers take up runs, and forget what has expired under `catalog`.
    pub fn restore(&self, runs: Vec<(usize, RunRef)>, catalog: &Catalog) -> Result<()> {
        self.applier.command(Command::Restore(runs)).wait()?;
        self.applier.command(Command::Expire(retention::expiry(self, catalog)?)).wait().map(drop)
    }

    /// From now on each rollup counts the events since its history starts, unless it is `muted`.
    pub fn count_since(&self, catalog: &Catalog, muted: &[bool]) -> Result<()> {
        let since = |(at, rollup): (usize, &Rollup)| match catalog.definition.rollups[&rollup.name].since {
            _ if muted.get(at) == Some(&true) => i64::MAX,
            since => since.map_or(i64::MIN, |day| self.zone.day_start(day)),
        };
        let since = self.pipeline.rollups.iter().enumerate().map(since).collect();
        self.applier.command(Command::CountSince(since)).wait().map(drop)
    }

    /// Replays in two parts. The second is staged like a correction, so that it is one step for the feeds.
    fn replay_for_feeds(self: &Arc<Self>, before: &Catalog, recorded: Catalog, after: &Catalog) -> Result<bool> {
        let differ = self.replay(before, &recorded, everywhere)? | self.replay(&recorded, after, staged)?;
        let unswitched = Snapshot { catalog: Arc::new(recorded), view: Arc::clone(&self.release_staged()?.view) };
        self.record_step(&Arc::new(unswitched), &self.applier.command(Command::Switch).wait()?, true)?;
        Ok(differ)
    }

    /// Brings the dataflow from one catalog to another, in the views that `sign` says, and says whether they differ.
    pub fn replay(&self, before: &Catalog, after: &Catalog, sign: fn(i8) -> Weight) -> Result<bool> {
        let mut days = Vec::new();
        for (order, name) in self.pipeline.stream_names().into_iter().enumerate() {
            let stream = self.pipeline.stream(name)?;
            days.extend(
                after
                    .tables
                    .get(name)
                    .into_iter()
                    .flat_map(|table| &table.days)
                    .map(|(&number, day)| (number, order, stream, day)),
            );
        }
        // Day by day and roots first, most followers find their root at once, and while it is hot.
        days.sort_unstable_by_key(|&(number, order, ..)| (number, order));
        let (empty, mut differ) = (Arc::default(), false);
        for (number, _, stream, day) in days {
            let old = before.day(self.stream_name(stream), number).unwrap_or(&empty);
            if !Arc::ptr_eq(old, day) {
                self.send_difference(stream, old, day, sign)?;
                differ = true;
            }
        }
        Ok(differ)
    }
}
