//! A member's side of the cluster: it waits for a leader, and runs workers for as long as their session lasts.

use std::collections::HashMap;
use std::io::{self, Read};
use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;
use tokio::signal::unix::{SignalKind, signal};

use super::links::{LONGEST_SILENCE, Links};
use super::network::{self, Purpose, Secret};
use super::node::Node;
use super::protocol::{self, Part};
use super::service::Service;
use super::wire::Wire;
use super::{Failure, Layout};
use crate::pipeline::Pipeline;
use crate::store::Files;
use crate::{Error, Result};

/// Checks the part that a leader offers and fits it to this machine. It gives the store, if this node reads that.
pub type Accept = Box<dyn Fn(&mut Part) -> Result<Option<Arc<Files>>> + Send + Sync>;

/// A peer's index and its socket.
type Arrival = (usize, Wire);

struct Session {
    links: Arc<Links>,
    /// Timely's sockets from the processes before this one.
    arrivals: (Sender<Arrival>, Receiver<Arrival>),
    service: Service,
}

pub struct Host {
    secret: Secret,
    accept: Accept,
    /// Several while the pipeline changes, or until a lost leader's silence is noticed.
    sessions: Mutex<HashMap<u64, Arc<Session>>>,
}

impl Host {
    /// Serves leaders for the life of the process.
    pub fn start(listener: TcpListener, secret: Secret, accept: Accept) -> Result<Arc<Self>> {
        let host = Arc::new(Self { secret, accept, sessions: Mutex::default() });
        let serving = Arc::clone(&host);
        network::listen(listener, secret, move |purpose, socket| serving.serve(purpose, socket)).map(|()| host)
    }

    pub fn has_leader(&self) -> bool {
        !self.sessions.lock().is_empty()
    }

    fn serve(&self, purpose: Purpose, socket: Wire) {
        let known = |session| self.sessions.lock().get(&session).cloned();
        match purpose {
            Purpose::Session => self.join(socket).unwrap_or_else(|error| tracing::warn!("{error}")),
            Purpose::Pulse { session, from } => {
                _ = known(session).map(|known| known.links.keep_pulse(from, known.links.hold(socket)))
            }
            Purpose::Dataflow { session, from } => {
                _ = known(session).map(|known| known.arrivals.0.send((from, socket)))
            }
            Purpose::Calls { session } => {
                _ = known(session).map(|known| known.service.serve(&known.links.hold(socket)))
            }
            Purpose::Probe | Purpose::Client { .. } => {}
        }
    }

    /// Takes part in one session, to its end.
    fn join(&self, leader: Wire) -> Result<()> {
        let cannot = |error: io::Error| Error::Unavailable(format!("cannot join the cluster: {error}"));
        leader.socket().set_read_timeout(Some(2 * LONGEST_SILENCE)).map_err(cannot)?;
        let mut part: Part = protocol::receive(&leader).map_err(cannot)?;
        let accepted = (self.accept)(&mut part)
            .and_then(|files| Ok((files, Arc::new(Pipeline::parse(&part.setup.pipeline, "the pipeline")?))));
        let (files, pipeline) = accepted.inspect_err(|error| _ = protocol::send(&leader, &Err::<(), _>(error)))?;
        let (failure, layout) = (Arc::new(Failure::default()), Arc::new(Layout::new(pipeline)));
        let links = Links::new(part.session, part.addresses.clone(), self.secret, Arc::clone(&failure));
        let service = Service::new(Arc::clone(&layout), files);
        let session = Arc::new(Session { links, arrivals: crossbeam_channel::unbounded(), service });
        self.sessions.lock().insert(part.session, Arc::clone(&session));

        let greeted = protocol::send(&leader, &Ok::<(), Error>(())).and_then(|()| (&leader).read_exact(&mut [0]));
        let node = greeted.map_err(cannot).and_then(|()| session.start(leader, &part, layout, &failure));
        let ended = session.service.run(node, &failure);
        self.sessions.lock().remove(&part.session);
        session.links.cut();
        ended
    }
}

impl Session {
    fn start(&self, leader: Wire, part: &Part, layout: Arc<Layout>, failure: &Arc<Failure>) -> Result<Node> {
        let (links, index) = (&self.links, part.index);
        links.keep_pulse(0, links.hold(leader))?;
        for peer in index + 1..links.addresses.len() {
            links.keep_pulse(peer, links.connect(peer, Purpose::Pulse { session: links.session, from: index })?)?;
        }
        let mut sockets = links.call_later_peers(index)?;
        while let Some(absent) = sockets[..index].iter().position(Option::is_none) {
            let arrival = self.arrivals.1.recv_timeout(2 * LONGEST_SILENCE);
            let (peer, socket) = arrival.map_err(|_| links.lose(absent, "it did not call"))?;
            sockets[peer] = Some(links.hold(socket));
        }
        Node::start(&part.setup, index, sockets, layout, Arc::clone(failure))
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
    let address = listener.local_addr().map_err(cannot)?.to_string();
    Host::start(listener, protocol::receive(io::stdin()).map_err(cannot)?, Box::new(|_| Ok(None)))?;
    protocol::send(io::stdout(), &address).map_err(cannot)?;
    io::stdin().read(&mut [0]).map(drop).map_err(cannot)
}
