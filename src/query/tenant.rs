//! A [`Source`] as one tenant sees it.
//!
//! Other tenants' rows go here, below every plan. No optimizer can thus move an expression on to them, and no
//! error, statistic or subquery can tell of them.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::kernels::cmp::{distinct, eq};
use arrow::compute::{filter_record_batch, nullif};
use arrow::datatypes::SchemaRef;
use datafusion::logical_expr::Operator;
use datafusion::scalar::ScalarValue;

use super::{Attributes, Batches, Bound, Comparison, Part, ScanColumn, Source, StreamScan};
use crate::pipeline::{Pipeline, Tenant};
use crate::{Error, Result};

#[derive(Clone)]
pub struct Restricted {
    whole: Arc<dyn Source>,
    pipeline: Arc<Pipeline>,
    pub tenant: Arc<Tenant>,
    /// A follower goes by its root's value even where it has its own.
    by_root: bool,
}

impl Restricted {
    pub fn new(whole: Arc<dyn Source>, pipeline: Arc<Pipeline>, tenant: Arc<Tenant>) -> Self {
        Self { whole, pipeline, tenant, by_root: false }
    }

    /// For `NAME_sessions`, where the tenant's roots count all their followers.
    pub fn by_root(&self) -> Self {
        Self { by_root: true, ..self.clone() }
    }

    /// The tenant's value, if its column is the rollup's first grouping expression.
    pub fn first(&self, rollup: usize) -> Option<ScalarValue> {
        let (column, value) = self.pipeline.tenant_in_rollup(rollup, &self.tenant)?;
        (self.pipeline.rollups[rollup].indexed_column() == Some(column)).then_some(value)
    }

    /// The column that says whose a row of this scan is, and the tenant's value there.
    fn owner(&self, scan: &StreamScan) -> Option<(ScanColumn, ScalarValue)> {
        let find = |stream| self.pipeline.tenant_in_stream(stream, &self.tenant);
        let own = find(scan.stream).map(|(column, value)| (ScanColumn::Own(column), value));
        let Some(session) = scan.session else { return own };
        let inherited = find(self.pipeline.sessions[session].members[0].stream);
        own.filter(|_| !self.by_root).or(inherited.map(|(column, value)| (ScanColumn::Root(column), value)))
    }
}

impl Source for Restricted {
    fn epoch(&self) -> u64 {
        self.whole.epoch()
    }

    fn restricted(&self) -> Option<&Restricted> {
        Some(self)
    }

    fn check_memory(&self) -> Result<()> {
        self.whole.check_memory()
    }

    fn stream(&self, mut scan: StreamScan) -> Vec<Part> {
        let Some((owner, value)) = self.owner(&scan) else { return Vec::new() };
        if let ScanColumn::Own(column) = owner {
            scan.bounds.push(Bound { column, low: Some(value.clone()), high: Some(value.clone()) });
        }
        scan.tests.push((owner, Comparison::new(Operator::Eq, value.clone())));
        let keep = Keep::new(&mut scan.columns, owner, value);
        keep.parts(self.whole.stream(scan))
    }

    fn stream_rows(&self, stream: usize) -> u64 {
        self.whole.stream_rows(stream)
    }

    fn days(&self, stream: usize, days: std::ops::RangeInclusive<i32>) -> Vec<(i32, bool)> {
        self.whole.days(stream, days)
    }

    fn rollup(&self, rollup: usize, columns: &[usize], first: Option<&[ScalarValue]>) -> Vec<Part> {
        let Some((owner, value)) = self.pipeline.tenant_in_rollup(rollup, &self.tenant) else { return Vec::new() };
        let (mut columns, own) = (columns.to_vec(), self.first(rollup).map(|value| [value]));
        let keep = Keep::new(&mut columns, owner, value);
        keep.parts(self.whole.rollup(rollup, &columns, own.as_ref().map(|own| own.as_slice()).or(first)))
    }

    fn dimension(&self, dimension: usize, columns: &[usize], _: Option<(usize, &[ScalarValue])>) -> Vec<Part> {
        let Some((owner, value)) = self.pipeline.tenant_in_dimension(dimension, &self.tenant) else {
            return Vec::new();
        };
        let (mut columns, own) = (columns.to_vec(), [value.clone()]);
        let keep = Keep::new(&mut columns, owner, value);
        keep.parts(self.whole.dimension(dimension, &columns, Some((owner, &own))))
    }

    fn dimension_rows(&self, dimension: usize) -> u64 {
        self.whole.dimension_rows(dimension)
    }

    /// Other tenants' keys are unknown.
    fn attributes(&self, dimension: usize) -> Result<Attributes> {
        let own = self.pipeline.tenant_in_dimension(dimension, &self.tenant);
        let (owner, value) = own.ok_or_else(|| Error::NotFound("there is no such dimension".to_owned()))?;
        let value = value.to_scalar().map_err(|error| Error::Internal(error.to_string()))?;
        let whole = self.whole.attributes(dimension).map_err(masked)?;
        Ok(Arc::new(move |keys, column| {
            let read = |column| whole(keys, column).map_err(masked);
            Ok(nullif(&read(column)?, &distinct(&read(owner)?, &value)?)?)
        }))
    }

    fn system_tables(&self) -> Vec<(&'static str, SchemaRef)> {
        Vec::new()
    }

    fn system(&self, _: &str, _: &[usize]) -> Vec<Part> {
        Vec::new()
    }
}

/// Keeps the rows that have `value` in the column `owner`, and the first `width` columns.
#[derive(Clone)]
struct Keep {
    owner: usize,
    value: ScalarValue,
    width: usize,
}

impl Keep {
    /// Adds `owner` to the columns to be read, unless it is there.
    fn new<C: PartialEq>(columns: &mut Vec<C>, owner: C, value: ScalarValue) -> Self {
        let (width, place) = (columns.len(), columns.iter().position(|column| *column == owner));
        columns.extend(place.is_none().then_some(owner));
        Self { owner: place.unwrap_or(width), value, width }
    }

    fn rows(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let value = self.value.to_scalar().map_err(|error| Error::Internal(error.to_string()))?;
        let kept = filter_record_batch(batch, &eq(batch.column(self.owner), &value)?)?;
        Ok(kept.project(&(0..self.width).collect::<Vec<_>>())?)
    }

    fn parts(self, parts: Vec<Part>) -> Vec<Part> {
        let restrict = |part: Part| {
            let keep = self.clone();
            Arc::new(move || {
                let keep = keep.clone();
                let batches = part().map_err(masked)?.map(move |batch| keep.rows(&batch.map_err(masked)?));
                Ok(Box::new(batches) as Batches)
            }) as Part
        };
        parts.into_iter().map(restrict).collect()
    }
}

/// The rows of a table, or of its feed, that are the tenant's.
pub fn rows_of(tenant: &Tenant, rows: &RecordBatch) -> Result<RecordBatch> {
    let mut fields = rows.schema_ref().fields().iter().enumerate();
    match fields.find_map(|(owner, field)| Some((owner, tenant.value_in(field)?))) {
        Some((owner, value)) => Keep { owner, value, width: rows.num_columns() }.rows(rows),
        None => Ok(RecordBatch::new_empty(rows.schema())),
    }
}

/// An error from below may quote any tenant's row, or name the server's files.
pub fn masked(error: Error) -> Error {
    let hidden = || {
        tracing::warn!("a tenant's read failed: {error}");
        "the table cannot be read just now; the server's log tells its operator why".to_owned()
    };
    match &error {
        Error::Busy(_) | Error::OverLimit(_) | Error::Cancelled(_) | Error::TooLarge(_) => error,
        Error::Unavailable(_) => Error::Unavailable(hidden()),
        Error::Damaged(_) => Error::Damaged(hidden()),
        Error::Internal(_) => Error::Internal(hidden()),
        _ => Error::Query(hidden()),
    }
}
