//! Reads `[dimension.NAME]`: a table of current rows, known by a key.

use std::time::Duration;

use arrow::datatypes::SchemaRef;
use chrono_tz::Tz;

use super::setting::{Checked, Setting, Table};
use super::stream::{self, Formulas};
use super::value::{Value, address, web_request};
use super::{ColumnType, Pipeline, Stream};
use crate::postgres::Postgres;
use crate::sql::unknown;
use crate::{Error, Result};

const KEYS: [&str; 9] = ["key", "columns", "csv", "url", "headers", "postgres", "query", "every", "delete_missing"];
const DEFAULT_EVERY: Duration = Duration::from_secs(300);

#[derive(Debug)]
pub struct Dimension {
    /// Its columns and how they are read. The key is the `id`, and `time` means nothing.
    pub rows: Stream,
    pub fetch: Option<Fetch>,
    pub every: Duration,
    /// Whether a whole table takes away the keys that it lacks.
    pub delete_missing: bool,
}

/// From where the server gets a dimension's rows by itself.
#[derive(Debug)]
pub enum Fetch {
    Url { url: Value, headers: Vec<(String, Value)> },
    Postgres { url: Value, query: String },
}

impl Dimension {
    pub fn name(&self) -> &str {
        &self.rows.name
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.rows.schema
    }

    pub fn key(&self) -> &[usize] {
        &self.rows.id
    }

    pub fn key_names(&self) -> Vec<String> {
        self.key().iter().map(|&column| self.rows.columns[column].name.clone()).collect()
    }
}

impl Pipeline {
    /// The position of a dimension in the file.
    pub(crate) fn dimension(&self, name: &str) -> Result<usize> {
        let names = self.dimensions.iter().map(Dimension::name);
        let found = names.clone().position(|known| known == name);
        found.ok_or_else(|| Error::NotFound(unknown("dimension", name, names)))
    }

    /// What the decoder reads under this number: the streams, and then the dimensions.
    pub(crate) fn input(&self, number: usize) -> Option<&Stream> {
        match number.checked_sub(self.streams.len()) {
            None => self.streams.get(number),
            Some(dimension) => self.dimensions.get(dimension).map(|dimension| &dimension.rows),
        }
    }
}

pub(super) fn declare<'a>(setting: &Setting<'a>, zone: Tz) -> Checked<(Dimension, Formulas<'a>)> {
    let table = setting.table(&KEYS)?;
    let (mut rows, formulas) = stream::declare_columns(&table, zone)?;
    let key = table.require("key")?;
    rows.id = stream::find_columns(key, &rows.columns)?;
    if let Some(float) = rows.id.iter().map(|&at| &rows.columns[at]).find(|column| column.kind == ColumnType::Float) {
        return Err(
            key.fault(format!("the float `{}` cannot be a key: declare it as int, decimal or text", float.name))
        );
    }
    let dimension = Dimension {
        rows,
        fetch: fetch(&table)?,
        every: table.optional("every", Setting::pause)?.unwrap_or(DEFAULT_EVERY),
        delete_missing: table.optional("delete_missing", Setting::flag)?.unwrap_or(false),
    };
    Ok((dimension, formulas))
}

fn fetch(table: &Table) -> Checked<Option<Fetch>> {
    for (key, needs) in [("headers", &["url"][..]), ("query", &["postgres"]), ("every", &["url", "postgres"])] {
        if let Some(setting) = table.get(key).filter(|_| needs.iter().all(|other| table.get(other).is_none())) {
            return Err(setting.fault(format!("`{key}` needs `{}`", needs.join("` or `"))));
        }
    }
    Ok(match (table.get("url"), table.get("postgres")) {
        (None, None) => None,
        (Some(_), Some(second)) => return Err(second.fault("a dimension has one source: remove `url` or `postgres`")),
        (Some(url), None) => {
            let (url, headers) = web_request(url, table)?;
            Some(Fetch::Url { url, headers })
        }
        (None, Some(url)) => Some(Fetch::Postgres {
            url: address(url, |text| Ok(Postgres::parse(text)?.has_password()))?,
            query: table.require("query")?.text()?.to_owned(),
        }),
    })
}

#[cfg(test)]
mod tests {
    use crate::pipeline::Pipeline;
    use crate::pipeline::tests::SHOP;

    #[test]
    fn mistakes_are_named_and_secrets_are_not_shown() {
        for (settings, message) in [
            ("key = 'itme'", "did you mean `item`"),
            ("key = 'score'", "cannot be a key"),
            ("key = 'item'\nevery = '1m'", "`every` needs `url` or `postgres`"),
            ("key = 'item'\nurl = 'file:///items.csv'", "must begin with http"),
            ("key = 'item'\npostgres = 'postgres://db/shop'", "needs the key `query`"),
            ("key = 'item'\npostgres = 'postgres://me:hunter2@db/shop'\nquery = 'table items'", "is a secret"),
            ("key = 'item'\nurl = 'https://me:hunter2@shop.example/items'", "is a secret"),
            ("key = 'item'\nurl = 'https://shop.example'\nheaders.X-Api-Key = 'hunter2'", "is a secret"),
        ] {
            let text = format!("{SHOP}[dimension.items]\ncolumns = {{ item = 'int', score = 'float' }}\n{settings}");
            let found = Pipeline::parse(&text, "shop.toml").unwrap_err().to_string();
            assert!(found.contains(message) && !found.contains("hunter2"), "{settings}: {found}");
        }
    }
}
