//! Stands between the operators of a running plan, so that none works on for long after its query has ended,
//! keeps a thread from other queries, or is given rows that it would blow up.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::StreamExt;

use super::{Source, Ticket, carry};
use crate::Error;
use crate::sql::growth::value_bytes;

/// The most that one batch of a query may take, once its columns are copied.
const MOST_BATCH_BYTES: usize = 256 << 20;
/// The rows of a batch that an operator makes.
const BATCH_ROWS: usize = 8192;

#[derive(Clone)]
pub struct Watch {
    pub ticket: Arc<Ticket>,
    /// For a query that must stop when the process is short of memory.
    pub source: Option<Arc<dyn Source>>,
    /// Its rows can be wider than those that it reads.
    pub widens: bool,
}

#[derive(Clone)]
struct Watched {
    input: Arc<dyn ExecutionPlan>,
    watch: Watch,
    /// If the next operator copies one row to many: the lists that it unnests.
    copier: Option<Vec<usize>>,
}

impl Watch {
    /// Watches every operator of a plan that is fully optimized.
    pub fn over_all(&self, plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Watched { input: self.over(plan)?, watch: self.clone(), copier: None }))
    }

    fn over(&self, plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
        let copies = ["Join", "Window", "Subquery"].iter().any(|kind| plan.name().contains(kind));
        let lists =
            |unnest: &UnnestExec| unnest.list_column_indices().iter().map(|list| list.index_in_input_schema).collect();
        let copier = plan.downcast_ref::<UnnestExec>().map(lists).or(copies.then(Vec::new));
        let watched = |input| {
            let watched = Watched { input: self.over(input)?, watch: self.clone(), copier: copier.clone() };
            Ok(Transformed::yes(Arc::new(watched) as _))
        };
        plan.map_children(watched).data()
    }
}

impl Watched {
    fn check(&self, batch: &RecordBatch) -> Result<(), Error> {
        let Watch { ticket, source, widens } = &self.watch;
        ticket.check()?;
        source.iter().try_for_each(|source| source.check_memory())?;
        if !widens {
            return Ok(());
        }
        let rows = batch.num_rows();
        let mut bytes: usize = batch.columns().iter().map(|column| value_bytes(column, 0..rows)).sum();
        if let Some(lists) = &self.copier {
            let widest = |column: &ArrayRef| (0..rows).map(|row| value_bytes(column, row..row + 1)).max().unwrap_or(0);
            let (mut copies, mut width) = (BATCH_ROWS, 0);
            for (place, column) in batch.columns().iter().enumerate() {
                match lists.contains(&place) {
                    // An element takes at least 4 bytes.
                    true => copies = copies.max(widest(column) / 4),
                    false => width += widest(column),
                }
            }
            bytes = bytes.max(copies.saturating_mul(width));
        }
        if bytes > MOST_BATCH_BYTES {
            let most = MOST_BATCH_BYTES >> 20;
            return Err(Error::Query(format!(
                "the query's rows are so wide that a batch of them could take over {most} MiB: \
                 make long text and lists last, after any join, window or unnest"
            )));
        }
        Ok(())
    }
}

impl fmt::Debug for Watched {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl DisplayAs for Watched {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl ExecutionPlan for Watched {
    fn name(&self) -> &str {
        "Watched"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { input: children.swap_remove(0), ..Self::clone(&self) }))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, partition: usize, task: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let watched = self.clone();
        let batches = self.input.execute(partition, task)?.then(move |batch| {
            let checked = batch.and_then(|batch| watched.check(&batch).map(|()| batch).map_err(carry));
            async {
                tokio::task::consume_budget().await;
                checked
            }
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
