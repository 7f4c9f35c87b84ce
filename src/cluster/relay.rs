//! Any node takes clients: it passes their connections on to the leader byte for byte, so that TLS and tokens are
//! checked in one place.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;

use super::network::{self, Hosts, Purpose};
use super::wire::Wire;
use super::{Host, protocol};
use crate::{Error, Result, parallel};

const BUFFER_BYTES: usize = 64 << 10;
/// Each takes two threads here, and two on the leader. Further ones wait.
const MOST_CLIENTS: usize = 4096;
/// The leader has this long to answer the requests under way when the cluster breaks up.
const LAST_WORDS: Duration = Duration::from_secs(2);

/// Copies to the end of `from`. When a read times out, `goes_on` says whether to wait further.
fn pump(mut from: &Wire, mut to: &Wire, mut goes_on: impl FnMut() -> bool) {
    let mut buffer = vec![0; BUFFER_BYTES];
    loop {
        match from.read(&mut buffer) {
            Ok(0) => return drop(to.socket().shutdown(Shutdown::Write)),
            Ok(length) if to.write_all(&buffer[..length]).is_ok() => {}
            Err(error)
                if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) && goes_on() => {}
            _ => return [from, to].iter().for_each(|wire| wire.cutter().cut()),
        }
    }
}

fn splice(client: Wire, server: Wire, waits_for_server: impl FnMut() -> bool) {
    let (asking, asked) = (client.clone(), server.clone());
    [&client, &server].iter().for_each(|wire| _ = wire.socket().set_nodelay(true));
    if parallel::spawn("relay", move || pump(&asking, &asked, || true)).is_ok() {
        pump(&server, &client, waits_for_server);
        // A client that never closes its side must not keep the other thread.
        _ = client.socket().shutdown(Shutdown::Read);
    }
}

/// On the leader: leads the connections that other nodes pass on to its own `ports`, for the life of the process.
pub fn receive(listener: TcpListener, hosts: &Hosts, ports: Vec<Option<SocketAddr>>) -> Result<()> {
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
            splice(socket, Wire::plain(own), || true);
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

fn call_leader(hosts: &Hosts, purpose: Purpose) -> Result<Wire> {
    let call = || -> io::Result<Result<Wire>> {
        let leader = network::connect(&hosts.addresses[0], &hosts.secret, purpose)?;
        leader.socket().set_read_timeout(Some(LAST_WORDS))?;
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
    let (hosts, fallback, room) = (Arc::new(hosts), Arc::new(fallback), Arc::new(Semaphore::new(MOST_CLIENTS)));
    loop {
        let (place, client) = (Arc::clone(&room).acquire_owned().await, listener.accept().await);
        let client = client.and_then(|(client, _)| client.into_std());
        let Ok(client) = client.and_then(|client| client.set_nonblocking(false).map(|()| Wire::plain(client))) else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let (hosts, host, fallback) = (Arc::clone(&hosts), Arc::clone(&host), Arc::clone(&fallback));
        _ = parallel::spawn("relay", move || {
            let (_place, leader) = (place, call_leader(&hosts, Purpose::Client { port, is_public }));
            let server = leader.map_or_else(|error| TcpStream::connect(fallback(error)?).ok().map(Wire::plain), Some);
            // A leader that is frozen or cut off closes nothing.
            let mut was_led = true;
            server
                .map(|server| splice(client, server, || std::mem::replace(&mut was_led, host.has_leader()) || was_led))
        });
    }
}
