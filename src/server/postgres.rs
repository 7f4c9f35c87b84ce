//! The Postgres wire protocol, for reading. `docs/postgres.md` says what clients may expect.

mod array;
mod catalog;
mod command;
mod connections;
mod copy;
mod encode;
mod fault;
mod numeric;
mod prepared;
mod request;
mod rows;
mod session;
mod settings;
mod startup;
mod transaction;
mod translate;
mod types;
mod values;
mod wire;

use std::sync::Arc;

use axum::serve::Listener;
use pgwire::messages::startup::{BackendKeyData, ParameterStatus, SecretKey};
use rustls::ServerConfig;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use crate::Result;
use crate::access::{Access, LONGEST_HANDSHAKE};
use connections::{Connections, MOST_CONNECTIONS};
use fault::{Fault, Outcome};
use session::Session;
use settings::Settings;
use wire::{Input, Output};

/// Sessions, and as many again that are starting or have come to cancel. Further ones wait in the kernel.
const MOST_SOCKETS: u32 = 2 * MOST_CONNECTIONS as u32;

struct Port<A> {
    /// Gives the way in, or else why there is none just now.
    access: A,
    tls: Option<TlsAcceptor>,
    connections: Connections,
    draining: CancellationToken,
}

/// Serves until `draining`, and then until the statements under way have ended.
pub(super) async fn serve(
    mut listener: TcpListener,
    tls: Option<Arc<ServerConfig>>,
    access: impl Fn() -> Result<Access> + Send + Sync + 'static,
    draining: CancellationToken,
) {
    let port =
        Arc::new(Port { access, tls: tls.map(TlsAcceptor::from), connections: Connections::default(), draining });
    let room = Arc::new(Semaphore::new(MOST_SOCKETS as usize));
    let mut accept = async || (Arc::clone(&room).acquire_owned().await, Listener::accept(&mut listener).await);
    while let Some((place, (socket, _))) = port.draining.run_until_cancelled(accept()).await {
        let port = Arc::clone(&port);
        tokio::spawn(async move {
            let _place = place;
            port.converse(socket).await;
        });
    }
    drop(listener);
    drop(room.acquire_many(MOST_SOCKETS).await);
}

impl<A: Fn() -> Result<Access>> Port<A> {
    async fn converse(&self, socket: TcpStream) {
        // This fails only on a connection that is gone already.
        socket.set_nodelay(true).ok();
        // A session may be idle for days, so only the kernel can tell that its client has vanished.
        socket2::SockRef::from(&socket).set_keepalive(true).ok();
        let deadline = Instant::now() + LONGEST_HANDSHAKE;
        let (socket, greeting) = match timeout_at(deadline, startup::greet(socket, self.tls.as_ref())).await {
            Ok(Ok(greeted)) => greeted,
            Ok(Err(fault)) => return tracing::debug!("a Postgres client did not start: {}", fault.message),
            Err(_) => return tracing::debug!("a Postgres client took too long to start"),
        };
        if let Some((process, secret)) = greeting.cancellation() {
            return self.connections.cancel(process, secret);
        }
        let (mut input, mut output) = wire::split(socket);
        if let Err(fault) = self.hold_session(greeting, deadline, &mut input, &mut output).await {
            output.end(fault).await;
        }
    }

    async fn hold_session(
        &self,
        greeting: startup::Greeting,
        deadline: Instant,
        input: &mut Input,
        output: &mut Output,
    ) -> Outcome {
        let access = (self.access)()?;
        let late = |_| Fault::new(fault::INVALID_AUTHORIZATION, "the password took too long to come");
        let (caller, asked) =
            timeout_at(deadline, greeting.authenticate(&access, input, output)).await.map_err(late)??;
        let place = self.connections.enter(caller.id())?;
        let settings = Settings::new(caller.engine().pipeline().timezone.name(), &asked)?;
        for (name, value) in settings.announced() {
            output.put(ParameterStatus::new(name.into(), value.into()))?;
        }
        output.put(BackendKeyData::new(place.process, SecretKey::I32(place.secret)))?;
        Session::new(caller, place.process, settings, output).run(input, &place.interrupt, &self.draining).await
    }
}
