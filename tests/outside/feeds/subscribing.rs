//! Subscriptions by HTTP and by the command line. Random histories are in `property`.

use std::fs;
use std::io::{BufRead, BufReader, Lines};
use std::process::{Child, ChildStdout, Stdio};

use reqwest::Method;
use serde_json::json;
use sha2::{Digest, Sha512};
use trueup_harness::launcher::files_under;

use super::{Sum, TABLES, clean, cleaning, declared, epoch, stock};
use crate::shop::{self, order, visit};
use crate::support::{Must, TWO_PROCESSES, Trueup, assert_mentions, eventually, failure, lines};

/// A running `trueup subscribe --snapshot`.
struct Subscriber {
    process: Child,
    lines: Lines<BufReader<ChildStdout>>,
    table: &'static str,
    sum: Sum,
}

impl Subscriber {
    fn start(server: &Trueup, table: &'static str) -> Self {
        let mut process = server.command(&["subscribe", table, "--snapshot"]).stdout(Stdio::piped()).spawn().must();
        let lines = BufReader::new(process.stdout.take().unwrap()).lines();
        Self { process, lines, table, sum: Sum::default() }
    }

    #[track_caller]
    fn check(&mut self, server: &Trueup) {
        let latest = epoch(server);
        while self.sum.epoch < Some(latest) {
            self.sum.take(&self.lines.next().expect("the subscriber goes on").must());
        }
        self.sum.assert_equals(server.client(), self.table);
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

#[test]
fn any_table_can_be_followed_without_being_declared() {
    let server = Trueup::serve(shop::PIPELINE, TWO_PROCESSES);
    server.post("orders", &[order(9, "early", 1), json!({ "ts": shop::at(9, "12:00"), "cents": 3 })]);
    let mut subscribers = TABLES.map(|table| Subscriber::start(&server, table));
    let mut check = || subscribers.iter_mut().for_each(|subscriber| subscriber.check(&server));
    check();
    stock(&server);
    check();
    server.run("checkpoint", &[]);
    server.post("visits", &[visit(9, "early", 3), visit(9, "a", 4)]);
    check();
    let undo = clean(&server);
    check();
    server.run(&undo, &[]);
    check();
    assert_mentions(&server.refusal("subscribe trip_events --from 1", &[]), &["--snapshot", "[feed.trip_events]"]);
    assert_mentions(&server.refusal("subscribe trip_event", &[]), &["trip_events"]);
}

#[test]
fn a_change_is_a_retraction_an_insertion_and_a_marker() {
    let server = Trueup::serve(&declared(), &[]);
    server.post("visits", &[visit(10, "a", 1)]);
    let from = server.post("orders", &[order(10, "a", 100)]).epoch;
    let to = server.post("orders", &[order(10, "a", 10)]).epoch;
    let printed = server.cli(&["subscribe", "shop_daily", "--from", &from.to_string(), "--until", &to.to_string()]);
    let row = |sign, orders, cents| json!({ "_epoch": to, "_sign": sign, "shop": 1, "day": "2025-01-10", "orders": orders, "cents": cents });
    let end = |epoch| json!({ "_epoch": epoch, "_end": true });
    assert_eq!(printed.must(), lines(&[end(from), row(-1, 1, 100), row(1, 2, 110), end(to)]));
}

#[test]
fn the_command_takes_a_feed_up_again_after_a_crash() {
    let mut server = Trueup::serve(&declared(), &[]);
    let mut subscriber = Subscriber::start(&server, "trip_events");
    stock(&server);
    subscriber.check(&server);
    server.restart_on_its_port().must();
    clean(&server);
    subscriber.check(&server);
}

#[test]
fn a_commit_that_a_crash_kept_from_the_feeds_reaches_them_after_it() {
    let mut server = Trueup::serve(&declared(), &[]);
    stock(&server);
    let mut sums = TABLES.map(|_| Sum::default());
    let (journal, aside) = (server.data().join("journal"), server.path("journal"));
    server.write("late/visits.jsonl", lines(&[visit(10, "lost", 5)]));
    for (step, cents) in [(0, 2317), (1, 2350), (2, 2317)] {
        TABLES.iter().zip(&mut sums).for_each(|(table, sum)| sum.check(server.client(), table));
        let command = match step {
            0 => "load late".to_owned(),
            1 => cleaning(&server).to_owned(),
            _ => format!("undo {}", server.value("select min(correction) from system.days").as_str().unwrap()),
        };
        // The server fails between its commit and the journal.
        fs::rename(&journal, &aside).and_then(|()| fs::write(&journal, "")).must();
        let failures = server.log().matches("starting again").count();
        let mut process = server.command(&Vec::from_iter(command.split(' ')));
        let mut process = process.stdout(Stdio::null()).stderr(Stdio::null()).spawn().must();
        eventually("the server to fail", || server.log().matches("starting again").count() > failures);
        server.kill();
        process.kill().and_then(|()| process.wait()).must();
        fs::remove_file(&journal).and_then(|()| fs::rename(&aside, &journal)).must();
        fs::remove_dir_all(server.cache()).must();
        server.start(if step == 1 { TWO_PROCESSES } else { &[] }).must();
        assert_eq!(server.value("select sum(cents) from shop_daily"), cents);
        assert_eq!(server.value("select count(*) from visits"), 3);
    }
    TABLES.iter().zip(&mut sums).for_each(|(table, sum)| sum.check(server.client(), table));
}

#[test]
fn a_large_correction_is_one_epoch_and_waits_for_no_subscriber() {
    let mut server = Trueup::serve(&declared(), &["--workers", "1"]);
    // Long texts that do not compress: the write takes several slices, and fills packs and a subscriber's buffers.
    let visit = |number: u64| [number, !number].map(|half| hex::encode(Sha512::digest(half.to_le_bytes()))).concat();
    let orders = |numbers: std::ops::Range<u64>| lines(&Vec::from_iter(numbers.map(|n| order(10, &visit(n), 1))));
    let asleep = server.client().request(Method::GET, "/v1/feeds/trip_events").send().must();
    server.client().post_lines("orders", orders(0..45_000)).must();
    let before = epoch(&server);
    server.write("orders.jsonl", orders(20_000..55_000));
    server.run("correct --force --day 2025-01-10 orders.jsonl", &[]);
    assert!(!files_under(&server.data().join("changes")).is_empty());
    drop(asleep);

    server.restart().must();
    let mut sum = Sum::default();
    sum.epoch = Some(0);
    sum.check(server.client(), "trip_events");
    assert_eq!(sum.changed.iter().filter(|&&epoch| epoch > before).count(), 1);
}

#[test]
fn a_position_that_is_gone_is_refused_with_the_offer_of_a_snapshot() {
    let pipeline =
        format!("{}\n[feed.shop_daily]\nretention = \"1ms\"\n[feed.orders]\n[feed.trip_events]", shop::PIPELINE);
    let mut server = Trueup::serve(&pipeline, &[]);
    let mut sums = [Sum::default(), Sum::default()];
    sums[0].check(server.client(), "orders");
    sums[1].check(server.client(), "trip_events");
    stock(&server);
    eventually("the changes to expire", || {
        server.run("checkpoint", &[]);
        server.client().get("/v1/feeds/shop_daily?from=0&until=0").is_err()
    });
    // Another window gives the events another meaning, and leaves the orders as they are.
    server.write("pipeline.toml", pipeline.replace("\"2d\"", "\"1h\""));
    server.restart().must();
    sums[0].check(server.client(), "orders");
    for refusal in [
        failure(sums[1].catch_up(server.client(), "trip_events")),
        failure(server.client().get("/v1/feeds/shop_daily?from=0")),
        failure(server.client().get("/v1/feeds/orders?from=1000")),
    ] {
        assert_eq!(refusal.0, 409);
        assert_mentions(&refusal.1, &["epoch", "snapshot"]);
    }
    Sum::default().check(server.client(), "trip_events");
}

#[test]
fn rollups_without_groups_with_having_and_with_failures_are_followed() {
    let rollups = r#"
        [rollup.total]
        sql = "select count(*) as orders, sum(cents) as cents from orders"
        [rollup.large]
        sql = "select visit, sum(cents) as cents, 100 % (count(*) - 2) as odd from orders group by 1 having sum(cents) > 50"
        [feed.total]
        [feed.large]"#;
    let server = Trueup::serve(&format!("{}{rollups}", shop::PIPELINE), &[]);
    let mut sums = [("total", Sum::default()), ("large", Sum::default())];
    let mut check = || sums.iter_mut().for_each(|(table, sum)| sum.check(server.client(), table));
    check();
    server.post("orders", &[order(10, "a", 100), order(10, "b", 1), order(10, "c", 60)]);
    check();
    // For one epoch the row of `a` cannot be computed.
    server.post("orders", &[order(10, "a", 1), order(10, "d", 70)]);
    server.post("orders", &[order(10, "a", 1)]);
    check();
    server.write("orders.jsonl", "");
    server.run("correct --force --day 2025-01-10 orders.jsonl", &[]);
    check();
}

#[test]
fn a_wrong_feed_or_route_is_shown_with_its_line() {
    let route = "[route.out]\nfrom = 'orders'\nfiles = { to = 'out' }";
    for (table, parts) in [
        ("[feed.shop_dayly]", ["shop_daily", "[feed.shop_dayly]"]),
        ("[route.out]\nfrom = 'orders'", ["`kafka` and `files`", "[route.out]"]),
        (&route.replace("orders", "shop_daily"), ["[feed.NAME]", "from ="]),
        (&format!("{route}\ncolumns = ['cent']"), ["cents", "columns ="]),
        (&format!("{route}\nwhere = 'random() < 0.5'"), ["random", "where ="]),
    ] {
        let error = trueup::Pipeline::parse(&format!("{}\n{table}", shop::PIPELINE), "shop.toml").unwrap_err();
        assert_mentions(&error.to_string(), &parts);
    }
}
