//! Followers' links to their roots, and the roots' columns gathered through them.

use std::ops::RangeInclusive;

use arrow::array::{ArrayRef, RecordBatch, new_null_array};
use arrow::compute::interleave;
use trueup_dataflows::{Arrangement, keys};

use super::{anonymous, rank};
use crate::engine::snapshot::Reading;
use crate::store::Ids;
use crate::{Error, Result};

#[derive(Clone, Copy)]
pub struct Link {
    pub follower: u64,
    pub root: u64,
}

/// Some columns of the roots of some links.
#[derive(Default)]
pub struct Roots {
    /// For each link, its root's batch and row.
    places: Vec<(u32, u32)>,
    columns: Vec<usize>,
    /// The first is one row of nulls, for followers without a root.
    batches: Vec<RecordBatch>,
}

/// How much of `sorted` is before `id`. It is quick if that is little.
fn seek<T>(sorted: &[T], id: u64, id_of: impl Fn(&T) -> u64) -> usize {
    let near = sorted.iter().take(4).position(|entry| id_of(entry) >= id);
    near.unwrap_or_else(|| sorted.partition_point(|entry| id_of(entry) < id))
}

/// For each of `ids`, its place in `sorted`. Both ascend.
pub fn places_in<T>(sorted: &[T], ids: &[u64], id_of: impl Fn(&T) -> u64) -> Vec<Option<usize>> {
    let mut at = 0;
    let place = |&id: &u64| {
        at += seek(&sorted[at..], id, &id_of);
        sorted.get(at).is_some_and(|entry| id_of(entry) == id).then_some(at)
    };
    ids.iter().map(place).collect()
}

/// A test for these ids. Where a bit for each id of their span fits, it is several times as quick as the set's own.
fn membership(ids: &Ids) -> impl Fn(u64) -> bool {
    const MOST_BITS: u64 = 32 << 20;
    let (first, last) = (ids.min().unwrap_or(0), ids.max().unwrap_or(0));
    let bits = (last - first < MOST_BITS).then(|| {
        let mut bits = vec![0_u64; (last - first) as usize / 64 + 1];
        ids.iter().for_each(|id| bits[(id - first) as usize / 64] |= 1 << ((id - first) % 64));
        bits
    });
    move |id| match (&bits, id.wrapping_sub(first)) {
        (Some(bits), bit) => bits.get(bit as usize / 64).is_some_and(|word| word >> (bit % 64) & 1 == 1),
        (None, _) => ids.contains(id),
    }
}

impl Reading {
    /// The links of these followers to those roots that are `wanted`, by ascending follower.
    pub(super) fn links(&self, session: usize, followers: &Ids, wanted: Option<&Ids>) -> Result<Vec<Link>> {
        let mut links = Vec::new();
        if wanted.is_none_or(|wanted| !wanted.is_empty()) {
            let (is_follower, is_wanted) = (membership(followers), wanted.map(membership));
            self.marks_among(Arrangement::Links(session), followers, |follower, root| {
                let root = keys::word(root);
                if is_wanted.as_ref().is_none_or(|is_wanted| is_wanted(root)) && is_follower(follower) {
                    links.push(Link { follower, root });
                }
            })?;
        }
        Ok(links)
    }

    /// These columns, ascending, of the links' roots, which are rows of `stream` on `days`.
    pub(super) fn roots(
        &self,
        stream: usize,
        days: RangeInclusive<i32>,
        links: &[Link],
        columns: Vec<usize>,
    ) -> Result<Roots> {
        if columns.is_empty() {
            return Ok(Roots::default());
        }
        let mut by_root: Vec<(u64, usize)> = links.iter().map(|link| link.root).zip(0..).collect();
        by_root.sort_unstable_by_key(|entry| entry.0);
        let ids = Ids::from_iter(by_root.iter().map(|entry| entry.0));
        let nulls =
            columns.iter().map(|&column| new_null_array(self.core.schemas[stream].field(column).data_type(), 1));
        let (mut batches, mut places) = (vec![anonymous(nulls.collect(), 1)?], vec![(0, 0); links.len()]);
        self.fetch(stream, days, &ids, &columns, |rows| {
            let mut rest = by_root.as_slice();
            for (&root, row) in rows.ids.iter().zip(0..) {
                rest = &rest[seek(rest, root, |entry| entry.0)..];
                while let Some(((_, link), others)) = rest.split_first().filter(|(entry, _)| entry.0 == root) {
                    (places[*link], rest) = ((batches.len() as u32, row), others);
                }
            }
            batches.push(rows.batch);
            self.core.cluster.check_memory()
        })?;
        if places.contains(&(0, 0)) {
            return Err(Error::Internal(format!(
                "roots are missing from the store of {}",
                self.core.stream_name(stream)
            )));
        }
        Ok(Roots { places, columns, batches })
    }
}

impl Roots {
    /// Where the root of each of these links is.
    pub fn places(&self, links: &[Option<usize>]) -> Vec<(usize, usize)> {
        let links = if self.columns.is_empty() { &[] } else { links };
        let places = links.iter().map(|link| link.map_or((0, 0), |link| self.places[link]));
        places.map(|(batch, row)| (batch as usize, row as usize)).collect()
    }

    pub fn gather(&self, column: usize, places: &[(usize, usize)]) -> Result<ArrayRef> {
        let column = rank(&self.columns, column);
        Ok(interleave(&self.batches.iter().map(|batch| batch.column(column).as_ref()).collect::<Vec<_>>(), places)?)
    }
}
