//! The switch from one core to the next, and the way by which writes that began on the old one reach the new.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::SHORT_ROUND;
use super::backfill::Backfill;
use super::conversion::Conversion;
use super::course::Migration;
use super::plan::Plan;
use crate::cluster::Command;
use crate::engine::Engine;
use crate::engine::core::Core;
use crate::engine::generation::Generation;
use crate::engine::ledger::Backlog;
use crate::engine::pieces::{Group, Heap, Shelf, checksum};
use crate::store::Action;
use crate::{Error, Result, parallel};

const LOOK_EVERY: Duration = Duration::from_millis(20);

/// The core that has taken another's place.
pub struct Successor {
    pub core: Arc<Core>,
    conversions: Vec<Option<Arc<Conversion>>>,
}

impl Successor {
    /// Rows that were decoded for a stream of the old core, as if they had been stored in time, and their new stream.
    pub fn convert(&self, was: usize, group: &Group) -> Result<(usize, Group)> {
        let dropped = || Error::NotFound("the stream was dropped from the pipeline during the write".to_owned());
        let unfit = |_| Error::Unavailable("the pipeline changed during the write; try again".to_owned());
        let (conversion, mut converted) = (self.conversions[was].as_ref().ok_or_else(dropped)?, Group::default());
        for (&(shelf, day), heap) in &group.heaps {
            for batch in &heap.batches {
                let batch = conversion.convert(shelf, batch.clone()).map_err(unfit)?;
                let checksum = if shelf == Shelf::Rows { checksum(&batch)? } else { 0 };
                converted.heaps.entry((shelf, day)).or_default().absorb(Heap::of(batch, checksum));
            }
        }
        Ok((conversion.stream, converted))
    }
}

impl Core {
    fn latest(self: &Arc<Self>) -> &Arc<Self> {
        self.successor.get().map_or(self, |next| next.core.latest())
    }

    /// For another reason than that it was replaced.
    fn has_stopped(&self) -> bool {
        self.check_running().is_err() && self.successor.get().is_none()
    }

    pub(super) fn checkpoint_soon(&self) {
        self.ledger.lock().backlog += Backlog { commits: 1, urgent: true, ..Backlog::default() };
    }

    /// Does work that needs no particular pipeline, on the next core if this one is replaced first.
    pub fn or_successor<T>(self: &Arc<Self>, work: impl Fn(&Arc<Self>) -> Result<T>) -> Result<T> {
        work(self).or_else(|error| self.successor.get().map_or(Err(error), |next| next.core.or_successor(work)))
    }
}

impl Engine {
    /// Stops a generation that has been replaced, once the queries and writes that began on it have ended.
    pub(super) fn retire(&self, old: Arc<Generation>) {
        let retire = move || {
            let is_in_use = || Arc::strong_count(&old) > 1 || Arc::strong_count(&old.core) > 1;
            while is_in_use() && !old.core.latest().has_stopped() {
                std::thread::sleep(LOOK_EVERY);
            }
            let current = Arc::downgrade(old.core.latest());
            old.stop();
            drop(old);
            // The next checkpoint deletes its runs and files.
            current.upgrade().inspect(|core| core.checkpoint_soon());
        };
        let mut retiring = self.running.retiring.lock();
        retiring.retain(|thread| !thread.is_finished());
        retiring.extend(
            parallel::spawn("retire", retire).inspect_err(|error| _ = self.core().failure.raise(error.clone())),
        );
    }
}

impl Backfill<'_> {
    /// Holds up the old core's commits for good, and makes the new one's first. Returns how long writers waited.
    pub fn hand_over(mut self, force: bool, show: impl FnOnce(&Arc<Core>) -> Result<()>) -> Result<(Plan, Duration)> {
        let (old, new) = (self.old, Arc::clone(&self.core));
        let (asked, old_last) = (Instant::now(), old.last_checkpoint.lock());
        if asked.elapsed() > SHORT_ROUND {
            self.catch_up()?;
        }
        let (mut old_book, held) = (old.ledger.lock(), Instant::now());
        // What was empty when the change began may have rows by now.
        Migration::new(&old.layout, Arc::clone(&new.pipeline), &old_book.catalog)?.allowed(force)?;
        // The feeds then have every change up to here.
        let settled = old_book.publish(Vec::new(), Command::None);
        self.follow(&old_book.catalog, true)?;
        settled.wait().and_then(|_| old.check_running())?;
        let define = {
            let mut book = new.ledger.lock();
            new.next_ids.iter().for_each(|(table, next)| next.store(book.catalog.tables[table].next_id, Relaxed));
            (book.log, book.recent, book.closed) = (old_book.log.clone(), old_book.recent.clone(), false);
            Action::Define(Arc::clone(&book.catalog.definition))
        };
        let mut last = new.last_checkpoint.lock();
        last.stored.receipts.clone_from(&old_last.stored.receipts);
        last.stored.keys.clone_from(&old_last.stored.keys);
        if let Err(error) = new.commit_checkpoint(&mut last, vec![define]) {
            // It may have happened, which the old core finds out with its next commit.
            old_book.log = new.ledger.lock().log.clone();
            return Err(error);
        }
        drop(last);
        old_book.close();

        // The store has the new pipeline now, so after a failure only opening it again will do.
        let epoch = new.ledger.lock().catalog.epoch;
        let shown = new.failure.check().and_then(|()| new.take_over_feeds(old)).and_then(|()| show(&new));
        shown.map_err(|error| old.failure.raise(error))?;
        let conversions = self.migration.conversions.clone();
        let notes = conversions.iter().flatten().flat_map(|conversion| conversion.refill.misfits()).collect();
        old.successor.get_or_init(|| Successor { core: new, conversions });
        old.failure.close();
        Ok((Plan { epoch: Some(epoch), notes, ..self.migration.plan.clone() }, held.elapsed()))
    }
}
