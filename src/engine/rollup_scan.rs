//! Reads a rollup from its arrangement: hot batches and runs, added together.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::util::display::array_value_to_string;
use datafusion::scalar::ScalarValue;
use trueup_dataflows::{Arrangement, keys};

use super::retention;
use super::snapshot::Reading;
use crate::cluster::Side;
use crate::cluster::groups::{self, Groups};
use crate::pipeline::Finisher;
use crate::query::{Batches, Part};
use crate::store::Ids;
use crate::{Error, Result, codec};

/// A full scan has a part for about this many updates.
const PART_UPDATES: u64 = 256 << 10;

/// Tells the groups that readers see from failures and expired ones.
pub fn shown(reading: &Reading, rollup: usize) -> Result<impl Fn(&[u8]) -> bool + Send + use<>> {
    let declared = &reading.core.pipeline.rollups[rollup];
    let (kinds, line) =
        (declared.key_types.clone(), retention::rollup_line(&reading.core, &reading.snapshot.catalog, rollup)?);
    Ok(move |group: &[u8]| {
        !group.starts_with(groups::FAILED) && line.as_ref().is_none_or(|line| !groups::is_expired(&kinds, line, group))
    })
}

impl Reading {
    pub fn rollup_parts(&self, rollup: usize, columns: &[usize], first: Option<&[ScalarValue]>) -> Vec<Part> {
        let finisher = Arc::new(self.core.pipeline.rollups[rollup].finisher(columns));
        let part = |ranges: Vec<RangeInclusive<u64>>| {
            let (reading, finisher) = (self.clone(), Arc::clone(&finisher));
            Arc::new(move || reading.read_groups(rollup, &finisher, ranges.clone())) as Part
        };
        if let Some(ranges) = first.and_then(|values| self.keys_with_first(rollup, values)) {
            return vec![part(ranges)];
        }
        let number = self.number(Arrangement::Rollup(rollup));
        let updates: u64 = self.snapshot.view.reports.iter().map(|report| report.updates[number]).sum();
        let grouped = !self.core.pipeline.rollups[rollup].key_types.is_empty();
        let parts = if grouped { updates.div_ceil(PART_UPDATES).max(1) as usize } else { 1 };
        (0..parts).map(|number| part(vec![keys::owned(number, parts)])).collect()
    }

    /// The keys to read for these values of the first grouping column, unless they are of another type.
    fn keys_with_first(&self, rollup: usize, values: &[ScalarValue]) -> Option<Vec<RangeInclusive<u64>>> {
        let kind = self.core.pipeline.rollups[rollup].key_types.first()?;
        let column =
            ScalarValue::iter_to_array(values.iter().cloned()).ok().filter(|column| column.data_type() == kind)?;
        let mut rows = codec::Rows::default();
        rows.encode(None, &[&column], values.len()).ok()?;
        let mut ranges: Vec<_> = rows.iter().map(|first| keys::groups_with_first(self.core.seed, first)).collect();
        ranges.sort_unstable_by_key(|keys| *keys.start());
        ranges.dedup();
        Some(ranges)
    }

    fn read_groups(
        &self,
        rollup: usize,
        finisher: &Arc<Finisher>,
        mut ranges: Vec<RangeInclusive<u64>>,
    ) -> Result<Batches> {
        self.check_no_failures(rollup)?;
        let (reading, finisher, shown) = (self.clone(), Arc::clone(finisher), shown(self, rollup)?);
        let number = self.number(Arrangement::Rollup(rollup));
        // Without `group by` there is a row even for no events.
        let mut owes_row = self.core.pipeline.rollups[rollup].key_types.is_empty();
        let mut next = move || -> Result<Option<RecordBatch>> {
            while let Some(keys) = ranges.last_mut() {
                let Some(page) = reading.snapshot.view.next_page(number, Side::Live, keys)? else {
                    ranges.pop();
                    continue;
                };
                let mut groups = Groups::new(&finisher.lanes, page.capacity());
                page.for_each(|_, group, difference| {
                    if shown(group) {
                        groups.push(group, difference);
                    }
                })?;
                let count = groups.groups.len();
                if count > 0 {
                    owes_row = false;
                    let keys = groups.keys(&reading.core.pipeline.rollups[rollup].key_types, &finisher.keys)?;
                    return finisher.finish(keys, groups.lanes, count).map(Some);
                }
            }
            let zeros = || finisher.finish(Vec::new(), vec![vec![0]; finisher.lanes.len()], 1);
            std::mem::take(&mut owes_row).then(zeros).transpose()
        };
        Ok(Box::new(std::iter::from_fn(move || next().transpose())))
    }

    /// Fails, naming a row, if any row has an expression of the rollup that fails.
    fn check_no_failures(&self, rollup: usize) -> Result<()> {
        let (number, mut failure) = (self.number(Arrangement::Rollup(rollup)), None);
        let mut keys = keys::groups_with_first(self.core.seed, groups::FAILED);
        while let (None, Some(page)) = (&failure, self.snapshot.view.next_page(number, Side::Live, &mut keys)?) {
            page.for_each(|_, group, _| failure = failure.take().or_else(|| groups::as_failed(group)))?;
        }
        let Some((id, cause)) = failure else { return Ok(()) };
        Err(Error::Query(format!(
            "the rollup `{}` cannot be read: {cause}, on {}. Correct that row's day or mend the rollup's SQL",
            self.core.pipeline.rollups[rollup].name,
            self.describe_row(id)?
        )))
    }

    fn describe_row(&self, id: u64) -> Result<String> {
        let mut text = "a row that has expired".to_owned();
        for (number, stream) in self.core.pipeline.streams.iter().enumerate() {
            let columns: Vec<usize> = (0..stream.columns.len()).collect();
            self.fetch(number, i32::MIN..=i32::MAX, &Ids::from_iter([id]), &columns, |rows| {
                let mut cells = Vec::new();
                for (column, values) in
                    stream.columns.iter().zip(rows.batch.columns()).filter(|(_, values)| values.is_valid(0))
                {
                    cells.push(format!("{} = {:.80}", column.name, array_value_to_string(values, 0)?));
                }
                text = format!("the row of `{}` with {}", stream.name, cells.join(", "));
                Ok(())
            })?;
        }
        Ok(text)
    }
}
