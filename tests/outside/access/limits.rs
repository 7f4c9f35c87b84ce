//! Limits of tokens, the queues, and the end of a query whose client has gone.

use std::io::Write;
use std::net::TcpStream;

use serde_json::json;
use trueup_harness::launcher::Client;

use super::Guarded;
use crate::support::{Must, assert_mentions, eventually, failure};

const ENDLESS: &str = "select count(*) from generate_series(1, 1000000000000000) where value % 7 = 9";
const LOOK_UP: &str = "select sum(cents) from shop_daily where shop = 1";

/// Sends a query, and stays for as long as the connection is kept.
fn begin(guarded: &Guarded, secret: &str, sql: &str) -> TcpStream {
    let mut connection = TcpStream::connect(guarded.admin.url("").trim_start_matches("http://")).must();
    let body = json!({ "sql": sql }).to_string();
    let head = format!("Host: localhost\r\nAuthorization: Bearer {secret}\r\nContent-Length: {}", body.len());
    write!(connection, "POST /v1/sql HTTP/1.1\r\n{head}\r\n\r\n{body}").must();
    connection
}

fn logged(admin: &Client, outcome: &str) -> u64 {
    let count = admin.sql(&format!("select count(*) from system.queries where outcome = '{outcome}'"));
    count.must().rows[0][0].as_u64().unwrap()
}

#[test]
fn a_query_past_a_limit_of_its_token_is_told_which() {
    let guarded = Guarded::serve("[access.tenant_limits]\nrows = 3\n", &[]);
    let refusal = |client: &Client, sql: &str, status: u16, why: &str| {
        let (found, message) = failure(client.sql(sql));
        assert_eq!(found, status, "{message}");
        assert_mentions(&message, &[why]);
    };
    refusal(&guarded.client("brief --seconds 1"), ENDLESS, 400, "time limit of 1 s");

    let small = guarded.client("small --tenant shop=1");
    assert_eq!(small.sql("select * from visits").must().rows.len(), 3);
    refusal(&small, "select * from trip_events", 400, "limit of 3 rows");
    assert_eq!(
        guarded.client("larger --tenant shop=1 --rows 12").sql("select * from trip_events").must().rows.len(),
        12
    );

    let gathered = "select cardinality(array_agg(value)) from generate_series(1, 1000000)";
    refusal(&guarded.client("lean --memory 1MiB"), gathered, 400, "memory limit");
    assert_eq!(guarded.admin.sql(gathered).must().rows, [[1_000_000]]);

    let slow = guarded.client("slow --rate 1");
    eventually("a refusal", || slow.sql(LOOK_UP).is_err_and(|error| error.to_string().contains("1 queries a second")));
    eventually("the rate to allow another", || slow.sql(LOOK_UP).is_ok());

    let outcomes = "select token, outcome from system.queries where outcome <> 'ok' order by time";
    let expected = [["brief", "over_limit"], ["small", "over_limit"], ["lean", "over_limit"]];
    assert_eq!(guarded.admin.sql(outcomes).must().rows, expected);
}

#[test]
fn a_query_ends_when_its_client_goes() {
    let guarded = Guarded::serve("", &[]);
    let secret = guarded.create("single --concurrent 1");
    let single = guarded.server.client().with_token(&secret);
    let recursive = "with recursive r as (select 1 as n union all select n + 1 from r) select max(n) from r";
    let unread = "select * from generate_series(1, 1000000000000)";
    for (number, sql) in (1..).zip([ENDLESS, recursive, unread]) {
        // A try may be refused because the query that looks for it is under way.
        let mut connections = Vec::new();
        eventually("the query to be under way", || {
            connections.push(begin(&guarded, &secret, sql));
            std::thread::sleep(std::time::Duration::from_millis(300));
            single.sql(LOOK_UP).is_err_and(|error| error.to_string().contains("at once"))
        });
        drop(connections);
        // A try that the server had yet to read may be cancelled too.
        let ended = "select count(distinct sql) from system.queries where outcome = 'cancelled'";
        eventually("the query to end", || guarded.admin.sql(ended).must().rows == [[number]]);
        eventually("its place to be free", || single.sql(LOOK_UP).is_ok());
    }
}

#[test]
fn an_answer_under_way_ends_when_its_token_is_revoked() {
    let guarded = Guarded::serve("", &[]);
    let request = guarded.client("gone").post("/v1/sql").json(&json!({ "sql": "select * from range(1000000000000)" }));
    let mut answer = request.send().must();
    assert!(answer.status().is_success());
    guarded.run("token revoke gone");
    let rest = std::io::copy(&mut std::io::Read::take(&mut answer, 256 << 20), &mut std::io::sink());
    assert!(rest.is_err(), "{rest:?}");
}

#[test]
fn a_join_that_matches_nothing_gives_its_turn_back() {
    let guarded = Guarded::serve("", &[]);
    // It has two turns, so a third query runs only once an earlier one has really stopped.
    let shop = guarded.client("one --tenant shop=1 --seconds 1");
    let tables = "from range(2000000) a, range(2000000) b where a.value % 7 + b.value % 5 = 99";
    for same_key in ["", "and a.value / 9000000 = b.value / 9000000"] {
        for _ in 0..2 {
            assert_mentions(&failure(shop.sql(&format!("select count(*) {tables} {same_key}"))).1, &["time limit"]);
        }
        eventually("a turn", || shop.sql("select count(*) from visits").is_ok());
    }
}

#[test]
fn heavy_queries_fill_their_own_queue_and_no_other() {
    let guarded = Guarded::serve("", &[]);
    let shop = guarded.client("one --tenant shop=1");
    // More than any machine has turns and places for.
    let connections: Vec<_> = (0..100).map(|_| begin(&guarded, &guarded.secret, ENDLESS)).collect();
    eventually("the queue to fill", || logged(&guarded.admin, "too_many_requests") > 0);
    let refused = guarded.admin.post("/v1/sql").json(&json!({ "sql": ENDLESS })).send().must();
    assert_eq!((refused.status().as_u16(), refused.headers()["retry-after"].to_str().must()), (429, "1"));
    assert_mentions(&refused.text().must(), &["heavy", "full"]);

    guarded.stock(11);
    assert_eq!(shop.sql(LOOK_UP).must().rows, [[72]]);
    assert_eq!(shop.sql("select count(*) from visits").must().rows, [[6]]);
    drop(connections);
    eventually("the queue to empty", || guarded.admin.sql("select count(*) from generate_series(1, 5)").is_ok());
}
