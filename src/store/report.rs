//! The durable record of report jobs, their results, and how far each schedule has come.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use chrono::{DateTime, NaiveDate, TimeDelta, Utc};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Files, Frame, JobState, StoredFile};
use crate::{Error, Result};

pub(super) const FOLDER: &str = "reports";
const PACK_BYTES: u64 = 4 << 20;
/// Of each schedule. A correction of an older period is not delivered.
const PERIODS_KEPT: usize = 1000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ReportBook {
    /// By id, oldest first.
    pub jobs: IndexMap<String, Arc<ReportJob>>,
    pub schedules: BTreeMap<String, Arc<Progress>>,
    /// The corrections that the schedules have taken account of.
    pub corrected: Arc<Corrected>,
}

/// For each stream and day, the correction that it shows.
pub type Corrected = BTreeMap<String, BTreeMap<i32, String>>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    /// Every run that was due up to here has its job.
    pub until: DateTime<Utc>,
    /// The periods that have had a run, ascending, with the checksum of the rows last delivered.
    pub periods: Vec<(Period, Option<u64>)>,
}

/// Days, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Period {
    pub from: NaiveDate,
    pub to: NaiveDate,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReportJob {
    pub id: String,
    /// The id of the token that submitted it, or `report.NAME`. One owner's jobs run in order.
    pub owner: String,
    /// That token's name.
    pub token: String,
    pub question: Question,
    pub state: JobState,
    pub submitted: DateTime<Utc>,
    pub finished: Option<DateTime<Utc>>,
    pub keep_seconds: u32,
    pub attempts: u32,
    /// The attempts during which the process died.
    pub crashes: u32,
    /// When the next attempt is due, after a passing fault.
    pub retry_at: Option<DateTime<Utc>>,
    pub error: Option<Error>,
    pub result: Option<StoredRows>,
    /// Where to, in words.
    pub delivered: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Question {
    Sql(String),
    /// A report request.
    Report(Value),
    /// A run of the pipeline's `report.NAME`.
    Scheduled(Run),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub name: String,
    pub period: Period,
    pub reason: Reason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reason {
    Schedule,
    /// Or an undo. It delivers only rows that differ from the last.
    Correction,
    Request,
}

/// An answer, as packs of frames. The first frame has only the columns.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredRows {
    pub epoch: u64,
    pub rows: u64,
    /// Depends on the rows' values, and not on their order. Only a scheduled run has one.
    pub checksum: Option<u64>,
    packs: Vec<Arc<StoredFile>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ReportAction {
    Save(Arc<ReportJob>),
    Forget(String),
    /// Moves a schedule on, or without a time forgets it.
    Reach(String, Option<DateTime<Utc>>),
    Corrected(Arc<Corrected>),
}

impl ReportJob {
    pub fn run(&self) -> Option<&Run> {
        if let Question::Scheduled(run) = &self.question { Some(run) } else { None }
    }

    pub fn expires(&self) -> Option<DateTime<Utc>> {
        self.finished.map(|time| time + TimeDelta::seconds(self.keep_seconds.into()))
    }

    pub fn has_expired(&self, now: DateTime<Utc>) -> bool {
        self.expires().is_some_and(|time| time <= now)
    }

    pub fn bytes(&self) -> u64 {
        self.result.iter().flat_map(|result| &result.packs).map(|file| file.size).sum()
    }
}

impl Progress {
    /// The checksum of what was last delivered for the period.
    pub fn delivered(&self, period: Period) -> Option<u64> {
        self.periods.iter().find(|(known, _)| *known == period)?.1
    }
}

impl ReportBook {
    pub(super) fn files(&self) -> impl Iterator<Item = &Arc<StoredFile>> {
        self.jobs.values().flat_map(|job| &job.result).flat_map(|result| &result.packs)
    }

    pub(super) fn apply(&mut self, action: &ReportAction) {
        match action {
            ReportAction::Save(job) => {
                self.note_period(job);
                // A file is kept by one `Arc`, and a record read from the log has another for the same name.
                let stored = self.jobs.get(&job.id).and_then(|before| before.result.clone());
                let job = ReportJob { result: stored.or_else(|| job.result.clone()), ..ReportJob::clone(job) };
                self.jobs.insert(job.id.clone(), Arc::new(job));
            }
            ReportAction::Forget(id) => _ = self.jobs.shift_remove(id),
            ReportAction::Reach(name, None) => _ = self.schedules.remove(name),
            ReportAction::Reach(name, Some(time)) => {
                Arc::make_mut(self.schedules.entry(name.clone()).or_default()).until = *time;
            }
            ReportAction::Corrected(days) => self.corrected = Arc::clone(days),
        }
    }

    fn note_period(&mut self, job: &ReportJob) {
        let Some((run, progress)) = job.run().and_then(|run| Some(run).zip(self.schedules.get_mut(&run.name))) else {
            return;
        };
        let periods = &mut Arc::make_mut(progress).periods;
        let at = periods.binary_search_by_key(&run.period, |(period, _)| *period).unwrap_or_else(|at| {
            periods.insert(at, (run.period, None));
            at
        });
        // From the first attempt at delivery until its success, the destination may hold either version.
        if let Some(result) = &job.result {
            periods[at].1 = result.checksum.filter(|_| job.delivered.is_some());
        }
        periods.drain(..periods.len().saturating_sub(PERIODS_KEPT));
    }
}

impl StoredRows {
    /// Stores an answer, in a bounded amount of memory. Fails with `too_large` once it takes more than `most_bytes`.
    pub fn write(
        files: &Files,
        (epoch, schema): (u64, SchemaRef),
        batches: impl Iterator<Item = Result<RecordBatch>>,
        (most_bytes, too_large): (u64, Error),
    ) -> Result<Self> {
        let internal = |error: bincode::Error| Error::Internal(error.to_string());
        let (mut stored, mut frames) = (Self { epoch, rows: 0, checksum: None, packs: Vec::new() }, Vec::new());
        let (mut bytes, mut packed) = (0, 0);
        let mut batches = [Ok(RecordBatch::new_empty(schema))].into_iter().chain(batches).peekable();
        while let Some(batch) = batches.next().transpose()? {
            let frame = Frame::new(epoch, &batch)?;
            stored.rows += batch.num_rows() as u64;
            bytes += bincode::serialized_size(&frame).map_err(internal)?;
            frames.push(frame);
            if bytes > most_bytes {
                return Err(too_large);
            }
            if bytes - packed >= PACK_BYTES || batches.peek().is_none() {
                let pack = bincode::serialize(&std::mem::take(&mut frames)).map_err(internal)?;
                stored.packs.push(files.write(FOLDER, "pack", pack.into())?);
                packed = bytes;
            }
        }
        Ok(stored)
    }

    /// The columns, and the rows as they are asked for.
    pub fn read<'a>(&'a self, files: &'a Files) -> Result<(SchemaRef, impl Iterator<Item = Result<RecordBatch>> + 'a)> {
        let frames = self.packs.iter().flat_map(|pack| match Frame::read_pack(files, pack) {
            Ok(frames) => frames.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error)],
        });
        let mut batches = frames.map(|frame| frame?.rows());
        let first = batches.next().ok_or_else(|| Error::Internal("a stored answer has no columns".into()))??;
        Ok((first.schema(), batches))
    }
}
