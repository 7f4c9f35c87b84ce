//! Columns come, go and change, and no value is lost on the way.

use serde_json::{Value as Json, json};

use super::{apply, edited, steps, with_order_columns};
use crate::shop::{PIPELINE, TAKINGS, at, visit};
use crate::support::{Must, Trueup, assert_mentions, failure, lines};

const DAYS: &str = "select * exclude (correction) from system.days order by stream, day";

/// The answer to a query of one column.
fn values(server: &Trueup, sql: &str) -> Json {
    server.client().sql(sql).must().rows.concat().into()
}

fn stream_of(columns: &str, more: &str) -> String {
    format!(
        "timezone = 'Europe/Berlin'\n[stream.logs]\ntime = 'ts'\n{more}\n[stream.logs.columns]\nts = 'timestamp'\nn = 'int'\n{columns}"
    )
}

const NESTED: &str = r#"
{"ts":1736500000,"n":1,"id":9007199254740993,"price":"19.90","ok":"yes","at":"10.01.2025 13:00","device":{"os":"ios", "screen":{"w":3}},"tags":["a",{"b":"},"}],"ads":[{"slot":1,"x":0},{"slot":"2"}],"note":"é \"q\""}
{"ts":1736500001,"n":2,"id":" 7 ","price":1e2,"ok":0,"device.os":"flat","ratio":-0.5,"ads":[]}
{"ts":1736500002,"n":3,"id":null,"device":null,"ads":[{"slot":null}],"note":12.50}
{"ts":1736500003,"n":4,"device":"unknown","id":1,"id":2,"ratio":"NaN"}
{"ts":1736500004,"n":5}
"#;
const CSV: &str = "ts,n,ID,Note,other\n1736500005,6,42,\"a,b\",x\n1736500006,7,,\"\",\n";
const ALL: &str = r#"
id = "int"
price = "decimal(10,2)"
ok = "bool"
at = { type = "timestamp", format = "%d.%m.%Y %H:%M" }
os = { type = "text", from = "device.os" }
width = { type = "int", from = "device.screen.w" }
tags = "text"
slot = { type = "int", from = "ads.slot" }
note = "text"
ratio = "float"
double = { type = "int", sql = "n * 2 + coalesce(width, 0)" }
"#;

fn loaded(columns: &str) -> Trueup {
    let server = Trueup::serve(&stream_of(columns, "unnest = 'ads'"), &[]);
    assert_eq!(server.client().post_lines("logs", NESTED).must().accepted, 6);
    server.run("checkpoint", &[]);
    server.write("logs.csv", CSV);
    server.run("load logs.csv", &[]);
    server
}

#[test]
fn added_columns_are_as_if_they_had_always_been_there_and_dropped_ones_come_back() {
    let (changed, fresh) = (loaded(""), loaded(ALL));
    let tables = |server: &Trueup| (server.rows("select * from logs order by n, slot"), server.rows(DAYS));
    for _ in 0..2 {
        assert_eq!(apply(&changed, &stream_of(ALL, "unnest = 'ads'"), &[])["notes"], json!([]));
        assert_eq!(tables(&changed), tables(&fresh));
        apply(&changed, &stream_of("", "unnest = 'ads'"), &[]);
        assert_eq!(changed.rows("select * exclude (ts) from logs where n = 2"), json!([[2]]));
    }
}

#[test]
fn a_value_that_does_not_convert_is_null_and_not_lost() {
    let mut server = Trueup::serve(&stream_of("", ""), &[]);
    let row = |n: i64, code: Json| json!({ "ts": at(10, "10:00"), "n": n, "code": code });
    server.post("logs", &[row(0, json!("007")), row(1, json!("x1")), row(2, json!(1.5)), row(3, Json::Null)]);
    let mut change = |column: &str| {
        let applied = apply(&server, &stream_of(column, ""), &[]);
        server.restart().must();
        (applied["notes"].to_string(), values(&server, "select code from logs order by n"))
    };
    let (notes, values) = change("code = 'int'");
    assert_mentions(&notes, &["logs.code", "2 stored rows", "x1"]);
    assert_eq!(values, json!([7, null, null, null]));
    assert_eq!(change("code = 'float'").1, json!([7.0, null, 1.5, null]));
    assert_eq!(change("code = 'text'"), ("[]".to_owned(), json!(["7", "x1", "1.5", null])));
    let (notes, values) = change("code = { type = 'int', sql = '6 / n' }");
    assert_mentions(&notes, &["logs.code", "1 stored rows", "zero"]);
    assert_eq!(values, json!([null, 6, 3, 2]));
    assert_eq!(change("code = 'text'").1, json!(["7", "x1", "1.5", null]));
}

#[test]
fn columns_are_renamed_opened_and_pointed_at_the_right_field() {
    let first = "device = 'text'\nseller = 'int'\nat = { type = 'timestamp', from = 'when' }";
    let server = Trueup::serve(&stream_of(first, "where = 'n > 0'"), &[]);
    let row =
        |n| json!({ "ts": at(10, "10:00"), "n": n, "device": { "os": "ios" }, "sellerId": 4, "when": 1736500000 });
    server.post("logs", &[row(1), row(0)]);
    let second = "os = { type = 'text', from = 'device.os' }\ndevice = 'text'\n\
        seller = { type = 'int', from = 'sellerId' }\nwhen = 'timestamp'";
    let plan = apply(&server, &stream_of(second, "where = 'n > 0'"), &[]);
    assert_eq!(
        steps(&plan),
        ["add column logs.os", "change column logs.seller", "add column logs.when", "drop column logs.at"]
    );
    server.post("logs", &[row(1), row(0)]);
    server.run("checkpoint", &[]);
    let row = json!(["ios", "{\"os\":\"ios\"}", 4, "2025-01-10T10:06:40+01:00"]);
    assert_eq!(server.rows("select * exclude (ts, n) from logs"), json!([row, row]));
    assert_eq!(server.value("select filtered from system.streams"), 2);
}

#[test]
fn the_order_of_columns_decides_ties() {
    let server = Trueup::serve(
        &with_order_columns("rank = 'int'").replace("[stream.orders]", "[stream.orders]\nid = ['visit']"),
        &[],
    );
    let order = |cents, rank| json!({ "ts": at(10, "12:00"), "visit": "a", "cents": cents, "rank": rank });
    server.post("orders", &[order(1, 2), order(20, 1)]);
    assert_eq!(server.rows(TAKINGS), json!([[null, 1]]));
    let reordered = edited(PIPELINE, "cents = \"int\"", "rank = 'int', cents = 'int'");
    apply(&server, &reordered.replace("[stream.orders]", "[stream.orders]\nid = ['visit']"), &[]);
    assert_eq!(server.rows(TAKINGS), json!([[null, 20]]));
}

#[test]
fn a_failure_goes_with_its_row_after_a_new_column_has_made_its_twin_stand() {
    let more = "id = ['n']\n[rollup.shares]\nsql = 'select sum(6 / n) as share from logs'";
    let server = Trueup::serve(&stream_of("", more), &[]);
    let row = |n: i64, rank: i64| json!({ "ts": at(10, "10:00"), "n": n, "rank": rank });
    server.post("logs", &[row(0, 2), row(0, 1), row(3, 0)]);
    apply(&server, &stream_of("rank = 'int'", more), &[]);
    assert_mentions(&failure(server.client().sql("select * from shares")).1, &["zero", "rank = 1"]);
    server.write("logs.jsonl", lines(&[row(3, 0)]));
    server.run("correct logs.jsonl --day 2025-01-10 --force", &[]);
    assert_eq!(server.value("select share from shares"), 2);
}

#[test]
fn corrections_their_undo_and_shadowed_rows_outlast_a_new_column() {
    let order =
        |cents: i64, coupon: &str| json!({ "ts": at(10, "12:00"), "visit": "a", "cents": cents, "coupon": coupon });
    let with_coupon = with_order_columns("coupon = 'text'");
    let correct = |server: &Trueup, orders: &[Json]| {
        server.write("orders.jsonl", lines(orders));
        server.run("correct orders.jsonl --day 2025-01-10", &[])
    };
    let newest = [order(1, "kept"), order(4, "second")];
    let [(changed, ids), (fresh, fresh_ids)] = [PIPELINE, &with_coupon].map(|pipeline| {
        let server = Trueup::serve(pipeline, &[]);
        server.post("visits", &[visit(10, "a", 1)]);
        server.post("orders", &[order(1, "kept"), order(2, "live")]);
        let ids = [&[order(1, "kept"), order(3, "first")], &newest].map(|copy| correct(&server, copy)["id"].clone());
        assert_eq!(server.post("orders", &[order(5, "shadowed")]).shadowed, 1);
        (server, ids)
    });
    apply(&changed, &with_coupon, &[]);
    assert_eq!(correct(&changed, &newest)["id"], ids[1]);
    let coupons = "select coupon from trip_events where stream = 'orders' order by cents";
    for (undone, expected) in [(1, json!(["kept", "first"])), (0, json!(["kept", "live", "shadowed"]))] {
        assert_eq!((changed.rows(DAYS), changed.rows(TAKINGS)), (fresh.rows(DAYS), fresh.rows(TAKINGS)));
        changed.run("undo", &[ids[undone].as_str().unwrap()]);
        fresh.run("undo", &[fresh_ids[undone].as_str().unwrap()]);
        assert_eq!(values(&changed, coupons), expected);
    }
    correct(&changed, &[order(1, "other"), order(5, "shadowed")]);
    assert_eq!(values(&changed, coupons), json!(["other", "shadowed"]));
}
