//! The promoted-listings pipeline, around a day of 23 hours.

use crate::model::Type::{Date, Decimal, Int, Text, Timestamp};
use crate::model::{Model, Row, Table, Value};
use rand::Rng;
use rand::rngs::StdRng;
use serde_json::{Value as Json, json};
use trueup_datasets::listings::{CORRECTED_DAY_MS, PIPELINE};

use super::rollup::{count, day, grouped, is_among_first, is_of, sum};
use super::{HOUR, MINUTE, SECOND, Subject, Tables, one_of};

pub const SUBJECT: Subject = Subject {
    pipeline: PIPELINE,
    streams: &["requests", "impressions", "clicks", "sales"],
    dimensions: &[],
    midnight: CORRECTED_DAY_MS.start * 1000,
    edges: &[-HOUR, -MINUTE, 0, 0, 5 * SECOND, HOUR, 2 * HOUR, 23 * HOUR, 24 * HOUR, 30 * 24 * HOUR],
    record,
    rollups,
};

fn record(rng: &mut StdRng, stream: &str, time: i64) -> Json {
    let request_id = format!("r{}", rng.random_range(0..30));
    let key_may_be_null = matches!(stream, "clicks" | "sales");
    let request_id = (!key_may_be_null || rng.random_bool(0.95)).then_some(request_id);
    let (slot, serial) = (rng.random_range(1..3), rng.random_range(0..300_i64));
    match stream {
        // No rollup uses `user_id`, yet it decides ties before the seller does, and `keyword` decides them after.
        "requests" => json!({
            "ts": time, "request_id": request_id, "slot": slot,
            "user_id": one_of(rng, &[None, Some("a"), Some("B"), Some("é")]),
            "seller_id": one_of(rng, &[None, Some(1_i64 << 53), Some((1 << 53) + 1)]),
            "campaign_id": one_of(rng, &[None, Some(-1), Some(0)]),
            "listing_id": 5,
            "site": one_of(rng, &[None, Some(""), Some("US"), Some("a,\"b\" and more than sixteen bytes")]),
            "device": "ios",
            "placement": one_of(rng, &["home", "cart"]),
            "keyword": one_of(rng, &["中古", "z"]),
            "bid_micros": one_of(rng, &[i64::MIN, i64::MAX]),
        }),
        "impressions" => json!({
            "ts": time, "request_id": request_id, "slot": slot, "view_ms": one_of(rng, &[None, Some(0), Some(900)]),
        }),
        "clicks" => json!({
            "ts": time, "request_id": request_id, "slot": slot, "click_id": format!("c{serial}"),
            "cost_micros": one_of(rng, &[None, Some(0), Some(70_000), Some(-70_000)]),
        }),
        _ => json!({
            "ts": time, "request_id": request_id, "slot": slot, "order_id": (1 << 53) + serial,
            "quantity": one_of(rng, &[1, -1]), "amount": one_of(rng, &[0.1, 0.2, -0.3, 19.99]),
        }),
    }
}

fn rollups(model: &Model, tables: &Tables) -> Vec<(&'static str, Table)> {
    let events = &tables["ad_events"].rows;
    let total = |rows: &[&Row], column| Value::Number(sum(rows, column).number().unwrap_or(0));
    let of = |rows: &[&Row], stream| count(rows, |row| is_of(row, stream));
    let first_of = |rows: &[&Row], stream| count(rows, |row| is_of(row, stream) && is_among_first(row, 1));
    let seller_daily = grouped(
        &[
            ("day", Date),
            ("seller_id", Int),
            ("campaign_id", Int),
            ("listing_id", Int),
            ("site", Text),
            ("device", Text),
            ("requests", Int),
            ("impressions", Int),
            ("clicks", Int),
            ("spend_micros", Int),
            ("units", Int),
            ("revenue", Decimal { scale: 2 }),
        ],
        events,
        |row| {
            let [seller, campaign, listing] = ["seller_id", "campaign_id", "listing_id"].map(|name| row.get(name));
            [day(model, row, "event_time"), seller, campaign, listing, row.get("site"), row.get("device")]
        },
        |rows| {
            let [spend, units, revenue] = ["cost_micros", "quantity", "amount"].map(|column| total(rows, column));
            [of(rows, "requests"), of(rows, "impressions"), of(rows, "clicks"), spend, units, revenue]
        },
    );
    let placement_hourly = grouped(
        &[("placement", Text), ("hour", Timestamp), ("site", Text), ("requests", Int), ("seen", Int), ("clicked", Int)],
        events.iter().filter(|row| row.get("session_time") != Value::Null),
        |row| {
            // The zone is a whole number of hours from UTC.
            let hour = row.get("session_time").time().unwrap() / HOUR * HOUR;
            [row.get("placement"), Value::Time(hour), row.get("site")]
        },
        |rows| [of(rows, "requests"), first_of(rows, "impressions"), first_of(rows, "clicks")],
    );
    vec![("seller_daily", seller_daily), ("placement_hourly", placement_hourly)]
}
