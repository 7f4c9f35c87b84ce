use serde_json::json;

use super::{Nodes, rows};
use crate::shop::{PIPELINE, TAKINGS, at, order, visit};
use crate::support::{Must, Trueup, assert_mentions, eventually, patiently};

const BY_COUPON: &str = "\n[rollup.by_coupon]\nsql = 'select coupon, sum(cents) as cents from orders group by all'\n";

#[test]
fn a_pipeline_changes_on_every_node_and_replica() {
    let mut nodes = Nodes::new(2);
    nodes.start(2);
    let mut replica = Trueup::new(PIPELINE);
    replica.set_data(nodes.0[0].data());
    replica.start(&["--replica", "--cache", "cache"]).must();
    let member = &nodes.0[1];
    member.post("visits", &Vec::from_iter((0..50).map(|n| visit(10, &format!("v{n}"), 1))));
    let with_coupon = |n| json!({ "ts": at(10, "12:00"), "visit": format!("v{n}"), "cents": 1, "coupon": "c" });
    member.post("orders", &Vec::from_iter((0..50).map(with_coupon)));

    let wider = PIPELINE.replace("cents = \"int\"", "cents = 'int', coupon = 'text'") + BY_COUPON;
    for pipeline in [wider.clone(), wider + "[feed.by_coupon]"] {
        [member, &replica].iter().for_each(|server| server.write("next.toml", &pipeline));
        member.run("apply next.toml", &[]);
    }
    member.post("orders", &[order(10, "v1", 7)]);
    let check = |server: &Trueup| {
        assert_eq!(rows(server, "select * from by_coupon order by 1"), json!([["c", 50], [null, 7]]));
        assert_eq!(rows(server, TAKINGS), json!([[1, 57]]));
    };
    check(member);
    let epoch = member.client().sql("select 1").must().epoch;
    eventually("the replica to catch up", || patiently(|| replica.client().sql("select 1")).epoch >= epoch);
    check(&replica);
    assert_mentions(&replica.refusal("apply next.toml", &[]), &["replica"]);

    nodes.start(2);
    check(&nodes.0[1]);
}
