//! What a correction, a preview and an undo do to the tables, and what they say they did.

use serde_json::{Value as Json, json};

use super::{CORRECT, as_cleaned, as_logged, cleaned_orders, id, shop};
use crate::shop::{TAKINGS, many_orders, order, visit};
use crate::support::{Must, TWO_PROCESSES, assert_mentions, lines};

#[test]
fn a_preview_tells_what_the_correction_then_does() {
    let server = shop(TWO_PROCESSES);
    server.write("copy/visits.jsonl", lines(&[visit(10, "a", 1), visit(10, "c", 3)]));
    server.write("copy/orders.jsonl", cleaned_orders());
    let preview = server.run(CORRECT, &["copy", "--preview"]);
    assert_eq!(server.rows(TAKINGS), as_logged());

    let change = &preview["changes"][0];
    let counts = |name: &str| {
        let stream = change["streams"].as_array().unwrap().iter().find(|stream| stream["stream"] == name).unwrap();
        ["before", "after", "added", "removed"].map(|count| stream[count].clone())
    };
    assert_eq!(counts("visits"), [2, 2, 1, 1]);
    assert_eq!(counts("orders"), [3, 2, 1, 2]);
    // The order of the next day stays, and loses its visit.
    assert_eq!(
        change["unmatched"],
        json!([{ "session": "trip", "stream": "orders", "rows": 1, "sums": [["cents", "2000"]] }])
    );
    let rollup = &change["rollups"][0];
    assert_eq!(rollup["measures"], json!(["orders", "cents"]));
    assert_eq!([&rollup["before"], &rollup["after"]], [&json!(["4", "2310"]), &json!(["3", "2350"])]);
    let movers = rollup["movers"].as_array().unwrap();
    assert!(movers.contains(&json!({ "value": "1", "before": ["2", "110"], "after": ["1", "100"] })), "{movers:?}");
    assert!(movers.iter().any(|mover| mover["value"] == "2" && mover["before"] == json!(["2", "2200"])), "{movers:?}");

    assert_eq!(server.run(CORRECT, &["copy"])["changes"], preview["changes"]);
    assert_eq!(server.rows(TAKINGS), json!([[1, 100], [3, 0], [null, 2250]]));
}

#[test]
fn a_preview_names_the_ten_that_move_most() {
    let server = shop(&[]);
    server.post("visits", &(10..40).map(|shop| visit(20, &format!("v{shop}"), shop)).collect::<Vec<_>>());
    let orders = (10..40).flat_map(|shop| vec![order(20, &format!("v{shop}"), 1); shop]);
    server.write("orders.jsonl", lines(&orders.collect::<Vec<_>>()));
    let preview = server.run("correct --preview --day 2025-01-20 orders.jsonl", &[]);
    let movers = preview["changes"][0]["rollups"][0]["movers"].as_array().unwrap();
    let shops: Vec<_> = movers.iter().map(|mover| mover["value"].as_str().unwrap().parse::<i32>().must()).collect();
    assert_eq!(shops, (30..40).rev().collect::<Vec<_>>());
}

#[test]
fn the_same_correction_again_changes_nothing_and_has_the_same_id() {
    let mut server = shop(&[]);
    server.write("orders.jsonl", cleaned_orders());
    let first = server.run(CORRECT, &["orders.jsonl"]);
    server.start(TWO_PROCESSES).must();
    let again = server.run(CORRECT, &["orders.jsonl"]);
    assert_eq!((id(&again), &again["changes"]), (id(&first), &json!([])));

    server.run("undo", &[id(&first)]);
    assert_eq!(server.rows(TAKINGS), as_logged());
    assert_mentions(&server.refusal("undo", &[id(&first)]), &[id(&first)]);
    assert_mentions(&server.refusal("undo no-such-id", &[]), &["no-such-id"]);
    server.run(CORRECT, &["orders.jsonl"]);
    assert_eq!(server.rows(TAKINGS), as_cleaned());
}

#[test]
fn corrections_are_undone_in_any_order_and_after_a_restart() {
    let mut server = shop(&[]);
    let [first, second, third] = [1, 2, 3].map(|cents| {
        server.write("orders.jsonl", lines(&[order(10, "a", cents), order(10, "b", 0)]));
        server.run(CORRECT, &["orders.jsonl"])
    });
    server.run("checkpoint", &[]);
    server.start(TWO_PROCESSES).must();
    for (job, cents) in [(second, 3), (third, 1), (first, 110)] {
        server.run("undo", &[id(&job)]);
        assert_eq!(server.rows(TAKINGS)[0], json!([1, cents]));
    }
}

#[test]
fn live_rows_for_a_corrected_day_are_shadowed_until_the_undo() {
    let server = shop(&[]);
    server.write("orders.jsonl", cleaned_orders());
    let job = server.run(CORRECT, &["orders.jsonl"]);
    assert_eq!(server.post("orders", &[order(10, "a", 5)]).shadowed, 1);
    assert_eq!(server.post("visits", &[visit(10, "a", 1)]).shadowed, 0);
    server.write("late.jsonl", lines(&[order(10, "a", 7), order(11, "b", 0)]));
    assert_mentions(&server.refusal("load orders=late.jsonl", &[]), &["shadowed"]);
    assert_eq!((server.rows(TAKINGS), server.count("orders")), (as_cleaned(), 4));

    server.run("undo", &[id(&job)]);
    assert_eq!(server.rows(TAKINGS), json!([[1, 122], [2, 2200]]));
}

#[test]
fn a_range_replaces_each_of_its_days_and_is_undone_as_one() {
    let server = shop(&[]);
    server.write("orders.jsonl", cleaned_orders() + &lines(&[order(11, "b", 3000), order(12, "c", 9)]));
    let job = server.run(CORRECT, &["--to", "2025-01-12", "orders.jsonl"]);
    assert_eq!(job["days_done"], 3);
    assert_eq!(server.rows(TAKINGS), json!([[1, 100], [2, 3250], [null, 9]]));
    server.run("undo", &[id(&job)]);
    assert_eq!(server.rows(TAKINGS), as_logged());
}

#[test]
fn readers_see_the_old_day_and_then_the_new_and_nothing_between() {
    let server = shop(TWO_PROCESSES);
    server.client().post_lines("orders", many_orders(10, 100_000).0).must();
    server.write("orders.jsonl", many_orders(10, 150_000).0.replace(":\"v", ":\"w"));
    let query = "select (select sum(cents) from shop_daily) as cents, \
                 (select count(*) from orders where visit like 'w%') as new_orders";
    let mut seen = vec![server.rows(query)];
    std::thread::scope(|scope| {
        let correction = scope.spawn(|| server.run(CORRECT, &["orders.jsonl"]));
        while !correction.is_finished() {
            seen.push(server.rows(query));
        }
    });
    seen.push(server.rows(query));
    seen.dedup();
    assert_eq!(seen, [json!([[5_000_052_310_u64, 0]]), json!([[11_250_077_000_u64, 150_000]])]);
}

#[test]
fn system_days_does_not_depend_on_the_shape_of_the_cluster_or_the_order_of_rows() {
    let query = "select stream, day, rows, repeats, shadowed, checksum from system.days order by 1, 2";
    let days = |flags: &[&str], later: &[Json]| {
        let mut server = shop(flags);
        server.write("orders.jsonl", cleaned_orders());
        server.run(CORRECT, &["orders.jsonl"]);
        for visit in later {
            server.post("visits", std::slice::from_ref(visit));
        }
        let days = server.rows(query);
        server.run("checkpoint", &[]);
        server.start(TWO_PROCESSES).must();
        assert_eq!(server.rows(query), days);
        let counts = server.rows("select stream, day, repeats, shadowed from system.days order by 1, 2");
        let expected = json!([
            ["orders", "2025-01-10", 0, 3],
            ["orders", "2025-01-11", 0, 0],
            ["visits", "2025-01-10", 0, 0],
            ["visits", "2025-01-11", 1, 0],
        ]);
        assert_eq!(counts, expected);
        days
    };
    let (repeat, new) = (visit(11, "a", 1), visit(11, "c", 3));
    let single = days(&["--workers", "1"], &[repeat.clone(), new.clone()]);
    assert_eq!(days(&["--processes", "3", "--workers", "2"], &[new, repeat.clone()]), single);
    let other = days(&["--workers", "1"], &[repeat, visit(11, "c", 4)]);
    assert!(other[2] == single[2] && other[3] != single[3], "one value changes one checksum: {single} {other}");
}
