//! Refuses a plan that the optimizer, or a batch of rows, would multiply beyond bounds.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result, ScalarValue, plan_err};
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator, WindowFrameBound, WindowFrameUnits};

use super::value_bytes;

const MOST_COLUMNS: usize = 2000;
const MOST_TERMS: u64 = 500_000;
const MOST_ARGUMENT_TERMS: u64 = 1000;
/// Dropping an expression recurses as deep as it is.
const MOST_DEPTH: u64 = 1000;
/// A constant may be copied to every row of a batch. Short ones are not counted.
const MOST_CONSTANT_BYTES: usize = 32 << 10;
const SHORT_CONSTANT_BYTES: usize = 32;
/// Each may compile to 10 MB.
const MOST_PATTERNS: usize = 64;
const MOST_GATHERED_ROWS: u64 = 100;

/// Of an expression with every column replaced by what computes it, as the optimizer may do.
#[derive(Clone, Copy, Default)]
struct Weight {
    terms: u64,
    depth: u64,
}

impl Weight {
    fn max(self, other: Self) -> Self {
        Self { terms: self.terms.max(other.terms), depth: self.depth.max(other.depth) }
    }
}

/// The terms of all the plan's expressions. It fails if they are too many.
pub fn count_terms(plan: &LogicalPlan) -> Result<u64> {
    let mut terms = 0;
    weigh_columns(plan, &mut terms).map(|_| terms)
}

pub fn check_argument(argument: &Expr) -> Result<()> {
    if weigh(argument, &|_| None)?.terms > MOST_ARGUMENT_TERMS {
        return plan_err!("an argument of a table function has more than {MOST_ARGUMENT_TERMS} terms");
    }
    Ok(())
}

/// `total` counts the terms of all the plan's expressions.
fn weigh_columns(plan: &LogicalPlan, total: &mut u64) -> Result<Vec<Weight>> {
    if plan.schema().fields().len() > MOST_COLUMNS {
        return plan_err!("a select has more than {MOST_COLUMNS} columns");
    }
    plan.apply_subqueries(|subquery| weigh_columns(subquery, total).map(|_| TreeNodeRecursion::Continue))?;
    let inputs = plan.inputs();
    let below = inputs.iter().map(|input| weigh_columns(input, total)).collect::<Result<Vec<_>>>()?;
    let column = |column: &Column| {
        let mut sides = inputs.iter().zip(&below);
        sides.find_map(|(input, weights)| weights.get(input.schema().maybe_index_of_column(column)?).copied())
    };
    let mut own = Vec::new();
    plan.apply_expressions(|expr| {
        let weight = weigh(expr, &column)?;
        *total = total.saturating_add(weight.terms);
        if *total > MOST_TERMS || weight.depth > MOST_DEPTH {
            return plan_err!(
                "with every computed column written out where it is used, the SQL has more than {MOST_TERMS} terms \
                 or is more than {MOST_DEPTH} deep"
            );
        }
        own.push(weight);
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(match plan {
        LogicalPlan::Projection(_) => own,
        LogicalPlan::Union(_) | LogicalPlan::SubqueryAlias(_) => {
            let heavier = |one: Vec<Weight>, other| one.into_iter().zip(other).map(|(a, b)| a.max(b)).collect();
            below.into_iter().reduce(heavier).unwrap_or_default()
        }
        _ => {
            let grouping = if matches!(plan, LogicalPlan::Aggregate(_)) { own.as_slice() } else { &[] };
            let named = plan.schema().columns().into_iter().enumerate();
            named.map(|(place, name)| column(&name).or(grouping.get(place).copied()).unwrap_or_default()).collect()
        }
    })
}

fn weigh(expr: &Expr, column: &dyn Fn(&Column) -> Option<Weight>) -> Result<Weight> {
    match expr {
        Expr::Column(name) => return Ok(column(name).unwrap_or_default().max(Weight { terms: 1, depth: 1 })),
        Expr::Alias(alias) => return weigh(&alias.expr, column),
        Expr::WindowFunction(call) => check_frame(call)?,
        _ => {}
    }
    let (mut weight, mut place) = (Weight::default(), 0);
    expr.apply_children(|operand| {
        // The simplifier writes these operands out more than once.
        let copies = match expr {
            Expr::Between(_) if place == 0 => 2,
            Expr::InList(_) if place == 0 => 3,
            Expr::Case(case) if case.expr.is_none() && place % 2 == 0 && place < 2 * case.when_then_expr.len() => 3,
            Expr::ScalarFunction(call) if ["coalesce", "nvl"].contains(&call.name()) && place + 1 < call.args.len() => {
                2
            }
            _ => 1,
        };
        let Weight { terms, depth } = weigh(operand, column)?;
        weight.terms = weight.terms.saturating_add(terms.saturating_mul(copies));
        (weight.depth, place) = (weight.depth.max(depth), place + 1);
        Ok(TreeNodeRecursion::Continue)
    })?;
    let text_bytes = expr.as_literal().and_then(ScalarValue::try_as_str).flatten().map_or(0, str::len);
    Ok(Weight { terms: weight.terms.saturating_add(1 + text_bytes as u64 / 64), depth: weight.depth + 1 })
}

/// These give every row a copy of its whole frame.
fn check_frame(call: &WindowFunction) -> Result<()> {
    let frame = &call.params.window_frame;
    let is_near = |bound: &WindowFrameBound| match bound {
        WindowFrameBound::CurrentRow => true,
        WindowFrameBound::Preceding(rows) | WindowFrameBound::Following(rows) => {
            matches!(rows, ScalarValue::UInt64(Some(rows)) if *rows <= MOST_GATHERED_ROWS)
        }
    };
    let is_short = frame.units == WindowFrameUnits::Rows && is_near(&frame.start_bound) && is_near(&frame.end_bound);
    match call.fun.name() {
        name @ ("array_agg" | "string_agg") if !is_short => plan_err!(
            "`{name}` over a window needs a frame within {MOST_GATHERED_ROWS} rows, as in `rows 10 preceding`; \
             or use `group by`"
        ),
        _ => Ok(()),
    }
}

/// For an optimized plan, in which constants have been computed.
pub fn check_constants(plan: &LogicalPlan) -> Result<()> {
    let mut patterns = 0;
    let check_node = |node: &LogicalPlan| {
        let mut bytes = 0;
        node.apply_expressions(|expr| {
            bytes += copied_bytes(expr)?;
            expr.apply(|expr| check_pattern(expr, &mut patterns))
        })?;
        // A scan's filters are repeated above it, and with no input there is one row.
        let has_rows = node.inputs().iter().any(|input| !matches!(input, LogicalPlan::EmptyRelation(_)));
        if has_rows && bytes > MOST_CONSTANT_BYTES {
            return plan_err!("the constants for each row take more than {MOST_CONSTANT_BYTES} bytes: shorten them");
        }
        Ok(TreeNodeRecursion::Continue)
    };
    plan.apply_with_subqueries(check_node).map(drop)
}

/// Those that are only compared with are not copied.
fn copied_bytes(expr: &Expr) -> Result<usize> {
    let compares = match expr {
        Expr::Literal(value, _) if value.data_type().is_primitive() => return Ok(0),
        Expr::Literal(value, _) => {
            let bytes = value_bytes(&value.to_array()?, 0..1);
            return Ok(if bytes > SHORT_CONSTANT_BYTES { bytes } else { 0 });
        }
        Expr::BinaryExpr(binary) => binary.op != Operator::StringConcat,
        other => matches!(other, Expr::InList(_) | Expr::Like(_)),
    };
    let mut bytes = 0;
    expr.apply_children(|operand| {
        bytes += if compares && operand.as_literal().is_some() { 0 } else { copied_bytes(operand)? };
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(bytes)
}

/// The regular expression that it matches with.
pub fn pattern_of(expr: &Expr) -> Option<&Expr> {
    use Operator::{RegexIMatch, RegexMatch, RegexNotIMatch, RegexNotMatch};
    match expr {
        Expr::BinaryExpr(BinaryExpr {
            op: RegexMatch | RegexIMatch | RegexNotMatch | RegexNotIMatch, right, ..
        }) => Some(&**right),
        Expr::ScalarFunction(call) if call.name().starts_with("regexp_") => call.args.get(1),
        _ => None,
    }
}

fn check_pattern(expr: &Expr, patterns: &mut usize) -> Result<TreeNodeRecursion> {
    let pattern = pattern_of(expr);
    *patterns += usize::from(pattern.is_some());
    match pattern {
        Some(pattern) if pattern.any_column_refs() => plan_err!("a regular expression must be a constant"),
        _ if *patterns > MOST_PATTERNS => plan_err!("the SQL has more than {MOST_PATTERNS} regular expressions"),
        _ => Ok(TreeNodeRecursion::Continue),
    }
}
