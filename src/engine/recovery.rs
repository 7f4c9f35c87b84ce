//! Opening a store: take up the checkpoint's runs, rebuild those that are lost, and catch up with the log.
//!
//! A restart, a new shape of cluster, a lost cache and a changed pipeline all take this one road.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use tokio::runtime::Handle;
use trueup_dataflows::{Arrangement, Weight};

use super::applier::Applier;
use super::budget::Budget;
use super::checkpoint::LastCheckpoint;
use super::core::{Core, RUNS, SCRATCH, everywhere, staged};
use super::feeds::Feeds;
use super::ledger::{Backlog, Book, Ledger};
use super::snapshot::Snapshot;
use super::{definition, retention};
use crate::Result;
use crate::cluster::{Cluster, Command, Failure, Layout, Setup};
use crate::decode::stored_schema;
use crate::parallel::Claims;
use crate::pipeline::Pipeline;
use crate::sql::Zone;
use crate::store::{Action, Catalog, Checkpoint, Files, Journal, Log, Objects, Opened};

pub fn open(
    pipeline: Arc<Pipeline>,
    data: &Path,
    cache: &Path,
    budget: Budget,
    force: bool,
    runtime: Handle,
) -> Result<Arc<Core>> {
    let files = Arc::new(Files::new(Objects::in_folder(data, runtime.clone())?));
    let (journal, histories) = Journal::open(&files)?;
    let Opened { mut log, checkpoint, mut catalog, midway, receipts, recent } = Log::open(&files, journal.epoch())?;
    let layout = Arc::new(Layout::new(Arc::clone(&pipeline)));

    // This commit also fences any earlier writer.
    let commits = catalog.epoch - checkpoint.catalog.epoch;
    let define = Action::Define(Arc::new(definition::define(&layout, &catalog, force)?));
    catalog.apply(&define);
    catalog.epoch = log.commit(vec![define], None)??;
    let feeds = Feeds::open(journal, histories, &pipeline, &catalog)?;
    log.delete_strays()?;

    let (failure, catalog) = (Arc::new(Failure::default()), Arc::new(catalog));
    let Budget { processes, workers, memory, hot_bytes, .. } = budget;
    let runs = cache.join(RUNS);
    let setup = Setup {
        pipeline: pipeline.text().to_owned(),
        seed: checkpoint.seed,
        processes,
        workers,
        memory,
        hot_bytes,
        runs,
    };
    let cluster = Arc::new(Cluster::start(&setup, Arc::clone(&layout), &failure)?);
    let applier =
        Applier::start(Arc::clone(&cluster), Arc::clone(&catalog), budget.group_bytes / 2, Arc::clone(&failure));
    let applier = Arc::new(applier?);
    let book = Book {
        log,
        catalog: Arc::clone(&catalog),
        staging: Vec::new(),
        backlog: Backlog { commits: commits + 1, ..Backlog::default() },
        recent,
        applier: Arc::clone(&applier),
        failure: Arc::clone(&failure),
        closed: false,
    };
    let core = Arc::new(Core {
        schemas: pipeline.streams.iter().map(stored_schema).collect(),
        zone: Zone::new(pipeline.timezone),
        seed: checkpoint.seed,
        scratch: cache.join(SCRATCH),
        ledger: Ledger::new(book, receipts),
        next_ids: catalog.tables.iter().map(|(name, table)| (name.clone(), table.next_id.into())).collect(),
        last_checkpoint: LastCheckpoint::new(checkpoint.clone()).into(),
        groups: Claims::new(budget.groups),
        large_scans: Claims::new(budget.large_scans),
        query_log: Arc::default(),
        sources: Default::default(),
        turns: Claims::new(1),
        pipeline,
        layout,
        budget,
        runtime,
        files,
        cluster,
        applier,
        feeds,
        failure,
    });
    core.recover(&checkpoint, midway, &catalog).inspect_err(|_| core.stop())?;
    Ok(core)
}

impl Core {
    /// `recorded` is the catalog up to which the feeds have their changes.
    fn recover(self: &Arc<Self>, checkpoint: &Checkpoint, recorded: Catalog, latest: &Catalog) -> Result<()> {
        let (then, now, cache) = (&checkpoint.catalog.definition, &latest.definition, self.cluster.cache());
        let arrangements = self.layout.plan.arrangements();
        let runs_of =
            |arrangement: Arrangement| checkpoint.runs.get(&self.layout.label(arrangement)).into_iter().flatten();
        let is_rollup = |arrangement: &Arrangement| matches!(arrangement, Arrangement::Rollup(_));

        // Rollups may have outlived their rows, so they come from their own files, never from a replay.
        let same =
            |name: &String| then.rollups.get(name).map(|old| &old.signature) == Some(&now.rollups[name].signature);
        let kept: Vec<bool> = self.pipeline.rollups.iter().map(|rollup| same(&rollup.name)).collect();
        let mut keyed_runs = arrangements.iter().filter(|name| !is_rollup(name)).flat_map(|&name| runs_of(name));
        let whole = then.signature == now.signature
            && !kept.contains(&false)
            && keyed_runs.all(|run| cache.open(&run.name).is_some());
        let mut restored = Vec::new();
        for (number, &arrangement) in arrangements.iter().enumerate() {
            if let Arrangement::Rollup(rollup) = arrangement {
                if !kept[rollup] {
                    continue;
                }
                for run in runs_of(arrangement).filter(|run| cache.open(&run.name).is_none()) {
                    self.rebuild_rollup_run(
                        rollup,
                        &run.name,
                        checkpoint.rollup_files.get(&run.name).map_or(&[], Vec::as_slice),
                    )?;
                }
            } else if !whole {
                continue;
            }
            restored.extend(runs_of(arrangement).map(|run| (number, run.clone())));
        }
        let needed: BTreeSet<_> = restored.iter().map(|(_, run)| &run.name).collect();
        cache.delete(cache.list().iter().filter(|name| !needed.contains(name)));
        self.applier.command(Command::Restore(restored)).wait()?;
        self.applier.command(Command::Expire(retention::expiry(self, latest)?)).wait()?;

        let since = self.pipeline.rollups.iter().map(|rollup| now.rollups[&rollup.name].since);
        let since: Vec<i64> = since.map(|day| day.map_or(i64::MIN, |day| self.zone.day_start(day))).collect();
        if !whole {
            if checkpoint.catalog.days().next().is_some() {
                tracing::info!("rebuilding the cache from the stored rows");
            }
            let muted = since.iter().zip(&kept).map(|(&since, &kept)| if kept { i64::MAX } else { since });
            self.applier.command(Command::CountSince(muted.collect())).wait()?;
            self.replay(&Catalog::default(), &checkpoint.catalog, everywhere)?;
        }
        self.applier.command(Command::CountSince(since)).wait()?;
        let replayed = match self.feeds.are_resumed {
            true => self.replay_for_feeds(&checkpoint.catalog, recorded, latest)?,
            false => self.replay(&checkpoint.catalog, latest, everywhere)?,
        };
        self.start_recording(latest.epoch)?;
        self.advance_lines()?;
        // The next start should not have to do it all again.
        self.ledger.lock().backlog.urgent = !whole || replayed;
        Ok(())
    }

    /// Replays in two parts. The second is staged like a correction, so that it is one step for the feeds.
    fn replay_for_feeds(self: &Arc<Self>, before: &Catalog, recorded: Catalog, after: &Catalog) -> Result<bool> {
        let differ = self.replay(before, &recorded, everywhere)? | self.replay(&recorded, after, staged)?;
        let unswitched = Snapshot { catalog: Arc::new(recorded), view: Arc::clone(&self.release_staged()?.view) };
        self.record_step(&Arc::new(unswitched), &self.applier.command(Command::Switch).wait()?, true)?;
        Ok(differ)
    }

    /// Brings the dataflow from one catalog to another, in the views that `sign` says, and says whether they differ.
    fn replay(&self, before: &Catalog, after: &Catalog, sign: fn(i8) -> Weight) -> Result<bool> {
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
