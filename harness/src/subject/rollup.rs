//! `group by`, `count` and `sum` over the model's rows.

use std::collections::BTreeMap;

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
