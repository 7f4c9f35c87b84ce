//! A report's filters as SQL. Every value is checked against its column's type and written anew.

use arrow::datatypes::DataType;
use serde_json::Value;

use super::model::type_name;
use super::period::parse_day;
use crate::sql::{Zone, parse_time, quote_text, unknown};
use crate::{Error, Result};

const MOST_VALUES: usize = 10_000;
const TESTS: [(&str, &str); 4] = [("gt", ">"), ("gte", ">="), ("lt", "<"), ("lte", "<=")];

/// A dimension or a metric that is filtered.
pub struct Subject<'a> {
    pub name: &'a str,
    pub sql: String,
    pub data_type: &'a DataType,
}

/// Whether the filter leaves at most one value.
pub fn is_one_value(filter: &Value) -> bool {
    !filter.is_object() && filter.as_array().is_none_or(|values| values.len() <= 1)
}

impl Subject<'_> {
    pub fn condition(&self, filter: &Value) -> Result<String> {
        let Value::Object(tests) = filter else { return self.among(filter) };
        let test = |(test, value): (&String, &Value)| match TESTS.iter().find(|(name, _)| name == test) {
            Some((name @ ("gt" | "lte"), _)) if self.is_only_a_day(value) => Err(self.needs_a_time(name)),
            Some((_, operator)) => Ok(format!("{} {operator} {}", self.sql, self.constant(value)?)),
            None if test == "not" => Ok(format!("(({}) is not true)", self.among(value)?)),
            None => Err(self.mistake(&unknown("test", test, TESTS.iter().map(|test| test.0).chain(["not"])))),
        };
        if tests.is_empty() {
            return Err(self.mistake("an object needs one of gt, gte, lt, lte and not"));
        }
        Ok(tests.iter().map(test).collect::<Result<Vec<_>>>()?.join(" and "))
    }

    fn among(&self, values: &Value) -> Result<String> {
        let values = values.as_array().map_or(std::slice::from_ref(values), Vec::as_slice);
        if values.len() > MOST_VALUES {
            return Err(self.mistake(&format!("a list has at most {MOST_VALUES} values")));
        }
        if values.iter().any(|value| self.is_only_a_day(value)) {
            return Err(self.needs_a_time("a value"));
        }
        let constants = values.iter().filter(|value| !value.is_null()).map(|value| self.constant(value));
        let (constants, subject) = (constants.collect::<Result<Vec<_>>>()?, &self.sql);
        let listed = match constants.as_slice() {
            [] => "false".to_owned(),
            [constant] => format!("{subject} = {constant}"),
            _ => format!("{subject} in ({})", constants.join(", ")),
        };
        Ok(if constants.len() < values.len() { format!("({listed} or {subject} is null)") } else { listed })
    }

    fn constant(&self, value: &Value) -> Result<String> {
        let text = match value {
            Value::String(text) => Some(text.clone()),
            Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
            _ => None,
        };
        let constant = text.and_then(|text| match self.data_type {
            DataType::Boolean => text.parse::<bool>().ok().map(|truth| truth.to_string()),
            DataType::Date32 => parse_day(&text).map(|day| format!("'{day}'")),
            DataType::Timestamp(_, Some(zone)) => {
                Zone::named(zone).and_then(|zone| parse_time(&text, &zone)).ok().map(|_| quote_text(&text))
            }
            // Beside finite numbers, Rust reads only `inf` and `nan`.
            number if number.is_numeric() => text.parse::<f64>().is_ok_and(f64::is_finite).then_some(text),
            _ => Some(quote_text(&text)),
        });
        let wrong = || format!("{:.100} is no value of type {}", value.to_string(), type_name(self.data_type));
        constant.ok_or_else(|| self.mistake(&wrong()))
    }

    /// Beside a time it would stand for its first instant, where its sender means all of it.
    fn is_only_a_day(&self, value: &Value) -> bool {
        matches!(self.data_type, DataType::Timestamp(..)) && value.as_str().and_then(parse_day).is_some()
    }

    fn needs_a_time(&self, what: &str) -> Error {
        self.mistake(&format!(
            "{what} needs a time, as in 2026-03-08T09:30; for whole days use `from` and `to`, or gte and lt"
        ))
    }

    fn mistake(&self, what: &str) -> Error {
        Error::Query(format!("in the filter of `{}`: {what}", self.name))
    }
}
