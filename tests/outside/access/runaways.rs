//! Short queries that ask for more than any machine has, and the harmless ones that resemble them.

use serde_json::json;

use crate::shop;
use crate::support::{Must, Trueup, assert_mentions, failure};

/// `step`, wrapped around `seed` that many times.
fn nested(seed: &str, step: &str, times: usize) -> String {
    (0..times).fold(seed.to_owned(), |inner, _| step.replace('@', &inner))
}

/// A chain of `with` queries, each of which makes `step` of the one before.
fn chained(seed: &str, step: &str, times: usize) -> String {
    let steps =
        (1..=times).map(|number| format!(", t{number} as ({})", step.replace('@', &format!("t{}", number - 1))));
    format!("with t0 as ({seed}){} select * from t{times}", steps.collect::<String>())
}

#[test]
fn a_query_that_would_explode_fails_alone() {
    let server = Trueup::serve(shop::PIPELINE, &["--memory", "512MiB"]);
    server.post("visits", &[shop::visit(10, "a", 1)]);
    let (made, rows) = ("would make more", "from generate_series(1, 10000)");
    let long_sum = format!("select 1 as y, x{} as x from @", " + 1".repeat(400));
    let cases = [
        ("select repeat('x', 2000000000)".to_owned(), made),
        (format!("select repeat('x', value * 100) {rows}"), made),
        ("select repeat(cast(shop as text), 2000000000) from shop_daily where shop = 1".into(), made),
        ("select lpad('x', 2000000000), 1".into(), made),
        ("select range(100000000000)".into(), made),
        ("select generate_series(9000000000000000000, 9000000100000000000)".into(), made),
        ("select range(timestamp '2000-01-01', timestamp '2100-01-01', interval '1 millisecond')".into(), made),
        ("select range(date '2000-01-01', date '2100-01-01', interval '1 month -31 days')".into(), made),
        ("select array_repeat(array_repeat(1, 100000), 100000)".into(), made),
        ("select array_resize([1], 100000000000, 1)".into(), made),
        ("select levenshtein(repeat('a', 1000000), repeat('b', 1000000))".into(), made),
        (format!("select {}", nested("'xx'", "replace(@, 'x', repeat('x', 500))", 4)), made),
        (format!("select {}", nested("'xx'", "regexp_replace(@, 'x', repeat('x', 500), 'g')", 4)), made),
        (format!("select {}", nested("repeat('x', 1000000)", "encode(@, 'hex')", 8)), made),
        ("with recursive r as (select 'x' as s union all select s || s from r) select length(s) from r".into(), made),
        ("select * from range(cardinality(range(100000000000)))".into(), "literals"),
        (format!("select repeat('x', 1000000) {rows}"), "constants"),
        (
            format!("select s, value from (select string_agg('xxxxxxxxxx', '') as s {rows}), generate_series(1, 9000)"),
            "wide",
        ),
        (format!("select unnest(l), l from (select array_agg(value) as l {rows})"), "wide"),
        (format!("select array_agg(value) over () {rows}"), "frame"),
        (chained("select 1 as x", "select a.x from @ a, @ b", 40), "written out"),
        (chained("select shop as x from visits", "select x + x as x from @", 60) + " where x > 0", "written out"),
        (chained("select shop as x from visits", &long_sum, 4), "deep"),
        (format!("select {} from visits", nested("shop", "coalesce(@, shop)", 45)), "written out"),
        (format!("select 1 from visits group by cube({}shop)", "shop + 1, ".repeat(40)), "cube"),
        (format!("select {}1", (0..3000).map(|number| format!("1 as c{number}, ")).collect::<String>()), "columns"),
        ("select arrow_cast(null, 'FixedSizeBinary(2000000000)')".into(), "fixed size"),
        (format!("select cast(null as int[200000000]) {rows}"), ""),
        (format!("select 'x' ~ ('(a{{100}}){{100}}' || value) {rows}"), "constant"),
        ("select 'x' ~ '((a{1000}){1000}){1000}'".into(), "did not compile"),
        (format!("select {}", nested("1 1", "cast(@ as int)", 45)), ""),
        (format!("select {}", nested("1 1", "position(@)", 45)), ""),
        (format!("select {} ,", "interval ".repeat(60)), ""),
        (format!("select {}", nested("1", "(select @)", 30)), "subqueries"),
        (chained("select 1 as x", "select (select x from @) as x", 30), "subqueries"),
        (format!("select {} from visits", nested("shop > 1", "case when @ then true end", 40)), "written out"),
        ("select * from 'pipeline.toml'".into(), "unknown table"),
        ("select * from read_csv('pipeline.toml')".into(), "unknown table"),
        ("copy visits to 'copy.csv'".into(), "read-only"),
        ("create external table t stored as csv location 'pipeline.toml'".into(), "read-only"),
    ];
    for (sql, why) in cases {
        let (status, message) = failure(server.client().sql(&sql).map(|_| format!("{sql:.200}")));
        assert!(status == 400 || status == 404, "{sql:.200}: {message:.300}");
        assert!(message.to_lowercase().contains(why), "{sql:.200}: {message:.300}");
    }
    let deep_list = chained("select 1 as x", &format!("select {} as x from @", nested("x", "[@]", 45)), 30);
    assert_mentions(&failure(server.client().sql(&deep_list)).1, &["deep"]);
    assert_eq!(server.count("visits"), 1);
    assert!(!server.log().contains("starting again"));
}

#[test]
fn the_same_functions_serve_in_moderation() {
    let server = Trueup::serve(shop::PIPELINE, &[]);
    let rows = "from generate_series(1, 20000)";
    for (sql, expected) in [
        ("select repeat('ab', 2) || lpad('7', 3, '0') || concat_ws('-', 1, null, 2)".to_owned(), json!("abab0071-2")),
        ("select cardinality([1] || [2, 3])".into(), json!(3)),
        ("select 'a' || null".into(), json!(null)),
        ("select named_struct('a', 1, 'b', 'x')['b']".into(), json!("x")),
        ("select length(repeat('x', 1000000))".into(), json!(1_000_000)),
        ("select count(*) from (select unnest(range(100000)))".into(), json!(100_000)),
        ("select cardinality(range(date '2026-01-01', date '2027-01-01', interval '1 day'))".into(), json!(365)),
        (format!("select count(*) from (select unnest(array_agg(value)) {rows})"), json!(20_000)),
        (format!("select count(distinct 'n' || (value % 10)) {rows}"), json!(10)),
        (format!("select count(*) {rows} where value = any([3, 4])"), json!(2)),
        (
            format!(
                "select max(cardinality(l)) from (select array_agg(value) over (order by value rows 2 preceding) l {rows})"
            ),
            json!(3),
        ),
        // The most that this could make is over the limit, and what it does make is not.
        (
            format!(
                "select sum(length(regexp_replace(lpad(cast(value as text), 300, 'x'), 'x+', repeat('y', 30)))) {rows}"
            ),
            json!(20_000 * 30 + 88_894),
        ),
        (format!("select {}", nested("1", "(select @)", 10)), json!(1)),
        (format!("select {}", nested("1", "cast(@ as int)", 45)), json!(1)),
        (chained("select 0 as x", "select x + 1 as x from @", 100), json!(100)),
    ] {
        assert_eq!(
            server.client().sql(&sql).map_err(|error| format!("{sql}: {error}")).must().rows,
            [[expected]],
            "{sql}"
        );
    }
}
