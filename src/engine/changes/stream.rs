//! The rows that start or cease to stand in a stream, found from the two catalogs and the marks of repeats.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray};
use arrow::compute::filter_record_batch;
use arrow::datatypes::TimestampMicrosecondType;
use trueup_dataflows::Arrangement;

use super::{Change, Piece, TableRows};
use crate::Result;
use crate::cluster::Side;
use crate::engine::snapshot::Reading;
use crate::store::{Day, Ids, Rows};

impl Change {
    pub(super) fn of_stream<T: Send + 'static>(
        &self,
        stream: usize,
        work: impl Fn(Piece) -> Result<T> + Clone + Send + 'static,
        mut take: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let core = &self.after.core;
        let Some(table) = self.after.snapshot.catalog.tables.get(core.stream_name(stream)) else { return Ok(()) };
        let mut marked = Ids::new();
        if self.before.is_some() {
            self.after.all_marks(Arrangement::Repeats, Side::Added, |id, _, _| {
                marked.extend(table.owns(id).then_some(id));
            })?;
        }
        // Where clocks go back across midnight, a later time can have an earlier day.
        let near = |day: i32| {
            core.zone.day_start(day + 2) > *self.times.start() && core.zone.day_start(day - 1) <= *self.times.end()
        };
        let empty = Arc::default();
        for (number, new) in table.shown() {
            let old = self.before.as_ref().and_then(|old| old.snapshot.catalog.day(core.stream_name(stream), number));
            let old = old.unwrap_or(&empty);
            let is_marked = || !marked.is_empty() && new.segments().any(|segment| !segment.ids.is_disjoint(&marked));
            if Arc::ptr_eq(old, new) && !is_marked() || !near(number) {
                continue;
            }
            let (were, are) = (old.flowing(), new.flowing());
            let touched = (&were ^ &are) | &marked;
            let standing = |reading: &Reading, ids: Ids| reading.repeats_among(&ids).map(|repeats| ids - repeats);
            let stood = self.before.as_ref().map_or(Ok(Ids::new()), |before| standing(before, were & &touched))?;
            let stand = standing(&self.after, are & &touched)?;
            self.read_pieces(stream, old, &(&stood - &stand), false, &work, &mut take)?;
            self.read_pieces(stream, new, &(&stand - &stood), true, &work, &mut take)?;
        }
        Ok(())
    }

    fn read_pieces<T: Send + 'static>(
        &self,
        stream: usize,
        day: &Day,
        ids: &Ids,
        came: bool,
        work: &(impl Fn(Piece) -> Result<T> + Clone + Send + 'static),
        take: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let (core, work, times) = (&self.after.core, work.clone(), self.times.clone());
        let (schema, time) = (Arc::clone(&core.pipeline.streams[stream].schema), core.pipeline.streams[stream].time);
        let piece = move |Rows { ids, batch }| {
            let within = batch.column(time).as_primitive::<TimestampMicrosecondType>();
            let within = BooleanArray::from_unary(within, |time| times.contains(&time));
            let columns = filter_record_batch(&batch, &within)?.columns()[..schema.fields().len()].to_vec();
            let rows = TableRows::new(&schema, columns, within.values().set_indices().map(|row| ids[row]).collect())?;
            let none = TableRows::none(&schema);
            work(if came { Piece { gone: none, came: rows } } else { Piece { gone: rows, came: none } })
        };
        core.read_day(stream, day, ids, piece, take)
    }
}
