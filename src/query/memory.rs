//! One query's own limit of memory, inside the pool that all share.

use std::fmt;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{FairSpillPool, MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};
use datafusion::execution::runtime_env::RuntimeEnv;

/// Begins the cause of an error that is of the token's limit, and not of the shared pool.
pub const OVER_LIMIT: &str = "the query passed this token's memory limit";

#[derive(Debug)]
struct Limited {
    own: FairSpillPool,
    bytes: usize,
    shared: Arc<dyn MemoryPool>,
}

/// `task`, in which sorts and aggregates spill at `bytes`, and what cannot spill fails.
pub fn limited(task: &TaskContext, bytes: usize) -> Arc<TaskContext> {
    let memory_pool = Arc::new(Limited { own: FairSpillPool::new(bytes), bytes, shared: task.memory_pool().clone() });
    let mut config = task.session_config().clone();
    let partitions = config.target_partitions();
    let reserved = &mut config.options_mut().execution.sort_spill_reservation_bytes;
    *reserved = (*reserved).min(bytes / partitions / 16);
    Arc::new(TaskContext::new(
        task.task_id(),
        task.session_id(),
        config,
        task.scalar_functions().clone(),
        task.higher_order_functions().clone(),
        task.aggregate_functions().clone(),
        task.window_functions().clone(),
        Arc::new(RuntimeEnv { memory_pool, ..RuntimeEnv::clone(&task.runtime_env()) }),
    ))
}

impl fmt::Display for Limited {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.own.fmt(formatter)
    }
}

impl MemoryPool for Limited {
    fn name(&self) -> &str {
        "limited"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.own.register(consumer);
        self.shared.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.own.unregister(consumer);
        self.shared.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        self.own.grow(reservation, additional);
        self.shared.grow(reservation, additional);
    }

    fn shrink(&self, reservation: &MemoryReservation, shrink: usize) {
        self.own.shrink(reservation, shrink);
        self.shared.shrink(reservation, shrink);
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        if self.own.try_grow(reservation, additional).is_err() {
            let cause = format!("{OVER_LIMIT} of {} bytes: narrow it", self.bytes);
            return Err(datafusion::error::DataFusionError::ResourcesExhausted(cause));
        }
        self.shared.try_grow(reservation, additional).inspect_err(|_| self.own.shrink(reservation, additional))
    }

    fn reserved(&self) -> usize {
        self.own.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.bytes)
    }
}
