//! The fleet with the dimensions of `owners.toml`, and rollups that join them.

use rand::Rng;
use rand::rngs::StdRng;
use serde_json::{Value as Json, json};

use super::rollup::{count, day, distinct, greatest, grouped, least, left_join, sum, ungrouped};
use super::{Subject, Tables, fleet, one_of};
use crate::model::Type::{Date, Int, Text, Timestamp};
use crate::model::{Model, Row, Table, Value};

pub const SUBJECT: Subject = Subject {
    pipeline: concat!(include_str!("fleet.toml"), include_str!("owners.toml")),
    dimensions: &["bikes", "bikes", "owners", "tariffs"],
    record,
    rollups,
    ..fleet::SUBJECT
};

fn record(rng: &mut StdRng, table: &str, time: i64) -> Json {
    match table {
        "bikes" => json!({
            "bike": match rng.random_range(5..55) { 5 => String::new(), number => format!("b{number}") },
            "owner": one_of(rng, &[None, Some(1), Some(2), Some(3), Some(4)]),
            "electric": one_of(rng, &[None, Some(true), Some(false)]),
        }),
        "owners" => json!({ "owner": rng.random_range(1..6), "town": one_of(rng, &[None, Some("Avon"), Some("")]) }),
        "tariffs" => json!({
            "station": one_of(rng, &["harbour", "Harbour", "hill"]), "member": rng.random_bool(0.5),
            "zone": one_of(rng, &[None, Some(0), Some(7)]),
        }),
        stream => (fleet::SUBJECT.record)(rng, stream, time),
    }
}

fn rollups(model: &Model, tables: &Tables) -> Vec<(&'static str, Table)> {
    let all = |rows: &[&Row]| count(rows, |_| true);
    let with_bikes = |table: &str| left_join(&tables[table].rows, &tables["bikes"], &["bike"]);
    let by_owner = grouped(
        &[("owner", Int), ("day", Date), ("events", Int), ("metres", Int), ("stations", Int), ("latest", Timestamp)],
        &with_bikes("ride_events"),
        |row| [row.get("owner"), day(model, row, "event_time")],
        |rows| [all(rows), sum(rows, "metres"), distinct(rows, "station"), greatest(rows, "event_time")],
    );
    let counts = |row: &&Row| {
        row.get("electric") != Value::Bool(false) && row.get("metres").number().is_some_and(|metres| metres != 3)
    };
    let by_town = grouped(
        &[("town", Text), ("pings", Int), ("shortest", Int)],
        left_join(&with_bikes("pings"), &tables["owners"], &["owner"]).iter().filter(counts),
        |row| [row.get("town")],
        |rows| [all(rows), least(rows, "metres")],
    );
    let zone = |row: &Row| row.get("zone").number().unwrap_or(row.get("rental").number().unwrap() % 2);
    let by_zone = grouped(
        &[("station", Text), ("zone", Int), ("rentals", Int)],
        &left_join(&tables["rentals"].rows, &tables["tariffs"], &["station", "member"]),
        |row| [row.get("station"), Value::Number(zone(row))],
        |rows| [all(rows)],
    );
    let electric = ungrouped(
        &[("repairs", Int), ("workshops", Int)],
        with_bikes("repairs").iter().filter(|row| row.get("electric") == Value::Bool(true)),
        |rows| [all(rows), distinct(rows, "workshop")],
    );
    let joined = [("by_owner", by_owner), ("by_town", by_town), ("by_zone", by_zone), ("electric", electric)];
    (fleet::SUBJECT.rollups)(model, tables).into_iter().chain(joined).collect()
}
