//! Feeds and routes to a real broker, as a `read_committed` consumer sees them.

use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{Message, Offset, TopicPartitionList};
use serde_json::Value as Json;
use trueup_harness::launcher::KafkaBroker;

use super::routes::{BILLING, assert_billed, wait_for_delivery};
use super::{Sum, clean, stock};
use crate::shop::{self, order, visit};
use crate::support::{Must, TWO_PROCESSES, Trueup, assert_mentions, eventually, kafka_broker};

const PARTITIONS: usize = 3;

/// The committed values of each partition of a topic.
fn read(broker: &KafkaBroker, topic: &str) -> Vec<Vec<String>> {
    let consumer = |level| -> BaseConsumer {
        let mut config = broker.config();
        config.set("group.id", "test").set("enable.partition.eof", "true").set("fetch.wait.max.ms", "10");
        config.set("enable.auto.commit", "false").set("isolation.level", level).create().must()
    };
    // The broker answers a commit before it has marked every partition.
    let (committed, all) = (consumer("read_committed"), consumer("read_uncommitted"));
    let end = |consumer: &BaseConsumer, at| consumer.fetch_watermarks(topic, at, Duration::from_secs(60)).must().1;
    let mut partitions = TopicPartitionList::new();
    for at in 0..PARTITIONS as i32 {
        eventually("transactions to end", || end(&committed, at) == end(&all, at));
        partitions.add_partition_offset(topic, at, Offset::Beginning).must();
    }
    committed.assign(&partitions).must();
    let (mut values, mut ended) = (vec![Vec::new(); PARTITIONS], 0);
    while ended < PARTITIONS {
        match committed.poll(Duration::from_secs(90)).expect("the topic has an end") {
            Err(KafkaError::PartitionEOF(_)) => ended += 1,
            message => {
                let message = message.must();
                values[message.partition() as usize].push(String::from_utf8_lossy(message.payload().unwrap()).into());
            }
        }
    }
    values
}

#[track_caller]
fn check(server: &Trueup, broker: &KafkaBroker) -> Vec<Json> {
    wait_for_delivery(server);
    let (mut whole, mut last_markers) = (Sum::default(), Vec::new());
    for values in read(broker, "daily") {
        assert_eq!(values.iter().filter(|value| value.contains("_snapshot")).count(), 1);
        let mut sum = Sum::default();
        values.iter().for_each(|value| sum.take(value));
        whole.absorb(&sum);
        last_markers.push(sum.epoch.unwrap());
    }
    assert_eq!(last_markers, [last_markers[0]; PARTITIONS]);
    whole.assert_equals(server.client(), "shop_daily");
    let rows: Vec<Json> = read(broker, "bills").concat().iter().map(|row| serde_json::from_str(row).must()).collect();
    assert_billed(server, &rows);
    rows
}

#[test]
fn topics_get_every_change_once_through_crashes_and_an_outage() {
    let Some(mut broker) = kafka_broker() else { return };
    let to = |topic| format!("kafka = {{ brokers = '{}', topic = '{topic}' }}", broker.brokers());
    let pipeline = format!("{}{BILLING}{}\n[feed.shop_daily]\n{}", shop::PIPELINE, to("bills"), to("daily"));
    let mut server = Trueup::serve(&pipeline, &[]);
    stock(&server);
    assert_mentions(&server.refusal("replay --route billing", &[]), &["bills", "create it"]);
    ["bills", "daily"].iter().for_each(|topic| broker.create_topic(topic, PARTITIONS).must());
    check(&server, &broker);

    // Each kill comes at another point of a transaction.
    for round in 1..5 {
        for number in 0..2 * round {
            let name = format!("v{round}-{number}");
            server.post("orders", &[order(12, &name, 3000 + 100 * round + number)]);
            server.post("visits", &[visit(12, &name, number)]);
        }
        server.start(if round % 2 == 0 { TWO_PROCESSES } else { &[] }).must();
        wait_for_delivery(&server);
    }
    let undo = clean(&server);
    check(&server, &broker);

    broker.kill();
    server.run(&undo, &[]);
    broker.restart().must();
    check(&server, &broker);
    assert_eq!(server.run("replay --route billing --from 2025-01-11 --to 2025-01-11", &[])["rows"], 1);
    assert_eq!(check(&server, &broker).iter().filter(|row| row["_replay"] == true).count(), 1);
}
