//! Every way in and out, on pipelines that nothing was tuned to, at two sizes.

mod shapes;

use std::fs;
use std::process::Stdio;
use std::time::Duration;

use rand::SeedableRng;
use rand::rngs::StdRng;
use trueup_harness::launcher::{Server, output_of};
use trueup_harness::{Error, Result};

use self::shapes::Shape;
use crate::workload::accepted;
use crate::{Setup, timed};

const BATCH_ROWS: usize = 1000;
/// Of the rows, this share is sent one to a request, by so many clients.
const SINGLES_SHARE: usize = 100;
const CLIENTS: usize = 16;

#[derive(clap::Args)]
pub struct Options {
    /// The larger size; the smaller is a tenth of it
    #[arg(long, default_value_t = 1_000_000)]
    rows: u64,
    /// Only the pipelines whose names have this in them
    #[arg(long, default_value = "")]
    only: String,
}

/// A road, the rows that took it, and the time.
type Trip = (&'static str, usize, Duration);

pub fn run(setup: &Setup, options: &Options) -> Result<()> {
    println!("thousands of rows a second, for {} and {} rows", options.rows / 10, options.rows);
    let rate = |(_, rows, took): &Trip| *rows as f64 / took.as_secs_f64() / 1e3;
    for shape in shapes::all().iter().filter(|shape| shape.name.contains(&options.only)) {
        let (small, large) = (travel(setup, shape, options.rows / 10)?, travel(setup, shape, options.rows)?);
        for (small, large) in small.iter().zip(&large) {
            println!("{:<16} {:<28} {:>8.0} {:>8.0}", shape.name, small.0, rate(small), rate(large));
        }
    }
    Ok(())
}

fn travel(setup: &Setup, shape: &Shape, rows: u64) -> Result<Vec<Trip>> {
    let mut random = StdRng::seed_from_u64(setup.seed);
    let views: Vec<String> = (0..rows).map(|number| shape.view(number, &mut random)).collect();
    let clicks: Vec<String> = (0..rows).step_by(4).map(|number| shape.click(number)).collect();
    let (rows, events, mut trips) = (views.len(), views.len() + clicks.len(), Vec::new());
    let start = || {
        let mut server = Server::new(&setup.binary, &shape.pipeline())?;
        server.start(&["--processes", &setup.processes]).map(|()| server)
    };
    let mut full = start()?;
    let folder = full.folder().to_owned();
    let file = |name: &str| folder.join(name).display().to_string();
    fs::write(file("views.jsonl"), views.concat())?;
    fs::write(file("clicks.jsonl"), clicks.concat())?;
    let mut trip =
        |road, rows, work: &mut dyn FnMut() -> Result<()>| timed(work).map(|((), took)| trips.push((road, rows, took)));
    let load = |server: &Server, command: &str, stream: &str, name: &str, total| {
        server.cli(&[command, &format!("{stream}={}", file(name))]).and_then(|_| must_count(server, total))
    };
    let print = |server: &Server, words: &[&str]| output_of(server.command(words).stdout(Stdio::null())).map(drop);

    trip("in: JSON file", rows, &mut || load(&full, "load", "views", "views.jsonl", rows))?;
    trip("in: followers", clicks.len(), &mut || load(&full, "load", "clicks", "clicks.jsonl", events))?;
    for (road, format) in [("out: SQL as CSV", "csv"), ("out: SQL as Parquet", "parquet")] {
        let words = ["query", "--format", format, "--output", &file(&format!("views.{format}")), "select * from views"];
        trip(road, rows, &mut || print(&full, &words))?;
    }
    trip("out: joined, as JSON", events, &mut || {
        print(&full, &["query", "--format", "json", "select * from visit_events"])
    })?;
    trip("out: export, joined", events, &mut || print(&full, &["export", "visit_events", "exported"]))?;
    let epoch = full.client().sql("select 1")?.epoch.to_string();
    trip("out: feed's snapshot", events, &mut || {
        print(&full, &["subscribe", "visit_events", "--snapshot", "--until", &epoch])
    })?;
    trip("restart after a kill", events, &mut || full.restart().and_then(|()| must_count(&full, events)))?;
    full.kill();

    for (road, command, name) in [
        ("in: send", "send", "views.jsonl"),
        ("in: CSV file", "load", "views.csv"),
        ("in: Parquet file", "load", "views.parquet"),
    ] {
        if command == "send" || shape.is_flat() {
            let server = start()?;
            trip(road, rows, &mut || load(&server, command, "views", name, rows))?;
        }
    }
    let singles = &views[..rows / SINGLES_SHARE];
    for (road, lines, size) in [("in: posts of 1,000", &views[..], BATCH_ROWS), ("in: posts of one", singles, 1)] {
        let (server, bodies) = (start()?, Vec::from_iter(lines.chunks(size).map(<[_]>::concat)));
        trip(road, lines.len(), &mut || post_all(&server, &bodies).and_then(|()| must_count(&server, lines.len())))?;
    }
    Ok(trips)
}

fn post_all(server: &Server, bodies: &[String]) -> Result<()> {
    let client = server.client();
    let post = |first| {
        let mut own = bodies.iter().skip(first).step_by(CLIENTS);
        own.try_for_each(|body| accepted(client.post_lines("views", body.clone())?).map(drop))
    };
    std::thread::scope(|scope| {
        let clients = Vec::from_iter((0..CLIENTS).map(|first| scope.spawn(move || post(first))));
        clients
            .into_iter()
            .try_for_each(|client| client.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

fn must_count(server: &Server, events: usize) -> Result<()> {
    let counted = server.client().sql("select sum(n) from r0")?.rows;
    if counted == [[events]] {
        Ok(())
    } else {
        Err(Error::Incomplete(format!("{counted:?} events count, not {events}")))
    }
}
