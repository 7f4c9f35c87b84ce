//! A subscriber that adds a feed up, and checks that its lines come as they may.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value as Json, json};

use crate::launcher::{Client, TopicReader, wait_to_reach};
use crate::{Error, Result};

#[derive(Clone, Default)]
pub struct Sum {
    /// Of the last marker.
    pub epoch: Option<u64>,
    /// How often each row is there, by its JSON.
    rows: BTreeMap<String, i64>,
    /// The epoch of the rows that no marker has ended yet.
    open: Option<u64>,
    /// The epochs that had rows.
    pub changed: Vec<u64>,
    pub snapshots: usize,
}

impl Sum {
    /// Takes one line of a feed.
    pub fn take(&mut self, line: &str) -> Result<()> {
        let demand = |holds: bool, what| holds.then_some(()).ok_or_else(|| Error::Wrong(format!("{what}: {line}")));
        let mut row: Map<String, Json> = serde_json::from_str(line)?;
        let Some(epoch) = row.shift_remove("_epoch").and_then(|epoch| epoch.as_u64()) else {
            return demand(false, "a feed's line has no epoch");
        };
        let is_of_open_epoch = self.open.is_none_or(|open| open == epoch);
        if row.contains_key("_snapshot") {
            *self = Self { snapshots: self.snapshots + 1, ..Self::default() };
        } else if row.contains_key("_end") {
            demand(self.epoch <= Some(epoch) && is_of_open_epoch, "a feed's marker is out of order")?;
            (self.epoch, self.open) = (Some(epoch), None);
        } else {
            demand(self.epoch < Some(epoch) && is_of_open_epoch, "a feed's row is out of order")?;
            if self.open.replace(epoch).is_none() {
                self.changed.push(epoch);
            }
            let sign = row.shift_remove("_sign").and_then(|sign| sign.as_i64()).unwrap_or(0);
            demand(sign.abs() == 1, "a feed's row has no sign")?;
            demand(add(&mut self.rows, Json::from(row).to_string(), sign) >= 0, "a feed retracts what it never gave")?;
        }
        Ok(())
    }

    /// Resumes from its last marker, or else starts with a snapshot, and reads up to the latest epoch.
    pub fn catch_up(&mut self, client: &Client, table: &str) -> Result<()> {
        let start = self.epoch.map_or("snapshot=true".to_owned(), |epoch| format!("from={epoch}"));
        let until = client.sql("select 1")?.epoch;
        let lines = client.get(&format!("/v1/feeds/{table}?{start}&until={until}"))?;
        if let Some(last) = lines.lines().last().filter(|last| last.starts_with(r#"{"error""#)) {
            return Err(Error::answer(if last.contains(r#""unavailable""#) { 503 } else { 500 }, last));
        }
        lines.lines().try_for_each(|line| self.take(line))?;
        match self.epoch >= Some(until) && self.open.is_none() {
            true => Ok(()),
            false => Err(Error::Wrong(format!("a subscription ended short of epoch {until}, with no error"))),
        }
    }

    /// The rows that are there, each as often as it is.
    pub fn rows(&self) -> Result<Vec<Json>> {
        let texts = self.rows.iter().flat_map(|(row, &count)| (0..count).map(move |_| row));
        texts.map(|row| Ok(serde_json::from_str(row)?)).collect()
    }
}

/// Returns how often the row is there then.
fn add(rows: &mut BTreeMap<String, i64>, row: String, count: i64) -> i64 {
    let count = rows.remove(&row).unwrap_or(0) + count;
    if count != 0 {
        rows.insert(row, count);
    }
    count
}

/// Holds the sums of a feed's partitions, together, to a query of its table.
pub fn compare(parts: &[Sum], client: &Client, table: &str) -> Result<()> {
    /// Millions of rows would not fit in memory as values.
    #[derive(Deserialize)]
    struct Answer {
        columns: Vec<String>,
        rows: Vec<Box<RawValue>>,
    }
    let query = json!({ "sql": format!("select * from {table}") });
    let Answer { columns, rows } = client.call(client.post("/v1/sql").json(&query))?;
    let mut surplus = BTreeMap::new();
    for (row, count) in parts.iter().flat_map(|part| &part.rows) {
        add(&mut surplus, row.clone(), *count);
    }
    for row in rows {
        let values: Vec<Json> = serde_json::from_str(row.get())?;
        add(&mut surplus, Json::from(Map::from_iter(columns.iter().cloned().zip(values))).to_string(), -1);
    }
    let differences: Vec<_> = surplus.iter().map(|(row, count)| format!("{count:+} of {row}")).collect();
    match differences.is_empty() {
        true => Ok(()),
        false => Err(Error::differences(&format!("the feed differs from `{table}`"), &differences)),
    }
}

/// Waits until every declared feed and route has delivered all that is committed now.
pub fn wait_for_delivery(client: &Client) -> Result<()> {
    let latest = client.sql("select 1")?.epoch;
    wait_to_reach("every destination to be written", latest, || {
        let status: Json = serde_json::from_str(&client.get("/v1/feeds")?)?;
        let feeds = status["feeds"].as_array().into_iter().flatten();
        Ok(feeds.map(|feed| feed["delivered"].as_u64().unwrap_or(0)).min().unwrap_or(latest))
    })
}

/// What a `read_committed` consumer makes of a feed in a topic.
pub struct TopicSum {
    reader: TopicReader,
    partitions: Vec<Sum>,
    pub messages: u64,
}

impl TopicSum {
    pub fn new(reader: TopicReader) -> Self {
        Self { partitions: vec![Sum::default(); reader.partitions()], reader, messages: 0 }
    }

    /// Reads on to the end of the topic, which must then sum to `table`, with nothing given twice.
    pub fn check(&mut self, client: &Client, table: &str) -> Result<()> {
        wait_for_delivery(client)?;
        self.reader.read_on(|partition, line| {
            self.messages += 1;
            self.partitions[partition].take(line)
        })?;
        let ends: Vec<_> = self.partitions.iter().map(|sum| (sum.snapshots, sum.epoch, sum.open)).collect();
        if ends.iter().any(|&end| end != (1, ends[0].1, None) || end.1.is_none()) {
            let what = "each partition must have one snapshot and end at one marker";
            return Err(Error::Wrong(format!("{what}; their snapshots, markers and unended epochs are {ends:?}")));
        }
        compare(&self.partitions, client, table)
    }
}
