//! The pipeline changes while the server runs, and every table is then as if it had always been so.

mod columns;
mod history;
mod live;
mod model;
mod refusals;

use serde_json::{Value as Json, json};

use crate::shop::{PIPELINE, TAKINGS, order, visit};
use crate::support::{Must, TWO_PROCESSES, Trueup, assert_mentions, eventually, failure, lines};

/// Applies a pipeline, and leaves the file that the server was started with as it is.
#[track_caller]
fn apply(server: &Trueup, pipeline: &str, flags: &[&str]) -> Json {
    server.write("next.toml", pipeline);
    server.run("apply next.toml", flags)
}

#[track_caller]
fn refused(server: &Trueup, pipeline: &str, flags: &[&str]) -> String {
    server.write("next.toml", pipeline);
    server.refusal("apply next.toml", flags)
}

/// Each step of a plan, without its effect.
fn steps(plan: &Json) -> Vec<String> {
    let words = |step: &Json| ["action", "kind", "name"].map(|key| step[key].as_str().unwrap()).join(" ");
    plan["steps"].as_array().unwrap().iter().map(words).collect()
}

/// `pipeline` with `old`, which it must have, replaced once.
#[track_caller]
fn edited(pipeline: &str, old: &str, new: &str) -> String {
    assert!(pipeline.contains(old), "the pipeline has no {old:?}");
    pipeline.replacen(old, new, 1)
}

fn with_order_columns(columns: &str) -> String {
    edited(PIPELINE, "cents = \"int\"", &format!("cents = \"int\", {columns}"))
}

const BY_VISIT: &str = "\n[rollup.by_visit]\nsql = 'select visit, sum(cents) as cents from orders group by all'\n";
const REFUNDS: &str =
    "\n[stream.refunds]\ntime = 'ts'\nid = ['visit']\ncolumns = { ts = 'timestamp', visit = 'text' }\n";

fn shop(flags: &[&str]) -> Trueup {
    let server = Trueup::serve(PIPELINE, flags);
    server.post("visits", &[visit(10, "a", 1), visit(10, "b", 2)]);
    server.post("orders", &[order(10, "a", 1), order(11, "b", 20)]);
    server
}

#[test]
fn a_plan_is_shown_and_then_appears_in_one_epoch() {
    let mut server = shop(TWO_PROCESSES);
    let next = edited(PIPELINE, "\"2d\"", "\"12h\"") + BY_VISIT;
    let planned = apply(&server, &next, &["--dry-run"]);
    assert_eq!(steps(&planned), ["change session trip", "add rollup by_visit", "change rollup shop_daily"]);
    assert_eq!((&planned["rows_to_read"], &planned["epoch"]), (&json!(4), &Json::Null));
    assert_mentions(&server.cli(&["apply", "next.toml", "--dry-run"]).must(), &["2d", "12h", "computed from"]);
    assert_eq!(failure(server.client().sql("select * from by_visit")).0, 404);

    let applied = apply(&server, &next, &[]);
    assert_eq!(applied["steps"], planned["steps"]);
    assert!(server.client().sql("select * from by_visit").must().epoch >= applied["epoch"].as_u64().unwrap());
    server.post("orders", &[order(10, "b", 300)]);
    for _ in 0..2 {
        assert_eq!(server.rows(TAKINGS), json!([[1, 1], [2, 300], [null, 20]]));
        assert_eq!(server.rows("select * from by_visit order by 1"), json!([["a", 1], ["b", 320]]));
        server.restart().must();
    }
    assert_eq!(steps(&apply(&server, &next, &[])), [""; 0]);
}

#[test]
fn what_needs_no_stored_row_reads_none() {
    let server = shop(&[]);
    apply(&server, &format!("{PIPELINE}[rollup.total]\nsql = 'select sum(cents) as cents from orders'"), &[]);
    // Any read of the stored rows would now fail.
    server.run("checkpoint", &[]);
    let rows = server.stored_parquet().into_iter().filter(|file| file.starts_with(server.data().join("rows")));
    rows.for_each(|file| std::fs::write(file, "no longer Parquet").must());
    let refunded = "[rollup.refunded]\nsql = 'select count(*) as refunds from refunds'\n";
    for next in [format!("# A comment\n{PIPELINE}"), format!("{PIPELINE}{REFUNDS}{refunded}[feed.shop_daily]")] {
        assert_eq!(apply(&server, &next, &[])["rows_to_read"], 0);
        assert_eq!(server.rows(TAKINGS), json!([[1, 1], [2, 20]]));
    }
    server.post("refunds", &[visit(12, "a", 1), visit(12, "a", 1)]);
    server.post("orders", &[order(12, "b", 300)]);
    assert_eq!(server.rows("select * from refunded"), json!([[1]]));
    assert_eq!(server.rows(TAKINGS), json!([[1, 1], [2, 20], [null, 300]]));
}

#[test]
fn sessions_and_ids_come_and_go() {
    let server = shop(&[]);
    server.post("orders", &[order(11, "a", 300)]);
    let streams = &PIPELINE[..PIPELINE.find("[session").unwrap()];
    assert_eq!(steps(&apply(&server, streams, &[])), ["drop session trip", "drop rollup shop_daily"]);
    assert_eq!(failure(server.client().sql("select * from trip_events")).0, 404);
    apply(&server, &edited(PIPELINE, "[stream.orders]", "[stream.orders]\nid = ['visit']"), &[]);
    assert_eq!(server.rows(TAKINGS), json!([[1, 1], [2, 20]]));
    apply(&server, PIPELINE, &[]);
    assert_eq!(server.rows(TAKINGS), json!([[1, 301], [2, 20]]));
}

#[test]
fn a_dropped_stream_is_deleted_and_its_name_starts_afresh() {
    let (server, with_refunds) = (shop(&[]), edited(PIPELINE, "[stream.visits]", &format!("{REFUNDS}[stream.visits]")));
    apply(&server, &with_refunds, &[]);
    server.write("refunds.jsonl", lines(&[visit(12, "a", 1)]));
    server.run("load refunds.jsonl", &[]);
    server.run("checkpoint", &[]);
    assert_mentions(&refused(&server, PIPELINE, &[]), &["refunds", "1 stored rows are deleted", "--force"]);
    assert_eq!(server.count("refunds"), 1);

    apply(&server, PIPELINE, &["--force"]);
    assert_eq!(failure(server.client().post_lines("refunds", "{}")).0, 404);
    let is_gone = || !server.stored_parquet().iter().any(|file| file.starts_with(server.data().join("rows/refunds")));
    eventually("the stream's files to be deleted", is_gone);
    apply(&server, &with_refunds, &[]);
    assert_eq!(server.count("refunds"), 0);
    server.run("load refunds.jsonl", &[]);
    assert_eq!((server.count("refunds"), server.rows(TAKINGS)), (1, json!([[1, 1], [2, 20]])));
}

#[test]
fn run_goes_the_same_way_but_never_undoes_an_apply() {
    let mut server = shop(&[]);
    server.post("orders", &[json!({ "ts": "2025-01-10T12:00:00Z", "visit": "a", "cents": 0, "coupon": "x" })]);
    let with_coupon = with_order_columns("coupon = 'text'");
    server.write("pipeline.toml", &with_coupon);
    server.restart().must();
    assert_mentions(&server.log(), &["add column orders.coupon"]);
    assert_eq!(server.value("select max(coupon) from trip_events"), "x");

    // A supervisor knows only the old file, which someone has since annotated.
    apply(&server, &format!("{with_coupon}{BY_VISIT}"), &[]);
    server.write("pipeline.toml", format!("# Version 2\n{with_coupon}"));
    server.start(&["--force"]).must();
    assert_mentions(&server.log(), &["has replaced this pipeline file"]);
    assert_eq!(server.count("by_visit"), 2);

    apply(&server, &with_coupon, &[]);
    server.restart().must();
    assert_eq!(failure(server.client().sql("select * from by_visit")).0, 404);
}
