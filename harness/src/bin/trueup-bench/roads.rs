//! Every way in and out, on pipelines that nothing was tuned to, at two sizes.

mod avro;
mod shapes;

use std::fs;
use std::process::{Command, Stdio};
use std::time::Duration;

use rand::SeedableRng;
use rand::rngs::StdRng;
use serde_json::{Value as Json, json};
use trueup_harness::launcher::{KafkaBroker, Server, free_port, output_of, wait_for};
use trueup_harness::{Error, Result};

use self::shapes::Shape;
use crate::workload::accepted;
use crate::{Setup, timed};

const BATCH_ROWS: usize = 1000;
/// Of the rows, this share is sent one to a request, by so many clients.
const SINGLES_SHARE: usize = 100;
const CLIENTS: usize = 16;
const PARTITIONS: usize = 4;
const REPORTS: usize = 1000;
const NEW_ROLLUP: &str = "[rollup.added]\nsql = \"select c1, count(*) as n from visit_events group by all\"\n";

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
    println!("thousands of rows or reports a second, for {} and {} rows", options.rows / 10, options.rows);
    let (rate, broker) = (|(_, rows, took): &Trip| *rows as f64 / took.as_secs_f64() / 1e3, setup.broker()?);
    for shape in shapes::all().into_iter().filter(|shape| shape.name.contains(&options.only)) {
        let travel = |rows| Journey::new(setup, shape, rows).travel(&broker);
        let (small, large) = (travel(options.rows / 10)?, travel(options.rows)?);
        for (small, large) in small.iter().zip(&large) {
            println!("{:<16} {:<28} {:>8.1} {:>8.1}", shape.name, small.0, rate(small), rate(large));
        }
    }
    Ok(())
}

/// One pipeline's rows, by every road.
struct Journey<'a> {
    setup: &'a Setup,
    shape: Shape,
    views: Vec<String>,
    clicks: Vec<String>,
    trips: Vec<Trip>,
}

impl<'a> Journey<'a> {
    fn new(setup: &'a Setup, shape: Shape, rows: u64) -> Self {
        let mut random = StdRng::seed_from_u64(setup.seed);
        let views = (0..rows).map(|number| shape.view(number, &mut random)).collect();
        let clicks = (0..rows).step_by(4).map(|number| shape.click(number)).collect();
        Self { setup, shape, views, clicks, trips: Vec::new() }
    }

    fn server(&self, flags: &[&str]) -> Result<Server> {
        let mut server = Server::new(&self.setup.binary, &self.shape.pipeline())?;
        server.start(&[&["--processes", &self.setup.processes], flags].concat()).map(|()| server)
    }

    fn trip<T>(&mut self, road: &'static str, rows: usize, work: impl FnOnce() -> Result<T>) -> Result<()> {
        timed(work).map(|(_, took)| self.trips.push((road, rows, took)))
    }

    fn travel(mut self, broker: &KafkaBroker) -> Result<Vec<Trip>> {
        let postgres = format!("127.0.0.1:{}", free_port()?);
        let mut full = self.server(&["--postgres", &postgres])?;
        let (rows, events, folder) = (self.views.len(), self.views.len() + self.clicks.len(), full.folder().to_owned());
        fs::write(folder.join("views.jsonl"), self.views.concat())?;
        fs::write(folder.join("clicks.jsonl"), self.clicks.concat())?;
        let load = |server: &Server, command: &str, name: &str, total| {
            let stream = name.split('.').next().unwrap_or_default();
            server.cli(&[command, &format!("{stream}={}", folder.join(name).display())])?;
            must_count(server, total)
        };
        self.trip("in: JSON file", rows, || load(&full, "load", "views.jsonl", rows))?;
        self.trip("in: followers", events - rows, || load(&full, "load", "clicks.jsonl", events))?;
        self.read(&full, &postgres)?;
        self.trip("restart after a kill", events, || full.restart().and_then(|()| must_count(&full, events)))?;
        fs::write(folder.join("next.toml"), self.shape.pipeline() + NEW_ROLLUP)?;
        self.trip("back-fill of a rollup", events, || full.cli(&["apply", "next.toml"]))?;
        full.kill();

        for (road, command, name) in [
            ("in: send", "send", "views.jsonl"),
            ("in: CSV file", "load", "views.csv"),
            ("in: Parquet file", "load", "views.parquet"),
        ] {
            if command == "send" || self.shape.is_flat() {
                let server = self.server(&[])?;
                self.trip(road, rows, || load(&server, command, name, rows))?;
            }
        }
        for (road, rows, size) in
            [("in: posts of 1,000", rows, BATCH_ROWS), ("in: posts of one", rows / SINGLES_SHARE, 1)]
        {
            let (server, bodies) =
                (self.server(&[])?, Vec::from_iter(self.views[..rows].chunks(size).map(<[_]>::concat)));
            self.trip(road, rows, || post_all(&server, &bodies).and_then(|()| must_count(&server, rows)))?;
        }
        self.consume(broker, "in: Kafka, JSON", false)?;
        self.consume(broker, "in: Kafka, Avro", true)?;
        Ok(self.trips)
    }

    /// It leaves the stream as files in the server's folder.
    fn read(&mut self, server: &Server, postgres: &str) -> Result<()> {
        let (rows, events, epoch) =
            (self.views.len(), self.views.len() + self.clicks.len(), server.client().sql("select 1")?.epoch);
        let (stream, joined) = ("select * from views", "select * from visit_events");
        let commands: [(_, _, &[&str]); 5] = [
            ("out: SQL as CSV", rows, &["query", "--format", "csv", "--output", "views.csv", stream]),
            ("out: SQL as Parquet", rows, &["query", "--format", "parquet", "--output", "views.parquet", stream]),
            ("out: joined, as JSON", events, &["query", "--format", "json", joined]),
            ("out: export, joined", events, &["export", "visit_events", "exported"]),
            (
                "out: feed's snapshot",
                events,
                &["subscribe", "visit_events", "--snapshot", "--until", &epoch.to_string()],
            ),
        ];
        for (road, rows, words) in commands {
            self.trip(road, rows, || output_of(server.command(words).stdout(Stdio::null())))?;
        }
        let psql = [&format!("postgres://bench@{postgres}/trueup"), "--csv", "--output=/dev/null", "--command", stream];
        self.trip("out: psql", rows, || output_of(Command::new("psql").args(psql)))?;
        let report = |shop| json!({"model": "r0", "dimensions": ["at"], "metrics": ["n"], "filters": {"shop": shop}});
        self.trip("out: reports, one by one", REPORTS, || {
            (0..REPORTS).try_for_each(|shop| server.client().report(&report(shop)).map(drop))
        })
    }

    /// A backlog, from the server's start.
    fn consume(&mut self, broker: &KafkaBroker, road: &'static str, is_avro: bool) -> Result<()> {
        let (topic, writer, rows) = (format!("views-{}", rand::random::<u32>()), broker.writer(&[])?, self.views.len());
        broker.create_topic(&topic, PARTITIONS)?;
        let parse = |view: &str| serde_json::from_str::<Json>(view).map_err(std::io::Error::from);
        for (number, view) in self.views.iter().enumerate() {
            let mut value = Vec::new();
            match is_avro {
                true => avro::encode(&parse(view)?, &mut value),
                false => value.extend(view.bytes()),
            }
            writer.send(&topic, number % PARTITIONS, Some(&value))?;
        }
        writer.flush()?;
        let format = if is_avro { "avro = { schema = \"view.avsc\" }" } else { "" };
        let source = format!("[stream.views.kafka]\nbrokers = \"{}\"\ntopic = \"{topic}\"\n{format}", broker.brokers());
        let mut server = Server::new(&self.setup.binary, &(self.shape.pipeline() + &source))?;
        fs::write(server.folder().join("view.avsc"), avro::schema("view", &parse(&self.views[0])?).to_string())?;
        let flags = ["--processes", &self.setup.processes];
        self.trip(road, rows, || {
            server.start(&flags)?;
            wait_for("the backlog", || Ok(must_count(&server, rows).ok()))
        })?;
        broker.delete_topic(&topic)
    }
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
