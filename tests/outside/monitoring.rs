//! What operators see: `/metrics`, `trueup status`, `system.joins`, the log and the help.

use std::collections::BTreeMap;
use std::fs::File;
use std::process::Command;

use serde_json::{Value as Json, json};
use trueup_datasets::listings::{CORRECTED_DAY, CORRECTED_DAY_MS, Cleaning, PIPELINE, Traffic};

use crate::support::{Must, TWO_PROCESSES, Trueup, assert_mentions, eventually, has, runs};

const ALERTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/alerts.yml");

/// Loads generated logs and corrects a day. Gives what `load` printed.
fn load_and_correct(server: &Trueup) -> Json {
    let traffic = Traffic::new(3, 20_000);
    traffic.write_live_folder(&server.path("live"), 2).must();
    traffic.write_cleaned_folder(&server.path("cleaned"), CORRECTED_DAY_MS, Cleaning::Ordinary).must();
    let loaded = server.run("load live", &[]);
    server.run("correct cleaned --day", &[CORRECTED_DAY]);
    loaded
}

/// Adds a click on the corrected day, and a line that is no click.
fn post_shadowed_and_rejected(server: &Trueup) {
    let late = json!({"ts": CORRECTED_DAY_MS.start, "request_id": "r", "slot": 1, "click_id": "late"});
    server.client().post_lines("clicks", format!("{late}\nnot json\n")).must();
}

fn scrape(server: &Trueup) -> BTreeMap<String, f64> {
    let text = server.client().get("/metrics").must();
    let samples = text.lines().filter(|line| !line.starts_with('#')).map(|line| line.rsplit_once(' ').unwrap());
    samples.map(|(series, value)| (series.to_owned(), value.parse().must())).collect()
}

#[test]
fn joins_equal_a_recomputation_from_the_events() {
    let server = Trueup::serve(PIPELINE, TWO_PROCESSES);
    load_and_correct(&server);
    let events = "(select stream, cast(event_time as date) as day, \
                  round(extract(epoch from event_time) - extract(epoch from session_time), 3) as delay \
                  from ad_events where stream <> 'requests')";
    let recomputed = server.rows(&format!(
        "select stream, day, count(*), count(delay), count(*) - count(delay), count(delay) * 1.0 / count(*), \
         count(*) filter (where delay < 0), max(case when delay < 0 then 0 else delay end) \
         from {events} group by all order by 1, 2"
    ));
    let shown = "select stream, day, events, matched, unmatched, match_rate, early, delay_max from system.joins";
    assert_eq!(server.rows(&format!("{shown} order by 1, 2")), recomputed);
    assert!(server.value("select sum(unmatched) * sum(early) from system.joins").as_u64() > Some(0));

    // A quantile is right to three digits.
    for (column, share) in [("delay_p50", 0.5), ("delay_p90", 0.9), ("delay_p99", 0.99)] {
        let wrong = format!(
            "select j.stream, j.day from system.joins j join {events} e on j.stream = e.stream and j.day = e.day \
             group by all \
             having count(*) filter (where delay <= {column} * 1.002) < {share} * count(delay) \
             or count(*) filter (where greatest(delay, 0) < {column} * 0.998 and delay is not null) \
                > {share} * count(delay)"
        );
        assert_eq!(server.rows(&wrong), json!([]), "{column}");
    }
}

#[test]
fn metrics_and_status_count_what_happened() {
    let server = Trueup::serve(PIPELINE, TWO_PROCESSES);
    assert_eq!(scrape(&server)[r#"trueup_rows_total{stream="clicks",outcome="rejected"}"#], 0.0);
    assert_mentions(&server.cli(&["status"]).must(), &["no writes", "nothing needs attention"]);
    let loaded = load_and_correct(&server)["streams"]["clicks"]["accepted"].as_f64().unwrap();
    post_shadowed_and_rejected(&server);
    let earlier_queries = scrape(&server)[r#"trueup_query_seconds_count{outcome="ok"}"#];
    let figure = |sql: &str| server.value(sql).as_f64().unwrap();
    let matched = figure("select count(session_time) * 1.0 / count(*) from ad_events where stream = 'impressions'");
    let shadowed = figure("select sum(shadowed) from system.days where stream = 'clicks'");
    server.refusal("query", &["select nothing"]);

    let metrics = scrape(&server);
    for (series, expected) in [
        (r#"rows_total{stream="clicks",outcome="accepted"}"#, loaded + 1.0),
        (r#"rows_total{stream="clicks",outcome="rejected"}"#, 1.0),
        (r#"rows_total{stream="clicks",outcome="shadowed"}"#, 1.0),
        (r#"stream_rejected_rows{stream="clicks"}"#, 1.0),
        (r#"stream_shadowed_rows{stream="clicks"}"#, shadowed),
        (r#"match_ratio{session="ad",stream="impressions"}"#, matched),
        (r#"job_seconds_count{kind="correction",state="done"}"#, 1.0),
        (r#"query_seconds_count{outcome="ok"}"#, earlier_queries + 2.0),
        (r#"query_seconds_count{outcome="failed"}"#, 1.0),
    ] {
        assert_eq!(metrics[&format!("trueup_{series}")], expected, "{series}");
    }
    for series in ["freshness_seconds_count", "memory_bytes", "epoch"] {
        assert!(metrics[&format!("trueup_{series}")] > 0.0, "{series}");
    }
    assert!(metrics.contains_key(r#"trueup_worker_hot_bytes{worker="1",process="1"}"#));

    eventually("a whole second to pass", || {
        server.client().post_lines("clicks", "not json\n").must();
        server.run("status", &[])["problems"] != json!([])
    });
    let screen = server.cli(&["status"]).must();
    assert_mentions(&screen, &["needs attention", "rejected", "impressions", "% matched", "correction", CORRECTED_DAY]);
    assert!(screen.lines().count() <= 40 && screen.lines().all(|line| line.len() <= 110), "{screen}");
}

#[test]
fn the_alert_rules_and_the_metrics_suit_prometheus() {
    let watching = PIPELINE.replacen("[stream.clicks]\n", "[stream.clicks]\nwatch = \"inbox\"\n", 1);
    let mut server =
        Trueup::new(&format!("{watching}[dimension.sites]\nkey = \"site\"\ncolumns = {{ site = \"text\" }}\n"));
    server.write("inbox/_empty", "");
    server.start(&[]).must();
    let (rules, scraped) = (std::fs::read_to_string(ALERTS).must(), server.client().get("/metrics").must());
    assert_mentions(&scraped, &[r#"trueup_source_up{stream="clicks",kind="watch""#, r#"{dimension="sites"} 1"#]);
    let documented = include_str!("../../docs/monitoring.md");
    let words = rules.split(|letter: char| !letter.is_ascii_lowercase() && letter != '_');
    for name in words.filter(|word| word.starts_with("trueup_")) {
        let family = ["_total", "_bucket", "_count"].iter().find_map(|end| name.strip_suffix(end)).unwrap_or(name);
        // A family that has no series yet is only in the manual.
        assert!(scraped.contains(&format!("# TYPE {family} ")) || documented.contains(&format!("`{name}`")), "{name}");
    }
    if has("Prometheus's `promtool`", runs("promtool")) {
        server.write("scraped", &scraped);
        let promtool = |words: &[&str]| {
            Command::new("promtool").args(words).stdin(File::open(server.path("scraped")).must()).output().must()
        };
        let checked = promtool(&["check", "rules", ALERTS]);
        assert!(checked.status.success(), "{checked:?}");
        // 3 is for style alone: its reader of the older format finds no help for a counter's `_total`.
        let checked = promtool(&["check", "metrics"]);
        assert!(matches!(checked.status.code(), Some(0 | 3)), "{checked:?}");
    }
}

#[test]
fn the_log_can_be_json_lines() {
    let mut server = Trueup::new(PIPELINE);
    server.set_env("TRUEUP_LOG_FORMAT", "json");
    server.start(TWO_PROCESSES).must();
    load_and_correct(&server);
    assert!(server.terminate().must().success());
    let lines: Vec<Json> = server.log().lines().map(|line| serde_json::from_str(line).must()).collect();
    assert!(lines.iter().all(|line| ["timestamp", "level", "message"].iter().all(|key| line[key].is_string())));
    assert!(
        lines.iter().any(|line| line["kind"] == "correction" && line["state"] == "done" && line["seconds"].is_f64())
    );

    let refused =
        |format: &str| server.command(&["run", "missing.toml"]).env("TRUEUP_LOG_FORMAT", format).output().must().stderr;
    assert_eq!(serde_json::from_slice::<Json>(&refused("json")).must()["level"], "ERROR");
    assert_mentions(&String::from_utf8_lossy(&refused("xml")), &["TRUEUP_LOG_FORMAT", "text or json"]);
}

#[test]
fn bash_completes_commands_and_options() {
    let place = Trueup::new("");
    place.write("trueup.bash", place.cli(&["completions", "bash"]).must());
    let complete = "source trueup.bash; COMP_WORDS=(trueup correct --prev); COMP_CWORD=2; \
                    _trueup trueup --prev correct; echo $COMPREPLY";
    let output = Command::new("bash").args(["-c", complete]).current_dir(place.folder()).output().must();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "--preview\n");
}
