//! `trueup run`: serving until a signal, and starting again after a failure that recovery mends.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{env, thread};

use tokio::runtime::{Builder, Runtime};

use super::{runtime, size, stop_signal};
use crate::access::{Access, Transport};
use crate::corrections::{Corrections, Prefixes};
use crate::engine::{Engine, Options};
use crate::pipeline::Pipeline;
use crate::server::Server;
use crate::sources::Sources;
use crate::{Error, Result};

pub(super) const DEFAULT_LISTEN: &str = "127.0.0.1:7474";
const LONGEST_DRAIN: Duration = Duration::from_secs(20);
/// How long a failed engine gets to stop its processes, and its requests to be answered.
const LONGEST_WIND_DOWN: Duration = Duration::from_secs(2);
/// Across a restart: the failures in a row, and the address, which matters when the port was 0.
const FAILURES: &str = "TRUEUP_RESTART_FAILURES";
const ADDRESS: &str = "TRUEUP_RESTART_ADDRESS";
const MOST_FAILURES: u32 = 5;
/// A server that has served this long has its failures forgotten.
const STEADY_AFTER: Duration = Duration::from_secs(60);
const FIRST_BACK_OFF: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The pipeline file.
    pipeline: PathBuf,
    /// The folder of the store.
    #[arg(long, value_name = "DIR", default_value = "trueup-data")]
    data: String,
    /// An address and port. Beyond loopback it needs tokens, and TLS or --no-tls.
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_LISTEN)]
    listen: String,
    /// A PEM file of the server's certificate and those that sign it.
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// A PEM file of that certificate's private key.
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Processes of the local cluster.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    processes: u16,
    /// Threads in each process [default: the cores, shared out].
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    workers: Option<u16>,
    /// Each process's budget, such as 1GiB or 512MB [default: a share of the machine's].
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    memory: Option<u64>,
    /// Holds what can be rebuilt [default: DATA/cache].
    #[arg(long, value_name = "DIR")]
    cache: Option<PathBuf>,
    /// Accept a pipeline that changes or drops a rollup whose rows have expired, and lose its old figures.
    #[arg(long)]
    force: bool,
    /// A folder or s3:// prefix that `correct --from` may read.
    #[arg(long, value_name = "PREFIX")]
    allow: Vec<String>,
    /// Correct a day when PREFIX/YYYY-MM-DD/_manifest.json appears.
    #[arg(long, value_name = "PREFIX")]
    watch: Vec<String>,
}

pub(super) fn run(arguments: Arguments, no_tls: bool) -> Result<()> {
    let transport = Transport::new(arguments.tls_cert.as_deref().zip(arguments.tls_key.as_deref()), no_tls)?;
    let Arguments { pipeline, data, listen, processes, workers, memory, cache, force, allow, watch, .. } = arguments;
    // Asked now, since an upgrade may replace the file while this runs.
    let program = env::current_exe().map_err(|error| Error::Internal(format!("cannot find this program: {error}")))?;
    let failures = env::var(FAILURES).ok().and_then(|count| count.parse().ok()).unwrap_or(0);
    let pipeline = Pipeline::read(&pipeline)?;
    let server = Server::bind(&env::var(ADDRESS).unwrap_or(listen), transport)?;
    let address = server.address();
    let service = Service::new()?;
    // This outlives the service, so that a signal which comes after a failure is not lost.
    let afterwards = runtime(Builder::new_current_thread())?;
    let stop = afterwards.block_on(async { stop_signal() })?;

    let options = Options { data, cache, processes: processes.into(), workers: workers.map(Into::into), memory, force };
    let (error, failures) = match Engine::open(pipeline, options) {
        // A first start that fails is told to the operator at once.
        Err(error) if failures == 0 => return Err(error),
        Err(error) => (error, failures + 1),
        Ok(engine) => {
            let corrections = Corrections::start(engine.clone(), &Prefixes { allow, watch });
            let corrections = corrections.inspect_err(|_| drop(engine.close()))?;
            let started = Instant::now();
            let Some(error) = service.serve(server, &engine, corrections)? else { return Ok(()) };
            (error, if started.elapsed() < STEADY_AFTER { failures + 1 } else { 1 })
        }
    };
    if !error.is_retryable() {
        return Err(error);
    }
    if failures >= MOST_FAILURES {
        return Err(Error::Unavailable(format!("{error}\nGiving up after {failures} failures in a row; see the log")));
    }
    let back_off = FIRST_BACK_OFF * 3u32.pow(failures - 1);
    tracing::error!("{error}; starting again in {back_off:?}");
    if afterwards.block_on(async { tokio::time::timeout(back_off, stop).await }).is_ok() {
        return Ok(());
    }
    // A new image has no thread, socket or lock of the old one, and supervisors see the same process.
    let mut again = Command::new(program);
    let error =
        again.args(env::args_os().skip(1)).env(FAILURES, failures.to_string()).env(ADDRESS, address.to_string()).exec();
    Err(Error::Internal(format!("cannot start again: {error}")))
}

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
        let runtime = runtime(builder)?;
        let stop = runtime.block_on(async { stop_signal().map(Box::pin) })?;
        Ok(Self { runtime, stop })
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

/// A terminal or a service manager signals the whole process group. A member outlasts that, so that `run` can
/// checkpoint, and ends when `run` does.
pub(super) fn member() -> Result<()> {
    runtime(Builder::new_current_thread())?.block_on(async { stop_signal().map(drop) })?;
    crate::cluster::serve_member()
}
