//! The durable queue of corrections and undos.
//!
//! One thread takes jobs in the order they came, except that a backfill gives way between its days. A job is
//! saved before it is acknowledged and again with each switch, so after a crash it goes on with the days that it
//! has not switched. Everything that can refuse a correction comes before its first switch.

mod allowed;
mod days;
mod deliveries;
mod download;
mod inputs;
mod manifest;
mod queue;
mod reading;
mod request;
mod ticket;
mod uploads;
mod watch;

use std::io::BufRead;
use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::Mutex;

use crate::engine::Engine;
use crate::store::Job;
use crate::{Result, parallel};
use allowed::{Allowed, Location};
pub(crate) use deliveries::Deliveries;
pub use manifest::{Listed, Manifest};
use queue::Queue;
pub(crate) use request::split_stream;
pub use request::{Correction, UploadedFile};
pub use uploads::Upload;

/// The folders and `s3://` prefixes that the operator opens to corrections.
#[derive(Clone, Debug, Default)]
pub struct Prefixes {
    /// [`Correction::from`] may name what is under these.
    pub allow: Vec<String>,
    /// These are allowed too, and a day's folder in one is taken up when its manifest appears.
    pub watch: Vec<String>,
}

/// The queue of one engine. Its methods block, but for [`Self::ended`]. Dropping it stops it.
pub struct Corrections {
    queue: Arc<Queue>,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl Corrections {
    /// Takes up the jobs that had not ended when the engine last ran. Start only one on an engine.
    pub fn start(engine: Engine, prefixes: &Prefixes) -> Result<Self> {
        let locate =
            |texts: &[String]| texts.iter().map(|text| Location::of_operator(text)).collect::<Result<Vec<_>>>();
        let watched = locate(&prefixes.watch)?;
        let allowed = Allowed::new([locate(&prefixes.allow)?, watched.clone()].concat());
        let is_watching = !watched.is_empty() && !engine.is_replica();
        let corrections = Self { queue: Arc::new(Queue::open(engine, allowed)?), threads: Mutex::default() };
        corrections.spawn("corrections", Queue::work)?;
        if is_watching {
            let watcher = watch::Watcher::open(&corrections.queue, watched)?;
            corrections.spawn("watch", move |queue| watcher.run(queue))?;
        }
        Ok(corrections)
    }

    fn spawn(&self, name: &str, work: impl FnOnce(&Queue) + Send + 'static) -> Result<()> {
        let queue = self.queue.clone();
        self.threads.lock().push(parallel::spawn(name, move || work(&queue))?);
        Ok(())
    }

    /// Keeps a file for a correction to name.
    pub fn upload(&self, input: impl BufRead) -> Result<Upload> {
        self.queue.uploads.receive(input)
    }

    /// Queues a correction durably. Its uploads are used up, even if it is refused.
    pub fn submit(&self, correction: Correction) -> Result<Job> {
        self.queue.submit(correction)
    }

    /// Queues the taking back of an active correction.
    pub fn undo(&self, correction: &str, who: String) -> Result<Job> {
        self.queue.undo(correction, who)
    }

    /// The job as it is now.
    pub fn get(&self, id: &str) -> Result<Job> {
        self.queue.get(id)
    }

    /// Oldest first.
    pub fn list(&self) -> Vec<Job> {
        self.queue.list()
    }

    /// The job once it has ended, well or not.
    pub fn wait(&self, id: &str) -> Result<Job> {
        futures::executor::block_on(self.ended(id))
    }

    /// [`Self::wait`] as a future, for any runtime.
    pub async fn ended(&self, id: &str) -> Result<Job> {
        self.queue.ended(id).await
    }

    /// Asks a job to stop. The days that it has switched stay, and one that is switching its last may still end well.
    pub fn cancel(&self, id: &str) -> Result<()> {
        self.queue.cancel(id)
    }

    /// Abandons the day being staged. Unfinished jobs go on at the next start.
    pub fn stop(&self) {
        self.queue.stop();
        for thread in self.threads.lock().drain(..) {
            if thread.join().is_err() {
                tracing::error!("a thread of the correction queue had panicked");
            }
        }
    }
}

impl Drop for Corrections {
    fn drop(&mut self) {
        self.stop();
    }
}
