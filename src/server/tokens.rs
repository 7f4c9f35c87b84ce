//! `/v1/tokens` and `/v1/whoami`.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use serde::{Deserialize, Serialize};

use super::failure::Failure;
use super::incoming::Incoming;
use super::{Shared, blocking};
use crate::access::{Caller, Issued};
use crate::store::Token;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct TokenList<T> {
    pub tokens: Vec<T>,
}

#[derive(Serialize)]
pub(super) struct Identity {
    #[serde(flatten)]
    token: Token,
    /// The server has no tokens.
    open: bool,
}

pub(super) async fn who_am_i(caller: Caller) -> Json<Identity> {
    Json(Identity { token: caller.describe(), open: caller.id().is_empty() })
}

pub(super) async fn list(State(shared): State<Arc<Shared>>) -> Result<Json<TokenList<Token>>, Failure> {
    blocking(move || Ok(Json(TokenList { tokens: shared.access.tokens() }))).await
}

pub(super) async fn create(State(shared): State<Arc<Shared>>, body: Body) -> Result<Json<TokenList<Issued>>, Failure> {
    let TokenList { tokens } = Incoming::new(body).json().await?;
    blocking(move || Ok(Json(TokenList { tokens: shared.access.create(tokens)? }))).await
}

pub(super) async fn revoke(
    State(shared): State<Arc<Shared>>,
    name: Result<Path<String>, PathRejection>,
) -> Result<Json<Token>, Failure> {
    let Path(name) = name?;
    blocking(move || shared.access.revoke(&name)).await.map(Json)
}
