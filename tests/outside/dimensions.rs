//! Dimensions: how they are filled, and how rollups and queries follow them.

mod fetching;
mod filling;
mod following;

use serde_json::Value as Json;

use crate::shop::{self, order, visit};
use crate::support::Trueup;

const TOWNS: &str = r#"
[rollup.town_daily]
sql = """
select s.town, cast(event_time as date) as day, coalesce(sum(cents), 0) as cents, count(distinct visit) as visits
from trip_events e left join shops s on e.shop = s.shop
group by all
"""

[dimension.shops]
key = "shop"
columns = { shop = "int", town = "text" }
"#;

const SHOPS: &str = "select * from shops order by shop";
const TAKINGS: &str = "select town, sum(cents) from town_daily group by 1 order by 1 nulls last";

/// `more` goes on from the dimension's table.
fn pipeline(more: &str) -> String {
    format!("{}{TOWNS}{more}", shop::PIPELINE)
}

/// Shops 1, 2 and 3 take 1, 20 and 300.
fn trade(server: &Trueup) {
    server.post("visits", &[visit(10, "a", 1), visit(10, "b", 2), visit(11, "c", 3)]);
    server.post("orders", &[order(10, "a", 1), order(10, "b", 20), order(11, "c", 300)]);
}

/// `rows` are those of a CSV file with the columns `shop` and `town`.
#[track_caller]
fn load(server: &Trueup, flags: &str, rows: &str) -> Json {
    server.write("shops.csv", format!("shop,town\n{rows}"));
    server.run(&format!("load shops.csv {flags}"), &[])["dimensions"]["shops"].clone()
}

fn status(server: &Trueup, column: &str) -> Json {
    server.value(&format!("select {column} from system.dimensions where dimension = 'shops'"))
}
