//! Sorts outgoing updates into parcels by arrangement, view and worker.

use columnar::bytes::stash::Stash;

use crate::batch::Record;
use crate::parcel::{Parcel, Updates};
use crate::plan::{Arrangement, Plan};
use crate::{Epoch, Tally, keys};

/// Parcels stay small enough to be reused by the allocator and to stay in cache.
const PARCEL_BYTES: usize = 128 << 10;

pub(crate) struct Outbox {
    peers: usize,
    open: Vec<Updates>,
    full: Vec<(usize, Updates)>,
    /// How many of the arrangements hold rows.
    keyed: usize,
    /// For each worker, the staged rows sent to it.
    pub staged_rows: Vec<Tally>,
}

/// The difference ±1.
#[inline]
pub(crate) fn unit(sign: i8) -> [u8; 1] {
    [if sign < 0 { 1 } else { 2 }]
}

impl Outbox {
    pub fn new(plan: &Plan, peers: usize) -> Self {
        let (arrangements, keyed) = (plan.arrangements().len(), plan.number(Arrangement::Repeats));
        let open = std::iter::repeat_with(Updates::default).take(2 * arrangements * peers).collect();
        Self { peers, open, full: Vec::new(), keyed, staged_rows: vec![Tally::default(); peers] }
    }

    /// Adds an update whose data is `parts`, joined.
    #[inline(always)]
    pub fn push<const PARTS: usize>(
        &mut self,
        arrangement: usize,
        staged: bool,
        key: u64,
        parts: [&[u8]; PARTS],
        difference: &[u8],
    ) {
        let slot = (2 * arrangement + usize::from(staged)) * self.peers + keys::owner(key, self.peers);
        self.open[slot].push(key, parts, difference);
        if self.open[slot].size() >= PARCEL_BYTES {
            self.close(slot);
        }
    }

    /// Starts the next parcel at the size of the last, which is likely to be needed.
    #[cold]
    fn close(&mut self, slot: usize) {
        let full = std::mem::take(&mut self.open[slot]);
        let (keys, records) = &mut self.open[slot].0;
        let updates = full.0.0.len() + full.0.0.len() / 8;
        keys.reserve(updates);
        records.bounds.reserve(updates);
        records.values.reserve(PARCEL_BYTES + 1024);
        self.finish(slot, full);
    }

    fn finish(&mut self, slot: usize, updates: Updates) {
        let (view, worker) = (slot / self.peers, slot % self.peers);
        if view % 2 == 1 && view / 2 < self.keyed {
            let tally = &mut self.staged_rows[worker];
            updates.columns().updates().for_each(|(key, record)| tally.add(key, Record::parse(record)));
        }
        self.full.push((slot, updates));
    }

    /// Adds a row to a keyed arrangement. Its data is the low half of the key, the stream and `row`.
    #[inline(always)]
    pub fn push_row(&mut self, arrangement: usize, staged: bool, key: u128, stream: usize, row: [&[u8]; 3], sign: i8) {
        let (high, mut prefix) = ((key >> 64) as u64, [stream as u8; keys::PREFIX]);
        prefix[..8].copy_from_slice(&(key as u64).to_be_bytes());
        self.push(arrangement, staged, high, [&prefix[..], row[0], row[1], row[2]], &unit(sign));
    }

    pub fn drain(&mut self, epoch: Epoch) -> impl Iterator<Item = Parcel> {
        let peers = self.peers;
        for slot in 0..self.open.len() {
            let updates = std::mem::take(&mut self.open[slot]);
            if updates.size() > 0 {
                self.finish(slot, updates);
            }
        }
        self.full.drain(..).map(move |(slot, updates)| Parcel {
            epoch,
            arrangement: slot / peers / 2,
            staged: slot / peers % 2 == 1,
            worker: slot % peers,
            updates: Stash::Typed(updates.0),
        })
    }
}
