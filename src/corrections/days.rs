//! Staging and switching the days of a correction.
//!
//! One day is checked and staged in a single pass. A range is first read and checked whole, so that a refusal
//! changes nothing, and its rows are put aside by day.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Date32Type, UInt64Type};
use chrono::NaiveDate;
use parking_lot::Mutex;

use super::inputs::Inputs;
use super::queue::Queue;
use super::reading::{Counts, on_threads, read_all};
use super::request::Correction;
use super::ticket::{Ticket, ended};
use crate::engine::{Engine, Prepared};
use crate::pipeline::Pipeline;
use crate::spool::Spool;
use crate::store::{JobKind, JobState};
use crate::{Error, Result};

pub(super) fn correct_one(queue: &Queue, ticket: &Ticket, correction: &Correction) -> Result<()> {
    let engine = &queue.engine;
    let inputs = Inputs::find(queue, ticket, correction)?;
    let staged = engine.stage_day(correction.day, &inputs.streams)?;
    let counts = read_all(engine, ticket, correction, &inputs.inputs, |stream, _, rows| staged.offer(stream, rows))?;
    check_size(engine, correction, &inputs.streams, &counts, &BTreeSet::new())?;
    let prepared = staged.finish()?;
    match prepared.same_as() {
        Some(earlier) => ticket.job.lock().same_as = Some(earlier.into()),
        None => switch(ticket, prepared, true)?,
    }
    Ok(())
}

/// Makes the change and saves the job in one commit. A preview only notes the change.
pub(super) fn switch(ticket: &Ticket, prepared: Prepared, is_last: bool) -> Result<()> {
    ticket.go_on()?;
    let mut job = ticket.job();
    job.changes.push(prepared.change().clone());
    job.error = None;
    if job.kind != JobKind::Preview {
        if is_last {
            job = ended(job, JobState::Done, None);
        }
        prepared.switch(job.clone())?;
    }
    *ticket.job.lock() = job;
    Ok(())
}

/// A range that has been read and checked, and the days of it that are still to do.
pub(super) struct Range {
    pipeline: Arc<Pipeline>,
    streams: Vec<usize>,
    rows: Spool<(usize, NaiveDate)>,
    days: VecDeque<NaiveDate>,
    /// While every day so far is the same as one earlier correction: that one, and those days. They are switched
    /// after all if a later day differs, so that one id stands for the whole range.
    unchanged: Option<(String, Vec<NaiveDate>)>,
    has_differed: bool,
}

impl Range {
    pub fn read(queue: &Queue, ticket: &Ticket, correction: &Correction) -> Result<Self> {
        let engine = &queue.engine;
        let done = ticket.job.lock().days_done();
        let inputs = Inputs::find(queue, ticket, correction)?;
        let spool = Mutex::new(Spool::new(engine.scratch())?);
        let counts = read_all(engine, ticket, correction, &inputs.inputs, |stream, day, rows| {
            if done.contains(&day) { Ok(()) } else { spool.lock().push((stream, day), rows) }
        })?;
        check_size(engine, correction, &inputs.streams, &counts, &done)?;
        let mut rows = spool.into_inner();
        rows.flush()?;
        let days = correction.days().filter(|day| !done.contains(day)).collect();
        let pipeline = engine.pipeline();
        Ok(Self { pipeline, streams: inputs.streams, rows, days, unchanged: None, has_differed: !done.is_empty() })
    }

    pub fn is_for(&self, pipeline: &Arc<Pipeline>) -> bool {
        Arc::ptr_eq(&self.pipeline, pipeline)
    }

    /// Gives what is left.
    pub fn correct_next_day(mut self, engine: &Engine, ticket: &Ticket) -> Result<Option<Self>> {
        let Some(day) = self.days.pop_front() else {
            ticket.job.lock().same_as = self.unchanged.map(|(earlier, _)| earlier);
            return Ok(None);
        };
        let prepared = self.stage(engine, ticket, day)?;
        if !self.has_differed {
            if let Some(earlier) = prepared.same_as() {
                let (first, days) = self.unchanged.get_or_insert_with(|| (earlier.into(), Vec::new()));
                if first == earlier {
                    days.push(day);
                    return Ok(Some(self));
                }
            }
            self.has_differed = true;
            self.days.extend(self.unchanged.take().into_iter().flat_map(|(_, days)| days));
        }
        switch(ticket, prepared, self.days.is_empty())?;
        Ok((!self.days.is_empty()).then_some(self))
    }

    fn stage(&self, engine: &Engine, ticket: &Ticket, day: NaiveDate) -> Result<Prepared> {
        let staged = engine.stage_day(day, &self.streams)?;
        let pieces =
            self.streams.iter().flat_map(|&stream| self.rows.read((stream, day)).map(move |rows| (stream, rows)));
        let pieces = Mutex::new(pieces);
        let next = || pieces.lock().next();
        on_threads(engine, || {
            while let Some((stream, rows)) = next() {
                ticket.go_on()?;
                staged.offer(stream, rows?)?;
            }
            Ok(())
        })?;
        staged.finish()
    }
}

/// Refuses, unless it is forced, a copy that looks like a failed export.
fn check_size(
    engine: &Engine,
    correction: &Correction,
    streams: &[usize],
    counts: &Counts,
    done: &BTreeSet<NaiveDate>,
) -> Result<()> {
    if correction.force {
        return Ok(());
    }
    let refuse = |why: String| Err(Error::Refused(format!("{why}; if that is meant, add --force")));
    let name = |stream: usize| engine.pipeline().streams[stream].name.clone();
    if let Some(&stream) = streams.iter().find(|&&stream| counts.keys().all(|&(counted, _)| counted != stream)) {
        return refuse(format!("the copy of {} is empty, and would leave its days with no rows", name(stream)));
    }
    for ((stream, day), before) in stored_rows(engine, correction)? {
        let after = counts.get(&(stream, day)).copied().unwrap_or(0);
        if streams.contains(&stream) && !done.contains(&day) && after * 2 < before {
            let name = name(stream);
            return refuse(format!("the copy drops more than half of {name} on {day}: {before} rows become {after}"));
        }
    }
    Ok(())
}

/// The rows that each stream has now on the correction's days, before repeats go.
fn stored_rows(engine: &Engine, correction: &Correction) -> Result<Counts> {
    let (first, last) = (correction.day, correction.last_day());
    let sql =
        format!(r#"select stream, day, "rows" from system.days where day between date '{first}' and date '{last}'"#);
    let mut counts = Counts::new();
    for batch in engine.query(&sql)? {
        let batch = batch?;
        let (streams, rows) = (cast(batch.column(0), &DataType::Utf8)?, cast(batch.column(2), &DataType::UInt64)?);
        let days = batch.column(1).as_primitive::<Date32Type>();
        for (at, stream) in streams.as_string::<i32>().iter().enumerate() {
            if let (Some(stream), Some(day)) = (stream, days.value_as_date(at)) {
                counts.insert((engine.pipeline().stream(stream)?, day), rows.as_primitive::<UInt64Type>().value(at));
            }
        }
    }
    Ok(counts)
}
