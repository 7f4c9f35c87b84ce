//! Mends what the parser and the planner get wrong in a statement's tree.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, Ident, Query, SelectItem, SetExpr, UnaryOperator, Value, VisitMut, VisitorMut,
};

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
    let (own, take) = (binding(expr), |expr: &mut Expr| std::mem::replace(expr, Expr::value(Value::Null)));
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

    /// The planner gives every subquery in a select list the same name, and then refuses two of them. The outer
    /// one is named first, or its name would hold the inner one's text twice.
    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        if let SetExpr::Select(select) = &mut *query.body {
            for item in &mut select.projection {
                if let SelectItem::UnnamedExpr(expr @ Expr::Subquery(_)) = item {
                    *item = SelectItem::ExprWithAlias {
                        alias: Ident::with_quote('"', expr.to_string()),
                        expr: expr.clone(),
                    };
                }
            }
        }
        ControlFlow::Continue(())
    }
}
