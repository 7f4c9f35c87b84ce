//! The HTTP API. Handlers only move bytes and wait; the engine's work runs on threads that may block.

mod absence;
mod answer;
mod apply;
mod connections;
mod dimensions;
mod explorer;
mod failure;
mod feeds;
mod guard;
mod incoming;
mod jobs;
mod metrics;
mod openapi;
mod pipeline;
mod postgres;
mod report;
mod report_jobs;
mod roles;
mod routes;
mod sources;
mod sql;
mod status;
mod store;
mod streams;
mod tokens;
mod turns;

use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use futures::future::{OptionFuture, join};
use tokio_util::sync::CancellationToken;

use crate::access::{Access, Transport};
use crate::corrections::Corrections;
use crate::engine::Engine;
use crate::reports::Reports;
use crate::sources::Sources;
use crate::{Error, Result};
pub(crate) use absence::Absence;
pub(crate) use answer::EPOCH_HEADER;
pub(crate) use apply::ApplyRequest;
pub(crate) use dimensions::{FileHeading, SEVERAL_FILES};
use failure::Failure;
pub(crate) use failure::Problem;
pub(crate) use guard::is_loopback;
pub(crate) use jobs::{JobList, JobView};
pub(crate) use pipeline::{PipelineView, TableView, is_day_or_time};
pub(crate) use report_jobs::{ReportList, ReportView, Submission};
pub(crate) use sources::{ReplayRequest, ResumeRequest, Resumed};
pub(crate) use status::StatusView;
pub(crate) use tokens::TokenList;
use turns::Turns;

/// A bound port. Connections wait on it until [`Self::serve`] is called.
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    transport: Transport,
    /// The port of the Postgres protocol.
    postgres: Option<Box<Self>>,
}

struct Shared {
    /// It sees every tenant's rows. What a tenant may ask for goes through its caller's engine.
    engine: Engine,
    access: Access,
    corrections: Arc<Corrections>,
    sources: Arc<Sources>,
    reports: Arc<Reports>,
    draining: CancellationToken,
    writes: Turns,
    /// Apart from `writes`, so that live rows never wait behind a load.
    files: Turns,
    subscribers: Turns,
    /// Apart from `subscribers`, so that tenants never keep the operator's out.
    tenant_subscribers: Turns,
    downloads: Turns,
    tenant_downloads: Turns,
}

impl Server {
    pub(crate) fn bind(address: &str, transport: Transport) -> Result<Self> {
        let wrong = |error| Error::Input(format!("{address:?} is not an address like 127.0.0.1:7474: {error}"));
        let mut resolved: Vec<SocketAddr> = address.to_socket_addrs().map_err(wrong)?.collect();
        resolved.iter().try_for_each(|address| transport.allow(address))?;
        // Clients try 127.0.0.1 by default.
        resolved.sort_by_key(SocketAddr::is_ipv6);
        let bind = || {
            let listener = TcpListener::bind(resolved.as_slice())?;
            listener.set_nonblocking(true)?;
            Ok(Self { address: listener.local_addr()?, listener, transport, postgres: None })
        };
        bind().map_err(|error: std::io::Error| {
            Error::Refused(format!("cannot listen on {address}: {error}; stop what uses it, or give another address"))
        })
    }

    pub fn with_postgres(self, address: Option<&str>) -> Result<Self> {
        let postgres = address.map(|address| Self::bind(address, self.transport.clone()).map(Box::new)).transpose()?;
        Ok(Self { postgres, ..self })
    }

    pub fn postgres(&self) -> Option<&Self> {
        self.postgres.as_deref()
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn url(&self) -> String {
        format!("{}://{}", if self.transport.tls().is_some() { "https" } else { "http" }, self.address)
    }

    /// Whether other machines can reach it.
    pub fn is_public(&self) -> bool {
        !self.address.ip().is_loopback() || self.postgres().is_some_and(Self::is_public)
    }

    /// A server like this one, on free ports of loopback.
    pub fn beside(&self) -> Result<Self> {
        const FREE: &str = "127.0.0.1:0";
        Self::bind(FREE, self.transport.clone())?.with_postgres(self.postgres().map(|_| FREE))
    }

    /// Its port, for the runtime that the caller is in.
    pub fn listener(&self) -> Result<tokio::net::TcpListener> {
        let listener = self.listener.try_clone().and_then(tokio::net::TcpListener::from_std);
        listener.map_err(|error| Error::Internal(format!("cannot accept connections: {error}")))
    }

    /// Serves the port of the Postgres protocol, if there is one.
    fn serve_postgres<A: Fn() -> Result<Access> + Send + Sync + 'static>(
        &self,
        access: A,
        draining: CancellationToken,
    ) -> Result<OptionFuture<impl Future<Output = ()> + use<A>>> {
        let listener = self.postgres().map(Self::listener).transpose()?;
        Ok(listener.map(|listener| postgres::serve(listener, self.transport.tls(), access, draining)).into())
    }

    /// Serves until `stop` is ready, and then gives the requests under way as long as it says. Those that take
    /// longer end when the runtime does.
    pub(crate) async fn serve(
        self,
        access: Access,
        corrections: Arc<Corrections>,
        sources: Arc<Sources>,
        stop: impl Future<Output = Duration>,
    ) -> Result<()> {
        let (engine, draining) = (access.engine().clone(), CancellationToken::new());
        let gate = access.clone();
        let postgres = self.serve_postgres(move || Ok(gate.clone()), draining.clone())?;
        // From a GiB of memory up, more room would only queue further in.
        let room = (engine.memory() >> 20).min(1024);
        let (listener, reports) = (self.listener()?, Reports::start(access.clone())?);
        let shared = Shared {
            engine,
            access,
            corrections,
            sources,
            reports: Arc::clone(&reports),
            draining: draining.clone(),
            writes: Turns::new("writes", room / 8, 32),
            files: Turns::new("files", room / 16, 8),
            tenant_subscribers: Turns::new("subscribers", 256, 1),
            subscribers: Turns::new("subscribers", 64, 1),
            downloads: Turns::new("downloads", room / 128, 1),
            tenant_downloads: Turns::new("downloads", room / 64, 1),
        };
        let serving = connections::serve(listener, self.transport.tls(), routes::all(shared), draining.clone());
        // The port must close when the draining starts.
        drop(self);
        let deadline = async {
            let patience = stop.await;
            draining.cancel();
            tokio::time::sleep(patience).await;
            tracing::warn!("cutting off the requests that did not finish in {patience:?}");
        };
        tokio::select! {
            _ = join(serving, postgres) => {}
            () = deadline => {}
        }
        tokio::task::spawn_blocking(move || reports.stop()).await.map_err(|error| Error::Internal(error.to_string()))
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T, Failure> {
    Ok(tokio::task::spawn_blocking(work).await.map_err(|error| Error::Internal(error.to_string()))??)
}
