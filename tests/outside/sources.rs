//! Rows that come from Kafka, from `trueup send`, from watched places and from `system.rejected`.

mod avro;
mod kafka;
mod rejected;
mod send;
mod watch;

use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, Weak};

use serde_json::json;
use trueup_harness::launcher::KafkaBroker;

use crate::shop::{PIPELINE, order};
use crate::support::{Trueup, eventually, kafka_broker, lines};

/// The shop, with more keys on its stream `orders`.
fn shop_with(keys: &str) -> String {
    PIPELINE.replace("[stream.orders]\n", &format!("[stream.orders]\n{keys}\n"))
}

/// JSON Lines of an order for each of these amounts.
fn orders(cents: RangeInclusive<i64>) -> String {
    lines(&cents.map(|cents| order(1, "v", cents)).collect::<Vec<_>>())
}

/// Waits for the orders for 1 up to `count` cents, and checks that each is there once.
#[track_caller]
fn expect_orders(server: &Trueup, count: u64) {
    eventually("the orders to arrive", || {
        server.value("select count(distinct cents) from orders").as_u64() >= Some(count)
    });
    let all = server.rows("select count(*), sum(cents) from orders");
    assert_eq!(all, json!([[count, count * (count + 1) / 2]]));
}

/// Waits until the server's one source is in this state, with an error that has these parts, and returns that error.
/// On a busy machine a time-out may come first.
#[track_caller]
fn expect_state(server: &Trueup, state: &str, parts: &[&str]) -> String {
    let mut error = String::new();
    eventually(&format!("the state {state} with {parts:?}"), || {
        let rows = server.rows("select state, error from system.sources");
        error = rows[0][1].as_str().unwrap_or_default().to_owned();
        rows[0][0] == state && parts.iter().all(|part| error.to_lowercase().contains(part))
    });
    error
}

/// A broker for as long as any test uses it, since one takes seconds to start.
fn shared_broker() -> Option<Arc<KafkaBroker>> {
    static SHARED: Mutex<Weak<KafkaBroker>> = Mutex::new(Weak::new());
    let mut shared = SHARED.lock().unwrap();
    shared.upgrade().or_else(|| kafka_broker().map(Arc::new)).inspect(|broker| *shared = Arc::downgrade(broker))
}

/// The shop, with its orders from a topic. `more` are further keys of `kafka`.
fn shop_on(broker: &KafkaBroker, topic: &str, more: &str) -> String {
    shop_with(&format!("kafka = {{ brokers = '{}', topic = '{topic}', {more} }}", broker.brokers()))
}
