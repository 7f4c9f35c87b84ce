//! The clients that write, read, subscribe and ask for checkpoints, each until the desk closes.

use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use rand::Rng;
use rand::rngs::StdRng;
use serde_json::Value as Json;

use super::desk::{Desk, Venue};
use super::history::{Act, Change, Read};
use super::locked;
use crate::Result;
use crate::feed::Sum;
use crate::launcher::Client;
use crate::model::Table;
use crate::subject::{Author, lines, one_of};

/// With an undeclared field of this size, a row goes to a file of its own and not into the commit record.
const BALLAST: usize = 2_200_000;

/// Sends each write until it is acknowledged, under an idempotency key or as a file. Returns its lane.
pub fn write(desk: &Desk, author: &Mutex<Author>, mut rng: StdRng) -> Vec<Change> {
    let mut lane = Vec::new();
    while desk.pause(150) {
        let (count, key, is_file) = (rng.random_range(1..4), rng.random::<u64>().to_string(), rng.random_bool(0.2));
        let batch = locked(author).batch(&mut rng, count);
        locked(author).remember(&batch);
        let (stream, records) = (batch[0].stream, batch.into_iter().map(|event| event.record).collect::<Vec<_>>());
        let mut sent = records.clone();
        // The key also makes each file differ from every other.
        sent[0]["undeclared"] = (key.clone() + &" ".repeat(if rng.random_bool(0.03) { BALLAST } else { 0 })).into();
        let (body, after) = (lines(&sent), desk.latest());
        let acknowledged = desk.insist("a write", |client, _| {
            let request = client.lines_request(stream, body.clone());
            let request =
                if is_file { request.query(&[("file", "a.jsonl")]) } else { request.header("Idempotency-Key", &key) };
            let receipt: Json = client.call(request)?;
            let [epoch, accepted, skipped] =
                ["epoch", "accepted", "skipped"].map(|name| receipt[name].as_u64().unwrap_or(0));
            if accepted + skipped != count as u64 {
                desk.complain(format!("a write of {count} rows got the receipt {receipt}"));
            }
            Ok((epoch, Some(epoch)))
        });
        lane.push(Change { act: Act::Write { stream, records }, after, by: acknowledged.unwrap_or(u64::MAX) });
        desk.acknowledged.fetch_add(acknowledged.is_some().into(), SeqCst);
    }
    lane
}

pub fn ask(
    desk: &Desk,
    client: &Client,
    venue: &Venue,
    (table, query): &(String, String),
) -> Result<((), Option<u64>)> {
    let answer = client.sql(query)?;
    let source = format!("the {} cluster", venue.name);
    locked(&desk.reads).push(Read { epoch: answer.epoch, table: table.clone(), rows: answer.rows, source });
    desk.count(format!("reads from the {} cluster", venue.name));
    Ok(((), Some(answer.epoch)))
}

/// The last of the `questions` is asked most.
pub fn read(desk: &Desk, questions: &[(String, String)], mut rng: StdRng) {
    while desk.pause(150) {
        let question = &questions[rng.random_range(0..questions.len() * 4 / 3).min(questions.len() - 1)];
        desk.attempt("a query", true, |client, venue| ask(desk, client, venue, question));
    }
}

/// Follows a declared feed. Its sum at a marker is a read like any other.
pub fn subscribe(desk: &Desk, name: &str, table: &Table) {
    let mut sum = Sum::default();
    loop {
        let is_last = !desk.pause(500);
        let caught_up = desk.attempt("a subscription", false, |client, _| {
            let mut further = sum.clone();
            further.catch_up(client, name)?;
            let cells = |row: &Json| table.columns.iter().map(|(column, _)| row[column].clone()).collect();
            let (epoch, rows) = (further.epoch.unwrap_or(0), further.rows()?.iter().map(cells).collect());
            locked(&desk.reads).push(Read { epoch, table: name.to_owned(), rows, source: "its feed".to_owned() });
            desk.count("reads from a feed");
            sum = further;
            Ok(((), None))
        });
        if is_last && (caught_up.is_some() || desk.is_lost()) {
            return;
        }
    }
}

pub fn checkpoint(desk: &Desk, mut rng: StdRng) {
    while desk.pause(1500) {
        desk.attempt("a checkpoint", false, |client, _| Ok((client.send(client.post("/v1/checkpoint"))?, None)));
        std::thread::sleep(Duration::from_millis(one_of(&mut rng, &[100, 1000])));
    }
}
