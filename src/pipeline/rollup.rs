//! A rollup as sums: each event adds whole numbers to the *lanes* of one group.
//!
//! For `min`, `max` and `count(distinct …)` it also counts its value in one of the group's *sets*.

mod attributes;
mod combine;
mod feed;
mod finisher;
mod join;
mod lanes;
mod metric;
mod plan;
mod select;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};

pub use attributes::{Joins, Keyed};
pub use combine::Combine;
pub use feed::{Contribution, Feed, Lane};
pub use finisher::{Finisher, OfValues};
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
    /// The types of the columns by which groups are stored. Without `joins`, these are the grouping expressions.
    pub stored_types: Vec<DataType>,
    pub joins: Option<Arc<Joins>>,
    /// Lane 0 counts the group's events.
    pub lanes: usize,
    /// The type of each set's values.
    pub sets: Vec<DataType>,
    /// One for each stream of the source whose events can count.
    pub feeds: Vec<Feed>,
    /// Every `nth` above this gives the same result; 0 when unused, `u64::MAX` when all matter.
    pub nth_limit: u64,
    pub retention: Option<i64>,
    /// The stored column on which retention is counted: the first grouping expression of date or time, of events.
    pub retained_by: Option<usize>,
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
    /// The first grouping expression of date or time.
    pub fn time_key(&self) -> Option<usize> {
        self.key_types.iter().position(DataType::is_temporal)
    }

    /// The names and types of the keys and attributes that it reads of dimensions.
    pub fn joined_form(&self, pipeline: &Pipeline) -> String {
        let columns = self.joins.iter().flat_map(|joins| &joins.look_ups).flat_map(|look_up| {
            let dimension = &pipeline.dimensions[look_up.dimension];
            dimension.key().iter().chain(&look_up.columns).map(|&column| &dimension.rows.columns[column])
        });
        columns.map(|column| format!(" {} {}", column.name, column.kind)).collect()
    }

    /// The column of `schema` that makes a read a look-up when it is fixed: the first grouping expression.
    pub fn indexed_column(&self) -> Option<usize> {
        let is_indexed = self.joins.as_ref().is_none_or(|joins| joins.path.is_some());
        self.key_of_column.iter().position(|key| *key == Some(0)).filter(|_| is_indexed)
    }

    /// Whether a row of the table is made of several stored records.
    pub fn is_regrouped(&self) -> bool {
        self.joins.is_some() || !self.sets.is_empty()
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
    let table = setting.table(&["sql", "metrics", "retention"])?;
    let sql = table.require("sql")?;
    let mut rollup = plan::plan(setting.name, sql.text()?, pipeline).map_err(|error| sql.sql_fault(&error))?;
    if let Some(retention) = table.get("retention") {
        rollup.retention = Some(retention.retention()?);
        if rollup.retained_by.is_none() {
            return Err(retention
                .fault("`retention` is counted on a date or time of the events: add one to the rollup's `group by`"));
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
