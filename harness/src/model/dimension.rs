//! A dimension: the last row that was given for each key.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value as Json;

use super::spec::{plain_columns, read_row};
use super::{Row, Table, Type, Value, fault};
use crate::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edit {
    Whole,
    Upsert,
    Delete,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DimensionText {
    key: Names,
    columns: toml::Table,
    #[serde(default)]
    delete_missing: bool,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Names {
    One(String),
    Several(Vec<String>),
}

pub struct Dimension {
    key: Vec<String>,
    columns: Vec<(String, Type)>,
    delete_missing: bool,
    rows: BTreeMap<Vec<Value>, Row>,
}

impl Dimension {
    pub fn new(DimensionText { key, columns, delete_missing }: DimensionText) -> Result<Self> {
        let key = match key {
            Names::One(name) => vec![name],
            Names::Several(names) => names,
        };
        Ok(Self { key, columns: plain_columns(columns)?, delete_missing, rows: BTreeMap::new() })
    }

    /// Of the records with one key the first counts. Returns those that count.
    pub fn edit(&mut self, edit: Edit, records: Vec<Json>) -> Result<Vec<Json>> {
        let (mut given, mut counted) = (BTreeMap::new(), Vec::new());
        for record in records {
            let row = read_row(&self.columns, &record)?;
            given.entry(row.key(&self.key).ok_or_else(|| fault(format!("{record} lacks its key")))?).or_insert_with(
                || {
                    counted.push(record);
                    row
                },
            );
        }
        match edit {
            Edit::Delete => self.rows.retain(|key, _| !given.contains_key(key)),
            Edit::Whole if self.delete_missing => self.rows = given,
            Edit::Whole | Edit::Upsert => self.rows.extend(given),
        }
        Ok(counted)
    }

    pub fn table(&self) -> Table {
        Table { columns: self.columns.clone(), rows: self.rows.values().cloned().collect() }
    }
}
