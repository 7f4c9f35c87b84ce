//! The OpenAPI document, held to the router and to real answers.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use reqwest::Method;
use serde_json::{Value as Json, json};
use trueup_harness::launcher::files_under;

use crate::shop::{self, order, visit};
use crate::support::{Must, Trueup};

fn document(server: &Trueup) -> Json {
    serde_json::from_str(&server.client().get("/v1/openapi.json").must()).must()
}

/// A router cannot list its paths, so they are taken from the source.
fn routed_paths() -> BTreeSet<String> {
    let sources = files_under(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"));
    let source: String = sources.iter().flat_map(std::fs::read_to_string).collect();
    let path = |call: &str| Some(call.trim_start().strip_prefix("\"/")?.split('"').next()?.replace('*', ""));
    source.split(".route(").skip(1).filter_map(path).map(|path| format!("/{path}")).collect()
}

#[test]
fn the_document_has_every_route_and_no_other() {
    let server = Trueup::serve(shop::PIPELINE, &[]);
    let document = document(&server);
    assert_eq!(document["info"]["version"], env!("CARGO_PKG_VERSION"));
    let paths: BTreeMap<String, BTreeMap<String, Json>> = serde_json::from_value(document["paths"].clone()).must();
    assert_eq!(paths.keys().cloned().collect::<BTreeSet<_>>(), routed_paths());
    for (path, operations) in paths {
        let refusal = server.client().request(Method::PATCH, &path.replace(['{', '}'], "")).send().must();
        let allowed = refusal.headers()["allow"].to_str().must().to_lowercase();
        let allowed: BTreeSet<_> = allowed.split(',').filter(|method| *method != "head").collect();
        assert_eq!(allowed, operations.keys().map(String::as_str).collect(), "{path}");
    }
}

/// Whether `value` is as `schema` says, with no member that it does not name.
fn fits(value: &Json, schema: &Json, document: &Json) -> bool {
    if let Some(name) = schema["$ref"].as_str() {
        return fits(value, document.pointer(&name[1..]).unwrap(), document);
    }
    let list = |keyword: &str| match &schema[keyword] {
        Json::Null => Vec::new(),
        other => other.as_array().cloned().unwrap_or_else(|| vec![other.clone()]),
    };
    let has_type = |name: &Json| match value {
        Json::Null => name == "null",
        Json::Bool(_) => name == "boolean",
        Json::Number(number) => name == "number" || (name == "integer" && !number.is_f64()),
        Json::String(_) => name == "string",
        Json::Array(items) => name == "array" && items.iter().all(|item| fits(item, &schema["items"], document)),
        Json::Object(members) => {
            let of = |name| schema.get("properties").map_or(Some(&schema["additionalProperties"]), |all| all.get(name));
            name == "object"
                && list("required").iter().all(|name| members.contains_key(name.as_str().unwrap()))
                && members.iter().all(|(name, member)| of(name).is_some_and(|of| fits(member, of, document)))
        }
    };
    let any =
        |keyword: &str, test: &dyn Fn(&Json) -> bool| schema.get(keyword).is_none() || list(keyword).iter().any(test);
    any("type", &has_type)
        && any("enum", &|option| option == value)
        && any("const", &|option| option == value)
        && any("oneOf", &|option| fits(value, option, document))
}

#[test]
fn requests_and_answers_fit_their_schemas() {
    let dimension = "[dimension.shops]\nkey = 'shop'\ncolumns = { shop = 'int', city = 'text' }";
    let server = Trueup::serve(&format!("{}{dimension}", shop::PIPELINE), &[]);
    let (document, client) = (document(&server), server.client());
    // `name` stands for the path's parameter, and may bring a query.
    let call = |method: Method, path: &str, name: &str, body: Json| {
        let operation = &document["paths"][path][method.as_str().to_lowercase()];
        let schema = |part: &Json| part["content"]["application/json"]["schema"].clone();
        assert!(body.is_null() || fits(&body, &schema(&operation["requestBody"]), &document), "{path}: {body}");
        let request = client.request(method, &path.replace("{name}", name).replace("{id}", name));
        let response = if body.is_null() { request } else { request.json(&body) }.send().must();
        let expected = schema(&operation["responses"][response.status().as_str()]);
        let answer: Json = response.json().must();
        assert!(!expected.is_null() && fits(&answer, &expected, &document), "{path}: {answer}");
        answer
    };
    let (get, post) = (
        |path, name: &str| call(Method::GET, path, name, Json::Null),
        |path, name: &str, body| call(Method::POST, path, name, body),
    );

    post("/v1/streams/{name}", "visits", visit(10, "a", 1));
    server.post("orders", &[order(10, "a", 5), order(10, "b", 7)]);
    post("/v1/dimensions/{name}", "shops", json!({ "shop": 1, "city": "Ulm" }));
    post("/v1/sql", "", json!({ "sql": "select * from shop_daily" }));
    let report = json!({ "model": "shop_daily", "dimensions": ["shop"], "metrics": ["cents"], "order": ["-cents"],
        "filters": { "shop": { "not": [2] } }, "from": "2025-01-10", "to": "2025-01-10", "compare": "previous" });
    post("/v1/report", "", report.clone());
    post("/v1/report", "", json!({ "model": "orders", "metrics": ["count"], "totals": true, "page_size": 1 }));
    let job = post("/v1/reports", "", json!({ "report": report }));
    get("/v1/reports/{id}", &format!("{}?wait=60", job["id"].as_str().unwrap()));

    let upload = post("/v1/uploads", "", order(10, "b", 6));
    let files = json!([{ "stream": "orders", "path": "orders.jsonl", "upload": upload["upload"] }]);
    let job = post("/v1/corrections", "", json!({ "day": "2025-01-10", "files": files, "force": true }));
    assert_eq!(get("/v1/jobs/{id}", &format!("{}?wait=60", job["id"].as_str().unwrap()))["state"], "done");
    get("/v1/sessions/{name}", "trip?visit=a");
    post("/v1/streams/{name}/rejected/replay", "orders", json!({}));
    for path in ["/v1/checkpoint", "/v1/purge", "/v1/verify", "/v1/promote"] {
        post(path, "", Json::Null);
    }
    for (path, operations) in document["paths"].as_object().unwrap().iter().filter(|(path, _)| !path.contains('{')) {
        if operations.pointer("/get/responses/200/content/application~1json").is_some() {
            get(path, "");
        }
    }
    post("/v1/tokens", "", json!({ "tokens": [{ "name": "first", "roles": ["admin"] }] }));
}
