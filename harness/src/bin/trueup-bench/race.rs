//! The same work in trueup and in its peers, whose answers must agree.

mod chart;
mod clickhouse;
mod files;
mod flink;
mod yahoo;

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use trueup_harness::{Error, Result};

use crate::duckdb::DuckDb;
use crate::{Setup, figure, timed};
use clickhouse::ClickHouse;

const TOTALS: &str = include_str!("../../../peers/totals.sql");

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
#[value(rename_all = "lower")]
enum Peer {
    DuckDB,
    ClickHouse,
    Flink,
}

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value_t = 10_000_000)]
    requests: u64,
    /// Requests of the backlog in Kafka. At 10 million, Flink's state fills a heap of 16 GiB
    #[arg(long, default_value_t = 2_000_000)]
    flink_requests: u64,
    /// Events of the Yahoo benchmark; 0 leaves it out
    #[arg(long, default_value_t = 10_000_000)]
    yahoo_events: u64,
    #[arg(long, value_delimiter = ',', default_value = "duckdb,clickhouse,flink")]
    peers: Vec<Peer>,
    /// Writes `race.md` and `race.svg` to this folder
    #[arg(long)]
    out: Option<PathBuf>,
    #[command(flatten)]
    duckdb: DuckDb,
    #[command(flatten)]
    clickhouse: ClickHouse,
    #[command(flatten)]
    flink: flink::Flink,
}

/// An answer as CSV without a header, and the time that it took.
type Finish = (String, Duration);

/// One piece of work, and everyone's time for it.
struct Heat {
    work: &'static str,
    ours: Duration,
    theirs: Vec<(Peer, Duration)>,
}

impl Heat {
    /// Fails unless all have the same answer. `goal` is how many times as fast as the fastest peer trueup should be.
    fn new(work: &'static str, goal: u32, ours: Finish, theirs: Vec<(Peer, Finish)>) -> Result<Self> {
        if let Some((peer, (answer, _))) = theirs.iter().find(|(_, (answer, _))| cells(answer) != cells(&ours.0)) {
            return Err(Error::Wrong(format!("{work}: trueup answers\n{:.600}\nand {peer:?}\n{answer:.600}", ours.0)));
        }
        let theirs = theirs.into_iter().map(|(peer, (_, took))| (peer, took)).collect();
        let heat = Self { work, ours: ours.1, theirs };
        let times: String = heat.theirs.iter().map(|(peer, took)| format!(", {peer:?} {took:.2?}")).collect();
        figure(work, format!("{:.2?}{times}: {:.2} times", heat.ours, heat.lead()), &format!("{goal} times"));
        Ok(heat)
    }

    fn lead(&self) -> f64 {
        self.theirs.iter().map(|(_, took)| took.div_duration_f64(self.ours)).fold(f64::INFINITY, f64::min)
    }
}

/// Systems differ in their quotes, in a decimal's last zeros, and in whether a sum of nothing is null.
fn cells(answer: &str) -> Vec<&str> {
    let cells = answer.lines().flat_map(|line| line.split(',')).map(|cell| cell.trim_matches('"'));
    let cells =
        cells.map(|cell| if cell.contains('.') { cell.trim_end_matches('0').trim_end_matches('.') } else { cell });
    cells.map(|cell| if matches!(cell, "" | "NULL") { "0" } else { cell }).collect()
}

/// Times a peer's script, less the time that its program takes to start and to do nothing.
fn net_of_start(run: impl Fn(&str) -> Result<String>, script: &str) -> Result<Finish> {
    let idle = || timed(|| run("select 1;")).map(|(_, took)| took);
    let start = idle()?.min(idle()?).min(idle()?);
    timed(|| run(script)).map(|(answer, took)| (answer, took.saturating_sub(start)))
}

fn without_header(csv: &str) -> String {
    csv.split_once('\n').map_or("", |(_, rows)| rows).to_owned()
}

fn as_csv(server: &trueup_harness::launcher::Server, sql: &str) -> Result<String> {
    let client = server.client();
    let request = client.post("/v1/sql").json(&serde_json::json!({ "sql": sql, "format": "csv" }));
    client.send(request).map(|csv| without_header(&csv))
}

pub fn run(setup: &Setup, options: &Options) -> Result<()> {
    let (mut heats, has) = (Vec::new(), |peer| options.peers.contains(&peer));
    if options.requests > 0 && (has(Peer::DuckDB) || has(Peer::ClickHouse)) {
        heats.extend(files::run(setup, options)?);
    }
    if options.flink_requests > 0 && has(Peer::Flink) {
        heats.push(flink::run(setup, options)?);
    }
    if options.yahoo_events > 0 && has(Peer::ClickHouse) {
        heats.push(yahoo::run(setup, options)?);
    }
    if let Some(folder) = &options.out {
        fs::create_dir_all(folder)?;
        fs::write(folder.join("race.md"), chart::table(&heats, &options.peers))?;
        fs::write(folder.join("race.svg"), chart::plot(&heats))?;
    }
    Ok(())
}
