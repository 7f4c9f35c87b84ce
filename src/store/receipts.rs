//! Proof of what has been written, so that writing it again adds nothing.

use std::collections::VecDeque;

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

/// An idempotency key is remembered for a week, unless this many newer ones come first.
const KEYS_KEPT: usize = 500_000;
const KEY_SECONDS: i64 = 7 * 24 * 3600;

/// What became of a write's rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub accepted: u64,
    pub rejected: u64,
    pub shadowed: u64,
    pub filtered: u64,
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.accepted += other.accepted;
        self.rejected += other.rejected;
        self.shadowed += other.shadowed;
        self.filtered += other.filtered;
    }
}

/// A prefix of an input that has been written: its length and hash.
pub type Prefix = (u64, u128);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Receipt {
    /// Prefixes of a file, under a hash of its stream and its first record.
    File { head: u128, prefixes: Vec<Prefix> },
    /// A request, under a hash of its stream and idempotency key. `time` is in seconds since 1970.
    Key { key: u128, body: u128, time: i64, counts: Counts },
}

#[derive(Default)]
pub struct Receipts {
    files: HashMap<u128, Vec<Prefix>>,
    keys: HashMap<u128, (u128, Counts)>,
    /// The keys with their times, oldest first.
    order: VecDeque<(i64, u128)>,
}

impl Receipts {
    pub fn insert(&mut self, receipt: &Receipt) {
        match *receipt {
            Receipt::File { head, ref prefixes } => self.files.entry(head).or_default().extend(prefixes),
            Receipt::Key { key, body, time, counts } => {
                while let Some((_, old)) = self.take_oldest_key(time) {
                    self.keys.remove(&old);
                }
                self.keys.insert(key, (body, counts));
                self.order.push_back((time, key));
            }
        }
    }

    fn take_oldest_key(&mut self, now: i64) -> Option<(i64, u128)> {
        let full = self.order.len() >= KEYS_KEPT;
        self.order.pop_front_if(|(time, _)| full || *time < now - KEY_SECONDS)
    }

    pub fn prefixes(&self, head: u128) -> &[Prefix] {
        self.files.get(&head).map_or(&[], Vec::as_slice)
    }

    /// The hash of the body that came with a key, and what became of its rows.
    pub fn key(&self, key: u128) -> Option<(u128, Counts)> {
        self.keys.get(&key).copied()
    }

    pub fn all(&self) -> Vec<Receipt> {
        let files = self.files.iter().map(|(&head, prefixes)| Receipt::File { head, prefixes: prefixes.clone() });
        let keys = self
            .order
            .iter()
            .filter_map(|&(time, key)| self.key(key).map(|(body, counts)| Receipt::Key { key, body, time, counts }));
        files.chain(keys).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_forgotten_after_a_week_and_a_file_never() {
        let mut receipts = Receipts::default();
        receipts.insert(&Receipt::File { head: 1, prefixes: vec![(10, 7)] });
        for (key, time) in [(1, 0), (2, 5), (3, KEY_SECONDS + 1)] {
            receipts.insert(&Receipt::Key { key, body: 0, time, counts: Counts::default() });
        }
        assert_eq!([1, 2, 3].map(|key| receipts.key(key).is_some()), [false, true, true]);
        assert_eq!(receipts.prefixes(1), [(10, 7)]);
    }
}
