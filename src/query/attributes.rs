//! Turns a join of a dimension by its whole key into look-ups in its index, so that no query scans it for that.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, Result};
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, Filter, Join, JoinType, LogicalPlan, Operator, Projection,
    ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use super::catalog::Catalog;
use super::table::Table;
use super::{Attributes, carry};
use crate::pipeline::Dimension;

/// One column of a dimension, as a function of its key.
struct Attribute {
    /// With the dimension's name and the column's, so that it tells this function from all others of the query.
    name: String,
    column: usize,
    data_type: DataType,
    signature: Signature,
    attributes: Attributes,
}

impl std::fmt::Debug for Attribute {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.name)
    }
}

impl PartialEq for Attribute {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Attribute {}

impl Hash for Attribute {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl ScalarUDFImpl for Attribute {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.data_type.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let keys = call.args.iter().map(|key| key.to_array(call.number_rows)).collect::<Result<Vec<_>>>()?;
        Ok(ColumnarValue::Array((self.attributes)(&keys, self.column).map_err(carry)?))
    }
}

/// `plan` has been analyzed.
pub fn look_up_joins(plan: LogicalPlan, catalog: &Catalog) -> Result<LogicalPlan> {
    if catalog.pipeline.dimensions.is_empty() {
        return Ok(plan);
    }
    let rewrite = |node: LogicalPlan| {
        let LogicalPlan::Join(join) = &node else { return Ok(Transformed::no(node)) };
        Ok(as_look_ups(join, catalog)?.map_or(Transformed::no(node), Transformed::yes))
    };
    Ok(plan.transform_up_with_subqueries(rewrite)?.data)
}

fn as_look_ups(join: &Join, catalog: &Catalog) -> Result<Option<LogicalPlan>> {
    let right = if let LogicalPlan::SubqueryAlias(alias) = &*join.right { &alias.input } else { &join.right };
    let LogicalPlan::TableScan(scan) = &**right else { return Ok(None) };
    let Some(number) = Table::of(scan).and_then(|table| table.as_dimension()) else { return Ok(None) };
    let (declared, columns) = (&catalog.pipeline.dimensions[number], join.right.schema().columns());

    let Some((keys, mut others)) = split_condition(join, declared) else { return Ok(None) };
    let types: Vec<_> = declared.key().iter().map(|&key| declared.schema().field(key).data_type().clone()).collect();
    let has_types =
        keys.iter().zip(&types).all(|(key, kind)| key.get_type(join.left.schema()).is_ok_and(|of| of == *kind));
    match join.join_type {
        JoinType::Left if has_types && others.is_empty() => {}
        JoinType::Inner if has_types => others.push(Expr::Column(columns[declared.key()[0]].clone()).is_not_null()),
        _ => return Ok(None),
    }

    // The first use of a dimension reads its files.
    let attributes = tokio::task::block_in_place(|| catalog.source.attributes(number)).map_err(carry)?;
    let attribute = |(at, Column { relation, name, .. }): (usize, Column)| {
        let function = Attribute {
            name: format!("{}.{name}", declared.name()),
            column: at,
            data_type: declared.schema().field(at).data_type().clone(),
            signature: Signature::exact(types.clone(), Volatility::Stable),
            attributes: Arc::clone(&attributes),
        };
        ScalarUDF::from(function).call(keys.clone()).alias_qualified(relation, name)
    };
    let own = join.left.schema().columns().into_iter().map(Expr::Column);
    let all = own.chain(columns.into_iter().enumerate().map(attribute)).collect();
    let plan = LogicalPlan::Projection(Projection::try_new(all, Arc::clone(&join.left))?);
    Ok(Some(match conjunction(others) {
        Some(condition) => LogicalPlan::Filter(Filter::try_new(condition, Arc::new(plan))?),
        None => plan,
    }))
}

/// What a join holds each column of the dimension's key to, and its other conditions.
pub fn split_condition(join: &Join, dimension: &Dimension) -> Option<(Vec<Expr>, Vec<Expr>)> {
    let equalities = join.on.iter().map(|(left, right)| left.clone().eq(right.clone()));
    let mut others: Vec<Expr> = equalities.chain(join.filter.iter().flat_map(split_conjunction).cloned()).collect();
    let (columns, mut keys) = (join.right.schema().columns(), Vec::new());
    for &key in dimension.key() {
        let key = columns.iter().find(|column| column.name == *dimension.schema().field(key).name())?;
        let mut conditions = others.iter().enumerate();
        let (at, value) = conditions.find_map(|(at, condition)| Some((at, equated(condition, key, join)?.clone())))?;
        others.remove(at);
        keys.push(value);
    }
    Some((keys, others))
}

/// The expression over the left side to which `condition` holds `key`.
fn equated<'a>(condition: &'a Expr, key: &Column, join: &Join) -> Option<&'a Expr> {
    let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = condition else { return None };
    let value = [(left, right), (right, left)].into_iter().find(|(side, _)| side.try_as_col() == Some(key))?.1;
    let is_plain = crate::sql::require_deterministic(value).is_ok() && !value.contains_outer();
    (is_plain && value.column_refs().iter().all(|column| join.left.schema().has_column(column))).then_some(value)
}
