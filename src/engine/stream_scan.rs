//! Reads a stream: its days' rows less the repeats, and for followers a gather of their roots through the links.
//!
//! A part first works out which ids it must give, from the marks and the compared columns. Only then does it read
//! the other columns, of those rows alone.

mod nth;
mod roots;
mod sieve;
mod unit;

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, Schema};
use datafusion::scalar::ScalarValue;

pub(super) use sieve::Sieves;

use super::snapshot::Reading;
use crate::Result;
use crate::query::{Part, ScanColumn, StreamScan};
use crate::store::{Bound, Day, Ids, Rows, Segment};
use sieve::Sieve;

/// Small segments are scanned together, up to this many rows.
const UNIT_ROWS: u64 = 128 << 10;
/// Late followers have their roots on every page of a day. So followers are taken as many at a time as fit in this
/// share of the memory, and in this many bytes.
const GATHER_SHARE: usize = 64;
const GATHER_BYTES: usize = 64 << 20;
/// What a follower costs there, apart from its root's columns.
const LINK_BYTES: usize = 40;

/// A scan of more than this waits for its turn.
const LARGE_SCAN_BYTES: usize = 32 << 20;

/// A [`StreamScan`], worked out.
struct Scan {
    stream: usize,
    columns: Vec<ScanColumn>,
    /// The stream's own columns among them, ascending.
    own: Vec<usize>,
    bounds: Vec<Bound>,
    sieve: Option<Arc<Sieve>>,
    /// If a column needs the links.
    following: Option<Following>,
}

/// How a scan's stream follows its roots.
struct Following {
    session: usize,
    root: usize,
    within: i64,
    early: i64,
    /// The root's columns that are wanted, ascending, and about what they take in one row and in all.
    columns: Vec<usize>,
    row_bytes: usize,
    bytes: usize,
    sieve: Option<Arc<Sieve>>,
}

/// Some segments of a day: the work of one part.
struct Unit {
    day: Arc<Day>,
    number: i32,
    segments: Vec<Arc<Segment>>,
}

/// Ascending.
fn distinct(columns: impl Iterator<Item = usize>) -> Vec<usize> {
    Vec::from_iter(columns.collect::<BTreeSet<_>>())
}

fn rank(sorted: &[usize], column: usize) -> usize {
    sorted.partition_point(|&other| other < column)
}

fn bound(column: usize, low: Option<&ScalarValue>, high: Option<&ScalarValue>) -> Bound {
    (column, low.and_then(|low| low.to_array().ok()), high.and_then(|high| high.to_array().ok()))
}

/// A batch whose field names mean nothing.
pub fn anonymous(columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let fields: Vec<_> = columns.iter().map(|column| Field::new("", column.data_type().clone(), true)).collect();
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)?)
}

/// Chains the iterators that `open` makes of `items`, opening each only when it is reached.
pub fn chained<T, R: Send + 'static>(
    items: impl Iterator<Item = T> + Send,
    mut open: impl FnMut(T) -> Result<Box<dyn Iterator<Item = Result<R>> + Send>> + Send,
) -> impl Iterator<Item = Result<R>> + Send {
    items.flat_map(move |item| open(item).unwrap_or_else(|error| Box::new(std::iter::once(Err(error)))))
}

/// A length of time in days of 24 hours, rounded up.
pub fn whole_days(micros: i64) -> i32 {
    micros.unsigned_abs().div_ceil(86_400_000_000) as i32
}

impl Reading {
    pub fn stream_parts(&self, asked: StreamScan) -> Vec<Part> {
        let scan = Arc::new(self.work_out(&asked));
        let units = self.units(&asked, if scan.following.is_some() { self.gathered_rows(0) } else { UNIT_ROWS });
        let bytes: usize = units.iter().flat_map(|unit| &unit.segments).map(|segment| segment.bytes).sum();
        let bytes = bytes / self.core.pipeline.streams[scan.stream].columns.len() * scan.columns.len();
        // Even a few followers touch most pages of their roots.
        let is_large = bytes + scan.following.as_ref().map_or(0, |following| following.bytes) > LARGE_SCAN_BYTES;
        let part = |unit: Unit| {
            let (reading, scan) = (self.clone(), Arc::clone(&scan));
            Arc::new(move || {
                is_large.then(|| reading.wait_for_scan_turn()).transpose()?;
                reading.read_unit(&scan, &unit)
            }) as Part
        };
        units.into_iter().map(part).collect()
    }

    fn work_out(&self, asked: &StreamScan) -> Scan {
        let (pipeline, stream) = (&self.core.pipeline, asked.stream);
        let wanted = |pick: fn(ScanColumn) -> Option<usize>| distinct(asked.columns.iter().copied().filter_map(pick));
        let tests = |pick: &dyn Fn(ScanColumn) -> Option<usize>| {
            asked.tests.iter().filter_map(|(column, test)| Some((pick(*column)?, test.clone()))).collect::<Vec<_>>()
        };
        let following = asked.session.filter(|_| asked.columns.iter().any(|it| it.is_linked())).map(|number| {
            let (session, columns) = (&pipeline.sessions[number], wanted(ScanColumn::root));
            let root = session.members[0].stream;
            let sizes = self.segments_on(root, i32::MIN..=i32::MAX).map(|segment| (segment.ids.len(), segment.bytes));
            let (rows, bytes) = sizes.fold((1, 0), |sum, size| (sum.0 + size.0 as usize, sum.1 + size.1));
            let bytes = bytes / pipeline.streams[root].columns.len() * columns.len();
            let within = session.members.iter().find(|member| member.stream == stream).map_or(0, |it| it.within);
            let sieve = self.sieves.find(root, tests(&ScanColumn::root));
            Following {
                session: number,
                root,
                within,
                early: session.early,
                columns,
                row_bytes: bytes / rows,
                bytes,
                sieve,
            }
        });
        // Days and pages do enough for the time. And a sieve saves nothing unless more is read than it reads.
        let own_tests = tests(&|column| column.own().filter(|&own| own != pipeline.streams[stream].time));
        let is_tested = |column: &ScanColumn| own_tests.iter().any(|(own, _)| *column == ScanColumn::Own(*own));
        let saves = !asked.columns.iter().all(is_tested);
        Scan {
            stream,
            columns: asked.columns.clone(),
            own: wanted(ScanColumn::own),
            bounds: asked.bounds.iter().map(|it| bound(it.column, it.low.as_ref(), it.high.as_ref())).collect(),
            sieve: self.sieves.find(stream, own_tests).filter(|_| saves),
            following,
        }
    }

    /// How many followers to take at a time, when their roots' columns take this much.
    fn gathered_rows(&self, root_bytes: usize) -> u64 {
        let bytes = GATHER_BYTES.min(self.core.budget.memory / GATHER_SHARE);
        UNIT_ROWS.max((bytes / (LINK_BYTES + root_bytes)) as u64)
    }

    fn units(&self, scan: &StreamScan, most_rows: u64) -> Vec<Unit> {
        let declared = &self.core.pipeline.streams[scan.stream];
        let (mut first, mut last) = (i32::MIN, i32::MAX);
        let time = |value: &Option<ScalarValue>| match value {
            Some(ScalarValue::TimestampMicrosecond(time, _)) => *time,
            _ => None,
        };
        for bound in scan.bounds.iter().filter(|bound| bound.column == declared.time) {
            first = first.max(time(&bound.low).map_or(first, |low| self.core.zone.first_day_from(low)));
            last = last.min(time(&bound.high).map_or(last, |high| self.core.zone.last_day_until(high)));
        }
        let days = self.snapshot.catalog.tables.get(&declared.name).into_iter().flat_map(|table| table.shown());
        let mut units = Vec::new();
        for (number, day) in days.filter(|(number, _)| (first..=last).contains(number)) {
            let mut rows = most_rows;
            let shown = |segment: &&Arc<Segment>| day.copy().is_none_or(|copy| !copy.ids.is_disjoint(&segment.ids));
            for segment in day.segments().filter(shown) {
                rows += segment.ids.len();
                match units.last_mut() {
                    Some(Unit { segments, .. }) if rows <= most_rows => segments.push(Arc::clone(segment)),
                    _ => {
                        units.push(Unit { day: Arc::clone(day), number, segments: vec![Arc::clone(segment)] });
                        rows = segment.ids.len();
                    }
                }
            }
        }
        units
    }

    /// As [`Segment::read`], on whichever node has time for it.
    fn read_segment(
        &self,
        stream: usize,
        segment: &Arc<Segment>,
        columns: &[usize],
        ids: &Ids,
        bounds: &[Bound],
    ) -> Result<Box<dyn Iterator<Item = Result<Rows>> + Send>> {
        match self.core.cluster.read_elsewhere(stream, segment, columns, ids, bounds)? {
            Some(rows) => Ok(Box::new(rows.into_iter().map(Ok))),
            None => segment.read(&self.core.files, &self.core.schemas[stream], columns, ids, bounds),
        }
    }

    /// The days of the times from `before` ahead of a day until `after` past it, and the first of those times.
    fn days_around(&self, day: i32, before: i64, after: i64) -> (RangeInclusive<i32>, i64) {
        let (zone, next) = (&self.core.zone, day.saturating_add(1));
        // Where the clocks go back over midnight, a day has times after the next has begun.
        let is_resumed = zone.first_day_from(zone.day_start(next)) == day;
        let last = zone.day_start(next.saturating_add(is_resumed.into())).saturating_add(after.saturating_sub(1));
        let first = zone.day_start(day).saturating_sub(before);
        (zone.first_day_from(first).min(day)..=zone.last_day_until(last).max(day), first)
    }

    /// Shown or not.
    fn segments_on(&self, stream: usize, days: RangeInclusive<i32>) -> impl Iterator<Item = &Arc<Segment>> {
        let table = self.snapshot.catalog.tables.get(self.core.stream_name(stream));
        table.into_iter().flat_map(move |table| table.days.range(days.clone())).flat_map(|(_, day)| day.segments())
    }

    /// Reads these columns, ascending, of the rows with these ids that are on these days, shown or not.
    pub fn fetch(
        &self,
        stream: usize,
        days: RangeInclusive<i32>,
        ids: &Ids,
        columns: &[usize],
        mut visit: impl FnMut(Rows) -> Result<()>,
    ) -> Result<()> {
        for segment in self.segments_on(stream, days) {
            let mut batches = segment.read(&self.core.files, &self.core.schemas[stream], columns, ids, &[])?;
            batches.try_for_each(|rows| visit(rows?))?;
        }
        Ok(())
    }
}
