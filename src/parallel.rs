//! Small tools for blocking code that shares a runtime's threads.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::thread::Builder;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use crate::{Error, Result};

/// For a thread that copies or walks the deepest tree that SQL may have.
pub const QUERY_STACK_BYTES: usize = 8 << 20;
/// An idle thread holds on to the memory that it allocated, until it ends.
pub const IDLE_THREAD_LIFE: Duration = Duration::from_secs(1);

/// Nicenesses. Against a thread of the usual priority, a query's gets a tenth of a core, and housekeeping a quarter.
pub const QUERIES: i32 = 10;
pub const HOUSEKEEPING: i32 = 5;

/// Lowers this thread's priority for good. On Linux that is a thread's own, and those that it starts inherit it.
pub fn give_way(niceness: i32) {
    use rustix::process::{getpid, getpriority_process, setpriority_process};
    let lowered = getpriority_process(Some(getpid())).and_then(|usual| setpriority_process(None, usual + niceness));
    if let Err(error) = lowered {
        tracing::debug!("background work runs at the usual priority: {error}");
    }
}

/// Runs `tasks` on up to `threads` threads that give way to live writes, and returns their results in order.
pub fn housekeep<T: Send>(threads: usize, tasks: Vec<impl FnOnce() -> Result<T> + Send>) -> Result<Vec<T>> {
    let (threads, queue) = (threads.min(tasks.len()), Mutex::new(tasks.into_iter().enumerate()));
    let results = Mutex::new(BTreeMap::new());
    let work = || {
        give_way(HOUSEKEEPING);
        for (number, task) in std::iter::from_fn(|| queue.lock().next()) {
            let result = task().inspect_err(|_| queue.lock().by_ref().for_each(drop));
            results.lock().insert(number, result);
        }
    };
    let named = || Builder::new().name("housekeeper".to_owned());
    std::thread::scope(|scope| (0..threads).try_for_each(|_| named().spawn_scoped(scope, work).map(drop)))
        .map_err(|error| Error::Unavailable(format!("cannot start threads: {error}")))?;
    results.into_inner().into_values().collect()
}

/// Waits for a task from any thread that may block.
pub fn join<T>(task: JoinHandle<Result<T>>) -> Result<T> {
    futures::executor::block_on(task).map_err(|error| Error::Internal(error.to_string()))?
}

/// Runs a few tasks at once, and gives their results in the order in which they were pushed.
pub struct Ordered<T> {
    runtime: Handle,
    at_once: usize,
    running: VecDeque<JoinHandle<Result<T>>>,
}

impl<T: Send + 'static> Ordered<T> {
    pub fn new(runtime: &Handle, at_once: usize) -> Self {
        Self { runtime: runtime.clone(), at_once: at_once.max(1), running: VecDeque::new() }
    }

    /// Starts a task. If too many were running, first waits for the oldest and returns its result.
    pub fn push(&mut self, task: impl FnOnce() -> Result<T> + Send + 'static) -> Result<Option<T>> {
        let oldest = if self.running.len() >= self.at_once { self.next()? } else { None };
        self.running.push_back(self.runtime.spawn_blocking(task));
        Ok(oldest)
    }

    /// Waits for the oldest task, if there is one.
    pub fn next(&mut self) -> Result<Option<T>> {
        self.running.pop_front().map(join).transpose()
    }

    /// The results of all of `tasks`.
    pub fn collect(
        self,
        tasks: impl IntoIterator<Item = impl FnOnce() -> Result<T> + Send + 'static>,
    ) -> Result<Vec<T>> {
        let mut results = Vec::new();
        let keep = |result| {
            results.push(result);
            Ok(())
        };
        self.run(tasks, keep).map(|()| results)
    }

    /// Runs all of `tasks`, handing each result to `take` in order.
    pub fn run<F: FnOnce() -> Result<T> + Send + 'static>(
        mut self,
        tasks: impl IntoIterator<Item = F>,
        mut take: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        for task in tasks {
            self.push(task)?.map_or(Ok(()), &mut take)?;
        }
        while let Some(result) = self.next()? {
            take(result)?;
        }
        Ok(())
    }
}

impl<T> Drop for Ordered<T> {
    /// No task outlives the work that it was part of.
    fn drop(&mut self) {
        self.running.drain(..).for_each(|task| _ = join(task));
    }
}

/// Lets each name be held a limited number of times at once.
pub struct Claims<K> {
    most: usize,
    held: Mutex<Vec<K>>,
    released: Condvar,
}

/// Released when dropped.
pub struct Claim<K: PartialEq>(Arc<Claims<K>>, K);

impl<K: PartialEq + Clone> Claims<K> {
    pub fn new(most: usize) -> Arc<Self> {
        Arc::new(Self { most, held: Mutex::default(), released: Condvar::new() })
    }

    /// Waits until `name` can be held.
    pub fn claim(self: &Arc<Self>, name: K) -> Claim<K> {
        let mut held = self.held.lock();
        while self.is_full(&held, &name) {
            self.released.wait(&mut held);
        }
        held.push(name.clone());
        Claim(Arc::clone(self), name)
    }

    /// The same, but gives up after `patience`.
    pub fn claim_within(self: &Arc<Self>, name: K, patience: Duration) -> Option<Claim<K>> {
        let mut held = self.held.lock();
        self.released.wait_while_for(&mut held, |held| self.is_full(held, &name), patience);
        (!self.is_full(&held, &name)).then(|| {
            held.push(name.clone());
            Claim(Arc::clone(self), name)
        })
    }

    pub fn is_held(&self, name: &K) -> bool {
        self.held.lock().contains(name)
    }

    fn is_full(&self, held: &[K], name: &K) -> bool {
        held.iter().filter(|other| *other == name).count() >= self.most
    }
}

impl<K: PartialEq> Drop for Claim<K> {
    fn drop(&mut self) {
        let mut held = self.0.held.lock();
        if let Some(index) = held.iter().position(|name| *name == self.1) {
            held.swap_remove(index);
        }
        self.0.released.notify_all();
    }
}

/// Does two things at once.
pub fn both<A: Send, B>(one: impl FnOnce() -> A + Send, other: impl FnOnce() -> B) -> (A, B) {
    std::thread::scope(|scope| {
        let (one, other) = (scope.spawn(one), other());
        (one.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), other)
    })
}

/// Starts a named thread.
pub fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<std::thread::JoinHandle<T>> {
    let spawned = Builder::new().name(name.to_owned()).spawn(work);
    spawned.map_err(|error| Error::Unavailable(format!("cannot start the thread {name}: {error}")))
}
