//! What it costs to move a parcel of updates between processes, in three encodings.
//!
//!     cargo bench --bench exchange
//!
//! An update is a 64-bit key and a record of opaque bytes. The sender gathers updates and encodes them; the receiver
//! decodes them and visits each. `columnar` is used as in `dataflows/src/parcel.rs`. The other two are given both a
//! vector of rows, which is how timely's users hold updates, and the same flat columns.

use std::hint::black_box;
use std::time::{Duration, Instant};

use abomonation::Abomonation;
use columnar::Vecs;
use columnar::bytes::stash::Stash;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde::Serialize;
use serde::de::DeserializeOwned;
use timely::bytes::arc::{Bytes, BytesMut};

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

const UPDATES: usize = 4096;
const ROUNDS: usize = 500;

type Rows = Vec<(u64, Vec<u8>)>;
/// The keys, where each record ends, and the records.
type Columns = (Vec<u64>, Vec<u64>, Vec<u8>);
type Parcel = Stash<(Vec<u64>, Vecs<Vec<u8>>), Bytes>;

/// A way to hold updates.
trait Form: Serialize + DeserializeOwned + Abomonation {
    fn gather(updates: &Rows) -> Self;
    fn visit(&self) -> u64;
}

impl Form for Rows {
    fn gather(updates: &Rows) -> Self {
        updates.clone()
    }

    fn visit(&self) -> u64 {
        self.iter().fold(0, |sum, (key, record)| digest(sum, *key, record))
    }
}

impl Form for Columns {
    fn gather(updates: &Rows) -> Self {
        let (mut keys, mut ends, mut records) = Self::default();
        for (key, record) in updates {
            records.extend_from_slice(record);
            ends.push(records.len() as u64);
            keys.push(*key);
        }
        (keys, ends, records)
    }

    fn visit(&self) -> u64 {
        visit_columns(&self.0, &self.1, &self.2)
    }
}

fn digest(sum: u64, key: u64, record: &[u8]) -> u64 {
    sum.rotate_left(1) ^ key ^ record.len() as u64 ^ u64::from(record[record.len() - 1])
}

fn visit_columns(keys: &[u64], ends: &[u64], records: &[u8]) -> u64 {
    let spans = [&0].into_iter().chain(ends).zip(ends);
    keys.iter()
        .zip(spans)
        .fold(0, |sum, (key, (start, end))| digest(sum, *key, &records[*start as usize..*end as usize]))
}

struct Encoding {
    name: &'static str,
    send: fn(&Rows, &mut Vec<u8>),
    receive: fn(Vec<u8>) -> u64,
}

fn with_columnar(name: &'static str) -> Encoding {
    let send = |updates: &Rows, wire: &mut Vec<u8>| {
        let (keys, bounds, values) = Columns::gather(updates);
        Parcel::Typed((keys, Vecs { bounds, values })).write_bytes(wire).expect("a vector takes every write");
    };
    let receive = |wire: Vec<u8>| {
        let parcel = Parcel::try_from_bytes(BytesMut::from(wire).freeze()).expect("it was just encoded");
        let (keys, records) = parcel.borrow();
        visit_columns(keys, records.bounds, records.values)
    };
    Encoding { name, send, receive }
}

fn with_bincode<F: Form>(name: &'static str) -> Encoding {
    Encoding {
        name,
        send: |updates, wire| bincode::serialize_into(wire, &F::gather(updates)).expect("a vector takes every write"),
        receive: |wire| bincode::deserialize::<F>(&wire).expect("it was just encoded").visit(),
    }
}

/// The crate is unsound in general (RUSTSEC-2021-0120), which is why only this benchmark has it.
#[allow(unsafe_code)]
fn with_abomonation<F: Form>(name: &'static str) -> Encoding {
    Encoding {
        name,
        // SAFETY: neither form has padding, so every byte that is copied is initialised.
        send: |updates, wire| {
            unsafe { abomonation::encode(&F::gather(updates), wire) }.expect("a vector takes every write")
        },
        receive: |mut wire| {
            assert!(wire.as_ptr().cast::<u64>().is_aligned());
            // SAFETY: `send` wrote these bytes from the same type, in this process. The start is aligned, and in
            // both forms all that needs alignment comes before the records' bytes.
            unsafe { abomonation::decode::<F>(&mut wire) }.expect("it was just encoded").0.visit()
        },
    }
}

fn main() {
    let encodings = [
        with_columnar("columnar"),
        with_bincode::<Rows>("bincode, rows"),
        with_bincode::<Columns>("bincode, columns"),
        with_abomonation::<Rows>("abomonation, rows"),
        with_abomonation::<Columns>("abomonation, columns"),
    ];
    let mut rng = StdRng::seed_from_u64(1);
    for (kind, lengths) in [("marks", 12..24), ("events", 50..130), ("wide events", 400..1200)] {
        let mut update = |_| (rng.random(), (0..rng.random_range(lengths.clone())).map(|_| rng.random()).collect());
        let updates: Rows = (0..UPDATES).map(&mut update).collect();
        println!(
            "{:<32} {:>10} {:>10} {:>10}",
            format!("{kind} of {lengths:?} bytes"),
            "ns to send",
            "to receive",
            "bytes"
        );
        for Encoding { name, send, receive } in &encodings {
            let (mut sending, mut receiving, mut bytes) = (Duration::MAX, Duration::MAX, 0);
            for _ in 0..ROUNDS {
                // Timely too has the room ready.
                let (mut wire, started) = (Vec::with_capacity(bytes), Instant::now());
                send(black_box(&updates), &mut wire);
                let sent = Instant::now();
                bytes = wire.len();
                let digest = receive(black_box(wire));
                (sending, receiving) = (sending.min(sent - started), receiving.min(sent.elapsed()));
                assert_eq!(digest, updates.visit(), "{name} changed the updates");
            }
            let [sending, receiving] = [sending, receiving].map(|time| time.as_nanos() as f64 / UPDATES as f64);
            println!("  {name:<30} {sending:>10.1} {receiving:>10.1} {:>10}", bytes / UPDATES);
        }
    }
}
