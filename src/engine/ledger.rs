//! The order of everything: commits to the log, each followed by its step.
//!
//! Writers queue their pieces and then take the lock. Whoever gets it commits all that is queued, so one
//! sync serves as many writes as came during the last.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use parking_lot::{Mutex, MutexGuard};
use trueup_dataflows::Weight;

use super::applier::{Applier, Step, Visible, closed};
use super::pieces::Piece;
use crate::cluster::{Command, Failure, Feed};
use crate::store::{Action, Body, Catalog, Log, Receipt, Receipts, StoredFile};
use crate::{Error, Result};

/// A day of a stream whose replacement is being staged.
pub struct StagedDay {
    pub stream: usize,
    pub day: i32,
    /// Whether it will show its live rows after the switch.
    pub live: bool,
}

/// What has been committed since the last checkpoint began.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backlog {
    pub commits: u64,
    pub rows: u64,
    pub tails: u64,
    pub tail_bytes: usize,
    /// Something happened that would be dear to do again at the next start.
    pub urgent: bool,
}

impl std::ops::AddAssign for Backlog {
    fn add_assign(&mut self, other: Self) {
        self.commits += other.commits;
        self.rows += other.rows;
        self.tails += other.tails;
        self.tail_bytes += other.tail_bytes;
        self.urgent |= other.urgent;
    }
}

/// A write that is durable.
#[derive(Clone)]
pub struct Appended {
    pub epoch: u64,
    pub shadowed: u64,
    pub visible: Visible,
}

/// What is committed with a write's rows.
#[derive(Default)]
pub struct Others {
    pub actions: Vec<Action>,
    /// The rows that those take out of the dataflow.
    pub feeds: Vec<Feed>,
}

struct Waiting {
    pieces: Vec<Piece>,
    receipt: Option<Receipt>,
    others: Others,
    outcome: Arc<OnceLock<Result<Appended>>>,
}

pub struct Ledger {
    waiting: Mutex<Vec<Waiting>>,
    book: Mutex<Book>,
    pub receipts: Arc<Mutex<Receipts>>,
    /// As of the last append, for writers that must not wait for the book to learn it.
    backlog: Mutex<Backlog>,
}

/// The state that commits change.
pub struct Book {
    pub log: Log,
    pub catalog: Arc<Catalog>,
    pub staging: Vec<StagedDay>,
    pub backlog: Backlog,
    /// The receipts that no checkpoint holds yet.
    pub recent: Vec<Receipt>,
    /// Running time since then is not in the catalog's clock yet.
    pub clock_set: Instant,
    pub applier: Arc<Applier>,
    pub failure: Arc<Failure>,
    pub closed: bool,
}

impl Ledger {
    pub fn new(book: Book, receipts: Arc<Mutex<Receipts>>) -> Self {
        Self { waiting: Mutex::default(), book: book.into(), receipts, backlog: Mutex::default() }
    }

    /// Holds up all commits.
    pub fn lock(&self) -> MutexGuard<'_, Book> {
        self.book.lock()
    }

    pub fn recent_backlog(&self) -> Backlog {
        *self.backlog.lock()
    }

    /// Commits pieces, their receipt and other actions together.
    pub fn append(&self, pieces: Vec<Piece>, receipt: Option<Receipt>, others: Others) -> Result<Appended> {
        let outcome = Arc::new(OnceLock::new());
        self.waiting.lock().push(Waiting { pieces, receipt, others, outcome: Arc::clone(&outcome) });
        let mut book = self.book.lock();
        if outcome.get().is_none() {
            let waiting = std::mem::take(&mut *self.waiting.lock());
            let receipts = book.append(waiting);
            let mut known = self.receipts.lock();
            receipts.iter().for_each(|receipt| known.insert(receipt));
            book.recent.extend(receipts);
            *self.backlog.lock() = book.backlog;
        }
        outcome.get().cloned().unwrap_or_else(|| Err(Error::Internal("a commit was cut short".to_owned())))
    }
}

impl Book {
    pub fn close(&mut self) {
        self.closed = true;
    }

    /// In which views live rows for a day count.
    fn weight(&self, stream: usize, piece: &Piece) -> Weight {
        let live = self.catalog.day(&piece.table, piece.day).is_none_or(|day| day.copy().is_none());
        let staged = self.staging.iter().find(|staged| (staged.stream, staged.day) == (stream, piece.day));
        Weight { live: live.into(), corrected: staged.map_or(live, |staged| staged.live).into() }
    }

    /// Answers every write, and returns the receipts that are now durable.
    fn append(&mut self, waiting: Vec<Waiting>) -> Vec<Receipt> {
        let (mut actions, mut feeds, mut outcomes) = (Vec::new(), Vec::new(), Vec::new());
        for Waiting { pieces, mut receipt, others, outcome } in waiting {
            let line = |piece: &Piece| self.catalog.tables.get(&piece.table).and_then(|table| table.line);
            if pieces.iter().any(|piece| Some(piece.day) < line(piece)) {
                _ = outcome
                    .set(Err(Error::Unavailable("the retention line moved during the write; try again".to_owned())));
                continue;
            }
            let mut shadowed = 0;
            for piece in pieces {
                if let Some(stream) = piece.stream {
                    let weight = self.weight(stream, &piece);
                    shadowed += if weight.live == 0 { piece.segment.ids.len() } else { 0 };
                    if weight != (Weight { live: 0, corrected: 0 }) {
                        feeds.extend(piece.rows().map(|rows| Feed { stream, weight, rows }));
                    }
                }
                actions.push(Action::Append { table: piece.table, day: piece.day, segment: piece.segment });
            }
            if let Some(Receipt::Key { counts, .. }) = &mut receipt {
                counts.shadowed = shadowed;
            }
            actions.extend(others.actions);
            feeds.extend(others.feeds);
            actions.extend(receipt.map(Action::Receipt));
            outcomes.push((outcome, shadowed));
        }
        let receipts = actions.iter().filter_map(Action::receipt).cloned().collect();
        let committed = self.record(actions, None).map(|()| self.publish(feeds, Command::None));
        for (outcome, shadowed) in outcomes {
            _ = outcome.set(committed.clone().map(|visible| Appended { epoch: self.catalog.epoch, shadowed, visible }));
        }
        if committed.is_ok() { receipts } else { Vec::new() }
    }

    /// Makes actions durable and applies them to the catalog. With `checkpoint`, recovery starts from that.
    pub fn record(&mut self, actions: Vec<Action>, checkpoint: Option<Arc<StoredFile>>) -> Result<()> {
        self.failure.check()?;
        if self.closed {
            return Err(closed());
        }
        let epoch = self.log.commit(actions.clone(), checkpoint).map_err(|error| self.failure.raise(error))??;
        let catalog = Arc::make_mut(&mut self.catalog);
        catalog.epoch = epoch;
        self.backlog.commits += u64::from(!actions.is_empty());
        for action in &actions {
            catalog.apply(action);
            match action {
                Action::Append { segment, .. } => {
                    self.backlog.rows += segment.ids.len();
                    if let Body::Tail(_) = segment.body {
                        self.backlog.tails += 1;
                        self.backlog.tail_bytes += segment.bytes;
                    }
                }
                Action::Correct { .. } | Action::Withdraw { .. } => self.backlog.urgent = true,
                _ => {}
            }
        }
        Ok(())
    }

    /// Has readers move to the catalog as it is now, once the dataflow has these rows and has obeyed.
    pub fn publish(&self, feeds: Vec<Feed>, command: Command) -> Visible {
        self.applier.submit(Step { feeds, command, catalog: Some(Arc::clone(&self.catalog)) })
    }

    pub fn commit(&mut self, actions: Vec<Action>, command: Command) -> Result<Visible> {
        self.record(actions, None).map(|()| self.publish(Vec::new(), command))
    }
}
