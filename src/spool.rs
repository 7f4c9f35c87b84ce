//! Rows put aside by key, in bounded memory and one open file, to be read back a key at a time.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Cursor, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use arrow::array::{Array, Date32Array, RecordBatch, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{concat_batches, filter_record_batch, take_record_batch};
use arrow::ipc::CompressionType;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};

use crate::Result;
use crate::error::local_fault;

/// Bytes that wait in memory, so that rows spread over many keys are still written in useful pieces.
const WAITING_BYTES: usize = 32 << 20;
/// A key's rows are written as soon as there are this many.
const PIECE_ROWS: usize = 32_768;

/// All batches under one key must have one schema.
pub(crate) struct Spool<K> {
    /// It has no name, so it goes with the process.
    file: File,
    length: u64,
    /// The offset and length of each Arrow IPC stream in the file.
    pieces: BTreeMap<K, Vec<(u64, usize)>>,
    waiting: BTreeMap<K, Vec<RecordBatch>>,
    waiting_bytes: usize,
}

impl<K: Ord + Copy> Spool<K> {
    pub fn new(folder: &Path) -> Result<Self> {
        let file = tempfile::tempfile_in(folder).map_err(local_fault)?;
        Ok(Self { file, length: 0, pieces: BTreeMap::new(), waiting: BTreeMap::new(), waiting_bytes: 0 })
    }

    pub fn push(&mut self, key: K, rows: RecordBatch) -> Result<()> {
        self.waiting_bytes += rows.get_array_memory_size();
        let waiting = self.waiting.entry(key).or_default();
        waiting.push(rows);
        if waiting.iter().map(RecordBatch::num_rows).sum::<usize>() >= PIECE_ROWS {
            self.write(key)?;
        }
        if self.waiting_bytes > WAITING_BYTES { self.flush() } else { Ok(()) }
    }

    /// Writes what waits. Only rows pushed before this can be read.
    pub fn flush(&mut self) -> Result<()> {
        while let Some(&key) = self.waiting.keys().next() {
            self.write(key)?;
        }
        Ok(())
    }

    fn write(&mut self, key: K) -> Result<()> {
        let batches = self.waiting.remove(&key).unwrap_or_default();
        let Some(schema) = batches.first().map(RecordBatch::schema) else { return Ok(()) };
        self.waiting_bytes -= batches.iter().map(RecordBatch::get_array_memory_size).sum::<usize>();
        let options = IpcWriteOptions::default().try_with_compression(Some(CompressionType::LZ4_FRAME))?;
        let mut writer = StreamWriter::try_new_with_options(Vec::new(), &schema, options)?;
        writer.write(&concat_batches(&schema, &batches)?)?;
        let piece = writer.into_inner()?;
        self.file.write_all(&piece).map_err(local_fault)?;
        self.pieces.entry(key).or_default().push((self.length, piece.len()));
        self.length += piece.len() as u64;
        Ok(())
    }

    /// In ascending order.
    pub fn keys(&self) -> impl Iterator<Item = K> {
        self.pieces.keys().copied()
    }

    pub fn read(&self, key: K) -> impl Iterator<Item = Result<RecordBatch>> {
        self.pieces.get(&key).into_iter().flatten().map(|&(offset, length)| {
            let mut piece = vec![0; length];
            self.file.read_exact_at(&mut piece, offset).map_err(local_fault)?;
            let mut reader = StreamReader::try_new(Cursor::new(piece), None)?;
            Ok(reader.next().transpose()?.unwrap_or_else(|| RecordBatch::new_empty(reader.schema())))
        })
    }
}

/// The rows of each day, where `days` has the day of each row. A day is counted from 1970-01-01.
pub(crate) fn split_by_day(rows: &RecordBatch, days: &Date32Array) -> Result<Vec<(Option<i32>, RecordBatch)>> {
    let day = |row: usize| days.is_valid(row).then(|| days.value(row));
    let Some(usual) = (!days.is_empty()).then(|| day(days.len() / 2)) else { return Ok(Vec::new()) };
    let is_usual = BooleanBuffer::collect_bool(days.len(), |row| day(row) == usual);
    let mut others: BTreeMap<Option<i32>, Vec<u32>> = BTreeMap::new();
    (!&is_usual).set_indices().for_each(|row| others.entry(day(row)).or_default().push(row as u32));
    // A filter copies stretches of rows at once, or nothing if all pass, which suits the day that most rows have.
    let mut parts = vec![(usual, filter_record_batch(rows, &is_usual.into())?)];
    for (day, positions) in others {
        parts.push((day, take_record_batch(rows, &UInt32Array::from(positions))?));
    }
    parts.sort_by_key(|part| part.0);
    Ok(parts)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{AsArray, Int64Array};
    use arrow::datatypes::Int64Type;

    use super::*;

    #[test]
    fn rows_come_back_by_day_in_their_order() {
        let day_of = |value: i64| (value % 3 != 0).then_some((value % 3) as i32);
        let mut spool = Spool::new(&std::env::temp_dir()).unwrap();
        for start in (0..200_000).step_by(10_000) {
            let values = start..start + 10_000;
            let column = Arc::new(Int64Array::from_iter_values(values.clone()));
            let rows = RecordBatch::try_from_iter([("value", column as _)]).unwrap();
            for (day, rows) in split_by_day(&rows, &values.map(day_of).collect()).unwrap() {
                spool.push(day, rows).unwrap();
            }
        }
        spool.flush().unwrap();
        assert_eq!(spool.keys().collect::<Vec<_>>(), [None, Some(1), Some(2)]);
        for day in spool.keys() {
            let values = |rows: RecordBatch| rows.column(0).as_primitive::<Int64Type>().values().to_vec();
            let read = spool.read(day).flat_map(|rows| values(rows.unwrap()));
            assert!(read.eq((0..200_000).filter(|value| day_of(*value) == day)));
        }
    }
}
