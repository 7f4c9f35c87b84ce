//! `report.NAME`: delivered when it is due, and again when a correction changes it.

use std::collections::HashMap;
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use chrono::{Days, TimeDelta, Timelike, Utc};
use chrono_tz::Europe::Berlin;
use serde_json::json;

use super::{id_of, shop, stock};
use crate::shop::{PIPELINE, order, visit};
use crate::support::{Must, Trueup, assert_mentions, eventually, failure, lines, s3_server};

/// Not due while the test runs.
const DAILY: &str = r#"
[report.daily]
schedule = "0 0 29 2 *"
model = "shop_daily"
dimensions = ["shop"]
metrics = ["cents"]
"#;

struct Delivery {
    headers: HashMap<String, String>,
    body: String,
}

/// A receiver on loopback that gives these statuses in turn, and then is gone. At 0 it leaves its sender waiting.
fn webhook(statuses: &'static [u16]) -> (String, Receiver<Delivery>) {
    let (listener, (sender, deliveries)) = (TcpListener::bind("127.0.0.1:0").must(), mpsc::channel());
    let url = format!("http://{}/secret-path", listener.local_addr().must());
    std::thread::spawn(move || {
        for status in statuses {
            let mut connection = BufReader::new(listener.accept().must().0);
            let head = (&mut connection).lines().map(Must::must).take_while(|line| !line.is_empty());
            let header = |line: String| line.split_once(": ").map(|(name, value)| (name.to_owned(), value.to_owned()));
            let headers: HashMap<_, _> = head.filter_map(header).collect();
            let mut body = String::new();
            (&mut connection).take(headers["content-length"].parse().must()).read_to_string(&mut body).must();
            _ = sender.send(Delivery { headers, body });
            match status {
                0 => _ = connection.read_to_end(&mut Vec::new()),
                _ => write!(
                    connection.get_mut(),
                    "HTTP/1.1 {status} X\r\ncontent-length: 0\r\nconnection: close\r\n\r\n"
                )
                .must(),
            }
        }
    });
    (url, deliveries)
}

fn await_file(server: &Trueup, path: &str, text: &str) {
    eventually(&format!("{path} to hold {text:?}"), || {
        fs::read_to_string(server.path(path)).is_ok_and(|found| found == text)
    });
}

#[test]
fn corrections_and_undos_deliver_again_the_reports_that_they_change() {
    let mut server = shop(&format!("{DAILY}to = 'out'"));
    for day in ["2025-01-09", "2025-01-10", "2025-01-11"] {
        server.run("report run daily --day", &[day]);
    }
    let expect = |server: &Trueup, tenth: &str, eleventh: &str| {
        await_file(server, "out/daily-2025-01-10.csv", &format!("shop,cents\n{tenth}"));
        await_file(server, "out/daily-2025-01-11.csv", &format!("shop,cents\n{eleventh}"));
    };
    expect(&server, "7,500\n8,30\n", "7,-2\n");

    // The order of the 11th follows its visit of the 10th to another shop.
    server.write("visits.jsonl", lines(&[visit(10, "a", 9), visit(10, "b", 8)]));
    let correction = id_of(&server.run("correct --day 2025-01-10 visits.jsonl", &[]));
    server.restart().must();
    expect(&server, "8,30\n9,500\n", "9,-2\n");
    server.run("undo", &[&correction]);
    expect(&server, "7,500\n8,30\n", "7,-2\n");

    eventually("the jobs to end", || server.count("system.reports where state <> 'done'") == 0);
    let again = "select cast(first_day as text), count(*) from system.reports where reason = 'correction' group by 1 order by 1";
    assert_eq!(server.rows(again), json!([["2025-01-10", 2], ["2025-01-11", 2]]));
    // A delivery that the restart cut short may have left its draft, under another ending.
    let files = fs::read_dir(server.path("out")).must().map(|file| file.must().path());
    assert_eq!(files.filter(|file| file.extension().is_some_and(|end| end == "csv")).count(), 3);
}

#[test]
fn a_run_that_was_missed_is_made_up_once() {
    let mut server = Trueup::new(PIPELINE);
    let declare = |server: &Trueup, schedule: &str| {
        let sql = "select $from as first, $to as last, '=x' as text";
        let report = format!("[report.week]\nschedule = '{schedule}'\ncovers = '7d'\nto = 'out'\nsql = \"{sql}\"");
        server.write("pipeline.toml", format!("{PIPELINE}{report}"));
    };
    declare(&server, "0 0 29 2 *");
    server.start(&[]).must();
    // By the end of any job, the schedule has been taken up.
    server.run("report submit --wait", &["select 1"]);
    assert!(server.terminate().must().success());
    let due = (Utc::now() + TimeDelta::seconds(1)).with_timezone(&Berlin);
    declare(&server, &format!("{} {} {} * * *", due.second(), due.minute(), due.hour()));
    std::thread::sleep(Duration::from_millis(1100));

    let (first, last) = (due.date_naive() - Days::new(7), due.date_naive() - Days::new(1));
    for _ in 0..2 {
        server.restart().must();
        await_file(&server, &format!("out/week-{first}_{last}.csv"), &format!("first,last,text\n{first},{last},'=x\n"));
        server.run("report submit --wait", &["select 1"]);
        assert_eq!(server.count("system.reports where reason = 'schedule'"), 1);
    }
}

#[test]
fn a_schedule_delivers_what_has_come_since() {
    let server = shop("[report.count]\nschedule = '* * * * * *'\nsql = 'select count(*) as n from orders'\nto = 'out'");
    let delivered = |text: &str| {
        let mut files = fs::read_dir(server.path("out")).into_iter().flatten().flatten();
        files.any(|file| fs::read_to_string(file.path()).is_ok_and(|found| found == text))
    };
    eventually("a delivery", || delivered("n\n3\n"));
    server.post("orders", &[order(12, "a", 1)]);
    eventually("another", || delivered("n\n4\n"));
}

#[test]
fn apply_starts_a_schedule_which_a_replica_takes_up_only_once_it_leads() {
    let mut leader = shop("");
    let kept = id_of(&leader.run("report submit --wait", &["select 1 as n"]));
    let pipeline = format!("{PIPELINE}[report.count]\nschedule = '* * * * * *'\nsql = 'select 1'\nto = 'out'");
    leader.write("pipeline.toml", &pipeline);
    leader.run("apply pipeline.toml", &[]);
    let mut replica = Trueup::new(&pipeline);
    replica.set_data(leader.data());
    replica.start(&["--replica"]).must();
    let runs = |server: &Trueup| server.count("system.reports where delivered is not null");
    let before = runs(&replica);
    eventually("the replica to see the leader's runs", || runs(&replica) >= before + 2);
    assert!(leader.path("out").exists() && !replica.path("out").exists());
    assert_eq!(super::download(&replica, &kept), "n\n1\n");
    assert_mentions(&replica.refusal("report submit", &["select 1"]), &["replica"]);

    leader.kill();
    replica.run("promote", &[]);
    eventually("the new leader to deliver", || replica.path("out").exists());
}

#[test]
fn a_webhook_gets_the_same_bytes_until_it_takes_or_refuses_them() {
    let (url, deliveries) = webhook(&[0, 503, 429, 200, 403]);
    let hook = "webhook = { env = 'HOOK' }\nheaders = { Authorization = { env = 'HOOK_KEY' } }";
    let mut server = Trueup::new(&format!("{PIPELINE}{DAILY}{hook}"));
    server.set_env("HOOK", &url);
    server.set_env("HOOK_KEY", "Bearer secret-key");
    server.start(&[]).must();
    stock(&server);
    let run = json!({ "name": "daily", "from": "2025-01-10" });
    let id = id_of(&server.client().call(server.client().post("/v1/reports").json(&run)).must());
    for attempt in 0..4 {
        let Delivery { headers, body } = deliveries.recv_timeout(Duration::from_secs(90)).must();
        assert_eq!(body, "shop,cents\n7,500\n8,30\n");
        let sent =
            ["idempotency-key", "authorization", "trueup-report", "trueup-to"].map(|name| headers[name].as_str());
        assert_eq!(sent, [&id, "Bearer secret-key", "daily", "2025-01-10"]);
        if attempt == 0 {
            server.post("orders", &[order(10, "a", 1)]);
            server.restart().must();
        }
    }
    assert_eq!(server.run("report show --wait", &[&id])["attempts"], 4);
    // The answer was committed twice, before the restart and after it.
    (0..2).for_each(|_| drop((server.restart().must(), server.run("checkpoint", &[]))));
    assert_eq!(super::download(&server, &id), "shop,cents\n7,500\n8,30\n");

    assert_mentions(&server.refusal("report run daily --day 2025-01-11", &[]), &["403"]);
    assert_eq!(server.count("system.reports where state = 'failed' and attempts = 1"), 1);
    let shown = server.log() + &server.client().get("/v1/reports").must();
    assert!(!shown.contains("secret-"), "{shown}");
}

#[test]
fn a_report_is_delivered_to_s3_from_a_store_in_s3() {
    let Some(s3) = s3_server() else { return };
    s3.put("lake/made", b"").must();
    let mut server = Trueup::new(&format!("{PIPELINE}{DAILY}to = 's3://lake/billing'"));
    s3.environment().iter().for_each(|(name, value)| server.set_env(name, value));
    server.set_data("s3://lake/store".as_ref());
    server.start(&["--cache", "cache"]).must();
    stock(&server);
    let id = id_of(&server.run("report run daily --day 2025-01-10 --to 2025-01-11", &[]));
    let text = "shop,cents\n7,498\n8,30\n";
    assert_eq!(s3.texts("lake/billing").must(), [("daily-2025-01-10_2025-01-11.csv".to_owned(), text.to_owned())]);
    server.start(&["--cache", "another"]).must();
    assert_eq!(super::download(&server, &id), text);
}

#[test]
fn a_wrong_report_is_refused_with_its_line() {
    let server = Trueup::new("");
    let mistakes = [
        ("schedule = '0 25 * * *'\nsql = 'select 1'\nto = 'o'", "0 25"),
        ("schedule = '0 0 30 2 *'\nsql = 'select 1'\nto = 'o'", "never due"),
        ("schedule = '@daily'\nsql = 'select cent from orders where ts < $to'\nto = 'o'", "cents"),
        ("schedule = '@daily'\nmodel = 'shop_dayly'\nto = 'o'", "shop_daily"),
        ("schedule = '@daily'\nmodel = 'shop_daily'\nmetrics = ['cent']\nto = 'o'", "| metrics = ['cent']"),
        ("schedule = '@daily'\nmodel = 'shop_daily'\ndimensions = 'shop'\nto = 'o'", "| dimensions = 'shop'"),
        ("schedule = '@daily'\nsql = 'select 1'\ncovers = '7d'\nto = 'o'", "$from"),
        ("schedule = '@daily'\nsql = 'select 1'", "webhook"),
        ("schedule = '@daily'\nsql = 'select 1'\nwebhook = 'http://localhost'\nheaders.Authorization = 'x'", "secret"),
    ];
    for (report, hint) in mistakes {
        server.write("pipeline.toml", format!("{PIPELINE}[report.r]\n{report}"));
        assert_mentions(&server.refusal("check pipeline.toml", &[]), &["pipeline.toml:", hint]);
    }
}

#[test]
fn a_report_that_could_never_be_answered_is_neither_started_nor_applied() {
    let wrong = format!("{PIPELINE}{}to = 'out'", DAILY.replace("[\"shop\"]", "[\"shap\"]"));
    let server = shop("");
    server.write("wrong.toml", wrong);
    for command in ["apply wrong.toml --dry-run", "run wrong.toml --data other --listen 127.0.0.1:0"] {
        assert_mentions(&server.refusal(command, &[]), &["report `daily`", "did you mean `shop`"]);
    }
    let request = server.client().post("/v1/pipeline").body(fs::read(server.path("wrong.toml")).must());
    assert_eq!(failure(server.client().send(request)).0, 400);
}
