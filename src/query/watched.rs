//! Stands between the operators of a running plan, so that none works on for long after its query has ended, or
//! keeps a thread from other queries.

use std::fmt;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::StreamExt;

use super::{Ticket, carry};

struct Watched {
    input: Arc<dyn ExecutionPlan>,
    ticket: Arc<Ticket>,
}

/// Watches the output of every operator of a plan that is fully optimized.
pub fn watch(plan: Arc<dyn ExecutionPlan>, ticket: &Arc<Ticket>) -> Result<Arc<dyn ExecutionPlan>> {
    plan.transform_up(|input| Ok(Transformed::yes(Arc::new(Watched { input, ticket: Arc::clone(ticket) }) as _))).data()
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
        Ok(Arc::new(Self { input: children.swap_remove(0), ticket: Arc::clone(&self.ticket) }))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, partition: usize, task: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let ticket = Arc::clone(&self.ticket);
        let batches = self.input.execute(partition, task)?.then(move |batch| {
            let checked = ticket.check().map_err(carry).and(batch);
            async {
                tokio::task::consume_budget().await;
                checked
            }
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
