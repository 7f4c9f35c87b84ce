//! What clients need to know of the pipeline.

use arrow::datatypes::DataType;
use axum::Json;
use serde::{Deserialize, Serialize};

use crate::access::Caller;
use crate::pipeline::{Pipeline, Session};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct PipelineView {
    pub timezone: String,
    /// The roots of sessions come first.
    pub streams: Vec<String>,
    pub dimensions: Vec<String>,
    pub tables: Vec<TableView>,
    pub sessions: Vec<SessionView>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct SessionView {
    pub name: String,
    pub key: Vec<String>,
    /// The root, and then its followers.
    pub streams: Vec<String>,
}

impl SessionView {
    fn new(pipeline: &Pipeline, session: &Session) -> Self {
        let root = &session.members[0];
        let key = root.key.iter().map(|&column| pipeline.streams[root.stream].columns[column].name.clone());
        let streams = session.members.iter().map(|member| pipeline.streams[member.stream].name.clone());
        Self { name: session.name.clone(), key: key.collect(), streams: streams.collect() }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct TableView {
    pub name: String,
    /// The column that gives a row's day.
    pub time: Option<String>,
}

pub(super) async fn describe(caller: Caller) -> Json<PipelineView> {
    let engine = caller.engine();
    let pipeline = engine.pipeline();
    let table = |name: String, time: Option<&str>| TableView { name, time: time.map(str::to_owned) };
    let mut tables = Vec::new();
    for stream in &pipeline.streams {
        tables.push(table(stream.name.clone(), Some(&stream.columns[stream.time].name)));
    }
    for session in &pipeline.sessions {
        tables.push(table(session.events_table(), Some("event_time")));
        tables.push(table(session.sessions_table(), Some("session_time")));
    }
    for rollup in &pipeline.rollups {
        let time = rollup.schema.fields().iter().find(|field| is_day_or_time(field.data_type()));
        tables.push(table(rollup.name.clone(), time.map(|field| field.name().as_str())));
    }
    let dimensions = pipeline.dimensions.iter().map(|dimension| dimension.name().to_owned());
    let dimensions: Vec<_> = dimensions.filter(|name| engine.shows(name)).collect();
    tables.extend(dimensions.iter().map(|name| table(name.clone(), None)));
    tables.retain(|table| engine.shows(&table.name));
    let streams = pipeline.stream_names().into_iter().filter(|name| engine.shows(name)).map(str::to_owned).collect();
    let sessions = pipeline.sessions.iter().filter(|session| engine.shows(&session.events_table()));
    let sessions = sessions.map(|session| SessionView::new(&pipeline, session)).collect();
    Json(PipelineView { timezone: pipeline.timezone.name().into(), streams, dimensions, tables, sessions })
}

pub(crate) fn is_day_or_time(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Date32 | DataType::Timestamp(..))
}
