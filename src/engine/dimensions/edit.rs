//! Changes a dimension in one epoch. Only what differs is written, as a layer, which takes in those below it that
//! are not over twice its size: so a row is rewritten only a few times, however small the changes are.

use std::io::Read;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::current::{Current, Place};
use super::{BATCH_ROWS, IncomingRows, under};
use crate::cluster::Command;
use crate::decode::Origin;
use crate::engine::Engine;
use crate::engine::core::Core;
use crate::engine::write::Turn;
use crate::parallel::Claim;
use crate::pipeline::Dimension;
use crate::store::{Action, DimensionState, Indexed, Layer, StoredDimension};
use crate::{Error, Result, codec};

/// Keeps a layer's columns within what Arrow can address.
const MOST_BYTES: usize = 1 << 30;
/// The last checkpoint holds on to the layers that it had, so replacing this much makes the next one due.
const URGENT_BYTES: usize = 16 << 20;

/// What some rows mean for a dimension.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edit {
    /// They are the whole table. Keys that it lacks go only if the dimension says `delete_missing`.
    Whole,
    /// They are added, or replace the rows with their keys.
    Upsert,
    /// Their keys go.
    Delete,
}

/// What an edit did to a dimension.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Edited {
    /// Queries at this epoch or later see it.
    pub epoch: u64,
    /// Those that it has now.
    pub rows: u64,
    /// Keys that are new.
    pub added: u64,
    /// Keys whose rows now differ.
    pub changed: u64,
    /// Keys that are gone.
    pub deleted: u64,
}

impl Engine {
    /// Changes a dimension in one epoch, and returns when that is durable and visible. If a row cannot be read or a
    /// key comes twice, nothing changes.
    pub fn edit_dimension(&self, dimension: &str, edit: Edit, origin: Origin, input: impl Read) -> Result<Edited> {
        self.edit_dimension_with(dimension, edit, |rows| rows.read(origin, input))
    }

    /// The same for the rows that `fill` gives. Any failure of a whole table shows in `system.dimensions`.
    pub(crate) fn edit_dimension_with(
        &self,
        dimension: &str,
        edit: Edit,
        fill: impl FnOnce(&mut IncomingRows<'_>) -> Result<()>,
    ) -> Result<Edited> {
        let core = self.core();
        core.failure.check()?;
        let number = core.pipeline.dimension(dimension)?;
        let (declared, mut rows) = (&core.pipeline.dimensions[number], IncomingRows::new(&core, number, edit));
        let edited = fill(&mut rows).and_then(|()| rows.finish()).and_then(|rows| core.edit(declared, edit, rows));
        if let (Err(error), Edit::Whole) = (&edited, edit) {
            // If this fails too, the store is at fault, which the first error says.
            _ = core.note_failure(declared, error.to_string());
        }
        edited
    }
}

impl Core {
    pub(super) fn check_dimension_bytes(&self, bytes: usize) -> Result<()> {
        let most = (self.budget.memory / 4).min(MOST_BYTES);
        if bytes <= most {
            return Ok(());
        }
        Err(Error::TooLarge(format!(
            "dimensions may take {} MiB together (a quarter of --memory, up to 1 GiB); declare fewer columns",
            most >> 20
        )))
    }

    fn claim_dimension(&self, declared: &Dimension) -> (Claim<Turn>, Arc<StoredDimension>) {
        let turn = self.turns.claim(Turn::Note(xxh3_128(format!("dimension/{}", declared.name()).as_bytes())));
        (turn, self.ledger.lock().catalog.dimensions.get(declared.name()).cloned().unwrap_or_default())
    }

    fn note_failure(&self, declared: &Dimension, error: String) -> Result<()> {
        let (_turn, stored) = self.claim_dimension(declared);
        let since = match &stored.state.failure {
            Some((_, known)) if *known == error => return Ok(()),
            Some((since, _)) => *since,
            None => chrono::Utc::now().timestamp_micros(),
        };
        tracing::warn!(dimension = declared.name(), "a refresh failed, and the old rows stay: {error}");
        let state = DimensionState { failure: Some((since, error)), ..under(&stored.state, declared) };
        let action = Action::Dimension { name: declared.name().to_owned(), state, keep: usize::MAX, layer: None };
        let visible = self.ledger.lock().commit(vec![action], Command::None)?;
        visible.wait().map(drop)
    }

    fn edit(&self, declared: &Dimension, edit: Edit, incoming: Indexed) -> Result<Edited> {
        let (_turn, stored) = self.claim_dimension(declared);
        let catalog = Arc::clone(&self.ledger.lock().catalog);
        let current = Current::open(&self.files, declared, &catalog)?;
        let (mut edited, mut keep, mut layer) = (Edited::default(), stored.layers.len(), None);
        if let Some(mut rows) = difference(declared, edit, &current, Arc::new(incoming), &mut edited)? {
            let mut size = rows.rows();
            while keep > 0 && stored.layers[keep - 1].rows <= 2 * size {
                keep -= 1;
                size += stored.layers[keep].rows;
            }
            if keep < stored.layers.len() {
                let merged = current.under(keep, &rows);
                let picks = merged.all(keep > 0).into_iter().map(|place| (place, merged.is_deleted(place)));
                rows = gather(declared, &merged, &Vec::from_iter(picks))?;
            }
            layer = (rows.rows() > 0).then(|| Layer::write(&self.files, declared.name(), rows)).transpose()?;
        }
        let bytes = |layers: &[Arc<Layer>]| layers.iter().map(|layer| layer.bytes).sum::<usize>();
        let (all, replaced) = (catalog.dimensions.values().map(|of| bytes(&of.layers)), bytes(&stored.layers[keep..]));
        if let Some(layer) = layer.as_ref().filter(|_| edit != Edit::Delete) {
            self.check_dimension_bytes(all.sum::<usize>() - replaced + layer.bytes)?;
        }

        let mut state = under(&stored.state, declared);
        state.rows = state.rows + edited.added - edited.deleted;
        if edit == Edit::Whole {
            (state.refreshed, state.failure) = (Some(chrono::Utc::now().timestamp_micros()), None);
        }
        let mut book = self.ledger.lock();
        (edited.epoch, edited.rows) = (book.catalog.epoch + 1, state.rows);
        if edited.added + edited.changed + edited.deleted > 0 {
            state.changed_epoch = edited.epoch;
        }
        layer.iter_mut().for_each(|layer| layer.epoch = edited.epoch);
        let action = Action::Dimension { name: declared.name().to_owned(), state, keep, layer: layer.map(Arc::new) };
        let visible = book.commit(vec![action], Command::None)?;
        book.backlog.urgent |= replaced > URGENT_BYTES;
        drop(book);
        visible.wait().map(|_| edited)
    }
}

/// The layer that takes a dimension where `incoming` says, unless it is there. Counts what it does in `edited`.
fn difference(
    declared: &Dimension,
    edit: Edit,
    current: &Current,
    incoming: Arc<Indexed>,
    edited: &mut Edited,
) -> Result<Option<Arc<Indexed>>> {
    let (both, all) = (current.under(0, &incoming), Vec::from_iter(0..declared.rows.columns.len()));
    let (mut picks, mut gone) = (Vec::new(), Vec::new());
    for start in (0..incoming.rows()).step_by(BATCH_ROWS) {
        let new = (start..incoming.rows().min(start + BATCH_ROWS)).map(|row| (current.depth(), row));
        let old: Vec<_> = new.clone().map(|place| current.find(both.key_at(place))).collect();
        if edit == Edit::Delete {
            gone.extend(old.into_iter().flatten());
            continue;
        }
        let known = || new.clone().zip(&old).filter(|(_, old)| old.is_some());
        let before = codec::Rows::of(&both.columns(&all, known().map(|(_, old)| *old))?)?;
        let after = codec::Rows::of(&both.columns(&all, known().map(|(new, _)| Some(new)))?)?;
        let mut differs = before.iter().zip(after.iter()).map(|(before, after)| before != after);
        for (new, old) in new.zip(&old).filter(|(_, old)| old.is_none() || differs.next() == Some(true)) {
            *if old.is_some() { &mut edited.changed } else { &mut edited.added } += 1;
            picks.push((new, false));
        }
    }
    if edit == Edit::Whole && declared.delete_missing {
        gone = current.all(false);
        gone.retain(|&place| incoming.find(current.key_at(place)).is_none());
    }
    gone.sort_unstable();
    gone.dedup();
    edited.deleted = gone.len() as u64;
    if gone.is_empty() && (picks.is_empty() || picks.len() == incoming.rows()) {
        return Ok((!picks.is_empty()).then_some(incoming));
    }
    picks.extend(gone.into_iter().map(|place| (place, true)));
    gather(declared, &both, &picks).map(Some)
}

/// A layer of some rows, each with whether it takes its key away. Those that do have nothing but their key.
fn gather(declared: &Dimension, from: &Current, picks: &[(Place, bool)]) -> Result<Arc<Indexed>> {
    let mut columns = Vec::new();
    for column in 0..declared.rows.columns.len() {
        let is_key = declared.key().contains(&column);
        let places = picks.iter().map(|&(place, is_deleted)| (is_key || !is_deleted).then_some(place));
        columns.extend(from.columns(&[column], places)?);
    }
    let deleted = picks.iter().map(|&(_, is_deleted)| is_deleted).collect();
    Indexed::of(declared.schema(), columns, deleted, &declared.key_names()).map(Arc::new)
}
