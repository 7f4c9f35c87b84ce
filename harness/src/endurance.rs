//! The listings workload through a real broker, while the server is killed at random and the broker restarts.
//!
//! The tables must then equal a batch recomputation, and a `read_committed` consumer's sum of a rollup's feed must
//! equal the rollup: as they are, after a correction, and after its undo.

use std::fs;
use std::path::Path;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::Value as Json;
use trueup_datasets::listings::{CORRECTED_DAY, CORRECTED_DAY_MS, Cleaning, PIPELINE, Stream, Traffic};

use crate::feed::TopicSum;
use crate::launcher::{KafkaBroker, Server, wait_to_reach};
use crate::model::Model;
use crate::subject::{LISTINGS, one_of};
use crate::{Error, Result};

const PARTITIONS: usize = 3;
const SLICES_BETWEEN_KILLS: u64 = 20;
const ROLLUP: &str = "seller_daily";

pub struct Endurance<'a> {
    pub binary: &'a Path,
    pub traffic: Traffic,
    /// While the events come. Two more cut into the correction and the undo.
    pub kills: u64,
}

impl Endurance<'_> {
    /// `judge` holds a server's tables to a recomputation, with the cleaned day in the folder that it may be given.
    pub fn run(
        &self,
        broker: &mut KafkaBroker,
        mut judge: impl FnMut(&Server, Option<&Path>) -> Result<()>,
    ) -> Result<()> {
        let mut topics = Stream::ALL.map(Stream::name).into_iter().chain([ROLLUP]);
        topics.try_for_each(|topic| broker.create_topic(topic, PARTITIONS))?;
        let to = format!("brokers = '{}', topic = '{ROLLUP}'", broker.brokers());
        let feed = format!("[feed.{ROLLUP}]\nkafka = {{ {to}, properties = {{ 'compression.codec' = 'lz4' }} }}");
        let mut server = Server::new(self.binary, &(broker.listings_pipeline("", "readers = 2") + &feed))?;
        let mut sum = TopicSum::new(broker.reader(ROLLUP, PARTITIONS));
        let mut check = |server: &Server, stage: &str, cleaned: Option<&Path>| {
            judge(server, cleaned)?;
            sum.check(server.client(), ROLLUP)?;
            println!("{stage}: the tables are right, and {} lines of the feed sum to {ROLLUP}", sum.messages);
            Ok(())
        };
        let mut rng = StdRng::seed_from_u64(self.traffic.seed);
        let outcome = self.ingest(&mut rng, broker, &mut server).and_then(|()| {
            check(&server, "live", None)?;
            let cleaned = server.folder().join("cleaned");
            self.traffic.write_cleaned_folder(&cleaned, CORRECTED_DAY_MS, Cleaning::Ordinary)?;
            let id = do_through_a_kill(&mut rng, &mut server, &["correct", "--day", CORRECTED_DAY, "cleaned"])?;
            check(&server, "corrected", Some(&cleaned))?;
            do_through_a_kill(&mut rng, &mut server, &["undo", &id])?;
            check(&server, "undone", None)
        });
        outcome.inspect_err(|_| eprintln!("the server's log ends:\n{}", server.end_of_log()))
    }

    fn ingest(&self, rng: &mut StdRng, broker: &mut KafkaBroker, server: &mut Server) -> Result<()> {
        let writer = broker.writer(&[("compression.codec", "lz4")])?;
        let (mut slices, mut events) = (self.traffic.slices(self.kills * SLICES_BETWEEN_KILLS), 0);
        server.start(&[])?;
        for kill in 1..=self.kills {
            // It is at work on this round's events when it is killed, and the rest come while it is down.
            let (earlier, before_kill) = (events, rng.random_range(SLICES_BETWEEN_KILLS / 2..=SLICES_BETWEEN_KILLS));
            for (number, range) in (1..=SLICES_BETWEEN_KILLS).zip(slices.by_ref()) {
                for stream in Stream::ALL {
                    let mut lines = Vec::new();
                    events += self.traffic.write_live(stream, range.clone(), &mut lines)?;
                    writer.send_lines(stream.name(), PARTITIONS, &lines)?;
                }
                std::thread::sleep(Duration::from_millis(rng.random_range(0..40)));
                if number == 1 {
                    wait_to_reach("the server to catch up", earlier + 1, || offsets(server))?;
                }
                if kill == self.kills / 2 + 1 && number == 3 {
                    broker.restart()?;
                    writer.flush()?;
                    println!("the broker has restarted");
                }
                if kill % 3 == 2 && number == 5 {
                    server.cli(&["checkpoint"])?;
                }
                if number == before_kill {
                    println!("kill {kill}, with {} of {events} events read", offsets(server)?);
                    server.kill();
                }
            }
            server.start(&["--processes", one_of(rng, &["1", "1", "2"])])?;
        }
        writer.flush()?;
        wait_to_reach("all to be read", events, || offsets(server))?;
        // The streams have ids, so a message that was read twice would show only here.
        let counts = [offsets(server)?, number(server, "select sum(rows + rejected) from system.streams")?];
        if counts != [events; 2] {
            return Err(Error::Wrong(format!("of {events} events, {} were read and {} stored", counts[0], counts[1])));
        }
        Ok(())
    }

    /// A judge by the batch model. It holds every table in memory, at some 10 kB for a request.
    pub fn by_the_model(&self) -> Result<impl FnMut(&Server, Option<&Path>) -> Result<()> + use<>> {
        let records = |lines: &[u8]| serde_json::Deserializer::from_slice(lines).into_iter().collect::<Result<_, _>>();
        let mut model = Model::new(PIPELINE)?;
        for stream in Stream::ALL {
            let mut lines = Vec::new();
            self.traffic.write_live(stream, 0..self.traffic.requests, &mut lines)?;
            let live: Vec<Json> = records(&lines)?;
            model.add(stream.name(), &live)?;
        }
        let day = model.day_of(CORRECTED_DAY_MS.start * 1000);
        Ok(move |server: &Server, cleaned: Option<&Path>| {
            model.undo("cleaned");
            if let Some(folder) = cleaned {
                let copy = |name| Ok((name, records(&fs::read(folder.join(format!("{name}.jsonl")))?)?));
                let copies = Stream::ALL.map(Stream::name).into_iter().map(copy).collect::<Result<Vec<_>>>()?;
                model.correct("cleaned", day..=day, &copies)?;
            }
            LISTINGS.compare(&model, |query| server.client().sql(query))
        })
    }
}

/// Submits a job, kills the server soon after, and waits for the job to be done. Returns its id.
fn do_through_a_kill(rng: &mut StdRng, server: &mut Server, command: &[&str]) -> Result<String> {
    let mut job: Json = serde_json::from_str(&server.cli(&[command, &["--detach", "--format", "json"]].concat())?)?;
    let id: String = serde_json::from_value(job["id"].take())?;
    std::thread::sleep(Duration::from_millis(1 << rng.random_range(3..11)));
    server.restart()?;
    server.cli(&["jobs", "show", &id, "--wait"]).map(|_| id)
}

fn offsets(server: &Server) -> Result<u64> {
    number(server, "select sum(next_offset) from system.sources")
}

fn number(server: &Server, sql: &str) -> Result<u64> {
    Ok(server.client().sql(sql)?.rows.concat().first().and_then(Json::as_u64).unwrap_or(0))
}
