//! As much of a pipeline file as the model needs. Durations are in microseconds.

use std::collections::BTreeMap;

use chrono_tz::Tz;
use serde::Deserialize;
use serde_json::Value as Json;

use super::dimension::{Dimension, DimensionText};
use super::{Row, Timed, Type, Value, fault};
use crate::Result;

pub struct Pipeline {
    pub timezone: Tz,
    pub streams: Vec<Stream>,
    pub sessions: Vec<Session>,
    pub dimensions: BTreeMap<String, Dimension>,
}

#[derive(Clone)]
pub struct Stream {
    pub name: String,
    pub time: String,
    pub columns: Vec<(String, Type)>,
    pub id: Option<Vec<String>>,
    pub repeats_within: Option<i64>,
}

pub struct Session {
    pub name: String,
    pub root: Stream,
    pub key: Vec<String>,
    pub early: i64,
    /// Each with its window.
    pub followers: Vec<(Stream, i64)>,
}

#[derive(Deserialize)]
struct PipelineText {
    timezone: Option<String>,
    stream: BTreeMap<String, StreamText>,
    #[serde(default)]
    session: BTreeMap<String, SessionText>,
    #[serde(default)]
    dimension: BTreeMap<String, DimensionText>,
}

/// A key that the model does not know would change what the stream means, so it is refused.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StreamText {
    time: String,
    columns: toml::Table,
    id: Option<Vec<String>>,
    repeats_within: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SessionText {
    root: String,
    key: Vec<String>,
    early: Option<String>,
    within: BTreeMap<String, String>,
}

impl Pipeline {
    pub fn parse(file: &str) -> Result<Self> {
        let text: PipelineText = toml::from_str(file).map_err(fault)?;
        let dimensions = text.dimension.into_iter().map(|(name, text)| Ok((name, Dimension::new(text)?)));
        let mut pipeline = Self {
            timezone: text.timezone.as_deref().unwrap_or("UTC").parse().map_err(fault)?,
            streams: text.stream.into_iter().map(|(name, text)| Stream::new(name, text)).collect::<Result<_>>()?,
            sessions: Vec::new(),
            dimensions: dimensions.collect::<Result<_>>()?,
        };
        for (name, SessionText { root, key, early, within }) in text.session {
            let follower = |(name, window): (&String, &String)| Ok((pipeline.stream(name)?.clone(), duration(window)?));
            let followers = within.iter().map(follower).collect::<Result<_>>()?;
            let (root, early) = (pipeline.stream(&root)?.clone(), duration(early.as_deref().unwrap_or("0s"))?);
            pipeline.sessions.push(Session { name, root, key, early, followers });
        }
        Ok(pipeline)
    }

    pub fn stream(&self, name: &str) -> Result<&Stream> {
        self.streams.iter().find(|stream| stream.name == name).ok_or_else(|| fault(format!("no stream {name}")))
    }
}

impl Stream {
    fn new(name: String, StreamText { time, columns, id, repeats_within }: StreamText) -> Result<Self> {
        let columns = plain_columns(columns)?;
        Ok(Self { name, time, columns, id, repeats_within: repeats_within.as_deref().map(duration).transpose()? })
    }

    /// A record that a server would reject is an error.
    pub fn read(&self, records: &[Json]) -> Result<Vec<Timed<Row>>> {
        let read = |record: &Json| {
            let row = read_row(&self.columns, record)?;
            match (row.get(&self.time).time(), row.key(self.id.as_deref().unwrap_or_default())) {
                (Some(time), Some(_)) => Ok((time, row)),
                _ => Err(fault(format!("{record} lacks its time or a part of its id"))),
            }
        };
        records.iter().map(read).collect()
    }

    /// The columns other than the time.
    pub fn attributes(&self) -> impl Iterator<Item = &(String, Type)> {
        self.columns.iter().filter(|(name, _)| *name != self.time)
    }

    pub fn has_attribute(&self, column: &str) -> bool {
        self.attributes().any(|(name, _)| name == column)
    }
}

pub fn plain_columns(columns: toml::Table) -> Result<Vec<(String, Type)>> {
    let column = |(name, kind): (String, toml::Value)| {
        let kind = kind.as_str().ok_or_else(|| fault(format!("{name} is not a plain column")))?;
        Ok((name, kind.parse()?))
    };
    columns.into_iter().map(column).collect()
}

pub fn read_row(columns: &[(String, Type)], record: &Json) -> Result<Row> {
    let cell = |(name, kind): &(String, Type)| Ok((name.clone(), Value::read(&record[name], *kind)?));
    columns.iter().map(cell).collect::<Result<_>>().map(Row)
}

fn duration(text: &str) -> Result<i64> {
    let units = [("ms", 1_000), ("s", 1_000_000), ("m", 60_000_000), ("h", 3_600_000_000), ("d", 86_400_000_000)];
    let read = |(unit, micros): (&str, i64)| Some(text.strip_suffix(unit)?.parse::<i64>().ok()? * micros);
    units.into_iter().find_map(read).ok_or_else(|| fault(format!("{text} is not a duration")))
}
