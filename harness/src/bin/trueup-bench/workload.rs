//! The data that the benchmarks run on.

use std::fs;
use std::ops::Range;
use std::path::PathBuf;

use tempfile::TempDir;
use trueup_datasets::listings::{CORRECTED_DAY, CORRECTED_DAY_MS, Cleaning, PIPELINE, Stream, Traffic};
use trueup_harness::launcher::{Receipt, Server, files_under};
use trueup_harness::{Error, Result};

use crate::{Setup, figure, mebibytes, timed};

/// Rows of all streams for one row of `requests`.
pub const EVENTS_PER_REQUEST: f64 = 1.315;

/// Streams take turns at this many requests, so that followers arrive near their roots as they do in life.
const REQUESTS_PER_FILE: u64 = 500_000;

#[derive(clap::Args)]
pub struct Options {
    folder: PathBuf,
    #[arg(long, default_value_t = 10_000_000)]
    requests: u64,
    /// Folders that the live logs are cut into
    #[arg(long, default_value_t = 24)]
    slices: u64,
    /// Makes the cleaned day differ from the live logs in every row
    #[arg(long)]
    change_every_row: bool,
}

pub fn generate(setup: &Setup, Options { folder, requests, slices, change_every_row }: &Options) -> Result<()> {
    let traffic = Traffic::new(setup.seed, *requests);
    let cleaning = if *change_every_row { Cleaning::EveryRow } else { Cleaning::Ordinary };
    let (lines, took) = timed(|| Ok(traffic.write_live_folder(&folder.join("live"), *slices)?))?;
    let rate = lines as f64 / took.as_secs_f64();
    figure("live", format!("{lines} lines, {}, {rate:.0} a second", mebibytes(bytes_under(&folder.join("live")))), "");
    let lines = traffic.write_cleaned_folder(&folder.join("cleaned"), CORRECTED_DAY_MS, cleaning)?;
    figure("cleaned", format!("{lines} lines of {CORRECTED_DAY}"), "");
    Ok(fs::write(folder.join("pipeline.toml"), PIPELINE)?)
}

pub fn bytes_under(folder: &std::path::Path) -> u64 {
    files_under(folder).iter().flat_map(fs::metadata).map(|file| file.len()).sum()
}

/// Streams the live logs of the requests in `range` into `server`, and returns the number of events.
pub fn send_live(server: &Server, traffic: &Traffic, range: Range<u64>) -> Result<u64> {
    let mut events = 0;
    for start in range.clone().step_by(REQUESTS_PER_FILE as usize) {
        let part = start..range.end.min(start + REQUESTS_PER_FILE);
        for stream in Stream::ALL {
            let write = |pipe| traffic.write_live(stream, part.clone(), pipe);
            events += accepted(server.client().post_file(stream.name(), &format!("{start}.jsonl"), write)?)?;
        }
    }
    Ok(events)
}

/// Every seller, from the one with the fewest requests up. There is at least one.
pub fn sellers(server: &Server) -> Result<Vec<i64>> {
    let sql = "select seller_id from seller_daily where seller_id > 0 group by 1 order by sum(requests), 1";
    let sellers: Vec<_> = server.client().sql(sql)?.rows.iter().filter_map(|row| row[0].as_i64()).collect();
    if sellers.is_empty() {
        Err(Error::Incomplete("there are no sellers: give more --requests".into()))
    } else {
        Ok(sellers)
    }
}

/// The rows of a write that left none out.
pub fn accepted(receipt: Receipt) -> Result<u64> {
    match receipt {
        Receipt { accepted, rejected: 0, shadowed: 0, .. } => Ok(accepted),
        _ => Err(Error::Incomplete(format!("generated rows were left out: {receipt:?}"))),
    }
}

/// Traffic that fills [`CORRECTED_DAY`] with about a given number of rows.
pub struct Day(pub Traffic);

/// A cleaned copy of the day in Parquet, as a warehouse would deliver it.
pub struct Delivery(TempDir);

impl Day {
    pub fn new(seed: u64, rows: u64) -> Self {
        let Range { start, end } = CORRECTED_DAY_MS;
        let requests = (rows as f64 / EVENTS_PER_REQUEST) as u64;
        Self(Traffic { start_ms: start, span_ms: end - start, ..Traffic::new(seed, requests) })
    }

    /// A server that holds the day's live logs, checkpointed.
    pub fn loaded(&self, setup: &Setup) -> Result<Server> {
        let server = setup.server(&[])?;
        send_live(&server, &self.0, 0..self.0.requests)?;
        server.cli(&["checkpoint"])?;
        Ok(server)
    }

    /// The harness has no Parquet writer, so a server of its own does the conversion.
    pub fn cleaned(&self, setup: &Setup, cleaning: Cleaning) -> Result<Delivery> {
        let (converter, folder) = (setup.server(&[])?, TempDir::with_prefix("trueup-cleaned-")?);
        for stream in Stream::ALL {
            let name = stream.name();
            let write = |pipe| self.0.write_cleaned(stream, CORRECTED_DAY_MS, cleaning, pipe);
            accepted(converter.client().post_file(name, "cleaned.jsonl", write)?)?;
            let file = format!("{}/{name}.parquet", folder.path().display());
            converter.cli(&["query", "--format", "parquet", "--output", &file, &format!("select * from {name}")])?;
        }
        Ok(Delivery(folder))
    }
}

impl Delivery {
    pub fn path(&self) -> String {
        self.0.path().display().to_string()
    }

    /// Corrects the day with this copy, and returns the correction's id.
    pub fn correct(&self, server: &Server) -> Result<String> {
        let job = server.cli(&["correct", "--format", "json", "--day", CORRECTED_DAY, &self.path()])?;
        Ok(serde_json::from_value(serde_json::from_str::<serde_json::Value>(&job)?["id"].take())?)
    }
}
