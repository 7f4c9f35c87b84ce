//! Where and how an engine runs, and what it takes of the machine before it opens the store.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::runtime::Runtime;

use super::core::SCRATCH;
use crate::cluster::Hosts;
use crate::pipeline::Pipeline;
use crate::{Error, Result, parallel};

/// Scans block a thread each while they wait, and must never leave the store without one.
const MOST_THREADS: usize = 1 << 14;

/// Where and how an [`Engine`](super::Engine) runs.
#[derive(Clone, Debug)]
pub struct Options {
    /// The store: a folder, or `s3://BUCKET/PREFIX` with the `AWS_*` variables set.
    pub data: String,
    /// For what can be rebuilt; by default `cache` in the store's folder, or `trueup-cache` for a bucket.
    pub cache: Option<PathBuf>,
    /// With more than one, the program must call [`serve_member`](crate::serve_member) when asked to.
    pub processes: usize,
    /// In place of `processes`: the first is this machine, and the others run `trueup run --index N`.
    pub hosts: Option<Hosts>,
    /// Threads in each process; by default the cores, shared out.
    pub workers: Option<usize>,
    /// Each process's budget in bytes; by default half the machine's or container's memory, shared out.
    pub memory: Option<u64>,
    /// Accepts a pipeline that destroys stored data, and a clock that is far ahead of the store's.
    pub force: bool,
}

/// What a start does with the store.
#[derive(Clone)]
pub enum Role {
    /// Takes it over, under this pipeline.
    Lead(Arc<Pipeline>),
    /// Takes it over, under the pipeline that it has.
    Promote,
    /// Goes on leading it, unless another has taken over meanwhile.
    Resume,
    Follow,
}

impl Options {
    /// One process on all cores.
    pub fn new(data: impl Into<String>) -> Self {
        Self { data: data.into(), cache: None, processes: 1, hosts: None, workers: None, memory: None, force: false }
    }

    /// The store's folder, unless it is in a bucket.
    pub(super) fn folder(&self) -> Option<&Path> {
        Some(Path::new(&self.data)).filter(|_| !self.data.contains("://"))
    }

    pub(crate) fn cache_folder(&self) -> PathBuf {
        let default = || self.folder().map_or("trueup-cache".into(), |folder| folder.join("cache"));
        self.cache.clone().unwrap_or_else(default)
    }
}

/// Takes the cache for this process alone, and clears what the last one left half done.
pub fn claim_cache(cache: &Path) -> Result<File> {
    let cannot = |error: std::io::Error| Error::Input(format!("cannot use {}: {error}", cache.display()));
    std::fs::create_dir_all(cache).map_err(cannot)?;
    let lock = File::create(cache.join("lock")).map_err(cannot)?;
    lock.try_lock().map_err(|error| match error {
        std::fs::TryLockError::Error(error) => cannot(error),
        std::fs::TryLockError::WouldBlock => Error::Refused(format!(
            "another trueup is using {}; stop it first, or give this one its own --cache",
            cache.display()
        )),
    })?;
    _ = std::fs::remove_dir_all(cache.join(SCRATCH));
    std::fs::create_dir_all(cache.join(SCRATCH)).map_err(cannot)?;
    Ok(lock)
}

pub fn start_threads() -> Result<Runtime> {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.thread_name("engine").max_blocking_threads(MOST_THREADS).thread_keep_alive(parallel::IDLE_THREAD_LIFE);
    builder.enable_all().build().map_err(|error| Error::Unavailable(format!("cannot start threads: {error}")))
}
