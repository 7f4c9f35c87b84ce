//! One page's values, plain or as places in the column's dictionary.

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::compute::{cast, concat, filter, is_not_null};
use arrow::datatypes::{DataType, Int64Type};
use arrow::error::ArrowError;
use hashbrown::HashMap;
use parquet::basic::Encoding;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::packing;
use crate::codec;

/// Once a dictionary has more than this, the pages that follow are plain.
const MOST_BYTES: usize = 4 << 20;

/// The values of a page that are not null.
pub enum Values {
    Numbers(ScalarBuffer<i64>),
    Bytes(BinaryArray),
}

impl Values {
    pub fn can_hold(kind: &DataType) -> bool {
        matches!(kind, DataType::Int64 | DataType::Timestamp(..) | DataType::Utf8 | DataType::Binary)
    }

    /// Of some pieces of a column, with their nulls.
    pub fn of(pieces: &[ArrayRef]) -> Result<(Self, Option<NullBuffer>), ArrowError> {
        let all = concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
        let nulls = all.nulls().cloned();
        let present = if all.null_count() > 0 { filter(&all, &is_not_null(&all)?)? } else { all };
        let values = match present.data_type() {
            DataType::Utf8 | DataType::Binary => Self::Bytes(cast(&present, &DataType::Binary)?.as_binary().clone()),
            _ => Self::Numbers(cast(&present, &DataType::Int64)?.as_primitive::<Int64Type>().values().clone()),
        };
        Ok((values, nulls))
    }

    /// The least and the greatest number.
    pub fn bounds(&self) -> Option<(i64, i64)> {
        let Self::Numbers(numbers) = self else { return None };
        packing::bounds(numbers)
    }

    pub fn write_plain(&self, out: &mut Vec<u8>) -> Encoding {
        match self {
            Self::Numbers(numbers) => {
                packing::deltas(out, numbers);
                Encoding::DELTA_BINARY_PACKED
            }
            Self::Bytes(texts) => {
                let offsets = texts.value_offsets();
                packing::deltas(out, &Vec::from_iter(offsets.windows(2).map(|ends| i64::from(ends[1] - ends[0]))));
                out.extend_from_slice(&texts.value_data()[offsets[0] as usize..offsets[texts.len()] as usize]);
                Encoding::DELTA_LENGTH_BYTE_ARRAY
            }
        }
    }
}

pub struct Dictionary {
    /// Its entries as their page holds them.
    pub page: Vec<u8>,
    numbers: HashMap<i64, u32>,
    texts: HashMap<[u64; 2], u32>,
    seed: u64,
}

/// Stands for the first `length` bytes: themselves and their length if that fits, or else their secret hash.
#[inline]
fn stand_in(bytes: &[u8], length: usize, seed: u64) -> [u64; 2] {
    let whole = match length {
        ..16 => codec::first_bytes(bytes, length) | (length as u128) << 120,
        _ => xxh3_128_with_seed(&bytes[..length], seed),
    };
    [whole as u64, (whole >> 64) as u64]
}

impl Dictionary {
    pub fn new() -> Self {
        Self { page: Vec::new(), numbers: HashMap::new(), texts: HashMap::new(), seed: rand::random() }
    }

    pub fn entries(&self) -> usize {
        self.numbers.len() + self.texts.len()
    }

    /// Whether it should take more values, after `rows`. Numbers that are mostly new pack as well without it.
    pub fn is_open(&self, rows: usize) -> bool {
        self.page.len() <= MOST_BYTES && self.numbers.len() <= rows / 2
    }

    /// The place of each value, which is added if it is new.
    pub fn places(&mut self, values: &Values) -> Vec<u32> {
        match values {
            Values::Numbers(numbers) => Vec::from_iter(
                numbers
                    .iter()
                    .map(|number| self.numbers.get(number).copied().unwrap_or_else(|| self.add_number(*number))),
            ),
            Values::Bytes(texts) => {
                let rest = |ends: &[i32]| (&texts.value_data()[ends[0] as usize..], (ends[1] - ends[0]) as usize);
                let pieces = || texts.value_offsets().windows(2).map(rest);
                // Hashing first leaves a loop so short that its misses of the cache overlap.
                let keys = Vec::from_iter(pieces().map(|(bytes, length)| stand_in(bytes, length, self.seed)));
                Vec::from_iter(keys.iter().enumerate().map(|(row, key)| {
                    self.texts.get(key).copied().unwrap_or_else(|| self.add_text(*key, texts.value(row)))
                }))
            }
        }
    }

    fn add_number(&mut self, number: i64) -> u32 {
        let place = self.numbers.len() as u32;
        self.page.extend(number.to_le_bytes());
        self.numbers.insert(number, place);
        place
    }

    fn add_text(&mut self, key: [u64; 2], text: &[u8]) -> u32 {
        let place = self.texts.len() as u32;
        self.page.extend((text.len() as u32).to_le_bytes());
        self.page.extend_from_slice(text);
        self.texts.insert(key, place);
        place
    }

    /// Whether enough of a sample comes again and again. A value that comes only twice, such as the key of two
    /// rows, gains nothing from a dictionary.
    pub fn suits(sample: &Values) -> bool {
        let mut dictionary = Self::new();
        let places = dictionary.places(sample);
        let mut counts = vec![0; dictionary.entries()];
        places.iter().for_each(|&place| counts[place as usize] += 1);
        counts.iter().filter(|&&count| count > 2).sum::<usize>() > places.len() / 8
    }
}
