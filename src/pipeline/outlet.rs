//! Reads `[feed.TABLE]` and `[route.NAME]`: the ways by which a table's changes leave.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};

use super::setting::{Checked, Setting, Table};
use super::stream::column_list;
use super::{Followed, Kafka, Pipeline};
use crate::sql::{DAY, Expression, SECOND, unknown};
use crate::{Error, Result};

/// The columns that come before a table's own in the rows of a feed, and those that a route adds.
pub const FEED_COLUMNS: [&str; 2] = ["_epoch", "_sign"];
pub const ROUTE_COLUMNS: [&str; 4] = ["_id", "_time", "_replay", "_error"];

const DEFAULT_RETENTION: i64 = 7 * DAY;
/// How far a subscriber of a feed that is not declared may fall behind.
const UNDECLARED_RETENTION: i64 = 15 * 60 * SECOND;
const DEFAULT_EVERY: i64 = 60 * SECOND;
/// The properties on which exactly once rests.
const FIXED_PROPERTIES: [&str; 4] = ["enable.idempotence", "acks", "isolation.level", "enable.auto.commit"];

/// A feed or a route.
#[derive(Debug)]
pub struct Outlet {
    pub name: String,
    pub table: Followed,
    /// The table's columns, or those that a route chose.
    pub schema: SchemaRef,
    /// How long its changes are kept.
    pub retention: i64,
    pub route: Option<Route>,
    pub destination: Option<Destination>,
}

#[derive(Debug)]
pub struct Route {
    /// `where`, over the table's columns.
    pub filter: Option<Expression>,
    /// Of the table.
    pub columns: Vec<usize>,
    /// The table's column with the event's time.
    pub time: usize,
}

#[derive(Debug)]
pub enum Destination {
    Kafka(Kafka),
    Files(FileSettings),
}

#[derive(Clone, Debug)]
pub struct FileSettings {
    /// A folder, or an `s3://` prefix.
    pub to: String,
    /// Or else JSON Lines.
    pub is_parquet: bool,
    /// Or else by day.
    pub is_hourly: bool,
    pub every: i64,
}

impl Pipeline {
    fn followed(&self, name: &str) -> Result<Followed, String> {
        if self.dimension(name).is_ok() {
            return Err(format!("`{name}` is a dimension, which cannot be followed: follow a rollup that joins it"));
        }
        let tables = self.followed_tables();
        let found = tables.iter().find(|(other, _)| other == name).map(|(_, table)| *table);
        found.ok_or_else(|| unknown("table", name, tables.iter().map(|(name, _)| name.as_str())))
    }

    /// The feed of a table, for when the file does not declare it.
    pub(crate) fn undeclared_feed(&self, name: &str) -> Result<Outlet> {
        let table = self.followed(name).map_err(Error::NotFound)?;
        let schema = self.schema_of(table);
        check_names(&schema, &FEED_COLUMNS).map_err(Error::Refused)?;
        Ok(Outlet { name: name.into(), table, schema, retention: UNDECLARED_RETENTION, route: None, destination: None })
    }

    /// The columns of an outlet's rows by which a row and its retraction go to the same partition.
    pub(crate) fn partition_key(&self, outlet: &Outlet) -> Vec<String> {
        let names = |schema: &Schema, at: &[usize]| at.iter().map(|&at| schema.field(at).name().clone()).collect();
        match outlet.table {
            _ if outlet.route.is_some() => vec![ROUTE_COLUMNS[0].to_owned()],
            Followed::Stream(stream) => {
                let stream = &self.streams[stream];
                names(
                    &stream.schema,
                    if stream.id.is_empty() { std::slice::from_ref(&stream.time) } else { &stream.id },
                )
            }
            Followed::Events(session) | Followed::Sessions(session) => {
                let root = &self.sessions[session].members[0];
                names(&self.streams[root.stream].schema, &root.key)
            }
            Followed::Rollup(rollup) => {
                let keys = self.rollups[rollup].key_of_column.iter().enumerate();
                names(&outlet.schema, &keys.filter_map(|(column, key)| key.map(|_| column)).collect::<Vec<_>>())
            }
        }
    }
}

fn check_names(schema: &Schema, added: &[&str]) -> Result<(), String> {
    match added.iter().find(|name| schema.column_with_name(name).is_some()) {
        Some(name) => Err(format!("changes carry a column `{name}` of their own: rename the table's")),
        None => Ok(()),
    }
}

fn retention(table: &Table) -> Checked<i64> {
    Ok(table.optional("retention", Setting::retention)?.unwrap_or(DEFAULT_RETENTION))
}

fn kafka(setting: &Setting) -> Checked<Destination> {
    Kafka::read(&setting.table(&Kafka::KEYS)?, &FIXED_PROPERTIES).map(Destination::Kafka)
}

pub(super) fn place(to: &Setting) -> Checked<String> {
    let place = to.text()?;
    if place.is_empty() || place.contains("://") && !place.starts_with("s3://") {
        return Err(to.fault("`to` is a folder or an s3://BUCKET/PREFIX"));
    }
    Ok(place.to_owned())
}

fn files(setting: &Setting) -> Checked<Destination> {
    let table = setting.table(&["to", "format", "partition", "every"])?;
    let is_second = |key: &str, choices: [&str; 2]| {
        Ok(table.optional(key, |setting| setting.find(key, setting.text()?, choices.into_iter()))? == Some(1))
    };
    Ok(Destination::Files(FileSettings {
        to: place(table.require("to")?)?,
        is_parquet: !is_second("format", ["parquet", "json"])?,
        is_hourly: is_second("partition", ["day", "hour"])?,
        every: table.optional("every", Setting::duration)?.unwrap_or(DEFAULT_EVERY),
    }))
}

pub fn read_feed(setting: &Setting, pipeline: &Pipeline) -> Checked<Outlet> {
    let table = setting.table(&["retention", "kafka"])?;
    let feed = pipeline.undeclared_feed(setting.name).map_err(|error| setting.fault(error.to_string()))?;
    Ok(Outlet { retention: retention(&table)?, destination: table.optional("kafka", kafka)?, ..feed })
}

pub fn read_route(setting: &Setting, pipeline: &Pipeline) -> Checked<Outlet> {
    let table = setting.table(&["from", "where", "columns", "kafka", "files", "retention"])?;
    let from = table.require("from")?;
    let source = pipeline.followed(from.text()?).map_err(|message| from.fault(message))?;
    let whole = pipeline.schema_of(source);
    let names = || whole.fields().iter().map(|field| field.name().as_str());
    let time = match source {
        Followed::Stream(stream) => pipeline.streams[stream].time,
        Followed::Events(_) => from.find("column", "event_time", names())?,
        _ => return Err(from.fault("a route reads a stream or a table of events: declare a [feed.NAME] for this one")),
    };
    let columns: Vec<usize> = match table.optional("columns", column_list)? {
        Some(list) => list.iter().map(|name| name.find("column", name.text()?, names())).collect::<Checked<_>>()?,
        None => (0..whole.fields().len()).collect(),
    };
    let schema = Schema::new(columns.iter().map(|&column| whole.field(column).clone()).collect::<Vec<_>>());
    check_names(&schema, &[&FEED_COLUMNS[..], &ROUTE_COLUMNS].concat()).map_err(|message| setting.fault(message))?;
    let filter = table.optional("where", |sql| {
        pipeline.dialect.expression(sql.text()?, &whole, None).map_err(|error| sql.sql_fault(&error))
    })?;
    let destination = match (table.optional("kafka", kafka)?, table.optional("files", files)?) {
        (Some(destination), None) | (None, Some(destination)) => destination,
        _ => return Err(setting.fault(format!("the route `{}` needs one of `kafka` and `files`", setting.name))),
    };
    Ok(Outlet {
        name: setting.name.to_owned(),
        table: source,
        schema: Arc::new(schema),
        retention: retention(&table)?,
        route: Some(Route { filter, columns, time }),
        destination: Some(destination),
    })
}
