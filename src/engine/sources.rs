//! What the engine knows of sources: their positions, which are notes in the catalog, and how they are doing.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::scalar::ScalarValue;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::Engine;
use super::snapshot::Reading;
use super::system::{Row, word};
use super::write::Turn;
use crate::Result;
use crate::error::local_fault;
use crate::parallel::Claim;
use crate::store::{Action, Receipt, Taken};

/// How far a partition has been read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Position {
    /// Of the next message.
    pub offset: i64,
    /// Differs when the topic has been made again. Old brokers have none.
    pub topic_id: Option<String>,
    /// The timestamp of the last message, in milliseconds.
    pub time: Option<i64>,
}

impl Position {
    pub fn note_name(stream: &str, topic: &str, partition: i32) -> String {
        format!("kafka/{stream}/{topic}/{partition}")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SourceKind {
    Kafka,
    Watch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SourceState {
    Starting,
    Running,
    /// It has met a fault that may pass.
    Retrying,
    /// It waits for an operator.
    Stopped,
}

#[derive(Clone, Debug)]
pub struct SourceReport {
    pub stream: String,
    pub kind: SourceKind,
    /// The topic, or the place that is watched.
    pub name: String,
    pub state: SourceState,
    pub error: Option<String>,
    /// For each partition, the end of its committed messages when it was last asked.
    pub ends: BTreeMap<i32, i64>,
    /// Files that have been seen and not loaded.
    pub waiting: Option<usize>,
}

impl Engine {
    /// Adds a source to `system.sources`, and returns the report for it to keep up to date.
    pub(crate) fn enlist_source(&self, stream: usize, kind: SourceKind, name: &str) -> Arc<Mutex<SourceReport>> {
        let (stream, name, state) = (self.core().stream_name(stream).into(), name.into(), SourceState::Starting);
        let report = SourceReport { stream, kind, name, state, error: None, ends: BTreeMap::new(), waiting: None };
        let report = Arc::new(Mutex::new(report));
        self.core().sources.lock().push(Arc::clone(&report));
        report
    }

    /// How many earlier streams of this one's name have been dropped.
    pub(crate) fn times_dropped(&self, stream: usize) -> u64 {
        self.core().times_dropped(stream)
    }

    /// A list of what this store has taken up from a watched place. With a store on S3 the list lies in the cache,
    /// which may outlive the store, so each store has its own.
    pub(crate) fn taken(&self, name: &str) -> Result<Taken> {
        let store = xxh3_64(&self.core().seed.to_le_bytes());
        Taken::open(self.uploads(), &format!("{name}.{store:016x}")).map_err(local_fault)
    }

    /// A note as queries see it now.
    pub(crate) fn read_note<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        self.core().applier.snapshot().catalog.note(name)
    }

    /// Returns when queries see it.
    pub(crate) fn save_note(&self, name: &str, value: &impl Serialize) -> Result<()> {
        self.commit(&[Action::note(name, value)?])
    }

    /// The notes whose names begin with `prefix`, by the rest of their names.
    pub(crate) fn notes_under(&self, prefix: &str) -> Vec<(String, Arc<serde_json::Value>)> {
        let snapshot = self.core().applier.snapshot();
        let notes = snapshot.catalog.notes.range(prefix.to_owned()..);
        notes.map_while(|(name, value)| Some((name.strip_prefix(prefix)?.to_owned(), Arc::clone(value)))).collect()
    }

    fn opening_hash(&self, stream: usize, opening: u64) -> u128 {
        let name = format!("{} {} {opening}", self.core().stream_name(stream), self.times_dropped(stream));
        xxh3_128(name.as_bytes())
    }

    /// The action that keeps a place for ever, among those of the files whose first lines have this hash.
    pub(crate) fn keep_place(&self, stream: usize, opening: u64, text: String) -> Action {
        Action::Receipt(Receipt::Place { opening: self.opening_hash(stream, opening), text })
    }

    /// Those of every commit so far.
    pub(crate) fn kept_places(&self, stream: usize, opening: u64) -> Vec<String> {
        let (core, opening) = (self.core(), self.opening_hash(stream, opening));
        let _no_commit = core.ledger.lock();
        core.ledger.receipts.lock().places(opening).to_vec()
    }

    /// Waits for the sole right to read a note and then write it.
    pub(crate) fn claim_note(&self, name: &str) -> Claim<Turn> {
        self.core().turns.claim(Turn::Note(xxh3_128(name.as_bytes())))
    }

    /// The bytes that all sources together may fetch ahead.
    pub(crate) fn prefetch_bytes(&self) -> usize {
        self.core().budget.group_bytes
    }
}

impl Reading {
    /// A row for each partition, or one for a source that has none.
    pub(super) fn sources(&self) -> Result<Vec<Row>> {
        let reports: Vec<SourceReport> = self.core.sources.lock().iter().map(|report| report.lock().clone()).collect();
        let mut rows = Vec::new();
        for SourceReport { stream, kind, name, state, error, ends, waiting } in reports {
            let row = |figures: [Option<i64>; 4]| -> Row {
                let source = [stream.as_str().into(), word(kind), name.as_str().into()];
                let health = [word(state), ScalarValue::Utf8(error.clone())];
                source.into_iter().chain(figures.map(ScalarValue::Int64)).chain(health).collect()
            };
            if ends.is_empty() {
                rows.push(row([None, None, None, waiting.map(|files| files as i64)]));
            }
            for (&partition, &end) in &ends {
                let position =
                    self.snapshot.catalog.note::<Position>(&Position::note_name(&stream, &name, partition))?;
                let next = position.map(|position| position.offset);
                // Reading passes the end as it was last asked.
                let end = next.filter(|_| state != SourceState::Stopped).map_or(end, |next| next.max(end));
                rows.push(row([
                    Some(partition.into()),
                    next,
                    Some(end),
                    next.filter(|&next| next <= end).map(|next| end - next),
                ]));
            }
        }
        Ok(rows)
    }
}
