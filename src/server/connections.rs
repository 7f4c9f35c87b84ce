//! Accepting connections: TLS, and bounds on how many there are and how long a silent one lasts.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use axum::extract::ConnectInfo;
use axum::serve::Listener;
use hyper::server::conn::http1::Builder;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use hyper_util::service::TowerToHyperService;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustls::ServerConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use crate::access::LONGEST_HANDSHAKE;

/// For the head of a connection's first request.
const LONGEST_FIRST_HEAD: Duration = Duration::from_secs(10);
/// From the end of one request to the end of the next one's head.
const LONGEST_IDLE: Duration = Duration::from_secs(600);
const MOST_CONNECTIONS: u64 = 16_384;

/// Serves until `draining`, and then until the requests under way have ended.
pub(super) async fn serve(
    mut listener: TcpListener,
    tls: Option<Arc<ServerConfig>>,
    routes: Router,
    draining: CancellationToken,
) {
    let most = getrlimit(Resource::Nofile).maximum;
    // If it cannot be raised, the limit as it stands will do.
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).ok();
    // The store needs descriptors too. Further connections wait in the kernel.
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let room = Arc::new(Semaphore::new((descriptors / 2).min(MOST_CONNECTIONS) as usize));
    let (tls, open) = (tls.map(TlsAcceptor::from), GracefulShutdown::new());
    let mut accept = async || (Arc::clone(&room).acquire_owned().await, Listener::accept(&mut listener).await);
    while let Some((place, (socket, peer))) = draining.run_until_cancelled(accept()).await {
        // This fails only on a connection that is gone already.
        socket.set_nodelay(true).ok();
        let (tls, routes, watcher) = (tls.clone(), routes.clone(), open.watcher());
        tokio::spawn(async move {
            let _place = place;
            let Some(tls) = tls else { return converse(socket, peer, routes, watcher).await };
            match tokio::time::timeout(LONGEST_HANDSHAKE, tls.accept(socket)).await {
                Ok(Ok(socket)) => converse(socket, peer, routes, watcher).await,
                Ok(Err(error)) => tracing::debug!("the TLS handshake with {peer} failed: {error}"),
                Err(_) => tracing::debug!("the TLS handshake with {peer} took too long"),
            }
        });
    }
    drop(listener);
    open.shutdown().await;
}

async fn converse(
    socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    peer: SocketAddr,
    routes: Router,
    watcher: Watcher,
) {
    let has_asked = Arc::new(AtomicBool::new(false));
    let (asked, routes) = (Arc::clone(&has_asked), TowerToHyperService::new(routes));
    let service = hyper::service::service_fn(move |mut request: hyper::Request<_>| {
        asked.store(true, Relaxed);
        request.extensions_mut().insert(ConnectInfo(peer));
        hyper::service::Service::call(&routes, request)
    });
    let mut builder = Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(LONGEST_IDLE);
    let mut connection = std::pin::pin!(watcher.watch(builder.serve_connection(TokioIo::new(socket), service)));
    // A connection's errors are its client's to see.
    if tokio::time::timeout(LONGEST_FIRST_HEAD, &mut connection).await.is_err() && has_asked.load(Relaxed) {
        connection.await.ok();
    }
}
