//! A rollup's rows for the groups that a step touched, or that a change of a dimension moved.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use trueup_dataflows::{Arrangement, Slice};

use super::{Change, KEYS_AT_ONCE, Piece, TableRows};
use crate::cluster::Side;
use crate::cluster::groups::Groups;
use crate::engine::regroup::{Firsts, Regrouping, Row, Totals, Updates, Wanted};
use crate::engine::rollup_scan::shown;
use crate::engine::snapshot::Reading;
use crate::pipeline::{Finisher, Joins, Rollup};
use crate::{Error, Result};

/// When a step touches more values of the first grouping column, the whole rollup is read instead.
const MOST_FIRSTS: usize = 4096;
/// So few groups may have very many values, and are read one by one where they lie. More are fetched together.
const FEW_KEYS: usize = 256;

/// The rows of groups. A group whose row cannot be computed is left out, as it will be when it goes, so that the
/// rest of the feed goes on.
fn leniently<G>(rollup: &Rollup, groups: &[G], finish: &impl Fn(&[G]) -> Result<RecordBatch>) -> Result<TableRows> {
    let batch = match finish(groups) {
        Err(Error::Query(_)) if groups.len() > 1 => {
            let halves = groups.chunks(groups.len().div_ceil(2)).map(|half| Ok(leniently(rollup, half, finish)?.batch));
            concat_batches(&rollup.schema, &halves.collect::<Result<Vec<_>>>()?)?
        }
        Err(Error::Query(_)) => RecordBatch::new_empty(rollup.schema.clone()),
        other => other?,
    };
    Ok(TableRows { batch, ids: Vec::new() })
}

fn all_columns(rollup: &Rollup) -> Finisher {
    rollup.finisher(&Vec::from_iter(0..rollup.schema.fields().len()))
}

impl Change {
    pub(super) fn of_groups(&self, number: usize, [before, after]: [Option<Slice>; 2]) -> Result<Piece> {
        let rollup = &self.after.core.pipeline.rollups[number];
        let (finisher, shown) = (all_columns(rollup), shown(&self.after, number)?);
        let sides = [&before, &after].map(|groups| {
            let updates = groups.iter().flat_map(Slice::updates).map(|(_, record)| (record.data, record.difference));
            updates.filter(|(group, _)| shown(group)).collect::<Vec<_>>()
        });
        let finish = |updates: &[(&[u8], &[u8])]| {
            let mut groups = Groups::new(&finisher.lanes, updates.len());
            updates.iter().for_each(|(group, lanes)| groups.push(group, lanes));
            finisher.finish(groups.keys(&rollup.key_types, &finisher.keys)?, groups.lanes, updates.len())
        };
        let is_touched = sides.iter().any(|updates| !updates.is_empty());
        let [gone, came] = sides.map(|mut updates| {
            // Without `group by` there is a row even for no events.
            if rollup.key_types.is_empty() && is_touched && updates.is_empty() {
                updates.push((&[], &[]));
            }
            leniently(rollup, &updates, &finish)
        });
        Ok(Piece { gone: gone?, came: came? })
    }

    pub(super) fn of_sets(&self, number: usize, keys: &[u64]) -> Result<Vec<Piece>> {
        let in_place = || Updates::Within(Side::Live, keys.iter().map(|&key| key..=key).collect());
        let updates = match keys.len() {
            ..=FEW_KEYS => [in_place(), in_place()],
            _ => self.at_keys(Arrangement::Rollup(number), keys)?.map(Updates::Read),
        };
        let mut pieces = Vec::new();
        self.of_regrouped(number, updates, None, |piece| {
            pieces.push(piece);
            Ok(())
        })?;
        Ok(pieces)
    }

    /// A row of a rollup that joins is made of groups that the step did not touch too, so all are read that share a
    /// value of the first grouping column with one that it did. When a dimension has changed, all are.
    pub(super) fn of_joined(
        &self,
        number: usize,
        joins: &Joins,
        mut take: impl FnMut(Piece) -> Result<()>,
    ) -> Result<()> {
        let is_alike = |before: &Reading| {
            let mut dimensions = joins.look_ups.iter().map(|look_up| look_up.dimension);
            dimensions.all(|dimension| before.changed_epoch(dimension) == self.after.changed_epoch(dimension))
        };
        let firsts = if self.before.as_ref().is_some_and(is_alike) { self.touched_firsts(number)? } else { None };
        let shares = match &firsts {
            Some(firsts) if firsts.is_empty() => return Ok(()),
            Some(firsts) => vec![self.after.keys_of_firsts(number, firsts)?],
            None => self.after.shares(number).into_iter().map(|keys| vec![keys]).collect(),
        };
        shares.into_iter().try_for_each(|ranges: Vec<RangeInclusive<u64>>| {
            let updates = [ranges.clone(), ranges].map(|ranges| Updates::Within(Side::Live, ranges));
            self.of_regrouped(number, updates, firsts.clone(), &mut take)
        })
    }

    /// `None` stands for all.
    fn touched_firsts(&self, number: usize) -> Result<Option<Firsts>> {
        let (after, mut firsts) = (&self.after, Firsts::new());
        if after.core.pipeline.rollups[number].key_types.is_empty() {
            let (arrangement, mut added) = (after.number(Arrangement::Rollup(number)), 0);
            after.snapshot.view.for_each_page(arrangement, Side::Added, 0..=u64::MAX, |page| {
                added += page.capacity();
                Ok(())
            })?;
            return Ok((added == 0).then_some(firsts));
        }
        let wanted = Arc::new(Wanted { keys: 1, lanes: Vec::new(), values: Vec::new() });
        let added = vec![(after.clone(), Updates::Within(Side::Added, vec![0..=u64::MAX]))];
        for tables in Regrouping::new(number, added, wanted, None) {
            firsts.extend(tables?.iter().flat_map(Totals::rows).map(|(first, _)| first.to_vec()).take(MOST_FIRSTS + 1));
            if firsts.len() > MOST_FIRSTS {
                return Ok(None);
            }
        }
        Ok(Some(firsts))
    }

    fn of_regrouped(
        &self,
        number: usize,
        [before, after]: [Updates; 2],
        firsts: Option<Firsts>,
        mut take: impl FnMut(Piece) -> Result<()>,
    ) -> Result<()> {
        let rollup = &self.after.core.pipeline.rollups[number];
        let finisher = all_columns(rollup);
        let wanted = Wanted::by(rollup.key_types.len(), &finisher);
        let inputs = self.before.clone().zip(Some(before)).into_iter().chain([(self.after.clone(), after)]);
        let finish = |rows: &[Row<'_>]| wanted.finish(rollup, &finisher, rows);
        for tables in Regrouping::new(number, inputs.collect(), Arc::clone(&wanted), firsts) {
            let mut tables = tables?.into_iter().rev();
            let [after, before] = [(); 2].map(|()| tables.next().unwrap_or_else(|| Totals::new(&wanted)));
            let new = after.rows().filter(|(key, _)| before.get(key).is_none());
            let changed = before.rows().filter(|&(key, total)| after.get(key) != Some(total)).chain(new);
            for keys in Vec::from_iter(changed.map(|(key, _)| key)).chunks(KEYS_AT_ONCE) {
                let [gone, came] = [&before, &after].map(|table| {
                    let rows = keys.iter().filter_map(|&key| Some((key, table.get(key)?)));
                    leniently(rollup, &Vec::from_iter(rows), &finish)
                });
                take(Piece { gone: gone?, came: came? })?;
            }
        }
        Ok(())
    }
}
