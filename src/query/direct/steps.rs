//! A plan over one table, and the dimensions that it joins, as steps from batch to batch. They hold no state, so any number of queries can share them.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use arrow::compute::concat;
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, TableReference, not_impl_err};
use datafusion::logical_expr::logical_plan::builder::LogicalTableSource;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{
    EmitTo, Expr, FetchType, Join, JoinType, LogicalPlan, SkipType, TableSource, Volatility,
};
use datafusion::optimizer::Optimizer;
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::replace_distinct_aggregate::ReplaceDistinctWithAggregate;
use datafusion::optimizer::simplify_expressions::SimplifyExpressions;
use datafusion::physical_expr::aggregate::{LoweredAggregate, LoweredAggregateBuilder};
use datafusion::physical_expr::{
    GroupsAccumulatorAdapter, LexOrdering, PhysicalExpr, create_physical_expr, create_physical_exprs,
    create_physical_sort_exprs,
};
use datafusion::physical_plan::aggregates::group_values::new_group_values;
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use datafusion::physical_plan::filter::batch_filter;
use datafusion::physical_plan::sorts::sort::sort_batch;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;

use crate::pipeline::{Pipeline, Rollup};
use crate::query::attributes::split_condition;
use crate::query::sums::only_sums;
use crate::query::{Source, carry};
use crate::sql::growth;

/// The aggregates whose state is no larger than their rows, and so needs no counting.
const SMALL_AGGREGATES: [&str; 5] = ["count", "sum", "avg", "min", "max"];

type Exprs = Vec<Arc<dyn PhysicalExpr>>;

pub struct Steps {
    /// The table's columns that the first step reads.
    columns: Vec<usize>,
    schema: SchemaRef,
    steps: Vec<Step>,
    /// They [only sum](only_sums) the rollup's sums.
    pub only_sums: bool,
}

enum Step {
    Filter(Arc<dyn PhysicalExpr>),
    Project(Exprs, SchemaRef),
    /// Adds columns of a dimension.
    Attach {
        dimension: usize,
        keys: Exprs,
        columns: Vec<usize>,
        schema: SchemaRef,
    },
    Aggregate {
        keys: Exprs,
        key_schema: SchemaRef,
        calls: Vec<LoweredAggregate>,
        schema: SchemaRef,
    },
    Sort(LexOrdering),
    Limit {
        skip: usize,
        fetch: Option<usize>,
    },
}

impl Steps {
    /// Fails for a query that needs more than these steps, or whose answer depends on more than its rows.
    pub fn plan(query: ast::Query, rollup: &Rollup, pipeline: &Pipeline) -> Result<Self> {
        let (dialect, table) = (&pipeline.dialect, &rollup.schema);
        let statement = Statement::Statement(Box::new(ast::Statement::Query(Box::new(query))));
        let source = |name: TableReference| {
            let dimension = pipeline.dimensions.iter().find(|dimension| dimension.name() == name.table());
            Ok(Arc::new(LogicalTableSource::new(dimension.map_or(table, |it| it.schema()).clone()))
                as Arc<dyn TableSource>)
        };
        let plan = dialect.plan(statement, &source)?;
        if !growth::check_plan(&plan)? {
            return not_impl_err!("more than a little work");
        }
        let plan = dialect.analyze(plan)?;
        plan.apply(|node| node.apply_expressions(|expr| expr.apply(check)))?;
        let only_sums = plan.exists(|node| Ok(only_sums(node, &|_| Some(rollup))))?;
        let optimizer = Optimizer::with_rules(vec![
            Arc::new(SimplifyExpressions::new()),
            Arc::new(ReplaceDistinctWithAggregate::new()),
            Arc::new(OptimizeProjections::new()),
        ]);
        let plan = optimizer.optimize(plan, dialect.state(), |_, _| {})?;
        growth::check_constants(&plan)?;
        let (mut node, mut steps) = (&plan, Vec::new());
        while let [input, ..] = node.inputs()[..] {
            steps.extend(Step::new(node, input.schema(), pipeline)?);
            node = input;
        }
        let LogicalPlan::TableScan(scan) = node else { return not_impl_err!("no table") };
        steps.reverse();
        let columns = scan.projection.clone().unwrap_or_else(|| (0..table.fields().len()).collect());
        Ok(Self { schema: Arc::new(table.project(&columns)?), columns, steps, only_sums })
    }

    pub fn columns(&self) -> &[usize] {
        &self.columns
    }

    /// The batches have `self.columns()`.
    pub fn run(&self, batches: &[RecordBatch], source: &dyn Source) -> Result<RecordBatch> {
        let column = |index| concat(&batches.iter().map(|batch| batch.column(index).as_ref()).collect::<Vec<_>>());
        let rows = match batches.iter().map(RecordBatch::num_rows).sum() {
            0 => RecordBatch::new_empty(self.schema.clone()),
            rows => batch_of(&self.schema, (0..self.columns.len()).map(column).collect::<Result<_, _>>()?, rows)?,
        };
        self.steps.iter().try_fold(rows, |rows, step| step.run(&rows, source))
    }
}

fn check(expr: &Expr) -> Result<TreeNodeRecursion> {
    let is_plain = match expr {
        Expr::ScalarFunction(call) => call.func.signature().volatility == Volatility::Immutable,
        Expr::AggregateFunction(call) => {
            SMALL_AGGREGATES.contains(&call.func.name()) && call.params.order_by.is_empty()
        }
        Expr::GroupingSet(_) | Expr::Placeholder(_) => false,
        Expr::ScalarSubquery(_) | Expr::Exists(_) | Expr::InSubquery(_) | Expr::SetComparison(_) => false,
        _ => true,
    };
    if is_plain { Ok(TreeNodeRecursion::Continue) } else { not_impl_err!("{expr}") }
}

/// For a left join of a dimension by its key alone: the dimension, the values of its key, and its columns.
fn as_look_up(join: &Join, pipeline: &Pipeline) -> Option<(usize, Vec<Expr>, Vec<usize>)> {
    let right = if let LogicalPlan::SubqueryAlias(alias) = &*join.right { &alias.input } else { &join.right };
    let LogicalPlan::TableScan(scan) = &**right else { return None };
    let dimension = pipeline.dimension(scan.table_name.table()).ok()?;
    let (keys, others) = split_condition(join, &pipeline.dimensions[dimension])?;
    (join.join_type == JoinType::Left && others.is_empty()).then_some((dimension, keys, scan.projection.clone()?))
}

fn batch_of(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}

fn evaluate(exprs: &[Arc<dyn PhysicalExpr>], rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
    exprs.iter().map(|expr| expr.evaluate(rows)?.into_array(rows.num_rows())).collect()
}

impl Step {
    fn new(node: &LogicalPlan, input: &DFSchema, pipeline: &Pipeline) -> Result<Option<Self>> {
        let (props, context) = (pipeline.dialect.state().execution_props(), &PhysicalPlanningContext::default());
        let (lower, schema) =
            (|exprs| create_physical_exprs(exprs, input, props, context), node.schema().inner().clone());
        Ok(Some(match node {
            LogicalPlan::SubqueryAlias(_) => return Ok(None),
            LogicalPlan::Filter(filter) => {
                Self::Filter(create_physical_expr(&filter.predicate, input, props, context)?)
            }
            LogicalPlan::Projection(projection) => Self::Project(lower(&projection.expr)?, schema),
            LogicalPlan::Join(join) => {
                let Some((dimension, keys, columns)) = as_look_up(join, pipeline) else {
                    return not_impl_err!("a join");
                };
                Self::Attach { dimension, keys: create_physical_exprs(&keys, input, props, context)?, columns, schema }
            }
            LogicalPlan::Aggregate(grouping) => {
                let call = |expr| LoweredAggregateBuilder::new(expr, input, input.as_arrow(), props, context).build();
                Self::Aggregate {
                    keys: lower(&grouping.group_expr)?,
                    key_schema: Arc::new(schema.project(&Vec::from_iter(0..grouping.group_expr.len()))?),
                    calls: grouping.aggr_expr.iter().map(call).collect::<Result<_>>()?,
                    schema,
                }
            }
            LogicalPlan::Sort(sort) if sort.fetch.is_none() => {
                return Ok(
                    LexOrdering::new(create_physical_sort_exprs(&sort.expr, input, props, context)?).map(Self::Sort)
                );
            }
            LogicalPlan::Limit(limit) => match (limit.get_skip_type()?, limit.get_fetch_type()?) {
                (SkipType::Literal(skip), FetchType::Literal(fetch)) => Self::Limit { skip, fetch },
                _ => return not_impl_err!("a limit that is no constant"),
            },
            other => return not_impl_err!("{}", other.display()),
        }))
    }

    fn run(&self, rows: &RecordBatch, source: &dyn Source) -> Result<RecordBatch> {
        match self {
            Self::Filter(condition) => batch_filter(rows, condition),
            Self::Project(exprs, schema) => batch_of(schema, evaluate(exprs, rows)?, rows.num_rows()),
            Self::Attach { dimension, keys, columns, schema } => {
                let (attributes, keys) = (source.attributes(*dimension).map_err(carry)?, evaluate(keys, rows)?);
                let added = columns.iter().map(|&column| attributes(&keys, column).map_err(carry));
                batch_of(
                    schema,
                    rows.columns().iter().cloned().map(Ok).chain(added).collect::<Result<_>>()?,
                    rows.num_rows(),
                )
            }
            Self::Aggregate { keys, calls, schema, .. } if keys.is_empty() => {
                batch_of(schema, calls.iter().map(|call| total(call, rows)).collect::<Result<_>>()?, 1)
            }
            Self::Aggregate { schema, .. } if rows.num_rows() == 0 => Ok(RecordBatch::new_empty(schema.clone())),
            Self::Aggregate { keys, key_schema, calls, schema } => {
                let (mut values, mut groups) =
                    (new_group_values(key_schema.clone(), &GroupOrdering::None)?, Vec::new());
                values.intern(&evaluate(keys, rows)?, &mut groups)?;
                let count = values.len();
                let mut columns = values.emit(EmitTo::All)?;
                for call in calls {
                    columns.push(by_group(call, rows, &groups, count)?);
                }
                batch_of(schema, columns, count)
            }
            Self::Sort(order) => sort_batch(rows, order, None),
            Self::Limit { skip, fetch } => {
                let skip = rows.num_rows().min(*skip);
                Ok(rows.slice(skip, fetch.unwrap_or(usize::MAX).min(rows.num_rows() - skip)))
            }
        }
    }
}

fn total(call: &LoweredAggregate, rows: &RecordBatch) -> Result<ArrayRef> {
    let rows = call.filter.as_ref().map_or_else(|| Ok(rows.clone()), |condition| batch_filter(rows, condition))?;
    let mut accumulator = call.aggregate.create_accumulator()?;
    accumulator.update_batch(&evaluate(&call.aggregate.expressions(), &rows)?)?;
    accumulator.evaluate()?.to_array()
}

/// `groups` has each row's group, of `count`.
fn by_group(call: &LoweredAggregate, rows: &RecordBatch, groups: &[usize], count: usize) -> Result<ArrayRef> {
    let aggregate = call.aggregate.clone();
    let mut accumulator = match aggregate.groups_accumulator_supported() {
        true => aggregate.create_groups_accumulator()?,
        false => Box::new(GroupsAccumulatorAdapter::new(move || aggregate.create_accumulator())),
    };
    let chosen = evaluate(call.filter.as_slice(), rows)?;
    let values = evaluate(&call.aggregate.expressions(), rows)?;
    accumulator.update_batch(&values, groups, chosen.first().map(AsArray::as_boolean), count)?;
    accumulator.evaluate(EmitTo::All)
}
