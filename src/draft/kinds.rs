//! The type of each field, and which field is the time.

use arrow::datatypes::DataType;
use chrono_tz::Tz;

use super::names::{is_id, is_time};
use super::observed::Field;
use super::{Column, Table};
use crate::decode::{PLAUSIBLE_SECONDS, TimeRule};
use crate::pipeline::ColumnType::{self, Bool, Decimal, Float, Int, Text, Timestamp};
use crate::sql::SECOND;

/// Tried on times that need a `format`.
const FORMATS: [&str; 26] = [
    "%Y%m%d%H%M%S%3f",
    "%Y%m%d%H%M%S",
    "%Y%m%d%H%M",
    "%Y%m%d%H",
    "%Y%m%d",
    "%d/%b/%Y:%H:%M:%S %z",
    "%a %b %e %H:%M:%S %z %Y",
    "%a %b %e %H:%M:%S %Y",
    "%d-%b-%Y %H:%M:%S%.f",
    "%d %b %Y %H:%M:%S%.f",
    "%d.%m.%Y %H:%M:%S%.f",
    "%d.%m.%Y %H:%M",
    "%d.%m.%Y",
    "%d/%m/%Y %H:%M:%S%.f",
    "%m/%d/%Y %H:%M:%S%.f",
    "%d/%m/%Y %I:%M:%S %p",
    "%m/%d/%Y %I:%M:%S %p",
    "%d/%m/%Y %I:%M %p",
    "%m/%d/%Y %I:%M %p",
    "%d/%m/%Y %H:%M",
    "%m/%d/%Y %H:%M",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d-%m-%Y %H:%M:%S%.f",
    "%m-%d-%Y %H:%M:%S%.f",
    "%Y-%m-%d %I:%M:%S %p",
];
/// So many digits that fit a format are a time whatever their name.
const TELLING_DIGITS: usize = 14;
/// A time may be broken in one row of so many; `check` then shows those rows.
const ROWS_TO_A_BAD_TIME: usize = 20;

fn is_number(text: &str) -> bool {
    text.parse::<f64>().is_ok() && text.bytes().any(|byte| byte.is_ascii_digit())
}

pub fn is_number_or_time(text: &str) -> bool {
    let fits = |format| TimeRule::new(Tz::UTC, format).parse(text).is_ok();
    is_number(text) || fits(None) || FORMATS.into_iter().any(|format| fits(Some(format)))
}

/// The field's values as a column other than text reads them.
fn trimmed(field: &Field) -> impl Iterator<Item = &str> + Clone {
    field.texts().map(str::trim_ascii).filter(|text| !text.is_empty())
}

/// The type, and for a time the formats that fit.
pub fn of(field: &Field, name: &str) -> (ColumnType, Vec<&'static str>) {
    let values = trimmed(field);
    let kind = match field.stored {
        Some(DataType::Timestamp(..) | DataType::Date32 | DataType::Date64) => Timestamp,
        Some(DataType::Decimal128(precision, scale @ 0..)) => Decimal { precision, scale },
        Some(DataType::Float16 | DataType::Float32 | DataType::Float64) => Float,
        Some(DataType::Boolean) => Bool,
        _ if values.clone().next().is_none() => Text,
        _ if values.clone().all(|text| ["true", "false"].iter().any(|word| word.eq_ignore_ascii_case(text))) => Bool,
        _ => {
            let may_be_time = is_time(name) || values.clone().all(|text| !is_number(text));
            match time_formats(field, may_be_time, 0) {
                Some(formats) => return (Timestamp, formats),
                None if field.is_quoted && (is_id(name) || field.stored.is_some()) => Text,
                None => number_type(values, is_id(name)),
            }
        }
    };
    (kind, Vec::new())
}

/// `Some` if all but `misfits` of the values are times: with no formats if they need none.
fn time_formats(field: &Field, may_be_time: bool, misfits: usize) -> Option<Vec<&'static str>> {
    let fits = |format: Option<&str>| {
        let rule = TimeRule::new(Tz::UTC, format);
        let is_time = |text: &&str| {
            // chrono takes one digit where two belong, and so would read epoch numbers as dates.
            let is_short = format.is_some_and(|format| is_number(text) && text.len() != digits_of(format));
            !is_short
                && rule.parse(text).is_ok_and(|time| format.is_none() || PLAUSIBLE_SECONDS.contains(&(time / SECOND)))
        };
        trimmed(field).filter(|text| !is_time(text)).nth(misfits).is_none()
    };
    let is_telling = |format: &str| may_be_time || digits_of(format) >= TELLING_DIGITS;
    let formats: Vec<_> = FORMATS.into_iter().filter(|format| is_telling(format) && fits(Some(format))).collect();
    (!formats.is_empty() || may_be_time && fits(None)).then_some(formats)
}

/// The length of a time in a format that has only digits.
fn digits_of(format: &str) -> usize {
    match format.strip_prefix("%Y%m%d") {
        Some(rest) => 8 + rest.len(),
        None => 0,
    }
}

fn number_type<'v>(values: impl Iterator<Item = &'v str>, is_id: bool) -> ColumnType {
    let (mut digits, mut scale, mut are_whole, mut are_floats) = (0, 0, true, false);
    for text in values {
        let unsigned = text.strip_prefix('-').unwrap_or(text);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        // The zeros of a postcode and the plus of a phone number would be lost.
        let is_code = whole.starts_with('+') || whole.len() > 1 && whole.starts_with('0');
        let is_plain = whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
        let is_too_long = is_plain && fraction.is_empty() && text.trim_end_matches('.').parse::<i64>().is_err();
        if is_code || is_too_long || !(is_number(text) || ["NaN", "inf", "-inf"].contains(&text)) {
            return Text;
        }
        are_floats |= !is_plain;
        are_whole &= is_plain && fraction.bytes().all(|byte| byte == b'0');
        (digits, scale) = (digits.max(whole.len()), scale.max(fraction.len()));
    }
    match scale {
        // pandas writes `42.0` in a column of ids that has a null.
        _ if are_whole && (scale == 0 || is_id && digits <= 15) => Int,
        _ if is_id => Text,
        _ if are_floats || scale > 6 || digits > 24 => Float,
        _ => Decimal { precision: if digits > 9 { 38 } else { 18 }, scale: if scale == 2 { 2 } else { 6 } },
    }
}

/// The time that most rows have and whose name says so. Failing that, any field whose values can be read as times.
pub fn choose_time(columns: &mut [Column], rows: usize) -> Option<usize> {
    let misfits = rows / ROWS_TO_A_BAD_TIME;
    let rank = |(at, column): (usize, &Column)| {
        let is_named = is_time(&column.name);
        let formats = match column.kind {
            Timestamp => column.formats.clone(),
            _ if is_id(&column.name) || column.field.values.is_empty() => return None,
            _ => time_formats(&column.field, true, misfits.min(column.field.values.len() / 2))?,
        };
        let count = trimmed(&column.field).count();
        let has_clock = column.field.texts().any(|text| text.len() > 10 || is_number(text) && text.len() == 10);
        let rank = (count + misfits >= rows, is_named || column.kind == Timestamp, has_clock, is_named);
        (count * 2 > rows).then_some((rank, std::cmp::Reverse(at), formats))
    };
    let (_, std::cmp::Reverse(at), formats) = columns.iter().enumerate().filter_map(rank).max()?;
    (columns[at].kind, columns[at].formats) = (Timestamp, formats);
    Some(at)
}

/// Gives a name that several of these streams have one type, which all their values fit.
pub fn agree(tables: &mut [Table], streams: &[usize]) {
    let names: Vec<String> = streams.iter().flat_map(|at| &tables[*at].columns).map(|c| c.name.clone()).collect();
    for name in names {
        let columns = streams.iter().filter_map(|at| tables[*at].column(&name));
        let kinds = columns.filter(|column| !column.field.values.is_empty()).map(|column| column.kind);
        let common = kinds.reduce(wider).unwrap_or(Text);
        for &stream in streams {
            let Table { columns, time, .. } = &mut tables[stream];
            for (at, column) in columns.iter_mut().enumerate() {
                if column.name == name && Some(at) != *time && column.kind != common {
                    (column.kind, column.formats) = (common, Vec::new());
                }
            }
        }
    }
}

fn wider(one: ColumnType, other: ColumnType) -> ColumnType {
    match (one, other) {
        _ if one == other => one,
        (Int, Decimal { scale, .. }) | (Decimal { scale, .. }, Int) => Decimal { precision: 38, scale },
        (Decimal { scale, .. }, Decimal { scale: other, .. }) => Decimal { precision: 38, scale: scale.max(other) },
        (Float, Decimal { .. } | Int) | (Decimal { .. } | Int, Float) => Float,
        _ => Text,
    }
}
