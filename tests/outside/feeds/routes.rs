//! Routes to files, and replays.

use std::collections::BTreeMap;
use std::fs;

use serde_json::{Value as Json, json};
use trueup_harness::launcher::files_under;

use super::{clean, stock};
use crate::shop::{self, order};
use crate::support::{Must, TWO_PROCESSES, Trueup, assert_mentions, eventually, s3_server};

pub const BILLING: &str = r#"
[route.billing]
from = "trip_events"
where = "stream = 'orders' and cents >= 10"
columns = ["shop", "cents"]
"#;
const BILLED: &str = "select shop, cents from trip_events where stream = 'orders' and cents >= 10 order by cents";

pub fn wait_for_delivery(server: &Trueup) {
    trueup_harness::feed::wait_for_delivery(server.client()).must();
}

/// Follows the rows of [`BILLING`] as a consumer would, and holds what stands against the table.
#[track_caller]
pub fn assert_billed(server: &Trueup, rows: &[Json]) {
    let mut standing = BTreeMap::new();
    for row in rows {
        let (id, values) = (row["_id"].as_str().unwrap(), json!([row["shop"], row["cents"]]));
        match (row["_sign"].as_i64(), row["_replay"].as_bool()) {
            (Some(1), Some(false)) => assert_eq!(standing.insert(id, values), None, "{row} is doubled"),
            (Some(1), Some(true)) => assert_eq!(standing.get(id), Some(&values), "{row} is not as it was"),
            _ => assert_eq!(standing.remove(id), Some(values), "{row} retracts what is not there"),
        }
    }
    let mut standing: Vec<_> = standing.into_values().collect();
    standing.sort_by_key(|values| values[1].as_i64());
    assert_eq!(Json::from(standing), server.rows(BILLED));
}

/// The rows of a route's JSON files, once it has caught up, in the order of their epochs.
fn delivered(server: &Trueup, folder: &str) -> Vec<Json> {
    wait_for_delivery(server);
    let mut rows: Vec<Json> = Vec::new();
    for file in files_under(&server.path(folder)) {
        for line in fs::read_to_string(&file).must().lines() {
            let row: Json = serde_json::from_str(line).must();
            assert!(file.parent().unwrap().ends_with(format!("day={}", &row["_time"].as_str().unwrap()[..10])));
            rows.push(row);
        }
    }
    rows.sort_by_key(|row| (row["_epoch"].as_u64(), row["_replay"].as_bool(), row["_sign"].as_i64()));
    rows
}

fn replayed(rows: &[Json]) -> Vec<i64> {
    let mut cents: Vec<_> =
        rows.iter().filter(|row| row["_replay"] == true).flat_map(|row| row["cents"].as_i64()).collect();
    cents.sort_unstable();
    cents
}

#[test]
fn a_route_to_files_is_exact_through_corrections_crashes_and_replays() {
    let files = "files = { to = 'out', format = 'json', every = '0s' }";
    let mut server = Trueup::serve(&format!("{}{BILLING}{files}", shop::PIPELINE), &[]);
    stock(&server);
    server.start(TWO_PROCESSES).must();
    assert_billed(&server, &delivered(&server, "out"));
    let undo = clean(&server);
    server.restart().must();
    assert_billed(&server, &delivered(&server, "out"));
    server.run(&undo, &[]);

    assert_eq!(server.run("replay --route billing --from 2025-01-10 --to 2025-01-10", &[])["rows"], 3);
    assert_eq!(server.run("replay --route billing --from 2025-01-11T11:00:00Z", &[])["rows"], 1);
    assert_eq!(server.run("replay --route billing --to 2025-01-10T11:00:00Z", &[])["rows"], 0);
    let rows = delivered(&server, "out");
    assert_billed(&server, &rows);
    assert_eq!(replayed(&rows), [10, 100, 200, 2000]);
    assert_mentions(&server.refusal("replay --route biling", &[]), &["billing"]);
    assert_mentions(&server.refusal("replay --route billing --from yesterday", &[]), &["2026-03-08"]);
}

#[test]
fn a_row_on_which_where_fails_is_sent_with_its_error_and_retracted() {
    let pipeline = |condition: &str| {
        let route = format!("[route.small]\nfrom = 'orders'\nwhere = \"{condition}\"\ncolumns = ['cents']");
        format!("{}{route}\nfiles = {{ to = 'out', format = 'json', every = '0s' }}", shop::PIPELINE)
    };
    let mut server = Trueup::serve(&pipeline("visit = 'a' and 100 / (cents - 7) > 9"), &[]);
    let others = [order(10, "a", 8), order(10, "a", 500), order(10, "b", 7)];
    server.post("orders", &[&others[..], &[order(10, "a", 7)]].concat());
    server.write("mended.jsonl", others.map(|order| format!("{order}\n")).concat());
    let correction = server.run("correct --day 2025-01-10 orders=mended.jsonl", &[]);
    let rows = delivered(&server, "out");
    let (failed, sound): (Vec<_>, Vec<_>) = rows.iter().partition(|row| !row["_error"].is_null());
    let told: Json = failed.iter().map(|row| json!([row["_sign"], row["_error"], row["cents"]])).collect();
    assert_eq!(told, json!([[1, "division by zero", null], [-1, "division by zero", null]]));
    assert_eq!(failed[0]["_id"], failed[1]["_id"]);
    assert_eq!(sound.iter().map(|row| json!([row["_sign"], row["cents"]])).collect::<Json>(), json!([[1, 8]]));

    server.run("undo", &[correction["id"].as_str().unwrap()]);
    server.write("pipeline.toml", pipeline("visit = 'a' and coalesce(100 / nullif(cents - 7, 0), 10) > 9"));
    server.restart().must();
    server.run("replay --route small", &[]);
    assert_eq!(replayed(&delivered(&server, "out")), [7, 8]);
}

#[test]
fn a_batch_that_was_half_written_is_completed() {
    let route = "[route.all]\nfrom = 'orders'\nfiles = { to = 'out', format = 'json', every = '0s' }";
    let mut server = Trueup::new(&format!("{}{route}", shop::PIPELINE));
    server.write("out/day=2025-01-11", "in the way");
    // Named as an unfinished file is, but someone else's.
    server.write("out/invoice#1", "");
    server.start(&[]).must();
    server.post("orders", &[order(10, "a", 1), order(11, "a", 2)]);
    eventually("the route to fail", || server.client().get("/v1/feeds").must().contains("day=2025-01-11"));
    server.post("orders", &[order(10, "a", 3)]);
    server.kill();
    fs::remove_file(server.path("out/day=2025-01-11")).must();
    server.restart().must();
    let cents: Vec<_> = delivered(&server, "out").iter().map(|row| row["cents"].clone()).collect();
    assert_eq!(cents, [1, 2, 3]);
    assert!(server.path("out/invoice#1").exists());
}

#[test]
fn a_new_route_is_seeded_by_a_replay_into_parquet_by_the_hour() {
    let mut server = Trueup::serve(shop::PIPELINE, &[]);
    stock(&server);
    let route = "[route.all]\nfrom = 'orders'\nfiles = { to = 'out', partition = 'hour' }";
    server.write("pipeline.toml", format!("{}{route}", shop::PIPELINE));
    server.restart().must();
    assert_eq!(server.run("replay --route all --to 2025-01-10", &[])["rows"], 4);
    let [file] = &files_under(&server.path("out"))[..] else { panic!("expected one file") };
    assert!(file.parent().unwrap().ends_with("day=2025-01-10/hour=12"));

    let columns = "{ _time = 'timestamp', _id = 'text', _sign = 'int', _replay = 'bool', cents = 'int' }";
    let reader = Trueup::serve(&format!("[stream.copy]\ntime = '_time'\ncolumns = {columns}"), &[]);
    reader.run("load", &[&format!("copy={}", file.display())]);
    assert_eq!(
        reader.rows("select count(distinct _id), sum(_sign * cents) from copy where _replay"),
        json!([[4, 317]])
    );
}

#[test]
fn a_route_writes_to_s3() {
    let Some(s3) = s3_server() else { return };
    s3.put("bills/_empty", b"").must();
    let files = "files = { to = 's3://bills/shop', format = 'json', every = '0s' }";
    let mut server = Trueup::new(&format!("{}{BILLING}{files}", shop::PIPELINE));
    s3.environment().iter().for_each(|(name, value)| server.set_env(name, value));
    server.start(&[]).must();
    stock(&server);
    server.restart().must();
    clean(&server);
    wait_for_delivery(&server);
    for day in ["day=2025-01-10", "day=2025-01-11"] {
        for (name, content) in s3.texts(&format!("bills/shop/{day}")).must() {
            server.write(&format!("copy/{day}/{name}"), content);
        }
    }
    assert_billed(&server, &delivered(&server, "copy"));
}
