//! Rows of a rollup while they are added up.

use std::hash::BuildHasher;
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use hashbrown::{DefaultHashBuilder, HashSet, HashTable};

use crate::cluster::groups::Groups;
use crate::pipeline::{Finisher, OfValues, Rollup};
use crate::{Result, codec};

/// About what an extent's value takes.
const VALUE_BYTES: usize = 16;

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

#[derive(Clone, Copy, PartialEq)]
pub struct Total<'a> {
    pub lanes: &'a [i128],
    pub extents: &'a [Extent],
}

/// An encoded key and its total.
pub type Row<'a> = (&'a [u8], Total<'a>);

/// The rows lie one after the other in a few vectors: the more of them fit, the fewer passes a read takes.
pub struct Totals {
    wanted: Arc<Wanted>,
    keys: Vec<u8>,
    /// Row *n*'s key lies between entries *n* and *n* + 1.
    bounds: Vec<usize>,
    lanes: Vec<i128>,
    extents: Vec<Extent>,
    places: HashTable<u32>,
    hasher: DefaultHashBuilder,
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
        Self {
            wanted: Arc::clone(wanted),
            keys: Vec::new(),
            bounds: vec![0],
            lanes: Vec::new(),
            extents: Vec::new(),
            places: HashTable::new(),
            hasher: DefaultHashBuilder::default(),
        }
    }

    fn key(&self, place: usize) -> &[u8] {
        &self.keys[self.bounds[place]..self.bounds[place + 1]]
    }

    fn total(&self, place: usize) -> Total<'_> {
        let (lanes, values) = (self.wanted.lanes.len(), self.wanted.values.len());
        Total { lanes: &self.lanes[place * lanes..][..lanes], extents: &self.extents[place * values..][..values] }
    }

    fn find(&self, hash: u64, key: &[u8]) -> Option<usize> {
        self.places.find(hash, |&place| self.key(place as usize) == key).map(|&place| place as usize)
    }

    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        (0..self.places.len()).map(|place| (self.key(place), self.total(place)))
    }

    pub fn get(&self, key: &[u8]) -> Option<Total<'_>> {
        self.find(self.hasher.hash_one(key), key).map(|place| self.total(place))
    }

    /// Without the values that are seen.
    pub(super) fn bytes(&self) -> usize {
        let extents = self.extents.len() * (size_of::<Extent>() + VALUE_BYTES);
        let index = size_of_val(&self.bounds[..]) + self.places.allocation_size();
        self.keys.len() + size_of_val(&self.lanes[..]) + extents + index
    }

    /// Of a row, which is added if it is new. Places hold until [`Self::retain`].
    pub fn place(&mut self, key: &[u8]) -> usize {
        let hash = self.hasher.hash_one(key);
        self.find(hash, key).unwrap_or_else(|| {
            let Self { wanted, keys, bounds, lanes, extents, places, hasher } = self;
            keys.extend_from_slice(key);
            bounds.push(keys.len());
            lanes.resize(lanes.len() + wanted.lanes.len(), 0);
            extents.resize_with(extents.len() + wanted.values.len(), Extent::default);
            let rehash = |&place: &u32| hasher.hash_one(&keys[bounds[place as usize]..bounds[place as usize + 1]]);
            *places.insert_unique(hash, places.len() as u32, rehash).get() as usize
        })
    }

    /// `lanes` are all of a group's, up to the last that is not zero.
    pub(super) fn add_lanes(&mut self, place: usize, lanes: &[i128]) {
        for (total, &lane) in self.lanes[place * self.wanted.lanes.len()..].iter_mut().zip(&self.wanted.lanes) {
            *total = total.wrapping_add(lanes.get(lane).copied().unwrap_or(0));
        }
    }

    pub(super) fn extent(&mut self, place: usize, at: usize) -> &mut Extent {
        &mut self.extents[place * self.wanted.values.len() + at]
    }

    pub(super) fn retain(&mut self, keep: impl Fn(&[u8]) -> bool) {
        let empty = Self::new(&self.wanted);
        let mut all = std::mem::replace(self, empty);
        for old in 0..all.places.len() {
            if keep(all.key(old)) {
                let (place, lanes) = (self.place(all.key(old)), all.total(old).lanes);
                self.lanes[place * lanes.len()..].copy_from_slice(lanes);
                (0..all.wanted.values.len()).for_each(|at| std::mem::swap(self.extent(place, at), all.extent(old, at)));
            }
        }
    }

    /// Forgets the values that were seen outside `share`, and says how many remain.
    pub(super) fn retain_seen(&mut self, share: &RangeInclusive<u64>) -> usize {
        let remaining = |extent: &mut Extent| {
            extent.seen.retain(|&hash| share.contains(&(hash as u64)));
            extent.seen.shrink_to_fit();
            extent.seen.len()
        };
        self.extents.iter_mut().map(remaining).sum()
    }

    pub(super) fn count_seen(&mut self) {
        self.extents.iter_mut().for_each(|extent| extent.distinct += std::mem::take(&mut extent.seen).len() as i64);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_keep_their_totals_when_the_table_grows_and_when_others_are_put_off() {
        let mut table =
            Totals::new(&Arc::new(Wanted { keys: 1, lanes: vec![0, 2], values: vec![(0, OfValues::Least)] }));
        for number in (0..1000).chain(0..1000) {
            let place = table.place(number.to_string().as_bytes());
            table.add_lanes(place, &[1, 7, number]);
            table.extent(place, 0).distinct += number as i64;
        }
        table.retain(|key| key.ends_with(b"7"));
        assert_eq!((table.rows().count(), table.get(b"8").is_none()), (100, true));
        for number in (7..1000).step_by(10) {
            let total = table.get(number.to_string().as_bytes()).unwrap();
            assert_eq!((total.lanes, total.extents[0].distinct), (&[2, 2 * number][..], 2 * number as i64));
        }
    }
}
