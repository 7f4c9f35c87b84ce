//! What is under way at the switch goes on: writes, queries, subscribers, sources, routes and corrections.

use std::io::{BufRead, BufReader, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use serde_json::{Value as Json, json};
use trueup_harness::feed::wait_for_delivery;
use trueup_harness::launcher::files_under;

use super::{BY_VISIT, REFUNDS, apply, edited, shop, with_order_columns};
use crate::feeds::Sum;
use crate::shop::{ORDERS_AND_CENTS, PIPELINE, TAKINGS, at, many_orders, order};
use crate::support::{Must, TWO_PROCESSES, Trueup, assert_mentions, eventually, kafka_broker, lines};

/// The orders' position, columns and their order all differ from the shop's.
fn rearranged() -> String {
    let pipeline =
        edited(PIPELINE, "visit = \"text\", cents = \"int\"", "coupon = 'text', cents = 'int', visit = 'text'");
    edited(&pipeline, "[stream.visits]", &format!("{REFUNDS}[stream.visits]"))
}

#[test]
fn no_write_or_query_fails_and_none_is_lost_or_doubled() {
    let (server, is_over) = (Trueup::serve(PIPELINE, TWO_PROCESSES), AtomicBool::new(false));
    let going = || (1_u64..).take_while(|_| !is_over.load(Relaxed));
    let client = server.client();
    let write = || {
        let post = |_| {
            let line = "{\"ts\":1736500000,\"visit\":\"v\",\"cents\":1,\"coupon\":\"c\"}";
            let epoch = client.post_lines("orders", line).must().epoch;
            assert!(client.sql(ORDERS_AND_CENTS).must().epoch >= epoch);
        };
        going().map(post).count()
    };
    let read = || {
        for _ in going() {
            let counts =
                client.sql("select (select count(*) from orders), (select sum(orders) from shop_daily)").must();
            assert_eq!(counts.rows[0][0], counts.rows[0][1].as_u64().unwrap_or(0));
        }
    };
    let written: usize = thread::scope(|scope| {
        let (writers, _) = ([(); 3].map(|()| scope.spawn(write)), scope.spawn(read));
        let changes = scope.spawn(|| {
            for pipeline in [&rearranged(), PIPELINE, &rearranged()] {
                apply(&server, pipeline, &[]);
            }
        });
        let changed = changes.join();
        is_over.store(true, Relaxed);
        changed.unwrap();
        writers.map(|writer| writer.join().unwrap()).iter().sum()
    });
    assert_eq!(server.rows(ORDERS_AND_CENTS), json!([[written, written]]));
    assert_eq!(server.count("orders where coupon = 'c'"), written as u64);
}

#[test]
fn a_load_that_began_before_two_changes_ends_after_them() {
    let server = Trueup::serve(PIPELINE, &[]);
    let (orders, totals) = many_orders(10, 200_000);
    let orders = orders.replace('}', ",\"coupon\":\"c\"}");
    let (first, rest) = orders.as_bytes().split_at(orders.len() - 1000);
    let send = |mut pipe: std::io::PipeWriter| {
        pipe.write_all(first)?;
        apply(&server, &format!("{PIPELINE}{BY_VISIT}"), &[]);
        apply(&server, &rearranged(), &[]);
        pipe.write_all(rest).map(|()| 0)
    };
    assert_eq!(server.client().post_file("orders", "orders.jsonl", send).must().accepted, 200_000);
    assert_eq!((server.rows(ORDERS_AND_CENTS), server.count("orders where coupon = 'c'")), (totals, 200_000));
    server.write("orders.jsonl", &orders);
    server.run("load orders.jsonl", &[]);
    assert_eq!(server.count("orders"), 200_000);
}

#[test]
fn subscribers_go_on_unless_their_table_changes() {
    let (mut server, feeds) = (shop(&[]), "\n[feed.shop_daily]\n[feed.orders]\n");
    apply(&server, &format!("{PIPELINE}{feeds}"), &[]);
    let (mut takings, mut orders) = (Sum::default(), Sum::default());
    takings.check(server.client(), "shop_daily");
    orders.check(server.client(), "orders");
    let mut open = ["shop_daily", "visits", "orders"].map(|table| {
        let answer = server.client().request(reqwest::Method::GET, &format!("/v1/feeds/{table}")).send().must();
        BufReader::new(answer).lines().map(Must::must)
    });
    server.post("orders", &[order(10, "a", 300)]);
    apply(&server, &(with_order_columns("coupon = 'text'") + feeds), &[]);
    server.post("visits", &[crate::shop::visit(10, "c", 77)]);
    for lines in &mut open[..2] {
        assert!(lines.any(|line| line.contains("\"shop\":77")));
    }
    assert_mentions(&open[2].by_ref().collect::<String>(), &["\"cents\":300", "changed", "snapshot"]);

    server.restart().must();
    takings.check(server.client(), "shop_daily");
    assert_mentions(&orders.catch_up(server.client(), "orders").unwrap_err().to_string(), &["snapshot"]);
}

#[test]
fn routes_and_watched_folders_start_go_on_and_stop() {
    let server = shop(&[]);
    let watching = |pipeline: &str| {
        let route = "\n[route.out]\nfrom = 'orders'\nfiles = { to = 'out', format = 'json', every = '10ms' }\n";
        edited(pipeline, "[stream.orders]", "[stream.orders]\nwatch = { path = 'in', every = '20ms', quiet = '20ms' }")
            + route
    };
    let routed = || -> Vec<i64> {
        let files = files_under(&server.path("out"))
            .into_iter()
            .filter(|file| file.extension().is_some_and(|end| end == "jsonl"));
        let text: String = files.map(|file| std::fs::read_to_string(file).must()).collect();
        text.lines().map(|line| serde_json::from_str::<Json>(line).must()["cents"].as_i64().unwrap()).collect()
    };
    for (pipeline, cents, expected) in [(PIPELINE, 300, &[300][..]), (&rearranged(), 4000, &[300, 4000])] {
        apply(&server, &watching(pipeline), &[]);
        server.write(&format!("in/{cents}.jsonl"), lines(&[order(10, "a", cents)]));
        eventually("the file's row to be routed", || routed() == expected);
    }
    wait_for_delivery(server.client()).must();
    apply(&server, PIPELINE, &[]);
    assert_eq!((server.count("system.sources"), server.rows(TAKINGS)), (0, json!([[1, 4301], [2, 20]])));
}

#[test]
fn a_correction_of_many_days_gives_way_and_goes_on() {
    let server = shop(&[]);
    let with_coupon = |day| json!({ "ts": at(day, "12:00"), "visit": "z", "cents": day, "coupon": "c" });
    server.write("orders.jsonl", lines(&Vec::from_iter((1..=28).map(with_coupon))));
    let job = server.run("correct orders.jsonl --day 2025-01-01 --to 2025-01-28 --detach", &[]);
    apply(&server, &rearranged(), &[]);
    let state = format!("select state from system.corrections where id = '{}'", job["id"].as_str().unwrap());
    eventually("the correction to end", || server.value(&state) == "done");
    assert_eq!(server.rows(ORDERS_AND_CENTS), json!([[28, 28 * 29 / 2]]));
}

#[test]
fn a_topic_is_read_once_across_changes() {
    let Some(broker) = kafka_broker() else { return };
    broker.create_topic("orders", 2).must();
    let source = format!("[stream.orders]\nkafka = {{ brokers = '{}', topic = 'orders' }}", broker.brokers());
    let (server, writer) = (Trueup::serve(PIPELINE, &[]), broker.writer(&[]).must());
    let (is_over, mut sent) = (AtomicBool::new(false), 0);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Relaxed) {
                writer.send_lines("orders", 2, lines(&[order(10, "a", 1), order(11, "a", 1)]).as_bytes()).must();
                writer.flush().must();
                sent += 2;
            }
        });
        let changes = scope.spawn(|| {
            for pipeline in [PIPELINE, &rearranged(), PIPELINE] {
                apply(&server, &edited(pipeline, "[stream.orders]", &source), &[]);
                let before = server.count("orders");
                eventually("the source to go on", || server.count("orders") > before);
            }
        });
        let changed = changes.join();
        is_over.store(true, Relaxed);
        changed.unwrap();
    });
    eventually("the topic to be read", || server.value("select sum(next_offset) from system.sources") == sent);
    assert_eq!(server.rows(ORDERS_AND_CENTS), json!([[sent, sent]]));
}
