//! Queries: read-only, exact, and at one epoch.

use serde_json::{Value as Json, json};

use crate::shop::{self, TAKINGS, at, order, visit};
use crate::support::{Must, TWO_PROCESSES, Trueup, assert_mentions, failure, lines};

#[test]
fn sql_can_change_nothing_and_read_no_file() {
    let server = Trueup::serve(shop::PIPELINE, &[]);
    server.post("orders", &[order(10, "a", 1)]);
    server.write("private.csv", "a\n1\n");
    for statement in [
        "insert into orders select * from orders",
        "delete from orders",
        "update orders set cents = 2",
        "drop table orders",
        "create table copied as select * from orders",
        "select * into copied from orders",
        "create view copied as select 1",
        "create external table private stored as csv location 'private.csv'",
        "copy orders to 'copied.csv'",
        "explain analyze copy orders to 'copied.csv'",
        "set datafusion.execution.time_zone = 'UTC'",
        "select 1; drop table orders",
    ] {
        assert_eq!(failure(server.client().sql(statement)).0, 400, "{statement}");
    }
    assert_eq!(failure(server.client().sql("select * from 'private.csv'")).0, 404);
    assert_eq!(server.rows("select cents from orders"), json!([[1]]));
    assert!(!server.path("copied.csv").exists());
}

#[test]
fn a_wrong_name_is_named() {
    let server = Trueup::serve(shop::PIPELINE, &[]);
    assert_mentions(&server.refusal("query", &["select cens from orders"]), &["cens"]);
    assert_mentions(&server.refusal("query", &["select * from refunds"]), &["refunds"]);
}

#[test]
fn sums_go_beyond_64_bits() {
    let server = Trueup::serve(shop::PIPELINE, TWO_PROCESSES);
    server.post("orders", &[order(10, "a", i64::MAX), order(10, "b", i64::MAX), order(10, "c", i64::MAX)]);
    let total = (3 * i128::from(i64::MAX)).to_string();
    for query in ["select cents from shop_daily", "select sum(cents) from shop_daily", "select sum(cents) from orders"]
    {
        // Read as text, since a JSON parser may round such a number.
        let client = server.client();
        let answer = client.send(client.post("/v1/sql").json(&json!({ "sql": query }))).must();
        assert_mentions(&answer.replace(char::is_whitespace, ""), &[&format!("[[{total}]]")]);
    }
}

#[test]
fn a_row_that_divides_by_zero_fails_reads_of_that_rollup_until_it_is_corrected() {
    let rollup = "[rollup.shares]\nsql = 'select visit, sum(1000 / cents) as share from orders group by visit'";
    let mut server = Trueup::serve(&format!("{}\n{rollup}", shop::PIPELINE), TWO_PROCESSES);
    server.post("orders", &[order(10, "fine", 10), order(10, "faulty", 0), order(11, "fine", 100)]);
    server.run("checkpoint", &[]);
    server.restart().must();
    assert_mentions(&failure(server.client().sql("select * from shares")).1, &["shares", "zero", "cents"]);
    assert_eq!(server.rows(TAKINGS), json!([[null, 110]]));

    server.write("orders.jsonl", lines(&[order(10, "fine", 10), order(10, "faulty", 500)]));
    let correction = server.run("correct --day 2025-01-10 orders.jsonl", &[]);
    assert_eq!(server.rows("select * from shares order by 1"), json!([["faulty", 2], ["fine", 110]]));
    server.run("undo", &[correction["id"].as_str().unwrap()]);
    assert_mentions(&failure(server.client().sql("select * from shares")).1, &["zero"]);
}

#[test]
fn a_rollup_may_have_250_columns() {
    let measures: Vec<_> = (1..250).map(|n| format!("sum(cents * {n}) filter (where cents <> {n}) as m{n}")).collect();
    let rollup = format!("[rollup.wide]\nsql = 'select shop, {} from trip_events group by shop'", measures.join(", "));
    let mut server = Trueup::serve(&format!("{}\n{rollup}", shop::PIPELINE), TWO_PROCESSES);
    server.post("orders", &(1..=100).map(|cents| order(10, "a", cents)).collect::<Vec<_>>());
    server.run("checkpoint", &[]);
    server.restart().must();
    server.post("visits", &[visit(10, "a", 7)]);
    let sums = (1..250).map(|n| n * (1..=100).filter(|&cents| cents != n).sum::<i64>());
    let row: Json = [7].into_iter().chain(sums).collect();
    assert_eq!(server.rows("select * from wide"), json!([row]));
}

#[test]
fn a_query_reads_all_its_tables_at_one_epoch() {
    let server = Trueup::serve(shop::PIPELINE, TWO_PROCESSES);
    let query = "select (select count(*) from orders) as logged, (select count(*) from trip_events) as joined, \
                 (select coalesce(sum(orders), 0) from shop_daily) as summed";
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            for batch in 0..100 {
                server.post("orders", &(0..10).map(|n| order(10, &format!("v{n}"), batch)).collect::<Vec<_>>());
            }
        });
        while !writer.is_finished() {
            let counts = &server.rows(query)[0];
            assert!(
                counts[0] == counts[1] && counts[1] == counts[2] && counts[0].as_u64().unwrap().is_multiple_of(10),
                "{counts}"
            );
        }
    });
    assert_eq!(server.rows(query), json!([[1000, 1000, 1000]]));
}

#[test]
fn filters_that_prune_lose_no_row() {
    let server = Trueup::serve(shop::PIPELINE, TWO_PROCESSES);
    server.post("visits", &[visit(10, "a", 7), visit(10, "b", 8)]);
    server.post("orders", &[order(10, "a", 1), order(11, "a", 2), order(11, "b", 4), order(11, "c", 8)]);
    server.run("checkpoint", &[]);
    server.post("orders", &[json!({ "ts": at(11, "00:00"), "visit": "a", "cents": 16 }), order(12, "c", 32)]);
    for (from, cents) in [
        ("shop_daily where shop = 7", 19),
        ("shop_daily where shop in (8, 9)", 4),
        ("shop_daily where shop is null", 40),
        ("shop_daily where shop = 8 or day = date '2025-01-12'", 36),
        ("orders where cast(ts as date) = date '2025-01-11'", 30),
        ("orders where ts <= '2025-01-11T00:00:00'", 17),
        ("orders where ts > '2025-01-10T23:00:00Z' and visit < 'c'", 6),
        ("trip_events where event_time >= '2025-01-11' and shop = 7", 18),
        ("trip_events where cast(session_time as date) = date '2025-01-10'", 23),
        ("trip_events where nth = 2", 16),
    ] {
        assert_eq!(server.value(&format!("select sum(cents) from {from}")), cents, "{from}");
    }
}

#[test]
fn the_two_hours_that_share_a_name_in_autumn_stay_apart() {
    let rollup =
        "[rollup.hourly]\nsql = \"select date_trunc('hour', ts) as hour, sum(cents) as cents from orders group by 1\"";
    let server = Trueup::serve(&format!("{}\n{rollup}", shop::PIPELINE), &[]);
    let orders = [("2025-10-26T02:30:00+02:00", 1), ("2025-10-26T02:30:00+01:00", 2)];
    server.post("orders", &orders.map(|(ts, cents)| json!({ "ts": ts, "cents": cents })));
    let expected = json!([["2025-10-26T02:00:00+02:00", 1], ["2025-10-26T02:00:00+01:00", 2]]);
    assert_eq!(server.rows("select * from hourly order by 1"), expected);
    assert_eq!(server.rows("select date_trunc('hour', ts), sum(cents) from orders group by 1 order by 1"), expected);
}
