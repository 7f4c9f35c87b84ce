//! Limits on what a short query can make of little: values, expressions and tables that double at every step.
//!
//! The memory pool counts what operators keep, but neither a plan nor the values of the batch in hand.

mod guarded;
mod plan;
mod size;
mod statement;

use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};

pub use guarded::guard;
pub use plan::check_constants;
pub use size::value_bytes;
pub use statement::check_statement;

const SMALL_TERMS: u64 = 2000;

/// Refuses a plan, not yet analyzed, that would expand beyond bounds. Tells whether it is small: quick to optimize,
/// and with little to do for each row.
pub fn check_plan(plan: &LogicalPlan) -> Result<bool> {
    let mut is_small = plan::count_terms(plan)? <= SMALL_TERMS;
    for_each_expr(plan, |expr| {
        is_small &=
            guarded::growing(expr)?.is_none() && !guarded::is_gathering(expr) && plan::pattern_of(expr).is_none();
        Ok(())
    })?;
    Ok(is_small)
}

fn for_each_expr(plan: &LogicalPlan, mut visit: impl FnMut(&Expr) -> Result<()>) -> Result<()> {
    let mut visit = |expr: &Expr| visit(expr).map(|()| TreeNodeRecursion::Continue);
    plan.apply_with_subqueries(|node| node.apply_expressions(|expr| expr.apply(&mut visit))).map(drop)
}

/// An argument of a table function, which is computed while the query is planned.
pub fn bounded_argument(argument: Expr) -> Result<Expr> {
    plan::check_argument(&argument)?;
    guarded::guard_argument(argument)
}
