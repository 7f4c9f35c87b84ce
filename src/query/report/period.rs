//! A report's time: its period, the one that it is compared with, and its grain.

use std::ops::RangeInclusive;

use arrow::datatypes::DataType;
use chrono::{Datelike, NaiveDate, TimeDelta};
use chrono_tz::Tz;

use super::model::{Column, Model};
use super::{Compare, Grain, ReportRequest};
use crate::pipeline::Metric;
use crate::sql::{Zone, parse_time, quote_text};
use crate::{Error, Result};

pub struct Period<'a> {
    pub time: &'a Column,
    grain: Option<Grain>,
    /// The conditions of the report's own period, and its days.
    own: Vec<String>,
    days: RangeInclusive<i32>,
    /// The report's own first and last day, and those that it is compared with.
    compared: Option<[RangeInclusive<NaiveDate>; 2]>,
}

/// A day written as in 2026-03-08, within the years that SQL can spell.
pub fn parse_day(text: &str) -> Option<NaiveDate> {
    text.parse().ok().filter(|day: &NaiveDate| (1000..9999).contains(&day.year()) && day.to_string() == text)
}

fn wrong(message: impl Into<String>) -> Error {
    Error::Query(message.into())
}

fn after(day: NaiveDate) -> NaiveDate {
    day + TimeDelta::days(1)
}

impl<'a> Period<'a> {
    /// `None` if the request says nothing of time.
    pub fn new(model: &'a Model, request: &ReportRequest, timezone: Tz) -> Result<Option<Self>> {
        let ReportRequest { from, to, grain, compare, .. } = request;
        if from.is_none() && to.is_none() && grain.is_none() && compare.is_none() {
            return Ok(None);
        }
        let (time, zone) = (model.time()?, Zone::new(timezone));
        let (column, is_date) = (Metric::column(&time.name), time.data_type == DataType::Date32);
        if is_date && *grain == Some(Grain::Hour) {
            return Err(wrong(format!("`{}` keeps whole days, so its finest `grain` is \"day\"", model.name)));
        }
        // An end as an instant and in SQL. A day as `to` ends when the next begins.
        let end =
            |name: &str, text: &String| match parse_day(text).map(|day| if name == "to" { after(day) } else { day }) {
                Some(day) => Ok((zone.day_start(day.to_epoch_days()), format!("'{day}'"))),
                None if is_date => Err(wrong(format!("`{name}` must be a day like 2026-03-08, not {text:.100}"))),
                None => parse_time(text, &zone).map(|instant| (instant, quote_text(text))).map_err(|_| {
                    wrong(format!(
                        "`{name}` must be a day like 2026-03-08 or a time like 2026-03-08T09:30, not {text:.100}"
                    ))
                }),
            };
        let start = from.as_ref().map(|from| end("from", from)).transpose()?;
        let stop = to.as_ref().map(|to| end("to", to)).transpose()?;
        if start.as_ref().zip(stop.as_ref()).is_some_and(|(start, stop)| start.0 >= stop.0) {
            return Err(wrong("the period is empty: `to` must come after `from`, or be the same day"));
        }
        let days = start.as_ref().map_or(i32::MIN, |start| zone.day(start.0))
            ..=stop.as_ref().map_or(i32::MAX, |stop| zone.day(stop.0 - 1));
        let tests = [(">=", start), ("<", stop)].into_iter();
        let own = tests.filter_map(|(operator, end)| Some(format!("{column} {operator} {}", end?.1))).collect();
        let compared = compare.as_ref().map(|compare| compared(request, compare)).transpose()?;
        Ok(Some(Self { time, grain: *grain, own, days, compared }))
    }

    /// The days that it reads.
    pub fn days(&self) -> Vec<RangeInclusive<i32>> {
        let other =
            self.compared.as_ref().map(|[_, other]| other.start().to_epoch_days()..=other.end().to_epoch_days());
        std::iter::once(self.days.clone()).chain(other).collect()
    }

    fn within(&self, days: &RangeInclusive<NaiveDate>) -> String {
        format!("{0} >= '{1}' and {0} < '{2}'", Metric::column(&self.time.name), days.start(), after(*days.end()))
    }

    /// With a comparison, the conditions that choose the rows of the report's own period, and of the other.
    pub fn choices(&self) -> Option<[String; 2]> {
        self.compared.as_ref().map(|periods| periods.each_ref().map(|days| self.within(days)))
    }

    /// What a row must meet to be in either period.
    pub fn conditions(&self) -> Vec<String> {
        let Some([own, other]) = &self.compared else { return self.own.clone() };
        // Their span is said apart, since scans skip rows only by plain comparisons.
        let span = *own.start().min(other.start())..=*own.end().max(other.end());
        vec![self.within(&span), format!("({} or {})", self.within(own), self.within(other))]
    }

    /// The time as a dimension: moved from the other period to the report's own, and cut to the grain.
    pub fn dimension(&self) -> String {
        let mut time = Metric::column(&self.time.name);
        if let Some([own, other]) = &self.compared {
            let moved = format!("{time} + interval '{}'", self.distance(*other.start(), *own.start()));
            time = format!("case when {} then {moved} else {time} end", self.within(other));
        }
        match self.grain {
            None => time,
            Some(Grain::Hour) => format!("date_trunc('hour', {time})"),
            Some(Grain::Day) => format!("cast({time} as date)"),
            Some(grain) => format!("cast(date_trunc('{}', {time}) as date)", grain.unit()),
        }
    }

    /// Months line up with months, whatever their lengths.
    fn distance(&self, from: NaiveDate, to: NaiveDate) -> String {
        let month = |day: NaiveDate| day.year() * 12 + day.month() as i32;
        match self.grain >= Some(Grain::Month) && from.day() == to.day() {
            true => format!("{} months", month(to) - month(from)),
            false => format!("{} days", (to - from).num_days()),
        }
    }

    /// Whether, in each period, a row of the answer has only one value of the model's time.
    pub fn keeps_times_apart(&self, is_dimension: bool) -> bool {
        if self.time.data_type != DataType::Date32 {
            // Moving a time over a change of the clocks can join two hours.
            return is_dimension && self.grain.is_none() && self.compared.is_none();
        }
        (is_dimension && self.grain <= Some(Grain::Day)) || self.days().iter().all(|days| days.start() == days.end())
    }
}

fn compared(request: &ReportRequest, compare: &Compare) -> Result<[RangeInclusive<NaiveDate>; 2]> {
    let days = |from: Option<&String>, to: Option<&String>| {
        let days = from.and_then(|from| parse_day(from)).zip(to.and_then(|to| parse_day(to)));
        days.filter(|(from, to)| from <= to).map(|(from, to)| from..=to).ok_or_else(|| {
            wrong("with `compare`, both periods need `from` and `to` as days like 2026-03-08, the earlier first")
        })
    };
    let own = days(request.from.as_ref(), request.to.as_ref())?;
    let other = match compare {
        Compare::Days { from, to } => days(Some(from), Some(to))?,
        Compare::Previous => {
            let length = after(*own.end()) - *own.start();
            days(Some(&(*own.start() - length).to_string()), Some(&(*own.end() - length).to_string()))?
        }
    };
    if own.start() <= other.end() && other.start() <= own.end() {
        return Err(wrong("the period of `compare` overlaps the report's own: choose other days, or ask twice"));
    }
    Ok([own, other])
}
