//! Finds the aggregates that only sum a rollup's sums and counts. Their scans may add up the rows that agree in the
//! grouping columns that are read, which leaves far fewer to convert, filter and group.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, Result};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan, Volatility};

use super::table::Table;
use crate::pipeline::{Combine, Pipeline, Rollup};

/// What becomes of a column when rows are added up.
#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Same,
    Summed,
    Lost,
}

/// Gives the rollup that a scan reads, if it reads one.
type Scanned<'a> = &'a dyn Fn(&TableScan) -> Option<&'a Rollup>;

fn fate_of(expr: &Expr, input: &DFSchema, fates: &[Fate]) -> Fate {
    let of_column = |column: &Column| input.maybe_index_of_column(column).map_or(Fate::Lost, |index| fates[index]);
    let may_differ = |part: &Expr| {
        Ok(match part {
            Expr::Column(column) => of_column(column) != Fate::Same,
            Expr::ScalarFunction(call) => call.func.signature().volatility == Volatility::Volatile,
            Expr::ScalarSubquery(_) | Expr::Exists(_) | Expr::InSubquery(_) | Expr::SetComparison(_) => true,
            _ => false,
        })
    };
    match expr {
        Expr::Alias(alias) => fate_of(&alias.expr, input, fates),
        Expr::Column(column) => of_column(column),
        _ if expr.exists(may_differ).unwrap_or(true) => Fate::Lost,
        _ => Fate::Same,
    }
}

/// For each column of a plan; `None` if its rows cannot be added up at all.
fn fates<'a>(plan: &LogicalPlan, scanned: Scanned<'a>) -> Option<Vec<Fate>> {
    match plan {
        LogicalPlan::TableScan(scan) if scan.filters.is_empty() && scan.fetch.is_none() => {
            let rollup = scanned(scan)?;
            let fate = |field: &arrow::datatypes::FieldRef| {
                Some(match rollup.combines[rollup.schema.index_of(field.name()).ok()?] {
                    Combine::Group => Fate::Same,
                    Combine::Sum | Combine::Tally => Fate::Summed,
                    _ => Fate::Lost,
                })
            };
            scan.projected_schema.fields().iter().map(fate).collect()
        }
        LogicalPlan::SubqueryAlias(alias) => fates(&alias.input, scanned),
        LogicalPlan::Filter(filter) => fates(&filter.input, scanned)
            .filter(|fates| fate_of(&filter.predicate, filter.input.schema(), fates) == Fate::Same),
        LogicalPlan::Projection(projection) => {
            let fates = fates(&projection.input, scanned)?;
            Some(projection.expr.iter().map(|expr| fate_of(expr, projection.input.schema(), &fates)).collect())
        }
        _ => None,
    }
}

/// Whether a node of a plan, whose filters have not been pushed down, is such an aggregate.
pub fn only_sums<'a>(node: &LogicalPlan, scanned: Scanned<'a>) -> bool {
    let LogicalPlan::Aggregate(aggregate) = node else { return false };
    let Some(fates) = fates(&aggregate.input, scanned) else { return false };
    let is = |fate, expr: &Expr| fate_of(expr, aggregate.input.schema(), &fates) == fate;
    let is_plain_sum = |call: &Expr| match call.clone().unalias() {
        Expr::AggregateFunction(call) if call.func.name() == "sum" && !call.params.distinct => {
            call.params.args.iter().all(|value| is(Fate::Summed, value))
                && call.params.filter.iter().all(|filter| is(Fate::Same, filter))
        }
        _ => false,
    };
    aggregate.group_expr.iter().all(|key| is(Fate::Same, key)) && aggregate.aggr_expr.iter().all(is_plain_sum)
}

/// Lets the scans under such aggregates add up. `plan` has been analyzed.
pub fn add_up_in_scans(plan: LogicalPlan, pipeline: &Pipeline) -> Result<LogicalPlan> {
    let scanned = |scan: &TableScan| Some(&pipeline.rollups[Table::of(scan)?.as_rollup()?]);
    let add_up = |node: LogicalPlan| {
        let LogicalPlan::TableScan(scan) = &node else { return Ok(Transformed::no(node)) };
        let Some(table) = Table::of(scan) else { return Ok(Transformed::no(node)) };
        let source = provider_as_source(Arc::new(table.for_sums()));
        Ok(Transformed::yes(LogicalPlan::TableScan(TableScan { source, ..scan.clone() })))
    };
    let rewrite = |node| if only_sums(&node, &scanned) { node.transform_up(add_up) } else { Ok(Transformed::no(node)) };
    Ok(plan.transform_up_with_subqueries(rewrite)?.data)
}
