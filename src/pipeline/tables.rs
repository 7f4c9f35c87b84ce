//! The tables that a pipeline makes, with their names and columns.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use super::{Pipeline, Session};

/// A table whose changes can be followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Followed {
    Stream(usize),
    Events(usize),
    Sessions(usize),
    Rollup(usize),
}

impl Pipeline {
    pub(super) fn followed_tables(&self) -> Vec<(String, Followed)> {
        let streams = self.streams.iter().enumerate().map(|(at, stream)| (stream.name.clone(), Followed::Stream(at)));
        let sessions = self.sessions.iter().enumerate().flat_map(|(at, session)| {
            [(session.events_table(), Followed::Events(at)), (session.sessions_table(), Followed::Sessions(at))]
        });
        let rollups = self.rollups.iter().enumerate().map(|(at, rollup)| (rollup.name.clone(), Followed::Rollup(at)));
        streams.chain(sessions).chain(rollups).collect()
    }

    /// Each table's name, the table unless it is a dimension, and its columns.
    pub(crate) fn all_tables(&self) -> Vec<(String, Option<Followed>, SchemaRef)> {
        let followed =
            self.followed_tables().into_iter().map(|(name, table)| (name, Some(table), self.schema_of(table)));
        let dimensions = self.dimensions.iter().map(|one| (one.name().to_owned(), None, Arc::clone(one.schema())));
        followed.chain(dimensions).collect()
    }

    /// A table's columns, as queries see them.
    pub(crate) fn schema_of(&self, table: Followed) -> SchemaRef {
        let field = |name: &str, kind: &DataType| Field::new(name, kind.clone(), true);
        let fields: Vec<Field> = match table {
            Followed::Stream(stream) => return Arc::clone(&self.streams[stream].schema),
            Followed::Rollup(rollup) => return Arc::clone(&self.rollups[rollup].schema),
            Followed::Events(session) => {
                self.sessions[session].events.iter().map(|column| field(&column.name, &column.data_type)).collect()
            }
            Followed::Sessions(session) => {
                let (members, time) = (&self.sessions[session].members, self.dialect.time_type());
                let root = &self.streams[members[0].stream];
                let own = root.untimed_columns().map(|(index, _)| root.schema.field(index).clone());
                let tallies = members[1..].iter().map(|member| &self.streams[member.stream]).flat_map(|follower| {
                    [field(&follower.name, &DataType::Int64), field(&Session::first_time_column(follower), time)]
                });
                [field("session_time", time)].into_iter().chain(own).chain(tallies).collect()
            }
        };
        Arc::new(Schema::new(fields))
    }
}
