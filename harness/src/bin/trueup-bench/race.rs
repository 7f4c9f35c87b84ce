//! A load and a correction, beside DuckDB doing the same in batch.

use std::time::Duration;

use tempfile::TempDir;
use trueup_datasets::listings::{Cleaning, Traffic};
use trueup_harness::{Error, Result};

use crate::duckdb::{self, DuckDb};
use crate::workload::{Day, bytes_under};
use crate::{Setup, figure, mebibytes, timed};

const TOTALS: &str = "select * from (select sum(requests) as requests, sum(impressions) as impressions, \
    sum(spend_micros) as spend, sum(revenue) as revenue from seller_daily where seller_id > 0) sellers \
    cross join (select sum(seen) as seen, sum(clicked) as clicked from placement_hourly) funnel";

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value_t = 10_000_000)]
    requests: u64,
    #[command(flatten)]
    duckdb: DuckDb,
}

pub fn run(setup: &Setup, options: &Options) -> Result<()> {
    let (traffic, folder) = (Traffic::new(setup.seed, options.requests), TempDir::with_prefix("trueup-race-")?);
    let (live, cleaned) = (folder.path().join("live"), Day(traffic).cleaned(setup, Cleaning::Ordinary)?);
    let events = traffic.write_live_folder(&live, 24)?;
    rustix::fs::sync();
    let json = bytes_under(&live);
    figure("events", format!("{events}, {} of JSON", mebibytes(json)), "");

    let replace = duckdb::replace_day(|name| {
        format!("select * replace (epoch_ms(ts) as ts) from '{}/{name}.parquet'", cleaned.path())
    });
    let batch = |sql| timed(|| options.duckdb.run(folder.path(), &[sql, duckdb::ROLL_UP, TOTALS]));
    let their_load = batch(duckdb::LOAD)?;
    let their_bytes = folder.path().join(duckdb::FILE).metadata()?.len();
    let their_correction = batch(&replace)?;

    let mut server = setup.server(&[])?;
    let memory = server.group().watch_memory();
    let totals = || server.cli(&["query", "--format", "csv", TOTALS]);
    let load = timed(|| {
        server.cli(&["load", &live.display().to_string()])?;
        let totals = totals()?;
        server.cli(&["checkpoint"]).map(|_| totals)
    })?;
    compare("load", load, their_load)?;
    figure("peak memory", mebibytes(memory.take_peak()), "under 3 GB");
    let cache = bytes_under(&server.cache());
    let sizes =
        [("store", bytes_under(server.data()) - cache, "13%"), ("cache", cache, ""), ("DuckDB", their_bytes, "")];
    for (name, bytes, target) in sizes {
        figure(name, format!("{}, {:.1}% of the JSON", mebibytes(bytes), 100.0 * bytes as f64 / json as f64), target);
    }
    compare("correction", timed(|| cleaned.correct(&server).and_then(|_| totals()))?, their_correction)
}

fn compare(work: &str, ours: (String, Duration), theirs: (String, Duration)) -> Result<()> {
    if ours.0.lines().last() != theirs.0.lines().last() {
        return Err(Error::Incomplete(format!(
            "after the {work} the totals are\n{}and DuckDB's\n{}",
            ours.0, theirs.0
        )));
    }
    let value = format!("{:.2?}, DuckDB {:.2?}: {:.2} times", ours.1, theirs.1, theirs.1.div_duration_f64(ours.1));
    figure(work, value, "2 times");
    Ok(())
}
