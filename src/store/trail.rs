//! Reading the log: a checkpoint and the commits since. A start reads it once, and a replica goes on reading.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::commit::{FOLDER, Record, name};
use super::{Action, Catalog, Files, Keys, Receipt, Receipts, StoredFile};
use crate::{Error, Result};

pub const CHECKPOINTS: &str = "checkpoints";
/// Records are asked for this many at a time.
const AT_ONCE: u64 = 32;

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
    /// Oldest first.
    #[serde(default)]
    pub keys: Vec<KeyFile>,
}

/// The receipts of some idempotency keys.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeyFile {
    pub file: Arc<StoredFile>,
    pub count: usize,
    /// The time of the newest.
    pub time: i64,
}

impl Checkpoint {
    fn receipt_files(&self) -> impl Iterator<Item = &Arc<StoredFile>> {
        self.receipts.iter().chain(self.keys.iter().map(|keys| &keys.file))
    }
}

/// The part of a run within a range of keys.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunRef {
    pub name: String,
    pub keys: RangeInclusive<u64>,
}

pub struct Trail {
    pub(super) files: Arc<Files>,
    pub checkpoint: Checkpoint,
    pub(super) checkpoint_file: Arc<StoredFile>,
    /// Those after the checkpoint's epoch.
    pub(super) records: Vec<Record>,
    /// The first record that has not been deleted.
    pub(super) oldest: u64,
    /// As of the last record.
    pub catalog: Catalog,
}

impl Trail {
    /// Reads a store, or starts one in an empty place.
    pub fn open(files: &Arc<Files>) -> Result<Self> {
        let epochs = files.objects.list_numbers(FOLDER)?;
        Self::read(files, &epochs).map_err(|error| match files.objects.list_numbers(FOLDER) {
            Ok(now) if now != epochs => {
                Error::Unavailable("another trueup changed the store as it was read".to_owned())
            }
            _ => error,
        })
    }

    fn read(files: &Arc<Files>, epochs: &[u64]) -> Result<Self> {
        let objects = &files.objects;
        let (checkpoint_file, checkpoint) = match epochs.last() {
            Some(&last) => {
                let file = Record::decode(objects, &name(last), &objects.get(&name(last))?)?.checkpoint;
                let checkpoint: Checkpoint = files.read_json(&file)?;
                (file, checkpoint)
            }
            None if !objects.list("rows")?.is_empty() => return Err(objects.damaged(FOLDER, "is missing or empty")),
            None if files.check_writable().is_err() => {
                return Err(Error::Input(format!("there is no store at {} to follow", objects.locate(""))));
            }
            None => {
                let checkpoint = Checkpoint { seed: rand::random(), ..Checkpoint::default() };
                (files.write_json(CHECKPOINTS, &checkpoint)?, checkpoint)
            }
        };
        let (oldest, last) = (epochs.first().copied().unwrap_or(1), epochs.last().copied().unwrap_or(0));
        let catalog = checkpoint.catalog.clone();
        let mut trail =
            Self { files: Arc::clone(files), checkpoint, checkpoint_file, records: Vec::new(), oldest, catalog };
        while trail.catalog.epoch < last {
            let records = trail.fetch(1..=AT_ONCE.min(last - trail.catalog.epoch))?;
            if records.is_empty() {
                return Err(objects.damaged(&name(trail.catalog.epoch + 1), "is missing"));
            }
            records.into_iter().try_for_each(|record| trail.take(record))?;
        }
        Ok(trail)
    }

    /// The records that are so far `ahead`, up to the first that is not there.
    fn fetch(&self, ahead: RangeInclusive<u64>) -> Result<Vec<Record>> {
        let (objects, names) = (&self.files.objects, ahead.map(|ahead| name(self.catalog.epoch + ahead)));
        let found = names.clone().zip(objects.find_all(names.collect())?);
        found.map_while(|(name, bytes)| Some(Record::decode(objects, &name, &bytes?))).collect()
    }

    fn take(&mut self, record: Record) -> Result<()> {
        let epoch = self.catalog.epoch + 1;
        if record.epoch != epoch || self.records.last().is_some_and(|last| last.nonce != record.follows) {
            return Err(self.files.objects.damaged(&name(epoch), "does not follow from the record before it"));
        }
        record.actions.iter().for_each(|action| self.catalog.apply(action));
        self.catalog.epoch = epoch;
        self.records.push(record);
        Ok(())
    }

    /// Reads some more commits, and says whether there were any. One that names a new checkpoint is read alone,
    /// since rows may expire with it.
    pub fn advance(&mut self) -> Result<bool> {
        let mut records = self.fetch(1..=1)?;
        if !records.is_empty() {
            records.extend(self.fetch(2..=AT_ONCE)?);
        }
        // Once the checkpoint is deleted, the records after it may be gone, or made again by a stale writer.
        if self.files.objects.size(&self.checkpoint_file.name)?.is_none() {
            return Err(self.files.objects.damaged(&self.checkpoint_file.name, "has been replaced and deleted"));
        }
        let same = records.iter().take_while(|record| record.checkpoint.name == self.checkpoint_file.name).count();
        if let Some(file) = records.first().filter(|_| same == 0).map(|record| Arc::clone(&record.checkpoint)) {
            (self.checkpoint, self.checkpoint_file) = (self.files.read_json(&file)?, file);
            self.records.retain(|record| record.epoch > self.checkpoint.catalog.epoch);
            self.catalog = self.catalog_at(self.catalog.epoch);
        }
        let has_moved = !records.is_empty();
        records.into_iter().take(same.max(1)).try_for_each(|record| self.take(record)).map(|()| has_moved)
    }

    /// The catalog at an epoch, or the checkpoint's if that is later.
    pub fn catalog_at(&self, epoch: u64) -> Catalog {
        let mut catalog = self.checkpoint.catalog.clone();
        for record in self.records.iter().take_while(|record| record.epoch <= epoch) {
            record.actions.iter().for_each(|action| catalog.apply(action));
            catalog.epoch = record.epoch;
        }
        catalog
    }

    /// Tells the commit of an epoch from any other store's, if that commit builds on the present checkpoint.
    pub fn nonce_at(&self, epoch: u64) -> Option<u64> {
        let record = self.records.iter().find(|record| record.epoch == epoch);
        record.filter(|record| record.checkpoint.name == self.checkpoint_file.name).map(|record| record.nonce)
    }

    /// Who made the last commit.
    pub fn writer(&self) -> Option<u64> {
        self.records.last().map(|record| record.writer)
    }

    /// All receipts, and those that are only in the log.
    pub fn receipts(&self, keys: Keys) -> Result<(Receipts, Vec<Receipt>)> {
        let mut receipts = Receipts::new(keys);
        for file in self.checkpoint.receipt_files() {
            self.files.read_json::<Vec<Receipt>>(file)?.iter().for_each(|receipt| receipts.insert(receipt));
        }
        let actions = self.records.iter().flat_map(|record| &record.actions);
        let recent: Vec<_> = actions.filter_map(Action::receipt).cloned().collect();
        recent.iter().for_each(|receipt| receipts.insert(receipt));
        Ok((receipts, recent))
    }

    /// The files that a start needs.
    pub fn files(&self) -> impl Iterator<Item = &Arc<StoredFile>> {
        let Checkpoint { catalog, rollup_files, .. } = &self.checkpoint;
        let others =
            rollup_files.values().flatten().chain(self.checkpoint.receipt_files()).chain([&self.checkpoint_file]);
        catalog.files().chain(self.catalog.files()).chain(others)
    }
}
