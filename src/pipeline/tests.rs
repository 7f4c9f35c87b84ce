use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray, new_null_array};
use arrow::datatypes::Int64Type;

use super::*;

/// Requests with their clicks and sales, to which tests append rollups.
pub(crate) const SHOP: &str = r#"timezone = "America/Los_Angeles"

[stream.clicks]
time = "ts"
columns = { ts = "timestamp", request = "text", listing = "int", cost = "int" }

[stream.requests]
time = "ts"
id = ["request"]
repeats_within = "1h"
columns = { seller = "int", ts = "timestamp", request = "text", listing = "int", score = "float" }

[stream.sales]
time = "at"
columns = { at = "timestamp", request = "text", amount = "decimal(18,2)", huge = "decimal(38,0)" }

[session.ad]
root = "requests"
key = ["request"]
early = "1m"
within = { clicks = "24h", sales = "30d" }
"#;

fn error(text: &str) -> String {
    Pipeline::parse(text, "shop.toml").unwrap_err().to_string()
}

#[test]
fn names_become_positions() {
    let pipeline = Pipeline::parse(SHOP, "shop.toml").unwrap();
    assert_eq!(pipeline.stream_names(), ["requests", "clicks", "sales"]);
    assert_eq!(pipeline.stream("sales").unwrap(), 2);
    assert_eq!(pipeline.stream("sale").unwrap_err().to_string(), "unknown stream `sale`; did you mean `sales`?");
    let requests = &pipeline.streams[1];
    assert_eq!((requests.time, &requests.id, requests.repeats_within), (1, &vec![2], Some(3_600_000_000)));
    let session = &pipeline.sessions[0];
    let members: Vec<_> = session.members.iter().map(|member| (member.stream, member.key[0], member.within)).collect();
    assert_eq!(members, [(1, 2, 0), (0, 1, 86_400_000_000), (2, 1, 2_592_000_000_000)]);
    let names: Vec<_> = session.events.iter().map(|column| column.name.as_str()).collect();
    assert_eq!(
        names.join(" "),
        "stream event_time session_time nth request seller listing score requests_listing cost amount huge"
    );
}

#[test]
fn errors_show_the_line_also_with_a_byte_order_mark_and_crlf() {
    let text = SHOP.replace("repeats_within", "repeat_within");
    let expected =
        "shop.toml:10: unknown key `repeat_within`; did you mean `repeats_within`?\n   10 | repeat_within = \"1h\"";
    assert_eq!(error(&text), expected);
    assert_eq!(error(&format!("\u{feff}{}", text.replace('\n', "\r\n"))), expected);
    Pipeline::parse(&format!("\u{feff}{}", SHOP.replace('\n', "\r\n")), "shop.toml").unwrap();
}

#[test]
fn each_mistake_is_named_on_its_line() {
    for (right, wrong, line, message) in [
        ("America/Los_Angeles", "America/Los_Angles", 1, "did you mean `America/Los_Angeles`"),
        ("America/Los_Angeles", "Berlin", 1, "did you mean `Europe/Berlin`"),
        ("time = \"at\"", "time = \"at", 14, "string"),
        ("time = \"at\"", "time = 3", 14, "must be text in quotes, not a TOML integer"),
        ("time = \"at\"", "time = \"amount\"", 14, "declare it as timestamp"),
        ("time = \"at\"", "", 13, "needs the key `time`"),
        ("id = [", "kafka = {}\nid = [", 9, "needs the key `brokers`"),
        (
            "id = [",
            "kafka = { brokers = 'b', topic = 't', properties = { 'sasl.password' = 'p' } }\nid = [",
            9,
            "a secret",
        ),
        (
            "id = [",
            "kafka = { brokers = 'b', topic = 't', properties = { 'debug' = 'all' } }\nid = [",
            9,
            "cannot be set",
        ),
        ("id = [", "kafka = { brokers = 'b', topic = 't', properties = { client.id = 'c' } }\nid = [", 9, "in quotes"),
        ("id = [", "kafka = { brokers = 'b', topic = 't', avro = { registry = 'http://u:p@r' } }\nid = [", 9, "login"),
        ("id = [", "watch = { path = 'in', every = '0s' }\nid = [", 9, "more than zero"),
        ("[session.ad]", "[session]", 18, "[session.NAME]"),
        ("cost = \"int\"", "cost = \"bigint\"", 5, "did you mean `int`"),
        ("(18,2)", "(39,2)", 15, "1 to 38"),
        ("id = [\"request\"]", "id = [\"reqest\"]", 9, "did you mean `request`"),
        ("id = [\"request\"]", "", 10, "needs `id`"),
        ("\"1h\"", "\"1.5h\"", 10, "is not a duration"),
        ("\"1h\"", "\"99999999999999999999d\"", 10, "too long"),
        ("[stream.sales]", "[stream.\"../sales\"]", 13, "cannot name a stream"),
        ("[stream.sales]", "[stream.Clicks]", 13, "is taken by the stream `clicks`"),
        ("[stream.sales]", "[stream.ad_events]", 17, "is taken by the stream `ad_events`"),
        ("[stream.sales]", "[stream.system]", 13, "reserved"),
        ("cost =", "_trueup_id =", 5, "reserved"),
        ("cost =", "Listing =", 5, "only in case"),
        ("cost =", "nth =", 17, "`ad_events` would have two columns named `nth`"),
        ("cost =", "requests_listing =", 17, "two columns named `requests_listing`"),
        ("seller =", "sales_first =", 17, "`ad_sessions` would have two columns named `sales_first`"),
        ("cost =", "score =", 17, "`score` is of type float in `requests` and int in `clicks`"),
        ("\"text\", amount", "\"int\", amount", 17, "`request` is of type text in `requests` and int in `sales`"),
        ("key = [\"request\"]", "key = [\"listing\"]", 19, "unknown column of `sales`: `listing`"),
        ("clicks = \"24h\"", "click = \"24h\"", 21, "did you mean `clicks`"),
        ("clicks = \"24h\"", "requests = \"24h\"", 21, "cannot follow itself"),
        ("cost = \"int\"", "cost = { type = \"int\", sql = \"lsting * 2\" }", 5, "did you mean `listing`"),
        ("cost = \"int\"", "cost = { type = \"int\", sql = \"cost * 2\" }", 5, "computed from itself"),
        ("cost = \"int\"", "cost = { type = \"int\", sql = \"sum(listing)\" }", 5, "is an aggregate"),
        ("cost = \"int\"", "cost = { type = \"int\", format = \"%Y\" }", 5, "for timestamp columns"),
        ("repeats_within = \"1h\"", "where = \"ts < now()\"", 10, "same value every time"),
        ("repeats_within = \"1h\"", "where = \"seller\"", 10, "true or false"),
        ("repeats_within = \"1h\"", "where = \"ts > 'noon'\"", 10, "noon"),
        ("repeats_within = \"1h\"", "csv = { delimiter = '\\t' }", 10, "one ASCII character"),
    ] {
        let found = error(&SHOP.replace(right, wrong));
        assert!(found.starts_with(&format!("shop.toml:{line}: ")) && found.contains(message), "{wrong}: {found}");
    }
}

#[test]
fn a_password_in_a_registrys_address_is_not_shown() {
    for url in ["http://me:hunter2@registry", "htp://me:hunter2@registry"] {
        let kafka = format!("kafka = {{ brokers = 'b', topic = 't', avro = {{ registry = '{url}' }} }}\nid = [");
        let found = error(&SHOP.replace("id = [", &kafka));
        assert!(found.starts_with("shop.toml:9: ") && !found.contains("hunter2"), "{found}");
    }
}

#[test]
fn limits_are_stated() {
    let streams = (0..201).map(|n| format!("[stream.s{n}]\ntime = 't'\ncolumns.t = 'timestamp'\n")).collect::<String>();
    assert!(error(&streams).contains("at most 200 streams"));
    let columns = (0..1001).map(|n| format!("columns.c{n} = 'timestamp'\n")).collect::<String>();
    assert!(error(&format!("[stream.s]\ntime = 'c0'\n{columns}")).contains("at most 1000 columns"));
    assert!(error(&"#".repeat(2 << 20)).contains("larger than the limit"));
    assert!(error(&format!("a = {}", "[".repeat(100_000))).starts_with("shop.toml:1: "));
    assert!(error("").contains("there is no stream"));
}

#[test]
fn a_failing_row_does_not_cost_its_neighbours() {
    let text = r#"
        [stream.s]
        time = "t"
        [stream.s.columns]
        t = "timestamp"
        unitCount = "int"
        "unit-price" = "text"
        each = { type = "int", sql = '"unit-price"::int / unitCount' }
    "#;
    let pipeline = Pipeline::parse(text, "s.toml").unwrap();
    let stream = &pipeline.streams[0];
    let columns: Vec<ArrayRef> = vec![
        new_null_array(stream.schema.field(0).data_type(), 1000),
        Arc::new(Int64Array::from_iter_values((0..1000).map(|row| row % 7))),
        Arc::new(StringArray::from_iter_values((0..1000).map(|row| if row == 1 { "free" } else { "60" }))),
        Arc::new(Int64Array::new_null(1000)),
    ];
    let expression = stream.columns[3].computed.as_ref().unwrap();
    assert_eq!(expression.columns(), [1, 2]);
    let evaluated = expression.evaluate(&RecordBatch::try_new(stream.schema.clone(), columns).unwrap());
    let expected: Vec<_> = (0..1000).map(|row| 60i64.checked_div(row % 7).filter(|_| row != 1)).collect();
    assert_eq!(evaluated.values.as_primitive::<Int64Type>().iter().collect::<Vec<_>>(), expected);
    let failed: Vec<_> = evaluated.failures.iter().map(|(row, _)| *row).collect();
    assert_eq!(failed, (0..1000).filter(|&row| expected[row].is_none()).collect::<Vec<_>>());
    assert_eq!(evaluated.failures[0].1, "division by zero");
    assert!(evaluated.failures[1].1.contains("free"));
}
