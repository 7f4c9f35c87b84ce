//! Stores that earlier versions wrote open whole. Those in `tests/stores` are never written again.

use std::path::Path;

use serde_json::json;
use trueup_harness::launcher::files_under;

use crate::support::{Must, Trueup};

/// It has a checkpoint, a repeat, a dimension, an active correction, and a row that is only in the log.
#[test]
fn a_store_of_format_1_opens_and_its_correction_can_be_undone() {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stores/format-1");
    let mut server = Trueup::new(&std::fs::read_to_string(fixture.join("pipeline.toml")).must());
    for file in files_under(&fixture.join("store")) {
        let name = file.strip_prefix(fixture.join("store")).must().display();
        server.write(&format!("data/{name}"), std::fs::read(&file).must());
    }
    server.start(&[]).must();
    let takings = "select name, cast(amount as text), cast(largest as text) from takings order by name";
    assert_eq!(server.rows(takings), json!([["Hats", "11.10", "10.00"], ["Lamps", "5.00", "5.00"]]));
    assert_eq!(server.count("visits"), 2);

    server.run("undo", &[server.value("select id from system.corrections").as_str().unwrap()]);
    assert_eq!(server.rows(takings), json!([["Hats", "11.10", "10.00"], ["Lamps", "2.20", "2.20"]]));
    assert_eq!(server.run("status --verify", &[])["faults"], json!([]));
}
