use std::io::Write;
use std::net::TcpStream;

use rustix::process::Signal;
use serde_json::json;
use trueup_harness::Error;

use super::{Nodes, rows, signal};
use crate::shop::{self, ORDERS_AND_CENTS, TAKINGS, many_orders, order, visit};
use crate::support::{Must, Trueup, assert_mentions, eventually, lines, patiently};

#[track_caller]
fn wait_to_hear(node: &Trueup, words: &str) {
    let says = |answer| matches!(answer, Err(Error::Answer { status: 503, message, .. }) if message.contains(words));
    eventually(words, || says(node.client().sql("select 1")));
}

#[test]
fn any_node_takes_writes_queries_and_corrections() {
    let mut nodes = Nodes::new(3);
    let hosts = nodes.start(3);
    for host in &hosts {
        TcpStream::connect(host).must().write_all(b"GET / HTTP/1.1\r\n\r\n").must();
    }
    let [first, second, third] = &nodes.0[..] else { unreachable!() };
    second.post("visits", &[visit(10, "a", 1), visit(10, "b", 2)]);
    third.post("orders", &[order(10, "a", 100), order(10, "b", 200)]);
    third.write("orders.jsonl", lines(&[order(10, "a", 7)]));
    third.run("correct --day 2025-01-10 orders.jsonl", &[]);
    assert_eq!(first.rows(TAKINGS), json!([[1, 7], [2, 0]]));
    assert_eq!(second.rows("select role, name from system.nodes order by role limit 1"), json!([["leader", hosts[0]]]));
}

#[test]
fn large_loads_and_scans_are_shared_out_and_stay_exact() {
    let mut nodes = Nodes::new(2);
    nodes.start(2);
    for day in 10..14 {
        nodes.0[1].client().post_lines("orders", many_orders(day, 100_000).0).must();
    }
    let sql = "select count(*), sum(cents), count(distinct visit) from orders where cents between 11 and 90000";
    assert_eq!(nodes.0[0].rows(sql), json!([[4 * 89_990, 4 * (11 + 90_000) * 89_990_u64 / 2, 5000]]));
}

#[test]
fn a_dead_or_frozen_node_is_named_and_rejoins() {
    let mut nodes = Nodes::new(3);
    nodes.start(3);
    let (orders, totals) = many_orders(10, 1000);
    nodes.0[1].client().post_lines("orders", orders).must();

    nodes.0[2].kill();
    wait_to_hear(&nodes.0[1], "node 2 of the cluster");
    nodes.0[2].launch_again().must();
    assert_eq!(rows(&nodes.0[2], ORDERS_AND_CENTS), totals);

    signal(&mut nodes.0[0], Signal::STOP);
    wait_to_hear(&nodes.0[1], "node 0 of the cluster");
    signal(&mut nodes.0[0], Signal::CONT);
    patiently(|| nodes.0[1].client().post_lines("visits", lines(&[visit(10, "v1000", 7)])));
    assert_eq!(rows(&nodes.0[2], TAKINGS), json!([[7, 1000], [null, 499_500]]));
    assert!(nodes.0.iter().all(|node| !node.log().contains("panicked")));
}

#[test]
fn a_resize_moves_runs_and_a_lost_cache_is_rebuilt() {
    let mut nodes = Nodes::new(3);
    nodes.start(2);
    nodes.0[0].client().post_lines("orders", many_orders(10, 5000).0).must();
    let mut expected = 0;
    // A node that leaves takes its runs with it.
    for (round, count, rebuilds) in [(1, 3, 0), (2, 1, 1), (3, 2, 1), (4, 2, 2)] {
        nodes.0[0].run("checkpoint", &[]);
        if round == 4 {
            nodes.0[1].kill();
            std::fs::remove_dir_all(nodes.0[1].path("cache")).must();
        }
        nodes.start(count);
        let visits: Vec<_> = (round * 100..round * 100 + 100).map(|at| visit(10, &format!("v{at}"), 1)).collect();
        nodes.0[count - 1].post("visits", &visits);
        expected += (round * 100..round * 100 + 100).sum::<i64>();
        assert_eq!(nodes.0[0].rows(TAKINGS), json!([[1, expected], [null, 12_502_500 - expected]]));
        assert_eq!(nodes.0[0].log().matches("rebuilding the cache").count(), rebuilds, "in round {round}");
    }
}

#[test]
fn a_node_with_another_secret_is_not_let_in() {
    let mut nodes = Nodes::new(2);
    nodes.0[1].set_env("TRUEUP_CLUSTER_SECRET", "another secret, just as long");
    nodes.launch(2);
    nodes.0.iter().for_each(|node| wait_to_hear(node, "another TRUEUP_CLUSTER_SECRET"));

    let refused = Trueup::new(shop::PIPELINE).start(&["--hosts", "127.0.0.1:1", "--index", "0"]).unwrap_err();
    assert_mentions(&refused.to_string(), &["TRUEUP_CLUSTER_SECRET"]);
}

#[test]
fn a_stale_leader_does_not_take_the_store_back() {
    let mut nodes = Nodes::new(3);
    nodes.start(2);
    nodes.0[0].post("orders", &[order(10, "a", 1)]);
    nodes.0[1].kill();
    wait_to_hear(&nodes.0[0], "node 1 of the cluster");

    nodes.0[2].start(&["--cache", "cache"]).must();
    nodes.0[2].post("orders", &[order(10, "a", 10)]);
    nodes.0[1].launch_again().must();
    eventually("the stale leader to end", || nodes.0[0].group().exit_status().must().is_some());
    assert_eq!(nodes.0[0].group().exit_status().must().unwrap().code(), Some(3));
    nodes.0[2].post("orders", &[order(10, "a", 100)]);
    assert_eq!(nodes.0[2].rows(ORDERS_AND_CENTS), json!([[3, 111]]));
}
