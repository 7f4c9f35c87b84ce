//! Rows that the server fetches by itself, from Kafka topics and watched folders; and rows that senders ship.
//!
//! Every source keeps its place in the store, in the commit that holds the rows up to there. So a failure of any
//! kind is mended in one way: start again from the store.

mod current;
mod dimension;
mod kafka;
mod rejected;
mod sender;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub use current::Sources;
pub use dimension::refresh_dimension;
pub use rejected::replay_rejected;
pub(crate) use sender::{LARGEST_SHIPMENT, MOST_LINES_SHIPPED, Seen, Shipment, Shipped, Standing, receive, shipped};

use crate::engine::{Engine, SourceKind, SourceReport, SourceState};
use crate::{Error, Result, parallel};

/// A broker that does not answer must not hold up a shutdown.
const LONGEST_STOP: Duration = Duration::from_secs(3);

/// Where a source that has stopped goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Resume {
    /// At the oldest message that the topic has.
    Earliest,
    /// After its newest message.
    Latest,
}

/// Tells a stopped source to go on. A source ends when no more orders can come.
struct Order {
    from: Resume,
    answer: Sender<Result<Vec<String>>>,
}

/// What a source's thread has in common with all others.
struct Post {
    engine: Engine,
    stream: usize,
    report: Arc<Mutex<SourceReport>>,
    orders: Receiver<Order>,
}

/// A source's report, and the way to give it orders.
type Control = (Arc<Mutex<SourceReport>>, Sender<Order>);

/// The sources of one pipeline. Dropping it stops them.
struct Started {
    controls: Mutex<Vec<Control>>,
    /// Dimensions are fetched for as long as these live.
    fetching: Mutex<Vec<Sender<()>>>,
    /// Disconnects when every thread has ended.
    ended: Receiver<()>,
}

impl Started {
    fn start(engine: &Engine) -> Result<Self> {
        let (engine, (running, ended)) = (engine.pinned(), crossbeam_channel::bounded(0));
        let sources = Self { controls: Mutex::default(), fetching: Mutex::default(), ended };
        if engine.is_replica() {
            return Ok(sources);
        }
        let post = |stream, kind, name: &str| {
            let (report, (sender, orders)) = (engine.enlist_source(stream, kind, name), crossbeam_channel::unbounded());
            sources.controls.lock().push((Arc::clone(&report), sender));
            Post { engine: engine.clone(), stream, report, orders }
        };
        let spawn = |name, work: Box<dyn FnOnce() + Send>| {
            let running = running.clone();
            parallel::spawn(name, move || (work(), drop(running))).map(drop)
        };
        let (pipeline, mut earlier) = (&engine.pipeline(), Vec::new());
        for name in pipeline.stream_names() {
            let stream = pipeline.stream(name)?;
            if let Some(settings) = &pipeline.streams[stream].kafka {
                let post = post(stream, SourceKind::Kafka, &settings.kafka.topic);
                let report = Arc::clone(&post.report);
                let source = kafka::Source::new(post, settings, &earlier)?;
                earlier.push((stream, report));
                spawn("kafka", Box::new(move || source.run()))?;
            }
            if let Some(settings) = &pipeline.streams[stream].watch {
                let watcher = watch::Watcher::new(post(stream, SourceKind::Watch, &settings.path), settings)?;
                spawn("watch", Box::new(move || watcher.run()))?;
            }
        }
        for declared in pipeline.dimensions.iter().filter(|declared| declared.fetch.is_some()) {
            let (engine, name, every) = (engine.clone(), declared.name().to_owned(), declared.every);
            let (going_on, stop) = crossbeam_channel::bounded(0);
            sources.fetching.lock().push(going_on);
            spawn("dimension", Box::new(move || dimension::keep_fresh(&engine, &name, every, &stop)))?;
        }
        Ok(sources)
    }

    fn resume(&self, stream: &str, from: Resume) -> Result<Vec<String>> {
        let is_it = |(report, _): &&Control| {
            let report = report.lock();
            report.stream == stream && report.state == SourceState::Stopped
        };
        let not_stopped = || Error::Refused(format!("no source of {stream} has stopped; see `trueup sources`"));
        let (answer, answered) = crossbeam_channel::bounded(1);
        let sent = self.controls.lock().iter().find(is_it).map(|(_, orders)| orders.send(Order { from, answer }));
        sent.and_then(Result::ok).ok_or_else(not_stopped)?;
        answered.recv().map_err(|_| not_stopped())?
    }

    fn stop(&self) {
        self.fetching.lock().clear();
        if !std::mem::take(&mut *self.controls.lock()).is_empty() {
            _ = self.ended.recv_timeout(LONGEST_STOP);
        }
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Post {
    /// Sleeps, and says whether the source is still wanted.
    fn sleep(&self, time: Duration) -> bool {
        !matches!(self.orders.recv_timeout(time), Err(RecvTimeoutError::Disconnected))
    }

    /// Shows a state in `system.sources`, and logs it if it is news.
    fn tell(&self, state: SourceState, error: Option<String>) {
        let mut report = self.report.lock();
        let (name, stream) = (&report.name, &report.stream);
        match &error {
            _ if state == report.state => {}
            Some(error) => tracing::warn!("reading {name} for {stream}: {error}"),
            None => tracing::info!("reading {name} for {stream}"),
        }
        (report.state, report.error) = (state, error);
    }
}
