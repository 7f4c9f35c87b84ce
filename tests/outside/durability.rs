//! What was acknowledged is kept, and what is damaged is never served.

use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::json;
use trueup_harness::Error;
use trueup_harness::launcher::files_under;

use crate::shop::{self, ORDERS_AND_CENTS, TAKINGS, many_orders, order, visit};
use crate::support::{Must, TWO_PROCESSES, Trueup, assert_mentions, eventually, flip_a_byte, lines, patiently};

/// Posts orders from four threads, calls `stop` in their midst, and checks that each acknowledged one is kept once.
fn assert_acknowledged_writes_outlive(stop: impl FnOnce(&mut Trueup)) {
    let mut server = Trueup::serve(shop::PIPELINE, TWO_PROCESSES);
    let (client, next) = (server.client().clone(), AtomicU64::new(0));
    let write_until_refused = || {
        let numbers = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed) as i64);
        numbers.take_while(|&cents| client.post_lines("orders", lines(&[order(10, "a", cents)])).is_ok()).collect()
    };
    let acknowledged: Vec<i64> = std::thread::scope(|scope| {
        let writers = [(); 4].map(|()| scope.spawn(write_until_refused));
        eventually("a hundred writes", || next.load(Ordering::Relaxed) > 100);
        stop(&mut server);
        writers.into_iter().flat_map(|writer| -> Vec<i64> { writer.join().unwrap() }).collect()
    });
    server.restart().must();
    let kept: Vec<[i64; 1]> = serde_json::from_value(server.rows("select cents from orders")).must();
    for cents in acknowledged {
        assert_eq!(kept.iter().filter(|row| **row == [cents]).count(), 1, "copies of the order of {cents} cents");
    }
    assert_eq!(server.rows(ORDERS_AND_CENTS), server.rows("select count(*), sum(cents) from orders"));
}

#[test]
fn acknowledged_writes_outlive_sigkill() {
    assert_acknowledged_writes_outlive(|server| server.kill());
}

#[test]
fn sigterm_drains_and_exits_with_zero() {
    assert_acknowledged_writes_outlive(|server| assert_eq!(server.terminate().must().code(), Some(0)));
}

#[test]
fn a_flipped_byte_in_stored_parquet_is_an_error_that_names_the_file() {
    let mut server = Trueup::serve(shop::PIPELINE, &[]);
    server.client().post_lines("orders", many_orders(10, 20_000).0).must();
    server.run("checkpoint", &[]);
    server.kill();
    let file = server.stored_parquet().into_iter().max_by_key(|file| file.metadata().must().len()).unwrap();
    flip_a_byte(&file, |length| length / 2);

    let error =
        server.restart().and_then(|()| server.client().sql("select max(ts), max(visit), sum(cents) from orders"));
    assert_mentions(&error.unwrap_err().to_string(), &[file.file_name().unwrap().to_str().unwrap()]);
}

/// The process that meets the damage clears the cache under the others, and they all end before the second attempt.
#[test]
fn a_start_mends_a_damaged_cache_whichever_process_meets_it_first() {
    let mut server = Trueup::new(shop::PIPELINE);
    server.set_env("TRUEUP_HOT_BYTES", "0");
    server.start(&["--processes", "3", "--workers", "2"]).must();
    for round in 0..12 {
        (0..20).for_each(|_| _ = server.client().post_lines("orders", many_orders(10 + round, 50).0).must());
        let totals = server.rows(ORDERS_AND_CENTS);
        server.run("checkpoint", &[]);
        server.kill();
        files_under(&server.cache().join("runs")).iter().step_by(20).for_each(|run| flip_a_byte(run, |_| 3));
        server.restart().must();
        assert_eq!(json!(patiently(|| server.client().sql(ORDERS_AND_CENTS)).rows), totals);
        // Damage that no read has met yet would interrupt the next round.
        server.kill();
        std::fs::remove_dir_all(server.cache()).must();
        server.restart().must();
    }
}

#[test]
fn two_servers_never_both_write_to_one_store() {
    let mut first = Trueup::serve(shop::PIPELINE, &[]);
    first.post("orders", &[order(10, "a", 1)]);
    let mut second = Trueup::new(shop::PIPELINE);
    second.set_data(first.data());
    // A cache of its own, as on another machine, so that no lock on the cache can settle the matter.
    let total = match second.start(&["--cache", "cache"]) {
        Ok(()) => {
            second.post("orders", &[order(10, "a", 10)]);
            assert!(first.client().post_lines("orders", lines(&[order(10, "a", 100)])).is_err(), "both write");
            11
        }
        Err(error) => {
            assert!(matches!(error, Error::Ended { .. }), "{error}");
            first.post("orders", &[order(10, "a", 100)]);
            101
        }
    };
    second.kill();
    first.restart().must();
    assert_eq!(first.rows(ORDERS_AND_CENTS), json!([[2, total]]));
}

#[test]
fn a_killed_member_process_is_replaced() {
    let mut server = Trueup::serve(shop::PIPELINE, &["--processes", "3", "--workers", "1"]);
    server.client().post_lines("orders", many_orders(10, 1000).0).must();
    let helpers = server.group().helpers().len();
    let killed = server.group().kill_a_helper().expect("a cluster has more than one process");
    eventually("another process in its place", || {
        let now = server.group().helpers();
        now.len() == helpers && !now.contains(&killed)
    });

    patiently(|| server.client().post_lines("visits", lines(&[visit(10, "v1000", 7)])));
    assert_eq!(server.rows(TAKINGS), json!([[7, 1000], [null, 499_500]]));
}

#[test]
fn a_checkpoint_leaves_a_small_store_that_needs_no_cache() {
    let mut server = Trueup::serve(shop::PIPELINE, &[]);
    let (file, totals) = many_orders(10, 200_000);
    let json_bytes = file.len() as u64;
    server.client().post_lines("orders", file).must();
    server.run("checkpoint", &[]);
    let stored: u64 = server.stored_files().iter().flat_map(|file| file.metadata()).map(|file| file.len()).sum();
    assert!(stored < json_bytes / 5, "{stored} bytes are stored for {json_bytes} of JSON");

    server.start(&["--cache", "elsewhere", "--processes", "2"]).must();
    assert_eq!(server.rows(ORDERS_AND_CENTS), totals);
}
