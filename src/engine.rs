//! The engine: a store, a cluster that computes over it, and SQL on both.
//!
//! ```text
//! write → decode → pieces → ledger (commit e) → applier (step) → snapshot e → queries
//! ```
//!
//! The ledger decides the order of everything, and hands it to the applier in that order. The dataflow thus
//! holds only what is durable, and recovery is the difference between two catalogs.

mod applier;
mod budget;
mod changes;
mod checkpoint;
mod clock;
mod compaction;
mod core;
mod definition;
mod delivery;
mod dimensions;
mod feed_rows;
mod feeds;
mod generation;
mod intake;
mod joins;
mod ledger;
mod lookup;
mod matching;
mod member_node;
mod migration;
mod opening;
mod options;
mod pieces;
mod readmission;
mod receipts;
mod recovery;
mod regroup;
mod replica;
mod reports;
mod retention;
mod rollup_files;
mod rollup_scan;
mod rollup_sums;
mod scope;
mod snapshot;
mod sources;
mod staging;
mod statements;
mod stream_scan;
mod subscription;
mod summary;
mod system;
mod unended;
mod verify;
mod write;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;

use chrono::NaiveDate;
use parking_lot::Mutex;
use tokio::runtime::{Handle, Runtime};

pub(crate) use delivery::{FeedStatus, Replayed};
pub(crate) use dimensions::IncomingRows;
pub use dimensions::{Edit, Edited};
pub(crate) use intake::Intake;
pub(crate) use joins::RecentJoin;
pub use lookup::Found;
pub(crate) use member_node::MemberNode;
pub(crate) use migration::Attached;
pub use migration::{Plan, PlanStep};
pub use options::Options;
pub(crate) use options::Role;
pub use readmission::Readmitted;
pub(crate) use sources::{Position, SourceKind, SourceReport, SourceState};
pub(crate) use staging::{Prepared, StagedDay};
pub(crate) use subscription::{Start, Subscription};
pub(crate) use verify::Verified;
pub use write::{Once, Written};

use self::core::Core;
use self::generation::Generation;
use self::scope::Scope;
use self::snapshot::Reading;
use self::write::Turn;
use crate::cluster::Command;
use crate::decode::Origin;
use crate::pipeline::Pipeline;
use crate::query::{Answer, Model, Report, ReportRequest, check_reports};
use crate::sql::Zone;
use crate::store::{Action, Job};
use crate::{Error, Result};

/// A running pipeline. Clones share it, and every method blocks.
#[derive(Clone)]
pub struct Engine {
    running: Arc<Running>,
    /// The one that this handle stays with, whatever becomes of the pipeline.
    pinned: Option<Arc<Generation>>,
    scope: Scope,
}

struct Running {
    current: Mutex<Arc<Generation>>,
    /// The threads that stop earlier generations.
    retiring: Mutex<Vec<JoinHandle<()>>>,
    attached: Mutex<Vec<Weak<dyn Attached>>>,
    uploads: PathBuf,
    scratch: PathBuf,
    handle: Handle,
    runtime: Option<Runtime>,
    lock: File,
}

impl Engine {
    /// Opens the store, or starts one, and recovers all that was acknowledged. Any other engine that leads the
    /// store can commit nothing more.
    pub fn open(pipeline: Pipeline, options: Options) -> Result<Self> {
        Self::start(&Role::Lead(Arc::new(pipeline)), rand::random(), &options)
    }

    pub(crate) fn start(role: &Role, writer: u64, options: &Options) -> Result<Self> {
        if let Role::Lead(pipeline) = role {
            check_reports(pipeline)?;
        }
        let (budget, cache) = (budget::Budget::new(options)?, options.cache_folder());
        let lock = options::claim_cache(&cache)?;
        let uploads = options.folder().filter(|_| !matches!(role, Role::Follow)).unwrap_or(&cache).join("uploads");
        std::fs::create_dir_all(&uploads)
            .map_err(|error| Error::Input(format!("cannot use {}: {error}", uploads.display())))?;
        let runtime = options::start_threads()?;
        let handle = runtime.handle().clone();
        let open = || opening::open(role, writer, options, budget, handle.clone());
        // A damaged run shows only as it is read, and is gone by the second attempt.
        let core = open().or_else(|error| if error.is_retryable() { open() } else { Err(error) })?;
        let (current, scratch) = (Generation::start(core)?.into(), cache.join(core::SCRATCH));
        let (retiring, attached) = Default::default();
        let running = Running { current, retiring, attached, uploads, scratch, handle, runtime: Some(runtime), lock };
        Ok(Self { running: Arc::new(running), pinned: None, scope: Scope::default() })
    }

    /// The pipeline as it is now.
    pub fn pipeline(&self) -> Arc<Pipeline> {
        Arc::clone(&self.core().pipeline)
    }

    /// Adds the rows of `input` to a stream, and returns when they are durable and visible.
    ///
    /// Rows that cannot be read go to `system.rejected` and are counted in the answer.
    pub fn write(&self, stream: &str, origin: Origin, once: Once, input: impl Read) -> Result<Written> {
        let core = self.core();
        core.write(core.pipeline.stream(stream)?, origin, &once, input)
    }

    /// Runs read-only SQL at the latest epoch.
    pub fn query(&self, sql: &str) -> Result<Answer> {
        let now = self.generation();
        now.queries.run(self.source(&now.core)?, sql, self.ticket())
    }

    /// Answers a report at the latest epoch.
    pub(crate) fn report(&self, request: &ReportRequest) -> Result<Report> {
        let now = self.generation();
        now.queries.report(self.source(&now.core)?, request, self.ticket())
    }

    /// The tables, as reports see them.
    pub(crate) fn models(&self) -> Result<Vec<Arc<Model>>> {
        let now = self.generation();
        Ok(now.queries.models(self.source(&now.core)?))
    }

    /// The rows of one key of a session, without planning a query. `key` has the text of each column's value.
    pub(crate) fn look_up(&self, session: &str, key: &BTreeMap<String, String>) -> Result<Found> {
        let core = self.core();
        core.failure.check()?;
        Reading::new(&core, core.applier.snapshot()).look_up(session, key, self.tenant())
    }

    fn latest(&self) -> Result<Reading> {
        let core = self.core();
        core.failure.check()?;
        Ok(Reading::new(&core, core.applier.snapshot()))
    }

    /// Follows the changes of a table or a route.
    pub(crate) fn subscribe(&self, name: &str, start: Start) -> Result<Subscription> {
        let now = self.generation();
        Subscription::new(&now.core, &now.queries, name, start, self.scope.clone())
    }

    /// The declared feeds and routes.
    pub(crate) fn feeds(&self) -> Vec<FeedStatus> {
        self.generation().deliveries.statuses()
    }

    /// Sends the stored rows with these times through a route again.
    pub(crate) fn replay(&self, route: &str, times: RangeInclusive<i64>) -> Result<Replayed> {
        self.generation().deliveries.replay(route, times)
    }

    /// The latest epoch that queries see.
    pub fn epoch(&self) -> u64 {
        self.core().applier.snapshot().catalog.epoch
    }

    /// Brings every accepted row into Parquet and deletes the log before it. Returns the epoch.
    pub fn checkpoint(&self) -> Result<u64> {
        self.core().or_successor(Core::checkpoint)
    }

    /// Checkpoints and stops. Dropping the last clone also stops, and leaves the log for the next start.
    pub fn close(&self) -> Result<()> {
        let core = self.core();
        let saved = match &core.replica {
            Some(replica) => core.stop_following(replica),
            None => self.checkpoint().map(drop),
        };
        self.running.stop();
        saved
    }

    /// Waits until the engine cannot go on, or is closed. After a [retryable](Error::is_retryable) failure,
    /// opening it again recovers.
    pub fn wait_for_failure(&self) -> Option<Error> {
        let mut core = self.core();
        loop {
            let failure = core.failure.wait();
            let Some(next) = core.successor.get() else { return failure };
            core = Arc::clone(&next.core);
        }
    }

    /// A local folder for temporary files, emptied at every start.
    pub(crate) fn scratch(&self) -> &Path {
        &self.running.scratch
    }

    /// A local folder that survives restarts.
    pub(crate) fn uploads(&self) -> &Path {
        &self.running.uploads
    }

    pub(crate) fn zone(&self) -> Zone {
        self.core().zone.clone()
    }

    /// This process's budget, in bytes.
    pub(crate) fn memory(&self) -> usize {
        self.core().budget.memory
    }

    /// How many things are worth doing at once.
    pub(crate) fn threads(&self) -> usize {
        self.core().budget.threads
    }

    pub(crate) fn runtime(&self) -> &Handle {
        &self.running.handle
    }

    /// Oldest first.
    pub(crate) fn jobs(&self) -> Vec<Arc<Job>> {
        self.core().applier.snapshot().catalog.jobs.to_vec()
    }

    /// Inserts or replaces a job, durably.
    pub(crate) fn save_job(&self, job: Job) -> Result<()> {
        self.commit(&[Action::Job(Arc::new(job))])
    }

    /// Commits actions that hold under any pipeline, and waits until they are visible.
    fn commit(&self, actions: &[Action]) -> Result<()> {
        self.core().or_successor(|core| core.ledger.lock().commit(actions.to_vec(), Command::None))?.wait().map(drop)
    }

    /// The days of which a correction has a copy.
    pub(crate) fn active_days(&self, correction: &str) -> Vec<NaiveDate> {
        self.core().applier.snapshot().catalog.days_of(correction).into_iter().map(core::date).collect()
    }

    /// Starts to replace a day of some streams. One correction is staged at a time.
    pub(crate) fn stage_day(&self, day: NaiveDate, streams: &[usize]) -> Result<StagedDay> {
        StagedDay::begin(&self.core(), day.to_epoch_days(), streams)
    }

    /// Stages taking back all the days of a correction.
    pub(crate) fn stage_undo(&self, correction: &str) -> Result<Prepared> {
        staging::undo(&self.core(), correction)
    }

    /// Forgets the copies that newer corrections have replaced, so that their rows can be deleted. An undo then
    /// goes back to the live rows. Returns how many days of streams had such copies.
    pub fn purge(&self) -> Result<usize> {
        let days = self.core().or_successor(|core| staging::purge(core))?;
        self.checkpoint().map(|_| days)
    }
}

impl Running {
    fn stop(&self) {
        let current = || Arc::clone(&self.current.lock());
        // A change of the pipeline gives up, unless it has just been committed.
        current().core.failure.close();
        drop(current().core.turns.claim(Turn::Migration));
        current().stop();
        self.retiring.lock().drain(..).for_each(|thread| _ = thread.join());
        _ = self.lock.unlock();
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop();
        // Unlike dropping it, this may be done from another runtime's task.
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
