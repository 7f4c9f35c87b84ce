//! Turns parcels into sorted batches, behind differential's `Batcher` trait.

use differential_dataflow::batcher::{Batcher, Extract};
use timely::progress::frontier::{Antichain, AntichainRef};

use crate::Epoch;
use crate::batch::{Builder, Record, Slice, prefetch};
use crate::lanes::Adder;
use crate::parcel::{Columns, Parcel, Updates};
use crate::trace::Contents;

/// Records are fetched this many ahead of being copied.
const AHEAD: usize = 24;

/// An update's key and its encoded record.
type Place<'a> = (u64, &'a [u8]);

/// The places of all updates by key. Keys are hashes, so one pass on their high bits leaves little to sort.
fn order_by_key<'a>(parts: &[Columns<'a>]) -> Vec<Place<'a>> {
    let keys = || parts.iter().flat_map(|part| part.keys).copied();
    let (count, least, most) =
        keys().fold((0_usize, u64::MAX, 0), |(n, low, high), key| (n + 1, low.min(key), high.max(key)));
    let bits = count.max(2).ilog2().min(16);
    let shift = (64 - most.saturating_sub(least).leading_zeros()).saturating_sub(bits);
    let bucket = |key: u64| ((key - least) >> shift) as usize;
    let mut ends = vec![0_u32; 1 << bits];
    keys().for_each(|key| ends[bucket(key)] += 1);
    ends.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
    let mut order = vec![Place::default(); count];
    for part in parts {
        for place in part.updates() {
            let end = &mut ends[bucket(place.0)];
            order[*end as usize] = place;
            *end += 1;
        }
    }
    let mut start = 0;
    for end in ends {
        order[start..end as usize].sort_unstable_by_key(|place| place.0);
        start = end as usize;
    }
    order
}

/// Sorts updates by key and data, and adds up equal ones. Only keys and places move until the end.
fn sort(parts: &[Columns<'_>], filtered: bool) -> Option<Slice> {
    let order = order_by_key(parts);
    let mut builder = Builder::in_memory(order.len(), parts.iter().map(|part| part.records.len()).sum(), filtered);
    let (mut adder, mut records, mut unfetched) = (Adder::default(), Vec::new(), order.iter().skip(AHEAD));
    for same_key in order.chunk_by(|a, b| a.0 == b.0) {
        unfetched.by_ref().take(same_key.len()).for_each(|place| prefetch(place.1));
        let key = same_key[0].0;
        if let [place] = same_key {
            builder.push_encoded(key, place.1);
            continue;
        }
        records.clear();
        records.extend(same_key.iter().map(|place| Record::parse(place.1)));
        records.sort_unstable_by_key(|record| record.data);
        for equal in records.chunk_by(|a, b| a.data == b.data) {
            let difference = adder.sum(equal.iter().map(|record| record.difference));
            if !difference.is_empty() {
                builder.push(key, Record { data: equal[0].data, difference });
            }
        }
    }
    builder.seal()
}

/// Collects updates in any order, outside a dataflow, and sorts them into a batch.
#[derive(Default)]
pub struct Sorter(Updates);

impl Sorter {
    /// Adds an update whose difference is not zero.
    pub fn push(&mut self, key: u64, record: Record<'_>) {
        self.0.push(key, [record.data], record.difference);
    }

    /// The batch, unless all cancels. Only a `filtered` one can answer [`Slice::locate`].
    pub fn finish(self, filtered: bool) -> Option<Slice> {
        sort(&[self.0.columns()], filtered)
    }
}

pub(crate) struct ParcelBatcher {
    filtered: bool,
    parcels: Vec<Parcel>,
    retained: Antichain<Epoch>,
}

impl ParcelBatcher {
    pub fn new(filtered: bool) -> Self {
        Self { filtered, parcels: Vec::new(), retained: Antichain::new() }
    }
}

impl Batcher<Parcel> for ParcelBatcher {
    fn insert(&mut self, parcel: &mut Parcel) {
        self.parcels.push(std::mem::take(parcel));
    }
}

impl Extract for ParcelBatcher {
    type Time = Epoch;
    type Output = Contents;

    fn extract<'a>(&'a mut self, upper: AntichainRef<'_, Epoch>) -> (Option<Contents>, AntichainRef<'a, Epoch>) {
        let ready: Vec<_> = self.parcels.extract_if(.., |parcel| !upper.less_equal(&parcel.epoch)).collect();
        self.retained = self.parcels.iter().map(|parcel| parcel.epoch).collect();
        let sorted = |staged: bool| {
            let parts: Vec<_> = ready.iter().filter(|parcel| parcel.staged == staged).map(Parcel::columns).collect();
            (!parts.is_empty()).then(|| sort(&parts, self.filtered)).flatten().into_iter().collect()
        };
        let epoch = ready.iter().map(|parcel| parcel.epoch).max();
        (epoch.map(|epoch| Contents { epoch, live: sorted(false), staged: sorted(true) }), self.retained.borrow())
    }
}
