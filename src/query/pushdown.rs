//! What filters say about one column, so that a scan can skip rows. The filters are still applied after it.

use std::cmp::Ordering;

use arrow::datatypes::Field;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};

use super::{Bound, Comparison};

/// The values, ascending and each once, outside which no row passes `filter`.
pub fn values(filter: &Expr, field: &Field) -> Option<Vec<ScalarValue>> {
    let values = match filter {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            [values(left, field)?, values(right, field)?].concat()
        }
        Expr::InList(within) if !within.negated && is_column(&within.expr, field) => {
            within.list.iter().map(|value| constant(value, field)).collect::<Option<_>>()?
        }
        _ => {
            comparison(filter, field).filter(|(operator, _)| *operator == Operator::Eq).map(|(_, value)| vec![value])?
        }
    };
    Some(distinct(values))
}

/// Ascending, and without null.
pub fn distinct(mut values: Vec<ScalarValue>) -> Vec<ScalarValue> {
    values.retain(|value| !value.is_null());
    values.sort_by(order);
    values.dedup();
    values
}

/// What a row must pass to pass all `filters`.
pub fn comparisons(filters: &[Expr], field: &Field) -> Vec<Comparison> {
    use Operator::{Gt, GtEq, Lt, LtEq};
    let test = |filter| match comparison(filter, field) {
        Some((operator @ (Gt | GtEq | Lt | LtEq), end)) if !end.is_null() => Some(Comparison::new(operator, end)),
        _ => Comparison::among(&values(filter, field)?),
    };
    filters.iter().filter_map(test).collect()
}

/// The range outside which no value passes all `tests`.
pub fn bound(tests: &[Comparison], column: usize) -> Option<Bound> {
    let low = tests.iter().filter_map(|test| test.low.clone()).max_by(order);
    let high = tests.iter().filter_map(|test| test.high.clone()).min_by(order);
    (low.is_some() || high.is_some()).then_some(Bound { column, low, high })
}

pub fn order(left: &ScalarValue, right: &ScalarValue) -> Ordering {
    left.partial_cmp(right).unwrap_or(Ordering::Equal)
}

/// `filter` as `column operator value`.
fn comparison(filter: &Expr, field: &Field) -> Option<(Operator, ScalarValue)> {
    match filter {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if is_column(left, field) => {
            Some((*op, constant(right, field)?))
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if is_column(right, field) => {
            Some((op.swap()?, constant(left, field)?))
        }
        _ => None,
    }
}

fn is_column(expr: &Expr, field: &Field) -> bool {
    expr.try_as_col().is_some_and(|column| column.name == *field.name())
}

/// Never a float: SQL and stored statistics disagree on NaN and on the two zeros.
fn constant(expr: &Expr, field: &Field) -> Option<ScalarValue> {
    expr.as_literal()
        .filter(|value| value.data_type() == *field.data_type() && !field.data_type().is_floating())
        .cloned()
}
