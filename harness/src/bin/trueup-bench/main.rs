//! Measures a trueup binary from outside, and prints each figure beside its target.

mod backfill;
mod cluster;
mod correction;
mod dimension;
mod duckdb;
mod endurance;
mod freshness;
mod idle;
mod kafka;
mod race;
mod reports;
mod roads;
mod scale;
mod scans;
mod skew;
mod workload;

use std::fmt::Display;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::{Parser, Subcommand};
use trueup_datasets::listings;
use trueup_harness::Result;
use trueup_harness::launcher::{KafkaBroker, Server};

/// Measures a trueup binary on the promoted-listings pipeline. Stores are made under TMPDIR.
#[derive(Parser)]
struct Setup {
    /// The trueup binary, built with --release
    binary: PathBuf,
    #[arg(long, global = true, default_value_t = 1)]
    seed: u64,
    /// Processes of the cluster
    #[arg(long, global = true, default_value = "1")]
    processes: String,
    /// Where the libraries from Maven Central are kept [default: `tmp` in the binary's target folder]
    #[arg(long, global = true)]
    cache: Option<PathBuf>,
    #[command(subcommand)]
    bench: Bench,
}

#[derive(Subcommand)]
enum Bench {
    /// Writes the pipeline file, three days of live logs and a cleaned day to a folder
    Generate(workload::Options),
    /// Loads, a correction and reports, beside DuckDB, ClickHouse and Flink
    Race(race::Options),
    /// Time from sending an event until it is durable and visible, at a steady rate
    Freshness(freshness::Options),
    /// CPU used by a cluster that has nothing to do
    Idle(idle::Options),
    /// Corrections of a day and their undo, beside a fresh load of that day
    Correction(correction::Options),
    /// Adding a column and a rollup to a loaded store, beside a fresh load
    Backfill(backfill::Options),
    /// A Kafka backlog beside the same events from files, and the time from producing to visible
    Kafka(kafka::Options),
    /// The workload through Kafka and out as a feed, under kills, held to a batch recomputation
    Endurance(endurance::Options),
    /// Sellers' reports from 64 clients, alone and beside ingestion and a heavy scan
    Reports(reports::Options),
    /// Ad-hoc questions to the joined events, beside DuckDB
    Scans(scans::Options),
    /// Every way in and out, on other pipelines, at two sizes
    Roads(roads::Options),
    /// Refreshes and look-ups of a large dimension, and the cost of distinct counts
    Dimension(dimension::Options),
    /// Three hosts under load: the time from a killed one's return until writes flow
    Rejoin(cluster::RejoinOptions),
    /// Two processes of one worker, beside one process of two
    Processes(cluster::ProcessesOptions),
    /// Speed and memory as the state outgrows the budget
    Scale(scale::Options),
    /// Cost of hot keys, null keys and a dominant seller, at two sizes
    Skew(skew::Options),
}

impl Setup {
    /// A running server with an empty store.
    fn server(&self, flags: &[&str]) -> Result<Server> {
        let mut server = Server::new(&self.binary, listings::PIPELINE)?;
        server.start(&[&["--processes", &self.processes], flags].concat())?;
        Ok(server)
    }

    fn cache(&self) -> PathBuf {
        self.cache.clone().unwrap_or_else(|| self.binary.with_file_name("..").join("tmp"))
    }

    fn broker(&self) -> Result<KafkaBroker> {
        KafkaBroker::start(&self.cache())
    }
}

fn main() -> ExitCode {
    let setup = Setup::parse();
    let outcome = match &setup.bench {
        Bench::Generate(options) => workload::generate(&setup, options),
        Bench::Race(options) => race::run(&setup, options),
        Bench::Freshness(options) => freshness::run(&setup, options),
        Bench::Idle(options) => idle::run(&setup, options),
        Bench::Correction(options) => correction::run(&setup, options),
        Bench::Backfill(options) => backfill::run(&setup, options),
        Bench::Kafka(options) => kafka::run(&setup, options),
        Bench::Endurance(options) => endurance::run(&setup, options),
        Bench::Reports(options) => reports::run(&setup, options),
        Bench::Scans(options) => scans::run(&setup, options),
        Bench::Roads(options) => roads::run(&setup, options),
        Bench::Dimension(options) => dimension::run(&setup, options),
        Bench::Rejoin(options) => cluster::rejoin(&setup, options),
        Bench::Processes(options) => cluster::processes(&setup, options),
        Bench::Scale(options) => scale::run(&setup, options),
        Bench::Skew(options) => skew::run(&setup, options),
    };
    outcome.inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// Prints one line of results. `target` may be empty.
fn figure(name: &str, value: impl Display, target: &str) {
    let target = if target.is_empty() { String::new() } else { format!("target: {target}") };
    println!("{}", format!("{name:<40} {:<44} {target}", value.to_string()).trim_end());
}

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, Duration)> {
    let started = Instant::now();
    Ok((work()?, started.elapsed()))
}

fn mebibytes(bytes: u64) -> String {
    format!("{} MiB", bytes >> 20)
}
