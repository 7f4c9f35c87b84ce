//! A read replica: it reads the leader's commits, and brings its own dataflow from one catalog to the next.
//!
//! It writes nothing to the store but its lease. Its runs are a *head start* in its own cache, with which it starts
//! again, or is promoted, without reading all stored rows.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Engine;
use super::core::{Core, everywhere};
use super::retention;
use crate::cluster::{Command, Expiry};
use crate::error::local_fault;
use crate::store::{Catalog, Checkpoint, HeldLease, Objects, RunRef, Trail};
use crate::{Error, Result};

const HEAD_START: &str = "head-start.json";
const POLL_EVERY: Duration = Duration::from_millis(100);

#[derive(Serialize, Deserialize)]
struct HeadStart {
    epoch: u64,
    nonce: u64,
    runs: BTreeMap<String, Vec<RunRef>>,
}

pub struct Replica {
    cache: PathBuf,
    held: Arc<HeldLease>,
    /// When the store last had no commit that readers here did not see.
    caught_up: Mutex<Instant>,
    follower: Mutex<Option<Follower>>,
    is_promoted: AtomicBool,
}

struct Follower {
    trail: Trail,
    /// The catalogs that queries may still hold.
    published: Vec<Weak<Catalog>>,
    expiry: Option<Expiry>,
    /// The epoch of the leader's checkpoint when the head start was last saved, and the runs of that.
    saved: Option<(u64, Vec<String>)>,
}

impl Replica {
    /// Has the leader keep all that it has now, and goes on telling it how much is still needed.
    pub fn announce(objects: &Objects, cache: &Path) -> Result<Self> {
        let (machine, folder) = (rustix::system::uname(), std::path::absolute(cache).map_err(local_fault)?);
        let name = format!("{}:{}", machine.nodename().to_string_lossy(), folder.display());
        Ok(Self {
            cache: folder,
            held: HeldLease::take(objects, name)?,
            caught_up: Instant::now().into(),
            follower: Mutex::default(),
            is_promoted: false.into(),
        })
    }

    /// Its answers lack no commit that is older than this.
    pub fn behind(&self) -> Duration {
        self.caught_up.lock().elapsed()
    }
}

impl Engine {
    pub(crate) fn is_replica(&self) -> bool {
        self.core().replica.is_some()
    }

    /// On a replica: its answers lack no commit that is older than this.
    pub(crate) fn behind(&self) -> Option<Duration> {
        self.core().replica.as_ref().map(Replica::behind)
    }

    /// Has a replica stop with a retryable failure, after which it is to be opened as the leader.
    pub(crate) fn promote(&self) -> Result<()> {
        let core = self.core();
        let Some(replica) = core.replica.as_ref().filter(|replica| !replica.is_promoted.swap(true, SeqCst)) else {
            return Ok(());
        };
        let stopped = core.stop_following(replica);
        core.failure.raise(Error::Unavailable("this replica is taking over the store; try again shortly".to_owned()));
        stopped
    }

    pub(crate) fn is_promoted(&self) -> bool {
        self.core().replica.as_ref().is_some_and(|replica| replica.is_promoted.load(SeqCst))
    }
}

impl Core {
    /// What a replica left in the cache, if it is of this store's present checkpoint and whole.
    pub fn head_start(&self, cache: &Path, trail: &Trail, recorded: &Catalog) -> Result<Option<Checkpoint>> {
        let saved = std::fs::read(cache.join(HEAD_START)).ok().and_then(|json| serde_json::from_slice(&json).ok());
        let Some(HeadStart { epoch, nonce, runs }) = saved else { return Ok(None) };
        // Feeds take their changes from a replay of what follows their last record.
        let passes_feeds = self.feeds.are_resumed && epoch > recorded.epoch;
        let is_whole = || self.cluster.place_runs(runs.values().flatten()).map(|lost| lost.is_empty());
        if trail.nonce_at(epoch) != Some(nonce) || passes_feeds || !is_whole()? {
            return Ok(None);
        }
        Ok(Some(Checkpoint { seed: self.seed, catalog: trail.catalog_at(epoch), runs, ..Checkpoint::default() }))
    }

    /// If this is a replica, `trail` is where its dataflow stands.
    pub fn start_following(&self, trail: Trail) {
        if let Some(replica) = &self.replica {
            // The steps between two catalogs are no epoch of the leader's.
            self.applier.show_only_catalogs();
            let published = vec![Arc::downgrade(&self.applier.snapshot().catalog)];
            *replica.follower.lock() = Some(Follower { trail, published, expiry: None, saved: None });
        }
    }

    /// Follows the log until the engine stops.
    pub fn follow(&self, replica: &Replica) {
        let (mut pause, mut was_read) = (Duration::ZERO, true);
        while self.failure.sleep(pause) {
            let Some(follower) = &mut *replica.follower.lock() else { return };
            let (asked, advanced) = (Instant::now(), follower.trail.advance());
            pause = if matches!(advanced, Ok(true)) { Duration::ZERO } else { POLL_EVERY };
            let is_news = std::mem::replace(&mut was_read, advanced.is_ok());
            let followed = match advanced {
                Ok(true) => self.move_to_trail(follower),
                Ok(false) => {
                    *replica.caught_up.lock() = asked;
                    Ok(())
                }
                Err(error) if error.is_retryable() => {
                    if is_news {
                        tracing::warn!("cannot follow the leader, and answering at the last epoch: {error}");
                    }
                    continue;
                }
                Err(error) => Err(error),
            };
            let is_saved =
                follower.saved.as_ref().is_some_and(|saved| saved.0 == follower.trail.checkpoint.catalog.epoch);
            if let Err(error) = followed.and_then(|()| if is_saved { Ok(()) } else { self.save(replica, follower) }) {
                return drop(self.give_up(&error));
            }
            follower.published.retain(|catalog| catalog.strong_count() > 0);
            let mut lease = replica.held.lease.lock();
            lease.epoch = follower.trail.catalog.epoch;
            lease.needs = follower.published.iter().filter_map(Weak::upgrade).map(|held| held.epoch).min().unwrap_or(0);
        }
    }

    fn give_up(&self, cause: &Error) -> Error {
        self.failure.raise(Error::Unavailable(format!("the replica must open the store again: {cause}")))
    }

    fn move_to_trail(&self, follower: &mut Follower) -> Result<()> {
        let (mut book, after) = (self.ledger.lock(), Arc::new(follower.trail.catalog.clone()));
        if after.definition.pipeline != self.pipeline.text() {
            return Err(Error::Unavailable("the pipeline has changed".to_owned()));
        }
        // A failure leaves the dataflow between two epochs, and must be raised before anyone else has the book.
        self.replay(&book.catalog, &after, everywhere).map_err(|error| self.give_up(&error))?;
        let expiry = retention::expiry(self, &after)?;
        let is_new = follower.expiry.replace(expiry.clone()).is_none_or(|before| before != expiry);
        follower.published.push(Arc::downgrade(&after));
        book.catalog = after;
        book.publish(Vec::new(), if is_new { Command::Expire(expiry) } else { Command::None }).wait().map(drop)
    }

    /// Writes all that is hot to runs, notes them as the head start, and deletes the runs that have been merged.
    fn save(&self, replica: &Replica, follower: &mut Follower) -> Result<()> {
        let (runs_before, epoch) = (self.cluster.list_runs()?, follower.trail.catalog.epoch);
        let durable = follower.saved.take().map_or(Vec::new(), |saved| saved.1);
        self.applier.command(Command::Persist(durable)).wait()?;
        let persisted = self.cluster.persisted()?;
        let head_start = HeadStart {
            epoch,
            nonce: follower.trail.nonce_at(epoch).unwrap_or(0),
            runs: self.layout.label_runs(&persisted.runs),
        };
        // One that is cut short does not parse, and is passed over.
        let json = serde_json::to_vec(&head_start).map_err(|error| Error::Internal(error.to_string()))?;
        std::fs::write(replica.cache.join(HEAD_START), json).map_err(local_fault)?;
        let names = persisted.runs.iter().map(|(_, run)| run.name.clone()).collect();
        follower.saved = Some((follower.trail.checkpoint.catalog.epoch, names));
        self.cluster.delete_runs(runs_before.into_iter().filter(|name| !persisted.in_use.contains(name)).collect())
    }

    /// Stops following, saves the head start, and lets the leader delete what it likes.
    pub fn stop_following(&self, replica: &Replica) -> Result<()> {
        let Some(mut follower) = replica.follower.lock().take() else { return Ok(()) };
        self.failure.check()?;
        self.save(replica, &mut follower)?;
        replica.held.release()
    }
}
