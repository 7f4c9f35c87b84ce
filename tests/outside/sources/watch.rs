use std::io::Write;

use serde_json::json;

use super::{expect_orders, expect_state, orders, shop_with};
use crate::shop::at;
use crate::support::{Must, Trueup, eventually, s3_server};

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).and_then(|()| encoder.finish()).must()
}

#[test]
fn files_are_loaded_once_they_are_whole() {
    let mut server = Trueup::serve(&shop_with("watch = { path = 'in', every = '50ms', quiet = '1s' }"), &[]);
    expect_state(&server, "retrying", &["cannot read in"]);

    // Its writer has stalled within a number. It is older than the others, which are loaded while it waits.
    let cells = format!("ts,cents\n{},1", at(1, "12:00"));
    server.write("in/a.csv", &cells);
    server.write("in/b.jsonl.tmp", orders(900..=909));
    server.write("in/_temporary/b.jsonl", orders(900..=909));
    server.write("in/visit=w/b.jsonl", orders(1..=5));
    server.write("in/c.jsonl.gz", &gzip(&orders(6..=9))[..40]);
    eventually("the whole file", || server.count("orders") > 0);
    server.write("in/a.csv", cells + "0\n");
    expect_state(&server, "retrying", &["c.jsonl.gz"]);
    server.write("in/c.jsonl.gz", gzip(&orders(6..=9)));
    expect_orders(&server, 10);

    server.restart().must();
    server.write("in/visit=w/b.jsonl", orders(1..=5) + &orders(11..=12));
    server.write("in/copy.jsonl", orders(6..=9));
    expect_orders(&server, 12);
    eventually("nothing to wait", || server.rows("select state, lag from system.sources") == json!([["running", 0]]));
    expect_orders(&server, 12);
}

#[test]
fn objects_are_loaded_as_they_appear() {
    let Some(s3) = s3_server() else { return };
    s3.put("exports/orders/1.jsonl", orders(1..=5).as_bytes()).must();
    s3.put("exports/orders/_SUCCESS", b"not data").must();
    s3.put("exports/orders-old/1.jsonl", orders(900..=905).as_bytes()).must();
    let mut server = Trueup::new(&shop_with("watch = { path = 's3://exports/orders', every = '100ms' }"));
    s3.environment().iter().for_each(|(name, value)| server.set_env(name, value));
    server.start(&[]).must();
    expect_orders(&server, 5);

    server.restart().must();
    s3.put("exports/orders/visit=w/2.csv.gz", &gzip(&format!("ts,cents\n{},6", at(1, "12:00")))).must();
    expect_orders(&server, 6);
    assert_eq!(server.value("select visit from orders where cents = 6"), "w");
    assert_eq!(server.count("system.rejected"), 0);

    // What one store has loaded is new to the next, though they share a cache.
    for store in ["s3://exports/first", "s3://exports/second"] {
        server.set_data(store.as_ref());
        server.start(&["--cache", "shared"]).must();
        expect_orders(&server, 6);
    }
}
