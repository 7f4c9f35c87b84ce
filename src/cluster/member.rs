//! The leader's side of the other processes: how it finds or starts them, and calls them.
//!
//! A local member is `trueup member`. It prints the address that it listens on, reads the secret from standard
//! input, and lives until that input closes, so it cannot outlive the leader.

use std::io;
use std::process::{Child, Stdio};
use std::sync::Arc;

use parking_lot::Mutex;

use super::Failure;
use super::links::{LONGEST_SILENCE, Links, Sockets};
use super::network::{Hosts, Purpose, Secret};
use super::protocol::{self, Part, Reply, Request, Setup};
use super::wire::Wire;
use crate::{Error, Result};

pub struct Member {
    pub index: usize,
    links: Arc<Links>,
    idle: Mutex<Vec<Wire>>,
}

/// A request whose reply has yet to be read.
pub struct Call<'a>(&'a Member, pub Wire);

/// A member that this process started. Dropping it ends it; it holds nothing that cannot be made again.
pub struct Local(Child);

impl Local {
    fn start(secret: &Secret) -> io::Result<(Self, String)> {
        let mut command = std::process::Command::new(std::env::current_exe()?);
        let mut local = Self(command.arg("member").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?);
        let (stdin, stdout) = local.0.stdin.as_mut().zip(local.0.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        protocol::send(stdin, secret)?;
        Ok((local, protocol::receive(stdout)?))
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// A session that every member has joined.
pub struct Formed {
    pub links: Arc<Links>,
    pub members: Vec<Member>,
    pub locals: Vec<Local>,
    pub sockets: Sockets,
}

/// Starts a session on `hosts`, or else on new processes of this machine.
pub fn form(setup: &Setup, hosts: Option<&Hosts>, failure: &Arc<Failure>) -> Result<Formed> {
    let here = || Hosts { addresses: vec!["this machine".to_owned()], secret: Secret::random() };
    let (Hosts { mut addresses, secret }, mut locals) = (hosts.cloned().unwrap_or_else(here), Vec::new());
    for index in addresses.len()..setup.processes {
        let cannot = |error| Error::Unavailable(format!("cannot start process {index} of the cluster: {error}"));
        let (local, address) = Local::start(&secret).map_err(cannot)?;
        locals.push(local);
        addresses.push(address);
    }
    let links = Links::new(rand::random(), addresses, secret, Arc::clone(failure));
    let invite = |index| -> Result<(usize, Wire)> {
        let part = Part { session: links.session, setup: setup.clone(), index, addresses: links.addresses.clone() };
        let socket = links.connect(index, Purpose::Session)?;
        let asked =
            socket.socket().set_read_timeout(Some(LONGEST_SILENCE)).and_then(|()| protocol::send(&socket, &part));
        let answer: Result<()> = asked.and_then(|()| protocol::receive(&socket)).map_err(|e| links.lose(index, e))?;
        answer.map(|()| (index, socket))
    };
    // The first pulse tells a member that all the others know the session.
    let invited = (1..setup.processes).map(invite).collect::<Result<Vec<_>>>()?;
    let pulsing = invited.into_iter().try_for_each(|(index, socket)| links.keep_pulse(index, socket));
    let sockets = pulsing.and_then(|()| links.call_later_peers(0)).inspect_err(|_| links.cut())?;
    let member = |index| Member { index, links: Arc::clone(&links), idle: Mutex::default() };
    Ok(Formed { members: (1..setup.processes).map(member).collect(), links, locals, sockets })
}

impl Member {
    pub fn send(&self, request: &Request) -> Result<Call<'_>> {
        let (idle, purpose) = (self.idle.lock().pop(), Purpose::Calls { session: self.links.session });
        let socket = idle.map_or_else(|| self.links.connect(self.index, purpose), Ok)?;
        protocol::send(&socket, request).map_err(|error| self.lost(error))?;
        Ok(Call(self, socket))
    }

    pub fn lost(&self, error: io::Error) -> Error {
        self.links.lose(self.index, error)
    }
}

impl Call<'_> {
    pub fn reply(self) -> Result<Reply> {
        let Self(member, socket) = self;
        let reply: Result<Reply> = protocol::receive(&socket).map_err(|error| member.lost(error))?;
        member.idle.lock().push(socket);
        reply
    }
}
