//! What clients are told while there is no engine to answer them: a 503 with the reason.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::http::header::{CONNECTION, RETRY_AFTER};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::failure::Failure;
use super::incoming::Incoming;
use super::{Server, connections};
use crate::{Error, Result};

const PUBLIC_REASON: &str = "the server is starting or recovering; try again shortly. Its log says more";

/// Dropping it leaves new connections to the server.
pub struct Absence {
    reason: Arc<Mutex<String>>,
    _over: DropGuard,
}

impl Absence {
    /// `is_public` says that clients may come from other machines.
    pub fn start(server: &Server, is_public: bool, runtime: &Handle, reason: &str) -> Result<Self> {
        let reason = Arc::new(Mutex::new(reason.to_owned()));
        // Nobody has shown a token, and the reason may name hosts and files.
        let told = if is_public { Arc::new(Mutex::new(PUBLIC_REASON.to_owned())) } else { Arc::clone(&reason) };
        let told_postgres = Arc::clone(&told);
        let answer = async move |body: Body| {
            drop(Incoming::new(body));
            ([(CONNECTION, "close"), (RETRY_AFTER, "1")], Failure::from(Error::Unavailable(told.lock().clone())))
        };
        let (_entered, over) = (runtime.enter(), CancellationToken::new());
        let routes = Router::new().fallback(answer);
        runtime.spawn(connections::serve(server.listener()?, server.transport.tls(), routes, over.clone()));
        runtime
            .spawn(server.serve_postgres(move || Err(Error::Unavailable(told_postgres.lock().clone())), over.clone())?);
        Ok(Self { reason, _over: over.drop_guard() })
    }

    /// Changes the reason, and says whether that is news.
    pub fn explain(&self, reason: String) -> bool {
        std::mem::replace(&mut *self.reason.lock(), reason.clone()) != reason
    }
}
