//! What a change of the pipeline keeps, converts and computes again.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::conversion::Conversion;
use super::plan::{Plan, PlanStep};
use crate::cluster::Layout;
use crate::engine::core::date;
use crate::engine::pieces::Shelf;
use crate::engine::{definition, dimensions};
use crate::pipeline::Pipeline;
use crate::store::{Action, Catalog, Definition};
use crate::{Error, Result};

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
        let mut migration = Self {
            definition: definition::define(&layout, catalog),
            conversions: Conversion::of_all(old, &pipeline)?,
            dropped: Vec::new(),
            kept: BTreeSet::new(),
            adjusted: BTreeSet::new(),
            keeps_rows: definition::keyed_form(before, catalog) == definition::keyed_form(&layout, catalog),
            plan: Plan::of_file(old.differences(&pipeline)),
            layout,
        };
        let rewritten = migration.plan_streams(old, catalog)?;
        migration.plan_rollups(catalog);
        let mut defined = catalog.clone();
        migration.redefine(&mut defined);

        let plan = &mut migration.plan;
        for change in dimensions::redefine(&pipeline, catalog) {
            change.loss.iter().for_each(|loss| plan.say("dimension", &change.name, loss).needs_force = true);
        }
        for outlet in &pipeline.outlets {
            let was = old.outlets.iter().find(|was| was.name == outlet.name);
            let signature = definition::outlet_signature(&pipeline, outlet);
            if was.is_some_and(|was| definition::outlet_signature(old, was) != signature) {
                plan.say("feed", &outlet.name, "starts afresh, so its subscribers need a new snapshot");
            }
        }
        plan.closed_days(old, &pipeline, catalog, &defined);
        let all = pipeline.streams.iter().map(|stream| stored_rows(catalog, &stream.name, &[Shelf::Rows]));
        plan.rows_to_read = if migration.keeps_rows { rewritten } else { all.sum::<u64>().max(rewritten) };
        Ok(migration)
    }

    /// Returns the number of rows that must be written again.
    fn plan_streams(&mut self, old: &Pipeline, catalog: &Catalog) -> Result<u64> {
        let (plan, mut rewritten) = (&mut self.plan, 0);
        for (stream, conversion) in old.streams.iter().zip(&self.conversions) {
            let Some(conversion) = conversion else {
                let rows = stored_rows(catalog, &stream.name, &Shelf::ALL);
                if rows > 0 {
                    plan.say("stream", &stream.name, &format!("its {rows} stored rows are deleted")).needs_force = true;
                }
                *self.definition.drops.entry(stream.name.clone()).or_default() += 1;
                self.dropped.push(stream.name.clone());
                continue;
            };
            let new = &self.layout.pipeline.streams[conversion.stream];
            let rows = stored_rows(catalog, &stream.name, &[Shelf::Rows, Shelf::Filtered]);
            if rows > 0 {
                conversion.obstacle.clone().map_or(Ok(()), Err)?;
                plan.fixed_rows(stream, new, conversion);
            }
            plan.columns(stream, new, conversion, rows > 0);
            rewritten += if conversion.rewrites(Shelf::Rows) { rows } else { 0 };
        }
        Ok(rewritten)
    }

    fn plan_rollups(&mut self, catalog: &Catalog) {
        for (name, state) in &self.definition.rollups {
            let was = catalog.definition.rollups.get(name).filter(|was| was.meaning == state.meaning);
            if was.is_some_and(|was| was.signature == state.signature) {
                self.kept.insert(name.clone());
            } else if was.is_some_and(|was| definition::outlived(catalog, was).is_some()) {
                self.adjusted.insert(name.clone());
                self.keeps_rows = false;
            } else if state.streams.iter().any(|stream| stored_rows(catalog, stream, &[Shelf::Rows]) > 0) {
                let since = state.since.map(|day| format!(", from {} on", date(day))).unwrap_or_default();
                self.plan.say("rollup", name, &format!("computed from the stored rows{since}"));
                self.keeps_rows = false;
            }
        }
        for (name, was) in &catalog.definition.rollups {
            let goes_on = self.kept.contains(name) || self.adjusted.contains(name);
            if let Some(day) = definition::outlived(catalog, was).filter(|_| !goes_on) {
                let effect = format!("its figures before {} are lost, since their rows have expired", date(day));
                self.plan.say("rollup", name, &effect).needs_force = true;
            }
        }
    }

    pub fn allowed(self, force: bool) -> Result<Self> {
        let losses: Vec<_> = self.plan.steps.iter().filter(|step| step.needs_force).map(PlanStep::to_string).collect();
        if force || losses.is_empty() {
            return Ok(self);
        }
        Err(Error::Refused(format!(
            "this change of the pipeline would destroy data, or leave history behind:\n  {}\nNothing has changed. If that is meant, add --force",
            losses.join("\n  ")
        )))
    }

    /// Gives an old catalog the new definition, and takes out what is dropped. Other streams' rows stay as they were.
    pub fn redefine(&self, catalog: &mut Catalog) {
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
    }
}
