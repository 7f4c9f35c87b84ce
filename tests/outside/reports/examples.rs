//! The questions in `datasets/listings`, against the same worked out from the model's events.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value as Json, json};
use trueup_datasets::listings::{CORRECTED_DAY_MS, PIPELINE, Stream, Traffic};
use trueup_harness::model::{Model, Row, Value};

use crate::support::{Must, Trueup};

fn cell(value: Value) -> Json {
    match value {
        Value::Text(text) => json!(text),
        Value::Number(number) => json!(number),
        _ => Json::Null,
    }
}

/// The events of one stream, by their value of `column`. Null is left out.
fn by<'a>(events: &[&'a Row], stream: &str, column: &str) -> BTreeMap<Value, Vec<&'a Row>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for event in events.iter().filter(|event| cell(event.get("stream")) == stream) {
        groups.entry(event.get(column)).or_default().push(*event);
    }
    groups.remove(&Value::Null);
    groups
}

#[test]
fn reach_frequency_details_and_audiences_equal_a_recomputation() {
    let (server, traffic) = (Trueup::serve(PIPELINE, &[]), Traffic::new(3, 20_000));
    let mut model = Model::new(PIPELINE).must();
    for stream in Stream::ALL {
        let mut lines = Vec::new();
        traffic.write_live(stream, 0..traffic.requests, &mut lines).must();
        let records = serde_json::Deserializer::from_slice(&lines).into_iter().map(Must::must);
        model.add(stream.name(), &records.collect::<Vec<_>>()).must();
        server.client().post_lines(stream.name(), lines).must();
    }
    server.run("checkpoint", &[]);
    let table = model.tables().remove("ad_events").unwrap();
    let events = Vec::from_iter(&table.rows);
    let (campaign, _) =
        by(&events, "impressions", "campaign_id").into_iter().max_by_key(|(_, seen)| seen.len()).unwrap();
    let its_events = Vec::from_iter(events.iter().copied().filter(|event| event.get("campaign_id") == campaign));

    let check = |question: &str, expected: Vec<Json>| {
        assert!(expected.len() > 1, "{question} has too little to test");
        let read = |extension: &str| {
            let path = format!("{}/datasets/listings/questions/{question}.{extension}", env!("CARGO_MANIFEST_DIR"));
            std::fs::read_to_string(path).map(|text| text.replace(" 70", &format!(" {}", cell(campaign.clone()))))
        };
        assert_eq!(server.rows(&read("sql").must()), json!(expected), "{question}");
        if question != "frequency" {
            let answer = server.client().report(&serde_json::from_str(&read("json").must()).must()).must();
            assert_eq!(answer["rows"], json!(expected), "{question}");
        }
    };

    let first_days = (traffic.start_ms * 1000)..(CORRECTED_DAY_MS.end * 1000);
    let is_early = |event: &&Row| matches!(event.get("event_time"), Value::Time(time) if first_days.contains(&time));
    let reach = by(&Vec::from_iter(events.iter().copied().filter(is_early)), "impressions", "campaign_id");
    let reach = reach.into_iter().map(|(campaign, seen)| {
        let people = seen.iter().map(|event| event.get("user_id")).collect::<BTreeSet<_>>().len();
        json!([cell(campaign), people, seen.len() as f64 / people as f64])
    });
    check("reach", reach.collect());

    let (seen, clicked) = (by(&its_events, "impressions", "user_id"), by(&its_events, "clicks", "user_id"));
    let mut people = BTreeMap::<usize, usize>::new();
    seen.values().for_each(|times| *people.entry(times.len()).or_default() += 1);
    check("frequency", people.into_iter().map(|row| json!(row)).collect());

    let audience = seen.iter().filter(|(user, times)| times.len() >= 3 && !clicked.contains_key(user));
    check("audience", audience.map(|(user, _)| json!([cell(user.clone())])).collect());

    let columns = ["click_id", "listing_id", "keyword", "nth", "cost_micros"];
    let clicks = by(&its_events, "clicks", "click_id").into_values().flatten();
    check("details", clicks.map(|click| json!(columns.map(|column| cell(click.get(column))))).collect());

    let (mut keywords, clicks) =
        (Vec::from_iter(by(&events, "impressions", "keyword")), by(&events, "clicks", "keyword"));
    keywords.sort_by_key(|(_, seen)| std::cmp::Reverse(seen.len()));
    let top = keywords
        .into_iter()
        .take(10)
        .map(|(word, seen)| json!([cell(word.clone()), seen.len(), clicks.get(&word).map_or(0, Vec::len)]));
    check("keywords", top.collect());
}
