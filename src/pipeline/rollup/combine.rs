//! How the values that a column has in several groups make its value for all of them together.

use arrow::datatypes::DataType;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator};

use super::OfValues;
use super::select::{Function, Select, position_of};
use crate::sql::{Dialect, WITHIN_DIGITS, as_checked};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Combine {
    /// It reads no aggregate, so it is something to group by.
    Group,
    /// A sum that is null when it has no values.
    Sum,
    /// A count, or a sum that is zero when it has no values.
    Tally,
    Min,
    Max,
    /// An average, a ratio or a count of distinct values.
    Never,
}

/// For each of the select's columns.
pub(super) fn combines(select: &Select, dialect: &Dialect) -> Vec<Combine> {
    select.columns.iter().map(|(_, expr)| Reader { select, dialect }.combine(expr)).collect()
}

struct Reader<'a> {
    select: &'a Select,
    dialect: &'a Dialect,
}

impl Reader<'_> {
    fn combine(&self, expr: &Expr) -> Combine {
        let is_key = |column: &&datafusion::common::Column| {
            position_of(&Expr::Column((*column).clone())).is_some_and(|position| position < self.select.keys.len())
        };
        if expr.column_refs().iter().all(is_key) {
            return Combine::Group;
        }
        match expr {
            Expr::Column(_) => self.aggregate(expr),
            Expr::Cast(cast) if self.keeps_digits(&cast.expr, cast.field.data_type()) => self.combine(&cast.expr),
            Expr::Negative(value) => self.summed(value),
            Expr::BinaryExpr(BinaryExpr { left, op, right }) if *op != Operator::Divide => {
                self.chain(&[*op], &[left.as_ref().clone(), right.as_ref().clone()])
            }
            Expr::ScalarFunction(call) => match (call.name(), call.args.as_slice(), as_checked(call)) {
                (_, operands, Some(operators)) => self.chain(operators, operands),
                (WITHIN_DIGITS, [value], _) => self.combine(value),
                ("coalesce" | "nvl", [sum, zero], _) if self.summed(sum) != Combine::Never && self.is_zero(zero) => {
                    Combine::Tally
                }
                _ => Combine::Never,
            },
            _ => Combine::Never,
        }
    }

    fn aggregate(&self, column: &Expr) -> Combine {
        let place = position_of(column).and_then(|position| position.checked_sub(self.select.keys.len()));
        match place.map(|place| self.select.aggregates[place].function) {
            Some(Function::Count) => Combine::Tally,
            Some(Function::Sum) => Combine::Sum,
            Some(Function::Values(OfValues::Least)) => Combine::Min,
            Some(Function::Values(OfValues::Greatest)) => Combine::Max,
            _ => Combine::Never,
        }
    }

    fn summed(&self, expr: &Expr) -> Combine {
        Some(self.combine(expr)).filter(|how| matches!(how, Combine::Sum | Combine::Tally)).unwrap_or(Combine::Never)
    }

    /// Sums stay sums when they are scaled, or when tallies are added. A null would swallow the other operands.
    fn chain(&self, operators: &[Operator], operands: &[Expr]) -> Combine {
        if operators.iter().all(|operator| matches!(operator, Operator::Plus | Operator::Minus)) {
            let adds_up = |operand: &Expr| self.combine(operand) == Combine::Tally || self.is_zero(operand);
            return if operands.iter().all(adds_up) { Combine::Tally } else { Combine::Never };
        }
        let all_are = |wanted: Operator| operators.iter().all(|operator| *operator == wanted);
        let mut variables = operands.iter().enumerate().filter(|(_, operand)| operand.any_column_refs());
        match (variables.next(), variables.next()) {
            (Some((place, sum)), None) if all_are(Operator::Multiply) || (all_are(Operator::Divide) && place == 0) => {
                self.summed(sum)
            }
            _ => Combine::Never,
        }
    }

    fn is_zero(&self, expr: &Expr) -> bool {
        let constant = self.dialect.simplify(expr.clone(), &self.select.groups).ok();
        let value =
            constant.as_ref().and_then(Expr::as_literal).and_then(|value| value.cast_to(&DataType::Float64).ok());
        value == Some(0.0f64.into())
    }

    fn keeps_digits(&self, expr: &Expr, to: &DataType) -> bool {
        let decimals = |data_type: &DataType| match data_type {
            DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale) => Some(*scale),
            DataType::Float64 => Some(i8::MAX),
            other => other.is_integer().then_some(0),
        };
        let from = expr.get_type(&self.select.groups).ok().and_then(|from| decimals(&from));
        from.zip(decimals(to)).is_some_and(|(from, to)| from <= to)
    }
}
