//! One process's workers.

use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;
use timely::communication::allocator::ProcessBuilder;
use timely::communication::allocator::zero_copy::initialize::initialize_networking_from_sockets;
use timely::communication::{Allocator, AllocatorBuilder, Hooks, initialize_from};
use trueup_dataflows::Persisted as Run;

use super::links::Sockets;
use super::memory::Memory;
use super::protocol::{Command, Persisted, Setup};
use super::view::Shard;
use super::worker::{Order, Pending, Worker};
use super::{Cache, Failure, Feed, Layout};
use crate::store::RunRef;
use crate::{Error, Result, parallel};

/// A worker that waits for a peer that has died is left behind after this long.
const STOP_TIME: Duration = Duration::from_secs(2);

pub struct Node {
    pub cache: Arc<Cache>,
    pub memory: Arc<Memory>,
    failure: Arc<Failure>,
    orders: Mutex<Vec<Sender<Order>>>,
    /// What the last `Persist` started.
    pending: Mutex<Vec<Pending>>,
    /// Disconnects when every thread has ended.
    ended: Receiver<()>,
}

impl Node {
    pub fn start(
        setup: &Setup,
        index: usize,
        sockets: Sockets,
        layout: Arc<Layout>,
        failure: Arc<Failure>,
    ) -> Result<Self> {
        let cannot = |error: &dyn std::fmt::Display| Error::Unavailable(format!("cannot start the workers: {error}"));
        let memory = Memory::watch(setup.memory, Arc::clone(&failure))?;
        let hooks = Hooks::default();
        let threads = ProcessBuilder::new_typed_vector(setup.workers, hooks.refill.clone(), None);
        let (builders, network) = if setup.processes == 1 {
            (threads.into_iter().map(AllocatorBuilder::Process).collect(), None)
        } else {
            let connected = initialize_networking_from_sockets(threads, sockets, index, setup.workers, hooks);
            let (builders, network) = connected.map_err(|error| cannot(&error))?;
            (builders.into_iter().map(AllocatorBuilder::Tcp).collect(), Some(network))
        };
        let cache = Arc::new(Cache::new(setup.runs.clone(), setup.workers, Arc::clone(&failure)));
        let (orders, inboxes): (Vec<_>, Vec<_>) = (0..setup.workers).map(|_| crossbeam_channel::unbounded()).unzip();
        // Each worker takes its own, so that orders to a worker that has ended are dropped.
        let inboxes: Vec<_> = inboxes.into_iter().map(|inbox| Mutex::new(Some(inbox))).collect();
        let (setup, runs, failed) = (setup.clone(), Arc::clone(&cache), Arc::clone(&failure));
        let serve = move |allocator: Allocator| {
            let Some(inbox) = inboxes[allocator.index() % setup.workers].lock().take() else { return };
            let work = || Worker::new(allocator, &setup, layout.clone(), runs.clone(), failed.clone()).serve(&inbox);
            if std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).is_err() {
                failed.raise(Error::Unavailable("a worker has lost its peers; try again shortly".to_owned()));
            }
        };
        let threads = initialize_from(builders, Box::new(network), serve).map_err(|error| cannot(&error))?;
        let (alive, ended) = crossbeam_channel::bounded::<()>(0);
        // Dropping the guards waits for the workers and for timely's own threads.
        parallel::spawn("workers", move || drop((threads, alive)))?;
        Ok(Self { cache, memory, failure, orders: orders.into(), pending: Mutex::default(), ended })
    }

    /// Takes this process's workers through a step. They share `feeds` out among themselves.
    pub fn step(&self, feeds: Vec<Feed>, command: Command) -> Result<Arc<[Shard]>> {
        let stopped =
            || self.failure.check().err().unwrap_or(Error::Unavailable("the workers have stopped".to_owned()));
        let (feeds, command) = (Arc::new(Mutex::new(feeds)), Arc::new(command));
        let mut replies = Vec::new();
        for worker in self.orders.lock().iter() {
            let (reply, receiver) = crossbeam_channel::bounded(1);
            _ = worker.send(Order { feeds: Arc::clone(&feeds), command: Arc::clone(&command), reply });
            replies.push(receiver);
        }
        let replies = replies.iter().map(|reply| reply.recv().map_err(|_| stopped()));
        let (shards, pending): (Vec<_>, Vec<_>) = replies.collect::<Result<_>>()?;
        if let Command::Persist(_) = *command {
            *self.pending.lock() = pending;
        }
        if shards.is_empty() { Err(stopped()) } else { Ok(shards.into()) }
    }

    pub fn persisted(&self) -> Result<Persisted> {
        let mut persisted = Persisted::default();
        let pending = std::mem::take(&mut *self.pending.lock());
        for Pending { runs, in_use } in pending {
            persisted.in_use.extend(in_use);
            for (arrangement, run) in runs {
                let slice = match run {
                    Run::Ready(slice) => slice,
                    Run::Soon(promise) => {
                        promise.run.wait().clone().map_err(|error| self.cache.cannot_write(&error))?
                    }
                };
                if let (Some(name), Some(last)) = (slice.batch.name(), slice.range.clone().last()) {
                    // A run that was written under another shape of cluster may reach beyond this worker's keys.
                    let keys = slice.key(slice.range.start)..=slice.key(last);
                    self.cache.check([&slice])?;
                    persisted.runs.push((arrangement, RunRef { name: name.to_owned(), keys }));
                }
            }
        }
        Ok(persisted)
    }

    /// Has the workers end.
    pub fn dismiss(&self) {
        self.orders.lock().clear();
    }

    pub fn wait(&self) {
        _ = self.ended.recv_timeout(STOP_TIME);
    }
}
