//! The leaf of every plan: a [`Source`](super::Source)'s parts, read on threads that may block.

use std::fmt;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchReceiverStream;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, StatisticsArgs,
};

use super::{Part, carry};
use crate::error::Error;

/// The batches that a partition reads ahead.
const READ_AHEAD: usize = 2;

pub struct ScanExec {
    parts: Vec<Part>,
    /// About how much work it is, counted in plain parts.
    pub weight: usize,
    rows: Option<u64>,
    properties: Arc<PlanProperties>,
}

impl ScanExec {
    pub fn new(schema: SchemaRef, parts: Vec<Part>, weight: usize, most_partitions: usize, rows: Option<u64>) -> Self {
        let partitioning = Partitioning::UnknownPartitioning(parts.len().min(most_partitions).max(1));
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            partitioning,
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Self { parts, weight, rows, properties: Arc::new(properties) }
    }

    fn partitions(&self) -> usize {
        self.properties.partitioning.partition_count()
    }
}

impl fmt::Debug for ScanExec {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let columns: Vec<_> = self.schema().fields().iter().map(|field| field.name().clone()).collect();
        write!(formatter, "ScanExec: parts={}, columns=[{}]", self.parts.len(), columns.join(", "))
    }
}

impl DisplayAs for ScanExec {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{self:?}")
    }
}

impl ExecutionPlan for ScanExec {
    fn name(&self) -> &str {
        "ScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], args: &StatisticsArgs) -> Result<Arc<Statistics>> {
        let shares = if args.partition().is_some() { self.partitions() } else { 1 };
        let rows = self.rows.map_or(Precision::Absent, |rows| Precision::Inexact(rows as usize / shares));
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_num_rows(rows)))
    }

    fn execute(&self, partition: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let parts: Vec<Part> = self.parts.iter().skip(partition).step_by(self.partitions()).cloned().collect();
        let schema = self.schema();
        let mut stream = RecordBatchReceiverStream::builder(schema.clone(), READ_AHEAD);
        let sender = stream.tx();
        stream.spawn_blocking(move || {
            for part in parts.iter().take_while(|_| !sender.is_closed()) {
                for batch in part().map_err(carry)? {
                    let batch = batch.and_then(|batch| named(batch, &schema)).map_err(carry)?;
                    if sender.blocking_send(Ok(batch)).is_err() {
                        return Ok(());
                    }
                }
            }
            Ok(())
        });
        Ok(stream.build())
    }
}

fn named(batch: RecordBatch, schema: &SchemaRef) -> Result<RecordBatch, Error> {
    let (_, columns, rows) = batch.into_parts();
    Ok(RecordBatch::try_new_with_options(
        schema.clone(),
        columns,
        &RecordBatchOptions::new().with_row_count(Some(rows)),
    )?)
}
