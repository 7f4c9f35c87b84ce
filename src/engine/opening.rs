//! Opening a store: reading its log, taking it over or following it, and starting the workers.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::applier::Applier;
use super::budget::Budget;
use super::checkpoint::LastCheckpoint;
use super::core::{Core, RUNS, SCRATCH};
use super::feeds::Feeds;
use super::ledger::{Backlog, Book, Ledger};
use super::options::{Options, Role};
use super::replica::Replica;
use super::write::Turn;
use super::{clock, definition, migration};
use crate::cluster::{Cluster, Failure, Hosts, Layout, Setup};
use crate::decode::stored_schema;
use crate::parallel::Claims;
use crate::pipeline::Pipeline;
use crate::query::QueryLog;
use crate::sql::Zone;
use crate::store::{Action, Catalog, Checkpoint, Files, Journal, Keys, Log, Objects, Receipts, Trail};
use crate::{Error, Result};

/// A writer that is still at work may win the next commit this many times before the newcomer gives up.
const MOST_TAKE_OVERS: u32 = 200;

/// A store that has been read, and taken over unless it is followed.
struct Opened {
    files: Arc<Files>,
    trail: Trail,
    log: Log,
    layout: Arc<Layout>,
    catalog: Catalog,
    feeds: Feeds,
    /// The catalog up to which the feeds have their changes.
    recorded: Catalog,
}

fn stored_layout(catalog: &Catalog) -> Result<Arc<Layout>> {
    Ok(Arc::new(Layout::new(Arc::new(Pipeline::parse(&catalog.definition.pipeline, "the store's pipeline")?))))
}

/// Makes the commit that fences any earlier writer.
fn lead(objects: Objects, role: &Role, writer: u64, force: bool) -> Result<Opened> {
    objects.check_create_only()?;
    let files = Arc::new(Files::new(objects));
    let listed = files.list()?;
    let (mut trail, mut attempts) = (Trail::open(&files)?, 0);
    let (log, layout, catalog) = loop {
        let (mut log, mut catalog) = (Log::after(&trail, writer), trail.catalog.clone());
        let layout = match role {
            Role::Resume if trail.writer() != Some(writer) => return Err(log.fenced()),
            Role::Lead(file) if ["", file.text()].contains(&catalog.definition.pipeline.as_str()) => {
                Arc::new(Layout::new(Arc::clone(file)))
            }
            _ => stored_layout(&catalog)?,
        };
        if let Role::Lead(file) = role {
            migration::check_file(&layout, file, &catalog, force)?;
        }
        let mut actions = vec![Action::Define(Arc::new(definition::define(&layout, &catalog)))];
        if catalog.clock.is_none() || force && matches!(role, Role::Lead(_)) {
            actions.push(Action::Clock(chrono::Utc::now().timestamp_micros()));
        }
        actions.iter().for_each(|action| catalog.apply(action));
        match log.commit(actions, None) {
            Err(Error::Fenced(_)) if attempts < MOST_TAKE_OVERS && trail.advance().unwrap_or(false) => attempts += 1,
            committed => break (log, layout, Catalog { epoch: committed??, ..catalog }),
        }
    };
    clock::warn_if_doubted(&catalog);
    let (journal, histories) = Journal::open(&files)?;
    let recorded = trail.catalog_at(journal.epoch());
    trail.files().chain(recorded.files()).for_each(|file| files.adopt(file));
    let feeds = Feeds::open(journal, histories, &layout.pipeline, &catalog)?;
    log.discard_strays(listed);
    files.empty_bin()?;
    Ok(Opened { files, trail, log, layout, catalog, feeds, recorded })
}

fn follow(objects: Objects) -> Result<Opened> {
    let files = Arc::new(Files::read_only(objects));
    let trail = Trail::open(&files)?;
    let (catalog, log, feeds) = (trail.catalog.clone(), Log::after(&trail, 0), Feeds::default());
    Ok(Opened { layout: stored_layout(&catalog)?, recorded: catalog.clone(), files, trail, log, catalog, feeds })
}

/// `writer` is how the store knows this process again.
pub fn open(role: &Role, writer: u64, options: &Options, budget: Budget, runtime: Handle) -> Result<Arc<Core>> {
    let (objects, cache) = (Objects::open(&options.data, runtime.clone())?, options.cache_folder());
    let replica = matches!(role, Role::Follow).then(|| Replica::announce(&objects, &cache)).transpose()?;
    let Opened { files, trail, log, layout, catalog, feeds, recorded } =
        if replica.is_some() { follow(objects)? } else { lead(objects, role, writer, options.force)? };
    let (receipts, recent) =
        if replica.is_some() { Default::default() } else { trail.receipts(Keys::within(budget.memory))? };

    let site = Site {
        budget,
        runtime,
        cache: cache.clone(),
        hosts: options.hosts.clone(),
        files,
        receipts: Arc::new(receipts.into()),
        groups: Claims::new(budget.groups),
        large_scans: Claims::new(budget.large_scans),
        turns: Claims::new(1),
        query_log: Arc::default(),
    };
    let core = site.start(layout, catalog.clone(), trail.checkpoint.clone(), log, feeds, replica)?;
    core.ledger.lock().recent = recent;
    let recovered = core.head_start(&cache, &trail, &recorded).and_then(|head_start| {
        core.recover(head_start.as_ref().unwrap_or(&trail.checkpoint), recorded, &catalog)?;
        core.ledger.lock().backlog.urgent |= head_start.is_some();
        core.start_following(trail);
        Ok(())
    });
    recovered.inspect_err(|_| core.stop())?;
    if let Role::Lead(file) = role { core.start_with(file, options.force) } else { Ok(core) }
}

/// What the cores of one engine share, whatever their pipelines.
#[derive(Clone)]
pub struct Site {
    budget: Budget,
    runtime: Handle,
    cache: PathBuf,
    hosts: Option<Hosts>,
    files: Arc<Files>,
    receipts: Arc<Mutex<Receipts>>,
    groups: Arc<Claims<()>>,
    large_scans: Arc<Claims<()>>,
    turns: Arc<Claims<Turn>>,
    query_log: Arc<QueryLog>,
}

impl Site {
    /// Starts a core whose workers hold nothing yet.
    fn start(
        &self,
        layout: Arc<Layout>,
        catalog: Catalog,
        checkpoint: Checkpoint,
        log: Log,
        feeds: Feeds,
        replica: Option<Replica>,
    ) -> Result<Arc<Core>> {
        let Self { budget, runtime, cache, hosts, files, receipts, groups, large_scans, turns, query_log } =
            self.clone();
        let (failure, catalog) = (Arc::new(Failure::default()), Arc::new(catalog));
        let (pipeline, seed) = (Arc::clone(&layout.pipeline), checkpoint.seed);
        let Budget { processes, workers, memory, hot_bytes, .. } = budget;
        let (runs, landmark) = (cache.join(RUNS), log.landmark());
        let setup =
            Setup { pipeline: pipeline.text().to_owned(), seed, processes, workers, memory, hot_bytes, runs, landmark };
        let cluster = Arc::new(Cluster::start(&setup, hosts.as_ref(), Arc::clone(&layout), &failure)?);
        let applier =
            Applier::start(Arc::clone(&cluster), Arc::clone(&catalog), budget.group_bytes / 2, Arc::clone(&failure));
        let applier = Arc::new(applier.inspect_err(|_| cluster.stop())?);
        let book = Book {
            log,
            catalog: Arc::clone(&catalog),
            staging: Vec::new(),
            backlog: Backlog { commits: catalog.epoch - checkpoint.catalog.epoch, ..Backlog::default() },
            recent: Vec::new(),
            clock_set: Instant::now(),
            applier: Arc::clone(&applier),
            failure: Arc::clone(&failure),
            closed: false,
        };
        Ok(Arc::new(Core {
            schemas: pipeline.streams.iter().map(stored_schema).collect(),
            zone: Zone::new(pipeline.timezone),
            scratch: cache.join(SCRATCH),
            ledger: Ledger::new(book, receipts),
            next_ids: catalog.tables.iter().map(|(name, table)| (name.clone(), table.next_id.into())).collect(),
            last_checkpoint: LastCheckpoint::new(checkpoint).into(),
            sources: Default::default(),
            successor: Default::default(),
            site: self.clone(),
            groups,
            large_scans,
            query_log,
            turns,
            seed,
            replica,
            pipeline,
            layout,
            budget,
            runtime,
            files,
            cluster,
            applier,
            feeds,
            failure,
        }))
    }
}

impl Core {
    /// Starts a second core on the same store and cache, which cannot commit.
    pub fn beside(&self, layout: Arc<Layout>, catalog: Catalog, checkpoint: Checkpoint) -> Result<Arc<Self>> {
        let (log, feeds) = (self.ledger.lock().log.clone(), Feeds::waiting(&layout.pipeline));
        self.site.start(layout, catalog, checkpoint, log, feeds, None).inspect(|core| core.ledger.lock().close())
    }
}
