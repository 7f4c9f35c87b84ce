//! `POST /v1/report` and `GET /v1/models`.

use axum::Json;
use axum::body::Body;
use axum::http::Version;
use axum::response::Response;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::answer::{Format, respond};
use super::failure::Failure;
use super::incoming::{Incoming, not_this_json};
use crate::access::Caller;
use crate::query::ReportRequest;
use crate::{Error, Result};

pub(super) async fn report(caller: Caller, version: Version, body: Body) -> Result<Response, Failure> {
    let (request, format) = read(Incoming::new(body).json().await?)?;
    respond(&caller, version, format, move |engine, sink| {
        format.write_download(engine.report(&request)?.into_answer()?, sink)
    })
    .await
}

fn read(mut members: Map<String, Value>) -> Result<(ReportRequest, Format)> {
    let format = members.remove("format").map_or(Ok(Format::Json), Format::deserialize).map_err(not_this_json)?;
    let request = ReportRequest::from_json(members)?;
    if !matches!(format, Format::Json) && (request.totals || request.page_size.is_some()) {
        return Err(Error::Input("only JSON has room for `totals` and pages: leave them out of a download".into()));
    }
    Ok((request, format))
}

pub(super) async fn models(caller: Caller) -> Result<Json<Value>, Failure> {
    caller.count_request()?;
    let models = caller.engine().models()?;
    Ok(Json(json!({ "models": models.iter().map(|model| model.describe()).collect::<Value>() })))
}
