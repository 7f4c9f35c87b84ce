//! What a cluster costs: in speed while it is whole, and in time when a process has been away.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tempfile::TempDir;
use trueup_datasets::listings::{PIPELINE, Traffic};
use trueup_harness::launcher::{Cluster, S3Server, Shape, Site, wait_for};
use trueup_harness::{Error, Result, load};

use crate::freshness::Pace;
use crate::workload::send_live;
use crate::{Setup, figure, timed};

const TOTALS: &str = "select count(*), sum(requests), sum(impressions), sum(spend_micros) from seller_daily";

#[derive(clap::Args)]
pub struct RejoinOptions {
    /// Requests that are loaded first, with no checkpoint asked for
    #[arg(long, default_value_t = 2_000_000)]
    requests: u64,
    /// Events a second, all the while
    #[arg(long, default_value_t = 100_000)]
    rate: u64,
    /// The hosts are killed in turn
    #[arg(long, default_value_t = 6)]
    kills: usize,
    /// Seconds for which each stays away
    #[arg(long, default_value_t = 3)]
    away: u64,
    /// Keeps the store in SeaweedFS (`weed` on the path), on the same machine
    #[arg(long)]
    s3: bool,
}

#[derive(clap::Args)]
pub struct ProcessesOptions {
    #[arg(long, default_value_t = 5_000_000)]
    requests: u64,
    /// The shapes take turns, and the best time of each counts
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u64).range(1..))]
    rounds: u64,
}

/// A cluster that serves, on an empty store.
fn start(setup: &Setup, folder: &TempDir, shape: Shape, s3: Option<&S3Server>) -> Result<Cluster> {
    s3.map(|server| server.put("bench/made", b"yes")).transpose()?;
    let site = Site {
        binary: setup.binary.clone(),
        pipeline: PIPELINE.to_owned(),
        data: s3.map_or(folder.path().join("store"), |_| "s3://bench/store".into()),
        caches: folder.path().join("caches"),
        logs: folder.path().to_owned(),
        environment: s3.into_iter().flat_map(S3Server::environment).collect(),
        has_links: false,
    };
    let mut cluster = Cluster::launch(&site, "node", shape, &[])?;
    cluster.wait_until_healthy().map(|()| cluster)
}

pub fn rejoin(setup: &Setup, options: &RejoinOptions) -> Result<()> {
    let (folder, s3) = (TempDir::with_prefix("trueup-rejoin-")?, options.s3.then(S3Server::start).transpose()?);
    let mut cluster = start(setup, &folder, Shape { processes: 3, workers: 1, is_spread: true }, s3.as_ref())?;
    send_live(&cluster.nodes[0], &Traffic::new(setup.seed, options.requests), 0..options.requests)?;
    let (client, is_over) = (cluster.nodes[0].client().clone(), AtomicBool::new(false));
    let mut kill_and_return = |index: usize| {
        std::thread::sleep(Duration::from_secs(3));
        cluster.nodes[index].kill();
        std::thread::sleep(Duration::from_secs(options.away));
        let (_, took) = timed(|| {
            cluster.nodes[index].launch_again()?;
            wait_for("a write", || match client.post_lines("clicks", r#"{"ts": 1773000000, "click_id": "probe"}"#) {
                Err(error) if error.is_passing() => Ok(None),
                answer => answer.map(Some),
            })
        })?;
        figure(&format!("from host {index}'s return to a write"), format!("{took:.2?}"), "under 5 s");
        Ok(())
    };
    std::thread::scope(|scope| {
        let loading = scope.spawn(|| {
            let pace = Pace { rate: options.rate, seconds: 3600, ticks: 20 };
            load::run(pace.schedule(setup, &client).take_while(|_| !is_over.load(Ordering::Relaxed)))
        });
        let outcome = (0..options.kills).try_for_each(|kill| kill_and_return(2 - kill % 3));
        is_over.store(true, Ordering::Relaxed);
        let report = loading.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        figure("events taken in meanwhile", format!("{} in {:.0?}", report.latencies.len(), report.elapsed), "");
        outcome
    })
}

pub fn processes(setup: &Setup, options: &ProcessesOptions) -> Result<()> {
    let live = TempDir::with_prefix("trueup-live-")?;
    let events = Traffic::new(setup.seed, options.requests).write_live_folder(live.path(), 24)?;
    let shapes = [(1, 2, false), (2, 1, false), (2, 1, true)];
    let shapes = shapes.map(|(processes, workers, is_spread)| Shape { processes, workers, is_spread });
    let (mut best, mut expected) = (shapes.map(|_| Duration::MAX), None);
    for _ in 0..options.rounds {
        for (shape, best) in shapes.into_iter().zip(&mut best) {
            let folder = TempDir::with_prefix("trueup-processes-")?;
            let cluster = start(setup, &folder, shape, None)?;
            rustix::fs::sync();
            *best = timed(|| cluster.nodes[0].cli(&["load", &live.path().display().to_string()]))?.1.min(*best);
            let totals = cluster.nodes[0].client().sql(TOTALS)?.rows;
            if *expected.get_or_insert_with(|| totals.clone()) != totals {
                return Err(Error::Wrong(format!("{shape} gave other totals")));
            }
        }
    }
    for (shape, took) in shapes.into_iter().zip(best) {
        let (rate, share) = (events as f64 / took.as_secs_f64(), 100.0 * best[0].div_duration_f64(took));
        let target = if shape.processes > 1 { "80% or more" } else { "" };
        figure(&shape.to_string(), format!("{rate:.0} events a second, {share:.0}%"), target);
    }
    Ok(())
}
