//! Takes a rollup's SQL apart into its clauses, refusing what cannot be kept exact under retraction.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, DFSchemaRef, Result, TableReference, plan_datafusion_err, plan_err};
use datafusion::logical_expr::logical_plan::builder::LogicalTableSource;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, TableSource};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;

use super::join::{Join, reads_from};
use super::{OfValues, RollupSource};
use crate::pipeline::{Followed, Pipeline};
use crate::sql::{require_deterministic, unknown};

/// The clauses, analyzed. Their columns are named by `position`.
pub struct Select {
    pub source: RollupSource,
    /// The source's columns, which `aggregates` read.
    pub rows: DFSchemaRef,
    pub joins: Vec<Join>,
    /// Those and then the columns of each of `joins`, which `filter` and `keys` read.
    pub joined: DFSchemaRef,
    pub filter: Option<Expr>,
    pub keys: Vec<Expr>,
    pub aggregates: Vec<Aggregate>,
    /// The keys and then the aggregates, which `having` and `columns` read.
    pub groups: DFSchemaRef,
    pub having: Option<Expr>,
    pub columns: Vec<(String, Expr)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Function {
    Count,
    Sum,
    Average,
    Values(OfValues),
}

pub struct Aggregate {
    pub function: Function,
    pub argument: Expr,
    pub filter: Option<Expr>,
}

/// The column at this position of a schema from `positional`.
pub fn position(index: usize) -> Expr {
    Expr::Column(Column::new_unqualified(index.to_string()))
}

/// The inverse of `position`.
pub fn position_of(expr: &Expr) -> Option<usize> {
    expr.try_as_col()?.name.parse().ok()
}

/// A schema of these types and nullabilities, with positions for names.
pub fn positional(columns: impl IntoIterator<Item = (DataType, bool)>) -> Result<DFSchemaRef> {
    let fields =
        columns.into_iter().enumerate().map(|(index, (kind, nullable))| Field::new(index.to_string(), kind, nullable));
    Ok(Arc::new(DFSchema::from_unqualified_fields(fields.collect(), Default::default())?))
}

/// Replaces each column by what `value` gives for its position.
pub fn substitute(expr: &Expr, mut value: impl FnMut(usize) -> Result<Expr>) -> Result<Expr> {
    let replace = |expr: Expr| match position_of(&expr) {
        Some(index) => value(index).map(Transformed::yes),
        None => Ok(Transformed::no(expr)),
    };
    Ok(expr.clone().transform_up(replace)?.data)
}

impl Select {
    pub fn new(sql: &str, pipeline: &Pipeline) -> Result<Self> {
        let statement = pipeline.dialect.parse(sql)?;
        check_clauses(&statement)?;
        let table = |name: TableReference| {
            let schema = match pipeline.dimension(&name.to_string()) {
                Ok(dimension) => Arc::clone(pipeline.dimensions[dimension].schema()),
                Err(_) => find_source(&name, pipeline)?.1,
            };
            Ok(Arc::new(LogicalTableSource::new(schema)) as Arc<dyn TableSource>)
        };
        let plan = pipeline.dialect.analyze(pipeline.dialect.plan(statement, &table)?)?;

        let LogicalPlan::Projection(projection) = &plan else { return refuse(&plan) };
        let (having, below) = split_filter(&projection.input);
        let LogicalPlan::Aggregate(grouping) = below else { return refuse(below) };
        let (filter, mut below) = split_filter(&grouping.input);
        let mut joins = Vec::new();
        while let LogicalPlan::Join(join) = below {
            joins.insert(0, Join::new(join, pipeline)?);
            below = &join.left;
        }
        let LogicalPlan::TableScan(scan) = without_alias(below) else { return refuse(below) };
        let own = below.schema().fields().len();

        let (rows, groups) = (grouping.input.schema(), &grouping.schema);
        let by_position =
            |schema: &DFSchema| positional(schema.fields().iter().map(|field| (field.data_type().clone(), true)));
        let columns = plan.schema().fields().iter().zip(&projection.expr);
        Ok(Self {
            source: find_source(&scan.table_name, pipeline)?.0,
            rows: by_position(below.schema())?,
            joins,
            joined: by_position(rows)?,
            filter: filter.map(|filter| scalar(filter, rows)).transpose()?,
            keys: grouping.group_expr.iter().map(|key| scalar(key, rows)).collect::<Result<_>>()?,
            aggregates: grouping.aggr_expr.iter().map(|call| aggregate(call, rows, own)).collect::<Result<_>>()?,
            groups: by_position(groups)?,
            having: having.map(|having| scalar(having, groups)).transpose()?,
            columns: columns
                .map(|(field, expr)| Ok((field.name().clone(), scalar(expr, groups)?)))
                .collect::<Result<_>>()?,
        })
    }
}

fn find_source(name: &TableReference, pipeline: &Pipeline) -> Result<(RollupSource, SchemaRef)> {
    let streams = pipeline.streams.iter().map(|stream| stream.name.clone());
    let names: Vec<_> = streams.chain(pipeline.sessions.iter().map(|session| session.events_table())).collect();
    let name = name.to_string();
    let index = names.iter().position(|known| *known == name).ok_or_else(|| {
        if pipeline.dimension(&name).is_ok() {
            return plan_datafusion_err!("`{name}` is a dimension: select from a stream or events, and left join it");
        }
        let dimensions = pipeline.dimensions.iter().map(|dimension| dimension.name());
        let known = names.iter().map(String::as_str).chain(dimensions);
        plan_datafusion_err!("{}", unknown("stream, dimension or table of events", &name, known))
    })?;
    Ok(match index.checked_sub(pipeline.streams.len()) {
        None => (RollupSource::Stream(index), pipeline.streams[index].schema.clone()),
        Some(session) => (RollupSource::Events(session), pipeline.schema_of(Followed::Events(session))),
    })
}

/// Refuses the clauses that are easier to tell in the text than in the plan.
fn check_clauses(statement: &Statement) -> Result<()> {
    let Statement::Statement(statement) = statement else { return plan_err!("a rollup is one `select`") };
    let ast::Statement::Query(query) = statement.as_ref() else { return plan_err!("a rollup is one `select`") };
    let ast::SetExpr::Select(select) = query.body.as_ref() else {
        return plan_err!("a rollup is one select, without `union`: put the streams in a session and read its events");
    };
    let is_subquery = |from: &ast::TableWithJoins| !matches!(from.relation, ast::TableFactor::Table { .. });
    if query.with.is_some() || select.from.iter().any(is_subquery) {
        plan_err!("a rollup cannot read a subquery or `with`: write its expressions in place, or as computed columns")
    } else if select.from.len() > 1 {
        plan_err!("a rollup cannot `join` by a comma: write left join DIMENSION on …, or put streams in a session")
    } else if query.order_by.is_some() {
        plan_err!("a rollup has no `order` of rows: put order by in the query that reads it")
    } else if query.limit_clause.is_some() || query.fetch.is_some() {
        plan_err!("a rollup cannot have a `limit`: put it in the query that reads the rollup")
    } else if select.distinct.is_some() {
        plan_err!("a rollup cannot select `distinct`: write group by all")
    } else {
        Ok(())
    }
}

fn refuse<T>(plan: &LogicalPlan) -> Result<T> {
    if let LogicalPlan::Window(_) | LogicalPlan::Unnest(_) = plan {
        plan.expressions().iter().try_for_each(require_deterministic)?;
    }
    plan_err!("a rollup has the form: select columns and aggregates from a stream or events [where …] group by all")
}

pub fn without_alias(plan: &LogicalPlan) -> &LogicalPlan {
    match plan {
        LogicalPlan::SubqueryAlias(alias) => &alias.input,
        other => other,
    }
}

fn split_filter(plan: &LogicalPlan) -> (Option<&Expr>, &LogicalPlan) {
    match plan {
        LogicalPlan::Filter(filter) => (Some(&filter.predicate), &filter.input),
        other => (None, other),
    }
}

/// Checks an expression over `schema`, and names its columns by position.
pub fn scalar(expr: &Expr, schema: &DFSchema) -> Result<Expr> {
    require_deterministic(expr)?;
    let by_position = expr.clone().transform_up(|expr| match expr {
        Expr::Column(column) => Ok(Transformed::yes(position(schema.index_of_column(&column)?))),
        Expr::Alias(alias) => Ok(Transformed::yes(*alias.expr)),
        Expr::GroupingSet(_) => {
            plan_err!("a rollup cannot have grouping sets: `group` by all their columns, and total them in a query")
        }
        other => Ok(Transformed::no(other)),
    });
    Ok(by_position?.data)
}

/// The first `own` of `rows` are the source's.
fn aggregate(expr: &Expr, rows: &DFSchema, own: usize) -> Result<Aggregate> {
    let Expr::AggregateFunction(call) = expr.clone().unalias_nested().data else {
        return plan_err!("{expr} is not an aggregate");
    };
    let name = call.func.name();
    let function = match name {
        "min" => Function::Values(OfValues::Least),
        "max" => Function::Values(OfValues::Greatest),
        "count" if call.params.distinct => Function::Values(OfValues::Distinct),
        _ if call.params.distinct => {
            return plan_err!("a rollup can only count `distinct` values: group by them, and take {name} in a query");
        }
        "count" => Function::Count,
        "sum" => Function::Sum,
        "avg" => Function::Average,
        _ => {
            return plan_err!(
                "`{name}` cannot be kept exact: build it from count, sum, avg, min and max, or use it in a query"
            );
        }
    };
    let [argument] = call.params.args.as_slice() else { return plan_err!("`{name}` takes one value") };
    let adds = matches!(function, Function::Sum | Function::Average);
    if adds && !matches!(argument.get_type(rows)?, DataType::Int64 | DataType::Decimal128(..)) {
        return plan_err!(
            "`{name}` of {} values cannot be kept exact: cast them to decimal, as in {name}(cast(x as decimal(18,6)))",
            if argument.get_type(rows)?.is_floating() { "float" } else { "these" }
        );
    }
    let filter =
        call.params.filter.map(|filter| scalar(&filter.cast_to(&DataType::Boolean, rows)?, rows)).transpose()?;
    let argument = scalar(argument, rows)?;
    if filter.iter().chain([&argument]).any(|expr| reads_from(expr, own)) {
        return plan_err!(
            "`{name}` cannot read a dimension's attribute, which may change: group by the attribute, and compute with \
             it outside the aggregate, as in c.rate * sum(cost), or in a query"
        );
    }
    Ok(Aggregate { function, argument, filter })
}
