//! A second core that follows the first from catalog to catalog, rewriting rows whose columns change.
//!
//! Corrections and expiry wait meanwhile, so one catalog differs from the last only by new rows. They are told by
//! their ids, which both cores share, and not by their files, which each merges in its own way.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::compute::filter_record_batch;

use super::conversion::Conversion;
use super::course::Migration;
use super::history;
use crate::Result;
use crate::cluster::{Command, Feed};
use crate::engine::core::{Core, everywhere};
use crate::engine::pieces::{Shelf, row_checksum};
use crate::engine::retention;
use crate::store::{Body, Catalog, Checkpoint, Copy, Day, Ids, Rows, Segment, batch_bytes, fingerprints};

pub struct Backfill<'a> {
    pub old: &'a Arc<Core>,
    pub core: Arc<Core>,
    pub migration: Migration,
    /// The old core's catalog that was last followed.
    followed: Catalog,
}

/// Rows of one segment that the new core lacks.
struct Missing {
    conversion: Arc<Conversion>,
    /// The stream's position in the old pipeline.
    was: usize,
    shelf: Shelf,
    number: i32,
    day: Arc<Day>,
    segment: Arc<Segment>,
    ids: Ids,
    /// Those of them that go into the dataflow.
    flowing: Ids,
}

struct Brought {
    missing: Missing,
    segment: Arc<Segment>,
    /// What it adds to the checksum of each of the day's copies, and last of its removed rows, if it was rewritten.
    copy_checksums: Vec<u64>,
    flowing: Vec<Rows>,
}

fn among(Rows { mut ids, batch }: Rows, wanted: &Ids) -> Result<Rows> {
    let is_wanted: Vec<bool> = ids.iter().map(|&id| wanted.contains(id)).collect();
    ids.retain(|&id| wanted.contains(id));
    Ok(Rows { ids, batch: filter_record_batch(&batch, &is_wanted.into())? })
}

impl Missing {
    fn bring(self, old: &Core, new: &Core) -> Result<Brought> {
        let (Self { conversion, shelf, day, segment, ids, flowing, .. }, mut parts) = (&self, Vec::new());
        let is_shared = !conversion.rewrites(*shelf) && ids.len() == segment.ids.len();
        let (schema, wanted) = (old.shelf_schema(self.was, *shelf), if is_shared { flowing } else { ids });
        for rows in segment.read(&old.files, &schema, &Vec::from_iter(0..schema.fields().len()), wanted, &[])? {
            let Rows { ids, batch } = rows?;
            parts.push(Rows { ids, batch: conversion.convert(*shelf, batch)? });
        }
        if is_shared {
            return Ok(Brought {
                segment: Arc::clone(segment),
                copy_checksums: Vec::new(),
                flowing: parts,
                missing: self,
            });
        }
        let (mut checksum, mut copy_checksums) = (0_u64, vec![0_u64; day.copies.len() + 1]);
        for Rows { ids, batch } in parts.iter().filter(|_| *shelf == Shelf::Rows) {
            let mut ids = ids.iter();
            fingerprints(batch, |row| {
                let (hash, id) = (row_checksum(row), ids.next());
                checksum = checksum.wrapping_add(hash);
                let copies = day.copies.iter().map(|copy| &copy.ids).chain([&day.removed]).zip(&mut copy_checksums);
                for (_, sum) in copies.filter(|(ids, _)| id.is_some_and(|&id| ids.contains(id))) {
                    *sum = sum.wrapping_add(hash);
                }
            })?;
        }
        let batches: Vec<RecordBatch> = parts.iter().map(|rows| rows.batch.clone()).collect();
        let bytes = batches.iter().map(batch_bytes).sum();
        let (table, schema) = (shelf.table(old.stream_name(self.was)), new.shelf_schema(conversion.stream, *shelf));
        let body = match segment.file() {
            Some(_) => new.write_rows(&table, self.number, &schema, &batches)?,
            None => Body::Tail(batches),
        };
        if flowing.len() < ids.len() {
            parts = parts.into_iter().map(|rows| among(rows, flowing)).collect::<Result<_>>()?;
        }
        let segment = Arc::new(Segment { ids: ids.clone(), checksum, bytes, body });
        Ok(Brought { segment, copy_checksums, flowing: parts, missing: self })
    }
}

impl<'a> Backfill<'a> {
    /// Starts the new core, and brings it to the old one's checkpoint.
    pub fn start(old: &'a Arc<Core>, mut migration: Migration, mut base: Checkpoint) -> Result<Self> {
        history::adjust_those_with_failures(old, &mut migration, &base)?;
        history::take_out_stored_rows(old, &migration.adjusted, &mut base)?;
        let mut defined = base.catalog.clone();
        migration.redefine(&mut defined);
        let mut empty = defined.clone();
        for table in &migration.definition.tables {
            empty.table_mut(table).days.clear();
        }
        let core = old.beside(Arc::clone(&migration.layout), empty, base.clone())?;
        let mut backfill = Self { old, core, migration, followed: Catalog::default() };

        let (core, Migration { kept, adjusted, keeps_rows, .. }) = (Arc::clone(&backfill.core), &backfill.migration);
        let rollups = || core.pipeline.rollups.iter().map(|rollup| &rollup.name);
        let restored: Vec<bool> = rollups().map(|name| kept.contains(name) || adjusted.contains(name)).collect();
        let (has_rows, runs) = core.find_runs(&base, &restored, *keeps_rows)?;
        core.restore(runs, &defined)?;
        let muted: Vec<bool> = rollups().map(|name| kept.contains(name)).collect();
        core.count_since(&defined, &muted)?;
        backfill.follow(&base.catalog, !has_rows)?;
        core.count_since(&defined, &[])?;
        Ok(backfill)
    }

    /// Follows the old core to where it is now, and returns how long that took.
    pub fn catch_up(&mut self) -> Result<Duration> {
        let (started, latest) = (Instant::now(), Arc::clone(&self.old.ledger.lock().catalog));
        self.follow(&latest, true)?;
        self.core.rehearse_checkpoint().map(|()| started.elapsed())
    }

    /// Takes in the rows that `source` has gained. Unless `feeds`, the dataflow has them already.
    pub fn follow(&mut self, source: &Catalog, feeds: bool) -> Result<()> {
        let (before, mut after) = (Arc::clone(&self.core.ledger.lock().catalog), source.clone());
        self.migration.redefine(&mut after);
        for table in &self.migration.definition.tables {
            after.table_mut(table).days = before.tables[table].days.clone();
        }
        let missing = self.missing(source, &mut after, feeds);
        let tasks = missing.into_iter().map(|missing| {
            let (old, new) = (Arc::clone(self.old), Arc::clone(&self.core));
            move || missing.bring(&old, &new)
        });
        let mut slices = self.core.slices();
        self.core.ordered().run(tasks, |Brought { missing, segment, copy_checksums, flowing }| {
            self.old.check_running()?;
            let stream = missing.conversion.stream;
            let day = after.day_mut(&missing.shelf.table(self.core.stream_name(stream)), missing.number);
            let is_added = missing.day.added.iter().any(|added| Arc::ptr_eq(added, &missing.segment));
            if is_added { &mut day.added } else { &mut day.live }.push(segment);
            day.removed_checksum = day.removed_checksum.wrapping_add(copy_checksums.last().copied().unwrap_or(0));
            for (copy, more) in day.copies.iter_mut().zip(copy_checksums).filter(|(_, more)| *more != 0) {
                Arc::make_mut(copy).checksum = copy.checksum.wrapping_add(more);
            }
            let mut flowing = flowing.into_iter().filter(|rows| !rows.ids.is_empty());
            flowing.try_for_each(|rows| slices.push(Feed { stream, weight: everywhere(1), rows }))
        })?;
        slices.flush()?;

        retention::due_lines(&self.core.pipeline, &after).iter().for_each(|line| after.apply(line));
        let (expiry, mut book) = (retention::expiry(&self.core, &after)?, self.core.ledger.lock());
        (book.catalog, self.followed) = (Arc::new(after), source.clone());
        book.publish(Vec::new(), Command::Expire(expiry)).wait().map(drop)
    }

    /// Gives `after` all of the changed days but their new rows, and returns those: day by day and roots first, so
    /// that most followers find their root at once.
    fn missing(&self, source: &Catalog, after: &mut Catalog, feeds: bool) -> Vec<Missing> {
        let mut all = Vec::new();
        for name in self.core.pipeline.stream_names() {
            let Ok(was) = self.old.pipeline.stream(name) else { continue };
            let Some(conversion) = &self.migration.conversions[was] else { continue };
            for (shelf, table) in Shelf::ALL.map(|shelf| (shelf, shelf.table(name))) {
                for (&number, day) in source.tables.get(&table).into_iter().flat_map(|table| &table.days) {
                    let followed = self.followed.day(&table, number);
                    if followed.is_some_and(|followed| Arc::ptr_eq(followed, day)) {
                        continue;
                    }
                    let own = after.day_mut(&table, number);
                    (own.settled, own.removed) = (day.settled.clone(), day.removed.clone());
                    if followed.is_none() {
                        let kept = |checksum: u64| if conversion.rewrites(shelf) { 0 } else { checksum };
                        let copy =
                            |copy: &Arc<Copy>| Arc::new(Copy { checksum: kept(copy.checksum), ..Copy::clone(copy) });
                        own.copies = day.copies.iter().map(copy).collect();
                        own.removed_checksum = kept(day.removed_checksum);
                    }
                    let known = own.segments().fold(Ids::new(), |ids, segment| ids | &segment.ids);
                    let flowing = if feeds && shelf == Shelf::Rows { day.flowing() } else { Ids::new() };
                    for segment in day.segments().filter(|segment| !segment.ids.is_subset(&known)) {
                        let ids = &segment.ids - &known;
                        let (conversion, day, segment) = (Arc::clone(conversion), Arc::clone(day), Arc::clone(segment));
                        all.push(Missing {
                            conversion,
                            was,
                            shelf,
                            number,
                            day,
                            segment,
                            flowing: &ids & &flowing,
                            ids,
                        });
                    }
                }
            }
        }
        all.sort_by_key(|missing| missing.number);
        all
    }
}

impl Drop for Backfill<'_> {
    fn drop(&mut self) {
        if self.old.successor.get().is_none() {
            self.core.stop();
        }
    }
}
