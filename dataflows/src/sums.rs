//! Adds up contributions to rollups before they are exchanged.
//!
//! A small direct-mapped table absorbs the groups that come again and again, and lets the rest through
//! at the cost of a copy. It never grows, so it stays in cache. While it absorbs hardly any, it is passed by.

use crate::outbox::Outbox;
use crate::plan::{Arrangement, Plan};
use crate::{keys, lanes};

/// The lanes that one table holds, over all its slots. More would not stay in a core's own cache.
const TABLE_LANES: usize = 1 << 12;

/// The table is judged each time that it has evicted this many groups.
const TRIAL_EVICTIONS: usize = 2048;
/// If it has absorbed fewer contributions than this meanwhile, that many are sent past it.
const LEAST_ABSORBED: usize = TRIAL_EVICTIONS / 4;
const PASSED_BY: usize = 32 * TRIAL_EVICTIONS;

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
    /// The lanes of a contribution that passes the table by.
    passing: Vec<i128>,
    encoded: Vec<u8>,
    absorbed: usize,
    evicted: usize,
    still_to_pass: usize,
}

/// Sends lanes to a view of an arrangement, and leaves them zero.
#[inline(always)]
fn send(outbox: &mut Outbox, to: (usize, bool), key: u64, group: &[u8], lanes: &mut [i128], encoded: &mut Vec<u8>) {
    encoded.clear();
    lanes::encode(lanes, encoded);
    if !encoded.is_empty() {
        outbox.push(to.0, to.1, key, [group], encoded);
        lanes.fill(0);
    }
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
                passing: vec![0; width],
                encoded: Vec::new(),
                absorbed: 0,
                evicted: 0,
                still_to_pass: 0,
            }
        };
        plan.rollups.iter().enumerate().map(combiner).collect()
    }

    #[inline]
    fn evict(&mut self, index: usize, outbox: &mut Outbox) {
        let (slot, lanes) = (&self.slots[index], &mut self.lanes[index * self.width..][..self.width]);
        send(outbox, (self.arrangement, self.staged), slot.key, &slot.group, lanes, &mut self.encoded);
    }

    fn replace(&mut self, index: usize, key: u64, group: &[u8], outbox: &mut Outbox) {
        if self.slots[index].used {
            self.evict(index, outbox);
            self.evicted += 1;
        } else {
            self.used.push(index);
        }
        let slot = &mut self.slots[index];
        (slot.used, slot.key) = (true, key);
        slot.group.clear();
        slot.group.extend_from_slice(group);
        if self.evicted == TRIAL_EVICTIONS {
            self.still_to_pass = if self.absorbed < LEAST_ABSORBED { PASSED_BY } else { 0 };
            (self.absorbed, self.evicted) = (0, 0);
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
    /// Lets `add` add to the lanes of a group, whose first `first` bytes are its first grouping column.
    #[inline(always)]
    pub fn add(&mut self, rollup: usize, group: &[u8], first: usize, add: impl FnOnce(&mut [i128])) {
        let low = keys::within_first(self.seed, group);
        self.add_at(rollup, group, first, low, low, add);
    }

    /// Adds to the count of `record`, which is kept beside the group that is its first `group` bytes.
    #[inline]
    pub fn count(&mut self, rollup: usize, record: &[u8], group: usize, first: usize, count: i128) {
        let (low, place) = (keys::within_first(self.seed, &record[..group]), keys::within_first(self.seed, record));
        self.add_at(rollup, record, first, low, place, |lanes| lanes[0] += count);
    }

    #[inline(always)]
    fn add_at(
        &mut self,
        rollup: usize,
        group: &[u8],
        first: usize,
        low: u32,
        place: u32,
        add: impl FnOnce(&mut [i128]),
    ) {
        let combiner = &mut self.combiners[rollup];
        let key = || keys::groups_with_first(self.seed, &group[..first]).start() | u64::from(low);
        if combiner.still_to_pass > 0 {
            combiner.still_to_pass -= 1;
            let Combiner { arrangement, staged, passing, encoded, .. } = combiner;
            add(passing);
            return send(self.outbox, (*arrangement, *staged), key(), group, passing, encoded);
        }
        let index = place as usize & (combiner.slots.len() - 1);
        let slot = &combiner.slots[index];
        if slot.used && slot.key as u32 == low && slot.group == group {
            combiner.absorbed += 1;
        } else {
            combiner.replace(index, key(), group, self.outbox);
        }
        add(&mut combiner.lanes[index * combiner.width..][..combiner.width]);
    }
}
