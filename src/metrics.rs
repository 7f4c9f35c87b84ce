//! What this process has done since it started. It is counted once for each commit, query or job, never for a row.
//!
//! The counts belong to the process and not to an engine, so they go on when the pipeline changes.

use std::collections::{BTreeMap, VecDeque};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use serde::{Deserialize, Serialize};

use crate::store::{Counts, Job};

/// How long each second's writes are remembered.
pub const RECENT_SECONDS: i64 = 300;
const QUICK_BOUNDS: [f64; 14] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0];
const JOB_BOUNDS: [f64; 10] = [0.25, 1.0, 2.5, 5.0, 15.0, 60.0, 300.0, 900.0, 3_600.0, 14_400.0];
const SLOW_QUERY: Duration = Duration::from_secs(10);

pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

pub type Labels = Vec<(&'static str, String)>;

pub struct Metrics {
    pub started: DateTime<Utc>,
    pub rows: Family<Labels, Counter>,
    pub freshness: Histogram,
    pub queries: Family<Labels, Histogram>,
    pub jobs: Family<Labels, Histogram>,
    /// By stream, oldest first. A stream's last second stays however old it is.
    recent: Mutex<BTreeMap<String, VecDeque<Second>>>,
}

/// The writes that became visible in one second.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Second {
    /// Since 1970.
    pub time: i64,
    pub accepted: u64,
    pub rejected: u64,
    pub writes: u64,
    /// From arrival to visible, added up over the writes.
    pub total_seconds: f64,
    pub slowest_seconds: f64,
}

impl Second {
    pub fn absorb(&mut self, other: &Self) {
        self.accepted += other.accepted;
        self.rejected += other.rejected;
        self.writes += other.writes;
        self.total_seconds += other.total_seconds;
        self.slowest_seconds = self.slowest_seconds.max(other.slowest_seconds);
    }
}

/// An enum's name as the API spells it.
pub fn word(value: impl Serialize) -> String {
    serde_json::to_value(value).ok().and_then(|value| value.as_str().map(str::to_owned)).unwrap_or_default()
}

impl Metrics {
    fn new() -> Self {
        let metrics = Self {
            started: Utc::now(),
            rows: Family::default(),
            freshness: Histogram::new(QUICK_BOUNDS),
            queries: Family::new_with_constructor(|| Histogram::new(QUICK_BOUNDS)),
            jobs: Family::new_with_constructor(|| Histogram::new(JOB_BOUNDS)),
            recent: Mutex::default(),
        };
        // Prometheus sees no increase in a series that is born with its first count.
        for outcome in ["ok", "failed"] {
            drop(metrics.queries.get_or_create(&vec![("outcome", outcome.into())]));
        }
        for kind in ["correction", "preview", "undo"] {
            for state in ["done", "failed", "cancelled"] {
                drop(metrics.jobs.get_or_create(&vec![("kind", kind.into()), ("state", state.into())]));
            }
        }
        metrics
    }

    /// With no rows, this only makes the stream's series exist.
    pub fn count_rows(&self, stream: &str, Counts { accepted, rejected, shadowed, filtered }: Counts) {
        let outcomes = [("accepted", accepted), ("rejected", rejected), ("shadowed", shadowed), ("filtered", filtered)];
        for (outcome, rows) in outcomes {
            self.rows.get_or_create(&vec![("stream", stream.into()), ("outcome", outcome.into())]).inc_by(rows);
        }
    }

    /// Notes rows that have become visible, `took` after the first of them came.
    pub fn wrote(&self, stream: &str, counts: Counts, took: Duration) {
        if counts == Counts::default() {
            return;
        }
        let (time, seconds) = (Utc::now().timestamp(), took.as_secs_f64());
        self.count_rows(stream, counts);
        self.freshness.observe(seconds);
        let Counts { accepted, rejected, .. } = counts;
        let write = Second { time, accepted, rejected, writes: 1, total_seconds: seconds, slowest_seconds: seconds };
        let mut recent = self.recent.lock();
        let seconds = recent.entry(stream.into()).or_default();
        match seconds.back_mut().filter(|last| last.time >= time) {
            Some(last) => last.absorb(&write),
            None => seconds.push_back(write),
        }
        while seconds.pop_front_if(|first| first.time < time - RECENT_SECONDS).is_some() {}
    }

    /// The last seconds in which a stream had writes, oldest first.
    pub fn recent(&self, stream: &str) -> Vec<Second> {
        self.recent.lock().get(stream).into_iter().flatten().copied().collect()
    }

    /// Counts and logs a job that has ended.
    pub fn ended(&self, job: &Job) {
        let seconds = (job.finished.unwrap_or_else(Utc::now) - job.submitted).as_seconds_f64().max(0.0);
        let (id, kind, state) = (&job.id, word(job.kind), word(job.state));
        match &job.error {
            Some(error) => tracing::warn!(job = id, kind, state, seconds, error = error.to_string(), "a job failed"),
            None => tracing::info!(job = id, kind, state, seconds, rows = job.rows_read, "a job ended"),
        }
        self.jobs.get_or_create(&vec![("kind", kind), ("state", state)]).observe(seconds);
    }
}

/// Times a query until it is dropped.
pub struct QueryTimer {
    started: Instant,
    /// It starts as true, so that an early return counts as a failure.
    pub has_failed: bool,
}

impl QueryTimer {
    pub fn start() -> Self {
        Self { started: Instant::now(), has_failed: true }
    }
}

impl Drop for QueryTimer {
    fn drop(&mut self) {
        let (took, outcome) = (self.started.elapsed(), if self.has_failed { "failed" } else { "ok" });
        METRICS.queries.get_or_create(&vec![("outcome", outcome.into())]).observe(took.as_secs_f64());
        if took > SLOW_QUERY {
            // Its text may hold personal data, so that stays out of the log.
            tracing::info!(seconds = took.as_secs_f64(), outcome, "a query was slow");
        }
    }
}
