//! Column types and their values.

use std::str::FromStr;

use chrono::{DateTime, NaiveDate};
use serde_json::Value as Json;

use super::fault;
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Text,
    Int,
    Float,
    Bool,
    Timestamp,
    /// Only the result of an expression has this type.
    Date,
    Decimal {
        scale: usize,
    },
}

impl FromStr for Type {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let scale = || name.strip_prefix("decimal(")?.strip_suffix(')')?.split_once(',')?.1.trim().parse().ok();
        Ok(match name {
            "text" => Self::Text,
            "int" => Self::Int,
            "float" => Self::Float,
            "bool" => Self::Bool,
            "timestamp" => Self::Timestamp,
            _ => Self::Decimal { scale: scale().ok_or_else(|| fault(format!("{name} is not a type")))? },
        })
    }
}

/// The derived order is that of columns: text by bytes, and null last.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Value {
    Text(String),
    /// An `int`, or a `decimal` in units of its last digit.
    Number(i128),
    /// The bits of a `float`, arranged so that they sort as the numbers do.
    Float(i64),
    Bool(bool),
    /// Microseconds since the epoch.
    Time(i64),
    Date(NaiveDate),
    Null,
}

impl Value {
    /// Reads a field of a log line, or a cell of an answer.
    pub fn read(json: &Json, kind: Type) -> Result<Self> {
        Self::convert(json, kind).ok_or_else(|| fault(format!("{json} is not of the type {kind:?}")))
    }

    fn convert(json: &Json, kind: Type) -> Option<Self> {
        Some(match (json, kind) {
            (Json::Null, _) => Self::Null,
            (Json::String(text), Type::Text) => Self::Text(text.clone()),
            (Json::Number(number), Type::Int) => Self::Number(number.as_i128()?),
            (Json::Number(number), Type::Float) => {
                let bits = number.as_f64()?.to_bits() as i64;
                Self::Float(if bits < 0 { bits ^ i64::MAX } else { bits })
            }
            (Json::Bool(flag), Type::Bool) => Self::Bool(*flag),
            (Json::Number(number), Type::Timestamp) => Self::Time(epoch_micros(number.as_i128()?)?),
            (Json::String(text), Type::Timestamp) => {
                Self::Time(DateTime::parse_from_rfc3339(text).ok()?.timestamp_micros())
            }
            (Json::String(text), Type::Date) => Self::Date(text.parse().ok()?),
            (Json::Number(number), Type::Decimal { scale }) => Self::Number(scaled(&number.to_string(), scale)?),
            (Json::String(text), Type::Decimal { scale }) => Self::Number(scaled(text, scale)?),
            _ => return None,
        })
    }

    pub fn number(&self) -> Option<i128> {
        if let Self::Number(number) = self { Some(*number) } else { None }
    }

    pub fn time(&self) -> Option<i64> {
        if let Self::Time(time) = self { Some(*time) } else { None }
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

/// Seconds, milliseconds, microseconds or nanoseconds: whichever lies between 1990 and 2100.
fn epoch_micros(number: i128) -> Option<i64> {
    let readings = [number * 1_000_000, number * 1_000, number, number / 1_000];
    let plausible = 631_152_000_000_000..4_102_444_800_000_000;
    readings.into_iter().find(|micros| plausible.contains(micros)).map(|micros| micros as i64)
}

fn scaled(text: &str, scale: usize) -> Option<i128> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let fraction = fraction.trim_end_matches('0');
    (fraction.len() <= scale).then(|| format!("{whole}{fraction:0<scale$}").parse().ok())?
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_form_of_a_time_is_the_same_value() {
        let seconds = 1_772_956_800_i64;
        for form in
            [json!(seconds), json!(seconds * 1_000), json!(seconds * 1_000_000_000), json!("2026-03-08T00:00:00-08:00")]
        {
            assert_eq!(Value::read(&form, Type::Timestamp).unwrap(), Value::Time(seconds * 1_000_000));
        }
    }

    #[test]
    fn decimals_are_exact_or_refused() {
        let read = |json| Value::read(&json, "decimal(18, 2)".parse().unwrap()).ok();
        assert_eq!(read(json!(-0.3)), Some(Value::Number(-30)));
        assert_eq!(read(json!("19.990")), Some(Value::Number(1999)));
        assert_eq!(read(json!(0.001)), None);
    }

    #[test]
    fn floats_sort_by_size_and_null_last() {
        let values = [json!(-2.5), json!(-1.0), json!(0.0), json!(0.5), json!(7), Json::Null];
        assert!(values.map(|json| Value::read(&json, Type::Float).unwrap()).is_sorted());
    }
}
