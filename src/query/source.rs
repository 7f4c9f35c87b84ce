//! What SQL needs of the engine: scans of one epoch.

use std::ops::RangeInclusive;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use datafusion::scalar::ScalarValue;

use super::Comparison;
use crate::Error;

/// Batches that are read as they are asked for. `next` blocks.
pub type Batches = Box<dyn Iterator<Item = Result<RecordBatch, Error>> + Send>;

/// A share of a scan. Parts are independent, may run on any thread that can block, and may run again.
pub type Part = std::sync::Arc<dyn Fn() -> Result<Batches, Error> + Send + Sync>;

/// Gives one column of a dimension for each row of some keys, and null for unknown ones. It does not block.
pub type Attributes = std::sync::Arc<dyn Fn(&[ArrayRef], usize) -> Result<ArrayRef, Error> + Send + Sync>;

/// Every table at one epoch. Making parts is cheap and does not block.
pub trait Source: Send + Sync {
    fn epoch(&self) -> u64;

    /// Itself, if it shows only one tenant's rows.
    fn restricted(&self) -> Option<&super::Restricted> {
        None
    }

    /// Waits while the process is at its budget of memory, and fails if that lasts.
    fn check_memory(&self) -> Result<(), Error> {
        Ok(())
    }

    /// The same tables for a reader that only sums a rollup's sums and counts. Rows that agree in the grouping
    /// columns that it reads may then come as one.
    fn for_sums(&self) -> Option<std::sync::Arc<dyn Source>> {
        None
    }

    /// The rows that stand in a stream. Batches have one column for each of `scan.columns`, and a
    /// row count even with none; their field names mean nothing.
    fn stream(&self, scan: StreamScan) -> Vec<Part>;

    /// An estimate of the rows of a stream.
    fn stream_rows(&self, stream: usize) -> u64;

    /// Those of these days on which a stream has rows or a correction, each with whether it is corrected.
    fn days(&self, stream: usize, days: RangeInclusive<i32>) -> Vec<(i32, bool)>;

    /// These columns of a rollup. With `first`, only groups whose first grouping expression is among
    /// those values need be read; others may come too.
    fn rollup(&self, rollup: usize, columns: &[usize], first: Option<&[ScalarValue]>) -> Vec<Part>;

    /// These columns of a dimension. With `among`, only the rows that have one of some values in a column need be
    /// read; others may come too.
    fn dimension(&self, dimension: usize, columns: &[usize], among: Option<(usize, &[ScalarValue])>) -> Vec<Part>;

    /// An estimate of the rows of a dimension.
    fn dimension_rows(&self, dimension: usize) -> u64;

    /// Looks rows of a dimension up by their keys. This may block.
    fn attributes(&self, dimension: usize) -> Result<Attributes, Error>;

    /// The schema of `system.NAME` for every name.
    fn system_tables(&self) -> Vec<(&'static str, SchemaRef)>;

    fn system(&self, name: &str, columns: &[usize]) -> Vec<Part>;
}

#[derive(Clone, Debug)]
pub struct StreamScan {
    pub stream: usize,
    /// The session in which the stream is a follower, if a column [is linked](ScanColumn::is_linked) or there is a tenant.
    pub session: Option<usize>,
    pub columns: Vec<ScanColumn>,
    /// Rows outside any of these need not be read; they may come all the same.
    pub bounds: Vec<Bound>,
    /// The same for rows that fail any of these, each of an `Own` or a `Root` column among `columns`.
    pub tests: Vec<(ScanColumn, Comparison)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScanColumn {
    Own(usize),
    /// The row's permanent id, as `UInt64`.
    OwnId,
    /// A column of the root; null when unmatched.
    Root(usize),
    /// The root's id, as `UInt64`; null when unmatched.
    RootId,
    /// Its place among the stream's events with its root, as `Int64`; null when unmatched.
    Nth,
}

impl ScanColumn {
    pub fn own(self) -> Option<usize> {
        if let Self::Own(column) = self { Some(column) } else { None }
    }

    pub fn root(self) -> Option<usize> {
        if let Self::Root(column) = self { Some(column) } else { None }
    }

    /// Whether it takes the link from a follower to its root.
    pub fn is_linked(self) -> bool {
        matches!(self, Self::Root(_) | Self::RootId | Self::Nth)
    }
}

/// An inclusive range of one of the stream's own columns, in that column's type.
#[derive(Clone, Debug)]
pub struct Bound {
    pub column: usize,
    pub low: Option<ScalarValue>,
    pub high: Option<ScalarValue>,
}
