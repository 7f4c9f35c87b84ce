//! What filters say about one column, so that a scan can skip rows. The filters are still applied after it.

use std::cmp::Ordering;

use arrow::datatypes::Field;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};

use super::Bound;

/// The values, ascending and each once, outside which no row passes `filter`.
pub fn values(filter: &Expr, field: &Field) -> Option<Vec<ScalarValue>> {
    let mut values = match filter {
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
    values.retain(|value| !value.is_null());
    values.sort_by(order);
    values.dedup();
    Some(values)
}

/// The range outside which no row passes all `filters`.
pub fn bound(filters: &[Expr], column: usize, field: &Field) -> Option<Bound> {
    let (mut lows, mut highs) = (Vec::new(), Vec::new());
    for filter in filters {
        match (comparison(filter, field), values(filter, field)) {
            (Some((Operator::Gt | Operator::GtEq, low)), _) if !low.is_null() => lows.push(low),
            (Some((Operator::Lt | Operator::LtEq, high)), _) if !high.is_null() => highs.push(high),
            (_, Some(values)) => {
                lows.extend(values.first().cloned());
                highs.extend(values.last().cloned());
            }
            _ => {}
        }
    }
    let (low, high) = (lows.into_iter().max_by(order), highs.into_iter().min_by(order));
    (low.is_some() || high.is_some()).then_some(Bound { column, low, high })
}

fn order(left: &ScalarValue, right: &ScalarValue) -> Ordering {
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
