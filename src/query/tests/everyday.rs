//! What users of Postgres and DuckDB write, and DataFusion alone would refuse or get wrong.

use super::*;

const SIDES: &str = "with z(k, v) as (values (1, 'x'), (2, 'y')), a(k, w) as (values (1, 'p'), (3, 'q')), \
                     b(k, u) as (values (3, 'r'), (4, 's'))";

#[test]
fn a_column_of_using_has_a_value_in_every_row_of_an_outer_join() {
    let shop = Fixture::shop();
    for (select, expected) in [
        ("* from z left join a using (k) order by k", "1,x,p 2,y,"),
        ("* from z right join a using (k) order by k", "1,x,p 3,,q"),
        ("* from z full join a using (k) full join b using (k) order by k", "1,x,p, 2,y,, 3,,q,r 4,,,s"),
        ("k, count(*) from z full join a using (k) where k > 1 group by k order by k desc", "3,1 2,1"),
        ("v from z full join a using (k) order by k desc limit 2", " y"),
        ("z.k, a.k from z full join a using (k) order by 1", "1,1 2, ,3"),
        ("-k as k from z left join a using (k) left join b using (k) order by k", "-2 -1"),
        ("k from z natural join a", "1"),
        ("count(request) from (select * from requests left join clicks using (request, ts))", "3"),
    ] {
        assert_eq!(shop.rows(&format!("{SIDES} select {select}")), expected, "{select}");
    }
    for select in ["k from z natural full join a", "* from z natural left join a", "k from b, z right join a using (k)"]
    {
        assert!(shop.error(&format!("{SIDES} select {select}")).to_string().contains("write `on"), "{select}");
    }
}

#[test]
fn not_in_heeds_nulls_wherever_it_stands() {
    let count = |condition: &str| Fixture::shop().rows(&format!("select count(*) from requests r where {condition}"));
    assert_eq!(count("listing not in (select listing from clicks)"), "0");
    assert_eq!(count("listing not in (select listing from clicks) or seller = 8"), "1");
    assert_eq!(count("not (listing in (select listing from clicks) or seller = 0)"), "0");
    assert_eq!(count("listing not in (select listing from clicks c where c.request = r.request)"), "1");
    assert_eq!(count("listing not in (select listing from clicks c where c.cost > r.seller * 2)"), "1");
}

#[test]
fn rows_are_ordered_and_cut_as_asked() {
    Fixture::shop().check(&[
        ("select request, count(*) from clicks group by all order by all desc", "x,1 b,1 a,3"),
        ("select 2 as n union all select 1 order by all", "1 2"),
        ("select * from (values (2, 1), (1, 2)) order by all", "1,2 2,1"),
        ("select cost from clicks order by cost offset 1 rows fetch first 2 rows only", "20 30"),
        ("select -cost as cost from clicks where cost < 99 group by cost order by cost limit 1", "-30"),
        ("select request, min(cost) as cost from clicks group by 1 order by min(cost), 1 limit 1", "a,10"),
        (
            "select request, max(listing) as listing from clicks group by 1 order by -max(listing) * count(*)",
            "a,9 x,3 b,2",
        ),
        ("select ts::date from clicks order by ts desc limit 1", "2026-11-02"),
        ("select distinct ts::date from clicks order by ts::date", "2026-11-01 2026-11-02"),
        ("select cost, cost::text from clicks order by cost limit 1", "10,10"),
        ("from (values (1, 2))", "1,2"),
    ]);
}

#[test]
fn numbers_and_times_mean_what_they_do_elsewhere() {
    let span = "timestamp '2026-01-11 05:07:09' - timestamp '2026-01-01'";
    Fixture::shop().check(&[
        ("select 1_000_000", "1000000"),
        ("select x from (select 0.5 as x union all select 1e-20) where x > 0.0 order by x", "1e-20 0.5"),
        ("select min(x) from (values (0.5), (1e-20)) t(x)", "1e-20"),
        ("select to_char(ts, 'YYYY-MM-DD HH24:MI, Dy'), to_char(ts, 'yyyy') from clicks where request = 'b'", "\"2026-11-01 23:30, Sun\",2026"),
        ("select to_date('08.03.2026', 'DD.MM.YYYY')", "2026-03-08"),
        ("select ts::text::date, '2026-03-08 23:00'::date from clicks where request = 'b'", "2026-11-01,2026-03-08"),
        (&format!("select extract(day from s), extract(hour from s), extract(minute from s), extract(second from s) from (select {span} as s)"), "10,5,7,9"),
        ("select extract(hour from timestamp '2026-01-01' - timestamp '2026-01-02 05:00')", "-5"),
        (
            "select d from generate_series(timestamp '2026-03-08', timestamp '2026-03-09', interval '1 day') t(d)",
            "2026-03-08T00:00:00-08:00 2026-03-09T00:00:00-07:00",
        ),
    ]);
}

#[test]
fn what_would_be_ignored_or_misread_is_refused_with_a_way_to_write_it() {
    let shop = Fixture::shop();
    for (sql, advice) in [
        ("select to_timestamp('2026-03-07 15', '%Y-%m-%d %H')", "%H:%M"),
        ("select 2 ^ 3", "power(a, b)"),
        ("select 'abc' similar to 'b'", "`like`"),
        ("select * from clicks tablesample (10 percent)", "random()"),
        ("select * from clicks prewhere cost = 10", "`where`"),
        ("select request from clicks group by request with rollup", "rollup (a, b)"),
        ("select * from clicks limit 1 by request", "qualify"),
        ("select * from generate_series(5, 6) with ordinality", "row_number()"),
        ("select request from clicks except all select 'a'", "count(*)"),
        ("select * from clicks union all select * from clicks order by all", "name the columns"),
        ("select * from clicks where ts::date > 2026-03-08", "in quotes"),
        ("select to_char(ts, 'Month') from clicks", "FMMonth"),
        ("select year(ts) from clicks", "extract("),
        ("select ceiling(1.5)", "`ceil`"),
        ("select request, count(*) from clicks", "`clicks.request` is neither in `group by`"),
        ("select substr(request, 'x') from clicks", "no function takes"),
        ("select request in (select request from sales) from clicks", "as a join"),
    ] {
        assert!(shop.error(sql).to_string().contains(advice), "{sql}: {}", shop.error(sql));
    }
    assert_eq!(shop.error("select sum(request) from clicks").to_string(), "`sum` takes one number");
}
