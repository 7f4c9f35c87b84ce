//! Local days and wall-clock times, from a table of the spans in which a zone keeps one offset.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use arrow::error::ArrowError;
use chrono::{DateTime, Offset, TimeZone};
use chrono_tz::Tz;
use parking_lot::Mutex;

pub const SECOND: i64 = 1_000_000;
pub const DAY: i64 = 86_400 * SECOND;

/// The years 1800 to 2100 in epoch seconds: the time-zone database has no change outside them.
const CHANGES: std::ops::Range<i64> = -5_364_662_400..4_133_980_800;
/// No offset has lasted for less.
const PROBE_SECONDS: i64 = 3 * 86_400;

/// A time zone. Instants and wall-clock times are microseconds, and days are days, since 1970.
#[derive(Clone, Debug)]
pub struct Zone {
    /// In order, and covering every instant.
    spans: Arc<[Span]>,
}

#[derive(Clone, Copy, Debug)]
struct Span {
    first: i64,
    last: i64,
    offset: i64,
}

impl Zone {
    pub fn new(zone: Tz) -> Self {
        Self::remembered(zone.name(), &zone)
    }

    /// The zone of an Arrow type: an IANA name or a fixed offset.
    pub(crate) fn named(name: &str) -> Result<Self, ArrowError> {
        Ok(Self::remembered(name, &name.parse::<arrow::array::timezone::Tz>()?))
    }

    fn remembered(name: &str, rules: &impl TimeZone) -> Self {
        static ZONES: LazyLock<Mutex<HashMap<String, Zone>>> = LazyLock::new(Mutex::default);
        ZONES.lock().entry(name.to_owned()).or_insert_with(|| Self { spans: find_spans(rules).into() }).clone()
    }

    /// The local day of each instant.
    pub fn days(&self, micros: &[i64]) -> Vec<i32> {
        let mut wall_clock = self.wall_clock();
        micros.iter().map(|&instant| day_of(wall_clock(instant))).collect()
    }

    pub fn day(&self, micros: i64) -> i32 {
        day_of(self.wall(micros))
    }

    /// What the clocks show at an instant.
    pub(super) fn wall(&self, instant: i64) -> i64 {
        instant.saturating_add(self.spans_from(instant)[0].offset)
    }

    /// The first instant of a local day, also where midnight is skipped or comes twice.
    pub fn day_start(&self, day: i32) -> i64 {
        self.instant(i64::from(day).saturating_mul(DAY))
    }

    /// No later instant has an earlier day than this.
    pub fn first_day_from(&self, micros: i64) -> i32 {
        let day = self.day(micros);
        day.saturating_sub(self.begins_twice(day).into())
    }

    /// No earlier instant has a later day than this.
    pub fn last_day_until(&self, micros: i64) -> i32 {
        let day = self.day(micros);
        day.saturating_add((self.day_start(day.saturating_add(1)) <= micros).into())
    }

    /// Turns instants into wall-clock times, searching only when one leaves the span of the last.
    pub(crate) fn wall_clock(&self) -> impl FnMut(i64) -> i64 + use<> {
        let zone = self.clone();
        let mut span = Span { first: 0, last: -1, offset: 0 };
        move |instant| {
            if instant < span.first || instant > span.last {
                span = zone.spans_from(instant)[0];
            }
            instant.saturating_add(span.offset)
        }
    }

    /// The first instant at which the clocks show `wall` or later.
    pub(super) fn instant(&self, wall: i64) -> i64 {
        let within = |span: &Span| Some(wall.saturating_sub(span.offset).max(span.first)).filter(|&at| at <= span.last);
        self.spans_from(wall.saturating_sub(DAY)).iter().find_map(within).unwrap_or(i64::MAX)
    }

    /// The instant that a written time means. As in input, one that the clocks skip has the offset from before.
    pub(super) fn read(&self, wall: i64) -> i64 {
        let first = self.instant(wall);
        if self.wall(first) == wall {
            first
        } else {
            wall.saturating_sub(self.spans_from(first.saturating_sub(1))[0].offset)
        }
    }

    /// Whether the clocks go back to the day before, once `day` has begun.
    pub(super) fn begins_twice(&self, day: i32) -> bool {
        self.spans_from(self.day_start(day)).get(1).is_some_and(|next| self.day(next.first) < day)
    }

    fn spans_from(&self, instant: i64) -> &[Span] {
        &self.spans[self.spans.partition_point(|span| span.last < instant)..]
    }
}

fn day_of(wall: i64) -> i32 {
    wall.div_euclid(DAY) as i32
}

/// The libraries tell the offset at an instant but not when it changes, so the changes are searched for.
fn find_spans(rules: &impl TimeZone) -> Vec<Span> {
    let offset_at = |second: i64| {
        let utc = DateTime::from_timestamp(second, 0).unwrap_or_default().naive_utc();
        i64::from(rules.offset_from_utc_datetime(&utc).fix().local_minus_utc()) * SECOND
    };
    let mut spans = Vec::new();
    let mut span = Span { first: i64::MIN, last: i64::MAX, offset: offset_at(CHANGES.start) };
    let mut before = CHANGES.start;
    while before < CHANGES.end {
        let mut after = before + PROBE_SECONDS;
        if offset_at(after) != span.offset {
            while after - before > 1 {
                let middle = before.midpoint(after);
                *(if offset_at(middle) == span.offset { &mut before } else { &mut after }) = middle;
            }
            spans.push(Span { last: after * SECOND - 1, ..span });
            span = Span { first: after * SECOND, last: i64::MAX, offset: offset_at(after) };
        }
        before = after;
    }
    spans.push(span);
    spans
}

#[cfg(test)]
mod tests {
    use super::*;

    fn micros(text: &str) -> i64 {
        DateTime::parse_from_rfc3339(text).unwrap().timestamp_micros()
    }

    #[test]
    fn days_agree_with_chrono() {
        for tz in [Tz::America__Los_Angeles, Tz::America__St_Johns, Tz::Australia__Lord_Howe, Tz::Pacific__Apia] {
            let instants: Vec<i64> = (0..50_000).map(|i| (i * 7_919_123_457 % 4_000_000_000 - 9) * SECOND).collect();
            let zone = Zone::new(tz);
            for (&instant, day) in instants.iter().zip(zone.days(&instants)) {
                assert_eq!(day, tz.timestamp_micros(instant).unwrap().date_naive().to_epoch_days());
                assert_eq!(zone.day(zone.day_start(day)), day);
                assert!(zone.day(zone.day_start(day) - 1) < day);
            }
        }
    }

    #[test]
    fn days_start_where_midnight_is_skipped_or_repeated() {
        for (tz, start) in [
            (Tz::America__Sao_Paulo, "2018-11-04T01:00:00-02:00"),
            (Tz::America__Sao_Paulo, "2018-02-18T00:00:00-03:00"),
            (Tz::America__Havana, "2023-11-05T00:00:00-04:00"),
        ] {
            let zone = Zone::new(tz);
            assert_eq!(zone.day_start(zone.day(micros(start) + DAY / 2)), micros(start));
        }
    }

    #[test]
    fn a_range_of_times_covers_the_day_that_the_clocks_go_back_to() {
        let zone = Zone::new(Tz::America__St_Johns);
        let (midnight, again) = (micros("2010-11-07T00:00:00-02:30"), micros("2010-11-06T23:30:00-03:30"));
        let day = zone.day(midnight);
        assert_eq!(
            (zone.first_day_from(midnight), zone.day(again), zone.last_day_until(again)),
            (day - 1, day - 1, day)
        );
        assert_eq!((zone.first_day_from(midnight + 2 * DAY), zone.last_day_until(midnight - 1)), (day + 1, day - 1));
    }

    #[test]
    fn extremes_do_not_overflow() {
        let zone = Zone::new(Tz::Asia__Kolkata);
        assert!(zone.day(i64::MIN) < zone.day(i64::MAX));
        assert!(zone.day_start(i32::MIN) < zone.day_start(i32::MAX));
    }
}
