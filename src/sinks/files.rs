//! Files in a folder or in S3, partitioned by the time of their events.
//!
//! A file appears whole and is never written again. Its name and its content follow from the batch's label and
//! rows alone, so a batch that is done again makes only the files that are missing.

use std::collections::BTreeMap;
use std::time::Duration;

use arrow::array::{AsArray, RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::TimestampMicrosecondType;
use bytes::Bytes;
use chrono_tz::Tz;
use tokio::runtime::Handle;

use super::{Message, Sink};
use crate::Result;
use crate::pipeline::{FileSettings, ROUTE_COLUMNS};
use crate::query::JsonObjects;
use crate::sql::{DAY, Zone};
use crate::store::{Objects, batch_bytes, write_parquet};

/// Rows go to their files when this many bytes of them wait.
const WAITING_BYTES: usize = 32 << 20;
const HOUR: i64 = DAY / 24;

pub struct FileSink {
    settings: FileSettings,
    objects: Objects,
    zone: Zone,
    /// Keeps the names of two routes or stores apart.
    history: String,
    label: String,
    /// How many times this batch has written what waited.
    part: usize,
    /// By the start of their partition, on the wall clock.
    waiting: BTreeMap<i64, Vec<RecordBatch>>,
    waiting_bytes: usize,
}

impl FileSink {
    pub fn open(settings: &FileSettings, zone: Tz, history: u64, runtime: &Handle) -> Result<Self> {
        let (objects, history) = (Objects::open(&settings.to, runtime.clone())?, format!("{history:016x}"));
        objects.delete_unfinished_if("", |name| name.contains(&history));
        let (settings, zone, waiting) = (settings.clone(), Zone::new(zone), BTreeMap::new());
        Ok(Self { settings, objects, zone, history, label: String::new(), part: 0, waiting, waiting_bytes: 0 })
    }

    fn encode(&self, batches: &[RecordBatch]) -> Result<Bytes> {
        if self.settings.is_parquet {
            return write_parquet(batches[0].schema_ref(), batches);
        }
        let mut lines = Vec::new();
        batches.iter().try_for_each(|rows| JsonObjects::new(rows)?.write_all(b'\n', &mut lines))?;
        Ok(lines.into())
    }

    fn flush(&mut self) -> Result<()> {
        for (start, batches) in std::mem::take(&mut self.waiting) {
            let start = chrono::DateTime::from_timestamp_micros(start).unwrap_or_default();
            // Readers refuse a column that is both in a file and in its path.
            let key = |key: &str| match batches[0].column_by_name(key) {
                Some(_) => format!("partition_{key}"),
                None => key.to_owned(),
            };
            let mut folder = format!("{}={}", key("day"), start.date_naive());
            if self.settings.is_hourly {
                folder += &format!("/{}={}", key("hour"), start.format("%H"));
            }
            let extension = if self.settings.is_parquet { "parquet" } else { "jsonl" };
            let name = format!("{folder}/{}-{:04}-{}.{extension}", self.label, self.part, self.history);
            self.objects.create(&name, self.encode(&batches)?.into())?;
        }
        (self.part, self.waiting_bytes) = (self.part + 1, 0);
        Ok(())
    }
}

impl Sink for FileSink {
    fn place(&self) -> String {
        self.settings.to.clone()
    }

    fn is_atomic(&self) -> bool {
        false
    }

    fn position(&self) -> Option<u64> {
        None
    }

    fn pause(&self) -> Duration {
        Duration::from_micros(self.settings.every.unsigned_abs())
    }

    fn begin(&mut self, label: &str) -> Result<()> {
        (self.label, self.part) = (label.to_owned(), 0);
        Ok(())
    }

    fn write(&mut self, message: &Message) -> Result<()> {
        let Message::Rows(rows) = message else { return Ok(()) };
        // A route's columns may have changed between two epochs.
        if self.waiting.values().flatten().next().is_some_and(|earlier| earlier.schema_ref() != rows.schema_ref()) {
            self.flush()?;
        }
        let times = rows.column(rows.schema_ref().index_of(ROUTE_COLUMNS[1])?);
        let (length, mut wall_clock) = (if self.settings.is_hourly { HOUR } else { DAY }, self.zone.wall_clock());
        let mut partitions: BTreeMap<i64, Vec<u32>> = BTreeMap::new();
        for (row, &time) in times.as_primitive::<TimestampMicrosecondType>().values().iter().enumerate() {
            partitions.entry(wall_clock(time).div_euclid(length) * length).or_default().push(row as u32);
        }
        drop(wall_clock);
        for (start, places) in partitions {
            let rows = take_record_batch(rows, &UInt32Array::from(places))?;
            // Many small batches take more than their rows do.
            self.waiting_bytes += batch_bytes(&rows) + 256 * rows.num_columns();
            self.waiting.entry(start).or_default().push(rows);
        }
        if self.waiting_bytes >= WAITING_BYTES { self.flush() } else { Ok(()) }
    }

    fn commit(&mut self, _: u64) -> Result<()> {
        self.flush()
    }
}
