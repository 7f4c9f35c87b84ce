//! The pipeline of `fleet.toml`, around a day of 25 hours.

use crate::model::Type::{Bool, Date, Decimal, Float, Int, Text, Timestamp};
use crate::model::{Model, Row, Table, Value};
use rand::Rng;
use rand::rngs::StdRng;
use serde_json::{Value as Json, json};

use super::rollup::{count, day, distinct, greatest, grouped, is_among_first, is_of, least, only, sum, ungrouped};
use super::{HOUR, SECOND, Subject, Tables, one_of};

pub const SUBJECT: Subject = Subject {
    pipeline: include_str!("fleet.toml"),
    streams: &["rentals", "repairs", "pings", "pings", "weather"],
    dimensions: &[],
    midnight: 1_762_050_600 * SECOND, // 2025-11-02
    edges: &[-2 * HOUR, -2 * SECOND, 0, 0, HOUR, 2 * HOUR, 3 * HOUR, 24 * HOUR, 25 * HOUR],
    record,
    rollups,
};

fn record(rng: &mut StdRng, stream: &str, time: i64) -> Json {
    // One bike has a tenth of the events, so that ties and long sessions are common.
    let bike = match rng.random_range(0..50) {
        0..2 => None,
        2..7 => Some(String::new()),
        number => Some(format!("b{number}")),
    };
    let station = one_of(rng, &[None, Some("harbour"), Some("Harbour"), Some("hill")]);
    match stream {
        "rentals" => json!({
            "note": one_of(rng, &[None, Some(""), Some("wet saddle")]), "rental": rng.random_range(-40..40),
            "bike": bike, "station": station, "started": time, "member": one_of(rng, &[None, Some(true), Some(false)]),
        }),
        "repairs" => json!({
            "opened": time, "bike": bike, "workshop": one_of(rng, &["east", "west"]),
            "cost": one_of(rng, &[None, Some(0.001), Some(-12.5)]),
        }),
        "pings" => json!({
            "seen": time, "charge": one_of(rng, &[None, Some(-0.5), Some(0.1), Some(80.0)]), "bike": bike,
            "station": station, "metres": one_of(rng, &[None, Some(-3), Some(3), Some(1000)]),
        }),
        _ => json!({
            "measured": time, "station": station.unwrap_or("airport"), "reading": rng.random_range(0..25),
            "rain": one_of(rng, &[None, Some(0.0), Some(2.5)]),
        }),
    }
}

fn rollups(model: &Model, tables: &Tables) -> Vec<(&'static str, Table)> {
    let all = |rows: &[&Row]| count(rows, |_| true);
    let present = |rows: &[&Row], column| count(rows, |row| row.get(column) != Value::Null);
    let routes = grouped(
        &[
            ("origin", Text),
            ("station", Text),
            ("member", Bool),
            ("first_pings", Int),
            ("metres", Int),
            ("cost", Decimal { scale: 3 }),
        ],
        tables["ride_events"].rows.iter().filter(|row| !is_of(row, "rentals")),
        |row| ["rentals_station", "station", "member"].map(|column| row.get(column)),
        |rows| {
            [count(rows, |row| is_of(row, "pings") && is_among_first(row, 2)), sum(rows, "metres"), sum(rows, "cost")]
        },
    );
    let test_rides = grouped(
        &[("workshop", Text), ("day", Date), ("events", Int), ("matched", Int), ("depth", Int)],
        &tables["service_events"].rows,
        |row| [row.get("workshop"), day(model, row, "event_time")],
        |rows| [all(rows), present(rows, "nth"), sum(rows, "nth")],
    );
    let pings_daily = grouped(
        &[("day", Date), ("pings", Int), ("charged", Int), ("metres", Int)],
        &tables["pings"].rows,
        |row| [day(model, row, "seen")],
        |rows| [all(rows), present(rows, "charge"), sum(rows, "metres")],
    );
    let members = grouped(
        &[("member", Bool), ("rentals", Int)],
        &tables["rentals"].rows,
        |row| [row.get("member")],
        |rows| [all(rows)],
    );
    let rainfall = grouped(
        &[("station", Text), ("rain", Decimal { scale: 1 })],
        tables["weather"].rows.iter().filter(|row| row.get("reading").number().unwrap() % 3 != 0),
        |row| [row.get("station")],
        |rows| [sum(rows, "rain")],
    );
    let extremes = grouped(
        &[
            ("station", Text),
            ("bikes", Int),
            ("pinged", Int),
            ("earliest", Timestamp),
            ("note", Text),
            ("charge", Float),
            ("cost", Decimal { scale: 3 }),
            ("spread", Int),
            ("events", Int),
        ],
        &tables["ride_events"].rows,
        |row| [row.get("station")],
        |rows| {
            let ends = greatest(rows, "metres").number().zip(least(rows, "metres").number());
            [
                distinct(rows, "bike"),
                distinct(&only(rows, |row| is_of(row, "pings") && is_among_first(row, 2)), "bike"),
                least(rows, "event_time"),
                greatest(rows, "note"),
                least(rows, "charge"),
                greatest(rows, "cost"),
                ends.map_or(Value::Null, |(most, least)| Value::Number(most - least)),
                all(rows),
            ]
        },
    );
    let records = ungrouped(
        &[("rain", Decimal { scale: 1 }), ("station", Text), ("readings", Int)],
        &tables["weather"].rows,
        |rows| {
            let late = only(rows, |row| row.get("reading").number() > Some(20));
            [greatest(rows, "rain"), least(&late, "station"), distinct(rows, "reading")]
        },
    );
    vec![
        ("extremes", extremes),
        ("records", records),
        ("routes", routes),
        ("test_rides", test_rides),
        ("pings_daily", pings_daily),
        ("members", members),
        ("rainfall", rainfall),
    ]
}
