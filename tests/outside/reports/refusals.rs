//! Wrong requests, and what they are told.

use serde_json::json;

use super::{shops, with};
use crate::support::{assert_mentions, failure};

#[test]
fn a_mistake_is_named_with_its_remedy() {
    let (server, base) = (shops(&[]), json!({ "model": "shop_daily", "metrics": ["cents"] }));
    let week = |compare| json!({ "from": "2025-01-06", "to": "2025-01-12", "compare": compare });
    for (more, words) in [
        (json!({ "model": "shop_dialy" }), "did you mean `shop_daily`"),
        (json!({ "metrics": ["cent"] }), "did you mean `cents`"),
        (json!({ "metrics": ["shop"] }), "`shop` is a dimension"),
        (json!({ "metrics": ["cents", "cents"] }), "two columns named `cents`"),
        (json!({ "metrics": ["distinct(shop)"] }), "unknown metric"),
        (json!({ "metrics": [] }), "needs `dimensions` or `metrics`"),
        (json!({ "metric": ["cents"] }), "unknown field `metric`"),
        (json!({ "model": "orders" }), "`sum(cents)`"),
        (json!({ "model": "orders", "metrics": ["sum(visit)"] }), "takes numbers"),
        (json!({ "model": "orders", "metrics": ["median(cents)"] }), "unknown function"),
        (json!({ "dimensions": ["\"; select 1"] }), "unknown dimension"),
        (json!({ "dimensions": vec!["shop"; 101] }), "at most 100"),
        (json!({ "filters": { "cents": 1 } }), "`having`"),
        (json!({ "filters": { "shop": "1 or true" } }), "no value of type int"),
        (json!({ "filters": { "shop": "nan" } }), "no value of type int"),
        (json!({ "filters": { "shop": [[1]] } }), "no value of type int"),
        (json!({ "filters": { "shop": { "above": 1 } } }), "gte"),
        (json!({ "filters": { "shop": { "gt": null } } }), "null is no value"),
        (json!({ "filters": { "shop": vec![1; 10_001] } }), "at most 10000"),
        (json!({ "filters": { "day": "2025-02-30" } }), "no value of type date"),
        (json!({ "model": "orders", "metrics": ["count"], "filters": { "ts": "2025-01-10" } }), "whole days"),
        (
            json!({ "model": "orders", "metrics": ["count"], "filters": { "ts": { "lte": "2025-01-10" } } }),
            "whole days",
        ),
        (json!({ "model": "orders", "metrics": ["count(*)"] }), "ask for `count`"),
        (json!({ "dimensions": "shop" }), "`dimensions` is wrong"),
        (json!({ "from": "yesterday" }), "a day like"),
        (json!({ "from": "2025-01-10T10:00" }), "a day like"),
        (json!({ "from": "2025-01-10", "to": "2025-01-09" }), "period is empty"),
        (json!({ "grain": "hour" }), "whole days"),
        (json!({ "grain": "decade" }), "quarter"),
        (json!({ "order": ["day"] }), "order by"),
        (json!({ "compare": "previous" }), "`from` and `to`"),
        (week(json!("last")), "\"previous\""),
        (week(json!({ "from": "2025-01-01", "to": "2025-01-06" })), "overlaps"),
        (json!({ "details": true }), "plain rows"),
        (json!({ "page_size": 0 }), "page_size"),
        (json!({ "format": "csv", "totals": true }), "only JSON"),
        (json!({ "format": "xls" }), "parquet"),
    ] {
        let (status, message) = failure(server.client().report(&with(&base, more)));
        assert!([400, 404].contains(&status), "{status}: {message}");
        assert_mentions(&message, &[words]);
    }
}
