//! Ad-hoc questions to `ad_events`, beside DuckDB on the same logs.

use std::path::Path;
use std::time::Duration;

use serde_json::json;
use tempfile::TempDir;
use trueup_datasets::listings::Traffic;
use trueup_harness::launcher::Client;
use trueup_harness::{Error, Result};

use crate::duckdb::{self, DuckDb};
use crate::workload::sellers;
use crate::{Setup, figure, timed};

const EVENTS: &str = include_str!("../../../peers/duckdb/events.sql");
/// Each figure is the best of this many.
const ROUNDS: usize = 3;

pub const KEYWORDS: &str = "select keyword, count(*) as events, count(*) filter (where stream = 'impressions') as seen, \
    count(*) filter (where stream = 'clicks') as clicks, sum(cost_micros) as spend \
    from ad_events group by 1 order by 3 desc, 1 limit 20";
const REACH: &str = "select campaign_id, count(distinct user_id) as reach from ad_events \
    where stream = 'impressions' group by 1 order by 2 desc, 1 limit 20";
const REPEATED: &str =
    "select nth, count(*) as events from ad_events where stream = 'impressions' group by 1 order by 1";

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value_t = 10_000_000)]
    requests: u64,
    #[command(flatten)]
    duckdb: DuckDb,
}

pub fn run(setup: &Setup, options: &Options) -> Result<()> {
    let (folder, server) = (TempDir::with_prefix("trueup-scans-")?, setup.server(&[])?);
    let live = folder.path().join("live");
    figure("events", Traffic::new(setup.seed, options.requests).write_live_folder(&live, 24)?, "");
    options.duckdb.run(folder.path(), &[duckdb::LOAD, EVENTS])?;
    server.cli(&["load", &live.display().to_string()])?;
    server.cli(&["checkpoint"])?;
    rustix::fs::sync();

    let sellers = sellers(&server)?;
    let details =
        format!("select * from ad_events where seller_id = {} order by event_time", sellers[sellers.len() / 2]);
    let questions = [
        ("top keywords", KEYWORDS),
        ("reach by campaign", REACH),
        ("impressions by nth", REPEATED),
        ("one seller's details", &details),
    ];
    for (name, sql) in questions {
        let (answer, ours) = best(|| timed(|| download(server.client(), sql)))?;
        let (their_answer, theirs) = best(|| ask_duckdb(&options.duckdb, folder.path(), sql))?;
        let (_, joined) =
            best(|| ask_duckdb(&options.duckdb, folder.path(), &sql.replace("ad_events", "joined_events")))?;
        // DuckDB keeps times as numbers, so of the details only the rows are counted.
        if answer.lines().count() != their_answer.lines().count() || (sql != details && answer != their_answer) {
            return Err(Error::Incomplete(format!("for {name} the answer is\n{answer}and DuckDB's\n{their_answer}")));
        }
        let beside = |theirs: Duration| {
            format!("{ours:.0?}, DuckDB {theirs:.0?}: {:.2} times as long", ours.div_duration_f64(theirs))
        };
        figure(name, beside(theirs), "at most 2");
        figure("  if DuckDB also stores the join", beside(joined), "");
    }
    Ok(())
}

fn best(mut attempt: impl FnMut() -> Result<(String, Duration)>) -> Result<(String, Duration)> {
    let attempts = (0..ROUNDS).map(|_| attempt()).collect::<Result<Vec<_>>>()?;
    Ok(attempts.into_iter().min_by_key(|(_, took)| *took).unwrap_or_default())
}

fn download(client: &Client, sql: &str) -> Result<String> {
    client.send(client.post("/v1/sql").json(&json!({ "sql": sql, "format": "csv" })))
}

/// By DuckDB's own clock, and the second time that its process is asked, so that its cache is warm.
fn ask_duckdb(duckdb: &DuckDb, folder: &Path, sql: &str) -> Result<(String, Duration)> {
    let (ask, clock) = (format!("copy ({sql}) to 'answer.csv';"), "select epoch_us(now());");
    let times: Vec<u64> = duckdb.run(folder, &[&ask, clock, &ask, clock])?.lines().flat_map(str::parse).collect();
    let [start, end] = times[..] else { return Err(Error::Incomplete("DuckDB did not tell the time".into())) };
    Ok((std::fs::read_to_string(folder.join("answer.csv"))?, Duration::from_micros(end - start)))
}
