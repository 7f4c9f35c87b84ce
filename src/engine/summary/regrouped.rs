//! What a switch would change in a rollup that has sets or joins.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::{Figures, text};
use crate::Result;
use crate::cluster::Side;
use crate::engine::regroup::{Firsts, Regrouping, Totals, Updates, Wanted};
use crate::engine::snapshot::Reading;
use crate::pipeline::{Finisher, OfValues};

impl Reading {
    /// Shows each value of the first grouping column with its staged lanes, and then with the number of values that
    /// move in each set.
    pub(super) fn regrouped_by_first(&self, rollup: usize, mut visit: impl FnMut(&[u8], &[i128])) -> Result<()> {
        let declared = &self.core.pipeline.rollups[rollup];
        let wanted = Wanted {
            keys: declared.key_types.len().min(1),
            lanes: Vec::from_iter(0..declared.lanes),
            values: (0..declared.sets.len()).map(|set| (set, OfValues::Distinct)).collect(),
        };
        let staged = vec![(self.clone(), Updates::Within(Side::Staged, vec![0..=u64::MAX]))];
        for tables in Regrouping::new(rollup, staged, Arc::new(wanted), None) {
            for (first, total) in tables?.iter().flat_map(Totals::rows) {
                let moved = total.extents.iter().map(|extent| i128::from(extent.distinct));
                visit(first, &Vec::from_iter(total.lanes.iter().copied().chain(moved)));
            }
        }
        Ok(())
    }

    /// The `measures` of each of `firsts`, and last of the whole rollup, before and after.
    pub(super) fn regrouped_figures(
        &self,
        rollup: usize,
        measures: &[usize],
        firsts: &[&[u8]],
    ) -> Result<Vec<[Figures; 2]>> {
        let declared = &self.core.pipeline.rollups[rollup];
        let finishers: Vec<Finisher> = measures.iter().map(|&column| declared.totals(&[column])).collect();
        let figures = |keys: &[&[u8]], ranges: Vec<RangeInclusive<u64>>, only: Option<Firsts>| {
            let wanted = Wanted::by(only.is_some().into(), &declared.totals(measures));
            let inputs =
                [Side::Live, Side::Corrected].map(|side| (self.clone(), Updates::Within(side, ranges.clone())));
            // The rows are so few that they come in one share.
            let tables = Regrouping::new(rollup, inputs.into(), Arc::clone(&wanted), only).next().transpose()?;
            let mut tables = tables.unwrap_or_default();
            tables.iter_mut().for_each(|table| keys.iter().for_each(|key| _ = table.place(key)));
            let of = |key: &[u8], side: usize| -> Figures {
                let figure = |finisher| {
                    text(wanted.finish(declared, finisher, &[(key, tables.get(side)?.get(key)?)]).ok()?.column(0))
                };
                finishers.iter().map(figure).collect()
            };
            Ok::<Vec<_>, crate::Error>(keys.iter().map(|key| [of(key, 0), of(key, 1)]).collect())
        };
        let only: Firsts = firsts.iter().map(|first| first.to_vec()).collect();
        let mut all = match firsts {
            [] => Vec::new(),
            _ => figures(firsts, self.keys_of_firsts(rollup, &only)?, Some(only))?,
        };
        all.extend(figures(&[&[]], vec![0..=u64::MAX], None)?);
        Ok(all)
    }
}
