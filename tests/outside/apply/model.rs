//! Columns and a rollup are added and dropped under load, and the server is killed on the way.

use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Instant;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use trueup_harness::launcher::{Client, Receipt};
use trueup_harness::model::Model;
use trueup_harness::subject::{Author, LISTINGS};

use super::{apply, edited};
use crate::support::{Must, TWO_PROCESSES, Trueup, eventually, lines, patiently};

const KILLS: u32 = 6;

/// Without a column that decides ties, one that a rollup groups by, one that it sums, and that rollup.
fn narrow() -> String {
    let whole = LISTINGS.pipeline;
    let rollup = &whole[whole.find("[rollup.seller_daily]").unwrap()..whole.find("[rollup.placement_hourly]").unwrap()];
    let parts = [rollup, "user_id = \"text\"", "device = \"text\"", "amount = \"decimal(18,2)\""];
    parts.iter().fold(whole.to_owned(), |pipeline, part| edited(&pipeline, part, ""))
}

/// Which of the two pipelines the server has, which it must have whole.
fn is_wide(server: &Trueup) -> bool {
    let queries = ["select user_id from requests", "select amount from sales", "select * from seller_daily"];
    let has = queries.map(|query| server.client().sql(query).is_ok());
    assert!(has == [true; 3] || has == [false; 3], "{has:?}");
    has[0]
}

struct Traffic<'a> {
    rng: StdRng,
    author: Author<'a>,
    model: Model,
    posts: u64,
}

impl Traffic<'_> {
    fn post(&mut self, client: &Client) {
        let batch = self.author.batch(&mut self.rng, 10);
        let (stream, records) = (batch[0].stream, batch.iter().map(|event| event.record.clone()).collect::<Vec<_>>());
        self.posts += 1;
        let request = || client.lines_request(stream, lines(&records)).header("Idempotency-Key", self.posts);
        assert_eq!(patiently(|| client.call::<Receipt>(request())).accepted, records.len() as u64);
        self.model.add(stream, &records).must();
        self.author.remember(&batch);
    }

    fn correct(&mut self, server: &Trueup, folder: u32) {
        let days = self.author.days(&mut self.rng, 1);
        let copies = self.author.copies(&mut self.rng, &days);
        copies.iter().for_each(|(stream, records)| server.write(&format!("{folder}/{stream}.jsonl"), lines(records)));
        let job = server.run(&format!("correct --force --day {} {folder}", days.start()), &[]);
        if job["same_as"].is_null() {
            self.model.correct(job["id"].as_str().unwrap(), days, &copies).must();
        }
    }

    fn compare(&self, server: &Trueup) {
        LISTINGS.compare(&self.model, |query| server.client().sql(query)).must();
    }
}

fn change_under_load_and_kills(seed: u64, flags: &[&str], hot_bytes: &str) {
    let mut server = Trueup::new(&narrow());
    server.set_env("TRUEUP_HOT_BYTES", hot_bytes);
    server.start(flags).must();
    let (author, model) = (Author::new(&LISTINGS).must(), Model::new(LISTINGS.pipeline).must());
    let mut traffic = Traffic { rng: StdRng::seed_from_u64(seed), author, model, posts: 0 };
    (0..30).for_each(|_| traffic.post(server.client()));
    traffic.correct(&server, KILLS);
    let started = Instant::now();
    apply(&server, LISTINGS.pipeline, &[]);
    let took = started.elapsed();
    traffic.compare(&server);

    for kill in 0..KILLS {
        let next = if is_wide(&server) { narrow() } else { LISTINGS.pipeline.to_owned() };
        server.write("next.toml", next);
        let (client, is_over) = (server.client().clone(), AtomicBool::new(false));
        let delay = took.mul_f64(traffic.rng.random_range(0.0..1.0) * f64::from(kill) / 3.0);
        thread::scope(|scope| {
            scope.spawn(|| (0..100).take_while(|_| !is_over.load(Relaxed)).for_each(|_| traffic.post(&client)));
            let begun = |server: &Trueup| server.log().matches("changing the pipeline").count();
            let before = begun(&server);
            let mut applying =
                server.command(&["apply", "next.toml"]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().must();
            eventually("the change to begin", || begun(&server) > before);
            thread::sleep(delay);
            server.kill();
            // It would try again once the server is back.
            applying.kill().and_then(|()| applying.wait()).must();
            server.restart_on_its_port().must();
            is_over.store(true, Relaxed);
        });
        traffic.correct(&server, kill);
        if is_wide(&server) {
            traffic.compare(&server);
        }
    }
    apply(&server, LISTINGS.pipeline, &[]);
    traffic.compare(&server);
    for id in traffic.model.active_corrections() {
        server.run("undo", &[&id]);
        traffic.model.undo(&id);
    }
    traffic.compare(&server);
}

#[test]
fn it_ends_equal_to_the_model() {
    change_under_load_and_kills(1, &[], "100000000");
}

#[test]
fn it_ends_equal_to_the_model_in_a_cluster_with_all_state_cold() {
    change_under_load_and_kills(2, TWO_PROCESSES, "0");
}
