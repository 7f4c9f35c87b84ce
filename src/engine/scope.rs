//! What one handle of the engine may see, and on what terms its queries run.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Engine;
use super::core::Core;
use super::snapshot::{Reading, Snapshot};
use crate::Result;
use crate::pipeline::Tenant;
use crate::query::{QueryLog, Restricted, Source, Ticket};
use crate::store::{Action, Token};

/// By default every row, without limits.
#[derive(Clone, Default)]
pub struct Scope {
    pub tenant: Option<Arc<Tenant>>,
    pub ticket: Arc<Ticket>,
    /// What its queries read in place of the latest epoch.
    frozen: Option<Arc<Snapshot>>,
}

impl Scope {
    pub fn source(&self, mut reading: Reading) -> Arc<dyn Source> {
        reading.owner.clone_from(&self.ticket.owner);
        reading.tenant.clone_from(&self.tenant);
        let pipeline = Arc::clone(&reading.core.pipeline);
        match &self.tenant {
            Some(tenant) => Arc::new(Restricted::new(Arc::new(reading), pipeline, Arc::clone(tenant))),
            None => Arc::new(reading),
        }
    }
}

impl Engine {
    /// A handle whose reads see only the tenant's rows, and run on the ticket's terms.
    pub(crate) fn bound(&self, tenant: Option<Arc<Tenant>>, ticket: Arc<Ticket>) -> Self {
        let mut bound = self.clone();
        (bound.scope.tenant, bound.scope.ticket) = (tenant, ticket);
        bound
    }

    /// A handle whose queries all read the epoch that is now the latest. It keeps that epoch's files and batches.
    pub(crate) fn frozen(&self) -> Self {
        let mut frozen = self.pinned();
        frozen.scope.frozen = Some(frozen.core().applier.snapshot());
        frozen
    }

    pub(crate) fn tenant(&self) -> Option<&Tenant> {
        self.scope.tenant.as_deref()
    }

    pub(crate) fn ticket(&self) -> &Arc<Ticket> {
        &self.scope.ticket
    }

    /// Its epoch, as this handle may see it.
    pub(super) fn source(&self, core: &Arc<Core>) -> Result<Arc<dyn Source>> {
        core.failure.check()?;
        Ok(self.scope.source(Reading::new(core, self.scope.frozen.clone().unwrap_or_else(|| core.applier.snapshot()))))
    }

    /// Whether a table of the pipeline exists for this handle.
    pub(crate) fn shows(&self, table: &str) -> bool {
        self.tenant().is_none_or(|tenant| self.pipeline().tables_of(tenant).iter().any(|shown| shown == table))
    }

    pub(crate) fn query_log(&self) -> Arc<QueryLog> {
        Arc::clone(&self.core().query_log)
    }

    /// The store's tokens, by the hashes of their secrets.
    pub(crate) fn tokens(&self) -> Arc<BTreeMap<String, Arc<Token>>> {
        Arc::clone(&self.core().applier.snapshot().catalog.tokens)
    }

    /// Adds tokens and removes others, durably and in one epoch.
    pub(crate) fn save_tokens(&self, changes: Vec<(String, Option<Arc<Token>>)>) -> Result<()> {
        let actions: Vec<_> = changes.into_iter().map(|(hash, token)| Action::Token { hash, token }).collect();
        self.commit(&actions)
    }
}
