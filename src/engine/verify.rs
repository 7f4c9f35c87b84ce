//! Reading the whole store, to find damage before a query or a restart does.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Engine;
use crate::store::{Files, Trail};
use crate::{Error, Result};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Verified {
    /// Besides the log and the journal.
    pub files: usize,
    pub bytes: u64,
    /// A sentence for each file that is missing or damaged, with its name.
    pub faults: Vec<String>,
}

impl Verified {
    /// Keeps damage, and passes on a fault that says nothing of the file.
    fn note<T>(&mut self, outcome: Result<T>) -> Result<Option<T>> {
        match outcome {
            Err(Error::Damaged(fault)) => self.faults.push(fault),
            outcome => return outcome.map(Some),
        }
        Ok(None)
    }
}

impl Engine {
    /// Checks every commit record and every file that is in use against its checksums.
    pub(crate) fn verify(&self) -> Result<Verified> {
        let (core, mut verified) = (self.core(), Verified::default());
        // This holds back checkpoints, and with them the deletion of what is being read.
        let last = core.last_checkpoint.lock();
        let trail = verified.note(Trail::open(&Arc::new(Files::read_only(core.files.objects.clone()))))?;
        let mut files = core.files.in_use();
        files.extend(trail.iter().filter(|_| core.replica.is_some()).flat_map(Trail::files).cloned());
        drop((last, trail));
        core.feeds.verify().into_iter().try_for_each(|outcome| verified.note(outcome).map(drop))?;

        // The trail has read the one checkpoint that counts.
        let files = files.into_iter().filter(|file| !file.is_checkpoint()).map(|file| (file.name.clone(), file));
        let files = BTreeMap::from_iter(files);
        (verified.files, verified.bytes) = (files.len(), files.values().map(|file| file.size).sum());
        let tasks = files.into_values().map(|file| {
            let files = Arc::clone(&core.files);
            move || Ok(files.verify(&file))
        });
        core.ordered().run(tasks, |outcome| verified.note(outcome).map(drop))?;
        Ok(verified)
    }
}
