use rustix::process::Signal;
use serde_json::json;

use super::{rows, signal};
use crate::shop::{self, ORDERS_AND_CENTS, TAKINGS, many_orders, order, visit};
use crate::support::{Must, Trueup, assert_mentions, eventually, failure, lines};

fn replica_of(leader: &Trueup, flags: &[&str]) -> Trueup {
    let mut replica = Trueup::new(shop::PIPELINE);
    replica.set_data(leader.data());
    replica.start(&[&["--replica"], flags].concat()).must();
    replica
}

#[track_caller]
fn assert_catches_up(replica: &Trueup, leader: &Trueup) {
    let epoch = leader.client().sql("select 1").must().epoch;
    eventually("the replica to catch up", || replica.client().sql("select 1").must().epoch >= epoch);
    for sql in [TAKINGS, "select stream, count(*), sum(cents), sum(shop) from trip_events group by 1 order by 1"] {
        assert_eq!(replica.rows(sql), leader.rows(sql));
    }
}

#[test]
fn a_replica_follows_writes_corrections_and_checkpoints() {
    let leader = Trueup::serve(shop::PIPELINE, &[]);
    leader.post("visits", &[visit(10, "v1", 1), visit(10, "v2", 2)]);
    leader.run("checkpoint", &[]);
    let mut replica = replica_of(&leader, &["--processes", "2", "--workers", "1"]);
    leader.client().post_lines("orders", many_orders(10, 300).0).must();
    assert_catches_up(&replica, &leader);

    leader.write("orders.jsonl", lines(&[order(10, "v1", 7), order(10, "v2", 2)]));
    let id = leader.run("correct --force --day 2025-01-10 orders.jsonl", &[])["id"].clone();
    assert_catches_up(&replica, &leader);

    // To take the correction back it needs files that the leader is done with.
    signal(&mut replica, Signal::STOP);
    leader.run("undo", &[id.as_str().unwrap()]);
    for day in 11..14 {
        leader.post("orders", &[order(day, "v2", 1000)]);
        leader.run("checkpoint", &[]);
    }
    signal(&mut replica, Signal::CONT);
    assert_catches_up(&replica, &leader);
    assert!(!replica.log().contains("open the store again"));
    let checkpoints = || std::fs::read_dir(leader.data().join("checkpoints")).must().count();
    eventually("the leader to delete what the replica has passed", || {
        leader.post("orders", &[order(14, "v2", 1)]);
        leader.run("checkpoint", &[]);
        std::thread::sleep(std::time::Duration::from_millis(500));
        checkpoints() <= 3
    });

    let (status, message) = failure(replica.client().post_lines("orders", lines(&[order(10, "v1", 1)])));
    assert_eq!(status, 409);
    assert_mentions(&message, &["replica", "promote"]);
    assert_eq!(leader.count("system.nodes where role = 'replica'"), 1);
    assert!(replica.value("select seconds_behind from system.nodes").is_f64());
}

#[test]
fn a_replica_shows_only_whole_epochs() {
    let leader = Trueup::serve(shop::PIPELINE, &[]);
    let replica = replica_of(&leader, &[]);
    let sql = "select (select count(*) from orders), (select coalesce(sum(orders), 0) from shop_daily)";
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for day in 1..20 {
                leader.client().post_lines("orders", many_orders(day, 500).0 + &many_orders(day + 1, 500).0).must();
            }
        });
        eventually("all rows", || {
            let [[stored, summed]]: [[u64; 2]; 1] = serde_json::from_value(replica.rows(sql)).must();
            assert_eq!((stored % 1000, stored), (0, summed));
            stored == 19_000
        });
    });
}

#[test]
fn a_replica_serves_without_its_leader_and_takes_over_from_where_it_is() {
    let mut leader = Trueup::serve(shop::PIPELINE, &[]);
    let replica = replica_of(&leader, &[]);
    leader.post("orders", &[order(10, "a", 1)]);
    leader.run("checkpoint", &[]);
    leader.post("orders", &[order(10, "a", 10)]);
    assert_catches_up(&replica, &leader);
    signal(&mut leader, Signal::STOP);
    assert_eq!(replica.rows(ORDERS_AND_CENTS), json!([[2, 11]]));

    assert_eq!(replica.run("promote", &[])["role"], "leader");
    replica.post("visits", &[visit(10, "a", 5)]);
    assert_eq!(replica.rows(TAKINGS), json!([[5, 11]]));
    assert!(!replica.log().contains("rebuilding the cache"));
    replica.run("checkpoint", &[]);

    signal(&mut leader, Signal::CONT);
    eventually("the old leader to end", || leader.group().exit_status().must().is_some());
    drop(replica);
    leader.start(&["--cache", "empty"]).must();
    assert_eq!(rows(&leader, TAKINGS), json!([[5, 11]]));
}
