use serde_json::json;

use crate::support::{Must, Trueup, assert_mentions, lines};

const PIPELINE: &str = r#"
[stream.carts]
time = "ts"
unnest = "items"

[stream.carts.columns]
ts = "timestamp"
place = { type = "int", from = "items.#" }
added = { type = "timestamp", from = "items.added" }

[stream.orders]
time = "ts"
columns = { ts = { type = "timestamp" }, cents = "int", shop = "text" }

[rollup.takings]
sql = "select shop, sum(cents) as cents from orders group by all"
"#;

fn mend(server: &mut Trueup, wrong: &str, right: &str) {
    server.write("pipeline.toml", PIPELINE.replace(wrong, right));
    server.restart().must();
}

#[test]
fn rows_that_can_now_be_read_are_admitted_once() {
    let mut server = Trueup::serve(PIPELINE, &[]);
    let order = |cents| json!({ "ts": "01/02/2025", "cents": cents });
    server.write("in/shop=a/orders.jsonl", lines(&[order(json!(1)), order(json!("many"))]));
    server.write("in/shop=b/orders.csv", "cents,ts\n10,01/02/2025\n");
    server.refusal("load in", &[]);
    server.run("checkpoint", &[]);
    assert_eq!(server.client().post_lines("orders", lines(&[order(json!(100))])).must().rejected, 1);
    assert_eq!(server.run("replay --rejected", &[])["remaining"], 4);

    mend(&mut server, "{ type = \"timestamp\" }", "{ type = \"timestamp\", format = \"%d/%m/%Y\" }");
    let outcome = server.attempt(&["replay", "--rejected"]).must();
    assert_mentions(&outcome.stderr, &["many", "--header"]);
    assert_eq!(server.run("replay --rejected --stream orders --header cents,ts", &[])["admitted"], 1);
    for _ in 0..2 {
        assert_eq!(server.run("replay --rejected --stream orders --header cents,ts", &[])["admitted"], 0);
        assert_eq!(server.rows("select * from takings order by 2"), json!([["a", 1], ["b", 10], [null, 100]]));
        assert_eq!(server.rows("select origin from system.rejected"), json!([["in/shop=a/orders.jsonl:2"]]));
        assert_eq!(server.value("select sum(rejected) from system.streams"), 1);
        server.restart().must();
        server.run("checkpoint", &[]);
    }
}

#[test]
fn of_an_unnested_record_only_the_rejected_rows_are_admitted() {
    let mut server = Trueup::serve(PIPELINE, &[]);
    let items = ["2025-02-01", "01/02/2025", "02/02/2025", "never"].map(|added| json!({ "added": added }));
    let receipt = server.client().post_lines("carts", lines(&[json!({ "ts": "2025-02-01", "items": items })])).must();
    assert_eq!((receipt.accepted, receipt.rejected), (1, 3));

    mend(&mut server, "\"items.added\"", "\"items.added\", format = \"%d/%m/%Y\"");
    assert_eq!(server.run("replay --rejected", &[])["admitted"], 2);
    assert_eq!(server.rows("select place from carts order by 1"), json!([[1], [2], [3]]));
    assert_eq!(server.value("select origin from system.rejected"), "request:1#4");
}
