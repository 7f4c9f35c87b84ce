//! Arrow rows into the dataflow: encoded, and keyed by hashes of their id and session keys.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::TimestampMicrosecondType;
use trueup_dataflows::{Dataflow, Row, Weight};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::Layout;
use super::evaluate::Expressions;
use crate::store::Rows;
use crate::{Result, codec};

/// Rows are encoded this many at a time, so that they are still in cache when they are sent.
const AT_ONCE: usize = 2048;

/// Rows of one stream that come or go.
pub struct Feed {
    pub stream: usize,
    pub weight: Weight,
    pub rows: Rows,
}

/// One worker's buffers.
pub struct Feeder {
    expressions: Expressions,
    rows: codec::Rows,
    key: codec::Rows,
    identities: Vec<u128>,
    session_keys: Vec<u128>,
}

/// The hash of a session's key, from its encoded columns.
#[inline]
pub fn session_key(key: &[u8], seed: u64) -> u128 {
    xxh3_128_with_seed(key, seed)
}

fn pick<'a>(batch: &'a RecordBatch, columns: &[usize]) -> Vec<&'a ArrayRef> {
    columns.iter().map(|&column| batch.column(column)).collect()
}

impl Feeder {
    pub fn new(expressions: Expressions) -> Self {
        let (rows, key, identities, session_keys) = Default::default();
        Self { expressions, rows, key, identities, session_keys }
    }

    pub fn send(&mut self, dataflow: &mut Dataflow, layout: &Layout, seed: u64, feed: &Feed) -> Result<()> {
        let (stream, sessions) = (feed.stream, layout.keys[feed.stream].len());
        for (number, ids) in feed.rows.ids.chunks(AT_ONCE).enumerate() {
            let batch = feed.rows.batch.slice(number * AT_ONCE, ids.len());
            let arranged = if layout.is_arranged(stream) { ids } else { &[] };
            if !arranged.is_empty() {
                self.encode(layout, seed, stream, &batch, ids)?;
            }
            let row = |(row, (&id, bytes))| Row {
                id,
                bytes,
                identity: self.identities.get(row).copied().unwrap_or(0),
                session_keys: &self.session_keys[row * sessions..][..sessions],
            };
            let rows = arranged.iter().zip(self.rows.iter()).enumerate().map(row);
            dataflow.send(stream, feed.weight, rows, |table, sign, sums| {
                self.expressions.count(table, stream, &batch, ids, sign, sums);
            });
        }
        Ok(())
    }

    fn encode(&mut self, layout: &Layout, seed: u64, number: usize, batch: &RecordBatch, ids: &[u64]) -> Result<()> {
        let (stream, keys) = (&layout.pipeline.streams[number], &layout.keys[number]);
        let times = batch.column(stream.time).as_primitive::<TimestampMicrosecondType>().values();
        self.rows.encode(Some(times), &pick(batch, &layout.carried[number]), ids.len())?;

        self.identities.clear();
        if layout.plan.streams[number].is_arranged_by_id() {
            self.key.encode(None, &pick(batch, &stream.id), ids.len())?;
            // Streams share the arrangement by id, so each hashes in its own way.
            let seed = seed.wrapping_add(1 + number as u64);
            self.identities.extend(self.key.iter().map(|id| xxh3_128_with_seed(id, seed)));
        }
        self.session_keys.resize(ids.len() * keys.len(), 0);
        for (session, key) in keys.iter().enumerate() {
            let columns = pick(batch, key);
            self.key.encode(None, &columns, ids.len())?;
            let nullable: Vec<_> = columns.iter().filter(|column| column.null_count() > 0).collect();
            for (row, key) in self.key.iter().enumerate() {
                // A key with a null matches nothing, so its row gets a key to itself.
                self.session_keys[row * keys.len() + session] = match nullable.iter().any(|c| c.is_null(row)) {
                    true => xxh3_128_with_seed(&ids[row].to_le_bytes(), !seed),
                    false => session_key(key, seed),
                };
            }
        }
        Ok(())
    }
}
