//! The ways out: change feeds, routes and look-ups.

mod kafka;
mod lookup;
mod routes;
mod subscribing;
mod sum;

pub use sum::Sum;

use crate::shop::{self, order, visit};
use crate::support::{Must, Trueup, lines};

const TABLES: [&str; 4] = ["shop_daily", "trip_events", "trip_sessions", "orders"];

/// The shop, with a feed declared for each of [`TABLES`].
fn declared() -> String {
    TABLES.iter().fold(shop::PIPELINE.to_owned(), |pipeline, table| format!("{pipeline}\n[feed.{table}]\n"))
}

/// Two shops on 10 January. One order comes before its visit, and one has none.
fn stock(server: &Trueup) {
    server.post("orders", &[order(10, "a", 100), order(10, "lost", 7)]);
    server.post("visits", &[visit(10, "a", 1), visit(10, "b", 2)]);
    server.post("orders", &[order(10, "a", 10), order(10, "b", 200), order(11, "b", 2000)]);
}

/// Writes the orders of 10 January with two gone and one repriced, and returns the command that applies them.
fn cleaning(server: &Trueup) -> &'static str {
    server.write("orders.jsonl", lines(&[order(10, "a", 100), order(10, "b", 250)]));
    "correct --force --day 2025-01-10 orders.jsonl"
}

/// Corrects 10 January, and returns the command that takes that back.
fn clean(server: &Trueup) -> String {
    format!("undo {}", server.run(cleaning(server), &[])["id"].as_str().unwrap())
}

fn epoch(server: &Trueup) -> u64 {
    server.client().sql("select 1").must().epoch
}
