//! The listings workload through Kafka, while the server is killed at random and the broker restarts.
//!
//! `TRUEUP_TEST_KILLS=20` makes it a long run.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::Value as Json;
use trueup_datasets::listings::{PIPELINE, Stream, Traffic};
use trueup_harness::model::Model;

use super::listings::SUBJECT;
use super::one_of;
use crate::support::{Must, Trueup, eventually, kafka_broker};

const PARTITIONS: usize = 3;
const SLICES_BETWEEN_KILLS: u64 = 20;

#[test]
fn listings_through_kafka_equal_the_model_after_kills() {
    let Some(mut broker) = kafka_broker() else { return };
    let kills: u64 = std::env::var("TRUEUP_TEST_KILLS").map_or(4, |count| count.parse().must());
    let (mut rng, traffic) = (StdRng::seed_from_u64(kills), Traffic::new(kills, 2000 * kills));
    Stream::ALL.iter().for_each(|stream| broker.create_topic(stream.name(), PARTITIONS).must());
    let (writer, mut model) = (broker.writer(&[("compression.codec", "lz4")]).must(), Model::new(PIPELINE).must());
    let mut server = Trueup::serve(&broker.listings_pipeline("", "readers = 2"), &[]);

    let (mut slices, mut events) = (traffic.slices(kills * SLICES_BETWEEN_KILLS), 0);
    for kill in 0..kills {
        let has_started = || server.count("system.sources where state <> 'running'") == 0;
        eventually("the sources to start", has_started);
        // The rest come while it is down.
        let before_kill = rng.random_range(SLICES_BETWEEN_KILLS / 2..=SLICES_BETWEEN_KILLS);
        for (number, range) in (1..=SLICES_BETWEEN_KILLS).zip(slices.by_ref()) {
            for stream in Stream::ALL {
                let mut lines = Vec::new();
                events += traffic.write_live(stream, range.clone(), &mut lines).must();
                writer.send_lines(stream.name(), PARTITIONS, &lines).must();
                let records = serde_json::Deserializer::from_slice(&lines).into_iter().map(Must::must);
                model.add(stream.name(), &records.collect::<Vec<Json>>()).must();
            }
            std::thread::sleep(Duration::from_millis(rng.random_range(0..40)));
            if kill == kills / 2 && number == 3 {
                broker.restart().must();
                writer.flush().must();
            }
            if kill % 3 == 1 && number == 5 {
                server.run("checkpoint", &[]);
            }
            if number == before_kill {
                server.kill();
            }
        }
        server.start(&["--processes", one_of(&mut rng, &["1", "1", "2"])]).must();
    }
    writer.flush().must();

    eventually("all to be read", || server.value("select sum(next_offset) from system.sources") == events);
    // The streams have ids, so a message that was read twice would show only here.
    assert_eq!(server.value("select sum(rows + rejected) from system.streams"), events);
    SUBJECT.compare(&model, |query| server.client().sql(query).must());
}
