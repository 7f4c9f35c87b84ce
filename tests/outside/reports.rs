//! Reports: every figure is stated by hand, or recomputed from the events.

mod attributes;
mod examples;
mod refusals;
mod sums;
mod tenants;

use serde_json::{Value as Json, json};

use crate::shop::{self, order, visit};
use crate::support::{Must, TWO_PROCESSES, Trueup, assert_mentions, failure, lines};

const MORE: &str = r#"
[rollup.shop_daily.metrics]
basket = "cents / orders"
busy_days = "count(*) filter (where orders > 1)"

[rollup.shop_hourly]
sql = """
select shop, date_trunc('hour', event_time) as hour, avg(cents) as mean, sum(cents) / 100 as euros,
       count(*) - count(cents) as unpaid, sum(cents) + count(*) as odd
from trip_events
group by all
"""
"#;

/// Shop 1 takes 100 and 300 on Friday 10 January, 50 on the 13th, and nothing on the 14th. Shop 2 takes 7 on
/// the 11th, and 1000 on the 13th found no visit.
fn shops(flags: &[&str]) -> Trueup {
    shops_with(MORE, flags)
}

fn shops_with(more: &str, flags: &[&str]) -> Trueup {
    let server = Trueup::serve(&format!("{}{more}", shop::PIPELINE), flags);
    server.post("visits", &[visit(10, "a", 1), visit(11, "it's \\", 2), visit(13, "c", 1), visit(14, "d", 1)]);
    let orders = [(10, "a", 100), (10, "a", 300), (11, "it's \\", 7), (13, "c", 50), (13, "lost", 1000)];
    server.post("orders", &orders.map(|(day, visit, cents)| order(day, visit, cents)));
    server
}

/// The request `base`, with the members of `more`.
fn with(base: &Json, more: Json) -> Json {
    let members = base.as_object().unwrap().clone().into_iter().chain(more.as_object().unwrap().clone());
    Json::Object(members.collect())
}

#[track_caller]
fn ask(server: &Trueup, base: &Json, more: Json) -> Json {
    server.client().report(&with(base, more)).must()
}

#[test]
fn a_rollup_is_summed_filtered_cut_and_ordered() {
    let server = shops(TWO_PROCESSES);
    let base = json!({ "model": "shop_daily", "dimensions": ["shop"], "metrics": ["cents", "basket"] });
    let answer = ask(&server, &base, json!({ "totals": true, "limit": 2 }));
    assert_eq!(answer["columns"], json!(["shop", "cents", "basket"]));
    assert_eq!(answer["rows"], json!([[1, 450, 150.0], [2, 7, 7.0]]));
    assert_eq!(answer["totals"], json!({ "cents": 1457, "basket": 291.4 }));
    for (more, rows) in [
        (json!({ "order": ["-cents"], "metrics": ["cents"] }), json!([[null, 1000], [1, 450], [2, 7]])),
        (json!({ "filters": { "shop": [2, null] } }), json!([[2, 7, 7.0], [null, 1000, 1000.0]])),
        (json!({ "filters": { "shop": { "not": 1 } }, "metrics": [] }), json!([[2], [null]])),
        (json!({ "filters": { "shop": { "gt": 1, "lte": "2" } } }), json!([[2, 7, 7.0]])),
        (json!({ "filters": { "shop": [] } }), json!([])),
        (json!({ "filters": { "shop": 3 }, "dimensions": [] }), json!([[0, null]])),
        (json!({ "filters": { "shop": [1, 2] }, "having": { "basket": { "gte": 7.5 } } }), json!([[1, 450, 150.0]])),
        (json!({ "filters": { "shop": 1 }, "metrics": ["busy_days"] }), json!([[1, 1]])),
        (
            json!({ "from": "2025-01-11", "to": "2025-01-13", "metrics": ["cents"] }),
            json!([[1, 50], [2, 7], [null, 1000]]),
        ),
        (
            json!({ "filters": { "shop": 1 }, "dimensions": ["day"] }),
            json!([["2025-01-10", 400, 200.0], ["2025-01-13", 50, 50.0], ["2025-01-14", 0, null]]),
        ),
        (
            json!({ "filters": { "shop": 1 }, "grain": "week" }),
            json!([["2025-01-06", 1, 400, 200.0], ["2025-01-13", 1, 50, 50.0]]),
        ),
        (json!({ "grain": "quarter", "dimensions": [] }), json!([["2025-01-01", 1457, 291.4]])),
    ] {
        assert_eq!(ask(&server, &base, more.clone())["rows"], rows, "{more}");
    }
    let client = server.client();
    let download = with(&base, json!({ "format": "csv", "filters": { "shop": 2 } }));
    assert_eq!(client.send(client.post("/v1/report").json(&download)).must(), "shop,cents,basket\n2,7,7.0\n");
}

#[test]
fn text_in_a_reports_csv_cannot_become_a_formula() {
    let server = Trueup::serve(shop::PIPELINE, &[]);
    server.post("visits", &[visit(10, "=1+1", 1)]);
    let (client, request) = (server.client(), json!({ "model": "visits", "dimensions": ["visit"], "format": "csv" }));
    assert_eq!(client.send(client.post("/v1/report").json(&request)).must(), "visit\n'=1+1\n");
}

#[test]
fn a_period_is_lined_up_with_another() {
    let server = shops(&[]);
    for (model, metric) in [("shop_daily", "cents"), ("trip_events", "sum(cents)")] {
        let base = json!({ "model": model, "metrics": [metric], "filters": { "shop": [1, 2] }, "grain": "day",
            "from": "2025-01-13", "to": "2025-01-15", "compare": "previous", "totals": true });
        let (answer, previous) = (ask(&server, &base, json!({})), format!("{metric}_previous"));
        let none = if model == "shop_daily" { json!(0) } else { Json::Null };
        assert_eq!(answer["columns"][2], previous);
        assert_eq!(answer["rows"], json!([["2025-01-13", 50, 400], ["2025-01-14", none, 7]]));
        assert_eq!(answer["totals"], json!({ metric: 50, previous: 407 }));

        let months = json!({ "from": "2024-11-01", "to": "2024-11-30", "grain": "month",
            "compare": { "from": "2025-01-01", "to": "2025-01-31" } });
        assert_eq!(ask(&server, &base, months)["rows"], json!([["2024-11-01", none, 457]]));
    }
}

#[test]
fn what_does_not_add_up_is_never_added_up() {
    let server = shops(&[]);
    let base = json!({ "model": "shop_hourly", "filters": { "shop": 1 }, "metrics": ["euros", "unpaid"] });
    assert_eq!(ask(&server, &base, json!({}))["rows"], json!([[4.5, 3]]));
    for more in [
        json!({ "metrics": ["mean"] }),
        json!({ "metrics": ["odd"] }),
        json!({ "metrics": ["mean"], "grain": "day" }),
        json!({ "having": { "mean": { "gt": 0 } } }),
    ] {
        assert_mentions(&failure(server.client().report(&with(&base, more))).1, &["`hour`", "dimensions"]);
    }
    let hours = json!({ "metrics": ["mean", "euros"], "dimensions": ["hour"], "totals": true,
        "from": "2025-01-10T12:00", "to": "2025-01-13T10:00" });
    let answer = ask(&server, &base, hours);
    assert_eq!(answer["rows"], json!([["2025-01-10T12:00:00+01:00", 200.0, 4.0]]));
    assert_eq!(answer["totals"], json!({ "mean": null, "euros": 4.0 }));
}

#[test]
fn any_table_is_a_model() {
    let server = shops(&[]);
    for (request, rows) in [
        (
            json!({ "model": "trip_events", "dimensions": ["shop"], "filters": { "shop": 1 },
                "metrics": ["count", "orders", "distinct(visit)", "frequency(visit)", "avg(cents)", "max(cents)"] }),
            json!([[1, 6, 3, 3, 2.0, 150.0, 300]]),
        ),
        (json!({ "model": "orders", "metrics": ["sum(cents)"], "filters": { "visit": "it's \\" } }), json!([[7]])),
        (json!({ "model": "orders", "metrics": ["count"], "filters": { "visit": "' or ''='" } }), json!([[0]])),
        (json!({ "model": "trip_sessions", "dimensions": ["visit"], "filters": { "orders": 0 } }), json!([["d"]])),
        (
            json!({ "model": "orders", "details": true, "order": ["-cents"], "limit": 1, "to": "2025-01-10" }),
            json!([["2025-01-10T12:00:00+01:00", "a", 300]]),
        ),
        (json!({ "model": "system.days", "metrics": ["count"], "filters": { "stream": "orders" } }), json!([[3]])),
    ] {
        assert_eq!(server.client().report(&request).must()["rows"], rows, "{request}");
    }
    let listed: Json = serde_json::from_str(&server.client().get("/v1/models").must()).must();
    let models = listed["models"].as_array().unwrap();
    assert_eq!((&models[0]["time"], &models[0]["index"]), (&json!("day"), &json!("shop")));
    assert_eq!(models[0]["dimensions"], json!([{ "name": "shop", "type": "int" }, { "name": "day", "type": "date" }]));
    assert_eq!(models[1]["metrics"][0], json!({ "name": "mean", "type": "float", "combines": false }));
    for model in models {
        let names = |list: &str| model[list].as_array().unwrap().iter().map(|it| it["name"].clone()).collect::<Json>();
        let all = json!({ "model": model["name"], "dimensions": names("dimensions"), "metrics": names("metrics") });
        assert_ne!(server.client().report(&all).must()["rows"], json!([]));
    }
}

#[test]
fn an_answer_says_which_days_are_corrected() {
    let server = shops(&[]);
    server.write("both/visits.jsonl", lines(&[visit(10, "a", 1)]));
    server.write("both/orders.jsonl", lines(&[order(10, "a", 100)]));
    server.write("one/orders.jsonl", lines(&[order(11, "a", 1)]));
    server.run("correct --day 2025-01-10 both", &[]);
    server.run("correct --day 2025-01-11 one", &[]);
    let days = |from: u32, to: u32, state: &str| json!({ "from": format!("2025-01-{from}"), "to": format!("2025-01-{to}"), "state": state });
    let answer = server.client().report(&json!({ "model": "shop_daily", "metrics": ["cents"] })).must();
    assert_eq!(
        answer["days"],
        json!([days(10, 10, "corrected"), days(11, 11, "partly_corrected"), days(13, 14, "live")])
    );
    let answer = server.client().report(&json!({ "model": "orders", "metrics": ["count"], "to": "2025-01-12" })).must();
    assert_eq!(answer["days"], json!([days(10, 11, "corrected")]));
}

#[test]
fn pages_are_of_one_epoch() {
    let server = Trueup::serve(shop::PIPELINE, &[]);
    server.client().post_lines("orders", shop::many_orders(10, 2500).0).must();
    let base =
        json!({ "model": "orders", "dimensions": ["cents"], "metrics": ["count"], "page_size": 1000, "totals": true });
    let first = ask(&server, &base, json!({}));
    let (mut rows, mut next) = (first["rows"].as_array().unwrap().clone(), first["next"].clone());
    while !next.is_null() {
        server.post("orders", &[order(10, "late", 0), order(10, "late", 2000)]);
        let page = ask(&server, &base, json!({ "page": next }));
        for member in ["epoch", "totals", "row_count", "days", "columns"] {
            assert_eq!(page[member], first[member]);
        }
        rows.extend(page["rows"].as_array().unwrap().clone());
        next = page["next"].clone();
    }
    assert_eq!(first["row_count"], 2500);
    assert_eq!(rows, Vec::from_iter((1..=2500).map(|cents| json!([cents, 1]))));

    let other = with(&base, json!({ "page": first["next"], "metrics": ["sum(cents)"] }));
    assert_mentions(&failure(server.client().report(&other)).1, &["another request"]);
    assert_eq!(failure(server.client().report(&with(&base, json!({ "page": "0-1" })))).0, 404);
    let none = ask(&server, &base, json!({ "filters": { "cents": -1 } }));
    assert_eq!((&none["rows"], &none["row_count"], &none["next"]), (&json!([]), &json!(0), &Json::Null));
}
