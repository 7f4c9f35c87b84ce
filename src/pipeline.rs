//! The pipeline file, checked and planned.
//!
//! Everything here is resolved: names have become positions, durations microseconds and SQL plans.

mod rollup;

use arrow::datatypes::SchemaRef;
use chrono_tz::Tz;

pub use rollup::{Contribution, Feed, Finisher, Input, Lane, Rollup, RollupSource};

/// A checked pipeline: its streams, the sessions that join them and the rollups over both.
#[derive(Debug)]
pub struct Pipeline {
    /// The file as it was written.
    pub(crate) text: String,
    pub(crate) timezone: Tz,
    pub(crate) streams: Vec<Stream>,
    pub(crate) sessions: Vec<Session>,
    pub(crate) rollups: Vec<Rollup>,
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
    /// `where`, over `schema`.
    pub filter: Option<crate::sql::Expression>,
    pub csv: CsvOptions,
    pub keep_undeclared: bool,
    pub retention: Option<i64>,
}

#[derive(Debug)]
pub struct Column {
    pub name: String,
    pub kind: ColumnType,
    /// The dotted path of the field, when it is not the column's name.
    pub from: Option<String>,
    pub format: Option<String>,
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
