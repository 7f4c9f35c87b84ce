//! What the engine's parts share.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

use arrow::datatypes::SchemaRef;
use chrono::NaiveDate;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use trueup_dataflows::Weight;

use super::applier::{Applier, Step, Visible};
use super::budget::Budget;
use super::checkpoint::LastCheckpoint;
use super::feeds::Feeds;
use super::ledger::Ledger;
use super::migration::Successor;
use super::opening::Site;
use super::replica::Replica;
use super::sources::SourceReport;
use super::write::Turn;
use crate::Result;
use crate::cluster::{Cluster, Failure, Feed, Layout};
use crate::parallel::{Claims, Ordered};
use crate::pipeline::Pipeline;
use crate::sql::Zone;
use crate::store::{Day, Files, Ids, Rows, batch_bytes};

/// The folder in the cache for temporary files.
pub const SCRATCH: &str = "scratch";
/// The folder in the cache for runs.
pub const RUNS: &str = "runs";

/// Stored rows go through the dataflow this many at a time, so that live rows get their turn in between. While none
/// come, they go a group at a time, which is cheaper.
const SLICE_ROWS: usize = 128 << 10;

pub struct Core {
    pub pipeline: Arc<Pipeline>,
    pub layout: Arc<Layout>,
    /// Each stream's columns as they are stored.
    pub schemas: Vec<SchemaRef>,
    pub zone: Zone,
    pub seed: u64,
    pub budget: Budget,
    pub runtime: Handle,
    pub scratch: PathBuf,
    pub files: Arc<Files>,
    pub cluster: Arc<Cluster>,
    pub applier: Arc<Applier>,
    pub ledger: Ledger,
    pub feeds: Feeds,
    /// If it follows the store, and does not lead it.
    pub replica: Option<Replica>,
    pub failure: Arc<Failure>,
    /// For each table, the next id to give out.
    pub next_ids: BTreeMap<String, AtomicU64>,
    pub last_checkpoint: Mutex<LastCheckpoint>,
    /// For groups of decoded rows.
    pub groups: Arc<Claims<()>>,
    pub large_scans: Arc<Claims<()>>,
    pub turns: Arc<Claims<Turn>>,
    pub query_log: Arc<crate::query::QueryLog>,
    pub site: Site,
    /// Set when the pipeline has changed.
    pub successor: OnceLock<Successor>,
    pub sources: Mutex<Vec<Arc<Mutex<SourceReport>>>>,
}

pub fn date(day: i32) -> NaiveDate {
    NaiveDate::from_epoch_days(day).unwrap_or_default()
}

impl Core {
    pub fn ordered<T: Send + 'static>(&self) -> Ordered<T> {
        // One more than the cores, since results are taken in order and a task may end before its turn.
        Ordered::new(&self.runtime, self.budget.threads + 1)
    }

    pub fn stream_name(&self, stream: usize) -> &str {
        &self.pipeline.streams[stream].name
    }

    pub fn today(&self) -> i32 {
        self.zone.day(chrono::Utc::now().timestamp_micros())
    }

    /// Reads these rows of a day, several segments at a time. `work` runs beside the reading, on each batch.
    pub fn read_day<T: Send + 'static>(
        &self,
        stream: usize,
        day: &Day,
        ids: &Ids,
        work: impl Fn(Rows) -> Result<T> + Clone + Send + 'static,
        mut take: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let segments = day.segments().filter(|segment| !segment.ids.is_disjoint(ids));
        let tasks = segments.map(|segment| {
            let (files, schema) = (Arc::clone(&self.files), Arc::clone(&self.schemas[stream]));
            let (wanted, segment, work) = (&segment.ids & ids, Arc::clone(segment), work.clone());
            move || {
                let columns: Vec<usize> = (0..schema.fields().len()).collect();
                segment
                    .read(&files, &schema, &columns, &wanted, &[])?
                    .map(|rows| work(rows?))
                    .collect::<Result<Vec<T>>>()
            }
        });
        self.ordered().run(tasks, |results| results.into_iter().try_for_each(&mut take))
    }

    /// Sends rows through the dataflow that the ledger has already accounted for.
    pub fn slices(&self) -> Slices<'_> {
        Slices { core: self, feeds: Vec::new(), rows: 0, bytes: 0, under_way: None }
    }

    /// Brings a day of a stream in the dataflow from one state to another. `sign` says in which views.
    pub fn send_difference(&self, stream: usize, before: &Day, after: &Day, sign: fn(i8) -> Weight) -> Result<()> {
        let (old, new) = (before.flowing(), after.flowing());
        self.send_rows(stream, before, &(&old - &new), sign(-1))?;
        self.send_rows(stream, after, &(&new - &old), sign(1))
    }

    /// Sends these rows of a day through the dataflow.
    pub fn send_rows(&self, stream: usize, day: &Day, ids: &Ids, weight: Weight) -> Result<()> {
        let mut slices = self.slices();
        self.read_day(stream, day, ids, Ok, |rows| slices.push(Feed { stream, weight, rows }))?;
        slices.flush()
    }

    pub fn stop(&self) {
        self.failure.close();
        self.ledger.lock().close();
        self.applier.stop();
        self.feeds.close();
        self.cluster.stop();
    }
}

/// A change to both views.
pub fn everywhere(sign: i8) -> Weight {
    Weight { live: sign, corrected: sign }
}

/// A change to the view that is being staged.
pub fn staged(sign: i8) -> Weight {
    Weight { live: 0, corrected: sign }
}

/// Gathers feeds into steps of a moderate size.
pub struct Slices<'a> {
    core: &'a Core,
    feeds: Vec<Feed>,
    rows: usize,
    bytes: usize,
    /// The next step is gathered while this one is taken.
    under_way: Option<Visible>,
}

impl Slices<'_> {
    pub fn push(&mut self, feed: Feed) -> Result<()> {
        self.rows += feed.rows.ids.len();
        self.bytes += batch_bytes(&feed.rows.batch);
        self.feeds.push(feed);
        let may_grow = || self.bytes < self.core.budget.group_bytes && self.core.applier.is_quiet();
        if self.rows >= SLICE_ROWS && !may_grow() { self.submit() } else { Ok(()) }
    }

    /// Submits what is gathered, if anything, and waits for the step before.
    fn submit(&mut self) -> Result<()> {
        let step = Step { feeds: std::mem::take(&mut self.feeds), ..Step::default() };
        let next = (self.rows > 0).then(|| self.core.applier.submit(step));
        (self.rows, self.bytes) = (0, 0);
        std::mem::replace(&mut self.under_way, next).map_or(Ok(()), |step| step.wait().map(drop))
    }

    /// Returns when the dataflow has all that was pushed.
    pub fn flush(mut self) -> Result<()> {
        self.submit().and_then(|()| self.submit())
    }
}
