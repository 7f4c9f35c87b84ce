//! One key's rows of one stream as an ordered set, read in place from the batches that hold them.
//!
//! A step to a neighbouring row costs about the same however many rows the key has.

use std::cell::Cell;
use std::ops::Range;

use crate::batch::{Batch, gallop};
use crate::keys::{PREFIX, time_of};
use crate::lanes;
use crate::plan::Repeats;

/// Time, the host's bytes, and the row's id; by id, the row's session keys follow.
pub type Row<'a> = &'a [u8];

/// A set of the four kinds of updates that a key can have.
pub type Kinds = u8;
pub const LIVE: Kinds = 1;
pub const NEW_LIVE: Kinds = 2;
pub const STAGED: Kinds = 4;
pub const NEW_STAGED: Kinds = 8;

/// One batch's rows of one key and stream.
pub struct Part<'a> {
    pub kind: Kinds,
    /// The kind of a part that cancels this one. A view that has both passes over both.
    cancelled_by: Kinds,
    batch: &'a Batch,
    range: Range<usize>,
    /// Most parts are this one row.
    first: (Row<'a>, i64),
    hint: Cell<usize>,
}

impl<'a> Part<'a> {
    /// The rows at `range` that are not before `horizon`, if any.
    #[inline]
    pub fn new(kind: Kinds, batch: &'a Batch, mut range: Range<usize>, horizon: i64) -> Option<Self> {
        let mut first = Self::read(batch, range.start);
        if time_of(first.0) < horizon {
            range.start = gallop(range.clone(), range.start, |at| time_of(Self::read(batch, at).0) < horizon);
            first = Self::read(batch, range.clone().next()?);
        }
        Some(Self { kind, cancelled_by: 0, batch, hint: Cell::new(range.start), range, first })
    }

    #[inline]
    fn read(batch: &'a Batch, position: usize) -> (Row<'a>, i64) {
        let record = batch.record(position);
        (record.data.get(PREFIX..).unwrap_or_default(), lanes::count(record.difference))
    }

    #[inline]
    fn get(&self, position: usize) -> (Row<'a>, i64) {
        if position == self.range.start { self.first } else { Self::read(self.batch, position) }
    }

    /// Adds it to its key's and stream's parts. A row and its retraction are told of each other here, once.
    #[inline]
    pub fn join(mut self, parts: &mut Vec<Self>) {
        let is_open = |part: &Self| part.range.len() == 1 && part.cancelled_by == 0;
        let cancels = |other: &&mut Self| {
            is_open(other) && other.first.1 == -self.first.1 && compare(other.first.0, self.first.0).is_eq()
        };
        if is_open(&self)
            && let Some(other) = parts.iter_mut().find(cancels)
        {
            (other.cancelled_by, self.cancelled_by) = (self.kind, other.kind);
        }
        parts.push(self);
    }

    pub fn rows(&self) -> impl Iterator<Item = Row<'a>> {
        self.range.clone().map(|position| self.get(position).0)
    }

    /// The first position whose row is not `before`.
    #[inline]
    fn seek(&self, before: impl Fn(Row<'a>) -> bool) -> usize {
        if self.range.len() == 1 {
            return self.range.start + usize::from(before(self.first.0));
        }
        let position = gallop(self.range.clone(), self.hint.get(), |position| before(self.get(position).0));
        self.hint.set(position.min(self.range.end - 1));
        position
    }
}

/// Orders rows, and rows against the bytes of a time. Most differ in time, and that is one comparison.
#[inline]
pub fn compare(a: &[u8], b: &[u8]) -> std::cmp::Ordering {
    if std::ptr::eq(a, b) {
        return std::cmp::Ordering::Equal;
    }
    time_of(a).cmp(&time_of(b)).then_with(|| a.cmp(b))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Absent,
    Standing,
    /// Under [`Repeats::Always`], with the time of the row that stands.
    Repeat(Option<i64>),
}

/// The sum of the parts of some kinds.
#[derive(Clone, Copy)]
pub struct View<'k, 'a> {
    pub parts: &'k [Part<'a>],
    pub kinds: Kinds,
    pub repeats: Repeats,
}

impl<'a> View<'_, 'a> {
    #[inline]
    pub fn parts(&self) -> impl Iterator<Item = &Part<'a>> {
        self.parts.iter().filter(|part| part.kind & self.kinds != 0 && part.cancelled_by & self.kinds == 0)
    }

    /// Whether that is plain from a few updates.
    #[inline]
    pub fn has_one_row_at_most(&self) -> bool {
        const FEW: usize = 4;
        let count = |part: &Part<'_>| part.range.clone().map(|position| part.get(position).1).sum::<i64>();
        self.parts().all(|part| part.range.len() <= FEW) && self.parts().map(count).sum::<i64>() <= 1
    }

    /// The least row that is not `before`, or if not `forward` the greatest that is, with its count.
    #[inline]
    fn nearest(&self, forward: bool, before: impl Fn(Row<'a>) -> bool) -> Option<(Row<'a>, i64)> {
        let mut best: Option<(Row<'a>, i64)> = None;
        for part in self.parts() {
            let position = part.seek(&before).wrapping_sub(usize::from(!forward));
            if !part.range.contains(&position) {
                continue;
            }
            let (row, count) = part.get(position);
            best = Some(match best.map(|(other, total)| (compare(row, other), other, total)) {
                Some((order, other, total)) if order.is_eq() => (other, total + count),
                Some((order, other, total)) if order.is_gt() == forward => (other, total),
                _ => (row, count),
            });
        }
        best
    }

    /// Steps on from a row whose insertion and retraction have not yet met.
    #[inline]
    fn present(&self, forward: bool, mut found: Option<(Row<'a>, i64)>) -> Option<Row<'a>> {
        loop {
            match found? {
                (row, 0) if forward => found = self.nearest(true, |other| compare(other, row).is_le()),
                (row, 0) => found = self.nearest(false, |other| compare(other, row).is_lt()),
                (row, _) => return Some(row),
            }
        }
    }

    pub fn first_from(&self, time: i64) -> Option<Row<'a>> {
        self.present(true, self.nearest(true, |other| time_of(other) < time))
    }

    fn last_until(&self, time: i64) -> Option<Row<'a>> {
        self.present(false, self.nearest(false, |other| time_of(other) <= time))
    }

    pub fn after(&self, row: Row<'_>) -> Option<Row<'a>> {
        self.present(true, self.nearest(true, |other| compare(other, row).is_le()))
    }

    fn before(&self, row: Row<'_>) -> Option<Row<'a>> {
        self.present(false, self.nearest(false, |other| compare(other, row).is_lt()))
    }

    pub fn count(&self, row: Row<'_>) -> i64 {
        let found = self.nearest(true, |other| compare(other, row).is_lt());
        found.filter(|(found, _)| compare(found, row).is_eq()).map_or(0, |(_, count)| count)
    }

    pub fn status_of_present(&self, row: Row<'_>) -> Status {
        match self.repeats {
            Repeats::Always => match self.first_from(i64::MIN) {
                Some(first) if compare(first, row).is_ne() => Status::Repeat(Some(time_of(first))),
                _ => Status::Standing,
            },
            Repeats::Within(gap)
                if self.before(row).is_some_and(|b| time_of(b).saturating_add(gap) >= time_of(row)) =>
            {
                Status::Repeat(None)
            }
            _ => Status::Standing,
        }
    }

    /// The first row that stands, from `start` on and up to the time `until`.
    pub fn standing_from(&self, mut start: Option<Row<'a>>, until: i64) -> Option<Row<'a>> {
        loop {
            let row = start.filter(|row| time_of(row) <= until)?;
            match (self.status_of_present(row), self.repeats) {
                (Status::Standing, _) => return Some(row),
                // Every row within the gap repeats too, so a long chain is crossed in strides.
                (_, Repeats::Within(gap)) => start = self.first_from(time_of(row).checked_add(gap)?.checked_add(1)?),
                _ => return None,
            }
        }
    }

    /// Of the rows that stand at the latest time within `since..=until`, the first.
    pub fn latest_standing(&self, since: i64, until: i64) -> Option<Row<'a>> {
        let row = match self.repeats {
            Repeats::Always => self.first_from(i64::MIN).filter(|row| time_of(row) <= until)?,
            Repeats::Never => self.first_from(time_of(self.last_until(until)?))?,
            Repeats::Within(gap) => {
                let mut row = self.last_until(until)?;
                loop {
                    let earliest = self.first_from(time_of(row).saturating_sub(gap))?;
                    if compare(earliest, row).is_eq() || time_of(row) < since {
                        break row;
                    }
                    row = earliest;
                }
            }
        };
        Some(row).filter(|row| time_of(row) >= since)
    }
}
