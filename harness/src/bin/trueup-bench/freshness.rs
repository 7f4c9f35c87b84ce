//! The time from when an event is due to be sent until it is durable and visible.

use std::time::Duration;

use trueup_datasets::listings::{CORRECTED_DAY_MS, Cleaning, Stream, Traffic};
use trueup_harness::Result;
use trueup_harness::launcher::Client;
use trueup_harness::load::{self, Post, Report};

use crate::workload::{Day, EVENTS_PER_REQUEST};
use crate::{Setup, figure, timed};

#[derive(clap::Args)]
pub struct Pace {
    /// Events a second
    #[arg(long, default_value_t = 200_000)]
    pub rate: u64,
    #[arg(long, default_value_t = 20)]
    pub seconds: u32,
    /// How often a second each stream is posted to
    #[arg(long, default_value_t = 50)]
    pub ticks: u32,
}

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    pace: Pace,
    /// Measures while a day is being corrected, until that is done or the time is up
    #[arg(long)]
    during_correction: bool,
    /// Rows of that day
    #[arg(long, default_value_t = 4_200_000)]
    day_rows: u64,
}

pub fn run(setup: &Setup, options: &Options) -> Result<()> {
    if !options.during_correction {
        let server = setup.server(&[])?;
        options.pace.print(&load::run(options.pace.schedule(setup, server.client()))?, "under 250 ms");
        return Ok(());
    }
    let day = Day::new(setup.seed, options.day_rows);
    let (delivery, server) = (day.cleaned(setup, Cleaning::Ordinary)?, day.loaded(setup)?);
    std::thread::scope(|scope| {
        let correction = scope.spawn(|| timed(|| delivery.correct(&server)));
        let report =
            load::run(options.pace.schedule(setup, server.client()).take_while(|_| !correction.is_finished()))?;
        let (_, took) = correction.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        options.pace.print(&report, "under 1 s");
        figure("the correction took", format!("{took:.2?}"), "");
        Ok(())
    })
}

impl Pace {
    pub fn schedule(&self, setup: &Setup, client: &Client) -> impl Iterator<Item = Post> {
        let per_tick = (self.rate as f64 / EVENTS_PER_REQUEST / f64::from(self.ticks)).ceil() as u64;
        let ticks = self.seconds * self.ticks;
        // More requests than are sent, since the last one brings all late events at once; and none on the corrected day.
        let requests = (2 * per_tick * u64::from(ticks)).max(10_000_000);
        let traffic = Traffic { start_ms: CORRECTED_DAY_MS.end + 3_600_000, ..Traffic::new(!setup.seed, requests) };
        let post = move |tick: u32, stream: Stream| {
            let (first, mut body) = (u64::from(tick) * per_tick, Vec::new());
            let events =
                traffic.write_live(stream, first..first + per_tick, &mut body).expect("a Vec takes every write");
            let due = Duration::from_secs(tick.into()) / self.ticks;
            Post { due, url: client.url(&format!("/v1/streams/{}", stream.name())), body, events }
        };
        (0..ticks).flat_map(move |tick| Stream::ALL.map(|stream| post(tick, stream))).filter(|post| post.events > 0)
    }

    pub fn print(&self, report: &Report, target: &str) {
        let rate = report.latencies.len() as f64 / report.elapsed.as_secs_f64();
        figure("events a second", format!("{rate:.0} over {:.1?}", report.elapsed), &self.rate.to_string());
        figure("p50", format!("{:.1?}", report.latency(0.5)), "");
        figure("p99", format!("{:.1?}", report.latency(0.99)), target);
        figure("max", format!("{:.1?}", report.latency(1.0)), "");
        figure("failed posts, not in the figures above", report.failed_posts, "0");
        if let Some(failure) = &report.first_failure {
            figure("the first failure", failure, "");
        }
    }
}
