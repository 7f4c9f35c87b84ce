//! Rollups, queries, feeds and tenants under the current attributes.

use serde_json::{Value as Json, json};
use trueup_harness::launcher::free_port;

use super::{SHOPS, TAKINGS, load, pipeline, trade};
use crate::feeds::Sum;
use crate::postgres::{has_psql, psql};
use crate::shop::order;
use crate::support::{Must, TWO_PROCESSES, Trueup, assert_mentions, eventually, failure, lines, s3_server};

#[test]
fn all_history_follows_at_once_and_unknown_keys_count() {
    let mut server = Trueup::serve(&pipeline("[feed.town_daily]"), TWO_PROCESSES);
    let mut sum = Sum::default();
    trade(&server);
    assert_eq!(server.rows(TAKINGS), json!([[null, 321]]));
    sum.check(server.client(), "town_daily");
    for (flags, rows, takings, in_ulm) in [
        ("", "1,Ulm\n2,Ulm", json!([["Ulm", 21], [null, 300]]), json!([[21, 2]])),
        ("--upsert", "2,Kiel\n3,Ulm", json!([["Kiel", 20], ["Ulm", 301]]), json!([[1, 1], [300, 1]])),
        ("--delete", "1,", json!([["Kiel", 20], ["Ulm", 300], [null, 1]]), json!([[300, 1]])),
    ] {
        load(&server, flags, rows);
        for _ in 0..2 {
            assert_eq!(server.rows(TAKINGS), takings);
            assert_eq!(server.rows("select cents, visits from town_daily where town = 'Ulm' order by day"), in_ulm);
            sum.check(server.client(), "town_daily");
            server.restart().must();
        }
    }

    server.write("orders.jsonl", lines(&[order(11, "c", 7)]));
    let preview = server.run("correct --force --day 2025-01-11 orders.jsonl --preview", &[]);
    let change = &preview["changes"][0]["rollups"][1];
    assert_eq!(change["movers"], json!([{ "value": "Ulm", "before": ["300", "1"], "after": ["7", "1"] }]));
    assert_eq!(change["after"], json!(["28", "3"]));
}

#[test]
fn a_replica_has_each_epochs_attributes() {
    let leader = Trueup::serve(&pipeline("delete_missing = true"), &[]);
    trade(&leader);
    load(&leader, "", "1,Ulm");
    let mut replica = Trueup::new(&pipeline(""));
    replica.set_data(leader.data());
    replica.start(&["--replica"]).must();
    for (flags, rows) in [("--upsert", "2,Kiel"), ("", "2,Bonn\n3,Jena"), ("--delete", "3,")] {
        let epoch = load(&leader, flags, rows)["epoch"].as_u64().unwrap();
        leader.run("checkpoint", &[]);
        eventually("the replica to catch up", || replica.client().sql("select 1").must().epoch >= epoch);
        assert_eq!((replica.rows(SHOPS), replica.rows(TAKINGS)), (leader.rows(SHOPS), leader.rows(TAKINGS)));
    }
    assert_mentions(&replica.refusal("load", &[leader.path("shops.csv").to_str().unwrap()]), &["replica"]);
}

#[test]
fn apply_adds_a_dimension_and_its_rollup_and_keeps_the_feed_through_a_new_column() {
    let (mut server, mut sum) = (Trueup::serve(crate::shop::PIPELINE, &[]), Sum::default());
    trade(&server);
    let with_feed = pipeline("[feed.town_daily]");
    server.write("pipeline.toml", &with_feed);
    server.run("apply pipeline.toml", &[]);
    load(&server, "", "1,Ulm\n2,Kiel");
    sum.check(server.client(), "town_daily");

    server.write("pipeline.toml", with_feed.replace("town = \"text\"", "size = 'int', town = 'text'"));
    assert_eq!(server.run("apply pipeline.toml", &[])["rows_to_read"], 0);
    server.write("more.csv", "shop,town,size\n3,Ulm,9");
    server.run("load --upsert shops=more.csv", &[]);
    server.restart().must();
    assert_eq!(server.rows(SHOPS), json!([[1, null, "Ulm"], [2, null, "Kiel"], [3, 9, "Ulm"]]));
    assert_eq!(server.rows(TAKINGS), json!([["Kiel", 20], ["Ulm", 301]]));
    sum.check(server.client(), "town_daily");

    server.write("pipeline.toml", crate::shop::PIPELINE);
    assert_mentions(&server.refusal("apply pipeline.toml", &[]), &["dimension shops", "rows are lost"]);
    server.run("apply pipeline.toml --force", &[]);
    eventually("the dimension's files to go", || {
        server.run("checkpoint", &[]);
        server.stored_parquet().iter().all(|file| !file.starts_with(server.data().join("dimensions")))
    });
}

#[test]
fn apply_and_dimensions_work_on_a_store_on_s3() {
    let Some(s3) = s3_server() else { return };
    s3.put("shop/other", b"x").must();
    let mut server = Trueup::new(crate::shop::PIPELINE);
    server.set_data("s3://shop/store".as_ref());
    s3.environment().iter().for_each(|(name, value)| server.set_env(name, value));
    server.start(&["--cache", "cache"]).must();
    trade(&server);
    server.write("pipeline.toml", pipeline("").replace("cents = \"int\"", "coupon = 'text', cents = 'int'"));
    server.run("apply pipeline.toml", &[]);
    load(&server, "", "1,Ulm\n2,Kiel\n3,Kiel");
    load(&server, "--upsert", "2,Ulm");
    assert_eq!(server.rows(TAKINGS), json!([["Kiel", 300], ["Ulm", 21]]));

    server.start(&["--cache", "empty"]).must();
    assert_eq!(server.rows(TAKINGS), json!([["Kiel", 300], ["Ulm", 21]]));
    assert_eq!(server.count("orders where coupon is null"), 3);
}

#[test]
fn a_query_that_joins_by_the_key_looks_rows_up() {
    let server = Trueup::serve(&pipeline(""), &[]);
    trade(&server);
    load(&server, "", "1,Ulm\n2,Kiel\n4,Bonn");
    for (join, rows, scans) in [
        ("left join shops s on s.shop = d.shop", json!([[1, "Ulm"], [20, "Kiel"], [300, null]]), false),
        ("left join shops using (shop) where shop = 3", json!([[300, null]]), false),
        (
            "left join shops using (shop) left join (values ('Ulm')) v(town) using (town) where town < 'L' and shop > 0",
            json!([[20, "Kiel"]]),
            false,
        ),
        ("join shops s on d.shop + 1 = s.shop and town < 'C'", json!([[300, "Bonn"]]), false),
        ("join shops s on d.shop = s.shop", json!([[1, "Ulm"], [20, "Kiel"]]), false),
        ("left join shops s on d.shop = s.shop and town = 'Ulm'", json!([[1, "Ulm"], [20, null], [300, null]]), true),
        ("right join shops s using (shop)", json!([[1, "Ulm"], [20, "Kiel"], [null, "Bonn"]]), true),
    ] {
        let query = format!("select cents, town from shop_daily d {join} order by cents");
        assert_eq!(server.rows(&query), rows, "{join}");
        assert_eq!(server.rows(&format!("explain {query}")).to_string().contains("TableScan: shops"), scans, "{join}");
    }
}

#[test]
fn a_tenant_may_be_an_attribute() {
    let server = Trueup::serve(&pipeline(""), &[]);
    trade(&server);
    load(&server, "", "1,Ulm\n2,Kiel\n3,Ulm");
    let client = server.client();
    let token = |name: &str, column: &str, value: &str| json!({ "name": name, "roles": ["read"], "tenant": { "column": column, "value": value } });
    let tokens = [json!({ "name": "boss", "roles": ["admin"] }), token("ulm", "town", "Ulm"), token("a", "visit", "a")];
    let made: Json = client.call(client.post("/v1/tokens").json(&json!({ "tokens": tokens }))).must();
    let ask = |token: usize, sql: &str| {
        let request = client.post("/v1/sql").bearer_auth(made["tokens"][token]["secret"].as_str().unwrap());
        client.call::<Json>(request.json(&json!({ "sql": sql }))).map(|answer| answer["rows"].clone())
    };
    assert_eq!(ask(1, TAKINGS).must(), json!([["Ulm", 301]]));
    assert_eq!(ask(1, SHOPS).must(), json!([[1, "Ulm"], [3, "Ulm"]]));
    assert_eq!(ask(1, "select count(*) from shops where shop = 2").must(), json!([[0]]));
    let joined = "select s.shop, town from (values (1), (2)) as v(n) left join shops s on s.shop = n order by n";
    assert_eq!(ask(1, joined).must(), json!([[1, "Ulm"], [null, null]]));
    assert_mentions(&failure(ask(2, "select * from visits left join shops using (shop)")).1, &["unknown table"]);
}

#[test]
fn an_attribute_on_which_an_expression_fails_stops_only_that_rollups_reads() {
    let more = r#"
        [rollup.codes]
        sql = "select cast(town as int) as code, count(*) as n from visits left join shops using (shop) group by all"
        [feed.codes]
    "#;
    let (server, mut sum) = (Trueup::serve(&pipeline(more), &[]), Sum::default());
    trade(&server);
    sum.check(server.client(), "codes");
    load(&server, "", "1,Ulm\n2,7");
    assert_mentions(&failure(server.client().sql("select * from codes")).1, &["`codes`", "Ulm", "attribute"]);
    load(&server, "", "1,7");
    assert_eq!(server.rows("select * from codes order by 1"), json!([[7, 2], [null, 1]]));
    sum.check(server.client(), "codes");
}

#[test]
fn postgres_clients_find_a_dimension() {
    if !has_psql() {
        return;
    }
    let address = format!("127.0.0.1:{}", free_port().must());
    let server = Trueup::serve(&pipeline(""), &["--postgres", &address]);
    load(&server, "", "1,Ulm");
    let shown = psql(&format!("postgres://analyst@{address}/trueup"), "", &[r"\d shops", SHOPS]).must();
    assert_eq!(shown, "shop|bigint|||\ntown|text|||\n1|Ulm\n");
}
