//! Makes `not in (select …)` heed nulls.
//!
//! The optimizer joins such a subquery, and its join tells null from false only where that is a whole condition and the
//! subquery stands on its own. Elsewhere `<> all` says the same and is right, though slower.

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::expr::{InSubquery, SetComparison, SetQuantifier};
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator};

pub fn heed_nulls(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    match plan {
        LogicalPlan::Filter(_) | LogicalPlan::Join(_) => plan.map_expressions(|condition| mend(condition, true)),
        other => Ok(Transformed::no(other)),
    }
}

/// Null counts as false in `condition`. It `is_required` if only `and` stands above it.
fn mend(condition: Expr, is_required: bool) -> Result<Transformed<Expr>> {
    let stands_alone = |test: &InSubquery| test.subquery.outer_ref_columns.is_empty() && test.expr.any_column_refs();
    match &condition {
        Expr::BinaryExpr(BinaryExpr { op: op @ (Operator::And | Operator::Or), .. }) => {
            let is_required = is_required && *op == Operator::And;
            condition.map_children(|operand| mend(operand, is_required))
        }
        Expr::InSubquery(test) if !test.negated || (is_required && stands_alone(test)) => {
            Ok(Transformed::no(condition))
        }
        Expr::Not(inner) if is_required && matches!(&**inner, Expr::InSubquery(test) if stands_alone(test)) => {
            Ok(Transformed::no(condition))
        }
        _ => condition.transform_up(|expr| {
            let Expr::InSubquery(InSubquery { expr, subquery, negated }) = expr else {
                return Ok(Transformed::no(expr));
            };
            let (op, quantifier) =
                if negated { (Operator::NotEq, SetQuantifier::All) } else { (Operator::Eq, SetQuantifier::Any) };
            Ok(Transformed::yes(Expr::SetComparison(SetComparison::new(expr, subquery, op, quantifier))))
        }),
    }
}
