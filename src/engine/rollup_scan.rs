//! Reads a rollup from its arrangement: hot batches and runs, added together.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::util::display::array_value_to_string;
use datafusion::scalar::ScalarValue;
use trueup_dataflows::{Arrangement, keys};

use super::regroup::{Firsts, Regrouping, Totals, Updates, Wanted};
use super::retention;
use super::rollup_sums::{Summed, sum_page};
use super::snapshot::Reading;
use super::stream_scan::chained;
use crate::cluster::Side;
use crate::cluster::groups::{self, Groups};
use crate::pipeline::Finisher;
use crate::query::{Batches, Part};
use crate::store::Ids;
use crate::{Error, Result, codec};

/// A full scan has a part for about this many updates.
const PART_UPDATES: u64 = 256 << 10;
const BATCH_ROWS: usize = 8192;

/// Tells the groups that readers see from failures and expired ones.
pub fn shown(reading: &Reading, rollup: usize) -> Result<impl Fn(&[u8]) -> bool + Send + use<>> {
    let declared = &reading.core.pipeline.rollups[rollup];
    let (kinds, line) =
        (declared.stored_types.clone(), retention::rollup_line(&reading.core, &reading.snapshot.catalog, rollup)?);
    Ok(move |group: &[u8]| {
        !group.starts_with(groups::FAILED) && line.as_ref().is_none_or(|line| !groups::is_expired(&kinds, line, group))
    })
}

impl Reading {
    pub fn rollup_parts(&self, rollup: usize, columns: &[usize], first: Option<&[ScalarValue]>) -> Vec<Part> {
        let finisher = Arc::new(self.core.pipeline.rollups[rollup].finisher(columns));
        if let Some(firsts) = first.and_then(|values| self.firsts(rollup, values)) {
            let reading = self.clone();
            return vec![Arc::new(move || {
                reading.read(rollup, &finisher, reading.keys_of_firsts(rollup, &firsts)?, Some(&firsts))
            })];
        }
        let part = |keys: RangeInclusive<u64>| {
            let (reading, finisher) = (self.clone(), Arc::clone(&finisher));
            Arc::new(move || reading.read(rollup, &finisher, vec![keys.clone()], None)) as Part
        };
        self.shares(rollup).into_iter().map(part).collect()
    }

    /// Ranges that together are all keys, and each of which has all the groups that its rows are made of.
    pub fn shares(&self, rollup: usize) -> Vec<RangeInclusive<u64>> {
        let (declared, number) = (&self.core.pipeline.rollups[rollup], self.number(Arrangement::Rollup(rollup)));
        let updates: u64 = self.snapshot.view.reports.iter().map(|report| report.updates[number]).sum();
        let is_stored_first =
            declared.joins.as_ref().is_none_or(|joins| joins.path.as_ref().is_some_and(Vec::is_empty));
        let splits = is_stored_first && !declared.key_types.is_empty();
        let parts = if splits { updates.div_ceil(PART_UPDATES).max(1) as usize } else { 1 };
        let owned = (0..parts).map(|part| keys::owned(part, parts));
        if declared.joins.is_none() {
            return owned.collect();
        }
        let starts: Vec<u64> = owned.map(|keys| *keys::same_first(*keys.start()).start()).collect();
        let ends = starts[1..].iter().map(|next| next - 1).chain([u64::MAX]);
        starts.iter().zip(ends).map(|(&start, end)| start..=end).collect()
    }

    /// Encodes values of the first grouping column, unless they are of another type.
    fn firsts(&self, rollup: usize, values: &[ScalarValue]) -> Option<Firsts> {
        let kind = self.core.pipeline.rollups[rollup].key_types.first()?;
        let column =
            ScalarValue::iter_to_array(values.iter().cloned()).ok().filter(|column| column.data_type() == kind)?;
        Some(codec::Rows::of(&[column]).ok()?.iter().map(<[u8]>::to_vec).collect())
    }

    /// The keys to read for these values of the first grouping column.
    pub fn keys_of_firsts(&self, rollup: usize, firsts: &Firsts) -> Result<Vec<RangeInclusive<u64>>> {
        let (declared, everything) = (&self.core.pipeline.rollups[rollup], || Ok(vec![0..=u64::MAX]));
        let range = |first: &[u8]| keys::groups_with_first(self.core.seed, first);
        let mut ranges: Vec<_> = match declared.joins.as_ref().map(|joins| joins.path.as_deref()) {
            None | Some(Some([])) => firsts.iter().map(|first| range(first)).collect(),
            Some(None) => return everything(),
            Some(Some(path)) => {
                let mut encoded: Vec<&[u8]> = firsts.iter().map(Vec::as_slice).collect();
                let mut values = codec::read_column(&declared.key_types[0], &mut encoded)?;
                // Every unknown key has a null attribute.
                if values.null_count() > 0 {
                    return everything();
                }
                for &(dimension, column) in path {
                    let (current, key) = (self.current(dimension)?, self.core.pipeline.dimensions[dimension].key());
                    let places = current.among(column, &values)?;
                    values = current.columns(&key[..1], places.into_iter().map(Some))?.remove(0);
                }
                codec::Rows::of(&[values])?.iter().map(range).collect()
            }
        };
        ranges.sort_unstable_by_key(|keys| *keys.start());
        ranges.dedup();
        Ok(ranges)
    }

    fn read(
        &self,
        rollup: usize,
        finisher: &Arc<Finisher>,
        ranges: Vec<RangeInclusive<u64>>,
        firsts: Option<&Firsts>,
    ) -> Result<Batches> {
        self.check_no_failures(rollup)?;
        let (pipeline, finisher) = (Arc::clone(&self.core.pipeline), Arc::clone(finisher));
        if !pipeline.rollups[rollup].is_regrouped() {
            return self.read_groups(rollup, finisher, ranges);
        }
        let wanted = Wanted::by(pipeline.rollups[rollup].key_types.len(), &finisher);
        let inputs = vec![(self.clone(), Updates::Within(Side::Live, ranges))];
        let shares = Regrouping::new(rollup, inputs, Arc::clone(&wanted), firsts.cloned()).strict();
        let finish = move |tables: Result<Vec<Totals>>| {
            let tables = tables?;
            let rows = Vec::from_iter(tables.iter().flat_map(Totals::rows));
            let batches = rows.chunks(BATCH_ROWS).map(|rows| wanted.finish(&pipeline.rollups[rollup], &finisher, rows));
            Ok(Box::new(Vec::from_iter(batches).into_iter()) as Batches)
        };
        Ok(Box::new(chained(shares, finish)))
    }

    fn read_groups(
        &self,
        rollup: usize,
        finisher: Arc<Finisher>,
        mut ranges: Vec<RangeInclusive<u64>>,
    ) -> Result<Batches> {
        let (reading, shown) = (self.clone(), shown(self, rollup)?);
        let number = self.number(Arrangement::Rollup(rollup));
        // Without `group by` there is a row even for no events.
        let mut owes_row = self.core.pipeline.rollups[rollup].key_types.is_empty();
        let mut sums = self.is_for_sums && !owes_row && !finisher.has_having();
        let mut next = move || -> Result<Option<RecordBatch>> {
            while let Some(keys) = ranges.last_mut() {
                let Some(page) = reading.snapshot.view.next_page(number, Side::Live, keys)? else {
                    ranges.pop();
                    continue;
                };
                if sums {
                    let kinds = &reading.core.pipeline.rollups[rollup].key_types;
                    let Summed { batch, was_worthwhile } =
                        sum_page(&page, kinds, &finisher, &shown, reading.core.seed)?;
                    sums = was_worthwhile;
                    match batch {
                        Some(batch) if batch.num_rows() == 0 => continue,
                        Some(batch) => return Ok(Some(batch)),
                        None => {}
                    }
                }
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
