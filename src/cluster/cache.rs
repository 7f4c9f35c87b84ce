//! The folder of runs. Nothing in it is synced: what is lost or damaged is rebuilt from the store.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use trueup_dataflows::{Batch, Promise, RunWriter, Runs, Slice};

use super::Failure;
use crate::parallel::{self, Claims};
use crate::store::WRITE_BYTES;
use crate::{Error, Result};

pub struct Cache {
    folder: PathBuf,
    /// Limits the urgent writers, and apart from them the others.
    writers: Arc<Claims<bool>>,
    failure: Arc<Failure>,
}

/// Lends the cache to the dataflow.
pub struct Background(pub Arc<Cache>);

struct InPieces<'a>(&'a File);

impl Write for InPieces<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(&bytes[..bytes.len().min(WRITE_BYTES)])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[allow(unsafe_code)]
fn map(file: &File) -> io::Result<Bytes> {
    // SAFETY: a run is created under a new name, mapped only once it is whole, and never written or truncated
    // again, only unlinked; the cache's lock keeps other servers out. Mapping makes a cold look-up a few loads
    // from the page cache, where `pread` would cost a system call and the copy of a block.
    unsafe { memmap2::Mmap::map(file) }.map(Bytes::from_owner)
}

impl Cache {
    pub fn new(folder: PathBuf, writers: usize, failure: Arc<Failure>) -> Self {
        let cache = Self { folder, writers: Claims::new(writers), failure };
        _ = std::fs::remove_dir_all(cache.discarded());
        cache
    }

    /// Where a damaged cache waits to be deleted.
    fn discarded(&self) -> PathBuf {
        self.folder.with_extension("damaged")
    }

    /// A run, if it is there and its index is whole.
    pub fn open(&self, name: &str) -> Option<Slice> {
        Batch::open(name.to_owned(), self.bytes(name).ok()?).ok().map(Slice::from)
    }

    /// A run's bytes, unchecked.
    pub fn bytes(&self, name: &str) -> Result<Bytes> {
        File::open(self.folder.join(name)).and_then(|file| map(&file)).map_err(|_| Self::gone(name))
    }

    pub fn gone(name: &str) -> Error {
        Error::Unavailable(format!("the run {name} has gone from the cache"))
    }

    /// Writes a run, in place of any of that name.
    pub fn create(&self, name: &str, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<Slice> {
        self.delete([name]);
        // Someone may have cleared the cache.
        std::fs::create_dir_all(&self.folder)?;
        let file = File::options().read(true).write(true).create_new(true).open(self.folder.join(name))?;
        write(&mut InPieces(&file)).inspect_err(|_| self.delete([name]))?;
        Ok(Batch::trusted(Some(name.to_owned()), map(&file)?).into())
    }

    pub fn list(&self) -> Vec<String> {
        let entries = std::fs::read_dir(&self.folder).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
    }

    pub fn delete(&self, names: impl IntoIterator<Item = impl AsRef<str>>) {
        names.into_iter().for_each(|name| _ = std::fs::remove_file(self.folder.join(name.as_ref())));
    }

    /// Fails if reading these slices met damage. Where one run has it others may, so all are then deleted, and
    /// opening again rebuilds them.
    pub fn check<'a>(&self, slices: impl IntoIterator<Item = &'a Slice>) -> Result<()> {
        let Some(damaged) = slices.into_iter().find_map(|slice| slice.batch.check().err()) else { return Ok(()) };
        // All go at once, since the first missing run makes another process fail and end this one. After a failure
        // the folder may be the next attempt's already.
        if self.failure.check().is_ok() && std::fs::rename(&self.folder, self.discarded()).is_err() {
            self.delete(self.list());
        }
        let path = self.folder.join(&damaged.0);
        let error =
            self.failure.raise(Error::Unavailable(format!("{} is damaged, and will be rebuilt", path.display())));
        _ = std::fs::remove_dir_all(self.discarded());
        Err(error)
    }

    pub fn cannot_write(&self, error: &io::Error) -> Error {
        Error::Unavailable(format!("cannot write to the cache in {}: {error}", self.folder.display()))
    }
}

impl Runs for Background {
    fn write(&self, urgent: bool, writer: RunWriter) -> Promise {
        let promise = Promise { name: format!("{:032x}.run", rand::random::<u128>()), run: Arc::new(OnceLock::new()) };
        let (cache, Promise { name, run }) = (Arc::clone(&self.0), promise.clone());
        let started = parallel::spawn("run-writer", move || {
            parallel::give_way(parallel::HOUSEKEEPING);
            let _turn = cache.writers.claim(urgent);
            _ = run.set(cache.create(&name, writer).map_err(Arc::new));
        });
        if let Err(error) = started {
            _ = promise.run.set(Err(Arc::new(io::Error::other(error))));
        }
        promise
    }
}
