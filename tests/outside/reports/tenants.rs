//! Reports for a token that is bound to one shop.

use serde_json::{Value as Json, json};

use super::{shops, with};
use crate::support::{Must, assert_mentions, failure};

#[test]
fn a_shop_gets_only_its_own_rows_by_every_way_of_asking() {
    let server = shops(&[]);
    let client = server.client();
    let shop = |name: &str| json!({ "name": name, "roles": ["read"], "tenant": { "column": "shop", "value": name } });
    let issue = |request: reqwest::blocking::RequestBuilder, token: Json| {
        let issued: Json = client.call(request.json(&json!({ "tokens": [token] }))).must();
        issued["tokens"][0]["secret"].as_str().unwrap().to_owned()
    };
    let admin = issue(client.post("/v1/tokens"), json!({ "name": "admin", "roles": ["admin"] }));
    let [one, two] = ["1", "2"].map(|name| issue(client.post("/v1/tokens").bearer_auth(&admin), shop(name)));
    let ask =
        |secret: &str, request: &Json| client.call::<Json>(client.post("/v1/report").bearer_auth(secret).json(request));

    for (model, metric) in [("shop_daily", "cents"), ("trip_events", "sum(cents)")] {
        let base = json!({ "model": model, "dimensions": ["shop"], "metrics": [metric], "totals": true });
        // The admin goes first, so that any plan that is kept was made for all shops.
        let own = with(&base, json!({ "filters": { "shop": 1 } }));
        assert_eq!(ask(&admin, &own).must()["rows"], json!([[1, 450]]));
        assert_eq!(ask(&two, &own).must()["rows"], json!([]));
        for filters in [json!({}), json!({ "shop": [1, 2, null] }), json!({ "shop": { "gte": 1 } })] {
            let answer = ask(&two, &with(&base, json!({ "filters": filters }))).must();
            assert_eq!((&answer["rows"], &answer["totals"][metric]), (&json!([[2, 7]]), &json!(7)));
        }
    }
    let means = json!({ "model": "shop_hourly", "dimensions": ["hour"], "metrics": ["mean"], "page_size": 2 });
    let next = with(&means, json!({ "page": ask(&one, &means).must()["next"] }));
    assert_eq!(ask(&one, &next).must()["rows"][1], json!(["2025-01-13T12:00:00+01:00", 50.0]));
    assert_eq!(failure(ask(&two, &next)).0, 404);

    for model in ["orders", "order", "system.days"] {
        let (status, message) = failure(ask(&two, &json!({ "model": model, "details": true })));
        assert_eq!(status, 404);
        assert_mentions(&message, &["choose from shop_daily, shop_hourly, trip_events, trip_sessions, visits"]);
    }
    let listed: Json = client.call(client.request(reqwest::Method::GET, "/v1/models").bearer_auth(&two)).must();
    assert_eq!(listed["models"].as_array().unwrap().len(), 5);
}
