use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::{Json, Router};
use serde_json::{Value, json};

use super::{expect_orders, expect_state, shared_broker, shop_on};
use crate::support::{Must, Trueup, assert_mentions, eventually};

fn schema(cents: &str, more: &[Value]) -> String {
    let time = json!({ "type": "long", "logicalType": "timestamp-millis" });
    let fields = [json!({ "name": "ts", "type": time }), json!({ "name": "cents", "type": ["null", cents] })];
    json!({ "type": "record", "name": "Order", "fields": ([&fields, more].concat()) }).to_string()
}

fn long(number: u64) -> Vec<u8> {
    let groups = (2 * number).max(1).ilog2() / 7;
    (0..=groups)
        .map(|group| ((2 * number) >> (7 * group)) as u8 & 0x7f | if group < groups { 0x80 } else { 0 })
        .collect()
}

fn order(cents: u64) -> Vec<u8> {
    [long(1_735_729_200_000), long(1), long(cents)].concat()
}

fn framed(id: u32, value: &[u8]) -> Vec<u8> {
    [&[0][..], &id.to_be_bytes(), value].concat()
}

/// Answers as Confluent's registry does, to the user `shop` with the password `open`.
async fn registry(State(is_up): State<Arc<AtomicBool>>, headers: HeaderMap, uri: Uri) -> (StatusCode, Json<Value>) {
    if !is_up.load(Ordering::Relaxed) || headers.get("authorization").is_none_or(|given| given != "Basic c2hvcDpvcGVu")
    {
        return (StatusCode::SERVICE_UNAVAILABLE, Json(json!({})));
    }
    let answer = match uri.path() {
        "/schemas/ids/1" => json!({ "schema": schema("long", &[]) }),
        "/schemas/ids/2" => json!({
            "schema": schema("int", &[json!({ "name": "visit", "type": "Visit" })]),
            "references": [{ "name": "Visit", "subject": "visit", "version": 3 }],
        }),
        "/subjects/visit/versions/3" => {
            json!({ "schema": json!({ "type": "enum", "name": "Visit", "symbols": ["v", "w"] }).to_string() })
        }
        _ => return (StatusCode::NOT_FOUND, Json(json!({ "error_code": 40403 }))),
    };
    (StatusCode::OK, Json(answer))
}

#[test]
fn framed_values_are_read_by_the_registrys_schemas() {
    let Some(broker) = shared_broker() else { return };
    let (runtime, is_up) = (tokio::runtime::Runtime::new().must(), Arc::new(AtomicBool::new(false)));
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).must();
    let url = format!("http://{}", listener.local_addr().must());
    runtime.spawn(axum::serve(listener, Router::new().fallback(registry).with_state(is_up.clone())).into_future());

    broker.create_topic("framed", 1).must();
    let (writer, with_visit) = (broker.writer(&[]).must(), [order(2), long(1)].concat());
    let good = [framed(1, &order(1)), framed(2, &with_visit), framed(1, &order(3))];
    let bad = [framed(9, &order(900)), framed(1, &order(900)[..3]), b"{}".to_vec()];
    good.iter().zip(&bad).flat_map(<[_; 2]>::from).for_each(|value| writer.send("framed", 0, Some(value)).must());
    writer.flush().must();

    let avro = format!("avro = {{ registry = '{url}', user = 'shop', password = {{ env = 'REGISTRY_PASSWORD' }} }}");
    let mut server = Trueup::new(&shop_on(&broker, "framed", &avro));
    server.set_env("REGISTRY_PASSWORD", "open");
    server.set_env("NO_PROXY", "127.0.0.1");
    server.start(&[]).must();
    expect_state(&server, "retrying", &["schema registry", "503"]);
    assert_eq!(server.count("system.rejected"), 0, "an outage of the registry rejected messages");

    is_up.store(true, Ordering::Relaxed);
    eventually("all to be read", || server.value("select next_offset from system.sources") == 6);
    expect_orders(&server, 3);
    assert_eq!(
        server.rows("select ts, cents from orders where visit = 'w'"),
        json!([["2025-01-01T12:00:00+01:00", 2]])
    );
    let reasons = server.rows("select reason from system.rejected").to_string();
    assert_mentions(&reasons, &["schemas/ids/9", "cut off", "framing"]);
}

#[test]
fn bare_values_are_read_by_a_schema_file_and_replayed_once_it_is_right() {
    let Some(broker) = shared_broker() else { return };
    broker.create_topic("bare", 1).must();
    let writer = broker.writer(&[]).must();
    (1..=3).for_each(|cents| writer.send("bare", 0, Some(&order(cents))).must());
    writer.flush().must();

    let mut server = Trueup::new(&shop_on(&broker, "bare", "avro = { schema = 'order.avsc' }"));
    assert_mentions(&server.start(&[]).unwrap_err().to_string(), &["order.avsc"]);
    server.write("order.avsc", schema("double", &[]));
    server.restart().must();
    eventually("the values to be rejected", || server.count("system.rejected") == 3);

    server.write("order.avsc", schema("long", &[]));
    server.restart().must();
    assert_eq!(server.run("replay --rejected", &[])["admitted"], 3);
    writer.send("bare", 0, Some(&order(4))).must();
    expect_orders(&server, 4);
}
