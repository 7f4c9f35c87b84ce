//! What rows take once they are decoded. Repeated values, nulls and names take next to nothing in the file.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Fields};
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use parquet::schema::types::ColumnDescriptor;

const VALUE_BYTES: usize = 8;

/// For one value of a column, without the text that it may refer to.
pub fn slot_bytes(column: &ColumnDescriptor) -> usize {
    usize::try_from(column.type_length()).unwrap_or(0).max(VALUE_BYTES)
}

/// As far as the footer tells, and if it tells the truth.
pub fn mean_row_bytes(group: &RowGroupMetaData) -> usize {
    let bytes = |chunk: &ColumnChunkMetaData| {
        let slots = chunk.num_values().max(group.num_rows()).saturating_mul(slot_bytes(chunk.column_descr()) as i64);
        slots.saturating_add(chunk.unencoded_byte_array_data_bytes().unwrap_or(0)).max(chunk.uncompressed_size())
    };
    (group.columns().iter().map(bytes).fold(0, i64::saturating_add) / group.num_rows().max(1)).max(0) as usize
}

/// With every value and its name written out, as they are in JSON.
pub fn expanded_bytes(batch: &RecordBatch) -> usize {
    of_members(batch.schema_ref().fields(), batch.columns(), 0..batch.num_rows())
}

fn of_members(fields: &Fields, columns: &[ArrayRef], rows: Range<usize>) -> usize {
    let members = fields.iter().zip(columns);
    members.map(|(field, values)| field.name().len() * rows.len() + of_values(values, rows.clone())).sum()
}

fn of_values(values: &dyn Array, rows: Range<usize>) -> usize {
    // A view begins with the length of its value.
    let lengths = |views: &[u128]| views[rows.clone()].iter().map(|&view| view as u32 as usize).sum();
    let elements = |offsets: &[i32]| offsets[rows.start] as usize..offsets[rows.end] as usize;
    let contents = match values.data_type() {
        DataType::Utf8View => lengths(values.as_string_view().views()),
        DataType::BinaryView => lengths(values.as_binary_view().views()),
        DataType::FixedSizeBinary(width) => *width as usize * rows.len(),
        DataType::Struct(fields) => of_members(fields, values.as_struct().columns(), rows.clone()),
        DataType::List(_) => of_values(values.as_list::<i32>().values(), elements(values.as_list::<i32>().offsets())),
        DataType::Map(..) => of_values(values.as_map().entries(), elements(values.as_map().offsets())),
        _ => 0,
    };
    contents + VALUE_BYTES * rows.len()
}
