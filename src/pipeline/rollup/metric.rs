//! What a report can ask of a table, as SQL that aggregates the table's rows.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::TableSource;
use datafusion::logical_expr::logical_plan::builder::LogicalTableSource;
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, Value, VisitMut, VisitorMut};

use super::{Combine, Rollup};
use crate::sql::{Dialect, quote_name};

/// Stands in a metric's SQL for the condition that chooses its rows.
const CHOSEN: &str = "_trueup_chosen";

#[derive(Clone, Debug)]
pub struct Metric {
    pub name: String,
    pub data_type: DataType,
    /// False if it is right only where it aggregates a single row of a rollup.
    pub combines: bool,
    /// Every aggregate in it is filtered by `CHOSEN`.
    template: String,
}

impl Metric {
    /// What a metric's SQL calls its table.
    pub const TABLE: &str = "t";

    /// `template` has its aggregates from [`Self::aggregate`].
    pub fn new(name: impl Into<String>, template: String, data_type: DataType) -> Self {
        Self { name: name.into(), data_type, combines: true, template }
    }

    /// A column of the table, in SQL.
    pub fn column(name: &str) -> String {
        format!("{}.{}", Self::TABLE, quote_name(name))
    }

    /// A call such as `sum(x)`, over the rows that are chosen and meet `condition`.
    pub fn aggregate(call: &str, condition: Option<&str>) -> String {
        format!("{call} FILTER (WHERE {CHOSEN}{})", condition.map_or(String::new(), |it| format!(" AND ({it})")))
    }

    /// Its value over the rows that meet `condition`, or over all.
    pub fn sql(&self, condition: Option<&str>) -> String {
        match condition {
            Some(condition) => self.template.replace(CHOSEN, &format!("({condition})")),
            None => self.template.replace(&Self::aggregate("", None), "").replace(&format!("{CHOSEN} AND "), ""),
        }
    }

    /// The columns of a rollup that read aggregates.
    pub(super) fn of_columns(rollup: &Rollup) -> Vec<Self> {
        let fields = rollup.schema.fields().iter().zip(&rollup.combines);
        let metrics = fields.filter(|(_, how)| **how != Combine::Group).map(|(field, &how)| Self {
            combines: how != Combine::Never,
            ..Self::new(field.name(), combined(field.name(), how), field.data_type().clone())
        });
        metrics.collect()
    }

    /// An expression over a rollup's columns, each of which is first combined over the rows, or over aggregates
    /// of them. A quotient is null where its divisor is zero.
    pub(super) fn named(name: &str, sql: &str, rollup: &Rollup, dialect: &Dialect) -> Result<Self> {
        // Mistakes are told of the author's text, not of what is made of it.
        dialect.parse_expr(sql, &rollup.schema.clone().try_into()?)?;
        let mut expr = dialect.parse_syntax(sql)?;
        let mut rewriter = Rewriter { rollup, dialect, aggregates_around: 0, combines: true };
        if let ControlFlow::Break(error) = expr.visit(&mut rewriter) {
            return Err(error);
        }
        let metric = Self { combines: rewriter.combines, ..Self::new(name, format!("({expr})"), DataType::Null) };
        if !metric.template.contains(CHOSEN) {
            return plan_err!("a metric must read a column of the rollup");
        }
        let table = |_| Ok(Arc::new(LogicalTableSource::new(rollup.schema.clone())) as Arc<dyn TableSource>);
        let statement = dialect.parse(&format!("select {} from {}", metric.sql(None), Self::TABLE))?;
        let plan = dialect.analyze(dialect.plan(statement, &table)?)?;
        Ok(Self { data_type: plan.schema().field(0).data_type().clone(), ..metric })
    }
}

fn combined(column: &str, how: Combine) -> String {
    let call = |function: &str| Metric::aggregate(&format!("{function}({})", Metric::column(column)), None);
    match how {
        Combine::Sum => call("sum"),
        Combine::Tally => format!("coalesce({}, 0)", call("sum")),
        Combine::Min => call("min"),
        Combine::Max => call("max"),
        // For these there is only one row to choose from.
        Combine::Group | Combine::Never => call("max"),
    }
}

/// Leaves a tree that is fit only to be printed: finished SQL rides in it as placeholders.
struct Rewriter<'a> {
    rollup: &'a Rollup,
    dialect: &'a Dialect,
    aggregates_around: usize,
    combines: bool,
}

impl Rewriter<'_> {
    fn is_aggregate(&self, expr: &Expr) -> bool {
        let functions = self.dialect.state().aggregate_functions();
        matches!(expr, Expr::Function(call) if functions.contains_key(&call.name.to_string().to_lowercase()))
    }

    fn rewritten(&mut self, expr: &mut Expr) -> Result<Option<String>> {
        let is_aggregate = self.is_aggregate(expr);
        Ok(Some(match expr {
            Expr::Identifier(name) => {
                let name = if name.quote_style.is_some() { name.value.clone() } else { name.value.to_lowercase() };
                let how = self.rollup.combines[self.rollup.schema.index_of(&name)?];
                if self.aggregates_around > 0 {
                    return Ok(Some(Metric::column(&name)));
                }
                self.combines &= !matches!(how, Combine::Group | Combine::Never);
                combined(&name, how)
            }
            Expr::Function(call) if call.over.is_some() => return plan_err!("a metric cannot have a window (`over`)"),
            Expr::Function(call) if is_aggregate => {
                self.aggregates_around -= 1;
                let condition = call.filter.take().map(|condition| condition.to_string());
                Metric::aggregate(&call.to_string(), condition.as_deref())
            }
            Expr::BinaryOp { left, op: BinaryOperator::Divide, right } => format!("{left} / nullif({right}, 0)"),
            // The parser's own printing guesses which quotes are escaped already.
            Expr::Value(constant) => match &constant.value {
                Value::SingleQuotedString(text) => crate::sql::quote_text(text),
                _ => return Ok(None),
            },
            _ => return Ok(None),
        }))
    }
}

impl VisitorMut for Rewriter<'_> {
    type Break = datafusion::error::DataFusionError;

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Self::Break> {
        self.aggregates_around += usize::from(self.is_aggregate(expr));
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Self::Break> {
        match self.rewritten(expr) {
            Ok(Some(sql)) => *expr = Expr::value(Value::Placeholder(sql)),
            Ok(None) => {}
            Err(error) => return ControlFlow::Break(error),
        }
        ControlFlow::Continue(())
    }
}
