//! A pipeline small enough that a test can state its answers by hand.

use serde_json::{Value as Json, json};

/// `orders` has no id, so a row that is taken twice shows.
pub const PIPELINE: &str = r#"
timezone = "Europe/Berlin"

[stream.visits]
time = "ts"
id = ["visit"]
columns = { ts = "timestamp", visit = "text", shop = "int" }

[stream.orders]
time = "ts"
columns = { ts = "timestamp", visit = "text", cents = "int" }

[session.trip]
root = "visits"
key = ["visit"]
within = { orders = "2d" }

[rollup.shop_daily]
sql = """
select shop, cast(event_time as date) as day,
       count(*) filter (where stream = 'orders') as orders, coalesce(sum(cents), 0) as cents
from trip_events
group by all
"""
"#;

/// What each shop has taken; what matched no visit comes last.
pub const TAKINGS: &str = "select shop, sum(cents) from shop_daily group by 1 order by 1 nulls last";
pub const ORDERS_AND_CENTS: &str = "select sum(orders), sum(cents) from shop_daily";

/// A time of day in January 2025, on the pipeline's clock.
pub fn at(day: u32, clock: &str) -> String {
    format!("2025-01-{day:02}T{clock}:00+01:00")
}

pub fn visit(day: u32, visit: &str, shop: i64) -> Json {
    json!({ "ts": at(day, "10:00"), "visit": visit, "shop": shop })
}

pub fn order(day: u32, visit: &str, cents: i64) -> Json {
    json!({ "ts": at(day, "12:00"), "visit": visit, "cents": cents })
}

/// JSON Lines of orders for 1, 2, … `count` cents, and what they give for [`ORDERS_AND_CENTS`].
pub fn many_orders(day: u32, count: u64) -> (String, Json) {
    let time = at(day, "12:00");
    let line = |cents| format!("{{\"ts\":\"{time}\",\"visit\":\"v{}\",\"cents\":{cents}}}\n", cents % 5000);
    ((1..=count).map(line).collect(), json!([[count, count * (count + 1) / 2]]))
}
