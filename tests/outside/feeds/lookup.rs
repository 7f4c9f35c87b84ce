//! One key of a session.

use serde_json::json;

use super::{clean, stock};
use crate::shop::{self, at};
use crate::support::{Must, TWO_PROCESSES, Trueup, assert_mentions};

#[test]
fn a_look_up_gives_the_sessions_and_events_of_a_key() {
    let mut server = Trueup::serve(shop::PIPELINE, TWO_PROCESSES);
    stock(&server);
    let (ten, noon) = (at(10, "10:00"), at(10, "12:00"));
    let event = |stream, time: &str, nth, cents: Option<i64>| {
        json!({
            "stream": stream, "event_time": time, "session_time": ten, "nth": nth, "visit": "a", "shop": 1,
            "cents": cents,
        })
    };
    let found = server.run("lookup trip visit=a", &[]);
    let session = json!({ "session_time": ten, "visit": "a", "shop": 1, "orders": 2, "orders_first": noon });
    assert_eq!(found["sessions"], json!([session]));
    let events =
        [event("visits", &ten, 1, None), event("orders", &noon, 1, Some(10)), event("orders", &noon, 2, Some(100))];
    assert_eq!(found["events"], json!(events));

    let unmatched = server.run("lookup trip visit=lost", &[]);
    assert_eq!((&unmatched["sessions"], &unmatched["events"][0]["cents"]), (&json!([]), &json!(7)));
    assert_eq!(server.run("lookup trip visit=nobody", &[])["events"], json!([]));

    clean(&server);
    server.run("checkpoint", &[]);
    server.start(&[]).must();
    assert_eq!(server.run("lookup trip visit=a", &[])["events"][1], event("orders", &noon, 1, Some(100)));
    assert_mentions(&server.cli(&["lookup", "trip", "visit=b"]).must(), &["orders_first", "2000", "events: 3"]);
    assert_mentions(&server.refusal("lookup trip shop=1", &[]), &["`visit`"]);
    assert_mentions(&server.refusal("lookup trap visit=a", &[]), &["trip"]);
}
