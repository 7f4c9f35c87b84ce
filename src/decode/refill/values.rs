//! A stored column as JSON that reads back to the same values.

use std::fmt::Write;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, TimestampMicrosecondType};
use chrono::{DateTime, SecondsFormat};
use chrono_tz::Tz;
use serde::de::IgnoredAny;

use crate::Result;
use crate::decode::time::TimeRule;
use crate::pipeline::{Column, ColumnType};

pub fn as_json(column: &Column, zone: Tz, values: &ArrayRef) -> Result<StringArray> {
    let quoted = |text: &str| serde_json::Value::from(text).to_string();
    Ok(match column.kind {
        ColumnType::Text => {
            // Nested JSON was kept as it was written, and paths can go into it again.
            let is_nested = |text: &str| {
                text.starts_with(['{', '['])
                    && text.ends_with(['}', ']'])
                    && serde_json::from_str::<IgnoredAny>(text).is_ok()
            };
            let json = |text: &str| if is_nested(text) { text.to_owned() } else { quoted(text) };
            values.as_string::<i32>().iter().map(|text| text.map(json)).collect()
        }
        ColumnType::Float => {
            let json = |float: f64| if float.is_finite() { float.to_string() } else { quoted(&float.to_string()) };
            values.as_primitive::<Float64Type>().iter().map(|float| float.map(json)).collect()
        }
        ColumnType::Timestamp => {
            let (format, rule) = (column.format.as_deref(), TimeRule::new(zone, column.format.as_deref()));
            let json = |micros: i64| {
                let time = DateTime::from_timestamp_micros(micros)?;
                let mut formatted = [zone, Tz::UTC].into_iter().filter_map(|zone| {
                    let mut text = String::new();
                    write!(text, "{}", time.with_timezone(&zone).format(format?)).ok().map(|()| text)
                });
                let text = formatted.find(|text| rule.parse(text) == Ok(micros));
                Some(quoted(&text.unwrap_or_else(|| time.to_rfc3339_opts(SecondsFormat::AutoSi, true))))
            };
            values.as_primitive::<TimestampMicrosecondType>().iter().map(|micros| micros.and_then(json)).collect()
        }
        ColumnType::Int | ColumnType::Bool | ColumnType::Decimal { .. } => {
            cast(values.as_ref() as &dyn Array, &DataType::Utf8)?.as_string().clone()
        }
    })
}
