//! `POST /v1/pipeline`.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use serde::{Deserialize, Serialize};

use super::failure::Failure;
use super::incoming::Incoming;
use super::{Shared, blocking};
use crate::engine::Plan;
use crate::pipeline::Pipeline;

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ApplyRequest {
    pub dry_run: bool,
    pub force: bool,
}

/// A change that has begun goes on if the client leaves.
pub(super) async fn apply(
    State(shared): State<Arc<Shared>>,
    asked: Result<Query<ApplyRequest>, QueryRejection>,
    body: Body,
) -> Result<Json<Plan>, Failure> {
    let body = Incoming::new(body);
    let Query(ApplyRequest { dry_run, force }) = asked?;
    let turn = shared.writes.take(body.length()).await?;
    let pipeline = body.feed(turn, |reader| Pipeline::read_from(reader, "pipeline")).await?;
    let change = move || {
        let _held = shared.access.keep_an_admin(&pipeline)?;
        if dry_run { shared.engine.plan(pipeline) } else { shared.engine.apply(pipeline, force) }
    };
    blocking(change).await.map(Json)
}
