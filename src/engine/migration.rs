//! Changing the pipeline of a running engine.
//!
//! A second core is built beside the first: from a checkpoint, and then from catalog to catalog until it is close
//! behind. Commits are held while it takes the last difference and commits a checkpoint of its own. Nothing durable
//! names its work before that commit, so a failure or a crash just drops it.

mod backfill;
mod conversion;
mod course;
mod handover;
mod history;
mod plan;

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

pub use handover::Successor;
pub use plan::{Plan, PlanStep};

use super::Engine;
use super::applier::closed;
use super::core::Core;
use super::generation::Generation;
use super::write::Turn;
use crate::cluster::Layout;
use crate::parallel::Claim;
use crate::pipeline::Pipeline;
use crate::store::Catalog;
use crate::{Error, Result};
use backfill::Backfill;
use course::Migration;

const TICK: Duration = Duration::from_millis(100);
/// Commits are held once a round of catching up is this short, or after so many rounds.
const SHORT_ROUND: Duration = Duration::from_millis(200);
const MOST_ROUNDS: usize = 8;
/// From this round on, large writes wait, since they might never be caught up with.
const LARGE_WRITES_WAIT: usize = 3;
/// Of the files that `apply` has replaced, so many are remembered.
const MOST_REPLACED: usize = 1000;

/// Something that is started for one pipeline, and must be started again for the next.
pub trait Attached: Send + Sync {
    /// Fails if it could not be started.
    fn check(&self, engine: &Engine, pipeline: &Pipeline) -> Result<()>;
    fn restart(&self, engine: &Engine) -> Result<()>;
}

impl Core {
    /// Fails once the engine has failed or is stopping.
    fn check_running(&self) -> Result<()> {
        if self.failure.sleep(Duration::ZERO) { Ok(()) } else { self.failure.check().and(Err(closed())) }
    }

    /// With what only a running core knows: the routes that go before they have delivered everything.
    fn migration_to(&self, pipeline: Arc<Pipeline>, catalog: &Catalog) -> Result<Migration> {
        let mut migration = Migration::new(&self.layout, Arc::clone(&pipeline), catalog)?;
        let stays = |name: &str| pipeline.outlets.iter().any(|next| next.route.is_some() && next.name == name);
        for feed in self.feeds.declared.iter().filter(|feed| feed.outlet.route.is_some()) {
            if !stays(&feed.outlet.name) && feed.has_undelivered() {
                let effect = "the changes that it has yet to deliver are lost; `GET /v1/feeds` shows how far it is";
                migration.plan.say("route", &feed.outlet.name, effect).needs_force = true;
            }
        }
        Ok(migration)
    }

    fn wait_for_turn(&self, turn: Turn, go_on: impl Fn() -> Result<()>) -> Result<Claim<Turn>> {
        loop {
            go_on()?;
            if let Some(claim) = self.turns.claim_within(turn, TICK) {
                return Ok(claim);
            }
        }
    }
}

impl Engine {
    /// What [`Self::apply`] would do. Fails if that cannot be done at all.
    pub fn plan(&self, pipeline: Pipeline) -> Result<Plan> {
        let core = self.core();
        self.check_parts(&pipeline)?;
        Ok(core.migration_to(Arc::new(pipeline), &core.applier.snapshot().catalog)?.plan)
    }

    /// Changes the pipeline in one epoch, after filling what is new from the stored rows. Writes and queries go on
    /// meanwhile; corrections wait. Without `force`, a change with a step that needs it is refused.
    pub fn apply(&self, pipeline: Pipeline, force: bool) -> Result<Plan> {
        let busy = || Error::Refused("another change of the pipeline is under way; wait for it to end".to_owned());
        let _turn = self.core().turns.claim_within(Turn::Migration, Duration::ZERO).ok_or_else(busy)?;
        self.check_parts(&pipeline)?;
        let old = self.generation();
        old.core.files.check_writable()?;
        let mut replaced = old.core.applier.snapshot().catalog.definition.replaced.clone();
        replaced.push(old.core.pipeline.fingerprint());
        replaced.drain(..replaced.len().saturating_sub(MOST_REPLACED));
        let show = |core: &Arc<Core>| Generation::start(Arc::clone(core)).map(|new| *self.running.current.lock() = new);
        let plan = old.core.migrate(Arc::new(pipeline), force, replaced, show)?;
        if old.core.successor.get().is_some() {
            self.retire(old);
            // A server that has lost its sources must not go on as if all were well.
            let restarted = self.attached().iter().try_for_each(|part| part.restart(self));
            restarted.map_err(|error| self.core().failure.raise(error))?;
        }
        Ok(plan)
    }

    pub(crate) fn attach(&self, part: Weak<dyn Attached>) {
        self.running.attached.lock().push(part);
    }

    fn check_parts(&self, pipeline: &Pipeline) -> Result<()> {
        crate::query::check_reports(pipeline)?;
        self.attached().iter().try_for_each(|part| part.check(self, pipeline))
    }

    fn attached(&self) -> Vec<Arc<dyn Attached>> {
        self.running.attached.lock().iter().filter_map(Weak::upgrade).collect()
    }

    /// Waits for a change of the pipeline to end, unless `go_on` fails, and keeps the next from starting.
    pub(crate) fn hold_pipeline(&self, go_on: impl Fn() -> Result<()>) -> Result<Claim<Turn>> {
        self.core().wait_for_turn(Turn::Pipeline, go_on)
    }
}

/// Refuses a start with `file` before it has taken the store from a server that may be running.
pub fn check_file(stored: &Layout, file: &Arc<Pipeline>, catalog: &Catalog, force: bool) -> Result<()> {
    if file.text() == stored.pipeline.text() || catalog.definition.replaced.contains(&file.fingerprint()) {
        return Ok(());
    }
    Migration::new(stored, Arc::clone(file), catalog)?.allowed(force).map(drop)
}

impl Core {
    /// The core to serve with, when a store that has just been opened was given this file. The other is stopped.
    pub fn start_with(self: Arc<Self>, file: &Arc<Pipeline>, force: bool) -> Result<Arc<Self>> {
        let replaced = self.applier.snapshot().catalog.definition.replaced.clone();
        if replaced.contains(&file.fingerprint()) {
            tracing::warn!(
                "`trueup apply` has replaced this pipeline file, so the store's pipeline is served instead. Give `run` \
                 the file that was applied; or, to go back to this one, apply it"
            );
            return Ok(self);
        }
        let _turn = self.turns.claim(Turn::Migration);
        let migrated = self.migrate(Arc::clone(file), force, replaced, |_| Ok(()));
        let next = self.successor.get().map(|successor| Arc::clone(&successor.core));
        if migrated.is_err() || next.is_some() {
            self.stop();
        }
        migrated.map(|_| next.inspect(|next| next.checkpoint_soon()).unwrap_or(self))
    }

    /// `show` makes the new core the one that readers see.
    fn migrate(
        self: &Arc<Self>,
        pipeline: Arc<Pipeline>,
        force: bool,
        mut replaced: Vec<String>,
        show: impl FnOnce(&Arc<Self>) -> Result<()>,
    ) -> Result<Plan> {
        if pipeline.text() == self.pipeline.text() {
            return Ok(Plan { epoch: Some(self.applier.snapshot().catalog.epoch), ..Plan::default() });
        }
        // What is refused is refused at once, and again when nothing but new rows can change the store.
        self.migration_to(Arc::clone(&pipeline), &self.applier.snapshot().catalog)?.allowed(force)?;
        let _no_jobs = self.wait_for_turn(Turn::Pipeline, || self.check_running())?;
        let _no_expiry = self.wait_for_turn(Turn::Staging, || self.check_running())?;
        self.checkpoint()?;
        let base = self.last_checkpoint.lock().stored.clone();
        let mut migration = self.migration_to(pipeline, &base.catalog)?.allowed(force)?;
        let fingerprint = migration.layout.pipeline.fingerprint();
        replaced.retain(|other| *other != fingerprint);
        migration.definition.replaced = replaced;
        tracing::info!("changing the pipeline, with {} stored rows to read", migration.plan.rows_to_read);
        migration.plan.steps.iter().for_each(|step| tracing::info!("{step}"));

        let began = Instant::now();
        let mut backfill = Backfill::start(self, migration, base)?;
        let mut room = Vec::new();
        for round in 0..MOST_ROUNDS {
            if round >= LARGE_WRITES_WAIT {
                let wanted = self.budget.groups - room.len();
                room.extend((0..wanted).map_while(|_| self.groups.claim_within((), 10 * TICK)));
            }
            if backfill.catch_up()? < SHORT_ROUND {
                break;
            }
        }
        let (plan, held) = backfill.hand_over(force, show)?;
        let (epoch, took) = (plan.epoch.unwrap_or(0), began.elapsed());
        tracing::info!("the pipeline changed at epoch {epoch}, after {took:.1?}; commits were held for {held:.0?}");
        plan.notes.iter().for_each(|note| tracing::warn!("{note:?}"));
        Ok(plan)
    }
}
