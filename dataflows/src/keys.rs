//! How rows, marks and groups get their keys, and which worker owns a key.

use std::ops::RangeInclusive;

use xxhash_rust::xxh3::xxh3_64_with_seed;

/// The worker, of `peers`, that owns a key.
#[inline]
pub fn owner(key: u64, peers: usize) -> usize {
    ((u128::from(key) * peers as u128) >> 64) as usize
}

/// The keys that a worker owns.
pub fn owned(worker: usize, peers: usize) -> RangeInclusive<u64> {
    let start = |worker: usize| ((worker as u128) << 64).div_ceil(peers as u128);
    start(worker) as u64..=(start(worker + 1) - 1) as u64
}

/// The bytes with which a row begins. They sort as times do.
#[inline]
pub fn time_bytes(time: i64) -> [u8; 8] {
    (time ^ i64::MIN).to_be_bytes()
}

/// The time with which a row begins.
#[inline]
pub fn time_of(row: &[u8]) -> i64 {
    word(row) as i64 ^ i64::MIN
}

/// In a keyed arrangement, the low half of the key and the stream's number come before each row.
pub(crate) const PREFIX: usize = 9;

/// The stream and the time of a keyed arrangement's update.
#[inline]
pub(crate) fn stream_and_time(data: &[u8]) -> (usize, i64) {
    data.get(PREFIX - 1..).and_then(<[u8]>::split_first).map_or((0, 0), |(&stream, row)| (stream.into(), time_of(row)))
}

/// The big-endian word with which `bytes` begin, or zero.
#[inline]
pub fn word(bytes: &[u8]) -> u64 {
    bytes.first_chunk().map_or(0, |word| u64::from_be_bytes(*word))
}

/// Rows whose ids differ only in these bits have neighbouring marks.
pub const MARK_BITS: u64 = 0xffff;

/// The key of a row's mark, or the row of a mark's key: it is its own inverse.
///
/// Reversing the high bits spreads consecutive stretches of ids over all workers.
#[inline]
pub fn mark(id: u64) -> u64 {
    (id >> 16).reverse_bits() & !MARK_BITS | id & MARK_BITS
}

const WITHIN_FIRST: u64 = 0xffff_ffff;

/// The key of a group whose first `first` bytes are its first grouping column.
#[inline]
pub fn group(seed: u64, group: &[u8], first: usize) -> u64 {
    *groups_with_first(seed, &group[..first]).start() | u64::from(within_first(seed, group))
}

/// The low half of a group's key.
#[inline]
pub(crate) fn within_first(seed: u64, group: &[u8]) -> u32 {
    xxh3_64_with_seed(group, seed) as u32
}

/// The keys of all groups with this first grouping column, and rarely of others.
#[inline]
pub fn groups_with_first(seed: u64, first: &[u8]) -> RangeInclusive<u64> {
    same_first(xxh3_64_with_seed(first, seed))
}

/// The keys of all groups that share their first grouping column with the group at `key`.
#[inline]
pub fn same_first(key: u64) -> RangeInclusive<u64> {
    key & !WITHIN_FIRST..=key | WITHIN_FIRST
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn owned_ranges_tile_the_keys_and_agree_with_owner() {
        for peers in 1..12 {
            let mut next = Some(0);
            for worker in 0..peers {
                let keys = owned(worker, peers);
                assert_eq!(Some(*keys.start()), next);
                assert_eq!((owner(*keys.start(), peers), owner(*keys.end(), peers)), (worker, worker));
                next = keys.end().checked_add(1);
            }
            assert_eq!(next, None);
        }
    }

    #[test]
    fn a_mark_is_its_own_inverse() {
        for id in [0, 1, 65_536, 7 << 52 | 123_456_789, u64::MAX] {
            assert_eq!(mark(mark(id)), id);
        }
    }
}
