//! Writing the log of commits.
//!
//! Commit *n* is the create-only object `log/n`, so of two writers only one can make it. A number whose
//! record was deleted could be made again. But checkpoints are deleted before the records that follow them,
//! and a commit counts only if its writer's checkpoint is still there afterwards.

use std::sync::Arc;

use bytes::Bytes;

use super::bin::Garbage;
use super::commit::{FOLDER, Record, name};
use super::{Action, Files, StoredFile, Trail};
use crate::{Error, Result};

const ATTEMPTS: u32 = 3;

#[derive(Clone)]
pub struct Log {
    files: Arc<Files>,
    writer: u64,
    /// The last record known to be there, and its nonce.
    epoch: u64,
    nonce: u64,
    /// The first record that has not been discarded.
    oldest: u64,
    checkpoint: Arc<StoredFile>,
    /// Earlier checkpoints that have not been discarded.
    replaced: Vec<String>,
    /// The nonces of attempts at the next record that failed, and may have happened.
    doubtful: Vec<u64>,
}

impl Log {
    /// Goes on where `trail` ends. The store is ours once a commit succeeds.
    pub fn after(trail: &Trail, writer: u64) -> Self {
        Self {
            files: Arc::clone(&trail.files),
            writer,
            epoch: trail.catalog.epoch,
            nonce: trail.records.last().map_or(0, |record| record.nonce),
            oldest: trail.oldest,
            checkpoint: Arc::clone(&trail.checkpoint_file),
            replaced: Vec::new(),
            doubtful: Vec::new(),
        }
    }

    /// An object that is there for as long as this log's checkpoint is.
    pub fn landmark(&self) -> String {
        self.checkpoint.name.clone()
    }

    pub fn fenced(&self) -> Error {
        Error::Fenced(format!("another trueup has taken over the store at {}", self.files.objects.locate("")))
    }

    /// Makes `actions` durable as the next epoch. With `checkpoint`, later recoveries start from that.
    ///
    /// The outer error means that this log must not be used again. The inner one is passing, and the commit
    /// may have happened; if so, the next one finds out.
    pub fn commit(&mut self, actions: Vec<Action>, checkpoint: Option<Arc<StoredFile>>) -> Result<Result<u64>> {
        if let Err(refusal) = self.files.check_writable() {
            return Ok(Err(refusal));
        }
        let checkpoint = checkpoint.unwrap_or_else(|| Arc::clone(&self.checkpoint));
        let (epoch, nonce) = (self.epoch + 1, rand::random());
        let record = Record { epoch, nonce, follows: self.nonce, writer: self.writer, checkpoint, actions };
        let (objects, name, bytes) = (&self.files.objects, name(epoch), Bytes::from(record.encode()?));
        let mut created = objects.create(&name, bytes.clone().into());
        for attempt in 1..ATTEMPTS {
            if created.is_err() {
                std::thread::sleep(std::time::Duration::from_millis(20 << attempt));
                created = objects.create(&name, bytes.clone().into());
            }
        }
        match created {
            Ok(true) => {}
            Ok(false) => match self.next_nonce()? {
                Some(found) if found == nonce => {}
                Some(found) => return Err(self.overtaken_by(found)),
                None => return Err(Error::Unavailable(format!("two puts met at {}", objects.locate(&name)))),
            },
            Err(error) => {
                self.doubtful.push(nonce);
                return Ok(Err(error));
            }
        }
        self.check_checkpoint()?;
        self.doubtful.clear();
        let before = std::mem::replace(&mut self.checkpoint, record.checkpoint);
        self.replaced.extend(Some(&before.name).filter(|&before| *before != self.checkpoint.name).cloned());
        (self.epoch, self.nonce) = (epoch, nonce);
        Ok(Ok(epoch))
    }

    fn next_nonce(&self) -> Result<Option<u64>> {
        let (objects, name) = (&self.files.objects, name(self.epoch + 1));
        objects.find(&name)?.map(|bytes| Ok(Record::decode(objects, &name, &bytes)?.nonce)).transpose()
    }

    fn overtaken_by(&self, nonce: u64) -> Error {
        match self.doubtful.contains(&nonce) {
            true => Error::Unavailable("a commit that seemed to fail did happen".to_owned()),
            false => self.fenced(),
        }
    }

    fn check_checkpoint(&self) -> Result<()> {
        self.files.objects.size(&self.checkpoint.name)?.map(drop).ok_or_else(|| self.fenced())
    }

    /// Why this log must not be used again, if the store shows a reason. An idle writer would not find out otherwise.
    pub fn is_overtaken(&self) -> Option<Error> {
        let overtaken = self.next_nonce().ok()?.map(|nonce| self.overtaken_by(nonce));
        overtaken.or_else(|| self.check_checkpoint().err().filter(|error| !error.is_retryable()))
    }

    /// Discards those of `listed` that were never adopted: what earlier writers did not commit. They must have been
    /// listed before the commit that fenced those writers, or they could be a later writer's.
    pub fn discard_strays(&self, listed: Vec<String>) {
        self.files.objects.delete_unfinished(FOLDER);
        self.files.delete_unfinished();
        self.files.discard(Garbage { epoch: self.epoch, files: self.files.unknown(listed), records: Vec::new() });
    }

    /// Discards the files that nothing refers to, and the records up to an epoch that a committed checkpoint has
    /// made needless. While a commit is in doubt it may name any file, so all is kept.
    pub fn discard_until(&mut self, epoch: u64) {
        if self.doubtful.is_empty() {
            let files = [std::mem::take(&mut self.replaced), self.files.take_unused()].concat();
            let records = (self.oldest..=epoch).map(name).collect();
            self.oldest = self.oldest.max(epoch + 1);
            self.files.discard(Garbage { epoch: self.epoch, files, records });
        }
    }
}
