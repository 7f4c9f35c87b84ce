//! Mends what the parser and the planner get wrong in a statement's tree.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, LimitClause, Query, Select, SelectFlavor, SelectItem, SetExpr, UnaryOperator, VisitMut,
    VisitorMut,
};

use super::floats;
use super::tree::{number, take};

pub fn mend(tree: &mut impl VisitMut) {
    _ = tree.visit(&mut Mender);
}

struct Mender;

/// How tightly `or` and `and` bind. All else binds tighter, brackets included.
fn binding(expr: &Expr) -> u8 {
    match expr {
        Expr::BinaryOp { op: BinaryOperator::Or, .. } => 0,
        Expr::BinaryOp { op: BinaryOperator::And, .. } => 1,
        _ => 2,
    }
}

fn right_operand(expr: &mut Expr) -> Option<&mut Expr> {
    match expr {
        Expr::IsDistinctFrom(_, right)
        | Expr::IsNotDistinctFrom(_, right)
        | Expr::UnaryOp { op: UnaryOperator::Not, expr: right }
        | Expr::BinaryOp { right, .. } => Some(right),
        _ => None,
    }
}

/// The parser gives `is distinct from` all that follows it, `and` and `or` too. This takes back from an operator
/// the part of its right operand that binds more loosely than it does.
fn rebind(expr: &mut Expr) {
    let own = binding(expr);
    let Some(right) = right_operand(expr).filter(|right| binding(right) < own) else { return };
    let mut outer = take(right);
    if let Expr::BinaryOp { left, .. } = &mut outer {
        *right = take(left);
        **left = take(expr);
        rebind(left);
    }
    *expr = outer;
}

impl VisitorMut for Mender {
    type Break = ();

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        rebind(expr);
        ControlFlow::Continue(())
    }

    /// `from clicks` alone would have no columns.
    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        if select.flavor == SelectFlavor::FromFirstNoSelect {
            (select.flavor, select.projection) =
                (SelectFlavor::Standard, vec![SelectItem::Wildcard(Default::default())]);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        fetch_as_limit(query);
        if let SetExpr::Values(values) = &mut *query.body {
            floats::in_values(values);
        }
        ControlFlow::Continue(())
    }
}

/// `fetch first 5 rows only`, as `limit 5`.
fn fetch_as_limit(query: &mut Query) {
    if query.fetch.as_ref().is_some_and(|fetch| !fetch.with_ties && !fetch.percent) {
        let none = LimitClause::LimitOffset { limit: None, offset: None, limit_by: Vec::new() };
        if let LimitClause::LimitOffset { limit: limit @ None, .. } = query.limit_clause.get_or_insert(none) {
            *limit = query.fetch.take().map(|fetch| fetch.quantity.unwrap_or_else(|| number(1)));
        }
    }
}
