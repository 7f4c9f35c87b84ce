//! The rollups' expressions, lent to the dataflow: events to columns, columns to groups and lanes.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, TimestampMicrosecondArray};
use arrow::datatypes::TimestampMicrosecondType;
use trueup_dataflows::keys::time_of;
use trueup_dataflows::{Evaluate, Event, Sums, Table};

use super::{Failure, Layout, groups};
use crate::pipeline::{Contribution, Feed, Input, Lane, RollupSource};
use crate::{Result, codec};

/// For each rollup, the time from which events count.
pub type Since = Rc<RefCell<Vec<i64>>>;

/// Events of one stream, by column.
struct Events<'a> {
    inputs: BTreeMap<Input, ArrayRef>,
    times: &'a [i64],
    ids: &'a [u64],
    signs: &'a [i8],
}

pub struct Expressions {
    layout: Arc<Layout>,
    since: Since,
    failure: Arc<Failure>,
    groups: codec::Rows,
    values: codec::Rows,
}

/// The rollups that read a stream's rows in a table, with their expressions for it.
fn feeds(layout: &Layout, table: Table, stream: usize) -> impl Iterator<Item = (usize, &Feed)> {
    let source = match table {
        Table::Stream => RollupSource::Stream(stream),
        Table::Events(session) => RollupSource::Events(session),
    };
    let rollups = layout.pipeline.rollups.iter().enumerate().filter(move |(_, rollup)| rollup.source == source);
    rollups.filter_map(move |(number, rollup)| Some((number, rollup.feeds.iter().find(|feed| feed.stream == stream)?)))
}

/// Reads the `wanted` columns, ascending, of a stream's encoded rows. A missing row gives nulls.
pub fn decode<'a>(
    layout: &Layout,
    stream: usize,
    rows: impl Iterator<Item = Option<&'a [u8]>> + Clone,
    wanted: &[usize],
) -> Result<Vec<(usize, ArrayRef)>> {
    let (declared, mut columns) = (&layout.pipeline.streams[stream], Vec::new());
    let kind = |column: usize| declared.schema.field(column).data_type();
    if wanted.contains(&declared.time) {
        let times: Vec<i64> = rows.clone().map(|row| row.map_or(0, time_of)).collect();
        let nulls = rows.clone().any(|row| row.is_none()).then(|| rows.clone().map(|row| row.is_some()).collect());
        let times = TimestampMicrosecondArray::new(times.into(), nulls).with_data_type(kind(declared.time).clone());
        columns.push((declared.time, Arc::new(times) as ArrayRef));
    }
    let Some(&last) = wanted.iter().rfind(|&&column| column != declared.time) else { return Ok(columns) };
    let mut cursors: Vec<&[u8]> = rows.map(|row| row.and_then(|row| row.get(8..)).unwrap_or_default()).collect();
    let carried = layout.carried[stream].iter().take_while(|&&column| column <= last);
    let read =
        codec::read_columns(carried.clone().map(|column| (kind(*column), wanted.contains(column))), &mut cursors)?;
    columns.extend(carried.copied().filter(|column| wanted.contains(column)).zip(read));
    Ok(columns)
}

impl Expressions {
    pub fn new(layout: Arc<Layout>, since: Since, failure: Arc<Failure>) -> Self {
        Self { layout, since, failure, groups: codec::Rows::default(), values: codec::Rows::default() }
    }

    /// Every input that some feed needs, decoded once.
    fn inputs(&self, table: Table, stream: usize, events: &[Event<'_>]) -> Result<BTreeMap<Input, ArrayRef>> {
        let layout = &*self.layout;
        let mut wanted: Vec<Input> = feeds(layout, table, stream).flat_map(|(_, feed)| &feed.inputs).copied().collect();
        wanted.sort_unstable();
        let (mut own, mut root, mut inputs) = (Vec::new(), Vec::new(), BTreeMap::new());
        for input in wanted {
            match input {
                Input::Own(column) => own.push(column),
                Input::Root(column) => root.push(column),
                Input::Nth => {
                    let nth =
                        || events.iter().map(|event| event.root.map(|_| event.nth as i64)).collect::<Int64Array>();
                    inputs.entry(input).or_insert_with(|| Arc::new(nth()) as ArrayRef);
                }
            }
        }
        let own = decode(layout, stream, events.iter().map(|event| Some(event.row)), &own)?;
        inputs.extend(own.into_iter().map(|(column, values)| (Input::Own(column), values)));
        if let Table::Events(session) = table {
            let root =
                decode(layout, layout.plan.sessions[session].root, events.iter().map(|event| event.root), &root)?;
            inputs.extend(root.into_iter().map(|(column, values)| (Input::Root(column), values)));
        }
        Ok(inputs)
    }

    /// Adds what rows give a table as they stand: a stream's own, or the events of a session whose roots they are.
    pub fn count(
        &mut self,
        table: Table,
        stream: usize,
        rows: &RecordBatch,
        ids: &[u64],
        sign: i8,
        sums: &mut Sums<'_>,
    ) {
        let own = |input: &Input| if let Input::Own(column) = *input { Some((*input, column)) } else { None };
        let wanted = feeds(&self.layout, table, stream).flat_map(|(_, feed)| &feed.inputs).filter_map(own);
        // A repeat is taken back from its encoded form, which must give the same.
        let inputs = wanted.map(|(input, column)| (input, codec::as_read_back(rows.column(column)))).collect();
        let times = rows.column(self.layout.pipeline.streams[stream].time).as_primitive::<TimestampMicrosecondType>();
        let events = Events { inputs, times: times.values(), ids, signs: &vec![sign; ids.len()] };
        let added = self.add(table, stream, &events, sums);
        self.fail_step_on(added);
    }

    /// Nothing of the step that is under way is then shown.
    fn fail_step_on(&self, result: Result<()>) {
        _ = result.map_err(|error| self.failure.raise(error));
    }

    fn add(&mut self, table: Table, stream: usize, events: &Events<'_>, sums: &mut Sums<'_>) -> Result<()> {
        let Events { inputs, times, ids, signs } = events;
        for (rollup, feed) in feeds(&self.layout, table, stream) {
            let since = self.since.borrow()[rollup];
            if since == i64::MAX {
                continue;
            }
            let arguments: Vec<_> = feed.inputs.iter().map(|input| Arc::clone(&inputs[input])).collect();
            let Contribution { keep, keys, lanes, values, failures } = feed.evaluate(&arguments, ids.len());
            self.groups.encode(None, &keys.iter().collect::<Vec<_>>(), ids.len())?;
            let first_kind = keys.first().map(Array::data_type);
            let first = |group: &[u8]| first_kind.map_or(0, |kind| codec::value_length(kind, group));
            let counts = |index: usize| keep.as_ref().is_none_or(|keep| keep.value(index)) && times[index] >= since;
            for (index, (&sign, group)) in signs.iter().zip(self.groups.iter()).enumerate() {
                if !counts(index) {
                    continue;
                }
                sums.add(rollup, group, first(group), |totals| {
                    for (lane, values) in &lanes {
                        let value = match values {
                            Lane::One => 1,
                            Lane::Flag(flags) => flags.value(index).into(),
                            Lane::Int(ints) if ints.is_valid(index) => ints.values()[index].into(),
                            Lane::Wide(wide) if wide.is_valid(index) => wide.values()[index],
                            _ => 0,
                        };
                        totals[*lane] = totals[*lane].wrapping_add(if sign < 0 { -value } else { value });
                    }
                });
            }
            for (set, values, present) in &values {
                self.values.encode(None, &[values], ids.len())?;
                let (mut record, pairs) = (Vec::new(), self.groups.iter().zip(self.values.iter()));
                for (index, (&sign, (group, value))) in signs.iter().zip(pairs).enumerate() {
                    if present.as_ref().is_none_or(|present| present.value(index)) && counts(index) {
                        groups::write_member(group, *set, value, &mut record);
                        sums.count(rollup, &record, group.len(), first(group), sign.into());
                    }
                }
            }
            for (index, cause) in failures.iter().filter(|(index, _)| times[*index] >= since) {
                let group = groups::failed(ids[*index], cause);
                sums.add(rollup, &group, groups::FAILED.len(), |lanes| lanes[0] += i128::from(signs[*index]));
            }
        }
        Ok(())
    }
}

impl Evaluate for Expressions {
    fn reads(&self, table: Table, stream: usize) -> bool {
        feeds(&self.layout, table, stream).next().is_some()
    }

    fn evaluate(&mut self, table: Table, stream: usize, events: &[Event<'_>], sums: &mut Sums<'_>) {
        let times = Vec::from_iter(events.iter().map(|event| time_of(event.row)));
        let (ids, signs): (Vec<_>, Vec<_>) = events.iter().map(|event| (event.id, event.sign)).unzip();
        let added = self.inputs(table, stream, events).and_then(|inputs| {
            self.add(table, stream, &Events { inputs, times: &times, ids: &ids, signs: &signs }, sums)
        });
        self.fail_step_on(added);
    }
}
