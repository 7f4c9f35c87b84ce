//! The durable record of corrections and undos: who, when, from what, and what changed.

use std::collections::BTreeSet;

use chrono::{DateTime, NaiveDate, Utc};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Error;

/// One correction, preview or undo. A correction is known by the id of the job that made it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    /// The name by which it is waited for, cancelled or undone.
    pub id: String,
    /// What it was asked to do.
    pub kind: JobKind,
    /// How far it has come.
    pub state: JobState,
    /// Who asked, by their own word.
    pub who: String,
    /// Where the rows came from, in words.
    pub source: String,
    /// The first of its days, in the pipeline's zone.
    pub first_day: NaiveDate,
    /// The last of its days.
    pub last_day: NaiveDate,
    /// When it was queued.
    pub submitted: DateTime<Utc>,
    /// When it ended, well or not.
    pub finished: Option<DateTime<Utc>>,
    /// How often it has been started.
    pub attempts: u32,
    /// Rows of the new copy that have been read so far.
    pub rows_read: u64,
    /// Rows outside the days that were left out.
    pub rows_trimmed: u64,
    /// The active correction that held these rows already, so that nothing changed.
    pub same_as: Option<String>,
    /// Why it failed.
    pub error: Option<Error>,
    /// One for each switch made so far, or that a preview would make.
    pub changes: Vec<Change>,
    /// What the queue needs to take the job up again after a restart.
    pub(crate) request: Value,
}

/// What a [`Job`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum JobKind {
    /// Replaces days.
    Correction,
    /// Works out what a correction would change, and changes nothing.
    Preview,
    /// Takes a correction back.
    Undo,
}

/// How far a [`Job`] has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum JobState {
    /// Waiting for its turn.
    Queued,
    /// Under way.
    Running,
    /// Ended well.
    Done,
    /// Refused or given up, for the reason in [`Job::error`].
    Failed,
    /// Stopped on request. The days that it had switched stay.
    Cancelled,
}

impl Job {
    /// The days in `changes`.
    pub fn days_done(&self) -> BTreeSet<NaiveDate> {
        self.changes.iter().flat_map(|change| &change.streams).map(|stream| stream.day).collect()
    }
}

impl JobState {
    /// Whether it is done, failed or cancelled.
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }
}

/// What one switch does to the tables.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Change {
    /// One for each stream and day that is replaced.
    pub streams: Vec<StreamChange>,
    /// One for each session and follower stream that loses matches.
    pub unmatched: Vec<Unmatched>,
    /// The rollups' figures before and after.
    pub rollups: Vec<RollupChange>,
}

/// One day of one stream. Rows are counted before repeats go.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StreamChange {
    /// The stream's name.
    pub stream: String,
    /// In the pipeline's zone.
    pub day: NaiveDate,
    /// The rows that the day had.
    pub before: u64,
    /// The rows that it has now.
    pub after: u64,
    /// Rows that only the new copy has.
    pub added: u64,
    /// Rows that only the old copy had.
    pub removed: u64,
}

/// Followers that stay but lose their root.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unmatched {
    /// The session's name.
    pub session: String,
    /// The followers' stream.
    pub stream: String,
    /// How many there are.
    pub rows: u64,
    /// The sum of each `int` and `decimal` column outside the id and the key.
    pub sums: Vec<(String, String)>,
}

/// Figures are exact decimal text; `None` is null.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RollupChange {
    /// The rollup's name.
    pub rollup: String,
    /// The names of the columns for which there are figures, in their order.
    pub measures: Vec<String>,
    /// Each measure over the whole rollup.
    pub before: Vec<Option<String>>,
    /// The same, after the switch.
    pub after: Vec<Option<String>>,
    /// The name of the first grouping column.
    pub by: String,
    /// The ten values of that column that move most.
    pub movers: Vec<Mover>,
}

/// The figures of one value of a rollup's first grouping column.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mover {
    /// That value, as text.
    pub value: Option<String>,
    /// Each of [`RollupChange::measures`].
    pub before: Vec<Option<String>>,
    /// The same, after the switch.
    pub after: Vec<Option<String>>,
}
