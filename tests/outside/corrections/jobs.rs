//! The queue of corrections.

use chrono::{DateTime, Days, NaiveDate, Utc};
use serde_json::{Value as Json, json};

use super::{CORRECT, as_cleaned, as_logged, cleaned_orders, id, shop};
use crate::shop::{ORDERS_AND_CENTS, TAKINGS, many_orders};
use crate::support::{Must, TWO_PROCESSES, Trueup, assert_mentions, eventually, lines};

const BACKFILL_DAYS: u64 = 300;
const BACKFILLED: &str = "orders where visit = 'old'";

/// Queues a range of days before 2025, each with two orders. It takes long enough for a test to act meanwhile.
fn start_backfill(server: &Trueup, days: u64) -> Json {
    let days: Vec<_> = (0..days).map(|n| NaiveDate::from_ymd_opt(2024, 1, 1).unwrap() + Days::new(n)).collect();
    let order = |day| json!({ "ts": format!("{day}T12:00:00Z"), "visit": "old", "cents": 0 });
    server.write("old.jsonl", lines(&days.iter().chain(&days).map(order).collect::<Vec<_>>()));
    let (first, last) = (days[0], days[days.len() - 1]);
    server.run(&format!("correct --detach --backfill --day {first} --to {last} orders=old.jsonl"), &[])
}

fn show(server: &Trueup, job: &Json) -> Json {
    server.run("jobs show", &[id(job)])
}

#[test]
fn a_job_records_who_when_from_what_and_what_changed() {
    let (mut server, began) = (shop(&[]), Utc::now());
    server.write("orders.jsonl", cleaned_orders());
    let queued = server.run(CORRECT, &["orders.jsonl", "--detach"]);
    let done = server.run("jobs show --wait", &[id(&queued)]);
    assert_eq!(server.rows(TAKINGS), as_cleaned());

    assert_eq!([&done["kind"], &done["state"], &done["first_day"]], ["correction", "done", "2025-01-10"]);
    assert_eq!([&done["rows_read"], &done["changes"][0]["streams"][0]["removed"]], [2, 2]);
    assert_mentions(done["who"].as_str().unwrap(), &["127.0.0.1"]);
    assert_mentions(done["source"].as_str().unwrap(), &["orders.jsonl"]);
    let time = |key: &str| serde_json::from_value::<DateTime<Utc>>(done[key].clone()).must();
    assert!([began, time("submitted"), time("finished"), Utc::now()].is_sorted());

    server.run("checkpoint", &[]);
    server.restart().must();
    assert_eq!(show(&server, &queued), done);
    assert_eq!(server.rows("select id, state from system.corrections"), json!([[id(&done), "done"]]));
    assert_mentions(&server.refusal("jobs cancel", &[id(&done)]), &[id(&done)]);
}

#[test]
fn bad_input_fails_at_the_first_attempt_and_the_queue_goes_on() {
    let server = shop(&[]);
    server.write("bad.jsonl", cleaned_orders() + "not JSON\n");
    server.write("orders.jsonl", cleaned_orders());
    let bad = server.run(CORRECT, &["orders=bad.jsonl", "--detach"]);
    server.run(CORRECT, &["orders.jsonl"]);
    assert_eq!(server.rows(TAKINGS), as_cleaned());

    server.refusal("jobs show --wait", &[id(&bad)]);
    let jobs = &server.run("jobs", &[])["jobs"];
    assert_eq!([&jobs[0]["state"], &jobs[1]["state"]], ["failed", "done"]);
    assert_eq!(jobs[0]["attempts"], 1);
    assert_mentions(jobs[0]["error"]["message"].as_str().unwrap(), &["bad.jsonl"]);
}

#[test]
fn daily_work_goes_ahead_of_a_backfill_which_can_be_cancelled_between_days() {
    let server = shop(&[]);
    server.write("orders.jsonl", cleaned_orders());
    // However slow this test is, the backfill cannot end: a file is where its last day's folder must go.
    server.write(server.data().join("rows/orders/2024-10-26").to_str().unwrap(), "");
    let (running, waiting) = (start_backfill(&server, BACKFILL_DAYS), start_backfill(&server, 1));
    eventually("the backfill's first day", || server.count(BACKFILLED) > 0);
    server.run(CORRECT, &["orders.jsonl"]);

    for job in [&waiting, &running] {
        assert_eq!(server.run("jobs cancel", &[id(job)])["state"], "cancelled");
    }
    let days_done = show(&server, &running)["days_done"].as_u64().unwrap();
    assert!((1..BACKFILL_DAYS).contains(&days_done), "{days_done} days were done");
    assert_eq!(server.count(BACKFILLED), 2 * days_done);
    server.run("undo", &[id(&running)]);
    assert_eq!(server.rows(TAKINGS), as_cleaned());
}

#[test]
fn a_backfill_does_not_replace_a_correction_that_came_after_it() {
    let server = shop(&[]);
    server.write("orders.jsonl", lines(&[json!({ "ts": "2024-01-30T12:00:00Z", "visit": "new", "cents": 0 })]));
    let backfill = start_backfill(&server, 30);
    server.run("correct --day 2024-01-30 orders.jsonl", &[]);
    server.run("jobs show --wait", &[id(&backfill)]);
    assert_eq!((server.count(BACKFILLED), server.count("orders where visit = 'new'")), (58, 1));
}

#[test]
fn a_range_resumes_after_a_crash() {
    let mut server = shop(&[]);
    let job = start_backfill(&server, 30);
    eventually("the backfill's first day", || server.count(BACKFILLED) > 0);
    server.start(TWO_PROCESSES).must();
    assert_eq!(server.count(BACKFILLED) % 2, 0, "a day is whole or absent");
    assert_eq!(server.run("jobs show --wait", &[id(&job)])["days_done"], 30);
    assert_eq!(server.count(BACKFILLED), 60);
    server.run("undo", &[id(&job)]);
    assert_eq!(server.rows(TAKINGS), as_logged());
}

#[test]
fn a_crash_in_a_correction_leaves_no_half_of_it_and_no_stray_files() {
    let mut server = shop(TWO_PROCESSES);
    server.run("checkpoint", &[]);
    let (before, files) = (server.rows(ORDERS_AND_CENTS), server.stored_parquet());
    let (orders, after) = many_orders(10, 300_000);
    let after = json!([[300_001, after[0][1].as_u64().unwrap() + 2000]]);
    server.write("orders.jsonl", orders);

    // A preview writes what a correction does, and when it has ended nothing of that may be left.
    for flags in [&["orders.jsonl", "--detach", "--preview"][..], &["orders.jsonl", "--detach"]] {
        assert_eq!((server.rows(ORDERS_AND_CENTS), server.stored_parquet()), (before.clone(), files.clone()));
        let job = server.run(CORRECT, flags);
        eventually("the job to read rows", || show(&server, &job)["rows_read"] != 0);
        server.restart().must();
        assert!([&before, &after].contains(&&server.rows(ORDERS_AND_CENTS)));
        server.run("jobs show --wait", &[id(&job)]);
        server.run("checkpoint", &[]);
    }
    assert_eq!(server.rows(ORDERS_AND_CENTS), after);
}

#[test]
fn a_passing_fault_of_the_store_is_retried() {
    let server = shop(&[]);
    // A file where the day's folder must go fails every write of its rows, until it is removed.
    let obstacle = server.data().join("rows/visits/2025-01-09");
    std::fs::create_dir_all(obstacle.parent().unwrap()).and_then(|()| std::fs::write(&obstacle, "")).must();
    server.write("visits.jsonl", lines(&[crate::shop::visit(9, "c", 3)]));
    let job = server.run("correct --detach --day 2025-01-09 visits.jsonl", &[]);
    eventually("a second attempt", || show(&server, &job)["attempts"].as_u64() > Some(1));
    assert_eq!(server.count("visits"), 2);

    std::fs::remove_file(obstacle).must();
    assert_eq!(server.run("jobs show --wait", &[id(&job)])["state"], "done");
    assert_eq!(server.count("visits"), 3);
}
