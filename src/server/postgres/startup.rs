//! From a new connection to a known caller: TLS, the startup packet and the password.

use bytes::{Buf, Bytes};
use pgwire::messages::startup::{Authentication, GssEncRequest, NegotiateProtocolVersion, SslRequest};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use super::fault::{FEATURE_NOT_SUPPORTED, Fault, INVALID_AUTHORIZATION, Outcome, PROTOCOL_VIOLATION};
use super::request::{Fields, Request};
use super::wire::{Input, Output, Socket};
use crate::access::{Access, Caller, Need};

const LONGEST_PACKET: usize = 10_000;
const CANCEL_CODE: i32 = 80_877_102;
const PROTOCOL_3_0: i32 = 3 << 16;

/// The first packet that is not about encryption.
pub struct Greeting {
    code: i32,
    body: Bytes,
    /// The server has TLS, and the client did not use it.
    is_exposed: bool,
}

/// Nothing is read ahead here, so no byte that came in the clear can pass for one that came under TLS.
pub async fn greet(socket: TcpStream, mut tls: Option<&TlsAcceptor>) -> Outcome<(Box<dyn Socket>, Greeting)> {
    let mut socket: Box<dyn Socket> = Box::new(socket);
    loop {
        let length = socket.read_u32().await? as usize;
        if !(8..=LONGEST_PACKET).contains(&length) {
            return Err(Fault::new(PROTOCOL_VIOLATION, "this is not the Postgres protocol"));
        }
        let (code, mut body) = (socket.read_i32().await?, vec![0; length - 8]);
        socket.read_exact(&mut body).await?;
        match (code, tls) {
            (SslRequest::BODY_MAGIC_NUMBER, Some(acceptor)) => {
                socket.write_all(b"S").await?;
                (socket, tls) = (Box::new(acceptor.accept(socket).await?), None);
            }
            (SslRequest::BODY_MAGIC_NUMBER | GssEncRequest::BODY_MAGIC_NUMBER, _) => socket.write_all(b"N").await?,
            _ => return Ok((socket, Greeting { code, body: body.into(), is_exposed: tls.is_some() })),
        }
    }
}

impl Greeting {
    /// The process and secret of the session to interrupt, if that is what the client came for.
    pub fn cancellation(&self) -> Option<(i32, i32)> {
        let mut body = (self.code == CANCEL_CODE).then_some(&self.body[..])?;
        Some((body.try_get_i32().ok()?, body.try_get_i32().ok()?))
    }

    /// Gives the caller, and the settings that it asked for.
    pub async fn authenticate(
        self,
        access: &Access,
        input: &mut Input,
        output: &mut Output,
    ) -> Outcome<(Caller, Vec<(String, String)>)> {
        if self.code >> 16 != 3 {
            return Err(Fault::new(FEATURE_NOT_SUPPORTED, "only version 3 of the protocol is spoken here"));
        }
        if self.is_exposed {
            return Err(Fault::new(INVALID_AUTHORIZATION, "this server needs TLS: connect with sslmode=verify-full"));
        }
        let (mut fields, mut settings, mut extensions) = (Fields(self.body), Vec::new(), Vec::new());
        while let Some(name) = Some(fields.text()?).filter(|name| !name.is_empty()) {
            let value = fields.text()?;
            if name.starts_with("_pq_.") { extensions.push(name) } else { settings.push((name, value)) }
        }
        if self.code != PROTOCOL_3_0 || !extensions.is_empty() {
            output.put(NegotiateProtocolVersion::new(PROTOCOL_3_0, extensions))?;
        }
        let mut secret = None;
        if !access.is_open() {
            output.put(Authentication::CleartextPassword)?;
            output.flush().await?;
            secret = match input.message(LONGEST_PACKET).await? {
                (Request::PASSWORD, body) => Some(Fields(body).text()?),
                _ => return Err(Fault::new(PROTOCOL_VIOLATION, "a token was expected, as the password")),
            };
        }
        let caller = access.caller(secret.as_deref())?;
        caller.require(Need::Read)?;
        output.put(Authentication::Ok)?;
        Ok((caller, settings))
    }
}
