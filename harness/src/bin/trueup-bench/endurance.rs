//! The whole workload through Kafka and back out as a feed, under kills.

use std::fs;
use std::path::Path;

use tempfile::TempDir;
use trueup_datasets::listings::Traffic;
use trueup_harness::endurance::Endurance;
use trueup_harness::launcher::Server;
use trueup_harness::{Error, Result};

use crate::duckdb::{self, DuckDb};
use crate::{Setup, figure, timed};

/// With more, DuckDB is the judge.
const MOST_REQUESTS_FOR_THE_MODEL: u64 = 200_000;

/// Each rollup, and DuckDB's rows of it in the same form.
const ROLLUPS: [(&str, &str); 2] = [
    (
        "seller_daily",
        "select * replace (coalesce(spend_micros, 0) as spend_micros, coalesce(units, 0) as units, \
         coalesce(revenue, 0) as revenue) from seller_daily",
    ),
    (
        "placement_hourly",
        "select * replace (to_timestamp(hour * 3600) as hour, coalesce(seen, 0) as seen, \
         coalesce(clicked, 0) as clicked) from placement_hourly",
    ),
];

#[derive(clap::Args)]
pub struct Options {
    /// Up to 200,000, every table is held to the batch model. Above, every row of the rollups is held to DuckDB's
    #[arg(long, default_value_t = 10_000_000)]
    requests: u64,
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u64).range(1..))]
    kills: u64,
    #[command(flatten)]
    duckdb: DuckDb,
}

pub fn run(setup: &Setup, options: &Options) -> Result<()> {
    let traffic = Traffic::new(setup.seed, options.requests);
    let endurance = Endurance { binary: &setup.binary, traffic, kills: options.kills };
    let ((), took) = timed(|| match options.requests <= MOST_REQUESTS_FOR_THE_MODEL {
        true => endurance.run(&mut setup.broker()?, endurance.by_the_model()?),
        false => by_duckdb(&options.duckdb, traffic).and_then(|judge| endurance.run(&mut setup.broker()?, judge)),
    })?;
    figure("lost, doubled or wrong", format!("nothing, in {took:.0?}"), "nothing");
    Ok(())
}

fn by_duckdb(peer: &DuckDb, traffic: Traffic) -> Result<impl FnMut(&Server, Option<&Path>) -> Result<()>> {
    let [live, corrected] = [TempDir::with_prefix("trueup-live-")?, TempDir::with_prefix("trueup-corrected-")?];
    traffic.write_live_folder(&live.path().join("live"), 24)?;
    peer.run(live.path(), &[duckdb::LOAD, duckdb::ROLL_UP])?;
    fs::remove_dir_all(live.path().join("live"))?;
    Ok(move |server: &Server, cleaned: Option<&Path>| {
        let Some(cleaned) = cleaned else { return compare(peer, live.path(), server) };
        fs::copy(live.path().join(duckdb::FILE), corrected.path().join(duckdb::FILE))?;
        let replace = duckdb::replace_day(|name| format!("from '{}/{name}.jsonl'", cleaned.display()));
        peer.run(corrected.path(), &[&replace, duckdb::ROLL_UP])?;
        compare(peer, corrected.path(), server)
    })
}

fn compare(peer: &DuckDb, folder: &Path, server: &Server) -> Result<()> {
    for (name, theirs) in ROLLUPS {
        let file = format!("{}/{name}.parquet", folder.display());
        server.cli(&["query", "--format", "parquet", "--output", &file, &format!("select * from {name}")])?;
        let only = |side, these, those| format!("select '{side}', * from (({these}) except all ({those})) limit 4;");
        let ours = &*format!("from '{file}'");
        let differences = peer.run(folder, &[&only("unexpected", ours, theirs), &only("missing", theirs, ours)])?;
        if !differences.is_empty() {
            return Err(Error::Wrong(format!("{name} differs from DuckDB's:\n{differences}")));
        }
    }
    Ok(())
}
