//! `trueup lookup`.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::client::{Client, Repeat};
use super::output::{Format, Table, print, print_result};
use crate::Result;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The session's name.
    session: String,
    /// A value for each column of its key.
    #[arg(value_name = "COLUMN=VALUE", required = true, value_parser = key_part)]
    key: Vec<(String, String)>,
}

fn key_part(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(column, value)| (column.to_owned(), value.to_owned())).ok_or("write COLUMN=VALUE")
}

/// Values stay text, so that numbers keep every digit.
type Row = IndexMap<String, Box<RawValue>>;

#[derive(Serialize, Deserialize)]
struct Found {
    epoch: u64,
    sessions: Vec<Row>,
    events: Vec<Row>,
}

fn table(rows: &[Row]) -> Table {
    let cell = |value: &RawValue| match serde_json::from_str::<Option<String>>(value.get()) {
        Ok(text) => text.unwrap_or_default(),
        Err(_) => value.get().to_owned(),
    };
    let mut table = Table::new(rows.iter().take(1).flat_map(Row::keys));
    rows.iter().for_each(|row| table.push(row.values().map(|value| cell(value))));
    table
}

pub(super) async fn run(client: &Client, format: Format, Arguments { session, key }: Arguments) -> Result<()> {
    let found: Found = client.ask(Repeat::Safe, || Ok(client.get(&["sessions", &session]).query(&key))).await?;
    match format {
        Format::Table => {
            let parts = [&found.sessions, &found.events].into_iter().filter(|rows| !rows.is_empty());
            let tables: String = parts.map(|rows| table(rows).aligned("") + "\n").collect();
            let Found { epoch, sessions, events } = &found;
            print(format!("{tables}sessions: {}, events: {}, at epoch {epoch}\n", sessions.len(), events.len()))
        }
        Format::Csv if found.events.is_empty() => Ok(()),
        _ => print_result(format, &found, &table(&found.events)),
    }
}
