//! What a switch would change, read from the staged updates.

mod regrouped;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use arrow::array::{Array, ArrayRef, AsArray, Decimal256Array};
use arrow::datatypes::{DataType, Decimal128Type, Int64Type, i256};
use arrow::util::display::array_value_to_string;
use trueup_dataflows::{Arrangement, keys, lanes};

use super::rollup_scan::shown;
use super::snapshot::Reading;
use crate::cluster::{Side, groups};
use crate::pipeline::{ColumnType, Member};
use crate::store::{Ids, Mover, RollupChange, Unmatched};
use crate::{Result, codec};

const MOVERS: usize = 10;

/// One for each measure.
type Figures = Vec<Option<String>>;
/// An encoded value of the first grouping column, and what a switch adds to its lanes.
type Staged = (Vec<u8>, Vec<i128>);

fn text(column: &ArrayRef) -> Option<String> {
    column.is_valid(0).then(|| array_value_to_string(column, 0).ok()).flatten()
}

fn add(total: &mut [i128], more: &[i128]) {
    total.iter_mut().zip(more).for_each(|(total, more)| *total = total.wrapping_add(*more));
}

impl Reading {
    /// The rows whose staged marks add up to `count`.
    fn staged_marks(&self, marks: Arrangement, count: i64) -> Result<Ids> {
        let (mut ids, mut current) = (Ids::new(), (0, 0));
        self.all_marks(marks, Side::Staged, |id, _, change| {
            let before = if current.0 == id { current.1 } else { 0 };
            current = (id, before + change);
            if current.1 == count {
                ids.insert(id);
            } else if before == count {
                ids.remove(id);
            }
        })?;
        Ok(ids)
    }

    /// The followers that lose their root, other than those that are `removed` or become repeats.
    pub fn unmatched(&self, removed: &Ids) -> Result<Vec<Unmatched>> {
        let (leaving, mut unmatched) = (removed | self.staged_marks(Arrangement::Repeats, 1)?, Vec::new());
        for (number, session) in self.core.pipeline.sessions.iter().enumerate() {
            let ids = self.staged_marks(Arrangement::Links(number), -1)? - &leaving;
            for member in &session.members[1..] {
                unmatched.extend(Some(self.sum_followers(&session.name, member, &ids)?).filter(|sums| sums.rows > 0));
            }
        }
        Ok(unmatched)
    }

    fn sum_followers(&self, session: &str, member: &Member, ids: &Ids) -> Result<Unmatched> {
        let stream = &self.core.pipeline.streams[member.stream];
        let scale = |column: usize| match stream.columns[column].kind {
            _ if stream.id.contains(&column) || member.key.contains(&column) => None,
            ColumnType::Int => Some(0),
            ColumnType::Decimal { scale, .. } => Some(scale),
            _ => None,
        };
        let (columns, scales): (Vec<_>, Vec<_>) =
            (0..stream.columns.len()).filter_map(|c| Some((c, scale(c)?))).unzip();
        let (mut totals, mut rows) = (vec![i256::ZERO; columns.len()], 0);
        self.fetch(member.stream, i32::MIN..=i32::MAX, ids, &columns, |found| {
            rows += found.ids.len() as u64;
            for (total, column) in totals.iter_mut().zip(found.batch.columns()) {
                let mut add = |value: i128| *total = total.wrapping_add(i256::from_i128(value));
                match column.as_primitive_opt::<Int64Type>() {
                    Some(ints) => ints.iter().flatten().for_each(|value| add(value.into())),
                    None => column.as_primitive::<Decimal128Type>().iter().flatten().for_each(add),
                }
            }
            Ok(())
        })?;
        let sum = |((&column, scale), total): ((&usize, i8), i256)| {
            let total = Decimal256Array::from(vec![total]).with_data_type(DataType::Decimal256(76, scale));
            (stream.columns[column].name.clone(), total.value_as_string(0))
        };
        let sums = columns.iter().zip(scales).zip(totals).map(sum).collect();
        Ok(Unmatched { session: session.to_owned(), stream: stream.name.clone(), rows, sums })
    }

    pub fn rollup_changes(&self) -> Result<Vec<RollupChange>> {
        (0..self.core.pipeline.rollups.len()).map(|rollup| self.rollup_change(rollup)).collect()
    }

    /// The live lanes within some keys, added up over the groups that begin with `first`.
    fn live_total(&self, rollup: usize, keys: RangeInclusive<u64>, first: &[u8]) -> Result<Vec<i128>> {
        let (shown, mut total) = (shown(self, rollup)?, vec![0; self.core.pipeline.rollups[rollup].lanes]);
        self.snapshot.view.for_each_page(self.number(Arrangement::Rollup(rollup)), Side::Live, keys, |page| {
            page.for_each_unmerged(|group, difference| {
                if (first.is_empty() || group.starts_with(first)) && shown(group) {
                    lanes::add(&mut total, difference);
                }
            })
        })?;
        Ok(total)
    }

    /// Shows each value of the first grouping column with its staged lanes.
    fn staged_by_first(&self, rollup: usize, mut visit: impl FnMut(&[u8], &[i128])) -> Result<()> {
        let (declared, shown) = (&self.core.pipeline.rollups[rollup], shown(self, rollup)?);
        if declared.is_regrouped() {
            return self.regrouped_by_first(rollup, visit);
        }
        // The values whose hashes are alike; nearly always one.
        let (mut alike, mut end) = (BTreeMap::<Vec<u8>, Vec<i128>>::new(), 0);
        self.snapshot.view.for_each_page(
            self.number(Arrangement::Rollup(rollup)),
            Side::Staged,
            0..=u64::MAX,
            |page| {
                page.for_each(|key, group, difference| {
                    if key > end {
                        std::mem::take(&mut alike).iter().for_each(|(first, lanes)| visit(first, lanes));
                        end = *keys::same_first(key).end();
                    }
                    let first = groups::first(&declared.key_types, group);
                    match alike.get_mut(first) {
                        _ if !shown(group) => {}
                        Some(total) => lanes::add(total, difference),
                        None => _ = alike.insert(first.to_vec(), lanes::decode(difference).collect()),
                    }
                })
            },
        )?;
        alike.iter().for_each(|(first, lanes)| visit(first, lanes));
        Ok(())
    }

    /// The values of the first grouping column that move most, with their staged lanes; and those of all.
    fn movers(&self, rollup: usize) -> Result<(Vec<Staged>, Vec<i128>)> {
        let declared = &self.core.pipeline.rollups[rollup];
        let (mut change, mut movement) = (vec![0; declared.lanes], vec![0.0; declared.lanes + declared.sets.len()]);
        self.staged_by_first(rollup, |_, lanes| {
            add(&mut change, lanes);
            movement.iter_mut().zip(lanes).for_each(|(total, lane)| *total += lane.unsigned_abs() as f64);
        })?;
        // Measures differ in unit, so a value moves by the sum of its shares in the movement of each.
        let mut movers: Vec<(f64, Vec<u8>, Vec<i128>)> = Vec::new();
        self.staged_by_first(rollup, |first, lanes| {
            let score: f64 =
                lanes.iter().zip(&movement).map(|(lane, total)| lane.unsigned_abs() as f64 / total.max(1.0)).sum();
            let place = movers.partition_point(|(other, value, _)| (*other, first) > (score, &value[..]));
            if score > 0.0 && place < MOVERS && !first.is_empty() {
                movers.insert(place, (score, first.to_vec(), lanes.to_vec()));
                movers.truncate(MOVERS);
            }
        })?;
        Ok((movers.into_iter().map(|(_, first, lanes)| (first, lanes)).collect(), change))
    }

    /// The `measures` of each of `movers`, and last of the whole rollup, before and after.
    fn summed_figures(
        &self,
        rollup: usize,
        measures: &[usize],
        movers: &[Staged],
        change: &[i128],
    ) -> Result<Vec<[Figures; 2]>> {
        let declared = &self.core.pipeline.rollups[rollup];
        let finishers: Vec<_> = measures.iter().map(|&column| declared.totals(&[column])).collect();
        let figures = |lanes: &[i128]| -> Figures {
            let figure = |finisher: &crate::pipeline::Finisher| {
                let batch =
                    finisher.finish(Vec::new(), finisher.lanes.iter().map(|&lane| vec![lanes[lane]]).collect(), 1);
                text(batch.ok()?.column(0))
            };
            finishers.iter().map(figure).collect()
        };
        let before_and_after = |mut lanes: Vec<i128>, change: &[i128]| {
            let before = figures(&lanes);
            add(&mut lanes, change);
            [before, figures(&lanes)]
        };
        let mover = |(first, change): &Staged| {
            let total = self.live_total(rollup, keys::groups_with_first(self.core.seed, first), first)?;
            Ok(before_and_after(total, change))
        };

        let (threads, mut total) = (self.core.budget.threads, vec![0; declared.lanes]);
        let share = |part| {
            let reading = self.clone();
            move || reading.live_total(rollup, keys::owned(part, threads), &[])
        };
        self.core.ordered().collect((0..threads).map(share))?.iter().for_each(|lanes| add(&mut total, lanes));
        movers.iter().map(mover).chain([Ok(before_and_after(total, change))]).collect()
    }

    fn rollup_change(&self, rollup: usize) -> Result<RollupChange> {
        let declared = &self.core.pipeline.rollups[rollup];
        let (measures, (movers, change)) = (declared.measures(), self.movers(rollup)?);
        let firsts: Vec<&[u8]> = movers.iter().map(|(first, _)| &first[..]).collect();
        let mut figures = match declared.is_regrouped() {
            true => self.regrouped_figures(rollup, &measures, &firsts)?,
            false => self.summed_figures(rollup, &measures, &movers, &change)?,
        };
        let [before, after] = figures.pop().unwrap_or_default();
        let mover = |(first, [before, after]): (&[u8], [Figures; 2])| {
            Ok(Mover { value: text(&codec::read_column(&declared.key_types[0], &mut [first])?), before, after })
        };
        let name = |column: usize| declared.schema.field(column).name().clone();
        Ok(RollupChange {
            rollup: declared.name.clone(),
            measures: measures.into_iter().map(name).collect(),
            before,
            after,
            by: declared.key_of_column.iter().position(|key| *key == Some(0)).map(name).unwrap_or_default(),
            movers: firsts.into_iter().zip(figures).map(mover).collect::<Result<_>>()?,
        })
    }
}
