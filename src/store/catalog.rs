//! What the store holds at one epoch, and the actions that lead from one epoch to the next.
//!
//! A catalog is immutable once shared. The next one shares every table and day that did not change.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{
    DimensionState, Ids, Job, Layer, Receipt, ReportAction, ReportBook, Segment, StoredDimension, StoredFile, Token,
};
use crate::{Error, Result};

/// Finished jobs beyond this many are forgotten, unless their correction is active.
const JOBS_KEPT: usize = 1000;
/// The low bits of an id count a table's rows; the rest number the table.
const COUNT_BITS: u32 = 52;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Catalog {
    pub epoch: u64,
    pub definition: Arc<Definition>,
    /// Streams by their names; also rejected rows and rows that `where` left out, by day of arrival.
    pub tables: BTreeMap<String, Arc<Table>>,
    pub dimensions: Arc<BTreeMap<String, Arc<StoredDimension>>>,
    pub jobs: Arc<Vec<Arc<Job>>>,
    /// Small state that changes together with the rows, such as the offsets of sources and positions of sinks.
    #[serde(default)]
    pub notes: Arc<BTreeMap<String, Arc<serde_json::Value>>>,
    /// By the hashes of their secrets. They are not notes, which are copied at every commit of a source.
    pub tokens: Arc<BTreeMap<String, Arc<Token>>>,
    pub reports: Arc<ReportBook>,
    /// A time that has surely come, in microseconds. Nothing expires by a clock that is far ahead of it.
    #[serde(default)]
    pub clock: Option<i64>,
}

/// The pipeline that the store is run under.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    pub pipeline: String,
    /// Differs when the arrangements of rows and marks must be computed again.
    pub signature: String,
    pub tables: Vec<String>,
    pub rollups: BTreeMap<String, RollupState>,
    /// How often a stream of each name has been dropped. What was written to an earlier one is new to the next.
    pub drops: BTreeMap<String, u64>,
    /// The fingerprints of the files that `apply` has replaced, oldest first.
    pub replaced: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RollupState {
    /// Differs when the rollup's figures are others altogether.
    pub meaning: String,
    /// Also differs when only the order of rows that tie does.
    pub signature: String,
    /// Those whose rows it counts.
    pub streams: Vec<String>,
    /// It counts no event before this day, since the rows were gone when it was made.
    pub since: Option<i32>,
    /// Its groups before this day have expired.
    pub line: Option<i32>,
}

/// Days count from 1970-01-01, in the pipeline's zone.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Table {
    pub next_id: u64,
    /// Days before this are past retention: they are not shown, and take no rows or corrections.
    pub line: Option<i32>,
    /// Days before this are gone. Those between it and the line are kept so that no join changes.
    pub horizon: Option<i32>,
    pub days: BTreeMap<i32, Arc<Day>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Day {
    pub live: Vec<Arc<Segment>>,
    /// The rows that corrections brought and the day did not have.
    pub added: Vec<Arc<Segment>>,
    /// The active corrections, oldest first.
    pub copies: Vec<Arc<Copy>>,
    /// Repeats of rows that are gone. They stay repeats, and the dataflow no longer has them.
    #[serde(with = "super::ids")]
    pub settled: Ids,
    /// Rows that are in `live` and no longer count: those of half-written lines, and rejected ones that have since
    /// been admitted to their stream. A correction's copy may still have them.
    #[serde(default, alias = "admitted", with = "super::ids")]
    pub removed: Ids,
    #[serde(default)]
    pub removed_checksum: u64,
}

/// A correction's copy of a day: the rows that it shares with the day before it, and those it added.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Copy {
    pub correction: String,
    #[serde(with = "super::ids")]
    pub ids: Ids,
    pub checksum: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Define(Arc<Definition>),
    Append {
        table: String,
        day: i32,
        segment: Arc<Segment>,
    },
    Correct {
        table: String,
        day: i32,
        copy: Arc<Copy>,
        added: Vec<Arc<Segment>>,
    },
    /// Takes a correction's copy of one day away.
    Withdraw {
        table: String,
        day: i32,
        correction: String,
    },
    /// Takes live rows out of a day.
    #[serde(alias = "admit")]
    Remove {
        table: String,
        day: i32,
        #[serde(with = "super::ids")]
        ids: Ids,
        #[serde(default)]
        checksum: u64,
    },
    Line {
        table: String,
        day: i32,
    },
    /// Keeps so many of a dimension's oldest layers, and puts `layer` on them.
    Dimension {
        name: String,
        state: DimensionState,
        keep: usize,
        layer: Option<Arc<Layer>>,
    },
    DropDimension(String),
    Clock(i64),
    Job(Arc<Job>),
    Receipt(Receipt),
    Report(ReportAction),
    /// Adds a token, or without one revokes it.
    Token {
        hash: String,
        token: Option<Arc<Token>>,
    },
    /// Sets one of the catalog's notes. Null removes it.
    Note {
        name: String,
        value: Arc<serde_json::Value>,
    },
}

impl Action {
    pub fn receipt(&self) -> Option<&Receipt> {
        if let Self::Receipt(receipt) = self { Some(receipt) } else { None }
    }

    pub fn note(name: impl Into<String>, value: &impl Serialize) -> Result<Self> {
        let value = serde_json::to_value(value).map_err(|error| Error::Internal(error.to_string()))?;
        Ok(Self::Note { name: name.into(), value: Arc::new(value) })
    }
}

impl Day {
    pub fn segments(&self) -> impl Iterator<Item = &Arc<Segment>> {
        self.live.iter().chain(&self.added)
    }

    /// The correction that the day shows, if any.
    pub fn copy(&self) -> Option<&Copy> {
        self.copies.last().map(|copy| &**copy)
    }

    /// The rows that the day shows, repeats included.
    pub fn ids(&self) -> Ids {
        match self.copy() {
            Some(copy) => copy.ids.clone(),
            None => self.live.iter().fold(Ids::new(), |ids, segment| ids | &segment.ids) - &self.removed,
        }
    }

    /// The rows that the dataflow has.
    pub fn flowing(&self) -> Ids {
        self.ids() - &self.settled
    }

    pub fn live_rows(&self) -> u64 {
        self.live.iter().map(|segment| segment.ids.len()).sum::<u64>() - self.removed.len()
    }

    pub fn rows(&self) -> u64 {
        self.copy().map_or_else(|| self.live_rows(), |copy| copy.ids.len())
    }

    pub fn checksum(&self) -> u64 {
        let live = || self.live.iter().fold(0, |sum: u64, segment| sum.wrapping_add(segment.checksum));
        self.copy().map_or_else(|| live().wrapping_sub(self.removed_checksum), |copy| copy.checksum)
    }

    pub fn withdraw(&mut self, correction: &str) {
        self.copies.retain(|copy| copy.correction != correction);
        self.added.retain(|segment| self.copies.iter().any(|copy| !copy.ids.is_disjoint(&segment.ids)));
    }
}

impl Table {
    pub fn owns(&self, id: u64) -> bool {
        id >> COUNT_BITS == self.next_id >> COUNT_BITS
    }

    /// Its ids from the first up to the oldest row that it still has.
    pub fn ids_gone(&self) -> std::ops::Range<u64> {
        let oldest = self.days.values().flat_map(|day| day.segments()).filter_map(|segment| segment.ids.min()).min();
        self.next_id >> COUNT_BITS << COUNT_BITS..oldest.unwrap_or(self.next_id)
    }

    /// The days within retention.
    pub fn shown(&self) -> impl Iterator<Item = (i32, &Arc<Day>)> {
        self.days.range(self.line.unwrap_or(i32::MIN)..).map(|(&number, day)| (number, day))
    }
}

impl Catalog {
    pub fn note<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let read = self.notes.get(name).map(|value| T::deserialize(&**value)).transpose();
        read.map_err(|error| Error::Damaged(format!("the store's note {name} is unreadable: {error}")))
    }

    pub fn day(&self, table: &str, day: i32) -> Option<&Arc<Day>> {
        self.tables.get(table)?.days.get(&day)
    }

    pub fn table_mut(&mut self, table: &str) -> &mut Table {
        // Tables are never removed, so each has a stretch of ids of its own.
        let next_id = (self.tables.len() as u64) << COUNT_BITS;
        Arc::make_mut(
            self.tables.entry(table.to_owned()).or_insert_with(|| Arc::new(Table { next_id, ..Table::default() })),
        )
    }

    pub fn day_mut(&mut self, table: &str, day: i32) -> &mut Day {
        Arc::make_mut(self.table_mut(table).days.entry(day).or_default())
    }

    /// Every day of every table, with its table's name and its number.
    pub fn days(&self) -> impl Iterator<Item = (&str, i32, &Arc<Day>)> {
        let tables = self.tables.iter();
        tables.flat_map(|(name, table)| table.days.iter().map(move |(&number, day)| (name.as_str(), number, day)))
    }

    pub fn files(&self) -> impl Iterator<Item = &Arc<StoredFile>> {
        let layers = self.dimensions.values().flat_map(|dimension| &dimension.layers).map(|layer| &layer.file);
        self.days()
            .flat_map(|(.., day)| day.segments())
            .filter_map(|segment| segment.file())
            .chain(layers)
            .chain(self.reports.files())
    }

    /// The tables and days of which a correction has a copy.
    pub fn copies_of<'a>(&'a self, correction: &'a str) -> impl Iterator<Item = (&'a str, i32, &'a Arc<Day>)> {
        self.days().filter(move |(.., day)| day.copies.iter().any(|copy| copy.correction == correction))
    }

    pub fn days_of(&self, correction: &str) -> std::collections::BTreeSet<i32> {
        self.copies_of(correction).map(|(_, day, _)| day).collect()
    }

    fn take_ids(&mut self, table: &str, segment: &Segment) {
        let table = self.table_mut(table);
        table.next_id = table.next_id.max(segment.ids.max().map_or(0, |last| last + 1));
    }

    pub fn apply(&mut self, action: &Action) {
        match action {
            Action::Define(definition) => {
                definition.tables.iter().for_each(|table| _ = self.table_mut(table));
                self.definition = Arc::clone(definition);
            }
            Action::Append { table, day, segment } => {
                self.take_ids(table, segment);
                self.day_mut(table, *day).live.push(Arc::clone(segment));
            }
            Action::Correct { table, day, copy, added } => {
                added.iter().for_each(|segment| self.take_ids(table, segment));
                let day = self.day_mut(table, *day);
                day.added.extend_from_slice(added);
                day.copies.push(Arc::clone(copy));
            }
            Action::Withdraw { table, day, correction } => self.day_mut(table, *day).withdraw(correction),
            Action::Remove { table, day, .. } if self.day(table, *day).is_none() => {}
            Action::Remove { table, day, ids, checksum } => {
                let day = self.day_mut(table, *day);
                day.removed |= ids;
                day.removed_checksum = day.removed_checksum.wrapping_add(*checksum);
            }
            Action::Line { table, day } => self.table_mut(table).line = Some(*day),
            Action::Clock(time) => self.clock = Some(*time),
            Action::Dimension { name, state, keep, layer } => {
                let dimension = Arc::make_mut(Arc::make_mut(&mut self.dimensions).entry(name.clone()).or_default());
                dimension.state = state.clone();
                dimension.layers.truncate(*keep);
                dimension.layers.extend(layer.clone());
            }
            Action::DropDimension(name) => _ = Arc::make_mut(&mut self.dimensions).remove(name),
            Action::Job(job) => self.save(job),
            Action::Receipt(_) => {}
            Action::Report(action) => Arc::make_mut(&mut self.reports).apply(action),
            Action::Token { hash, token: None } => _ = Arc::make_mut(&mut self.tokens).remove(hash),
            Action::Token { hash, token: Some(token) } => {
                Arc::make_mut(&mut self.tokens).insert(hash.clone(), Arc::clone(token));
            }
            Action::Note { name, value } if value.is_null() => _ = Arc::make_mut(&mut self.notes).remove(name),
            Action::Note { name, value } => _ = Arc::make_mut(&mut self.notes).insert(name.clone(), Arc::clone(value)),
        }
    }

    fn save(&mut self, job: &Arc<Job>) {
        let mut jobs = Vec::clone(&self.jobs);
        match jobs.iter_mut().find(|other| other.id == job.id) {
            Some(other) => *other = Arc::clone(job),
            None => jobs.push(Arc::clone(job)),
        }
        if let Some(old) = jobs.len().checked_sub(JOBS_KEPT) {
            let copies = self.days().flat_map(|(.., day)| &day.copies);
            let active: hashbrown::HashSet<&str> = copies.map(|copy| copy.correction.as_str()).collect();
            jobs.extract_if(..old, |job| job.finished.is_some() && !active.contains(job.id.as_str())).for_each(drop);
        }
        self.jobs = Arc::new(jobs);
    }
}
