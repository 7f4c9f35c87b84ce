//! The thread that takes the cluster through steps, and publishes a snapshot after each.
//!
//! Idle, it takes one epoch at once. Under backlog it joins those that wait into one step.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use parking_lot::{Condvar, Mutex};

use super::snapshot::Snapshot;
use crate::cluster::{Cluster, Command, Failure, Feed, View};
use crate::store::{Catalog, batch_bytes};
use crate::{Error, Result, parallel};

/// The decoded rows that each worker usually takes in at once.
const SLICE_BYTES: usize = 8 << 20;

/// Rows that pause for this long are taken to have stopped.
const QUIET_AFTER: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Step {
    pub feeds: Vec<Feed>,
    pub command: Command,
    /// What readers see once it is done, if that changes.
    pub catalog: Option<Arc<Catalog>>,
}

/// The snapshot that a submitted step will lead to.
#[derive(Clone, Default)]
pub struct Visible(Arc<OnceLock<Result<Arc<Snapshot>>>>);

impl Visible {
    pub fn wait(self) -> Result<Arc<Snapshot>> {
        self.0.wait().clone()
    }
}

/// Fails its step if it is dropped without an answer.
struct Waiter(Visible);

impl Drop for Waiter {
    fn drop(&mut self) {
        self.0.0.get_or_init(|| Err(closed()));
    }
}

pub fn closed() -> Error {
    Error::Unavailable("the server is stopping; try again when it is back".to_owned())
}

/// Sees the snapshots before and after each step, and whether it switched, before readers do. Its error is fatal.
pub type Observer = Box<dyn Fn(&Arc<Snapshot>, &Arc<Snapshot>, bool) -> Result<()> + Send + Sync>;

pub struct Applier {
    steps: Mutex<Option<Sender<(Step, Waiter)>>>,
    published: Arc<Mutex<Arc<Snapshot>>>,
    moved: Arc<Condvar>,
    observer: Arc<OnceLock<Observer>>,
    shows_every_step: Arc<AtomicBool>,
    /// When committed rows were last submitted.
    last_rows: Mutex<Option<Instant>>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Applier {
    /// Steps are joined until their rows take `step_bytes`.
    pub fn start(
        cluster: Arc<Cluster>,
        catalog: Arc<Catalog>,
        step_bytes: usize,
        failure: Arc<Failure>,
    ) -> Result<Self> {
        let view = cluster.step(Vec::new(), Command::None)?;
        let published = Arc::new(Mutex::new(Arc::new(Snapshot { catalog, view })));
        let (steps, queue) = crossbeam_channel::unbounded();
        let (moved, observer) = (Arc::new(Condvar::new()), Arc::new(OnceLock::<Observer>::new()));
        let (latest, wake, observing) = (Arc::clone(&published), Arc::clone(&moved), Arc::clone(&observer));
        let shows_every_step = Arc::new(AtomicBool::new(true));
        let shows_all = Arc::clone(&shows_every_step);
        let mut slicer = Slicer { step_bytes, streak_bytes: 0, last_fed: Instant::now() };
        let thread = parallel::spawn("applier", move || {
            while let Some((Step { feeds, command, catalog }, waiters)) = next(&queue, step_bytes) {
                let (before, switched) = (Arc::clone(&latest.lock()), matches!(command, Command::Switch));
                let is_shown = catalog.is_some() || shows_all.load(SeqCst);
                let catalog = catalog.unwrap_or_else(|| Arc::clone(&before.catalog));
                let view = failure.check().and_then(|()| slicer.step(&cluster, feeds, command));
                let snapshot = view.map(|view| Arc::new(Snapshot { catalog, view })).and_then(|after| {
                    observing.get().map_or(Ok(()), |observe| observe(&before, &after, switched)).map(|()| after)
                });
                let snapshot = snapshot.map_err(|error| failure.raise(error));
                if is_shown && let Ok(snapshot) = &snapshot {
                    // The old one is freed after the lock.
                    *latest.lock() = Arc::clone(snapshot);
                    wake.notify_all();
                }
                drop(before);
                waiters.iter().for_each(|waiter| _ = waiter.0.0.set(snapshot.clone()));
            }
        })?;
        Ok(Self {
            steps: Some(steps).into(),
            published,
            moved,
            observer,
            shows_every_step,
            last_rows: Mutex::default(),
            thread: Some(thread).into(),
        })
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        Arc::clone(&self.published.lock())
    }

    /// Waits a while for an epoch after `epoch` to be visible, and returns the latest.
    pub fn wait_past(&self, epoch: u64, patience: Duration) -> u64 {
        let mut latest = self.published.lock();
        self.moved.wait_while_for(&mut latest, |latest| latest.catalog.epoch <= epoch, patience);
        latest.catalog.epoch
    }

    /// From now on readers see only the steps that have a catalog.
    pub fn show_only_catalogs(&self) {
        self.shows_every_step.store(false, SeqCst);
    }

    /// There is one observer: the first.
    pub fn observe(&self, observer: Observer) {
        _ = self.observer.set(observer);
    }

    /// Steps are taken in the order of these calls.
    pub fn submit(&self, step: Step) -> Visible {
        if step.catalog.is_some() && !step.feeds.is_empty() {
            *self.last_rows.lock() = Some(Instant::now());
        }
        let visible = Visible::default();
        let waiter = Waiter(visible.clone());
        if let Some(steps) = &*self.steps.lock() {
            _ = steps.send((step, waiter));
        }
        visible
    }

    /// Whether no live rows have come of late, which a long step would hold up.
    pub fn is_quiet(&self) -> bool {
        self.last_rows.lock().is_none_or(|last| last.elapsed() > QUIET_AFTER)
    }

    pub fn command(&self, command: Command) -> Visible {
        self.submit(Step { command, ..Step::default() })
    }

    /// Finishes the steps that were submitted.
    pub fn stop(&self) {
        self.steps.lock().take();
        _ = self.thread.lock().take().map(JoinHandle::join);
    }
}

/// Feeds rows a slice at a time, so that the workers' buffers stay small. In a long streak of rows, which will go to
/// disk anyway, a slice is a whole group: its batch then needs no merging.
struct Slicer {
    step_bytes: usize,
    streak_bytes: usize,
    last_fed: Instant,
}

impl Slicer {
    fn step(&mut self, cluster: &Cluster, feeds: Vec<Feed>, command: Command) -> Result<Arc<View>> {
        if self.last_fed.elapsed() > QUIET_AFTER {
            self.streak_bytes = 0;
        }
        // A group is twice a step, and the step before may have been joined to it.
        let large = 3 * self.step_bytes;
        let most = (SLICE_BYTES * cluster.workers()).max(if self.streak_bytes > large { large } else { 0 });
        let (mut slice, mut bytes, has_rows) = (Vec::new(), 0, !feeds.is_empty());
        for feed in feeds {
            if bytes >= most {
                cluster.step(std::mem::take(&mut slice), Command::More)?;
                bytes = 0;
            }
            let more = batch_bytes(&feed.rows.batch);
            (bytes, self.streak_bytes) = (bytes + more, self.streak_bytes.saturating_add(more));
            slice.push(feed);
        }
        let view = cluster.step(slice, command);
        if has_rows {
            self.last_fed = Instant::now();
        }
        view
    }
}

/// Waits for a step, and joins to it those behind it. A command comes after its step's rows, so it ends one.
fn next(queue: &Receiver<(Step, Waiter)>, most_bytes: usize) -> Option<(Step, Vec<Waiter>)> {
    let size = |step: &Step| step.feeds.iter().map(|feed| batch_bytes(&feed.rows.batch)).sum::<usize>();
    let (mut joined, waiter) = queue.recv().ok()?;
    let (mut bytes, mut waiters) = (size(&joined), vec![waiter]);
    while matches!(joined.command, Command::None) && bytes < most_bytes {
        let Ok((step, waiter)) = queue.try_recv() else { break };
        bytes += size(&step);
        joined.feeds.extend(step.feeds);
        (joined.command, joined.catalog) = (step.command, step.catalog.or(joined.catalog));
        waiters.push(waiter);
    }
    Some((joined, waiters))
}
