//! The client that corrects and undoes.
//!
//! A submission that fails may have made a job all the same, and a job may fail. So each bears a name of its own,
//! and `system.corrections` says what became of it.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IteratorRandom;
use serde_json::{Value as Json, json};

use super::desk::Desk;
use super::history::{Act, Change};
use super::locked;
use crate::launcher::Client;
use crate::subject::{Author, lines};
use crate::{Error, Result};

const JOBS: &str =
    "select id, who, state, changes <> '[]', active_days > 0, error from system.corrections order by finished";

/// A row of [`JOBS`].
#[derive(serde::Deserialize)]
struct Job(String, String, String, Option<bool>, bool, Option<String>);

struct Submission {
    change: Change,
    is_acknowledged: bool,
}

pub struct Corrector<'a> {
    desk: &'a Desk,
    /// By name.
    submissions: BTreeMap<String, Submission>,
    /// As of `epoch`, the latest at which they were seen, in the order in which they ended.
    jobs: Vec<Job>,
    pub epoch: u64,
}

impl<'a> Corrector<'a> {
    /// Submits jobs, one at a time, until the desk closes.
    pub fn work(desk: &'a Desk, author: &Mutex<Author>, mut rng: StdRng) -> Self {
        let mut corrector = Self { desk, submissions: BTreeMap::new(), jobs: Vec::new(), epoch: 0 };
        while desk.pause(600) {
            let active = corrector.jobs.iter().filter(|Job(.., is_active, _)| *is_active).choose(&mut rng);
            let act = match active.filter(|_| rng.random_bool(0.5)) {
                Some(Job(id, ..)) => Act::Undo { id: id.clone() },
                None => {
                    let days = locked(author).days(&mut rng, 1);
                    Act::Correct {
                        id: String::new(),
                        day: *days.start(),
                        copies: locked(author).copies(&mut rng, &days),
                    }
                }
            };
            let (name, after, detach) = (format!("job{:06}", corrector.submissions.len()), desk.latest(), rng.random());
            let answer = desk.attempt("a job", false, |client, _| match submit(client, &name, &act, detach) {
                // A restart has dropped the uploads, or another job has undone the correction.
                Err(Error::Answer { status: 404 | 409, .. }) => Ok((false, None)),
                answer => answer.map(|()| (true, None)),
            });
            let change = Change { act, after, by: u64::MAX };
            corrector.submissions.insert(name, Submission { change, is_acknowledged: answer == Some(true) });
            corrector.wait();
        }
        corrector
    }

    /// Watches until no job is unfinished, and narrows the span of each.
    pub fn wait(&mut self) {
        while let Some((epoch, jobs)) = self.desk.insist("the list of jobs", |client, _| {
            let answer = client.sql(JOBS)?;
            Ok(((answer.epoch, serde_json::from_value::<Vec<Job>>(answer.rows.into())?), Some(answer.epoch)))
        }) {
            for Job(_, who, state, ..) in &jobs {
                match self.submissions.get_mut(name_in(who)) {
                    Some(Submission { change, .. }) if state == "done" => change.by = change.by.min(epoch),
                    Some(Submission { change, .. }) => change.after = change.after.max(epoch),
                    None => self.desk.complain(format!("no client submitted the job of {who}")),
                }
            }
            let have_ended = !jobs.iter().any(|Job(_, _, state, ..)| state == "queued" || state == "running");
            if epoch >= self.epoch {
                (self.epoch, self.jobs) = (epoch, jobs);
            }
            if have_ended {
                return;
            }
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    /// The jobs that changed something, as of the last [`Self::wait`].
    pub fn into_lane(mut self) -> Vec<Change> {
        let mut lane = Vec::new();
        for Job(job, who, state, has_changes, _, error) in self.jobs {
            let Some(Submission { mut change, .. }) = self.submissions.remove(name_in(&who)) else {
                self.desk.complain(format!("the submission of {who} became two jobs"));
                continue;
            };
            if state != "done" && change.by != u64::MAX {
                self.desk.complain(format!("{job} was lost: it was done by epoch {}, and is now {state}", change.by));
            }
            let kind = match &mut change.act {
                Act::Correct { id, .. } => {
                    *id = job;
                    "corrections"
                }
                _ => "undos",
            };
            let cause = error.map(|error| format!(" ({})", error.replace(|letter: char| letter.is_ascii_digit(), "")));
            self.desk.count(format!("{kind} {state}{}", cause.unwrap_or_default()));
            if state == "done" && has_changes == Some(true) {
                lane.push(change);
            }
        }
        // In a run that was cut short, the list may be older than a submission.
        let is_final = !self.desk.is_abandoned.load(SeqCst);
        let is_owed =
            |submission: &Submission| submission.is_acknowledged && is_final || submission.change.by != u64::MAX;
        for (name, _) in self.submissions.iter().filter(|(_, submission)| is_owed(submission)) {
            self.desk.complain(format!("{name} was lost: it was accepted, and is not among the jobs"));
        }
        lane
    }
}

/// The server adds the client's address.
fn name_in(who: &str) -> &str {
    who.split(|letter: char| !letter.is_ascii_alphanumeric()).next().unwrap_or(who)
}

fn submit(client: &Client, who: &str, act: &Act, detach: bool) -> Result<()> {
    let request = match act {
        Act::Correct { day, copies, .. } => {
            let upload = |(stream, records): &(&str, Vec<Json>)| {
                let receipt: Json = client.call(client.post("/v1/uploads").body(lines(records)))?;
                Ok(json!({ "stream": stream, "path": format!("{stream}.jsonl"), "upload": receipt["upload"] }))
            };
            let files = copies.iter().map(upload).collect::<Result<Vec<_>>>()?;
            let correction = json!({ "day": day, "files": files, "force": true, "detach": detach, "who": who });
            client.post("/v1/corrections").json(&correction)
        }
        Act::Undo { id } => client.post(&format!("/v1/corrections/{id}/undo")).json(&json!({ "who": who })),
        Act::Write { .. } => return Err(Error::Model("a write is no job".to_owned())),
    };
    client.send(request).map(drop)
}
