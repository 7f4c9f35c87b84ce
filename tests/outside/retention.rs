//! Rows expire by the wall clock, and no sum changes when they do.

use chrono::{DateTime, TimeDelta, Utc};
use serde_json::{Value as Json, json};

use crate::shop::{PIPELINE, TAKINGS};
use crate::support::{Must, TWO_PROCESSES, Trueup, assert_mentions, eventually, lines};

/// Late in the morning, so that its date is the same in UTC and in the pipeline's zone.
fn days_ago(days: i64) -> DateTime<Utc> {
    (Utc::now() - TimeDelta::days(days)).date_naive().and_hms_opt(10, 0, 0).unwrap().and_utc()
}

fn visit(age: i64, visit: &str, shop: i64) -> Json {
    json!({ "ts": days_ago(age), "visit": visit, "shop": shop })
}

fn order(age: i64, visit: &str, cents: i64) -> Json {
    json!({ "ts": days_ago(age), "visit": visit, "cents": cents })
}

/// The shop, with raw rows kept for 10 days, and an order following its visit by up to 20.
fn with_stream_retention() -> String {
    for_ever().replace("time = \"ts\"", "time = \"ts\"\nretention = \"10d\"")
}

fn for_ever() -> String {
    PIPELINE.replace("\"2d\"", "\"20d\"")
}

/// Time cannot be hurried, so rows are made old by shortening the retention.
fn restart_with(server: &mut Trueup, pipeline: &str) {
    server.write("pipeline.toml", pipeline);
    server.restart().must();
    server.run("checkpoint", &[]);
}

/// Writes `orders.jsonl` with one order, and returns the command that corrects its day with it.
fn correction(server: &Trueup, age: i64, visit: &str, cents: i64) -> String {
    server.write("orders.jsonl", lines(&[order(age, visit, cents)]));
    format!("correct orders.jsonl --day {}", days_ago(age).date_naive())
}

#[test]
fn before_the_line_rows_are_rejected_and_corrections_refused() {
    let server = Trueup::serve(&with_stream_retention(), &[]);
    let receipt = server.client().post_lines("orders", lines(&[order(13, "a", 1), order(8, "a", 2)])).must();
    assert_eq!((receipt.accepted, receipt.rejected), (1, 1));
    assert_mentions(server.value("select reason from system.rejected").as_str().unwrap(), &["retention"]);

    assert_mentions(&server.refusal(&correction(&server, 13, "a", 4), &[]), &["retention"]);
    server.run(&correction(&server, 8, "a", 8), &[]);
    assert_eq!(server.rows(TAKINGS), json!([[null, 8]]));
}

#[test]
fn rollups_outlive_their_rows_and_no_join_changes() {
    let mut server = Trueup::serve(&for_ever(), TWO_PROCESSES);
    server.post("visits", &[visit(100, "ancient", 1), visit(20, "old", 2)]);
    server.post("orders", &[order(100, "ancient", 1), order(5, "old", 20)]);
    let job = server.run(&correction(&server, 100, "ancient", 10), &[]);
    server.run("checkpoint", &[]);
    let files = server.stored_parquet();

    restart_with(&mut server, &with_stream_retention());
    assert_eq!(server.count("trip_events where visit = 'ancient'"), 0);
    eventually("the expired rows' files to go", || files.iter().any(|file| !file.exists()));
    assert_mentions(&server.refusal("undo", &[job["id"].as_str().unwrap()]), &["retention"]);

    // This visit is past the line, and its window is not.
    server.post("orders", &[order(3, "old", 200)]);
    assert_eq!(server.rows(TAKINGS), json!([[1, 10], [2, 220]]));
    assert_eq!(server.rows("select shop, nth from trip_events where cents = 200"), json!([[2, 2]]));

    server.start(&["--cache", "empty"]).must();
    assert_eq!(server.rows(TAKINGS), json!([[1, 10], [2, 220]]), "without the cache");
}

#[test]
fn a_repeat_of_a_row_just_past_the_line_stays_a_repeat() {
    let mut server = Trueup::serve(&for_ever(), &[]);
    server.post("visits", &[visit(13, "a", 1), visit(8, "a", 2)]);
    server.post("orders", &[order(7, "a", 1)]);
    restart_with(&mut server, &with_stream_retention());
    server.post("orders", &[order(6, "a", 2)]);
    assert_eq!(server.rows(TAKINGS), json!([[1, 3]]));
}

#[test]
fn a_rollup_forgets_whole_groups_by_its_own_retention() {
    let mut server = Trueup::serve(&format!("{PIPELINE}retention = \"30d\"\n"), &[]);
    server.post("orders", &[order(40, "a", 1), order(20, "b", 2)]);
    server.run("checkpoint", &[]);
    server.restart().must();
    server.post("visits", &[visit(40, "a", 7)]);
    assert_eq!(server.rows(TAKINGS), json!([[null, 2]]));
    assert_eq!(server.count("orders"), 2);
}
