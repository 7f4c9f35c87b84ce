//! Read-only SQL over one epoch of a [`Source`].

mod answer;
mod attributes;
mod background;
mod catalog;
mod cells;
mod comparison;
mod direct;
mod file;
mod joins;
mod log;
mod memory;
mod output;
mod planner;
mod pushdown;
mod queues;
mod report;
mod scan;
mod source;
mod statement;
mod sums;
mod table;
pub mod tenant;
#[cfg(test)]
mod tests;
mod ticket;
mod views;
mod watched;

use std::path::Path;
use std::sync::Arc;

use datafusion::error::DataFusionError;
use datafusion::physical_plan::execute_stream;
use tokio::runtime::Handle;

pub use answer::Answer;
pub use cells::Cells;
pub use comparison::Comparison;
pub use file::{FileFormat, write_file};
pub use log::QueryLog;
pub use output::{JsonObjects, Output, printable, shortened, write_answer};
pub use queues::{Class, Queues};
pub use report::{Model, Report, ReportRequest, check_reports};
pub use source::{Attributes, Batches, Bound, Part, ScanColumn, Source, StreamScan};
pub use statement::Statement;
pub use tenant::Restricted;
pub use ticket::Ticket;

use crate::error::{Error, Result};
use crate::pipeline::Pipeline;
use crate::sql::Mistake;
use answer::{stream_of, wait};
use catalog::Catalog;
use direct::Direct;
use log::Logged;
use planner::Planner;
use report::Reports;

/// Longer SQL can take a second just to plan.
const INTERACTIVE_SQL_BYTES: usize = 8 << 10;

/// What all queries share: the planner's settings and one pool of memory.
pub struct Queries {
    pipeline: Arc<Pipeline>,
    planner: Planner,
    direct: Direct,
    reports: Reports,
    runtime: Handle,
}

impl Queries {
    /// Look-ups run on `runtime`, which must have worker threads; other queries each in up to `partitions` tasks.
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
        Ok(Self {
            planner: planner.map_err(|error| unusable(&error))?,
            direct: Direct::default(),
            reports: Reports::new(&pipeline, spill_folder),
            pipeline,
            runtime,
        })
    }

    /// Plans and starts one statement. It blocks, as does the answer, so neither is for an async task.
    pub fn run(&self, source: Arc<dyn Source>, sql: &str, ticket: &Arc<Ticket>) -> Result<Answer> {
        self.run_statement(source, &sql.into(), ticket)
    }

    pub fn run_statement(&self, source: Arc<dyn Source>, sql: &Statement, ticket: &Arc<Ticket>) -> Result<Answer> {
        let (epoch, logged) = (source.epoch(), Logged::begin(sql.sql, ticket));
        let catalog = Catalog { pipeline: &self.pipeline, source };
        let start = || async {
            let planned = self.planner.plan(&catalog, sql, ticket).await.map_err(classify)?;
            match planned.is_lookup {
                true => execute_stream(planned.plan, planned.task).map_err(classify),
                false => background::start(planned, &catalog.source, ticket).await,
            }
        };
        let begin = || match self.direct.answer(&catalog, sql, ticket)? {
            Some(rows) => Ok(stream_of(rows)),
            None => wait(&self.runtime, ticket, start()),
        };
        let begin_aside = || {
            wait(&self.runtime, ticket, ticket.enter(Class::Ordinary))?;
            background::aside(begin)?
        };
        match if sql.sql.len() <= INTERACTIVE_SQL_BYTES { begin() } else { begin_aside() } {
            Ok(batches) => Ok(Answer::new(epoch, batches, &self.runtime, ticket, Some(logged))),
            Err(error) => {
                logged.end(0, Some(&error));
                Err(error)
            }
        }
    }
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
        DataFusionError::ResourcesExhausted(cause) if cause.starts_with(memory::OVER_LIMIT) => {
            Error::OverLimit(cause.clone())
        }
        DataFusionError::ResourcesExhausted(cause) => Error::TooLarge(format!(
            "the query needs more memory than is free: narrow it, or give the server more with --memory ({cause})"
        )),
        DataFusionError::IoError(cause) => Error::Unavailable(format!("the query could not spill to disk: {cause}")),
        _ => Error::Query(Mistake::from(&error).message),
    }
}
