//! Serving an engine until a signal or its failure, and then closing it.

use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use tokio::runtime::{Builder, Handle, Runtime};

use super::{runtime, stop_signal};
use crate::access::Access;
use crate::corrections::Corrections;
use crate::engine::Engine;
use crate::server::Server;
use crate::sources::Sources;
use crate::{Error, Result};

const LONGEST_DRAIN: Duration = Duration::from_secs(20);
/// How long a failed engine gets to stop its processes, and its requests to be answered.
const LONGEST_WIND_DOWN: Duration = Duration::from_secs(1);

/// The threads that serve HTTP, and the signal that stops them.
pub(super) struct Service {
    runtime: Runtime,
    stop: std::pin::Pin<Box<dyn Future<Output = ()>>>,
}

impl Service {
    /// From here on a signal is kept for `serve`, and does not end the process.
    pub fn new() -> Result<Self> {
        let mut builder = Builder::new_multi_thread();
        builder.thread_name("http").thread_keep_alive(crate::parallel::IDLE_THREAD_LIFE);
        builder.thread_stack_size(crate::parallel::QUERY_STACK_BYTES);
        let runtime = runtime(builder)?;
        let stop = runtime.block_on(async { stop_signal().map(Box::pin) })?;
        Ok(Self { runtime, stop })
    }

    pub fn handle(&self) -> &Handle {
        self.runtime.handle()
    }

    /// Serves until a signal or a failure of the engine, which it gives. Either way the engine is closed.
    pub fn serve(self, server: Server, engine: &Engine, corrections: Corrections) -> Result<Option<Error>> {
        let corrections = Arc::new(corrections);
        let give_up = |_: &Error| {
            corrections.stop();
            drop(engine.close());
        };
        let access = Access::new(engine.clone(), server.is_public()).inspect_err(give_up)?;
        let sources = Arc::new(Sources::start(engine).inspect_err(give_up)?);
        let watched = engine.clone();
        let failed = self.runtime.spawn_blocking(move || watched.wait_for_failure());
        let mut failure = None;
        let stop = async {
            tokio::select! {
                biased;
                () = self.stop => tracing::info!("draining"),
                error = failed => failure = error.ok().flatten(),
            }
            if failure.is_some() { LONGEST_WIND_DOWN } else { LONGEST_DRAIN }
        };
        tracing::info!("listening on {} at epoch {}", server.url(), engine.epoch());
        if let Some(postgres) = server.postgres() {
            tracing::info!("Postgres clients can connect to {}", postgres.address());
        }
        let served = self.runtime.block_on(server.serve(access, corrections.clone(), sources.clone(), stop));
        // This cuts the connections that did not finish in time.
        self.runtime.shutdown_background();

        let engine = engine.clone();
        let close = move || {
            sources.stop();
            corrections.stop();
            engine.close()
        };
        if failure.is_none() {
            return close().and(served).map(|()| None);
        }
        // Nothing is lost if this fails or hangs, since the next start recovers.
        let (closed, closing) = mpsc::channel();
        thread::spawn(move || closed.send(close()));
        closing.recv_timeout(LONGEST_WIND_DOWN).ok();
        Ok(failure)
    }
}
