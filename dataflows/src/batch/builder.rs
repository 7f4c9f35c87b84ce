//! Writes a batch front to back. For a run, memory does not grow with it beyond its index.

use std::io::{self, Write};

use xxhash_rust::xxh3::xxh3_64;

use super::{BLOCK, Batch, EXTENT_BYTES, MAGIC, Record, Slice, filter};
use crate::keys;

/// A run goes to its sink in multiples of this size.
const PIECE_BYTES: usize = 64 << 10;
/// The keys and ends of a full block.
const HEAD_BYTES: usize = 12 * BLOCK;

/// Takes updates in order. A failed write is reported by [`Builder::finish`].
#[derive(Default)]
pub struct Builder<'a> {
    /// `None` for a hot batch.
    sink: Option<&'a mut dyn Write>,
    failure: Option<io::Error>,
    /// What has not gone to the sink, after `written` bytes that have.
    bytes: Vec<u8>,
    written: usize,
    /// Where the open extent starts in `bytes`.
    start: usize,
    updates: usize,
    keys: Vec<u64>,
    ends: Vec<u32>,
    /// The keys of the open filter page; `None` for a batch without a filter.
    page: Option<Vec<u64>>,
    latest: Option<i64>,
    block_index: Vec<u8>,
    page_index: Vec<u8>,
}

impl<'a> Builder<'a> {
    /// For a hot batch of about `updates` updates whose records take `bytes`.
    pub fn in_memory(updates: usize, bytes: usize, filtered: bool) -> Self {
        Self {
            bytes: Vec::with_capacity(bytes + 15 * updates + HEAD_BYTES),
            page: filtered.then(Vec::new),
            ..Self::default()
        }
    }

    /// For a run. Only a `filtered` one can answer [`Slice::locate`].
    pub fn for_run(sink: &'a mut dyn Write, filtered: bool) -> Self {
        Self { sink: Some(sink), page: filtered.then(Vec::new), ..Self::default() }
    }

    /// Adds an update that sorts after all earlier ones.
    #[inline]
    pub fn push(&mut self, key: u64, record: Record<'_>) {
        self.open_update();
        Record::write(&mut self.bytes, [record.data], record.difference);
        self.close_update(key);
    }

    /// The same for a record that is encoded already.
    #[inline]
    pub(crate) fn push_encoded(&mut self, key: u64, record: &[u8]) {
        self.open_update();
        self.bytes.extend_from_slice(record);
        self.close_update(key);
    }

    /// A block begins with room for its keys and ends, so that records are written where they stay.
    #[inline]
    fn open_update(&mut self) {
        if self.keys.is_empty() {
            self.bytes.resize(self.start + HEAD_BYTES, 0);
        }
    }

    #[inline]
    fn close_update(&mut self, key: u64) {
        self.keys.push(key);
        self.ends.push((self.bytes.len() - self.start - HEAD_BYTES) as u32);
        if self.keys.len() == BLOCK {
            self.close_block();
        }
    }

    fn close_block(&mut self) {
        let (Some(&first), Some(&last)) = (self.keys.first(), self.keys.last()) else { return };
        if self.page.is_some() {
            let (records, starts) = (&self.bytes[self.start + HEAD_BYTES..], [0].iter().chain(&self.ends));
            let time = |(&start, _)| keys::stream_and_time(Record::parse(&records[start as usize..]).data).1;
            self.latest = Some(starts.zip(&self.keys).map(time).fold(self.latest.unwrap_or(i64::MIN), i64::max));
        }
        let (keys, ends) = self.bytes[self.start..].split_at_mut(8 * self.keys.len());
        keys.as_chunks_mut().0.iter_mut().zip(&self.keys).for_each(|(bytes, key)| *bytes = key.to_le_bytes());
        ends.as_chunks_mut().0.iter_mut().zip(&self.ends).for_each(|(bytes, end)| *bytes = end.to_le_bytes());
        self.bytes.drain(self.start + 12 * self.keys.len()..self.start + HEAD_BYTES);
        let extent = self.close_extent(first, last);
        self.block_index.extend(extent);
        self.updates += self.keys.len();
        if let Some(page) = &mut self.page {
            page.extend_from_slice(&self.keys);
            if page.len() >= filter::PAGE_KEYS {
                self.close_page();
            }
        }
        self.keys.clear();
        self.ends.clear();
    }

    fn close_page(&mut self) {
        let Some(keys) = &mut self.page else { return };
        let (Some(&first), Some(&last)) = (keys.first(), keys.last()) else { return };
        self.bytes.extend(filter::build(keys));
        keys.clear();
        let extent = self.close_extent(first, last);
        self.page_index.extend(extent);
    }

    fn close_extent(&mut self, first: u64, last: u64) -> impl Iterator<Item = u8> + use<> {
        let bytes = &self.bytes[self.start..];
        let extent = [(self.written + self.start) as u64, bytes.len() as u64, first, last, xxh3_64(bytes)];
        self.write(self.bytes.len() / PIECE_BYTES * PIECE_BYTES);
        self.start = self.bytes.len();
        extent.into_iter().flat_map(u64::to_le_bytes)
    }

    /// Gives the sink, if there is one, the first `length` bytes.
    fn write(&mut self, length: usize) {
        let Some(sink) = self.sink.as_mut().filter(|_| length > 0) else { return };
        self.failure = self.failure.take().or_else(|| sink.write_all(&self.bytes[..length]).err());
        self.bytes.drain(..length);
        self.written += length;
    }

    fn close(&mut self) {
        self.close_block();
        self.close_page();
        let pages = self.page_index.len() / EXTENT_BYTES;
        let trailer = [self.updates as u64, pages as u64, self.latest.unwrap_or(i64::MIN) as u64];
        self.bytes.extend_from_slice(&self.block_index);
        self.bytes.extend_from_slice(&self.page_index);
        self.bytes.extend(trailer.into_iter().flat_map(u64::to_le_bytes));
        self.bytes.extend([xxh3_64(&self.bytes[self.start..]), MAGIC].into_iter().flat_map(u64::to_le_bytes));
    }

    /// Ends a run.
    pub fn finish(mut self) -> io::Result<()> {
        self.close();
        self.write(self.bytes.len());
        self.failure.map_or(Ok(()), Err)
    }

    /// Ends a hot batch, and gives it unless it is empty.
    pub fn seal(mut self) -> Option<Slice> {
        self.close();
        let has_room = self.bytes.capacity() > self.bytes.len() + self.bytes.len() / 4;
        let bytes = if has_room { self.bytes.clone() } else { self.bytes };
        Some(Slice::from(Batch::trusted(None, bytes.into()))).filter(|slice| !slice.range.is_empty())
    }
}
