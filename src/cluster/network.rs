//! Connections between the processes of a cluster. Each end proves the secret without sending it, and its version.
//!
//! ```text
//! caller → greeting                     greeting = "trueup\r\n", version (24 bytes), challenge (32 bytes)
//!        ← greeting, proof              proof    = HMAC-SHA256 of who speaks and both greetings
//!        → proof, purpose               between machines, under TLS from here on
//! ```

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use socket2::{SockRef, TcpKeepalive};

use super::protocol;
use super::wire::{End, Wire};
use crate::parallel::{self, Claims};
use crate::{Error, Result};

const MAGIC: &[u8; 8] = b"trueup\r\n";
const VERSION: &str = env!("CARGO_PKG_VERSION");
const VERSION_BYTES: std::ops::Range<usize> = 8..32;
const GREETING_TIME: Duration = Duration::from_secs(3);
const MOST_GREETINGS: usize = 256;
const LEAST_SECRET_BYTES: usize = 16;

type Greeting = [u8; 64];

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Secret {
    bytes: [u8; 32],
    crosses_machines: bool,
}

impl Secret {
    /// For processes of one machine.
    pub fn random() -> Self {
        Self { bytes: rand::random(), crosses_machines: false }
    }

    fn wire(&self, socket: &TcpStream, end: End) -> io::Result<Wire> {
        let key = Sha256::new().chain_update("wire").chain_update(self.bytes).finalize().into();
        if self.crosses_machines {
            Wire::encrypted(socket.try_clone()?, &key, end)
        } else {
            socket.try_clone().map(Wire::plain)
        }
    }

    fn proof(&self, speaker: &str, caller: &Greeting, called: &Greeting) -> io::Result<Hmac<Sha256>> {
        let keyed = Hmac::<Sha256>::new_from_slice(&self.bytes).map_err(io::Error::other)?;
        Ok(keyed.chain_update(speaker).chain_update(caller).chain_update(called))
    }
}

/// The machines of a cluster.
#[derive(Clone)]
pub struct Hosts {
    /// `HOST:PORT` of each node. The first leads.
    pub(crate) addresses: Vec<String>,
    pub(crate) secret: Secret,
}

impl std::fmt::Debug for Hosts {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.addresses.fmt(formatter)
    }
}

impl Hosts {
    /// Every node is given the same list of `HOST:PORT`, and the same secret of at least 16 bytes.
    pub fn new(addresses: Vec<String>, secret: &str) -> Result<Self> {
        for (index, address) in addresses.iter().enumerate() {
            let port = address.rsplit_once(':').filter(|(host, _)| !host.is_empty()).map(|(_, port)| port.parse());
            if !matches!(port, Some(Ok(1_u16..))) {
                return Err(Error::Input(format!("the host {address:?} needs a name and a port, as in db1:7475")));
            }
            if addresses[..index].contains(address) {
                return Err(Error::Input(format!("the host {address} is listed twice")));
            }
        }
        if secret.trim().len() < LEAST_SECRET_BYTES {
            return Err(Error::Input(format!(
                "a cluster needs a secret of at least {LEAST_SECRET_BYTES} characters: give every node the same \
                 TRUEUP_CLUSTER_SECRET, such as the output of `openssl rand -hex 32`"
            )));
        }
        Ok(Self { addresses, secret: Secret { bytes: Sha256::digest(secret.trim()).into(), crosses_machines: true } })
    }
}

/// What a connection is for. A *session* is one life of the cluster, from its forming to its first fault.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Purpose {
    /// Only to see that the other end is there.
    Probe,
    /// The leader starts a session. It then carries their pulse.
    Session,
    Pulse {
        session: u64,
        from: usize,
    },
    /// Timely's traffic.
    Dataflow {
        session: u64,
        from: usize,
    },
    Calls {
        session: u64,
    },
    /// A client's connection to one of the leader's ports, which another node has accepted.
    Client {
        port: usize,
        is_public: bool,
    },
}

fn greeting() -> Greeting {
    let mut greeting = [b' '; 64];
    greeting[..MAGIC.len()].copy_from_slice(MAGIC);
    greeting[VERSION_BYTES].iter_mut().zip(VERSION.bytes()).for_each(|(place, byte)| *place = byte);
    rand::fill(&mut greeting[VERSION_BYTES.end..]);
    greeting
}

pub fn unreachable(index: usize, address: &str, cause: impl std::fmt::Display) -> Error {
    Error::Unavailable(format!(
        "node {index} of the cluster, at {address}, cannot be reached ({cause}); try again shortly"
    ))
}

fn refusal(why: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, why.into())
}

fn read_greeting(mut socket: &TcpStream) -> io::Result<Greeting> {
    let mut greeting = [0; 64];
    socket.read_exact(&mut greeting)?;
    if greeting.starts_with(MAGIC) { Ok(greeting) } else { Err(refusal("it is not a node of trueup")) }
}

fn check(mut socket: impl Read, expected: Hmac<Sha256>, ours: &Greeting, theirs: &Greeting) -> io::Result<()> {
    let mut proof = [0; 32];
    socket.read_exact(&mut proof)?;
    expected.verify_slice(&proof).map_err(|_| refusal("it has another TRUEUP_CLUSTER_SECRET"))?;
    if ours[VERSION_BYTES] != theirs[VERSION_BYTES] {
        let version = String::from_utf8_lossy(&theirs[VERSION_BYTES]);
        return Err(refusal(format!("it runs version {}, and this node {VERSION}", version.trim())));
    }
    Ok(())
}

/// Runs `greet` under a time limit, and has the kernel find out if the path dies later.
fn open<T>(socket: &TcpStream, greet: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let second = Duration::from_secs(1);
    socket.set_nodelay(true)?;
    SockRef::from(socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(3 * second).with_interval(second))?;
    socket.set_read_timeout(Some(GREETING_TIME))?;
    let greeted = greet().map_err(|error| match error.kind() {
        io::ErrorKind::WouldBlock => io::Error::new(io::ErrorKind::TimedOut, "it does not answer"),
        io::ErrorKind::UnexpectedEof => io::Error::new(error.kind(), "it closed the connection"),
        _ => error,
    })?;
    socket.set_read_timeout(None).map(|()| greeted)
}

pub fn connect(address: &str, secret: &Secret, purpose: Purpose) -> io::Result<Wire> {
    let mut connected = Err(io::ErrorKind::AddrNotAvailable.into());
    for address in address.to_socket_addrs()? {
        connected = connected.or_else(|_| TcpStream::connect_timeout(&address, GREETING_TIME));
    }
    let (socket, ours) = (connected?, greeting());
    open(&socket, || {
        (&socket).write_all(&ours)?;
        let theirs = read_greeting(&socket)?;
        check(&socket, secret.proof("called", &ours, &theirs)?, &ours, &theirs)?;
        let mut wire = secret.wire(&socket, End::Caller)?;
        wire.write_all(&secret.proof("caller", &ours, &theirs)?.finalize().into_bytes())?;
        protocol::send(&wire, &purpose).map(|()| wire)
    })
}

fn admit(mut socket: &TcpStream, secret: &Secret) -> io::Result<(Purpose, Wire)> {
    open(socket, move || {
        let (theirs, ours) = (read_greeting(socket)?, greeting());
        socket.write_all(&[&ours[..], &secret.proof("called", &theirs, &ours)?.finalize().into_bytes()].concat())?;
        let wire = secret.wire(socket, End::Called)?;
        check(&wire, secret.proof("caller", &theirs, &ours)?, &ours, &theirs)?;
        Ok((protocol::receive(&wire)?, wire))
    })
}

/// For the life of the process, hands each connection that proves itself to `serve`, on a thread of its own.
pub fn listen(
    listener: TcpListener,
    secret: Secret,
    serve: impl Fn(Purpose, Wire) + Send + Sync + 'static,
) -> Result<()> {
    let (serve, greetings) = (Arc::new(serve), Claims::new(MOST_GREETINGS));
    let accept = move || {
        for socket in listener.incoming() {
            let Ok(socket) = socket.inspect_err(|_| std::thread::sleep(Duration::from_millis(100))) else { continue };
            let (serve, turn) = (Arc::clone(&serve), greetings.claim(()));
            _ = parallel::spawn("peer", move || {
                let admitted = admit(&socket, &secret);
                drop((turn, socket));
                match admitted {
                    Ok((purpose, wire)) => serve(purpose, wire),
                    Err(error) => tracing::debug!("ignoring a connection to the cluster's port: {error}"),
                }
            });
        }
    };
    parallel::spawn("peer-listener", accept).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_caller_with_the_secret_is_served() {
        let (listener, secret) = (TcpListener::bind("127.0.0.1:0").unwrap(), Secret::random());
        let (address, (served, purposes)) = (listener.local_addr().unwrap(), crossbeam_channel::unbounded());
        listen(listener, secret, move |purpose, _| served.send(purpose).unwrap()).unwrap();

        let _silent = TcpStream::connect(address).unwrap();
        TcpStream::connect(address).unwrap().write_all(&[b'x'; 200]).unwrap();
        let refused = connect(&address.to_string(), &Secret::random(), Purpose::Session).err().unwrap();
        assert!(refused.to_string().contains("another TRUEUP_CLUSTER_SECRET"), "{refused}");
        connect(&address.to_string(), &secret, Purpose::Probe).unwrap();
        assert!(matches!(purposes.recv().unwrap(), Purpose::Probe));
        assert!(purposes.is_empty());
    }

    #[test]
    fn another_version_is_named() {
        let (listener, secret) = (TcpListener::bind("127.0.0.1:0").unwrap(), Secret::random());
        let address = listener.local_addr().unwrap().to_string();
        std::thread::spawn(move || {
            let mut socket = listener.accept().unwrap().0;
            let (theirs, mut ours) = (read_greeting(&socket).unwrap(), greeting());
            ours[VERSION_BYTES][..8].copy_from_slice(b"99.88.77");
            let proof = secret.proof("called", &theirs, &ours).unwrap().finalize().into_bytes();
            socket.write_all(&[&ours[..], &proof].concat()).unwrap();
        });
        let refused = connect(&address, &secret, Purpose::Probe).err().unwrap();
        assert!(refused.to_string().contains("version 99.88.77"), "{refused}");
    }
}
