//! `trueup run`: serving until a signal, and starting again after a failure that recovery mends.

use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, panic};

use futures::future::{Either, select};
use tokio::runtime::Builder;

use super::nodes::{self, Node};
use super::restart::{Restart, Standing};
use super::service::Service;
use super::{runtime, size, stop_signal};
use crate::access::Transport;
use crate::cluster::relay;
use crate::corrections::{Corrections, Prefixes};
use crate::engine::{Engine, Options, Role};
use crate::pipeline::Pipeline;
use crate::server::{Absence, Server};
use crate::{Error, Result};

pub(super) const DEFAULT_LISTEN: &str = "127.0.0.1:7474";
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
    /// Accept a pipeline that destroys stored data, and a clock that is far ahead of the store's.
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

impl Arguments {
    fn role(&self, standing: Standing) -> Result<Role> {
        Ok(match standing {
            Standing::New if self.replica => Role::Follow,
            Standing::New => Role::Lead(Arc::new(Pipeline::read(&self.pipeline)?)),
            Standing::Promoted => Role::Promote,
            Standing::Leader => Role::Resume,
        })
    }

    /// Takes the ports that this process had before, if any, and notes them for the next time.
    fn bind(&self, restart: &mut Restart, no_tls: bool) -> Result<Server> {
        let transport = Transport::new(self.tls_cert.as_deref().zip(self.tls_key.as_deref()), no_tls)?;
        let [http, postgres] = [restart.address, restart.postgres].map(|had| had.map(|address| address.to_string()));
        let server = Server::bind(http.as_ref().unwrap_or(&self.listen), transport)?;
        let server = server.with_postgres(postgres.as_deref().or(self.postgres.as_deref()))?;
        (restart.address, restart.postgres) = (Some(server.address()), server.postgres().map(Server::address));
        Ok(server)
    }

    fn options(&self, node: Option<&Node>) -> Options {
        let mut options = Options {
            data: self.data.clone(),
            cache: self.cache.clone(),
            processes: self.processes.into(),
            hosts: node.map(|node| node.hosts.clone()),
            workers: self.workers.map(Into::into),
            memory: self.memory,
            force: self.force,
        };
        if options.cache.is_none() {
            // They may all see one folder.
            let index = node.map(|node| node.index).filter(|&index| index > 0);
            let own = [self.replica.then(|| "replica".to_owned()), index.map(|index| format!("node-{index}"))];
            options.cache = Some(own.into_iter().flatten().fold(options.cache_folder(), |cache, own| cache.join(own)));
        }
        options
    }
}

pub(super) fn run(arguments: Arguments, no_tls: bool) -> Result<()> {
    // Asked now, since an upgrade may replace the file while this runs.
    let program = env::current_exe().map_err(|error| Error::Internal(format!("cannot find this program: {error}")))?;
    hush_lost_peers();
    let mut restart = Restart::inherited();
    let role = arguments.role(restart.standing)?;
    let server = arguments.bind(&mut restart, no_tls)?;
    let node = arguments.nodes.bind()?;
    let options = arguments.options(node.as_ref());
    match node {
        Some(node) if node.index > 0 => return nodes::serve_member(node, options, &server),
        Some(Node { hosts, listener, .. }) => {
            relay::receive(listener, &hosts, vec![restart.address, restart.postgres])?
        }
        None => {}
    }
    let prefixes = Prefixes { allow: arguments.allow, watch: arguments.watch };
    Attempt { role, options, prefixes, restart, program }.make(server)
}

/// One image of the process, which leads or follows the store.
struct Attempt {
    role: Role,
    options: Options,
    prefixes: Prefixes,
    restart: Restart,
    program: PathBuf,
}

impl Attempt {
    /// Serves until a signal, or until a failure. If recovery mends that, the next image takes this one's place.
    fn make(mut self, server: Server) -> Result<()> {
        let service = Service::new()?;
        // This outlives the service, so that a signal which comes after a failure is not lost.
        let afterwards = runtime(Builder::new_current_thread())?;
        let mut stop = Box::pin(afterwards.block_on(async { stop_signal() })?);
        let absence = self.absence(&server, &service)?;
        let ready = self.wait_until_ready(absence.as_ref());
        if afterwards.block_on(async { matches!(select(&mut stop, pin!(ready)).await, Either::Left(_)) }) {
            afterwards.shutdown_background();
            return Ok(());
        }
        let failure = match Engine::start(&self.role, self.restart.writer, &self.options) {
            Err(error) if absence.is_none() => return Err(error),
            Err(error) => Some(error),
            Ok(engine) => {
                drop(absence);
                self.serve(engine, service, server)
            }
        };
        let Some(error) = failure else { return Ok(()) };
        if !error.is_retryable() {
            return Err(error);
        }
        if afterwards.block_on(async { tokio::time::timeout(Duration::from_millis(1), stop).await }).is_ok() {
            tracing::warn!("while stopping: {error}");
            return Ok(());
        }
        tracing::error!("{error}; starting again");
        let next = Restart { failures: self.restart.failures + 1, cause: Some(error.to_string()), ..self.restart };
        Err(next.execute(&self.program))
    }

    /// A lone server's first start has none: it keeps connections waiting, and tells the operator at once if it fails.
    fn absence(&self, server: &Server, service: &Service) -> Result<Option<Absence>> {
        let starting = self.options.hosts.as_ref().map(|_| "the cluster is starting; try again shortly");
        let reason = self.restart.cause.as_deref().or(starting);
        reason.map(|reason| Absence::start(server, server.is_public(), service.handle(), reason)).transpose()
    }

    async fn wait_until_ready(&self, absence: Option<&Absence>) {
        tokio::time::sleep(self.restart.back_off()).await;
        if let Some((hosts, absence)) = self.options.hosts.as_ref().zip(absence) {
            nodes::wait_for_members(hosts, absence).await;
            absence.explain("the cluster is recovering; try again shortly".to_owned());
        }
    }

    /// Gives the failure that ended it, if that was no signal.
    fn serve(&mut self, engine: Engine, service: Service, server: Server) -> Option<Error> {
        let started = Instant::now();
        let corrections = Corrections::start(engine.clone(), &self.prefixes).inspect_err(|_| drop(engine.close()));
        let error =
            corrections.and_then(|corrections| service.serve(server, &engine, corrections)).unwrap_or_else(Some)?;
        if started.elapsed() >= STEADY_AFTER {
            self.restart.failures = 0;
        }
        self.restart.standing = match self.role {
            Role::Follow if engine.is_promoted() => Standing::Promoted,
            Role::Follow => Standing::New,
            _ => Standing::Leader,
        };
        // A worker that waits for a lost peer would hold up the restart.
        std::mem::forget(engine);
        Some(error)
    }
}

/// Timely's threads panic when a peer goes. That is reported as an error, so their own messages add nothing.
fn hush_lost_peers() {
    let usual = panic::take_hook();
    panic::set_hook(Box::new(move |panic| match panic.location() {
        Some(place) if place.file().contains("timely_communication") => tracing::debug!("{panic}"),
        _ => usual(panic),
    }));
}

pub(super) fn member() -> Result<()> {
    hush_lost_peers();
    crate::cluster::serve_member()
}
