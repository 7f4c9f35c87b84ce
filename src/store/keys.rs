//! The idempotency keys that are remembered, in about 60 bytes each.
//!
//! Their ages are in the server's running time, so neither an outage nor a wrong clock uses any of it up.

use std::collections::VecDeque;
use std::time::Instant;

use hashbrown::HashTable;

use super::Counts;
use crate::{Error, Result};

/// No key is forgotten before this age: a new one is refused instead.
const PROMISED_SECONDS: i64 = 3600;
/// While there is room, a key is kept to this age.
const LONGEST_SECONDS: i64 = 7 * 24 * 3600;
/// There is room for this many new keys a second, for each GiB of memory.
const RATE: usize = 500;

struct Entry {
    key: u128,
    body: u64,
    time: i64,
    /// One request's rows are fewer than its bytes, which are limited.
    counts: [u32; 4],
}

pub struct Keys {
    room: usize,
    /// Oldest first.
    entries: VecDeque<Entry>,
    /// The number of the oldest entry. Numbers wrap.
    first: u32,
    /// The entries' numbers, by their keys, which are hashes already.
    numbers: HashTable<u32>,
    /// A time, and when it was.
    clock: (i64, Instant),
}

impl Default for Keys {
    fn default() -> Self {
        Self::within(0)
    }
}

impl Keys {
    /// For a process with this budget of memory.
    pub fn within(memory: usize) -> Self {
        let room = ((memory >> 20) * RATE * PROMISED_SECONDS as usize / 1024).min(1 << 31);
        Self { room, entries: VecDeque::new(), first: 0, numbers: HashTable::new(), clock: (0, Instant::now()) }
    }

    /// Seconds, which go on from the newest key's at a start.
    pub fn now(&self) -> i64 {
        self.clock.0 + self.clock.1.elapsed().as_secs() as i64
    }

    /// The time of the oldest key that is remembered.
    pub fn oldest(&self) -> Option<i64> {
        self.entries.front().map(|entry| entry.time)
    }

    /// The hash of the body that came with a key, and what became of its rows. Fails if it is new and has no room.
    pub fn admit(&self, key: u128) -> Result<Option<(u64, Counts)>> {
        let entry = |number: &u32| &self.entries[number.wrapping_sub(self.first) as usize];
        if let Some(found) = self.numbers.find(key as u64, |number| entry(number).key == key).map(entry) {
            let [accepted, rejected, shadowed, filtered] = found.counts.map(u64::from);
            return Ok(Some((found.body, Counts { accepted, rejected, shadowed, filtered })));
        }
        let last_to_go = self.entries.len().checked_sub(self.room).and_then(|over| self.entries.get(over));
        if last_to_go.is_some_and(|entry| self.now() - entry.time <= PROMISED_SECONDS) {
            return Err(Error::Busy(format!(
                "{} Idempotency-Keys have come within an hour, and none may be forgotten yet: try again later, put \
                 more rows in each request, or give the server more --memory",
                self.room
            )));
        }
        Ok(None)
    }

    pub fn insert(&mut self, key: u128, body: u64, time: i64, counts: Counts) {
        if time > self.now() {
            self.clock = (time, Instant::now());
        }
        while let Some(old) = self.take_oldest(time) {
            _ = self.numbers.find_entry(old.key as u64, |&number| number == self.first).map(|found| found.remove());
            self.first = self.first.wrapping_add(1);
        }
        let (first, len) = (self.first, self.entries.len());
        if len == self.entries.capacity() {
            // A ring comes to touch all that it has, so it must not double.
            self.entries.reserve_exact(len / 8 + 1024);
        }
        let Counts { accepted, rejected, shadowed, filtered } = counts;
        let counts = [accepted, rejected, shadowed, filtered].map(|count| count as u32);
        self.entries.push_back(Entry { key, body, time, counts });
        let key_of = |number: &u32| self.entries[number.wrapping_sub(first) as usize].key;
        let place = self.numbers.entry(key as u64, |number| key_of(number) == key, |number| key_of(number) as u64);
        place.insert(first.wrapping_add(len as u32));
    }

    fn take_oldest(&mut self, now: i64) -> Option<Entry> {
        let kept = if self.entries.len() >= self.room { PROMISED_SECONDS } else { LONGEST_SECONDS };
        self.entries.pop_front_if(|entry| now - entry.time > kept)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hashed(key: u64) -> u128 {
        xxhash_rust::xxh3::xxh3_128(&key.to_le_bytes())
    }

    fn add(keys: &mut Keys, key: u64, time: i64) {
        keys.insert(hashed(key), key, time, Counts { accepted: key, ..Counts::default() });
    }

    fn is_known(keys: &Keys, key: u64) -> bool {
        keys.admit(hashed(key)).is_ok_and(|found| found.is_some_and(|found| (found.0, found.1.accepted) == (key, key)))
    }

    #[test]
    fn past_the_rate_a_new_key_is_refused_and_no_young_one_forgotten() {
        let (mut keys, room) = (Keys::within(300 << 20), 527_343);
        for key in 0..room {
            assert!(matches!(keys.admit(hashed(key)), Ok(None)));
            add(&mut keys, key, 0);
        }
        assert!(matches!(keys.admit(hashed(room)), Err(Error::Busy(_))));
        // This one was admitted before the room ran out.
        add(&mut keys, room, 0);
        assert!((0..=room).all(|key| is_known(&keys, key)));

        keys.clock.0 += PROMISED_SECONDS + 1;
        assert!(matches!(keys.admit(hashed(room + 1)), Ok(None)));
        add(&mut keys, room + 1, PROMISED_SECONDS + 1);
        assert_eq!([0, 1, 2, room + 1].map(|key| is_known(&keys, key)), [false, false, true, true]);
    }

    #[test]
    fn with_room_a_key_is_kept_for_a_week() {
        let mut keys = Keys { first: u32::MAX, ..Keys::within(256 << 20) };
        for (key, time) in [(1, 0), (2, 5), (3, LONGEST_SECONDS + 1)] {
            add(&mut keys, key, time);
        }
        assert_eq!([1, 2, 3].map(|key| is_known(&keys, key)), [false, true, true]);
    }
}
