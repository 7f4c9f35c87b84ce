//! A refused correction names its cause and changes nothing.

use chrono::{TimeDelta, Utc};
use serde_json::json;

use super::{CORRECT, as_cleaned, as_logged, cleaned_orders, listed, manifest, shop, stocked};
use crate::shop::{PIPELINE, TAKINGS, at, order, visit};
use crate::support::{Trueup, assert_mentions, lines};

#[track_caller]
fn assert_refused(server: &Trueup, arguments: &[&str], cause: &[&str]) {
    assert_mentions(&server.refusal(CORRECT, arguments), cause);
    assert_eq!(server.rows(TAKINGS), as_logged());
}

#[test]
fn files_must_be_what_the_manifest_says() {
    let server = shop(&[]);
    let (orders, visits) = (cleaned_orders(), lines(&[visit(10, "a", 1), visit(10, "b", 2)]));
    server.write("copy/orders/part-0.jsonl", &orders);
    server.write("copy/visits.jsonl", &visits);
    let (orders, visits) = (listed("orders/part-0.jsonl", &orders), listed("visits.jsonl", &visits));
    let altered = |key: &str, value| {
        let mut file = orders.clone();
        file[key] = value;
        file
    };
    for (text, cause) in [
        (manifest(&[altered("rows", json!(3)), visits.clone()]), ["part-0.jsonl", "rows"]),
        (manifest(&[altered("sha256", json!("0".repeat(64))), visits.clone()]), ["part-0.jsonl", "SHA-256"]),
        (manifest(&[orders.clone(), visits.clone(), listed("orders/part-1.jsonl", "")]), ["part-1.jsonl", "missing"]),
        (manifest(std::slice::from_ref(&orders)), ["visits.jsonl", "not listed"]),
        ("{\"files\": [".to_owned(), ["_manifest.json", "files"]),
    ] {
        server.write("copy/_manifest.json", text);
        assert_refused(&server, &["copy"], &cause);
    }
    server.write("copy/_manifest.json", manifest(&[orders, visits]));
    server.run(CORRECT, &["copy"]);
    assert_eq!(server.rows(TAKINGS), as_cleaned());
}

#[test]
fn one_unreadable_row_refuses_the_whole_even_with_force() {
    let server = shop(&[]);
    server.write("copy/visits.jsonl", lines(&[visit(10, "a", 8), visit(10, "b", 9)]));
    server.write("copy/orders.jsonl", cleaned_orders() + &lines(&[json!({ "ts": at(10, "12:00"), "cents": "many" })]));
    assert_refused(&server, &["copy", "--force", "--trim"], &["orders.jsonl", "cents"]);
}

#[test]
fn rows_outside_the_day_are_counted_and_refused_unless_trimmed() {
    let server = shop(&[]);
    let on_the_tenth_in_utc = json!({ "ts": "2025-01-10T23:00:00Z", "visit": "a", "cents": 1 });
    server.write("orders.jsonl", cleaned_orders() + &lines(&[order(9, "a", 1), on_the_tenth_in_utc]));
    assert_refused(&server, &["orders.jsonl"], &["2025-01-09", "2025-01-11", "Europe/Berlin", "--trim"]);
    assert_eq!(server.run(CORRECT, &["orders.jsonl", "--trim"])["rows_trimmed"], 2);
    assert_eq!(server.rows(TAKINGS), as_cleaned());
}

#[test]
fn a_declared_column_must_be_in_the_files_unless_it_is_optional_or_computed() {
    let more =
        r#"cents = "int", note = { type = "text", optional = true }, euros = { type = "int", sql = "cents / 100" }"#;
    let server = stocked(Trueup::serve(&PIPELINE.replace("cents = \"int\"", more), &[]));
    server.write("orders.jsonl", cleaned_orders().replace("cents", "price"));
    assert_refused(&server, &["orders.jsonl"], &["cents", "optional"]);
    server.write("orders.csv", format!("ts,visit\n{0},a\n{0},b\n", at(10, "12:00")));
    assert_refused(&server, &["orders.csv"], &["cents", "optional"]);

    server.write("orders.jsonl", cleaned_orders());
    server.run(CORRECT, &["orders.jsonl"]);
    assert_eq!(server.rows(TAKINGS), as_cleaned());
}

#[test]
fn a_day_that_has_not_ended_is_refused() {
    let (server, soon) = (shop(&[]), Utc::now() + TimeDelta::hours(12));
    server.write("orders.jsonl", lines(&[json!({ "ts": soon, "visit": "a", "cents": 1 })]));
    let refusal = server.refusal("correct --force --trim orders.jsonl --day", &[&soon.date_naive().to_string()]);
    assert_mentions(&refusal, &["not ended"]);
    assert_refused(&server, &["orders.jsonl", "--to", "2025-01-09"], &["2025-01-09"]);
}

#[test]
fn dropping_more_than_half_of_a_day_needs_force() {
    let server = shop(&[]);
    server.write("orders.jsonl", lines(&[order(10, "a", 100)]));
    assert_refused(&server, &["orders.jsonl"], &["orders", "--force"]);
    server.run(CORRECT, &["orders.jsonl", "--force"]);
    assert_eq!(server.rows(TAKINGS), json!([[1, 100], [2, 2000]]));

    // Exactly half is not more than half.
    server.write("visits.jsonl", lines(&[visit(10, "a", 1)]));
    server.run(CORRECT, &["visits.jsonl"]);
    assert_eq!(server.rows(TAKINGS), json!([[1, 100], [null, 2000]]));
}

#[test]
fn emptying_a_day_needs_force() {
    let server = shop(&[]);
    server.write("orders.jsonl", "");
    assert_refused(&server, &["orders.jsonl"], &["--force"]);
    assert_refused(&server, &["--empty", "orders"], &["--force"]);
    assert_refused(&server, &["--empty", "refunds", "--force"], &["refunds"]);
    server.run(CORRECT, &["--empty", "orders", "--force"]);
    assert_eq!(server.rows(TAKINGS), json!([[1, 0], [2, 2000]]));
}

#[test]
fn a_range_with_a_bad_last_day_changes_none_of_its_days() {
    let server = shop(&[]);
    server.write("orders.jsonl", cleaned_orders());
    assert_refused(&server, &["orders.jsonl", "--to", "2025-01-11"], &["2025-01-11", "--force"]);
}
