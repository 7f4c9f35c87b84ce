//! A sorted, immutable set of updates in one buffer, the same in memory and in a file.
//!
//! ```text
//! batch   = (block | filter page)* index trailer
//! block   = keys (8 bytes each), ends (4 bytes each), records      128 updates; the last may have fewer
//! record  = length of data (varint), data, difference
//! index   = an extent for each block, then one for each filter page
//! extent  = offset, length, first key, last key, checksum          8 bytes each, little-endian
//! trailer = updates, filter pages, latest time, checksum of the index and of those three, magic
//! ```
//!
//! Updates are ordered by key and then data, and no two share both. A batch that is opened again checks
//! each block when first read. A block that fails reads as empty and marks the batch, so readers must
//! call [`Batch::check`] before they trust what they read.

mod builder;
mod filter;
mod slice;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64;

use crate::lanes;

pub use builder::Builder;
pub use slice::Slice;

const BLOCK: usize = 128;
/// How many keys around a guess are searched first.
const NEAR: usize = 20;
const EXTENT_BYTES: usize = 40;
const TRAILER_BYTES: usize = 40;
const MAGIC: u64 = u64::from_le_bytes(*b"trueup-2");

/// A run that is cut off or fails its checksum.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the run {0} is damaged")]
pub struct Damaged(pub String);

/// An update without its key.
#[derive(Clone, Copy, Debug, Default)]
pub struct Record<'a> {
    pub data: &'a [u8],
    /// Encoded [`lanes`].
    pub difference: &'a [u8],
}

impl<'a> Record<'a> {
    #[inline]
    pub(crate) fn parse(mut bytes: &'a [u8]) -> Self {
        let length = lanes::take_unsigned(&mut bytes).unwrap_or(0) as usize;
        let (data, difference) = bytes.split_at_checked(length).unwrap_or_default();
        Self { data, difference }
    }

    /// Appends the record whose data is `parts`, joined.
    #[inline(always)]
    pub(crate) fn write<const PARTS: usize>(out: &mut Vec<u8>, parts: [&[u8]; PARTS], difference: &[u8]) {
        lanes::put_unsigned(out, parts.iter().map(|part| part.len()).sum::<usize>() as u128);
        for part in parts {
            out.extend_from_slice(part);
        }
        out.extend_from_slice(difference);
    }
}

/// A sorted, immutable set of updates in one buffer, the same in memory and in a file.
pub struct Batch {
    bytes: Bytes,
    name: Option<String>,
    updates: usize,
    index: usize,
    pages: usize,
    /// One flag for each extent; empty when the bytes are trusted.
    verified: Vec<AtomicBool>,
    damaged: AtomicBool,
}

#[inline]
fn word_at(bytes: &[u8], offset: usize) -> u64 {
    bytes.get(offset..).and_then(<[u8]>::first_chunk).map_or(0, |word| u64::from_le_bytes(*word))
}

/// The first position in `range` at which `before` is false. Costs the logarithm of the distance from `hint`.
#[inline]
pub(crate) fn gallop(range: Range<usize>, hint: usize, mut before: impl FnMut(usize) -> bool) -> usize {
    let Range { start: mut low, end: mut high } = range;
    let (mut probe, mut step) = (hint, 1);
    while low < high {
        if !(low..high).contains(&probe) {
            (probe, step) = (low + (high - low) / 2, usize::MAX);
        }
        if before(probe) {
            (low, probe) = (probe + 1, probe.saturating_add(step));
        } else {
            (high, probe) = (probe, probe.checked_sub(step).unwrap_or(usize::MAX));
        }
        step = step.saturating_mul(2);
    }
    low
}

/// No position to start from: [`gallop`] bisects.
const NO_HINT: usize = usize::MAX;

impl Batch {
    /// Opens a run, checking its index now and its blocks as they are read.
    pub fn open(name: String, bytes: Bytes) -> Result<Self, Damaged> {
        let mut batch = Self::trusted(Some(name), bytes);
        let end = batch.bytes.len().saturating_sub(16);
        let whole = word_at(&batch.bytes, end + 8) == MAGIC
            && batch.bytes.get(batch.index..end).is_some_and(|index| xxh3_64(index) == word_at(&batch.bytes, end));
        if !whole {
            return Err(batch.damage());
        }
        batch.verified.resize_with(batch.blocks() + batch.pages, AtomicBool::default);
        Ok(batch)
    }

    /// Takes bytes that a [`Builder`] has just made; `name` is their file's, if they are in one.
    pub fn trusted(name: Option<String>, bytes: Bytes) -> Self {
        let trailer = bytes.len().saturating_sub(TRAILER_BYTES);
        let (updates, pages) = (word_at(&bytes, trailer) as usize, word_at(&bytes, trailer + 8) as usize);
        let extents = updates.div_ceil(BLOCK).saturating_add(pages);
        let index = trailer.saturating_sub(extents.saturating_mul(EXTENT_BYTES));
        Self { bytes, name, updates, index, pages, verified: Vec::new(), damaged: AtomicBool::new(false) }
    }

    /// The name of its file; `None` while it is hot.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// No row in it is later than this. Only a batch with a filter holds rows.
    pub(crate) fn latest(&self) -> i64 {
        word_at(&self.bytes, self.bytes.len().saturating_sub(TRAILER_BYTES) + 16) as i64
    }

    /// Fails if any block read so far was damaged.
    pub fn check(&self) -> Result<(), Damaged> {
        if self.damaged.load(Relaxed) { Err(self.damage()) } else { Ok(()) }
    }

    fn damage(&self) -> Damaged {
        Damaged(self.name.clone().unwrap_or_default())
    }

    fn blocks(&self) -> usize {
        self.updates.div_ceil(BLOCK)
    }

    #[inline]
    fn extent_field(&self, extent: usize, field: usize) -> u64 {
        word_at(&self.bytes, self.index + extent * EXTENT_BYTES + field * 8)
    }

    #[inline]
    fn extent_keys(&self, extent: usize) -> (u64, u64) {
        (self.extent_field(extent, 2), self.extent_field(extent, 3))
    }

    #[inline]
    fn extent(&self, extent: usize) -> &[u8] {
        let (offset, length) = (self.extent_field(extent, 0) as usize, self.extent_field(extent, 1) as usize);
        let bytes = self.bytes.get(offset..offset + length).unwrap_or_default();
        match self.verified.get(extent) {
            Some(verified) if !verified.load(Relaxed) => self.verify(extent, bytes),
            _ => bytes,
        }
    }

    #[cold]
    fn verify<'a>(&self, extent: usize, bytes: &'a [u8]) -> &'a [u8] {
        let whole = xxh3_64(bytes) == self.extent_field(extent, 4);
        (if whole { &self.verified[extent] } else { &self.damaged }).store(true, Relaxed);
        if whole { bytes } else { &[] }
    }

    /// The block that holds `position`.
    #[inline]
    pub(crate) fn block(&self, position: usize) -> Block<'_> {
        let updates = (self.updates - position / BLOCK * BLOCK).min(BLOCK);
        let (keys, rest) = self.extent(position / BLOCK).split_at_checked(8 * updates).unwrap_or_default();
        let (ends, records) = rest.split_at_checked(4 * updates).unwrap_or_default();
        Block { keys: keys.as_chunks().0, ends: ends.as_chunks().0, records }
    }

    #[inline]
    pub(crate) fn record(&self, position: usize) -> Record<'_> {
        Record::parse(self.block(position).raw(position))
    }

    /// Where in a block a key would be if its keys were evenly spread, as hashes nearly are.
    #[inline]
    fn guess(&self, block: usize, key: u64) -> usize {
        let (first, last) = self.extent_keys(block);
        let share = (key.saturating_sub(first) >> 1) as i64 as f32 / ((last - first) >> 1 | 1) as i64 as f32;
        (block * BLOCK + ((share * BLOCK as f32) as u32 as usize).min(BLOCK - 1)).min(self.updates - 1)
    }

    /// The first position whose key is not `before`, looking near the position `hint`.
    #[inline]
    fn seek(&self, hint: usize, before: impl Fn(u64) -> bool) -> usize {
        let block = gallop(0..self.blocks(), hint / BLOCK, |block| before(self.extent_keys(block).1));
        if block == self.blocks() {
            return self.updates;
        }
        block * BLOCK + self.block(block * BLOCK).keys.partition_point(|key| before(u64::from_le_bytes(*key)))
    }
}

/// Up to 128 updates, addressed by their positions in the batch.
#[derive(Clone, Copy, Default)]
pub(crate) struct Block<'a> {
    keys: &'a [[u8; 8]],
    ends: &'a [[u8; 4]],
    records: &'a [u8],
}

impl<'a> Block<'a> {
    #[inline]
    pub fn begins_at(position: usize) -> bool {
        position.is_multiple_of(BLOCK)
    }

    #[inline]
    pub fn key(&self, position: usize) -> u64 {
        self.keys.get(position % BLOCK).map_or(0, |key| u64::from_le_bytes(*key))
    }

    /// The places of the keys around a position, among which a guess seldom misses.
    #[inline]
    fn around(&self, position: usize) -> Range<usize> {
        let start = (position % BLOCK).saturating_sub(NEAR / 2).min(self.keys.len().saturating_sub(NEAR));
        start..self.keys.len().min(start + NEAR)
    }

    #[inline]
    fn prefetch_around(&self, position: usize) {
        prefetch(self.keys[self.around(position)].as_flattened());
        prefetch_line(self.ends.as_ptr().wrapping_add(position % BLOCK).cast());
    }

    /// The first position whose key is not below `key`, which is likely to be near `guess`.
    #[inline]
    fn find(&self, key: u64, guess: usize) -> usize {
        let (near, is_below) = (self.around(guess), |other: &[u8; 8]| u64::from_le_bytes(*other) < key);
        let found = near.start + self.keys[near.clone()].partition_point(is_below);
        let is_sure = (found > near.start || found == 0) && found < near.end;
        guess / BLOCK * BLOCK + if is_sure { found } else { self.keys.partition_point(is_below) }
    }

    /// Starts to fetch what a reader of this position will soon come to.
    #[inline]
    pub fn prefetch_after(&self, position: usize) {
        let next = self.raw(position).as_ptr_range().end;
        [768, 832].into_iter().for_each(|ahead| prefetch_line(next.wrapping_add(ahead)));
    }

    #[inline]
    pub fn raw(&self, position: usize) -> &'a [u8] {
        let end = |index: usize| self.ends.get(index).map_or(0, |end| u32::from_le_bytes(*end) as usize);
        let index = position % BLOCK;
        self.records.get(end(index.wrapping_sub(1))..end(index)).unwrap_or_default()
    }
}

/// Starts to fetch the cache lines of a short record.
#[inline]
pub(crate) fn prefetch(record: &[u8]) {
    for place in [0, record.len() / 2, record.len().saturating_sub(1)] {
        prefetch_line(record.as_ptr().wrapping_add(place));
    }
}

#[inline]
#[allow(unsafe_code, unused_variables)]
fn prefetch_line(place: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch reads nothing and cannot fault, and every x86-64 has it. Unlike a load it does not hold up the
    // instructions behind it, which nearly halves the time of sorting.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(place.cast());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(number: u64) -> u64 {
        xxh3_64(&number.to_le_bytes())
    }

    /// Number n has n % 3 updates.
    fn sample(numbers: u64) -> Vec<u8> {
        let mut updates: Vec<_> = (0..numbers).flat_map(|n| (0..n % 3).map(move |i| (key(n), [i as u8]))).collect();
        updates.sort_unstable();
        let mut bytes = Vec::new();
        let mut builder = Builder::for_run(&mut bytes, true);
        updates.iter().for_each(|(key, data)| builder.push(*key, Record { data, difference: lanes::ONE }));
        builder.finish().unwrap();
        bytes
    }

    #[test]
    fn locate_finds_exactly_the_keys_that_are_there() {
        let slice = Slice::from(Batch::open("run".into(), sample(200_000).into()).unwrap());
        let mut wanted: Vec<_> = (0..300_000).map(|n| (key(n), if n < 200_000 { n % 3 } else { 0 })).collect();
        wanted.sort_unstable();
        let keys: Vec<_> = wanted.iter().map(|(key, _)| *key).collect();
        let mut counts = vec![0; keys.len()];
        slice.locate(&keys, |index, positions| counts[index] += positions.len() as u64);
        assert!(wanted.iter().map(|(_, count)| count).eq(&counts));
    }

    #[test]
    fn any_flipped_or_missing_byte_is_noticed() {
        let whole = sample(300);
        for at in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[at] ^= 0x40;
            let noticed = Batch::open("run".into(), flipped.into()).map(Slice::from).and_then(|slice| {
                slice.locate(&[key(1)], |_, _| {});
                assert_eq!(slice.updates().count(), 300);
                slice.batch.check()
            });
            assert!(noticed.is_err(), "byte {at}");
            assert!(Batch::open("run".into(), whole[..at].to_vec().into()).is_err());
        }
    }

    #[test]
    fn gallop_agrees_with_a_scan_from_any_hint() {
        for (answer, hint) in (3..=20).flat_map(|answer| (0..24).chain([NO_HINT]).map(move |hint| (answer, hint))) {
            assert_eq!(gallop(3..20, hint, |position| position < answer), answer);
        }
    }
}
