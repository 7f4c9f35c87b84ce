//! The latest queries, for `system.queries`.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use chrono::{DateTime, Utc};
use chrono_tz::Tz;
use datafusion::scalar::ScalarValue;
use parking_lot::Mutex;

use super::Ticket;
use super::queues::Class;
use crate::Error;
use crate::metrics::QueryTimer;
use crate::pipeline::ColumnType;

const MOST_QUERIES: usize = 10_000;
const MOST_SQL_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct QueryLog(Mutex<Kept>);

#[derive(Default)]
struct Kept {
    entries: VecDeque<Entry>,
    sql_bytes: usize,
}

#[derive(Clone)]
struct Entry {
    time: DateTime<Utc>,
    sql: Arc<str>,
    duration: Duration,
    outcome: &'static str,
    token: Arc<str>,
    rows: u64,
    queue: Option<Class>,
}

/// A query under way, which goes into the log and the metrics when this is dropped.
pub struct Logged {
    ticket: Arc<Ticket>,
    sql: Arc<str>,
    started: Instant,
    outcome: &'static str,
    rows: u64,
    timer: QueryTimer,
}

impl QueryLog {
    pub fn schema(zone: Tz) -> SchemaRef {
        use DataType::{Float64, Int64, Utf8};
        let time = ColumnType::Timestamp.data_type(zone);
        let names = ["time", "sql", "duration_ms", "outcome", "token", "rows", "queue"];
        let fields = names.into_iter().zip([time, Utf8, Float64, Utf8, Utf8, Int64, Utf8]);
        Arc::new(Schema::new(fields.map(|(name, kind)| Field::new(name, kind, true)).collect::<Vec<_>>()))
    }

    pub fn rows(&self, zone: Tz) -> Vec<Vec<ScalarValue>> {
        let entries = self.0.lock().entries.clone();
        let row = |entry: Entry| {
            vec![
                ScalarValue::TimestampMicrosecond(Some(entry.time.timestamp_micros()), Some(zone.name().into())),
                (*entry.sql).into(),
                (entry.duration.as_micros() as f64 / 1000.0).into(),
                entry.outcome.into(),
                (*entry.token).into(),
                (entry.rows as i64).into(),
                entry.queue.map(Class::name).into(),
            ]
        };
        entries.into_iter().map(row).collect()
    }
}

impl Logged {
    pub fn begin(sql: &str, ticket: &Arc<Ticket>) -> Self {
        let (sql, timer) = (sql[..sql.floor_char_boundary(MOST_SQL_BYTES / 8)].into(), QueryTimer::start());
        let mut logged =
            Self { ticket: Arc::clone(ticket), sql, started: Instant::now(), outcome: "cancelled", rows: 0, timer };
        logged.timer.has_failed = false;
        logged
    }

    pub fn end(mut self, rows: u64, error: Option<&Error>) {
        (self.rows, self.outcome, self.timer.has_failed) = (rows, error.map_or("ok", Error::code), error.is_some());
    }
}

impl Drop for Logged {
    fn drop(&mut self) {
        let Some((log, token)) = &self.ticket.log else { return };
        let (sql, token, duration) = (Arc::clone(&self.sql), Arc::clone(token), self.started.elapsed());
        let (time, outcome, rows, queue) = (Utc::now() - duration, self.outcome, self.rows, self.ticket.class());
        let mut kept = log.0.lock();
        kept.sql_bytes += sql.len();
        kept.entries.push_back(Entry { time, sql, duration, outcome, token, rows, queue });
        while kept.entries.len() > MOST_QUERIES || kept.sql_bytes > MOST_SQL_BYTES {
            kept.sql_bytes -= kept.entries.pop_front().map_or(0, |oldest| oldest.sql.len());
        }
    }
}
