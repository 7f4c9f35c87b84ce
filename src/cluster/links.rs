//! One process's connections to the others, for one session. When any fails or falls silent all are cut, so that
//! nothing waits for ever and every peer learns of it.

use std::io::{self, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::Failure;
use super::network::{self, Purpose, Secret};
use super::wire::{Cutter, Wire};
use crate::{Error, Result, parallel};

const BEAT: Duration = Duration::from_millis(200);
/// Beats are counted, not seconds, so that a process which was itself paused blames no one.
const MOST_SILENT_BEATS: u32 = 20;
pub const LONGEST_SILENCE: Duration = BEAT.saturating_mul(MOST_SILENT_BEATS);

/// One socket for each process but this one.
pub type Sockets = Vec<Option<Wire>>;

pub struct Links {
    pub session: u64,
    /// Of every process.
    pub addresses: Vec<String>,
    secret: Secret,
    failure: Arc<Failure>,
    /// `None` once they are cut.
    cutters: Mutex<Option<Vec<Cutter>>>,
}

impl Links {
    pub fn new(session: u64, addresses: Vec<String>, secret: Secret, failure: Arc<Failure>) -> Arc<Self> {
        Arc::new(Self { session, addresses, secret, failure, cutters: Mutex::new(Some(Vec::new())) })
    }

    /// Ends the session because of a peer.
    pub fn lose(&self, peer: usize, cause: impl std::fmt::Display) -> Error {
        let first = self.failure.check().err();
        let error = self.failure.raise(first.unwrap_or(network::unreachable(peer, &self.addresses[peer], cause)));
        self.cut();
        error
    }

    pub fn cut(&self) {
        self.cutters.lock().take().iter().flatten().for_each(Cutter::cut);
    }

    /// Has a wire cut with the others.
    pub fn hold(&self, wire: Wire) -> Wire {
        match &mut *self.cutters.lock() {
            Some(cutters) => {
                cutters.retain(Cutter::is_needed);
                cutters.push(wire.cutter());
            }
            None => wire.cutter().cut(),
        }
        wire
    }

    pub fn connect(&self, peer: usize, purpose: Purpose) -> Result<Wire> {
        self.failure.check()?;
        let wire = network::connect(&self.addresses[peer], &self.secret, purpose);
        wire.map(|wire| self.hold(wire)).map_err(|error| self.lose(peer, error))
    }

    /// Timely's sockets to the processes after `from`. Each process calls those, and is called by the others.
    pub fn call_later_peers(&self, from: usize) -> Result<Sockets> {
        let purpose = Purpose::Dataflow { session: self.session, from };
        let call = |peer| (peer > from).then(|| self.connect(peer, purpose)).transpose();
        (0..self.addresses.len()).map(call).collect()
    }

    /// Sends a pulse to a peer, and listens for its own, until the session ends.
    pub fn keep_pulse(self: &Arc<Self>, peer: usize, mut wire: Wire) -> Result<()> {
        wire.socket().set_nonblocking(true).map_err(|error| self.lose(peer, error))?;
        let links = Arc::clone(self);
        let beat = move || {
            let mut silent = 0;
            while links.failure.check().is_ok() && silent < MOST_SILENT_BEATS {
                match wire.write(&[0]).and_then(|_| wire.read(&mut [0; 256])) {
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
