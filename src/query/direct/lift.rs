//! Lifts the comparisons of columns with constants out of a select from one rollup.

use arrow::datatypes::DataType;
use chrono::NaiveDate;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, Expr, Ident, Query, Select, SetExpr, TableFactor, Value};

use crate::pipeline::Rollup;
use crate::query::catalog::Catalog;
use crate::query::{Comparison, pushdown};
use crate::sql::{Zone, parse_time};

pub struct Lifted {
    pub rollup: usize,
    /// The statement without the comparisons.
    pub shape: Query,
    /// Each with its column of the rollup.
    pub comparisons: Vec<(usize, Comparison)>,
    /// The values to which they, or the tenant, hold the first grouping column.
    pub first: Vec<ScalarValue>,
}

impl Lifted {
    /// `None` unless the statement is a look-up.
    pub fn new(catalog: &Catalog, sql: &crate::query::Statement) -> Option<Self> {
        let Statement::Statement(statement) = sql.tree(&catalog.pipeline.dialect).ok()? else { return None };
        let ast::Statement::Query(mut shape) = *statement else { return None };
        let (None, SetExpr::Select(select)) = (&shape.with, shape.body.as_mut()) else { return None };
        let (table, qualifier) = only_table(select)?;
        let rollup = catalog.rollup(&table)?;
        let mut lifter =
            Lifter { rollup: &catalog.pipeline.rollups[rollup], qualifier, comparisons: Vec::new(), first: None };
        select.selection = select.selection.take().and_then(|condition| lifter.lift(condition));
        let Lifter { comparisons, first, .. } = lifter;
        let first = catalog.source.restricted().and_then(|source| source.first(rollup)).map(|own| vec![own]).or(first);
        let first = first?;
        Some(Self { rollup, shape: *shape, comparisons, first })
    }
}

fn folded(name: &Ident) -> String {
    if name.quote_style.is_some() { name.value.clone() } else { name.value.to_ascii_lowercase() }
}

/// The table's name, and what the select calls it.
fn only_table(select: &Select) -> Option<(String, String)> {
    let [from] = select.from.as_slice() else { return None };
    let TableFactor::Table { name, alias, args: None, sample: None, .. } = &from.relation else { return None };
    let name = match name.0.iter().map(|part| part.as_ident().map(folded)).collect::<Option<Vec<_>>>()?.as_slice() {
        [name] => name.clone(),
        [schema, name] if schema == "public" => name.clone(),
        _ => return None,
    };
    let is_plain = from.joins.is_empty() && alias.as_ref().is_none_or(|alias| alias.columns.is_empty());
    is_plain.then(|| (name.clone(), alias.as_ref().map_or(name, |alias| folded(&alias.name))))
}

struct Lifter<'a> {
    rollup: &'a Rollup,
    qualifier: String,
    comparisons: Vec<(usize, Comparison)>,
    first: Option<Vec<ScalarValue>>,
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
            other => self.take(&other).is_none().then_some(other),
        }
    }

    /// Notes the condition if it is a comparison, and otherwise nothing.
    fn take(&mut self, condition: &Expr) -> Option<()> {
        match condition {
            Expr::InList { expr, list, negated: false } => self.take_values(self.column(expr)?, list),
            Expr::Between { expr, negated: false, low, high } => {
                let column = self.column(expr)?;
                let ends =
                    [(Operator::GtEq, self.constant(low, column)?), (Operator::LtEq, self.constant(high, column)?)];
                self.comparisons.extend(ends.map(|(operator, end)| (column, Comparison::new(operator, end))));
                Some(())
            }
            Expr::BinaryOp { left, op, right } => {
                let (column, operator, value) = match self.column(left) {
                    Some(column) => (column, operator(op)?, right),
                    None => (self.column(right)?, operator(op)?.swap()?, left),
                };
                if operator == Operator::Eq {
                    return self.take_values(column, std::slice::from_ref(value));
                }
                self.comparisons.push((column, Comparison::new(operator, self.constant(value, column)?)));
                Some(())
            }
            _ => None,
        }
    }

    fn take_values(&mut self, column: usize, values: &[Expr]) -> Option<()> {
        let values = values.iter().map(|value| self.constant(value, column)).collect::<Option<Vec<_>>>()?;
        self.comparisons.push((column, Comparison::among(&values)?));
        if self.rollup.indexed_column() == Some(column) {
            self.first = Some(pushdown::distinct(values));
        }
        Some(())
    }

    fn column(&self, expr: &Expr) -> Option<usize> {
        let name = match expr {
            Expr::Identifier(name) => name,
            Expr::CompoundIdentifier(parts) if parts.len() == 2 && folded(&parts[0]) == self.qualifier => &parts[1],
            _ => return None,
        };
        self.rollup.schema.column_with_name(&folded(name)).map(|(column, _)| column)
    }

    /// Only a constant that is written in the column's own type, so that there is nothing to coerce.
    fn constant(&self, expr: &Expr, column: usize) -> Option<ScalarValue> {
        let data_type = self.rollup.schema.field(column).data_type();
        let value = match (expr, data_type) {
            (Expr::Value(constant), _) => &constant.value,
            (Expr::TypedString(typed), DataType::Date32) if typed.data_type == ast::DataType::Date => {
                &typed.value.value
            }
            (Expr::TypedString(typed), DataType::Timestamp(..))
                if matches!(typed.data_type, ast::DataType::Timestamp(None, _)) =>
            {
                &typed.value.value
            }
            (Expr::UnaryOp { op: ast::UnaryOperator::Minus, expr }, DataType::Int64) => {
                return self.constant(expr, column)?.arithmetic_negate().ok();
            }
            _ => return None,
        };
        Some(match (value, data_type) {
            (Value::Number(digits, _), DataType::Int64) => digits.parse::<i64>().ok()?.into(),
            (Value::Boolean(truth), DataType::Boolean) => (*truth).into(),
            (Value::SingleQuotedString(text), DataType::Utf8) => text.as_str().into(),
            (Value::SingleQuotedString(text), DataType::Date32) => {
                let day = text.parse::<NaiveDate>().ok().filter(|day| day.to_string() == *text)?;
                ScalarValue::Date32(Some(day.to_epoch_days()))
            }
            (Value::SingleQuotedString(text), DataType::Timestamp(_, Some(zone))) => {
                let time = parse_time(text, &Zone::named(zone).ok()?).ok()?;
                ScalarValue::TimestampMicrosecond(Some(time), Some(zone.clone()))
            }
            _ => return None,
        })
    }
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
