//! Batches as one Parquet file.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowWriterOptions, compute_leaves};
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::properties::WriterProperties;
use zstd::bulk::Compressor;

use super::chunk::{self, PAGE_ROWS};
use super::values::Values;
use crate::store::batch_bytes;
use crate::{Error, Result};

/// One row group, under zstd. Times and other distinct numbers are stored as deltas, repeating values in a
/// dictionary. Numbers and times have statistics for each page. No column is nested.
pub fn write_parquet(schema: &SchemaRef, batches: &[RecordBatch]) -> Result<Bytes> {
    write(schema, batches).map(Bytes::from).map_err(|error| Error::Internal(format!("cannot write Parquet: {error}")))
}

fn write(schema: &SchemaRef, batches: &[RecordBatch]) -> parquet::errors::Result<Vec<u8>> {
    let level = ZstdLevel::default();
    let properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(level))
        .set_data_page_row_count_limit(PAGE_ROWS)
        .set_write_batch_size(4096);
    let options = ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
    let sink = Vec::with_capacity(batches.iter().map(batch_bytes).sum::<usize>() / 4);
    let (mut file, stock) =
        ArrowWriter::try_new_with_options(sink, Arc::clone(schema), options)?.into_serialized_writer()?;
    if batches.iter().all(|batch| batch.num_rows() == 0) {
        return file.into_inner();
    }
    let (columns, mut compressor) =
        (file.schema_descr().columns().to_vec(), Compressor::new(level.compression_level())?);
    let mut group = file.next_row_group()?;
    for (number, (column, mut stock)) in columns.into_iter().zip(stock.create_column_writers(0)?).enumerate() {
        let (field, arrays) = (schema.field(number), Vec::from_iter(batches.iter().map(|batch| batch.column(number))));
        if Values::can_hold(field.data_type()) {
            let (bytes, closed) = chunk::encode(column, &arrays, &mut compressor)?;
            group.append_column(&bytes, closed)?;
        } else {
            for array in arrays {
                compute_leaves(field, array)?.iter().try_for_each(|leaf| stock.write(leaf))?;
            }
            stock.close()?.append_to_row_group(&mut group)?;
        }
    }
    group.close()?;
    file.into_inner()
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, BinaryArray, Float64Array, Int64Array, StringArray, TimestampMicrosecondArray};
    use arrow::compute::{concat_batches, max, min};
    use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
    use parquet::file::metadata::PageIndexPolicy;
    use parquet::file::page_index::column_index::ColumnIndexMetaData;
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    /// Numbers of `bits` bits, null in stretches and now and then.
    fn numbers(rng: &mut StdRng, rows: usize, bits: u32) -> Int64Array {
        let (gap, share) = (rng.random_range(0..=rows)..rng.random_range(0..=rows), rng.random_range(-0.5..1.2));
        let number =
            |row| (!gap.contains(&row) && rng.random::<f64>() > share).then(|| rng.random::<i64>() >> (64 - bits));
        (0..rows).map(number).collect()
    }

    fn batch(rng: &mut StdRng, rows: usize) -> RecordBatch {
        let mut columns: Vec<ArrayRef> = Vec::new();
        for bits in [1, 9, rng.random_range(10..64), 64] {
            let text = |number: i64| format!("{}{number}", "\0é".repeat(number.unsigned_abs() as usize % 9));
            columns.push(Arc::new(numbers(rng, rows, bits)));
            columns.push(Arc::new(StringArray::from_iter(numbers(rng, rows, bits).iter().map(|n| n.map(text)))));
        }
        // A dictionary that suits the first values, and then overflows.
        let late = |row: usize| if row < 5000 { Vec::new() } else { row.to_le_bytes().repeat(20) };
        columns.push(Arc::new(BinaryArray::from_iter_values((0..rows).map(late))));
        columns.push(Arc::new(Int64Array::from_iter_values((0..rows).map(|_| rng.random_range(0..3)))));
        columns.push(Arc::new(TimestampMicrosecondArray::from_iter(&numbers(rng, rows, 50)).with_timezone("UTC")));
        columns.push(Arc::new(Float64Array::from_iter(numbers(rng, rows, 20).iter().map(|n| n.map(|n| n as f64)))));
        RecordBatch::try_from_iter(columns.into_iter().enumerate().map(|(at, column)| (format!("c{at}"), column)))
            .unwrap()
    }

    #[test]
    fn the_stock_reader_reads_back_every_value_and_the_bounds_of_pages() {
        let mut rng = StdRng::seed_from_u64(1);
        for rows in [0, 1, 2, 7, 8, 9, 64, 65, 66, 256, 257, 258, 4097, PAGE_ROWS, PAGE_ROWS + 1, 70_000] {
            let whole = batch(&mut rng, rows);
            let cut = rng.random_range(rows / 2..=rows);
            let parts = [whole.slice(0, cut), whole.slice(cut, 0), whole.slice(cut, rows - cut)];
            let options = ArrowReaderOptions::new().with_page_index_policy(PageIndexPolicy::Required);
            let file = write_parquet(whole.schema_ref(), &parts).unwrap();
            let reader = ParquetRecordBatchReaderBuilder::try_new_with_options(file, options).unwrap();
            let metadata = Arc::clone(reader.metadata());
            let read: Vec<_> = reader.build().unwrap().map(Result::unwrap).collect();
            assert_eq!(concat_batches(whole.schema_ref(), &read).unwrap(), whole, "{rows} rows");

            let Some(group) = metadata.column_index().and_then(|groups| groups.first()) else {
                assert_eq!(rows, 0);
                continue;
            };
            let ColumnIndexMetaData::INT64(index) = &group[4] else { panic!("numbers have no page index") };
            let numbers: &Int64Array = whole.column(4).as_any().downcast_ref().unwrap();
            for (page, start) in (0..rows).step_by(PAGE_ROWS).enumerate() {
                let numbers = numbers.slice(start, PAGE_ROWS.min(rows - start));
                let bounds = (index.min_value(page).copied(), index.max_value(page).copied());
                assert_eq!(bounds, (min(&numbers), max(&numbers)));
            }
        }
    }
}
