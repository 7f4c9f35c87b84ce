//! Parquet files, read a batch at a time so that no row group is in memory whole.

mod footer;
mod pages;

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, FieldRef, Fields, Schema, TimeUnit};
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, RowGroups, RowSelection,
};
use parquet::arrow::{ProjectionMask, parquet_to_arrow_field_levels};
use parquet::basic::Type;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, FooterTail, ParquetMetaDataReader, RowGroupMetaData};

use super::{MAX_RECORD_BYTES, Mark};
use pages::Chunks;

pub const MAGIC: &[u8] = b"PAR1";
const MAX_FOOTER_BYTES: usize = 64 << 20;
const MAX_ROW_BYTES: i64 = 64 << 20;
const BATCH_ROWS: i64 = 16_384;

pub struct ParquetFile {
    file: File,
    hash: u128,
    metadata: ArrowReaderMetadata,
    /// Opened on first use, when it is known how many rows to skip.
    batches: Option<ParquetRecordBatchReader>,
    rows_passed: u64,
}

impl ParquetFile {
    pub fn open(file: File, hash: u128) -> Result<Self, String> {
        let metadata = guarded(|| {
            // Without the writer's Arrow schema, equal Parquet types read alike whoever wrote them.
            let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
            let footer = ParquetMetaDataReader::decode_metadata(&read_footer(&file)?)?;
            let plain = ArrowReaderMetadata::try_new(Arc::new(footer), options.clone())?;
            let leaves = plain.parquet_schema().columns();
            let mut int96 = leaves.iter().map(|leaf| leaf.physical_type() == Type::INT96);
            if !int96.clone().any(|is_int96| is_int96) {
                return Ok(plain);
            }
            let fields: Fields = plain.schema().fields().iter().map(|field| with_int96(field, &mut int96)).collect();
            ArrowReaderMetadata::try_new(plain.metadata().clone(), options.with_schema(Arc::new(Schema::new(fields))))
        })?;
        Ok(Self { file, hash, metadata, batches: None, rows_passed: 0 })
    }

    pub fn mark(&self) -> Mark {
        Mark { end: self.rows_passed, hash: self.hash }
    }

    pub fn skip_known(&mut self, known: &[Mark]) -> u64 {
        self.rows_passed = known.iter().filter(|mark| mark.hash == self.hash).map(|mark| mark.end).max().unwrap_or(0);
        self.rows_passed
    }

    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>, String> {
        guarded(|| {
            let groups = self.metadata.metadata().row_groups();
            let total: i128 = groups.iter().map(|group| i128::from(group.num_rows())).sum();
            if i128::from(self.rows_passed) >= total {
                return Ok(None);
            }
            let batches = match &mut self.batches {
                Some(batches) => batches,
                None => self.batches.insert(self.open_batches()?),
            };
            let batch = batches.next().ok_or_else(|| ParquetError::EOF("it has fewer rows than it says".into()))??;
            self.rows_passed += batch.num_rows() as u64;
            Ok(Some(batch))
        })
    }

    fn open_batches(&self) -> Result<ParquetRecordBatchReader, ParquetError> {
        let groups = self.metadata.metadata().row_groups().iter();
        let most = groups.map(row_bytes).max().unwrap_or(1);
        if most > MAX_ROW_BYTES {
            return Err(ParquetError::General(format!("its rows take over {} MiB each", MAX_ROW_BYTES >> 20)));
        }
        let rows = (MAX_RECORD_BYTES as i64 / most.max(1)).clamp(1, BATCH_ROWS);
        let (schema, fields) = (self.metadata.parquet_schema(), self.metadata.schema().fields());
        let levels = parquet_to_arrow_field_levels(schema, ProjectionMask::all(), Some(fields))?;
        let chunks = Chunks { file: Arc::new(self.file.try_clone()?), metadata: Arc::clone(self.metadata.metadata()) };
        let (passed, all) = (self.rows_passed as usize, chunks.num_rows());
        let rest = (passed > 0).then(|| RowSelection::from_consecutive_ranges(std::iter::once(passed..all), all));
        ParquetRecordBatchReader::try_new_with_row_groups(&levels, &chunks, rows as usize, rest)
    }
}

/// About what a row takes once it is decoded. Repeated values and nulls take next to nothing in the file.
fn row_bytes(group: &RowGroupMetaData) -> i64 {
    let bytes = |chunk: &ColumnChunkMetaData| {
        let slots = chunk.num_values().saturating_mul(chunk.column_descr().type_length().max(8).into());
        slots.saturating_add(chunk.unencoded_byte_array_data_bytes().unwrap_or(0)).max(chunk.uncompressed_size())
    };
    group.columns().iter().map(bytes).fold(0, i64::saturating_add) / group.num_rows().max(1)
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

/// INT96 holds instants in UTC, and would wrap outside the years 1677 to 2262 if it were read as nanoseconds.
fn with_int96(field: &FieldRef, leaves: &mut impl Iterator<Item = bool>) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(|field| with_int96(field, leaves)).collect()),
        DataType::List(element) => DataType::List(with_int96(element, leaves)),
        DataType::Map(entries, sorted) => DataType::Map(with_int96(entries, leaves), *sorted),
        _ if leaves.next() == Some(true) => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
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
