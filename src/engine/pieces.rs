//! Decoded rows on their way into the store: split by day, given ids, and written.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{ArrayRef, AsArray, BinaryArray, RecordBatch, StringArray, TimestampMicrosecondArray};
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimestampMicrosecondType};
use xxhash_rust::xxh3::xxh3_64;

use super::core::{Core, date};
use crate::decode::{Decoded, Fields, Rejected};
use crate::pipeline::{ColumnType, Pipeline};
use crate::spool::split_by_day;
use crate::store::{Body, Counts, Ids, Rows, Segment, batch_bytes, fingerprints, write_parquet};
use crate::{Error, Result};

/// Rows of one day that take this much go straight to Parquet; fewer ride in the commit record.
const FILE_BYTES: usize = 2 << 20;
/// A feed is this many rows at most, so that workers can share a piece.
const FEED_ROWS: usize = 8192;
const REASONS_SHOWN: usize = 5;

/// The three tables that a stream has in the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shelf {
    Rows,
    /// What `where` left out, by day of arrival.
    Filtered,
    /// By day of arrival.
    Rejected,
}

impl Shelf {
    pub const ALL: [Self; 3] = [Self::Rows, Self::Filtered, Self::Rejected];

    pub fn table(self, stream: &str) -> String {
        match self {
            Self::Rows => stream.to_owned(),
            Self::Filtered => format!("{stream}.filtered"),
            Self::Rejected => format!("{stream}.rejected"),
        }
    }
}

pub fn rejected_schema(pipeline: &Pipeline) -> SchemaRef {
    let time = ColumnType::Timestamp.data_type(pipeline.timezone);
    let columns = [("time", time), ("stream", DataType::Utf8), ("reason", DataType::Utf8), ("origin", DataType::Utf8)];
    let columns = columns.into_iter().chain([("bytes", DataType::Binary)]);
    Arc::new(Schema::new(columns.map(|(name, kind)| Field::new(name, kind, true)).collect::<Vec<_>>()))
}

/// From a row's [fingerprint](fingerprints).
#[inline]
pub fn row_checksum(row: &[u8]) -> u64 {
    xxh3_64(row)
}

/// The wrapping sum of the rows' checksums. It depends on their values alone.
pub fn checksum(batch: &RecordBatch) -> Result<u64> {
    let mut sum = 0_u64;
    fingerprints(batch, |row| sum = sum.wrapping_add(row_checksum(row)))?;
    Ok(sum)
}

/// Rows of one table and day.
#[derive(Clone, Default)]
pub struct Heap {
    pub batches: Vec<RecordBatch>,
    pub checksum: u64,
    pub bytes: usize,
}

impl Heap {
    pub fn of(batch: RecordBatch, checksum: u64) -> Self {
        Self { bytes: batch_bytes(&batch), batches: vec![batch], checksum }
    }

    pub fn rows(&self) -> u64 {
        self.batches.iter().map(|batch| batch.num_rows() as u64).sum()
    }

    pub fn absorb(&mut self, other: Self) {
        self.batches.extend(other.batches);
        self.checksum = self.checksum.wrapping_add(other.checksum);
        self.bytes += other.bytes;
    }
}

/// Decoded rows of one stream, by shelf and day.
#[derive(Default)]
pub struct Group {
    pub heaps: BTreeMap<(Shelf, i32), Heap>,
    pub counts: Counts,
    pub reasons: Vec<String>,
    pub fields: Fields,
}

impl Group {
    pub fn bytes(&self) -> usize {
        self.heaps.values().map(|heap| heap.bytes).sum()
    }

    pub fn absorb(&mut self, other: Self) {
        other.heaps.into_iter().for_each(|(place, heap)| self.heaps.entry(place).or_default().absorb(heap));
        self.counts += other.counts;
        self.reasons.extend(other.reasons);
        self.reasons.truncate(REASONS_SHOWN);
        self.fields.absorb(other.fields);
    }
}

/// A segment that is ready to be committed, with its rows still at hand.
pub struct Piece {
    pub table: String,
    /// Unless the rows were rejected or left out.
    pub stream: Option<usize>,
    pub day: i32,
    pub segment: Arc<Segment>,
    batches: Vec<RecordBatch>,
}

impl Piece {
    pub fn rows(&self) -> impl Iterator<Item = Rows> {
        let mut next = self.segment.ids.min().unwrap_or(0);
        let slices = self.batches.iter().flat_map(|batch| {
            (0..batch.num_rows())
                .step_by(FEED_ROWS)
                .map(|start| batch.slice(start, FEED_ROWS.min(batch.num_rows() - start)))
        });
        slices.map(move |batch| {
            let first = next;
            next += batch.num_rows() as u64;
            Rows { ids: (first..next).collect(), batch }
        })
    }
}

impl Core {
    pub fn shelf_schema(&self, stream: usize, shelf: Shelf) -> SchemaRef {
        if shelf == Shelf::Rejected { rejected_schema(&self.pipeline) } else { Arc::clone(&self.schemas[stream]) }
    }

    /// Sorts a block's rows by day. Those before the retention line are rejected.
    pub fn group(&self, stream: usize, origin: &str, decoded: Decoded) -> Result<Group> {
        let mut group = Group { fields: Fields::of(&decoded), ..Group::default() };
        let (declared, Decoded { rows, filtered, mut rejected, .. }) = (&self.pipeline.streams[stream], decoded);
        let line = self.applier.snapshot().catalog.tables.get(&declared.name).and_then(|table| table.line);
        let days = self.zone.days(rows.column(declared.time).as_primitive::<TimestampMicrosecondType>().values());
        for (day, batch) in split_by_day(&rows, &days.into())? {
            let day = day.unwrap_or_default();
            if let Some(line) = line.filter(|&line| day < line) {
                let reason = format!("{} is past the stream's retention, which starts on {}", date(day), date(line));
                let mut writer = arrow::json::LineDelimitedWriter::new(Vec::new());
                writer.write(&batch)?;
                let reject =
                    |line: &[u8]| Rejected { reason: reason.clone(), origin: origin.to_owned(), bytes: line.to_vec() };
                rejected.extend(writer.get_ref().trim_ascii_end().split(|&byte| byte == b'\n').map(reject));
                continue;
            }
            group.counts.accepted += batch.num_rows() as u64;
            let checksum = checksum(&batch)?;
            group.heaps.insert((Shelf::Rows, day), Heap::of(batch, checksum));
        }
        (group.counts.filtered, group.counts.rejected) = (filtered.num_rows() as u64, rejected.len() as u64);
        if filtered.num_rows() > 0 {
            group.heaps.insert((Shelf::Filtered, self.today()), Heap::of(filtered, 0));
        }
        if !rejected.is_empty() {
            group.reasons =
                rejected.iter().take(REASONS_SHOWN).map(|row| format!("{}: {}", row.origin, row.reason)).collect();
            group.heaps.insert((Shelf::Rejected, self.today()), Heap::of(self.rejected_rows(stream, &rejected)?, 0));
        }
        Ok(group)
    }

    fn rejected_rows(&self, stream: usize, rejected: &[Rejected]) -> Result<RecordBatch> {
        let schema = rejected_schema(&self.pipeline);
        let now = TimestampMicrosecondArray::from_value(chrono::Utc::now().timestamp_micros(), rejected.len());
        let columns: Vec<ArrayRef> = vec![
            Arc::new(now.with_data_type(schema.field(0).data_type().clone())),
            Arc::new(StringArray::from_iter_values(rejected.iter().map(|_| self.stream_name(stream)))),
            Arc::new(StringArray::from_iter_values(rejected.iter().map(|row| &row.reason))),
            Arc::new(StringArray::from_iter_values(rejected.iter().map(|row| &row.origin))),
            Arc::new(BinaryArray::from_iter_values(rejected.iter().map(|row| &row.bytes))),
        ];
        Ok(RecordBatch::try_new(schema, columns)?)
    }

    /// Writes rows of a table's day as Parquet.
    pub fn write_rows(&self, table: &str, day: i32, schema: &SchemaRef, batches: &[RecordBatch]) -> Result<Body> {
        let folder = format!("rows/{table}/{}", date(day));
        self.files.write(&folder, "parquet", write_parquet(schema, batches)?).map(Body::File)
    }

    /// Gives rows their ids, and writes their file unless they are few and `may_ride` in the commit record.
    pub fn piece(&self, stream: usize, shelf: Shelf, day: i32, heap: Heap, may_ride: bool) -> Result<Piece> {
        let (table, schema) = (shelf.table(self.stream_name(stream)), self.shelf_schema(stream, shelf));
        let (rows, Heap { mut batches, checksum, bytes }) = (heap.rows(), heap);
        let next_id = self.next_ids.get(&table).ok_or_else(|| Error::Internal(format!("there is no table {table}")))?;
        let (first, mut ids) = (next_id.fetch_add(rows, Relaxed), Ids::new());
        ids.insert_range(first..first + rows);
        let body = if may_ride && bytes < FILE_BYTES {
            let mut batch = concat_batches(&schema, &std::mem::take(&mut batches))?;
            // It stays in memory for a while, so it gives back the room that the decoder left spare.
            batch = RecordBatch::try_new(schema, batch.into_parts().1.into_iter().map(shrunk).collect())?;
            batches.push(batch);
            Body::Tail(batches.clone())
        } else {
            self.write_rows(&table, day, &schema, &batches)?
        };
        let segment = Arc::new(Segment { ids, checksum, bytes, body });
        Ok(Piece { table, stream: (shelf == Shelf::Rows).then_some(stream), day, segment, batches })
    }
}

fn shrunk(mut column: ArrayRef) -> ArrayRef {
    arrow::array::Array::shrink_to_fit(&mut column);
    column
}
