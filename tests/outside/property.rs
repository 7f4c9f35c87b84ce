//! The promise: whatever is done to a server, and in whatever order, every table equals the batch model.
//!
//! `TRUEUP_TEST_SEEDS=50` tries that many seeds. A failure prints its seed and the steps that led to it.

mod kafka;
mod trial;

use trueup_harness::subject::{FLEET, LISTINGS, OWNERS, Subject};

use crate::support::Must;
use trial::Trial;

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
    hold_to_the_model(&LISTINGS, 1_000, false);
}

#[test]
fn listings_equal_the_model_with_all_state_cold() {
    hold_to_the_model(&LISTINGS, 2_000, true);
}

#[test]
fn a_fleet_equals_the_model() {
    hold_to_the_model(&FLEET, 3_000, false);
}

#[test]
fn a_fleet_equals_the_model_with_all_state_cold() {
    hold_to_the_model(&FLEET, 4_000, true);
}

#[test]
fn rollups_that_join_dimensions_and_their_feeds_equal_the_model() {
    seeds(8_000, 2).for_each(|seed| Trial::new(&OWNERS, seed, seed % 2 == 1).with_feeds().run());
}

#[test]
fn the_feeds_of_listings_sum_to_their_tables() {
    seeds(5_000, 1).for_each(|seed| Trial::new(&LISTINGS, seed, true).with_feeds().run());
}

#[test]
fn the_feeds_of_a_fleet_sum_to_their_tables() {
    seeds(6_000, 1).for_each(|seed| Trial::new(&FLEET, seed, false).with_feeds().run());
}
