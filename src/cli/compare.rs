//! `trueup compare`: the same queries on this server and on another system, row by row.

mod clickhouse;
mod difference;
mod postgres;
mod queries;
mod rows;
mod trueup;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::client::{Client, Trust};
use super::output::{self, Format, Table};
use crate::sql::Zone;
use crate::{Error, Result};
use clickhouse::ClickHouse;
use difference::{Difference, Rules};
use queries::Query;
use rows::Rows;

const OTHER_TOKEN: &str = "TRUEUP_OTHER_TOKEN";

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("queries").required(true), group = clap::ArgGroup::new("other").required(true))]
pub(super) struct Arguments {
    /// Queries, with a semicolon after each.
    #[arg(group = "queries")]
    file: Option<PathBuf>,
    /// In place of a file, the latest N different queries in the server's log [default: 100].
    #[arg(long, group = "queries", value_name = "N", num_args = 0..=1, default_missing_value = "100")]
    log: Option<usize>,
    /// The same queries in the same order, as the other system must be asked them.
    #[arg(long, value_name = "FILE", conflicts_with = "log")]
    other_file: Option<PathBuf>,
    /// ClickHouse's HTTP interface. It is sent CLICKHOUSE_USER and CLICKHOUSE_PASSWORD.
    #[arg(long, group = "other", value_name = "URL")]
    clickhouse: Option<String>,
    /// A postgres:// URL. It is sent PGPASSWORD.
    #[arg(long, group = "other", value_name = "URL")]
    postgres: Option<String>,
    /// Another trueup. It is sent TRUEUP_OTHER_TOKEN.
    #[arg(long, group = "other", value_name = "URL")]
    trueup: Option<String>,
    /// The share by which floats may differ. Integers and decimals may not.
    #[arg(long, default_value = "1e-9", value_parser = tolerance)]
    tolerance: f64,
    /// Run each query this often, and give the median of its latencies.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// The differing rows to show, for each query and side.
    #[arg(long, value_name = "N", default_value_t = 10)]
    show: usize,
    /// Give up on a query after this many seconds.
    #[arg(long, value_name = "SECONDS", default_value_t = 600, value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
}

fn tolerance(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|share| (0.0..1.0).contains(share)).ok_or("give a share from 0 to below 1, such as 1e-6")
}

enum System {
    Trueup(Client),
    ClickHouse(ClickHouse),
    Postgres(Box<postgres::Session>),
}

impl System {
    /// Connects, so that a wrong address is told once and no query's latency includes a handshake.
    async fn other(arguments: &Arguments, trust: &Trust, zone: &str) -> Result<Self> {
        Ok(match (&arguments.clickhouse, &arguments.postgres) {
            (Some(url), _) => Self::ClickHouse(ClickHouse::connect(url, trust).await?),
            (_, Some(url)) => Self::Postgres(postgres::Session::connect(url, zone).await?.into()),
            _ => {
                let url = arguments.trueup.as_deref().unwrap_or_default();
                let client = Client::with_token(url, trust, std::env::var(OTHER_TOKEN).ok())?;
                let advice =
                    |error| Error::Refused(format!("the other trueup (whose token is {OTHER_TOKEN}): {error}"));
                trueup::zone(&client).await.map_err(advice)?;
                Self::Trueup(client)
            }
        })
    }

    async fn ask(&self, sql: &str) -> Result<(Rows, Duration)> {
        match self {
            Self::Trueup(client) => trueup::ask(client, sql).await,
            Self::ClickHouse(server) => server.ask(sql).await,
            Self::Postgres(session) => session.ask(sql).await,
        }
    }

    /// The rows of the last run, and the median latency.
    async fn measure(&self, sql: &str, arguments: &Arguments) -> Result<(Rows, Side)> {
        let (patience, mut latencies) = (Duration::from_secs(arguments.timeout.into()), Vec::new());
        loop {
            let Ok(answer) = tokio::time::timeout(patience, self.ask(sql)).await else {
                if let Self::Postgres(session) = self {
                    session.cancel().await?;
                }
                return Err(Error::Refused(format!("there was no answer in {patience:?}; give a longer --timeout")));
            };
            let (rows, latency) = answer?;
            latencies.push(latency);
            if latencies.len() == usize::from(arguments.runs) {
                latencies.sort();
                let ms = latencies[latencies.len() / 2].as_micros() as f64 / 1000.0;
                let side = Side { rows: rows.values.len(), ms };
                return Ok((rows, side));
            }
        }
    }
}

/// The outcome of `work`, and how long it took.
async fn timed<T>(work: impl Future<Output = Result<T>>) -> Result<(T, Duration)> {
    let started = Instant::now();
    work.await.map(|outcome| (outcome, started.elapsed()))
}

#[derive(Serialize)]
struct Side {
    rows: usize,
    ms: f64,
}

#[derive(Default, Serialize)]
struct Finding {
    sql: String,
    /// `same`, `different` or `failed`.
    result: &'static str,
    trueup: Option<Side>,
    other: Option<Side>,
    #[serde(flatten)]
    difference: Option<Difference>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

pub(super) async fn run(client: &Client, trust: &Trust, format: Format, arguments: Arguments) -> Result<()> {
    let queries = match &arguments.file {
        Some(file) => queries::of_files(file, arguments.other_file.as_deref())?,
        None => queries::of_log(client, arguments.log.unwrap_or_default()).await?,
    };
    let (zone, own) = (trueup::zone(client).await?, System::Trueup(client.clone()));
    let other = System::other(&arguments, trust, &zone).await?;
    let (zone, progress, mut findings) = (Zone::named(&zone)?, output::progress(None), Vec::new());
    for (number, query) in (1..).zip(&queries) {
        progress.set_message(format!("query {number} of {}", queries.len()));
        let mut finding = Finding { sql: query.sql.clone(), result: "failed", ..Finding::default() };
        finding.error = finding.fill(query, [&own, &other], &zone, &arguments).await.err();
        findings.push(finding);
    }
    drop(progress);
    output::print_result(format, &serde_json::json!({ "queries": findings }), &summary(&findings))?;
    if format == Format::Table {
        output::print((1..).zip(&findings).map(|(number, finding)| finding.details(number)).collect::<String>())?;
    }
    let count = |result| findings.iter().filter(|finding| finding.result == result).count();
    match (count("different"), count("failed")) {
        (0, 0) => Ok(()),
        (different, failed) => Err(Error::Refused(format!(
            "of {} compared, {different} gave different rows and {failed} failed",
            findings.len()
        ))),
    }
}

impl Finding {
    /// What trueup refuses, as it does all that would write, is never sent to the other system.
    async fn fill(
        &mut self,
        query: &Query,
        [own, other]: [&System; 2],
        zone: &Zone,
        arguments: &Arguments,
    ) -> Result<(), String> {
        let (ours, side) = own.measure(&query.sql, arguments).await.map_err(|error| format!("trueup: {error}"))?;
        self.trueup = Some(side);
        let (theirs, side) =
            other.measure(&query.other_sql, arguments).await.map_err(|error| format!("other: {error}"))?;
        self.other = Some(side);
        let order = queries::order(&query.sql, &ours.names);
        let rules = Rules { zone, tolerance: arguments.tolerance, order, shown: arguments.show };
        self.difference = Difference::between(ours, theirs, &rules);
        self.result = if self.difference.is_some() { "different" } else { "same" };
        Ok(())
    }

    fn details(&self, number: usize) -> String {
        let (why, rows) = match (&self.error, &self.difference) {
            (Some(error), _) => (error.as_str(), String::new()),
            (_, Some(difference)) => (difference.reason.as_str(), differing_rows(difference)),
            _ => return String::new(),
        };
        format!("\nquery {number}: {}\n{rows}", output::printable(why))
    }
}

fn differing_rows(difference: &Difference) -> String {
    let mut table = Table::new(["in"].into_iter().chain(difference.columns.iter().map(String::as_str)));
    for (side, rows) in [("trueup", &difference.in_trueup), ("other", &difference.in_other)] {
        for row in rows {
            let values = row.iter().map(|value| value.as_deref().unwrap_or("null"));
            table.push([side].into_iter().chain(values).map(str::to_owned));
        }
    }
    if table.is_empty() { String::new() } else { table.aligned("  ") }
}

fn summary(findings: &[Finding]) -> Table {
    let mut table = Table::new(["query", "result", "rows", "other_rows", "ms", "other_ms", "sql"]);
    for (number, Finding { sql, result, trueup, other, .. }) in (1..).zip(findings) {
        let both = |show: fn(&Side) -> String| [trueup, other].map(|side| side.as_ref().map(show).unwrap_or_default());
        let figures = [both(|side| side.rows.to_string()), both(|side| format!("{:.1}", side.ms))].concat();
        table
            .push([format!("{number}"), (*result).to_owned()].into_iter().chain(figures).chain([output::glimpse(sql)]));
    }
    table
}
