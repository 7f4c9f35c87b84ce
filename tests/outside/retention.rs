//! Rows expire by the wall clock, and no sum changes when they do.

use chrono::{DateTime, TimeDelta, Utc};
use serde_json::{Value as Json, json};

use crate::feeds::Sum;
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
    server.run("apply pipeline.toml --force", &[]);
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

#[test]
fn a_repeat_stays_one_when_the_row_that_it_repeats_is_gone() {
    let mut server = Trueup::serve(&for_ever(), TWO_PROCESSES);
    server.post("visits", &[visit(100, "a", 1), visit(8, "a", 2), visit(8, "b", 3)]);
    restart_with(&mut server, &with_stream_retention());
    server.post("orders", &[order(7, "a", 1), order(7, "b", 2)]);
    let check = |server: &Trueup, takings: Json| {
        assert_eq!(server.rows(TAKINGS), takings);
        assert_eq!(server.count("visits where visit = 'a'"), 0);
    };
    check(&server, json!([[1, 0], [3, 2], [null, 1]]));
    assert_eq!(server.rows("select rows, repeats from system.days where stream = 'visits'"), json!([[2, 1]]));

    // Removing the repeat must take nothing from the rollup, since it never gave any.
    server.start(&["--cache", "empty"]).must();
    server.write("visits.jsonl", lines(&[visit(8, "b", 4), visit(8, "c", 4)]));
    server.run(&format!("correct visits.jsonl --day {}", days_ago(8).date_naive()), &[]);
    check(&server, json!([[1, 0], [4, 2], [null, 1]]));
}

#[test]
fn a_new_rollup_says_where_its_history_starts() {
    let mut server = Trueup::serve(&for_ever(), &[]);
    server.post("orders", &[order(100, "a", 1), order(15, "a", 10), order(5, "a", 100)]);
    restart_with(&mut server, &with_stream_retention());
    let added = "[rollup.all_orders]\nsql = 'select sum(cents) as cents from orders'\n";
    restart_with(&mut server, &(with_stream_retention() + added));

    assert_eq!(server.rows("select cents from all_orders"), json!([[100]]));
    assert_eq!(server.rows(TAKINGS), json!([[null, 111]]));
    let line = server.value("select history_starts from system.streams where stream = 'orders'");
    assert!((9..=11).any(|age| line == json!(days_ago(age).date_naive())), "{line}");
    assert_eq!(
        server.rows("select * from system.rollups order by 1"),
        json!([["all_orders", line], ["shop_daily", null]])
    );
}

#[test]
fn a_purge_deletes_superseded_corrections_and_changes_no_table() {
    let server = Trueup::serve(&for_ever(), &[]);
    server.post("orders", &[order(3, "a", 1)]);
    let first = server.run(&correction(&server, 3, "a", 10), &[]);
    let second = server.run(&correction(&server, 3, "a", 100), &[]);
    let files = || server.value("select files from system.streams where stream = 'orders'");
    server.run("checkpoint", &[]);
    assert_eq!(files(), 3);

    assert_eq!(server.run("purge", &[]), json!({ "days": 1 }));
    assert_eq!((files(), server.rows(TAKINGS)), (json!(2), json!([[null, 100]])));
    let stored = || server.stored_parquet().iter().filter(|file| file.starts_with(server.data().join("rows"))).count();
    eventually("the purged rows' file to go", || stored() == 2);
    assert_mentions(&server.refusal("undo", &[first["id"].as_str().unwrap()]), &["purged"]);
    server.run("undo", &[second["id"].as_str().unwrap()]);
    assert_eq!(server.rows(TAKINGS), json!([[null, 1]]));
}

#[test]
fn figures_that_cannot_be_computed_again_are_not_lost_by_accident() {
    let mut server = Trueup::serve(&for_ever(), &[]);
    server.post("orders", &[order(100, "a", 1), order(5, "a", 10)]);
    restart_with(&mut server, &with_stream_retention());
    let changed = with_stream_retention().replace("as orders,", "as orders, count(*) as events,");
    server.write("pipeline.toml", &changed);
    assert!(server.restart().is_err());
    assert_mentions(&server.log(), &["shop_daily", "--force"]);

    server.write("pipeline.toml", with_stream_retention());
    server.restart().must();
    assert_eq!(server.rows(TAKINGS), json!([[null, 11]]));
    server.write("pipeline.toml", &changed);
    server.start(&["--force"]).must();
    assert_eq!(server.rows(TAKINGS), json!([[null, 10]]));
}

#[test]
fn feeds_retract_nothing_that_expires() {
    let tables = ["trip_events", "trip_sessions", "orders"];
    let feeds = tables.map(|table| format!("\n[feed.{table}]")).concat();
    let declare = |pipeline: String| pipeline.replace("id = [\"visit\"]", "") + &feeds;
    let mut server = Trueup::serve(&declare(for_ever()), &[]);
    server.post("visits", &[visit(60, "a", 1), visit(15, "b", 2)]);
    server.post("orders", &[order(59, "a", 1), order(5, "b", 10)]);
    let mut sums = tables.map(|_| Sum::default());
    tables.iter().zip(&mut sums).for_each(|(table, sum)| sum.check(server.client(), table));

    restart_with(&mut server, &declare(with_stream_retention()));
    // The order moves from a visit that is past the line to one that is not.
    server.post("visits", &[visit(6, "b", 3)]);
    let mut rows = |table: usize| {
        let (from, until) = (sums[table].epoch.take().unwrap(), server.client().sql("select 1").must().epoch);
        let lines = server.client().get(&format!("/v1/feeds/{}?from={from}&until={until}", tables[table])).must();
        let rows = lines.lines().map(|line| serde_json::from_str::<Json>(line).must());
        Json::from_iter(rows.filter(|row| row["_end"].is_null()).map(|row| json!([row["_sign"], row["shop"]])))
    };
    assert_eq!(rows(0), json!([[-1, 2], [1, 3], [1, 3]]));
    assert_eq!(rows(1), json!([[1, 3]]));
    assert_eq!(rows(2), json!([]));
}
