//! Sellers' reports from many clients at once: alone, and beside ingestion and a heavy scan.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use trueup_datasets::listings::Traffic;
use trueup_harness::launcher::Server;
use trueup_harness::{Result, load};

use crate::workload::{self, send_live};
use crate::{Setup, figure, freshness, scans};

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value_t = 10_000_000)]
    requests: u64,
    /// Each asks again as soon as it has its answer
    #[arg(long, default_value_t = 64)]
    clients: u64,
    #[command(flatten)]
    ingestion: freshness::Pace,
}

pub fn run(setup: &Setup, options: &Options) -> Result<()> {
    let server = setup.server(&[])?;
    figure("events", send_live(&server, &Traffic::new(setup.seed, options.requests), 0..options.requests)?, "");
    server.cli(&["checkpoint"])?;
    rustix::fs::sync();
    let requests: Arc<[_]> = workload::sellers(&server)?.into_iter().map(request).collect();
    let length = Duration::from_secs(options.ingestion.seconds.into());
    let ask = || crowd(&server, &requests, options.clients, length);
    print("alone", &ask()?, length, ["5,000", "under 25 ms"]);

    let (client, end) = (server.client(), Instant::now() + length);
    std::thread::scope(|scope| {
        let ingestion = scope.spawn(|| load::run(options.ingestion.schedule(setup, client)));
        let scans = std::iter::from_fn(move || (Instant::now() < end).then(|| client.sql(scans::KEYWORDS)));
        let scans = scope.spawn(|| scans.collect::<Result<Vec<_>>>());
        print("beside ingestion and a scan", &ask()?, length, ["", "under 100 ms"]);
        let ingested = ingestion.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        options.ingestion.print(&ingested, "");
        figure("heavy scans", scans.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?.len(), "");
        Ok(())
    })
}

/// A seller's report by day, as bytes to send. A library's client would take a good part of the cores.
fn request(seller: i64) -> String {
    let metrics = ["impressions", "clicks", "spend_micros", "ctr"];
    let filters = json!({ "seller_id": seller });
    let body =
        json!({ "model": "seller_daily", "dimensions": ["day"], "metrics": metrics, "filters": filters }).to_string();
    format!("POST /v1/report HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

/// The latency of every report, ascending.
fn crowd(server: &Server, requests: &Arc<[String]>, clients: u64, length: Duration) -> Result<Vec<Duration>> {
    let (address, end) = (server.client().url("").replace("http://", ""), Instant::now() + length);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut askers = JoinSet::new();
    for client in 0..clients {
        askers.spawn_on(keep_asking(address.clone(), Arc::clone(requests), client, end), runtime.handle());
    }
    let mut latencies = runtime.block_on(askers.join_all()).into_iter().collect::<io::Result<Vec<_>>>()?.concat();
    latencies.sort_unstable();
    Ok(latencies)
}

async fn keep_asking(address: String, requests: Arc<[String]>, seed: u64, end: Instant) -> io::Result<Vec<Duration>> {
    let (mut link, mut dice) = (BufReader::new(TcpStream::connect(address).await?), StdRng::seed_from_u64(seed));
    let mut latencies = Vec::new();
    while let Some(request) = requests.choose(&mut dice).filter(|_| Instant::now() < end) {
        let (started, mut head) = (Instant::now(), String::new());
        link.write_all(request.as_bytes()).await?;
        while link.read_line(&mut head).await? > "\r\n".len() {}
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        link.read_exact(&mut body).await?;
        if !head.starts_with("HTTP/1.1 200") {
            return Err(io::Error::other(format!("a report failed: {head}{}", String::from_utf8_lossy(&body))));
        }
        latencies.push(started.elapsed());
    }
    Ok(latencies)
}

fn print(setting: &str, latencies: &[Duration], length: Duration, [rate_target, p99_target]: [&str; 2]) {
    let quantile = |percent: usize| latencies.get(latencies.len() * percent / 100).copied().unwrap_or_default();
    println!("{setting}:");
    figure("reports a second", format!("{:.0}", latencies.len() as f64 / length.as_secs_f64()), rate_target);
    figure("a report's p50", format!("{:.1?}", quantile(50)), "");
    figure("a report's p99", format!("{:.1?}", quantile(99)), p99_target);
}
