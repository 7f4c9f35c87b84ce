//! A replica's word to the leader, in `replicas/`: how far it has come, and what it may still read.

use std::sync::Arc;
use std::time::Duration;

use chrono::{TimeDelta, Utc};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Objects;
use crate::{Error, Result, parallel};

const FOLDER: &str = "replicas";
/// A replica that has said nothing for this long is taken to be gone. If it is not, it opens the store again.
const LIFE: TimeDelta = TimeDelta::minutes(10);
/// A lease is written this often while it changes, and after so many turns in any case.
const RENEW_EVERY: Duration = Duration::from_secs(1);
const MOST_IDLE_TURNS: u32 = 30;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    /// The same after a restart.
    pub name: String,
    /// The oldest epoch whose files it may read.
    pub needs: u64,
    pub epoch: u64,
}

impl Lease {
    fn path(&self) -> String {
        format!("{FOLDER}/{:016x}", xxhash_rust::xxh3::xxh3_64(self.name.as_bytes()))
    }

    fn renew(&self, objects: &Objects) -> Result<()> {
        let json = serde_json::to_vec(self).map_err(|error| Error::Internal(error.to_string()))?;
        objects.replace(&self.path(), json.into())
    }

    /// Those that have not run out.
    pub fn all(objects: &Objects) -> Result<Vec<Self>> {
        let alive = objects.list_dated(FOLDER)?.into_iter().filter(|(_, renewed)| Utc::now() - *renewed < LIFE);
        let found = objects.find_all(alive.map(|(name, _)| name).collect())?;
        Ok(found.iter().flatten().filter_map(|json| serde_json::from_slice(json).ok()).collect())
    }
}

/// A lease that is renewed until it is released or dropped.
pub struct HeldLease {
    objects: Objects,
    pub lease: Mutex<Lease>,
    /// Locked while the lease is written, so that no renewal lands after the release.
    is_released: Mutex<bool>,
}

impl HeldLease {
    /// At first it needs everything.
    pub fn take(objects: &Objects, name: String) -> Result<Arc<Self>> {
        let mut written = Lease { name, needs: 0, epoch: 0 };
        written.renew(objects)?;
        let held =
            Arc::new(Self { objects: objects.clone(), lease: written.clone().into(), is_released: false.into() });
        let (wanted, mut idle_turns) = (Arc::downgrade(&held), 0);
        parallel::spawn("lease", move || {
            loop {
                std::thread::sleep(RENEW_EVERY);
                let Some(held) = wanted.upgrade() else { return };
                let lease = held.lease.lock().clone();
                let is_released = held.is_released.lock();
                if *is_released {
                    return;
                }
                idle_turns += 1;
                if (lease != written || idle_turns > MOST_IDLE_TURNS) && lease.renew(&held.objects).is_ok() {
                    (written, idle_turns) = (lease, 0);
                }
            }
        })?;
        Ok(held)
    }

    pub fn release(&self) -> Result<()> {
        *self.is_released.lock() = true;
        self.objects.delete(vec![self.lease.lock().path()])
    }
}
