//! Reads many slices as one: in order, with equal updates added up and zeros left out.

use std::ops::Range;

use crate::batch::{Block, Damaged, Record, Slice};
use crate::lanes::Adder;

struct Cursor<'a> {
    /// Its slice's place among the slices.
    number: usize,
    slice: &'a Slice,
    position: usize,
    block: Block<'a>,
}

impl<'a> Cursor<'a> {
    #[inline]
    fn record(&self) -> Record<'a> {
        Record::parse(self.block.raw(self.position))
    }
}

/// The sum of some slices. Each step costs one comparison of keys for each slice.
pub struct Merge<'a> {
    slices: &'a [Slice],
    cursors: Vec<Cursor<'a>>,
    /// Each cursor's key, side by side so that finding the least is a tight loop.
    keys: Vec<u64>,
    /// Room for the places of the cursors that are at the least key.
    tied: Vec<usize>,
    least: Vec<(usize, Record<'a>)>,
    adder: Adder,
}

impl<'a> Merge<'a> {
    pub fn new(slices: &'a [Slice]) -> Self {
        let cursor = |(number, slice): (usize, &'a Slice)| {
            let position = slice.range.start;
            Cursor { number, slice, position, block: slice.batch.block(position) }
        };
        let cursors: Vec<_> =
            slices.iter().enumerate().filter(|(_, slice)| !slice.range.is_empty()).map(cursor).collect();
        let keys = cursors.iter().map(|cursor| cursor.block.key(cursor.position)).collect();
        Self { slices, tied: vec![0; cursors.len()], cursors, keys, least: Vec::new(), adder: Adder::default() }
    }

    /// Shows every update to `visit`. On an error, what was shown is not to be trusted.
    #[inline]
    pub fn for_each(mut self, mut visit: impl FnMut(u64, &'a [u8], &[u8])) -> Result<(), Damaged> {
        while let Some((key, ties)) = self.least_key() {
            if ties == 1 {
                let first = self.tied[0];
                let record = self.cursors[first].record();
                visit(key, record.data, record.difference);
                self.advance(first);
                continue;
            }
            self.find_least_data(ties);
            let difference = self.adder.sum(self.least.iter().map(|(_, record)| record.difference));
            if !difference.is_empty() {
                visit(key, self.least[0].1.data, difference);
            }
            // From the back, since a finished cursor gives its place to the last one.
            while let Some((index, _)) = self.least.pop() {
                self.advance(index);
            }
        }
        self.slices.iter().try_for_each(|slice| slice.batch.check())
    }

    /// Passes over the next key, showing where each slice has it, and its first update there.
    #[inline(always)]
    pub(crate) fn next_key(&mut self, mut visit: impl FnMut(usize, Range<usize>, Record<'a>)) -> Option<u64> {
        let (key, ties) = self.least_key()?;
        // From the back, since a finished cursor gives its place to the last one.
        for tie in (0..ties).rev() {
            let index = self.tied[tie];
            let cursor = &self.cursors[index];
            let (number, first, mut range) = (cursor.number, cursor.record(), cursor.position..cursor.position + 1);
            while self.advance(index) && self.keys[index] == key {
                range.end += 1;
            }
            visit(number, range, first);
        }
        Some(key)
    }

    /// The least key, and how many cursors are at it. They are the first of `tied`. No branch depends on the keys.
    #[inline(always)]
    fn least_key(&mut self) -> Option<(u64, usize)> {
        let (mut least, mut ties) = (*self.keys.first()?, 0);
        for (index, &key) in self.keys.iter().enumerate() {
            (least, ties) = std::hint::select_unpredictable(key < least, (key, 0), (least, ties));
            self.tied[ties] = index;
            ties += usize::from(key == least);
        }
        Some((least, ties))
    }

    #[inline]
    fn find_least_data(&mut self, ties: usize) {
        for &index in &self.tied[..ties] {
            let record = self.cursors[index].record();
            match self.least.first().map(|(_, least)| record.data.cmp(least.data)) {
                Some(std::cmp::Ordering::Greater) => continue,
                Some(std::cmp::Ordering::Less) => self.least.clear(),
                _ => {}
            }
            self.least.push((index, record));
        }
    }

    /// Returns whether the cursor has more.
    #[inline(always)]
    fn advance(&mut self, index: usize) -> bool {
        let cursor = &mut self.cursors[index];
        cursor.block.prefetch_after(cursor.position);
        cursor.position += 1;
        if cursor.position == cursor.slice.range.end {
            self.cursors.swap_remove(index);
            self.keys.swap_remove(index);
            return false;
        }
        if Block::begins_at(cursor.position) {
            cursor.block = cursor.slice.batch.block(cursor.position);
        }
        self.keys[index] = cursor.block.key(cursor.position);
        true
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use xxhash_rust::xxh3::xxh3_64;

    use super::*;
    use crate::{Sorter, lanes};

    #[test]
    fn any_number_of_slices_add_up_as_a_map_does() {
        let dice = |seed: [u64; 3], sides: u64| xxh3_64(seed.map(u64::to_le_bytes).as_flattened()) % sides;
        for count in 0..20 {
            let (mut expected, mut slices) = (BTreeMap::new(), Vec::new());
            for slice in 0..count {
                let mut sorter = Sorter::default();
                for update in 0..dice([count, slice, 0], 400) {
                    let key = u64::MAX - dice([slice, update, 1], 1 + count * count * 9);
                    let (data, sign) =
                        ([dice([slice, update, 2], 5) as u8], dice([slice, update, 3], 2) as i64 * 2 - 1);
                    sorter.push(key, Record { data: &data, difference: &crate::outbox::unit(sign as i8) });
                    *expected.entry((key, data[0])).or_insert(0) += sign;
                }
                slices.extend(sorter.finish(false));
            }
            let mut merged = Vec::new();
            Merge::new(&slices).for_each(|key, data, sum| merged.push(((key, data[0]), lanes::count(sum)))).unwrap();
            assert_eq!(merged, Vec::from_iter(expected.into_iter().filter(|(_, sum)| *sum != 0)));
        }
    }
}
