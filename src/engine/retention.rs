//! Retention: a *line* before which days are closed and hidden, and a *horizon* before which they are gone.
//!
//! The horizon trails the line by enough that nothing which can still change depends on a row that is gone.
//! Rows expire without retraction, so rollups keep what they gave.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, Date32Array, Int64Array};
use arrow::datatypes::DataType;
use trueup_dataflows::{Arrangement, keys};

use super::checkpoint::LastCheckpoint;
use super::clock;
use super::core::{Core, everywhere};
use super::pieces::Shelf;
use super::snapshot::Reading;
use super::stream_scan::whole_days;
use super::write::Turn;
use crate::cluster::{Command, Expiry, Side};
use crate::pipeline::Pipeline;
use crate::sql::Zone;
use crate::store::{Action, Catalog, Definition, Ids, Table};
use crate::{Result, codec};

/// The streams that are joined to one through sessions, itself included, and how many days of their rows
/// before the line can matter to a row after it.
fn joined_to(pipeline: &Pipeline, stream: usize) -> (BTreeSet<usize>, i32) {
    let (mut streams, mut reach) = (BTreeSet::from([stream]), 0_i64);
    for session in pipeline.sessions.iter().cycle().take(pipeline.sessions.len().pow(2)) {
        if session.members.iter().any(|member| streams.contains(&member.stream)) {
            streams.extend(session.members.iter().map(|member| member.stream));
            let within = session.members.iter().map(|member| member.within).max().unwrap_or(0);
            reach = reach.max(within.saturating_add(session.early.saturating_mul(2)));
        }
    }
    let gap = streams.iter().filter_map(|&stream| pipeline.streams[stream].repeats_within).max().unwrap_or(0);
    // One day more, since some days are shorter than 24 hours.
    (streams, whole_days(reach.saturating_add(gap)) + 1)
}

/// A rollup's grouping column of time, and the least value of it that is kept, encoded.
pub fn rollup_line(core: &Core, catalog: &Catalog, rollup: usize) -> Result<Option<(usize, Vec<u8>)>> {
    let declared = &core.pipeline.rollups[rollup];
    let line = catalog.definition.rollups.get(&declared.name).and_then(|state| state.line);
    let (Some(day), Some(key)) = (line, declared.retained_by) else { return Ok(None) };
    let value: ArrayRef = match declared.stored_types[key] {
        DataType::Date32 => Arc::new(Date32Array::from(vec![day])),
        _ => Arc::new(Int64Array::from(vec![core.zone.day_start(day)])),
    };
    let mut rows = codec::Rows::default();
    rows.encode(None, &[&value], 1)?;
    Ok(rows.iter().next().map(|line| (key, line.to_vec())))
}

/// For each stream, the time at which a day of its table starts, if it has that day.
pub fn starts(core: &Core, catalog: &Catalog, day: fn(&Table) -> Option<i32>) -> Vec<i64> {
    let days = core.pipeline.streams.iter().map(|stream| day(catalog.tables.get(&stream.name)?));
    days.map(|day| day.map_or(i64::MIN, |day| core.zone.day_start(day))).collect()
}

/// What the dataflow may forget under a catalog.
pub fn expiry(core: &Core, catalog: &Catalog) -> Result<Expiry> {
    let tables = || core.pipeline.streams.iter().map(|stream| catalog.tables.get(&stream.name));
    let horizons = starts(core, catalog, |table| table.horizon);
    let gone = tables().flatten().filter(|table| table.horizon.is_some()).map(|table| table.ids_gone());
    let lines = (0..core.pipeline.rollups.len()).map(|rollup| rollup_line(core, catalog, rollup));
    Ok(Expiry { horizons, gone: gone.collect(), lines: lines.collect::<Result<_>>()? })
}

/// The actions that bring every line up to the clock. Once a stream has taken a row, lines never move back.
pub fn due_lines(pipeline: &Pipeline, catalog: &Catalog) -> Vec<Action> {
    let (now, zone) = (clock::now(catalog), Zone::new(pipeline.timezone));
    let is_fresh = clock::is_fresh(pipeline, catalog);
    let moves = |from: Option<i32>, to: Option<i32>| to > from || is_fresh && to.is_some() && to != from;
    let line = |retention: Option<i64>| retention.map(|length| zone.day(now.saturating_sub(length)));
    let mut actions = Vec::new();
    for (number, stream) in pipeline.streams.iter().enumerate() {
        // A window that has been made longer reaches rows that are gone, so the days that it needs close too.
        let (joined, margin) = joined_to(pipeline, number);
        let horizon =
            joined.iter().filter_map(|&other| catalog.tables.get(&pipeline.streams[other].name)?.horizon).max();
        for shelf in Shelf::ALL {
            let table = shelf.table(&stream.name);
            let needed = horizon.filter(|_| shelf == Shelf::Rows).map(|horizon| horizon.saturating_add(margin));
            let current = catalog.tables.get(&table).and_then(|table| table.line);
            actions.extend(
                line(stream.retention)
                    .max(needed)
                    .filter(|&day| moves(current, Some(day)))
                    .map(|day| Action::Line { table, day }),
            );
        }
    }
    let mut definition = None;
    for rollup in &pipeline.rollups {
        let due = line(rollup.retention);
        if catalog.definition.rollups.get(&rollup.name).is_some_and(|state| moves(state.line, due)) {
            let definition = definition.get_or_insert_with(|| Definition::clone(&catalog.definition));
            definition.rollups.entry(rollup.name.clone()).and_modify(|state| state.line = due);
        }
    }
    actions.extend(definition.map(|definition| Action::Define(Arc::new(definition))));
    actions
}

impl Core {
    pub fn advance_lines(&self) -> Result<()> {
        let visible = {
            let mut book = self.ledger.lock();
            book.advance_clock(&self.pipeline)?;
            let actions = due_lines(&self.pipeline, &book.catalog);
            if actions.is_empty() {
                return Ok(());
            }
            book.record(actions, None)?;
            book.backlog.urgent = true;
            book.publish(Vec::new(), Command::Expire(expiry(self, &book.catalog)?))
        };
        visible.wait().map(drop)
    }

    /// For each table that has days to drop, its new horizon.
    fn due_horizons(&self, catalog: &Catalog) -> BTreeMap<String, i32> {
        let line = |table: &str| catalog.tables.get(table).and_then(|table| table.line);
        let mut horizons = BTreeMap::new();
        for (number, stream) in self.pipeline.streams.iter().enumerate() {
            // A stream that is kept for ever has no line, and keeps all that is joined to it.
            let (joined, margin) = joined_to(&self.pipeline, number);
            let least = joined.iter().map(|&other| line(self.stream_name(other))).min().flatten();
            horizons.extend(least.map(|line| (stream.name.clone(), line.saturating_sub(margin))));
            let others = [Shelf::Filtered, Shelf::Rejected].map(|shelf| shelf.table(&stream.name));
            horizons.extend(others.into_iter().filter_map(|table| line(&table).map(|line| (table, line))));
        }
        horizons.retain(|table, horizon| {
            catalog.tables.get(table).is_some_and(|table| table.days.range(..*horizon).next().is_some())
        });
        horizons
    }

    /// Drops the days that are due. It is durable only with the checkpoint that follows, which is also the first
    /// to hold in its rollups everything that those days gave.
    pub fn expire(self: &Arc<Self>, last: &mut LastCheckpoint) -> Result<()> {
        if self.due_horizons(&self.applier.snapshot().catalog).is_empty() {
            return Ok(());
        }
        // A correction that is under way compares against these days; the next checkpoint will do.
        let Some(_turn) = self.turns.claim_within(Turn::Staging, Duration::ZERO) else { return Ok(()) };
        let mut book = self.ledger.lock();
        let reading = Reading::new(self, book.publish(Vec::new(), Command::None).wait()?);
        let (before, horizons) = (Arc::clone(&book.catalog), self.due_horizons(&book.catalog));
        last.before_expiry.get_or_insert_with(|| Arc::clone(&before));

        // A repeat whose first row goes must stay a repeat, so it leaves the dataflow for good.
        let starts: Vec<_> =
            horizons.iter().map(|(table, &day)| (&before.tables[table], self.zone.day_start(day))).collect();
        let mut orphans = Ids::new();
        reading.all_marks(Arrangement::Repeats, Side::Live, |id, standing, _| {
            if !standing.is_empty()
                && starts.iter().any(|(table, start)| table.owns(id) && keys::time_of(standing) < *start)
            {
                orphans.insert(id);
            }
        })?;
        let mut settled = Vec::new();
        for (table, &horizon) in &horizons {
            let Ok(stream) = self.pipeline.stream(table) else { continue };
            for (&number, day) in before.tables[table].days.range(horizon..) {
                let ids = day.flowing() & &orphans;
                if !ids.is_empty() {
                    Arc::make_mut(&mut book.catalog).day_mut(table, number).settled |= ids;
                    settled.push((stream, table, number, day));
                }
            }
        }
        book.publish(Vec::new(), Command::None).wait()?;
        for (stream, table, number, day) in settled {
            let sent = self.send_difference(stream, day, &book.catalog.tables[table].days[&number], everywhere);
            sent.map_err(|error| self.failure.raise(error))?;
        }

        for (table, &horizon) in &horizons {
            let table = Arc::make_mut(&mut book.catalog).table_mut(table);
            (table.days, table.horizon) = (table.days.split_off(&horizon), Some(horizon));
        }
        book.publish(Vec::new(), Command::Expire(expiry(self, &book.catalog)?)).wait().map(drop)
    }
}
