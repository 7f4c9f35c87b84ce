//! Turns parcels into sorted batches, behind differential's `Batcher` trait.

use differential_dataflow::batcher::{Batcher, Extract};
use timely::progress::frontier::{Antichain, AntichainRef};

use crate::Epoch;
use crate::batch::{Builder, Record, Slice};
use crate::lanes::Adder;
use crate::parcel::{Columns, Parcel, Updates};
use crate::trace::Contents;

/// Sorts updates by key and data, and adds up equal ones. Only keys and positions move until the end.
fn sort(parts: &[Columns<'_>], filtered: bool) -> Option<Slice> {
    let mut order: Vec<(u64, u32, u32)> = Vec::with_capacity(parts.iter().map(|part| part.keys.len()).sum());
    for (number, part) in parts.iter().enumerate() {
        order.extend(part.keys.iter().zip(0..).map(|(&key, index)| (key, number as u32, index)));
    }
    order.sort_unstable_by_key(|&(key, ..)| key);

    let mut builder = Builder::in_memory(order.len(), parts.iter().map(|part| part.records.len()).sum(), filtered);
    // Finding every record first lets those cache misses overlap.
    let mut records: Vec<Record<'_>> =
        order.iter().map(|&(_, part, at)| parts[part as usize].record(at as usize)).collect();
    let (mut adder, mut rest) = (Adder::default(), &mut records[..]);
    for same_key in order.chunk_by(|a, b| a.0 == b.0) {
        let (key, records);
        (key, (records, rest)) = (same_key[0].0, rest.split_at_mut(same_key.len()));
        if let [record] = records {
            builder.push(key, *record);
            continue;
        }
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
        self.0.push(key, &[record.data], record.difference);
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
