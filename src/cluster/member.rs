//! The other processes of a local cluster: how the leader starts and calls them, and what they run.
//!
//! A member is `trueup member`. It prints the address that it listens on, reads its part from standard input,
//! and lives until that input closes, so it cannot outlive the leader.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::process::{ChildStdin, Stdio};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::signal::unix::{SignalKind, signal};
use trueup_dataflows::Sorter;

use super::network::{self, Purpose, Secret};
use super::node::Node;
use super::protocol::{self, Reply, Request, Setup};
use super::view::Shard;
use super::{Failure, Layout, flatten};
use crate::pipeline::Pipeline;
use crate::{Error, Result, parallel};

#[derive(Serialize, Deserialize)]
struct Part {
    setup: Setup,
    index: usize,
    /// Of processes 1, 2, …
    addresses: Vec<SocketAddr>,
    secret: Secret,
}

/// One socket for each process but this one.
pub type Sockets = Vec<Option<TcpStream>>;

/// The leader's handle on a member.
pub struct Member {
    index: usize,
    address: SocketAddr,
    secret: Secret,
    idle: Mutex<Vec<TcpStream>>,
    stdin: Mutex<Option<ChildStdin>>,
    watcher: Mutex<Option<JoinHandle<()>>>,
}

/// A request whose reply has yet to be read.
pub struct Call<'a>(&'a Member, TcpStream);

fn lost(index: usize, error: &io::Error) -> Error {
    Error::Unavailable(format!("process {index} of the cluster cannot be reached ({error}); try again shortly"))
}

/// Starts the members, and connects timely's sockets to them.
pub fn launch(setup: &Setup, failure: &Arc<Failure>) -> Result<(Vec<Member>, Sockets)> {
    let secret = rand::random();
    let members =
        (1..setup.processes).map(|index| Member::start(index, secret, failure)).collect::<Result<Vec<_>>>()?;
    let addresses: Vec<_> = members.iter().map(|member| member.address).collect();
    let mut sockets = vec![None];
    for member in &members {
        let part = Part { setup: setup.clone(), index: member.index, addresses: addresses.clone(), secret };
        let told = member.stdin.lock().as_mut().map_or(Ok(()), |stdin| protocol::send(stdin, &part));
        let socket = told.and_then(|()| network::connect(member.address, &secret, Purpose::Dataflow(0)));
        sockets.push(Some(socket.map_err(|error| lost(member.index, &error))?));
    }
    Ok((members, sockets))
}

impl Member {
    fn start(index: usize, secret: Secret, failure: &Arc<Failure>) -> Result<Self> {
        let cannot = |error| Error::Unavailable(format!("cannot start process {index} of the cluster: {error}"));
        let mut command = std::process::Command::new(std::env::current_exe().map_err(cannot)?);
        let mut child = command.arg("member").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().map_err(cannot)?;
        let (stdin, stdout, failure) = (child.stdin.take(), child.stdout.take(), Arc::clone(failure));
        let watcher = parallel::spawn("member-watcher", move || {
            let status = child.wait().map_or_else(|error| error.to_string(), |status| status.to_string());
            failure.raise(Error::Unavailable(format!("process {index} of the cluster ended ({status})")));
        })?;
        let address = stdout.ok_or(io::ErrorKind::BrokenPipe.into()).and_then(protocol::receive).map_err(cannot)?;
        Ok(Self { index, address, secret, idle: Mutex::default(), stdin: stdin.into(), watcher: Some(watcher).into() })
    }

    pub fn send(&self, request: &Request) -> Result<Call<'_>> {
        let idle = self.idle.lock().pop();
        let socket = idle.map_or_else(|| network::connect(self.address, &self.secret, Purpose::Calls), Ok);
        let sent = socket.and_then(|socket| protocol::send(&socket, request).map(|()| Call(self, socket)));
        sent.map_err(|error| lost(self.index, &error))
    }

    /// Tells it to stop.
    pub fn dismiss(&self) {
        self.stdin.lock().take();
    }

    pub fn wait(&self) {
        _ = self.watcher.lock().take().map(JoinHandle::join);
    }
}

impl Call<'_> {
    pub fn reply(self) -> Result<Reply> {
        let Self(member, socket) = self;
        let reply: Result<Reply> = protocol::receive(&socket).map_err(|error| lost(member.index, &error))?;
        member.idle.lock().push(socket);
        reply
    }
}

/// A member's side of the calls.
#[derive(Default)]
struct Service {
    node: OnceLock<Node>,
    snapshots: Mutex<BTreeMap<u64, Arc<[Shard]>>>,
}

impl Service {
    fn snapshot(&self, step: u64) -> Result<Arc<[Shard]>> {
        self.snapshots.lock().get(&step).cloned().ok_or_else(|| Error::Internal(format!("step {step} was not kept")))
    }

    fn answer(&self, request: Request) -> Result<Reply> {
        let node = self.node.wait();
        Ok(match request {
            Request::Step { step, command, pinned } => {
                self.snapshots.lock().retain(|step, _| pinned.contains(step));
                let shards = node.step(Vec::new(), command)?;
                self.snapshots.lock().insert(step, Arc::clone(&shards));
                Reply::Stepped(shards.iter().map(|shard| shard.report.clone()).collect())
            }
            Request::Persisted => Reply::Persisted(node.persisted()?),
            Request::Page { step, shard, page } => {
                let (batch, last) = self.snapshot(step)?[shard].merged_page(&page, &node.cache)?;
                Reply::Page(batch, last)
            }
            Request::AtKeys { step, shard, arrangement, keys } => {
                let mut sorter = Sorter::default();
                self.snapshot(step)?[shard].gather(arrangement, &keys, &node.cache, &mut sorter)?;
                Reply::AtKeys(sorter.finish(false).map(|slice| slice.batch.bytes().clone()))
            }
            Request::StagedTally { step, shard } => {
                Reply::StagedTally(flatten(self.snapshot(step)?[shard].staged_tally()))
            }
        })
    }

    fn serve(&self, socket: &TcpStream) -> io::Result<()> {
        loop {
            protocol::send(socket, &self.answer(protocol::receive(socket)?))?;
        }
    }
}

/// Runs this process as a member of the cluster that started it, until the leader lets go.
///
/// A program that opens an [`Engine`](crate::Engine) with several processes is started again with the one
/// argument `member`, and must then call this.
pub fn serve_member() -> Result<()> {
    let cannot = |error: io::Error| Error::Unavailable(format!("cannot join the cluster: {error}"));
    // A signal to the whole group is for the leader, which needs its members in order to drain.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().map_err(cannot)?;
    let _ignored = runtime.block_on(async { [SignalKind::terminate(), SignalKind::interrupt()].map(signal) });

    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).map_err(cannot)?;
    protocol::send(io::stdout(), &listener.local_addr().map_err(cannot)?).map_err(cannot)?;
    let Part { setup, index, addresses, secret } = protocol::receive(io::stdin()).map_err(cannot)?;
    let (failure, service) = (Arc::new(Failure::default()), Arc::new(Service::default()));
    let (arrived, arrivals) = crossbeam_channel::unbounded();
    let (dismissed, served, watched) = (arrived.clone(), Arc::clone(&service), Arc::clone(&failure));
    parallel::spawn("leader-watcher", move || {
        _ = io::stdin().read(&mut [0]);
        _ = dismissed.send(None);
        watched.close();
    })?;
    parallel::spawn("listener", move || {
        for socket in listener.incoming().flatten() {
            let (arrived, service) = (arrived.clone(), Arc::clone(&served));
            _ = parallel::spawn("calls", move || match network::admit(&socket, &secret) {
                Ok(Purpose::Dataflow(peer)) => _ = arrived.send(Some((peer, socket))),
                Ok(Purpose::Calls) => _ = service.serve(&socket),
                Err(_) => {}
            });
        }
    })?;

    // Each process calls those after it, and is called by those before.
    let mut sockets: Sockets = (0..=index).map(|_| None).collect();
    for &address in &addresses[index..] {
        sockets.push(Some(network::connect(address, &secret, Purpose::Dataflow(index)).map_err(cannot)?));
    }
    for _ in 0..index {
        let Ok(Some((peer, socket))) = arrivals.recv() else { return Ok(()) };
        sockets[peer] = Some(socket);
    }
    let layout = Arc::new(Layout::new(Arc::new(Pipeline::parse(&setup.pipeline, "the pipeline")?)));
    let node = Node::start(&setup, index, sockets, layout, Arc::clone(&failure))?;
    let node = service.node.get_or_init(|| node);
    let failed = failure.wait();
    node.stop();
    failed.map_or(Ok(()), Err)
}
