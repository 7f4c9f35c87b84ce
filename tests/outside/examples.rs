//! The examples in `datasets/` and the tutorial, against recomputation and against what their pages say.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value as Json, json};
use trueup_datasets::video::{self, Breaks};
use trueup_datasets::yahoo::{self, Events};
use trueup_harness::launcher::files_under;

use crate::support::{Must, TWO_PROCESSES, Trueup, binary};

pub fn folder(path: &str) -> String {
    format!("{}/datasets/{path}", env!("CARGO_MANIFEST_DIR"))
}

/// Runs each `sh` block of a page. The lines of a `text` block must be among those that the block before it printed.
fn follow(page: &str) {
    let mut server = Trueup::new("");
    std::os::unix::fs::symlink(folder(""), server.path("datasets")).must();
    let text = fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(page)).must();
    let path = format!("{}:{}", binary().parent().unwrap().display(), std::env::var("PATH").must());
    let (mut printed, mut checked) = (String::new(), 0);
    for (kind, block) in text.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n')) {
        match (kind, block.strip_prefix("trueup run ").and_then(|rest| rest.strip_suffix(" --data data\n"))) {
            // The launcher gives the same command a free port.
            ("sh", Some(pipeline)) => {
                server.write("pipeline.toml", fs::read(server.path(pipeline)).must());
                server.start(&[]).must();
            }
            ("sh", None) => {
                let mut shell = Command::new("sh");
                shell.args(["-ec", block]).current_dir(server.folder()).env("PATH", &path).env_remove("TRUEUP_TOKEN");
                let output = shell.env("TRUEUP_URL", server.client().url("")).output().must();
                printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
                assert!(output.status.success(), "{block}{printed}");
            }
            ("text", _) => {
                for line in block.lines().filter(|line| *line != "…") {
                    assert!(printed.lines().any(|found| found == line), "{page}: {line:?} is not in:\n{printed}");
                }
                checked += 1;
            }
            _ => {}
        }
    }
    assert!(checked > 0, "{page} shows no output");
}

#[test]
fn the_tutorial_does_what_it_says() {
    follow("docs/tutorial.md");
}

#[test]
fn the_examples_do_what_they_say() {
    follow("datasets/listings/README.md");
    follow("datasets/video/README.md");
    follow("datasets/yahoo/README.md");
}

#[test]
fn the_samples_are_what_the_generators_write() {
    let made = tempfile::tempdir().must();
    Breaks::SAMPLE.write_folder(&made.path().join("video")).must();
    Events::sample().write_folder(&made.path().join("yahoo")).must();
    let contents = |folder: &Path| files_under(folder).iter().map(|file| fs::read(file).must()).collect::<Vec<_>>();
    for name in ["video", "yahoo"] {
        assert!(contents(&made.path().join(name)) == contents(folder(&format!("{name}/sample")).as_ref()), "{name}");
    }
}

#[test]
fn yahoos_views_are_counted_by_campaign_and_window() {
    let server = Trueup::serve(yahoo::PIPELINE, TWO_PROCESSES);
    let events = Events { per_second: 700, ..Events::new(2, 30_000) };
    events.write_folder(&server.path("logs")).must();
    server.run("load logs", &[]);
    let expected: Vec<_> = events.views().iter().map(|((id, start), views)| json!([id, start / 1000, views])).collect();
    let query = "select campaign_id, to_unixtime(window_start), views from campaign_views order by 1, 2";
    assert_eq!((server.rows(query), expected.len()), (json!(expected), 500));
}

#[test]
fn video_orders_have_exact_delivery_reach_and_frequency() {
    let server = Trueup::serve(video::PIPELINE, &[]);
    Breaks { seed: 2, count: 3000 }.write_folder(&server.path("logs")).must();
    server.run("load logs", &[]);
    let records = |name: &str| -> Vec<Json> {
        fs::read_to_string(server.path(name)).must().lines().map(|line| serde_json::from_str(line).must()).collect()
    };
    let starts = records("logs/beacons.jsonl").into_iter().filter(|beacon| beacon["event"] == "start");
    let starts: BTreeSet<_> = starts.map(|one| (one["request_id"].to_string(), one["position"].as_u64())).collect();
    /// The ads served, the cents for a thousand of those that started, and each viewer's starts.
    type Figures = (u64, i64, BTreeMap<String, u64>);
    let mut orders: BTreeMap<i64, Figures> = BTreeMap::new();
    for request in records("logs/requests.jsonl").iter().filter(|request| request["device"]["type"] != "crawler") {
        for (position, ad) in (1..).zip(request["ads"].as_array().unwrap()) {
            let (served, cents, viewers) = orders.entry(ad["order"].as_i64().unwrap()).or_default();
            *served += 1;
            if starts.contains(&(request["id"].to_string(), Some(position))) {
                *cents += (ad["cpm"].as_f64().unwrap() * 100.0).round() as i64;
                *viewers.entry(request["viewer"]["id"].to_string()).or_default() += 1;
            }
        }
    }
    let expect = |row: &dyn Fn(i64, &Figures) -> Json| -> Json {
        orders.iter().map(|(order, figures)| row(*order, figures)).collect()
    };
    let delivery = "select order_id, bool_and(advertiser is null), sum(served), cast(sum(spend) * 100000 as int) \
                    from order_daily group by 1 order by 1";
    assert_eq!(server.rows(delivery), expect(&|order, (served, cents, _)| json!([order, order == 105, served, cents])));
    let frequency = "select order_id, count(*), max(starts) from viewer_frequency group by 1 order by 1";
    let expected = expect(&|order, (.., viewers)| json!([order, viewers.len(), viewers.values().max()]));
    assert_eq!(server.rows(frequency), expected);
    let reach = json!({ "model": "ad_events", "dimensions": ["order_id"], "metrics": ["distinct(viewer_id)"], "filters": { "event": "start" } });
    assert_eq!(
        server.client().report(&reach).must()["rows"],
        expect(&|order, (.., viewers)| json!([order, viewers.len()]))
    );

    let traffic = fs::read_to_string(server.path("logs/traffic.csv")).must();
    let seconds: u64 = traffic.lines().filter_map(|line| line.rsplit(',').next()?.parse::<u64>().ok()).sum();
    assert_eq!(server.value("select sum(seconds) from channel_traffic"), seconds);
}
