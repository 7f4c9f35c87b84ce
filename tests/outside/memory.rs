//! The budget holds, and answers do not depend on it.

use serde_json::json;

use crate::shop::{ORDERS_AND_CENTS, PIPELINE, many_orders};
use crate::support::Trueup;

#[test]
fn a_day_larger_than_the_budget_is_loaded_and_corrected_within_it() {
    // The table of this day does not fit its share, so the correction is compared in several passes.
    const ORDERS: u64 = 3_000_000;
    let mut server = Trueup::serve(PIPELINE, &["--memory", "256MiB"]);
    let memory = server.group().watch_memory();
    let (logged, totals) = many_orders(10, ORDERS);
    server.write("orders.jsonl", logged);
    server.run("load orders.jsonl", &[]);
    assert_eq!(server.rows(ORDERS_AND_CENTS), totals);

    let (cleaned, _) = many_orders(10, ORDERS - 1000);
    server.write("orders.jsonl", cleaned.replace("\"cents\":7}", "\"cents\":8}"));
    let change = &server.run("correct --day 2025-01-10 orders.jsonl", &[])["changes"][0]["streams"][0];
    assert_eq!([&change["added"], &change["removed"]], [1, 1001]);
    let left = ORDERS - 1000;
    assert_eq!(server.rows(ORDERS_AND_CENTS), json!([[left, left * (left + 1) / 2 + 1]]));
    let peak = memory.take_peak();
    assert!(peak <= 256 << 20, "the peak was {peak} bytes");
}
