//! Bloom filter pages: four bits of one word for each key, and 16 bits a key in all.
//!
//! A key's word rises with the key, so ascending look-ups read a page from front to back.

use std::ops::Range;

/// The keys in a full page.
pub const PAGE_KEYS: usize = 1 << 15;

pub struct Page<'a> {
    words: &'a [[u8; 8]],
    layout: Layout,
}

#[derive(Clone, Copy)]
struct Layout {
    first: u64,
    scale: u64,
}

impl Layout {
    fn new(words: usize, first: u64, last: u64) -> Self {
        let scale = ((words as u128) << 64) / (u128::from(last - first) + 1);
        Self { first, scale: scale.min(u64::MAX.into()) as u64 }
    }

    #[inline]
    fn word(self, key: u64) -> usize {
        ((u128::from(key - self.first) * u128::from(self.scale)) >> 64) as usize
    }
}

#[inline]
fn bits(key: u64) -> u64 {
    1 << (key & 63) | 1 << (key >> 6 & 63) | 1 << (key >> 12 & 63) | 1 << (key >> 18 & 63)
}

/// The page for these ascending keys.
pub fn build(keys: &[u64]) -> Vec<u8> {
    let mut words = vec![0_u64; keys.len().div_ceil(4)];
    if let (Some(&first), Some(&last)) = (keys.first(), keys.last()) {
        let layout = Layout::new(words.len(), first, last);
        keys.iter().for_each(|&key| words[layout.word(key)] |= bits(key));
    }
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

impl<'a> Page<'a> {
    pub fn new(bytes: &'a [u8], first: u64, last: u64) -> Self {
        let words = bytes.as_chunks().0;
        Self { words, layout: Layout::new(words.len(), first, last) }
    }

    /// Sets `passed` to those of `indices` whose keys may be present. The keys lie within the page's.
    pub fn select(&self, keys: &[u64], indices: Range<usize>, passed: &mut Vec<usize>) {
        passed.resize(indices.len(), 0);
        let mut count = 0;
        for (index, &key) in indices.clone().zip(&keys[indices]) {
            let word = self.words.get(self.layout.word(key)).map_or(0, |word| u64::from_le_bytes(*word));
            passed[count] = index;
            count += usize::from(word & bits(key) == bits(key));
        }
        passed.truncate(count);
    }
}
