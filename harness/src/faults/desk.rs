//! What the clients and the nemesis share: where requests go, and what has been seen.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rand::seq::IndexedRandom;

use super::history::Read;
use super::locked;
use crate::launcher::{Client, Cluster};
use crate::{Error, Result};

/// A cluster, as its clients know it.
pub struct Venue {
    pub name: &'static str,
    clients: Vec<Client>,
    /// The latest epoch that it has shown, or that had been seen when it started. It may show no earlier one.
    floor: AtomicU64,
    pub is_replica: AtomicBool,
}

#[derive(Default)]
pub struct Desk {
    venues: Mutex<Vec<Arc<Venue>>>,
    /// The latest epoch that anyone has seen.
    latest: AtomicU64,
    pub acknowledged: AtomicU64,
    /// Clients do not pause, so that a fault finds work under way.
    pub is_rushing: AtomicBool,
    /// Two clusters want the store, so the one that has lost it may answer with any error.
    pub is_contested: AtomicBool,
    /// Clients finish what they have begun, and start nothing.
    pub is_closing: AtomicBool,
    /// They do not even finish.
    pub is_abandoned: AtomicBool,
    pub reads: Mutex<Vec<Read>>,
    /// Broken promises that do not keep the run from going on.
    pub complaints: Mutex<BTreeSet<String>>,
    pub tally: Mutex<BTreeMap<String, u64>>,
}

impl Desk {
    /// Sends clients to this cluster too, in place of any of that name.
    pub fn open(&self, name: &'static str, cluster: &Cluster, is_replica: bool) -> Arc<Venue> {
        self.close(name);
        let clients = cluster.nodes.iter().map(|node| node.client().clone()).collect();
        let floor = if is_replica { 0 } else { self.latest() }.into();
        let venue = Arc::new(Venue { name, clients, floor, is_replica: is_replica.into() });
        locked(&self.venues).push(Arc::clone(&venue));
        venue
    }

    pub fn close(&self, name: &str) {
        locked(&self.venues).retain(|venue| venue.name != name);
    }

    pub fn latest(&self) -> u64 {
        self.latest.load(SeqCst)
    }

    pub fn count(&self, what: impl Into<String>) {
        *locked(&self.tally).entry(what.into()).or_default() += 1;
    }

    pub fn complain(&self, complaint: String) {
        locked(&self.complaints).insert(complaint);
    }

    /// Whether the run has failed, whatever comes.
    pub fn is_lost(&self) -> bool {
        self.is_abandoned.load(SeqCst) || !locked(&self.complaints).is_empty()
    }

    /// Waits about this long, or until there is a rush. Says whether to start something more.
    pub fn pause(&self, milliseconds: u64) -> bool {
        let until = Instant::now() + Duration::from_millis(rand::random_range(0..2 * milliseconds));
        while Instant::now() < until && !self.is_rushing.load(SeqCst) && !self.is_closing.load(SeqCst) {
            std::thread::sleep(Duration::from_millis(10));
        }
        !self.is_closing.load(SeqCst)
    }

    /// Makes one attempt through any node. `request` gives its result, and the epoch that it was told, if any.
    /// Nothing means that the attempt failed; what it was to change may have changed all the same.
    pub fn attempt<T>(
        &self,
        what: &str,
        suits_replica: bool,
        request: impl FnOnce(&Client, &Venue) -> Result<(T, Option<u64>)>,
    ) -> Option<T> {
        let mut venues = locked(&self.venues).clone();
        venues.retain(|venue| suits_replica || !venue.is_replica.load(SeqCst));
        let (rng, was_contested) = (&mut rand::rng(), self.is_contested.load(SeqCst));
        if let Some(venue) = venues.choose(rng) {
            // A client that gives up early sends again while its first request is still under way.
            let client = venue.clients.choose(rng)?.within(Duration::from_millis(*[400, 3000, 20_000].choose(rng)?));
            let floor = if venue.is_replica.load(SeqCst) { 0 } else { venue.floor.load(SeqCst) };
            match request(&client, venue) {
                Ok((result, epoch)) => {
                    if let Some(epoch) = epoch {
                        if epoch < floor {
                            self.complain(format!(
                                "epochs were lost: {what} was at {epoch}, after {floor} had been seen"
                            ));
                        }
                        venue.floor.fetch_max(epoch, SeqCst);
                        self.latest.fetch_max(epoch, SeqCst);
                    }
                    return Some(result);
                }
                Err(error) if error.is_passing() => self.count("attempts that failed for the moment"),
                Err(Error::Answer { .. }) if was_contested || self.is_contested.load(SeqCst) => {
                    self.count("attempts that a second cluster spoilt");
                }
                Err(error) => self.complain(format!("{what} got an error that no client would retry: {error}")),
            }
        }
        std::thread::sleep(Duration::from_millis(100));
        None
    }

    /// Attempts until one succeeds, unless the run is abandoned.
    pub fn insist<T>(
        &self,
        what: &str,
        mut request: impl FnMut(&Client, &Venue) -> Result<(T, Option<u64>)>,
    ) -> Option<T> {
        let attempts = std::iter::repeat(()).take_while(|()| !self.is_abandoned.load(SeqCst));
        attempts.into_iter().find_map(|()| self.attempt(what, false, &mut request))
    }
}
