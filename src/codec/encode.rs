//! Arrow columns to ordered rows.

use std::borrow::Cow;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Float64Type, Int64Type, TimeUnit, TimestampMicrosecondType,
};
use trueup_dataflows::keys::time_bytes;

use super::{NULL, ordered_bits};
use crate::{Error, Result};

/// Values are written in whole words, which may run this far past their end.
const SLACK: usize = 32;

enum Values<'a> {
    Int(Cow<'a, [i64]>),
    Wide(&'a [i128]),
    Text(&'a [i32], &'a [u8]),
}

impl<'a> Values<'a> {
    fn of(column: &'a ArrayRef) -> Result<Self> {
        let float = |&value: &f64| ordered_bits(if value.is_nan() { f64::NAN } else { value + 0.0 }.to_bits() as i64);
        Ok(match column.data_type() {
            DataType::Int64 => Self::Int(Cow::Borrowed(column.as_primitive::<Int64Type>().values())),
            DataType::Timestamp(TimeUnit::Microsecond, _) => {
                Self::Int(Cow::Borrowed(column.as_primitive::<TimestampMicrosecondType>().values()))
            }
            DataType::Date32 => {
                Self::Int(column.as_primitive::<Date32Type>().values().iter().map(|&d| d.into()).collect())
            }
            DataType::Boolean => Self::Int(column.as_boolean().values().iter().map(i64::from).collect()),
            DataType::Float64 => Self::Int(column.as_primitive::<Float64Type>().values().iter().map(float).collect()),
            DataType::Decimal128(..) => Self::Wide(column.as_primitive::<Decimal128Type>().values()),
            DataType::Utf8 => {
                let text = column.as_string::<i32>();
                Self::Text(text.value_offsets(), text.value_data())
            }
            other => return Err(Error::Internal(format!("a column of type {other} cannot be part of a row"))),
        })
    }

    fn most_bytes(&self, rows: usize) -> usize {
        match self {
            Self::Int(_) => 9 * rows,
            Self::Wide(_) => 17 * rows,
            Self::Text(offsets, _) => rows + (offsets[rows] - offsets[0]) as usize,
        }
    }

    /// Writes one value at the start of `out`, and returns its length.
    #[inline(always)]
    fn write(&self, row: usize, out: &mut [u8]) -> usize {
        match self {
            Self::Int(values) => {
                let (value, sign) = (values[row], values[row] >> 63);
                let length = 8 - (value ^ sign).leading_zeros() / 8;
                let out = &mut out[..9];
                out[0] = (0x80 + length as u8) ^ sign as u8;
                out[1..].copy_from_slice(&value.wrapping_shl(64 - 8 * length).to_be_bytes());
                1 + length as usize
            }
            Self::Wide(values) => {
                let (value, sign) = (values[row], values[row] >> 127);
                let length = 16 - (value ^ sign).leading_zeros() / 8;
                out[0] = (0x80 + length as u8) ^ sign as u8;
                out[1..17].copy_from_slice(&value.wrapping_shl(128 - 8 * length).to_be_bytes());
                1 + length as usize
            }
            Self::Text(offsets, bytes) => {
                let (start, length) = (offsets[row] as usize, (offsets[row + 1] - offsets[row]) as usize);
                let (from, mut done) = (&bytes[start..], 0);
                // No byte of the text is `FF`, so adding to a whole word carries only beyond the text's end.
                while let (true, Some(word)) = (done < length, from[done..].first_chunk()) {
                    let word = u128::from_le_bytes(*word).wrapping_add(u128::MAX / 255);
                    out[done..done + 16].copy_from_slice(&word.to_le_bytes());
                    done += 16;
                }
                (done..length).for_each(|place| out[place] = from[place].wrapping_add(1));
                out[length] = 0;
                length + 1
            }
        }
    }
}

/// Encoded rows, in a buffer that is reused.
#[derive(Default)]
pub struct Rows {
    bytes: Vec<u8>,
    /// Where each row starts, and where the last ends.
    bounds: Vec<usize>,
}

impl Rows {
    /// Replaces the rows by those of `columns`, each after the fixed-width bytes of its time if `times` are given.
    pub fn encode(&mut self, times: Option<&[i64]>, columns: &[&ArrayRef], rows: usize) -> Result<()> {
        let with_nulls = |column: &&'_ ArrayRef| column.nulls().filter(|nulls| nulls.null_count() > 0).cloned();
        let nulls: Vec<Option<NullBuffer>> = columns.iter().map(with_nulls).collect();
        let values = columns.iter().map(|column| Values::of(column)).collect::<Result<Vec<_>>>()?;
        let most = SLACK + 8 * rows + values.iter().map(|values| values.most_bytes(rows)).sum::<usize>();
        if self.bytes.len() < most {
            self.bytes.resize(most, 0);
        }
        let (bytes, mut end) = (&mut self.bytes[..], 0);
        self.bounds.clear();
        self.bounds.push(0);
        self.bounds.extend((0..rows).map(|row| {
            if let Some(times) = times {
                bytes[end..end + 8].copy_from_slice(&time_bytes(times[row]));
                end += 8;
            }
            for (values, nulls) in values.iter().zip(&nulls) {
                if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                    bytes[end] = NULL;
                    end += 1;
                } else {
                    end += values.write(row, &mut bytes[end..]);
                }
            }
            end
        }));
        Ok(())
    }

    #[inline]
    pub fn get(&self, row: usize) -> &[u8] {
        &self.bytes[self.bounds[row]..self.bounds[row + 1]]
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.bounds.windows(2).map(|bounds| &self.bytes[bounds[0]..bounds[1]])
    }
}
