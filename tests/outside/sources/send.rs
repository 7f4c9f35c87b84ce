use std::fs::{self, File};
use std::io::Write;

use serde_json::json;
use trueup_harness::launcher::ProcessGroup;

use super::{expect_orders, orders};
use crate::shop::{ORDERS_AND_CENTS, PIPELINE, many_orders};
use crate::support::{Must, Trueup, assert_mentions, eventually, failure};

fn append(server: &Trueup, path: &str, text: &str) {
    File::options().create(true).append(true).open(server.path(path)).must().write_all(text.as_bytes()).must();
}

/// Dropping it kills it.
fn follow(server: &Trueup, pattern: &str) -> ProcessGroup {
    ProcessGroup::spawn(server.command(&["send", "--follow", pattern]), &server.path("sender.log")).must()
}

fn sender_log(server: &Trueup) -> String {
    fs::read_to_string(server.path("sender.log")).must()
}

#[test]
fn logs_are_followed_through_rotation_truncation_and_restarts() {
    let mut server = Trueup::serve(PIPELINE, &[]);
    let sender = follow(&server, "orders=app.log*");
    let eleventh = orders(11..=11);
    append(&server, "app.log", &(orders(1..=10) + &eleventh[..20]));
    expect_orders(&server, 10);
    append(&server, "app.log", &eleventh[20..]);
    expect_orders(&server, 11);

    // Renamed, while its writer goes on with it for a moment.
    fs::rename(server.path("app.log"), server.path("app.log.1")).must();
    append(&server, "app.log.1", &orders(12..=20));
    append(&server, "app.log", &orders(21..=30));
    expect_orders(&server, 30);

    // Copied and truncated, while the sender is down.
    drop(sender);
    append(&server, "app.log", &orders(31..=40));
    fs::copy(server.path("app.log"), server.path("app.log.2")).must();
    server.write("app.log", orders(41..=70));
    server.write("app.log.3.gz", b"\x1f\x8b\n");
    let mut sender = follow(&server, "orders=app.log*");
    expect_orders(&server, 70);
    server.write("app.log", orders(71..=72));
    expect_orders(&server, 72);

    // Moved out of the pattern and deleted, while the server is away.
    server.kill();
    append(&server, "app.log", &orders(73..=80));
    eventually("the sender to miss the server", || sender_log(&server).contains("Waiting for the server"));
    append(&server, "app.log", &orders(81..=90));
    fs::remove_file(server.path("app.log")).must();
    append(&server, "app.log", &orders(91..=100));
    server.restart_on_its_port().must();
    expect_orders(&server, 100);
    assert!(sender.terminate().must().success());
    assert_eq!(server.count("system.rejected"), 0);
    assert_mentions(&sender_log(&server), &["app.log.3.gz", "compressed"]);
}

#[test]
fn a_large_file_is_shipped_once_while_both_ends_are_killed() {
    let mut server = Trueup::serve(PIPELINE, &[]);
    let (lines, expected) = many_orders(1, 150_000);
    server.write("big.jsonl", lines);
    for kills_server in [false, true, false] {
        let (before, _sender) = (server.count("orders"), follow(&server, "orders=big.jsonl"));
        eventually("a shipment", || server.count("orders") > before || before == 150_000);
        if kills_server {
            server.restart().must();
        }
    }
    // A shipment of the last sender may still be under way, and then this one is told to try again.
    eventually("the rest to be shipped", || server.attempt(&["send", "orders=big.jsonl"]).must().success);
    assert_eq!(server.rows(ORDERS_AND_CENTS), expected);
    assert_eq!(server.run("send orders=big.jsonl", &[])["accepted"], 0);
}

#[test]
fn a_sender_goes_on_with_the_files_that_others_began() {
    let server = Trueup::serve(PIPELINE, &[]);
    let accepted = |command: &str| server.run(command, &[])["accepted"].clone();
    server.write("app.log.2", orders(1..=10));
    server.write("app.log.1", orders(11..=20));
    assert_eq!(accepted("send --name first-container orders=app.log.2"), 10);
    assert_eq!(accepted("send --name second-container orders=app.log.1"), 10);
    server.write("earlier-copy", orders(1..=5));
    assert_eq!(accepted("send orders=earlier-copy"), 0);
    append(&server, "app.log.1", &orders(21..=25));
    server.write("app.log", orders(26..=30));
    assert_eq!(accepted("send orders=app.log*"), 10);
    assert_eq!(accepted("send orders=app.log*"), 0);
    assert_eq!(accepted("send --name second-container orders=app.log.1"), 0);
    expect_orders(&server, 30);
    assert_eq!(accepted("send --name apart orders=app.log"), 5);
}

#[test]
fn files_that_come_back_after_many_others_are_not_shipped_again() {
    for name in ["", "--name apart"] {
        let mut server = Trueup::serve(PIPELINE, &[]);
        let send =
            |server: &Trueup, folder| server.run(&format!("send {name} orders={folder}/*"), &[])["accepted"].clone();
        (1..=70).for_each(|number| server.write(&format!("january/{number}.log"), orders(number..=number)));
        server.write("february/1.log", orders(71..=72));
        assert_eq!([send(&server, "january"), send(&server, "february")], [70, 2]);
        server.run("checkpoint", &[]);
        server.restart().must();
        assert_eq!(send(&server, "january"), 0);
        (1..=70)
            .for_each(|number| append(&server, &format!("january/{number}.log"), &orders(72 + number..=72 + number)));
        assert_eq!([send(&server, "january"), send(&server, "january")], [70, 0]);
        expect_orders(&server, 142);
    }
}

#[test]
fn files_of_two_hosts_that_only_open_alike_are_both_shipped() {
    let server = Trueup::serve(PIPELINE, &[]);
    server.write("there.log", format!("started\n{}", orders(1..=10)));
    server.write("here.log", format!("started\n{}", orders(11..=15)));
    assert_mentions(&server.refusal("send --name there orders=there.log", &[]), &["1 row rejected"]);
    assert_mentions(&server.refusal("send orders=here.log", &[]), &["1 row rejected"]);
    expect_orders(&server, 15);
}

#[test]
fn of_two_senders_that_begin_a_file_at_once_one_is_refused() {
    let server = Trueup::serve(PIPELINE, &[]);
    let standing = server.client().get("/v1/streams/orders/shipments?sender=a&opening=7").must();
    let seen = serde_json::from_str::<serde_json::Value>(&standing).must()["seen"].take();
    let begin = |sender: &str, id: u64| {
        let state = json!([{ "id": id, "head": [7] }]);
        let first = json!({ "sequence": 1, "state": state, "file": "app.log", "offset": 0, "seen": seen });
        let request = server.client().post(&format!("/v1/streams/orders/shipments?sender={sender}"));
        server.client().send(request.body(format!("{first}\n{}", orders(1..=3))))
    };
    begin("a", 1).must();
    assert_eq!(failure(begin("b", 2)).0, 503);
    expect_orders(&server, 3);
}

#[test]
fn bad_lines_and_stale_shipments_are_refused() {
    let server = Trueup::serve(PIPELINE, &[]);
    server.write("app.log", format!("started\n{}", orders(1..=3)));
    assert_mentions(&server.refusal("send --name a orders=app.log", &[]), &["1 row rejected"]);
    assert_eq!(server.value("select origin from system.rejected"), "app.log:byte:0");
    assert_mentions(&server.refusal("send --follow order=app.log", &[]), &["did you mean `orders`"]);
    assert_mentions(&server.refusal("send orders=*.csv", &[]), &["JSON Lines"]);

    let stale = json!({ "sequence": 1, "state": [], "file": "app.log", "offset": 0 });
    let request =
        server.client().post("/v1/streams/orders/shipments?sender=a").body(format!("{stale}\n{}", orders(1..=3)));
    assert_eq!(failure(server.client().send(request)).0, 409);
    expect_orders(&server, 3);
}
