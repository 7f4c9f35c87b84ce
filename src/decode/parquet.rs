//! Parquet files, read a batch at a time so that no row group is in memory whole.

use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, FieldRef, Fields, Schema, TimeUnit};
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::Type;
use parquet::errors::ParquetError;

use super::{MAX_NESTING, MAX_RECORD_BYTES, Mark};

pub const MAGIC: &[u8] = b"PAR1";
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
            let plain = ArrowReaderMetadata::load(&file, options.clone())?;
            let leaves = plain.parquet_schema().columns();
            if leaves.iter().any(|leaf| leaf.path().parts().len() > MAX_NESTING) {
                return Err(ParquetError::General(format!("it is nested more than {MAX_NESTING} deep")));
            }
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
        let row_bytes = groups.map(|group| group.total_byte_size() / group.num_rows().max(1)).max().unwrap_or(1);
        let rows = (MAX_RECORD_BYTES as i64 / row_bytes.max(1)).clamp(1, BATCH_ROWS);
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(self.file.try_clone()?, self.metadata.clone())
            .with_batch_size(rows as usize);
        if self.rows_passed > 0 { builder.with_offset(self.rows_passed as usize) } else { builder }.build()
    }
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
    Err(format!("the Parquet file is cut off or damaged ({cause}); copy it again"))
}
