//! The pipeline file, checked and planned.
//!
//! Everything here is resolved: names have become positions, durations microseconds and SQL plans.

mod access;
mod difference;
mod dimension;
mod file;
mod kafka;
#[cfg(test)]
mod mutation;
mod outlet;
mod report;
mod rollup;
mod session;
mod setting;
mod source;
mod stream;
mod tables;
#[cfg(test)]
pub(crate) mod tests;
mod value;

use std::fmt;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef, TimeUnit};
use chrono_tz::Tz;

pub use access::{Limits, Tenant};
pub use difference::Difference;
pub use dimension::{Dimension, Fetch};
pub use kafka::Kafka;
pub use outlet::{Destination, FEED_COLUMNS, FileSettings, Outlet, ROUTE_COLUMNS};
pub use report::{KEEP_SECONDS, LONGEST_KEEP_SECONDS, Recipient, ReportQuery, ScheduledReport, with_days};
pub use rollup::{
    Combine, Contribution, Feed, Finisher, Input, Joins, Keyed, Lane, Metric, OfValues, Rollup, RollupSource,
};
pub use session::{EventColumn, Origin};
pub use setting::parse_duration;
pub use source::{Avro, KafkaSource, Watch};
pub use tables::Followed;
pub use value::{Value, web_address};

use crate::error::{Error, Result};
use crate::sql::{Dialect, unknown};

/// A checked pipeline: its streams, the sessions that join them and the rollups over both.
#[derive(Debug)]
pub struct Pipeline {
    /// The file as it was written.
    pub(crate) text: String,
    /// What errors call it.
    file_name: String,
    pub(crate) timezone: Tz,
    pub(crate) streams: Vec<Stream>,
    pub(crate) sessions: Vec<Session>,
    pub(crate) dimensions: Vec<Dimension>,
    pub(crate) rollups: Vec<Rollup>,
    /// The feeds, and then the routes.
    pub(crate) outlets: Vec<Arc<Outlet>>,
    pub(crate) access: access::AccessSettings,
    pub(crate) reports: Vec<ScheduledReport>,
    pub(crate) dialect: Dialect,
}

fn unreadable(name: &str, error: &std::io::Error) -> Error {
    Error::Pipeline(format!("cannot read the pipeline file {name}: {error}"))
}

impl Pipeline {
    /// Checks and plans the text of a pipeline file. `file_name` is what errors call it.
    pub fn parse(text: &str, file_name: &str) -> Result<Self> {
        file::parse(text, file_name).map_err(|fault| Error::Pipeline(fault.show(text, file_name)))
    }

    /// Reads, checks and plans a pipeline file.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let name = path.as_ref().display().to_string();
        Self::read_from(std::fs::File::open(path).map_err(|error| unreadable(&name, &error))?, &name)
    }

    pub(crate) fn read_from(input: impl Read, name: &str) -> Result<Self> {
        let mut bytes = Vec::new();
        input.take(file::MAX_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(|error| unreadable(name, &error))?;
        match std::str::from_utf8(&bytes) {
            Err(error) if bytes.len() <= file::MAX_BYTES => {
                let fault = setting::Fault::new(error.valid_up_to(), "this is not UTF-8 text: save the file as UTF-8");
                Err(Error::Pipeline(fault.show(&String::from_utf8_lossy(&bytes), name)))
            }
            _ => Self::parse(&String::from_utf8_lossy(&bytes), name),
        }
    }

    /// The file as it was written.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The position of a stream in the file.
    pub fn stream(&self, name: &str) -> Result<usize> {
        let names = self.streams.iter().map(|stream| stream.name.as_str());
        names.clone().position(|known| known == name).ok_or_else(|| Error::NotFound(unknown("stream", name, names)))
    }

    /// The streams' names, with the roots of sessions first: loading in this order saves retractions.
    pub fn stream_names(&self) -> Vec<&str> {
        let mut order: Vec<usize> = (0..self.streams.len()).collect();
        order.sort_by_key(|&stream| !self.sessions.iter().any(|session| session.members[0].stream == stream));
        order.into_iter().map(|stream| self.streams[stream].name.as_str()).collect()
    }
}

#[derive(Debug)]
pub struct Stream {
    pub name: String,
    pub columns: Vec<Column>,
    /// The declared columns, all nullable; times are microseconds in the pipeline's zone.
    pub schema: SchemaRef,
    pub time: usize,
    /// Empty when equal rows all count.
    pub id: Vec<usize>,
    pub repeats_within: Option<i64>,
    pub unnest: Option<String>,
    pub filter_sql: Option<String>,
    /// `where`, over `schema`.
    pub filter: Option<crate::sql::Expression>,
    pub csv: CsvOptions,
    pub keep_undeclared: bool,
    pub retention: Option<i64>,
    pub kafka: Option<KafkaSource>,
    pub watch: Option<Watch>,
}

#[derive(Debug)]
pub struct Column {
    pub name: String,
    pub kind: ColumnType,
    /// The dotted path of the field, when it is not the column's name.
    pub from: Option<String>,
    pub format: Option<String>,
    pub sql: Option<String>,
    /// `sql`, over the stream's `schema`, already cast to `kind`. Computed in the order of the file.
    pub computed: Option<crate::sql::Expression>,
    pub optional: bool,
}

/// In Arrow: `Utf8`, `Int64`, `Float64`, `Boolean`, `Timestamp(Microsecond, zone)` and `Decimal128`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnType {
    Text,
    Int,
    Float,
    Bool,
    Timestamp,
    Decimal { precision: u8, scale: i8 },
}

impl ColumnType {
    pub fn data_type(self, tz: Tz) -> DataType {
        match self {
            Self::Text => DataType::Utf8,
            Self::Int => DataType::Int64,
            Self::Float => DataType::Float64,
            Self::Bool => DataType::Boolean,
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some(tz.name().into())),
            Self::Decimal { precision, scale } => DataType::Decimal128(precision, scale),
        }
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text => formatter.write_str("text"),
            Self::Int => formatter.write_str("int"),
            Self::Float => formatter.write_str("float"),
            Self::Bool => formatter.write_str("bool"),
            Self::Timestamp => formatter.write_str("timestamp"),
            Self::Decimal { precision, scale } => write!(formatter, "decimal({precision},{scale})"),
        }
    }
}

#[derive(Clone, Debug)]
pub struct CsvOptions {
    /// `None` when the pipeline does not say.
    pub delimiter: Option<u8>,
    pub header: bool,
    pub null: Vec<String>,
}

#[derive(Debug)]
pub struct Session {
    pub name: String,
    /// The root, and then the followers in the order of the file.
    pub members: Vec<Member>,
    pub early: i64,
    /// The columns of `NAME_events`.
    pub events: Vec<EventColumn>,
}

/// A stream's part in a session.
#[derive(Debug)]
pub struct Member {
    pub stream: usize,
    /// The stream's columns that make the session's key, in the key's order.
    pub key: Vec<usize>,
    /// Zero for the root.
    pub within: i64,
}
