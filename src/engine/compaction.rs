//! Brings the log's rows into Parquet, and merges small files on the way.
//!
//! A file is rewritten only together with at least half as much again, so each row is rewritten a few times.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::interleave_record_batch;

use super::core::Core;
use super::pieces::Shelf;
use crate::store::{Catalog, Ids, Rows, Segment};
use crate::{Result, parallel};

/// Files whose rows take less than this are always worth merging.
const TINY_BYTES: usize = 256 << 10;
/// A day with this many small files has them merged even if it got no new rows.
const MOST_SMALL_FILES: usize = 16;

/// Live segments of a day, and the one that takes their place.
pub struct Merged {
    table: String,
    day: i32,
    segment: Arc<Segment>,
}

impl Merged {
    pub fn apply(&self, catalog: &mut Catalog) {
        let live = &mut catalog.day_mut(&self.table, self.day).live;
        live.retain(|segment| segment.ids.min().is_some_and(|id| !self.segment.ids.contains(id)));
        live.push(Arc::clone(&self.segment));
    }
}

/// The sets of a day's segments to merge, each of about `most_bytes` at most. Every tail is in one.
fn choose(segments: &[Arc<Segment>], most_bytes: usize) -> Vec<Vec<Arc<Segment>>> {
    let (mut small, tails): (Vec<_>, Vec<_>) = segments.iter().partition(|segment| segment.file().is_some());
    small.retain(|segment| segment.bytes < most_bytes / 4);
    small.sort_unstable_by_key(|segment| segment.bytes);
    let (crowded, mut sets, mut bytes) = (small.len() >= MOST_SMALL_FILES, vec![Vec::new()], 0);
    for segment in tails.into_iter().chain(small) {
        let is_tail = segment.file().is_none();
        if is_tail && bytes + segment.bytes > most_bytes {
            sets.push(Vec::new());
            bytes = 0;
        }
        let is_worth_it = crowded || bytes > 0 && segment.bytes <= TINY_BYTES.max(2 * bytes);
        if !is_tail && (!is_worth_it || bytes + segment.bytes > most_bytes) {
            break;
        }
        bytes += segment.bytes.max(1);
        sets.last_mut().into_iter().for_each(|set| set.push(Arc::clone(segment)));
    }
    sets.retain(|set| set.len() > 1 || set.iter().any(|segment| segment.file().is_none()));
    sets
}

/// The rows of all parts in the order of their ids.
fn in_order(mut parts: Vec<Rows>) -> Result<Vec<RecordBatch>> {
    parts.sort_unstable_by_key(|rows| rows.ids.first().copied());
    if parts.iter().flat_map(|rows| &rows.ids).is_sorted() {
        return Ok(parts.into_iter().map(|rows| rows.batch).collect());
    }
    let mut places: Vec<_> =
        parts.iter().enumerate().flat_map(|(part, rows)| (0..rows.ids.len()).map(move |row| (part, row))).collect();
    places.sort_by_key(|&(part, row)| parts[part].ids[row]);
    Ok(vec![interleave_record_batch(&parts.iter().map(|rows| &rows.batch).collect::<Vec<_>>(), &places)?])
}

impl Core {
    /// Writes the files that leave `catalog` without tails.
    pub fn compact(&self, catalog: &Catalog) -> Result<Vec<Merged>> {
        let mut tasks = Vec::new();
        for (table, day, stored) in catalog.days() {
            let shelves = (0..self.pipeline.streams.len()).flat_map(|stream| Shelf::ALL.map(|shelf| (stream, shelf)));
            for set in choose(&stored.live, self.budget.group_bytes) {
                let known = shelves.clone().find(|&(stream, shelf)| shelf.table(self.stream_name(stream)) == table);
                let Some(schema) = known.map(|(stream, shelf)| self.shelf_schema(stream, shelf)) else { continue };
                let table = table.to_owned();
                tasks.push(move || {
                    let (columns, mut parts) = (Vec::from_iter(0..schema.fields().len()), Vec::new());
                    for segment in &set {
                        for rows in segment.read(&self.files, &schema, &columns, &segment.ids, &[])? {
                            parts.push(rows?);
                        }
                    }
                    let mut ids = set.iter().fold(Ids::new(), |ids, segment| ids | &segment.ids);
                    ids.optimize();
                    let checksum = set.iter().fold(0_u64, |sum, segment| sum.wrapping_add(segment.checksum));
                    let bytes = set.iter().map(|segment| segment.bytes).sum();
                    let body = self.write_rows(&table, day, &schema, &in_order(parts)?)?;
                    Ok(Merged { table, day, segment: Arc::new(Segment { ids, checksum, bytes, body }) })
                });
            }
        }
        parallel::housekeep(self.budget.threads, tasks)
    }
}
