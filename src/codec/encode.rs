//! Arrow columns to ordered rows.

use std::borrow::Cow;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Float64Type, Int64Type, TimeUnit, TimestampMicrosecondType,
};
use trueup_dataflows::keys::time_bytes;

use super::{NULL, canonical, ordered_bits};
use crate::{Error, Result};

/// Values are written in pieces of a fixed size, which may run this far past their end.
const SLACK: usize = 32;

enum Values<'a> {
    Int(Cow<'a, [i64]>),
    Wide(&'a [i128]),
    Text(&'a [i32], &'a [u8]),
}

impl<'a> Values<'a> {
    fn of(column: &'a ArrayRef) -> Result<Self> {
        let float = |&value: &f64| ordered_bits(canonical(value).to_bits() as i64);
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

    /// The most that a value takes, apart from its text.
    fn most_bytes(&self) -> usize {
        match self {
            Self::Int(_) => 9,
            Self::Wide(_) => 17,
            Self::Text(..) => 1,
        }
    }

    /// Appends each value to its row.
    fn write(&self, nulls: Option<&NullBuffer>, bytes: &mut [u8], ends: &mut [usize]) {
        match self {
            Self::Int(values) => append(values.iter(), nulls, bytes, ends, |&value, out| {
                let (sign, out) = (value >> 63, &mut out[..9]);
                let length = 8 - (value ^ sign).leading_zeros() / 8;
                out[0] = (0x80 + length as u8) ^ sign as u8;
                out[1..].copy_from_slice(&value.wrapping_shl(64 - 8 * length).to_be_bytes());
                1 + length as usize
            }),
            Self::Wide(values) => append(values.iter(), nulls, bytes, ends, |&value, out| {
                let sign = value >> 127;
                let length = 16 - (value ^ sign).leading_zeros() / 8;
                out[0] = (0x80 + length as u8) ^ sign as u8;
                out[1..17].copy_from_slice(&value.wrapping_shl(128 - 8 * length).to_be_bytes());
                1 + length as usize
            }),
            Self::Text(offsets, text) => append(offsets.windows(2), nulls, bytes, ends, |bounds, out| {
                write_text(&text[bounds[0] as usize..], (bounds[1] - bounds[0]) as usize, out)
            }),
        }
    }
}

/// The first `length` bytes of `from`. A short text takes no branch that depends on its length.
#[inline(always)]
fn write_text(from: &[u8], length: usize, out: &mut [u8]) -> usize {
    let copy = |from: &[u8], out: &mut [u8]| out.iter_mut().zip(from).for_each(|(to, byte)| *to = byte.wrapping_add(1));
    match (from.first_chunk::<SLACK>(), out.first_chunk_mut::<SLACK>()) {
        (Some(&piece), Some(room)) if length <= SLACK => copy(&piece, room),
        _ => copy(&from[..length], out),
    }
    out[length] = 0;
    length + 1
}

/// `write` puts a value at the start of a buffer, and returns its length.
#[inline(never)]
fn append<T>(
    values: impl Iterator<Item = T>,
    nulls: Option<&NullBuffer>,
    bytes: &mut [u8],
    ends: &mut [usize],
    write: impl Fn(T, &mut [u8]) -> usize,
) {
    let nulls = nulls.filter(|nulls| nulls.null_count() > 0);
    for (row, (value, end)) in values.zip(ends).enumerate() {
        if nulls.is_some_and(|nulls| nulls.is_null(row)) {
            bytes[*end] = NULL;
            *end += 1;
        } else {
            *end += write(value, &mut bytes[*end..]);
        }
    }
}

/// Encoded rows, in a buffer that is reused. Each has room for the most it could take, so that they can be
/// written a column at a time.
#[derive(Default)]
pub struct Rows {
    bytes: Vec<u8>,
    starts: Vec<usize>,
    ends: Vec<usize>,
}

impl Rows {
    /// Of one or more columns.
    pub fn of(columns: &[ArrayRef]) -> Result<Self> {
        let mut rows = Self::default();
        rows.encode(None, &Vec::from_iter(columns), columns.first().map_or(0, Array::len))?;
        Ok(rows)
    }

    /// Replaces the rows by those of `columns`, each after the fixed-width bytes of its time if `times` are given.
    pub fn encode(&mut self, times: Option<&[i64]>, columns: &[&ArrayRef], rows: usize) -> Result<()> {
        let values = columns.iter().map(|column| Values::of(column)).collect::<Result<Vec<_>>>()?;
        let room = SLACK + 8 + values.iter().map(Values::most_bytes).sum::<usize>();
        self.starts.clear();
        self.starts.extend((0..=rows).map(|row| row * room));
        for values in &values {
            if let Values::Text(offsets, _) = values {
                self.starts
                    .iter_mut()
                    .zip(*offsets)
                    .for_each(|(start, offset)| *start += (offset - offsets[0]) as usize);
            }
        }
        let most = self.starts.pop().unwrap_or(0);
        self.bytes.resize(most.max(self.bytes.len()), 0);
        self.ends.clone_from(&self.starts);
        append(times.unwrap_or_default().iter(), None, &mut self.bytes, &mut self.ends, |&time, out| {
            out[..8].copy_from_slice(&time_bytes(time));
            8
        });
        for (values, column) in values.iter().zip(columns) {
            values.write(column.nulls(), &mut self.bytes, &mut self.ends);
        }
        Ok(())
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.starts.iter().zip(&self.ends).map(|(&start, &end)| &self.bytes[start..end])
    }
}
