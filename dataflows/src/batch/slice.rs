//! Parts of batches, and finding keys in them.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use super::{Batch, Block, NO_HINT, Record, filter, gallop, prefetch};

/// A range of the updates of a shared batch.
#[derive(Clone)]
pub struct Slice {
    pub batch: Arc<Batch>,
    pub range: Range<usize>,
}

impl From<Batch> for Slice {
    fn from(batch: Batch) -> Self {
        Self { range: 0..batch.updates, batch: Arc::new(batch) }
    }
}

impl Slice {
    /// The part with keys in `keys`.
    pub fn restrict(&self, keys: &RangeInclusive<u64>) -> Self {
        let clamp = |position: usize| position.clamp(self.range.start, self.range.end);
        let start = self.batch.seek(NO_HINT, |key| key < *keys.start());
        let end = self.batch.seek(start, |key| key <= *keys.end());
        Self { batch: Arc::clone(&self.batch), range: clamp(start)..clamp(end.max(start)) }
    }

    /// The parts of some slices with keys in `keys`, where there are any.
    pub fn restrict_all(slices: &[Self], keys: &RangeInclusive<u64>) -> Vec<Self> {
        slices.iter().map(|slice| slice.restrict(keys)).filter(|slice| !slice.range.is_empty()).collect()
    }

    /// About how many bytes it covers.
    pub fn size(&self) -> usize {
        (self.batch.bytes.len() as u128 * self.range.len() as u128 / self.batch.updates.max(1) as u128) as usize
    }

    /// The key at a position of the batch.
    #[inline]
    pub fn key(&self, position: usize) -> u64 {
        self.batch.block(position).key(position)
    }

    /// The update at a position of the batch.
    #[inline]
    pub fn record(&self, position: usize) -> Record<'_> {
        self.batch.record(position)
    }

    /// Every update in order.
    #[inline]
    pub fn updates(&self) -> impl Iterator<Item = (u64, Record<'_>)> {
        let mut block = Block::default();
        self.range.clone().map(move |position| {
            if position == self.range.start || Block::begins_at(position) {
                block = self.batch.block(position);
            }
            block.prefetch_after(position);
            (block.key(position), Record::parse(block.raw(position)))
        })
    }

    /// Calls `found` with the index and the positions of each of `keys` that is here.
    ///
    /// `keys` ascend, and the batch was built with a filter. An absent key costs one word of the filter.
    pub fn locate(&self, keys: &[u64], mut found: impl FnMut(usize, Range<usize>)) {
        let batch = &*self.batch;
        let (mut next, mut block, mut passed, mut starts) = (0, 0, Vec::new(), Vec::new());
        let (mut page, pages_end) = (batch.blocks(), batch.blocks() + batch.pages);
        while let Some(&least) = keys.get(next) {
            page = gallop(page..pages_end, page, |page| batch.extent_keys(page).1 < least);
            if page == pages_end {
                return;
            }
            let (first, last) = batch.extent_keys(page);
            let start = gallop(next..keys.len(), next, |index| keys[index] < first);
            next = gallop(start..keys.len(), start, |index| keys[index] <= last);
            // Filtering first, without branches on memory, lets the loads overlap.
            filter::Page::new(batch.extent(page), first, last).select(keys, start..next, &mut passed);
            // Likewise for the blocks: each pass fetches what the next will read.
            starts.clear();
            starts.extend(passed.iter().map(|&index| {
                block = gallop(block..batch.blocks() - 1, block, |block| batch.extent_keys(block).1 < keys[index]);
                let guess = batch.guess(block, keys[index]);
                batch.block(guess).prefetch_around(guess);
                guess
            }));
            for (&index, start) in passed.iter().zip(&mut starts) {
                *start = batch.block(*start).find(keys[index], *start);
            }
            for (&index, &start) in passed.iter().zip(&starts) {
                let (key, start) = (keys[index], start.max(self.range.start));
                let end = gallop(start..self.range.end.max(start), start, |position| self.key(position) == key);
                if start < end {
                    prefetch(batch.block(start).raw(start));
                    found(index, start..end);
                }
            }
        }
    }

    /// The last key of the first `updates` or so of some slices together, if they have more.
    pub fn cut(slices: &[Self], updates: usize) -> Option<u64> {
        let total: usize = slices.iter().map(|slice| slice.range.len()).sum();
        // No slice gives more than its share, or than a few.
        let share = |slice: &Self| (slice.range.len() * updates / total).max(updates / slices.len() / 2);
        let ends = slices.iter().filter_map(|slice| Some(slice.key(slice.range.clone().nth(share(slice))?)));
        if total > updates { ends.min() } else { None }
    }
}
