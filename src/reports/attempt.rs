//! One attempt at a job: compute and store its answer, and then deliver that.

use std::sync::Arc;

use arrow::array::RecordBatch;
use tokio_util::sync::CancellationToken;
use xxhash_rust::xxh3::xxh3_64;

use super::{Reports, deliver, request_of};
use crate::access::Caller;
use crate::engine::Engine;
use crate::pipeline::{ReportQuery, ScheduledReport, with_days};
use crate::query::{Answer, Class, JsonObjects, ReportRequest};
use crate::store::{Period, Question, Reason, ReportAction, ReportJob, Run, StoredRows};
use crate::{Error, Result};

const LONGEST_SECONDS: u64 = 3600;
/// Of one token's answers together, as they are stored; and of each answer of a schedule.
const MOST_BYTES: u64 = 4 << 30;

pub struct Attempt<'a> {
    pub reports: &'a Reports,
    pub job: ReportJob,
    pub cancel: CancellationToken,
}

pub enum Outcome {
    Done,
    /// A correction left the rows as they were delivered.
    Unchanged,
}

impl Attempt<'_> {
    pub fn run(&mut self) -> Result<Outcome> {
        let access = &self.reports.access;
        let result = match self.job.question.clone() {
            Question::Scheduled(run) => return self.run_scheduled(&run),
            Question::Sql(sql) => self.compute(&access.caller_by_id(&self.job.owner)?, |engine| engine.query(&sql)),
            Question::Report(request) => self.compute(&access.caller_by_id(&self.job.owner)?, |engine| {
                Ok(engine.report(&request_of(request)?)?.answer)
            }),
        };
        self.job.result = Some(result?);
        Ok(Outcome::Done)
    }

    /// The answer is committed before it is delivered, so that every attempt at that sends the same bytes.
    fn run_scheduled(&mut self, run: &Run) -> Result<Outcome> {
        let (engine, name) = (self.reports.engine(), &run.name);
        let pipeline = engine.pipeline();
        let report = pipeline.reports.iter().find(|report| report.name == *name);
        let report =
            report.ok_or_else(|| Error::NotFound(format!("the pipeline no longer has the report `{name}`")))?;
        if self.job.result.is_none() {
            let caller = self.reports.access.operator(&self.job.owner);
            let result = self.compute(&caller, |engine| ask(engine, report, run.period))?;
            let last =
                engine.stored_catalog().reports.schedules.get(name).and_then(|known| known.delivered(run.period));
            if run.reason == Reason::Correction && last == result.checksum {
                return Ok(Outcome::Unchanged);
            }
            self.job.result = Some(result);
            self.reports.unless_ended(&self.job.id, ReportAction::Save(Arc::new(self.job.clone())))?;
        }
        self.job.delivered = Some(deliver::deliver(self, report, run)?);
        Ok(Outcome::Done)
    }

    fn compute(&self, caller: &Caller, ask: impl FnOnce(&Engine) -> Result<Answer>) -> Result<StoredRows> {
        let admitted = caller.for_job(LONGEST_SECONDS, self.cancel.child_token());
        let (engine, is_scheduled) = (admitted.engine(), self.job.run().is_some());
        let catalog = self.reports.engine().stored_catalog();
        let own = catalog.reports.jobs.values().filter(|other| other.owner == self.job.owner && !is_scheduled);
        let room = MOST_BYTES.saturating_sub(own.map(|other| other.bytes()).sum());
        drop(catalog);
        let too_large = Error::TooLarge(format!(
            "a token's stored answers take at most {} GiB: narrow the query, or `trueup report delete` others",
            MOST_BYTES >> 30
        ));

        engine.runtime().block_on(engine.ticket().enter(Class::Heavy))?;
        let mut checksum = 0;
        let stored = ask(&engine).and_then(|answer| {
            let head = (answer.epoch(), answer.schema());
            let batches = answer.map(|batch| {
                let batch = batch?;
                if is_scheduled {
                    add_rows(&mut checksum, &batch)?;
                }
                Ok(batch)
            });
            StoredRows::write(&self.reports.engine().stored_files(), head, batches, (room, too_large))
        });
        let mut stored = stored.map_err(|error| match engine.ticket().check() {
            Err(Error::OverLimit(_)) => {
                Error::OverLimit(format!("a report job may run for {} minutes: narrow it", LONGEST_SECONDS / 60))
            }
            _ => error,
        })?;
        stored.checksum = is_scheduled.then_some(checksum);
        Ok(stored)
    }
}

fn ask(engine: &Engine, report: &ScheduledReport, Period { from, to }: Period) -> Result<Answer> {
    match &report.query {
        ReportQuery::Sql(sql) => engine.query(with_days(sql, from, to).as_deref().unwrap_or(sql)),
        ReportQuery::Request(keys) => Ok(engine.report(&ReportRequest::scheduled(report, keys, (from, to))?)?.answer),
    }
}

fn add_rows(checksum: &mut u64, batch: &RecordBatch) -> Result<()> {
    let (mut objects, mut json) = (JsonObjects::new(batch)?, Vec::new());
    for row in 0..batch.num_rows() {
        json.clear();
        objects.write(row, &mut json)?;
        *checksum = checksum.wrapping_add(xxh3_64(&json));
    }
    Ok(())
}
