//! An unfinished job, as the threads that work on it and those that ask about it share it.

use std::time::{Duration, Instant};

use chrono::Utc;
use parking_lot::Mutex;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::request::Request;
use crate::engine::Engine;
use crate::store::{Job, JobState};
use crate::{Error, Result};

const SAVE_PROGRESS_EVERY: Duration = Duration::from_secs(1);

pub(super) struct Ticket {
    pub id: String,
    pub request: Request,
    /// The saved job, with any progress since.
    pub job: Mutex<Job>,
    saved: Mutex<Instant>,
    interrupted: CancellationToken,
}

impl Ticket {
    pub fn new(job: Job, request: Request) -> Self {
        let saved = Mutex::new(Instant::now());
        Self { id: job.id.clone(), request, job: Mutex::new(job), saved, interrupted: CancellationToken::new() }
    }

    pub fn job(&self) -> Job {
        self.job.lock().clone()
    }

    pub fn has_ended(&self) -> bool {
        self.job.lock().state.has_ended()
    }

    /// Whether it has yet to switch a day that `other` corrects too.
    pub fn would_replace(&self, other: &Self) -> bool {
        let (Request::Correct(own), Request::Correct(other)) = (&self.request, &other.request) else { return false };
        let done = self.job.lock().days_done();
        let is_shared = |day| (own.day..=own.last_day()).contains(&day) && !done.contains(&day);
        !own.preview && !other.preview && other.days().any(is_shared)
    }

    /// Makes the work on this job give up soon.
    pub fn interrupt(&self) {
        self.interrupted.cancel();
    }

    pub fn is_interrupted(&self) -> bool {
        self.interrupted.is_cancelled()
    }

    pub fn go_on(&self) -> Result<()> {
        if self.is_interrupted() { Err(interruption()) } else { Ok(()) }
    }

    pub async fn unless_interrupted<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.interrupted.run_until_cancelled(work).await.unwrap_or_else(|| Err(interruption()))
    }

    pub fn save(&self, engine: &Engine) -> Result<()> {
        *self.saved.lock() = Instant::now();
        engine.save_job(self.job())
    }

    pub fn count_rows(&self, engine: &Engine, read: u64, trimmed: u64) -> Result<()> {
        let mut job = self.job.lock();
        job.rows_read += read;
        job.rows_trimmed += trimmed;
        drop(job);
        match self.saved.try_lock() {
            Some(mut saved) if saved.elapsed() >= SAVE_PROGRESS_EVERY => {
                *saved = Instant::now();
                engine.save_job(self.job())
            }
            _ => Ok(()),
        }
    }
}

pub(super) fn ended(job: Job, state: JobState, error: Option<Error>) -> Job {
    // The request can be large, and is of no more use.
    Job { state, error, finished: Some(Utc::now()), request: Value::Null, ..job }
}

fn interruption() -> Error {
    Error::Refused("the job was interrupted".into())
}
