//! Which job goes next, and what becomes of one that fails, is cancelled or outlives a crash.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use chrono::{NaiveDate, Utc};
use parking_lot::{Condvar, Mutex};
use tokio::sync::watch;

use super::allowed::Allowed;
use super::days::{self, Range};
use super::request::{Correction, Request, split_stream};
use super::ticket::{Ticket, ended};
use super::uploads::Uploads;
use crate::engine::Engine;
use crate::metrics::METRICS;
use crate::store::{Job, JobKind, JobState};
use crate::{Error, Result};

const MOST_UNFINISHED: usize = 1_000;
/// Counting those that a crash ended, so that a job which brings the server down is dropped in the end.
/// Each day that is switched earns one more.
const MOST_ATTEMPTS: u32 = 8;
const FIRST_BACK_OFF: Duration = Duration::from_millis(250);
const SWEEP_EVERY: Duration = Duration::from_secs(600);

pub(super) struct Queue {
    pub engine: Engine,
    pub allowed: Allowed,
    pub uploads: Uploads,
    state: Mutex<State>,
    changed: Condvar,
    /// Sent to when a job ends or the queue stops.
    endings: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    /// Oldest first. A job whose end could not be saved stays, so that those who wait learn of it.
    tickets: Vec<Arc<Ticket>>,
    /// Only the working thread saves or ends this job.
    running: Option<String>,
    stopping: bool,
}

impl Queue {
    pub fn open(engine: Engine, allowed: Allowed) -> Result<Self> {
        let mut tickets = Vec::new();
        for job in engine.jobs().iter().filter(|job| !job.state.has_ended() && !engine.is_replica()) {
            let job = Job { state: JobState::Queued, ..Job::clone(job) };
            match serde_json::from_value(job.request.clone()) {
                Ok(request) => tickets.push(Arc::new(Ticket::new(job, request))),
                Err(error) => {
                    let error = Error::Damaged(format!("this version cannot resume the job: {error}; submit it again"));
                    engine.save_job(ended(job, JobState::Failed, Some(error)))?;
                }
            }
        }
        let claimed = tickets.iter().flat_map(|ticket| ticket.request.uploads()).collect();
        let uploads = Uploads::open(engine.uploads().join("files"), &claimed)?;
        let state = Mutex::new(State { tickets, ..State::default() });
        Ok(Self { engine, allowed, uploads, state, changed: Condvar::new(), endings: watch::Sender::new(()) })
    }

    pub fn submit(&self, correction: Correction) -> Result<Job> {
        let source = correction.source();
        self.submit_from(correction, source)
    }

    pub fn submit_from(&self, correction: Correction, source: String) -> Result<Job> {
        let uploads = correction.uploads();
        self.uploads.claim(&uploads)?;
        let submit = || {
            correction.check(&self.engine.pipeline())?;
            for from in &correction.from {
                self.allowed.resolve(split_stream(from, &self.engine.pipeline().stream_names()).1)?;
            }
            if correction.detach || correction.is_range() {
                self.uploads.sync(&uploads)?;
            }
            let kind = if correction.preview { JobKind::Preview } else { JobKind::Correction };
            let days = (correction.day, correction.last_day());
            self.enqueue(kind, Request::Correct(correction.clone()), correction.who.clone(), source, days)
        };
        submit().inspect_err(|_| self.uploads.remove(&uploads))
    }

    pub fn undo(&self, correction: &str, who: String) -> Result<Job> {
        let days = self.days_to_undo(correction)?;
        self.enqueue(JobKind::Undo, Request::Undo(correction.into()), who, format!("undo of {correction}"), days)
    }

    /// The first and last day of a correction that can be undone now.
    fn days_to_undo(&self, id: &str) -> Result<(NaiveDate, NaiveDate)> {
        let job = self.get(id)?;
        let days = self.engine.active_days(id);
        let why = match (job.kind, days.iter().min().zip(days.iter().max())) {
            (JobKind::Preview, _) => "is a preview, which changed nothing".into(),
            (JobKind::Undo, _) => "is an undo; to bring a correction back, submit it again".into(),
            _ if !job.state.has_ended() => {
                format!("has not ended; wait for it, or run `trueup jobs cancel {id}` first")
            }
            (_, Some((first, last))) => return Ok((*first, *last)),
            _ => match job.same_as {
                Some(earlier) => format!("changed nothing, since it is the same as {earlier}; undo that one"),
                None if job.changes.is_empty() => "changed nothing, so there is nothing to undo".into(),
                None => "is no longer active: it was undone or purged, or its days are past retention".into(),
            },
        };
        Err(Error::Refused(format!("{id} {why}")))
    }

    fn enqueue(
        &self,
        kind: JobKind,
        request: Request,
        who: String,
        source: String,
        (first_day, last_day): (NaiveDate, NaiveDate),
    ) -> Result<Job> {
        let state = self.state.lock();
        if state.stopping {
            return Err(stopped());
        }
        if state.tickets.len() >= MOST_UNFINISHED {
            return Err(Error::Unavailable(format!("{MOST_UNFINISHED} jobs are unfinished; wait, or cancel some")));
        }
        drop(state);
        let letter = match kind {
            JobKind::Correction => 'c',
            JobKind::Preview => 'p',
            JobKind::Undo => 'u',
        };
        let job = Job {
            id: format!("{letter}{:012x}", rand::random::<u64>() >> 16),
            kind,
            state: JobState::Queued,
            who,
            source,
            first_day,
            last_day,
            submitted: Utc::now(),
            finished: None,
            attempts: 0,
            rows_read: 0,
            rows_trimmed: 0,
            same_as: None,
            error: None,
            changes: Vec::new(),
            request: serde_json::to_value(&request).map_err(|error| Error::Input(error.to_string()))?,
        };
        self.engine.save_job(job.clone())?;
        self.state.lock().tickets.push(Arc::new(Ticket::new(job.clone(), request)));
        self.changed.notify_all();
        Ok(job)
    }

    pub fn get(&self, id: &str) -> Result<Job> {
        let unfinished = self.state.lock().tickets.iter().find(|ticket| ticket.id == id).map(|ticket| ticket.job());
        let job = unfinished.or_else(|| self.saved(id));
        job.ok_or_else(|| Error::NotFound(format!("there is no job or correction {id:?}; `trueup jobs` lists them")))
    }

    fn saved(&self, id: &str) -> Option<Job> {
        self.engine.jobs().iter().find(|job| job.id == id).map(|job| Job::clone(job))
    }

    pub fn list(&self) -> Vec<Job> {
        let mut unfinished: HashMap<_, _> =
            self.state.lock().tickets.iter().map(|ticket| (ticket.id.clone(), ticket.job())).collect();
        self.engine.jobs().iter().map(|job| unfinished.remove(&job.id).unwrap_or_else(|| Job::clone(job))).collect()
    }

    pub async fn ended(&self, id: &str) -> Result<Job> {
        let mut endings = self.endings.subscribe();
        loop {
            let job = self.get(id)?;
            if job.state.has_ended() {
                return Ok(job);
            }
            if self.state.lock().stopping || endings.changed().await.is_err() {
                return Err(stopped());
            }
        }
    }

    pub fn cancel(&self, id: &str) -> Result<()> {
        let state = self.state.lock();
        let Some(ticket) = state.tickets.iter().find(|ticket| ticket.id == id && !ticket.has_ended()).cloned() else {
            drop(state);
            self.get(id)?;
            return Err(Error::Refused(format!("{id} has ended already; `trueup undo` takes a correction back")));
        };
        if state.stopping {
            return Err(stopped());
        }
        let is_ours_to_end = state.running.as_deref() != Some(id) && !ticket.is_interrupted();
        ticket.interrupt();
        drop(state);
        if is_ours_to_end {
            self.end(&ticket, JobState::Cancelled, None)?;
        }
        self.changed.notify_all();
        Ok(())
    }

    pub fn stop(&self) {
        let mut state = self.state.lock();
        state.stopping = true;
        state.tickets.iter().for_each(|ticket| ticket.interrupt());
        self.changed.notify_all();
        self.endings.send_replace(());
    }

    /// Waits this long, or less if the queue stops or `ticket` is interrupted. Tells whether the time passed.
    pub fn sleep(&self, time: Duration, ticket: Option<&Ticket>) -> bool {
        let sleeps = |state: &mut State| !state.stopping && !ticket.is_some_and(Ticket::is_interrupted);
        self.changed.wait_while_for(&mut self.state.lock(), sleeps, time).timed_out()
    }

    /// The body of the working thread.
    pub fn work(&self) {
        // Ranges between two of their days.
        let mut paused: HashMap<String, Range> = HashMap::new();
        while let Some(ticket) = self.next(&mut paused) {
            let step = catch_unwind(AssertUnwindSafe(|| {
                let _same_pipeline = self.engine.hold_pipeline(|| ticket.go_on())?;
                // Rows that were put aside under another pipeline are read again.
                self.step(&ticket, paused.remove(&ticket.id).filter(|range| range.is_for(&self.engine.pipeline())))
            }));
            match step.unwrap_or_else(|_| Err(Error::Internal("the job panicked; see the server's log".into()))) {
                Ok(Some(range)) => drop(paused.insert(ticket.id.clone(), range)),
                Ok(None) => self.end_and_log(&ticket, JobState::Done, None),
                Err(error) => self.recover(&ticket, error),
            }
            let mut state = self.state.lock();
            state.running = None;
            let is_cancelled = ticket.is_interrupted() && !state.stopping && !ticket.has_ended();
            drop(state);
            if is_cancelled {
                self.end_and_log(&ticket, JobState::Cancelled, None);
            }
        }
    }

    fn next(&self, paused: &mut HashMap<String, Range>) -> Option<Arc<Ticket>> {
        loop {
            self.uploads.remove_expired();
            let mut state = self.state.lock();
            if state.stopping {
                return None;
            }
            let waiting = state.tickets.iter().filter(|ticket| !ticket.has_ended() && !ticket.is_interrupted());
            let waiting: Vec<_> = waiting.collect();
            paused.retain(|id, _| waiting.iter().any(|ticket| ticket.id == *id));
            // An older copy of a day must not be switched after a newer one.
            let may_go_ahead = |&at: &usize| {
                !waiting[at].request.is_backfill()
                    && !waiting[..at].iter().any(|older| older.would_replace(waiting[at]))
            };
            if let Some(ticket) = waiting.get((0..waiting.len()).find(may_go_ahead).unwrap_or(0)).copied().cloned() {
                state.running = Some(ticket.id.clone());
                return Some(ticket);
            }
            self.changed.wait_for(&mut state, SWEEP_EVERY);
        }
    }

    /// Does the job, or one day of it. Gives what is left of a range.
    fn step(&self, ticket: &Ticket, range: Option<Range>) -> Result<Option<Range>> {
        if range.is_none() {
            self.begin_attempt(ticket)?;
        }
        match (&ticket.request, range) {
            (Request::Undo(correction), _) => {
                self.days_to_undo(correction)?;
                days::switch(ticket, self.engine.stage_undo(correction)?, true).map(|()| None)
            }
            (Request::Correct(_), Some(range)) => range.correct_next_day(&self.engine, ticket),
            (Request::Correct(correction), None) if correction.is_range() => {
                Range::read(self, ticket, correction).map(Some)
            }
            (Request::Correct(correction), None) => days::correct_one(self, ticket, correction).map(|()| None),
        }
    }

    fn begin_attempt(&self, ticket: &Ticket) -> Result<()> {
        let mut job = ticket.job.lock();
        if attempts_left(&job) == 0 {
            return Err(Error::Refused(format!("the job was cut off {} times; submit it again", job.attempts)));
        }
        job.attempts += 1;
        (job.state, job.rows_read, job.rows_trimmed) = (JobState::Running, 0, 0);
        drop(job);
        ticket.save(&self.engine)
    }

    /// Ends a job that has failed, or waits until it may be tried again. Other jobs do not overtake it meanwhile.
    fn recover(&self, ticket: &Ticket, error: Error) {
        // A switch that reported a fault may have happened.
        let mut job = ticket.job();
        if let Some(saved) = self.saved(&ticket.id).filter(|saved| saved.changes.len() > job.changes.len()) {
            job = saved;
            *ticket.job.lock() = job.clone();
        }
        if job.state.has_ended() {
            self.end_and_log(ticket, job.state, None);
        } else if ticket.is_interrupted() {
            tracing::info!(job = job.id, "a job was interrupted");
        } else if (error.is_retryable() || matches!(error, Error::Fenced(_))) && attempts_left(&job) > 0 {
            // A job whose server is fenced has not failed: the new leader takes it up.
            let back_off = FIRST_BACK_OFF * 2u32.pow(MOST_ATTEMPTS.saturating_sub(attempts_left(&job)));
            tracing::warn!(job = job.id, error = error.to_string(), "a job will be tried again in {back_off:?}");
            ticket.job.lock().error = Some(error);
            self.sleep(back_off, Some(ticket));
        } else {
            self.end_and_log(ticket, JobState::Failed, Some(error));
        }
    }

    fn end_and_log(&self, ticket: &Ticket, state: JobState, error: Option<Error>) {
        if let Err(error) = self.end(ticket, state, error) {
            tracing::error!(
                "cannot save the end of job {}, so it will be resumed at the next start: {error}",
                ticket.id
            );
        }
    }

    fn end(&self, ticket: &Ticket, state: JobState, error: Option<Error>) -> Result<()> {
        let mut saving = Ok(());
        // A last switch has saved the job's end with it.
        if !ticket.has_ended() {
            let job = ended(ticket.job(), state, error);
            saving = self.engine.save_job(job.clone());
            *ticket.job.lock() = job;
        }
        METRICS.ended(&ticket.job.lock());
        if saving.is_ok() {
            self.uploads.remove(&ticket.request.uploads());
            self.state.lock().tickets.retain(|other| other.id != ticket.id);
        }
        self.endings.send_replace(());
        saving
    }
}

fn attempts_left(job: &Job) -> u32 {
    (MOST_ATTEMPTS + job.changes.len() as u32).saturating_sub(job.attempts)
}

fn stopped() -> Error {
    Error::Unavailable("the correction queue has stopped; unfinished jobs go on when the server starts again".into())
}
