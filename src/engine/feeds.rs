//! Records what each step changes for the feeds and routes, before readers see the step.
//!
//! So every epoch that was ever visible is a point to resume from, and no checkpoint can pass the journal.
//! Subscribers and sinks read only what is recorded, and their pace cannot matter to the engine.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use super::applier::closed;
use super::changes::Change;
use super::core::Core;
use super::snapshot::{Reading, Snapshot};
use super::{clock, definition, feed_rows};
use crate::pipeline::{Followed, Outlet, Pipeline};
use crate::store::{Addition, Catalog, Delivered, Entry, Frame, Frames, Histories, History, Journal};
use crate::{Error, Result};

/// Changes outstay their retention by up to this part of it, so that histories are seldom written whole.
const SLACK: i64 = 64;

/// An outlet and what it has given.
pub struct Recorded {
    pub outlet: Arc<Outlet>,
    pub history: Mutex<History>,
    /// Why the history of a feed that is not declared has ended.
    pub broken: Mutex<Option<Error>>,
    /// The same history under the next pipeline.
    pub next: OnceLock<Arc<Recorded>>,
    pub progress: Mutex<Progress>,
}

/// How a destination stands just now. The history hears of it later.
#[derive(Clone, Default)]
pub struct Progress {
    pub delivered: Option<u64>,
    pub error: Option<String>,
}

impl Recorded {
    fn new(outlet: Arc<Outlet>, history: History) -> Arc<Self> {
        let (broken, next, progress) = Default::default();
        Arc::new(Self { outlet, history: history.into(), broken, next, progress })
    }

    pub fn has_undelivered(&self) -> bool {
        let delivered = self.progress.lock().delivered;
        let history = self.history.lock();
        let noted = history.delivered.as_ref().map(|delivered| delivered.epoch);
        let (packs, loose) = history.frames.after(delivered.max(noted).unwrap_or(0));
        !packs.is_empty() || !loose.is_empty()
    }

    /// The epoch up to which its changes are due to be forgotten. What a sink has yet to take never is.
    fn expired(&self, now: i64) -> Option<u64> {
        let (history, retention) = (self.history.lock(), self.outlet.retention);
        let taken = history.delivered.as_ref().map_or(0, |delivered| delivered.epoch);
        let limit = if self.outlet.destination.is_some() { taken } else { u64::MAX };
        history.older_than(now - retention - retention / SLACK, limit).and(history.older_than(now - retention, limit))
    }
}

#[derive(Default)]
pub struct Feeds {
    pub declared: Vec<Arc<Recorded>>,
    /// The others, for as long as they have subscribers. Nothing durable names their packs.
    undeclared: Mutex<Vec<Weak<Recorded>>>,
    /// Held for every change to a declared history. `None` once it cannot be written.
    journal: Mutex<Option<Journal>>,
    /// Whether any history is from before this start, and so may lack the log's last commits.
    pub are_resumed: bool,
}

/// The epoch from which a new history has every change.
fn first_floor(pipeline: &Pipeline, outlet: &Outlet, catalog: &Catalog) -> u64 {
    let is_empty = catalog.tables.values().all(|table| table.days.is_empty() && table.horizon.is_none());
    let has_row = matches!(outlet.table, Followed::Rollup(at) if pipeline.rollups[at].key_types.is_empty());
    if is_empty && catalog.definition.drops.is_empty() && !has_row { 0 } else { catalog.epoch }
}

impl Feeds {
    /// For a core that is yet to [take over](Core::take_over_feeds) from another.
    pub fn waiting(pipeline: &Pipeline) -> Self {
        let recorded = |outlet: &Arc<Outlet>| Recorded::new(Arc::clone(outlet), History::new(String::new(), 0));
        let declared = pipeline.outlets.iter().map(recorded).collect();
        Self { declared, undeclared: Mutex::default(), journal: Mutex::default(), are_resumed: false }
    }

    /// Takes up the histories that still hold under `catalog`, and fences earlier writers of the journal.
    pub fn open(mut journal: Journal, mut old: Histories, pipeline: &Pipeline, catalog: &Catalog) -> Result<Self> {
        let (had_any, mut declared, mut kept) = (!old.is_empty(), Vec::new(), Histories::new());
        for outlet in &pipeline.outlets {
            let signature = definition::outlet_signature(pipeline, outlet);
            let history = old.remove(&outlet.name).filter(|history| history.signature == signature);
            kept.extend(history.clone().map(|history| (outlet.name.clone(), history)));
            let floor = first_floor(pipeline, outlet, catalog);
            declared.push(Recorded::new(Arc::clone(outlet), history.unwrap_or_else(|| History::new(signature, floor))));
        }
        let are_resumed = !kept.is_empty();
        if had_any {
            // New histories are not written until the others have caught up with them.
            journal.write(journal.epoch(), &Entry::Whole(kept))?;
        }
        Ok(Self { declared, undeclared: Mutex::default(), journal: Some(journal).into(), are_resumed })
    }

    /// The history of a table that has no declared feed. It starts with the first step after this call.
    pub fn undeclared(&self, outlet: Outlet) -> Arc<Recorded> {
        let mut all = self.undeclared.lock();
        all.retain(|feed| feed.upgrade().is_some_and(|feed| feed.broken.lock().is_none()));
        all.iter().filter_map(Weak::upgrade).find(|feed| feed.outlet.name == outlet.name).unwrap_or_else(|| {
            let feed = Recorded::new(Arc::new(outlet), History::new(String::new(), 0));
            all.push(Arc::downgrade(&feed));
            feed
        })
    }

    fn subscribed(&self) -> Vec<Arc<Recorded>> {
        self.undeclared.lock().iter().filter_map(Weak::upgrade).filter(|feed| feed.broken.lock().is_none()).collect()
    }

    fn histories(&self) -> Histories {
        self.declared.iter().map(|feed| (feed.outlet.name.clone(), feed.history.lock().clone())).collect()
    }

    /// Reads the journal's records again.
    pub fn verify(&self) -> Vec<Result<()>> {
        self.journal.lock().as_ref().map_or(Vec::new(), Journal::verify)
    }

    pub fn close(&self) {
        self.journal.lock().take();
    }
}

/// The frames that each of `feeds` gains. Those that follow one table share the work.
fn additions(change: &Change, feeds: &[Arc<Recorded>]) -> Result<Vec<Frames>> {
    let (epoch, files) = (change.after.snapshot.catalog.epoch, &change.after.core.files);
    let mut additions: Vec<_> = feeds.iter().map(|feed| Addition::to(&feed.history.lock().frames)).collect();
    let mut tables: BTreeMap<Followed, Vec<_>> = BTreeMap::new();
    for (index, feed) in feeds.iter().enumerate() {
        tables.entry(feed.outlet.table).or_default().push((index, Arc::clone(&feed.outlet)));
    }
    for (table, outlets) in tables {
        let work = move |piece| {
            let mut frames = Vec::new();
            for (index, outlet) in &outlets {
                if let Some(rows) = feed_rows::of_piece(outlet, epoch, &piece, false)? {
                    frames.push((*index, Frame::new(epoch, &rows)?));
                }
            }
            Ok(frames)
        };
        change.of(table, work, |frames| {
            frames.into_iter().try_for_each(|(index, frame)| {
                additions[index].push(frame, files, || feeds[index].history.lock().frames.loose.clone())
            })
        })?;
    }
    Ok(additions.into_iter().map(Addition::finish).collect())
}

impl Core {
    /// Changes the journal and the histories together. A failure stops the engine, since the write may have happened.
    fn with_journal(&self, change: impl FnOnce(&mut Journal) -> Result<()>) -> Result<()> {
        let mut held = self.feeds.journal.lock();
        let journal = held.as_mut().ok_or_else(closed)?;
        let mut changed = change(journal);
        if changed.is_ok() && journal.is_long() {
            changed = journal.write(journal.epoch(), &Entry::Whole(self.feeds.histories()));
        }
        changed.map_err(|error| {
            *held = None;
            self.failure.raise(error)
        })
    }

    /// Records what one step changed. `switched` says that it was a correction or an undo.
    pub fn record_step(self: &Arc<Self>, before: &Arc<Snapshot>, after: &Arc<Snapshot>, switched: bool) -> Result<()> {
        let (epoch, subscribed) = (after.catalog.epoch, self.feeds.subscribed());
        if before.catalog.epoch == epoch || self.feeds.declared.is_empty() && subscribed.is_empty() {
            return Ok(());
        }
        let reading = |snapshot: &Arc<Snapshot>| Reading::new(self, Arc::clone(snapshot));
        let change = Change { before: Some(reading(before)), after: reading(after), times: i64::MIN..=i64::MAX };
        for feed in subscribed {
            match additions(&change, std::slice::from_ref(&feed)) {
                Ok(mut added) => feed.history.lock().frames.extend(added.remove(0)),
                Err(error) => *feed.broken.lock() = Some(error),
            }
        }
        let mut feeds = self.feeds.declared.clone();
        feeds.retain(|feed| feed.history.lock().floor < epoch);
        let added = feeds.iter().zip(additions(&change, &feeds)?).filter(|(_, frames)| !frames.is_empty());
        let added: Vec<_> = added.collect();
        // Recovery reads the rows as they were at the journal's epoch. Those that a switch or a refresh drops will be
        // deleted, so the journal must move on.
        let drops = switched || !Arc::ptr_eq(&before.catalog.dimensions, &after.catalog.dimensions);
        if feeds.is_empty() || added.is_empty() && !drops {
            return Ok(());
        }
        self.with_journal(|journal| {
            let named = added.iter().map(|(feed, frames)| (feed.outlet.name.clone(), frames.clone()));
            journal.write(epoch, &Entry::Added(named.collect()))?;
            added.into_iter().for_each(|(feed, frames)| feed.history.lock().frames.extend(frames));
            Ok(())
        })
    }

    /// Goes on with the journal of `old`, and with those of its histories whose tables mean what they did.
    pub fn take_over_feeds(self: &Arc<Self>, old: &Self) -> Result<()> {
        let (pipeline, catalog) = (&self.pipeline, Arc::clone(&self.ledger.lock().catalog));
        *self.feeds.journal.lock() = old.feeds.journal.lock().take();
        let signature = |outlet: &Outlet| definition::outlet_signature(pipeline, outlet);
        for feed in &self.feeds.declared {
            *feed.history.lock() = History::new(signature(&feed.outlet), first_floor(pipeline, &feed.outlet, &catalog));
        }
        for feed in old.feeds.declared.iter().cloned().chain(old.feeds.subscribed()) {
            let (name, history) = (&feed.outlet.name, feed.history.lock().clone());
            let declared = self.feeds.declared.iter().find(|next| next.outlet.name == *name).cloned();
            let next = declared.or_else(|| Some(self.feeds.undeclared(pipeline.undeclared_feed(name).ok()?)));
            let meant = definition::outlet_signature(&old.pipeline, &feed.outlet);
            let Some(next) = next.filter(|next| signature(&next.outlet) == meant) else { continue };
            // Only a declared history is whole and durable. The others' subscribers have read all of theirs.
            if next.history.lock().signature == history.signature {
                *next.history.lock() = history;
            } else {
                let mut history = next.history.lock();
                history.floor = history.floor.min(catalog.epoch - 1);
            }
            _ = feed.next.set(next);
        }
        if self.feeds.declared.is_empty() && !old.feeds.declared.is_empty() {
            self.with_journal(|journal| journal.write(catalog.epoch, &Entry::Whole(Histories::new())))?;
        }
        self.start_recording(catalog.epoch)
    }

    /// Records every step from now on. All histories have caught up with `epoch`.
    pub fn start_recording(self: &Arc<Self>, epoch: u64) -> Result<()> {
        if !self.feeds.declared.is_empty() {
            self.with_journal(|journal| journal.write(epoch, &Entry::Whole(self.feeds.histories())))?;
        }
        let core = Arc::downgrade(self);
        self.applier.observe(Box::new(move |before, after, switched| {
            core.upgrade().ok_or_else(closed)?.record_step(before, after, switched)
        }));
        Ok(())
    }

    pub fn note_delivery(&self, feed: &Recorded, delivered: Delivered) -> Result<()> {
        self.with_journal(|journal| {
            journal.write(journal.epoch(), &Entry::Delivered(feed.outlet.name.clone(), delivered.clone()))?;
            feed.history.lock().delivered = Some(delivered);
            Ok(())
        })
    }

    /// Forgets the changes that are past their retention.
    pub fn expire_changes(&self) -> Result<()> {
        let now = clock::now(&self.applier.snapshot().catalog);
        let due = |feeds: Vec<Arc<Recorded>>| -> Vec<_> {
            feeds.into_iter().filter_map(|feed| Some((feed.expired(now)?, feed))).collect()
        };
        due(self.feeds.subscribed()).iter().for_each(|(epoch, feed)| feed.history.lock().forget_until(*epoch));
        let due = due(self.feeds.declared.clone());
        if due.is_empty() {
            return Ok(());
        }
        self.with_journal(|journal| {
            // Their packs stay in use until the journal no longer names them.
            let mut histories = self.feeds.histories();
            for (epoch, feed) in &due {
                histories.entry(feed.outlet.name.clone()).and_modify(|history| history.forget_until(*epoch));
            }
            journal.write(journal.epoch(), &Entry::Whole(histories))?;
            due.iter().for_each(|(epoch, feed)| feed.history.lock().forget_until(*epoch));
            Ok(())
        })
    }
}
