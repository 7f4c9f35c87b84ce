//! Where a float meets a decimal such as `0.5`, both become floats. Coercion would round the float to 15 decimals,
//! or overflow.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Projection, Union, cast};
use datafusion::sql::sqlparser::ast;

use super::tree;

pub fn in_expression(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let unifies_operands = match &expr {
        Expr::BinaryExpr(_) | Expr::Between(_) | Expr::InList(_) | Expr::Case(_) => true,
        Expr::ScalarFunction(call) => {
            ["coalesce", "nullif", "nvl", "nvl2", "greatest", "least", "make_array"].contains(&call.name())
        }
        _ => false,
    };
    let is = |operand: &Expr, kind: fn(&DataType) -> bool| operand.get_type(schema).is_ok_and(|found| kind(&found));
    let mut has_float = false;
    if unifies_operands {
        expr.apply_children(|operand| {
            has_float |= is(operand, DataType::is_floating);
            Ok(TreeNodeRecursion::Continue)
        })?;
    }
    if !has_float {
        return Ok(Transformed::no(expr));
    }
    expr.map_children(|operand| match is(&operand, DataType::is_decimal) {
        true => Ok(Transformed::yes(cast(operand, DataType::Float64))),
        false => Ok(Transformed::no(operand)),
    })
}

pub fn in_unions(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut has_changed = false;
    let rewrite = |plan| match plan {
        LogicalPlan::Union(union) if (0..union.schema.fields().len()).any(|column| is_mixed(&union, column)) => {
            has_changed = true;
            Ok(Transformed::yes(LogicalPlan::Union(with_floats(&union)?)))
        }
        other if has_changed => other.recompute_schema().map(Transformed::yes),
        other => Ok(Transformed::no(other)),
    };
    Ok(plan.transform_up_with_subqueries(rewrite)?.data)
}

fn is_mixed(union: &Union, column: usize) -> bool {
    let types = || union.inputs.iter().map(|input| input.schema().field(column).data_type());
    types().any(DataType::is_floating) && types().any(DataType::is_decimal)
}

fn with_floats(union: &Union) -> Result<Union> {
    let convert = |input: &Arc<LogicalPlan>| {
        let columns = input.schema().columns().into_iter().enumerate().map(|(at, column)| match is_mixed(union, at) {
            true => cast(Expr::Column(column.clone()), DataType::Float64).alias_qualified(column.relation, column.name),
            false => Expr::Column(column),
        });
        Ok(Arc::new(LogicalPlan::Projection(Projection::try_new(columns.collect(), Arc::clone(input))?)))
    };
    Union::try_new_with_loose_types(union.inputs.iter().map(convert).collect::<Result<_>>()?)
}

/// The planner settles these types as it reads them, so this works on the syntax.
pub fn in_values(values: &mut ast::Values) {
    for column in 0..values.rows.first().map_or(0, |row| row.content.len()) {
        if values.rows.iter().filter_map(|row| row.content.get(column)).any(is_written_as_float) {
            for value in values.rows.iter_mut().filter_map(|row| row.content.get_mut(column)) {
                *value = tree::cast(tree::take(value), ast::DataType::DoublePrecision);
            }
        }
    }
}

fn is_written_as_float(value: &ast::Expr) -> bool {
    use ast::DataType::{Double, DoublePrecision, Float, Float8};
    match value {
        ast::Expr::Nested(inner) | ast::Expr::UnaryOp { expr: inner, .. } => is_written_as_float(inner),
        ast::Expr::TypedString(ast::TypedString { data_type, .. }) | ast::Expr::Cast { data_type, .. } => {
            matches!(data_type, Double(_) | DoublePrecision | Float(_) | Float8)
        }
        _ => false,
    }
}
