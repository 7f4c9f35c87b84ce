//! `trueup status`: one screen for whoever is on call.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use indicatif::HumanBytes;

use super::change;
use super::client::{Client, Repeat};
use super::output::{Format, Table, counted, grouped, print, print_result, printable};
use crate::Result;
use crate::metrics::word;
use crate::server::StatusView;

const INDENT: &str = "  ";

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Read the whole store instead, and name every file that is missing or damaged.
    #[arg(long)]
    verify: bool,
}

pub(super) async fn run(client: &Client, format: Format, arguments: Arguments) -> Result<()> {
    if arguments.verify {
        return super::verify::run(client, format).await;
    }
    let status: StatusView = client.ask(Repeat::Safe, || Ok(client.get(&["status"]))).await?;
    match format {
        Format::Table => print(describe(&status)),
        _ => print_result(format, &status, &streams(&status, |figure| figure.to_string())),
    }
}

fn describe(status: &StatusView) -> String {
    let sections = [
        ("Streams", streams(status, grouped)),
        ("Joins, of the newest events", joins(status)),
        ("Sources", sources(status)),
        ("Dimensions", dimensions(status)),
        ("Feeds and routes", feeds(status)),
        ("Jobs", jobs(status)),
        ("Nodes", nodes(status)),
        ("Processes", processes(status)),
    ];
    let shown = sections.into_iter().filter(|(_, table)| !table.is_empty());
    shown.fold(summary(status), |text, (title, table)| format!("{text}\n{title}\n{}", table.aligned(INDENT)))
}

fn summary(status: &StatusView) -> String {
    let (version, epoch, up) = (printable(&status.version), grouped(status.epoch), since(status.started, status.now));
    let writes = match &status.freshness {
        Some(freshness) => format!(
            "{} a second, visible after {} ms on average and {} ms at worst",
            counted(status.rows_per_second.round() as u64, "row"),
            grouped((freshness.mean_seconds * 1e3).ceil()),
            grouped((freshness.slowest_seconds * 1e3).ceil()),
        ),
        None => "no writes".into(),
    };
    let used = status.memory_bytes.map_or_else(|| "unknown".into(), |bytes| HumanBytes(bytes).to_string());
    let budget = HumanBytes(status.memory_budget_bytes);
    let mut text = format!("trueup {version}, up for {up}, at epoch {epoch}\n");
    if let Some(seconds) = status.seconds_behind {
        text += &format!("A replica, {seconds:.1} s behind its leader\n");
    }
    text += &format!("Last minute: {writes}\nMemory: {used} of {budget}\n");
    text += if status.problems.is_empty() { "Nothing needs attention.\n" } else { "\nNeeds attention\n" };
    text + &status.problems.iter().map(|problem| format!("{INDENT}{}\n", printable(problem))).collect::<String>()
}

fn since(then: DateTime<Utc>, now: DateTime<Utc>) -> String {
    match (now - then).num_seconds().max(0) {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7_200 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h", seconds / 3_600),
        seconds => format!("{} days", seconds / 86_400),
    }
}

fn streams(status: &StatusView, figure: fn(u64) -> String) -> Table {
    let header = ["stream", "rows", "a second", "rejected", "shadowed", "corrected days", "last day", "last write"];
    let mut table = Table::new(header);
    for stream in &status.streams {
        let rate = stream.rows_per_second.round() as u64;
        let figures = [stream.rows, rate, stream.rejected, stream.shadowed, stream.corrected_days].map(figure);
        let day = stream.last_day.map(|day| day.to_string());
        let write = stream.last_write.map(|time| since(time, status.now) + " ago");
        let times = [day, write].map(Option::unwrap_or_default);
        table.push([stream.stream.clone()].into_iter().chain(figures).chain(times));
    }
    table
}

fn joins(status: &StatusView) -> Table {
    let mut table = Table::new(["session", "stream", "events", "% matched"]);
    for join in &status.joins {
        let rate = join.rate().map(|rate| format!("{:.2}", rate * 100.0)).unwrap_or_default();
        table.push([join.session.clone(), join.stream.clone(), grouped(join.events), rate]);
    }
    table
}

/// A line for each source, however many partitions it has.
fn sources(status: &StatusView) -> Table {
    let mut table = Table::new(["stream", "kind", "source", "state", "lag"]);
    for parts in status.sources.chunk_by(|a, b| (&a.stream, &a.source) == (&b.stream, &b.source)) {
        let (first, lag) = (&parts[0], parts.iter().filter_map(|part| part.lag).reduce(i64::saturating_add));
        let lag = lag.map(grouped).unwrap_or_default();
        table.push([first.stream.clone(), word(first.kind), first.source.clone(), word(first.state), lag]);
    }
    table
}

fn dimensions(status: &StatusView) -> Table {
    let mut table = Table::new(["dimension", "source", "state", "rows", "refreshed"]);
    for row in &status.dimensions {
        let refreshed = row.refreshed.map(|time| since(time, status.now) + " ago").unwrap_or_default();
        table.push([row.dimension.clone(), row.source.clone(), row.state.clone(), grouped(row.rows), refreshed]);
    }
    table
}

fn feeds(status: &StatusView) -> Table {
    let mut table = Table::new(["name", "state", "delivered to epoch"]);
    for feed in &status.feeds {
        let state = if feed.error.is_some() { "failing" } else { "running" };
        table.push([feed.name.clone(), state.into(), feed.delivered.map(grouped).unwrap_or_default()]);
    }
    table
}

fn jobs(status: &StatusView) -> Table {
    const MOST_SHOWN: usize = 5;
    let mut table = Table::new(["id", "kind", "days", "state", ""]);
    for job in status.jobs.iter().take(MOST_SHOWN) {
        let when = job.finished.map_or_else(|| change::progress(job), |time| since(time, status.now) + " ago");
        table.push([job.id.clone(), word(job.kind), change::days(job), word(job.state), when]);
    }
    if status.jobs.len() > MOST_SHOWN {
        table.push([format!("and {} more", status.jobs.len() - MOST_SHOWN)]);
    }
    table
}

/// Empty for one machine with no replicas.
fn nodes(status: &StatusView) -> Table {
    let mut table = Table::new(["name", "role", "epoch"]);
    for node in status.nodes.iter().filter(|_| status.nodes.len() > 1) {
        table.push([node.name.clone(), node.role.clone(), grouped(node.epoch)]);
    }
    table
}

fn processes(status: &StatusView) -> Table {
    let mut sums = BTreeMap::<u64, (u64, u64, u64)>::new();
    for worker in &status.workers {
        let sum = sums.entry(worker.process).or_default();
        *sum = (sum.0 + 1, sum.1 + worker.hot_bytes, sum.2 + worker.run_bytes);
    }
    let mut table = Table::new(["process", "workers", "state in memory", "state on disk"]);
    for (process, (workers, hot, cold)) in sums {
        table.push([process.to_string(), grouped(workers), HumanBytes(hot).to_string(), HumanBytes(cold).to_string()]);
    }
    table
}
