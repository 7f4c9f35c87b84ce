//! Look-ups in a rollup, answered on the calling thread and without planning.
//!
//! A statement is taken apart into its comparisons of columns with constants, and the rest: its *shape*. A shape is
//! planned once, into steps of DataFusion's own expressions and accumulators. So all sellers share one plan.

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
use super::{Comparison, Ticket};
use crate::Result;
use lift::Lifted;
use steps::Steps;

/// A look-up that finds more is left to the general planner, which counts memory and can spill.
const MOST_ROWS: usize = 128 << 10;
/// So is one whose rows times the bytes of its shape come to more: each byte may become a value in every row.
const MOST_WORK: usize = 64 << 20;
/// The shapes are forgotten when their text adds up to this.
const REMEMBERED_BYTES: usize = 256 << 10;

#[derive(Default)]
pub struct Direct(RwLock<Shapes>);

#[derive(Default)]
struct Shapes {
    /// Each with the length of its text; `None` for a shape that needs the general planner.
    steps: HashMap<Query, Option<(Arc<Steps>, usize)>>,
    bytes: usize,
}

impl Direct {
    /// `None` if the general planner must answer. That includes every mistake, which it tells better.
    pub fn answer(&self, catalog: &Catalog, sql: &super::Statement, ticket: &Ticket) -> Result<Option<RecordBatch>> {
        catch_unwind(AssertUnwindSafe(|| {
            let Some(lifted) = Lifted::new(catalog, sql) else { return Ok(None) };
            let Some((steps, bytes)) = self.steps(catalog, &lifted) else { return Ok(None) };
            let most_rows = MOST_ROWS.min(MOST_WORK / bytes);
            Ok(read(catalog, &lifted, steps.columns(), most_rows, ticket)?.and_then(|batches| steps.run(&batches).ok()))
        }))
        .unwrap_or(Ok(None))
    }

    fn steps(&self, catalog: &Catalog, lifted: &Lifted) -> Option<(Arc<Steps>, usize)> {
        if let Some(known) = self.0.read().steps.get(&lifted.shape) {
            return known.clone();
        }
        let bytes = Some(lifted.shape.to_string().len()).filter(|&bytes| bytes <= REMEMBERED_BYTES / 16)?;
        let (dialect, schema) = (&catalog.pipeline.dialect, &catalog.pipeline.rollups[lifted.rollup].schema);
        let steps = Steps::plan(lifted.shape.clone(), schema, dialect).ok().map(|steps| (Arc::new(steps), bytes));
        let mut shapes = self.0.write();
        if shapes.bytes + bytes > REMEMBERED_BYTES {
            *shapes = Shapes::default();
        }
        shapes.bytes += bytes;
        shapes.steps.insert(lifted.shape.clone(), steps.clone());
        steps
    }
}

/// These columns of the rows that pass the comparisons, unless the look-up is too large.
fn read(
    catalog: &Catalog,
    lifted: &Lifted,
    wanted: &[usize],
    most_rows: usize,
    ticket: &Ticket,
) -> Result<Option<Vec<RecordBatch>>> {
    let compared = lifted.comparisons.iter().map(|(column, _)| column);
    let columns = Vec::from_iter(wanted.iter().chain(compared).copied().collect::<BTreeSet<_>>());
    let rank = |column: &usize| columns.partition_point(|other| other < column);
    let wanted: Vec<_> = wanted.iter().map(rank).collect();
    let (mut batches, mut rows) = (Vec::new(), 0);
    for part in catalog.source.rollup(lifted.rollup, &columns, Some(&lifted.first)) {
        for batch in part()? {
            let batch = ticket.check().and(batch)?;
            let tests = lifted.comparisons.iter().map(|(column, test)| (test, batch.column(rank(column))));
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
