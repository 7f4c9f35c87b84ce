//! Starts the sources again whenever the pipeline changes.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::{Resume, Started, kafka, watch};
use crate::engine::{Attached, Engine};
use crate::pipeline::Pipeline;
use crate::{Error, Result};

/// The sources of an engine's pipeline, each on its own threads. Dropping it stops them.
pub struct Sources(Arc<Current>);

/// `None` once they are stopped.
struct Current(Mutex<Option<Arc<Started>>>);

impl Sources {
    /// Fails if a setting is wrong. A broker or a folder that is not there shows in `system.sources`, and is
    /// waited for. Start only one on an engine.
    pub fn start(engine: &Engine) -> Result<Self> {
        let current = Arc::new(Current(Some(Started::start(engine)?.into()).into()));
        engine.attach(Arc::downgrade(&current) as Weak<dyn Attached>);
        Ok(Self(current))
    }

    /// Has a stream's Kafka source go on after it has stopped. Returns a sentence for each partition that moved.
    pub fn resume(&self, stream: &str, from: Resume) -> Result<Vec<String>> {
        let started = self.0.0.lock().clone();
        started.ok_or_else(|| Error::Unavailable("the sources have been stopped".to_owned()))?.resume(stream, from)
    }

    /// Waits a moment for what has been read to be committed. What is not is read again at the next start.
    pub fn stop(&self) {
        self.0.0.lock().take().inspect(|started| started.stop());
    }
}

impl Attached for Current {
    fn check(&self, engine: &Engine, pipeline: &Pipeline) -> Result<()> {
        for stream in &pipeline.streams {
            stream.kafka.iter().try_for_each(|settings| kafka::check(engine, settings))?;
            stream.watch.iter().try_for_each(|settings| watch::bucket(engine, settings).map(drop))?;
        }
        Ok(())
    }

    /// One of the old ones that is slow to end can commit no offset any more.
    fn restart(&self, engine: &Engine) -> Result<()> {
        if let Some(started) = &mut *self.0.lock() {
            started.stop();
            *started = Started::start(engine)?.into();
        }
        Ok(())
    }
}
