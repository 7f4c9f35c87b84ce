use serde_json::json;

use super::Nodes;
use crate::shop::{self, ORDERS_AND_CENTS, many_orders, order};
use crate::support::{Must, Trueup, assert_mentions, flip_a_byte, lines, s3_server};

#[test]
fn a_cluster_keeps_its_store_on_s3() {
    let Some(s3) = s3_server() else { return };
    s3.put("ads/other", b"x").must();
    let mut nodes = Nodes::new(3);
    for node in &mut nodes.0 {
        node.set_data("s3://ads/store".as_ref());
        s3.environment().iter().for_each(|(name, value)| node.set_env(name, value));
    }
    nodes.start(2);
    let (orders, totals) = many_orders(10, 100_000);
    nodes.0[1].client().post_lines("orders", orders).must();
    nodes.0[1].write("orders.jsonl", lines(&[order(9, "a", 5)]));
    let id = nodes.0[1].run("correct --day 2025-01-09 orders.jsonl", &[])["id"].clone();
    nodes.0[1].run("checkpoint", &[]);
    nodes.0[1].run("undo", &[id.as_str().unwrap()]);
    assert_eq!(nodes.0[0].run("status --verify", &[])["faults"], json!([]));

    nodes.0.iter_mut().for_each(|node| node.kill());
    nodes.0[2].start(&[]).must();
    assert_eq!(nodes.0[2].rows(ORDERS_AND_CENTS), totals);
    assert_eq!(nodes.0[2].rows("select count(*), sum(cents) from orders"), totals);
}

#[test]
fn an_endpoint_without_tls_must_be_allowed() {
    let Some(s3) = s3_server() else { return };
    let server = Trueup::new(shop::PIPELINE);
    let mut run = server.command(&["run", "pipeline.toml", "--data", "s3://ads/store", "--listen", "127.0.0.1:0"]);
    let output = run.envs(s3.environment()).env_remove("AWS_ALLOW_HTTP").output().must();
    assert_mentions(&String::from_utf8_lossy(&output.stderr), &["AWS_ALLOW_HTTP=true"]);
}

#[test]
fn verify_names_every_damaged_or_missing_file() {
    let server = Trueup::serve(shop::PIPELINE, &[]);
    server.post("orders", &[order(10, "a", 1), order(11, "a", 2)]);
    server.run("checkpoint", &[]);
    server.post("orders", &[order(12, "a", 3)]);
    assert_mentions(&server.cli(&["status", "--verify"]).must(), &["whole"]);

    let (files, record) = (
        server.stored_parquet(),
        server.stored_files().into_iter().rfind(|file| file.starts_with(server.data().join("log"))),
    );
    let harmed = [&files[0], files.last().unwrap(), &record.unwrap()];
    std::fs::remove_file(harmed[0]).must();
    harmed[1..].iter().for_each(|file| flip_a_byte(file, |length| length / 2));
    let outcome = server.attempt(&["status", "--verify"]).must();
    assert!(!outcome.success);
    assert_mentions(&outcome.stderr, &harmed.map(|file| file.file_name().unwrap().to_str().unwrap()));
}
