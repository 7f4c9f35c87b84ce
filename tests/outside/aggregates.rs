//! `min`, `max` and `count(distinct …)` in rollups. The property tests hold them to the model too.

use chrono::{TimeDelta, Utc};
use serde_json::{Value as Json, json};

use crate::feeds::Sum;
use crate::shop::{PIPELINE, at, order, visit};
use crate::support::{Must, TWO_PROCESSES, Trueup, lines};

const BASKETS: &str = r#"
[rollup.baskets]
sql = """
select shop, cast(event_time as date) as day, min(cents) as least, max(cents) as most,
       count(distinct visit) filter (where stream = 'orders') as buyers
from trip_events
group by all
"""
"#;
const ALL: &str = "select shop, least, most, buyers from baskets order by shop, day";

fn shops(more: &str) -> Trueup {
    Trueup::serve(&format!("{PIPELINE}{BASKETS}{more}"), TWO_PROCESSES)
}

fn change_of<'a>(job: &'a Json, rollup: &str) -> &'a Json {
    job["changes"][0]["rollups"].as_array().unwrap().iter().find(|change| change["rollup"] == rollup).unwrap()
}

#[test]
fn a_correction_takes_extremes_away_and_its_preview_says_so() {
    let server = shops("");
    server.post("visits", &[visit(10, "a", 1), visit(10, "b", 1), visit(10, "c", 2)]);
    server.post(
        "orders",
        &[order(10, "a", 5), order(10, "a", 9), order(10, "b", 70), order(10, "c", 8), order(11, "a", 6)],
    );
    let before = json!([[1, 5, 70, 2], [1, 6, 6, 1], [2, 8, 8, 1]]);
    assert_eq!(server.rows(ALL), before);
    assert_eq!(server.rows("select most from baskets where shop in (2, 3)"), json!([[8]]));
    let report = json!({ "model": "baskets", "dimensions": ["shop"], "metrics": ["least", "most"] });
    assert_eq!(server.client().report(&report).must()["rows"], json!([[1, 5, 70], [2, 8, 8]]));

    server.write("orders.jsonl", lines(&[order(10, "a", 9), order(10, "c", 8)]));
    let preview = server.run("correct --force --day 2025-01-10 orders.jsonl --preview", &[]);
    let change = change_of(&preview, "baskets");
    // The buyer who came on two days counts once in a total.
    assert_eq!((&change["before"], &change["after"]), (&json!(["5", "70", "3"]), &json!(["6", "9", "2"])));
    assert_eq!(change["movers"], json!([{ "value": "1", "before": ["5", "70", "2"], "after": ["6", "9", "1"] }]));
    assert_eq!(server.rows(ALL), before);

    let job = server.run("correct --force --day 2025-01-10 orders.jsonl", &[]);
    assert_eq!(server.rows(ALL), json!([[1, 9, 9, 1], [1, 6, 6, 1], [2, 8, 8, 1]]));
    server.run("undo", &[job["id"].as_str().unwrap()]);
    assert_eq!(server.rows(ALL), before);
}

#[test]
fn values_expire_with_their_groups_and_come_back_from_parquet() {
    let mut server = shops("");
    let order = |age, cents: i64| json!({ "ts": Utc::now() - TimeDelta::days(age), "visit": "a", "cents": cents });
    server.post("orders", &[order(40, 1), order(2, 3), order(2, 4)]);
    server.run("checkpoint", &[]);
    server.kill();
    std::fs::remove_dir_all(server.cache()).must();
    server.write("pipeline.toml", format!("{PIPELINE}{BASKETS}retention = '10d'\n[feed.baskets]"));
    server.start(&["--force"]).must();
    assert_eq!(server.rows(ALL), json!([[null, 3, 4, 1]]));
    let mut sum = Sum::default();
    sum.check(server.client(), "baskets");
    server.post("orders", &[order(40, 100), order(2, 2)]);
    server.run("checkpoint", &[]);
    assert_eq!(server.rows(ALL), json!([[null, 2, 4, 1]]));
    sum.check(server.client(), "baskets");
}

/// With the least memory, neither the rows nor the distinct values fit in one pass.
#[test]
fn what_does_not_fit_in_memory_is_counted_in_several_passes() {
    const ORDERS: u64 = 400_000;
    let more = r#"
        [dimension.tills]
        key = "visit"
        columns = { visit = "text", town = "int" }
        [rollup.towns]
        sql = "select town, count(distinct cents) as prices from orders left join tills using (visit) group by all"
        [rollup.prices]
        sql = "select town, cents / 4 > 0 as high, cents % 100000 as price, count(*) as n from orders left join tills using (visit) group by all"
    "#;
    let server = Trueup::serve(&format!("{PIPELINE}{more}"), &["--memory", "256MiB"]);
    let time = at(10, "12:00");
    let line = |n: u64| format!("{{\"ts\":\"{time}\",\"visit\":\"v{}\",\"cents\":{}}}\n", n % 7, n % (ORDERS - 1000));
    server.write("orders.jsonl", (0..ORDERS).map(line).collect::<String>());
    server.run("load orders.jsonl", &[]);
    assert_eq!(server.rows("select * from towns"), json!([[null, ORDERS - 1000]]));
    assert_eq!(
        server.rows("select count(*), count(distinct price), sum(n) from prices"),
        json!([[100_004, 100_000, ORDERS]])
    );
}

#[test]
fn a_feed_follows_an_epoch_that_touches_many_groups() {
    let (server, mut sum) = (shops("[feed.baskets]"), Sum::default());
    let each = |event: fn(&str, i64) -> Json| Vec::from_iter((0..1500).map(|n| event(&format!("v{n}"), n)));
    server.post("orders", &each(|name, n| order(10, name, n)));
    server.post("visits", &each(|name, n| visit(10, name, n / 2)));
    server.post("orders", &each(|name, n| order(10, name, -n)));
    sum.check(server.client(), "baskets");
    assert_eq!(server.rows("select least, most, buyers from baskets where shop = 7"), json!([[-15, 15, 2]]));
}
