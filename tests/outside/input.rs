//! One set of rules reads a record, whichever road it comes by.

mod drafts;

use std::io::Write;

use serde_json::{Value as Json, json};

use crate::support::{Must, Trueup, assert_mentions, eventually, kafka_broker};

/// One stream for each road, all alike.
fn pipeline(streams: &[(&str, &str)]) -> String {
    let stream = |(name, more): &(&str, &str)| {
        format!(
            r#"
            [stream.{name}]
            time = "ts"
            unnest = "ads"
            where = "os <> 'bot'"
            {more}
            [stream.{name}.columns]
            ts = "timestamp"
            seller = "int"
            code = "text"
            os = {{ type = "text", from = "device.os" }}
            price = {{ type = "decimal(20,2)", from = "ads.price" }}
            twice = {{ type = "decimal(22,2)", sql = "price * 2" }}
            site = "text"
            "#
        )
    };
    format!("timezone = 'Europe/Berlin'\n{}", streams.iter().map(stream).collect::<String>())
}

/// With a byte-order mark and CRLF. No record has `site`.
const GOOD: &str = concat!(
    "\u{feff}",
    r#"{"ts":"2025-01-10 12:00","seller":"42","code":7,"device":{"os":"a"},"ads":[{"price":"0.10"},{"price":1e2}]}"#,
    "\r\n\r\n",
    r#"{"ts":1736506800.5,"seller":9007199254740993,"device":{"os":"b"},"ads":[{"price":90071992547409.93}],"Site_":1}"#,
    "\r\n",
    r#"{"ts":"2025-01-10T11:00:01Z","seller":42.0,"code":"007","device":{"os":"c"},"ads":[]}"#,
    "\r\n",
    r#"{"ts":1736506800000000000,"device":{"os":"bot"}}"#,
    "\r\n",
);
const BAD: [(&str, &str); 4] = [
    (r#"{"ts":"10/01/2025 12:00","device":{"os":"a"}}"#, "`format`"),
    (r#"{"ts":20250110,"device":{"os":"a"}}"#, "`format`"),
    (r#"{"ts":1736506800,"seller":9223372036854775808,"device":{"os":"a"}}"#, "64 bits"),
    (r#"{"ts":1736506800,"device":{"os":"a"},"ads":[{"price":0.001}]}"#, "more decimals"),
];
const HINT: [&str; 2] = ["no row has the field `site`", "nearest is `Site_`"];

fn everything() -> String {
    BAD.iter().fold(GOOD.to_owned(), |text, (record, _)| text + record + "\n")
}

fn assert_read(server: &Trueup, stream: &str) {
    let query = format!("select ts, seller, code, os, price, twice from {stream} order by ts, price");
    let expected = "ts,seller,code,os,price,twice\n\
        2025-01-10T12:00:00+01:00,42,7,a,0.10,0.20\n\
        2025-01-10T12:00:00+01:00,42,7,a,100.00,200.00\n\
        2025-01-10T12:00:00.500+01:00,9007199254740993,,b,90071992547409.93,180143985094819.86\n\
        2025-01-10T12:00:01+01:00,42,007,c,,\n";
    assert_eq!(server.cli(&["query", "--format", "csv", &query]).must(), expected, "{stream}");
}

fn assert_rejected(server: &Trueup, stream: &str) {
    for (record, hint) in BAD {
        let which = format!("stream = '{stream}' and cast(bytes as text) = '{record}'");
        assert_mentions(
            server.value(&format!("select reason from system.rejected where {which}")).as_str().unwrap(),
            &[hint],
        );
    }
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).must();
    encoder.finish().must()
}

#[test]
fn files_requests_shipments_and_corrections_read_alike() {
    let server = Trueup::serve(&pipeline(&["loaded", "posted", "sent", "corrected"].map(|name| (name, ""))), &[]);
    server.write("loaded-2025-01-10.json.zst", zstd::encode_all(everything().as_bytes(), 1).must());
    assert_mentions(&server.refusal("load loaded-2025-01-10.json.zst", &[]), &HINT);
    assert_mentions(&server.refusal("check pipeline.toml loaded-2025-01-10.json.zst", &[]), &HINT);
    let answer: Json = server.client().call(server.client().lines_request("posted", gzip(&everything()))).must();
    assert_mentions(&answer["notes"].to_string(), &HINT);
    server.write("app.log", everything());
    assert_mentions(&server.attempt(&["send", "sent=app.log"]).must().stderr, &HINT);
    for stream in ["loaded", "posted", "sent"] {
        assert_read(&server, stream);
        assert_rejected(&server, stream);
    }

    let correct = "correct --day 2025-01-10 corrected=day";
    server.write("day/part-0.json.gz", gzip(GOOD));
    assert_mentions(&server.refusal(correct, &[]), &HINT);
    std::fs::remove_dir_all(server.path("day")).must();
    for marker in ["_SUCCESS", "site=a%2Fb/.part-0.json.gz.crc", "_temporary/0/part-1.json"] {
        server.write(&format!("day/{marker}"), "not data");
    }
    let part = "day/site=a%2Fb/part-0.json.gz";
    let whole = gzip(GOOD);
    for (bytes, cause) in [(gzip(&everything()), "`format`"), (whole[..whole.len() - 5].to_vec(), "cut off")] {
        server.write(part, bytes);
        assert_mentions(&server.refusal(correct, &[]), &[cause]);
    }
    server.write(part, whole);
    server.run(correct, &[]);
    assert_read(&server, "corrected");
    assert_eq!(server.rows("select distinct site from corrected"), json!([["a/b"]]));
}

#[test]
fn a_topic_reads_alike() {
    let Some(broker) = kafka_broker() else { return };
    broker.create_topic("ads", 1).must();
    let writer = broker.writer(&[]).must();
    for record in everything().split('\n').filter(|record| !record.trim().is_empty()) {
        writer.send("ads", 0, Some(record.as_bytes())).must();
    }
    writer.flush().must();
    let source = format!("kafka = {{ brokers = '{}', topic = 'ads' }}", broker.brokers());
    let server = Trueup::serve(&pipeline(&[("consumed", &source)]), &[]);
    eventually("the topic to be read", || server.count("system.rejected") == 4 && server.log().contains(HINT[0]));
    assert_read(&server, "consumed");
    assert_rejected(&server, "consumed");
}
