//! `trueup demo`: the whole story, in a temporary folder.

use std::io;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use chrono::{NaiveDate, Utc};
use trueup_datasets::listings::{CORRECTED_DAY, CORRECTED_DAY_MS, Cleaning, PIPELINE, Stream, Traffic};

use super::output::{grouped, print};
use super::run::{DEFAULT_LISTEN, Service};
use super::{change, file_error, jobs};
use crate::corrections::{Correction, Corrections, Prefixes};
use crate::decode::Origin;
use crate::engine::{Engine, Once, Options};
use crate::pipeline::Pipeline;
use crate::query::{Output, write_answer};
use crate::server::{JobView, Server};
use crate::{Error, Result};

const SEED: u64 = 1;
const REQUESTS: u64 = 300_000;
const SLICES: u64 = 6;
const LIVE_REQUESTS_A_SECOND: u64 = 1_000;
const LIVE_SECONDS: u64 = 7 * 24 * 3600;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Go on serving afterwards, with live traffic, until interrupted.
    #[arg(long)]
    serve: bool,
    /// A loopback address and port, for --serve.
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_LISTEN)]
    listen: String,
}

pub(super) fn run(arguments: &Arguments) -> Result<()> {
    let server = arguments.serve.then(|| Server::bind(&arguments.listen, Default::default())).transpose()?;
    // This holds a signal back until the story is told, so that the folder is always removed.
    let service = Service::new()?;
    let folder = tempfile::Builder::new().prefix("trueup-demo-").tempdir();
    let folder = folder.map_err(file_error("make a folder in", &std::env::temp_dir()))?;
    let cleaned = folder.path().join("cleaned");
    let traffic = Traffic::new(SEED, REQUESTS);
    traffic
        .write_cleaned_folder(&cleaned, CORRECTED_DAY_MS, Cleaning::Ordinary)
        .map_err(file_error("write", &cleaned))?;

    let options = Options::new(folder.path().join("data").display().to_string());
    let engine = Engine::open(Pipeline::parse(PIPELINE, "the demo's pipeline")?, options)?;
    let prefixes = Prefixes { allow: vec![cleaned.display().to_string()], ..Prefixes::default() };
    let corrections = Corrections::start(engine.clone(), &prefixes)?;
    let correction = tell_story(&engine, &corrections, &traffic, &cleaned)?;

    let Some(server) = server else {
        corrections.stop();
        engine.close()?;
        return print("To query this yourself, with live traffic: trueup demo --serve\n");
    };
    let address = server.address().to_string();
    let url = if address == DEFAULT_LISTEN { String::new() } else { format!(" --url http://{address}") };
    print(format!(
        "Serving on http://{address} with live traffic, until Ctrl-C. In another terminal, try:\n  \
         trueup{url} query \"select day, sum(clicks) as clicks from seller_daily group by day order by day\"\n  \
         trueup{url} undo {correction}\n"
    ))?;
    thread::scope(|scope| {
        let (_serving, stopped) = mpsc::channel();
        scope.spawn(|| send_live_traffic(&engine, stopped));
        service.serve(server, &engine, corrections)?.map_or(Ok(()), Err)
    })
}

/// Gives the id of the correction.
fn tell_story(engine: &Engine, corrections: &Corrections, traffic: &Traffic, cleaned: &Path) -> Result<String> {
    print("1. Three days of generated ad logs come in: out of order, some twice, some from bots.\n\n")?;
    let (started, mut events) = (Instant::now(), 0);
    for slice in traffic.slices(SLICES) {
        events += write_slice(engine, traffic, slice)?;
    }
    let (events, seconds) = (grouped(events), started.elapsed().as_secs_f64());
    print(format!("{events} events generated, joined, rolled up and stored in {seconds:.1} s.\n\n"))?;

    let seller = "select seller_id from seller_daily where seller_id is not null \
                  group by seller_id order by sum(spend_micros) desc, seller_id limit 1";
    let seller = String::from_utf8_lossy(&answer(engine, seller, Output::Csv)?).lines().last().map(str::to_owned);
    let seller = seller.unwrap_or_default();
    let report = format!(
        "select day, sum(requests) as requests, sum(impressions) as impressions, sum(clicks) as clicks, \
         sum(spend_micros) as spend_micros, sum(revenue) as revenue \
         from seller_daily where seller_id = {seller} group by day order by day"
    );
    print(format!("2. The report of seller {seller}, who spends most.\n\n"))?;
    print(answer(engine, &report, Output::Table)?)?;

    print(format!("\n3. The warehouse delivers a cleaned {CORRECTED_DAY}: bots removed, lost events restored.\n\n"))?;
    let day: NaiveDate = CORRECTED_DAY.parse().map_err(|_| Error::Internal("the demo's day is no date".into()))?;
    let from = vec![cleaned.display().to_string()];
    let queued = corrections.submit(Correction { day, from, who: "demo".into(), ..Correction::default() })?;
    let job = JobView::from(corrections.wait(&queued.id)?);
    jobs::must_be_done(&job)?;
    print(change::describe(&job))?;

    print("\n4. The same report. Every table switched in one epoch, so no reader saw half of the change.\n\n")?;
    print(answer(engine, &report, Output::Table)?)?;
    print("\n").map(|()| job.id)
}

fn answer(engine: &Engine, sql: &str, output: Output) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    write_answer(engine.query(sql)?, output, &mut text)?;
    Ok(text)
}

/// Writes what every stream logged while these requests were made, and gives the number of events.
fn write_slice(engine: &Engine, traffic: &Traffic, requests: std::ops::Range<u64>) -> Result<u64> {
    let write = |stream: Stream| {
        let mut lines = Vec::new();
        let generated = traffic.write_live(stream, requests.clone(), &mut lines);
        generated.map_err(|error: io::Error| Error::Internal(error.to_string()))?;
        let origin = Origin { name: "generated".into(), ..Origin::default() };
        Ok(engine.write(stream.name(), origin, Once::No, lines.as_slice())?.accepted)
    };
    Stream::ALL.into_iter().map(write).sum()
}

/// Sends a second's traffic each second, until the sender of `stopped` is dropped.
fn send_live_traffic(engine: &Engine, stopped: mpsc::Receiver<()>) {
    let (start_ms, span_ms) = (Utc::now().timestamp_millis(), LIVE_SECONDS as i64 * 1000);
    let traffic = Traffic { start_ms, span_ms, ..Traffic::new(SEED + 1, LIVE_REQUESTS_A_SECOND * LIVE_SECONDS) };
    let mut due = Instant::now();
    // The last slice would bring all that is logged in the days after it.
    for slice in traffic.slices(LIVE_SECONDS).take(LIVE_SECONDS as usize - 1) {
        due += Duration::from_secs(1);
        if stopped.recv_timeout(due.saturating_duration_since(Instant::now())) != Err(RecvTimeoutError::Timeout) {
            return;
        }
        if let Err(error) = write_slice(engine, &traffic, slice) {
            return tracing::warn!("live traffic has stopped: {error}");
        }
    }
}
