//! `POST /v1/streams/NAME`.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::http::HeaderMap;
use axum::http::header::CONTENT_TYPE;

use super::Shared;
use super::failure::Failure;
use super::incoming::Incoming;
use crate::decode::{Format, Origin};
use crate::engine::{Once, Written};
use crate::{Error, Result};

const LONGEST_KEY: usize = 256;
const LONGEST_FILE_NAME: usize = 4096;

pub(super) async fn write(
    State(shared): State<Arc<Shared>>,
    stream: Result<Path<String>, PathRejection>,
    query: Result<Query<Vec<(String, String)>>, QueryRejection>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Written>, Failure> {
    let body = Incoming::new(body);
    let Path(stream) = stream?;
    shared.engine.pipeline().stream(&stream)?;
    let (origin, once) = describe(query?.0, &headers)?;
    let turns = if matches!(once, Once::Content) { &shared.files } else { &shared.writes };
    let turn = turns.take(body.length()).await?;
    body.feed(turn, move |reader| shared.engine.write(&stream, origin, once, reader)).await.map(Json)
}

/// What a request says of its body.
pub(super) fn describe(query: Vec<(String, String)>, headers: &HeaderMap) -> Result<(Origin, Once)> {
    let media_type = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let format = media_type.and_then(Format::of_media_type);
    let mut origin = Origin { name: "request".into(), format, partition: Vec::new() };
    let mut once = Once::No;
    for (name, value) in query {
        match (name.as_str(), value.split_once('=')) {
            ("file", _) if value.len() <= LONGEST_FILE_NAME => {
                origin.format = format.or_else(|| Format::of_name(&value));
                (origin.name, once) = (value, Once::Content);
            }
            ("partition", Some((column, value))) => origin.partition.push((column.into(), value.into())),
            _ => {
                return Err(Error::Input(format!(
                    "the parameter {name:?} is wrong; there are file=NAME, of at most {LONGEST_FILE_NAME} bytes, \
                     and partition=KEY%3DVALUE"
                )));
            }
        }
    }
    let Some(key) = headers.get("idempotency-key") else { return Ok((origin, once)) };
    if matches!(once, Once::Content) {
        return Err(Error::Input("a file is known by its content; leave out Idempotency-Key, or file=".into()));
    }
    match str::from_utf8(key.as_bytes()) {
        Ok(key) if (1..=LONGEST_KEY).contains(&key.len()) => Ok((origin, Once::Key(key.into()))),
        _ => Err(Error::Input(format!("an Idempotency-Key is text of 1 to {LONGEST_KEY} bytes"))),
    }
}
