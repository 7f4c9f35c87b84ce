//! Uploads, corrections and their jobs.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{ConnectInfo, Path, Query, State};
use axum::http::StatusCode;
use chrono::{DateTime, NaiveDate, Utc};
use serde::{Deserialize, Serialize};

use super::failure::{Failure, Problem};
use super::incoming::Incoming;
use super::{Shared, blocking};
use crate::corrections::{Correction, Deliveries, Upload};
use crate::store::{Change, Job, JobKind, JobState};

const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// Characters of the name that a client gives itself.
const LONGEST_NAME: usize = 100;

/// A job as clients see it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct JobView {
    pub id: String,
    pub kind: JobKind,
    pub state: JobState,
    pub who: String,
    pub source: String,
    pub first_day: NaiveDate,
    pub last_day: NaiveDate,
    pub submitted: DateTime<Utc>,
    pub finished: Option<DateTime<Utc>>,
    pub attempts: u32,
    pub days_done: usize,
    pub rows_read: u64,
    pub rows_trimmed: u64,
    pub same_as: Option<String>,
    pub error: Option<Problem>,
    pub changes: Vec<Change>,
}

impl From<Job> for JobView {
    fn from(job: Job) -> Self {
        Self {
            days_done: job.days_done().len(),
            error: job.error.as_ref().map(Problem::from),
            id: job.id,
            kind: job.kind,
            state: job.state,
            who: job.who,
            source: job.source,
            first_day: job.first_day,
            last_day: job.last_day,
            submitted: job.submitted,
            finished: job.finished,
            attempts: job.attempts,
            rows_read: job.rows_read,
            rows_trimmed: job.rows_trimmed,
            same_as: job.same_as,
            changes: job.changes,
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct JobList {
    pub jobs: Vec<JobView>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Undo {
    #[serde(default)]
    who: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Patience {
    #[serde(default)]
    wait: u64,
}

impl Patience {
    pub fn time(&self) -> Duration {
        Duration::from_secs(self.wait).min(LONGEST_WAIT)
    }
}

type Id = Result<Path<String>, PathRejection>;
type Accepted = Result<(StatusCode, Json<JobView>), Failure>;

pub(super) async fn upload(State(shared): State<Arc<Shared>>, body: Body) -> Result<Json<Upload>, Failure> {
    let body = Incoming::new(body);
    let turn = shared.files.take(body.length()).await?;
    body.feed(turn, move |reader| shared.corrections.upload(reader)).await.map(Json)
}

pub(super) async fn deliveries(State(shared): State<Arc<Shared>>) -> Result<Json<Deliveries>, Failure> {
    blocking(move || Ok(shared.corrections.deliveries())).await.map(Json)
}

pub(super) async fn correct(
    State(shared): State<Arc<Shared>>,
    ConnectInfo(address): ConnectInfo<SocketAddr>,
    body: Body,
) -> Accepted {
    let mut correction: Correction = Incoming::new(body).json().await?;
    correction.who = who(&correction.who, address);
    blocking(move || shared.corrections.submit(correction)).await.map(accepted)
}

pub(super) async fn undo(
    State(shared): State<Arc<Shared>>,
    ConnectInfo(address): ConnectInfo<SocketAddr>,
    id: Id,
    body: Body,
) -> Accepted {
    let undo: Undo = Incoming::new(body).json().await?;
    let Path(id) = id?;
    blocking(move || shared.corrections.undo(&id, who(&undo.who, address))).await.map(accepted)
}

pub(super) async fn list(State(shared): State<Arc<Shared>>) -> Json<JobList> {
    Json(JobList { jobs: shared.corrections.list().into_iter().map(JobView::from).collect() })
}

pub(super) async fn show(
    State(shared): State<Arc<Shared>>,
    id: Id,
    patience: Result<Query<Patience>, QueryRejection>,
) -> Result<Json<JobView>, Failure> {
    wait(&shared, &id?.0, patience?.time()).await
}

pub(super) async fn cancel(State(shared): State<Arc<Shared>>, id: Id) -> Result<Json<JobView>, Failure> {
    let Path(id) = id?;
    let (cancelling, cancelled) = (shared.clone(), id.clone());
    blocking(move || cancelling.corrections.cancel(&cancelled)).await?;
    wait(&shared, &id, LONGEST_WAIT).await
}

/// The job once it has ended, or as it is when time is up or the server begins to drain.
async fn wait(shared: &Shared, id: &str, patience: Duration) -> Result<Json<JobView>, Failure> {
    let ended = shared.draining.run_until_cancelled(tokio::time::timeout(patience, shared.corrections.ended(id)));
    let job = match ended.await {
        Some(Ok(job)) => job?,
        _ => shared.corrections.get(id)?,
    };
    Ok(Json(job.into()))
}

fn accepted(job: Job) -> (StatusCode, Json<JobView>) {
    (StatusCode::ACCEPTED, Json(job.into()))
}

/// The name is only the client's word; the address is ours.
fn who(name: &str, address: SocketAddr) -> String {
    let name: String = name.chars().filter(|letter| !letter.is_control()).take(LONGEST_NAME).collect();
    if name.is_empty() { address.ip().to_string() } else { format!("{name}@{}", address.ip()) }
}
