//! Reads a stream: its days' rows less the repeats, and for followers a gather of their roots through the links.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt64Array, new_null_array};
use arrow::compute::interleave;
use arrow::datatypes::{Field, Schema};
use datafusion::scalar::ScalarValue;
use trueup_dataflows::{Arrangement, keys};

use super::snapshot::Reading;
use crate::query::{Batches, Part, ScanColumn, StreamScan};
use crate::store::{Bound, Day, Ids, Rows, Segment};
use crate::{Error, Result};

/// Small segments are scanned together, up to this many rows.
const UNIT_ROWS: u64 = 128 << 10;

/// A scan of more than this waits for its turn.
const LARGE_SCAN_BYTES: usize = 32 << 20;

/// Some segments of a day: the work of one part.
struct Unit {
    day: Arc<Day>,
    number: i32,
    segments: Vec<Arc<Segment>>,
}

/// The roots of a unit's followers.
#[derive(Default)]
struct Roots {
    /// A follower's id and its root's, ascending.
    links: Vec<(u64, u64)>,
    /// A root's id, and its batch and row there, ascending.
    places: Vec<(u64, (u32, u32))>,
    wanted: Vec<usize>,
    /// The `wanted` columns. The first batch is one row of nulls, for followers without a root.
    batches: Vec<RecordBatch>,
}

fn look_up<T: Copy>(sorted: &[(u64, T)], id: u64) -> Option<T> {
    sorted.binary_search_by_key(&id, |entry| entry.0).ok().map(|index| sorted[index].1)
}

/// The distinct columns that `pick` finds, ascending.
fn wanted(scan: &StreamScan, pick: fn(&ScanColumn) -> Option<usize>) -> Vec<usize> {
    scan.columns.iter().filter_map(pick).collect::<std::collections::BTreeSet<_>>().into_iter().collect()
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

impl Reading {
    pub fn stream_parts(&self, scan: StreamScan) -> Vec<Part> {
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
            let mut rows = UNIT_ROWS;
            let shown = |segment: &&Arc<Segment>| day.copy().is_none_or(|copy| !copy.ids.is_disjoint(&segment.ids));
            for segment in day.segments().filter(shown) {
                rows += segment.ids.len();
                match units.last_mut() {
                    Some(Unit { segments, .. }) if rows <= UNIT_ROWS => segments.push(Arc::clone(segment)),
                    _ => {
                        units.push(Unit { day: Arc::clone(day), number, segments: vec![Arc::clone(segment)] });
                        rows = segment.ids.len();
                    }
                }
            }
        }
        let bytes: usize = units.iter().flat_map(|unit| &unit.segments).map(|segment| segment.bytes).sum();
        let large = bytes / declared.columns.len() * scan.columns.len() + self.root_bytes(&scan) > LARGE_SCAN_BYTES;
        let scan = Arc::new(scan);
        let part = |unit: Unit| {
            let (reading, scan) = (self.clone(), Arc::clone(&scan));
            Arc::new(move || {
                large.then(|| reading.wait_for_scan_turn()).transpose()?;
                reading.read_unit(&scan, &unit)
            }) as Part
        };
        units.into_iter().map(part).collect()
    }

    /// About the size of the roots' columns that a scan gathers from. Even a few followers touch most of their pages.
    fn root_bytes(&self, scan: &StreamScan) -> usize {
        let columns = scan.columns.iter().filter(|column| matches!(column, ScanColumn::Root(_))).count();
        let Some(session) = scan.session.filter(|_| columns > 0) else { return 0 };
        let root = &self.core.pipeline.streams[self.core.pipeline.sessions[session].members[0].stream];
        let days = self.snapshot.catalog.tables.get(&root.name).into_iter().flat_map(|table| table.days.values());
        days.flat_map(|day| day.segments()).map(|segment| segment.bytes).sum::<usize>() / root.columns.len() * columns
    }

    fn read_unit(&self, scan: &Arc<StreamScan>, unit: &Unit) -> Result<Batches> {
        let mut ids = unit.segments.iter().fold(Ids::new(), |ids, segment| ids | &segment.ids);
        if let Some(copy) = unit.day.copy() {
            ids &= &copy.ids;
        }
        ids -= &unit.day.settled;
        ids -= self.repeats_among(&ids)?;
        let needs_roots = scan.columns.iter().any(|column| matches!(column, ScanColumn::Root(_) | ScanColumn::RootId));
        let roots = match scan.session.filter(|_| needs_roots) {
            Some(session) => self.roots(scan, session, unit.number, &ids)?,
            None => Roots::default(),
        };
        let own = wanted(scan, |column| if let ScanColumn::Own(own) = column { Some(*own) } else { None });
        let end = |value: &Option<ScalarValue>| value.as_ref().and_then(|value| value.to_array().ok());
        let bounds: Vec<Bound> =
            scan.bounds.iter().map(|bound| (bound.column, end(&bound.low), end(&bound.high))).collect();
        let (files, schema, columns) =
            (Arc::clone(&self.core.files), Arc::clone(&self.core.schemas[scan.stream]), own.clone());
        let (nodes, stream) = (Arc::clone(&self.core.cluster), scan.stream);
        let read = move |segment: Arc<Segment>| match nodes.read_elsewhere(stream, &segment, &columns, &ids, &bounds)? {
            Some(rows) => Ok(Box::new(rows.into_iter().map(Ok)) as _),
            None => segment.read(&files, &schema, &columns, &ids, &bounds),
        };
        let (scan, cluster) = (Arc::clone(scan), Arc::clone(&self.core.cluster));
        let assemble = move |rows: Result<Rows>| {
            cluster.check_memory().and_then(|()| assemble(&scan.columns, &own, &roots, rows?))
        };
        Ok(Box::new(chained(unit.segments.clone().into_iter(), read).map(assemble)))
    }

    fn roots(&self, scan: &StreamScan, session: usize, day: i32, followers: &Ids) -> Result<Roots> {
        let wanted = wanted(scan, |column| if let ScanColumn::Root(root) = column { Some(*root) } else { None });
        let mut roots = Roots { wanted, ..Roots::default() };
        self.marks_of(Arrangement::Links(session), followers, |id, root| roots.links.push((id, keys::word(root))))?;
        if roots.wanted.is_empty() {
            return Ok(roots);
        }
        let session = &self.core.pipeline.sessions[session];
        let within = session.members.iter().map(|member| member.within).max().unwrap_or(0);
        let days = day.saturating_sub(whole_days(within) + 1)..=day.saturating_add(whole_days(session.early) + 1);
        let mut ids: Vec<u64> = roots.links.iter().map(|link| link.1).collect();
        ids.sort_unstable();
        let (root, ids) = (session.members[0].stream, Ids::from_iter(ids));
        let nulls =
            roots.wanted.iter().map(|&column| new_null_array(self.core.schemas[root].field(column).data_type(), 1));
        roots.batches.push(anonymous(nulls.collect(), 1)?);
        self.fetch(root, days, &ids, &roots.wanted, |rows| {
            let batch = roots.batches.len() as u32;
            roots.places.extend(rows.ids.into_iter().zip((0..).map(|row| (batch, row))));
            roots.batches.push(rows.batch);
            self.core.cluster.check_memory()
        })?;
        if roots.places.len() as u64 != ids.len() {
            return Err(Error::Internal(format!("roots of the session {} are missing from the store", session.name)));
        }
        roots.places.sort_unstable();
        Ok(roots)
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
        let table = self.snapshot.catalog.tables.get(self.core.stream_name(stream));
        for segment in
            table.into_iter().flat_map(|table| table.days.range(days.clone())).flat_map(|(_, day)| day.segments())
        {
            let mut batches = segment.read(&self.core.files, &self.core.schemas[stream], columns, ids, &[])?;
            batches.try_for_each(|rows| visit(rows?))?;
        }
        Ok(())
    }
}

/// A length of time in days of 24 hours, rounded up.
pub fn whole_days(micros: i64) -> i32 {
    micros.unsigned_abs().div_ceil(86_400_000_000) as i32
}

fn assemble(columns: &[ScanColumn], own: &[usize], roots: &Roots, Rows { ids, batch }: Rows) -> Result<RecordBatch> {
    let root_ids: UInt64Array = match roots.links.is_empty() {
        true => UInt64Array::new_null(ids.len()),
        false => ids.iter().map(|&id| look_up(&roots.links, id)).collect(),
    };
    let place = |root: Option<u64>| root.and_then(|root| look_up(&roots.places, root)).unwrap_or_default();
    let places = root_ids.iter().filter(|_| !roots.wanted.is_empty()).map(place);
    let places: Vec<_> = places.map(|(batch, row)| (batch as usize, row as usize)).collect();
    let rank = |sorted: &[usize], column: usize| sorted.partition_point(|&other| other < column);
    let column = |column: &ScanColumn| -> Result<ArrayRef> {
        Ok(match *column {
            ScanColumn::Own(column) => Arc::clone(batch.column(rank(own, column))),
            ScanColumn::OwnId => Arc::new(UInt64Array::from(ids.clone())),
            ScanColumn::Root(column) => {
                let sources = roots.batches.iter().map(|batch| batch.column(rank(&roots.wanted, column)).as_ref());
                interleave(&sources.collect::<Vec<_>>(), &places)?
            }
            ScanColumn::RootId => Arc::new(root_ids.clone()),
        })
    };
    anonymous(columns.iter().map(column).collect::<Result<_>>()?, ids.len())
}
