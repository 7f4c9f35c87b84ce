//! Reports on rollups with more than sums, and on the attributes of dimensions.

use serde_json::json;

use super::{ask, shops_with, with};
use crate::support::{Must, assert_mentions, failure};

const MORE: &str = r#"
[dimension.shops]
key = "shop"
delete_missing = true
columns = { shop = "int", city = "text" }

[rollup.city_daily]
sql = """
select s.city, cast(event_time as date) as day, min(cents) as least, max(cents) as most, count(distinct visit) as visits
from trip_events e left join shops s on e.shop = s.shop
group by all
"""
"#;

#[test]
fn attributes_are_columns_of_every_model_that_has_their_key() {
    let server = shops_with(MORE, &[]);
    let place = |shops: &str| {
        server.write("shops.csv", format!("shop,city\n{shops}"));
        server.run("load shops.csv", &[]);
    };
    for (shops, cities, in_ulm) in
        [("1,Ulm\n2,Bonn\n", json!([["Bonn", 7], ["Ulm", 450]]), 450), ("2,Ulm\n", json!([["Ulm", 7], [null, 450]]), 7)]
    {
        place(shops);
        for (model, metric) in [("shop_daily", "cents"), ("trip_events", "sum(cents)")] {
            let base = json!({ "model": model, "metrics": [metric], "filters": { "shop": [1, 2] } });
            assert_eq!(ask(&server, &base, json!({ "dimensions": ["shops.city"] }))["rows"], cities);
            for filters in [json!({ "shops.city": "Ulm" }), json!({ "shops.city": "Ulm", "shop": [1, 2] })] {
                assert_eq!(ask(&server, &base, json!({ "filters": filters }))["rows"], json!([[in_ulm]]));
            }
        }
    }
    let cities = json!({ "model": "visits", "dimensions": ["shop"], "having": { "distinct(shops.city)": 1 } });
    assert_eq!(server.client().report(&cities).must()["rows"], json!([[2]]));

    place("1,Ulm\n2,Ulm\n");
    let base = json!({ "model": "city_daily", "metrics": ["least", "most"], "filters": { "city": "Ulm" } });
    assert_eq!(ask(&server, &base, json!({}))["rows"], json!([[7, 300]]));
    let visits = with(&base, json!({ "metrics": ["visits"] }));
    assert_mentions(&failure(server.client().report(&visits)).1, &["`visits`", "`day`", "distinct(COLUMN)"]);
    assert_eq!(ask(&server, &visits, json!({ "from": "2025-01-10", "to": "2025-01-10" }))["rows"], json!([[1]]));
}
