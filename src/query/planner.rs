//! From SQL to a physical plan, with as much optimizing as the query deserves.

use std::path::Path;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::common::alias::AliasGenerator;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result, plan_datafusion_err};
use datafusion::datasource::provider_as_source;
use datafusion::execution::context::SQLOptions;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::{Explain, LogicalPlan};
use datafusion::optimizer::OptimizerConfig;
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::simplify_expressions::SimplifyExpressions;
use datafusion::physical_optimizer::combine_partial_final_agg::CombinePartialFinalAggregate;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;

use super::attributes::look_up_joins;
use super::catalog::Catalog;
use super::sums::add_up_in_scans;
use super::table::Table;
use super::{Class, Ticket, background, carry, joins};
use crate::Error;
use crate::sql::{Dialect, growth};

/// A guess at what one row costs in the hash table of a join.
const JOINED_ROW_BYTES: u64 = 100;

pub struct Planner {
    /// For an index look-up: one partition, and the few rules that it gains from.
    lookup: Mode,
    general: Mode,
    /// For joins too large for a hash table, which cannot spill: they sort and merge.
    merging: Mode,
    memory_bytes: u64,
}

pub struct Planned {
    pub plan: Arc<dyn ExecutionPlan>,
    pub task: Arc<TaskContext>,
    /// It reads an index, and makes nothing large.
    pub is_lookup: bool,
    /// Its rows can be wider than those that it reads.
    pub widens: bool,
}

/// Settings that are made once, since copying them would cost as much as a small query.
struct Mode {
    state: SessionState,
    task: Arc<TaskContext>,
}

impl Mode {
    fn new(builder: SessionStateBuilder) -> Self {
        let state = builder.build();
        Self { task: state.task_ctx(), state }
    }

    fn optimize(&self, plan: LogicalPlan, now: DateTime<Utc>) -> Result<LogicalPlan> {
        self.state.optimizer().optimize(plan, &Moment { state: &self.state, now, aliases: Arc::default() }, |_, _| {})
    }
}

impl Planner {
    pub fn new(dialect: &Dialect, memory_bytes: usize, spill_folder: &Path, partitions: usize) -> Result<Self> {
        let pool = Arc::new(FairSpillPool::new(memory_bytes));
        // The store may be on the same disk.
        let disk = rustix::fs::statvfs(spill_folder).map_err(std::io::Error::from)?;
        let shared = RuntimeEnvBuilder::new().with_memory_pool(pool).with_temp_file_path(spill_folder);
        let shared =
            shared.with_max_temp_directory_size(disk.f_bavail.saturating_mul(disk.f_frsize) / 2).build_arc()?;
        let builder = |adjust: fn(&mut ConfigOptions)| {
            let mut config = dialect.state().config().clone().with_target_partitions(partitions);
            let execution = &mut config.options_mut().execution;
            execution.sort_spill_reservation_bytes =
                execution.sort_spill_reservation_bytes.min(memory_bytes / partitions / 16);
            adjust(config.options_mut());
            SessionStateBuilder::new_from_existing(dialect.state().clone())
                .with_config(config)
                .with_runtime_env(shared.clone())
        };
        let lookup = builder(|options| (options.execution.target_partitions, options.optimizer.max_passes) = (1, 1))
            .with_optimizer_rules(vec![
                Arc::new(SimplifyExpressions::new()),
                Arc::new(PushDownFilter::new()),
                Arc::new(OptimizeProjections::new()),
            ])
            .with_physical_optimizer_rules(vec![Arc::new(CombinePartialFinalAggregate::new())]);
        Ok(Self {
            lookup: Mode::new(lookup),
            general: Mode::new(builder(|_| {})),
            merging: Mode::new(builder(|options| options.optimizer.prefer_hash_join = false)),
            memory_bytes: memory_bytes as u64,
        })
    }

    pub async fn plan(
        &self,
        catalog: &Catalog<'_>,
        sql: &super::Statement<'_>,
        ticket: &Arc<Ticket>,
    ) -> Result<Planned> {
        let dialect = &catalog.pipeline.dialect;
        let (plan, explain) = match first_plan(catalog, sql)? {
            // A plan shows the size of whole tables.
            LogicalPlan::Explain(_) | LogicalPlan::Analyze(_) if catalog.source.restricted().is_some() => {
                return Err(carry(Error::Forbidden("a token with a tenant cannot use explain".into())));
            }
            LogicalPlan::Explain(explain) => (explain.plan.as_ref().clone(), Some(explain)),
            plan => (plan, None),
        };
        let is_small = growth::check_plan(&plan)?;
        let analyze = || {
            let (plan, widens) = growth::guard(dialect.analyze(plan)?)?;
            Ok((add_up_in_scans(look_up_joins(plan, catalog)?, catalog.pipeline)?, widens))
        };
        let (plan, widens) = in_turn(is_small, ticket, analyze).await?;
        let is_quick = is_small && reads_one_rollup(&plan)?;
        let (mut plan, mode) = in_turn(is_quick, ticket, || self.optimize(plan)).await?;
        growth::check_constants(&plan)?;
        if let Some(explain) = explain {
            plan =
                LogicalPlan::Explain(Explain { plan: Arc::new(plan), logical_optimization_succeeded: true, ..explain });
        } else if !is_quick {
            plan = joins::watch(plan, ticket)?;
        }
        let plan = mode.state.query_planner().create_physical_plan(&plan, &mode.state).await?;
        Ok(Planned { plan, task: mode.task.clone(), is_lookup: is_quick && std::ptr::eq(mode, &self.lookup), widens })
    }

    fn optimize(&self, mut plan: LogicalPlan) -> Result<(LogicalPlan, &Mode)> {
        let now = Utc::now();
        if reads_one_rollup(&plan)? {
            plan = self.lookup.optimize(plan, now)?;
            if scans(&plan)?.iter().all(|scan| scan.is_lookup) {
                return Ok((plan, &self.lookup));
            }
        }
        let plan = self.general.optimize(plan, now)?;
        let scans = scans(&plan)?;
        let rows = scans.iter().map(|scan| scan.rows);
        // Hash tables are built over the smaller sides.
        let joined_rows = rows.clone().fold(0, u64::saturating_add) - rows.max().unwrap_or(0);
        let fits = joined_rows.saturating_mul(JOINED_ROW_BYTES) <= self.memory_bytes / 2;
        Ok((plan, if fits { &self.general } else { &self.merging }))
    }
}

/// Work that may be long takes no interactive turn, and runs at low priority.
async fn in_turn<T: Send>(is_quick: bool, ticket: &Ticket, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    if is_quick {
        return work();
    }
    ticket.enter(Class::Ordinary).await.map_err(carry)?;
    background::aside(work).map_err(carry)?
}

/// Refuses all that is not a read.
pub fn first_plan(catalog: &Catalog, sql: &super::Statement) -> Result<LogicalPlan> {
    let dialect = &catalog.pipeline.dialect;
    let statement = sql.tree(dialect)?;
    if !only_reads(&statement) {
        return Err(read_only());
    }
    let plan = dialect
        .plan(statement, &|name| sql.table(&name).map_or_else(|| catalog.find(&name), Ok).map(provider_as_source))?;
    // `select … into` looks like a query until it is planned.
    let options = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
    options.verify_plan(&plan).map_err(|_| read_only())?;
    Ok(plan)
}

fn read_only() -> DataFusionError {
    plan_datafusion_err!(
        "SQL is read-only here: use select, show, describe or explain, and change data with `trueup load` or `trueup correct`"
    )
}

fn only_reads(statement: &Statement) -> bool {
    use ast::Statement::{ExplainTable, Query, ShowColumns, ShowFunctions, ShowTables};
    match statement {
        Statement::Explain(explain) => only_reads(&explain.statement),
        Statement::Statement(statement) => {
            matches!(
                **statement,
                Query(_) | ExplainTable { .. } | ShowTables { .. } | ShowColumns { .. } | ShowFunctions { .. }
            )
        }
        _ => false,
    }
}

/// Whether the plan is one rollup under operators that run as they are first planned.
fn reads_one_rollup(plan: &LogicalPlan) -> Result<bool> {
    use LogicalPlan::{Aggregate, Filter, Limit, Projection, Sort, SubqueryAlias, TableScan};
    let walk = plan.apply_with_subqueries(|node| {
        let is_plain = match node {
            TableScan(scan) => Table::of(scan).is_some_and(|table| table.as_rollup().is_some()),
            other => matches!(other, Projection(_) | Filter(_) | Aggregate(_) | Sort(_) | Limit(_) | SubqueryAlias(_)),
        };
        Ok(if is_plain { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Stop })
    })?;
    Ok(walk != TreeNodeRecursion::Stop)
}

struct ScanSize {
    is_lookup: bool,
    rows: u64,
}

fn scans(plan: &LogicalPlan) -> Result<Vec<ScanSize>> {
    let mut scans = Vec::new();
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node
            && let Some(table) = Table::of(scan)
        {
            scans.push(ScanSize { is_lookup: table.first(&scan.filters).is_some(), rows: table.rows().unwrap_or(0) });
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(scans)
}

/// A mode's settings with one query's `now()`.
struct Moment<'a> {
    state: &'a SessionState,
    now: DateTime<Utc>,
    aliases: Arc<AliasGenerator>,
}

impl OptimizerConfig for Moment<'_> {
    fn query_execution_start_time(&self) -> Option<DateTime<Utc>> {
        Some(self.now)
    }

    fn alias_generator(&self) -> &Arc<AliasGenerator> {
        &self.aliases
    }

    fn options(&self) -> Arc<ConfigOptions> {
        self.state.config_options().clone()
    }

    fn function_registry(&self) -> Option<&dyn FunctionRegistry> {
        Some(self.state)
    }
}
