//! Reads a feed's history from an epoch on, after a snapshot if that is wanted.

use std::sync::Arc;
use std::time::Duration;

use super::core::Core;
use super::feed_rows;
use super::feeds::Recorded;
use super::migration::Successor;
use super::scope::Scope;
use super::snapshot::Reading;
use crate::cluster::Command;
use crate::query::{Queries, tenant};
use crate::sinks::Message;
use crate::sql::unknown;
use crate::{Error, Result};

/// One reading takes the epochs of about this many packs.
const PACKS_AT_ONCE: usize = 8;

/// Where a subscription begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    Now,
    /// Now, with every row of the table first.
    Snapshot,
    /// With the changes after this epoch.
    After(u64),
}

pub struct Subscription {
    core: Arc<Core>,
    feed: Arc<Recorded>,
    /// Everything up to here has been read, once `snapshot` has.
    epoch: u64,
    snapshot: Option<(Arc<Queries>, Reading)>,
    scope: Scope,
}

impl Subscription {
    /// Follows a declared feed or route, or else any table.
    pub(super) fn new(
        core: &Arc<Core>,
        queries: &Arc<Queries>,
        name: &str,
        start: Start,
        scope: Scope,
    ) -> Result<Self> {
        core.failure.check()?;
        if core.replica.is_some() {
            return Err(Error::Refused("a replica has no feeds; subscribe at the leader".to_owned()));
        }
        let shown = scope.tenant.as_ref().map(|tenant| core.pipeline.tables_of(tenant));
        if let Some(shown) = shown.filter(|shown| !shown.iter().any(|table| table == name)) {
            return Err(Error::NotFound(unknown("table", name, shown.iter().map(String::as_str))));
        }
        let (feed, snapshot) = match core.feeds.declared.iter().find(|feed| feed.outlet.name == name) {
            Some(feed) => (Arc::clone(feed), core.applier.snapshot()),
            None => {
                let outlet = core.pipeline.undeclared_feed(name)?;
                if let Start::After(epoch) = start {
                    return Err(Error::Refused(format!(
                        "`{name}` cannot be resumed from epoch {epoch}, since its changes are not kept: start again \
                         with a snapshot (--snapshot, or ?snapshot=true), and declare [feed.{name}] to have them kept"
                    )));
                }
                // A step that is under way may have missed the new history, so start after it.
                (core.feeds.undeclared(outlet), core.applier.command(Command::None).wait()?)
            }
        };
        if let Some(tenant) =
            scope.tenant.as_ref().filter(|tenant| !core.pipeline.can_follow(feed.outlet.table, tenant))
        {
            return Err(Error::Forbidden(format!(
                "the changes of `{name}` are recorded with values of any `{}`, so a tenant cannot follow it: query it",
                tenant.column
            )));
        }
        let latest = snapshot.catalog.epoch;
        let epoch = match start {
            Start::After(epoch) if epoch > latest => {
                return Err(Error::Refused(format!(
                    "epoch {epoch} has not come: this store is at {latest}. If it is another store than before, \
                     start again with a snapshot (--snapshot, or ?snapshot=true)"
                )));
            }
            Start::After(epoch) => epoch,
            Start::Snapshot if feed.outlet.route.is_some() => {
                return Err(Error::Input(format!("a route has no snapshot: use `trueup replay --route {name}`")));
            }
            Start::Now | Start::Snapshot => latest,
        };
        let reading = || (Arc::clone(queries), Reading::new(core, snapshot));
        let snapshot = (start == Start::Snapshot).then(reading);
        let subscription = Self { core: Arc::clone(core), feed, epoch, snapshot, scope };
        let floor = subscription.feed.history.lock().floor;
        subscription.check_floor(floor).map(|()| subscription)
    }

    fn check_floor(&self, floor: u64) -> Result<()> {
        if self.epoch >= floor {
            return Ok(());
        }
        let (name, epoch) = (&self.feed.outlet.name, self.epoch);
        Err(Error::Refused(format!(
            "the changes of `{name}` are kept from epoch {floor} on, and epoch {epoch} is older: \
             start again with a snapshot (--snapshot, or ?snapshot=true)"
        )))
    }

    /// Goes on under the new pipeline, if it has read all up to a change. Fails if its table did not outlast that.
    pub fn follow_pipeline(&mut self) -> Result<()> {
        let is_due =
            |_: &&Successor| self.snapshot.is_none() && self.epoch >= self.core.applier.snapshot().catalog.epoch;
        let Some(next) = self.core.successor.get().filter(is_due) else { return Ok(()) };
        let name = &self.feed.outlet.name;
        let is_shown = |feed: &&Arc<Recorded>| {
            let (pipeline, table) = (&next.core.pipeline, feed.outlet.table);
            self.scope.tenant.as_ref().is_none_or(|of| pipeline.has_tenant(table, of) && pipeline.can_follow(table, of))
        };
        let feed = self.feed.next.get().filter(is_shown).ok_or_else(|| {
            Error::Refused(format!(
                "`{name}` was changed or dropped with the pipeline after epoch {}: start again with a snapshot \
                 (--snapshot, or ?snapshot=true)",
                self.epoch
            ))
        })?;
        (self.core, self.feed) = (Arc::clone(&next.core), Arc::clone(feed));
        Ok(())
    }

    /// The epoch that it has come to.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Waits a while for an epoch after its own, and returns the latest.
    pub fn wait(&self, patience: Duration) -> Result<u64> {
        self.core.failure.check()?;
        Ok(self.core.applier.wait_past(self.epoch, patience))
    }

    /// The epoch, up to `latest`, to which one reading of moderate size gets, if there is anything to read.
    pub fn next_stop(&self, latest: u64) -> Option<u64> {
        if self.snapshot.is_some() {
            return Some(self.epoch);
        }
        let history = self.feed.history.lock();
        let (packs, loose) = history.frames.after(self.epoch);
        let has_more = !packs.is_empty() || loose.first().is_some_and(|frame| frame.epoch <= latest);
        (has_more && latest > self.epoch)
            .then(|| packs.get(PACKS_AT_ONCE).map_or(latest, |pack| pack.epoch.min(latest)))
    }

    /// Shows the snapshot, if that is still owed, and then all up to the end of `until`, a visible epoch.
    /// After an error the subscription is of no more use.
    pub fn read(&mut self, until: u64, mut visit: impl FnMut(Message) -> Result<()>) -> Result<()> {
        let Some(tenant) = self.scope.tenant.clone() else { return self.read_all(until, visit) };
        let (pipeline, table, mut own_fault) = (Arc::clone(&self.core.pipeline), self.feed.outlet.table, None);
        let read = self.read_all(until, |message| {
            let message = match message {
                Message::Rows(rows) => Message::Rows(tenant::rows_of(&pipeline, table, &tenant, &rows)?),
                marker => marker,
            };
            visit(message).inspect_err(|error| own_fault = Some(error.clone()))
        });
        read.map_err(|error| match error {
            Error::Refused(_) if self.feed.broken.lock().is_none() => error,
            error => own_fault.unwrap_or_else(|| tenant::masked(error)),
        })
    }

    fn read_all(&mut self, until: u64, mut visit: impl FnMut(Message) -> Result<()>) -> Result<()> {
        if let Some((queries, reading)) = self.snapshot.take() {
            let sql = format!("select * from \"{}\"", self.feed.outlet.name);
            let answer = queries.run(self.scope.source(reading), &sql, &self.scope.ticket)?;
            visit(Message::Snapshot(self.epoch))?;
            for rows in answer {
                visit(Message::Rows(feed_rows::signed(self.epoch, &rows?, 0)?))?;
            }
            visit(Message::End(self.epoch))?;
        }
        if until <= self.epoch {
            return Ok(());
        }
        self.feed.broken.lock().clone().map_or(Ok(()), Err)?;
        let (packs, loose) = {
            let history = self.feed.history.lock();
            self.check_floor(history.floor)?;
            let (packs, loose) = history.frames.after(self.epoch);
            let needed = packs.len().min(packs.partition_point(|pack| pack.epoch <= until) + 1);
            (packs[..needed].to_vec(), loose[..loose.partition_point(|frame| frame.epoch <= until)].to_vec())
        };
        let (mut open, wanted) = (None, self.epoch + 1..=until);
        for frames in packs.into_iter().map(|pack| pack.frames(&self.core.files)).chain([Ok(loose)]) {
            for frame in frames?.iter().filter(|frame| wanted.contains(&frame.epoch)) {
                if let Some(ended) = open.replace(frame.epoch).filter(|&open| open != frame.epoch) {
                    visit(Message::End(ended))?;
                }
                visit(Message::Rows(frame.rows()?))?;
            }
        }
        self.epoch = until;
        open.filter(|&open| open != until).into_iter().chain([until]).try_for_each(|epoch| visit(Message::End(epoch)))
    }
}
