//! Stored rows by their hashes, as a multiset from which several threads take at once.
//!
//! It is far larger than any cache. So it takes rows in batches, and touches all their slots before it reads any:
//! those loads overlap, where the misses of a library's table would come one after another.

use std::hint::black_box;
use std::ops::BitXor;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use trueup_dataflows::keys::owner;

/// A row's secret hash, and its checksum.
pub type Hash = [u64; 2];

/// What each row takes: a slot with its tag, and a quarter of one that stays free.
pub const ROW_BYTES: usize = (size_of::<Slot>() + 1) * 5 / 4;
/// The slots of so many rows stay in cache until they are searched.
const AT_ONCE: usize = 256;

const FREE: u8 = 0;

fn tag_of(hash: Hash) -> u8 {
    (hash[1] as u8).max(FREE + 1)
}

/// Equal rows.
#[derive(Default)]
#[repr(align(32))]
struct Slot {
    hash: Hash,
    first: u64,
    rows: u32,
    offered: AtomicU32,
}

pub struct Table {
    slots: Vec<Slot>,
    /// A byte of each slot's hash, or [`FREE`]. The search for an absent row seldom reads more.
    tags: Vec<u8>,
    /// Each row that equals an earlier one: its slot, how many came before it, and its id.
    others: Vec<(usize, u32, u64)>,
}

impl Table {
    /// For this many rows at most.
    pub fn new(rows: usize) -> Self {
        let tags = vec![FREE; rows + rows / 4 + 1];
        Self { slots: Vec::from_iter(tags.iter().map(|_| Slot::default())), tags, others: Vec::new() }
    }

    /// The first slot from `place` on that is free or has the tag of `hash`.
    #[inline]
    fn candidate(&self, hash: Hash, place: usize) -> usize {
        let find = |tags| memchr::memchr2(FREE, tag_of(hash), tags);
        find(&self.tags[place..]).map(|ahead| place + ahead).or_else(|| find(&self.tags)).unwrap_or(0)
    }

    /// The first candidate for each hash, with its slot on the way to the cache if it `is_wanted`.
    fn candidates(&self, hashes: impl Iterator<Item = Hash> + Clone, is_wanted: impl Fn(u8) -> bool) -> Vec<usize> {
        let start = |hash: Hash| owner(hash[0], self.tags.len());
        black_box(hashes.clone().map(|hash| self.tags[start(hash)]).fold(0, BitXor::bitxor));
        let places = Vec::from_iter(hashes.map(|hash| self.candidate(hash, start(hash))));
        let touch = |&place: &usize| self.slots[place * usize::from(is_wanted(self.tags[place]))].rows;
        black_box(places.iter().map(touch).fold(0, BitXor::bitxor));
        places
    }

    /// From a candidate on, the slot that has a hash, or else the free one that would.
    #[inline]
    fn find(&self, hash: Hash, mut place: usize) -> usize {
        while self.tags[place] != FREE && self.slots[place].hash != hash {
            place = self.candidate(hash, place + 1);
        }
        place
    }

    /// Adds rows, each as its hash and its id.
    pub fn add(&mut self, rows: &[(Hash, u64)]) {
        for rows in rows.chunks(AT_ONCE) {
            for (&(hash, id), place) in rows.iter().zip(self.candidates(rows.iter().map(|row| row.0), |_| true)) {
                let place = self.find(hash, place);
                self.tags[place] = tag_of(hash);
                let slot = &mut self.slots[place];
                match slot.rows {
                    0 => (slot.hash, slot.first) = (hash, id),
                    earlier => self.others.push((place, earlier, id)),
                }
                slot.rows += 1;
            }
        }
    }

    /// For each hash, whether a stored row with it was left to take.
    pub fn take(&self, hashes: &[Hash]) -> Vec<bool> {
        let mut taken = Vec::with_capacity(hashes.len());
        for hashes in hashes.chunks(AT_ONCE) {
            let places = self.candidates(hashes.iter().copied(), |tag| tag != FREE);
            taken.extend(hashes.iter().zip(places).map(|(&hash, place)| {
                let place = self.find(hash, place);
                let Slot { rows, offered, .. } = &self.slots[place];
                self.tags[place] != FREE && offered.load(Relaxed) < *rows && offered.fetch_add(1, Relaxed) < *rows
            }));
        }
        taken
    }

    /// Of equal rows, those that were added first are taken first.
    pub fn not_taken(&self) -> impl Iterator<Item = (Hash, u64)> {
        let firsts = self.slots.iter().filter(|slot| slot.rows > 0).map(|slot| (slot, 0, slot.first));
        let rows = firsts.chain(self.others.iter().map(|&(place, earlier, id)| (&self.slots[place], earlier, id)));
        rows.filter(|(slot, earlier, _)| slot.offered.load(Relaxed) <= *earlier).map(|(slot, _, id)| (slot.hash, id))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_rows_are_taken_once_each_even_where_slots_wrap_around() {
        let (last, other) = ([u64::MAX, 1], [u64::MAX, 257]);
        let mut table = Table::new(5);
        table.add(&[(last, 10), (other, 11), (last, 12), (last, 13), ([0, 0], 14)]);
        assert_eq!(table.take(&[other, last, [u64::MAX, 3], other, last]), [true, true, false, false, true]);
        let mut left = Vec::from_iter(table.not_taken());
        left.sort_unstable();
        assert_eq!(left, [([0, 0], 14), (last, 13)]);
    }
}
