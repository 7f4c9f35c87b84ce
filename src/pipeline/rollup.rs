//! A rollup as sums: each event adds whole numbers to the *lanes* of one group.

mod combine;
mod feed;
mod finisher;
mod lanes;
mod metric;
mod plan;
mod select;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};

pub use combine::Combine;
pub use feed::{Contribution, Feed, Lane};
pub use finisher::Finisher;
pub use metric::Metric;

use super::Pipeline;
use super::setting::{Checked, Setting};

#[derive(Debug)]
pub struct Rollup {
    pub name: String,
    pub sql: String,
    pub source: RollupSource,
    /// The table that users see.
    pub schema: SchemaRef,
    /// The grouping expressions' types, the first grouping column first. Each is one of `Utf8`,
    /// `Int64`, `Float64`, `Boolean`, `Date32`, `Timestamp(Microsecond, _)` and `Decimal128`.
    pub key_types: Vec<DataType>,
    /// For each column of `schema`, the grouping expression that it is, if it is exactly one.
    pub key_of_column: Vec<Option<usize>>,
    /// For each column of `schema`.
    pub combines: Vec<Combine>,
    /// Its columns that read aggregates, and then its named `metrics`.
    pub metrics: Vec<Metric>,
    /// Lane 0 counts the group's events.
    pub lanes: usize,
    /// One for each stream of the source whose events can count.
    pub feeds: Vec<Feed>,
    /// Every `nth` above this gives the same result; 0 when unused, `u64::MAX` when all matter.
    pub nth_limit: u64,
    pub retention: Option<i64>,
    outputs: Arc<finisher::Outputs>,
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

impl Rollup {
    /// The first grouping expression of date or time, on which retention is counted.
    pub fn time_key(&self) -> Option<usize> {
        self.key_types.iter().position(DataType::is_temporal)
    }

    /// Makes these columns of `schema`, for the groups that pass `having`.
    pub fn finisher(&self, columns: &[usize]) -> Finisher {
        Finisher::new(self, columns, true)
    }

    /// Makes these of `measures()` from lanes totalled over groups, to which `having` does not apply.
    pub fn totals(&self, columns: &[usize]) -> Finisher {
        Finisher::new(self, columns, false)
    }

    /// The columns of `schema` that need no grouping expression, and so have a total.
    pub fn measures(&self) -> Vec<usize> {
        (0..self.schema.fields().len()).filter(|&column| self.totals(&[column]).keys.is_empty()).collect()
    }
}

/// Reads `[rollup.NAME]`.
pub(super) fn read(setting: &Setting, pipeline: &Pipeline) -> Checked<Rollup> {
    let table = setting.table(&["sql", "metrics", "retention"], &[])?;
    let sql = table.require("sql")?;
    let mut rollup = plan::plan(setting.name, sql.text()?, pipeline).map_err(|error| sql.sql_fault(&error))?;
    if let Some(retention) = table.get("retention") {
        rollup.retention = Some(retention.retention()?);
        if rollup.time_key().is_none() {
            return Err(retention.fault("`retention` is counted on a date or time: add one to the rollup's `group by`"));
        }
    }
    rollup.metrics = Metric::of_columns(&rollup);
    for metric in table.optional("metrics", Setting::entries)?.unwrap_or_default() {
        if rollup.schema.fields().iter().any(|field| field.name().eq_ignore_ascii_case(metric.name)) {
            return Err(metric.fault(format!("`{}` is already a column of the rollup: rename the metric", metric.name)));
        }
        let named = Metric::named(metric.name, metric.text()?, &rollup, &pipeline.dialect);
        rollup.metrics.push(named.map_err(|error| metric.sql_fault(&error))?);
    }
    Ok(rollup)
}
