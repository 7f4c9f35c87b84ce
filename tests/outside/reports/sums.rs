//! A report of sums has its rollup's groups added up before SQL sees them. Plain SQL does not.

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

#[test]
fn reports_over_many_groups_equal_their_sql() {
    let (server, traffic) = (Trueup::serve(&format!("{PIPELINE}{MORE}"), TWO_PROCESSES), Traffic::new(5, 40_000));
    traffic.write_live_folder(&server.path("live"), 2).must();
    traffic.write_cleaned_folder(&server.path("cleaned"), CORRECTED_DAY_MS, Cleaning::Ordinary).must();
    server.run("load live", &[]);
    server.run("correct cleaned --day", &[CORRECTED_DAY]);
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
        let rows = server.rows(&format!("select {by}, {sums} from {model} group by {by} order by {by}"));
        assert!(report["rows"] == rows, "{request}");
        let totals: Vec<_> = report["totals"].as_object().unwrap().values().collect();
        assert_eq!(json!([totals]), server.rows(&format!("select {sums} from {model}")), "{request}");
    }
}
