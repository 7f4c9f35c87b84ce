//! The sizes of values, and the most that a function can make of them.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Int64Type, TimeUnit};
use datafusion::scalar::ScalarValue;

const DAY_SECONDS: f64 = 86_400.0;
/// What an element of a list takes beside its value.
const ELEMENT_BYTES: f64 = 8.0;

/// About what these rows would take if they were copied.
pub fn value_bytes(values: &dyn Array, rows: Range<usize>) -> usize {
    let small = |offsets: &[i32]| offsets[rows.start] as usize..offsets[rows.end] as usize;
    let large = |offsets: &[i64]| offsets[rows.start] as usize..offsets[rows.end] as usize;
    let viewed = |views: &[u128]| views[rows.clone()].iter().map(|view| *view as u32 as usize).sum();
    let list = |elements: &dyn Array, range: Range<usize>| 4 * range.len() + value_bytes(elements, range);
    match values.data_type() {
        DataType::Utf8 => small(values.as_string::<i32>().offsets()).len(),
        DataType::LargeUtf8 => large(values.as_string::<i64>().offsets()).len(),
        DataType::Binary => small(values.as_binary::<i32>().offsets()).len(),
        DataType::LargeBinary => large(values.as_binary::<i64>().offsets()).len(),
        DataType::Utf8View => viewed(values.as_string_view().views()),
        DataType::BinaryView => viewed(values.as_binary_view().views()),
        DataType::List(_) => list(values.as_list::<i32>().values(), small(values.as_list::<i32>().offsets())),
        DataType::LargeList(_) => list(values.as_list::<i64>().values(), large(values.as_list::<i64>().offsets())),
        DataType::Map(..) => list(values.as_map().entries(), small(values.as_map().offsets())),
        DataType::Struct(_) => values.as_struct().columns().iter().map(|field| value_bytes(field, rows.clone())).sum(),
        other => rows.len() * other.primitive_width().unwrap_or(values.get_array_memory_size() / values.len().max(1)),
    }
}

/// One row's arguments. A constant is an array of one value.
pub struct Arguments<'a> {
    pub arrays: &'a [ArrayRef],
    pub row: usize,
}

impl Arguments<'_> {
    fn at(&self, place: usize) -> Option<(&ArrayRef, usize)> {
        self.arrays.get(place).map(|array| (array, self.row.min(array.len().saturating_sub(1))))
    }

    fn bytes(&self, place: usize) -> f64 {
        self.at(place).map_or(0, |(array, row)| value_bytes(array, row..row + 1)) as f64
    }

    pub fn all_bytes(&self) -> f64 {
        (0..self.arrays.len()).map(|place| self.bytes(place)).sum()
    }

    fn value(&self, place: usize) -> Option<ScalarValue> {
        self.at(place).and_then(|(array, row)| ScalarValue::try_from_array(array, row).ok())
    }

    /// Exact, since the ends of a long range of large numbers can be the same float.
    fn whole(&self, place: usize) -> i128 {
        if let Some((numbers, row)) =
            self.at(place).and_then(|(array, row)| Some((array.as_primitive_opt::<Int64Type>()?, row)))
        {
            return if numbers.is_valid(row) { numbers.value(row).into() } else { 0 };
        }
        match self.value(place).and_then(|value| value.cast_to(&DataType::Int64).ok()) {
            Some(ScalarValue::Int64(Some(number))) => number.into(),
            _ => 0,
        }
    }

    fn count(&self, place: usize) -> f64 {
        self.whole(place).max(0) as f64
    }

    /// The length of `range(..)` or `generate_series(..)`.
    fn steps(&self) -> f64 {
        let unit = match self.arrays[0].data_type() {
            DataType::Date32 => DAY_SECONDS,
            DataType::Timestamp(TimeUnit::Second, _) => 1.0,
            DataType::Timestamp(TimeUnit::Millisecond, _) | DataType::Date64 => 1e-3,
            DataType::Timestamp(TimeUnit::Microsecond, _) => 1e-6,
            DataType::Timestamp(TimeUnit::Nanosecond, _) => 1e-9,
            _ => 1.0,
        };
        let step = match self.value(2) {
            Some(ScalarValue::IntervalMonthDayNano(Some(step))) => {
                let days = [f64::from(step.months) * 28.0, f64::from(step.days)];
                let parts = [days[0] * DAY_SECONDS, days[1] * DAY_SECONDS, step.nanoseconds as f64 * 1e-9];
                // Such a step may never get anywhere.
                if parts.iter().any(|part| *part > 0.0) && parts.iter().any(|part| *part < 0.0) {
                    return f64::INFINITY;
                }
                parts.iter().sum()
            }
            Some(_) => self.whole(2) as f64,
            None => 1.0,
        };
        let has_null = (0..self.arrays.len()).filter_map(|place| self.at(place)).any(|(array, row)| array.is_null(row));
        // The function itself refuses a step of zero.
        if has_null || step == 0.0 { 0.0 } else { ((self.whole(1) - self.whole(0)) as f64 * unit / step).abs() + 1.0 }
    }
}

pub type Estimate = fn(&Arguments) -> f64;

/// For a function whose value can be larger than any of its arguments: the most bytes that it gives for a row.
pub fn estimate(function: &str) -> Option<Estimate> {
    Some(match function {
        "||" | "concat" | "overlay" | "make_array" | "array_concat" | "array_append" | "array_prepend"
        | "array_union" | "arrays_zip" | "struct" | "named_struct" | "map" => |row| row.all_bytes(),
        "concat_ws" => |row| row.all_bytes() + row.bytes(0) * row.arrays.len() as f64,
        "encode" | "translate" | "to_char" | "string_to_array" => |row| 16.0 * row.all_bytes(),
        "repeat" => |row| row.bytes(0) * row.count(1),
        "lpad" | "rpad" => |row| row.bytes(0) + 4.0 * row.count(1),
        "array_repeat" => |row| (row.bytes(0) + ELEMENT_BYTES) * row.count(1),
        "array_resize" => |row| row.bytes(0) + (row.bytes(2) + 2.0 * ELEMENT_BYTES) * row.count(1),
        "range" | "generate_series" => |row| ELEMENT_BYTES * row.steps(),
        "replace" => |row| (row.bytes(0) + 1.0) * (1.0 + row.bytes(2) / row.bytes(1).max(1.0)),
        "regexp_replace" => |row| (row.bytes(0) + 1.0) * (1.0 + row.bytes(2)),
        "regexp_match" => |row| (row.bytes(0) + ELEMENT_BYTES) * (1.0 + row.bytes(1) / 2.0),
        "array_replace" | "array_replace_n" | "array_replace_all" => |row| row.bytes(0) * (1.0 + row.bytes(2) / 4.0),
        "array_to_string" => |row| row.bytes(0) * (4.0 + (row.bytes(1) + row.bytes(2)) / 4.0),
        // It gives a number, but takes as long as making this much would.
        "levenshtein" => |row| row.bytes(0) * row.bytes(1),
        _ => return None,
    })
}
