//! The loop that queues scheduled runs, forgets old jobs and starts attempts, and what follows from an attempt's end.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use hashbrown::{HashMap, HashSet};

use super::attempt::{Attempt, Outcome};
use super::{Reports, Running, schedule};
use crate::store::{JobState, ReportAction, ReportBook, ReportJob};
use crate::{Error, Result, parallel};

const TICK: Duration = Duration::from_millis(500);
const AFTER_A_FAULT: Duration = Duration::from_secs(5);
/// Of each token and each schedule, the newest jobs that have ended.
const MOST_ENDED: usize = 200;
/// With the pauses between them, these take about an hour and about a day.
const MOST_ATTEMPTS: u32 = 20;
const MOST_SCHEDULED_ATTEMPTS: u32 = 300;
const LONGEST_PAUSE_SECONDS: i64 = 300;
/// The job may be what kills the process.
const MOST_CRASHES: u32 = 5;

impl Reports {
    pub(super) fn dispatch(self: Arc<Self>) {
        let mut running = self.running.lock();
        while !self.stopping.is_cancelled() {
            let pipeline = self.engine().pipeline();
            let catalog = self.engine().stored_catalog();
            let actions =
                [schedule::plan(&pipeline, &catalog, Utc::now()), outdated(&catalog.reports, self.engine().now())]
                    .concat();
            drop((pipeline, catalog));
            let ticked = self.commit(actions).and_then(|()| self.start_attempts(&mut running));
            if let Err(error) = &ticked {
                tracing::warn!("report jobs wait: {error}");
            }
            self.news.wait_for(&mut running, if ticked.is_ok() { TICK } else { AFTER_A_FAULT });
        }
    }

    /// Each owner's oldest job may run, so that none starves another. Schedules have turns of their own.
    fn start_attempts(self: &Arc<Self>, running: &mut HashMap<String, Running>) -> Result<()> {
        let (book, at_once) =
            (Arc::clone(&self.engine().stored_catalog().reports), (self.engine().threads() / 2).clamp(2, 8));
        let mut owners: HashSet<String> = running.values().map(|attempt| attempt.owner.clone()).collect();
        for job in book.jobs.values().filter(|job| !job.state.has_ended() && owners.insert(job.owner.clone())) {
            let is_scheduled = job.run().is_some();
            let has_turn = running.values().filter(|attempt| attempt.is_scheduled == is_scheduled).count() < at_once;
            if !has_turn || job.retry_at.is_some_and(|time| time > Utc::now()) {
                continue;
            }
            let crashes = job.crashes + u32::from(job.state == JobState::Running);
            let job =
                ReportJob { state: JobState::Running, attempts: job.attempts + 1, crashes, ..ReportJob::clone(job) };
            if crashes >= MOST_CRASHES {
                let error = Error::Refused(format!("the server died {crashes} times while it ran; submit it again"));
                self.commit(vec![ReportAction::Save(Arc::new(failed(job, error)))])?;
                continue;
            }
            self.commit(vec![ReportAction::Save(Arc::new(job.clone()))])?;
            let (id, cancel) = (job.id.clone(), self.stopping.child_token());
            let attempt = Running { owner: job.owner.clone(), is_scheduled, cancel: cancel.clone() };
            let reports = Arc::clone(self);
            parallel::spawn("report", move || reports.run(Attempt { reports: &reports, job, cancel }))?;
            running.insert(id, attempt);
        }
        Ok(())
    }

    fn run(&self, mut attempt: Attempt) {
        let outcome = catch_unwind(AssertUnwindSafe(|| attempt.run()));
        let outcome =
            outcome.unwrap_or_else(|_| Err(Error::Internal("the job stopped on a fault, which is in the log".into())));
        let (id, job) = (attempt.job.id.clone(), attempt.job);
        let save = |job| ReportAction::Save(Arc::new(job));
        let action = match outcome {
            Ok(Outcome::Unchanged) => ReportAction::Forget(id.clone()),
            Ok(Outcome::Done) => {
                save(ReportJob { state: JobState::Done, finished: Some(Utc::now()), error: None, ..job })
            }
            Err(_) if attempt.cancel.is_cancelled() => {
                save(ReportJob { state: JobState::Queued, attempts: job.attempts - 1, ..job })
            }
            Err(error) => save(after_fault(job, error)),
        };
        // Giving up would lose the answer, and count as a crash.
        while let Err(error) = self.unless_ended(&id, action.clone())
            && error.is_retryable()
            && !self.stopping.is_cancelled()
        {
            std::thread::sleep(TICK);
        }
        self.running.lock().remove(&id);
        self.news.notify_all();
    }

    /// Changes a running job, unless it has been cancelled or deleted meanwhile.
    pub(super) fn unless_ended(&self, id: &str, action: ReportAction) -> Result<()> {
        let _held = self.running.lock();
        match self.engine().stored_catalog().reports.jobs.get(id) {
            Some(job) if !job.state.has_ended() => self.commit(vec![action]),
            _ => Err(Error::Cancelled("the report job was cancelled".into())),
        }
    }
}

fn failed(job: ReportJob, error: Error) -> ReportJob {
    ReportJob { state: JobState::Failed, finished: Some(Utc::now()), error: Some(error), ..job }
}

/// Only a fault that may pass earns another attempt.
fn after_fault(job: ReportJob, error: Error) -> ReportJob {
    let most = if job.run().is_some() { MOST_SCHEDULED_ATTEMPTS } else { MOST_ATTEMPTS };
    let is_retried = matches!(error, Error::Unavailable(_) | Error::Busy(_)) && job.attempts < most;
    if let Some(run) = job.run() {
        let next = if is_retried { "will be tried again" } else { "has failed" };
        tracing::warn!("the report {} for {} {next}: {error}", run.name, run.period.to);
    }
    if !is_retried {
        return failed(job, error);
    }
    let pause = TimeDelta::seconds(2i64.saturating_pow(job.attempts - 1).min(LONGEST_PAUSE_SECONDS));
    ReportJob { state: JobState::Queued, retry_at: Some(Utc::now() + pause), error: Some(error), ..job }
}

fn outdated(book: &ReportBook, now: DateTime<Utc>) -> Vec<ReportAction> {
    let mut newer = HashMap::<&str, usize>::new();
    let ended = book.jobs.values().rev().filter(|job| job.state.has_ended());
    let outdated = ended.filter(|job| {
        let count = newer.entry(job.owner.as_str()).or_default();
        *count += 1;
        *count > MOST_ENDED || job.has_expired(now)
    });
    outdated.map(|job| ReportAction::Forget(job.id.clone())).collect()
}
