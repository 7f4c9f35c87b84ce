//! Random writes, corrections, undos and reads under random faults, with every answer held to the batch model.
//!
//! A seed fixes the pipeline, the cluster and the faults. It cannot fix the timing, so a failure may need a few tries
//! to come again; the logs and the store of a failed run are kept.

mod bucket;
mod clients;
mod desk;
mod disk;
#[path = "../shim/src/drive.rs"]
mod drive;
mod history;
mod jobs;
mod nemesis;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::ScopedJoinHandle;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tempfile::TempDir;

use crate::launcher::{S3Server, Site, wait_for};
use crate::model::Model;
use crate::subject::{Author, FLEET, LISTINGS, Subject, one_of};
use crate::{Error, Result};
use bucket::Bucket;
use desk::Desk;
use disk::Disk;
use drive::Weather;
use history::History;
use jobs::Corrector;
use nemesis::Nemesis;

const WRITERS: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Fault {
    /// SIGKILL of one process
    Kill,
    /// SIGSTOP of one process
    Freeze,
    /// The connections to one host are closed
    Cut,
    /// They pass nothing
    Silence,
    /// The store is slow, fails, is down, is full, or reports as failed what it does
    Store,
    /// Everything is killed, and a folder forgets what was not synced
    PowerCut,
    /// A restart in another shape
    Resize,
    /// A second cluster is started on the same store
    Rival,
    /// A replica is started, and read from
    Replica,
    /// A replica is started and promoted, while the first cluster lives
    Promotion,
}

impl Fault {
    fn weight(&self) -> u32 {
        match self {
            Self::Store => 5,
            Self::Kill | Self::PowerCut => 3,
            Self::Freeze | Self::Cut | Self::Resize | Self::Rival => 2,
            Self::Silence | Self::Replica | Self::Promotion => 1,
        }
    }

    /// The milliseconds that may pass before the next fault or the calm. The longest outlast a peer's patience.
    fn spans(self) -> &'static [u64] {
        match self {
            Self::Freeze | Self::Silence => &[100, 1000, 7000],
            Self::Store | Self::Rival | Self::Replica | Self::Promotion => &[500, 1000, 2500],
            _ => &[0, 50, 300],
        }
    }
}

/// A promise that the store breaks, to show that the checker would notice a server that did not rely on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Sabotage {
    /// A folder ignores fsync
    NoSync,
    /// S3 ignores If-None-Match on commit records
    NoFencing,
}

/// One seed's run.
#[derive(Clone, Copy)]
pub struct Ordeal<'a> {
    pub binary: &'a Path,
    pub seed: u64,
    pub faults: usize,
    pub kinds: &'a [Fault],
    /// Without it, the store is a folder.
    pub s3: Option<&'a S3Server>,
    /// Whether clusters use `--hosts`, or `--processes`.
    pub is_spread: bool,
    /// It begins once the first cluster serves.
    pub sabotage: Option<Sabotage>,
}

enum Store {
    Folder(Disk),
    Bucket(Bucket),
}

impl Store {
    fn weather(&self) -> Weather {
        match self {
            Self::Folder(disk) => disk.0.weather(),
            Self::Bucket(bucket) => bucket.weather(),
        }
    }

    fn set_weather(&self, weather: Weather) -> Result<()> {
        match self {
            Self::Folder(disk) => disk.0.set_weather(weather)?,
            Self::Bucket(bucket) => bucket.set_weather(weather),
        }
        Ok(())
    }

    fn sabotage(&self, sabotage: Sabotage) -> Result<()> {
        match (self, sabotage) {
            (Self::Folder(disk), Sabotage::NoSync) => disk.0.deafen()?,
            (Self::Bucket(bucket), Sabotage::NoFencing) => bucket.let_commits_overwrite(),
            _ => return Err(Error::Incomplete(format!("{sabotage:?} needs the other kind of store"))),
        }
        Ok(())
    }
}

impl Ordeal<'_> {
    /// Counts what happened, if nothing went wrong.
    pub fn run(&self) -> Result<BTreeMap<String, u64>> {
        let (folder, desk) = (TempDir::with_prefix("trueup-faults-")?, Desk::default());
        let errors = self.run_in(folder.path(), &desk).unwrap_or_else(|error| vec![error]);
        let complaints = std::mem::take(&mut *locked(&desk.complaints)).into_iter().take(5);
        let findings: Vec<_> = errors.iter().map(Error::to_string).chain(complaints).collect();
        if findings.is_empty() {
            return Ok(locked(&desk.tally).clone());
        }
        let kept = if self.sabotage.is_some() {
            String::new()
        } else {
            format!("\nThe logs are in {}", folder.keep().display())
        };
        Err(Error::Wrong(format!("seed {}: {}{kept}", self.seed, findings.join("\nand "))))
    }

    /// Returns what the checker and the nemesis have found.
    fn run_in(&self, folder: &Path, desk: &Desk) -> Result<Vec<Error>> {
        let mut seeds = StdRng::seed_from_u64(self.seed);
        let mut rng = || StdRng::from_rng(&mut seeds);
        let (subject, is_cold) = (one_of(&mut rng(), &[&FLEET, &LISTINGS]), rng().random_bool(0.5));
        let tables = Vec::from_iter(subject.tables(&Model::new(subject.pipeline)?));
        let feed = Some(one_of(&mut rng(), &tables)).filter(|_| rng().random_bool(0.6));
        let (store, mut site) = self.build(folder, subject)?;
        site.pipeline.extend(feed.iter().map(|(name, _)| format!("\n[feed.{name}]\n")));
        site.environment.extend(is_cold.then(|| ("TRUEUP_HOT_BYTES", "0".to_owned())));
        std::fs::write(folder.join("pipeline.toml"), &site.pipeline)?;

        let (author, questions) = (&Mutex::new(Author::new(subject)?), &history::questions(subject)?);
        let mut nemesis = Nemesis::new(desk, &site, &store, rng(), self.is_spread)?;
        self.sabotage.map(|sabotage| store.sabotage(sabotage)).transpose()?;
        let (mut history, endured) = std::thread::scope(|scope| {
            let writers = [(); WRITERS].map(|()| rng()).map(|rng| scope.spawn(|| clients::write(desk, author, rng)));
            let [for_jobs, for_reads, for_checkpoints] = [rng(), rng(), rng()];
            let corrector = scope.spawn(|| Corrector::work(desk, author, for_jobs));
            let mut others = vec![
                scope.spawn(|| clients::read(desk, questions, for_reads)),
                scope.spawn(|| clients::checkpoint(desk, for_checkpoints)),
            ];
            others.extend(feed.iter().map(|(name, table)| scope.spawn(|| clients::subscribe(desk, name, table))));

            let mut endured = self.torment(&mut nemesis);
            desk.is_closing.store(true, SeqCst);
            let are_done =
                || writers.iter().all(|writer| writer.is_finished()) && others.iter().all(|other| other.is_finished());
            finish(desk, &mut endured, "the clients to finish", || are_done() && corrector.is_finished());
            let (mut lanes, mut corrector) = (Vec::from(writers.map(joined)), joined(corrector));

            endured = endured.and_then(|()| nemesis.start_afresh());
            desk.is_abandoned.fetch_or(endured.is_err(), SeqCst);
            let last = scope.spawn(move || {
                corrector.wait();
                for question in questions {
                    desk.insist("a last query", |client, venue| clients::ask(desk, client, venue, question));
                }
                (corrector.epoch, corrector.into_lane())
            });
            finish(desk, &mut endured, "the last reads", || last.is_finished());
            let ((jobs_known_until, jobs), mut reads) = (joined(last), std::mem::take(&mut *locked(&desk.reads)));
            lanes.push(jobs);
            reads.retain(|read| endured.is_ok() || read.epoch <= jobs_known_until);
            (History { lanes, reads }, endured)
        });
        drop(nemesis);
        locked(&desk.tally).insert("writes".to_owned(), desk.acknowledged.load(SeqCst));
        Ok([history.check(subject), endured].into_iter().filter_map(Result::err).collect())
    }

    fn build(&self, folder: &Path, subject: &Subject) -> Result<(Store, Site)> {
        let (store, data, caches, environment) = match self.s3 {
            Some(server) => {
                let data = format!("s3://{}/{:x}", S3Server::OPEN_BUCKET, rand::random::<u64>());
                let bucket = Bucket::new(server)?;
                let environment = bucket.environment().to_vec();
                (Store::Bucket(bucket), data.into(), folder.join("caches"), environment)
            }
            None => {
                let disk = Disk::new(&folder.join("disk"))?;
                let (files, environment) = (disk.files(), disk.environment().to_vec());
                (Store::Folder(disk), files.join("store"), files.join("caches"), environment)
            }
        };
        let (binary, pipeline) = (self.binary.to_owned(), subject.pipeline.to_owned());
        Ok((store, Site { binary, pipeline, data, caches, logs: folder.to_owned(), environment, has_links: true }))
    }

    fn torment(&self, nemesis: &mut Nemesis) -> Result<()> {
        let applies = |fault: &&Fault| match fault {
            Fault::Cut | Fault::Silence => self.is_spread,
            Fault::PowerCut => self.s3.is_none(),
            _ => true,
        };
        let (kinds, mut left): (Vec<_>, _) = (self.kinds.iter().filter(applies).copied().collect(), self.faults);
        while left > 0 && !kinds.is_empty() {
            left -= nemesis.bout(&kinds, left)?;
        }
        Ok(())
    }
}

/// Waits for clients, or has them give up if the run has failed or they take too long.
fn finish(desk: &Desk, outcome: &mut Result<()>, what: &str, is_finished: impl Fn() -> bool) {
    if outcome.is_ok() {
        *outcome = wait_for(what, || Ok(is_finished().then_some(())));
    }
    desk.is_abandoned.fetch_or(outcome.is_err(), SeqCst);
}

fn joined<T>(thread: ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
