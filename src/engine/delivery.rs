//! A thread for each destination, which takes a feed's history there exactly once, and replays a route's.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use serde::Serialize;

use super::applier::closed;
use super::changes::Change;
use super::core::Core;
use super::feed_rows;
use super::feeds::{Progress, Recorded};
use super::snapshot::Reading;
use super::subscription::{Start, Subscription};
use crate::pipeline::Destination;
use crate::query::Queries;
use crate::sinks::{FileSink, KafkaSink, Message, Sink};
use crate::sql::unknown;
use crate::store::Delivered;
use crate::{Error, Result, parallel};

const TICK: Duration = Duration::from_millis(100);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(10);
/// A sink that keeps its own position has it copied to the journal this often.
const NOTE_EVERY: Duration = Duration::from_secs(5);
/// A sink that waits for its destination is left behind after this long.
const STOP_TIME: Duration = Duration::from_secs(2);
/// A replay is committed in parts of about this many rows.
const REPLAY_ROWS: usize = 1 << 20;

#[derive(Clone, Serialize)]
pub struct Replayed {
    pub epoch: u64,
    pub rows: usize,
}

/// How a declared feed or route stands.
#[derive(Serialize, serde::Deserialize)]
pub struct FeedStatus {
    pub name: String,
    /// The oldest epoch from which it can be resumed.
    pub oldest: u64,
    /// Its destination has every change up to this epoch.
    pub delivered: Option<u64>,
    /// Why its destination cannot be written just now.
    pub error: Option<String>,
}

struct Replay {
    times: RangeInclusive<i64>,
    reply: Sender<Result<Replayed>>,
}

struct Handle {
    feed: Arc<Recorded>,
    replays: Sender<Replay>,
}

pub struct Deliveries {
    handles: Vec<Handle>,
    /// Disconnects when every thread has ended.
    ended: Receiver<()>,
}

impl Deliveries {
    pub fn start(core: &Arc<Core>, queries: &Arc<Queries>) -> Result<Self> {
        let (mut handles, (alive, ended)) = (Vec::new(), crossbeam_channel::bounded(0));
        for feed in &core.feeds.declared {
            let (replays, asked) = crossbeam_channel::unbounded();
            handles.push(Handle { feed: Arc::clone(feed), replays });
            if feed.outlet.destination.is_some() {
                let (core, queries, feed, alive) = (core.clone(), queries.clone(), feed.clone(), alive.clone());
                parallel::spawn("delivery", move || Delivery { core, queries, feed, asked }.run(alive))?;
            }
        }
        Ok(Self { handles, ended })
    }

    pub fn statuses(&self) -> Vec<FeedStatus> {
        let status = |Handle { feed, .. }: &Handle| {
            let Progress { delivered, error } = feed.progress.lock().clone();
            FeedStatus { name: feed.outlet.name.clone(), oldest: feed.history.lock().floor, delivered, error }
        };
        self.handles.iter().map(status).collect()
    }

    /// Sends the rows with these times through a route again, and returns when its destination has them.
    pub fn replay(&self, route: &str, times: RangeInclusive<i64>) -> Result<Replayed> {
        let routes = || self.handles.iter().filter(|handle| handle.feed.outlet.route.is_some());
        let handle = routes().find(|handle| handle.feed.outlet.name == route).ok_or_else(|| {
            Error::NotFound(unknown("route", route, routes().map(|handle| handle.feed.outlet.name.as_str())))
        })?;
        let (reply, replied) = crossbeam_channel::bounded(1);
        handle.replays.send(Replay { times, reply }).map_err(|_| closed())?;
        replied.recv().map_err(|_| closed())?
    }

    /// Waits for the threads, which end once the engine is closed.
    pub fn wait(&self) {
        _ = self.ended.recv_timeout(STOP_TIME);
    }
}

struct Delivery {
    core: Arc<Core>,
    queries: Arc<Queries>,
    feed: Arc<Recorded>,
    asked: Receiver<Replay>,
}

/// A sink, and the subscription that has come as far as it has.
struct Connection {
    sink: Box<dyn Sink>,
    subscription: Subscription,
    /// The end of a batch that was begun before.
    planned: Option<u64>,
    /// The end of a batch that the journal does not know of yet.
    unnoted: Option<u64>,
}

impl Delivery {
    fn run(self, _alive: Sender<()>) {
        let mut back_off = TICK;
        while let Err(error) = self.deliver() {
            if !self.core.failure.sleep(Duration::ZERO) {
                return;
            }
            tracing::warn!("`{}` cannot be delivered, and will be tried again: {error}", self.feed.outlet.name);
            let failed_before = self.feed.progress.lock().error.replace(error.to_string()).is_some();
            self.asked.try_iter().for_each(|replay| _ = replay.reply.send(Err(error.clone())));
            back_off = if failed_before { LONGEST_BACK_OFF.min(back_off * 2) } else { TICK };
            if !self.core.failure.sleep(back_off) {
                return;
            }
        }
    }

    fn connect(&self, destination: &Destination) -> Result<Connection> {
        let (outlet, pipeline) = (&self.feed.outlet, &self.core.pipeline);
        let (id, floor, noted) = {
            let history = self.feed.history.lock();
            (history.id, history.floor, history.delivered.clone())
        };
        let sink: Box<dyn Sink> = match destination {
            Destination::Kafka(kafka) => {
                Box::new(KafkaSink::connect(kafka, outlet, pipeline.partition_key(outlet), id)?)
            }
            Destination::Files(files) => Box::new(FileSink::open(files, pipeline.timezone, id, &self.core.runtime)?),
        };
        // A feed sums to its table in each topic. A route goes on wherever it leads.
        let is_route = outlet.route.is_some();
        let noted = noted.filter(|noted| is_route || noted.to == sink.place());
        let start = match sink.position().max(noted.as_ref().map(|noted| noted.epoch)) {
            Some(epoch) if epoch >= floor => Start::After(epoch),
            _ if is_route => Start::After(floor),
            _ => Start::Snapshot,
        };
        let subscription = Subscription::new(&self.core, &self.queries, &outlet.name, start, Default::default())?;
        let planned = noted.and_then(|noted| noted.planned).filter(|&planned| planned > subscription.epoch());
        Ok(Connection { unnoted: sink.position(), sink, subscription, planned })
    }

    /// Returns when the engine closes, or else with the error that ended the connection.
    fn deliver(&self) -> Result<()> {
        let Some(destination) = &self.feed.outlet.destination else { return Ok(()) };
        let mut connection = self.connect(destination)?;
        let pause = connection.sink.pause();
        let (mut sent, mut noted) = (None::<Instant>, Instant::now());
        while self.core.failure.sleep(Duration::ZERO) {
            if let Ok(Replay { times, reply }) = self.asked.try_recv() {
                let replayed = self.replay(&mut connection, times);
                _ = reply.send(replayed.clone());
                replayed?;
            } else if sent.is_none_or(|sent| sent.elapsed() >= pause) {
                let latest = connection.subscription.wait(TICK)?;
                if self.catch_up(&mut connection, latest)? {
                    sent = Some(Instant::now());
                }
            } else {
                self.core.failure.sleep(TICK);
            }
            if let Some(epoch) = connection.unnoted.take_if(|_| noted.elapsed() > NOTE_EVERY) {
                self.note(&connection, epoch, None)?;
                noted = Instant::now();
            }
        }
        connection.unnoted.map_or(Ok(()), |epoch| self.note(&connection, epoch, None))
    }

    fn note(&self, connection: &Connection, epoch: u64, planned: Option<u64>) -> Result<()> {
        self.core.note_delivery(&self.feed, Delivered { to: connection.sink.place(), epoch, planned })
    }

    /// Delivers everything up to `latest`, and says whether there was anything.
    fn catch_up(&self, connection: &mut Connection, latest: u64) -> Result<bool> {
        let mut sent = false;
        while let Some(until) = connection.planned.take().or_else(|| connection.subscription.next_stop(latest)) {
            let after = connection.subscription.epoch();
            if !connection.sink.is_atomic() {
                self.note(connection, after, Some(until))?;
            }
            let Connection { sink, subscription, .. } = connection;
            sink.begin(&format!("{:012}-{until:012}", after + 1))?;
            subscription.read(until, |message| sink.write(&message))?;
            sink.commit(until)?;
            match sink.is_atomic() {
                true => connection.unnoted = Some(until),
                false => self.note(connection, until, None)?,
            }
            *self.feed.progress.lock() = Progress { delivered: Some(until), error: None };
            sent = true;
        }
        // What is left are epochs without changes.
        connection.subscription.read(latest, |_| Ok(()))?;
        *self.feed.progress.lock() = Progress { delivered: Some(connection.subscription.epoch()), error: None };
        Ok(sent)
    }

    /// The rows go out between the changes up to their epoch and those after, so the last word on an id is true.
    fn replay(&self, connection: &mut Connection, times: RangeInclusive<i64>) -> Result<Replayed> {
        let after = Reading::new(&self.core, self.core.applier.snapshot());
        let (epoch, outlet) = (after.snapshot.catalog.epoch, Arc::clone(&self.feed.outlet));
        self.catch_up(connection, epoch)?;
        let (sink, attempt) = (&mut connection.sink, rand::random::<u32>());
        let label = |rows: usize| format!("{epoch:012}-replay{attempt:08x}-{rows}");
        let (mut rows, mut committed) = (0, 0);
        sink.begin(&label(0))?;
        let work = move |piece| feed_rows::of_piece(&outlet, epoch, &piece, true);
        Change { before: None, after, times }.of(self.feed.outlet.table, work, |batch| {
            if !self.core.failure.sleep(Duration::ZERO) {
                return Err(closed());
            }
            let Some(batch) = batch else { return Ok(()) };
            rows += batch.num_rows();
            sink.write(&Message::Rows(batch))?;
            if rows - committed >= REPLAY_ROWS {
                committed = rows;
                sink.commit(epoch).and_then(|()| sink.begin(&label(rows)))?;
            }
            Ok(())
        })?;
        sink.commit(epoch).map(|()| Replayed { epoch, rows })
    }
}
