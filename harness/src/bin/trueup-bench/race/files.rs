//! A load from files, a correction, and sellers' reports, beside DuckDB and ClickHouse.

use std::path::Path;

use tempfile::TempDir;
use trueup_datasets::listings::{Cleaning, Traffic};
use trueup_harness::Result;

use super::{Finish, Heat, Options, Peer, TOTALS, as_csv, clickhouse, net_of_start};
use crate::workload::{Day, bytes_under};
use crate::{Setup, duckdb, figure, mebibytes, timed};

const REPORTS: u32 = 500;

pub fn run(setup: &Setup, options: &Options) -> Result<[Heat; 3]> {
    let (traffic, folder) = (Traffic::new(setup.seed, options.requests), TempDir::with_prefix("trueup-race-")?);
    let (live, cleaned) = (folder.path().join("live"), Day(traffic).cleaned(setup, Cleaning::Ordinary)?);
    let events = traffic.write_live_folder(&live, 24)?;
    let json = bytes_under(&live);
    figure("events", format!("{events}, {} of JSON", mebibytes(json)), "");
    let size = |name, bytes, target| {
        figure(name, format!("{}, {:.1}% of the JSON", mebibytes(bytes), 100.0 * bytes as f64 / json as f64), target);
    };

    let mut server = setup.server(&[])?;
    let memory = server.group().watch_memory();
    rustix::fs::sync();
    let load = timed(|| {
        server.cli(&["load", &live.display().to_string()])?;
        let totals = as_csv(&server, TOTALS)?;
        server.cli(&["checkpoint"]).map(|_| totals)
    })?;
    figure("peak memory", mebibytes(memory.take_peak()), "under 3 GB");
    drop(memory);
    let cache = bytes_under(&server.cache());
    size("store", bytes_under(server.data()) - cache, "13%");
    size("cache", cache, "");
    let sellers = as_csv(&server, "select distinct seller_id from seller_daily where seller_id > 0 order by 1")?;
    let sellers: Vec<_> = sellers.lines().collect();
    let reports: Vec<_> =
        (0..REPORTS as usize).map(|n| report(sellers[n * sellers.len() / REPORTS as usize])).collect();
    let report = timed(|| reports.iter().map(|sql| as_csv(&server, sql)).collect())?;
    let correction = timed(|| cleaned.correct(&server).and_then(|_| as_csv(&server, TOTALS)))?;
    drop(server);

    let mut theirs = [Vec::new(), Vec::new(), Vec::new()];
    for &peer in options.peers.iter().filter(|&&peer| peer != Peer::Flink) {
        let finishes = race(options, peer, folder.path(), &cleaned.path(), &reports.concat(), |bytes| {
            size(if peer == Peer::DuckDB { "DuckDB's file" } else { "ClickHouse's tables" }, bytes, "");
        })?;
        theirs.iter_mut().zip(finishes).for_each(|(all, finish)| all.push((peer, finish)));
    }
    let each = |(answers, took): Finish| (answers, took / REPORTS);
    let [loads, reports, corrections] = theirs;
    let reports = reports.into_iter().map(|(peer, finish)| (peer, each(finish))).collect();
    Ok([
        Heat::new("JSON to joined, rolled up and stored", 2, load, loads)?,
        Heat::new("a day corrected", 2, correction, corrections)?,
        Heat::new("a seller's report", 2, each(report), reports)?,
    ])
}

fn report(seller: &str) -> String {
    format!(
        "select day, sum(impressions), sum(clicks), sum(spend_micros) from seller_daily where seller_id = {seller} \
         group by day order by day;\n"
    )
}

/// A peer's load, reports and correction. `size` is told the bytes that it stores.
fn race(
    options: &Options,
    peer: Peer,
    folder: &Path,
    cleaned: &str,
    reports: &str,
    size: impl Fn(u64),
) -> Result<[Finish; 3]> {
    let run = |script: &str| match peer {
        Peer::DuckDB => options.duckdb.run(folder, &[script]),
        _ => options.clickhouse.run(folder, script),
    };
    let day = |name: &str| format!("select * replace (epoch_ms(ts) as ts) from '{cleaned}/{name}.parquet'");
    let (load, correction) = match peer {
        Peer::DuckDB => ([duckdb::LOAD, duckdb::ROLL_UP].concat(), duckdb::replace_day(day) + duckdb::ROLL_UP),
        _ => (clickhouse::load(), clickhouse::correction(cleaned)),
    };
    rustix::fs::sync();
    let load = net_of_start(run, &(load + TOTALS))?;
    size(match peer {
        Peer::DuckDB => folder.join(duckdb::FILE).metadata()?.len(),
        _ => options.clickhouse.settle(folder)?,
    });
    Ok([load, net_of_start(run, reports)?, net_of_start(run, &(correction + TOTALS))?])
}
