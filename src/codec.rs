//! Rows as bytes that sort as the rows do: by each column in turn, text by bytes, nulls last.
//!
//! | value | bytes |
//! | --- | --- |
//! | null | `FF` |
//! | text | each byte plus one, then `00`. UTF-8 has no byte above `F4` |
//! | any other, as a whole number | `80` + *n*, or `7F` − *n* when negative, then its *n* significant bytes |
//!
//! No value is a prefix of another, so equal bytes mean equal rows. Arrow's own row format pads text and
//! numbers to fixed widths, which would double the size of the state.

mod decode;
mod encode;

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::Float64Type;

pub use decode::{first_bytes, read_column, read_columns, skip_column, up_to_last, value_length};
pub use encode::Rows;

const NULL: u8 = 0xff;

/// One of the floats that SQL holds equal to this.
fn canonical(value: f64) -> f64 {
    if value.is_nan() { f64::NAN } else { value + 0.0 }
}

/// A column as it would be after encoding and reading it.
pub fn as_read_back(column: &ArrayRef) -> ArrayRef {
    match column.as_primitive_opt::<Float64Type>() {
        Some(floats) => Arc::new(floats.unary::<_, Float64Type>(canonical)),
        None => Arc::clone(column),
    }
}

/// Maps a float's bits to a whole number that sorts as it does. It is its own inverse.
fn ordered_bits(bits: i64) -> i64 {
    bits ^ ((bits >> 63) as u64 >> 1) as i64
}

#[cfg(test)]
mod tests {
    use arrow::array::{BooleanArray, Date32Array, Decimal128Array, Float64Array, Int64Array, StringArray};
    use arrow::compute::{SortOptions, sort};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn check(column: ArrayRef) {
        let column = sort(&column, Some(SortOptions { descending: false, nulls_first: false })).unwrap();
        let mut rows = Rows::default();
        rows.encode(None, &[&column, &column], column.len()).unwrap();
        let mut cursors: Vec<&[u8]> = rows.iter().collect();
        assert!(cursors.is_sorted());
        skip_column(column.data_type(), &mut cursors);
        assert_eq!(&read_column(column.data_type(), &mut cursors).unwrap(), &column);
        assert!(cursors.iter().all(|rest| rest.is_empty()));
    }

    fn values<T: std::fmt::Debug>(value: impl Strategy<Value = T>) -> impl Strategy<Value = Vec<Option<T>>> {
        proptest::collection::vec(proptest::option::of(value), 0..60)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn every_type_comes_back_and_keeps_its_order(
            ints in values((any::<i64>(), 0..64).prop_map(|(value, shift)| value >> shift)),
            decimals in values((any::<i128>(), 2..128).prop_map(|(value, shift)| value >> shift)),
            floats in values(any::<f64>().prop_map(|value| value + 0.0)),
            texts in values("[\\x00\\x01a\u{10FFFF}二]{0,20}"),
            flags in values(any::<bool>()),
            days in values(any::<i32>()),
        ) {
            check(Arc::new(Int64Array::from(ints)));
            check(Arc::new(Decimal128Array::from(decimals)));
            check(Arc::new(Float64Array::from(floats)));
            check(Arc::new(StringArray::from(texts)));
            check(Arc::new(BooleanArray::from(flags)));
            check(Arc::new(Date32Array::from(days)));
        }
    }

    #[test]
    fn floats_that_sql_holds_equal_encode_alike() {
        let column: ArrayRef = Arc::new(Float64Array::from(vec![0.0, -0.0, f64::NAN, -f64::NAN]));
        let mut rows = Rows::default();
        rows.encode(None, &[&column], 4).unwrap();
        let rows: Vec<_> = rows.iter().collect();
        assert_eq!((rows[0], rows[2]), (rows[1], rows[3]));
        // Arrow compares the bits.
        assert_eq!(&read_column(column.data_type(), &mut rows.clone()).unwrap(), &as_read_back(&column));
    }
}
