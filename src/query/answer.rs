//! The rows of a query, given out within the terms of its ticket.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::StreamExt;
use tokio::runtime::Handle;

use super::log::Logged;
use super::queues::Class;
use super::{Ticket, classify};
use crate::{Error, Result};

/// A client may take long to read more than this, and must not keep an interactive turn meanwhile.
const INTERACTIVE_BYTES: usize = 1 << 20;

/// The rows of a query, computed as they are asked for. Dropping it cancels the rest.
pub struct Answer {
    epoch: u64,
    schema: SchemaRef,
    /// `None` after the end or an error.
    batches: Option<SendableRecordBatchStream>,
    runtime: Handle,
    ticket: Arc<Ticket>,
    logged: Option<Logged>,
    rows: u64,
    bytes: usize,
    /// What its JSON has after the rows, each member with a comma before it.
    pub(super) json_members: Vec<u8>,
}

impl Answer {
    pub(super) fn new(
        epoch: u64,
        batches: SendableRecordBatchStream,
        runtime: &Handle,
        ticket: &Arc<Ticket>,
        logged: Option<Logged>,
    ) -> Self {
        let (schema, runtime, ticket) = (batches.schema(), runtime.clone(), Arc::clone(ticket));
        Self {
            epoch,
            schema,
            batches: Some(batches),
            runtime,
            ticket,
            logged,
            rows: 0,
            bytes: 0,
            json_members: Vec::new(),
        }
    }

    /// Rows that a query has given already, on its own terms.
    pub(super) fn of(epoch: u64, rows: RecordBatch, runtime: &Handle) -> Self {
        Self::new(epoch, stream_of(rows), runtime, &Arc::default(), None)
    }

    /// The epoch at which every table was read.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// The names and types of its columns.
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}

impl Iterator for Answer {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut batches = self.batches.take()?;
        let next = async {
            let Some(batch) = batches.next().await.transpose().map_err(classify)? else { return Ok(None) };
            self.rows += batch.num_rows() as u64;
            self.bytes += batch.get_array_memory_size();
            self.ticket.check_rows(self.rows)?;
            if self.bytes > INTERACTIVE_BYTES {
                self.ticket.enter(Class::Ordinary).await?;
            }
            Ok(Some(batch))
        };
        let batch = wait(&self.runtime, &self.ticket, next);
        if let Ok(Some(_)) = batch {
            self.batches = Some(batches);
        } else if let Some(logged) = self.logged.take() {
            logged.end(self.rows, batch.as_ref().err());
        }
        batch.transpose()
    }
}

pub fn stream_of(rows: RecordBatch) -> SendableRecordBatchStream {
    Box::pin(RecordBatchStreamAdapter::new(rows.schema(), futures::stream::iter([Ok(rows)])))
}

/// Runs DataFusion's work to its end, or to the ticket's. A panic in there fails only this query.
pub fn wait<T>(runtime: &Handle, ticket: &Ticket, work: impl Future<Output = Result<T>>) -> Result<T> {
    let outcome = catch_unwind(AssertUnwindSafe(|| runtime.block_on(ticket.within(work))));
    outcome.map_err(|_| Error::Internal("the query stopped on a fault, which is in the log".to_owned()))?
}
