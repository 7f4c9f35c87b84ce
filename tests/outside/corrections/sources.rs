//! Corrections from a query, from the server's folders, from S3, and from a watched prefix.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;

use super::{CORRECT, as_cleaned, as_logged, cleaned_orders, id, listed, manifest, shop, stocked};
use crate::shop::{PIPELINE, TAKINGS, order};
use crate::support::{Must, Trueup, assert_mentions, eventually, lines, patiently, s3_server};

/// A server that was given `flag` for its folder `drop`.
fn shop_with_a_drop_folder(flag: &str) -> Trueup {
    let mut server = Trueup::new(PIPELINE);
    fs::create_dir(server.path("drop")).must();
    server.start(&[flag, "drop"]).must();
    stocked(server)
}

#[test]
fn a_query_over_the_stored_logs_can_be_the_correction() {
    let server = shop(&[]);
    let repriced = "orders=select ts, visit, cents * 2 as cents from orders where cents <> 10";
    assert_mentions(&server.refusal(CORRECT, &["--from-sql", repriced]), &["2025-01-11"]);
    assert_mentions(
        &server.refusal(CORRECT, &["--from-sql", "orders=select ts, visit from orders", "--trim"]),
        &["cents"],
    );
    assert_mentions(&server.refusal(CORRECT, &["--from-sql", "orders=select price from orders"]), &["price"]);

    let job = server.run(CORRECT, &["--from-sql", &format!("{repriced} and cast(ts as date) = '2025-01-10'")]);
    assert_eq!(server.rows(TAKINGS), json!([[1, 200], [2, 2400]]));
    server.run("undo", &[id(&job)]);
    assert_eq!(server.rows(TAKINGS), as_logged());
}

#[test]
fn the_server_reads_only_folders_that_are_allowed() {
    let server = shop_with_a_drop_folder("--allow");
    server.write("drop/day/orders.jsonl", cleaned_orders());
    server.write("dropped/orders.jsonl", cleaned_orders());
    symlink(server.path("dropped"), server.path("drop/link")).must();
    for path in ["dropped", "drop/../dropped", "drop/link"] {
        assert_mentions(&server.refusal(CORRECT, &["--from", server.path(path).to_str().unwrap()]), &["--allow"]);
    }
    assert_eq!(server.rows(TAKINGS), as_logged());
    server.run(CORRECT, &["--from", server.path("drop/day").to_str().unwrap()]);
    assert_eq!(server.rows(TAKINGS), as_cleaned());
}

#[test]
fn a_watched_day_is_taken_up_when_its_manifest_appears_and_only_once() {
    let mut server = shop_with_a_drop_folder("--watch");
    let deliver = |server: &Trueup, day: &str, orders: &str| {
        server.write(&format!("drop/{day}/orders.jsonl"), orders);
        server.write(&format!("drop/{day}/_manifest.json"), manifest(&[listed("orders.jsonl", orders)]));
    };
    server.write("drop/2025-01-09/orders.jsonl", lines(&[order(9, "no manifest", 1)]));
    deliver(&server, "2025-01-10", &cleaned_orders());
    eventually("the delivered day", || server.rows(TAKINGS) == as_cleaned());

    let job = server.run("jobs show --wait", &[id(&server.run("jobs", &[])["jobs"][0])]);
    server.run("undo", &[id(&job)]);
    // So many refusals that the job is forgotten; then only the store is left, as on another machine.
    let refused = json!({ "day": "2025-01-09", "empty": ["orders"] });
    while server.client().get(&format!("/v1/jobs/{}", id(&job))).is_ok() {
        patiently(|| server.client().send(server.client().post("/v1/corrections").json(&refused)));
    }
    server.kill();
    fs::remove_dir_all(server.data().join("uploads")).must();
    server.restart().must();
    deliver(&server, "2025-01-11", &lines(&[order(11, "b", 3000)]));
    eventually("the next day", || server.rows(TAKINGS) != as_logged());
    assert_eq!(server.rows(TAKINGS), json!([[1, 110], [2, 3200]]), "the day that was undone stays undone");
}

#[test]
fn s3_prefixes_are_read_and_watched() {
    let Some(s3) = s3_server() else { return };
    let deliver = |prefix: &str, orders: &str| {
        s3.put(&format!("{prefix}/orders/part-0.jsonl"), orders.as_bytes()).must();
        let manifest = manifest(&[listed("orders/part-0.jsonl", orders)]);
        s3.put(&format!("{prefix}/_manifest.json"), manifest.as_bytes()).must();
    };
    deliver("logs/cleaned/tenth", &cleaned_orders());
    deliver("logs/private/tenth", &cleaned_orders());
    deliver("logs/watched/2025-01-11", &lines(&[order(11, "b", 3000)]));
    let mut server = Trueup::new(PIPELINE);
    for (name, value) in s3.environment() {
        server.set_env(name, &value);
    }
    server.start(&["--allow", "s3://logs/cleaned"]).must();
    let mut server = stocked(server);

    assert_mentions(&server.refusal(CORRECT, &["--from", "s3://logs/private/tenth"]), &["--allow"]);
    assert_mentions(&server.refusal(CORRECT, &["--from", "s3://logs/cleaned/absent"]), &["absent"]);
    server.run(CORRECT, &["--from", "s3://logs/cleaned/tenth"]);
    assert_eq!(server.rows(TAKINGS), as_cleaned());

    server.start(&["--watch", "s3://logs/watched"]).must();
    eventually("the watched day", || server.rows(TAKINGS) == json!([[1, 100], [2, 3250]]));
}
