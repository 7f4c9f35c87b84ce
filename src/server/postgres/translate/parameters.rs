//! Puts constants in the place of `$1`, `$2` and so on.

use std::collections::HashMap;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    ArrayElemTypeDef, DataType, Expr, GroupByExpr, LimitClause, OrderByKind, Query, Select, Value, VisitMut, VisitorMut,
};
use tokio_postgres::types::Type;

use super::super::command::parameter_index;
use super::super::fault::{Fault, Outcome, flow, outcome};
use super::super::types::array_of;
use super::super::values::Budget;
use crate::sql::tree::{array, cast, take, without_brackets};

/// What a statement's syntax says of parameters that have no type yet.
#[derive(Default)]
pub struct Hints {
    pub types: HashMap<usize, Type>,
    /// Those in `= any($1)`, which the planner takes for one item.
    pub arrays: Vec<usize>,
}

/// A parameter without a value is left for the planner to find its type.
pub fn bind(tree: &mut impl VisitMut, values: &[Option<Expr>]) -> Outcome<Hints> {
    let mut binder = Binder { values, hints: Hints::default(), budget: Budget::default() };
    outcome(tree.visit(&mut binder)).map(|()| binder.hints)
}

struct Binder<'a> {
    values: &'a [Option<Expr>],
    hints: Hints,
    budget: Budget,
}

fn placeholder(expr: &mut Expr) -> Option<&str> {
    let Expr::Value(value) = without_brackets(expr) else { return None };
    if let Value::Placeholder(name) = &value.value { Some(name) } else { None }
}

fn type_named(name: &DataType) -> Type {
    use DataType as Sql;
    match name {
        Sql::Bool | Sql::Boolean => Type::BOOL,
        Sql::SmallInt(_) | Sql::Int2(_) => Type::INT2,
        Sql::Int4(_) => Type::INT4,
        Sql::Int(_) | Sql::Integer(_) | Sql::BigInt(_) | Sql::Int8(_) => Type::INT8,
        Sql::Real | Sql::Float4 | Sql::Float(_) | Sql::Float8 | Sql::Double(_) | Sql::DoublePrecision => Type::FLOAT8,
        Sql::Numeric(_) | Sql::Decimal(_) => Type::NUMERIC,
        Sql::Bytea => Type::BYTEA,
        Sql::Date => Type::DATE,
        Sql::Time(..) => Type::TIME,
        Sql::Timestamp(..) => Type::TIMESTAMPTZ,
        Sql::Interval { .. } => Type::INTERVAL,
        Sql::Array(ArrayElemTypeDef::SquareBracket(element, _)) => array_of(&type_named(element)),
        _ => Type::TEXT,
    }
}

impl Binder<'_> {
    fn open(&self, expr: &mut Expr) -> Option<usize> {
        placeholder(expr).and_then(parameter_index).filter(|&index| matches!(self.values.get(index), Some(None)))
    }

    fn hint(&mut self, expr: &mut Expr, kind: Type) {
        if let Some(index) = self.open(expr) {
            self.hints.types.entry(index).or_insert(kind);
        }
    }

    fn replace(&mut self, expr: &mut Expr) -> Outcome {
        let Some(name) = placeholder(expr) else { return Ok(()) };
        let value = parameter_index(name).and_then(|index| self.values.get(index));
        if let Some(value) = value.ok_or_else(|| Fault::new("42P02", format!("there is no parameter {name}")))? {
            self.budget.spend(value)?;
            *without_brackets(expr) = value.clone();
        }
        Ok(())
    }
}

/// A number alone in `order by` or `group by` would be the position of a column.
fn keep_constant(key: &mut Expr) {
    if placeholder(key).is_some() {
        *key = cast(take(key), DataType::Text);
    }
}

impl VisitorMut for Binder<'_> {
    type Break = Fault;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Fault> {
        if let Some(LimitClause::LimitOffset { limit, offset, .. }) = &mut query.limit_clause {
            let counts = limit.iter_mut().chain(offset.iter_mut().map(|offset| &mut offset.value));
            counts.for_each(|count| self.hint(count, Type::INT8));
        }
        if let Some(OrderByKind::Expressions(keys)) = query.order_by.as_mut().map(|order| &mut order.kind) {
            keys.iter_mut().for_each(|key| keep_constant(&mut key.expr));
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Fault> {
        if let GroupByExpr::Expressions(keys, _) = &mut select.group_by {
            keys.iter_mut().for_each(keep_constant);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Fault> {
        match expr {
            Expr::Cast { expr: value, data_type, .. } => self.hint(value, type_named(data_type)),
            Expr::AnyOp { right, .. } | Expr::AllOp { right, .. } => {
                if let Some(index) = self.open(right) {
                    self.hints.arrays.push(index);
                    **right = array(vec![take(right)]);
                }
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Fault> {
        flow(if matches!(expr, Expr::Value(_)) { self.replace(expr) } else { Ok(()) })
    }
}
