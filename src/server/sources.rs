//! Resuming sources, shipments from `trueup send`, and replaying rejected rows.

use std::io::Read;
use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use serde::{Deserialize, Serialize};

use super::failure::Failure;
use super::incoming::Incoming;
use super::{Shared, blocking};
use crate::Error;
use crate::engine::{Readmitted, Written};
use crate::sources::{self, LARGEST_SHIPMENT, Resume, Standing};

type Stream = Result<Path<String>, PathRejection>;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ResumeRequest {
    pub from: Resume,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Resumed {
    /// A sentence for each partition that moved.
    pub moves: Vec<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ReplayRequest {
    pub header: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Sender {
    sender: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Question {
    sender: String,
    opening: Option<u32>,
}

pub(super) async fn resume(
    State(shared): State<Arc<Shared>>,
    stream: Stream,
    body: Body,
) -> Result<Json<Resumed>, Failure> {
    let (ResumeRequest { from }, Path(stream)) = (Incoming::new(body).json().await?, stream?);
    shared.engine.pipeline().stream(&stream)?;
    Ok(Json(Resumed { moves: blocking(move || shared.sources.resume(&stream, from)).await? }))
}

pub(super) async fn replay_rejected(
    State(shared): State<Arc<Shared>>,
    stream: Stream,
    body: Body,
) -> Result<Json<Readmitted>, Failure> {
    let (ReplayRequest { header }, Path(stream)) = (Incoming::new(body).json().await?, stream?);
    let turn = shared.files.take(None).await?;
    let replay = move || (sources::replay_rejected(&shared.engine, &stream, header.as_deref()), turn).0;
    blocking(replay).await.map(Json)
}

pub(super) async fn shipped(
    State(shared): State<Arc<Shared>>,
    stream: Stream,
    question: Result<Query<Question>, QueryRejection>,
) -> Result<Json<Standing>, Failure> {
    let (Path(stream), Query(Question { sender, opening })) = (stream?, question?);
    blocking(move || sources::shipped(&shared.engine, &stream, &sender, opening)).await.map(Json)
}

pub(super) async fn ship(
    State(shared): State<Arc<Shared>>,
    stream: Stream,
    sender: Result<Query<Sender>, QueryRejection>,
    body: Body,
) -> Result<Json<Written>, Failure> {
    let body = Incoming::new(body);
    let (Path(stream), Query(Sender { sender })) = (stream?, sender?);
    let turn = shared.writes.take(body.length()).await?;
    let received = body.feed(turn, move |reader| {
        let mut bytes = Vec::new();
        let read = reader.take(LARGEST_SHIPMENT as u64 + 1).read_to_end(&mut bytes);
        read.map_err(|error| Error::Input(format!("cannot read the shipment: {error}")))?;
        sources::receive(&shared.engine, &stream, &sender, &bytes)
    });
    received.await.map(Json)
}
