//! The promise: whatever is done to a server, and in whatever order, every table equals the batch model.
//!
//! `TRUEUP_TEST_SEEDS=50` tries that many seeds. A failure prints its seed and the steps that led to it.

mod fleet;
mod kafka;
mod listings;
mod rollup;
mod trial;

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use serde_json::Value as Json;
use trueup_harness::launcher::Answer;
use trueup_harness::model::{Model, Table};

use crate::support::Must;
use trial::Trial;

const SECOND: i64 = 1_000_000;
const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;

type Tables = BTreeMap<String, Table>;

/// A pipeline, with a way to make its awkward events and to work out its rollups.
struct Subject {
    pipeline: &'static str,
    streams: &'static [&'static str],
    /// The start of a day on which the clocks change, in microseconds.
    midnight: i64,
    /// Events happen within a microsecond of these times after `midnight`, which lie a window or a day apart.
    edges: &'static [i64],
    /// An event of a stream at a time. Keys and ids come from small sets, so that they meet often.
    record: fn(&mut StdRng, &str, i64) -> Json,
    rollups: fn(&Model, &Tables) -> Vec<(&'static str, Table)>,
}

impl Subject {
    /// Holds every table, as `ask` reads it, to the model.
    fn compare(&self, model: &Model, ask: impl Fn(&str) -> Answer) {
        let tables = model.tables();
        let rollups = (self.rollups)(model, &tables);
        let rollups = rollups.iter().map(|(name, table)| (*name, table));
        for (name, table) in tables.iter().map(|(name, table)| (name.as_str(), table)).chain(rollups) {
            let query = table.select_from(name);
            let differences = table.differences(&ask(&query).rows).must();
            let shown = differences[..differences.len().min(8)].join("\n");
            assert!(differences.is_empty(), "`{query}` differs from the model in {} rows:\n{shown}", differences.len());
        }
    }
}

fn one_of<T: Clone>(rng: &mut StdRng, choices: &[T]) -> T {
    choices.choose(rng).unwrap().clone()
}

fn seeds(first: u64, usually: u64) -> std::ops::Range<u64> {
    first..first + std::env::var("TRUEUP_TEST_SEEDS").map_or(usually, |count| count.parse().must())
}

fn hold_to_the_model(subject: &Subject, first_seed: u64, is_cold: bool) {
    for seed in seeds(first_seed, 2) {
        Trial::new(subject, seed, is_cold).run();
    }
}

#[test]
fn listings_equal_the_model() {
    hold_to_the_model(&listings::SUBJECT, 1_000, false);
}

#[test]
fn listings_equal_the_model_with_all_state_cold() {
    hold_to_the_model(&listings::SUBJECT, 2_000, true);
}

#[test]
fn a_fleet_equals_the_model() {
    hold_to_the_model(&fleet::SUBJECT, 3_000, false);
}

#[test]
fn a_fleet_equals_the_model_with_all_state_cold() {
    hold_to_the_model(&fleet::SUBJECT, 4_000, true);
}

#[test]
fn the_feeds_of_listings_sum_to_their_tables() {
    seeds(5_000, 1).for_each(|seed| Trial::new(&listings::SUBJECT, seed, true).with_feeds().run());
}

#[test]
fn the_feeds_of_a_fleet_sum_to_their_tables() {
    seeds(6_000, 1).for_each(|seed| Trial::new(&fleet::SUBJECT, seed, false).with_feeds().run());
}
