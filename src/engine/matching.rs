//! Tells which offered rows a stored day has already, and which of its rows were not offered.
//!
//! It is a hash join of the two, as multisets, on two 64-bit hashes of all their values. A day too large for the
//! budget is split by that hash: the first share is joined as the rows come, and the others wait on disk.

use std::fs::File;
use std::hint::black_box;
use std::io::{BufReader, BufWriter, Read, Seek, Write};
use std::ops::BitXor;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use parking_lot::Mutex;
use trueup_dataflows::keys::owner;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::core::Core;
use super::pieces::row_checksum;
use crate::Result;
use crate::error::local_fault;
use crate::parallel::both;
use crate::spool::Spool;
use crate::store::{Day, Ids, Rows, fingerprints};

/// A row's secret hash, its checksum, and its id.
type Entry = [u64; 3];

/// An entry, its counter, and its part of the directory.
const ENTRY_BYTES: usize = 32;

/// One share of the stored rows.
struct Table {
    entries: Vec<Entry>,
    /// Where each range of hashes starts in `entries`.
    directory: Vec<u32>,
    /// At the first of equal rows, how many such rows were offered.
    offered: Vec<AtomicU32>,
}

impl Table {
    fn new(mut entries: Vec<Entry>) -> Self {
        sort_on_two_threads(&mut entries, |entry| entry[0]);
        entries.chunk_by_mut(|a, b| a[0] == b[0]).filter(|alike| alike.len() > 1).for_each(<[Entry]>::sort_unstable);
        let ranges = entries.len() / 2 + 1;
        let mut directory = vec![0_u32; ranges + 1];
        entries.iter().for_each(|entry| directory[owner(entry[0], ranges) + 1] += 1);
        (1..=ranges).for_each(|range| directory[range] += directory[range - 1]);
        Self { offered: entries.iter().map(|_| AtomicU32::new(0)).collect(), entries, directory }
    }

    /// For each hash, whether a stored row with it was left to take.
    fn take(&self, hashes: &[[u64; 2]]) -> Vec<bool> {
        // Each pass makes independent loads, so their cache misses overlap.
        let range = |hash: &[u64; 2]| {
            let range = owner(hash[0], self.directory.len() - 1);
            self.directory[range] as usize..self.directory[range + 1] as usize
        };
        let ranges: Vec<_> = hashes.iter().map(range).collect();
        let start_of =
            |range: &std::ops::Range<usize>| self.entries.get(range.start).map_or(0, |entry| entry[0] ^ entry[2]);
        black_box(ranges.iter().map(start_of).fold(0, BitXor::bitxor));
        let first = |(hash, range): (&[u64; 2], std::ops::Range<usize>)| {
            range.start + self.entries[range].partition_point(|entry| [entry[0], entry[1]] < *hash)
        };
        let firsts: Vec<usize> = hashes.iter().zip(ranges).map(first).collect();
        let take = |(hash, first): (&[u64; 2], usize)| {
            let is_same = |place: usize| self.entries.get(place).is_some_and(|entry| entry[..2] == *hash);
            is_same(first) && is_same(first + self.offered[first].fetch_add(1, Relaxed) as usize)
        };
        hashes.iter().zip(firsts).map(take).collect()
    }

    fn remove_not_taken(self, removed: &mut Removed) {
        let (mut ids, mut first) = (Vec::new(), 0);
        for equal in self.entries.chunk_by(|a, b| a[..2] == b[..2]) {
            for &[_, checksum, id] in equal.iter().skip(self.offered[first].load(Relaxed) as usize) {
                removed.checksum = removed.checksum.wrapping_add(checksum);
                ids.push(id);
            }
            first += equal.len();
        }
        sort_on_two_threads(&mut ids, |id| *id);
        let mut some = Ids::new();
        for stretch in ids.chunk_by(|a, b| a + 1 == *b) {
            some.insert_range(stretch[0]..stretch[0] + stretch.len() as u64);
        }
        removed.ids |= some;
    }
}

fn sort_on_two_threads<T: Send>(items: &mut [T], key: impl Fn(&T) -> u64 + Copy + Send) {
    if !items.is_empty() {
        let (low, _, high) = items.select_nth_unstable_by_key(items.len() / 2, key);
        both(move || low.sort_unstable_by_key(key), || high.sort_unstable_by_key(key));
    }
}

/// The share of the rows that a hash belongs to. Its high bits are for the directory.
fn share_of(hash: u64, shares: usize) -> usize {
    owner(hash << 32, shares)
}

/// The stored rows that were not offered.
#[derive(Default)]
pub struct Removed {
    pub ids: Ids,
    pub checksum: u64,
}

/// Offered rows that the day did not have, with the checksum of all that were offered.
pub struct Compared {
    pub new: RecordBatch,
    pub checksum: u64,
}

pub struct Matching {
    seed: u64,
    table: Table,
    /// The entries of each share but the first.
    stored: Vec<File>,
    /// The offered rows of those shares, by share and stream.
    waiting: Mutex<Spool<(usize, usize)>>,
}

/// The hashes of a stream's rows, and their checksum.
fn hashes(seed: u64, stream: usize, batch: &RecordBatch) -> Result<(Vec<[u64; 2]>, u64)> {
    let (mut hashes, mut checksum) = (Vec::with_capacity(batch.num_rows()), 0_u64);
    fingerprints(batch, |row| {
        let hash = [xxh3_64_with_seed(row, seed.wrapping_add(stream as u64)), row_checksum(row)];
        hashes.push(hash);
        checksum = checksum.wrapping_add(hash[1]);
    })?;
    Ok((hashes, checksum))
}

impl Matching {
    /// Reads the rows that these days of streams show.
    pub fn new(core: &Core, days: &[(usize, Arc<Day>)]) -> Result<Self> {
        let rows = days.iter().map(|(_, day)| day.rows() as usize).sum::<usize>();
        let shares = (rows * ENTRY_BYTES).div_ceil(core.budget.matching_bytes.min(u32::MAX as usize)).max(1);
        let files = (1..shares).map(|_| tempfile::tempfile_in(&core.scratch).map(BufWriter::new));
        let mut files: Vec<_> = files.collect::<Result<_, _>>().map_err(local_fault)?;
        let (seed, mut entries) = (core.seed, Vec::with_capacity(rows / shares + rows / shares / 64));
        for &(stream, ref day) in days {
            let hash = move |Rows { ids, batch }| Ok((hashes(seed, stream, &batch)?.0, ids));
            core.read_day(stream, day, &day.ids(), hash, |(hashes, ids)| {
                for ([high, low], id) in hashes.into_iter().zip(ids) {
                    match share_of(high, shares).checked_sub(1) {
                        None => entries.push([high, low, id]),
                        Some(file) => {
                            files[file].write_all(bytemuck::bytes_of(&[high, low, id])).map_err(local_fault)?
                        }
                    }
                }
                Ok(())
            })?;
        }
        let stored = files.into_iter().map(|file| file.into_inner().map_err(|error| error.into_error()));
        let stored = stored.collect::<Result<_, _>>().map_err(local_fault)?;
        Ok(Self { seed, table: Table::new(entries), stored, waiting: Spool::new(&core.scratch)?.into() })
    }

    /// Compares rows with the day. Those of the waiting shares come out of [`Matching::finish`] if they are new.
    pub fn offer(&self, stream: usize, batch: &RecordBatch) -> Result<Compared> {
        let (mut hashes, checksum) = hashes(self.seed, stream, batch)?;
        let (shares, mut batch) = (self.stored.len() + 1, batch.clone());
        if shares > 1 {
            let of =
                |share| BooleanArray::from_iter(hashes.iter().map(|hash| Some(share_of(hash[0], shares) == share)));
            for share in 1..shares {
                let rows = filter_record_batch(&batch, &of(share))?;
                self.waiting.lock().push((share, stream), rows)?;
            }
            batch = filter_record_batch(&batch, &of(0))?;
            hashes.retain(|hash| share_of(hash[0], shares) == 0);
        }
        Ok(Compared { new: new_rows(&self.table, &batch, &hashes)?, checksum })
    }

    /// Compares the waiting rows, giving the new ones to `add`.
    pub fn finish(self, streams: &[usize], mut add: impl FnMut(usize, RecordBatch) -> Result<()>) -> Result<Removed> {
        let (mut removed, mut waiting) = (Removed::default(), self.waiting.into_inner());
        self.table.remove_not_taken(&mut removed);
        waiting.flush()?;
        for (share, mut file) in (1..).zip(self.stored) {
            let length = file.stream_position().map_err(local_fault)? as usize;
            let mut entries = vec![Entry::default(); length / size_of::<Entry>()];
            let read =
                file.rewind().and_then(|()| BufReader::new(file).read_exact(bytemuck::cast_slice_mut(&mut entries)));
            read.map_err(local_fault)?;
            let table = Table::new(entries);
            for &stream in streams {
                for batch in waiting.read((share, stream)) {
                    let batch = batch?;
                    add(stream, new_rows(&table, &batch, &hashes(self.seed, stream, &batch)?.0)?)?;
                }
            }
            table.remove_not_taken(&mut removed);
        }
        Ok(removed)
    }
}

fn new_rows(table: &Table, batch: &RecordBatch, hashes: &[[u64; 2]]) -> Result<RecordBatch> {
    let is_new: BooleanArray = table.take(hashes).into_iter().map(|taken| !taken).collect::<Vec<_>>().into();
    Ok(filter_record_batch(batch, &is_new)?)
}
