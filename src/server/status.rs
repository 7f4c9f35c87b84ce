//! `GET /v1/status`: how the server is doing, at a cost that does not grow with what is stored.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use chrono::{DateTime, NaiveDate, Utc};
use serde::{Deserialize, Serialize};

use super::failure::Failure;
use super::{JobView, Shared, blocking};
use crate::Result;
use crate::engine::{Engine, FeedStatus, RecentJoin, SourceKind, SourceState};
use crate::metrics::{METRICS, RECENT_SECONDS, Second};
use crate::store::{Job, JobState};

/// Rates and freshness are of this many whole seconds.
const WINDOW_SECONDS: i64 = 60;

#[derive(Serialize, Deserialize)]
pub(crate) struct StatusView {
    pub version: String,
    pub epoch: u64,
    pub started: DateTime<Utc>,
    pub now: DateTime<Utc>,
    /// What needs an operator, in sentences.
    pub problems: Vec<String>,
    pub rows_per_second: f64,
    /// From a write's arrival until queries see it. Null without writes.
    pub freshness: Option<Freshness>,
    /// Of the process that leads.
    pub memory_bytes: Option<u64>,
    pub memory_budget_bytes: u64,
    /// Null unless this is a replica.
    pub seconds_behind: Option<f64>,
    pub nodes: Vec<NodeStatus>,
    pub streams: Vec<StreamStatus>,
    pub joins: Vec<RecentJoin>,
    pub sources: Vec<SourceStatus>,
    pub dimensions: Vec<DimensionStatus>,
    pub feeds: Vec<FeedStatus>,
    pub workers: Vec<WorkerStatus>,
    /// Those that have not ended, and the last that has. Without their `changes`.
    pub jobs: Vec<JobView>,
    /// The seconds of the last five minutes that had writes.
    pub activity: Vec<Second>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Freshness {
    pub mean_seconds: f64,
    pub slowest_seconds: f64,
}

/// A row of `system.streams`, and more.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct StreamStatus {
    pub stream: String,
    pub rows: u64,
    pub rejected: u64,
    pub shadowed: u64,
    pub bytes: u64,
    pub last_day: Option<NaiveDate>,
    pub corrected_days: u64,
    pub rows_per_second: f64,
    /// Null if there was none since the server started.
    pub last_write: Option<DateTime<Utc>>,
}

/// A row of `system.sources`.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct SourceStatus {
    pub stream: String,
    pub kind: SourceKind,
    pub source: String,
    pub partition: Option<i64>,
    pub lag: Option<i64>,
    pub state: SourceState,
    pub error: Option<String>,
}

/// A row of `system.nodes`.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct NodeStatus {
    pub role: String,
    pub name: String,
    pub epoch: u64,
}

/// A row of `system.dimensions`.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct DimensionStatus {
    pub dimension: String,
    pub source: String,
    pub state: String,
    pub rows: u64,
    pub refreshed: Option<DateTime<Utc>>,
    pub error: Option<String>,
}

/// A row of `system.workers`.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct WorkerStatus {
    pub worker: u64,
    pub process: u64,
    pub hot_bytes: u64,
    pub runs: u64,
    pub run_bytes: u64,
}

#[derive(Deserialize)]
struct DayRow {
    stream: String,
    day: NaiveDate,
    state: String,
    shadowed: u64,
}

pub(super) async fn show(State(shared): State<Arc<Shared>>) -> Result<Json<StatusView>, Failure> {
    blocking(move || gather(&shared)).await.map(Json)
}

pub(super) fn gather(shared: &Shared) -> Result<StatusView> {
    let (engine, now) = (&shared.engine.pinned(), Utc::now());
    let mut streams = streams(engine)?;
    let (mut activity, mut all_writes) = (BTreeMap::<i64, Second>::new(), Second::default());
    // The second under way is left out, since it would pull the rates down.
    let span = (now.timestamp() - METRICS.started.timestamp()).clamp(1, WINDOW_SECONDS);
    let window = now.timestamp() - span..now.timestamp();
    for stream in &mut streams {
        let (seconds, mut writes) = (METRICS.recent(&stream.stream), Second::default());
        for second in seconds.iter().filter(|second| second.time >= now.timestamp() - RECENT_SECONDS) {
            activity.entry(second.time).or_insert(Second { time: second.time, ..Second::default() }).absorb(second);
        }
        seconds.iter().filter(|second| window.contains(&second.time)).for_each(|second| writes.absorb(second));
        stream.rows_per_second = writes.accepted as f64 / span as f64;
        stream.last_write = seconds.last().and_then(|second| DateTime::from_timestamp(second.time, 0));
        all_writes.absorb(&writes);
    }
    let Second { accepted, rejected, writes, total_seconds, slowest_seconds, .. } = all_writes;
    // This alone asks the store, whose faults are when a status is most needed.
    let (nodes, problems) = match engine.system_rows("nodes", &[]) {
        Ok(nodes) => (nodes, Vec::new()),
        Err(error) => (Vec::new(), vec![format!("The store cannot be listed: {error}")]),
    };
    let mut status = StatusView {
        version: env!("CARGO_PKG_VERSION").into(),
        epoch: engine.epoch(),
        started: METRICS.started,
        now,
        problems,
        rows_per_second: accepted as f64 / span as f64,
        freshness: (writes > 0).then(|| Freshness { mean_seconds: total_seconds / writes as f64, slowest_seconds }),
        memory_bytes: crate::cluster::anonymous_bytes().map(|bytes| bytes as u64),
        memory_budget_bytes: engine.memory() as u64,
        seconds_behind: engine.behind().map(|behind| behind.as_secs_f64()),
        nodes,
        streams,
        joins: engine.recent_joins()?,
        sources: engine.system_rows("sources", &[])?,
        dimensions: engine.system_rows("dimensions", &[])?,
        feeds: engine.feeds(),
        workers: engine.system_rows("workers", &[])?,
        jobs: current_jobs(shared.corrections.list()),
        activity: activity.into_values().collect(),
    };
    status.problems.extend(find_problems(&status, rejected));
    Ok(status)
}

fn streams(engine: &Engine) -> Result<Vec<StreamStatus>> {
    let mut streams: Vec<StreamStatus> = engine.system_rows("streams", &[])?;
    for day in engine.system_rows::<DayRow>("days", &["repeats"])? {
        if let Some(stream) = streams.iter_mut().find(|stream| stream.stream == day.stream) {
            stream.shadowed += day.shadowed;
            stream.corrected_days += u64::from(day.state == "corrected");
            stream.last_day = stream.last_day.max(Some(day.day));
        }
    }
    Ok(streams)
}

fn current_jobs(jobs: Vec<Job>) -> Vec<JobView> {
    let (ended, unfinished): (Vec<_>, Vec<_>) = jobs.into_iter().partition(|job| job.state.has_ended());
    let shown = ended.into_iter().max_by_key(|job| job.finished).into_iter().chain(unfinished);
    shown.map(|job| JobView { changes: Vec::new(), ..job.into() }).collect()
}

fn find_problems(status: &StatusView, lately_rejected: u64) -> Vec<String> {
    let mut problems = Vec::new();
    for SourceStatus { stream, source, state, error, .. } in &status.sources {
        let what = match state {
            SourceState::Retrying => "is being retried",
            SourceState::Stopped => "has stopped",
            SourceState::Starting | SourceState::Running => continue,
        };
        problems.push(format!("The source {source} of {stream} {what}: {}", error.as_deref().unwrap_or("see the log")));
    }
    // Each partition has a row.
    problems.dedup();
    for DimensionStatus { dimension, error, .. } in &status.dimensions {
        problems.extend(
            error.as_ref().map(|error| format!("{dimension} keeps its old rows, since a refresh failed: {error}")),
        );
    }
    for FeedStatus { name, error, .. } in &status.feeds {
        problems.extend(error.as_ref().map(|error| format!("{name} cannot be delivered: {error}")));
    }
    if let Some(seconds) = status.seconds_behind.filter(|&seconds| seconds > WINDOW_SECONDS as f64) {
        problems.push(format!("This replica is {seconds:.0} s behind its leader"));
    }
    if lately_rejected > 0 {
        problems.push(format!("Rows rejected in the last minute: {lately_rejected}; system.rejected has the reasons"));
    }
    for job in status.jobs.iter().filter(|job| job.state == JobState::Failed) {
        problems.push(format!("The last job failed; `trueup jobs show {}` says why", job.id));
    }
    problems
}
