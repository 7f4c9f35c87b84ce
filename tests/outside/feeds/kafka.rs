//! Feeds and routes to a real broker, as a `read_committed` consumer sees them.

use serde_json::Value as Json;
use trueup_harness::feed::TopicSum;
use trueup_harness::launcher::KafkaBroker;

use super::routes::{BILLING, assert_billed, wait_for_delivery};
use super::{clean, stock};
use crate::shop::{self, order, visit};
use crate::support::{Must, TWO_PROCESSES, Trueup, assert_mentions, kafka_broker};

const PARTITIONS: usize = 3;

#[track_caller]
fn check(server: &Trueup, broker: &KafkaBroker) -> Vec<Json> {
    TopicSum::new(broker.reader("daily", PARTITIONS)).check(server.client(), "shop_daily").must();
    let mut rows = Vec::new();
    let take = |_, row: &str| Ok(serde_json::from_str(row).map(|row| rows.push(row))?);
    broker.reader("bills", PARTITIONS).read_on(take).must();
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
