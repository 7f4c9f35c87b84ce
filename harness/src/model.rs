//! What every table must hold, recomputed from nothing but the live rows and the active corrections.
//!
//! It is written to be plainly right, not fast. [`standing`] and [`join`] are the two rules, over any kind of row.
//! [`Model`] applies them to a pipeline file whose columns are plain types. Rollups are left to the caller, who
//! groups the rows of a [`Table`].

mod dimension;
mod rules;
mod session;
mod spec;
mod table;
mod value;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use chrono::{DateTime, NaiveDate};
use chrono_tz::Tz;
use serde_json::Value as Json;

pub use dimension::Edit;
pub use rules::{Link, Timed, join, standing};
pub use table::{Row, Table};
pub use value::{Type, Value};

use crate::{Error, Result};
use spec::{Pipeline, Stream};

/// Rows by the name of their stream.
type Logs = BTreeMap<String, Vec<Timed<Row>>>;

struct Correction {
    id: String,
    days: RangeInclusive<NaiveDate>,
    copies: Logs,
}

pub struct Model {
    pipeline: Pipeline,
    live: Logs,
    /// The active ones, oldest first.
    corrections: Vec<Correction>,
}

impl Model {
    pub fn new(pipeline_file: &str) -> Result<Self> {
        Ok(Self { pipeline: Pipeline::parse(pipeline_file)?, live: Logs::new(), corrections: Vec::new() })
    }

    /// Adds JSON objects to a stream's live rows, and returns how many of them a correction shadows.
    pub fn add(&mut self, stream: &str, records: &[Json]) -> Result<usize> {
        let rows = self.pipeline.stream(stream)?.read(records)?;
        let shadowed = rows.iter().filter(|(time, _)| self.origin(stream, *time).is_some()).count();
        self.live.entry(stream.to_owned()).or_default().extend(rows);
        Ok(shadowed)
    }

    /// Lets `copies` stand for `days` of their streams. If `id` is active already it becomes the newest.
    pub fn correct(&mut self, id: &str, days: RangeInclusive<NaiveDate>, copies: &[(&str, Vec<Json>)]) -> Result<()> {
        let read =
            |(name, records): &(&str, Vec<Json>)| Ok((name.to_string(), self.pipeline.stream(name)?.read(records)?));
        let copies = copies.iter().map(read).collect::<Result<_>>()?;
        self.undo(id);
        self.corrections.push(Correction { id: id.to_owned(), days, copies });
        Ok(())
    }

    pub fn undo(&mut self, id: &str) {
        self.corrections.retain(|correction| correction.id != id);
    }

    /// Changes a dimension by the first of `records` with each key, and returns those.
    pub fn edit(&mut self, dimension: &str, edit: Edit, records: Vec<Json>) -> Result<Vec<Json>> {
        let found = self.pipeline.dimensions.get_mut(dimension);
        found.ok_or_else(|| fault(format!("no dimension {dimension}")))?.edit(edit, records)
    }

    /// The ids of the corrections that have not been undone, oldest first.
    pub fn active_corrections(&self) -> Vec<String> {
        self.corrections.iter().map(|correction| correction.id.clone()).collect()
    }

    /// A time in microseconds on the clock of the pipeline's zone.
    pub fn local(&self, time: i64) -> DateTime<Tz> {
        DateTime::from_timestamp_nanos(time * 1000).with_timezone(&self.pipeline.timezone)
    }

    pub fn day_of(&self, time: i64) -> NaiveDate {
        self.local(time).date_naive()
    }

    /// Every stream, dimension, `NAME_events` and `NAME_sessions`, by name.
    pub fn tables(&self) -> BTreeMap<String, Table> {
        let streams = &self.pipeline.streams;
        let logs: Logs = streams.iter().map(|stream| (stream.name.clone(), self.standing_rows(stream))).collect();
        let dimensions = self.pipeline.dimensions.iter().map(|(name, dimension)| (name.clone(), dimension.table()));
        let mut tables: BTreeMap<_, _> = dimensions.collect();
        for stream in streams {
            let rows = logs[&stream.name].iter().map(|(_, row)| row.clone()).collect();
            tables.insert(stream.name.clone(), Table { columns: stream.columns.clone(), rows });
        }
        for session in &self.pipeline.sessions {
            let (events, sessions) = session::tables(session, &logs);
            tables.insert(format!("{}_events", session.name), events);
            tables.insert(format!("{}_sessions", session.name), sessions);
        }
        tables
    }

    /// The correction whose rows stand for `stream` on the day of `time`; none means the live rows.
    fn origin(&self, stream: &str, time: i64) -> Option<&str> {
        let covers = |c: &&Correction| c.copies.contains_key(stream) && c.days.contains(&self.day_of(time));
        self.corrections.iter().rfind(covers).map(|correction| correction.id.as_str())
    }

    fn standing_rows(&self, stream: &Stream) -> Vec<Timed<Row>> {
        let corrections = self.corrections.iter().map(|c| (Some(c.id.as_str()), &c.copies));
        let mut rows = Vec::new();
        for (origin, logs) in corrections.chain([(None, &self.live)]) {
            let copy = logs.get(&stream.name).into_iter().flatten();
            rows.extend(copy.filter(|(time, _)| self.origin(&stream.name, *time) == origin).cloned());
        }
        match &stream.id {
            Some(id) => standing(&rows, |row| row.key(id), stream.repeats_within),
            None => rows,
        }
    }
}

fn fault(message: impl ToString) -> Error {
    Error::Model(message.to_string())
}
