//! One worker thread: a timely worker with the dataflow in it, taking orders.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;
use timely::communication::Allocator;
use trueup_dataflows::{Arrangement, Contents, Dataflow, Keep, Persisted, Slice, keys};

use super::cache::Background;
use super::evaluate::{Expressions, Since};
use super::feed::Feeder;
use super::protocol::{Command, Expiry, Report, Setup};
use super::view::Shard;
use super::{Cache, Failure, Feed, Layout, groups};
use crate::Result;
use crate::store::RunRef;

pub struct Order {
    pub feeds: Arc<Mutex<Vec<Feed>>>,
    pub command: Arc<Command>,
    /// Dropped if the step fails.
    pub reply: Sender<(Shard, Pending)>,
}

/// The runs that a `Persist` has started or found, by arrangement.
#[derive(Default)]
pub struct Pending {
    pub runs: Vec<(usize, Persisted)>,
    pub in_use: Vec<String>,
}

pub struct Worker {
    dataflow: Dataflow,
    timely: timely::worker::Worker,
    layout: Arc<Layout>,
    seed: u64,
    hot_bytes: usize,
    since: Since,
    feeder: Feeder,
    /// By arrangement: what the steps that ended with [`Command::More`] have added.
    added: Vec<Vec<Slice>>,
    runs: Background,
    failure: Arc<Failure>,
}

impl Worker {
    pub fn new(
        allocator: Allocator,
        setup: &Setup,
        layout: Arc<Layout>,
        cache: Arc<Cache>,
        failure: Arc<Failure>,
    ) -> Self {
        failure.wake_me();
        // Without a clock, timely never parks a worker that waits.
        let mut timely = timely::worker::Worker::new(timely::WorkerConfig::default(), allocator, Some(Instant::now()));
        let since = Rc::new(RefCell::new(vec![i64::MIN; layout.plan.rollups.len()]));
        let expressions = || Expressions::new(Arc::clone(&layout), Rc::clone(&since), Arc::clone(&failure));
        let dataflow = Dataflow::new(&mut timely, layout.plan.clone(), setup.seed, Box::new(expressions()));
        let feeder = Feeder::new(expressions());
        let (seed, hot_bytes, runs) = (setup.seed, setup.hot_bytes, Background(cache));
        Self { dataflow, timely, layout, seed, hot_bytes, since, feeder, added: Vec::new(), runs, failure }
    }

    pub fn serve(mut self, orders: &Receiver<Order>) {
        for Order { feeds, command, reply } in orders {
            match self.step(&feeds, &command) {
                Ok(result) => _ = reply.send(result),
                Err(error) => return drop(self.failure.raise(error)),
            }
        }
    }

    fn step(&mut self, feeds: &Mutex<Vec<Feed>>, command: &Command) -> Result<(Shard, Pending)> {
        for feed in std::iter::from_fn(|| feeds.lock().pop()) {
            self.feeder.send(&mut self.dataflow, &self.layout, self.seed, &feed)?;
        }
        self.dataflow.complete(&mut self.timely, || self.failure.check().is_err());
        self.failure.check()?;
        let mut pending = Pending::default();
        match command {
            Command::None | Command::More => {}
            Command::Restore(runs) => runs.iter().try_for_each(|(arrangement, run)| self.restore(*arrangement, run))?,
            Command::CountSince(since) => self.since.borrow_mut().clone_from(since),
            Command::Release { arrangement, updates } => self.dataflow.release(*arrangement, *updates),
            Command::Switch => self.dataflow.switch(),
            Command::Abandon => self.dataflow.abandon(),
            Command::Expire(expiry) => self.expire(expiry),
            Command::Persist(durable) => pending = self.persist(durable),
        }
        let maintained = self.dataflow.maintain(&self.runs, self.hot_bytes);
        let contents = self.dataflow.snapshot();
        self.runs.0.check(contents.iter().flat_map(|contents| contents.live.iter().chain(&contents.staged)))?;
        maintained.map_err(|error| self.runs.0.cannot_write(&error))?;
        let keyed = self.layout.plan.number(Arrangement::Repeats);
        let mut added = self.dataflow.added();
        added.iter_mut().zip(self.added.drain(..)).for_each(|(added, earlier)| added.extend(earlier));
        if let Command::More = command {
            self.added.clone_from(&added);
        }
        Ok((Shard { report: self.report(&contents), contents, added, keyed }, pending))
    }

    fn restore(&mut self, arrangement: usize, run: &RunRef) -> Result<()> {
        let owned = keys::owned(self.timely.index(), self.timely.peers());
        let keys = *owned.start().max(run.keys.start())..=*owned.end().min(run.keys.end());
        if !keys.is_empty() {
            let slice = self.runs.0.open(&run.name).ok_or_else(|| Cache::gone(&run.name))?.restrict(&keys);
            self.runs.0.check([&slice])?;
            self.dataflow.live_pile(arrangement, |pile| pile.push(slice));
        }
        Ok(())
    }

    fn expire(&mut self, expiry: &Expiry) {
        self.dataflow.forget_before(expiry.horizons.clone());
        for (number, arrangement) in self.layout.plan.arrangements().into_iter().enumerate() {
            let keep: Keep = match arrangement {
                Arrangement::Repeats | Arrangement::Links(_) if !expiry.gone.is_empty() => {
                    let gone = expiry.gone.clone();
                    Arc::new(move |key, _| !gone.iter().any(|ids| ids.contains(&keys::mark(key))))
                }
                Arrangement::Rollup(rollup) => {
                    let Some(line) = expiry.lines[rollup].clone() else { continue };
                    let kinds = self.layout.pipeline.rollups[rollup].stored_types.clone();
                    Arc::new(move |_, group| !groups::is_expired(&kinds, &line, group))
                }
                _ => continue,
            };
            self.dataflow.live_pile(number, |pile| pile.keep = Some(keep));
        }
    }

    fn persist(&mut self, durable: &[String]) -> Pending {
        let mut pending = Pending::default();
        for (number, arrangement) in self.layout.plan.arrangements().into_iter().enumerate() {
            // What a rollup has gained goes to the store, so it is worth adding up first.
            let is_new = |slice: &Slice| slice.batch.name().is_some_and(|name| !durable.iter().any(|old| old == name));
            let fold = |slice: &Slice| matches!(arrangement, Arrangement::Rollup(_)) && is_new(slice);
            let runs = self.dataflow.live_pile(number, |pile| pile.persist(&self.runs, fold));
            pending.runs.extend(runs.into_iter().map(|run| (number, run)));
        }
        pending.in_use = self.dataflow.run_names();
        pending
    }

    fn report(&self, contents: &[Contents]) -> Report {
        let mut report = Report {
            released: self.dataflow.released(),
            staged_sent: self.dataflow.staged_sent(),
            ..Report::default()
        };
        for Contents { live, staged, .. } in contents {
            report.updates.push(live.iter().map(|slice| slice.range.len() as u64).sum());
            for slice in live.iter().chain(staged) {
                let is_run = slice.batch.name().is_some();
                report.runs += u64::from(is_run);
                *(if is_run { &mut report.cold_bytes } else { &mut report.hot_bytes }) += slice.size() as u64;
            }
        }
        report
    }
}
