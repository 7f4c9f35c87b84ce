//! Rows as Postgres sends them, in text or in binary.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{
    ArrowPrimitiveType, Date32Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type, IntervalMonthDayNano,
    IntervalMonthDayNanoType, Time64MicrosecondType, TimestampMicrosecondType,
};
use bytes::BufMut;
use pgwire::messages::copy::MESSAGE_TYPE_BYTE_COPY_DATA;
use pgwire::messages::data::MESSAGE_TYPE_BYTE_DATA_ROW;
use tokio_postgres::types::Type;

use super::copy::CopyOut;
use super::fault::Outcome;
use super::numeric;
use super::request::Formats;
use super::types::{Column, EPOCH_DAYS, element_of};
use super::wire::Output;
use crate::query::Cells;
use crate::sql::{DAY, SECOND};

/// Appends a row's value, or returns false if it is null.
type Writer<'a> = Box<dyn FnMut(usize, &mut Vec<u8>) -> bool + 'a>;

/// How an answer is sent.
#[derive(Clone, Copy)]
pub enum Form<'a> {
    Rows(&'a Formats),
    Lines(&'a CopyOut),
}

/// Gives each column the Arrow type that it is written from.
pub fn conform(batch: &RecordBatch, columns: &[Column]) -> Outcome<Vec<ArrayRef>> {
    let exactly = CastOptions { safe: false, ..CastOptions::default() };
    let arrays = batch.columns().iter().zip(columns);
    arrays.map(|(array, column)| Ok(cast_with_options(array, &column.source, &exactly)?)).collect()
}

/// Writes rows until the output is full, and says how many.
pub fn write_rows(
    arrays: &[ArrayRef],
    columns: &[Column],
    form: Form,
    rows: std::ops::Range<usize>,
    output: &mut Output,
) -> Outcome<usize> {
    let (kind, are_binary) = match form {
        Form::Rows(formats) => (MESSAGE_TYPE_BYTE_DATA_ROW, formats.for_each_of(columns.len())?),
        Form::Lines(_) => (MESSAGE_TYPE_BYTE_COPY_DATA, vec![false; columns.len()]),
    };
    let writers = arrays.iter().zip(columns).zip(are_binary).map(|((array, column), is_binary)| {
        if is_binary { binary(array, &column.kind) } else { text(array, &column.kind) }
    });
    let (mut writers, mut message) = (writers.collect::<Outcome<Vec<_>>>()?, Vec::new());
    for row in rows.clone() {
        message.clear();
        message.extend([kind, 0, 0, 0, 0]);
        match form {
            Form::Rows(_) => {
                message.put_u16(writers.len() as u16);
                writers.iter_mut().for_each(|writer| write_with_length(writer, row, &mut message));
            }
            Form::Lines(copy) => copy.write_line(writers.len(), |column, out| writers[column](row, out), &mut message),
        }
        let length = message.len() as u32 - 1;
        message[1..5].copy_from_slice(&length.to_be_bytes());
        output.put_bytes(&message);
        if output.is_full() {
            return Ok(row + 1 - rows.start);
        }
    }
    Ok(rows.len())
}

fn write_with_length(writer: &mut Writer, row: usize, out: &mut Vec<u8>) {
    out.put_i32(-1);
    let start = out.len();
    if writer(row, out) {
        let length = (out.len() - start) as u32;
        out[start - 4..start].copy_from_slice(&length.to_be_bytes());
    }
}

fn unless_null<'a>(array: &'a ArrayRef, mut write: impl FnMut(usize, &mut Vec<u8>) + 'a) -> Writer<'a> {
    Box::new(move |row, out| array.is_valid(row).then(|| write(row, out)).is_some())
}

fn each<'a, T: ArrowPrimitiveType>(array: &'a ArrayRef, write: impl Fn(T::Native, &mut Vec<u8>) + 'a) -> Writer<'a> {
    let values = array.as_primitive::<T>();
    unless_null(array, move |row, out| write(values.value(row), out))
}

/// Writes what `convert` makes of the text that every other output has.
fn converted<'a>(array: &'a ArrayRef, convert: fn(&[u8], &mut Vec<u8>)) -> Outcome<Writer<'a>> {
    let (mut cells, mut text) = (Cells::new(array)?, Vec::new());
    Ok(Box::new(move |row, out| {
        text.clear();
        cells.write(row, &mut text).then(|| convert(&text, out)).is_some()
    }))
}

fn items(array: &ArrayRef, row: usize) -> std::ops::Range<usize> {
    let offsets = array.as_list::<i32>().value_offsets();
    offsets[row] as usize..offsets[row + 1] as usize
}

fn binary<'a>(array: &'a ArrayRef, kind: &Type) -> Outcome<Writer<'a>> {
    if let Some(element) = element_of(kind) {
        let values = array.as_list::<i32>().values();
        let (mut item, oid, has_nulls) = (binary(values, element)?, element.oid(), values.logical_null_count() > 0);
        return Ok(unless_null(array, move |row, out| {
            let items = items(array, row);
            let header = [u32::from(!items.is_empty()), u32::from(has_nulls), oid, items.len() as u32, 1];
            header[..if items.is_empty() { 3 } else { 5 }].iter().for_each(|&field| out.put_u32(field));
            items.for_each(|index| write_with_length(&mut item, index, out));
        }));
    }
    Ok(match *kind {
        Type::BOOL => unless_null(array, |row, out| out.push(array.as_boolean().value(row).into())),
        Type::INT2 => each::<Int16Type>(array, |value, out| out.put_i16(value)),
        Type::INT4 => each::<Int32Type>(array, |value, out| out.put_i32(value)),
        Type::INT8 => each::<Int64Type>(array, |value, out| out.put_i64(value)),
        Type::FLOAT4 => each::<Float32Type>(array, |value, out| out.put_f32(value)),
        Type::FLOAT8 => each::<Float64Type>(array, |value, out| out.put_f64(value)),
        Type::NUMERIC => converted(array, numeric::write_binary)?,
        Type::BYTEA => unless_null(array, |row, out| out.put_slice(array.as_binary::<i32>().value(row))),
        Type::DATE => each::<Date32Type>(array, |days, out| out.put_i32(days.saturating_sub(EPOCH_DAYS))),
        Type::TIME => each::<Time64MicrosecondType>(array, |micros, out| out.put_i64(micros)),
        Type::TIMESTAMP | Type::TIMESTAMPTZ => each::<TimestampMicrosecondType>(array, |micros, out| {
            out.put_i64(micros.saturating_sub(i64::from(EPOCH_DAYS) * DAY));
        }),
        Type::INTERVAL => each::<IntervalMonthDayNanoType>(array, |interval, out| {
            out.put_i64(interval.nanoseconds / 1000);
            out.put_i32(interval.days);
            out.put_i32(interval.months);
        }),
        _ => text(array, kind)?,
    })
}

fn text<'a>(array: &'a ArrayRef, kind: &Type) -> Outcome<Writer<'a>> {
    if let Some(element) = element_of(kind) {
        let (mut item, mut text) = (text(array.as_list::<i32>().values(), element)?, Vec::new());
        return Ok(unless_null(array, move |row, out| {
            out.push(b'{');
            for (place, index) in items(array, row).enumerate() {
                out.extend((place > 0).then_some(b','));
                text.clear();
                if item(index, &mut text) { write_item(&text, out) } else { out.put_slice(b"NULL") }
            }
            out.push(b'}');
        }));
    }
    Ok(match *kind {
        Type::BOOL => unless_null(array, |row, out| out.push(if array.as_boolean().value(row) { b't' } else { b'f' })),
        Type::FLOAT4 | Type::FLOAT8 => converted(array, write_float)?,
        Type::BYTEA => converted(array, |hex, out| out.extend(b"\\x".iter().chain(hex)))?,
        Type::TIMESTAMP | Type::TIMESTAMPTZ => converted(array, write_time)?,
        Type::INTERVAL => each::<IntervalMonthDayNanoType>(array, write_interval),
        _ => {
            let mut cells = Cells::new(array)?;
            Box::new(move |row, out| cells.write(row, out))
        }
    })
}

fn write_item(text: &[u8], out: &mut Vec<u8>) {
    let is_special = |byte: &u8| *byte <= b' ' || b"{},\"\\".contains(byte);
    if !(text.is_empty() || text.eq_ignore_ascii_case(b"null") || text.iter().any(is_special)) {
        return out.put_slice(text);
    }
    out.push(b'"');
    for &byte in text {
        out.extend(b"\"\\".contains(&byte).then_some(b'\\').into_iter().chain([byte]));
    }
    out.push(b'"');
}

fn write_float(text: &[u8], out: &mut Vec<u8>) {
    out.put_slice(match text {
        b"inf" => b"Infinity",
        b"-inf" => b"-Infinity",
        _ => text.strip_suffix(b".0").unwrap_or(text),
    });
}

/// From RFC 3339: with a space for the `T`, and no zeros at the end of the fraction or the offset.
fn write_time(text: &[u8], out: &mut Vec<u8>) {
    let (mut clock, offset) = match text {
        [.., b'+' | b'-', _, _, b':', _, _] => text.split_at(text.len() - "+00:00".len()),
        _ => (text, &[][..]),
    };
    while let Some(shorter) = clock.strip_suffix(b"0").filter(|_| clock.contains(&b'.')) {
        clock = shorter;
    }
    out.extend(clock.iter().map(|&byte| if byte == b'T' { b' ' } else { byte }));
    out.put_slice(offset.strip_suffix(b":00").unwrap_or(offset));
}

fn write_interval(IntervalMonthDayNano { months, days, nanoseconds }: IntervalMonthDayNano, out: &mut Vec<u8>) {
    let counts = [(months / 12, "year"), (months % 12, "mon"), (days, "day")].into_iter().filter(|part| part.0 != 0);
    let mut parts: Vec<_> =
        counts.map(|(count, unit)| format!("{count} {unit}{}", if count == 1 { "" } else { "s" })).collect();
    let micros = (nanoseconds / 1000).abs();
    if micros != 0 || parts.is_empty() {
        let (sign, seconds) = (if nanoseconds <= -1000 { "-" } else { "" }, micros / SECOND);
        let fraction = format!(".{:06}", micros % SECOND);
        let fraction = fraction.trim_end_matches(['0', '.']);
        parts.push(format!("{sign}{:02}:{:02}:{:02}{fraction}", seconds / 3600, seconds / 60 % 60, seconds % 60));
    }
    out.put_slice(parts.join(" ").as_bytes());
}
