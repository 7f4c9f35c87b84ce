//! A rollup as sums: each event adds whole numbers to the *lanes* of one group.

use arrow::array::{ArrayRef, Decimal128Array, Int64Array, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, SchemaRef};

#[derive(Debug)]
pub struct Rollup {
    pub name: String,
    pub source: RollupSource,
    /// The table that users see.
    pub schema: SchemaRef,
    /// The grouping expressions' types, the first grouping column first. Each is one of `Utf8`,
    /// `Int64`, `Float64`, `Boolean`, `Date32`, `Timestamp(Microsecond, _)` and `Decimal128`.
    pub key_types: Vec<DataType>,
    /// For each column of `schema`, the grouping expression that it is, if it is exactly one.
    pub key_of_column: Vec<Option<usize>>,
    /// Lane 0 counts the group's events.
    pub lanes: usize,
    /// One for each stream of the source whose events can count.
    pub feeds: Vec<Feed>,
    /// Every `nth` above this gives the same result; 0 when unused, `u64::MAX` when all matter.
    pub nth_limit: u64,
    pub retention: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RollupSource {
    Stream(usize),
    /// The events of this session.
    Events(usize),
}

/// A value that is known of an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Input {
    /// A column of the event's own stream, its time included.
    Own(usize),
    /// A column of a follower's root, its time included; null when unmatched.
    Root(usize),
    /// A follower's `nth`, as `Int64`; null when unmatched.
    Nth,
}

/// The rollup's SQL specialised to the events of one stream.
#[derive(Debug)]
pub struct Feed {
    pub stream: usize,
    pub inputs: Vec<Input>,
}

/// What a batch of events adds to a rollup. Every array has one entry for each event.
pub struct Contribution {
    /// The events that count; `None` for all. An event in `failures` is never kept.
    pub keep: Option<BooleanBuffer>,
    pub keys: Vec<ArrayRef>,
    /// The lanes that are not zero throughout, by ascending number.
    pub lanes: Vec<(usize, Lane)>,
    /// Events on which an expression failed, with a cause that depends on that event alone.
    pub failures: Vec<(usize, String)>,
}

/// What each event adds to one lane. A null adds nothing.
pub enum Lane {
    One,
    Flag(BooleanBuffer),
    Int(Int64Array),
    /// Each value is below 2^64 in size, so that no sum of them overflows.
    Wide(Decimal128Array),
}

/// Turns groups and their lanes into some of the columns that users see.
pub struct Finisher {
    /// The grouping expressions that those columns need, ascending.
    pub keys: Vec<usize>,
    /// The lanes that they need, ascending.
    pub lanes: Vec<usize>,
}

impl Feed {
    /// `inputs` holds one array for each of `self.inputs`.
    pub fn evaluate(&self, inputs: &[ArrayRef], events: usize) -> Contribution {
        todo!()
    }
}

impl Rollup {
    pub fn finisher(&self, columns: &[usize]) -> Finisher {
        todo!()
    }

    /// The columns of `schema` that need no grouping expression, and so have a total.
    pub fn measures(&self) -> Vec<usize> {
        todo!()
    }
}

impl Finisher {
    /// `keys` and `lanes` answer `self.keys` and `self.lanes`. `having` may leave groups out.
    pub fn finish(&self, keys: Vec<ArrayRef>, lanes: Vec<Vec<i128>>, groups: usize) -> Result<RecordBatch, crate::Error> {
        todo!()
    }
}
