//! Parquet files, read a batch at a time so that no row group is in memory whole.
//!
//! Text is read as views, so that a value which a dictionary repeats is there once. A batch is then handed out in
//! parts that are small even when every value is written out.

mod footer;
mod pages;
mod size;

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, FieldRef, Fields, TimeUnit};
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowGroups};
use parquet::arrow::{ProjectionMask, parquet_to_arrow_field_levels, parquet_to_arrow_schema};
use parquet::basic::Type;
use parquet::errors::ParquetError;
use parquet::file::metadata::{FooterTail, ParquetMetaDataReader};

pub use size::expanded_bytes;

use super::Mark;
use pages::Chunks;

pub const MAGIC: &[u8] = b"PAR1";
const MAX_FOOTER_BYTES: usize = 64 << 20;
const MAX_ROW_BYTES: usize = 64 << 20;
const BATCH_BYTES: usize = 16 << 20;
const BATCH_ROWS: usize = 16_384;

pub struct ParquetFile {
    chunks: Chunks,
    hash: u128,
    /// Opened on first use, since a file that is known whole is not read.
    batches: Option<ParquetRecordBatchReader>,
    /// The rows that `batches` has given, and those of them that have not been passed.
    rows_read: u64,
    waiting: Option<RecordBatch>,
    rows_passed: u64,
}

impl ParquetFile {
    pub fn open(file: File, hash: u128) -> Result<Self, String> {
        let metadata = guarded(|| ParquetMetaDataReader::decode_metadata(&read_footer(&file)?))?;
        let chunks = Chunks::new(file, metadata);
        Ok(Self { chunks, hash, batches: None, rows_read: 0, waiting: None, rows_passed: 0 })
    }

    pub fn mark(&self) -> Mark {
        Mark { end: self.rows_passed, hash: self.hash }
    }

    pub fn skip_known(&mut self, known: &[Mark]) -> u64 {
        self.rows_passed = known.iter().filter(|mark| mark.hash == self.hash).map(|mark| mark.end).max().unwrap_or(0);
        self.rows_passed
    }

    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>, String> {
        if self.rows_passed >= self.chunks.num_rows() as u64 {
            return Ok(None);
        }
        guarded(|| {
            let mut batch = self.next_rows()?;
            while expanded_bytes(&batch) > 2 * BATCH_BYTES && batch.num_rows() > 1 {
                batch = batch.slice(0, batch.num_rows() / 2);
            }
            if batch.num_rows() == 1 && expanded_bytes(&batch) > MAX_ROW_BYTES {
                return Err(row_too_large());
            }
            self.rows_passed += batch.num_rows() as u64;
            Ok(Some(batch))
        })
    }

    /// Some rows from `rows_passed` on.
    fn next_rows(&mut self) -> Result<RecordBatch, ParquetError> {
        loop {
            let left = self.rows_read.saturating_sub(self.rows_passed) as usize;
            if let Some(batch) = self.waiting.take().filter(|_| left > 0) {
                return Ok(self.waiting.insert(batch.slice(batch.num_rows() - left, left)).clone());
            }
            let batches = match &mut self.batches {
                Some(batches) => batches,
                None => self.batches.insert(open_batches(&self.chunks)?),
            };
            self.chunks.begin_batch();
            let batch = batches.next().ok_or_else(|| ParquetError::EOF("it has fewer rows than it says".into()))??;
            self.rows_read += batch.num_rows() as u64;
            self.waiting = Some(batch);
        }
    }
}

fn open_batches(chunks: &Chunks) -> Result<ParquetRecordBatchReader, ParquetError> {
    let schema = chunks.metadata().file_metadata().schema_descr();
    if schema.num_columns() == 0 {
        return Err(ParquetError::General("it has rows but no columns".into()));
    }
    let row_bytes = chunks.row_groups().map(size::mean_row_bytes).max().unwrap_or(0);
    if row_bytes > MAX_ROW_BYTES {
        return Err(row_too_large());
    }
    // Without the writer's Arrow schema, equal Parquet types read alike whoever wrote them.
    let plain = parquet_to_arrow_schema(schema, None)?;
    let mut leaves = schema.columns().iter().map(|leaf| leaf.physical_type());
    let fields: Fields = plain.fields().iter().map(|field| as_read(field, &mut leaves)).collect();
    let levels = parquet_to_arrow_field_levels(schema, ProjectionMask::all(), Some(&fields))?;
    let rows = (BATCH_BYTES / row_bytes.max(1)).clamp(1, BATCH_ROWS);
    ParquetRecordBatchReader::try_new_with_row_groups(&levels, chunks, rows, None)
}

fn row_too_large() -> ParquetError {
    ParquetError::General(format!("a row takes over {} MiB", MAX_ROW_BYTES >> 20))
}

fn read_footer(file: &File) -> Result<Vec<u8>, ParquetError> {
    let (mut tail, too_short) = ([0; 8], || ParquetError::EOF("it is shorter than its footer".into()));
    let end = file.metadata()?.len().checked_sub(8).ok_or_else(too_short)?;
    file.read_exact_at(&mut tail, end)?;
    let len = FooterTail::try_new(&tail)?.metadata_length();
    let start = end.checked_sub(len as u64).ok_or_else(too_short)?;
    if len > MAX_FOOTER_BYTES {
        return Err(ParquetError::General(format!("its footer is over {} MiB", MAX_FOOTER_BYTES >> 20)));
    }
    let mut bytes = vec![0; len];
    file.read_exact_at(&mut bytes, start)?;
    footer::check(&bytes).map(|()| bytes).map_err(ParquetError::General)
}

/// A field in the types in which it is read. `leaves` are the Parquet types of the columns, from its first on.
fn as_read(field: &FieldRef, leaves: &mut impl Iterator<Item = Type>) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(|field| as_read(field, leaves)).collect()),
        DataType::List(element) => DataType::List(as_read(element, leaves)),
        DataType::Map(entries, sorted) => DataType::Map(as_read(entries, leaves), *sorted),
        // INT96 holds instants in UTC, and would wrap outside the years 1677 to 2262 if it were read as nanoseconds.
        _ if leaves.next() == Some(Type::INT96) => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        DataType::Utf8 => DataType::Utf8View,
        DataType::Binary => DataType::BinaryView,
        other => other.clone(),
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}

/// The Parquet library panics on some damaged files.
fn guarded<T>(read: impl FnOnce() -> Result<T, ParquetError>) -> Result<T, String> {
    let cause = match catch_unwind(AssertUnwindSafe(read)) {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "its parts do not agree".to_owned(),
    };
    Err(format!("the Parquet file is cut off, damaged or past a limit ({cause}); copy or write it again"))
}
