//! Tells which offered rows a stored day has already, and which of its rows were not offered.
//!
//! It is a hash join of the two, as multisets, on two 64-bit hashes of all their values. A day too large for the
//! budget is split by that hash: the first share is joined as the rows come, and the others wait on disk.

mod table;

use std::fs::File;
use std::io::{BufWriter, Read, Seek, Write};
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::util::bit_iterator::BitSliceIterator;
use arrow::util::bit_util::set_bit;
use hashbrown::HashMap;
use parking_lot::Mutex;
use trueup_dataflows::keys::owner;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use self::table::{Hash, ROW_BYTES, Table};
use super::core::Core;
use super::pieces::row_checksum;
use crate::Result;
use crate::error::local_fault;
use crate::spool::Spool;
use crate::store::{Day, Ids, Rows, fingerprints};

/// A row's hash and its id, as they wait on disk.
type Entry = [u64; 3];

/// The share of the rows that a hash belongs to. Its high bits are for the table.
fn share_of(hash: u64, shares: usize) -> usize {
    owner(hash << 32, shares)
}

/// The stored rows that were not offered.
#[derive(Default)]
pub struct Removed {
    pub ids: Ids,
    pub checksum: u64,
}

impl Removed {
    fn add(&mut self, table: &Table) {
        // Ids come in no order, and a plain bitmap for each stretch of them takes that best.
        const STRETCH: u64 = 1 << 16;
        let mut stretches = HashMap::<u64, Vec<u8>>::new();
        for ([_, checksum], id) in table.not_taken() {
            self.checksum = self.checksum.wrapping_add(checksum);
            set_bit(
                stretches.entry(id / STRETCH).or_insert_with(|| vec![0; STRETCH as usize / 8]),
                (id % STRETCH) as usize,
            );
        }
        for (stretch, bits) in stretches {
            let (mut ids, first) = (Ids::new(), stretch * STRETCH);
            for (start, end) in BitSliceIterator::new(&bits, 0, STRETCH as usize) {
                ids.insert_range(first + start as u64..first + end as u64);
            }
            self.ids |= ids;
        }
    }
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
fn hashes(seed: u64, stream: usize, batch: &RecordBatch) -> Result<(Vec<Hash>, u64)> {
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
        let rows = days.iter().map(|(_, day)| day.ids().len() as usize).sum::<usize>();
        let shares = (rows * ROW_BYTES).div_ceil(core.budget.matching_bytes.min(u32::MAX as usize)).max(1);
        let files =
            (0..shares).filter(|_| shares > 1).map(|_| tempfile::tempfile_in(&core.scratch).map(BufWriter::new));
        let mut files: Vec<_> = files.collect::<Result<_, _>>().map_err(local_fault)?;
        // Making the table takes a while, so the first files are being read meanwhile.
        let (seed, mut whole) = (core.seed, None);
        for &(stream, ref day) in days {
            let hash = move |Rows { ids, batch }| Ok((hashes(seed, stream, &batch)?.0, ids));
            core.read_day(stream, day, &day.ids(), hash, |(hashes, ids)| {
                let entries = hashes.into_iter().zip(ids);
                if shares == 1 {
                    whole.get_or_insert_with(|| Table::new(rows)).add(&Vec::from_iter(entries));
                    return Ok(());
                }
                for ([hash, checksum], id) in entries {
                    let entry: Entry = [hash, checksum, id];
                    files[share_of(hash, shares)].write_all(bytemuck::bytes_of(&entry)).map_err(local_fault)?;
                }
                Ok(())
            })?;
        }
        let stored = files.into_iter().map(|file| file.into_inner().map_err(|error| error.into_error()));
        let mut stored = stored.collect::<Result<Vec<_>, _>>().map_err(local_fault)?;
        let table = match shares {
            1 => whole.unwrap_or_else(|| Table::new(0)),
            _ => read_table(stored.remove(0)).map_err(local_fault)?,
        };
        Ok(Self { seed, table, stored, waiting: Spool::new(&core.scratch)?.into() })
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
        removed.add(&self.table);
        drop(self.table);
        waiting.flush()?;
        for (share, file) in (1..).zip(self.stored) {
            let table = read_table(file).map_err(local_fault)?;
            for &stream in streams {
                for batch in waiting.read((share, stream)) {
                    let batch = batch?;
                    add(stream, new_rows(&table, &batch, &hashes(self.seed, stream, &batch)?.0)?)?;
                }
            }
            removed.add(&table);
        }
        Ok(removed)
    }
}

/// From a file of entries that has just been written.
fn read_table(mut file: File) -> std::io::Result<Table> {
    const AT_ONCE: usize = 4096;
    let rows = file.stream_position()? as usize / size_of::<Entry>();
    let (mut table, mut entries) = (Table::new(rows), Vec::<Entry>::new());
    file.rewind()?;
    for start in (0..rows).step_by(AT_ONCE) {
        entries.resize(AT_ONCE.min(rows - start), Entry::default());
        file.read_exact(bytemuck::cast_slice_mut(&mut entries))?;
        table.add(&Vec::from_iter(entries.iter().map(|&[hash, checksum, id]| ([hash, checksum], id))));
    }
    Ok(table)
}

fn new_rows(table: &Table, batch: &RecordBatch, hashes: &[Hash]) -> Result<RecordBatch> {
    let is_new: BooleanArray = table.take(hashes).into_iter().map(|taken| !taken).collect::<Vec<_>>().into();
    Ok(filter_record_batch(batch, &is_new)?)
}
