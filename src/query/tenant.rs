//! A [`Source`] as one tenant sees it.
//!
//! Other tenants' rows go here, below every plan. No optimizer can thus move an expression on to them, and no
//! error, statistic or subquery can tell of them.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::compute::kernels::cmp::distinct;
use arrow::compute::{and, filter_record_batch, not, nullif};
use arrow::datatypes::SchemaRef;
use datafusion::logical_expr::Operator;
use datafusion::scalar::ScalarValue;

use super::{Attributes, Batches, Bound, Comparison, Part, ScanColumn, Source, StreamScan};
use crate::pipeline::{Followed, Input, Origin, Pipeline, Tenant};
use crate::{Error, Result};

#[derive(Clone)]
pub struct Restricted {
    whole: Arc<dyn Source>,
    pipeline: Arc<Pipeline>,
    pub tenant: Arc<Tenant>,
}

impl Restricted {
    pub fn new(whole: Arc<dyn Source>, pipeline: Arc<Pipeline>, tenant: Arc<Tenant>) -> Self {
        Self { whole, pipeline, tenant }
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
        own.or(inherited.map(|(column, value)| (ScanColumn::Root(column), value)))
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
        let mut keep = Keep::new(&mut scan.columns, owner, value);
        let linked: Vec<_> = (0..keep.width).filter(|&column| scan.columns[column].is_linked()).collect();
        let rival = scan.session.and_then(|session| self.pipeline.rival_column(session, scan.stream, &self.tenant));
        if let Some(column) = rival.filter(|_| !linked.is_empty()) {
            // What another tenant's root has must not decide which rows come.
            scan.tests.retain(|(column, _)| !column.is_linked());
            keep.roots = Some((place_of(&mut scan.columns, ScanColumn::Root(column)), linked));
        }
        keep.parts(self.whole.stream(scan))
    }

    fn stream_rows(&self, stream: usize) -> u64 {
        self.whole.stream_rows(stream)
    }

    fn days(&self, stream: usize, days: std::ops::RangeInclusive<i32>) -> Vec<(i32, bool)> {
        self.whole.days(stream, days)
    }

    fn rollup(&self, rollup: usize, columns: &[usize], first: Option<&[ScalarValue]>) -> Vec<Part> {
        let own = self.pipeline.tenant_in_rollup(rollup, &self.tenant);
        let Some((owner, value)) = own.filter(|_| !self.pipeline.mixes_tenants(rollup, &self.tenant)) else {
            return Vec::new();
        };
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

    /// The whole source already takes other tenants' keys for unknown, as its rollups must.
    fn attributes(&self, dimension: usize) -> Result<Attributes> {
        let own = self.pipeline.tenant_in_dimension(dimension, &self.tenant);
        own.ok_or_else(|| Error::NotFound("there is no such dimension".to_owned()))?;
        let whole = self.whole.attributes(dimension).map_err(masked)?;
        Ok(Arc::new(move |keys, column| whole(keys, column).map_err(masked)))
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
    /// The column that says whose a row's root is, and those that are null unless it is the tenant's.
    roots: Option<(usize, Vec<usize>)>,
}

/// Adds a column to those to be read, unless it is there.
fn place_of<C: PartialEq>(columns: &mut Vec<C>, wanted: C) -> usize {
    columns.iter().position(|column| *column == wanted).unwrap_or_else(|| {
        columns.push(wanted);
        columns.len() - 1
    })
}

/// Where `values` has anything but `value`, or null.
pub fn others(values: &ArrayRef, value: &ScalarValue) -> Result<BooleanArray> {
    Ok(distinct(values, &value.to_scalar().map_err(|error| Error::Internal(error.to_string()))?)?)
}

fn with_nulls(batch: &RecordBatch, hidden: &[usize], rows: &BooleanArray) -> Result<RecordBatch> {
    let mut columns = batch.columns().to_vec();
    for &column in hidden {
        columns[column] = nullif(&columns[column], rows)?;
    }
    Ok(RecordBatch::try_new(batch.schema(), columns)?)
}

impl Keep {
    fn new<C: PartialEq>(columns: &mut Vec<C>, owner: C, value: ScalarValue) -> Self {
        let width = columns.len();
        Self { owner: place_of(columns, owner), value, width, roots: None }
    }

    fn rows(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let mut kept = filter_record_batch(batch, &not(&others(batch.column(self.owner), &self.value)?)?)?;
        if let Some((owner, linked)) = &self.roots {
            kept = with_nulls(&kept, linked, &others(kept.column(*owner), &self.value)?)?;
        }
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

/// Which rows of a whole table, or of its feed, are the tenant's.
pub fn owned_by(tenant: &Tenant, rows: &RecordBatch) -> Result<BooleanArray> {
    match tenant.column_in(rows.schema_ref()) {
        Some((owner, value)) => Ok(not(&others(rows.column(owner), &value)?)?),
        None => Ok(vec![false; rows.num_rows()].into()),
    }
}

/// Those rows, without what they have of other tenants' roots. See [`Pipeline::can_follow`].
pub fn rows_of(pipeline: &Pipeline, table: Followed, tenant: &Tenant, rows: &RecordBatch) -> Result<RecordBatch> {
    let (schema, mut rows) = (rows.schema(), filter_record_batch(rows, &owned_by(tenant, rows)?)?);
    let (Followed::Events(number), Some((_, value))) = (table, tenant.column_in(&schema)) else { return Ok(rows) };
    let session = &pipeline.sessions[number];
    for (index, member) in session.members.iter().enumerate() {
        let Some(rival) = pipeline.rival_column(number, member.stream, tenant) else { continue };
        let (mut linked, mut owner) = (Vec::new(), None);
        for column in &session.events {
            if let Origin::Input(input @ (Input::Root(_) | Input::Nth)) = column.origins[index] {
                linked.push(schema.index_of(&column.name)?);
                owner = owner.or(linked.last().copied().filter(|_| input == Input::Root(rival)));
            }
        }
        let owner = owner.ok_or_else(|| Error::Internal("events do not say whose their roots are".to_owned()))?;
        let stream = ScalarValue::from(pipeline.streams[member.stream].name.as_str());
        let is_of_stream = not(&others(rows.column(schema.index_of("stream")?), &stream)?)?;
        rows = with_nulls(&rows, &linked, &and(&is_of_stream, &others(rows.column(owner), &value)?)?)?;
    }
    Ok(rows)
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
