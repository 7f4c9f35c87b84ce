//! What a change of the pipeline will do to a store: for the engine to follow, and in words.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::conversion::Conversion;
use crate::cluster::Layout;
use crate::decode::{Fill, path_of};
use crate::engine::core::date;
use crate::engine::pieces::Shelf;
use crate::engine::{definition, dimensions, retention};
use crate::pipeline::{Column, Difference, Pipeline, Stream};
use crate::store::{Action, Catalog, Definition};
use crate::{Error, Result};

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
    /// Whether it destroys data, and so must be forced.
    pub destroys: bool,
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
            self.steps.push(PlanStep { action, kind, name, effect: String::new(), destroys: false });
            self.steps.len() - 1
        });
        let step = &mut self.steps[at];
        step.effect += if step.effect.is_empty() || effect.is_empty() { "" } else { "; " };
        step.effect += effect;
        step
    }

    fn say(&mut self, kind: &str, name: &str, effect: &str) -> &mut PlanStep {
        self.step("change", kind, name, effect)
    }

    fn of_file(differences: Vec<Difference>) -> Self {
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

    fn columns(&mut self, old: &Stream, new: &Stream, conversion: &Conversion, has_rows: bool) {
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
                self.step(action, "column", &name(column), effect).destroys = true;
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

    /// Tells of the days that the new pipeline's retention or windows would close, and the old one's do not.
    fn closed_days(&mut self, old: &Pipeline, new: &Pipeline, catalog: &Catalog, defined: &Catalog) {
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
                self.say("stream", &stream.name, &format!("its rows before {} expire", date(line))).destroys = true;
            }
        }
        for (name, state) in &after.definition.rollups {
            let Some(was) = before.definition.rollups.get(name) else { continue };
            let Some(line) = state.line.filter(|&line| Some(line) > was.line.max(was.since)) else { continue };
            let mut tables = was.streams.iter().filter_map(|stream| before.tables.get(stream));
            if tables.any(|table| table.horizon.is_some() || table.days.range(..line).next().is_some()) {
                self.say("rollup", name, &format!("its figures before {} expire", date(line))).destroys = true;
            }
        }
    }
}

/// The way from one pipeline to another.
pub struct Migration {
    pub layout: Arc<Layout>,
    pub definition: Definition,
    /// For each old stream, unless it is dropped.
    pub conversions: Vec<Option<Arc<Conversion>>>,
    dropped: Vec<String>,
    /// The rollups whose groups stay as they are.
    pub kept: BTreeSet<String>,
    /// Those that keep only what the rows that are gone gave them.
    pub adjusted: BTreeSet<String>,
    /// Whether the dataflow can take up all that it had, and needs no stored row.
    pub keeps_rows: bool,
    pub plan: Plan,
}

fn stored_rows(catalog: &Catalog, stream: &str, shelves: &[Shelf]) -> u64 {
    let tables = shelves.iter().filter_map(|shelf| catalog.tables.get(&shelf.table(stream)));
    tables.flat_map(|table| table.days.values()).flat_map(|day| day.segments()).map(|segment| segment.ids.len()).sum()
}

impl Migration {
    /// Fails if the stored rows cannot be brought to `pipeline`.
    pub fn new(before: &Layout, pipeline: Arc<Pipeline>, catalog: &Catalog) -> Result<Self> {
        let (old, layout) = (&before.pipeline, Arc::new(Layout::new(Arc::clone(&pipeline))));
        let (conversions, mut plan) = (Conversion::of_all(old, &pipeline)?, Plan::of_file(old.differences(&pipeline)));
        let (mut definition, mut dropped) = (definition::define(&layout, catalog), Vec::new());
        let mut rewritten = 0;
        for (stream, conversion) in old.streams.iter().zip(&conversions) {
            let Some(conversion) = conversion else {
                let rows = stored_rows(catalog, &stream.name, &Shelf::ALL);
                if rows > 0 {
                    plan.say("stream", &stream.name, &format!("its {rows} stored rows are deleted")).destroys = true;
                }
                *definition.drops.entry(stream.name.clone()).or_default() += 1;
                dropped.push(stream.name.clone());
                continue;
            };
            let rows = stored_rows(catalog, &stream.name, &[Shelf::Rows, Shelf::Filtered]);
            conversion.obstacle.clone().filter(|_| rows > 0).map_or(Ok(()), Err)?;
            plan.columns(stream, &pipeline.streams[conversion.stream], conversion, rows > 0);
            rewritten += if conversion.rewrites(Shelf::Rows) { rows } else { 0 };
        }

        let (mut kept, mut adjusted) = (BTreeSet::new(), BTreeSet::new());
        let mut keeps_rows = definition::keyed_form(before, catalog) == definition::keyed_form(&layout, catalog);
        for (name, state) in &definition.rollups {
            let was = catalog.definition.rollups.get(name);
            if was.is_some_and(|was| was.signature == state.signature) {
                kept.insert(name.clone());
            } else if was
                .is_some_and(|was| was.meaning == state.meaning && definition::outlived(catalog, was).is_some())
            {
                adjusted.insert(name.clone());
                keeps_rows = false;
            } else if state.streams.iter().any(|stream| stored_rows(catalog, stream, &[Shelf::Rows]) > 0) {
                let since = state.since.map(|day| format!(", from {} on", date(day))).unwrap_or_default();
                plan.say("rollup", name, &format!("computed from the stored rows{since}"));
                keeps_rows = false;
            }
        }
        for (name, was) in &catalog.definition.rollups {
            if let Some(day) =
                definition::outlived(catalog, was).filter(|_| !kept.contains(name) && !adjusted.contains(name))
            {
                let effect = format!("its figures before {} are lost, since their rows have expired", date(day));
                plan.say("rollup", name, &effect).destroys = true;
            }
        }
        for change in dimensions::redefine(&pipeline, catalog) {
            change.loss.iter().for_each(|loss| plan.say("dimension", &change.name, loss).destroys = true);
        }
        for outlet in &pipeline.outlets {
            let was = old.outlets.iter().find(|was| was.name == outlet.name);
            let signature = definition::outlet_signature(&pipeline, outlet);
            if was.is_some_and(|was| definition::outlet_signature(old, was) != signature) {
                plan.say("feed", &outlet.name, "starts afresh, so its subscribers need a new snapshot");
            }
        }
        let all = pipeline.streams.iter().map(|stream| stored_rows(catalog, &stream.name, &[Shelf::Rows]));
        plan.rows_to_read = if keeps_rows { rewritten } else { all.sum::<u64>().max(rewritten) };

        let mut migration = Self { layout, definition, conversions, dropped, kept, adjusted, keeps_rows, plan };
        let mut defined = catalog.clone();
        migration.redefine(&mut defined)?;
        migration.plan.closed_days(old, &pipeline, catalog, &defined);
        Ok(migration)
    }

    pub fn allowed(self, force: bool) -> Result<Self> {
        let losses: Vec<_> = self.plan.steps.iter().filter(|step| step.destroys).map(PlanStep::to_string).collect();
        if force || losses.is_empty() {
            return Ok(self);
        }
        Err(Error::Refused(format!(
            "this change of the pipeline would destroy data:\n  {}\nNothing has changed. If that is meant, add --force",
            losses.join("\n  ")
        )))
    }

    /// Gives an old catalog the new definition, and takes out what is dropped. Other streams' rows stay as they were.
    pub fn redefine(&self, catalog: &mut Catalog) -> Result<()> {
        for stream in &self.dropped {
            for shelf in Shelf::ALL {
                let table = catalog.table_mut(&shelf.table(stream));
                (table.days, table.line, table.horizon) = Default::default();
            }
            let places = [format!("kafka/{stream}/"), format!("sender/{stream}/")];
            Arc::make_mut(&mut catalog.notes).retain(|name, _| !places.iter().any(|place| name.starts_with(place)));
        }
        dimensions::redefine(&self.layout.pipeline, catalog).iter().for_each(|change| catalog.apply(&change.action));
        catalog.apply(&Action::Define(Arc::new(self.definition.clone())));
        Ok(())
    }
}
