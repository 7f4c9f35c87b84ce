//! Adds stored records up to rows, for the rollups in which those are not one to one: members of sets fold into
//! their group, and groups go where the current attributes of their keys say.
//!
//! Memory is bounded by reading again. When the table is full, it goes on with half of its groups or half of the
//! distinct values, and the other half gets a pass of its own.

mod totals;

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::buffer::BooleanBuffer;
use hashbrown::HashSet;
use trueup_dataflows::{Arrangement, Slice, lanes};
use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128_with_seed};

pub use totals::{Row, Totals, Wanted};

use super::rollup_scan::shown;
use super::snapshot::Reading;
use crate::cluster::groups::{self, Groups};
use crate::cluster::{Page, Side};
use crate::pipeline::{Keyed, OfValues, Rollup};
use crate::{Error, Result, codec};

/// About what a distinct value takes while it is counted.
const SEEN_BYTES: usize = 32;

/// Of hashes.
type Share = RangeInclusive<u64>;

/// Encoded values of the first grouping column.
pub type Firsts = HashSet<Vec<u8>>;

/// Which of a rollup's updates to read.
pub enum Updates {
    Within(Side, Vec<RangeInclusive<u64>>),
    Read(Option<Slice>),
}

/// Gives the rows a share at a time, with one table for each input. A row is in the same share for all inputs.
pub struct Regrouping {
    rollup: usize,
    inputs: Vec<(Reading, Updates)>,
    wanted: Arc<Wanted>,
    /// Only the rows that begin with these are whole in what is read.
    firsts: Option<Firsts>,
    /// Whether a group on which an attribute's expression fails is an error, or left out.
    is_strict: bool,
    pending: Vec<Share>,
}

/// One share of the groups.
struct Pass {
    tables: Vec<Totals>,
    groups: Share,
    values: Share,
    /// Later passes only count other values.
    is_first: bool,
    later_values: Vec<Share>,
    seen: usize,
}

/// Keeps the lower half of a share, and returns the upper.
fn halve(share: &mut Share) -> Option<Share> {
    let (start, end) = share.clone().into_inner();
    (start < end).then(|| {
        *share = start..=start.midpoint(end);
        start.midpoint(end) + 1..=end
    })
}

/// What a record is to its group.
enum Part<'a, 'd> {
    /// It comes before the group's other parts.
    Begin(&'a [u8]),
    Lanes(&'d [u8]),
    Member(usize, &'a [u8]),
}

impl Regrouping {
    /// Expired groups are those of the last input.
    pub fn new(rollup: usize, inputs: Vec<(Reading, Updates)>, wanted: Arc<Wanted>, firsts: Option<Firsts>) -> Self {
        Self { rollup, inputs, wanted, firsts, is_strict: false, pending: vec![0..=u64::MAX] }
    }

    pub fn strict(self) -> Self {
        Self { is_strict: true, ..self }
    }

    fn latest(&self) -> &Reading {
        &self.inputs[self.inputs.len() - 1].0
    }

    fn declared(&self) -> &Rollup {
        &self.latest().core.pipeline.rollups[self.rollup]
    }

    /// Whether each row is one stored group, whose values are distinct as they are.
    fn is_one_to_one(&self) -> bool {
        self.declared().joins.is_none() && self.wanted.keys == self.declared().key_types.len()
    }

    fn gather(&mut self, groups: Share) -> Result<Vec<Totals>> {
        let tables = self.inputs.iter().map(|_| Totals::new(&self.wanted)).collect();
        let mut pass = Pass { tables, groups, values: 0..=u64::MAX, is_first: true, later_values: Vec::new(), seen: 0 };
        let mut later_groups = Vec::new();
        loop {
            for (input, (reading, updates)) in self.inputs.iter().enumerate() {
                let (number, view) = (reading.number(Arrangement::Rollup(self.rollup)), &reading.snapshot.view);
                let mut add = |page: &Page<'_>| {
                    self.add(reading, page, input, &mut pass)?;
                    later_groups.extend(self.make_room(&mut pass));
                    Ok(())
                };
                match updates {
                    Updates::Read(updates) => add(&view.page_of(updates.clone()))?,
                    Updates::Within(side, ranges) => {
                        ranges.iter().try_for_each(|keys| view.for_each_page(number, *side, keys.clone(), &mut add))?
                    }
                }
            }
            pass.tables.iter_mut().for_each(Totals::count_seen);
            let Some(values) = pass.later_values.pop() else { break };
            (pass.values, pass.is_first, pass.seen) = (values, false, 0);
        }
        self.pending.extend(later_groups);
        if self.wanted.keys == 0 {
            // Without `group by` there is a row even for no events.
            pass.tables.iter_mut().for_each(|table| _ = table.place(&[]));
        }
        Ok(pass.tables)
    }

    /// For the groups, and again for their distinct values.
    fn most_bytes(&self) -> usize {
        self.latest().core.budget.group_bytes
    }

    /// Returns the groups that are put off.
    fn make_room(&self, pass: &mut Pass) -> Option<Share> {
        // Where no distinct values are remembered, the rows have their room too.
        let room = self.most_bytes() * if self.wanted.values.is_empty() { 2 } else { 1 };
        let is_full = pass.tables.iter().map(Totals::bytes).sum::<usize>() > room;
        let later = (is_full && pass.is_first && self.wanted.keys > 0).then(|| halve(&mut pass.groups))??;
        let seed = self.latest().core.seed;
        pass.tables
            .iter_mut()
            .for_each(|table| table.retain(|key| pass.groups.contains(&xxh3_64_with_seed(key, seed))));
        Some(later)
    }

    /// Shows the parts of each group of a page, in order.
    fn walk<'a>(&self, page: &'a Page<'_>, mut visit: impl FnMut(Part<'a, '_>)) -> Result<()> {
        let (shown, kinds) = (shown(self.latest(), self.rollup)?, &self.declared().stored_types);
        let mut current: Option<&[u8]> = None;
        page.for_each(|_, record, difference| {
            let rest = match current.and_then(|group| record.strip_prefix(group)) {
                _ if !shown(record) => return,
                Some(rest) => rest,
                None => {
                    let (group, rest) = groups::split(kinds, record);
                    visit(Part::Begin(current.insert(group)));
                    rest
                }
            };
            visit(groups::as_member(rest).map_or(Part::Lanes(difference), |(set, value)| Part::Member(set, value)));
        })
    }

    fn add(&self, reading: &Reading, page: &Page<'_>, input: usize, pass: &mut Pass) -> Result<()> {
        let mut stored = Vec::new();
        self.walk(page, |part| stored.extend(if let Part::Begin(group) = part { Some(group) } else { None }))?;
        if stored.is_empty() {
            return Ok(());
        }
        let (seed, is_one_to_one, most_seen) =
            (reading.core.seed, self.is_one_to_one(), self.most_bytes() / SEEN_BYTES);
        let (table, is_all) = (&mut pass.tables[input], pass.groups == (0..=u64::MAX));
        let mut places = Vec::with_capacity(stored.len());
        self.keys_of(reading, stored, |key| {
            let key = key.filter(|key| is_all || pass.groups.contains(&xxh3_64_with_seed(key, seed)));
            places.push(key.map(|key| table.place(key)));
        })?;

        let (mut places, mut place, mut decoded) = (places.into_iter(), None, Vec::new());
        self.walk(page, |part| match (part, place) {
            (Part::Begin(_), _) => place = places.next().flatten(),
            (Part::Lanes(difference), Some(place)) if pass.is_first => {
                decoded.clear();
                decoded.extend(lanes::decode(difference));
                pass.tables[input].add_lanes(place, &decoded);
            }
            (Part::Member(set, value), Some(place)) => {
                for (at, &(_, asked)) in self.wanted.values.iter().enumerate().filter(|(_, asked)| asked.0 == set) {
                    let extent = pass.tables[input].extent(place, at);
                    if asked != OfValues::Distinct || is_one_to_one {
                        extent.add(asked, value);
                        continue;
                    }
                    let hash = xxh3_128_with_seed(value, seed);
                    pass.seen += usize::from(pass.values.contains(&(hash as u64)) && extent.seen.insert(hash));
                    if pass.seen > most_seen {
                        pass.later_values.extend(halve(&mut pass.values));
                        pass.seen = pass.tables.iter_mut().map(|table| table.retain_seen(&pass.values)).sum();
                    }
                }
            }
            _ => {}
        })
    }

    /// Shows the row to which each stored group belongs, if any.
    fn keys_of(&self, reading: &Reading, stored: Vec<&[u8]>, mut visit: impl FnMut(Option<&[u8]>)) -> Result<()> {
        let (declared, count) = (self.declared(), stored.len());
        let kinds = &declared.key_types;
        let mut show = |group: &[u8], is_kept: bool| {
            let is_whole = || self.firsts.as_ref().is_none_or(|firsts| firsts.contains(groups::first(kinds, group)));
            visit((is_kept && is_whole()).then(|| groups::split(&kinds[..self.wanted.keys], group).0));
        };
        let Some(joins) = &declared.joins else {
            stored.into_iter().for_each(|group| show(group, true));
            return Ok(());
        };
        let mut groups = Groups::new(&[], 0);
        groups.groups = stored;
        let columns = groups.keys(&declared.stored_types, &Vec::from_iter(0..declared.stored_types.len()))?;
        let (Keyed { keep, keys }, failure) = joins.apply(columns, count, |look_up, keys| {
            reading.current(look_up.dimension)?.attributes(keys, &look_up.columns)
        })?;
        if let Some(cause) = failure.filter(|_| self.is_strict) {
            return Err(Error::Query(format!(
                "the rollup `{}` cannot be read: {cause}, on an attribute. Mend the dimension's row or the rollup's SQL",
                declared.name
            )));
        }
        let (mut rows, keep) = (codec::Rows::default(), keep.unwrap_or_else(|| BooleanBuffer::new_set(count)));
        rows.encode(None, &keys.iter().collect::<Vec<&ArrayRef>>(), count)?;
        rows.iter().zip(&keep).for_each(|(group, is_kept)| show(group, is_kept));
        Ok(())
    }
}

impl Iterator for Regrouping {
    type Item = Result<Vec<Totals>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.pending.pop().map(|groups| self.gather(groups))
    }
}
