//! Whether lopsided data costs time in proportion to its size.

use std::time::Duration;

use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use serde_json::json;
use trueup_datasets::listings::{CORRECTED_DAY_MS, Traffic};
use trueup_harness::launcher::Server;
use trueup_harness::{Error, Result};

use crate::workload::{accepted, send_live};
use crate::{Setup, figure, timed};

const ROWS_PER_POST: usize = 1000;
const HOT_KEY: &str = "hot";

#[derive(clap::Args)]
pub struct Options {
    /// The larger size; the smaller is a tenth of it
    #[arg(long, default_value_t = 1_000_000)]
    rows: u64,
}

/// Sends so many rows, made from a seed, to an empty server, and returns the time that the sending took.
type Case = fn(&Server, u64, u64) -> Result<Duration>;

pub fn run(setup: &Setup, options: &Options) -> Result<()> {
    let cases: [(&str, Case); 4] = [
        ("one key, in one file", |server, rows, seed| in_one_file(server, Some(HOT_KEY), rows, seed)),
        ("one key, in posts of 1000", in_posts),
        ("a null key", |server, rows, seed| in_one_file(server, None, rows, seed)),
        ("one seller with half the traffic", with_a_dominant_seller),
    ];
    for (name, case) in cases {
        let small = case(&setup.server(&[])?, options.rows / 10, setup.seed)?;
        let large = case(&setup.server(&[])?, options.rows, setup.seed)?;
        let value = format!("{small:.2?}, then {large:.2?}: {:.1} times", large.div_duration_f64(small));
        figure(name, value, "about 10 times, for 10 times the rows");
    }
    Ok(())
}

fn in_one_file(server: &Server, key: Option<&str>, rows: u64, seed: u64) -> Result<Duration> {
    let file = clicks(key, rows, seed).concat();
    beside_the_hot_request(server, if key.is_some() { rows } else { 0 }, || {
        let client = server.client();
        accepted(client.call(client.lines_request("clicks", file).query(&[("file", "clicks.jsonl")]))?)
    })
}

fn in_posts(server: &Server, rows: u64, seed: u64) -> Result<Duration> {
    let bodies: Vec<String> = clicks(Some(HOT_KEY), rows, seed).chunks(ROWS_PER_POST).map(<[_]>::concat).collect();
    let post = |body| accepted(server.client().post_lines("clicks", body)?);
    beside_the_hot_request(server, rows, || bodies.into_iter().map(post).sum())
}

fn with_a_dominant_seller(server: &Server, requests: u64, seed: u64) -> Result<Duration> {
    let traffic = Traffic { largest_seller_share: 0.5, ..Traffic::new(seed, requests) };
    Ok(timed(|| send_live(server, &traffic, 0..requests))?.1)
}

/// Lines of distinct clicks in the 20 hours after the hot request, in random order.
fn clicks(key: Option<&str>, rows: u64, seed: u64) -> Vec<String> {
    let line = |number: u64| {
        let time = CORRECTED_DAY_MS.start + (number * 72_000_000 / rows) as i64;
        let click =
            json!({ "ts": time, "request_id": key, "slot": 1, "click_id": number.to_string(), "cost_micros": 1 });
        format!("{click}\n")
    };
    let mut lines: Vec<String> = (0..rows).map(line).collect();
    lines.shuffle(&mut StdRng::seed_from_u64(seed));
    lines
}

/// Times `send`, which must bring the hot request's seller `matched` clicks.
fn beside_the_hot_request(server: &Server, matched: u64, send: impl FnOnce() -> Result<u64>) -> Result<Duration> {
    let request = json!({ "ts": CORRECTED_DAY_MS.start, "request_id": HOT_KEY, "slot": 1, "seller_id": 1 });
    accepted(server.client().post_lines("requests", format!("{request}\n"))?)?;
    let (_, took) = timed(send)?;
    let counted = server.client().sql("select sum(clicks) from seller_daily where seller_id = 1")?.rows;
    if counted != [[matched]] {
        return Err(Error::Incomplete(format!("the seller has {counted:?} clicks, not {matched}")));
    }
    Ok(took)
}
