//! Every road to the data, taken with the token of one shop.

use std::io::{BufRead, BufReader};

use reqwest::Method;
use serde_json::{Value as Json, json};
use trueup_harness::launcher::{Client, files_under};

use super::{Guarded, MARK, SHOWN};
use crate::shop::at;
use crate::support::{Must, TWO_PROCESSES, assert_mentions, failure, lines};

const HIDDEN: [&str; 7] = [
    "orders",
    "classified_rates",
    "classified_totals",
    "system.days",
    "system.rejected",
    "system.queries",
    "system.streams",
];

fn sorted(rows: impl IntoIterator<Item = impl Into<Json>>) -> Vec<String> {
    let mut rows: Vec<_> = rows.into_iter().map(|row| row.into().to_string()).collect();
    rows.sort();
    rows
}

/// The answer, or the error, as text.
fn said(answer: trueup_harness::Result<String>) -> String {
    answer.unwrap_or_else(|error| error.to_string())
}

fn sql_text(client: &Client, sql: &str) -> String {
    said(client.send(client.post("/v1/sql").json(&json!({ "sql": sql }))))
}

#[test]
fn each_table_is_its_rows_with_the_tenants_value() {
    let guarded = Guarded::serve("", TWO_PROCESSES);
    let shop = guarded.client("one --tenant shop=1");
    guarded.run("checkpoint");
    guarded.stock(11);
    for table in SHOWN.into_iter().chain(["pages"]) {
        for (columns, filter) in [("*", "true"), ("count(*)", "true"), ("*", "shop in (1, 2)"), ("*", "shop = 2")] {
            let own = shop.sql(&format!("select {columns} from {table} where {filter}")).must().rows;
            let expected = format!("select {columns} from {table} where {filter} and shop = 1");
            assert_eq!(own.is_empty(), filter == "shop = 2", "{expected}");
            assert_eq!(sorted(own), sorted(guarded.admin.sql(&expected).must().rows), "{expected}");
        }
    }
    assert_eq!(shop.sql("select sum(cents), max(nth) from trip_events").must().rows, [[72, 2]]);
    // The first column needs no filter to be a look-up.
    assert_eq!(shop.sql("select sum(cents) from shop_daily").must().rows, [[72]]);
    let queue = "select queue from system.queries where sql = 'select sum(cents) from shop_daily'";
    assert_eq!(guarded.admin.sql(queue).must().rows, [["interactive"]]);

    let page = guarded.client("page --tenant page=4");
    assert_eq!(page.sql("select page, count(*) from trip_events group by 1").must().rows, [[json!("4"), json!(8)]]);
    assert_eq!(failure(page.sql("select * from shop_daily")).0, 404);
}

#[test]
fn another_tenants_root_follower_or_attribute_does_not_exist() {
    let more = r#"
        [rollup.refunds_by_page]
        sql = "select shop, page, count(*) as events from trip_events group by all"
        [rollup.titles]
        sql = "select v.shop, title, count(*) as visits from visits v left join pages p on v.page = p.page group by all"
        [feed.trip_events]
    "#;
    let guarded = Guarded::serve(more, &[]);
    let shop = guarded.client("one --tenant shop=1");
    let before = shop.sql("select 1").must().epoch;
    // On a visit of the second shop, and on one of none.
    let refund = |visit| json!({ "ts": at(10, "14:00"), "visit": visit, "shop": 1, "note": "stray" });
    let visit = |visit, shop| json!({ "ts": at(10, "10:00"), "visit": visit, "shop": shop, "page": MARK });
    guarded.admin.post_lines("visits", lines(&[visit("x", json!(2)), visit("y", Json::Null)])).must();
    let latest = guarded.admin.post_lines("refunds", lines(&[refund("x"), refund("y")])).must().epoch;

    let rows = |client: &Client, sql: &str| json!(client.sql(sql).must().rows);
    let strays = "select visit, page, visits_shop, nth, session_time is null from trip_events where note = 'stray'";
    let strays = format!("{strays} order by 1");
    assert_eq!(rows(&guarded.admin, &strays), json!([["x", MARK, 2, 1, false], ["y", MARK, null, 1, false]]));
    assert_eq!(rows(&shop, &strays), json!([["x", null, null, null, true], ["y", null, null, null, true]]));
    for (filter, count) in [(&*format!("page = '{MARK}'"), 0), ("visits_shop = 2", 0), ("page is null", 2)] {
        assert_eq!(rows(&shop, &format!("select count(*) from trip_events where {filter}")), json!([[count]]));
    }
    let feed = format!("/v1/feeds/trip_events?from={before}&until={latest}");
    for path in ["/v1/sessions/trip?visit=x", &feed, &format!("/v1/feeds/trip_events?snapshot=true&until={latest}")] {
        assert_mentions(&guarded.admin.get(path).must(), &["stray", MARK]);
        let own = shop.get(path).must();
        assert!(own.contains("stray") && !own.contains(MARK), "{own}");
    }
    assert_eq!(failure(shop.sql("select * from refunds_by_page where shop = 1")).0, 404);

    // The second shop has the first refund on this visit.
    let tally = "select orders, refunds, date_part('hour', refunds_first) = 13 from trip_sessions where visit = '10-0'";
    assert_eq!([rows(&guarded.admin, tally), rows(&shop, tally)], [json!([[2, 2, false]]), json!([[2, 1, true]])]);
    assert_mentions(&guarded.admin.get("/v1/sessions/trip?visit=10-0").must(), &["12:30"]);
    assert!(!shop.get("/v1/sessions/trip?visit=10-0").must().contains("12:30"));

    let titles = "select title, visits from titles where shop = 1 order by 1 nulls last";
    assert_eq!(rows(&guarded.admin, titles), json!([["0", 1], [MARK, 1], [null, 1]]));
    assert_eq!(rows(&shop, titles), json!([["0", 1], [null, 2]]));
    for table in ["trip_sessions", "titles"] {
        assert_eq!(failure(shop.get(&format!("/v1/feeds/{table}?snapshot=true&until=0"))).0, 403);
    }
}

#[test]
fn no_query_and_no_error_tells_of_another_tenant() {
    let guarded = Guarded::serve("", &[]);
    let shop = guarded.client("one --tenant shop=1");
    // Other shops' texts are no numbers, so each of these fails for one who sees them.
    for sql in [
        "select cast(page as int) from visits",
        "select 1 from visits where cast(page as int) >= 0",
        "select 1 from trip_events where cast(note as int) >= 0",
        "select 1 from trip_sessions where cast(page as int) >= 0",
        "select 1 from shop_daily where cast(note as int) >= 0 or shop = 9",
        "select 1 from by_page where cast(page as int) >= 0",
        "select cast(title as int) from by_title",
        "select cast(p.title as int) from visits v left join pages p on v.page = p.page",
        "select 1 from shop_daily d join pages p on d.note = p.page where cast(p.title as int) >= 0",
        "select (select max(cast(page as int)) from trueup.public.visits)",
        "with orders as (select * from refunds) select cast(note as int) from orders",
        "select 1 from visits a full join by_page b on cast(a.page as int) = cast(b.page as int)",
        "select 1 from visits where exists (select 1 from refunds where cast(note as int) = visits.shop - 1)",
        "with recursive r as (select 0 as n union all select n + 1 + cast(page as int) from r, visits where n < 1) \
         select * from r",
    ] {
        assert!(!shop.sql(sql).must().rows.is_empty(), "{sql}");
        assert_mentions(&sql_text(&guarded.admin, sql), &[MARK]);
    }
    for sql in [
        "select * from per_cent",
        "show tables",
        "select * from information_schema.columns",
        "select * from classified_total",
        "select * from nothing_like_it",
    ] {
        assert_mentions(&sql_text(&guarded.admin, sql), &[if sql.contains("nothing") { "nothing" } else { MARK }]);
        let text = sql_text(&shop, sql).replace("`classified_total`", "");
        assert!(
            !text.contains(MARK) && !text.contains("system") && !text.contains("\"orders\",\"BASE"),
            "{sql}: {text}"
        );
    }
    for table in HIDDEN {
        for sql in [format!("select * from {table}"), format!("describe {table}"), format!("show columns from {table}")]
        {
            let (status, message) = failure(shop.sql(&sql));
            assert!(status == 404 || status == 400, "{sql}: {message}");
        }
    }
    assert_eq!(failure(shop.sql("select * from information_schema.df_settings")).0, 404);
    for sql in ["explain select * from visits", "explain analyze select * from visits"] {
        assert_eq!(failure(shop.sql(sql)).0, 403);
    }
    let described = shop.get("/v1/pipeline").must();
    assert!(described.contains("by_page") && !described.contains(MARK), "{described}");
}

#[test]
fn a_report_is_the_one_that_a_filter_on_the_tenant_gives() {
    let guarded = Guarded::serve("", &[]);
    let shop = guarded.client("one --tenant shop=1");
    let ask = |client: &Client, request: &Json| {
        let mut answer = client.call::<Json>(client.post("/v1/report").json(request));
        answer.iter_mut().for_each(|answer| answer["epoch"] = Json::Null);
        answer
    };
    for mut request in [
        json!({ "model": "shop_daily", "dimensions": ["note"], "metrics": ["cents"], "totals": true }),
        json!({ "model": "shop_daily", "metrics": ["cents"], "from": "2025-01-11", "to": "2025-01-11", "compare": "previous" }),
        json!({ "model": "by_page", "dimensions": ["page"], "metrics": ["visits"] }),
        json!({ "model": "trip_events", "dimensions": ["stream"], "metrics": ["distinct(note)", "max(page)"] }),
        json!({ "model": "trip_sessions", "dimensions": ["visit"], "metrics": ["max(orders)"] }),
    ] {
        let own = ask(&shop, &request).must();
        assert!(own["rows"][0].is_array() && own != ask(&guarded.admin, &request).must(), "{request}");
        request["filters"] = json!({ "shop": 1 });
        assert_eq!(own, ask(&guarded.admin, &request).must(), "{request}");
    }
    let other = json!({ "model": "shop_daily", "dimensions": ["note"], "filters": { "shop": 2 } });
    assert_eq!(ask(&shop, &other).must()["rows"], json!([]));
    for model in HIDDEN {
        assert_eq!(failure(ask(&shop, &json!({ "model": model, "details": true }))).0, 404);
    }
    assert!(!failure(ask(&shop, &json!({ "model": "per_cent", "metrics": ["share"] }))).1.contains(MARK));
    let models = shop.get("/v1/models").must();
    assert!(models.contains("by_page") && !models.contains(MARK), "{models}");

    let mut paged = json!({ "model": "shop_daily", "dimensions": ["note"], "order": ["-note"], "page_size": 1 });
    for reader in [guarded.client("two --tenant shop=2"), guarded.admin.clone()] {
        paged["page"] = Json::Null;
        paged["page"] = ask(&reader, &paged).must()["next"].take();
        assert_mentions(&ask(&reader, &paged).must().to_string(), &[MARK]);
        assert_eq!(failure(ask(&shop, &paged)).0, 404);
    }
}

#[test]
fn a_report_job_its_error_and_its_download_are_the_tenants() {
    let guarded = Guarded::serve("", &[]);
    let shop = guarded.client("one --tenant shop=1");
    let run = |client: &Client, question: &Json| {
        let job: Json = client.call(client.post("/v1/reports").json(question)).must();
        let path = format!("/v1/reports/{}", job["id"].as_str().unwrap());
        let shown = client.get(&format!("{path}?wait=60")).must();
        (shown + &said(client.get(&format!("{path}/result?format=csv"))), path)
    };
    for (question, expected) in [
        (json!({ "sql": "select * from trip_events" }), "10-4"),
        (json!({ "report": { "model": "trip_sessions", "details": true } }), "10-4"),
        (json!({ "sql": "select * from per_cent" }), "operator"),
    ] {
        let ((own, _), (all, path)) = (run(&shop, &question), run(&guarded.admin, &question));
        assert!(own.contains(expected) && !own.contains(MARK) && all.contains(MARK), "{own}");
        for end in ["", "/result"] {
            assert_eq!(failure(shop.get(&format!("{path}{end}"))).0, 404);
        }
    }
    assert!(!shop.get("/v1/reports").must().contains(MARK));
}

#[test]
fn look_ups_and_exports_hold_only_the_tenants_rows() {
    let guarded = Guarded::serve("", &[]);
    let secret = guarded.create("one --tenant shop=1");
    let shop = guarded.server.client().with_token(&secret);
    let look_up = |client: &Client, visit: &str| client.get(&format!("/v1/sessions/trip?visit={visit}")).must();
    for visit in ["10-0", "10-classified1", "10-classified3", MARK] {
        assert_mentions(&look_up(&guarded.admin, visit), &[MARK]);
        assert!(!look_up(&shop, visit).contains(MARK));
    }
    assert_eq!(look_up(&shop, "10-classified1"), look_up(&shop, "never-was"));
    assert_eq!(look_up(&shop, "10-4"), look_up(&guarded.admin, "10-4"));

    let exported = guarded.attempt(&secret, "export trip_events out", &[]);
    assert!(exported.success, "{}", exported.stderr);
    let mut rows = 0;
    for file in files_under(&guarded.server.path("out")).iter().filter(|file| !file.ends_with("_SUCCESS")) {
        let file = std::fs::File::open(file).must();
        for batch in parquet::arrow::arrow_reader::ParquetRecordBatchReader::try_new(file, 1024).must() {
            let batch = batch.must();
            rows += batch.num_rows();
            assert!(!arrow::util::pretty::pretty_format_batches(&[batch]).must().to_string().contains(MARK));
        }
    }
    assert_eq!(rows, 12);
    assert!(!guarded.attempt(&secret, "export orders other", &[]).success);
}

#[test]
fn a_feed_adds_up_to_the_tenants_table_and_ends_with_its_token() {
    let guarded = Guarded::serve("", &[]);
    let shop = guarded.client("one --tenant shop=1");
    let open = |table: &str| {
        let response = shop.request(Method::GET, &format!("/v1/feeds/{table}?snapshot=true")).send().must();
        BufReader::new(response.error_for_status().must()).lines().map(|line| line.must())
    };
    let mut feeds = SHOWN.map(open);
    guarded.stock(11);
    for (table, feed) in SHOWN.iter().zip(&mut feeds) {
        let expected = guarded.admin.sql(&format!("select * from {table} where shop = 1")).must();
        let mut sum: Vec<Vec<Json>> = Vec::new();
        for line in feed {
            assert!(!line.contains(MARK), "{table}: {line}");
            let line: serde_json::Map<String, Json> = serde_json::from_str(&line).must();
            let row: Vec<_> = line.values().skip(2).cloned().collect();
            match line.get("_sign").and_then(Json::as_i64) {
                Some(1) => sum.push(row),
                Some(_) => _ = sum.remove(sum.iter().position(|other| *other == row).unwrap()),
                None if line.contains_key("_end") && line["_epoch"].as_u64() >= Some(expected.epoch) => break,
                None => {}
            }
        }
        assert_eq!(sorted(sum), sorted(expected.rows), "{table}");
    }
    let latest = shop.sql("select 1").must().epoch;
    let history = |client: &Client| client.get(&format!("/v1/feeds/shop_daily?from=2&until={latest}")).must();
    assert!(history(&guarded.admin).contains(MARK));
    assert!(history(&shop).contains("_sign") && !history(&shop).contains(MARK));
    for name in ["orders", "classified_rates", "classified_totals", "classified_route"] {
        assert_eq!(failure(shop.get(&format!("/v1/feeds/{name}?until=0"))).0, 404);
    }
    assert!(!said(shop.get("/v1/feeds/per_cent?snapshot=true&until=0")).contains(MARK));

    guarded.run("token revoke one");
    for feed in feeds {
        assert_mentions(&feed.last().unwrap(), &["revoked"]);
    }
}
