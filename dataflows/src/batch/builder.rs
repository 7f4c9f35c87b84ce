//! Writes a batch front to back, in memory that does not grow with it beyond its index.

use std::io::{self, Write};

use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::{BLOCK, Batch, EXTENT_BYTES, MAGIC, Record, Slice, filter};

/// Takes updates in order. A failed write is reported by [`Builder::finish`].
pub struct Builder<W> {
    sink: W,
    failure: Option<io::Error>,
    checksums: bool,
    written: u64,
    updates: u64,
    keys: Vec<u64>,
    ends: Vec<u32>,
    records: Vec<u8>,
    head: Vec<u8>,
    /// The keys of the open filter page; `None` for a batch without a filter.
    page: Option<Vec<u64>>,
    block_index: Vec<u8>,
    page_index: Vec<u8>,
}

impl Builder<Vec<u8>> {
    /// For a hot batch of about `updates` updates whose records take `bytes`.
    pub fn in_memory(updates: usize, bytes: usize, filtered: bool) -> Self {
        let sink = Vec::with_capacity(bytes + 15 * updates + 256);
        Self { checksums: false, ..Self::for_run(sink, filtered) }
    }

    /// The hot batch, unless it is empty.
    pub fn seal(self) -> Option<Slice> {
        let mut bytes = self.finish().ok()?;
        if bytes.capacity() > bytes.len() + bytes.len() / 4 {
            bytes = bytes.clone();
        }
        Some(Slice::from(Batch::trusted(None, bytes.into()))).filter(|slice| !slice.range.is_empty())
    }
}

impl<W: Write> Builder<W> {
    /// For a run. Only a `filtered` one can answer [`Slice::locate`].
    pub fn for_run(sink: W, filtered: bool) -> Self {
        Self {
            sink,
            failure: None,
            checksums: true,
            written: 0,
            updates: 0,
            keys: Vec::new(),
            ends: Vec::new(),
            records: Vec::new(),
            head: Vec::new(),
            page: filtered.then(Vec::new),
            block_index: Vec::new(),
            page_index: Vec::new(),
        }
    }

    /// Adds an update that sorts after all earlier ones.
    #[inline]
    pub fn push(&mut self, key: u64, record: Record<'_>) {
        Record::write(&mut self.records, &[record.data], record.difference);
        self.close_update(key);
    }

    /// The same for a record that is encoded already.
    #[inline]
    pub(crate) fn push_encoded(&mut self, key: u64, record: &[u8]) {
        self.records.extend_from_slice(record);
        self.close_update(key);
    }

    #[inline]
    fn close_update(&mut self, key: u64) {
        self.keys.push(key);
        self.ends.push(self.records.len() as u32);
        if self.keys.len() == BLOCK {
            self.close_block();
        }
    }

    fn close_block(&mut self) {
        let (Some(&first), Some(&last)) = (self.keys.first(), self.keys.last()) else { return };
        let (mut head, mut records) = (std::mem::take(&mut self.head), std::mem::take(&mut self.records));
        head.extend(self.keys.iter().flat_map(|key| key.to_le_bytes()));
        head.extend(self.ends.iter().flat_map(|end| end.to_le_bytes()));
        let extent = self.write_extent([&head, &records], first, last);
        self.block_index.extend(extent);
        self.updates += self.keys.len() as u64;
        if let Some(page) = &mut self.page {
            page.extend_from_slice(&self.keys);
            if page.len() >= filter::PAGE_KEYS {
                self.close_page();
            }
        }
        self.keys.clear();
        self.ends.clear();
        head.clear();
        records.clear();
        (self.head, self.records) = (head, records);
    }

    fn close_page(&mut self) {
        let Some(keys) = &mut self.page else { return };
        let (Some(&first), Some(&last)) = (keys.first(), keys.last()) else { return };
        let page = filter::build(keys);
        keys.clear();
        let extent = self.write_extent([&page, &[]], first, last);
        self.page_index.extend(extent);
    }

    fn write_extent(&mut self, parts: [&[u8]; 2], first: u64, last: u64) -> impl Iterator<Item = u8> + use<W> {
        let offset = self.written;
        let mut checksum = 0;
        if self.checksums {
            let mut hasher = Xxh3::new();
            parts.iter().for_each(|part| hasher.update(part));
            checksum = hasher.digest();
        }
        parts.iter().for_each(|part| self.write(part));
        [offset, self.written - offset, first, last, checksum].into_iter().flat_map(u64::to_le_bytes)
    }

    fn write(&mut self, bytes: &[u8]) {
        self.written += bytes.len() as u64;
        if self.failure.is_none() {
            self.failure = self.sink.write_all(bytes).err();
        }
    }

    /// Writes the index and gives the sink back.
    pub fn finish(mut self) -> io::Result<W> {
        self.close_block();
        self.close_page();
        let mut index = std::mem::take(&mut self.block_index);
        index.extend_from_slice(&self.page_index);
        index.extend(self.updates.to_le_bytes());
        index.extend(((self.page_index.len() / EXTENT_BYTES) as u64).to_le_bytes());
        index.extend(xxh3_64(&index).to_le_bytes());
        index.extend(MAGIC.to_le_bytes());
        self.write(&index);
        self.failure.map_or(Ok(self.sink), Err)
    }
}
