//! `trueup compare`, against real Postgres, real ClickHouse and another trueup.

use serde_json::{Value as Json, json};
use trueup_harness::launcher::{ClickHouseServer, PostgresServer};

use crate::support::{Must, Trueup, assert_mentions, has, postgres_server};

const PIPELINE: &str = r#"
timezone = "Europe/Berlin"

[stream.sales]
time = "ts"
columns = { ts = "timestamp", shop = "int", item = "text", cents = "int", price = "decimal(20,2)", paid = "bool" }
"#;

/// Above 2^53, so that a float would not see a difference of one.
const LARGE: i64 = 9_007_199_254_740_992;

fn shop(more_cents: i64) -> Trueup {
    let server = Trueup::serve(PIPELINE, &[]);
    let sales = [
        json!({ "ts": "2025-01-10T10:00:00Z", "shop": 1, "item": "a\tb\\'", "cents": 1, "price": "1.50", "paid": true }),
        json!({ "ts": "2025-07-10T22:00:00Z", "shop": 1, "item": "", "cents": 1, "price": "2", "paid": false }),
        json!({ "ts": "2025-01-11T10:00:00Z", "shop": 1, "cents": 2, "price": "0.10", "paid": true }),
        json!({ "ts": "2025-01-12T10:00:00Z", "shop": 2, "item": "é", "cents": LARGE + more_cents, "price": "3", "paid": true }),
    ];
    server.post("sales", &sales);
    server
}

/// Whether it succeeded, each query's finding, and what it said besides.
fn compare(server: &Trueup, flags: &[&str], env: &[(&str, &str)]) -> (bool, Vec<Json>, String) {
    let mut command = server.command(&[&["compare", "--format", "json"], flags].concat());
    let output = command.envs(env.iter().copied()).output().must();
    let findings = serde_json::from_slice::<Json>(&output.stdout).unwrap_or_default()["queries"].as_array().cloned();
    (output.status.success(), findings.unwrap_or_default(), String::from_utf8_lossy(&output.stderr).into_owned())
}

/// Each case is trueup's query, the other's if that differs, and the result that is due.
#[track_caller]
fn check(server: &Trueup, flags: &[&str], env: &[(&str, &str)], cases: &[(&str, &str, &str)]) -> Vec<Json> {
    let other = |(own, other, _): &(&str, &str, _)| format!("{};\n", if other.is_empty() { own } else { other });
    server.write("own.sql", cases.iter().map(|case| format!("-- a; note\r\n{};\r\n", case.0)).collect::<String>());
    server.write("other.sql", cases.iter().map(other).collect::<String>());
    let (success, findings, said) = compare(server, &[&["own.sql", "--other-file", "other.sql"], flags].concat(), env);
    assert_eq!((findings.len(), success), (cases.len(), cases.iter().all(|case| case.2 == "same")), "{said}");
    for (finding, (sql, _, result)) in findings.iter().zip(cases) {
        assert_eq!((&finding["sql"], &finding["result"]), (&json!(sql), &json!(result)), "{finding}");
        assert!(*result == "failed" || ["trueup", "other"].iter().all(|side| finding[side]["ms"].as_f64() > Some(0.0)));
    }
    findings
}

/// What holds against every system whose shop 2 has one cent more.
const CASES: [(&str, &str, &str); 11] = [
    ("select * from sales where shop = 1", "", "same"),
    ("select sum(cents), sum(price), avg(cents), count(*) from sales where shop = 1", "", "same"),
    ("select * from sales where shop = 3", "", "same"),
    ("select shop, price from sales", "select shop, price from sales order by price desc", "same"),
    ("select shop, price from sales order by shop", "select shop, price from sales order by shop, price desc", "same"),
    ("select shop, price from sales order by 1", "select shop, price from sales order by shop, price", "same"),
    ("select shop, sum(cents) from sales group by shop", "", "different"),
    ("select price from sales order by price", "select price from sales order by price desc", "different"),
    ("select shop from sales", "select distinct shop from sales", "different"),
    ("select item from sales where cents = 2", "select ''", "different"),
    ("select 1", "select 1 from nowhere", "failed"),
];

#[test]
fn another_trueup_differs_by_one_cent() {
    let (server, other) = (shop(0), shop(1));
    let flags = ["--trueup", &other.client().url("")];
    let findings = check(&server, &flags, &[], &CASES);
    let rows = [LARGE, LARGE + 1].map(|cents| json!([["2", cents.to_string()]]));
    assert_eq!([&findings[6]["in_trueup"], &findings[6]["in_other"]], rows.each_ref());
    let shown = server.attempt(&[&["compare", "own.sql"], &flags[..]].concat()).must();
    assert_mentions(&shown.stdout, &["other_ms", "query 7: 1 row only in trueup", "9007199254740993"]);
    assert_mentions(&shown.stderr, &["1 gave different rows"]);

    let floats = [
        ("select 1e0 / 3", "select 0.3333", "different"),
        ("select 'NaN'::float, 0e0", "select 'NaN'::float, -0e0", "same"),
    ];
    check(&server, &flags, &[], &floats);
    check(
        &server,
        &[&flags[..], &["--tolerance", "1e-3", "--runs", "3"]].concat(),
        &[],
        &[(floats[0].0, floats[0].1, "same")],
    );
    server.write("own.sql", "-- nothing");
    assert_mentions(&compare(&server, &[&["own.sql"], &flags[..]].concat(), &[]).2, &["own.sql", "there are none"]);
}

#[test]
fn the_log_is_replayed_without_what_is_not_portable() {
    let (server, other) = (shop(0), shop(1));
    let flags = ["--log", "--trueup", &other.client().url("")];
    assert_mentions(&compare(&server, &flags, &[]).2, &["no query to compare"]);
    let asked = ["select count(*) from sales -- all", "select now()", "select * from system.days", r"select 'a\'"];
    asked.iter().chain(&asked).for_each(|sql| drop(server.rows(sql)));
    server.client().sql("select nothing").unwrap_err();
    let (success, findings, _) = compare(&server, &flags, &[]);
    assert!(success && findings.len() == 1 && findings[0]["sql"] == "SELECT count(*) FROM sales", "{findings:?}");
    server.rows("select max(cents) from sales");
    let (success, findings, _) = compare(&server, &flags, &[]);
    assert!(!success && findings[0]["result"] == "same" && findings[1]["result"] == "different", "{findings:?}");
}

#[test]
fn postgres_is_compared_and_only_read() {
    let Some(postgres) = postgres_server() else { return };
    let fill = format!(
        r"create table sales (ts timestamptz, shop int, item text, cents int8, price numeric, paid bool);
          insert into sales values ('2025-01-11 10:00Z', 1, null, 2, 0.1, true), ('2025-07-10 22:00Z', 1, '', 1, 2, false),
              ('2025-01-10 10:00Z', 1, E'a\tb\\''', 1, 1.500, true), ('2025-01-12 10:00Z', 2, 'é', {LARGE} + 1, 3, true)"
    );
    postgres.execute(&fill).must();
    let (server, url, env) = (shop(0), postgres.url_without_password(), [("PGPASSWORD", PostgresServer::PASSWORD)]);
    check(&server, &["--postgres", &url], &env, &CASES);
    let cases = [
        ("select 1", "delete from sales returning 1", "failed"),
        ("select date '2025-07-11'", "select max(ts) from sales", "same"),
        ("select date '2025-07-11'", "select cast(max(ts) as date) from sales", "same"),
        ("select max(ts) from sales", "select timestamp '2025-07-11 00:00'", "same"),
    ];
    check(&server, &["--postgres", &url], &env, &cases);
    assert_eq!(postgres.execute("select count(*) from sales").must(), "4\n");
    let findings = check(
        &server,
        &["--postgres", &url, "--timeout", "5"],
        &env,
        &[("select 1", "select pg_sleep(500)", "failed"), CASES[2]],
    );
    assert_mentions(findings[0]["error"].as_str().unwrap(), &["other", "--timeout"]);

    let connect = |url: &str| compare(&server, &["other.sql", "--postgres", url], &env);
    server.write("other.sql", "select 1");
    let roots = format!("sslrootcert={}", postgres.certificate().display());
    for mode in ["disable", "require", &format!("verify-ca&{roots}"), &format!("verify-full&{roots}")] {
        let (success, _, said) = connect(&format!("{url}?sslmode={mode}"));
        assert!(success, "{mode}: {said}");
    }
    let wrong_name = format!("{}?sslmode=verify-full&{roots}", url.replace("127.0.0.1", "localhost"));
    for (url, why) in [
        (format!("{url}?sslmode=verify-full"), "certificate"),
        (wrong_name, "certificate"),
        (url.replace('@', ":hush@"), "28P01"),
        (url.replace('@', ":1/hush@"), "percent-encoded"),
    ] {
        let (success, _, said) = connect(&url);
        assert!(!success && said.contains(why) && !said.contains("hush"), "{said}");
    }
}

#[test]
fn clickhouse_is_compared_and_only_read() {
    if !has("`clickhouse-server`", ClickHouseServer::is_installed()) {
        return;
    }
    let clickhouse = ClickHouseServer::start().must();
    let table = "create table sales (ts DateTime, shop UInt32, item Nullable(String), cents Int64, \
                 price Decimal(18, 3), paid UInt8) engine = Memory";
    let rows = format!(
        r"insert into sales values (1736589600, 1, NULL, 2, 0.1, 1), (1752184800, 1, '', 1, 2, 0),
              (1736503200, 1, 'a\tb\\\'', 1, 1.5, 1), (1736676000, 2, 'é', {}, 3, 1)",
        LARGE + 1
    );
    [table, &rows].into_iter().try_for_each(|sql| clickhouse.execute(sql).map(drop)).must();
    let (server, flags) = (shop(0), ["--clickhouse", &clickhouse.url()]);
    let env = [("CLICKHOUSE_USER", ClickHouseServer::USER), ("CLICKHOUSE_PASSWORD", ClickHouseServer::PASSWORD)];
    check(&server, &flags, &env, &CASES);
    let padding = " ".repeat(5000);
    let (long_read, long_write) = (format!("select {padding} 1"), format!("drop table {padding} sales"));
    let cases = [
        ("select 1", "drop table sales", "failed"),
        ("select 1", &long_write, "failed"),
        ("select 1", &long_read, "same"),
        ("select max(ts) from sales", "select toTimeZone(max(ts), 'America/Lima') from sales", "same"),
    ];
    check(&server, &flags, &env, &cases);
    let (success, _, said) =
        compare(&server, &[&["own.sql"], &flags[..]].concat(), &[env[0], ("CLICKHOUSE_PASSWORD", "hush")]);
    assert!(!success && said.contains("password") && !said.contains("hush"), "{said}");
}
