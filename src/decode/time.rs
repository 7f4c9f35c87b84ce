//! Times, from text and numbers to microseconds since the epoch.

use std::ops::Range;

use chrono::format::{Item, Parsed, StrftimeItems};
use chrono::{DateTime, NaiveDate, NaiveDateTime, Offset, TimeDelta, TimeZone};
use chrono_tz::Tz;

use super::number::Number;

/// The years 1 to 9999.
pub const VALID_MICROS: Range<i64> = -62_135_596_800_000_000..253_402_300_800_000_000;

/// The years 1990 to 2100: narrow enough that a number is in them in one unit at most.
pub const PLAUSIBLE_SECONDS: Range<i64> = 631_152_000..4_133_980_800;

/// How one column reads times.
#[derive(Debug)]
pub struct TimeRule {
    zone: Tz,
    format: Option<(String, Vec<Item<'static>>)>,
}

impl TimeRule {
    pub fn new(zone: Tz, format: Option<&str>) -> Self {
        // To chrono the `Z` of `%H:%M:%SZ` is only a letter.
        let says_utc =
            |format: &str| !format.ends_with("%Z") && ["Z", "UTC", "GMT"].iter().any(|z| format.ends_with(z));
        Self {
            zone: if format.is_some_and(says_utc) { Tz::UTC } else { zone },
            format: format.map(|format| (format.to_owned(), StrftimeItems::new(format).map(Item::to_owned).collect())),
        }
    }

    pub fn parse(&self, text: &str) -> Result<i64, String> {
        if let Some((format, items)) = &self.format {
            return self.by_format(text, items).map_err(|error| format!("does not fit `format = {format:?}`: {error}"));
        }
        if let Some(micros) = text.parse().map_or_else(|_| self.year_first(text.as_bytes()), epoch_to_micros) {
            return Ok(micros);
        }
        if let Ok(number) = Number::parse(text) {
            let whole = number.truncated(0).and_then(|whole| i64::try_from(whole).ok());
            let micros = whole.and_then(epoch_scale).and_then(|scale| number.truncated(scale));
            return micros.map(|micros| micros as i64).ok_or_else(|| {
                "is no time from 1990 to 2100 in epoch seconds, milliseconds, microseconds or nanoseconds; \
                 give the column a `format`"
                    .to_owned()
            });
        }
        DateTime::parse_from_rfc2822(text).map(|time| time.timestamp_micros()).map_err(|_| {
            "is no time such as 2026-03-08T14:30:00Z; give the column a `format`, such as \"%d/%m/%Y %H:%M\" or \
             \"%m/%d/%Y %H:%M\""
                .to_owned()
        })
    }

    fn by_format(&self, text: &str, items: &[Item<'static>]) -> chrono::ParseResult<i64> {
        let mut parsed = Parsed::new();
        chrono::format::parse(&mut parsed, text, items.iter())?;
        if parsed.timestamp().is_none() {
            // A format may stop at the day or the hour.
            if parsed.hour_mod_12().is_none() {
                parsed.set_hour(0)?;
            }
            if parsed.minute().is_none() {
                parsed.set_minute(0)?;
            }
        }
        if parsed.timestamp().is_some() || parsed.offset().is_some() {
            return Ok(parsed.to_datetime()?.timestamp_micros());
        }
        Ok(local_to_micros(parsed.to_naive_datetime_with_offset(0)?, self.zone))
    }

    /// RFC 3339 and its relatives: `/` in the date, a space for `T`, no seconds, no time, no offset, no punctuation.
    fn year_first(&self, text: &[u8]) -> Option<i64> {
        let mut text = Cursor(text);
        let year = text.digits(4, 4)?;
        let punctuated = text.skip(b"-/.");
        let shortest = if punctuated { 1 } else { 2 };
        let month = text.digits(shortest, 2)?;
        (text.skip(b"-/.") == punctuated).then_some(())?;
        let date = NaiveDate::from_ymd_opt(year as i32, month, text.digits(shortest, 2)?)?;
        if text.0.is_empty() && punctuated {
            return Some(local_to_micros(date.into(), self.zone));
        }
        text.skip(b"Tt ").then_some(())?;
        let hour = text.digits(shortest, 2)?;
        let colons = text.skip(b":");
        let minute = text.digits(2, 2)?;
        let second = if colons && !text.skip(b":") { 0 } else { text.digits(2, 2)? };
        let micro = if text.skip(b".,") { text.fraction()? } else { 0 };
        // A leap second stays in its own day.
        let (second, micro) = if second == 60 { (59, 999_999) } else { (second, micro) };
        let local = date.and_hms_micro_opt(hour, minute, second, micro)?;
        if text.0.is_empty() {
            return Some(local_to_micros(local, self.zone));
        }
        text.skip(b" ");
        Some(local.and_utc().timestamp_micros() - text.offset_seconds()? * 1_000_000)
    }
}

/// A whole number of epoch seconds, milliseconds, microseconds or nanoseconds.
#[inline]
pub fn epoch_to_micros(number: i64) -> Option<i64> {
    Some(match epoch_scale(number)? {
        6 => number * 1_000_000,
        3 => number * 1000,
        0 => number,
        _ => number / 1000,
    })
}

/// The power of ten that turns an epoch number into microseconds.
#[inline]
fn epoch_scale(number: i64) -> Option<i8> {
    let Range { start, end } = PLAUSIBLE_SECONDS;
    let units = [(1000, 3), (1, 6), (1_000_000, 0), (1_000_000_000, -3)];
    units.into_iter().find(|(unit, _)| (start * unit..end * unit).contains(&number)).map(|(_, scale)| scale)
}

/// As in RFC 5545, a time that the clocks repeat or skip has the offset from before the change.
pub fn local_to_micros(local: NaiveDateTime, zone: Tz) -> i64 {
    let offset = zone.offset_from_local_datetime(&local).earliest().unwrap_or_else(|| {
        zone.offset_from_utc_datetime(&local.checked_sub_signed(TimeDelta::days(1)).unwrap_or(local))
    });
    local.and_utc().timestamp_micros() - i64::from(offset.fix().local_minus_utc()) * 1_000_000
}

struct Cursor<'a>(&'a [u8]);

impl Cursor<'_> {
    fn skip(&mut self, any_of: &[u8]) -> bool {
        let found = self.0.first().is_some_and(|byte| any_of.contains(byte));
        self.0 = &self.0[usize::from(found)..];
        found
    }

    fn digits(&mut self, at_least: usize, at_most: usize) -> Option<u32> {
        let count = self.0.iter().take(at_most).take_while(|byte| byte.is_ascii_digit()).count();
        let digits = self.0.split_off(..count)?;
        (count >= at_least).then(|| digits.iter().fold(0, |value, digit| value * 10 + u32::from(digit - b'0')))
    }

    /// Microseconds; finer digits are dropped.
    fn fraction(&mut self) -> Option<u32> {
        let before = self.0.len();
        let micros = self.digits(1, 6)? * 10u32.pow((6 - (before - self.0.len())) as u32);
        while self.skip(b"0123456789") {}
        Some(micros)
    }

    /// All that is left, as an offset from UTC.
    fn offset_seconds(mut self) -> Option<i64> {
        if matches!(self.0, b"Z" | b"z" | b"UTC" | b"GMT") {
            return Some(0);
        }
        let sign = if self.0.first() == Some(&b'-') { -1 } else { 1 };
        self.skip(b"+-").then_some(())?;
        let hours = self.digits(2, 2)?;
        let minutes = if self.skip(b":") || !self.0.is_empty() { self.digits(2, 2)? } else { 0 };
        (self.0.is_empty() && hours < 24 && minutes < 60).then(|| sign * i64::from(hours * 3600 + minutes * 60))
    }
}
