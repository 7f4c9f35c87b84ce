//! Any node takes clients: it passes their connections on to the leader byte for byte, so that TLS and tokens are
//! checked in one place.

use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;

use super::links::LONGEST_SILENCE;
use super::network::{self, Hosts, Purpose};
use super::{Host, protocol};
use crate::{Error, Result};

const BUFFER_BYTES: usize = 64 << 10;
/// The leader has this long to answer the requests under way when the cluster breaks up.
const LAST_WORDS: Duration = Duration::from_secs(2);

async fn splice(one: TcpStream, other: TcpStream) -> io::Result<()> {
    let adopt = |socket: TcpStream| {
        socket.set_nonblocking(true).and_then(|()| socket.set_nodelay(true))?;
        tokio::net::TcpStream::from_std(socket)
    };
    let (mut one, mut other) = (adopt(one)?, adopt(other)?);
    tokio::io::copy_bidirectional_with_sizes(&mut one, &mut other, BUFFER_BYTES, BUFFER_BYTES).await.map(drop)
}

/// On the leader: leads the connections that other nodes pass on to its own `ports`, for the life of the process.
pub fn receive(listener: TcpListener, hosts: &Hosts, ports: Vec<Option<SocketAddr>>, runtime: Handle) -> Result<()> {
    network::listen(listener, hosts.secret, move |purpose, socket| {
        let Purpose::Client { port, is_public } = purpose else { return };
        let opened = match ports.get(port).copied().flatten() {
            None => Err(Error::Refused("node 0 does not serve this protocol; give it the same flags".to_owned())),
            // On loopback it may ask for no token.
            Some(own) if is_public && own.ip().is_loopback() => Err(Error::Forbidden(
                "this node listens beyond loopback and node 0 does not; give every node the same flags".to_owned(),
            )),
            Some(own) => {
                TcpStream::connect(own).map_err(|error| Error::Unavailable(format!("node 0 is away: {error}")))
            }
        };
        if let (Ok(()), Ok(own)) = (protocol::send(&socket, &opened.as_ref().map(drop)), opened) {
            runtime.spawn(splice(socket, own));
        }
    })
}

/// Whether a node is there, and has the secret and this version.
pub fn probe(hosts: &Hosts, index: usize) -> Result<()> {
    network::connect(&hosts.addresses[index], &hosts.secret, Purpose::Probe)
        .map(drop)
        .map_err(unreachable(hosts, index))
}

fn unreachable(hosts: &Hosts, index: usize) -> impl Fn(io::Error) -> Error {
    move |error| network::unreachable(index, &hosts.addresses[index], error)
}

fn call_leader(hosts: &Hosts, purpose: Purpose) -> Result<TcpStream> {
    let call = || -> io::Result<Result<TcpStream>> {
        let leader = network::connect(&hosts.addresses[0], &hosts.secret, purpose)?;
        leader.set_read_timeout(Some(LONGEST_SILENCE))?;
        Ok(protocol::receive::<Result<()>>(&leader)?.map(|()| leader))
    };
    call().map_err(unreachable(hosts, 0))?
}

/// On another node: passes the connections to `listener` on to the leader's port of that number. If that fails,
/// `fallback` gives a local address that will tell the client why.
pub async fn pass_on(
    listener: tokio::net::TcpListener,
    port: usize,
    (hosts, host): (Hosts, Arc<Host>),
    fallback: impl Fn(Error) -> Option<SocketAddr> + Send + Sync + 'static,
) {
    let is_public = !listener.local_addr().is_ok_and(|address| address.ip().is_loopback());
    let (hosts, fallback) = (Arc::new(hosts), Arc::new(fallback));
    loop {
        let Ok(client) = listener.accept().await.and_then(|(client, _)| client.into_std()) else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let (hosts, host, fallback) = (Arc::clone(&hosts), Arc::clone(&host), Arc::clone(&fallback));
        let call = move || {
            let leader = call_leader(&hosts, Purpose::Client { port, is_public });
            leader.map_or_else(|error| TcpStream::connect(fallback(error)?).ok(), Some)
        };
        tokio::spawn(async move {
            let Ok(Some(server)) = tokio::task::spawn_blocking(call).await else { return };
            // A leader that is frozen or cut off closes nothing.
            let leaderless = async {
                let mut was_led = true;
                while std::mem::replace(&mut was_led, host.has_leader()) || was_led {
                    tokio::time::sleep(LAST_WORDS).await;
                }
            };
            tokio::select! {
                _ = splice(client, server) => {}
                () = leaderless => {}
            }
        });
    }
}
