//! Connections between the processes of a cluster. Each opens with a secret, so a stray one does no harm.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

pub type Secret = [u8; 32];

const GREETING_TIME: Duration = Duration::from_secs(5);
const CALLS: u64 = u64::MAX;

/// What a connection is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Timely's traffic with the process of this index.
    Dataflow(usize),
    Calls,
}

pub fn connect(address: SocketAddr, secret: &Secret, purpose: Purpose) -> io::Result<TcpStream> {
    let mut socket = TcpStream::connect_timeout(&address, GREETING_TIME)?;
    socket.set_nodelay(true)?;
    let purpose = if let Purpose::Dataflow(index) = purpose { index as u64 } else { CALLS };
    socket.write_all(&[&secret[..], &purpose.to_le_bytes()].concat())?;
    Ok(socket)
}

/// Reads the greeting of an accepted connection, and fails unless it has the secret.
pub fn admit(mut socket: &TcpStream, secret: &Secret) -> io::Result<Purpose> {
    let (mut proof, mut purpose) = (Secret::default(), [0; 8]);
    socket.set_read_timeout(Some(GREETING_TIME))?;
    socket.read_exact(&mut proof)?;
    socket.read_exact(&mut purpose)?;
    // Every byte is compared, so that the time taken tells nothing.
    if proof.iter().zip(secret).fold(0, |differences, (a, b)| differences | (a ^ b)) != 0 {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    socket.set_read_timeout(None)?;
    socket.set_nodelay(true)?;
    Ok(match u64::from_le_bytes(purpose) {
        CALLS => Purpose::Calls,
        index => Purpose::Dataflow(index as usize),
    })
}
