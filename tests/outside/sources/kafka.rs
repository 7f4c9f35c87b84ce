use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Offset, TopicPartitionList};
use serde_json::json;
use trueup_harness::launcher::KafkaBroker;

use super::{expect_orders, expect_state, orders, shared_broker, shop_on, shop_with};
use crate::shop::{ORDERS_AND_CENTS, many_orders, order};
use crate::support::{Must, Trueup, assert_mentions, eventually, kafka_broker};

fn produce(broker: &KafkaBroker, topic: &str, partitions: usize, lines: &str) {
    let writer = broker.writer(&[]).must();
    writer.send_lines(topic, partitions, lines.as_bytes()).must();
    writer.flush().must();
}

fn expect_offsets(server: &Trueup, offsets: &[u64]) {
    let expected: Vec<_> = offsets.iter().map(|offset| json!([offset, 0])).collect();
    let query = "select next_offset, lag from system.sources order by \"partition\"";
    eventually("the offsets to reach the ends", || server.rows(query) == json!(expected));
}

#[test]
fn a_topic_is_read_once_whatever_it_holds() {
    let Some(broker) = shared_broker() else { return };
    let mut server = Trueup::serve(&shop_on(&broker, "mixed", "group = 'watchers', readers = 2"), &[]);
    expect_state(&server, "retrying", &["mixed", "unknown topic"]);
    broker.create_topic("mixed", 3).must();

    for (first, codec) in (1..).step_by(100).zip(["none", "gzip", "snappy", "lz4", "zstd"]) {
        let writer = broker.writer(&[("compression.codec", codec)]).must();
        writer.send_lines("mixed", 2, orders(first..=first + 99).as_bytes()).must();
        writer.flush().must();
    }
    let (writer, pretty, two) = (broker.writer(&[]).must(), format!("{:#}\n", order(1, "v", 501)), orders(7..=8));
    for value in [None, Some(&b" "[..]), Some(b"\xff{"), Some(pretty.as_bytes()), Some(two.as_bytes()), Some(b"{}")] {
        writer.send("mixed", 1, value).must();
    }
    writer.flush().must();
    expect_offsets(&server, &[250, 256, 0]);
    expect_orders(&server, 501);
    let rejected = server.rows("select origin, length(encode(bytes, 'hex')) / 2 from system.rejected order by 1");
    let expected = [(250, 0), (251, 1), (252, 2), (254, two.len()), (255, 2)];
    assert_eq!(rejected, json!(expected.map(|(offset, len)| json!([format!("kafka:mixed:1:{offset}"), len]))));

    broker.grow_topic("mixed", 4).must();
    produce(&broker, "mixed", 4, &orders(502..=509));
    expect_offsets(&server, &[252, 258, 2, 2]);
    server.restart().must();
    produce(&broker, "mixed", 1, &orders(510..=510));
    expect_orders(&server, 510);

    let monitor: BaseConsumer = broker.config().set("group.id", "watchers").create().must();
    eventually("the group to have the offsets", || {
        let mut asked = TopicPartitionList::new();
        asked.add_partition_range("mixed", 0, 3);
        let committed = monitor.committed_offsets(asked, Duration::from_secs(5));
        committed
            .is_ok_and(|list| list.elements().iter().map(|one| one.offset()).eq([253, 258, 2, 2].map(Offset::Offset)))
    });
    assert!(server.terminate().must().success());
}

#[test]
fn only_committed_transactions_count() {
    let Some(broker) = shared_broker() else { return };
    broker.create_topic("ledger", 1).must();
    let writer = broker.writer(&[("transactional.id", "till")]).must();
    let begin = |lines: String| {
        writer.begin().must();
        writer.send_lines("ledger", 1, lines.as_bytes()).must();
        writer.flush().must();
    };
    begin(orders(900..=909));
    writer.abort().must();
    begin(orders(1..=10));
    writer.commit().must();

    // The server starts while a transaction is open, and must neither read nor skip it.
    begin(orders(11..=20));
    let mut server = Trueup::serve(&shop_on(&broker, "ledger", ""), &[]);
    expect_offsets(&server, &[22]);
    expect_orders(&server, 10);
    writer.commit().must();
    begin(orders(900..=909));
    writer.abort().must();
    expect_offsets(&server, &[44]);
    server.restart().must();
    expect_offsets(&server, &[44]);
    expect_orders(&server, 20);
}

#[test]
fn lost_offsets_stop_the_source_until_an_operator_resumes_it() {
    let Some(broker) = shared_broker() else { return };
    broker.create_topic("lossy", 1).must();
    produce(&broker, "lossy", 1, &orders(1..=10));
    let mut server = Trueup::serve(&shop_on(&broker, "lossy", ""), &[]);
    expect_orders(&server, 10);
    assert_mentions(&server.refusal("sources resume orders --from latest", &[]), &["no source of orders has stopped"]);

    server.kill();
    produce(&broker, "lossy", 1, &(orders(900..=904) + &orders(11..=20)));
    broker.delete_before("lossy", 0, 15).must();
    server.restart().must();
    expect_state(&server, "stopped", &["offsets 10 to 14 of partition 0", "sources resume orders"]);
    expect_orders(&server, 10);
    assert_mentions(&server.run("sources resume orders --from earliest", &[]).to_string(), &["goes on at 15"]);
    expect_orders(&server, 20);

    // Made again, and longer than before, so that only its id tells: first while the server is down.
    let remake = |lines: &str| {
        broker.delete_topic("lossy").must();
        broker.create_topic("lossy", 1).must();
        produce(&broker, "lossy", 1, lines);
    };
    server.kill();
    remake(&orders(21..=60));
    server.restart().must();
    expect_state(&server, "stopped", &["made again", "from offset 25", "0 up to 40"]);
    server.run("sources resume orders --from earliest", &[]);
    expect_orders(&server, 60);

    remake(&orders(900..=999));
    expect_state(&server, "stopped", &["made again", "from offset 40"]);
    server.run("sources resume orders --from latest", &[]);
    produce(&broker, "lossy", 1, &orders(61..=70));
    expect_orders(&server, 70);
}

#[test]
fn a_backlog_in_one_partition_is_drained_within_a_small_budget() {
    let Some(broker) = shared_broker() else { return };
    broker.create_topic("behind", 3).must();
    let (lines, expected) = many_orders(1, 200_000);
    produce(&broker, "behind", 1, &lines);
    let mut server = Trueup::serve(&shop_on(&broker, "behind", ""), &["--memory", "256MiB"]);
    eventually("a part to be committed", || server.count("orders") > 0);
    server.restart().must();
    expect_offsets(&server, &[200_000, 0, 0]);
    assert_eq!(server.rows(ORDERS_AND_CENTS), expected);
}

#[test]
fn a_password_comes_from_the_environment_and_goes_nowhere_else() {
    let Some(mut broker) = kafka_broker() else { return };
    broker.create_topic("guarded", 1).must();
    produce(&broker, "guarded", 1, &orders(1..=5));
    let (brokers, user) = (broker.sasl_brokers(), KafkaBroker::USER);
    let mut server = Trueup::new(&shop_with(&format!(
        "kafka.brokers = ['{brokers}']
         kafka.topic = 'guarded'
         kafka.properties.'security.protocol' = 'sasl_plaintext'
         kafka.properties.'sasl.mechanism' = 'PLAIN'
         kafka.properties.'sasl.username' = '{user}'
         kafka.properties.'sasl.password' = {{ env = 'SHOP_PASSWORD' }}"
    )));
    assert_mentions(&server.start(&[]).unwrap_err().to_string(), &["SHOP_PASSWORD"]);
    server.set_env("SHOP_PASSWORD", "a-wrong-one");
    server.restart().must();
    let error = expect_state(&server, "retrying", &["authentication"]);
    server.set_env("SHOP_PASSWORD", KafkaBroker::PASSWORD);
    server.restart().must();
    expect_orders(&server, 5);

    broker.kill();
    expect_state(&server, "retrying", &["guarded"]);
    broker.restart().must();
    produce(&broker, "guarded", 1, &orders(6..=10));
    expect_orders(&server, 10);
    expect_state(&server, "running", &[]);

    broker.kill();
    assert!(server.terminate().must().success());
    let stored = server.stored_files().into_iter().map(|file| std::fs::read(file).must());
    for text in stored.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).chain([server.log(), error]) {
        assert!(!text.contains(KafkaBroker::PASSWORD) && !text.contains("a-wrong-one"));
    }
}
