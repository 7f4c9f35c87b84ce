//! Rows of a rollup while they are added up.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use hashbrown::{DefaultHashBuilder, HashSet};
use indexmap::IndexMap;

use crate::cluster::groups::Groups;
use crate::pipeline::{Finisher, OfValues, Rollup};
use crate::{Result, codec};

/// What a row takes beside its key, lanes and extents.
const ROW_BYTES: usize = 128;

/// What to add up, and by what.
pub struct Wanted {
    /// So many of the grouping expressions, from the first.
    pub keys: usize,
    /// Ascending.
    pub lanes: Vec<usize>,
    pub values: Vec<(usize, OfValues)>,
}

/// The answer to one of [`Wanted::values`].
#[derive(Clone, Default, PartialEq)]
pub struct Extent {
    /// The least or the greatest so far, encoded; empty for none.
    value: Vec<u8>,
    pub distinct: i64,
    /// The hashes of the values that `distinct` does not count yet.
    pub seen: HashSet<u128>,
}

#[derive(PartialEq)]
pub struct Total {
    pub lanes: Vec<i128>,
    pub extents: Vec<Extent>,
}

/// An encoded key and its total.
pub type Row<'a> = (&'a [u8], &'a Total);

pub struct Totals {
    wanted: Arc<Wanted>,
    rows: IndexMap<Box<[u8]>, Total, DefaultHashBuilder>,
    key_bytes: usize,
}

impl Extent {
    /// For `Distinct`, the value must not have come before.
    #[inline]
    pub fn add(&mut self, asked: OfValues, value: &[u8]) {
        let replaces = match asked {
            OfValues::Distinct => return self.distinct += 1,
            OfValues::Least => self.value.is_empty() || value < &self.value[..],
            OfValues::Greatest => value > &self.value[..],
        };
        if replaces {
            value.clone_into(&mut self.value);
        }
    }
}

impl Totals {
    pub fn new(wanted: &Arc<Wanted>) -> Self {
        Self { wanted: Arc::clone(wanted), rows: IndexMap::default(), key_bytes: 0 }
    }

    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        self.rows.iter().map(|(key, total)| (&key[..], total))
    }

    pub fn get(&self, key: &[u8]) -> Option<&Total> {
        self.rows.get(key)
    }

    /// Without the values that are seen.
    pub(super) fn bytes(&self) -> usize {
        let Wanted { lanes, values, .. } = &*self.wanted;
        self.key_bytes + self.rows.len() * (ROW_BYTES + 16 * lanes.len() + (size_of::<Extent>() + 16) * values.len())
    }

    /// Of a row, which is added if it is new. Places hold until [`Self::retain`].
    pub fn place(&mut self, key: &[u8]) -> usize {
        self.rows.get_index_of(key).unwrap_or_else(|| {
            let Wanted { lanes, values, .. } = &*self.wanted;
            self.key_bytes += key.len();
            let total = Total { lanes: vec![0; lanes.len()], extents: vec![Extent::default(); values.len()] };
            self.rows.insert_full(key.into(), total).0
        })
    }

    /// `lanes` are all of a group's, up to the last that is not zero.
    pub(super) fn add_lanes(&mut self, place: usize, lanes: &[i128]) {
        for (total, &lane) in self.rows[place].lanes.iter_mut().zip(&self.wanted.lanes) {
            *total = total.wrapping_add(lanes.get(lane).copied().unwrap_or(0));
        }
    }

    pub(super) fn extent(&mut self, place: usize, at: usize) -> &mut Extent {
        &mut self.rows[place].extents[at]
    }

    pub(super) fn retain(&mut self, keep: impl Fn(&[u8]) -> bool) {
        self.rows.retain(|key, _| keep(key));
        self.key_bytes = self.rows.keys().map(|key| key.len()).sum();
    }

    fn extents(&mut self) -> impl Iterator<Item = &mut Extent> {
        self.rows.values_mut().flat_map(|total| &mut total.extents)
    }

    /// Forgets the values that were seen outside `share`, and says how many remain.
    pub(super) fn retain_seen(&mut self, share: &RangeInclusive<u64>) -> usize {
        let remaining = |extent: &mut Extent| {
            extent.seen.retain(|&hash| share.contains(&(hash as u64)));
            extent.seen.shrink_to_fit();
            extent.seen.len()
        };
        self.extents().map(remaining).sum()
    }

    pub(super) fn count_seen(&mut self) {
        self.extents().for_each(|extent| extent.distinct += std::mem::take(&mut extent.seen).len() as i64);
    }
}

impl Wanted {
    /// What `finisher` needs, by the first `keys` grouping expressions.
    pub fn by(keys: usize, finisher: &Finisher) -> Arc<Self> {
        Arc::new(Self { keys, lanes: finisher.lanes.clone(), values: finisher.values.clone() })
    }

    /// `finisher` needs nothing that is not wanted.
    pub fn finish(&self, rollup: &Rollup, finisher: &Finisher, rows: &[Row<'_>]) -> Result<RecordBatch> {
        let mut groups = Groups::new(&[], 0);
        groups.groups.extend(rows.iter().map(|(key, _)| *key));
        let mut arrays = groups.keys(&rollup.key_types, &finisher.keys)?;
        for &(set, asked) in &finisher.values {
            let at = self.values.iter().take_while(|&&wanted| wanted != (set, asked)).count();
            let extents = rows.iter().map(|(_, total)| &total.extents[at]);
            arrays.push(match asked {
                OfValues::Distinct => {
                    Arc::new(Int64Array::from_iter_values(extents.map(|extent| extent.distinct))) as ArrayRef
                }
                _ => codec::read_column(&rollup.sets[set], &mut Vec::from_iter(extents.map(|of| &of.value[..])))?,
            });
        }
        let lane = |lane: &usize| {
            let at = self.lanes.partition_point(|other| other < lane);
            rows.iter().map(|(_, total)| total.lanes[at]).collect()
        };
        finisher.finish(arrays, finisher.lanes.iter().map(lane).collect(), rows.len())
    }
}
