//! `trueup demo`: the whole story, in a temporary folder.

mod logs;

use std::path::Path;
use std::sync::mpsc;
use std::thread;
use std::time::Instant;

use chrono::NaiveDate;
use trueup_datasets::listings::PIPELINE;

use super::output::{grouped, print};
use super::run::DEFAULT_LISTEN;
use super::service::Service;
use super::{change, file_error, jobs};
use crate::Result;
use crate::corrections::{Correction, Corrections, Prefixes};
use crate::engine::{Engine, Options};
use crate::pipeline::Pipeline;
use crate::query::{Output, write_answer};
use crate::server::{JobView, Server};
use crate::sql::Zone;
use logs::{Logs, send_live_traffic};

/// The story corrects the first of these, and leaves the second to the user.
const CORRECTED_DAYS_AGO: i32 = 4;
const DELIVERED_DAYS_AGO: i32 = 2;
const REPORTED_DAYS: i32 = 5;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Go on serving afterwards, with live traffic and the explorer, until interrupted.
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
    let pipeline = Pipeline::parse(PIPELINE, "the demo's pipeline")?;
    let (logs, cleaned) = (Logs::until_now(Zone::new(pipeline.timezone)), folder.path().join("cleaned"));
    for ago in [CORRECTED_DAYS_AGO, DELIVERED_DAYS_AGO] {
        let delivery = cleaned.join(day(&logs, ago).to_string());
        logs.write_cleaned(logs.today() - ago, &delivery).map_err(file_error("write", &delivery))?;
    }

    let options = Options::new(folder.path().join("data").display().to_string());
    let engine = Engine::open(pipeline, options)?;
    let prefixes = Prefixes { allow: vec![cleaned.display().to_string()], ..Prefixes::default() };
    let corrections = Corrections::start(engine.clone(), &prefixes)?;
    let correction = tell_story(&engine, &corrections, &logs, &cleaned)?;

    let Some(server) = server else {
        corrections.stop();
        engine.close()?;
        return print("To explore this in a browser, with live traffic: trueup demo --serve\n");
    };
    let (address, delivered) = (server.address().to_string(), day(&logs, DELIVERED_DAYS_AGO));
    let url = if address == DEFAULT_LISTEN { String::new() } else { format!(" --url http://{address}") };
    print(format!(
        "Serving with live traffic, until Ctrl-C. Open http://{address} to explore it.\n\
         A cleaned {delivered} is ready there, under Corrections. Or, in another terminal:\n  \
         trueup{url} status\n  \
         trueup{url} query \"select day, sum(clicks) as clicks from seller_daily group by day order by day\"\n  \
         trueup{url} undo {correction}\n"
    ))?;
    thread::scope(|scope| {
        let (_serving, stopped) = mpsc::channel();
        scope.spawn(|| send_live_traffic(&engine, stopped));
        service.serve(server, &engine, corrections)?.map_or(Ok(()), Err)
    })
}

fn day(logs: &Logs, days_ago: i32) -> NaiveDate {
    NaiveDate::from_epoch_days(logs.today() - days_ago).unwrap_or_default()
}

/// Gives the id of the correction.
fn tell_story(engine: &Engine, corrections: &Corrections, logs: &Logs, cleaned: &Path) -> Result<String> {
    print("1. Two weeks of generated ad logs come in: out of order, some twice, some from bots.\n\n")?;
    let (started, events) = (Instant::now(), logs.write_history(engine)?);
    let (events, seconds) = (grouped(events), started.elapsed().as_secs_f64());
    print(format!("{events} events generated, joined, rolled up and stored in {seconds:.1} s.\n\n"))?;

    let seller = "select seller_id from seller_daily where seller_id is not null \
                  group by seller_id order by sum(spend_micros) desc, seller_id limit 1";
    let seller = String::from_utf8_lossy(&answer(engine, seller, Output::Csv)?).lines().last().map(str::to_owned);
    let seller = seller.unwrap_or_default();
    let (first, corrected) = (day(logs, REPORTED_DAYS), day(logs, CORRECTED_DAYS_AGO));
    let report = format!(
        "select day, sum(requests) as requests, sum(impressions) as impressions, sum(clicks) as clicks, \
         sum(spend_micros) as spend_micros, sum(revenue) as revenue \
         from seller_daily where seller_id = {seller} and day >= '{first}' group by day order by day"
    );
    print(format!("2. The report of seller {seller}, who spends most.\n\n"))?;
    print(answer(engine, &report, Output::Table)?)?;

    print(format!("\n3. The warehouse delivers a cleaned {corrected}: bots removed, lost events restored.\n\n"))?;
    let from = vec![cleaned.join(corrected.to_string()).display().to_string()];
    let queued =
        corrections.submit(Correction { day: corrected, from, who: "demo".into(), ..Correction::default() })?;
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
