//! Rollups that have outlived their rows.

use std::sync::LazyLock;

use chrono::{NaiveDate, TimeDelta, Utc};
use serde_json::{Value as Json, json};

use super::{apply, edited, refused};
use crate::shop::{PIPELINE, TAKINGS};
use crate::support::{Must, Trueup, assert_mentions, lines};

fn row(age: i64, visit: &str, shop: i64, rank: i64) -> Json {
    // Midnight may pass during the test.
    static TODAY: LazyLock<NaiveDate> = LazyLock::new(|| Utc::now().date_naive());
    let time = (*TODAY - TimeDelta::days(age)).and_hms_opt(10, 0, 0).unwrap().and_utc();
    json!({ "ts": time, "visit": visit, "shop": shop, "cents": age, "rank": rank })
}

#[test]
fn old_figures_are_kept_unless_their_meaning_changes() {
    let mut server = Trueup::serve(PIPELINE, &[]);
    server.post("visits", &[row(100, "old", 1, 0), row(5, "tied", 2, 9), row(5, "tied", 3, 0)]);
    server.post("orders", &[row(100, "old", 0, 0), row(5, "tied", 0, 0)]);
    let expiring = PIPELINE.replace("time = \"ts\"", "time = \"ts\"\nretention = \"10d\"");
    assert_mentions(&refused(&server, &expiring, &[]), &["orders", "expire", "--force"]);
    apply(&server, &expiring, &["--force"]);
    server.run("checkpoint", &[]);
    assert_eq!((server.count("orders"), server.rows(TAKINGS)), (1, json!([[1, 100], [2, 5]])));

    // Last, the new column breaks no tie that matters. Before `shop`, it does.
    apply(&server, &edited(&expiring, "shop = \"int\"", "shop = \"int\", rank = 'int'"), &[]);
    assert_eq!(server.rows(TAKINGS), json!([[1, 100], [2, 5]]));
    let ranked = edited(&expiring, "shop = \"int\"", "rank = 'int', shop = \"int\"");
    apply(&server, &ranked, &[]);
    assert_eq!(server.rows(TAKINGS), json!([[1, 100], [3, 5]]));
    server.kill();
    std::fs::remove_dir_all(server.cache()).must();
    server.restart().must();
    let visit = row(5, "tied", 4, 0);
    server.write("visits.jsonl", lines(std::slice::from_ref(&visit)));
    server.run("correct visits.jsonl --day", &[&visit["ts"].as_str().unwrap()[..10]]);
    assert_eq!(server.rows(TAKINGS), json!([[1, 100], [4, 5]]));

    let retyped = edited(&ranked, "shop = \"int\"", "shop = 'text'");
    assert_mentions(&refused(&server, &retyped, &[]), &["shop_daily", "are lost", "--force"]);
    apply(&server, &retyped, &["--force"]);
    assert_eq!(server.rows(TAKINGS), json!([["4", 5]]));
}
