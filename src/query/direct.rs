//! Look-ups in a rollup, answered on the calling thread and without planning.
//!
//! A statement is taken apart into its comparisons of columns with constants, and the rest: its *shape*. A shape is
//! planned once, into steps of DataFusion's own expressions and accumulators. So all sellers share one plan.

mod frame;
mod lift;
mod steps;

use std::collections::{BTreeSet, HashMap};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use datafusion::sql::sqlparser::ast::Query;
use parking_lot::RwLock;

use super::catalog::Catalog;
use super::{Comparison, Statement, Ticket};
use crate::Result;
use crate::pipeline::{Combine, Pipeline};
use frame::{Cut, Frames};
use lift::Lookup;
use steps::Steps;

/// A look-up that finds more is left to the general planner, which counts memory and can spill.
const MOST_ROWS: usize = 128 << 10;
/// So is one whose rows times the bytes of its shape come to more: each byte may become a value in every row.
const MOST_WORK: usize = 64 << 20;
/// Longer text is parsed every time.
const FRAMED_BYTES: usize = 4 << 10;
/// The shapes are forgotten when their text adds up to this.
const REMEMBERED_BYTES: usize = 256 << 10;

#[derive(Default)]
pub struct Direct(RwLock<Shapes>);

/// A shape's steps, and the most rows that they may be given.
type Planned = (Arc<Steps>, usize);

#[derive(Default)]
struct Shapes {
    /// `None` for a shape that needs the general planner.
    steps: HashMap<Query, Option<Planned>>,
    frames: Frames<Planned>,
    bytes: usize,
}

impl Shapes {
    fn make_room(&mut self, bytes: usize) {
        if self.bytes + bytes > REMEMBERED_BYTES {
            *self = Self::default();
        }
        self.bytes += bytes;
    }
}

impl Direct {
    /// `None` if the general planner must answer. That includes every mistake, which it tells better.
    pub fn answer(&self, catalog: &Catalog, sql: &Statement, ticket: &Ticket) -> Result<Option<RecordBatch>> {
        catch_unwind(AssertUnwindSafe(|| {
            let Some((lookup, (steps, most_rows))) = self.recognize(catalog, sql) else { return Ok(None) };
            let batches = read(catalog, &lookup, &steps, most_rows, ticket)?;
            Ok(batches.and_then(|batches| steps.run(&batches, &*catalog.source).ok()))
        }))
        .unwrap_or(Ok(None))
    }

    fn recognize(&self, catalog: &Catalog, sql: &Statement) -> Option<(Lookup, Planned)> {
        let cut = Some(sql.sql).filter(|text| sql.tree.is_none() && text.len() <= FRAMED_BYTES).and_then(Cut::new);
        if let Some(known) = cut.as_ref().and_then(|cut| self.0.read().frames.recall(cut)) {
            return Some(known);
        }
        let (lookup, shape) = Lookup::lift(catalog.pipeline, sql).filter(|(it, _)| it.first(catalog).is_some())?;
        let planned = self.plan(catalog.pipeline, lookup.rollup, shape)?;
        if let Some(cut) = cut {
            let mut shapes = self.0.write();
            shapes.make_room(sql.sql.len());
            shapes.frames.remember(cut, lookup.clone(), planned.clone());
        }
        Some((lookup, planned))
    }

    fn plan(&self, pipeline: &Pipeline, rollup: usize, shape: Query) -> Option<Planned> {
        if let Some(known) = self.0.read().steps.get(&shape) {
            return known.clone();
        }
        let bytes = Some(shape.to_string().len()).filter(|&bytes| bytes <= REMEMBERED_BYTES / 16)?;
        let steps = Steps::plan(shape.clone(), &pipeline.rollups[rollup], pipeline).ok();
        let planned = steps.map(|steps| (Arc::new(steps), MOST_ROWS.min(MOST_WORK / bytes)));
        let mut shapes = self.0.write();
        shapes.make_room(bytes);
        shapes.steps.insert(shape, planned.clone());
        planned
    }
}

/// What the steps read of the rows that pass the tests, unless it is no look-up for this reader, or is too large.
fn read(
    catalog: &Catalog,
    lookup: &Lookup,
    steps: &Steps,
    most_rows: usize,
    ticket: &Ticket,
) -> Result<Option<Vec<RecordBatch>>> {
    let comparisons =
        lookup.tests.iter().map(|test| Some((test.column, test.comparison()?))).collect::<Option<Vec<_>>>();
    let Some((first, comparisons)) = lookup.first(catalog).zip(comparisons) else { return Ok(None) };
    let compared = comparisons.iter().map(|(column, _)| column);
    let (wanted, combines) = (steps.columns(), &catalog.pipeline.rollups[lookup.rollup].combines);
    let only_sums = steps.only_sums && compared.clone().all(|&column| combines[column] == Combine::Group);
    let for_sums = only_sums.then(|| catalog.source.for_sums()).flatten();
    let columns = Vec::from_iter(wanted.iter().chain(compared).copied().collect::<BTreeSet<_>>());
    let rank = |column: &usize| columns.partition_point(|other| other < column);
    let wanted: Vec<_> = wanted.iter().map(rank).collect();
    let (mut batches, mut rows) = (Vec::new(), 0);
    for part in for_sums.as_ref().unwrap_or(&catalog.source).rollup(lookup.rollup, &columns, Some(&first)) {
        for batch in part()? {
            let batch = ticket.check().and(batch)?;
            let tests = comparisons.iter().map(|(column, test)| (test, batch.column(rank(column))));
            let kept = BooleanArray::new(Comparison::all(batch.num_rows(), tests)?, None);
            rows += kept.true_count();
            if rows > most_rows {
                return Ok(None);
            }
            batches.push(filter_record_batch(&batch.project(&wanted)?, &kept)?);
        }
    }
    Ok(Some(batches))
}
