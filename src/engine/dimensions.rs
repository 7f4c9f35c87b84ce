//! Dimensions in a snapshot, and what a changed pipeline means for their stored rows.

mod current;
mod edit;
mod incoming;

use std::sync::Arc;

use datafusion::scalar::ScalarValue;

pub use edit::{Edit, Edited};
pub use incoming::IncomingRows;

use self::current::Current;
use super::snapshot::Reading;
use super::stream_scan::anonymous;
use super::system::Row;
use crate::pipeline::{Dimension, Fetch, Pipeline};
use crate::query::{Batches, Part};
use crate::store::{Action, Catalog, DimensionState, StoredColumn};
use crate::{Error, Result};

const BATCH_ROWS: usize = 8192;

/// `state` with the columns that are declared now. Those that it did not have are null in its rows.
fn under(state: &DimensionState, declared: &Dimension) -> DimensionState {
    let columns = declared.rows.columns.iter().map(|column| {
        let kind = column.kind.to_string();
        let kept = state.columns.get(&column.name).filter(|stored| stored.kind == kind).cloned();
        (column.name.clone(), kept.unwrap_or(StoredColumn { kind, since: state.changed_epoch + 1 }))
    });
    DimensionState { key: declared.key_names(), columns: columns.collect(), ..state.clone() }
}

/// What a pipeline does to a stored dimension.
pub struct Redefinition {
    pub name: String,
    pub action: Action,
    /// What is destroyed, if anything.
    pub loss: Option<String>,
}

pub fn redefine(pipeline: &Pipeline, catalog: &Catalog) -> Vec<Redefinition> {
    let mut all = Vec::new();
    for (name, stored) in catalog.dimensions.iter() {
        let old = &stored.state;
        let new = pipeline.dimension(name).ok().map(|number| under(old, &pipeline.dimensions[number]));
        let stays =
            |column: &String| new.as_ref().is_some_and(|new| new.columns.get(column) == old.columns.get(column));
        let keeps_rows = new.as_ref().is_some_and(|new| new.key == old.key) && old.key.iter().all(stays);
        let lost: Vec<_> = old.columns.keys().filter(|column| !stays(column)).map(|name| format!("`{name}`")).collect();
        let loss = match lost.join(", ") {
            _ if new.is_none() => Some("its rows are lost".to_owned()),
            _ if !keeps_rows => Some("its rows are lost, since its key is another".to_owned()),
            lost => (!lost.is_empty()).then(|| format!("the values of {lost} are lost")),
        };
        let action = match new.filter(|_| keeps_rows) {
            Some(state) if state == *old => continue,
            Some(state) => Action::Dimension { name: name.clone(), state, keep: usize::MAX, layer: None },
            None => Action::DropDimension(name.clone()),
        };
        all.push(Redefinition { name: name.clone(), action, loss: loss.filter(|_| old.rows > 0) });
    }
    all
}

impl Reading {
    fn state(&self, dimension: usize) -> Option<&DimensionState> {
        self.snapshot.catalog.dimensions.get(self.core.pipeline.dimensions[dimension].name()).map(|of| &of.state)
    }

    /// Differs between two snapshots when the dimension's rows do.
    pub fn changed_epoch(&self, dimension: usize) -> u64 {
        self.state(dimension).map_or(0, |state| state.changed_epoch)
    }

    pub fn rows_in_dimension(&self, dimension: usize) -> u64 {
        self.state(dimension).map_or(0, |state| state.rows)
    }

    /// This reads the dimension's files, the first time.
    pub fn current(&self, dimension: usize) -> Result<Current> {
        let pipeline = &self.core.pipeline;
        let mut current = Current::open(&self.core.files, &pipeline.dimensions[dimension], &self.snapshot.catalog)?;
        current.owner = self.tenant.as_ref().and_then(|tenant| pipeline.tenant_in_dimension(dimension, tenant));
        Ok(current)
    }

    pub fn dimension_parts(
        &self,
        dimension: usize,
        columns: &[usize],
        among: Option<(usize, &[ScalarValue])>,
    ) -> Vec<Part> {
        let (reading, columns) = (self.clone(), columns.to_vec());
        let among = among.map(|(column, values)| (column, values.to_vec()));
        vec![Arc::new(move || {
            let (current, columns) = (reading.current(dimension)?, columns.clone());
            let places = match &among {
                None => current.all(false),
                Some((_, values)) if values.is_empty() => Vec::new(),
                Some((column, values)) => {
                    let values = ScalarValue::iter_to_array(values.iter().cloned());
                    current.among(*column, &values.map_err(|error| Error::Internal(error.to_string()))?)?
                }
            };
            Ok(Box::new((0..places.len()).step_by(BATCH_ROWS).map(move |start| {
                let places = &places[start..places.len().min(start + BATCH_ROWS)];
                anonymous(current.columns(&columns, places.iter().copied().map(Some))?, places.len())
            })) as Batches)
        })]
    }

    /// The rows of `system.dimensions`.
    pub(super) fn dimensions(&self) -> Vec<Row> {
        let zone = self.core.pipeline.timezone.name();
        let time = |time: Option<i64>| ScalarValue::TimestampMicrosecond(time, Some(zone.into()));
        let row = |declared: &Dimension| {
            let stored = self.snapshot.catalog.dimensions.get(declared.name()).cloned().unwrap_or_default();
            let DimensionState { rows, changed_epoch, refreshed, failure, .. } = stored.state.clone();
            let source = match declared.fetch {
                None => "upload",
                Some(Fetch::Url { .. }) => "url",
                Some(Fetch::Postgres { .. }) => "postgres",
            };
            let state = match rows {
                _ if failure.is_some() => "failed",
                0 => "empty",
                _ => "ok",
            };
            let (failed, error) = failure.unzip();
            vec![
                declared.name().into(),
                source.into(),
                state.into(),
                (rows as i64).into(),
                (stored.layers.iter().map(|layer| layer.bytes).sum::<usize>() as i64).into(),
                time(refreshed),
                ScalarValue::Int64((changed_epoch > 0).then_some(changed_epoch as i64)),
                time(failed),
                ScalarValue::Utf8(error),
            ]
        };
        self.core.pipeline.dimensions.iter().map(row).collect()
    }
}
