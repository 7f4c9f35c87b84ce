//! What changed in a table between two snapshots, a piece at a time.
//!
//! A step says which keys it touched. Their rows are read in both snapshots, and those that differ are the changes.
//! So live rows, late rows and corrections need no telling apart, and the workers do nothing for a feed.

mod rollup;
mod session;
mod stream;

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use trueup_dataflows::{Arrangement, Slice};

pub use session::SessionRows;

use super::snapshot::Reading;
use crate::Result;
use crate::cluster::Side;
use crate::pipeline::{Followed, Rollup};

/// The rows of this many keys are in memory together, for each thread.
const KEYS_AT_ONCE: usize = 2048;

/// Rows of a table.
pub struct TableRows {
    pub batch: RecordBatch,
    /// Each row's permanent id; empty for a rollup.
    pub ids: Vec<u64>,
}

impl TableRows {
    fn new(schema: &SchemaRef, columns: Vec<ArrayRef>, ids: Vec<u64>) -> Result<Self> {
        let options = RecordBatchOptions::new().with_row_count(Some(ids.len()));
        Ok(Self { batch: RecordBatch::try_new_with_options(Arc::clone(schema), columns, &options)?, ids })
    }

    fn none(schema: &SchemaRef) -> Self {
        Self { batch: RecordBatch::new_empty(Arc::clone(schema)), ids: Vec::new() }
    }
}

/// A row that changes is in both parts of one piece. A row that does not may be, too.
pub struct Piece {
    pub gone: TableRows,
    pub came: TableRows,
}

/// The way to `after`: by one step from `before`, or else from nothing.
#[derive(Clone)]
pub struct Change {
    pub before: Option<Reading>,
    pub after: Reading,
    /// Of a stream or a session, only the rows with these times.
    pub times: RangeInclusive<i64>,
}

impl Change {
    /// `work` runs on several pieces at once, and `take` gets its results in order.
    pub fn of<T: Send + 'static>(
        &self,
        table: Followed,
        work: impl Fn(Piece) -> Result<T> + Clone + Send + 'static,
        mut take: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let schema = self.after.core.pipeline.schema_of(table);
        match table {
            Followed::Stream(stream) => self.of_stream(stream, work, take),
            Followed::Rollup(rollup) => match &self.after.core.pipeline.rollups[rollup] {
                Rollup { joins: Some(joins), .. } => self.of_joined(rollup, joins, |piece| take(work(piece)?)),
                Rollup { sets, .. } if sets.is_empty() => {
                    let work = move |change: &Self, groups| work(change.of_groups(rollup, groups)?);
                    self.by_keys(Arrangement::Rollup(rollup), work, take)
                }
                _ => {
                    let work = move |change: &Self, keys: &[u64]| {
                        change.of_sets(rollup, keys)?.into_iter().map(&work).collect::<Result<Vec<T>>>()
                    };
                    self.touched(Arrangement::Rollup(rollup), work, |all| all.into_iter().try_for_each(&mut take))
                }
            },
            Followed::Events(session) => {
                let work = move |change: &Self, rows| work(change.of_events(session, &schema, &rows)?);
                self.by_keys(Arrangement::Session(session), work, take)
            }
            Followed::Sessions(session) => {
                let work = move |change: &Self, rows| work(change.of_sessions(session, &schema, &rows)?);
                self.by_keys(Arrangement::Session(session), work, take)
            }
        }
    }

    /// The updates of these keys, before and after.
    fn at_keys(&self, arrangement: Arrangement, keys: &[u64]) -> Result<[Option<Slice>; 2]> {
        let read = |reading: &Reading| reading.snapshot.view.at_keys(reading.number(arrangement), keys);
        Ok([self.before.as_ref().map_or(Ok(None), read)?, read(&self.after)?])
    }

    /// Gives `work` the updates of some of the touched keys, before and after.
    fn by_keys<T: Send + 'static>(
        &self,
        arrangement: Arrangement,
        work: impl Fn(&Self, [Option<Slice>; 2]) -> Result<T> + Clone + Send + 'static,
        take: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        self.touched(arrangement, move |change, keys| work(change, change.at_keys(arrangement, keys)?), take)
    }

    /// Gives `work` some of the touched keys.
    fn touched<T: Send + 'static>(
        &self,
        arrangement: Arrangement,
        work: impl Fn(&Self, &[u64]) -> Result<T> + Clone + Send + 'static,
        mut take: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let (number, mut tasks) = (self.after.number(arrangement), self.after.core.ordered());
        let side = if self.before.is_some() { Side::Added } else { Side::Live };
        self.after.snapshot.view.for_each_page(number, side, 0..=u64::MAX, |page| {
            let mut keys = Vec::new();
            page.for_each(|key, _, _| keys.push(key))?;
            keys.dedup();
            for keys in keys.chunks(KEYS_AT_ONCE) {
                let (change, keys, work) = (self.clone(), keys.to_vec(), work.clone());
                tasks.push(move || work(&change, &keys))?.map_or(Ok(()), &mut take)?;
            }
            Ok(())
        })?;
        std::iter::from_fn(|| tasks.next().transpose()).try_for_each(|result| take(result?))
    }
}
