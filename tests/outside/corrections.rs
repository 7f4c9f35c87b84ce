//! Replacing days: what changes, what is refused, where the rows may come from, and the queue.

mod effects;
mod jobs;
mod refusals;
mod sources;

use serde_json::{Value as Json, json};
use sha2::{Digest, Sha256};

use crate::shop::{self, order, visit};
use crate::support::{Trueup, lines};

const CORRECT: &str = "correct --day 2025-01-10";

/// Two shops on 10 January, and an order of the next day on one of their visits.
fn shop(flags: &[&str]) -> Trueup {
    stocked(Trueup::serve(shop::PIPELINE, flags))
}

fn stocked(server: Trueup) -> Trueup {
    server.post("visits", &[visit(10, "a", 1), visit(10, "b", 2)]);
    server.post("orders", &[order(10, "a", 100), order(10, "a", 10), order(10, "b", 200), order(11, "b", 2000)]);
    server
}

/// What [`shop::TAKINGS`] gives for [`shop`].
fn as_logged() -> Json {
    json!([[1, 110], [2, 2200]])
}

/// The orders of 10 January, with one gone and one repriced.
fn cleaned_orders() -> String {
    lines(&[order(10, "a", 100), order(10, "b", 250)])
}

/// What [`shop::TAKINGS`] gives with [`cleaned_orders`].
fn as_cleaned() -> Json {
    json!([[1, 100], [2, 2250]])
}

/// What a manifest says of a file of JSON Lines.
fn listed(path: &str, content: &str) -> Json {
    json!({ "path": path, "rows": content.lines().count(), "sha256": hex::encode(Sha256::digest(content)) })
}

fn manifest(files: &[Json]) -> String {
    json!({ "files": files }).to_string()
}

fn id(job: &Json) -> &str {
    job["id"].as_str().unwrap()
}
