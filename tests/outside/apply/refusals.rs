//! What cannot be done, or would destroy data, changes nothing.

use serde_json::{Value as Json, json};
use trueup_harness::feed::wait_for_delivery;

use super::{apply, edited, refused, shop, steps, with_order_columns};
use crate::shop::{PIPELINE, TAKINGS, at, order};
use crate::support::{Must, Trueup, assert_mentions, failure, lines};

#[test]
fn what_cannot_be_done_is_refused_even_with_force() {
    let mut server = shop(&[]);
    let in_orders = |pipeline: &str, line: &str| {
        edited(pipeline, "[stream.orders]\ntime = \"ts\"", &format!("[stream.orders]\n{line}"))
    };
    let kafka = "time = 'ts'\nkafka = { brokers = '127.0.0.1:1', topic = 't', avro = 'missing.avsc' }";
    for (pipeline, words) in [
        (edited(PIPELINE, "Europe/Berlin", "UTC"), &["Europe/Berlin", "timezone"][..]),
        (in_orders(&with_order_columns("paid = 'timestamp'"), "time = 'paid'"), &["orders", "`ts`", "other days"]),
        (in_orders(&with_order_columns("serial = 'int'"), "time = 'ts'\nid = ['serial']"), &["serial", "`id`"]),
        (in_orders(PIPELINE, kafka), &["missing.avsc"]),
        (edited(PIPELINE, "sum(cents)", "sum(scents)"), &["next.toml:", "scents"]),
    ] {
        assert_mentions(&refused(&server, &pipeline, &["--force"]), words);
    }
    let post = |body: &[u8]| failure(server.client().send(server.client().post("/v1/pipeline").body(body.to_vec())));
    assert_mentions(&post(b"[stream.a]\ntime = 1").1, &["pipeline:"]);
    assert_mentions(&post(&vec![b'#'; 2 << 20]).1, &["limit"]);
    assert_eq!((post(b"").0, post(b"\xff").0), (400, 400));

    server.post("orders", &[order(10, "a", 300)]);
    server.write("pipeline.toml", edited(PIPELINE, "Europe/Berlin", "UTC"));
    assert!(server.restart().is_err());
    server.write("pipeline.toml", PIPELINE);
    server.restart().must();
    assert_eq!(server.rows(TAKINGS), json!([[1, 301], [2, 20]]));
}

#[test]
fn the_zone_can_change_until_there_are_rows() {
    let server = Trueup::serve(PIPELINE, &[]);
    assert_eq!(server.client().post_lines("orders", "{}").must().rejected, 1);
    apply(&server, &edited(PIPELINE, "Europe/Berlin", "Asia/Tokyo"), &[]);
    server.post("orders", &[json!({ "ts": at(10, "23:00") })]);
    assert_eq!(server.value("select day from system.days"), "2025-01-11");
    assert_mentions(&server.rows("select time from system.rejected").to_string(), &["+09:00"]);
}

#[test]
fn dropping_a_column_needs_force_where_undeclared_fields_are_not_kept() {
    let lean = |pipeline: &str| edited(pipeline, "[stream.orders]", "[stream.orders]\nkeep_undeclared = false");
    let server = Trueup::serve(&lean(&with_order_columns("coupon = 'text'")), &[]);
    server.post("orders", &[json!({ "ts": at(10, "12:00"), "coupon": "x" })]);
    for kind in ["int", "text"] {
        apply(&server, &lean(&with_order_columns(&format!("coupon = '{kind}'"))), &[]);
    }
    assert_eq!(apply(&server, &lean(PIPELINE), &["--dry-run"])["steps"][0]["needs_force"], true);
    assert_mentions(&refused(&server, &lean(PIPELINE), &[]), &["orders.coupon", "lost", "--force"]);
    assert_eq!(server.value("select coupon from orders"), "x");
    apply(&server, &lean(PIPELINE), &["--force"]);
    apply(&server, &with_order_columns("coupon = 'text'"), &[]);
    assert_eq!(server.rows("select coupon from orders"), json!([[null]]));
}

#[test]
fn what_stored_rows_cannot_follow_needs_force() {
    let orders = |line: &str| edited(PIPELINE, "[stream.orders]", &format!("[stream.orders]\n{line}"));
    let (server, large) = (Trueup::serve(PIPELINE, &[]), orders("where = 'cents > 5'"));
    apply(&server, &large, &[]);
    server.post("orders", &[order(10, "a", 1), order(10, "a", 20)]);
    let timed = |time: &str| large.replace("ts = \"timestamp\"", &format!("ts = {{ type = 'timestamp', {time} }}"));
    for (pipeline, what) in [
        (PIPELINE.to_owned(), "`where`"),
        (edited(&large, "cents = \"int\"", "cents = { type = 'int', from = 'total' }"), "`where`"),
        (orders("where = 'cents > 5'\nunnest = 'items'"), "`unnest`"),
        (timed("from = 'paid'"), "time column"),
    ] {
        assert_mentions(&refused(&server, &pipeline, &[]), &["stream orders", &format!("the old {what}"), "--force"]);
    }
    apply(&server, &timed("format = '%+'"), &[]);

    apply(&server, PIPELINE, &["--force"]);
    assert_eq!(server.rows(TAKINGS), json!([[null, 20]]));
    server.write("orders.jsonl", lines(&[order(10, "a", 1), order(10, "a", 20)]));
    server.run("correct orders.jsonl --day 2025-01-10", &[]);
    assert_eq!(server.rows(TAKINGS), json!([[null, 21]]));
}

#[test]
fn dropping_a_route_needs_force_until_it_has_delivered() {
    let server = Trueup::serve(&format!("{PIPELINE}[route.out]\nfrom = 'orders'\nfiles = {{ to = 'out' }}"), &[]);
    server.write("out/day=2025-01-10", "in the way");
    server.post("orders", &[order(10, "a", 1)]);
    assert_mentions(&refused(&server, PIPELINE, &[]), &["drop route out", "yet to deliver", "--force"]);
    std::fs::remove_file(server.path("out/day=2025-01-10")).must();
    wait_for_delivery(server.client()).must();
    assert_eq!(steps(&apply(&server, PIPELINE, &[])), ["drop route out"]);
}

#[test]
fn only_an_admin_applies_and_the_last_one_stays() {
    let server = shop(&[]);
    let [first, second] = [(); 2].map(|()| server.run("token first", &[]));
    let with_admin = |token: &Json| format!("{PIPELINE}\n[access]\nadmins = {{ ops = {} }}", token["hash"]);
    let send = |token: &Json, path: &str, body: String| {
        let request = server.client().post(path).bearer_auth(token["secret"].as_str().unwrap());
        server.client().call::<Json>(request.body(body))
    };
    assert_eq!(steps(&apply(&server, &with_admin(&first), &[])), ["add access "]);
    assert_mentions(&refused(&server, PIPELINE, &[]), &["needs a token"]);
    let wanted = json!({ "tokens": [{ "name": "app", "roles": ["read", "write"] }] });
    let writer = send(&first, "/v1/tokens", wanted.to_string()).must()["tokens"][0].take();
    assert_eq!(failure(send(&writer, "/v1/pipeline", with_admin(&second))).0, 403);
    assert_mentions(&failure(send(&first, "/v1/pipeline?force=true", PIPELINE.into())).1, &["no admin"]);

    send(&first, "/v1/pipeline", with_admin(&second)).must();
    assert_eq!(failure(send(&first, "/v1/checkpoint", String::new())).0, 401);
    send(&second, "/v1/checkpoint", String::new()).must();
    assert_eq!(
        send(&writer, "/v1/sql", json!({ "sql": TAKINGS }).to_string()).must()["rows"],
        json!([[1, 1], [2, 20]])
    );
}
