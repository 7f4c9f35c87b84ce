//! Read-only SQL over one epoch of a [`Source`].

mod catalog;
mod cells;
mod output;
mod planner;
mod pushdown;
mod scan;
mod source;
mod table;
#[cfg(test)]
mod tests;
mod views;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::error::DataFusionError;
use datafusion::execution::SendableRecordBatchStream;
use futures::StreamExt;
use tokio::runtime::Handle;

pub use output::{JsonObjects, Output, write_answer};
pub use source::{Batches, Bound, Part, ScanColumn, Source, StreamScan};

use crate::error::{Error, Result};
use crate::metrics::QueryTimer;
use crate::pipeline::Pipeline;
use crate::sql::Mistake;
use catalog::Catalog;
use planner::Planner;

/// What all queries share: the planner's settings and one pool of memory.
pub struct Queries {
    pipeline: Arc<Pipeline>,
    planner: Planner,
    runtime: Handle,
}

impl Queries {
    /// Queries run on `runtime`, which must have worker threads, each in up to `partitions` tasks.
    /// Together they hold at most `memory_bytes`, and spill the rest to `spill_folder`.
    pub fn new(
        pipeline: Arc<Pipeline>,
        runtime: Handle,
        memory_bytes: usize,
        spill_folder: &Path,
        partitions: usize,
    ) -> Result<Self> {
        let unusable = |cause: &dyn std::fmt::Display| {
            Error::Unavailable(format!("queries cannot use the folder {}: {cause}", spill_folder.display()))
        };
        std::fs::create_dir_all(spill_folder).map_err(|error| unusable(&error))?;
        let planner = Planner::new(&pipeline.dialect, memory_bytes, spill_folder, partitions.max(1));
        Ok(Self { planner: planner.map_err(|error| unusable(&error))?, pipeline, runtime })
    }

    /// Plans and starts one statement. It blocks, as does the answer, so neither is for an async task.
    pub fn run(&self, source: Arc<dyn Source>, sql: &str) -> Result<Answer> {
        let (epoch, mut timer) = (source.epoch(), QueryTimer::start());
        let catalog = Catalog { pipeline: &self.pipeline, source };
        let batches = wait(&self.runtime, self.planner.start(&catalog, sql))?;
        timer.has_failed = false;
        Ok(Answer { epoch, schema: batches.schema(), batches: Some(batches), runtime: self.runtime.clone(), timer })
    }
}

/// The rows of a query, computed as they are asked for. Dropping it cancels the rest.
pub struct Answer {
    epoch: u64,
    schema: SchemaRef,
    /// `None` after the end or an error.
    batches: Option<SendableRecordBatchStream>,
    runtime: Handle,
    timer: QueryTimer,
}

impl Answer {
    /// The epoch at which every table was read.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}

impl Iterator for Answer {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut batches = self.batches.take()?;
        let batch = wait(&self.runtime, async { batches.next().await.transpose() }).transpose()?;
        self.timer.has_failed = batch.is_err();
        if batch.is_ok() {
            self.batches = Some(batches);
        }
        Some(batch)
    }
}

/// Runs DataFusion's work to its end. A panic in there fails only this query.
fn wait<T>(runtime: &Handle, work: impl Future<Output = Result<T, DataFusionError>>) -> Result<T> {
    let outcome = catch_unwind(AssertUnwindSafe(|| runtime.block_on(work)));
    outcome
        .map_err(|_| Error::Internal("the query stopped on a fault, which is in the log".to_owned()))?
        .map_err(classify)
}

/// Carries an error through DataFusion, so that `classify` finds it again.
fn carry(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

fn classify(error: DataFusionError) -> Error {
    let mut causes = std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
    if let Some(own) = causes.find_map(|cause| cause.downcast_ref::<Error>()) {
        return own.clone();
    }
    match error.find_root() {
        DataFusionError::ResourcesExhausted(cause) => Error::TooLarge(format!(
            "the query needs more memory than is free: narrow it, or give the server more with --memory ({cause})"
        )),
        DataFusionError::IoError(cause) => Error::Unavailable(format!("the query could not spill to disk: {cause}")),
        _ => Error::Query(Mistake::from(&error).message),
    }
}
