//! `trueup run`: serving until a signal, and starting again after a failure that recovery mends.

use std::path::PathBuf;
use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{env, panic, thread};

use futures::future::{Either, select};
use tokio::runtime::{Builder, Runtime};

use super::nodes::{self, Node};
use super::restart::{Restart, Standing};
use super::{runtime, size, stop_signal};
use crate::access::{Access, Transport};
use crate::cluster::relay;
use crate::corrections::{Corrections, Prefixes};
use crate::engine::{Engine, Options, Role};
use crate::pipeline::Pipeline;
use crate::server::{Absence, Server};
use crate::sources::Sources;
use crate::{Error, Result};

pub(super) const DEFAULT_LISTEN: &str = "127.0.0.1:7474";
const LONGEST_DRAIN: Duration = Duration::from_secs(20);
/// How long a failed engine gets to stop its processes, and its requests to be answered.
const LONGEST_WIND_DOWN: Duration = Duration::from_secs(1);
/// A server that has served this long has its failures forgotten.
const STEADY_AFTER: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The pipeline file.
    pipeline: PathBuf,
    /// The store: a folder, or s3://BUCKET/PREFIX.
    #[arg(long, value_name = "DIR_OR_URL", default_value = "trueup-data")]
    data: String,
    /// An address and port. Beyond loopback it needs tokens, and TLS or --no-tls.
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_LISTEN)]
    listen: String,
    /// Also serve Postgres clients at this address and port, on the same terms.
    #[arg(long, value_name = "ADDR")]
    postgres: Option<String>,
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
    /// Holds what can be rebuilt [default: DATA/cache, or trueup-cache for a bucket].
    #[arg(long, value_name = "DIR")]
    cache: Option<PathBuf>,
    /// Accept a pipeline that differs from the store's in a way that destroys data.
    #[arg(long)]
    force: bool,
    /// A folder or s3:// prefix that `correct --from` may read.
    #[arg(long, value_name = "PREFIX")]
    allow: Vec<String>,
    /// Correct a day when PREFIX/YYYY-MM-DD/_manifest.json appears.
    #[arg(long, value_name = "PREFIX")]
    watch: Vec<String>,
    /// Follow a store that another server leads, under the store's pipeline, and serve reads.
    #[arg(long)]
    replica: bool,
    #[command(flatten)]
    nodes: nodes::Arguments,
}

pub(super) fn run(arguments: Arguments, no_tls: bool) -> Result<()> {
    let transport = Transport::new(arguments.tls_cert.as_deref().zip(arguments.tls_key.as_deref()), no_tls)?;
    let Arguments {
        pipeline,
        data,
        listen,
        postgres,
        processes,
        workers,
        memory,
        cache,
        force,
        allow,
        watch,
        replica,
        nodes,
        ..
    } = arguments;
    // Asked now, since an upgrade may replace the file while this runs.
    let program = env::current_exe().map_err(|error| Error::Internal(format!("cannot find this program: {error}")))?;
    hush_lost_peers();
    let mut restart = Restart::inherited();
    let role = match restart.standing {
        Standing::New if replica => Role::Follow,
        Standing::New => Role::Lead(Arc::new(Pipeline::read(&pipeline)?)),
        Standing::Promoted => Role::Promote,
        Standing::Leader => Role::Resume,
    };
    let server = Server::bind(&restart.address.map_or(listen, |address| address.to_string()), transport)?;
    let server = server.with_postgres(restart.postgres.map(|address| address.to_string()).or(postgres).as_deref())?;
    (restart.address, restart.postgres) = (Some(server.address()), server.postgres().map(Server::address));
    let node = nodes.bind()?;
    let (processes, workers, hosts) =
        (processes.into(), workers.map(Into::into), node.as_ref().map(|node| node.hosts.clone()));
    let mut options = Options { data, cache, processes, hosts, workers, memory, force };
    if options.cache.is_none() {
        // They may all see one folder.
        let index = node.as_ref().map(|node| node.index).filter(|&index| index > 0);
        let own = [replica.then(|| "replica".to_owned()), index.map(|index| format!("node-{index}"))];
        options.cache = Some(own.into_iter().flatten().fold(options.cache_folder(), |cache, own| cache.join(own)));
    }
    let service = match node {
        Some(node) if node.index > 0 => return nodes::serve_member(node, options, &server),
        Some(Node { hosts, listener, .. }) => {
            relay::receive(listener, &hosts, vec![restart.address, restart.postgres])?;
            Service::new()?
        }
        None => Service::new()?,
    };
    // This outlives the service, so that a signal which comes after a failure is not lost.
    let afterwards = runtime(Builder::new_current_thread())?;
    let mut stop = Box::pin(afterwards.block_on(async { stop_signal() })?);

    // A lone server's first start keeps connections waiting, and tells the operator at once if it fails.
    let is_patient = restart.cause.is_some() || options.hosts.is_some();
    let reason = restart.cause.as_deref().unwrap_or("the cluster is starting; try again shortly");
    let absence = is_patient
        .then(|| Absence::start(&server, server.is_public(), service.runtime.handle(), reason))
        .transpose()?;
    let ready = async {
        tokio::time::sleep(restart.back_off()).await;
        if let Some((hosts, absence)) = options.hosts.as_ref().zip(absence.as_ref()) {
            nodes::wait_for_members(hosts, absence).await;
            absence.explain("the cluster is recovering; try again shortly".to_owned());
        }
    };
    if afterwards.block_on(async { matches!(select(&mut stop, pin!(ready)).await, Either::Left(_)) }) {
        afterwards.shutdown_background();
        return Ok(());
    }
    let error = match Engine::start(&role, restart.writer, &options) {
        Err(error) if !is_patient => return Err(error),
        Err(error) => error,
        Ok(engine) => {
            drop(absence);
            let started = Instant::now();
            let ended = Corrections::start(engine.clone(), &Prefixes { allow, watch })
                .inspect_err(|_| drop(engine.close()))
                .and_then(|corrections| service.serve(server, &engine, corrections));
            let Some(error) = ended.unwrap_or_else(Some) else { return Ok(()) };
            restart.failures = if started.elapsed() < STEADY_AFTER { restart.failures } else { 0 };
            restart.standing = match role {
                Role::Follow if engine.is_promoted() => Standing::Promoted,
                Role::Follow => Standing::New,
                _ => Standing::Leader,
            };
            // A worker that waits for a lost peer would hold up the restart.
            std::mem::forget(engine);
            error
        }
    };
    if !error.is_retryable() {
        return Err(error);
    }
    tracing::error!("{error}; starting again");
    if afterwards.block_on(async { tokio::time::timeout(Duration::from_millis(1), stop).await }).is_ok() {
        return Ok(());
    }
    Err(Restart { failures: restart.failures + 1, cause: Some(error.to_string()), ..restart }.execute(&program))
}

/// Timely's threads panic when a peer goes. That is reported as an error, so their own messages add nothing.
fn hush_lost_peers() {
    let usual = panic::take_hook();
    panic::set_hook(Box::new(move |panic| match panic.location() {
        Some(place) if place.file().contains("timely_communication") => tracing::debug!("{panic}"),
        _ => usual(panic),
    }));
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
        builder.thread_stack_size(crate::parallel::QUERY_STACK_BYTES);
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

pub(super) fn member() -> Result<()> {
    hush_lost_peers();
    crate::cluster::serve_member()
}
