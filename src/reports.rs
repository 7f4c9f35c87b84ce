//! Report jobs: queries whose answers are kept to be downloaded, and those that the pipeline delivers on a schedule.
//!
//! All their state is in the catalog, and every change of it is one commit. So after a restart, a takeover or a
//! change of the pipeline there is nothing to recover: a job that has not ended and is not running is started.

mod attempt;
mod deliver;
mod dispatch;
mod schedule;

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;
use hashbrown::HashMap;
use parking_lot::{Condvar, Mutex};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::access::{Access, Caller, Need};
use crate::engine::Engine;
use crate::pipeline::{KEEP_SECONDS, LONGEST_KEEP_SECONDS};
use crate::query::{FileFormat, ReportRequest, write_file};
use crate::sql::unknown;
use crate::store::{JobState, Period, Question, Reason, ReportAction, ReportJob, Run};
use crate::{Error, Result, parallel};

/// A job's request is part of every checkpoint.
const LARGEST_REQUEST: usize = 64 << 10;
/// Of one token.
const MOST_WAITING: usize = 20;
const LONGEST_STOP: Duration = Duration::from_secs(3);

pub(crate) struct Reports {
    access: Access,
    /// The attempts under way, by their jobs' ids. It is held from reading a job to the commit that changes it.
    running: Mutex<HashMap<String, Running>>,
    /// With `running`: there may be something to start, or an attempt has ended.
    news: Condvar,
    commits: watch::Sender<()>,
    stopping: CancellationToken,
}

struct Running {
    owner: String,
    is_scheduled: bool,
    cancel: CancellationToken,
}

impl Reports {
    /// A replica only shows jobs and their results.
    pub fn start(access: Access) -> Result<Arc<Self>> {
        let (running, news, commits, stopping) = Default::default();
        let reports = Arc::new(Self { access, running, news, commits, stopping });
        if !reports.engine().is_replica() {
            let dispatching = Arc::clone(&reports);
            parallel::spawn("reports", move || dispatching.dispatch())?;
        }
        Ok(reports)
    }

    /// Waits a moment for the attempts under way to go back into the queue.
    pub fn stop(&self) {
        self.stopping.cancel();
        if let Some(mut running) = self.running.try_lock_for(LONGEST_STOP) {
            self.news.notify_all();
            self.news.wait_while_for(&mut running, |running| !running.is_empty(), LONGEST_STOP);
        }
    }

    fn engine(&self) -> &Engine {
        self.access.engine()
    }

    /// Call it with `running` held.
    fn commit(&self, actions: Vec<ReportAction>) -> Result<()> {
        if !actions.is_empty() {
            self.engine().save_reports(actions)?;
            self.commits.send_replace(());
            self.news.notify_all();
        }
        Ok(())
    }

    pub fn submit(&self, caller: &Caller, question: Question, keep_seconds: Option<u32>) -> Result<Arc<ReportJob>> {
        check(&question)?;
        if keep_seconds.is_some_and(|seconds| !(1..=LONGEST_KEEP_SECONDS).contains(&seconds)) {
            return Err(Error::Input("an answer can be kept for 1 second to 90 days".into()));
        }
        let mut job = new_job(caller.id(), caller.name(), question, keep_seconds.unwrap_or(KEEP_SECONDS));
        if let Some(Run { name, .. }) = job.run() {
            caller.require(Need::Admin)?;
            let pipeline = self.engine().pipeline();
            let names = pipeline.reports.iter().map(|report| report.name.as_str());
            let report = pipeline.reports.iter().find(|report| report.name == *name);
            let report = report.ok_or_else(|| Error::NotFound(unknown("report", name, names)))?;
            (job.owner, job.keep_seconds) = (schedule::owner(name), keep_seconds.unwrap_or(report.keep_seconds));
        }
        let (_held, job) = (self.running.lock(), Arc::new(job));
        let catalog = self.engine().stored_catalog();
        let waiting =
            catalog.reports.jobs.values().filter(|other| other.owner == job.owner && !other.state.has_ended());
        if waiting.count() >= MOST_WAITING {
            return Err(Error::Busy(format!(
                "{MOST_WAITING} such report jobs are waiting; let one end, or cancel one"
            )));
        }
        self.commit(vec![ReportAction::Save(Arc::clone(&job))]).map(|()| job)
    }

    /// The caller's own jobs, and for an admin all, oldest first.
    pub fn list(&self, caller: &Caller) -> Vec<Arc<ReportJob>> {
        self.engine().stored_catalog().reports.jobs.values().filter(|job| is_shown(job, caller)).cloned().collect()
    }

    /// Another token's job is as one that does not exist.
    pub fn get(&self, caller: &Caller, id: &str) -> Result<Arc<ReportJob>> {
        let job = self.engine().stored_catalog().reports.jobs.get(id).filter(|job| is_shown(job, caller)).cloned();
        job.ok_or_else(|| {
            Error::NotFound("there is no such report job, or it has expired; see `trueup report list`".into())
        })
    }

    pub async fn ended(&self, caller: &Caller, id: &str) -> Result<Arc<ReportJob>> {
        let mut commits = self.commits.subscribe();
        loop {
            let job = self.get(caller, id)?;
            if job.state.has_ended() {
                return Ok(job);
            }
            // A replica makes no commits of its own.
            _ = tokio::time::timeout(Duration::from_secs(1), commits.changed()).await;
        }
    }

    /// A job that has ended stays as it is.
    pub fn cancel(&self, caller: &Caller, id: &str) -> Result<Arc<ReportJob>> {
        self.end(caller, id, |job| {
            let cancelled = ReportJob { state: JobState::Cancelled, finished: Some(Utc::now()), ..job.clone() };
            (!job.state.has_ended()).then(|| ReportAction::Save(Arc::new(cancelled)))
        })?;
        self.get(caller, id)
    }

    /// Cancels a job if need be, and forgets it and its answer.
    pub fn delete(&self, caller: &Caller, id: &str) -> Result<Arc<ReportJob>> {
        self.end(caller, id, |_| Some(ReportAction::Forget(id.to_owned())))
    }

    fn end(
        &self,
        caller: &Caller,
        id: &str,
        action: impl FnOnce(&ReportJob) -> Option<ReportAction>,
    ) -> Result<Arc<ReportJob>> {
        let (running, job) = (self.running.lock(), self.get(caller, id)?);
        self.commit(action(&job).into_iter().collect())?;
        running.get(id).into_iter().for_each(|attempt| attempt.cancel.cancel());
        Ok(job)
    }

    /// Writes a job's answer as a file.
    pub fn write(&self, job: &ReportJob, format: FileFormat, sink: &mut (dyn Write + Send)) -> Result<()> {
        let Some(result) = &job.result else {
            return Err(Error::Refused(match (&job.error, job.state) {
                (Some(error), JobState::Failed) => format!("the report job has no answer, since it failed: {error}"),
                (_, JobState::Cancelled) => "the report job has no answer, since it was cancelled".into(),
                _ => "the report job has no answer yet; wait for it".into(),
            }));
        };
        let files = self.engine().stored_files();
        let (schema, batches) = result.read(&files)?;
        write_file(schema, batches, format, sink)
    }
}

fn is_shown(job: &ReportJob, caller: &Caller) -> bool {
    (job.owner == caller.id() || caller.require(Need::Admin).is_ok()) && !job.has_expired(Utc::now())
}

fn new_job(owner: &str, token: &str, question: Question, keep_seconds: u32) -> ReportJob {
    ReportJob {
        id: format!("{:016x}", rand::random::<u64>()),
        owner: owner.to_owned(),
        token: token.to_owned(),
        question,
        state: JobState::Queued,
        submitted: Utc::now(),
        finished: None,
        keep_seconds,
        attempts: 0,
        crashes: 0,
        retry_at: None,
        error: None,
        result: None,
        delivered: None,
    }
}

/// Refuses at once what no attempt could answer.
fn check(question: &Question) -> Result<()> {
    let size = match question {
        Question::Sql(sql) => sql.len(),
        Question::Report(request) => request_of(request.clone()).map(|_| request.to_string().len())?,
        Question::Scheduled(Run { period: Period { from, to }, reason, .. }) => {
            let is_right = from <= to && *reason == Reason::Request;
            is_right.then_some(0).ok_or_else(|| Error::Input(format!("the last day, {to}, is before the first")))?
        }
    };
    match size {
        ..=LARGEST_REQUEST => Ok(()),
        _ => Err(Error::TooLarge(format!("a report job's request has at most {} KiB", LARGEST_REQUEST >> 10))),
    }
}

fn request_of(json: serde_json::Value) -> Result<ReportRequest> {
    let serde_json::Value::Object(members) = json else { return Err(Error::Input("a report is a JSON object".into())) };
    let request = ReportRequest::from_json(members)?;
    if request.totals || request.page_size.is_some() || request.page.is_some() {
        return Err(Error::Input("a file has only rows: leave out `totals`, `page_size` and `page`".into()));
    }
    Ok(request)
}
