//! What becomes of each stream's stored rows under another pipeline.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::cast;

use crate::decode::{Refill, path_of};
use crate::engine::pieces::{Shelf, rejected_schema};
use crate::pipeline::{Pipeline, Stream};
use crate::{Error, Result};

/// A stream that both pipelines have.
pub struct Conversion {
    pipeline: Arc<Pipeline>,
    /// Its position in the new pipeline.
    pub stream: usize,
    pub refill: Refill,
    is_other_zone: bool,
    /// Why no row can be brought over.
    pub obstacle: Option<Error>,
}

/// Rows are stored, corrected and expired by day, so none can move to another.
fn obstacle(before: &Pipeline, old: &Stream, after: &Pipeline, new: &Stream) -> Option<Error> {
    let (was, is, name) = (&old.columns[old.time], &new.columns[new.time], &new.name);
    let is_renamed = was.sql == is.sql && (was.sql.is_some() || path_of(was) == path_of(is));
    let (stored, next) = if before.timezone != after.timezone {
        (format!("days in {}", before.timezone), "put `timezone` back, or load them into a new store")
    } else if was.name != is.name && !is_renamed {
        (format!("the days of `{}`", was.name), "put `time` back, or load them into a stream of another name")
    } else {
        return None;
    };
    Some(Error::Refused(format!(
        "the rows of `{name}` are stored, corrected and expired by {stored}, and cannot move to other days: {next}"
    )))
}

impl Conversion {
    /// For each of the old streams, unless it is dropped.
    pub fn of_all(before: &Arc<Pipeline>, after: &Arc<Pipeline>) -> Result<Vec<Option<Arc<Self>>>> {
        let of = |(was, old): (usize, &Stream)| {
            let Ok(stream) = after.stream(&old.name) else { return Ok(None) };
            Ok(Some(Arc::new(Self {
                pipeline: Arc::clone(after),
                stream,
                refill: Refill::new(before, was, after, stream)?,
                is_other_zone: before.timezone != after.timezone,
                obstacle: obstacle(before, old, after, &after.streams[stream]),
            })))
        };
        before.streams.iter().enumerate().map(of).collect()
    }

    /// Whether the shelf's rows must go through [`Self::convert`].
    pub fn rewrites(&self, shelf: Shelf) -> bool {
        match shelf {
            Shelf::Rejected => self.is_other_zone,
            _ => self.obstacle.is_some() || !self.refill.changes_nothing(),
        }
    }

    pub fn convert(&self, shelf: Shelf, rows: RecordBatch) -> Result<RecordBatch> {
        if !self.rewrites(shelf) {
            return Ok(rows);
        }
        if shelf == Shelf::Rejected {
            let schema = rejected_schema(&self.pipeline);
            let columns = rows.columns().iter().zip(schema.fields()).map(|(values, to)| cast(values, to.data_type()));
            return Ok(RecordBatch::try_new(Arc::clone(&schema), columns.collect::<Result<_, _>>()?)?);
        }
        self.obstacle.clone().map_or(Ok(()), Err)?;
        let rows = self.refill.convert(&rows)?;
        if shelf == Shelf::Rows {
            self.refill.check_ids(&rows)?;
        }
        Ok(rows)
    }
}
