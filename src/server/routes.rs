//! Every path of the API, and its handler.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::{Method, StatusCode, Uri};
use axum::routing::{delete, get, post};
use axum::{Json, Router, middleware};
use serde_json::{Value, json};

use super::failure::Failure;
use super::incoming::Incoming;
use super::{
    Shared, apply, dimensions, explorer, feeds, guard, jobs, metrics, openapi, pipeline, report, report_jobs, sources,
    sql, status, store, streams, tokens,
};
use crate::Error;

pub(super) fn all(shared: Shared) -> Router {
    let shared = Arc::new(shared);
    Router::new()
        .route("/", get(explorer::page))
        .route("/ui/{*file}", get(explorer::file))
        .route("/health", get(health))
        .route("/metrics", get(metrics::scrape))
        .route("/v1/status", get(status::show))
        .route("/v1/whoami", get(tokens::who_am_i))
        .route("/v1/tokens", get(tokens::list).post(tokens::create))
        .route("/v1/tokens/{name}", delete(tokens::revoke))
        .route("/v1/pipeline", get(pipeline::describe).post(apply::apply))
        .route("/v1/streams/{name}", post(streams::write))
        .route("/v1/streams/{name}/resume", post(sources::resume))
        .route("/v1/streams/{name}/shipments", get(sources::shipped).post(sources::ship))
        .route("/v1/streams/{name}/rejected/replay", post(sources::replay_rejected))
        .route("/v1/dimensions/{name}", post(dimensions::edit).put(dimensions::edit))
        .route("/v1/dimensions/{name}/delete", post(dimensions::edit))
        .route("/v1/dimensions/{name}/refresh", post(dimensions::refresh))
        .route("/v1/sql", post(sql::query))
        .route("/v1/report", post(report::report))
        .route("/v1/openapi.json", get(openapi::document))
        .route("/v1/models", get(report::models))
        .route("/v1/reports", get(report_jobs::list).post(report_jobs::submit))
        .route("/v1/reports/{id}", get(report_jobs::show).delete(report_jobs::delete))
        .route("/v1/reports/{id}/cancel", post(report_jobs::cancel))
        .route("/v1/reports/{id}/result", get(report_jobs::download))
        .route("/v1/sessions/{name}", get(feeds::look_up))
        .route("/v1/feeds", get(feeds::list))
        .route("/v1/feeds/{name}", get(feeds::subscribe))
        .route("/v1/routes/{name}/replay", post(feeds::replay))
        .route("/v1/checkpoint", post(store::checkpoint))
        .route("/v1/purge", post(store::purge))
        .route("/v1/deliveries", get(jobs::deliveries))
        .route("/v1/verify", post(store::verify))
        .route("/v1/promote", post(store::promote))
        .route("/v1/uploads", post(jobs::upload))
        .route("/v1/corrections", post(jobs::correct))
        .route("/v1/corrections/{id}/undo", post(jobs::undo))
        .route("/v1/jobs", get(jobs::list))
        .route("/v1/jobs/{id}", get(jobs::show))
        .route("/v1/jobs/{id}/cancel", post(jobs::cancel))
        .fallback(no_such_path)
        .method_not_allowed_fallback(wrong_method)
        .layer(middleware::from_fn_with_state(shared.access.clone(), guard::guard))
        .with_state(shared)
}

async fn health(State(shared): State<Arc<Shared>>) -> Json<Value> {
    let mut health = json!({ "epoch": shared.engine.epoch() });
    if let Some(behind) = shared.engine.behind() {
        health["replica"] = json!({ "seconds_behind": behind.as_secs_f64() });
    }
    Json(health)
}

async fn no_such_path(uri: Uri, body: Body) -> Failure {
    drop(Incoming::new(body));
    Error::NotFound(format!("there is nothing at {}; the API is under /v1, as in POST /v1/sql", uri.path())).into()
}

async fn wrong_method(method: Method, uri: Uri, body: Body) -> Failure {
    drop(Incoming::new(body));
    let message = format!("{} does not take {method}; the Allow header says what it takes", uri.path());
    Failure::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", message)
}
