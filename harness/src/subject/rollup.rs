//! Joins, `group by` and aggregates over the model's rows.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{Model, Row, Table, Type, Value};

/// `columns` names the values of `key` and then those of `measures`.
pub fn grouped<'a, const KEY: usize, const MEASURES: usize>(
    columns: &[(&str, Type)],
    rows: impl IntoIterator<Item = &'a Row>,
    key: impl Fn(&Row) -> [Value; KEY],
    measures: impl Fn(&[&Row]) -> [Value; MEASURES],
) -> Table {
    assert_eq!(columns.len(), KEY + MEASURES);
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for row in rows {
        groups.entry(key(row)).or_default().push(row);
    }
    let names = || columns.iter().map(|(name, _)| name.to_string());
    let rows = groups.into_iter().map(|(key, rows)| Row(names().zip(key.into_iter().chain(measures(&rows))).collect()));
    Table { columns: names().zip(columns.iter().map(|(_, kind)| *kind)).collect(), rows: rows.collect() }
}

/// One row, even of none.
pub fn ungrouped<'a, const MEASURES: usize>(
    columns: &[(&str, Type)],
    rows: impl IntoIterator<Item = &'a Row>,
    measures: impl Fn(&[&Row]) -> [Value; MEASURES],
) -> Table {
    let figures = measures(&Vec::from_iter(rows));
    grouped(columns, [&Row::default()], |_| [], |_| figures.clone())
}

/// Each of `rows`, followed by the row of `dimension` that has its `key`, if any.
pub fn left_join(rows: &[Row], dimension: &Table, key: &[&str]) -> Vec<Row> {
    let joined = |row: &Row| {
        let found = dimension.rows.iter().find(|other| key.iter().all(|column| other.get(column) == row.get(column)));
        Row([&row.0[..], found.map_or(&[], |other| &other.0)].concat())
    };
    rows.iter().map(joined).collect()
}

pub fn only<'a>(rows: &[&'a Row], filter: impl Fn(&Row) -> bool) -> Vec<&'a Row> {
    rows.iter().copied().filter(|row| filter(row)).collect()
}

fn values(rows: &[&Row], column: &str) -> BTreeSet<Value> {
    rows.iter().map(|row| row.get(column)).filter(|value| *value != Value::Null).collect()
}

pub fn least(rows: &[&Row], column: &str) -> Value {
    values(rows, column).pop_first().unwrap_or(Value::Null)
}

pub fn greatest(rows: &[&Row], column: &str) -> Value {
    values(rows, column).pop_last().unwrap_or(Value::Null)
}

pub fn distinct(rows: &[&Row], column: &str) -> Value {
    Value::Number(values(rows, column).len() as i128)
}

pub fn count(rows: &[&Row], filter: impl Fn(&Row) -> bool) -> Value {
    Value::Number(rows.iter().filter(|row| filter(row)).count() as i128)
}

/// Null when there is nothing to add up.
pub fn sum(rows: &[&Row], column: &str) -> Value {
    rows.iter().filter_map(|row| row.get(column).number()).reduce(|a, b| a + b).map_or(Value::Null, Value::Number)
}

pub fn is_of(row: &Row, stream: &str) -> bool {
    row.get("stream") == stream.into()
}

pub fn is_among_first(row: &Row, limit: i128) -> bool {
    row.get("nth").number().is_some_and(|nth| nth <= limit)
}

pub fn day(model: &Model, row: &Row, column: &str) -> Value {
    Value::Date(model.day_of(row.get(column).time().unwrap()))
}
