//! Runs all but look-ups on threads of their own, which give way to ingestion and to look-ups.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::{RecordBatchReceiverStream, RecordBatchStreamAdapter};
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::StreamExt;
use tokio::runtime::{Builder, Handle, Runtime};

use super::planner::Planned;
use super::queues::Class;
use super::scan::ScanExec;
use super::watched::Watch;
use super::{Source, Ticket, classify, memory};
use crate::{Error, Result, parallel};

/// Scans block a thread each while they wait.
const MOST_THREADS: usize = 1 << 14;
/// A query that scans more parts than this is heavy.
const ORDINARY_PARTS: usize = 8;
/// Operators that can give many more rows than they take.
const MULTIPLYING: [&str; 5] =
    ["CrossJoinExec", "NestedLoopJoinExec", "RecursiveQueryExec", "UnnestExec", "LazyMemoryExec"];

/// One query's threads. It shares none, so however long it is over one batch, it holds up no other query.
struct Threads(Option<Runtime>);

impl Threads {
    fn start(workers: usize, work: impl FnOnce(&Handle)) -> Result<Self> {
        let runtime = Builder::new_multi_thread()
            .worker_threads(workers)
            .thread_stack_size(parallel::QUERY_STACK_BYTES)
            .thread_name("query")
            .max_blocking_threads(MOST_THREADS)
            .thread_keep_alive(parallel::IDLE_THREAD_LIFE)
            .on_thread_start(|| parallel::give_way(parallel::QUERIES))
            .build();
        let runtime = runtime.map_err(|error| Error::Unavailable(format!("cannot start threads: {error}")))?;
        work(runtime.handle());
        Ok(Self(Some(runtime)))
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        // Unlike dropping it, this does not wait, and may be done from another runtime's task.
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

/// Waits for a turn, and starts the plan.
pub async fn start(
    Planned { plan, task, widens, .. }: Planned,
    source: &Arc<dyn Source>,
    ticket: &Arc<Ticket>,
) -> Result<SendableRecordBatchStream> {
    let class = class_of(&plan)?;
    ticket.enter(class).await?;
    let task = ticket.limits.memory.map_or_else(|| Arc::clone(&task), |bytes| memory::limited(&task, bytes as usize));
    let source = (widens || class == Class::Heavy).then(|| Arc::clone(source));
    let plan = Watch { ticket: Arc::clone(ticket), source, widens }.over_all(plan).map_err(classify)?;
    let (schema, workers) = (plan.schema(), task.session_config().target_partitions());
    let mut stream = RecordBatchReceiverStream::builder(Arc::clone(&schema), 1);
    let sender = stream.tx();
    let drive = async move {
        let mut batches = execute_stream(plan, task)?;
        while let Some(batch) = batches.next().await {
            if sender.send(Ok(batch?)).await.is_err() {
                break;
            }
        }
        Ok(())
    };
    let threads = Threads::start(workers, |runtime| stream.spawn_on(drive, runtime))?;
    let batches = stream.build().inspect(move |_| {
        let _held: &Threads = &threads;
    });
    Ok(Box::pin(RecordBatchStreamAdapter::new(schema, batches)))
}

/// Does work that borrows, such as optimizing a plan, on a thread like these, and waits for it.
pub fn aside<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().name("query".into()).stack_size(parallel::QUERY_STACK_BYTES);
        let thread = thread.spawn_scoped(scope, || {
            parallel::give_way(parallel::QUERIES);
            work()
        });
        let thread = thread.map_err(|error| Error::Unavailable(format!("cannot start a thread: {error}")))?;
        Ok(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

fn class_of(plan: &Arc<dyn ExecutionPlan>) -> Result<Class> {
    let mut parts = 0;
    let is_heavy = plan.exists(|node| {
        parts += node.downcast_ref::<ScanExec>().map_or(0, |scan| scan.weight);
        Ok(parts > ORDINARY_PARTS || MULTIPLYING.contains(&node.name()))
    });
    Ok(if is_heavy.map_err(classify)? { Class::Heavy } else { Class::Ordinary })
}
