//! One process's connections to the others, for one session. When any fails or falls silent all are cut, so that
//! nothing waits for ever and every peer learns of it.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::Failure;
use super::network::{self, Purpose, Secret};
use crate::{Error, Result, parallel};

const BEAT: Duration = Duration::from_millis(200);
/// Beats are counted, not seconds, so that a process which was itself paused blames no one.
const MOST_SILENT_BEATS: u32 = 20;
pub const LONGEST_SILENCE: Duration = BEAT.saturating_mul(MOST_SILENT_BEATS);

/// One socket for each process but this one.
pub type Sockets = Vec<Option<TcpStream>>;

pub struct Links {
    pub session: u64,
    /// Of every process.
    pub addresses: Vec<String>,
    secret: Secret,
    failure: Arc<Failure>,
    /// `None` once they are cut.
    sockets: Mutex<Option<Vec<Weak<TcpStream>>>>,
    /// Second handles on timely's sockets.
    lent: Mutex<Vec<Arc<TcpStream>>>,
}

impl Links {
    pub fn new(session: u64, addresses: Vec<String>, secret: Secret, failure: Arc<Failure>) -> Arc<Self> {
        let sockets = Mutex::new(Some(Vec::new()));
        Arc::new(Self { session, addresses, secret, failure, sockets, lent: Mutex::default() })
    }

    /// Ends the session because of a peer.
    pub fn lose(&self, peer: usize, cause: impl std::fmt::Display) -> Error {
        let first = self.failure.check().err();
        let error = self.failure.raise(first.unwrap_or(network::unreachable(peer, &self.addresses[peer], cause)));
        self.cut();
        error
    }

    pub fn cut(&self) {
        let sockets = self.sockets.lock().take().unwrap_or_default();
        sockets.iter().filter_map(Weak::upgrade).for_each(|socket| _ = socket.shutdown(Shutdown::Both));
        self.lent.lock().clear();
    }

    /// Has a socket cut with the others.
    pub fn hold(&self, socket: TcpStream) -> Arc<TcpStream> {
        let socket = Arc::new(socket);
        match &mut *self.sockets.lock() {
            Some(sockets) => {
                sockets.retain(|socket| socket.strong_count() > 0);
                sockets.push(Arc::downgrade(&socket));
            }
            None => _ = socket.shutdown(Shutdown::Both),
        }
        socket
    }

    /// The same, for a socket that timely is to own.
    pub fn lend(&self, peer: usize, socket: TcpStream) -> Result<TcpStream> {
        let second = self.hold(socket.try_clone().map_err(|error| self.lose(peer, error))?);
        self.lent.lock().push(second);
        Ok(socket)
    }

    pub fn connect(&self, peer: usize, purpose: Purpose) -> Result<TcpStream> {
        self.failure.check()?;
        network::connect(&self.addresses[peer], &self.secret, purpose).map_err(|error| self.lose(peer, error))
    }

    /// Timely's sockets to the processes after `from`. Each process calls those, and is called by the others.
    pub fn call_later_peers(&self, from: usize) -> Result<Sockets> {
        let purpose = Purpose::Dataflow { session: self.session, from };
        let call = |peer| (peer > from).then(|| self.lend(peer, self.connect(peer, purpose)?)).transpose();
        (0..self.addresses.len()).map(call).collect()
    }

    /// Sends a pulse to a peer, and listens for its own, until the session ends.
    pub fn keep_pulse(self: &Arc<Self>, peer: usize, socket: TcpStream) -> Result<()> {
        socket.set_nonblocking(true).map_err(|error| self.lose(peer, error))?;
        let (links, socket) = (Arc::clone(self), self.hold(socket));
        let beat = move || {
            let mut silent = 0;
            while links.failure.check().is_ok() && silent < MOST_SILENT_BEATS {
                match (&*socket).write(&[0]).and_then(|_| (&*socket).read(&mut [0; 256])) {
                    Ok(0) => return links.lose(peer, "it closed the connection"),
                    Ok(_) => silent = 0,
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => silent += 1,
                    Err(error) => return links.lose(peer, error),
                }
                std::thread::sleep(BEAT);
            }
            links.lose(peer, format!("it has been silent for {LONGEST_SILENCE:?}"))
        };
        parallel::spawn("pulse", beat).map(drop)
    }
}
