//! What a change of the pipeline will do to a store, in words.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::conversion::Conversion;
use crate::decode::{Fill, path_of};
use crate::engine::core::date;
use crate::engine::pieces::Shelf;
use crate::engine::retention;
use crate::pipeline::{Column, Difference, Pipeline, Stream};
use crate::sql::Expression;
use crate::store::Catalog;

/// What a change of the pipeline does.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Plan {
    /// One for each difference between the two pipelines.
    pub steps: Vec<PlanStep>,
    /// About how many stored rows must be read before the change can appear.
    pub rows_to_read: u64,
    /// From this epoch on the new pipeline holds; `None` if it has only been planned.
    pub epoch: Option<u64>,
    /// What the stored rows turned out to hold that did not fit.
    pub notes: Vec<String>,
}

/// One step of a [`Plan`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlanStep {
    /// `add`, `change` or `drop`.
    pub action: String,
    /// `column`, or the kind of a table of the file, such as `rollup`.
    pub kind: String,
    /// Of the table, or `TABLE.COLUMN`.
    pub name: String,
    /// What becomes of the stored data, in words.
    pub effect: String,
    /// Whether it destroys data, or leaves stored rows that the new pipeline would not give.
    pub needs_force: bool,
}

impl fmt::Display for PlanStep {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [&self.action, &self.kind, &self.name].map(String::as_str);
        let colon = if self.effect.is_empty() { "" } else { ": " };
        write!(formatter, "{}{colon}{}", parts.join(" ").trim_end(), self.effect)
    }
}

impl Plan {
    /// Adds to the step for a thing, which is taken to change unless an earlier call said otherwise.
    fn step(&mut self, action: &str, kind: &str, name: &str, effect: &str) -> &mut PlanStep {
        let at = self.steps.iter().position(|step| step.kind == kind && step.name == name).unwrap_or_else(|| {
            let (action, kind, name) = (action.to_owned(), kind.to_owned(), name.to_owned());
            self.steps.push(PlanStep { action, kind, name, effect: String::new(), needs_force: false });
            self.steps.len() - 1
        });
        let step = &mut self.steps[at];
        step.effect += if step.effect.is_empty() || effect.is_empty() { "" } else { "; " };
        step.effect += effect;
        step
    }

    pub(super) fn say(&mut self, kind: &str, name: &str, effect: &str) -> &mut PlanStep {
        self.step("change", kind, name, effect)
    }

    pub(super) fn of_file(differences: Vec<Difference>) -> Self {
        const READING: [&str; 4] = ["where", "unnest", "csv", "keep_undeclared"];
        let mut plan = Self::default();
        for Difference { kind, name, is_new, is_gone, keys } in differences {
            if is_new || is_gone {
                plan.step(if is_new { "add" } else { "drop" }, &kind, &name, "");
                continue;
            }
            for (key, words) in keys.iter().filter(|(key, _)| kind != "stream" || key != "columns") {
                let rows = if kind == "stream" && READING.contains(&key.as_str()) { ", for new rows only" } else { "" };
                plan.say(&kind, &name, &format!("{words}{rows}"));
            }
        }
        plan
    }

    pub(super) fn columns(&mut self, old: &Stream, new: &Stream, conversion: &Conversion, has_rows: bool) {
        let name = |column: &Column| format!("{}.{}", new.name, column.name);
        let find = |stream: &Stream, column: &Column| stream.columns.iter().position(|other| other.name == column.name);
        for (column, fill) in new.columns.iter().zip(&conversion.refill.fills) {
            let was = find(old, column).map(|at| &old.columns[at]);
            let is_read_alike =
                |was: &Column| (&was.from, &was.format, &was.sql) == (&column.from, &column.format, &column.sql);
            let action = if was.is_some() { "change" } else { "add" };
            if let Some(was) = was.filter(|was| was.kind != column.kind) {
                self.say("column", &name(column), &format!("from {} to {}", was.kind, column.kind));
            }
            let effect = match *fill {
                Fill::Same(same) if old.columns[same].name != column.name => {
                    format!("has the values of `{}`", old.columns[same].name)
                }
                Fill::Same(_) if !was.is_some_and(is_read_alike) => "read in another way, for new rows only".to_owned(),
                Fill::Same(_) if was.is_some_and(|was| was.optional != column.optional) => "`optional`".to_owned(),
                Fill::Same(_) => continue,
                _ if !has_rows => String::new(),
                Fill::Computed => "computed for the stored rows".to_owned(),
                Fill::Field { .. } if was.is_none() && !old.keep_undeclared => {
                    "null in the stored rows that were kept without their undeclared fields".to_owned()
                }
                Fill::Field { .. } => format!("filled from the stored rows' field `{}`", path_of(column)),
            };
            self.step(action, "column", &name(column), &effect);
        }
        for (at, column) in old.columns.iter().enumerate() {
            let action = if find(new, column).is_some() { "change" } else { "drop" };
            if has_rows && conversion.refill.discarded.contains(&at) {
                let effect = "its values are lost, since the stream keeps no undeclared fields";
                self.step(action, "column", &name(column), effect).needs_force = true;
            } else if action == "drop" {
                let is_returned =
                    has_rows && column.sql.is_none() && !conversion.refill.fills.contains(&Fill::Same(at));
                let effect = if is_returned { "its values are kept as undeclared fields" } else { "" };
                self.step(action, "column", &name(column), effect);
            }
        }
        if !new.columns.iter().filter_map(|column| find(old, column)).is_sorted() {
            self.say("stream", &new.name, "the order of its columns");
        }
    }

    /// Tells of the changes that a stream's stored rows cannot follow: they have their days and ids for good, the
    /// records that they were unnested from are gone, and so are a correction's rows that `where` left out.
    pub(super) fn fixed_rows(&mut self, old: &Stream, new: &Stream, conversion: &Conversion) {
        let reads_other_values = |expression: &Option<Expression>| {
            let mut inputs = expression.iter().flat_map(Expression::columns);
            inputs.any(|input| !conversion.refill.fills[input].is_as_it_was(old, &new.columns[input]))
        };
        let (was, time) = (&old.columns[old.time], &new.columns[new.time]);
        let is_other_field = time.sql.is_none() && path_of(was) != path_of(time);
        let changes = [
            (old.unnest != new.unnest, "`unnest`"),
            (old.filter_sql != new.filter_sql || reads_other_values(&new.filter), "`where`"),
            (was.sql != time.sql || is_other_field || reads_other_values(&time.computed), "time column"),
        ];
        for (_, what) in changes.into_iter().filter(|(is_changed, _)| *is_changed) {
            let effect = format!("the stored rows stay as the old {what} gave them, until their days are corrected");
            self.say("stream", &new.name, &effect).needs_force = true;
        }
    }

    /// Tells of the days that the new pipeline's retention or windows would close, and the old one's do not.
    pub(super) fn closed_days(&mut self, old: &Pipeline, new: &Pipeline, catalog: &Catalog, defined: &Catalog) {
        let moved = |pipeline: &Pipeline, catalog: &Catalog| {
            let mut moved = catalog.clone();
            retention::due_lines(pipeline, catalog).iter().for_each(|line| moved.apply(line));
            moved
        };
        let (before, after) = (moved(old, catalog), moved(new, defined));
        for stream in &new.streams {
            let closed = Shelf::ALL.into_iter().filter_map(|shelf| {
                let table = shelf.table(&stream.name);
                let (first, line) = (before.tables.get(&table)?.shown().next()?.0, after.tables.get(&table)?.line?);
                (first < line).then_some(line)
            });
            if let Some(line) = closed.max() {
                self.say("stream", &stream.name, &format!("its rows before {} expire", date(line))).needs_force = true;
            }
        }
        for (name, state) in &after.definition.rollups {
            let Some(was) = before.definition.rollups.get(name) else { continue };
            let Some(line) = state.line.filter(|&line| Some(line) > was.line.max(was.since)) else { continue };
            let mut tables = was.streams.iter().filter_map(|stream| before.tables.get(stream));
            if tables.any(|table| table.horizon.is_some() || table.days.range(..line).next().is_some()) {
                self.say("rollup", name, &format!("its figures before {} expire", date(line))).needs_force = true;
            }
        }
    }
}
