//! The `system` tables.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, new_empty_array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use chrono::{DateTime, Utc};
use datafusion::scalar::ScalarValue;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Engine;
use super::pieces::{Shelf, rejected_schema};
use super::snapshot::Reading;
use super::stream_scan::{anonymous, chained};
use crate::pipeline::{ColumnType, Pipeline};
use crate::query::{Batches, JsonObjects, Part};
use crate::store::{Ids, Job, Lease, Segment, StreamChange};
use crate::{Error, Result, metrics};

pub type Row = Vec<ScalarValue>;

/// The place of `repeats` in `system.days`. It is the one column that costs more than the catalog.
const REPEATS: usize = 5;

pub fn schemas(pipeline: &Pipeline) -> Vec<(&'static str, SchemaRef)> {
    use DataType::{Date32 as Date, Float64 as Float, Int64 as Int, Utf8 as Text};
    let time = || ColumnType::Timestamp.data_type(pipeline.timezone);
    let schema = |columns: &[(&str, DataType)]| {
        Arc::new(Schema::new(
            columns.iter().map(|(name, kind)| Field::new(*name, kind.clone(), true)).collect::<Vec<_>>(),
        ))
    };
    #[rustfmt::skip]
    let tables = vec![
        ("days", schema(&[
            ("stream", Text), ("day", Date), ("state", Text), ("correction", Text),
            ("rows", Int), ("repeats", Int), ("shadowed", Int), ("checksum", Text),
        ])),
        ("corrections", schema(&[
            ("id", Text), ("kind", Text), ("state", Text), ("active_days", Int), ("who", Text), ("source", Text),
            ("first_day", Date), ("last_day", Date), ("submitted", time()), ("finished", time()), ("attempts", Int),
            ("rows_read", Int), ("added", Int), ("removed", Int), ("error", Text), ("changes", Text),
        ])),
        ("rejected", rejected_schema(pipeline)),
        ("streams", schema(&[
            ("stream", Text), ("rows", Int), ("filtered", Int), ("rejected", Int), ("files", Int), ("bytes", Int),
            ("history_starts", Date),
        ])),
        ("sources", schema(&[
            ("stream", Text), ("kind", Text), ("source", Text), ("partition", Int), ("next_offset", Int),
            ("end_offset", Int), ("lag", Int), ("state", Text), ("error", Text),
        ])),
        ("joins", schema(&[
            ("session", Text), ("stream", Text), ("day", Date), ("events", Int), ("matched", Int), ("unmatched", Int),
            ("match_rate", Float), ("early", Int),
            ("delay_p50", Float), ("delay_p90", Float), ("delay_p99", Float), ("delay_max", Float),
        ])),
        ("queries", crate::query::QueryLog::schema(pipeline.timezone)),
        ("nodes", schema(&[("role", Text), ("name", Text), ("epoch", Int), ("seconds_behind", Float)])),
        ("dimensions", schema(&[
            ("dimension", Text), ("source", Text), ("state", Text), ("rows", Int), ("bytes", Int),
            ("refreshed", time()), ("changed_epoch", Int), ("failed", time()), ("error", Text),
        ])),
        ("reports", super::reports::schema(pipeline.timezone)),
        ("rollups", schema(&[("rollup", Text), ("history_starts", Date)])),
        ("workers", schema(&[("worker", Int), ("process", Int), ("hot_bytes", Int), ("runs", Int), ("run_bytes", Int)])),
    ];
    tables
}

pub fn int(value: impl TryInto<i64>) -> ScalarValue {
    ScalarValue::Int64(value.try_into().ok())
}

/// An enum's name as the API spells it.
pub fn word(value: impl Serialize) -> ScalarValue {
    ScalarValue::Utf8(Some(metrics::word(value)))
}

impl Engine {
    /// The rows of a system table, less some columns, with no query to plan or to wait for.
    pub(crate) fn system_rows<T: DeserializeOwned>(&self, name: &str, without: &[&str]) -> Result<Vec<T>> {
        let (schema, mut lines) = (schema_of(&self.pipeline(), name)?, Vec::new());
        let is_wanted = |column: &usize| !without.contains(&schema.field(*column).name().as_str());
        let columns: Vec<usize> = (0..schema.fields().len()).filter(is_wanted).collect();
        let schema = Arc::new(schema.project(&columns)?);
        for part in self.latest()?.system_parts(name, &columns) {
            for batch in part()? {
                let named = RecordBatch::try_new(Arc::clone(&schema), batch?.columns().to_vec())?;
                JsonObjects::new(&named)?.write_all(b'\n', &mut lines)?;
            }
        }
        let rows = serde_json::Deserializer::from_slice(&lines).into_iter().collect::<Result<_, _>>();
        rows.map_err(|error| Error::Internal(format!("cannot read system.{name}: {error}")))
    }
}

fn schema_of(pipeline: &Pipeline, name: &str) -> Result<SchemaRef> {
    let schema = schemas(pipeline).into_iter().find(|table| table.0 == name).map(|table| table.1);
    schema.ok_or_else(|| Error::NotFound(format!("there is no table system.{name}")))
}

impl Reading {
    pub fn system_parts(&self, name: &str, columns: &[usize]) -> Vec<Part> {
        if name == "joins" {
            return self.join_parts(columns);
        }
        let (reading, name, columns) = (self.clone(), name.to_owned(), columns.to_vec());
        vec![Arc::new(move || {
            let rows = match name.as_str() {
                "rejected" => return Ok(reading.rejected(columns.clone())),
                "days" => reading.days(columns.contains(&REPEATS))?,
                "corrections" => reading.snapshot.catalog.jobs.iter().map(|job| reading.job(job)).collect(),
                "streams" => reading.streams(),
                "sources" => reading.sources()?,
                "queries" => reading.core.query_log.rows(reading.core.pipeline.timezone),
                "nodes" => reading.nodes()?,
                "dimensions" => reading.dimensions(),
                "reports" => reading.reports(),
                "rollups" => reading.rollups(),
                _ => reading.workers(),
            };
            Ok(Box::new(std::iter::once(reading.table(&name, &columns, &rows))) as Batches)
        })]
    }

    pub(super) fn table(&self, name: &str, columns: &[usize], rows: &[Row]) -> Result<RecordBatch> {
        let schema = schema_of(&self.core.pipeline, name)?;
        let column = |&column: &usize| -> Result<ArrayRef> {
            if rows.is_empty() {
                return Ok(new_empty_array(schema.field(column).data_type()));
            }
            let values = ScalarValue::iter_to_array(rows.iter().map(|row| row[column].clone()));
            values.map_err(|error| Error::Internal(error.to_string()))
        };
        anonymous(columns.iter().map(column).collect::<Result<_>>()?, rows.len())
    }

    /// Each segment, with the rows that it still has on that shelf.
    fn segments(&self, stream: &str, shelf: Shelf) -> impl Iterator<Item = (Arc<Segment>, Ids)> + use<'_> {
        let table = self.snapshot.catalog.tables.get(&shelf.table(stream));
        let days = table.into_iter().flat_map(|table| table.shown());
        days.flat_map(|(_, day)| day.segments().map(|segment| (Arc::clone(segment), &segment.ids - &day.removed)))
    }

    fn rejected(&self, columns: Vec<usize>) -> Batches {
        let streams = self.core.pipeline.streams.iter();
        let segments: Vec<_> = streams.flat_map(|stream| self.segments(&stream.name, Shelf::Rejected)).collect();
        let (files, schema) = (Arc::clone(&self.core.files), rejected_schema(&self.core.pipeline));
        let stored: Vec<usize> = (0..schema.fields().len()).filter(|column| columns.contains(column)).collect();
        let places: Vec<usize> = columns.iter().map(|column| stored.partition_point(|other| other < column)).collect();
        let read = move |(segment, ids): (Arc<Segment>, Ids)| segment.read(&files, &schema, &stored, &ids, &[]);
        Box::new(chained(segments.into_iter(), read).map(move |rows| Ok(rows?.batch.project(&places)?)))
    }

    fn days(&self, with_repeats: bool) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        for stream in &self.core.pipeline.streams {
            let days = self.snapshot.catalog.tables.get(&stream.name).into_iter().flat_map(|table| table.shown());
            for (number, day) in days.filter(|(_, day)| day.copy().is_some() || day.live_rows() > 0) {
                let ids = if with_repeats { day.ids() } else { Default::default() };
                rows.push(vec![
                    stream.name.as_str().into(),
                    ScalarValue::Date32(Some(number)),
                    if day.copy().is_some() { "corrected" } else { "live" }.into(),
                    day.copy().map(|copy| copy.correction.as_str()).into(),
                    int(day.rows()),
                    int(self.repeats_among(&ids)?.union_len(&(&ids & &day.settled))),
                    int(day.copy().map_or(0, |_| day.live_rows())),
                    format!("{:016x}", day.checksum()).into(),
                ]);
            }
        }
        Ok(rows)
    }

    fn job(&self, job: &Job) -> Row {
        let zone = self.core.pipeline.timezone.name();
        let time = |time: Option<DateTime<Utc>>| {
            ScalarValue::TimestampMicrosecond(time.map(|time| time.timestamp_micros()), Some(zone.into()))
        };
        let total =
            |rows: fn(&StreamChange) -> u64| int(job.changes.iter().flat_map(|c| &c.streams).map(rows).sum::<u64>());
        vec![
            job.id.as_str().into(),
            word(job.kind),
            word(job.state),
            int(self.snapshot.catalog.days_of(&job.id).len()),
            job.who.as_str().into(),
            job.source.as_str().into(),
            ScalarValue::Date32(Some(job.first_day.to_epoch_days())),
            ScalarValue::Date32(Some(job.last_day.to_epoch_days())),
            time(Some(job.submitted)),
            time(job.finished),
            int(job.attempts),
            int(job.rows_read),
            total(|change| change.added),
            total(|change| change.removed),
            ScalarValue::Utf8(job.error.as_ref().map(Error::to_string)),
            ScalarValue::Utf8(serde_json::to_string(&job.changes).ok()),
        ]
    }

    fn streams(&self) -> Vec<Row> {
        let row = |(number, stream): (usize, &crate::pipeline::Stream)| {
            let count = |shelf| int(self.segments(&stream.name, shelf).map(|(_, ids)| ids.len()).sum::<u64>());
            let files = || self.segments(&stream.name, Shelf::Rows).filter_map(|(segment, _)| segment.file().cloned());
            vec![
                stream.name.as_str().into(),
                int(crate::query::Source::stream_rows(self, number)),
                count(Shelf::Filtered),
                count(Shelf::Rejected),
                int(files().count()),
                int(files().map(|file| file.size).sum::<u64>()),
                ScalarValue::Date32(self.snapshot.catalog.tables.get(&stream.name).and_then(|table| table.line)),
            ]
        };
        self.core.pipeline.streams.iter().enumerate().map(row).collect()
    }

    fn rollups(&self) -> Vec<Row> {
        let rollups = self.snapshot.catalog.definition.rollups.iter();
        rollups
            .map(|(name, state)| vec![name.as_str().into(), ScalarValue::Date32(state.since.max(state.line))])
            .collect()
    }

    /// This cluster's machines, and on a leader the replicas that follow it.
    fn nodes(&self) -> Result<Vec<Row>> {
        let (core, epoch) = (&self.core, self.snapshot.catalog.epoch);
        let row = |role: &str, name: &str, epoch, behind: Option<f64>| {
            vec![role.into(), name.into(), int(epoch), behind.into()]
        };
        let (behind, here) =
            (core.replica.as_ref().map(|replica| replica.behind().as_secs_f64()), ["this machine".to_owned()]);
        let role = |index| {
            if index > 0 {
                "member"
            } else if behind.is_some() {
                "replica"
            } else {
                "leader"
            }
        };
        let hosts = core.cluster.hosts().unwrap_or(&here).iter().enumerate();
        let mut rows: Vec<Row> = hosts.map(|(index, name)| row(role(index), name, epoch, behind)).collect();
        if behind.is_none() {
            rows.extend(
                Lease::all(&core.files.objects)?.iter().map(|lease| row("replica", &lease.name, lease.epoch, None)),
            );
        }
        Ok(rows)
    }

    fn workers(&self) -> Vec<Row> {
        let (view, mut rows) = (&self.snapshot.view, Vec::new());
        for (worker, report) in view.reports.iter().enumerate() {
            let process = worker / view.workers_in_a_process();
            rows.push(vec![int(worker), int(process), int(report.hot_bytes), int(report.runs), int(report.cold_bytes)]);
        }
        rows
    }
}
