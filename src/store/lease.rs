//! A replica's word to the leader, in `replicas/`: how far it has come, and what it may still read.

use chrono::{TimeDelta, Utc};
use serde::{Deserialize, Serialize};

use super::Objects;
use crate::{Error, Result};

const FOLDER: &str = "replicas";
/// A replica that has said nothing for this long is taken to be gone. If it is not, it opens the store again.
const LIFE: TimeDelta = TimeDelta::minutes(10);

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

    pub fn renew(&self, objects: &Objects) -> Result<()> {
        let json = serde_json::to_vec(self).map_err(|error| Error::Internal(error.to_string()))?;
        objects.replace(&self.path(), json.into())
    }

    pub fn release(&self, objects: &Objects) -> Result<()> {
        objects.delete(vec![self.path()])
    }

    /// Those that have not run out.
    pub fn all(objects: &Objects) -> Result<Vec<Self>> {
        let alive = objects.list_dated(FOLDER)?.into_iter().filter(|(_, renewed)| Utc::now() - *renewed < LIFE);
        let found = objects.find_all(alive.map(|(name, _)| name).collect())?;
        Ok(found.iter().flatten().filter_map(|json| serde_json::from_slice(json).ok()).collect())
    }
}
