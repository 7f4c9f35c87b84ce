//! One random history, told to a server and to the model, with their tables compared after every step.

use std::fs;
use std::ops::RangeInclusive;

use chrono::NaiveDate;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};
use serde_json::Value as Json;
use trueup_harness::Result;
use trueup_harness::launcher::{Receipt, files_under};
use trueup_harness::model::{Edit, Model};
use trueup_harness::subject::{Author, Copies, Event, Subject, one_of};

use crate::feeds::Sum;
use crate::support::{Must, Trueup, flip_a_byte, lines, patiently};

#[derive(Clone, Copy, Debug)]
enum Step {
    Post,
    Correct,
    CorrectAgain,
    Preview,
    Edit,
    Undo,
    Checkpoint,
    Kill,
    Reshape,
    DeleteCache,
    DamageCache,
}

/// How often each step is taken in a trial.
const STEPS: [(Step, usize); 10] = [
    (Step::Post, 7),
    (Step::Correct, 5),
    (Step::CorrectAgain, 2),
    (Step::Preview, 1),
    (Step::Undo, 3),
    (Step::Checkpoint, 3),
    (Step::Kill, 1),
    (Step::Reshape, 2),
    (Step::DeleteCache, 1),
    (Step::DamageCache, 1),
];

/// For each of a subject's dimensions.
const EDITS: usize = 3;

/// Processes, and workers in each.
const SHAPES: [[&str; 2]; 5] = [["1", "1"], ["1", "2"], ["1", "3"], ["2", "2"], ["3", "1"]];

/// The files of a correction.
#[derive(Clone)]
struct Delivery {
    folder: String,
    days: RangeInclusive<NaiveDate>,
    copies: Copies,
}

pub struct Trial<'a> {
    subject: &'a Subject,
    rng: StdRng,
    server: Trueup,
    model: Model,
    author: Author<'a>,
    deliveries: Vec<Delivery>,
    posts: u64,
    /// The declared feeds, and what they have given.
    feeds: Vec<(String, Sum)>,
    /// A server may be away while it rebuilds a damaged cache, and at no other time.
    is_cache_damaged: bool,
}

impl<'a> Trial<'a> {
    pub fn new(subject: &'a Subject, seed: u64, is_cold: bool) -> Self {
        println!("seed {seed}");
        let mut server = Trueup::new(subject.pipeline);
        if is_cold {
            server.set_env("TRUEUP_HOT_BYTES", "0");
        }
        Self {
            subject,
            rng: StdRng::seed_from_u64(seed),
            server,
            model: Model::new(subject.pipeline).must(),
            author: Author::new(subject).must(),
            deliveries: Vec::new(),
            posts: 0,
            feeds: Vec::new(),
            is_cache_damaged: false,
        }
    }

    /// Declares a feed of every table that can have one, each of which must then sum to its table after every step.
    pub fn with_feeds(mut self) -> Self {
        let tables = self.subject.tables(&self.model).into_keys();
        let followed = tables.filter(|name| !self.subject.dimensions.contains(&name.as_str()));
        self.feeds = followed.map(|name| (name, Sum::default())).collect();
        let declared: String = self.feeds.iter().map(|(name, _)| format!("\n[feed.{name}]")).collect();
        self.server.write("pipeline.toml", self.subject.pipeline.to_owned() + &declared);
        self
    }

    pub fn run(mut self) {
        let mut steps: Vec<Step> = STEPS.iter().flat_map(|&(step, times)| vec![step; times]).collect();
        steps.extend(vec![Step::Edit; EDITS * self.subject.dimensions.len()]);
        steps.shuffle(&mut self.rng);
        self.reshape();
        // The opening gives every later step something to work on.
        for step in [Step::Post, Step::Post, Step::Correct].into_iter().chain(steps) {
            println!("{step:?}");
            self.take(step);
            self.compare();
        }
        while !self.model.active_corrections().is_empty() {
            self.undo();
            self.compare();
        }
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::Post => {
                for _ in 0..6 {
                    let count = self.rng.random_range(1..40);
                    let batch = self.author.batch(&mut self.rng, count);
                    let (receipt, shadowed) = self.post(&batch);
                    assert_eq!(receipt.shadowed, shadowed, "shadowed rows");
                    self.author.remember(&batch);
                }
            }
            Step::Correct => {
                let delivery = self.deliver();
                self.correct(&delivery);
            }
            Step::CorrectAgain => {
                let delivery = one_of(&mut self.rng, &self.deliveries);
                self.correct(&delivery);
            }
            Step::Preview => {
                let command = self.deliver().command();
                self.run_beside_live_rows(&format!("{command} --preview"));
            }
            Step::Edit => (0..3).for_each(|_| self.edit()),
            Step::Undo => self.undo(),
            Step::Checkpoint => drop(self.run_beside_live_rows("checkpoint")),
            Step::Kill => self.server.restart().must(),
            Step::Reshape => self.reshape(),
            Step::DeleteCache => {
                self.server.kill();
                fs::remove_dir_all(self.server.cache()).must();
                self.is_cache_damaged = false;
                self.server.restart().must();
            }
            Step::DamageCache => {
                self.server.run("checkpoint", &[]);
                self.server.kill();
                // With a generator of its own, since the files differ from run to run.
                let mut rng = StdRng::from_rng(&mut self.rng);
                for file in files_under(&self.server.cache()) {
                    if rng.random_bool(0.6) {
                        flip_a_byte(&file, |length| rng.random_range(0..length));
                    }
                }
                self.is_cache_damaged = true;
                self.server.restart().must();
            }
        }
    }

    fn edit(&mut self) {
        let dimension = one_of(&mut self.rng, self.subject.dimensions);
        let edits = [
            (Edit::Whole, "", 60),
            (Edit::Upsert, " --upsert", 4),
            (Edit::Upsert, " --upsert", 30),
            (Edit::Delete, " --delete", 6),
        ];
        let (edit, flag, most) = one_of(&mut self.rng, &edits);
        let count = self.rng.random_range(1..most);
        let records = self.model.edit(dimension, edit, self.subject.rows(&mut self.rng, dimension, count)).must();
        self.server.write("rows.jsonl", lines(&records));
        self.run_beside_live_rows(&format!("load {dimension}=rows.jsonl{flag}"));
    }

    fn reshape(&mut self) {
        let [processes, workers] = one_of(&mut self.rng, &SHAPES);
        println!("  {processes} processes of {workers} workers");
        self.server.start(&["--processes", processes, "--workers", workers]).must();
    }

    /// Returns the server's receipt, and the rows that the model says are shadowed.
    fn post(&mut self, batch: &[Event]) -> (Receipt, u64) {
        self.posts += 1;
        let (stream, records) = (batch[0].stream, batch.iter().map(|event| event.record.clone()).collect::<Vec<_>>());
        let client = self.server.client();
        let request = || client.lines_request(stream, lines(&records)).header("Idempotency-Key", self.posts);
        let receipt: Receipt = self.ask(|| client.call(request()));
        assert_eq!(receipt.rejected, 0, "good rows were rejected");
        (receipt, self.model.add(stream, &records).must() as u64)
    }

    fn ask<T>(&self, mut request: impl FnMut() -> Result<T>) -> T {
        if self.is_cache_damaged { patiently(request) } else { request().must() }
    }

    /// Runs a command, and most times posts rows on the same keys for as long as it takes.
    fn run_beside_live_rows(&mut self, command: &str) -> Json {
        let posts = one_of(&mut self.rng, &[0, 40, 40]);
        println!("  {command}, beside up to {posts} posts");
        let batches: Vec<_> = (0..posts).map(|_| self.author.batch(&mut self.rng, 2)).collect();
        let mut process = self.server.command(&command.split(' ').chain(["--format", "json"]).collect::<Vec<_>>());
        let running = std::thread::spawn(move || process.output());
        for batch in batches.iter().take_while(|_| !running.is_finished()) {
            self.post(batch);
        }
        let output = running.join().unwrap().must();
        assert!(output.status.success(), "`{command}` failed: {}", String::from_utf8_lossy(&output.stderr));
        serde_json::from_slice(&output.stdout).must()
    }

    /// Writes a copy of one or two days of some streams, with most known rows and some new ones.
    fn deliver(&mut self) -> Delivery {
        let count = one_of(&mut self.rng, &[1, 1, 1, 2]);
        let days = self.author.days(&mut self.rng, count);
        let copies = self.author.copies(&mut self.rng, &days);
        let delivery = Delivery { folder: format!("copy-{}", self.deliveries.len()), days, copies };
        for (stream, records) in &delivery.copies {
            self.server.write(&format!("{}/{stream}.jsonl", delivery.folder), lines(records));
        }
        self.deliveries.push(delivery.clone());
        delivery
    }

    fn correct(&mut self, delivery: &Delivery) {
        let job = self.run_beside_live_rows(&delivery.command());
        let id = job["job"].as_str().unwrap();
        println!(
            "  is {id}, of {:?}",
            delivery.copies.iter().map(|(stream, rows)| (stream, rows.len())).collect::<Vec<_>>()
        );
        self.model.correct(id, delivery.days.clone(), &delivery.copies).must();
        if !job["same_as"].is_null() {
            // The server made no new correction, which is right only if the tables are the same with and without it.
            self.compare();
            self.model.undo(id);
        }
    }

    fn undo(&mut self) {
        if let Some(id) = self.model.active_corrections().choose(&mut self.rng) {
            self.run_beside_live_rows(&format!("undo {id}"));
            self.model.undo(id);
        }
    }

    fn compare(&mut self) {
        self.subject.compare(&self.model, |query| Ok(self.ask(|| self.server.client().sql(query)))).must();
        for (name, sum) in &mut self.feeds {
            patiently(|| sum.catch_up(self.server.client(), name));
            sum.assert_equals(self.server.client(), name);
        }
    }
}

impl Delivery {
    fn command(&self) -> String {
        format!("correct --force --day {} --to {} {}", self.days.start(), self.days.end(), self.folder)
    }
}
