//! For a query that only adds a rollup's rows up: a page's groups, added up where they agree in the columns that
//! it reads. Far fewer rows are then converted, filtered and grouped.

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use hashbrown::HashMap;
use trueup_dataflows::lanes;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use crate::cluster::Page;
use crate::pipeline::Finisher;
use crate::{Result, codec};

/// With fewer groups than this to a sum, adding them up here costs more than it saves.
const LEAST_GAIN: usize = 3;
/// A smaller page says too little of the next.
const TELLING_GROUPS: usize = 1_024;

/// So many groups stay in a core's own cache from one column to the next.
const AT_ONCE: usize = 512;

pub struct Summed {
    /// `None` if a column fails on the sums, as a cast may that fits each group.
    pub batch: Option<RecordBatch>,
    pub was_worthwhile: bool,
}

/// For each group, a number that stands for its wanted values: themselves as far as they fit, and beyond that their
/// secret hashes. A column at a time, so that the processor works on several groups at once.
fn stand_ins(groups: &[&[u8]], columns: &[(&DataType, bool)], seed: u64) -> Vec<(u128, usize)> {
    let (mut cursors, mut keys) = (groups.to_vec(), vec![(0, 0); groups.len()]);
    for (column, &(kind, is_wanted)) in columns.iter().enumerate() {
        if !is_wanted {
            codec::skip_column(kind, &mut cursors);
            continue;
        }
        for (cursor, (key, used)) in cursors.iter_mut().zip(&mut keys) {
            let length = codec::value_length(kind, cursor);
            if *used + length <= size_of::<u128>() {
                *key ^= codec::first_bytes(cursor, length).wrapping_shl(8 * *used as u32);
                *used += length;
            } else {
                *key ^= xxh3_128_with_seed(&cursor[..length], seed.wrapping_add(column as u64));
            }
            *cursor = &cursor[length..];
        }
    }
    keys
}

/// `kinds` are those of all the grouping columns.
pub fn sum_page(
    page: &Page<'_>,
    kinds: &[DataType],
    finisher: &Finisher,
    shown: impl Fn(&[u8]) -> bool,
    seed: u64,
) -> Result<Summed> {
    let columns = Vec::from_iter(codec::up_to_last(kinds, &finisher.keys));
    let width = finisher.lanes.last().map_or(1, |last| last + 1);
    let (mut places, mut groups, mut sums) = (HashMap::<u128, usize>::new(), Vec::new(), Vec::<i128>::new());
    let (mut all, mut differences) = (Vec::with_capacity(page.capacity()), Vec::with_capacity(page.capacity()));
    page.for_each_unmerged(|group, difference| {
        if shown(group) {
            all.push(group);
            differences.push(difference);
        }
    })?;
    for (some, differences) in all.chunks(AT_ONCE).zip(differences.chunks(AT_ONCE)) {
        let place = |((key, _), &group)| {
            *places.entry(key).or_insert_with(|| {
                groups.push(group);
                groups.len() - 1
            })
        };
        let places = Vec::from_iter(stand_ins(some, &columns, seed).into_iter().zip(some).map(place));
        sums.resize(groups.len() * width, 0);
        for (place, difference) in places.into_iter().zip(differences) {
            for (sum, lane) in sums[place * width..][..width].iter_mut().zip(lanes::decode(difference)) {
                *sum = sum.wrapping_add(lane);
            }
        }
    }

    // Lane 0 counts events, so where it is zero all the groups have been retracted.
    let (mut groups, sums): (Vec<_>, Vec<_>) =
        groups.into_iter().zip(sums.chunks(width)).filter(|(_, sums)| sums[0] != 0).unzip();
    let keys = codec::read_columns(columns.into_iter(), &mut groups)?;
    let lanes = finisher.lanes.iter().map(|&lane| sums.iter().map(|sums| sums[lane]).collect());
    Ok(Summed {
        batch: finisher.finish(keys, lanes.collect(), sums.len()).ok(),
        was_worthwhile: page.capacity() < TELLING_GROUPS || page.capacity() >= LEAST_GAIN * places.len(),
    })
}
