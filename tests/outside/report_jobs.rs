//! Report jobs: submitted, kept, downloaded and expired, and seen only by whom they concern.

mod schedules;

use reqwest::Method;
use serde_json::{Value as Json, json};

use crate::shop::{self, TAKINGS, order, visit};
use crate::support::{Must, Trueup, assert_mentions, eventually, failure};

/// It would take days.
const ENDLESS: &str = "select max(value % 7) from range(1000000000000000)";

fn shop(more: &str) -> Trueup {
    let server = Trueup::serve(&format!("{}{more}", shop::PIPELINE), &[]);
    stock(&server);
    server
}

fn stock(server: &Trueup) {
    server.post("visits", &[visit(10, "a", 7), visit(10, "b", 8)]);
    server.post("orders", &[order(10, "a", 500), order(10, "b", 30), order(11, "a", -2)]);
}

fn id_of(job: &Json) -> String {
    job["id"].as_str().unwrap().to_owned()
}

fn submit(server: &Trueup, query: &str) -> String {
    id_of(&server.run("report submit", &[query]))
}

fn download(server: &Trueup, id: &str) -> String {
    server.cli(&["report", "download", id]).must()
}

fn await_state(server: &Trueup, id: &str, state: &str) {
    eventually(&format!("the job to be {state}"), || server.run("report show", &[id])["state"] == state);
}

fn stored_answers(server: &Trueup) -> usize {
    server.stored_files().iter().filter(|file| file.starts_with(server.data().join("reports"))).count()
}

#[test]
fn an_answer_stays_as_it_was_across_writes_crashes_and_checkpoints() {
    let mut server = shop("");
    let request = json!({ "model": "shop_daily", "dimensions": ["shop"], "metrics": ["cents"], "to": "2025-01-10" });
    let ids =
        [submit(&server, TAKINGS), submit(&server, &request.to_string()), submit(&server, "select 1 as n limit 0")];
    let answers = ids.each_ref().map(|id| download(&server, id));
    assert!(answers[0].ends_with("\n7,498\n8,30\n"), "{answers:?}");
    assert_eq!(answers[1..], ["shop,cents\n7,500\n8,30\n", "n\n"]);

    server.post("orders", &[order(10, "a", 1)]);
    for _ in 0..2 {
        server.restart().must();
        server.run("checkpoint", &[]);
        assert_eq!(ids.each_ref().map(|id| download(&server, id)), answers);
    }
    let listed = server.rows("select state, rows, attempts from system.reports order by submitted");
    assert_eq!(listed, json!([["done", 2, 1], ["done", 2, 1], ["done", 0, 1]]));
}

#[test]
fn a_large_answer_comes_back_whole_as_csv_and_as_parquet() {
    let server = shop("");
    let sql = "select 1736506800 + value as ts, md5(cast(value as text)) as visit, value as cents from range(400000)";
    let job = server.run("report submit --output orders.parquet", &[sql]);
    assert!(job["rows"] == 400_000 && stored_answers(&server) > 1, "{job}");
    let csv = download(&server, &id_of(&job));
    let sum: i64 = csv.lines().skip(1).map(|line| line.rsplit(',').next().unwrap().parse::<i64>().unwrap()).sum();
    assert_eq!(sum, 400_000 * 399_999 / 2);
    assert_eq!(server.run("check pipeline.toml orders.parquet", &[])["streams"]["orders"]["accepted"], 400_000);
}

#[test]
fn text_in_a_csv_cannot_become_a_formula() {
    let server = shop("");
    let sql = r#"select '=1+1' as "@a", '-2,+A1' as b, '-5' as c, -5 as d, -0.5 as e, 'a-b' as f"#;
    assert_eq!(download(&server, &submit(&server, sql)), "'@a,b,c,d,e,f\n'=1+1,\"'-2,+A1\",-5,-5,-0.5,a-b\n");
}

#[test]
fn a_wrong_request_is_refused_or_fails_once() {
    let server = shop("");
    assert_mentions(&server.refusal("report submit --wait", &["select cent from orders"]), &["failed", "cents"]);
    assert_mentions(&server.refusal("report submit --wait", &["drop table orders"]), &["failed"]);
    assert_eq!(server.rows("select state, attempts from system.reports"), json!([["failed", 1], ["failed", 1]]));
    let id = server.value("select min(id) from system.reports");
    assert_eq!(failure(server.client().get(&format!("/v1/reports/{}/result", id.as_str().unwrap()))).0, 409);

    let post = |body: Json| failure(server.client().send(server.client().post("/v1/reports").json(&body))).0;
    assert_eq!(post(json!({})), 400);
    assert_eq!(post(json!({ "report": { "model": "orders", "dimension": [] } })), 400);
    assert_eq!(post(json!({ "sql": "select 1", "keep_seconds": 0 })), 400);
    assert_eq!(post(json!({ "sql": " ".repeat(70_000) })), 413);
    assert_eq!(post(json!({ "name": "daily", "from": "2025-01-10" })), 404);
}

#[test]
fn jobs_go_on_after_a_restart_and_can_be_cancelled() {
    let mut server = shop("");
    let [endless, dropped, behind] = [ENDLESS, "select 1", "select 2 as n"].map(|sql| submit(&server, sql));
    await_state(&server, &endless, "running");
    assert_eq!(server.run("report cancel", &[&dropped])["state"], "cancelled");
    server.restart().must();
    eventually("a second attempt", || server.run("report show", &[&endless])["attempts"] == 2);
    assert!(server.terminate().must().success());
    server.restart().must();
    await_state(&server, &endless, "running");
    assert_eq!(server.run("report show", &[&endless])["attempts"], 2, "a clean stop costs no attempt");

    for _ in 0..18 {
        submit(&server, "select 3");
    }
    assert_mentions(&server.refusal("report submit", &["select 4"]), &["20", "waiting"]);
    assert_eq!(server.run("report cancel", &[&endless])["state"], "cancelled");
    assert_eq!(download(&server, &behind), "n\n2\n");
    assert_mentions(&server.refusal("report download", &[&dropped]), &["cancelled"]);
}

#[test]
fn a_passing_fault_of_the_store_is_retried() {
    let server = shop("");
    // A file where the folder of answers belongs.
    std::fs::write(server.data().join("reports"), "").must();
    let id = submit(&server, "select 1 as n");
    eventually("a fault", || server.run("report show", &[&id])["error"]["code"] == "unavailable");
    std::fs::remove_file(server.data().join("reports")).must();
    assert_eq!(download(&server, &id), "n\n1\n");
    let job = server.run("report show", &[&id]);
    assert!(job["attempts"].as_u64() > Some(1) && job["error"].is_null(), "{job}");
}

#[test]
fn answers_expire_and_leave_the_store() {
    let server = shop("");
    // It may expire before a client that waits has asked. The next job ends after it.
    let brief = id_of(&server.run("report submit --keep 1s", &["select 1"]));
    let [deleted, kept] = ["select 2", "select 3 as n"].map(|sql| id_of(&server.run("report submit --wait", &[sql])));
    server.run("report delete", &[&deleted]);
    eventually("two answers to be gone", || {
        server.run("checkpoint", &[]);
        stored_answers(&server) == 1
    });
    assert_mentions(&server.refusal("report download", &[&brief]), &["expired"]);
    assert_eq!(download(&server, &kept), "n\n3\n");
}

#[test]
fn a_job_has_its_tokens_tenant_and_no_other_token_sees_it() {
    let server = shop("[report.all]\nschedule = '0 0 1 1 *'\nsql = 'select * from orders'\nto = 'out'\n");
    let call = |secret: &str, method: Method, path: &str, body: Json| {
        let request = server.client().request(method, path).json(&body);
        server.client().send(if secret.is_empty() { request } else { request.bearer_auth(secret) })
    };
    let parsed = |text: String| serde_json::from_str::<Json>(&text).must();
    let token = |secret: &str, token: Json| {
        let issued = parsed(call(secret, Method::POST, "/v1/tokens", json!({ "tokens": [token] })).must());
        issued["tokens"][0]["secret"].as_str().unwrap().to_owned()
    };
    let admin = token("", json!({ "name": "boss", "roles": ["admin"] }));
    let analyst = token(&admin, json!({ "name": "analyst", "roles": ["read"] }));
    let [seven, eight] = ["7", "8"].map(|shop| {
        let tenant = json!({ "column": "shop", "value": shop });
        token(
            &admin,
            json!({ "name": format!("s{shop}"), "roles": ["read"], "tenant": tenant, "limits": { "rows": 1 } }),
        )
    });
    let finished = |secret: &str, body: Json| {
        let id = id_of(&parsed(call(secret, Method::POST, "/v1/reports", body).must()));
        parsed(call(secret, Method::GET, &format!("/v1/reports/{id}?wait=60"), Json::Null).must())
    };

    let job = finished(&seven, json!({ "sql": "select shop, cents from shop_daily order by day" }));
    let path = |end: &str| format!("/v1/reports/{}{end}", id_of(&job));
    for secret in [&seven, &admin] {
        assert_eq!(call(secret, Method::GET, &path("/result"), Json::Null).must(), "shop,cents\n7,500\n7,-2\n");
    }
    for secret in [&eight, &analyst] {
        for (method, end) in
            [(Method::GET, ""), (Method::GET, "/result"), (Method::POST, "/cancel"), (Method::DELETE, "")]
        {
            assert_eq!(failure(call(secret, method, &path(end), Json::Null)).0, 404);
        }
        assert_eq!(call(secret, Method::GET, "/v1/reports", Json::Null).must(), r#"{"reports":[]}"#);
        let run = json!({ "name": "all", "from": "2025-01-10" });
        assert_eq!(failure(call(secret, Method::POST, "/v1/reports", run)).0, 403);
    }
    let count = json!({ "sql": "select count(*) from system.reports" });
    let seen = [&analyst, &admin]
        .map(|secret| parsed(call(secret, Method::POST, "/v1/sql", count.clone()).must())["rows"].take());
    assert_eq!(seen, [json!([[0]]), json!([[1]])]);
    for hidden in ["orders", "system.reports"] {
        assert_eq!(finished(&seven, json!({ "sql": format!("select * from {hidden}") }))["error"]["code"], "not_found");
    }
}
