//! Tables, and how one differs from a server's answer.

use std::collections::BTreeMap;

use serde_json::Value as Json;

use super::{Type, Value};
use crate::Result;

/// Named values in the order of their columns, so that the rows of one table sort by those columns.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row(pub Vec<(String, Value)>);

impl Row {
    /// The value of `column`, if the row has such a column.
    pub fn find(&self, column: &str) -> Option<&Value> {
        self.0.iter().find(|(name, _)| name == column).map(|(_, value)| value)
    }

    /// The value of `column`, or null.
    pub fn get(&self, column: &str) -> Value {
        self.find(column).cloned().unwrap_or(Value::Null)
    }

    /// The values of `columns`, unless one of them is null.
    pub fn key(&self, columns: &[String]) -> Option<Vec<Value>> {
        columns.iter().map(|column| Some(self.get(column)).filter(|value| *value != Value::Null)).collect()
    }
}

#[derive(Clone, Debug)]
pub struct Table {
    pub columns: Vec<(String, Type)>,
    pub rows: Vec<Row>,
}

impl Table {
    /// The query that reads these columns from the table `name`.
    pub fn select_from(&self, name: &str) -> String {
        let columns: Vec<_> = self.columns.iter().map(|(column, _)| format!("\"{column}\"")).collect();
        format!("select {} from {name}", columns.join(", "))
    }

    /// One line for each row that `answer`, the result of [`Self::select_from`] in any order, lacks or has too often.
    pub fn differences(&self, answer: &[Vec<Json>]) -> Result<Vec<String>> {
        let mut surplus: BTreeMap<Vec<Value>, i64> = BTreeMap::new();
        for row in &self.rows {
            *surplus.entry(self.columns.iter().map(|(name, _)| row.get(name)).collect()).or_default() -= 1;
        }
        for cells in answer {
            let values = cells.iter().zip(&self.columns).map(|(cell, (_, kind))| Value::read(cell, *kind));
            *surplus.entry(values.collect::<Result<_>>()?).or_default() += 1;
        }
        let describe = |(values, count): (Vec<Value>, i64)| {
            format!("{} {}: {values:?}", count.abs(), if count < 0 { "missing" } else { "unexpected" })
        };
        Ok(surplus.into_iter().filter(|(_, count)| *count != 0).map(describe).collect())
    }
}
