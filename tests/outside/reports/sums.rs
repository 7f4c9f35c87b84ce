//! A query of sums has its rollup's groups added up before SQL sees them, unless a `limit` lies between.

use serde_json::json;
use trueup_datasets::listings::{CORRECTED_DAY, CORRECTED_DAY_MS, Cleaning, PIPELINE, Traffic};

use crate::support::{Must, TWO_PROCESSES, Trueup};

/// `huge` fits an integer in every group and not in their sum, and `busy` leaves groups out before they are summed.
const MORE: &str = r#"
[rollup.odd]
sql = """select listing_id, user_id, site, count(*) as events, sum(amount) as amount,
         count(*) * 10000000000000000 as huge from ad_events group by all"""
metrics = { groups = "count(*)", most = "max(events)", twice = "2 * events" }

[rollup.busy]
sql = "select listing_id, site, count(*) as events from ad_events group by all having count(*) > 5"
"#;

fn group_by_group(rollup: &str) -> String {
    format!("(select * from {rollup} limit 1000000000) {rollup}")
}

fn corrected() -> Trueup {
    let (server, traffic) = (Trueup::serve(&format!("{PIPELINE}{MORE}"), TWO_PROCESSES), Traffic::new(5, 40_000));
    traffic.write_live_folder(&server.path("live"), 2).must();
    traffic.write_cleaned_folder(&server.path("cleaned"), CORRECTED_DAY_MS, Cleaning::Ordinary).must();
    server.run("load live", &[]);
    server.run("correct cleaned --day", &[CORRECTED_DAY]);
    server
}

#[test]
fn sql_over_many_groups_is_the_same_however_it_is_added_up() {
    let server = corrected();
    let listing = &server.rows("select listing_id from odd group by 1 order by count(*) desc, 1 limit 1")[0][0];
    for query in [
        "select sum(events), sum(amount) from odd".to_owned(),
        "select user_id from odd group by 1 order by 1".to_owned(),
        "select length(site), sum(events) filter (where listing_id % 2 = 0) from odd group by 1 order by 1".to_owned(),
        "select sum(n) from (select events as n, events * events as m, site from odd) where site > 'E'".to_owned(),
        // None of these may be added up first.
        "select sum(m) from (select events * events as m from odd)".to_owned(),
        "select site, sum(events) from odd where events > 1 group by 1 order by 1".to_owned(),
        "select sum(events) filter (where events = 1), sum(amount) from odd".to_owned(),
        "select events, sum(amount) from odd group by 1 order by 1".to_owned(),
        "select sum(distinct events) from odd".to_owned(),
        "select sum(listing_id) from odd".to_owned(),
        "select sum(1) from odd".to_owned(),
        "select sum(events) from odd where exists (select 1 from busy where busy.events = odd.events)".to_owned(),
        format!("select site, sum(events) from odd where listing_id = {listing} group by 1 order by 1"),
        format!("select site, sum(events) from odd where listing_id = {listing} and events = 1 group by 1 order by 1"),
    ] {
        let plain = query.replace("from odd", &format!("from {}", group_by_group("odd")));
        assert!(server.rows(&query) == server.rows(&plain), "{query}");
    }
}

#[test]
fn reports_over_many_groups_equal_their_sql() {
    let server = corrected();
    for (model, dimensions, metrics, sums) in [
        ("seller_daily", "day", "requests revenue", "sum(requests), sum(revenue)"),
        ("seller_daily", "device seller_id", "spend_micros", "sum(spend_micros)"),
        ("seller_daily", "listing_id site device", "clicks", "sum(clicks)"),
        ("odd", "site", "amount twice", "sum(amount), 2 * sum(events)"),
        ("odd", "user_id listing_id", "events", "sum(events)"),
        ("odd", "site", "events groups", "sum(events), count(*)"),
        ("odd", "site", "most", "max(events)"),
        ("odd", "site", "huge", "sum(huge)"),
        ("busy", "site", "events", "sum(events)"),
    ] {
        let list = |names: &'static str| names.split(' ').collect::<Vec<_>>();
        let request =
            json!({ "model": model, "dimensions": list(dimensions), "metrics": list(metrics), "totals": true });
        let (report, by) = (server.client().report(&request).must(), dimensions.replace(' ', ", "));
        let model = group_by_group(model);
        let rows = server.rows(&format!("select {by}, {sums} from {model} group by {by} order by {by}"));
        assert!(report["rows"] == rows, "{request}");
        let totals: Vec<_> = report["totals"].as_object().unwrap().values().collect();
        assert_eq!(json!([totals]), server.rows(&format!("select {sums} from {model}")), "{request}");
    }
}
