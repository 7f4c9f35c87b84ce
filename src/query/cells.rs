//! The text of each value, which is the same in every output.

use std::io::Write;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Date32Type, Decimal128Type, Int64Type, TimeUnit, TimestampMicrosecondType};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use chrono::NaiveDate;

use crate::error::Result;
use crate::sql::{DAY, SECOND, Zone};

/// What an output must know of a column to quote it.
#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    /// Numbers and booleans, which are never quoted.
    Bare,
    /// Numbers, but also `NaN` and `inf`.
    Float,
    /// Dates and times, which have no character to escape.
    Calendar,
    Text,
}

type WriteCell<'a> = Box<dyn FnMut(usize, &mut Vec<u8>) + 'a>;

pub struct Cells<'a> {
    pub style: Style,
    nulls: Option<NullBuffer>,
    write: WriteCell<'a>,
}

impl<'a> Cells<'a> {
    pub fn new(column: &'a ArrayRef) -> Result<Self> {
        let write: WriteCell = match column.data_type() {
            DataType::Int64 => {
                let values = column.as_primitive::<Int64Type>();
                Box::new(|row, out| out.extend_from_slice(itoa::Buffer::new().format(values.value(row)).as_bytes()))
            }
            DataType::Decimal128(_, scale @ 0..) => {
                let values = column.as_primitive::<Decimal128Type>();
                Box::new(|row, out| write_decimal(values.value(row), *scale as usize, out))
            }
            DataType::Utf8 => {
                let values = column.as_string::<i32>();
                Box::new(|row, out| out.extend_from_slice(values.value(row).as_bytes()))
            }
            DataType::Date32 => {
                let (values, mut dates) = (column.as_primitive::<Date32Type>(), Dates::default());
                Box::new(move |row, out| dates.write(values.value(row), out))
            }
            DataType::Timestamp(TimeUnit::Microsecond, Some(zone)) => {
                let values = column.as_primitive::<TimestampMicrosecondType>();
                let (mut wall_clock, mut dates) = (Zone::named(zone)?.wall_clock(), Dates::default());
                Box::new(move |row, out| dates.write_time(values.value(row), wall_clock(values.value(row)), out))
            }
            _ => {
                let formatter = ArrayFormatter::try_new(column, &FormatOptions::new().with_null("NULL"))?;
                // Writing to memory cannot fail, and the formatter shows its own errors as text.
                Box::new(move |row, out| drop(write!(out, "{}", formatter.value(row))))
            }
        };
        let style = match column.data_type() {
            other if other.is_floating() => Style::Float,
            other if other.is_numeric() || *other == DataType::Boolean => Style::Bare,
            DataType::Date32 | DataType::Timestamp(TimeUnit::Microsecond, Some(_)) => Style::Calendar,
            _ => Style::Text,
        };
        Ok(Self { style, nulls: column.logical_nulls(), write })
    }

    /// Appends a row's value as UTF-8, or returns false if it is null.
    pub fn write(&mut self, row: usize, out: &mut Vec<u8>) -> bool {
        let is_there = self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
        if is_there {
            (self.write)(row, out);
        }
        is_there
    }
}

/// Unlike Arrow, this keeps every digit of a value that is longer than its type says.
fn write_decimal(value: i128, scale: usize, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value.unsigned_abs()).as_bytes();
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
    if value < 0 {
        out.push(b'-');
    }
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    if scale > 0 {
        out.push(b'.');
        out.resize(out.len() + scale - fraction.len(), b'0');
        out.extend_from_slice(fraction);
    }
}

/// Remembers the text of the last date, which the next row mostly shares.
#[derive(Default)]
struct Dates {
    day: Option<i32>,
    text: String,
}

impl Dates {
    fn write(&mut self, day: i32, out: &mut Vec<u8>) {
        if self.day.replace(day) != Some(day) {
            self.text = NaiveDate::from_epoch_days(day).map_or_else(|| format!("day {day}"), |date| date.to_string());
        }
        out.extend_from_slice(self.text.as_bytes());
    }

    /// RFC 3339. That has no form for an old offset with seconds in it, so such a time is given in UTC.
    fn write_time(&mut self, instant: i64, wall: i64, out: &mut Vec<u8>) {
        const MINUTE: i64 = 60 * SECOND;
        let wall = if (wall - instant) % MINUTE == 0 { wall } else { instant };
        let (second, micros) = (wall.rem_euclid(DAY) / SECOND, wall.rem_euclid(SECOND));
        let offset = (wall - instant) / MINUTE;
        self.write(wall.div_euclid(DAY) as i32, out);
        write_field::<2>(b'T', second / 3600, out);
        write_field::<2>(b':', second / 60 % 60, out);
        write_field::<2>(b':', second % 60, out);
        match micros {
            0 => {}
            _ if micros % 1000 == 0 => write_field::<3>(b'.', micros / 1000, out),
            _ => write_field::<6>(b'.', micros, out),
        }
        write_field::<2>(if offset < 0 { b'-' } else { b'+' }, offset.abs() / 60, out);
        write_field::<2>(b':', offset.abs() % 60, out);
    }
}

fn write_field<const DIGITS: usize>(separator: u8, mut value: i64, out: &mut Vec<u8>) {
    let mut digits = [b'0'; DIGITS];
    for digit in digits.iter_mut().rev() {
        *digit += (value % 10) as u8;
        value /= 10;
    }
    out.push(separator);
    out.extend_from_slice(&digits);
}
