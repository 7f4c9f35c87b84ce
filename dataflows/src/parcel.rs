//! The container on every edge of the dataflow: updates for one arrangement of one worker.
//!
//! Senders sort updates into parcels as they make them, so the exchange moves whole parcels: a pointer
//! between threads, and the `columnar` encoding between processes, which is read where it lands.

use columnar::Vecs;
use columnar::bytes::stash::Stash;
use timely::Accountable;
use timely::communication::Push;
use timely::dataflow::channels::pushers::exchange::Distributor;
use timely::dataflow::channels::{ContainerBytes, Message};
use timely::progress::Stamp;

use crate::Epoch;
use crate::batch::Record;

/// Keys, and beside them encoded records.
#[derive(Default)]
pub(crate) struct Updates(pub (Vec<u64>, Vecs<Vec<u8>>));

impl Updates {
    #[inline(always)]
    pub fn push<const PARTS: usize>(&mut self, key: u64, parts: [&[u8]; PARTS], difference: &[u8]) {
        let (keys, records) = &mut self.0;
        Record::write(&mut records.values, parts, difference);
        records.bounds.push(records.values.len() as u64);
        keys.push(key);
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.0.1.values.len()
    }

    pub fn columns(&self) -> Columns<'_> {
        let (keys, records) = &self.0;
        Columns { keys, ends: &records.bounds, records: &records.values }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Columns<'a> {
    pub keys: &'a [u64],
    ends: &'a [u64],
    pub records: &'a [u8],
}

impl<'a> Columns<'a> {
    /// Each key with its encoded record.
    #[inline]
    pub fn updates(self) -> impl Iterator<Item = (u64, &'a [u8])> {
        let mut start = 0;
        let record = move |&end: &u64| &self.records[std::mem::replace(&mut start, end as usize)..end as usize];
        self.keys.iter().copied().zip(self.ends.iter().map(record))
    }
}

#[derive(Clone, Default)]
pub(crate) struct Parcel {
    pub epoch: Epoch,
    pub arrangement: usize,
    pub worker: usize,
    pub staged: bool,
    pub updates: Stash<(Vec<u64>, Vecs<Vec<u8>>), timely::bytes::arc::Bytes>,
}

const HEADER_BYTES: usize = 32;

impl Parcel {
    pub fn columns(&self) -> Columns<'_> {
        let (keys, records) = self.updates.borrow();
        Columns { keys, ends: records.bounds, records: records.values }
    }
}

impl Accountable for Parcel {
    fn record_count(&self) -> i64 {
        self.columns().keys.len() as i64
    }
}

// Timely's trait has no way to fail: a peer of the same version sends only what `into_bytes` wrote.
impl ContainerBytes for Parcel {
    fn from_bytes(mut bytes: timely::bytes::arc::Bytes) -> Self {
        let header = bytes.extract_to(HEADER_BYTES);
        let field = |index: usize| crate::keys::word(&header[8 * index..]);
        Self {
            epoch: field(0),
            arrangement: field(1) as usize,
            worker: field(2) as usize,
            staged: field(3) != 0,
            updates: Stash::try_from_bytes(bytes).expect("a peer sends valid parcels"),
        }
    }

    fn length_in_bytes(&self) -> usize {
        HEADER_BYTES + self.updates.length_in_bytes()
    }

    fn into_bytes<W: std::io::Write>(&self, writer: &mut W) {
        let header = [self.epoch, self.arrangement as u64, self.worker as u64, self.staged.into()];
        writer
            .write_all(header.map(u64::to_be_bytes).as_flattened())
            .and_then(|()| self.updates.write_bytes(writer))
            .expect("timely reserves the length it was told");
    }
}

/// Hands each parcel to the worker that it names.
pub(crate) struct ToItsWorker;

impl Distributor<Parcel> for ToItsWorker {
    fn partition<T: Clone, P: Push<Message<T, Parcel>>>(
        &mut self,
        parcel: &mut Parcel,
        stamp: &Stamp<T>,
        to: &mut [P],
    ) {
        let worker = parcel.worker;
        Message::push_at(parcel, stamp.clone(), &mut to[worker]);
    }

    fn flush<T: Clone, P: Push<Message<T, Parcel>>>(&mut self, _: &Stamp<T>, _: &mut [P]) {}
}
