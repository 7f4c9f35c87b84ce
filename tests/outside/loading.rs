//! `trueup load` and `POST /v1/streams/NAME`: every good row once, and every bad one accounted for.

use std::fs;
use std::process::Stdio;

use serde_json::json;
use trueup_harness::launcher::Receipt;

use crate::shop::{self, ORDERS_AND_CENTS, TAKINGS, at, many_orders, order, visit};
use crate::support::{Must, TWO_PROCESSES, Trueup, assert_mentions, eventually, failure, lines};

const CENTS: &str = "select cents from orders order by 1";

fn shop() -> Trueup {
    Trueup::serve(shop::PIPELINE, &[])
}

#[test]
fn an_order_before_its_visit_is_unmatched_and_then_moves_to_the_shop() {
    let server = Trueup::serve(shop::PIPELINE, TWO_PROCESSES);
    let first = server.post("orders", &[order(10, "a", 500)]);
    assert_eq!(server.rows(TAKINGS), json!([[null, 500]]));
    let second = server.post("visits", &[visit(10, "a", 7)]);
    let answer = server.client().sql(TAKINGS).must();
    assert_eq!(answer.rows, [[7, 500]]);
    assert!(first.epoch < second.epoch && second.epoch <= answer.epoch);
}

#[test]
fn a_folder_is_read_by_stems_and_folder_names_in_every_format() {
    let (server, noon) = (shop(), at(10, "12:00"));
    server.write("logs/visits.jsonl", lines(&[visit(10, "a", 7)]));
    server.write("logs/orders/one.csv", format!("cents,visit,ts\r\n1,a,{noon}\r\n2,\"a\",{noon}\r\n"));
    server.write("logs/orders/deep/two.tsv", format!("ts\tvisit\tcents\n{noon}\ta\t4\n"));
    server.write("logs/orders/empty.jsonl", "");
    server.write("logs/orders/_SUCCESS", "not data");
    server.write("logs/orders/.one.csv.crc", "not data");
    let select = format!("select cast('{noon}' as timestamptz) as ts, 'a' as visit, 8 as cents");
    server.cli(&["query", "--format", "parquet", "--output", "logs/orders/three.parquet", &select]).must();

    assert_eq!(server.run("load logs", &[])["accepted"], 5);
    assert_eq!(server.rows(TAKINGS), json!([[7, 15]]));
}

#[test]
fn an_empty_csv_cell_is_null_and_a_quoted_one_is_empty_text() {
    let (server, noon) = (shop(), at(10, "12:00"));
    let body = format!("ts,visit,cents\n{noon},,1\n{noon},\"\",2\n{noon},\"x,\"\"y\"\"\nz\",\n");
    let client = server.client();
    client.send(client.post("/v1/streams/orders").header("Content-Type", "text/csv").body(body)).must();
    let query = "select visit, cents from orders order by 2 nulls last";
    assert_eq!(server.rows(query), json!([[null, 1], ["", 2], ["x,\"y\"\nz", null]]));
    let csv = server.cli(&["query", "--format", "csv", query]).must();
    assert_eq!(csv, "visit,cents\n,1\n\"\",2\n\"x,\"\"y\"\"\nz\",\n");
}

#[test]
fn a_time_may_be_text_or_a_number_of_any_unit() {
    let (server, seconds) = (shop(), 1_736_506_800_i64);
    let numbers = [1, 1_000, 1_000_000, 1_000_000_000].map(|unit| json!(seconds * unit));
    let texts = ["2025-01-10T11:00:00Z", "2025-01-10T12:00:00+01:00", "2025-01-10T12:00:00"].map(|text| json!(text));
    server.post("orders", &numbers.iter().chain(&texts).map(|ts| json!({ "ts": ts })).collect::<Vec<_>>());
    assert_eq!(server.count("orders where ts = '2025-01-10T11:00:00Z'"), 7);
}

#[test]
fn nested_records_are_unnested_computed_and_filtered() {
    let pipeline = r#"
        [stream.slots]
        time = "ts"
        id = ["page", "place"]
        unnest = "ads"
        where = "os <> 'crawler'"
        [stream.slots.columns]
        ts = { type = "timestamp", format = "%d/%m/%Y %H:%M" }
        page = "text"
        os = { type = "text", from = "device.os" }
        place = { type = "int", from = "ads.#" }
        bid = { type = "int", from = "ads.bid" }
        doubled = { type = "int", sql = "bid * 2" }
    "#;
    let server = Trueup::serve(pipeline, &[]);
    let page = |page, os| json!({ "ts": "10/01/2025 12:00", "page": page, "device": { "os": os }, "ads": [{ "bid": 3 }, { "bid": 5 }], "extra": 1 });
    server.write("slots.jsonl", lines(&[page("p", "ios"), page("q", "crawler")]));
    let summary = server.run("load slots.jsonl", &[]);
    assert_eq!([&summary["accepted"], &summary["filtered"]], [2, 2]);
    assert_eq!(
        server.rows("select page, os, doubled from slots order by place"),
        json!([["p", "ios", 6], ["p", "ios", 10]])
    );
    assert_eq!(server.client().sql("select * from slots").must().columns.len(), 6);
}

#[test]
fn bad_rows_are_kept_with_their_reasons_and_cost_their_neighbours_nothing() {
    let mut server = shop();
    let bad = [
        r#"{"visit":"no time","shop":1}"#,
        r#"{"ts":"2025-01-10T10:00:00Z","shop":1}"#,
        r#"{"ts":"2025-01-10T10:00:00Z","visit":"x","shop":1.5}"#,
        r#"{"ts":"2025-01-10T10:00:00Z","visit":"y","shop":9223372036854775808}"#,
        r#"{"ts":"2025-01-10T10:00:00Z","visit":"#,
    ];
    let file: String = bad.iter().zip(1..).map(|(bad, shop)| format!("{bad}\n{}\n", visit(10, bad, shop))).collect();
    server.write("visits.jsonl", file);
    assert_mentions(&server.refusal("load visits.jsonl", &[]), &["5", "rejected", "system.rejected"]);

    server.run("checkpoint", &[]);
    server.restart().must();
    assert_eq!(server.rows("select count(*), sum(shop) from visits"), json!([[5, 15]]));
    let rejected = server.rows("select cast(bytes as text) from system.rejected order by origin");
    assert_eq!(rejected, json!(bad.map(|line| [line])));
    assert_eq!(server.count("system.rejected where origin like '%visits.jsonl%'"), 5);
    assert_eq!(server.count("system.rejected where reason like '%shop%'"), 2);
}

#[test]
fn a_post_with_bad_rows_succeeds_and_counts_them() {
    let server = shop();
    let receipt =
        server.client().post_lines("orders", format!("[1]\n{}\n{{\"ts\":\"soon\"}}", order(10, "a", 1))).must();
    assert_eq!((receipt.accepted, receipt.rejected), (1, 2));
    assert_eq!(failure(server.client().post_lines("returns", "{}")).0, 404);
}

#[test]
fn a_file_is_known_by_its_content() {
    let mut server = shop();
    let file = lines(&[order(10, "a", 1), order(10, "a", 1)]);
    server.write("orders.jsonl", &file);
    server.run("load orders.jsonl", &[]);
    server.run("checkpoint", &[]);
    server.restart().must();

    server.write("renamed.txt", &file);
    let again = server.run("load orders=renamed.txt", &[]);
    assert_eq!([&again["accepted"], &again["skipped"]], [0, 2]);

    server.write("orders.jsonl", file + &lines(&[order(10, "a", 2)]));
    assert_eq!(server.run("load orders.jsonl", &[])["accepted"], 1);

    server.write("orders.jsonl", lines(&[order(10, "a", 3)]));
    assert_eq!(server.run("load orders.jsonl", &[])["accepted"], 1);
    assert_eq!(server.rows(CENTS), json!([[1], [1], [2], [3]]));
}

#[test]
fn a_half_written_last_line_is_taken_once_it_is_whole() {
    let server = shop();
    let whole = lines(&[order(10, "a", 1), order(10, "a", 2222), order(10, "a", 3333)]);
    // Cut inside a number, and then where only the line's end is missing.
    let cuts = [whole.find("2222").unwrap() + 2, whole.len() - 1, whole.len()];
    for (cut, cents) in cuts.into_iter().zip([json!([[1]]), json!([[1], [2222], [3333]]), json!([[1], [2222], [3333]])])
    {
        server.write("orders.jsonl", &whole[..cut]);
        server.attempt(&["load", "orders.jsonl"]).must();
        assert_eq!(server.rows(CENTS), cents, "cut at byte {cut}");
    }
}

#[test]
fn a_file_that_is_loaded_at_every_length_ends_as_if_it_was_loaded_once() {
    // The first line is cut too, a time's beginning is another day, and a line within quotes looks like a row.
    let csv = "visit,cents,ts\r\na,1,2025-01-10 12:30\r\n\"b\nc,7,2025-01-12\nd\",20,2025-01-11\ne,300,2025-01-13";
    let json = lines(&[order(10, "a", 1), order(10, "a", 2222)]);
    let tables = [
        "select * from orders order by 1, 2, 3",
        TAKINGS,
        "select * from system.days",
        "select * from system.rejected",
    ];
    for (name, whole) in [("orders.csv", csv), ("orders.jsonl", &json)] {
        let (mut grown, clean) = (shop(), shop());
        let load = |server: &Trueup, text: &str| {
            server.client().send(server.client().post(&format!("/v1/streams/orders?file={name}")).body(text.to_owned()))
        };
        for len in 1..=whole.len() {
            // Half a header is refused.
            _ = load(&grown, &whole[..len]);
        }
        load(&clean, whole).must();
        assert_eq!(tables.map(|sql| grown.rows(sql)), tables.map(|sql| clean.rows(sql)));
        grown.start(&["--cache", "empty"]).must();
        load(&grown, &whole[..whole.len() - 1]).must();
        load(&grown, whole).must();
        assert_eq!(tables.map(|sql| grown.rows(sql)), tables.map(|sql| clean.rows(sql)));
    }
}

#[test]
fn the_row_of_half_a_line_is_replaced_in_one_epoch_whatever_has_happened_since() {
    let pipeline = format!("{}[feed.orders]\n", shop::PIPELINE);
    let mut server = Trueup::serve(&pipeline, TWO_PROCESSES);
    let load = |server: &Trueup, cents: &str| {
        server.write("orders.csv", format!("ts,visit,cents\n1736500000,a,1\n1736500000,b,{cents}"));
        server.attempt(&["load", "orders.csv"]).must().stderr.contains("half a line")
    };
    assert!(!load(&server, "2"));
    server.run("checkpoint", &[]);
    server.restart().must();
    let before = server.client().sql("select 1").must().epoch;
    assert!(load(&server, "23"));
    let feed = server.client().get(&format!("/v1/feeds/orders?from={before}&until={}", before + 1)).must();
    let changes = feed.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).must());
    let changes: Vec<_> =
        changes.filter(|row| row["_end"].is_null()).map(|row| json!([row["_sign"], row["cents"]])).collect();
    assert_eq!(json!(changes), json!([[-1, 2], [1, 23]]));

    // The stored rows are written again, and then a correction shares the half line's row.
    server.write("pipeline.toml", pipeline.replace("cents = \"int\"", "cents = \"int\", note = \"text\""));
    server.run("apply pipeline.toml", &[]);
    server.write("copy/orders.csv", "ts,visit,cents,note\n1736500000,a,5,\n1736500000,b,23,\n");
    let job = server.run("correct copy --day 2025-01-10", &[]);
    load(&server, "234\n");
    assert_eq!([server.rows(CENTS), server.rows(ORDERS_AND_CENTS)], [json!([[5], [23]]), json!([[2, 28]])]);
    server.run("undo", &[job["id"].as_str().unwrap()]);
    assert!(!load(&server, "234\n"));
    assert_eq!([server.rows(CENTS), server.rows(ORDERS_AND_CENTS)], [json!([[1], [234]]), json!([[2, 235]])]);
}

#[test]
fn files_of_one_line_each_do_not_replace_each_other() {
    let server = shop();
    for cents in ["1", "10"] {
        server.write(&format!("orders/{cents}.csv"), format!("ts,visit,cents\n1736500000,a,{cents}"));
        server.run("load orders", &[]);
    }
    assert_eq!(server.rows(CENTS), json!([[1], [10]]));
}

#[test]
fn a_load_that_is_cut_off_resumes_without_doubling() {
    let mut server = Trueup::serve(shop::PIPELINE, TWO_PROCESSES);
    let (file, totals) = many_orders(10, 1_500_000);
    server.write("orders.jsonl", file);
    for _ in 0..2 {
        let before = server.value("select coalesce(sum(orders), 0) from shop_daily");
        let mut load =
            server.command(&["load", "orders.jsonl"]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().must();
        eventually("more of the file to be visible", || {
            server.value("select coalesce(sum(orders), 0) from shop_daily") != before
                || load.try_wait().must().is_some()
        });
        server.kill();
        load.kill().must();
        load.wait().must();
        server.restart().must();
    }
    server.run("load orders.jsonl", &[]);
    assert_eq!(server.rows(ORDERS_AND_CENTS), totals);
    assert_eq!(server.rows("select count(*), sum(cents) from orders"), totals);
}

#[test]
fn an_idempotency_key_holds_across_restarts_and_checkpoints() {
    let mut server = shop();
    let post = |server: &Trueup, key: &str| {
        let request = server.client().lines_request("orders", lines(&[order(10, "a", 1)]));
        let _: Receipt = server.client().call(request.header("Idempotency-Key", key)).must();
        server.count("orders")
    };
    assert_eq!([post(&server, "first"), post(&server, "first")], [1, 1]);
    server.restart().must();
    assert_eq!(post(&server, "first"), 1);
    server.run("checkpoint", &[]);
    server.start(TWO_PROCESSES).must();
    assert_eq!([post(&server, "first"), post(&server, "second")], [1, 2]);
    server.write("pipeline.toml", format!("{}[feed.orders]\n", shop::PIPELINE));
    server.run("apply pipeline.toml", &[]);
    server.restart().must();
    assert_eq!([post(&server, "first"), post(&server, "second")], [2, 2]);
}

#[test]
fn a_path_that_names_no_stream_is_refused() {
    let server = shop();
    server.write("logs/refunds.jsonl", lines(&[order(10, "a", 1)]));
    assert_mentions(&server.refusal("load logs", &[]), &["refunds.jsonl"]);
    assert_mentions(&server.refusal("load orders=absent.jsonl", &[]), &["absent.jsonl"]);
    assert_eq!(server.count("orders"), 0);
}

#[test]
fn standard_input_can_be_loaded() {
    let server = shop();
    server.write("piped", lines(&[order(10, "a", 1), order(10, "a", 2)]));
    let output =
        server.command(&["load", "orders=-"]).stdin(fs::File::open(server.path("piped")).must()).output().must();
    assert!(output.status.success(), "{output:?}");
    assert_eq!(server.rows(CENTS), json!([[1], [2]]));
}

#[test]
fn a_wrong_pipeline_file_is_refused_with_its_line() {
    let mut server = Trueup::new(&shop::PIPELINE.replace("root = \"visits\"", "root = \"vists\""));
    assert_mentions(&server.start(&[]).unwrap_err().to_string(), &["root = \"vists\"", "visits"]);
}
