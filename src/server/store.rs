//! Requests that act on the store as a whole.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde_json::{Value, json};

use super::failure::Failure;
use super::{Shared, blocking};
use crate::engine::Verified;

pub(super) async fn verify(State(shared): State<Arc<Shared>>) -> Result<Json<Verified>, Failure> {
    blocking(move || shared.engine.verify()).await.map(Json)
}

/// A replica answers, and then starts again as the leader.
pub(super) async fn promote(State(shared): State<Arc<Shared>>) -> Result<Json<Value>, Failure> {
    let (epoch, role) = (shared.engine.epoch(), if shared.engine.is_replica() { "promoting" } else { "leader" });
    blocking(move || shared.engine.promote()).await?;
    Ok(Json(json!({ "role": role, "epoch": epoch })))
}

pub(super) async fn checkpoint(State(shared): State<Arc<Shared>>) -> Result<Json<Value>, Failure> {
    let epoch = blocking(move || shared.engine.checkpoint()).await?;
    Ok(Json(json!({ "epoch": epoch })))
}

pub(super) async fn purge(State(shared): State<Arc<Shared>>) -> Result<Json<Value>, Failure> {
    let days = blocking(move || shared.engine.purge()).await?;
    Ok(Json(json!({ "days": days })))
}
