//! `trueup export`.

use serde_json::json;
use trueup_harness::launcher::files_under;

use crate::shop::{self, TAKINGS, order, visit};
use crate::support::{Must, Trueup, assert_mentions};

fn shop() -> Trueup {
    let server = Trueup::serve(shop::PIPELINE, &[]);
    server.post("visits", &[visit(10, "a", 7)]);
    // The last is on the 10th in UTC, and on the 11th in the pipeline's zone.
    let at_midnight = json!({ "ts": "2025-01-10T23:00:00Z", "visit": "b", "cents": 4 });
    server.post("orders", &[order(10, "a", 1), order(12, "a", 2), at_midnight]);
    server
}

fn listing(server: &Trueup, folder: &str) -> Vec<String> {
    let folder = server.path(folder);
    files_under(&folder).iter().map(|file| file.strip_prefix(&folder).must().display().to_string()).collect()
}

#[test]
fn every_kind_of_table_is_partitioned_by_its_day() {
    let server = shop();
    for (table, rows, days) in
        [("orders", 3, 10..=12), ("trip_events", 4, 10..=12), ("trip_sessions", 1, 10..=10), ("shop_daily", 3, 10..=12)]
    {
        assert_eq!(server.run("export", &[table, table])["rows"], rows, "{table}");
        let files = days.map(|day| format!("day=2025-01-{day}/part-00000.parquet"));
        assert_eq!(listing(&server, table), ["_SUCCESS".to_owned()].into_iter().chain(files).collect::<Vec<_>>());
    }
}

#[test]
fn an_export_loads_into_another_server() {
    let (server, other) = (shop(), Trueup::serve(shop::PIPELINE, &[]));
    server.run("export visits out/visits", &[]);
    server.run("export orders out/orders", &[]);
    other.run("load", &[server.path("out").to_str().unwrap()]);
    for query in [TAKINGS, "select * from trip_events order by event_time"] {
        assert_eq!(other.rows(query), server.rows(query));
    }
}

#[test]
fn an_export_overwrites_nothing() {
    let server = shop();
    server.write("taken/notes.txt", "mine");
    assert_mentions(&server.refusal("export orders taken", &[]), &["taken"]);
    assert_eq!(listing(&server, "taken"), ["notes.txt"]);
    assert_mentions(&server.refusal("export refunds fresh", &[]), &["refunds"]);
    assert!(listing(&server, "fresh").is_empty());
}
