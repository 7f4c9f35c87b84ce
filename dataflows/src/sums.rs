//! Adds up contributions to rollups before they are exchanged.
//!
//! A small direct-mapped table absorbs the groups that come again and again, and lets the rest through
//! at the cost of a copy. It never grows, so it stays in cache.

use crate::outbox::Outbox;
use crate::plan::{Arrangement, Plan};
use crate::{keys, lanes};

/// The lanes that one table holds, over all its slots. More would not stay in a core's own cache.
const TABLE_LANES: usize = 1 << 12;

#[derive(Clone, Default)]
struct Slot {
    used: bool,
    key: u64,
    group: Vec<u8>,
}

pub(crate) struct Combiner {
    arrangement: usize,
    staged: bool,
    width: usize,
    slots: Vec<Slot>,
    lanes: Vec<i128>,
    used: Vec<usize>,
    encoded: Vec<u8>,
}

impl Combiner {
    /// One for each rollup.
    pub fn for_plan(plan: &Plan, staged: bool) -> Vec<Self> {
        let combiner = |(rollup, &width): (usize, &usize)| {
            let slots = (TABLE_LANES / width).max(16).next_power_of_two();
            Self {
                arrangement: plan.number(Arrangement::Rollup(rollup)),
                staged,
                width,
                slots: vec![Slot::default(); slots],
                lanes: vec![0; slots * width],
                used: Vec::new(),
                encoded: Vec::new(),
            }
        };
        plan.rollups.iter().enumerate().map(combiner).collect()
    }

    #[inline]
    fn evict(&mut self, index: usize, outbox: &mut Outbox) {
        let (slot, lanes) = (&self.slots[index], &mut self.lanes[index * self.width..][..self.width]);
        self.encoded.clear();
        lanes::encode(lanes, &mut self.encoded);
        if !self.encoded.is_empty() {
            outbox.push(self.arrangement, self.staged, slot.key, &[&slot.group], &self.encoded);
            lanes.fill(0);
        }
    }

    pub fn flush(&mut self, outbox: &mut Outbox) {
        while let Some(index) = self.used.pop() {
            self.evict(index, outbox);
            self.slots[index].used = false;
        }
    }
}

/// Where [`Evaluate`](crate::Evaluate) puts what events add to rollups.
pub struct Sums<'a> {
    pub(crate) seed: u64,
    pub(crate) combiners: &'a mut [Combiner],
    pub(crate) outbox: &'a mut Outbox,
}

impl Sums<'_> {
    /// The lanes of a group, to be added to. Its first `first` bytes are its first grouping column.
    #[inline]
    pub fn lanes(&mut self, rollup: usize, group: &[u8], first: usize) -> &mut [i128] {
        let low = keys::within_first(self.seed, group);
        self.slot(rollup, group, first, low, low)
    }

    /// The count of `record`, which is kept beside the group that is its first `group` bytes.
    #[inline]
    pub fn count(&mut self, rollup: usize, record: &[u8], group: usize, first: usize) -> &mut i128 {
        let (low, place) = (keys::within_first(self.seed, &record[..group]), keys::within_first(self.seed, record));
        &mut self.slot(rollup, record, first, low, place)[0]
    }

    #[inline]
    fn slot(&mut self, rollup: usize, group: &[u8], first: usize, low: u32, place: u32) -> &mut [i128] {
        let combiner = &mut self.combiners[rollup];
        let index = place as usize & (combiner.slots.len() - 1);
        let slot = &combiner.slots[index];
        if !(slot.used && slot.key as u32 == low && slot.group == group) {
            if slot.used {
                combiner.evict(index, self.outbox);
            } else {
                combiner.used.push(index);
            }
            let slot = &mut combiner.slots[index];
            (slot.used, slot.key) =
                (true, keys::groups_with_first(self.seed, &group[..first]).start() | u64::from(low));
            slot.group.clear();
            slot.group.extend_from_slice(group);
        }
        &mut combiner.lanes[index * combiner.width..][..combiner.width]
    }
}
