//! Pipelines to try a server on, each with a way to make its awkward events and to work out its rollups.

mod author;
mod fleet;
mod listings;
mod owners;
mod rollup;

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use serde_json::Value as Json;

pub use author::{Author, Copies, Event};
pub use fleet::SUBJECT as FLEET;
pub use listings::SUBJECT as LISTINGS;
pub use owners::SUBJECT as OWNERS;

use crate::launcher::Answer;
use crate::model::{Model, Table};
use crate::{Error, Result};

const SECOND: i64 = 1_000_000;
const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;

pub type Tables = BTreeMap<String, Table>;

pub struct Subject {
    pub pipeline: &'static str,
    streams: &'static [&'static str],
    pub dimensions: &'static [&'static str],
    /// The start of a day on which the clocks change, in microseconds.
    midnight: i64,
    /// Events happen within a microsecond of these times after `midnight`, which lie a window or a day apart.
    edges: &'static [i64],
    /// An event of a stream at a time, or a row of a dimension. Keys and ids come from small sets, so that they meet often.
    record: fn(&mut StdRng, &str, i64) -> Json,
    rollups: fn(&Model, &Tables) -> Vec<(&'static str, Table)>,
}

impl Subject {
    /// Rows for a dimension, some of which may share a key.
    pub fn rows(&self, rng: &mut StdRng, dimension: &str, count: usize) -> Vec<Json> {
        (0..count).map(|_| (self.record)(rng, dimension, self.midnight)).collect()
    }

    /// The model's tables, and the rollups of them.
    pub fn tables(&self, model: &Model) -> Tables {
        let mut tables = model.tables();
        let rollups = (self.rollups)(model, &tables);
        tables.extend(rollups.into_iter().map(|(name, table)| (name.to_owned(), table)));
        tables
    }

    /// Holds every table, as `ask` reads it, to the model.
    pub fn compare(&self, model: &Model, ask: impl Fn(&str) -> Result<Answer>) -> Result<()> {
        for (name, table) in self.tables(model) {
            let query = table.select_from(&name);
            let differences = table.differences(&ask(&query)?.rows)?;
            if !differences.is_empty() {
                return Err(Error::differences(&format!("`{query}` differs from the model"), &differences));
            }
        }
        Ok(())
    }
}

/// # Panics
/// If there is nothing to choose from.
pub fn one_of<T: Clone>(rng: &mut StdRng, choices: &[T]) -> T {
    choices.choose(rng).expect("there is a choice").clone()
}

/// Records as JSON Lines.
pub fn lines(records: &[Json]) -> String {
    records.iter().map(|record| format!("{record}\n")).collect()
}
