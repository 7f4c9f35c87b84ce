use datafusion::scalar::ScalarValue;

use super::*;

#[test]
fn events_take_their_own_values_and_then_their_roots() {
    let shop = Fixture::shop();
    assert_eq!(
        shop.text("select * from ad_events where stream = 'sales' and nth = 1", Output::Csv),
        "stream,event_time,session_time,nth,request,seller,listing,score,requests_listing,cost,amount,huge\n\
         sales,2026-11-03T10:00:00-08:00,2026-10-31T23:59:59.000001-07:00,1,a,7,1,0.1,1,,19.99,1\n"
    );
    shop.check(&[
        (
            "select nth, seller, listing, requests_listing from ad_events where stream = 'clicks' order by request, nth",
            "1,7,9,1 2,7,,1 3,7,5,1 1,8,2,2 ,,3,",
        ),
        ("select nth from ad_events where cost = 30", "3"),
        ("select stream, count(*), count(session_time) from ad_events group by 1 order by 1", "clicks,5,4 requests,3,3 sales,2,2"),
        ("select count(*) from ad_events a join ad_events b using (request, nth)", "19"),
        ("select count(*) from ad_events where stream = 'none'", "0"),
    ]);
}

#[test]
fn sessions_tally_their_followers() {
    let expected = "session_time,seller,request,listing,score,clicks,clicks_first,sales,sales_first\n\
        2026-10-31T23:59:59.000001-07:00,7,a,1,0.1,3,2026-11-01T01:30:00-07:00,2,2026-11-03T10:00:00-08:00\n\
        2026-11-01T20:00:00-08:00,8,b,2,1e300,1,2026-11-01T23:30:00-08:00,0,\n\
        2026-11-02T09:00:00-08:00,9007199254740993,c,,,0,,0,\n";
    assert_eq!(Fixture::shop().text("select * from ad_sessions order by 1", Output::Csv), expected);
}

#[test]
fn scans_read_only_what_the_query_needs() {
    let shop = Fixture::shop();
    let sql = "select min(seller) from ad_events where stream = 'clicks' and cost between 15 and 25 and event_time::date = '2026-11-01'";
    assert_eq!(shop.rows(sql), "7");
    let scans = shop.source.scans.lock().clone();
    let [scan] = scans.as_slice() else { panic!("{scans:?}") };
    assert_eq!((scan.stream, scan.session), (0, Some(0)));
    assert_eq!(scan.columns, [ScanColumn::Own(0), ScanColumn::Own(3), ScanColumn::Root(0)]);
    let bounds: Vec<_> =
        scan.bounds.iter().map(|bound| (bound.column, bound.low.clone(), bound.high.clone())).collect();
    let time = |seconds: i64| {
        Some(ScalarValue::TimestampMicrosecond(Some(seconds * 1_000_000), Some("America/Los_Angeles".into())))
    };
    assert_eq!(bounds, [(0, time(1_793_516_400), time(1_793_606_400)), (3, Some(15i64.into()), Some(25i64.into()))]);
    assert!(!shop.rows(&format!("explain {sql}")).contains("Window"));

    for filter in ["ts >= '2026-11-02'", "ts >= date '2026-11-02'", "ts > now() - interval '1 day'"] {
        shop.rows(&format!("select count(*) from clicks where {filter}"));
        assert_eq!(shop.source.scans.lock().pop().unwrap().bounds.len(), 1, "{filter}");
    }
}

#[test]
fn a_rollup_equals_its_sql() {
    for sql in [
        "select seller, event_time::date as day, count(*) filter (where stream = 'clicks' and nth = 1) as clicked,
                coalesce(sum(cost), 0) as spend, sum(amount) as revenue, avg(amount) as mean, count(listing) as listed
         from ad_events group by all",
        "select date_trunc('hour', session_time) as hour, stream, sum(huge) as huge, sum(amount * 1.5) + 1 as more
         from ad_events e where e.session_time is not null group by 1, 2",
        "select upper(request) as name, length(request) + count(*) as odd, sum(listing) * 1.0 / count(*) as share
         from clicks group by request having count(*) < 3",
        "select extract(hour from ts) as hour, listing > 2 as high, sum(case when cost > 15 then 1 else 0 end) as dear
         from clicks group by all",
        "select count(*) as events, sum(cost) as spend, coalesce(sum(cost), 5) as floor from ad_events where stream = 'none'",
        "select score, substr(request, 1, 1) as initial from requests group by all",
    ] {
        let shop = Fixture::with_rollup(sql);
        let sorted = |sql: &str| shop.text(&format!("select * from ({sql}) order by 1, 2"), Output::Csv);
        assert_eq!(sorted("select * from r"), sorted(sql));
    }
}

#[test]
fn fixing_the_first_grouping_column_is_a_lookup() {
    let shop =
        Fixture::with_rollup("select seller, event_time::date as day, sum(cost) as spend from ad_events group by all");
    let first = |filter: &str| {
        let rows =
            shop.rows(&format!("select day, sum(spend) from r where {filter} group by day order by day limit 2"));
        (rows, shop.source.lookups.lock().pop().unwrap())
    };
    assert_eq!(first("seller = 7"), ("2026-10-31, 2026-11-01,60".to_owned(), Some(vec![7i64.into()])));
    assert_eq!(first("seller in (9, 7, 9) and day > '2026-10-31'").1, Some(vec![7i64.into(), 9i64.into()]));
    assert_eq!(first("seller in (1, 2, 3, 4, 5)").1.unwrap().len(), 5);
    assert_eq!(first("seller = 7 or spend > 0").1, None);
    assert!(!shop.rows("explain select day, sum(spend) from r where seller = 7 group by 1").contains("Repartition"));
    shop.check(&[
        ("select count(distinct day), count(*) from r where seller = 7", "3,3"),
        ("select day from r as x where x.seller = 7 order by day desc limit 1 offset 1", "2026-11-01"),
        ("select count(*) from r where seller = 7 and spend = (select min(spend) from r where seller = 7)", "1"),
        ("select count(*) from r where seller = 7 and spend in (select spend from r where seller = 7)", "1"),
    ]);
}

#[test]
fn the_catalog_can_be_read() {
    let shop = Fixture::shop();
    assert!(shop.rows("show tables").contains("trueup,public,ad_events,VIEW"));
    assert!(shop.rows("describe sales").contains("request,Utf8,YES"));
    assert!(shop.rows("show columns from sales").contains("amount"));
    shop.check(&[
        ("select count(*) from information_schema.columns where table_name = 'ad_sessions'", "9"),
        ("select count(*) from information_schema.columns where column_name like '%trueup%'", "0"),
        ("with recursive n as (select 1 as i union all select i + 1 from n where i < 3) select sum(i) from n", "6"),
        ("select distinct on (request) cost from clicks where request = 'a' order by request, cost", "10"),
    ]);
    assert_eq!(shop.error("select * from click").to_string(), "unknown table `click`; did you mean `clicks`?");
    assert_eq!(shop.error("select cots from clicks").to_string(), "unknown column `cots`; did you mean `cost`?");
}

#[test]
fn errors_of_the_source_keep_their_kind() {
    assert!(matches!(Fixture::shop().error("select n, count(*) from system.damaged group by n"), Error::Damaged(_)));
}

#[test]
fn dropping_an_answer_stops_its_scans() {
    let shop = Fixture::shop();
    let holders = || Arc::strong_count(&shop.source.pipeline);
    let idle = holders();
    let mut answer =
        shop.queries.run(shop.source.clone(), "select n from system.endless where n > 5", &Arc::default()).unwrap();
    answer.next().unwrap().unwrap();
    assert!(holders() > idle);
    drop(answer);
    assert!((0..1000).any(|_| {
        std::thread::sleep(std::time::Duration::from_millis(10));
        holders() == idle
    }));
}

#[test]
fn a_large_query_spills_or_fails_alone() {
    let shop = Fixture::new(SHOP, 16 << 20);
    let sorted = "select value from generate_series(1, 3000000) order by -value offset 2999999";
    assert_eq!(shop.rows(sorted), "1");
    assert!(matches!(shop.error("select array_agg(n) from system.endless"), Error::TooLarge(_)));
    assert_eq!(shop.rows("select count(*) from clicks"), "5");
}
