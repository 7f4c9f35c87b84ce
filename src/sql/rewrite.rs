//! The analyzer rule that wraps DataFusion's type coercion.

use std::sync::Arc;

use arrow::datatypes::{DataType, IntervalUnit, TimeUnit};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    BinaryExpr, Cast, Expr, ExprSchemable, LogicalPlan, Operator, TryCast, WindowFrameBound, cast, lit,
};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;

use super::{arithmetic, floats, patterns, shift, span, subqueries, time};

#[derive(Debug)]
pub struct Rewrite {
    pub zone: Arc<str>,
}

impl AnalyzerRule for Rewrite {
    fn name(&self) -> &str {
        "dialect"
    }

    fn analyze(&self, plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
        let plan = floats::in_unions(plan)?.transform_up_with_subqueries(subqueries::heed_nulls)?.data;
        let plan = rewrite_expressions(plan, |expr, schema| {
            check_dates(&expr, schema).and_then(|()| floats::in_expression(expr, schema))
        })?;
        let plan = TypeCoercion::new().analyze(plan.data, config)?;
        let zoned = rewrite_expressions(plan, |expr, schema| self.zone_times(expr, schema))?;
        let plan = if zoned.transformed { TypeCoercion::new().analyze(zoned.data, config)? } else { zoned.data };
        Ok(rewrite_expressions(plan, replace_operations)?.data.transform_up_with_subqueries(span::sort_by_length)?.data)
    }
}

impl Rewrite {
    /// Coercion meets a time and a date or text in nanoseconds without a zone, which compares them in UTC
    /// and overflows after 2262. This makes them meet in microseconds, in the zone.
    fn zone_times(&self, expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
        let in_zone = |zone: Option<Arc<str>>| {
            DataType::Timestamp(TimeUnit::Microsecond, Some(zone.unwrap_or_else(|| self.zone.clone())))
        };
        if !matches!(expr, Expr::Cast(_) | Expr::ScalarFunction(_)) {
            return Ok(Transformed::no(expr));
        }
        Ok(match (expr.get_type(schema)?, expr) {
            // DataFusion would take these seconds for a wall-clock time, or stop at the year 2262.
            (_, Expr::ScalarFunction(mut call))
                if matches!((call.name(), call.args.as_slice()), ("to_timestamp" | "from_unixtime", [seconds])
                    if seconds.get_type(schema)?.is_numeric()) =>
            {
                Transformed::yes(cast(call.args.remove(0), in_zone(None)))
            }
            (DataType::Timestamp(TimeUnit::Nanosecond, zone), Expr::Cast(inner)) => {
                Transformed::yes(inner.expr.cast_to(&in_zone(zone), schema)?)
            }
            (DataType::Timestamp(unit, zone @ Some(_)), call @ Expr::ScalarFunction(_))
                if unit != TimeUnit::Microsecond =>
            {
                Transformed::yes(cast(call, in_zone(zone)))
            }
            (_, expr) => Transformed::no(expr),
        })
    }
}

/// Coercion would compare a date with the number that `2026-03-08` comes to without its quotes.
fn check_dates(expr: &Expr, schema: &DFSchema) -> Result<()> {
    let (mut has_date, mut has_number) = (false, false);
    if span::is_comparison(expr) {
        expr.apply_children(|operand| {
            let found = operand.get_type(schema).unwrap_or(DataType::Null);
            has_date |= matches!(found, DataType::Date32 | DataType::Timestamp(..));
            has_number |= found.is_numeric();
            Ok(TreeNodeRecursion::Continue)
        })?;
    }
    if has_date && has_number {
        return plan_err!("a date or time cannot be compared with a number: write it in quotes, as in '2026-03-08'");
    }
    Ok(())
}

/// Changes no expression's type.
fn replace_operations(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    use Operator::{BitwiseShiftLeft, BitwiseShiftRight, Minus, Multiply, Plus};
    Ok(Transformed::yes(match expr {
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: op @ (Plus | Minus | Multiply | BitwiseShiftLeft | BitwiseShiftRight),
            right,
        }) if right.get_type(schema)?.is_integer() && left.get_type(schema)?.is_integer() => {
            arithmetic::checked(*left, op, *right)
        }
        Expr::BinaryExpr(BinaryExpr { op: Plus | Minus | Multiply, .. })
            if arithmetic::may_outgrow(&expr.get_type(schema)?) =>
        {
            arithmetic::within_digits(expr, schema)?
        }
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Plus | Minus), right })
            if right.get_type(schema)? == DataType::Interval(IntervalUnit::MonthDayNano)
                && time::is_time(&left.get_type(schema)?) =>
        {
            shift::shifted(*left, if op == Plus { *right } else { Expr::Negative(right) })
        }
        Expr::Negative(value) if value.get_type(schema)?.is_integer() => {
            arithmetic::checked(lit(ScalarValue::new_zero(&value.get_type(schema)?)?), Minus, *value)
        }
        Expr::Cast(Cast { expr: ref value, ref field }) | Expr::TryCast(TryCast { expr: ref value, ref field }) => {
            if *field.data_type() == DataType::Date32 && time::may_have_clock(value, schema) {
                return expr.map_children(|text| Ok(Transformed::yes(time::without_clock(text))));
            }
            let is_lenient = matches!(expr, Expr::TryCast(_));
            match time::conversion(&value.get_type(schema)?, field.data_type(), is_lenient) {
                Some(function) => function.call(vec![value.as_ref().clone()]),
                None => return Ok(Transformed::no(expr)),
            }
        }
        // DataFusion adds this to a row's number, which would wrap.
        Expr::WindowFunction(call)
            if [&call.params.window_frame.start_bound, &call.params.window_frame.end_bound].iter().any(
                |bound| matches!(bound, WindowFrameBound::Following(ScalarValue::UInt64(Some(rows))) if rows >> 63 > 0),
            ) =>
        {
            return plan_err!("a window cannot reach so far: write `unbounded following`");
        }
        expr if span::compares_intervals(&expr, schema)? => span::by_length(expr, schema)?,
        Expr::ScalarFunction(call) if span::is_part_of_duration(&call, schema) => span::part_of_duration(call),
        Expr::ScalarFunction(call) if patterns::is_postgres_style(&call) => patterns::translate(call)?,
        expr => return Ok(Transformed::no(expr)),
    }))
}

/// Applies `rewrite` to every expression from the leaves up, keeping the names of columns.
pub fn rewrite_expressions(
    plan: LogicalPlan,
    rewrite: impl Fn(Expr, &DFSchema) -> Result<Transformed<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    let mut changed = false;
    plan.transform_up_with_subqueries(|plan| {
        let schema = match plan.inputs().as_slice() {
            [] => plan.schema().clone(),
            [input] => input.schema().clone(),
            inputs => Arc::new(merge_schema(inputs)),
        };
        let names = NamePreserver::new(&plan);
        let plan = plan.map_expressions(|expr| {
            let name = names.save(&expr);
            Ok(expr.transform_up(|expr| rewrite(expr, &schema))?.update_data(|expr| name.restore(expr)))
        })?;
        changed |= plan.transformed;
        if changed { plan.map_data(LogicalPlan::recompute_schema) } else { Ok(plan) }
    })
}
