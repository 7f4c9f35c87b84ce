//! Numbers followers among their *siblings*: the events of their stream that have their root.
//!
//! The links say who those are. Most followers have none, so only the others' times are read, and whole rows only
//! where times are equal.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use arrow::array::AsArray;
use arrow::datatypes::TimestampMicrosecondType;
use datafusion::logical_expr::Operator;
use datafusion::scalar::ScalarValue;

use super::Following;
use super::roots::{Link, places_in};
use crate::Result;
use crate::engine::snapshot::Reading;
use crate::query::Comparison;
use crate::store::{Ids, fingerprints};

/// In order once sorted, but for equal times.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Sibling {
    root: u64,
    time: i64,
    id: u64,
}

impl Reading {
    /// The id and the `nth` of those of a day's followers that are not the first of their root, by ascending id.
    pub(super) fn later_followers(
        &self,
        of: &Following,
        stream: usize,
        day: i32,
        links: &[Link],
    ) -> Result<Vec<(u64, i64)>> {
        if links.is_empty() {
            return Ok(Vec::new());
        }
        let (days, earliest) = self.days_around(day, of.within.saturating_add(of.early), 0);
        let roots = Ids::from_iter(links.iter().map(|link| link.root));
        let mut siblings = Vec::new();
        for number in days.clone() {
            let candidates = match number < day {
                true => self.rows_since(stream, number, earliest)?,
                false => self.segments_on(stream, number..=number).fold(Ids::new(), |ids, segment| ids | &segment.ids),
            };
            let links = self.links(of.session, &candidates, Some(&roots))?;
            siblings.extend(links.iter().map(|link| Sibling { root: link.root, time: 0, id: link.follower }));
            self.core.cluster.check_memory()?;
        }
        siblings.sort_unstable();
        let mut siblings: Vec<_> = several(&siblings, |sibling| sibling.root).collect();
        self.put_in_order(stream, days, &mut siblings)?;
        let families = siblings.chunk_by(|a, b| a.root == b.root);
        let mut later: Vec<_> = families.flat_map(|family| family[1..].iter().map(|it| it.id).zip(2..)).collect();
        later.sort_unstable();
        Ok(later)
    }

    fn rows_since(&self, stream: usize, day: i32, earliest: i64) -> Result<Ids> {
        let (declared, zone) = (&self.core.pipeline.streams[stream], self.core.pipeline.timezone.name());
        let test =
            Comparison::new(Operator::GtEq, ScalarValue::TimestampMicrosecond(Some(earliest), Some(zone.into())));
        let sieve = self.sieves.find(stream, vec![(declared.time, test)]);
        sieve.map_or(Ok(Ids::new()), |sieve| sieve.passing(self, self.segments_on(stream, day..=day)))
    }

    /// By root, by time, and then by the columns as declared.
    fn put_in_order(&self, stream: usize, days: RangeInclusive<i32>, siblings: &mut [Sibling]) -> Result<()> {
        let declared = &self.core.pipeline.streams[stream];
        siblings.sort_unstable_by_key(|sibling| sibling.id);
        let ids = Ids::from_iter(siblings.iter().map(|sibling| sibling.id));
        self.fetch(stream, days.clone(), &ids, &[declared.time], |rows| {
            let times = rows.batch.column(0).as_primitive::<TimestampMicrosecondType>().values();
            for (place, &time) in places_in(siblings, &rows.ids, |sibling| sibling.id).into_iter().zip(times) {
                place.into_iter().for_each(|place| siblings[place].time = time);
            }
            Ok(())
        })?;
        siblings.sort_unstable();

        let tied: Ids = several(siblings, |sibling| (sibling.root, sibling.time)).map(|sibling| sibling.id).collect();
        let mut values = HashMap::new();
        self.fetch(stream, days, &tied, &Vec::from_iter(0..declared.columns.len()), |rows| {
            let mut ids = rows.ids.iter();
            fingerprints(&rows.batch, |row| values.extend(ids.next().map(|&id| (id, row.to_vec()))))?;
            self.core.cluster.check_memory()
        })?;
        for tie in siblings.chunk_by_mut(|a, b| (a.root, a.time) == (b.root, b.time)) {
            tie.sort_by_key(|sibling| values.get(&sibling.id));
        }
        Ok(())
    }
}

/// Those that share their key with a neighbour.
fn several<K: PartialEq>(sorted: &[Sibling], key: impl Fn(&Sibling) -> K) -> impl Iterator<Item = Sibling> {
    sorted.chunk_by(move |a, b| key(a) == key(b)).filter(|run| run.len() > 1).flatten().copied()
}
