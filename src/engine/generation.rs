//! The parts of an engine that belong to one pipeline. A change of the pipeline replaces them all at once.

use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::Mutex;

use super::Engine;
use super::core::Core;
use super::delivery::Deliveries;
use crate::query::Queries;
use crate::{Result, parallel};

pub struct Generation {
    pub core: Arc<Core>,
    pub queries: Arc<Queries>,
    pub deliveries: Deliveries,
    keeper: Mutex<Option<JoinHandle<()>>>,
}

impl Generation {
    /// Starts the threads that work beside a core. If that fails, the core is stopped.
    pub fn start(core: Arc<Core>) -> Result<Arc<Self>> {
        let start = || {
            let (pipeline, runtime, budget) = (Arc::clone(&core.pipeline), core.runtime.clone(), &core.budget);
            let queries = Arc::new(Queries::new(pipeline, runtime, budget.query_bytes, &core.scratch, budget.threads)?);
            let (deliveries, kept) = (Deliveries::start(&core, &queries)?, Arc::clone(&core));
            let keeper = Some(parallel::spawn("keeper", move || kept.keep_house())?).into();
            Ok(Arc::new(Self { core: Arc::clone(&core), queries, deliveries, keeper }))
        };
        start().inspect_err(|_| core.stop())
    }

    pub fn stop(&self) {
        self.core.failure.close();
        _ = self.keeper.lock().take().map(JoinHandle::join);
        self.deliveries.wait();
        self.core.stop();
    }
}

impl Engine {
    pub(super) fn generation(&self) -> Arc<Generation> {
        self.pinned.clone().unwrap_or_else(|| Arc::clone(&self.running.current.lock()))
    }

    pub(super) fn core(&self) -> Arc<Core> {
        Arc::clone(&self.generation().core)
    }

    /// A handle that stays with the pipeline as it is now, for work whose several calls must agree. Once the pipeline
    /// has changed, it reads the last epoch before that and its commits fail.
    pub(crate) fn pinned(&self) -> Self {
        Self { pinned: Some(self.generation()), ..self.clone() }
    }

    /// Does work under one pipeline, and again under the next if a change made it fail.
    pub(crate) fn under_one_pipeline<T>(&self, work: impl Fn(&Self) -> Result<T>) -> Result<T> {
        loop {
            let pinned = self.pinned();
            match work(&pinned) {
                Err(_) if pinned.is_replaced() && !self.is_replaced() => {}
                outcome => return outcome,
            }
        }
    }

    /// Whether the pipeline has changed since this handle was pinned.
    pub(crate) fn is_replaced(&self) -> bool {
        self.pinned.as_ref().is_some_and(|pinned| !Arc::ptr_eq(pinned, &self.running.current.lock()))
    }
}
