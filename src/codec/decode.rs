//! Ordered rows back to Arrow, a column at a time. Each *cursor* is the rest of a row; an empty one reads null.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Date32Array, Decimal128Array, Float64Array, Int64Array, NullBufferBuilder, StringArray,
    TimestampMicrosecondArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::DataType;

use super::{NULL, ordered_bits};
use crate::{Error, Result};

#[inline]
fn number_length(bytes: &[u8]) -> usize {
    match bytes.first() {
        None => 0,
        Some(&NULL) => 1,
        Some(&tag) => (1 + usize::from(if tag < 0x80 { 0x7f - tag } else { tag - 0x80 })).min(bytes.len()),
    }
}

#[inline(always)]
fn text_length(bytes: &[u8]) -> usize {
    // Most texts are short, and end within one comparison of 16 bytes.
    const ONES: u128 = u128::MAX / 255;
    if bytes.first() == Some(&NULL) {
        return 1;
    }
    let word = first_bytes(bytes, 16);
    match word.wrapping_sub(ONES) & !word & ONES << 7 {
        0 => memchr::memchr(0, bytes).map_or(bytes.len(), |end| end + 1),
        zeros => (zeros.trailing_zeros() as usize / 8 + 1).min(bytes.len()),
    }
}

/// The length of the value with which `bytes` begin.
#[inline(always)]
pub fn value_length(kind: &DataType, bytes: &[u8]) -> usize {
    if matches!(kind, DataType::Utf8) { text_length(bytes) } else { number_length(bytes) }
}

/// The first `length` bytes, 16 at most, as a little-endian number.
#[inline(always)]
pub fn first_bytes(bytes: &[u8], length: usize) -> u128 {
    let word = |chunk: &[u8; 8]| u128::from(u64::from_le_bytes(*chunk));
    let half = |chunk: &[u8; 4]| u128::from(u32::from_le_bytes(*chunk));
    // Fewer than 16 are read as their two ends, which overlap.
    let all = if let Some(all) = bytes.first_chunk() {
        u128::from_le_bytes(*all)
    } else if let Some((low, high)) = bytes.first_chunk().zip(bytes.last_chunk()) {
        word(low) | word(high) << (8 * (bytes.len() - 8))
    } else if let Some((low, high)) = bytes.first_chunk().zip(bytes.last_chunk()) {
        half(low) | half(high) << (8 * (bytes.len() - 4))
    } else {
        bytes.iter().rfold(0, |all, &byte| all << 8 | u128::from(byte))
    };
    all & !u128::MAX.unbounded_shl(8 * length as u32)
}

/// Moves each cursor past one value.
pub fn skip_column(kind: &DataType, cursors: &mut [&[u8]]) {
    cursors.iter_mut().for_each(|cursor| *cursor = &cursor[value_length(kind, cursor)..]);
}

/// Takes a number's tag and bytes, or nothing for a null.
#[inline(always)]
fn take_number<'a>(cursor: &mut &'a [u8], nulls: &mut NullBufferBuilder) -> Option<(u8, &'a [u8], &'a [u8])> {
    let row = *cursor;
    let (value, rest) = row.split_at(number_length(row));
    *cursor = rest;
    let number = value.split_first().filter(|(tag, _)| **tag != NULL);
    nulls.append(number.is_some());
    number.map(|(&tag, digits)| (tag, digits, &row[1..]))
}

fn widen(tag: u8, digits: &[u8]) -> i128 {
    digits.iter().fold(-i128::from(tag < 0x80), |value, &digit| value << 8 | i128::from(digit))
}

fn read_ints(cursors: &mut [&[u8]], nulls: &mut NullBufferBuilder) -> Vec<i64> {
    let read = |cursor| match take_number(cursor, nulls) {
        Some((0x81..=0x88, digits, &[a, b, c, d, e, f, g, h, ..])) if !digits.is_empty() => {
            (u64::from_be_bytes([a, b, c, d, e, f, g, h]) >> (64 - 8 * digits.len())) as i64
        }
        Some((tag, digits, _)) => widen(tag, digits) as i64,
        None => 0,
    };
    cursors.iter_mut().map(read).collect()
}

fn read_text(cursors: &mut [&[u8]], mut nulls: NullBufferBuilder) -> Result<StringArray> {
    let (mut bytes, mut offsets) = (Vec::with_capacity(16 * cursors.len() + 16), Vec::with_capacity(cursors.len() + 1));
    offsets.push(0);
    for cursor in cursors {
        let length = text_length(cursor);
        nulls.append(cursor.first().is_some_and(|&first| first != NULL));
        let (start, text) = (bytes.len(), length.saturating_sub(1));
        if text <= 16 {
            // A copy of a fixed size needs no call.
            bytes.extend_from_slice(&first_bytes(cursor, 16).to_le_bytes());
            bytes.truncate(start + text);
        } else {
            bytes.extend_from_slice(&cursor[..text]);
        }
        offsets.push(bytes.len() as i32);
        *cursor = &cursor[length..];
    }
    if i32::try_from(bytes.len()).is_err() {
        return Err(Error::TooLarge("one batch of a text column is over 2 GiB".to_owned()));
    }
    bytes.iter_mut().for_each(|byte| *byte = byte.wrapping_sub(1));
    Ok(StringArray::try_new(OffsetBuffer::new(offsets.into()), bytes.into(), nulls.finish())?)
}

/// Each column up to the last that is `wanted`, with whether it is. Those ascend.
pub fn up_to_last<'a>(kinds: &'a [DataType], wanted: &[usize]) -> impl Iterator<Item = (&'a DataType, bool)> {
    let kinds = kinds.iter().enumerate().take(wanted.last().map_or(0, |last| last + 1));
    kinds.map(|(column, kind)| (kind, wanted.contains(&column)))
}

/// Reads those of the next columns that are wanted, and passes over the others.
pub fn read_columns<'a>(
    columns: impl Iterator<Item = (&'a DataType, bool)>,
    cursors: &mut [&[u8]],
) -> Result<Vec<ArrayRef>> {
    let mut read = Vec::new();
    for (kind, is_wanted) in columns {
        if is_wanted {
            read.push(read_column(kind, cursors)?);
        } else {
            skip_column(kind, cursors);
        }
    }
    Ok(read)
}

/// Reads one value from each cursor.
pub fn read_column(kind: &DataType, cursors: &mut [&[u8]]) -> Result<ArrayRef> {
    let mut nulls = NullBufferBuilder::new(cursors.len());
    if let DataType::Utf8 = kind {
        return Ok(Arc::new(read_text(cursors, nulls)?));
    }
    if let DataType::Decimal128(..) = kind {
        let read = |cursor| take_number(cursor, &mut nulls).map_or(0, |(tag, digits, _)| widen(tag, digits));
        let values: Vec<i128> = cursors.iter_mut().map(read).collect();
        return Ok(Arc::new(Decimal128Array::new(values.into(), nulls.finish()).with_data_type(kind.clone())));
    }
    let (ints, nulls) = (read_ints(cursors, &mut nulls), nulls.finish());
    Ok(match kind {
        DataType::Int64 => Arc::new(Int64Array::new(ints.into(), nulls)),
        DataType::Timestamp(..) => {
            Arc::new(TimestampMicrosecondArray::new(ints.into(), nulls).with_data_type(kind.clone()))
        }
        DataType::Date32 => Arc::new(Date32Array::new(ints.iter().map(|&day| day as i32).collect(), nulls)),
        DataType::Boolean => Arc::new(BooleanArray::new(ints.iter().map(|&flag| flag != 0).collect(), nulls)),
        DataType::Float64 => Arc::new(Float64Array::new(
            ints.iter().map(|&bits| f64::from_bits(ordered_bits(bits) as u64)).collect(),
            nulls,
        )),
        other => return Err(Error::Internal(format!("a column of type {other} cannot be part of a row"))),
    })
}
