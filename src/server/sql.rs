//! `POST /v1/sql`.

use axum::body::Body;
use axum::http::Version;
use axum::response::Response;
use serde::Deserialize;

use super::answer::{Format, respond};
use super::failure::Failure;
use super::incoming::Incoming;
use crate::access::Caller;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Request {
    sql: String,
    #[serde(default)]
    format: Format,
}

pub(super) async fn query(caller: Caller, version: Version, body: Body) -> Result<Response, Failure> {
    let Request { sql, format } = Incoming::new(body).json().await?;
    respond(&caller, version, format, move |engine, sink| format.write(engine.query(&sql)?, sink)).await
}
