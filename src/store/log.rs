//! The log of commits, and the checkpoints that let it be cut.
//!
//! Commit *n* is the create-only object `log/n`, so of two writers only one can make it. A number whose
//! record was deleted could be made again. But checkpoints are deleted before the records that follow them,
//! and a commit counts only if its writer's checkpoint is still there afterwards.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::commit::Record;
use super::{Action, Catalog, Files, Receipt, Receipts, StoredFile};
use crate::{Error, Result};

const FOLDER: &str = "log";
const ATTEMPTS: u32 = 3;

/// All that is needed to open the store at one epoch.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Checkpoint {
    /// Keys the hashes of the arrangements. It never changes, and never leaves the cluster.
    pub seed: u64,
    pub catalog: Catalog,
    /// The runs that hold each arrangement at that epoch. They are in the cache, if anywhere.
    pub runs: BTreeMap<String, Vec<RunRef>>,
    /// For each run of a rollup, the same groups as Parquet.
    pub rollup_files: BTreeMap<String, Vec<Arc<StoredFile>>>,
    pub receipts: Vec<Arc<StoredFile>>,
}

/// The part of a run within a range of keys.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunRef {
    pub name: String,
    pub keys: std::ops::RangeInclusive<u64>,
}

/// The writing end of the log.
pub struct Log {
    files: Arc<Files>,
    /// The last record known to be there.
    epoch: u64,
    /// The first record that has not been deleted.
    oldest: u64,
    checkpoint: Arc<StoredFile>,
    /// The nonces of attempts at the next record that failed, and may have happened.
    doubtful: Vec<u64>,
}

/// A store as it was found.
pub struct Opened {
    pub log: Log,
    pub checkpoint: Checkpoint,
    /// The checkpoint's catalog and every commit since.
    pub catalog: Catalog,
    /// The catalog at the epoch that was asked for, or the checkpoint's if that is later.
    pub midway: Catalog,
    pub receipts: Receipts,
    /// The receipts that are only in the log.
    pub recent: Vec<Receipt>,
}

fn name(epoch: u64) -> String {
    format!("{FOLDER}/{epoch:020}")
}

impl Log {
    /// Reads a store, or starts one in an empty place. It is ours once a commit succeeds.
    pub fn open(files: &Arc<Files>, midway_epoch: u64) -> Result<Opened> {
        let objects = &files.objects;
        let number = |name: &String| name.strip_prefix(FOLDER)?.strip_prefix('/')?.parse::<u64>().ok();
        let epochs: Vec<u64> = objects.list(FOLDER)?.iter().filter_map(number).collect();
        let read = |epoch| Record::decode(objects, &name(epoch), &objects.get(&name(epoch))?);
        let (file, checkpoint) = match epochs.last() {
            Some(&last) => {
                let file = read(last)?.checkpoint;
                let checkpoint: Checkpoint = files.read_json(&file)?;
                (file, checkpoint)
            }
            None if !objects.list("rows")?.is_empty() => return Err(objects.damaged(FOLDER, "is missing or empty")),
            None => {
                let checkpoint = Checkpoint { seed: rand::random(), ..Checkpoint::default() };
                (files.write_json("checkpoints", &checkpoint)?, checkpoint)
            }
        };
        let mut receipts = Receipts::default();
        for file in &checkpoint.receipts {
            files.read_json::<Vec<Receipt>>(file)?.iter().for_each(|receipt| receipts.insert(receipt));
        }
        let (mut catalog, mut recent) = (checkpoint.catalog.clone(), Vec::new());
        let mut midway = catalog.clone();
        for epoch in catalog.epoch + 1..=epochs.last().copied().unwrap_or(0) {
            for action in read(epoch)?.actions {
                catalog.apply(&action);
                if let Action::Receipt(receipt) = action {
                    receipts.insert(&receipt);
                    recent.push(receipt);
                }
            }
            catalog.epoch = epoch;
            if epoch == midway_epoch {
                midway = catalog.clone();
            }
        }
        let others = checkpoint.rollup_files.values().flatten().chain(&checkpoint.receipts).chain([&file]);
        let others = others.chain(midway.files());
        checkpoint.catalog.files().chain(catalog.files()).chain(others).for_each(|file| files.adopt(file));
        let oldest = epochs.first().copied().unwrap_or(1);
        let log =
            Self { files: Arc::clone(files), epoch: catalog.epoch, oldest, checkpoint: file, doubtful: Vec::new() };
        Ok(Opened { log, checkpoint, catalog, midway, receipts, recent })
    }

    /// Deletes what earlier processes wrote and did not commit. Call it after the first commit, which has
    /// fenced them, and before anything else is written.
    pub fn delete_strays(&self) -> Result<()> {
        self.files.objects.delete_unfinished(FOLDER);
        self.files.delete_unfinished();
        self.files.delete(self.files.strays()?)
    }

    /// Makes `actions` durable as the next epoch. With `checkpoint`, later recoveries start from that.
    ///
    /// The outer error means that this log must not be used again. The inner one is passing, and the commit
    /// may have happened; if so, the next one finds out.
    pub fn commit(&mut self, actions: Vec<Action>, checkpoint: Option<Arc<StoredFile>>) -> Result<Result<u64>> {
        let checkpoint = checkpoint.unwrap_or_else(|| Arc::clone(&self.checkpoint));
        let record = Record { epoch: self.epoch + 1, nonce: rand::random(), checkpoint, actions };
        let (objects, name, bytes) = (&self.files.objects, name(record.epoch), Bytes::from(record.encode()?));
        let mut created = objects.create(&name, bytes.clone().into());
        for attempt in 1..ATTEMPTS {
            if created.is_err() {
                std::thread::sleep(std::time::Duration::from_millis(20 << attempt));
                created = objects.create(&name, bytes.clone().into());
            }
        }
        let fenced = || Error::Refused(format!("another trueup has taken over the store at {}", objects.locate("")));
        match created {
            Ok(true) => {}
            Ok(false) => match Record::decode(objects, &name, &objects.get(&name)?)?.nonce {
                nonce if nonce == record.nonce => {}
                nonce if self.doubtful.contains(&nonce) => {
                    return Err(Error::Unavailable("a commit that seemed to fail did happen".to_owned()));
                }
                _ => return Err(fenced()),
            },
            Err(error) => {
                self.doubtful.push(record.nonce);
                return Ok(Err(error));
            }
        }
        objects.size(&self.checkpoint.name)?.ok_or_else(fenced)?;
        self.doubtful.clear();
        (self.epoch, self.checkpoint) = (record.epoch, record.checkpoint);
        Ok(Ok(self.epoch))
    }

    /// The files that can be deleted. While a commit is in doubt, it may name any of them.
    pub fn unused_files(&self) -> Vec<String> {
        if self.doubtful.is_empty() { self.files.unused() } else { Vec::new() }
    }

    /// The records up to an epoch, which a committed checkpoint has made needless. Delete them after the
    /// checkpoint before it.
    pub fn take_records_until(&mut self, epoch: u64) -> Vec<String> {
        let first = std::mem::replace(&mut self.oldest, epoch + 1);
        (first..=epoch).map(name).collect()
    }
}
