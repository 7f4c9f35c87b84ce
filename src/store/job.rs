//! The durable record of corrections and undos: who, when, from what, and what changed.

use std::collections::BTreeSet;

use chrono::{DateTime, NaiveDate, Utc};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Error;

/// One correction, preview or undo. A correction is known by the id of the job that made it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub id: String,
    pub kind: JobKind,
    pub state: JobState,
    pub who: String,
    /// Where the rows came from, in words.
    pub source: String,
    pub first_day: NaiveDate,
    pub last_day: NaiveDate,
    pub submitted: DateTime<Utc>,
    pub finished: Option<DateTime<Utc>>,
    pub attempts: u32,
    pub rows_read: u64,
    /// Rows outside the days that were left out.
    pub rows_trimmed: u64,
    /// The active correction that held these rows already, so that nothing changed.
    pub same_as: Option<String>,
    pub error: Option<Error>,
    /// One for each switch made so far, or that a preview would make.
    pub changes: Vec<Change>,
    /// What the queue needs to take the job up again after a restart.
    pub request: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum JobKind {
    Correction,
    Preview,
    Undo,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum JobState {
    Queued,
    Running,
    Done,
    Failed,
    Cancelled,
}

impl Job {
    /// The days in `changes`.
    pub fn days_done(&self) -> BTreeSet<NaiveDate> {
        self.changes.iter().flat_map(|change| &change.streams).map(|stream| stream.day).collect()
    }
}

impl JobState {
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }
}

/// What one switch does to the tables.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Change {
    pub streams: Vec<StreamChange>,
    pub unmatched: Vec<Unmatched>,
    pub rollups: Vec<RollupChange>,
}

/// One day of one stream. Rows are counted before repeats go.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StreamChange {
    pub stream: String,
    pub day: NaiveDate,
    pub before: u64,
    pub after: u64,
    pub added: u64,
    pub removed: u64,
}

/// Followers that stay but lose their root.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unmatched {
    pub session: String,
    pub stream: String,
    pub rows: u64,
    /// The sum of each `int` and `decimal` column outside the id and the key.
    pub sums: Vec<(String, String)>,
}

/// Figures are exact decimal text; `None` is null.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RollupChange {
    pub rollup: String,
    pub measures: Vec<String>,
    /// Each measure over the whole rollup.
    pub before: Vec<Option<String>>,
    pub after: Vec<Option<String>>,
    /// The name of the first grouping column.
    pub by: String,
    /// The ten values of that column that move most.
    pub movers: Vec<Mover>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mover {
    pub value: Option<String>,
    pub before: Vec<Option<String>>,
    pub after: Vec<Option<String>>,
}
