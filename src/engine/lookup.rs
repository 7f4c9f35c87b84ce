//! One key of a session, read straight from its arrangement.

use std::collections::BTreeMap;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::compute::{CastOptions, cast_with_options};
use trueup_dataflows::Arrangement;

use super::changes::{SessionRows, TableRows};
use super::snapshot::Reading;
use crate::cluster::session_key;
use crate::pipeline::{Followed, Tenant};
use crate::query::tenant::{masked, owned_by, rows_of};
use crate::sql::unknown;
use crate::store::Ids;
use crate::{Error, Result, codec};

const MOST_EVENTS: usize = 100_000;

/// All that a session has under one key.
pub struct Found {
    pub epoch: u64,
    /// The key's rows of `NAME_sessions`, in order.
    pub sessions: RecordBatch,
    /// Its rows of `NAME_events`: the roots, and then each follower's, all in order.
    pub events: RecordBatch,
}

impl Reading {
    /// A column of one value for each part of a session's key, from the texts of those values.
    fn key_columns(&self, session: usize, texts: &BTreeMap<String, String>) -> Result<Vec<ArrayRef>> {
        let session = &self.core.pipeline.sessions[session];
        let root = &session.members[0];
        let stream = &self.core.pipeline.streams[root.stream];
        let names: Vec<_> = root.key.iter().map(|&column| stream.columns[column].name.as_str()).collect();
        if texts.len() != names.len() || !names.iter().all(|name| texts.contains_key(*name)) {
            let (name, names) = (&session.name, names.join("`, `"));
            return Err(Error::Input(format!("the key of `{name}` is `{names}`: give a value for each, and no other")));
        }
        let strictly = CastOptions { safe: false, ..CastOptions::default() };
        let read = |(&column, name): (&usize, &str)| {
            let (text, kind) = (texts[name].as_str(), stream.columns[column].kind);
            cast_with_options(&StringArray::from(vec![text]), stream.schema.field(column).data_type(), &strictly)
                .map_err(|_| Error::Input(format!("`{name}` is of type {kind}, and {text:?} is not")))
        };
        root.key.iter().zip(names).map(read).collect()
    }

    pub fn look_up(&self, name: &str, key: &BTreeMap<String, String>, tenant: Option<&Tenant>) -> Result<Found> {
        let pipeline = &self.core.pipeline;
        let is_shown = |session| tenant.is_none_or(|tenant| pipeline.has_tenant(Followed::Events(session), tenant));
        let shown = || pipeline.sessions.iter().enumerate().filter(|(session, _)| is_shown(*session));
        let Some((session, _)) = shown().find(|(_, session)| session.name == name) else {
            return Err(Error::NotFound(unknown("session", name, shown().map(|(_, session)| session.name.as_str()))));
        };
        self.find(session, self.key_columns(session, key)?, tenant).map_err(|error| match error {
            error if tenant.is_none() => error,
            // Their number may be another tenant's.
            Error::TooLarge(_) => Error::TooLarge("this key has too many events for a look-up: query for them".into()),
            error => masked(error),
        })
    }

    fn find(&self, session: usize, key: Vec<ArrayRef>, tenant: Option<&Tenant>) -> Result<Found> {
        let (pipeline, mut encoded) = (&self.core.pipeline, codec::Rows::default());
        encoded.encode(None, &key.iter().collect::<Vec<_>>(), 1)?;
        let hash = session_key(encoded.iter().next().unwrap_or_default(), self.core.seed);

        let stored = self.snapshot.view.at_keys(self.number(Arrangement::Session(session)), &[(hash >> 64) as u64])?;
        let rows = SessionRows { reading: self, session, key: Some(&key) };
        let mut events = rows.events(stored.as_ref());
        events.retain(|(other, ..)| *other == hash);
        if events.len() > MOST_EVENTS {
            let (count, table) = (events.len(), pipeline.sessions[session].events_table());
            return Err(Error::TooLarge(format!(
                "this key has {count} events, and a look-up gives at most {MOST_EVENTS}: query `{table}` for them"
            )));
        }
        let TableRows { mut batch, ids } = rows.event_rows(&pipeline.schema_of(Followed::Events(session)), &events)?;
        if let Some(tenant) = tenant {
            // Only the tenant's roots are tallied, and only its followers.
            let own: Ids = owned_by(tenant, &batch)?.values().set_indices().map(|row| ids[row]).collect();
            events.retain(|(.., event)| own.contains(event.id));
            batch = rows_of(pipeline, Followed::Events(session), tenant, &batch)?;
        }
        Ok(Found {
            epoch: self.snapshot.catalog.epoch,
            sessions: rows.session_rows(&pipeline.schema_of(Followed::Sessions(session)), &rows.tally(&events))?.batch,
            events: batch,
        })
    }
}
