//! Proof that a worker holds the staged rows that were sent to it.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::batch::{Record, Slice};
use crate::lanes;

/// A count and an order-independent checksum of updates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub rows: i64,
    pub checksum: u64,
}

impl Tally {
    /// Of a worker's staged rows, to hold against what all workers [sent](crate::Dataflow::staged_sent) to it.
    pub fn of<'a>(slices: impl IntoIterator<Item = &'a Slice>) -> Self {
        let mut tally = Self::default();
        for slice in slices {
            slice.updates().for_each(|(key, record)| tally.add(key, record));
        }
        tally
    }

    #[inline]
    pub(crate) fn add(&mut self, key: u64, record: Record<'_>) {
        let count = lanes::count(record.difference);
        self.rows += count;
        self.checksum = self.checksum.wrapping_add(xxh3_64_with_seed(record.data, key).wrapping_mul(count as u64));
    }
}

impl std::iter::Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(tallies: I) -> Self {
        let add = |a: Self, b: Self| Self { rows: a.rows + b.rows, checksum: a.checksum.wrapping_add(b.checksum) };
        tallies.fold(Self::default(), add)
    }
}
