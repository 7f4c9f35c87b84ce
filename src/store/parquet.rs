//! Parquet with an encoding chosen for each column, and reads that touch only what they need.

mod chunk;
mod packing;
mod values;
mod write;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, BooleanBufferBuilder, RecordBatch, Scalar};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp;
use arrow::datatypes::SchemaRef;
use parquet::DecodeResult;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, RowSelection};
use parquet::arrow::push_decoder::ParquetPushDecoderBuilder;
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaDataPushDecoder;

pub use self::write::write_parquet;

use super::{Files, StoredFile};
use crate::{Error, Result};

const BATCH_ROWS: usize = 8192;

/// A file that [`write_parquet`] made, with its footer read.
pub struct ParquetFile {
    files: Arc<Files>,
    file: Arc<StoredFile>,
    metadata: ArrowReaderMetadata,
}

impl ParquetFile {
    /// Without a `schema`, the columns have the types that the file says.
    pub fn open(files: &Arc<Files>, file: &Arc<StoredFile>, schema: Option<&SchemaRef>) -> Result<Self> {
        let unreadable = |error| unreadable(files, file, &error);
        let mut decoder = ParquetMetaDataPushDecoder::try_new(file.size).map_err(unreadable)?;
        let mut ranges = Vec::from([file.size.saturating_sub(32 << 10)..file.size; 1]);
        let metadata = loop {
            let bytes = files.read(file, &ranges)?;
            decoder.push_ranges(ranges, bytes).map_err(unreadable)?;
            match decoder.try_decode().map_err(unreadable)? {
                DecodeResult::NeedsData(more) => ranges = more,
                DecodeResult::Data(metadata) => break metadata,
                DecodeResult::Finished => return Err(files.objects.damaged(&file.name, "has no footer")),
            }
        };
        let options = schema.into_iter().cloned().fold(ArrowReaderOptions::new(), ArrowReaderOptions::with_schema);
        let metadata = ArrowReaderMetadata::try_new(Arc::new(metadata), options).map_err(unreadable)?;
        Ok(Self { files: Arc::clone(files), file: Arc::clone(file), metadata })
    }

    pub fn schema(&self) -> &SchemaRef {
        self.metadata.schema()
    }

    /// The rows of the pages that may hold values within the bounds; `None` if the file does not say.
    pub fn rows_within(&self, column: usize, low: Option<&ArrayRef>, high: Option<&ArrayRef>) -> Option<BooleanBuffer> {
        let (metadata, schema) = (self.metadata.metadata(), self.metadata.schema());
        let (values, offsets) = (metadata.column_index()?, metadata.offset_index()?);
        let statistics =
            StatisticsConverter::try_new(schema.field(column).name(), schema, self.metadata.parquet_schema()).ok()?;
        let groups: Vec<usize> = (0..metadata.num_row_groups()).collect();
        let counts = statistics.data_page_row_counts(offsets, metadata.row_groups(), &groups).ok()??;
        let mut outside = Vec::new();
        if let Some(low) = low {
            outside.push(cmp::lt(&statistics.data_page_maxes(values, offsets, &groups).ok()?, &Scalar::new(low)).ok()?);
        }
        if let Some(high) = high {
            outside.push(cmp::gt(&statistics.data_page_mins(values, offsets, &groups).ok()?, &Scalar::new(high)).ok()?);
        }
        let mut rows = BooleanBufferBuilder::new(0);
        for (page, &count) in counts.values().iter().enumerate() {
            let ruled_out = |test: &BooleanArray| page < test.len() && test.is_valid(page) && test.value(page);
            rows.append_n(count as usize, !outside.iter().any(ruled_out));
        }
        Some(rows.finish()).filter(|rows| rows.len() as i64 == metadata.file_metadata().num_rows())
    }

    /// These columns, ascending, of the rows that `keep` names.
    pub fn read(
        self,
        columns: &[usize],
        keep: Option<&BooleanBuffer>,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
        let Self { files, file, metadata } = self;
        let projection = ProjectionMask::roots(metadata.parquet_schema(), columns.iter().copied());
        let mut builder = ParquetPushDecoderBuilder::new_with_metadata(metadata)
            .with_projection(projection)
            .with_batch_size(BATCH_ROWS);
        if let Some(keep) = keep {
            let ranges = keep.set_slices().map(|(start, end)| Range { start, end });
            builder = builder.with_row_selection(RowSelection::from_consecutive_ranges(ranges, keep.len()));
        }
        let mut decoder = builder.build().map_err(|error| unreadable(&files, &file, &error))?;
        let mut next = move || loop {
            let unreadable = |error| unreadable(&files, &file, &error);
            match decoder.try_decode().map_err(unreadable)? {
                DecodeResult::NeedsData(ranges) => {
                    let bytes = files.read(&file, &ranges)?;
                    decoder.push_ranges(ranges, bytes).map_err(unreadable)?;
                }
                DecodeResult::Data(batch) => return Ok(Some(batch)),
                DecodeResult::Finished => return Ok(None),
            }
        };
        Ok(std::iter::from_fn(move || next().transpose()))
    }
}

fn unreadable(files: &Files, file: &StoredFile, error: &ParquetError) -> Error {
    files.objects.damaged(&file.name, format!("is unreadable ({error})"))
}
