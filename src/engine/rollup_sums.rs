//! For a report that only adds a rollup's rows up: a page's groups, added up where they agree in the columns that
//! it reads. Far fewer rows are then converted, filtered and grouped.

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use hashbrown::{DefaultHashBuilder, HashMap};
use trueup_dataflows::lanes;

use crate::cluster::Page;
use crate::pipeline::Finisher;
use crate::{Result, codec};

/// With fewer groups than this to a sum, adding them up here costs more than it saves.
const LEAST_GAIN: usize = 3;
/// A smaller page says too little of the next.
const TELLING_GROUPS: usize = 1_024;

pub struct Summed {
    /// `None` if a column fails on the sums, as a cast may that fits each group.
    pub batch: Option<RecordBatch>,
    pub was_worthwhile: bool,
}

/// `kinds` are those of all the grouping columns.
pub fn sum_page(
    page: &Page<'_>,
    kinds: &[DataType],
    finisher: &Finisher,
    shown: impl Fn(&[u8]) -> bool,
) -> Result<Summed> {
    let read = kinds.iter().enumerate().take(finisher.keys.last().map_or(0, |last| last + 1));
    let read: Vec<_> = read.map(|(column, kind)| (kind, finisher.keys.contains(&column))).collect();
    let width = finisher.lanes.last().map_or(0, |last| last + 1);
    let mut places = HashMap::<Vec<u8>, usize, DefaultHashBuilder>::default();
    let (mut sums, mut key, mut groups) = (Vec::<i128>::new(), Vec::new(), 0);
    page.for_each(|_, mut group, difference| {
        if !shown(group) {
            return;
        }
        groups += 1;
        key.clear();
        for &(kind, is_wanted) in &read {
            let (value, rest) = group.split_at(codec::value_length(kind, group));
            if is_wanted {
                key.extend_from_slice(value);
            }
            group = rest;
        }
        let next = places.len();
        let place = *places.entry_ref(key.as_slice()).or_insert(next);
        if place == next {
            sums.resize(sums.len() + width, 0);
        }
        for (sum, lane) in sums[place * width..][..width].iter_mut().zip(lanes::decode(difference)) {
            *sum = sum.wrapping_add(lane);
        }
    })?;

    let (mut cursors, places): (Vec<&[u8]>, Vec<usize>) = places.iter().map(|(key, &at)| (&key[..], at)).unzip();
    let keys = finisher.keys.iter().map(|&column| codec::read_column(&kinds[column], &mut cursors));
    let lanes = finisher.lanes.iter().map(|lane| places.iter().map(|place| sums[place * width + lane]).collect());
    Ok(Summed {
        batch: finisher.finish(keys.collect::<Result<_>>()?, lanes.collect(), places.len()).ok(),
        was_worthwhile: groups < TELLING_GROUPS || groups >= LEAST_GAIN * places.len(),
    })
}
