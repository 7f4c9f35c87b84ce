//! A table as reports see it: what can be grouped and filtered by, and what can be measured.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use serde_json::{Value, json};

use crate::pipeline::{Combine, Dimension, Followed, Metric, Pipeline, Rollup};
use crate::sql::{quote_name, quote_text, unknown};
use crate::{Error, Result};

const FUNCTIONS: [&str; 6] = ["sum", "avg", "min", "max", "distinct", "frequency"];

#[derive(Clone)]
pub struct Model {
    pub name: String,
    kind: &'static str,
    /// Its name in SQL.
    pub(super) table: String,
    /// All its columns, metrics included, and then the attributes of `joins`.
    pub(super) columns: Vec<Column>,
    /// The column that `from`, `to` and `grain` are on.
    time: Option<usize>,
    /// Those that have a name, as against `sum(x)`.
    metrics: Vec<Metric>,
    /// For a rollup, how many grouping expressions it has.
    pub(super) keys: Option<usize>,
    /// Those whose days it shows.
    pub(super) streams: Vec<usize>,
    /// The dimensions whose keys it has.
    pub(super) joins: Vec<Join>,
}

#[derive(Clone)]
pub(super) struct Join {
    pub dimension: String,
    /// What SQL calls the dimension.
    pub alias: String,
    pub sql: String,
}

#[derive(Clone)]
pub(super) struct Column {
    pub name: String,
    pub sql: String,
    /// The dimension whose attribute it is.
    pub attribute_of: Option<String>,
    pub data_type: DataType,
    pub is_dimension: bool,
    /// The rollup's grouping expression that it is.
    pub key: Option<usize>,
}

impl Model {
    /// Rollups first.
    pub fn all(pipeline: &Pipeline) -> Vec<Self> {
        let mut models: Vec<_> = pipeline.rollups.iter().map(Self::rollup).collect();
        for (number, session) in pipeline.sessions.iter().enumerate() {
            let streams: Vec<_> = session.members.iter().map(|member| member.stream).collect();
            let model = |name: String, kind, table: Followed, time| Self {
                streams: streams.clone(),
                ..Self::rows(name, kind, &pipeline.schema_of(table), Some(time))
            };
            let mut events = model(session.events_table(), "events", Followed::Events(number), "event_time");
            for name in streams.iter().map(|&stream| &pipeline.streams[stream].name) {
                let condition = format!("{} = {}", Metric::column("stream"), quote_text(name));
                events.metrics.push(Metric::new(
                    name,
                    Metric::aggregate("count(*)", Some(&condition)),
                    DataType::Int64,
                ));
            }
            models.extend([
                events,
                model(session.sessions_table(), "sessions", Followed::Sessions(number), "session_time"),
            ]);
        }
        for (number, stream) in pipeline.streams.iter().enumerate() {
            let time = Some(stream.columns[stream.time].name.as_str());
            models.push(Self {
                streams: vec![number],
                ..Self::rows(stream.name.clone(), "stream", &stream.schema, time)
            });
        }
        let dimensions = pipeline.dimensions.iter();
        models.extend(dimensions.map(|it| Self::rows(it.name().to_owned(), "dimension", it.schema(), None)));
        for model in &mut models {
            pipeline.dimensions.iter().for_each(|dimension| model.attach(dimension));
        }
        models
    }

    /// If the model has the dimension's key, by name and type, it gains the other columns as `DIMENSION.COLUMN`.
    fn attach(&mut self, dimension: &Dimension) {
        let (name, fields) = (dimension.name(), dimension.schema().fields());
        let alias = quote_name(&format!("_trueup_{name}"));
        let sql = |field: &Field| format!("{alias}.{}", quote_name(field.name()));
        let equality = |field: &Field| {
            let own = self.dimensions().find(|it| it.name == *field.name() && it.data_type == *field.data_type())?;
            Some(format!("{} = {}", own.sql, sql(field)))
        };
        let equalities = dimension.key().iter().map(|&key| equality(&fields[key])).collect::<Option<Vec<_>>>();
        let Some(equalities) = equalities.filter(|_| self.name != name) else { return };
        let attributes = fields.iter().enumerate().filter(|(column, _)| !dimension.key().contains(column));
        self.columns.extend(attributes.map(|(_, field)| Column {
            name: format!("{name}.{}", field.name()),
            sql: sql(field),
            attribute_of: Some(name.to_owned()),
            data_type: field.data_type().clone(),
            is_dimension: true,
            key: None,
        }));
        let sql = format!(" left join {} {alias} on {}", quote_name(name), equalities.join(" and "));
        self.joins.push(Join { dimension: name.to_owned(), alias, sql });
    }

    /// As someone sees it who has only some tables.
    pub(super) fn among(self: &Arc<Self>, has: impl Fn(&str) -> bool) -> Option<Arc<Self>> {
        if !has(&self.name) {
            return None;
        }
        let mut model = Arc::clone(self);
        for hidden in self.joins.iter().filter(|join| !has(&join.dimension)) {
            Arc::make_mut(&mut model).columns.retain(|column| column.attribute_of.as_ref() != Some(&hidden.dimension));
            Arc::make_mut(&mut model).joins.retain(|join| join.dimension != hidden.dimension);
        }
        Some(model)
    }

    pub fn system(name: &str, schema: &Schema) -> Self {
        let time = schema.fields().iter().find(|field| field.data_type().is_temporal());
        let model = Self::rows(format!("system.{name}"), "system", schema, time.map(|field| field.name().as_str()));
        Self { table: format!("system.{}", quote_name(name)), ..model }
    }

    fn rows(name: String, kind: &'static str, schema: &Schema, time: Option<&str>) -> Self {
        let columns = schema.fields().iter().map(|field| Column {
            name: field.name().clone(),
            sql: Metric::column(field.name()),
            attribute_of: None,
            data_type: field.data_type().clone(),
            is_dimension: true,
            key: None,
        });
        Self {
            table: quote_name(&name),
            name,
            kind,
            columns: columns.collect(),
            time: time.and_then(|time| schema.index_of(time).ok()),
            metrics: vec![Metric::new("count", Metric::aggregate("count(*)", None), DataType::Int64)],
            keys: None,
            streams: Vec::new(),
            joins: Vec::new(),
        }
    }

    fn rollup(rollup: &Rollup) -> Self {
        let mut model = Self::rows(rollup.name.clone(), "rollup", &rollup.schema, None);
        for ((column, how), key) in model.columns.iter_mut().zip(&rollup.combines).zip(&rollup.key_of_column) {
            (column.is_dimension, column.key) = (*how == Combine::Group, *key);
        }
        let times = model.columns.iter().enumerate().filter(|(_, it)| it.is_dimension && it.data_type.is_temporal());
        Self {
            time: times.min_by_key(|(_, it)| it.key.is_none() || it.key != rollup.time_key()).map(|(time, _)| time),
            metrics: rollup.metrics.clone(),
            keys: Some(rollup.key_types.len()),
            streams: rollup.feeds.iter().map(|feed| feed.stream).collect(),
            ..model
        }
    }

    fn dimensions(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(|column| column.is_dimension)
    }

    pub(super) fn time(&self) -> Result<&Column> {
        self.time.map(|time| &self.columns[time]).ok_or_else(|| {
            Error::Query(format!(
                "`{}` has no date or time, so leave out `from`, `to`, `grain` and `compare`",
                self.name
            ))
        })
    }

    pub(super) fn column(&self, name: &str) -> Result<&Column> {
        let names = self.columns.iter().map(|column| column.name.as_str());
        self.columns.iter().find(|it| it.name == name).ok_or_else(|| Error::Query(unknown("column", name, names)))
    }

    pub(super) fn dimension(&self, name: &str) -> Result<&Column> {
        self.dimensions().find(|column| column.name == name).ok_or_else(|| {
            Error::Query(match self.metric(name) {
                Ok(_) => format!("`{name}` is a metric: ask for it in `metrics`, and filter it in `having`"),
                Err(_) => unknown("dimension", name, self.dimensions().map(|column| column.name.as_str())),
            })
        })
    }

    pub(super) fn metric(&self, name: &str) -> Result<Cow<'_, Metric>> {
        if let Some(metric) = self.metrics.iter().find(|metric| metric.name == name) {
            return Ok(Cow::Borrowed(metric));
        }
        let is_column = self.column(name).is_ok();
        let message = match (name.strip_suffix(')').and_then(|call| call.split_once('(')), self.keys) {
            (Some(("count", _)), None) => "ask for `count`, which is the rows, or for `distinct(COLUMN)`".to_owned(),
            (Some((function, column)), None) => return call(function, self.column(column)?).map(Cow::Owned),
            (None, None) if is_column => format!("`{name}` is a column: ask for `sum({name})` or `distinct({name})`"),
            (None, Some(_)) if is_column => format!("`{name}` is a dimension: ask for it in `dimensions`"),
            _ => unknown("metric", name, self.listed_metrics().iter().map(|metric| metric.name.as_str())),
        };
        Err(Error::Query(message))
    }

    fn listed_metrics(&self) -> Vec<Metric> {
        let columns = || self.columns.iter().filter(|it| self.keys.is_none() && !it.data_type.is_temporal());
        let calls = ["sum", "distinct"].into_iter().flat_map(|name| columns().flat_map(move |it| call(name, it)));
        self.metrics.iter().cloned().chain(calls).collect()
    }

    /// As `GET /v1/models` shows it.
    pub fn describe(&self) -> Value {
        let dimensions = self.dimensions().map(|it| json!({ "name": it.name, "type": type_name(&it.data_type) }));
        let metric =
            |it: &Metric| json!({ "name": it.name, "type": type_name(&it.data_type), "combines": it.combines });
        json!({
            "name": self.name,
            "kind": self.kind,
            "time": self.time.map(|time| &self.columns[time].name),
            "index": self.columns.iter().find(|column| column.key == Some(0)).map(|column| &column.name),
            "dimensions": dimensions.collect::<Value>(),
            "metrics": self.listed_metrics().iter().map(metric).collect::<Value>(),
        })
    }
}

/// A metric such as `sum(cost)`.
fn call(function: &str, column: &Column) -> Result<Metric> {
    let (value, own_type) = (&column.sql, column.data_type.clone());
    let of = |function: &str| Metric::aggregate(&format!("{function}({value})"), None);
    let distinct = Metric::aggregate(&format!("count(distinct {value})"), None);
    let (template, data_type) = match function {
        "sum" | "avg" if !own_type.is_numeric() => {
            return Err(Error::Query(format!("`{function}` takes numbers, and `{}` holds none", column.name)));
        }
        "sum" | "min" | "max" => (of(function), own_type),
        "avg" => (of(function), DataType::Float64),
        "distinct" => (distinct, DataType::Int64),
        "frequency" => (format!("cast({} as float) / nullif({distinct}, 0)", of("count")), DataType::Float64),
        _ => return Err(Error::Query(unknown("function", function, FUNCTIONS))),
    };
    Ok(Metric::new(format!("{function}({})", column.name), template, data_type))
}

pub(super) fn type_name(data_type: &DataType) -> &'static str {
    match data_type {
        DataType::Boolean => "bool",
        DataType::Date32 => "date",
        DataType::Timestamp(..) => "timestamp",
        DataType::Decimal128(_, 0) => "int",
        other if other.is_integer() => "int",
        other if other.is_decimal() => "decimal",
        other if other.is_floating() => "float",
        _ => "text",
    }
}
