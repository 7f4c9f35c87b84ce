use arrow::array::{ArrayRef, Decimal128Array, Int64Array};

use super::*;
use crate::pipeline::tests::SHOP;

fn parse(sql: &str, more: &str) -> crate::error::Result<Rollup> {
    let text = format!("{SHOP}[rollup.r]\nsql = '''\n{sql}\n'''\n{more}");
    Ok(Pipeline::parse(&text, "shop.toml")?.rollups.remove(0))
}

fn rollup(sql: &str) -> Rollup {
    parse(sql, "").unwrap()
}

fn ints(values: &[i64]) -> ArrayRef {
    Arc::new(Int64Array::from(values.to_vec()))
}

#[test]
fn each_stream_feeds_only_its_own_lanes() {
    let rollup = rollup(
        "select seller, cast(event_time as date) as day, count(*) as events,
                count(*) filter (where stream = 'requests') as requests,
                count(*) filter (where stream = 'requests' and nth = 1) as again,
                count(*) filter (where stream = 'clicks' and nth = 1) as clicked,
                coalesce(sum(cost), 0) as spend, coalesce(sum(amount), 0) as revenue
         from ad_events group by all",
    );
    assert_eq!((rollup.lanes, rollup.nth_limit), (5, 1));
    assert_eq!(rollup.key_types, [DataType::Int64, DataType::Date32]);
    assert_eq!(rollup.key_of_column[..3], [Some(0), Some(1), None]);
    assert_eq!(rollup.measures(), [2, 3, 4, 5, 6, 7]);
    assert_eq!(rollup.schema.field(6).data_type(), &DataType::Decimal128(38, 0));
    let inputs: Vec<_> = rollup.feeds.iter().map(|feed| (feed.stream, feed.inputs.as_slice())).collect();
    use Input::{Nth, Own, Root};
    assert_eq!(
        inputs,
        [(1, &[Own(0), Own(1)][..]), (0, &[Own(0), Own(3), Root(0), Nth]), (2, &[Own(0), Own(2), Root(0)])]
    );

    let times = arrow::array::TimestampMicrosecondArray::from(vec![0]).with_timezone("America/Los_Angeles");
    let seller = ints(&[7]);
    let requests = rollup.feeds[0].evaluate(&[seller.clone(), Arc::new(times)], 1);
    assert!(requests.keep.is_none() && Arc::ptr_eq(&requests.keys[0], &seller));
    assert!(matches!(requests.lanes[..], [(0, Lane::One), (1, Lane::One)]));
}

#[test]
fn streams_that_where_rules_out_have_no_feed() {
    let streams = |filter: &str| {
        let feeds = rollup(&format!("select count(*) from ad_events where {filter}")).feeds;
        feeds.iter().map(|feed| (feed.stream, feed.inputs.len())).collect::<Vec<_>>()
    };
    assert_eq!(streams("stream in ('clicks', 'sales')"), [(0, 0), (2, 0)]);
    assert_eq!(streams("cost > 0"), [(0, 1)]);
    assert_eq!(streams("session_time is not null"), [(1, 0), (0, 1), (2, 1)]);
}

#[test]
fn nth_matters_up_to_the_largest_constant() {
    for (condition, limit) in [
        ("cost > 5", 0),
        ("nth is null", 1),
        ("nth between 2 and 5 or 3 < nth", 5),
        ("nth in (1, 2, 3, 4, 9)", 9),
        ("nth % 2 = 0", u64::MAX),
        ("nth < cost", u64::MAX),
    ] {
        assert_eq!(rollup(&format!("select count(*) filter (where {condition}) from ad_events")).nth_limit, limit);
    }
    assert_eq!(rollup("select nth, count(*) from ad_events group by 1").nth_limit, u64::MAX);
}

#[test]
fn only_rows_that_reach_an_expression_can_fail_on_it() {
    let rollup = rollup(
        "select 6 / listing as k, sum(6 / cost) filter (where listing = 1) from clicks where listing <> 0 group by 1",
    );
    let added = rollup.feeds[0].evaluate(&[ints(&[0, 1, 1, 2]), ints(&[0, 0, 3, 0])], 4);
    assert_eq!(added.failures, [(1, "division by zero".to_owned())]);
    assert_eq!(added.keep.unwrap().iter().collect::<Vec<_>>(), [false, false, true, true]);
    let (1, Lane::Int(values)) = &added.lanes[1] else { panic!("lane 1 holds the sum") };
    assert_eq!(values.iter().collect::<Vec<_>>(), [None, None, Some(2), None]);
}

#[test]
fn a_shift_that_loses_bits_fails_its_row() {
    let added = rollup("select sum(1 << cost) from clicks").feeds[0].evaluate(&[ints(&[62, 64])], 2);
    assert_eq!(added.failures, [(1, "Arithmetic overflow: 1 << 64".to_owned())]);
}

#[test]
fn long_decimals_take_two_lanes_and_never_wrap() {
    let rollup = rollup("select coalesce(sum(huge), 0) from sales");
    let total = |values: Vec<i128>| {
        let events = values.len();
        let values = Decimal128Array::from(values).with_precision_and_scale(38, 0).unwrap();
        let added = rollup.feeds[0].evaluate(&[Arc::new(values)], events);
        let [_, (1, Lane::Wide(low)), (2, Lane::Int(high))] = &added.lanes[..] else { panic!("two lanes") };
        let lanes =
            vec![vec![low.values().iter().sum()], vec![high.values().iter().map(|&high| i128::from(high)).sum()]];
        let batch = rollup.finisher(&[0]).finish(Vec::new(), lanes, 1)?;
        Ok::<_, crate::error::Error>(batch.column(0).as_any().downcast_ref::<Decimal128Array>().unwrap().value(0))
    };
    let most = 10i128.pow(38) - 1;
    assert_eq!(total(vec![most, most, -most, -5]).unwrap(), most - 5);
    assert_eq!(total(vec![-most, 1]).unwrap(), 1 - most);
    for times in [2, 4] {
        assert!(total(vec![most; times]).unwrap_err().to_string().contains("more than 38 digits"));
    }
}

#[test]
fn having_guards_the_columns_but_not_the_totals() {
    let rollup = rollup("select listing, 6 / count(cost) as share from clicks group by 1 having count(cost) > 1");
    let finisher = rollup.finisher(&[1]);
    assert_eq!((&finisher.keys, &finisher.lanes), (&vec![], &vec![1]));
    assert_eq!(finisher.finish(Vec::new(), vec![vec![0, 1, 2]], 3).unwrap().columns(), [ints(&[3])]);
    assert_eq!(rollup.totals(&[1]).finish(Vec::new(), vec![vec![1]], 1).unwrap().columns(), [ints(&[6])]);
    assert_eq!(rollup.finisher(&[]).finish(Vec::new(), vec![vec![0, 1, 2]], 3).unwrap().num_rows(), 1);
}

#[test]
fn a_rollup_can_be_wide() {
    let columns: Vec<_> = (0..250).map(|n| format!("sum(cost) filter (where listing = {n}) as c{n}")).collect();
    let rollup = rollup(&format!("select seller, {} from ad_events group by all", columns.join(", ")));
    assert_eq!((rollup.lanes, rollup.finisher(&[250]).lanes.len()), (501, 2));
}

#[test]
fn what_cannot_be_kept_exact_is_refused_on_its_line() {
    for (sql, message) in [
        ("sum(score) from requests", "cast them to decimal"),
        ("avg(cost / 2.0) from clicks", "cast them to decimal"),
        ("count(*) from clicks where ts > now()", "`now` does not give the same value"),
        ("count(*) from clicks group by random()", "`random` does not give the same value"),
        ("count(*) from clicks join sales using (request)", "cannot `join`"),
        ("count(*) from clicks order by 1", "no `order`"),
        ("count(*) from clicks limit 1", "`limit`"),
        ("count(*) from clicks group by rollup (listing)", "grouping sets"),
        ("sum(count(*)) over () from clicks", "a window"),
        ("sum(distinct cost) from clicks", "only count `distinct`"),
        ("count(distinct cost, listing) from clicks", "one value"),
        ("median(cost) from clicks", "cannot be kept exact"),
        ("sum(cots) from clicks", "did you mean `cost`"),
        ("count(*) from ad_event", "did you mean `ad_events`"),
        ("count(*) from clicks group by date_trunc('huor', ts)", "did you mean `hour`"),
        ("count(*) from clicks where (", "syntax error"),
    ] {
        let found = parse(&format!("select\n{sql}"), "").unwrap_err().to_string();
        assert!(found.contains(message), "{sql}: {found}");
        assert!(found.starts_with("shop.toml:25: ") || sql.ends_with('('), "{sql}: {found}");
    }
    for (sql, message) in [
        ("select count(*) from (select * from clicks)", "subquery"),
        ("select count(*) from clicks where cost in (select listing from requests)", "subquery"),
        ("select cost from clicks", "has the form"),
        ("delete from clicks", "one `select`"),
    ] {
        assert!(parse(sql, "").unwrap_err().to_string().contains(message), "{sql}");
    }
}

#[test]
fn aggregates_of_one_value_share_a_set() {
    let rollup = rollup(
        "select listing, min(cost), max(cost), count(distinct cost), max(ts), min(cost) filter (where cost > 0)
         from clicks group by all",
    );
    assert_eq!((rollup.lanes, rollup.sets.len(), rollup.stored_types.len()), (1, 3, 1));
}

#[test]
fn a_join_keeps_the_key_in_the_grain_and_refuses_what_attributes_would_make_wrong() {
    let more = "[dimension.items]\nkey = 'item'\ncolumns = { item = 'int', brand = 'text', rate = 'int' }";
    let parse = |sql: &str| parse(&format!("select {sql}"), more);
    let joined = "from clicks left join items on listing = item";
    let rollup =
        parse(&format!("brand, ts::date, rate * sum(cost) {joined} where cost > rate group by 1, 2, rate")).unwrap();
    assert_eq!(rollup.stored_types, [DataType::Int64, DataType::Date32, DataType::Int64]);
    assert_eq!((&rollup.joins.unwrap().path, rollup.retained_by), (&Some(vec![(0, 1)]), Some(1)));
    for (sql, message) in [
        (format!("sum(cost * rate) {joined}"), "outside the aggregate"),
        (format!("count(*) filter (where brand = 'a') {joined}"), "outside the aggregate"),
        (format!("count(*) {joined} and rate > 0"), "by its whole key"),
        ("count(*) from clicks left join items on listing = rate".into(), "items.item = …"),
        ("count(*) from clicks left join items on cost::float = item".into(), "cast(… as int)"),
        ("count(*) from clicks join items on listing = item".into(), "write `left join items`"),
        ("count(*) from items".into(), "is a dimension"),
    ] {
        let found = parse(&sql).unwrap_err().to_string();
        assert!(found.contains(message), "{sql}: {found}");
    }
}

#[test]
fn retention_and_metrics_are_checked() {
    let daily = "select listing, ts::date as day, count(*) as n, sum(cost) as spend from clicks group by all";
    let rollup =
        parse(daily, "retention = '2d'\nmetrics = { each = 'spend / n', mean = 'sum(spend) / sum(n)' }").unwrap();
    assert_eq!((rollup.retention, rollup.time_key()), (Some(172_800_000_000), Some(1)));
    let error = |sql, more| parse(sql, more).unwrap_err().to_string();
    assert!(error("select count(*) from clicks", "retention = '2d'").contains("date or time"));
    assert!(error(daily, "metrics.each = 'spent / n'").contains("did you mean `spend`"));
    assert!(error(daily, "metrics.n = 'spend'").contains("already a column"));
}
