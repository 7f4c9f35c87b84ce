//! A subscriber that adds a feed up.

use std::collections::BTreeMap;

use serde_json::{Map, Value as Json};
use trueup_harness::Result;
use trueup_harness::launcher::Client;

use crate::support::Must;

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
}

impl Sum {
    /// Takes one line of a feed, and checks that it may come here.
    #[track_caller]
    pub fn take(&mut self, line: &str) {
        let mut row: Map<String, Json> = serde_json::from_str(line).must();
        let epoch = row.shift_remove("_epoch").and_then(|epoch| epoch.as_u64()).unwrap_or_else(|| panic!("{line}"));
        if row.contains_key("_snapshot") {
            *self = Self::default();
        } else if row.contains_key("_end") {
            assert!(self.epoch <= Some(epoch) && self.open.take().is_none_or(|open| open == epoch), "{line}");
            self.epoch = Some(epoch);
        } else {
            assert!(self.epoch < Some(epoch) && self.open.is_none_or(|open| open == epoch), "{line}");
            if self.open.replace(epoch).is_none() {
                self.changed.push(epoch);
            }
            let sign = row.shift_remove("_sign").and_then(|sign| sign.as_i64()).unwrap();
            let count = self.rows.entry(Json::from(row).to_string()).or_default();
            *count += sign;
            assert!(sign.abs() == 1 && *count >= 0, "{line}");
        }
    }

    /// Takes in the sum of another partition.
    pub fn absorb(&mut self, other: &Self) {
        other.rows.iter().for_each(|(row, count)| *self.rows.entry(row.clone()).or_default() += count);
    }

    #[track_caller]
    pub fn assert_equals(&self, client: &Client, table: &str) {
        let (answer, mut rest) = (client.sql(&format!("select * from {table}")).must(), self.rows.clone());
        for row in answer.rows {
            let names = answer.columns.iter().map(|name| name.as_str().unwrap().to_owned());
            *rest.entry(Json::from(Map::from_iter(names.zip(row))).to_string()).or_default() -= 1;
        }
        let differences: Vec<_> = rest.iter().filter(|(_, count)| **count != 0).take(8).collect();
        assert!(differences.is_empty(), "the feed has these rows more often than `{table}`: {differences:#?}");
    }

    /// Resumes from its last marker, or else starts with a snapshot, and reads up to the latest epoch.
    pub fn catch_up(&mut self, client: &Client, table: &str) -> Result<()> {
        let start = self.epoch.map_or("snapshot=true".to_owned(), |epoch| format!("from={epoch}"));
        let until = client.sql("select 1")?.epoch;
        client.get(&format!("/v1/feeds/{table}?{start}&until={until}"))?.lines().for_each(|line| self.take(line));
        Ok(())
    }

    /// Catches up, and must then equal the table.
    #[track_caller]
    pub fn check(&mut self, client: &Client, table: &str) {
        self.catch_up(client, table).must();
        self.assert_equals(client, table);
    }
}
