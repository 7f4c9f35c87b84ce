//! A rollup's rows for the groups that a step touched.

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use trueup_dataflows::Slice;

use super::{Change, Piece, TableRows};
use crate::cluster::groups::Groups;
use crate::engine::rollup_scan::shown;
use crate::pipeline::{Finisher, Rollup};
use crate::{Error, Result};

/// The rows of groups, each given with its lanes. A group whose row cannot be computed is left out, as it will
/// be when it goes, so that the rest of the feed goes on.
fn finish(rollup: &Rollup, finisher: &Finisher, updates: &[(&[u8], &[u8])]) -> Result<RecordBatch> {
    let mut groups = Groups::new(&finisher.lanes, updates.len());
    updates.iter().for_each(|(group, lanes)| groups.push(group, lanes));
    let keys = groups.keys(&rollup.key_types, &finisher.keys)?;
    match finisher.finish(keys, groups.lanes, updates.len()) {
        Err(Error::Query(_)) if updates.len() > 1 => {
            let halves = updates.chunks(updates.len().div_ceil(2)).map(|half| finish(rollup, finisher, half));
            Ok(concat_batches(&rollup.schema, &halves.collect::<Result<Vec<_>>>()?)?)
        }
        Err(Error::Query(_)) => Ok(RecordBatch::new_empty(rollup.schema.clone())),
        other => other,
    }
}

impl Change {
    pub(super) fn of_groups(&self, number: usize, [before, after]: [Option<Slice>; 2]) -> Result<Piece> {
        let (rollup, shown) = (&self.after.core.pipeline.rollups[number], shown(&self.after, number)?);
        let finisher = rollup.finisher(&Vec::from_iter(0..rollup.schema.fields().len()));
        let sides = [&before, &after].map(|groups| {
            let updates = groups.iter().flat_map(Slice::updates).map(|(_, record)| (record.data, record.difference));
            updates.filter(|(group, _)| shown(group)).collect::<Vec<_>>()
        });
        let is_touched = sides.iter().any(|updates| !updates.is_empty());
        let [gone, came] = sides.map(|mut updates| {
            // Without `group by` there is a row even for no events.
            if rollup.key_types.is_empty() && is_touched && updates.is_empty() {
                updates.push((&[], &[]));
            }
            finish(rollup, &finisher, &updates).map(|batch| TableRows { batch, ids: Vec::new() })
        });
        Ok(Piece { gone: gone?, came: came? })
    }
}
