//! Checkpoints: the log's rows go to Parquet and hot batches to runs, and what nothing needs is deleted.
//!
//! A checkpoint is cut at one epoch and written beside ingestion. It counts from the commit that names it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use trueup_dataflows::Arrangement;

use super::core::Core;
use super::ledger::Backlog;
use super::write::Turn;
use crate::Result;
use crate::cluster::Command;
use crate::store::{Action, CHECKPOINTS, Catalog, Checkpoint, Receipt};

/// A checkpoint is due after so much. These bound the time that a restart takes.
const MOST_ROWS: u64 = 8_000_000;
const MOST_COMMITS: u64 = 4096;
const MOST_TAILS: u64 = 4096;
const LONGEST_WAIT: Duration = Duration::from_secs(300);
const TICK: Duration = Duration::from_millis(250);
const LOOK_FOR_SUCCESSOR_EVERY: Duration = Duration::from_millis(500);
const TIDY_EVERY: Duration = Duration::from_secs(10);

pub struct LastCheckpoint {
    /// Holding it keeps the files that recovery needs.
    pub stored: Checkpoint,
    /// The catalog before days expired from it. Recovery needs its files until the next checkpoint.
    pub before_expiry: Option<Arc<Catalog>>,
    made: Instant,
}

impl LastCheckpoint {
    pub fn new(stored: Checkpoint) -> Self {
        Self { stored, before_expiry: None, made: Instant::now() }
    }
}

impl Core {
    /// Whether the log holds `times` what makes a checkpoint due.
    fn is_over(&self, backlog: &Backlog, times: u64) -> bool {
        backlog.tails > times * MOST_TAILS
            || backlog.tail_bytes > times as usize * self.budget.tail_bytes
            || backlog.commits > times * MOST_COMMITS
    }

    /// Holds a writer up while checkpoints are behind, since the log's rows are in memory too.
    pub fn make_room_in_log(self: &Arc<Self>) -> Result<()> {
        if self.is_over(&self.ledger.recent_backlog(), 2) {
            let mut last = self.last_checkpoint.lock();
            let backlog = self.ledger.lock().backlog;
            if self.is_over(&backlog, 2) {
                self.write_checkpoint(&mut last)?;
            }
        }
        Ok(())
    }

    /// Checkpoints and tidies whenever it is due, until the engine stops.
    pub fn keep_house(self: Arc<Self>) {
        if let Some(replica) = &self.replica {
            return self.follow(replica);
        }
        let (mut tidied, mut pause, mut idle) = (Instant::now(), TICK, (0, Instant::now()));
        // The others wait while a machine comes back, so there a restart has less to replay.
        let most_rows = if self.cluster.hosts().is_some() { MOST_ROWS / 2 } else { MOST_ROWS };
        while self.failure.sleep(pause) {
            self.look_for_successor(&mut idle);
            let made = self.last_checkpoint.lock().made;
            let backlog = self.ledger.lock().backlog;
            let stale = backlog.commits > 0 && made.elapsed() > LONGEST_WAIT;
            let done = if stale || backlog.urgent || backlog.rows > most_rows || self.is_over(&backlog, 1) {
                self.checkpoint().map(drop)
            } else if tidied.elapsed() > TIDY_EVERY {
                tidied = Instant::now();
                self.advance_lines().and_then(|()| self.expire_changes()).and_then(|()| self.delete_unused())
            } else {
                Ok(())
            };
            pause = if done.is_ok() { TICK } else { TIDY_EVERY };
            if let (Err(error), None) = (done, self.successor.get()) {
                tracing::warn!("a checkpoint failed, and will be tried again: {error}");
            }
        }
    }

    /// A leader that commits nothing would go on answering from a store that another has taken over. `idle` is the
    /// last epoch seen here, and when the store last bore it out.
    fn look_for_successor(&self, idle: &mut (u64, Instant)) {
        let book = self.ledger.lock();
        if book.catalog.epoch == idle.0 {
            if idle.1.elapsed() < LOOK_FOR_SUCCESSOR_EVERY {
                return;
            }
            book.log.is_overtaken().map(|error| self.failure.raise(error));
        }
        *idle = (book.catalog.epoch, Instant::now());
    }

    pub fn checkpoint(self: &Arc<Self>) -> Result<u64> {
        self.files.check_writable()?;
        let mut last = self.last_checkpoint.lock();
        self.advance_lines()?;
        self.expire_changes()?;
        self.expire(&mut last)?;
        if self.ledger.lock().backlog.commits > 0 || last.before_expiry.is_some() {
            self.write_checkpoint(&mut last)?;
        }
        self.failure.check()?;
        Ok(self.applier.snapshot().catalog.epoch)
    }

    fn delete_unused(&self) -> Result<()> {
        // The log of a core that has been replaced is out of date.
        if let Some(mut book) = Some(self.ledger.lock()).filter(|book| !book.closed) {
            book.log.discard_until(0);
        }
        self.files.empty_bin()
    }

    fn write_checkpoint(self: &Arc<Self>, last: &mut LastCheckpoint) -> Result<()> {
        let runs_before = self.cluster.list_runs()?;
        let in_use = self.commit_checkpoint(last, Vec::new())?;
        self.ledger.lock().log.discard_until(last.stored.catalog.epoch);
        if !self.turns.is_held(&Turn::Migration) {
            self.cluster.delete_runs(runs_before.difference(&in_use).cloned().collect())?;
        }
        self.files.empty_bin()
    }

    /// Does all the work of a checkpoint but its commit, which leaves the next one little to do.
    pub fn rehearse_checkpoint(self: &Arc<Self>) -> Result<()> {
        self.cut_checkpoint(&mut self.last_checkpoint.lock(), None).map(drop)
    }

    /// Writes a checkpoint and commits it with `actions`. Returns the runs in use.
    pub fn commit_checkpoint(&self, last: &mut LastCheckpoint, actions: Vec<Action>) -> Result<BTreeSet<String>> {
        self.cut_checkpoint(last, Some(actions))
    }

    /// Without `actions` to commit it with, it is a rehearsal.
    fn cut_checkpoint(&self, last: &mut LastCheckpoint, actions: Option<Vec<Action>>) -> Result<BTreeSet<String>> {
        let (cut, backlog, receipts) = {
            let mut book = self.ledger.lock();
            let durable = last.stored.rollup_files.keys().cloned().collect();
            (
                book.publish(Vec::new(), Command::Persist(durable)),
                std::mem::take(&mut book.backlog),
                book.recent.clone(),
            )
        };
        let written = cut.wait().map(|snapshot| Arc::clone(&snapshot.catalog));
        let (checkpoint, in_use) = written
            .and_then(|catalog| self.write_cut(&last.stored, &catalog, &receipts, actions))
            .inspect_err(|_| {
                self.ledger.lock().backlog += backlog;
            })?;
        *last = LastCheckpoint::new(checkpoint);
        Ok(in_use)
    }

    fn write_cut(
        &self,
        last: &Checkpoint,
        catalog: &Catalog,
        receipts: &[Receipt],
        actions: Option<Vec<Action>>,
    ) -> Result<(Checkpoint, BTreeSet<String>)> {
        let mut checkpoint = Checkpoint { seed: self.seed, catalog: catalog.clone(), ..Checkpoint::default() };
        let merges = self.compact(catalog)?;
        merges.iter().for_each(|merge| merge.apply(&mut checkpoint.catalog));
        checkpoint.receipts = self.write_file_receipts(&last.receipts, receipts)?;
        checkpoint.keys = self.write_keys(&last.keys, receipts)?;

        let (persisted, arrangements) = (self.cluster.persisted()?, self.layout.plan.arrangements());
        let mut unwritten = Vec::new();
        checkpoint.runs = self.layout.label_runs(&persisted.runs);
        for (number, run) in persisted.runs {
            if let Arrangement::Rollup(rollup) = arrangements[number] {
                match last.rollup_files.get(&run.name) {
                    Some(files) => _ = checkpoint.rollup_files.insert(run.name.clone(), files.clone()),
                    None => unwritten.push((rollup, run.name.clone())),
                }
            }
        }
        checkpoint.rollup_files.extend(self.write_rollup_files(&unwritten)?);

        let file = actions.is_some().then(|| self.files.write_json(CHECKPOINTS, &checkpoint)).transpose()?;
        let visible = {
            let mut book = self.ledger.lock();
            if let Some(actions) = actions {
                book.record(actions, file)?;
            }
            book.recent.drain(..receipts.len());
            merges.iter().for_each(|merge| merge.apply(Arc::make_mut(&mut book.catalog)));
            book.publish(Vec::new(), Command::None)
        };
        // The checkpoint stands even if the cluster fails now, and that failure is reported where it is met.
        _ = visible.wait();
        Ok((checkpoint, persisted.in_use.into_iter().collect()))
    }
}
