//! The rows of `NAME_events` and `NAME_sessions` for some keys, from the session's arrangement.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, TimestampMicrosecondArray, new_null_array};
use arrow::compute::{concat_batches, interleave};
use arrow::datatypes::SchemaRef;
use hashbrown::{HashMap, HashSet};
use trueup_dataflows::keys::time_of;
use trueup_dataflows::{Event, Slice, session_events};

use super::{Change, Piece, TableRows};
use crate::cluster::decode_rows;
use crate::engine::retention;
use crate::engine::snapshot::Reading;
use crate::pipeline::{Input, Origin, Session};
use crate::store::Ids;
use crate::{Error, Result};

/// An event, with its key and its stream.
pub type Keyed<'a> = (u128, usize, Event<'a>);

/// A root, and for each follower its count of events and the time of the first.
pub type Tallied<'a> = (Event<'a>, Vec<(i64, Option<i64>)>);

/// Makes a session's rows at one snapshot.
pub struct SessionRows<'a> {
    pub reading: &'a Reading,
    pub session: usize,
    /// The key of all the rows, if that is known: a column of one value for each of its parts.
    pub key: Option<&'a [ArrayRef]>,
}

impl SessionRows<'_> {
    fn declared(&self) -> &Session {
        &self.reading.core.pipeline.sessions[self.session]
    }

    /// The events of whole keys that are within retention.
    pub fn events<'a>(&self, rows: Option<&'a Slice>) -> Vec<Keyed<'a>> {
        let (core, catalog) = (&self.reading.core, &self.reading.snapshot.catalog);
        let horizons = retention::starts(core, catalog, |table| table.horizon);
        let lines = retention::starts(core, catalog, |table| table.line);
        let mut events =
            rows.map_or_else(Vec::new, |rows| session_events(&core.layout.plan, self.session, &horizons, rows));
        events.retain(|(_, stream, event)| time_of(event.row) >= lines[*stream]);
        events
    }

    pub fn tally<'a>(&self, events: &[Keyed<'a>]) -> Vec<Tallied<'a>> {
        let members = &self.declared().members;
        let (mut roots, mut places) = (Vec::<Tallied>::new(), HashMap::new());
        for (_, stream, event) in events {
            let Some(follower) = members[1..].iter().position(|member| member.stream == *stream) else {
                places.insert(event.row.as_ptr(), roots.len());
                roots.push((*event, vec![(0, None); members.len() - 1]));
                continue;
            };
            if let Some(&place) = event.root.and_then(|root| places.get(&root.as_ptr())) {
                let (count, first) = &mut roots[place].1[follower];
                *count += 1;
                first.get_or_insert(time_of(event.row));
            }
        }
        roots
    }

    /// Every column of these events of one member, by its place in the stream.
    fn own_columns(&self, member: usize, events: &[Event<'_>]) -> Result<BTreeMap<usize, ArrayRef>> {
        let (core, member) = (&self.reading.core, &self.declared().members[member]);
        let all = Vec::from_iter(0..core.pipeline.streams[member.stream].columns.len());
        let rows = events.iter().map(|event| Some(event.row));
        let mut columns = BTreeMap::from_iter(decode_rows(&core.layout, member.stream, rows, &all)?);
        // Unless a feed is declared, the arrangement may know parts of the key only by their hash.
        let missing: Vec<usize> = all.into_iter().filter(|column| !columns.contains_key(column)).collect();
        if let Some(key) = self.key {
            for (column, value) in member.key.iter().zip(key) {
                columns.insert(*column, interleave(&[value], &vec![(0, 0); events.len()])?);
            }
        } else if !missing.is_empty() {
            columns.extend(missing.iter().copied().zip(self.fetch(member.stream, events, &missing)?));
        }
        Ok(columns)
    }

    /// Reads columns of events from the store.
    fn fetch(&self, stream: usize, events: &[Event<'_>], columns: &[usize]) -> Result<Vec<ArrayRef>> {
        let ids: Ids = events.iter().map(|event| event.id).collect();
        let (mut batches, mut places) = (Vec::new(), HashMap::new());
        let days = self.reading.core.zone.days(&events.iter().map(|event| time_of(event.row)).collect::<Vec<_>>());
        let days = days.iter().copied().min().unwrap_or(0)..=days.iter().copied().max().unwrap_or(0);
        self.reading.fetch(stream, days, &ids, columns, |rows| {
            places.extend(rows.ids.iter().enumerate().map(|(row, &id)| (id, (batches.len(), row))));
            batches.push(rows.batch);
            Ok(())
        })?;
        let places: Option<Vec<_>> = events.iter().map(|event| places.get(&event.id).copied()).collect();
        let places = places.ok_or_else(|| Error::Internal("an event is not among the stored rows".to_owned()))?;
        let gather = |column| {
            let parts: Vec<_> = batches.iter().map(|batch| batch.column(column).as_ref()).collect();
            Ok(interleave(&parts, &places)?)
        };
        (0..columns.len()).map(gather).collect()
    }

    /// Rows of `NAME_events`, a stream at a time.
    pub fn event_rows(&self, schema: &SchemaRef, all: &[Keyed<'_>]) -> Result<TableRows> {
        let (session, layout) = (self.declared(), &self.reading.core.layout);
        let root = session.members[0].stream;
        let root_columns = Vec::from_iter(0..layout.pipeline.streams[root].columns.len());
        let (mut batches, mut ids) = (Vec::new(), Vec::new());
        for (index, member) in session.members.iter().enumerate() {
            let events: Vec<_> = all.iter().filter(|event| event.1 == member.stream).map(|event| event.2).collect();
            if events.is_empty() {
                continue;
            }
            let own = self.own_columns(index, &events)?;
            let wanted = if index == 0 { &[][..] } else { &root_columns };
            let roots = BTreeMap::from_iter(decode_rows(layout, root, events.iter().map(|event| event.root), wanted)?);
            let nth = || Int64Array::from_iter(events.iter().map(|event| event.root.map(|_| event.nth as i64)));
            let columns = session.events.iter().map(|column| match &column.origins[index] {
                Origin::Input(Input::Own(column)) => Ok(Arc::clone(&own[column])),
                Origin::Input(Input::Root(column)) => Ok(Arc::clone(&roots[column])),
                Origin::Input(Input::Nth) => Ok(Arc::new(nth()) as ArrayRef),
                Origin::Constant(value) => value.to_array_of_size(events.len()),
                Origin::Null => Ok(new_null_array(&column.data_type, events.len())),
            });
            let columns = columns.collect::<Result<_, _>>().map_err(|error| Error::Internal(error.to_string()))?;
            let rows = TableRows::new(schema, columns, events.iter().map(|event| event.id).collect())?;
            batches.push(rows.batch);
            ids.extend(rows.ids);
        }
        Ok(TableRows { batch: concat_batches(schema, &batches)?, ids })
    }

    /// Rows of `NAME_sessions`.
    pub fn session_rows(&self, schema: &SchemaRef, roots: &[Tallied<'_>]) -> Result<TableRows> {
        if roots.is_empty() {
            return Ok(TableRows::none(schema));
        }
        let (members, events) = (&self.declared().members, roots.iter().map(|root| root.0).collect::<Vec<_>>());
        let mut own = self.own_columns(0, &events)?;
        let time = own.remove(&self.reading.core.pipeline.streams[members[0].stream].time);
        let mut columns: Vec<ArrayRef> = time.into_iter().chain(own.into_values()).collect();
        for follower in 0..members.len() - 1 {
            let tallies = || roots.iter().map(|root| root.1[follower]);
            let firsts = TimestampMicrosecondArray::from_iter(tallies().map(|(_, first)| first));
            columns.push(Arc::new(Int64Array::from_iter_values(tallies().map(|(count, _)| count))));
            columns.push(Arc::new(firsts.with_data_type(schema.field(0).data_type().clone())));
        }
        TableRows::new(schema, columns, events.iter().map(|event| event.id).collect())
    }
}

/// Leaves of each side what the other lacks, so that only that is decoded.
fn keep_differing<T, K: Hash + Eq>(sides: &mut [Vec<T>; 2], identity: impl Fn(&T) -> K) {
    if sides.iter().all(|side| !side.is_empty()) {
        let [before, after] = sides.each_ref().map(|side| side.iter().map(&identity).collect::<HashSet<_>>());
        sides[0].retain(|row| !after.contains(&identity(row)));
        sides[1].retain(|row| !before.contains(&identity(row)));
    }
}

fn is_within(times: &RangeInclusive<i64>, event: &Event<'_>) -> bool {
    times.contains(&time_of(event.row))
}

impl Change {
    /// Before and after. Only the first has the files of rows that have gone.
    fn session_rows(&self, session: usize) -> [SessionRows<'_>; 2] {
        let readings = [self.before.as_ref().unwrap_or(&self.after), &self.after];
        readings.map(|reading| SessionRows { reading, session, key: None })
    }

    pub(super) fn of_events(&self, session: usize, schema: &SchemaRef, rows: &[Option<Slice>; 2]) -> Result<Piece> {
        let [before, after] = self.session_rows(session);
        // The same retention holds on both sides, so that what expires is not retracted.
        let mut sides = rows.each_ref().map(|rows| after.events(rows.as_ref()));
        sides.iter_mut().for_each(|side| side.retain(|(.., event)| is_within(&self.times, event)));
        keep_differing(&mut sides, |(.., event)| (event.id, event.root, event.nth));
        Ok(Piece { gone: before.event_rows(schema, &sides[0])?, came: after.event_rows(schema, &sides[1])? })
    }

    pub(super) fn of_sessions(&self, session: usize, schema: &SchemaRef, rows: &[Option<Slice>; 2]) -> Result<Piece> {
        let [before, after] = self.session_rows(session);
        let mut sides = rows.each_ref().map(|rows| after.tally(&after.events(rows.as_ref())));
        sides.iter_mut().for_each(|side| side.retain(|(root, _)| is_within(&self.times, root)));
        keep_differing(&mut sides, |(root, tallies)| (root.id, tallies.clone()));
        Ok(Piece { gone: before.session_rows(schema, &sides[0])?, came: after.session_rows(schema, &sides[1])? })
    }
}
