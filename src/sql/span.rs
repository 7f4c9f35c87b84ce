//! Compares and measures intervals by their length. Arrow compares months, then days, then the rest, so that to it the time
//! between two events a week apart, which has no days, is less than `interval '1 day'`.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, DataFusionError, Result, exec_datafusion_err};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Operator, Volatility, cast, create_udf};

use super::time::map_values;
use super::zone::DAY;

pub const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);
/// As in Postgres.
const DAYS_IN_A_MONTH: i128 = 30;
const DAY_LENGTH: i128 = DAY as i128 * 1000;

/// In nanoseconds.
pub fn length(IntervalMonthDayNano { months, days, nanoseconds }: IntervalMonthDayNano) -> i128 {
    (i128::from(months) * DAYS_IN_A_MONTH + i128::from(days)) * DAY_LENGTH + i128::from(nanoseconds)
}

/// As Postgres gives the time between two times: days, and less than a day of the same sign.
pub fn of_length(length: i128) -> Result<IntervalMonthDayNano> {
    let days = (length / DAY_LENGTH).try_into().map_err(|_| too_long())?;
    Ok(IntervalMonthDayNano::new(0, days, (length % DAY_LENGTH) as i64))
}

pub fn too_long() -> DataFusionError {
    exec_datafusion_err!("an interval is too long: work with `extract(epoch from …)`")
}

/// An operator that compares its operands.
pub fn is_comparison(expr: &Expr) -> bool {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    match expr {
        Expr::BinaryExpr(binary) => {
            matches!(binary.op, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom)
        }
        other => matches!(other, Expr::Between(_) | Expr::InList(_)),
    }
}

/// Whether its operands, whose types are settled, are intervals that it compares.
pub fn compares_intervals(expr: &Expr, schema: &DFSchema) -> Result<bool> {
    let compares = match expr {
        Expr::ScalarFunction(call) => matches!(call.name(), "greatest" | "least"),
        Expr::AggregateFunction(call) => matches!(call.func.name(), "min" | "max"),
        other => is_comparison(other),
    };
    let mut are_intervals = false;
    if compares {
        expr.apply_children(|first| {
            are_intervals = first.get_type(schema).is_ok_and(|found| found == INTERVAL);
            Ok(TreeNodeRecursion::Stop)
        })?;
    }
    Ok(are_intervals)
}

/// Gives each operand that is an interval in the form in which Arrow's order is right.
pub fn by_length(comparison: Expr, schema: &DFSchema) -> Result<Expr> {
    Ok(comparison.map_children(|operand| Ok(orderable(operand, schema)))?.data)
}

/// The same for what a plan sorts by.
pub fn sort_by_length(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Sort(sort) = &plan else { return Ok(Transformed::no(plan)) };
    let schema = Arc::clone(sort.input.schema());
    plan.map_expressions(|key| Ok(orderable(key, &schema)))
}

/// An interval as whole days and less than a day.
fn orderable(value: Expr, schema: &DFSchema) -> Transformed<Expr> {
    if !value.get_type(schema).is_ok_and(|found| found == INTERVAL) {
        return Transformed::no(value);
    }
    Transformed::yes(convert("in_days", in_days, value))
}

fn convert(name: &str, each: fn(&ArrayRef) -> Result<ArrayRef>, interval: Expr) -> Expr {
    let all = Arc::new(move |values: &[_]| map_values(&values[0], each));
    create_udf(name, vec![INTERVAL], INTERVAL, Volatility::Immutable, all).call(vec![interval])
}

/// Whether it takes a part of the time between two times. DataFusion would give all of that time in the part's unit,
/// and drop the fraction of its seconds.
pub fn is_part_of_duration(call: &ScalarFunction, schema: &DFSchema) -> bool {
    call.name() == "date_part"
        && matches!(&call.args[..], [_, value] if matches!(value.get_type(schema), Ok(DataType::Duration(_))))
}

pub fn part_of_duration(mut call: ScalarFunction) -> Expr {
    call.args[1] = convert("days_apart", days_apart, cast(std::mem::take(&mut call.args[1]), INTERVAL));
    Expr::ScalarFunction(call)
}

fn days_apart(intervals: &ArrayRef) -> Result<ArrayRef> {
    let intervals = intervals.as_primitive::<IntervalMonthDayNanoType>();
    Ok(Arc::new(intervals.try_unary::<_, IntervalMonthDayNanoType, _>(|interval| of_length(length(interval)))?))
}

fn in_days(intervals: &ArrayRef) -> Result<ArrayRef> {
    let convert = |interval| {
        let rest = length(interval).rem_euclid(DAY_LENGTH);
        let days = ((length(interval) - rest) / DAY_LENGTH).try_into();
        let days = days.map_err(|_| too_long());
        days.map(|days| IntervalMonthDayNano::new(0, days, rest as i64))
    };
    let intervals = intervals.as_primitive::<IntervalMonthDayNanoType>();
    Ok(Arc::new(intervals.try_unary::<_, IntervalMonthDayNanoType, _>(convert)?))
}
