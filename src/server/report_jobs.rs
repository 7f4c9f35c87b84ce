//! `/v1/reports`: report jobs and their downloads.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::http::header::CONTENT_DISPOSITION;
use axum::http::{StatusCode, Version};
use axum::response::{IntoResponse, Response};
use chrono::{DateTime, NaiveDate, Utc};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::answer::{Format, respond_as};
use super::failure::{Failure, Problem};
use super::incoming::Incoming;
use super::jobs::Patience;
use super::{Shared, blocking};
use crate::Error;
use crate::access::Caller;
use crate::query::FileFormat;
use crate::store::{JobState, Period, Question, Reason, ReportJob, Run};

/// One of `sql`, `report` and `name`.
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Submission {
    pub sql: Option<String>,
    pub report: Option<Value>,
    pub name: Option<String>,
    pub from: Option<NaiveDate>,
    pub to: Option<NaiveDate>,
    pub keep_seconds: Option<u32>,
}

/// A report job as clients see it.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ReportView {
    pub id: String,
    pub state: JobState,
    pub token: String,
    pub sql: Option<String>,
    pub report: Option<Value>,
    pub name: Option<String>,
    pub from: Option<NaiveDate>,
    pub to: Option<NaiveDate>,
    pub reason: Option<Reason>,
    pub submitted: DateTime<Utc>,
    pub finished: Option<DateTime<Utc>>,
    pub expires: Option<DateTime<Utc>>,
    pub attempts: u32,
    pub epoch: Option<u64>,
    pub rows: Option<u64>,
    pub bytes: Option<u64>,
    pub delivered: Option<String>,
    pub error: Option<Problem>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ReportList {
    pub reports: Vec<ReportView>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Download {
    #[serde(default)]
    format: FileFormat,
}

impl From<Arc<ReportJob>> for ReportView {
    fn from(job: Arc<ReportJob>) -> Self {
        let (run, result) = (job.run(), job.result.as_ref());
        Self {
            id: job.id.clone(),
            state: job.state,
            token: job.token.clone(),
            sql: if let Question::Sql(sql) = &job.question { Some(sql.clone()) } else { None },
            report: if let Question::Report(request) = &job.question { Some(request.clone()) } else { None },
            name: run.map(|run| run.name.clone()),
            from: run.map(|run| run.period.from),
            to: run.map(|run| run.period.to),
            reason: run.map(|run| run.reason),
            submitted: job.submitted,
            finished: job.finished,
            expires: job.expires(),
            attempts: job.attempts,
            epoch: result.map(|result| result.epoch),
            rows: result.map(|result| result.rows),
            bytes: result.map(|_| job.bytes()),
            delivered: job.delivered.clone(),
            error: job.error.as_ref().map(Problem::from),
        }
    }
}

type Id = Result<Path<String>, PathRejection>;
type Shown = Result<Json<ReportView>, Failure>;

pub(super) async fn submit(
    State(shared): State<Arc<Shared>>,
    caller: Caller,
    body: Body,
) -> Result<(StatusCode, Json<ReportView>), Failure> {
    let Submission { sql, report, name, from, to, keep_seconds } = Incoming::new(body).json().await?;
    caller.count_request()?;
    let question = match (sql, report, name, from, to) {
        (Some(sql), None, None, None, None) => Question::Sql(sql),
        (None, Some(request), None, None, None) => Question::Report(request),
        (None, None, Some(name), Some(from), to) => {
            Question::Scheduled(Run { name, period: Period { from, to: to.unwrap_or(from) }, reason: Reason::Request })
        }
        _ => return Err(Error::Input("give `sql`, or `report`, or `name` with the days `from` and `to`".into()).into()),
    };
    let job = blocking(move || shared.reports.submit(&caller, question, keep_seconds)).await?;
    Ok((StatusCode::ACCEPTED, Json(job.into())))
}

pub(super) async fn list(State(shared): State<Arc<Shared>>, caller: Caller) -> Result<Json<ReportList>, Failure> {
    caller.count_request()?;
    Ok(Json(ReportList { reports: shared.reports.list(&caller).into_iter().map(ReportView::from).collect() }))
}

pub(super) async fn show(
    State(shared): State<Arc<Shared>>,
    caller: Caller,
    id: Id,
    patience: Result<Query<Patience>, QueryRejection>,
) -> Shown {
    let (Path(id), patience) = (id?, patience?.time());
    caller.count_request()?;
    let ended = tokio::time::timeout(patience, shared.reports.ended(&caller, &id));
    shared.draining.run_until_cancelled(ended).await;
    caller.check()?;
    Ok(Json(shared.reports.get(&caller, &id)?.into()))
}

pub(super) async fn cancel(State(shared): State<Arc<Shared>>, caller: Caller, id: Id) -> Shown {
    let Path(id) = id?;
    caller.count_request()?;
    Ok(Json(blocking(move || shared.reports.cancel(&caller, &id)).await?.into()))
}

pub(super) async fn delete(State(shared): State<Arc<Shared>>, caller: Caller, id: Id) -> Shown {
    let Path(id) = id?;
    caller.count_request()?;
    Ok(Json(blocking(move || shared.reports.delete(&caller, &id)).await?.into()))
}

pub(super) async fn download(
    State(shared): State<Arc<Shared>>,
    caller: Caller,
    version: Version,
    id: Id,
    download: Result<Query<Download>, QueryRejection>,
) -> Result<Response, Failure> {
    let (job, format) = (shared.reports.get(&caller, &id?.0)?, download?.format);
    // A download may take longer, and have more rows, than the token's queries may.
    let admitted = caller.admit_subscription()?;
    let turns = if caller.tenant().is_some() { &shared.tenant_downloads } else { &shared.downloads };
    let turn = turns.take(None).await?;
    let name = [(CONTENT_DISPOSITION, format!("attachment; filename=\"report-{}.{}\"", job.id, format.extension()))];
    let media = if format == FileFormat::Csv { Format::Csv } else { Format::Parquet };
    let response = respond_as(&caller, admitted, version, media, move |_, sink| {
        let _turn = turn;
        sink.epoch = job.result.as_ref().map_or(0, |result| result.epoch);
        shared.reports.write(&job, format, sink)
    });
    Ok((name, response.await?).into_response())
}
