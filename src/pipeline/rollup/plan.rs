//! From a rollup's clauses to its feeds and outputs.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::{Expr, ExprSchemable};
use indexmap::IndexSet;

use super::Rollup;
use super::combine::combines;
use super::finisher::{Measure, OfValues, Outputs};
use super::join::Grain;
use super::lanes::Layout;
use super::select::{Function, Select, position, position_of, positional, substitute};
use crate::pipeline::Pipeline;
use crate::pipeline::stream::MAX_COLUMNS;
use crate::sql::{Dialect, Expression};

pub fn plan(name: &str, sql: &str, pipeline: &Pipeline) -> Result<Rollup> {
    let dialect = &pipeline.dialect;
    let select = Select::new(sql, pipeline)?;
    if select.columns.len() > MAX_COLUMNS {
        return plan_err!("a rollup can have at most {MAX_COLUMNS} columns");
    }
    let stored = |expr: &Expr, schema| expr.clone().cast_to(&stored_type(&expr.get_type(schema)?, dialect)?, schema);
    let keys = select.keys.iter().map(|key| stored(key, &select.joined)).collect::<Result<Vec<_>>>()?;
    let types_of = |keys: &[Expr]| keys.iter().map(|key| key.get_type(&select.joined)).collect::<Result<Vec<_>>>();
    let (key_types, grain) = (types_of(&keys)?, Grain::new(&select, &keys, pipeline)?);
    let mut times = keys.iter().zip(&key_types).filter(|(_, kind)| kind.is_temporal());
    let retained_by = times.find_map(|(key, _)| grain.keys.iter().position(|stored| stored == key));

    let mut readings = Readings { select: &select, dialect, aggregates: IndexSet::new() };
    let columns = select.columns.iter().map(|(_, expr)| readings.rewrite(stored(expr, &select.groups)?));
    let columns = columns.collect::<Result<Vec<_>>>()?;
    let having = select.having.clone().map(|having| readings.rewrite(having)).transpose()?;

    let mut layout = Layout::new(&select, grain.filter.as_slice(), &grain.keys, pipeline)?;
    let (mut measures, mut types) = (Vec::new(), key_types.clone());
    let mut planned: Vec<_> = (0..keys.len()).map(|key| select.groups.field(key).data_type()).collect();
    for (index, or_zero) in readings.aggregates {
        let kind = select.groups.field(keys.len() + index).data_type();
        let measure = layout.measure(&select.aggregates[index], or_zero)?;
        types.push(match measure {
            Measure::Values(set, OfValues::Least | OfValues::Greatest) => layout.set_types().swap_remove(set),
            _ => kind.clone(),
        });
        planned.push(kind);
        measures.push(measure);
    }
    let groups = positional(types.into_iter().map(|data_type| (data_type, true)))?;
    let compile = |expr: &Expr| {
        // The expression was planned for the types of keys and values before they were made fit to store.
        let expr = substitute(expr, |index| position(index).cast_to(planned[index], &groups))?;
        Expression::new(&dialect.simplify(expr, &groups)?, &groups, dialect)
    };
    let fields = select
        .columns
        .iter()
        .map(|(name, expr)| Ok(Field::new(name, stored_type(&expr.get_type(&select.groups)?, dialect)?, true)));
    let outputs = Outputs {
        rollup: name.to_owned(),
        keys: keys.len(),
        measures,
        having: having.as_ref().map(compile).transpose()?,
        columns: columns.iter().map(compile).collect::<Result<_>>()?,
    };
    Ok(Rollup {
        name: name.to_owned(),
        sql: sql.to_owned(),
        source: select.source,
        schema: Arc::new(Schema::new(fields.collect::<Result<Vec<_>>>()?)),
        key_of_column: select
            .columns
            .iter()
            .map(|(_, expr)| position_of(expr).filter(|&key| key < keys.len()))
            .collect(),
        key_types,
        combines: combines(&select, dialect),
        metrics: Vec::new(),
        stored_types: types_of(&grain.keys)?,
        joins: grain.joins,
        retained_by,
        lanes: layout.lanes(),
        sets: layout.set_types(),
        nth_limit: layout.nth_limit(),
        feeds: layout.feeds()?,
        retention: None,
        outputs: Arc::new(outputs),
    })
}

/// The type in which a rollup keeps and shows values of `data_type`.
pub fn stored_type(data_type: &DataType, dialect: &Dialect) -> Result<DataType> {
    Ok(match data_type {
        DataType::Boolean | DataType::Decimal128(..) => data_type.clone(),
        DataType::Date32 | DataType::Date64 => DataType::Date32,
        DataType::Timestamp(..) => dialect.time_type().clone(),
        DataType::Dictionary(_, values) => stored_type(values, dialect)?,
        other if other.is_string() || other.is_null() => DataType::Utf8,
        other if other.is_integer() => DataType::Int64,
        other if other.is_floating() => DataType::Float64,
        other => {
            return plan_err!("a rollup cannot hold values of type {other}: cast them to text, a number or a time");
        }
    })
}

/// The ways in which the output reads aggregates. `coalesce(sum(x), 0)` is a way of its own, because
/// it saves the lane that counts the values of `x`.
struct Readings<'a> {
    select: &'a Select,
    dialect: &'a Dialect,
    /// An aggregate, and whether it is zero rather than null when it has no values.
    aggregates: IndexSet<(usize, bool)>,
}

impl Readings<'_> {
    /// Makes an expression over `select.groups` one over the keys and then `self.aggregates`.
    fn rewrite(&mut self, expr: Expr) -> Result<Expr> {
        let keys = self.select.keys.len();
        let rewritten = expr.transform_down(|expr| {
            let (read, or_zero) = match self.sum_or_zero(&expr) {
                Some(sum) => (sum, true),
                None if position_of(&expr).is_some() => (&expr, false),
                None => return Ok(Transformed::no(expr)),
            };
            let read = substitute(read, |index| {
                Ok(position(
                    index.checked_sub(keys).map_or(index, |at| keys + self.aggregates.insert_full((at, or_zero)).0),
                ))
            })?;
            Ok(Transformed::yes(read))
        });
        Ok(rewritten?.data)
    }

    /// The sum in `coalesce(sum, 0)`.
    fn sum_or_zero<'e>(&self, expr: &'e Expr) -> Option<&'e Expr> {
        let Expr::ScalarFunction(call) = expr else { return None };
        let ("coalesce", [sum, fallback]) = (call.name(), call.args.as_slice()) else { return None };
        let aggregate = &self.select.aggregates[position_of(sum)?.checked_sub(self.select.keys.len())?];
        let fallback = self.dialect.simplify(fallback.clone(), &self.select.groups).ok()?;
        let is_zero = matches!(fallback.as_literal()?, ScalarValue::Decimal128(Some(0), ..));
        (aggregate.function == Function::Sum && is_zero).then_some(sum)
    }
}
