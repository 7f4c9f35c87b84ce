//! Finds the history of the keys that have changed.
//!
//! Most keys come as one row and have none. So batches are searched from the latest to the earliest, and a row that
//! has met no other is not looked for in those that end before its reach. Its cost then does not grow with history.

use std::cmp::Reverse;
use std::ops::Range;

use super::view::Kinds;
use crate::batch::{Batch, Slice};
use crate::keys::stream_and_time;
use crate::merge::Merge;
use crate::trace::Contents;

/// Keys are looked up this many at a time, so that what was found is still in cache when it is used.
const KEYS_AT_ONCE: usize = 2048;

/// The updates that one batch has for one 64-bit key.
pub struct Found<'a> {
    /// The key's place among those being looked up.
    place: usize,
    pub kind: Kinds,
    pub batch: &'a Batch,
    pub range: Range<usize>,
}

/// Some updates of a keyed arrangement, each slice with its kind.
#[derive(Default)]
pub struct Kinded {
    pub slices: Vec<Slice>,
    pub kinds: Vec<Kinds>,
}

impl Kinded {
    /// The live updates, and the staged ones up to the key `released`.
    pub fn of(contents: &[Contents], released: Option<u64>, live: Kinds, staged: Kinds) -> Self {
        let mut all = Self::default();
        for contents in contents {
            all.slices.extend_from_slice(&contents.live);
            all.kinds.resize(all.slices.len(), live);
            all.slices.extend(released.into_iter().flat_map(|last| Slice::restrict_all(&contents.staged, &(0..=last))));
            all.kinds.resize(all.slices.len(), staged);
        }
        all
    }
}

/// A key that has changed.
struct Changed {
    /// Batches that end before this time need not be searched.
    since: i64,
    /// It is one root and nothing else so far, which changes nothing: roots are counted as they are sent.
    is_lone_root: bool,
    /// Where its new updates end in `Search::new_updates`.
    end: usize,
}

pub struct Search<'a> {
    /// The latest first.
    history: Vec<(&'a Slice, Kinds)>,
    new: &'a Kinded,
    unseen: Merge<'a>,
    /// Each stream's [reach](crate::Plan::reach).
    reaches: Vec<i64>,
    root: Option<usize>,
    changed: Vec<Changed>,
    /// The keys that are still looked for, and their places in `changed`.
    keys: Vec<u64>,
    places: Vec<usize>,
    new_updates: Vec<Found<'a>>,
    old_updates: Vec<Found<'a>>,
}

impl<'a> Search<'a> {
    pub fn new(history: &'a Kinded, new: &'a Kinded, reaches: Vec<i64>, root: Option<usize>) -> Self {
        let mut history = Vec::from_iter(history.slices.iter().zip(history.kinds.iter().copied()));
        history.sort_by_key(|(slice, _)| Reverse(slice.batch.latest()));
        let (changed, keys, places, new_updates, old_updates) = Default::default();
        let unseen = Merge::new(&new.slices);
        Self { history, new, unseen, reaches, root, changed, keys, places, new_updates, old_updates }
    }

    /// Shows some more keys to `visit`, each as its new updates and its history. Returns false if there were none.
    #[inline]
    pub fn next_keys(&mut self, mut visit: impl FnMut(&[Found<'a>], &[Found<'a>])) -> bool {
        self.take_keys();
        self.find_history();
        let (mut start, mut rest) = (0, &self.old_updates[..]);
        for (place, changed) in self.changed.iter().enumerate() {
            if !changed.is_lone_root {
                let old;
                (old, rest) = rest.split_at(rest.iter().take_while(|found| found.place == place).count());
                visit(&self.new_updates[start..changed.end], old);
            }
            start = changed.end;
        }
        !self.changed.is_empty()
    }

    fn take_keys(&mut self) {
        let Self { new, unseen, reaches, root, changed, keys, new_updates, .. } = self;
        changed.clear();
        keys.clear();
        new_updates.clear();
        for place in 0..KEYS_AT_ONCE {
            let (mut rows, mut data) = (0, &[][..]);
            let Some(key) = unseen.next_key(|slice, range, first| {
                (rows, data) = (rows + range.len(), first.data);
                new_updates.push(Found { place, kind: new.kinds[slice], batch: &new.slices[slice].batch, range });
            }) else {
                break;
            };
            let (stream, time) = stream_and_time(data);
            let since =
                if rows == 1 && reaches[stream] < i64::MAX { time.saturating_sub(reaches[stream]) } else { i64::MIN };
            changed.push(Changed { since, is_lone_root: rows == 1 && Some(stream) == *root, end: new_updates.len() });
            keys.push(key);
        }
    }

    fn find_history(&mut self) {
        let Self { history, changed, keys, places, old_updates, .. } = self;
        places.clear();
        places.extend(0..keys.len());
        old_updates.clear();
        let mut latest_since = changed.iter().map(|changed| changed.since).max().unwrap_or(i64::MIN);
        for &(slice, kind) in history.iter() {
            let (latest, mut kept) = (slice.batch.latest(), 0);
            if latest < latest_since {
                for index in 0..keys.len() {
                    (keys[kept], places[kept]) = (keys[index], places[index]);
                    kept += usize::from(changed[places[index]].since <= latest);
                }
                keys.truncate(kept);
                places.truncate(kept);
                latest_since = places.iter().map(|&place| changed[place].since).max().unwrap_or(i64::MIN);
            }
            slice.locate(keys, |index, range| {
                let place = places[index];
                // What becomes of the row that was met may depend on any before it.
                (changed[place].since, changed[place].is_lone_root) = (i64::MIN, false);
                old_updates.push(Found { place, kind, batch: &slice.batch, range });
            });
        }
        old_updates.sort_by_key(|found| found.place);
    }
}
