//! The SQL of a report. It is always one select from one table and its dimensions, so that a look-up needs no planning.

use std::borrow::Cow;
use std::ops::RangeInclusive;

use chrono_tz::Tz;

use super::ReportRequest;
use super::filter::{Subject, is_one_value};
use super::model::{Column, Model};
use super::period::Period;
use crate::pipeline::{Metric, Tenant};
use crate::sql::{quote_name, unknown};
use crate::{Error, Result};

pub struct Statement<'a> {
    model: &'a Model,
    request: &'a ReportRequest,
    tenant: Option<&'a Tenant>,
    period: Option<Period<'a>>,
    dimensions: Vec<&'a Column>,
    metrics: Vec<Cow<'a, Metric>>,
    /// With a comparison, what chooses the rows of the report's own period, and of the other.
    choices: Option<[String; 2]>,
}

/// A column of the answer: its name and its SQL.
type Output = (String, String);

impl<'a> Statement<'a> {
    pub fn new(model: &'a Model, request: &'a ReportRequest, timezone: Tz, tenant: Option<&'a Tenant>) -> Result<Self> {
        request.check()?;
        let period = Period::new(model, request, timezone)?;
        let dimensions = request.dimensions.iter().map(|name| column(model, request, name));
        let mut dimensions = dimensions.collect::<Result<Vec<_>>>()?;
        if request.details && dimensions.is_empty() {
            dimensions.extend(model.columns.iter().filter(|column| column.attribute_of.is_none()));
        }
        if let Some(period) = &period
            && request.grain.is_some()
            && !request.dimensions.contains(&period.time.name)
        {
            dimensions.insert(0, period.time);
        }
        let metrics = request.metrics.iter().map(|name| model.metric(name)).collect::<Result<_>>()?;
        Ok(Self {
            model,
            request,
            tenant,
            choices: period.as_ref().and_then(Period::choices),
            period,
            dimensions,
            metrics,
        })
    }

    /// The days that the report reads.
    pub fn days(&self) -> Vec<RangeInclusive<i32>> {
        self.period.as_ref().map_or(Vec::from([i32::MIN..=i32::MAX; 1]), Period::days)
    }

    pub fn rows(&self) -> Result<String> {
        self.metrics.iter().try_for_each(|metric| self.require_exact(metric))?;
        let dimension = |column: &&Column| match &self.period {
            Some(period) if period.time.name == column.name => (column.name.clone(), period.dimension()),
            _ => (column.name.clone(), column.sql.clone()),
        };
        let outputs: Vec<_> = self.dimensions.iter().map(dimension).chain(self.measures(true)).collect();
        let grouped = Vec::from_iter(1..=if self.request.details { 0 } else { self.dimensions.len() });
        let mut sql = String::new();
        append(&mut sql, " group by ", ", ", grouped.iter().map(usize::to_string));
        append(&mut sql, " having ", " and ", self.having()?);
        append(&mut sql, " order by ", ", ", self.order(&outputs, &grouped)?);
        append(&mut sql, " limit ", "", self.request.limit.map(|limit| limit.min(i64::MAX as u64).to_string()));
        self.select(&outputs, &sql)
    }

    /// One row, with null for a metric that has no exact total.
    pub fn totals(&self) -> Result<String> {
        let has_total = self.loose_keys(&[]).is_empty();
        if !has_total && self.metrics.iter().all(|metric| !metric.combines) {
            return Ok(format!("select {}", list(&self.measures(false))));
        }
        self.select(&self.measures(has_total), "")
    }

    /// Each metric, and then each over the other period. Unless `all`, those that do not combine are null.
    fn measures(&self, all: bool) -> Vec<Output> {
        let periods = match &self.choices {
            Some([own, other]) => vec![("", Some(own.as_str())), ("_previous", Some(other.as_str()))],
            None => vec![("", None)],
        };
        let measure = |metric: &Metric, (suffix, choice): (&str, Option<&str>)| {
            let sql = if all || metric.combines { metric.sql(choice) } else { "cast(null as float)".to_owned() };
            (format!("{}{suffix}", metric.name), sql)
        };
        periods.into_iter().flat_map(|period| self.metrics.iter().map(move |metric| measure(metric, period))).collect()
    }

    /// `rest` follows the `where`.
    fn select(&self, outputs: &[Output], rest: &str) -> Result<String> {
        if let Some((name, _)) = (1..outputs.len()).find_map(|at| outputs[..at].iter().find(|it| it.0 == outputs[at].0))
        {
            return Err(Error::Query(format!("the answer would have two columns named `{name}`: ask for one of them")));
        }
        let mut conditions = self.period.as_ref().map_or_else(Vec::new, Period::conditions);
        for (name, filter) in &self.request.filters {
            let Column { sql, data_type, .. } = column(self.model, self.request, name)?;
            conditions.push(Subject { name, sql: sql.clone(), data_type }.condition(filter)?);
        }
        let (columns, mut clauses) = (list(outputs), String::new());
        append(&mut clauses, " where ", " and ", conditions);
        let used =
            self.model.joins.iter().filter(|it| [&columns, &clauses, rest].iter().any(|sql| sql.contains(&it.alias)));
        let joins: String = used.map(|join| join.sql.as_str()).collect();
        Ok(format!("select {columns} from {} {}{joins}{clauses}{rest}", self.model.table, Metric::TABLE))
    }

    fn having(&self) -> Result<Vec<String>> {
        let condition = |(name, filter): (&String, _)| {
            let metric = self.model.metric(name)?;
            self.require_exact(&metric)?;
            let sql = format!("({})", metric.sql(self.choices.as_ref().map(|[own, _]| own.as_str())));
            Subject { name, sql, data_type: &metric.data_type }.condition(filter)
        };
        self.request.having.iter().map(condition).collect()
    }

    /// Ties go by the dimensions, whose places in the select are `grouped`.
    fn order(&self, outputs: &[Output], grouped: &[usize]) -> Result<Vec<String>> {
        let mut order = indexmap::IndexMap::new();
        for written in &self.request.order {
            let (name, direction) = written.strip_prefix('-').map_or((written.as_str(), "asc"), |name| (name, "desc"));
            let names = outputs.iter().map(|(name, _)| name.as_str());
            let place = names.clone().position(|known| known == name);
            let place = place.ok_or_else(|| Error::Query(unknown("column of the answer to order by:", name, names)))?;
            order.entry(place + 1).or_insert(direction);
        }
        grouped.iter().for_each(|&place| _ = order.entry(place).or_insert("asc"));
        Ok(order.iter().map(|(place, direction)| format!("{place} {direction} nulls last")).collect())
    }

    /// The rollup's grouping expressions in which the groups behind one row of the answer may differ.
    fn loose_keys(&self, dimensions: &[&Column]) -> Vec<usize> {
        let is_fixed = |column: &Column| {
            let is_dimension = dimensions.iter().any(|dimension| dimension.name == column.name);
            let is_apart = match &self.period {
                Some(period) if period.time.name == column.name => period.keeps_times_apart(is_dimension),
                _ => is_dimension,
            };
            let is_owner = self.tenant.is_some_and(|tenant| tenant.column == column.name);
            is_apart || is_owner || self.request.filters.get(&column.name).is_some_and(is_one_value)
        };
        let is_loose = |key: &usize| !self.model.columns.iter().any(|it| it.key == Some(*key) && is_fixed(it));
        (0..self.model.keys.unwrap_or(0)).filter(is_loose).collect()
    }

    fn require_exact(&self, metric: &Metric) -> Result<()> {
        let loose = if metric.combines { Vec::new() } else { self.loose_keys(&self.dimensions) };
        if loose.is_empty() {
            return Ok(());
        }
        let name_of =
            |key: &usize| self.model.columns.iter().find(|it| it.key == Some(*key)).map(|it| it.name.as_str());
        let remedy = match loose.iter().map(name_of).collect::<Option<Vec<_>>>() {
            Some(names) => {
                format!("add `{}` to `dimensions` (with no `grain`) or filter each to one value", names.join("`, `"))
            }
            None => "ask for \"details\"".to_owned(),
        };
        Err(Error::Query(format!(
            "`{}` cannot be combined over several groups of `{}` without giving a wrong figure: {remedy}. For an exact \
             figure over any range, ask the events for avg(COLUMN) or distinct(COLUMN), or declare a metric that \
             divides two sums",
            metric.name, self.model.name
        )))
    }
}

/// Details can show and filter a rollup's metrics too.
fn column<'a>(model: &'a Model, request: &ReportRequest, name: &str) -> Result<&'a Column> {
    if request.details { model.column(name) } else { model.dimension(name) }
}

fn list(outputs: &[Output]) -> String {
    outputs.iter().map(|(name, sql)| format!("{sql} as {}", quote_name(name))).collect::<Vec<_>>().join(", ")
}

/// Appends a clause, if it has any items.
fn append(sql: &mut String, keyword: &str, separator: &str, items: impl IntoIterator<Item = String>) {
    for (index, item) in items.into_iter().enumerate() {
        sql.extend([if index == 0 { keyword } else { separator }, &item]);
    }
}
