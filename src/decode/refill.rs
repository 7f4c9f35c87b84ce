//! Stored rows of a stream, brought to other columns as if they had come under those.
//!
//! The values of the columns that go are put back among the undeclared fields, and the columns that come take theirs
//! from there. A value that does not convert leaves a null, and stays where it is.

mod fields;
mod values;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringBuilder, new_null_array};
use parking_lot::Mutex;

use super::finish::{Failure, check_years};
use super::json::unquote;
use super::layout::{Layout, path_of};
use super::{Origin, convert};
use crate::pipeline::{Column, Pipeline, Stream};
use crate::{Error, Result};
use fields::Fields;

/// Where a new column's values come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fill {
    /// An old column, as it is.
    Same(usize),
    /// Its field; but where `unless` has a value, that old column.
    Field {
        unless: Option<usize>,
    },
    Computed,
}

impl Fill {
    /// Whether `column` has the values that it had under the same name in `old`.
    pub fn is_as_it_was(self, old: &Stream, column: &Column) -> bool {
        matches!(self, Self::Same(was) if old.columns[was].name == column.name)
    }
}

pub struct Refill {
    old: (Arc<Pipeline>, usize),
    layout: Layout,
    /// For each new column.
    pub fills: Vec<Fill>,
    /// The old columns whose values are lost, since the stream keeps no undeclared fields.
    pub discarded: Vec<usize>,
    /// The old columns that are put among the fields, outer paths first, and whether each is to stay there.
    returned: Vec<(usize, bool)>,
    /// For each new column with values that did not convert: how many, and why the first did not.
    misfits: Mutex<BTreeMap<usize, (u64, String)>>,
}

/// Whether one of the fields is the other, or within it.
fn overlap(a: &Column, b: &Column) -> bool {
    let within = |inner, outer| {
        let rest = path_of(inner).strip_prefix(path_of(outer));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    };
    a.sql.is_none() && b.sql.is_none() && (within(a, b) || within(b, a))
}

fn fills(old: &Stream, new: &Stream) -> Vec<Fill> {
    let mut fills = vec![Fill::Computed; new.columns.len()];
    fills[new.time] = Fill::Same(old.time);
    let others = || new.columns.iter().enumerate().filter(|(at, _)| *at != new.time);
    for (at, column) in others().filter(|(_, column)| column.sql.is_none()) {
        let is_alike = |was: &Column| was.sql.is_none() && path_of(was) == path_of(column) && was.kind == column.kind;
        fills[at] = match old.columns.iter().position(|was| is_alike(was) && was.format == column.format) {
            Some(same) => Fill::Same(same),
            None => Fill::Field { unless: old.columns.iter().position(is_alike) },
        };
    }
    for (at, column) in others() {
        let Some(expression) = &column.computed else { continue };
        let is_as_it_was = |input: &usize| fills[*input].is_as_it_was(old, &new.columns[*input]);
        let same = old.columns.iter().position(|was| was.sql == column.sql && was.kind == column.kind);
        fills[at] = same.filter(|_| expression.columns().iter().all(is_as_it_was)).map_or(Fill::Computed, Fill::Same);
    }
    fills
}

impl Refill {
    /// The two streams' time columns are taken to be the same.
    pub fn new(before: &Arc<Pipeline>, was: usize, after: &Arc<Pipeline>, is: usize) -> Result<Self> {
        let (old, new) = (&before.streams[was], &after.streams[is]);
        let fills = fills(old, new);
        let is_carried =
            |at: usize| fills.iter().any(|&fill| fill == Fill::Same(at) || fill == Fill::Field { unless: Some(at) });
        let is_read = |column: &Column| {
            new.columns
                .iter()
                .zip(&fills)
                .any(|(other, fill)| matches!(fill, Fill::Field { .. }) && overlap(column, other))
        };
        let (carried, leaving): (Vec<_>, Vec<_>) =
            (0..old.columns.len()).filter(|&at| old.columns[at].sql.is_none()).partition(|&at| is_carried(at));
        let (leaving, discarded): (Vec<_>, Vec<_>) =
            leaving.into_iter().partition(|&at| new.keep_undeclared || is_read(&old.columns[at]));
        let is_needed =
            |column: &Column| is_read(column) || leaving.iter().any(|&at| overlap(column, &old.columns[at]));
        let lent = carried.into_iter().filter(|&at| is_needed(&old.columns[at])).map(|at| (at, false));
        let mut returned: Vec<_> = leaving.iter().map(|&at| (at, true)).chain(lent).collect();
        returned.sort_by_key(|&(at, _)| path_of(&old.columns[at]).matches('.').count());
        let layout = Layout::new(after, is, Origin::default())?;
        Ok(Self { old: (Arc::clone(before), was), layout, fills, discarded, returned, misfits: Mutex::default() })
    }

    fn old(&self) -> &Stream {
        &self.old.0.streams[self.old.1]
    }

    /// Whether stored rows can stay as they are, unread.
    pub fn changes_nothing(&self) -> bool {
        let (old, new) = (self.old(), self.layout.stream());
        let is_same = |(at, fill): (usize, &Fill)| *fill == Fill::Same(at);
        old.schema == new.schema
            && self.fills.iter().enumerate().all(is_same)
            && new.id.iter().all(|at| old.id.contains(at))
    }

    /// A sentence for each column in which some of the values so far are null because they did not convert.
    pub fn misfits(&self) -> Vec<String> {
        let stream = self.layout.stream();
        let sentence = |(&at, (count, first)): (&usize, &(u64, String))| {
            let (name, column) = (&stream.name, &stream.columns[at]);
            let kept = if column.sql.is_none() { ", and their values stay among the undeclared fields" } else { "" };
            format!(
                "`{name}.{}` is null in {count} stored rows that do not fit it{kept}. The first: {first}",
                column.name
            )
        };
        self.misfits.lock().iter().map(sentence).collect()
    }

    fn count(&self, column: usize, failures: Vec<Failure>) {
        let count = failures.len() as u64;
        if let Some((_, first)) = failures.into_iter().next() {
            self.misfits.lock().entry(column).or_insert((0, first)).0 += count;
        }
    }

    /// From the old stored schema to the new, row for row.
    pub fn convert(&self, old: &RecordBatch) -> Result<RecordBatch> {
        let (stream, schema) = (self.layout.stream(), &self.layout.schema);
        let start = |(at, fill): (usize, &Fill)| match *fill {
            Fill::Same(same) => Arc::clone(old.column(same)),
            _ => new_null_array(schema.field(at).data_type(), old.num_rows()),
        };
        let mut columns: Vec<ArrayRef> = self.fills.iter().enumerate().map(start).collect();
        let undeclared = self.move_fields(old, &mut columns)?;
        for (at, column) in stream.columns.iter().enumerate().filter(|(at, _)| self.fills[*at] == Fill::Computed) {
            let Some(expression) = &column.computed else { continue };
            let evaluated = expression.evaluate(&RecordBatch::try_new(stream.schema.clone(), columns.clone())?);
            let mut failures = evaluated.failures;
            columns[at] = evaluated.values;
            check_years(column, &mut columns[at], &mut failures)?;
            self.count(at, failures);
        }
        columns.push(undeclared);
        Ok(RecordBatch::try_new(Arc::clone(schema), columns)?)
    }

    /// Fails if one of these converted rows lacks a part of its id.
    pub fn check_ids(&self, rows: &RecordBatch) -> Result<()> {
        let stream = self.layout.stream();
        let Some(&lacking) = stream.id.iter().find(|&&at| rows.column(at).null_count() > 0) else { return Ok(()) };
        Err(Error::Refused(format!(
            "stored rows of `{}` have no value that fits `{}`, so it cannot be part of the `id`; nothing has changed. \
             Leave it out, or compute it with `sql` so that every row has one",
            stream.name, stream.columns[lacking].name
        )))
    }

    /// Fills the columns that are read from fields, and returns the fields that are left.
    fn move_fields(&self, old: &RecordBatch, columns: &mut [ArrayRef]) -> Result<ArrayRef> {
        let (was, stream, rows) = (self.old(), self.layout.stream(), old.num_rows());
        let undeclared = old.column(was.columns.len());
        let read = (0..columns.len()).filter(|&at| matches!(self.fills[at], Fill::Field { .. }));
        let mut read: Vec<_> = read.map(|at| (at, self.layout.builder(at, rows, usize::MAX), Vec::new())).collect();
        if self.returned.is_empty() && (read.is_empty() || undeclared.null_count() == rows) {
            return Ok(Arc::clone(undeclared));
        }
        let as_json = |&(at, stays): &(usize, bool)| {
            Ok((
                path_of(&was.columns[at]),
                stays,
                values::as_json(&was.columns[at], self.old.0.timezone, old.column(at))?,
            ))
        };
        let returned = self.returned.iter().map(as_json).collect::<Result<Vec<_>>>()?;
        let (mut fields, mut rest, mut json, mut taken) =
            (Fields::default(), StringBuilder::new(), Vec::new(), Vec::new());
        for (row, object) in undeclared.as_string::<i32>().iter().enumerate() {
            fields.read(object.unwrap_or_default());
            for (path, stays, values) in returned.iter().filter(|(.., values)| values.is_valid(row)) {
                fields.put(path, values.value(row));
                taken.extend(Some(*path).filter(|_| !stays));
            }
            for (at, builder, failures) in &mut read {
                let column = &stream.columns[*at];
                let is_known =
                    matches!(self.fills[*at], Fill::Field { unless: Some(known) } if old.column(known).is_valid(row));
                let found = fields.get(path_of(column), true).filter(|json| json != "null" && !is_known);
                let text =
                    found.as_deref().map(|json| if json.starts_with('"') { unquote(json) } else { Some(json.into()) });
                let pushed = match &text {
                    Some(None) => builder.push(None).and(Err("has half of a surrogate pair".to_owned())),
                    _ => builder.push(text.as_ref().and_then(Option::as_deref)),
                };
                match pushed {
                    Ok(()) => taken.push(path_of(column)),
                    Err(fault) => {
                        let value = text.as_ref().and_then(Option::as_deref).or(found.as_deref());
                        failures.push((row, convert::reason(&column.name, value.unwrap_or_default(), &fault)));
                    }
                }
            }
            taken.drain(..).for_each(|path| fields.remove(path, true));
            json.clear();
            if !fields.is_empty() {
                fields.write(&mut json);
            }
            rest.append_option(simdutf8::basic::from_utf8(&json).ok().filter(|json| !json.is_empty()));
        }
        for (at, builder, mut failures) in read {
            self.layout.remember_size(at, &builder);
            columns[at] = builder.finish(self.layout.schema.field(at).data_type())?;
            check_years(&stream.columns[at], &mut columns[at], &mut failures)?;
            if let Fill::Field { unless: Some(known) } = self.fills[at] {
                let is_known = arrow::compute::is_not_null(old.column(known))?;
                columns[at] = arrow::compute::kernels::zip::zip(&is_known, old.column(known), &columns[at])?;
            }
            self.count(at, failures);
        }
        Ok(Arc::new(rest.finish()))
    }
}
