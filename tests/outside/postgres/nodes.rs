//! The Postgres port of a node that does not lead.

use serde_json::json;
use trueup_harness::launcher::free_port;

use super::{PIPELINE, has_psql, psql};
use crate::support::{Must, Trueup, eventually, patiently};

#[test]
fn a_node_passes_clients_on_to_its_leader_or_says_why_not() {
    if !has_psql() {
        return;
    }
    let address = || format!("127.0.0.1:{}", free_port().must());
    let (hosts, ports) = ([address(), address()].join(","), [address(), address()]);
    let mut nodes = [Trueup::new(PIPELINE), Trueup::new(PIPELINE)];
    let data = nodes[0].data().to_owned();
    let mut launch = |index: usize| {
        let flags = format!("--hosts {hosts} --index {index} --workers 1 --cache cache --postgres {}", ports[index]);
        nodes[index].set_data(&data);
        nodes[index].set_env("TRUEUP_CLUSTER_SECRET", "not a secret, but long enough");
        nodes[index].launch(free_port().must(), &Vec::from_iter(flags.split(' '))).must();
    };
    let ask = || psql(&format!("postgres://analyst@{}/trueup", ports[1]), "", &["select sum(cents) from shop_daily"]);
    launch(1);
    eventually("the node to say that its leader is away", || ask().is_err_and(|why| why.contains("node 0")));
    launch(0);
    patiently(|| nodes[1].client().get("/health"));
    nodes[0].post("sales", &[json!({ "ts": "2025-01-01T00:00:00Z", "shop": 1, "cents": 5 })]);
    assert_eq!(ask().must(), "5\n");
}
