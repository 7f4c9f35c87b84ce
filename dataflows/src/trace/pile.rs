//! Hot batches and runs, added together on read, and the few large merges that keep them few.
//!
//! Small hot batches merge in place. Large ones do not merge until they go to disk together, and runs
//! merge many of a size at a time. All writing happens off the worker's thread.

use std::io::{self, Write};
use std::sync::{Arc, OnceLock};

use crate::batch::{Builder, Record, Slice};
use crate::merge::Merge;

/// How many batches of a size are merged at once.
const FAN_IN: usize = 8;
/// The same for runs with filters, which cost a look-up little however many they are.
const FILTERED_FAN_IN: usize = 32;
/// Hot batches above this size wait for the disk: merging them would hold up an epoch.
const LARGEST_HOT_MERGE: usize = 1 << 20;
/// A hot batch of rows of this size goes to disk at once and alone, which spares a merge.
const LEAST_UNMERGED: usize = 12 << 20;
/// Runs below this size count as one size.
const SMALLEST_RUN: usize = 256 << 10;

/// Whether an update, given its key and data, is still needed.
pub type Keep = Arc<dyn Fn(u64, &[u8]) -> bool + Send + Sync>;

/// Writes a run's bytes.
pub type RunWriter = Box<dyn FnOnce(&mut dyn Write) -> io::Result<()> + Send>;

/// A run that is being written.
#[derive(Clone)]
pub struct Promise {
    pub name: String,
    pub run: Arc<OnceLock<Result<Slice, Arc<io::Error>>>>,
}

/// The host's files.
pub trait Runs {
    /// Starts `writer` on a new file in the background. An `urgent` one frees memory, and must not wait
    /// behind others.
    fn write(&self, urgent: bool, writer: RunWriter) -> Promise;
}

/// A run that holds part of a pile.
pub enum Persisted {
    Ready(Slice),
    Soon(Promise),
}

struct Job {
    inputs: Vec<Slice>,
    promise: Promise,
    /// Whether it brings hot batches to disk, or else only merges runs.
    urgent: bool,
}

/// A collection as a sum of slices.
#[derive(Default)]
pub struct Pile {
    /// Whether its batches carry filters, for [`Slice::locate`].
    pub filtered: bool,
    /// Updates that fail this are dropped as runs are written.
    pub keep: Option<Keep>,
    hot: Vec<Slice>,
    cold: Vec<Slice>,
    jobs: Vec<Job>,
}

fn is_hot(slice: &Slice) -> bool {
    slice.batch.name().is_none()
}

/// Whether a hot batch is large enough to be a run as it is. It is whole, since only runs are ever cut.
fn is_run_already(slice: &Slice) -> bool {
    is_hot(slice) && slice.size() >= LEAST_UNMERGED
}

/// Takes out the slices of the smallest size of which there are enough to merge.
fn take_tier(slices: &mut Vec<Slice>, fan_in: usize, tier: impl Fn(&Slice) -> Option<u32>) -> Option<Vec<Slice>> {
    let full = |wanted: &u32| slices.iter().filter(|slice| tier(slice) == Some(*wanted)).count() >= fan_in;
    let chosen = slices.iter().filter_map(&tier).filter(full).min()?;
    Some(slices.extract_if(.., |slice| tier(slice) == Some(chosen)).collect())
}

fn copy(inputs: &[Slice], keep: Option<&Keep>, builder: &mut Builder<'_>) -> io::Result<()> {
    let copied = Merge::new(inputs).for_each(|key, data, difference| {
        if keep.is_none_or(|keep| keep(key, data)) {
            builder.push(key, Record { data, difference });
        }
    });
    copied.map_err(io::Error::other)
}

impl Pile {
    pub fn push(&mut self, slice: Slice) {
        if !slice.range.is_empty() {
            (if is_hot(&slice) { &mut self.hot } else { &mut self.cold }).push(slice);
        }
    }

    /// Adds all of another pile, without copying.
    pub fn absorb(&mut self, other: &mut Self) {
        self.hot.append(&mut other.hot);
        self.cold.append(&mut other.cold);
        self.jobs.append(&mut other.jobs);
    }

    pub fn clear(&mut self) {
        *self = Self { filtered: self.filtered, keep: self.keep.take(), ..Self::default() };
    }

    fn all(&self) -> impl Iterator<Item = &Slice> {
        self.cold.iter().chain(self.jobs.iter().flat_map(|job| &job.inputs)).chain(&self.hot)
    }

    pub fn slices(&self) -> Vec<Slice> {
        self.all().cloned().collect()
    }

    /// The names of the runs that it has or is about to have.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.all().filter_map(|slice| slice.batch.name()).chain(self.jobs.iter().map(|job| job.promise.name.as_str()))
    }

    /// The memory that [`Pile::spill`] would free.
    pub fn hot_bytes(&self) -> usize {
        self.hot.iter().map(Slice::size).sum()
    }

    /// The memory that is on its way to disk.
    pub fn leaving_bytes(&self) -> usize {
        self.jobs.iter().flat_map(|job| &job.inputs).filter(|slice| is_hot(slice)).map(Slice::size).sum()
    }

    pub fn hot_batches(&self) -> usize {
        self.hot.len()
    }

    /// Waits until what is leaving memory has left.
    pub fn wait(&self) {
        self.jobs.iter().filter(|job| job.urgent).for_each(|job| _ = job.promise.run.wait());
    }

    /// Takes in finished runs and starts the merges that are due. Fails if a run is damaged or was not written.
    pub fn tidy(&mut self, runs: &dyn Runs) -> io::Result<()> {
        self.all().try_for_each(|slice| slice.batch.check()).map_err(io::Error::other)?;
        while let Some(index) = self.jobs.iter().position(|job| job.promise.run.get().is_some()) {
            let run = self.jobs[index].promise.run.wait().clone().map_err(io::Error::other)?;
            self.jobs.remove(index);
            self.push(run);
        }
        for large in Vec::from_iter(self.hot.extract_if(.., |slice| self.filtered && is_run_already(slice))) {
            self.write(vec![large], true, runs);
        }
        let hot_tier = |slice: &Slice| (slice.size() <= LARGEST_HOT_MERGE).then(|| slice.size().max(1).ilog(FAN_IN));
        while let Some(inputs) = take_tier(&mut self.hot, FAN_IN, hot_tier) {
            let mut builder = Builder::in_memory(0, inputs.iter().map(Slice::size).sum(), self.filtered);
            copy(&inputs, None, &mut builder)?;
            self.hot.extend(builder.seal());
        }
        let fan_in = if self.filtered { FILTERED_FAN_IN } else { FAN_IN };
        let cold_tier = |slice: &Slice| Some((slice.size() / SMALLEST_RUN).checked_ilog(fan_in).map_or(0, |t| t + 1));
        while let Some(inputs) = take_tier(&mut self.cold, fan_in, cold_tier) {
            self.write(inputs, false, runs);
        }
        Ok(())
    }

    /// Starts writing all hot batches as one run.
    pub fn spill(&mut self, runs: &dyn Runs) {
        if !self.hot.is_empty() {
            let inputs = std::mem::take(&mut self.hot);
            self.write(inputs, true, runs);
        }
    }

    /// Spills, and lists the runs that then hold the whole pile. The runs for which `fold` is true are
    /// merged into the new one.
    pub fn persist(&mut self, runs: &dyn Runs, fold: impl Fn(&Slice) -> bool) -> Vec<Persisted> {
        let mut inputs = std::mem::take(&mut self.hot);
        if !inputs.is_empty() || self.cold.iter().filter(|slice| fold(slice)).count() > 1 {
            inputs.extend(self.cold.extract_if(.., |slice| fold(slice)));
            self.write(inputs, true, runs);
        }
        let (urgent, merges): (Vec<_>, Vec<_>) = self.jobs.iter().partition(|job| job.urgent);
        let ready = self.cold.iter().chain(merges.into_iter().flat_map(|job| &job.inputs));
        let soon = urgent.into_iter().map(|job| Persisted::Soon(job.promise.clone()));
        ready.cloned().map(Persisted::Ready).chain(soon).collect()
    }

    fn write(&mut self, inputs: Vec<Slice>, urgent: bool, runs: &dyn Runs) {
        let (slices, keep, filtered) = (inputs.clone(), self.keep.clone(), self.filtered);
        let writer = move |sink: &mut dyn Write| {
            if let [only] = &slices[..]
                && is_run_already(only)
            {
                return sink.write_all(only.batch.bytes());
            }
            let mut builder = Builder::for_run(sink, filtered);
            copy(&slices, keep.as_ref(), &mut builder)?;
            builder.finish()
        };
        self.jobs.push(Job { inputs, promise: runs.write(urgent, Box::new(writer)), urgent });
    }
}
