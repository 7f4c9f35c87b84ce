use super::*;

#[test]
fn times_are_in_the_pipelines_zone() {
    Fixture::shop().check(&[
        ("select ts::date, count(*) from clicks group by 1 order by 1", "2026-11-01,4 2026-11-02,1"),
        (
            "select date_trunc('hour', ts), count(*) from clicks where request = 'a' group by 1 order by 1",
            "2026-11-01T01:00:00-07:00,2 2026-11-01T01:00:00-08:00,1",
        ),
        ("select date_trunc('day', ts) from clicks where request = 'b'", "2026-11-01T00:00:00-07:00"),
        (
            "select date_trunc('week', at), date_trunc('quarter', at), date_trunc('month', at::date) from sales limit 1",
            "2026-11-02T00:00:00-08:00,2026-10-01T00:00:00-07:00,2026-11-01T00:00:00-07:00",
        ),
        (
            "select date_bin('6 hours', ts), date_bin(interval '1 day', ts, '2020-01-01 06:00'), date_bin('20 minutes', ts)
             from clicks where request = 'b'",
            "2026-11-01T18:00:00-08:00,2026-11-01T06:00:00-08:00,2026-11-01T23:20:00-08:00",
        ),
        ("select date_part('hour', ts), extract(day from ts), to_char(ts, '%d %H') from clicks where request = 'b'", "23,1,01 23"),
        ("select count(*) from clicks where ts < date '2026-11-02'", "4"),
        ("select count(*) from clicks where ts >= '2026-11-02' and ts < '9999-01-01'", "1"),
        ("select count(*) from clicks where ts = timestamp '2026-11-01 23:30:00'", "1"),
        ("select count(*) from clicks where ts = '2026-11-02T07:30:00Z'", "1"),
        ("select count(*) from clicks where ts between date '2026-11-01' and '2026-11-01 23:45'", "4"),
        ("select count(*) from clicks where ts in (date '2026-11-02', date '2026-11-03')", "1"),
        ("select count(*) from clicks where ts::date = '2026-11-01'", "4"),
        ("select count(*) from clicks where ts::date > date '2026-11-01'", "1"),
        ("select count(*) from clicks where ts = ts::date", "1"),
        ("select count(*) from clicks where ts > now() - interval '100 years'", "5"),
        ("select count(*) from clicks where ts >= (select max(ts::date) from clicks)", "1"),
        ("select ts from requests where seller = 7", "2026-10-31T23:59:59.000001-07:00"),
        ("select ts::date from clicks where request = 'x' union all select ts from clicks where false", "2026-11-02T00:00:00-08:00"),
        ("select (ts at time zone 'UTC')::date from clicks where request = 'b'", "2026-11-02"),
        ("select timestamp '2026-11-01 01:30', timestamp '2026-03-08 02:30'", "2026-11-01T01:30:00-07:00,2026-03-08T03:30:00-07:00"),
        (
            "select 86400::timestamp, to_timestamp(86400), from_unixtime(86400), to_timestamp_millis(86400000)",
            &["1970-01-01T16:00:00-08:00"; 4].join(","),
        ),
        ("select date '2026-01-01' + interval '6 hours', date '2026-01-01' - interval '1 day'", "2026-01-01T06:00:00-08:00,2025-12-31"),
        (
            "select to_timestamp(86400.0), to_timestamp(864e2), to_timestamp_seconds(86400), to_timestamp_micros(86400000000)",
            &["1970-01-01T16:00:00-08:00"; 4].join(","),
        ),
        (
            "select timestamp '2026-03-07 02:30' + interval '1 day', timestamp '2026-03-31' - interval '1 month 1 hour'",
            "2026-03-08T03:30:00-07:00,2026-02-27T23:00:00-08:00",
        ),
        ("select ts - interval '1 day' from clicks where request = 'x'", "2026-11-01T00:00:00-07:00"),
        ("select to_date(ts), to_timestamp('2026-01-01 23:00:00') from clicks where request = 'b'", "2026-11-01,2026-01-01T23:00:00-08:00"),
        ("select current_date = now()::date", "true"),
        ("select extract(epoch from timestamp '2026-01-02 00:00:03.25' - timestamp '2026-01-01')", "86403.25"),
        (
            "select extract(epoch from max(span)), extract(epoch from min(span) filter (where true))
             from (values (interval '1 day'), (interval '36 hours')) as spans(span)",
            "129600.0,86400.0",
        ),
        ("select n from (values (1, interval '36 hours'), (2, interval '1 day')) as t(n, span) order by span limit 1", "2"),
    ]);
}

#[test]
fn odd_zones_have_right_hours_and_days() {
    let in_zone = |zone| Fixture::new(&SHOP.replace("America/Los_Angeles", zone), 64 << 20);
    in_zone("Asia/Kolkata")
        .check(&[("select date_trunc('hour', '2026-01-01T00:00:00Z')", "2026-01-01T05:00:00+05:30")]);
    in_zone("America/Sao_Paulo").check(&[
        ("select date_trunc('day', timestamp '2018-11-04 12:00')", "2018-11-04T01:00:00-02:00"),
        ("select date '2018-11-04'::timestamp", "2018-11-04T01:00:00-02:00"),
    ]);
}

#[test]
fn numbers_are_exact() {
    Fixture::shop().check(&[
        ("select sum(cost), sum(distinct cost), count(*) from clicks", "18446744073709551674,9223372036854775867,5"),
        ("select sum(distinct cost) from clicks", "9223372036854775867"),
        (
            "select request, sum(cost), avg(cost), avg(distinct listing) from clicks where request = 'a' group by 1",
            "a,60,20.0,7.0",
        ),
        ("select sum(cost) over (order by cost) from clicks order by 1 desc limit 1", "18446744073709551674"),
        (
            "select sum(cost) over (order by cost rows 1 preceding) from clicks order by 1",
            "10 30 50 9223372036854775837 18446744073709551614",
        ),
        ("select sum(cost), avg(cost), sum(cost) filter (where listing = 0) from clicks where cost < 0", ",,"),
        ("select sum(amount), avg(amount), sum(amount * 1.1) from sales", "19.94,9.97,21.934"),
        (
            "select sum(listing) / sum(cost), sum(listing) * 1.0 / count(*) from clicks where request = 'a'",
            "0.23333333333333334,4.666666666666667",
        ),
        (
            "select (cost + 1) * 2 - listing, cost - 1, cost + 1, cost / 2.0 / 4 from clicks where cost = 20",
            "33,19,21,2.5",
        ),
        ("select 7 / 2, 7 / 2.0, 0.1 + 0.2, 1e2, 3000000000::int", "3,3.5,0.3,100.0,3000000000"),
        ("select count(*) from requests where seller = 9007199254740992", "0"),
        ("select count(*) from requests where seller > 9007199254740992.5 and seller < 99999999999999999999", "1"),
        ("select count(*) from requests where seller = '9007199254740993'", "1"),
        ("select count(*) from requests where score > 0.5 or score in (0.1, 0.2)", "2"),
        (
            "select coalesce(score, 0.5), case when score > 1 then score else 0.0 end from requests order by seller",
            "0.1,0.0 1e300,1e300 0.5,0.0",
        ),
        ("select sum(score), avg(score) from requests where seller = 7", "0.1,0.1"),
    ]);
}

#[test]
fn shifts_multiply_and_divide_by_powers_of_two() {
    Fixture::shop().check(&[
        ("select 1 << 62, -1 << 63, 0 << 999, null << 1", "4611686018427387904,-9223372036854775808,0,"),
        ("select 5 >> 1, -5 >> 1, 5 >> 64, -5 >> 999, 18446744073709551615 >> 63", "2,-3,0,-1,1"),
        ("select (cost + 1 << listing) - 1, sum(cost) >> 2 from clicks where cost = 20 group by 1", "10751,5"),
    ]);
    let rollup = Fixture::with_rollup("select sum(cost >> 64) + (count(*) << 3) as n from clicks");
    assert_eq!(rollup.rows("select n from r"), "40");
}

#[test]
fn ranks_can_be_subtracted() {
    let sql =
        "select rank() over (order by cost) - rank() over (order by cost desc) from clicks where cost < 99 order by 1";
    assert_eq!(Fixture::shop().rows(sql), "-2 0 2");
}

#[test]
fn numbers_of_every_type_are_seconds_as_times() {
    Fixture::shop().check(&[
        (
            "select 86400::int4::timestamp, sum(86400)::timestamp, try_cast(86400 as timestamp)",
            &["1970-01-01T16:00:00-08:00"; 3].join(","),
        ),
        ("select 86400.5::timestamp, (86400500 / 1000.0)::timestamp", &["1970-01-01T16:00:00.500-08:00"; 2].join(",")),
        ("select to_timestamp(2e10) = 20000000000::timestamp, to_timestamp(null::float)", "true,"),
        ("select try_cast(1e30 as timestamp), try_cast('soon' as timestamp), try_cast('soon' as date)", ",,"),
        (
            "select try_cast('2026-11-01 01:30' as timestamp), try_cast('2026-01-01T23:00:00-08:00' as date)",
            "2026-11-01T01:30:00-07:00,2026-01-01",
        ),
    ]);
}

#[test]
fn intervals_are_summed_by_length() {
    Fixture::shop().check(&[
        (
            "select sum(interval '2000000 hours'), avg(interval '36 hours') from clicks",
            "416666 days 16 hours,1 days 12 hours",
        ),
        ("select avg(ts + (9000000000000::timestamp - 0::timestamp) - ts) from clicks", "PT9000000000000S"),
        ("select sum(ts - (ts - interval '1 minute')) from clicks group by request order by 1 desc limit 1", "PT180S"),
        ("select sum(ts - ts), avg(interval '1 day') from clicks where cost < 0", ","),
    ]);
}

#[test]
fn arithmetic_fails_rather_than_wrap() {
    let shop = Fixture::shop();
    for (sql, cause) in [
        ("select cost + 1 from clicks", "verflow"),
        ("select count(*) from clicks where cost * 2 > 0", "verflow"),
        ("select -(-cost - 1) from clicks", "verflow"),
        ("select 9223372036854775807 + 1", "verflow"),
        ("select sum(cost * 10000000000000000000) from clicks", "more than 38 digits"),
        ("select 1 << 64", "overflow: 1 << 64"),
        ("select 1 << 63", "overflow: 1 << 63"),
        ("select cost << 1 from clicks", "overflow: 9223372036854775807 << 1"),
        ("select 1::smallint << 20::smallint", "overflow: 1 << 20"),
        ("select cost >> -1 from clicks", "cannot shift by -1 bits"),
        ("select 1.5 << 1", "`<<` takes whole numbers"),
        ("select score & 1 from requests", "`&` takes whole numbers"),
        ("select (cost * 15000000000000000000)::text from clicks", "more than 38 digits"),
        ("select (99999999999999999999999999999999999999 + 1)::text", "more than 38 digits"),
        ("select to_timestamp(1e18)", "out of range"),
        ("select 2000000000::date::timestamp", "out of range"),
        ("select to_timestamp('NaN'::float)", "out of range"),
        ("select sum(interval '2000000000 days') from clicks", "too long"),
        ("select sum(9000000000000::timestamp - ts) from clicks", "too long"),
        (
            "select count(*) over (order by ts rows between 1 preceding and 18446744073709551615 following) from clicks",
            "so far",
        ),
        ("select sum(cost) / 0 from clicks", "division by zero"),
        ("select cost / (listing - 2) from clicks", "division by zero"),
    ] {
        assert!(
            matches!(shop.error(sql), Error::Query(message) if message.contains(cause)),
            "{sql}: {}",
            shop.error(sql)
        );
    }
}

#[test]
fn sql_is_read_only_and_bounded() {
    let shop = Fixture::shop();
    for sql in [
        "create table t as select 1",
        "select 1 into t",
        "insert into clicks select * from clicks",
        "explain analyze delete from clicks",
        "copy clicks to 'clicks.csv'",
        "create external table t stored as csv location 'clicks.csv'",
        "set datafusion.execution.batch_size = 1",
    ] {
        assert!(shop.error(sql).to_string().contains("read-only"), "{sql}");
    }
    assert!(matches!(shop.error("select * from 'clicks.csv'"), Error::NotFound(_)));
    for (sql, limit) in [
        ("select 1; select 2".to_owned(), "one SQL statement"),
        (format!("select {}1", "(".repeat(10_000)), "nested"),
        (format!("select 1{}", "+1".repeat(100_000)), "operators"),
        (format!("select 1{}", "+case when true then 1 end".repeat(10_000)), "operators"),
        (format!("select 1{}", " union all select 1".repeat(10_000)), "selects"),
        (format!("select 1 from clicks{}", ", clicks".repeat(10_000)), "selects"),
        (format!("select '{}'", "x".repeat(2 << 20)), "bytes long"),
    ] {
        assert!(shop.error(&sql).to_string().contains(limit), "{limit}");
    }
    assert_eq!(
        shop.rows(&format!("select min(seller{}) from requests where seller < 9", " + seller".repeat(450))),
        "3157"
    );
    assert_eq!(shop.rows(&format!("select count(*) from clicks where cost in (10{})", ", 11".repeat(5000))), "1");
}

#[test]
fn declared_capitals_need_no_quotes() {
    let pipeline = SHOP.replace("cost =", "costMicros =").replace("seller =", "\"seller-ID\" =");
    let sql = "select min(costMicros) as costMicros, min(\"seller-ID\") from ad_events order by costMicros";
    assert_eq!(Fixture::new(&pipeline, 64 << 20).rows(sql), "10,7");
}

#[test]
fn is_distinct_from_binds_tighter_than_and_and_or() {
    Fixture::shop().check(&[
        ("select true is distinct from true or true, false is not distinct from true and false", "true,false"),
        ("select false and 1 is distinct from 2 or true, not 1 is distinct from 2 or true", "true,true"),
        ("select 1 is distinct from 1 and true or true, true is distinct from (true or true)", "true,false"),
        ("select (select 1), (select 2)", "1,2"),
    ]);
}
