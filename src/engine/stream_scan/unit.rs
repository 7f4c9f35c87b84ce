//! The work of one part: from some segments of a day to batches.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, UInt64Array};

use super::roots::{Link, Roots, places_in};
use super::{Scan, Unit, anonymous, chained, rank};
use crate::Result;
use crate::engine::snapshot::Reading;
use crate::query::{Batches, ScanColumn};
use crate::store::{Ids, Rows, Segment};

/// What is known of some followers beyond their own columns.
#[derive(Default)]
struct Joined {
    links: Vec<Link>,
    roots: Roots,
    /// The id and `nth` of those that are not first, ascending.
    later: Arc<[(u64, i64)]>,
}

/// Cuts ids into stretches of at most `most`.
fn stretches(mut ids: Ids, most: u64) -> impl Iterator<Item = Ids> + Send {
    std::iter::from_fn(move || {
        let Some(next) = ids.select(most) else { return Some(std::mem::take(&mut ids)).filter(|ids| !ids.is_empty()) };
        let mut stretch = ids.clone();
        stretch.remove_range(next..);
        ids.remove_range(..next);
        Some(stretch)
    })
}

impl Reading {
    pub(super) fn read_unit(&self, scan: &Arc<Scan>, unit: &Unit) -> Result<Batches> {
        let mut ids = match &scan.sieve {
            Some(sieve) => sieve.passing(self, &unit.segments)?,
            None => unit.segments.iter().fold(Ids::new(), |ids, segment| ids | &segment.ids),
        };
        match unit.day.copy() {
            Some(copy) => ids &= &copy.ids,
            None => ids -= &unit.day.removed,
        }
        ids -= &unit.day.settled;
        ids -= self.repeats_among(&ids)?;
        let Some(following) = scan.following.as_ref().filter(|_| !ids.is_empty()) else {
            return Ok(self.read_rows(scan, &unit.segments, ids, Joined::default()));
        };

        let (days, _) = self.days_around(unit.number, following.within, following.early);
        let passing =
            following.sieve.as_ref().map(|it| it.passing(self, self.segments_on(following.root, days.clone())));
        let links = self.links(following.session, &ids, passing.transpose()?.as_ref())?;
        if following.sieve.is_some() {
            ids = links.iter().map(|link| link.follower).collect();
        }
        let later: Arc<[_]> = match scan.columns.contains(&ScanColumn::Nth) {
            true => self.later_followers(following, scan.stream, unit.number, &links)?.into(),
            false => Arc::default(),
        };
        let (root, columns, most) =
            (following.root, following.columns.clone(), self.gathered_rows(following.row_bytes));
        let (reading, scan, segments, mut start) = (self.clone(), Arc::clone(scan), unit.segments.clone(), 0);
        Ok(Box::new(chained(stretches(ids, most), move |ids| {
            let end = links.partition_point(|link| Some(link.follower) <= ids.max());
            let links = links[std::mem::replace(&mut start, end)..end].to_vec();
            let roots = reading.roots(root, days.clone(), &links, columns.clone())?;
            Ok(reading.read_rows(&scan, &segments, ids, Joined { links, roots, later: Arc::clone(&later) }))
        })))
    }

    fn read_rows(&self, scan: &Arc<Scan>, segments: &[Arc<Segment>], ids: Ids, joined: Joined) -> Batches {
        let (reading, cluster, asked, scan) =
            (self.clone(), Arc::clone(&self.core.cluster), scan.clone(), scan.clone());
        let segments: Vec<_> = segments.iter().filter(|segment| !segment.ids.is_disjoint(&ids)).cloned().collect();
        let read = move |segment| reading.read_segment(asked.stream, &segment, &asked.own, &ids, &asked.bounds);
        let assemble = move |rows: Result<Rows>| cluster.check_memory().and_then(|()| joined.assemble(&scan, rows?));
        Box::new(chained(segments.into_iter(), read).map(assemble))
    }
}

impl Joined {
    fn assemble(&self, scan: &Scan, Rows { ids, batch }: Rows) -> Result<RecordBatch> {
        let links = places_in(&self.links, if scan.following.is_some() { &ids } else { &[] }, |link| link.follower);
        let places = self.roots.places(&links);
        let column = |column: &ScanColumn| -> Result<ArrayRef> {
            Ok(match *column {
                ScanColumn::Own(column) => Arc::clone(batch.column(rank(&scan.own, column))),
                ScanColumn::OwnId => Arc::new(UInt64Array::from(ids.clone())),
                ScanColumn::Root(column) => self.roots.gather(column, &places)?,
                ScanColumn::RootId => {
                    Arc::new(links.iter().map(|link| link.map(|link| self.links[link].root)).collect::<UInt64Array>())
                }
                ScanColumn::Nth => {
                    let later = places_in(&self.later, &ids, |later| later.0).into_iter();
                    let numbers =
                        later.zip(&links).map(|(later, link)| link.map(|_| later.map_or(1, |it| self.later[it].1)));
                    Arc::new(numbers.collect::<Int64Array>())
                }
            })
        };
        anonymous(scan.columns.iter().map(column).collect::<Result<_>>()?, ids.len())
    }
}
