//! `trueup init` drafts pipelines that work, and `trueup check` shows what they would do.

use serde_json::json;

use crate::examples::folder;
use crate::support::{Must, Trueup, assert_mentions};

/// Drafts the pipeline file, and returns it and the notes on it.
fn init(server: &Trueup, arguments: &[&str]) -> (String, String) {
    let outcome = server.attempt(&[&["init"], arguments].concat()).must();
    assert!(outcome.success, "{}", outcome.stderr);
    server.write("pipeline.toml", &outcome.stdout);
    (outcome.stdout, outcome.stderr)
}

#[test]
fn a_draft_joins_the_listings_as_their_own_pipeline_does() {
    let mut server = Trueup::new("");
    trueup_datasets::listings::Traffic::new(1, 30_000).write_live_folder(&server.path("logs"), 2).must();
    let (draft, _) = init(&server, &["logs", "--timezone", "America/Los_Angeles"]);
    let session = ["root = \"requests\"", "key = [\"request_id\", \"slot\"]"];
    assert_mentions(&draft, &[session[0], session[1], "id = [\"click_id\"]", "amount = \"decimal(18,2)\""]);
    server.start(&[]).must();
    server.run("load logs", &[]);

    let own = Trueup::serve(trueup_datasets::listings::PIPELINE, &[]);
    own.run("load", &[server.path("logs").to_str().unwrap()]);
    // The draft's window covers every click, and the pipeline's own ends after 24 hours.
    let spend = |table| {
        let prompt = "stream = 'clicks' and event_time between session_time and session_time + interval '24 hours'";
        format!("select seller_id, sum(cost_micros) from {table} where {prompt} group by 1 order by 1")
    };
    let expected = own.rows(&spend("ad_events"));
    assert!(expected.as_array().unwrap().len() > 5);
    assert_eq!(server.rows(&spend("request_events")), expected);
    let total = server.value("select sum(total_cost_micros) from request_daily");
    assert_eq!(total, own.value("select sum(spend_micros) from seller_daily"));
}

#[test]
fn nested_records_are_unnested_and_a_table_without_a_time_is_a_dimension() {
    let (mut server, sample) = (Trueup::new(""), folder("video/sample"));
    let (draft, notes) = init(&server, &[&sample]);
    let parts = [
        "unnest = \"ads\"",
        "from = \"viewer.geo.country\"",
        "id = [\"request_id\", \"position\"]",
        "key = [\"request_id\", \"position\"]",
        "[dimension.orders]",
    ];
    assert_mentions(&draft, &parts);
    assert_mentions(&notes, &["`orders` has no time"]);
    server.start(&[]).must();
    server.run("load", &[&sample]);
    let text = std::fs::read_to_string(format!("{sample}/requests.jsonl")).must();
    assert_eq!(server.count("requests where cpm is not null"), text.matches("cpm").count() as u64);
    assert_eq!(server.count("requests where cpm is null"), text.matches("[]").count() as u64);
    assert_eq!(server.count("orders"), 4);
}

#[test]
fn no_guess_loses_a_digit() {
    let server = Trueup::new("");
    let rows = "When;Zip;User ID;Net Price;Ratio;Paid;Age;Country\n\
                13.01.2025 10:00;01234;18446744073709551615;1.50;0.1234567891;TRUE;NA;DE\n\
                14.01.2025 10:00;99999;1;-20.25;1e-7;false;31;\\N\n";
    server.write("Sales Export-2025.csv", rows);
    init(&server, &["sales=Sales Export-2025.csv"]);
    let read = server.run("check pipeline.toml", &["sales=Sales Export-2025.csv"])["streams"]["sales"].take();
    let first = json!({
        "when": "2025-01-13T10:00:00+00:00", "zip": "01234", "user_id": "18446744073709551615", "net_price": 1.5,
        "ratio": 0.1234567891, "paid": true, "age": null, "country": "DE",
    });
    assert_eq!(
        (&read["rows"][0], &read["nulls"]["country"], &read["last_day"]),
        (&first, &json!(1), &json!("2025-01-14"))
    );
}

#[test]
fn files_without_a_header_and_parts_that_differ_are_drafted() {
    let server = Trueup::new("");
    server.write("in/bids.txt", "a1\t20250110120000123\t\t5\nb2\t20250110120001000\tnull\t6\n");
    server.write("in/views/day=2025-01-10/part-0.json", "{\"n\":1}\nbroken\n");
    server.write("in/views/day=2025-01-11/part-0.json", "[{\"n\":2,\"added\":true}]");
    let (draft, notes) = init(&server, &["in"]);
    assert_mentions(&draft, &["header = false", "%Y%m%d%H%M%S%3f", "time = \"day\"", "\"bool\", optional = true"]);
    assert_mentions(&notes, &["`bids` seems to have no header"]);
    let outcome = server.attempt(&["check", "pipeline.toml", "in", "--format", "csv"]).must();
    assert_mentions(&outcome.stdout, &["bids,1,2,0,0,2025-01-10,2025-01-10", "views,2,2,1,0,2025-01-10,2025-01-11"]);
    assert!(!outcome.success && outcome.stderr.contains("part-0.json:2"), "{}", outcome.stderr);
}

#[test]
fn a_date_that_reads_two_ways_is_left_to_the_user() {
    let server = Trueup::new("");
    server.write("visits.csv", "date,n\n01/02/2025,1\n");
    assert_mentions(&init(&server, &["visits.csv"]).1, &["swapped", "%d/%m/%Y", "%m/%d/%Y"]);
    assert_mentions(&server.refusal("check pipeline.toml visits.csv", &[]), &["1 row would be rejected", "`format`"]);
    server.write("visits.csv", "date,n\n01/02/2025,1\n01/13/2025,2\n");
    init(&server, &["visits.csv"]);
    assert_eq!(server.run("check pipeline.toml visits.csv", &[])["streams"]["visits"]["first_day"], "2025-01-02");

    server.write("visits.csv", "name,n\na,1\na,1\n");
    assert_mentions(&server.refusal("init visits.csv", &[]), &["visits.csv", "neither a time"]);
}
