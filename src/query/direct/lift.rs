//! Lifts the comparisons of columns with constants out of a select from one rollup.

use std::slice::from_ref;
use std::sync::Arc;

use arrow::datatypes::DataType;
use chrono::NaiveDate;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, Expr, Query, SetExpr, TableFactor, Value};
use datafusion::sql::sqlparser::tokenizer::Location;

use crate::pipeline::Pipeline;
use crate::query::catalog::Catalog;
use crate::query::{Comparison, pushdown};
use crate::sql::tree::folded;
use crate::sql::{Zone, parse_time};

/// What a statement reads.
#[derive(Clone)]
pub struct Lookup {
    pub rollup: usize,
    /// The dimensions that it joins.
    pub joined: Vec<usize>,
    pub tests: Vec<Test>,
}

/// A column of the rollup against a constant, or with `Eq` against any of several.
#[derive(Clone)]
pub struct Test {
    pub column: usize,
    operator: Operator,
    pub constants: Vec<Constant>,
}

#[derive(Clone)]
pub struct Constant {
    pub value: ScalarValue,
    /// Where it stands, and the text that [`typed`] made it of.
    pub written: Option<Arc<(Location, String)>>,
}

impl Test {
    fn values(&self) -> Vec<ScalarValue> {
        pushdown::distinct(self.constants.iter().map(|constant| constant.value.clone()).collect())
    }

    pub fn comparison(&self) -> Option<Comparison> {
        match self.operator {
            Operator::Eq => Comparison::among(&self.values()),
            operator => Some(Comparison::new(operator, self.values().pop()?)),
        }
    }
}

impl Lookup {
    /// The values to which the tests, or the tenant, hold the rollup's index. `None` if it is no look-up.
    ///
    /// Shapes are planned for everyone, so this is also where a tenant is held to its own tables.
    pub fn first(&self, catalog: &Catalog) -> Option<Vec<ScalarValue>> {
        let rollup = &catalog.pipeline.rollups[self.rollup];
        if let Some(source) = catalog.source.restricted() {
            let mut joined = self.joined.iter().map(|&dimension| catalog.pipeline.dimensions[dimension].name());
            if !catalog.has(&rollup.name) || !joined.all(|name| catalog.has(name)) {
                return None;
            }
            if let Some(own) = source.first(self.rollup) {
                return Some(vec![own]);
            }
        }
        let fixes = |test: &&Test| test.operator == Operator::Eq && rollup.indexed_column() == Some(test.column);
        self.tests.iter().find(fixes).map(Test::values)
    }

    /// With the statement's shape: all of it but the tests. `None` unless it is one select from a rollup.
    pub fn lift(pipeline: &Pipeline, sql: &crate::query::Statement) -> Option<(Self, Query)> {
        let Statement::Statement(statement) = sql.tree(&pipeline.dialect).ok()? else { return None };
        let ast::Statement::Query(mut shape) = *statement else { return None };
        let (None, SetExpr::Select(select)) = (&shape.with, shape.body.as_mut()) else { return None };
        let [from] = select.from.as_slice() else { return None };
        let (table, qualifier) = names(&from.relation)?;
        let rollup = pipeline.rollups.iter().position(|rollup| rollup.name == table)?;
        let joined = from.joins.iter().map(|join| pipeline.dimension(&names(&join.relation)?.0).ok());
        let lookup = Self { rollup, joined: joined.collect::<Option<_>>()?, tests: Vec::new() };
        let mut lifter = Lifter { pipeline, qualifier, lookup };
        select.selection = select.selection.take().and_then(|condition| lifter.lift(condition));
        Some((lifter.lookup, *shape))
    }
}

/// A table's name, and what the select calls it.
fn names(table: &TableFactor) -> Option<(String, String)> {
    let TableFactor::Table { name, alias, args: None, sample: None, .. } = table else { return None };
    let name = match name.0.iter().map(|part| part.as_ident().map(folded)).collect::<Option<Vec<_>>>()?.as_slice() {
        [name] => name.clone(),
        [schema, name] if schema == "public" => name.clone(),
        _ => return None,
    };
    let keeps_columns = alias.as_ref().is_none_or(|alias| alias.columns.is_empty());
    keeps_columns.then(|| (name.clone(), alias.as_ref().map_or(name, |alias| folded(&alias.name))))
}

struct Lifter<'a> {
    pipeline: &'a Pipeline,
    qualifier: String,
    lookup: Lookup,
}

impl Lifter<'_> {
    /// Returns what remains of the condition.
    fn lift(&mut self, condition: Expr) -> Option<Expr> {
        match condition {
            Expr::Nested(inner) => self.lift(*inner).map(|rest| Expr::Nested(Box::new(rest))),
            Expr::BinaryOp { left, op: op @ BinaryOperator::And, right } => match (self.lift(*left), self.lift(*right))
            {
                (Some(left), Some(right)) => Some(Expr::BinaryOp { left: left.into(), op, right: right.into() }),
                (left, right) => left.or(right),
            },
            other => match self.tests(&other) {
                Some(tests) => {
                    self.lookup.tests.extend(tests);
                    None
                }
                None => Some(other),
            },
        }
    }

    /// The tests that a condition comes to, if it is a comparison.
    fn tests(&self, condition: &Expr) -> Option<Vec<Test>> {
        let test = |column: &Expr, operator, constants: &[Expr]| {
            let column = self.column(column).filter(|_| !constants.is_empty())?;
            let data_type = self.pipeline.rollups[self.lookup.rollup].schema.field(column).data_type();
            let constants = constants.iter().map(|expr| constant(expr, data_type)).collect::<Option<_>>()?;
            Some(Test { column, operator, constants })
        };
        Some(match condition {
            Expr::InList { expr, list, negated: false } => vec![test(expr, Operator::Eq, list)?],
            Expr::Between { expr, negated: false, low, high } => {
                vec![test(expr, Operator::GtEq, from_ref(low))?, test(expr, Operator::LtEq, from_ref(high))?]
            }
            Expr::BinaryOp { left, op, right } => {
                let operator = operator(op)?;
                vec![test(left, operator, from_ref(right)).or_else(|| test(right, operator.swap()?, from_ref(left)))?]
            }
            _ => return None,
        })
    }

    fn column(&self, expr: &Expr) -> Option<usize> {
        let joined = || self.lookup.joined.iter().map(|&dimension| self.pipeline.dimensions[dimension].schema());
        let is_shared = |name| joined().any(|schema| schema.column_with_name(&folded(name)).is_some());
        let name = match expr {
            Expr::Identifier(name) if !is_shared(name) => name,
            Expr::CompoundIdentifier(parts) if parts.len() == 2 && folded(&parts[0]) == self.qualifier => &parts[1],
            _ => return None,
        };
        self.pipeline.rollups[self.lookup.rollup].schema.column_with_name(&folded(name)).map(|(column, _)| column)
    }
}

/// Only a constant that is written in the column's own type, so that there is nothing to coerce.
fn constant(expr: &Expr, data_type: &DataType) -> Option<Constant> {
    let written = match (expr, data_type) {
        (Expr::Value(written), _) => written,
        (Expr::TypedString(typed), DataType::Date32) if typed.data_type == ast::DataType::Date => &typed.value,
        (Expr::TypedString(typed), DataType::Timestamp(..))
            if matches!(typed.data_type, ast::DataType::Timestamp(None, _)) =>
        {
            &typed.value
        }
        (Expr::UnaryOp { op: ast::UnaryOperator::Minus, expr }, DataType::Int64) => {
            return Some(Constant { value: constant(expr, data_type)?.value.arithmetic_negate().ok()?, written: None });
        }
        _ => return None,
    };
    match (&written.value, data_type) {
        (Value::Boolean(truth), DataType::Boolean) => Some(Constant { value: (*truth).into(), written: None }),
        (Value::Number(text, _), DataType::Int64)
        | (Value::SingleQuotedString(text), DataType::Utf8 | DataType::Date32 | DataType::Timestamp(..)) => {
            Some(Constant {
                value: typed(text, data_type)?,
                written: Some(Arc::new((written.span.start, text.clone()))),
            })
        }
        _ => None,
    }
}

/// The value that SQL reads digits or quoted text as, beside a column of this type.
pub fn typed(text: &str, data_type: &DataType) -> Option<ScalarValue> {
    Some(match data_type {
        DataType::Int64 => text.parse::<i64>().ok()?.into(),
        DataType::Utf8 => text.into(),
        DataType::Date32 => ScalarValue::Date32(Some(
            text.parse::<NaiveDate>().ok().filter(|day| day.to_string() == text)?.to_epoch_days(),
        )),
        DataType::Timestamp(_, Some(zone)) => ScalarValue::TimestampMicrosecond(
            Some(parse_time(text, &Zone::named(zone).ok()?).ok()?),
            Some(zone.clone()),
        ),
        _ => return None,
    })
}

fn operator(written: &BinaryOperator) -> Option<Operator> {
    Some(match written {
        BinaryOperator::Eq => Operator::Eq,
        BinaryOperator::NotEq => Operator::NotEq,
        BinaryOperator::Lt => Operator::Lt,
        BinaryOperator::LtEq => Operator::LtEq,
        BinaryOperator::Gt => Operator::Gt,
        BinaryOperator::GtEq => Operator::GtEq,
        _ => return None,
    })
}
