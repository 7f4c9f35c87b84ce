//! Parquet's encodings of numbers, a whole page at a time.

use arrow::buffer::NullBuffer;
use trueup_dataflows::lanes;

/// Deltas share their least value in blocks of this size, and their width in quarters of that.
const BLOCK: usize = 256;
const MINIBLOCK: usize = BLOCK / 4;

fn put_varint(out: &mut Vec<u8>, value: u64) {
    lanes::put_unsigned(out, value.into());
}

fn put_zigzag(out: &mut Vec<u8>, value: i64) {
    put_varint(out, ((value << 1) ^ (value >> 63)) as u64);
}

fn width_of(value: u64) -> usize {
    (u64::BITS - value.leading_zeros()) as usize
}

/// The least and the greatest. The branch is seldom taken, and keeps the compiler from vectors, which compare
/// 64 bits slowly on a plain x86-64.
pub fn bounds(values: &[i64]) -> Option<(i64, i64)> {
    let (mut least, mut most) = (*values.first()?, *values.first()?);
    for &value in values {
        if value.wrapping_sub(least) as u64 > most.abs_diff(least) {
            (least, most) = (least.min(value), most.max(value));
        }
    }
    Some((least, most))
}

/// Appends values of `width` bits, low bits first, and zeros up to `count` values, a multiple of 8.
fn pack(out: &mut Vec<u8>, values: impl Iterator<Item = u64>, count: usize, width: usize) {
    let (mut at, end) = (out.len(), out.len() + count * width / 8);
    // Every value stores a whole word, which saves a branch that could not be foreseen.
    out.resize(end + 16, 0);
    let (room, mut word, mut used) = (&mut out[..], 0_u64, 0);
    for value in values {
        word |= value << used;
        room[at..at + 8].copy_from_slice(&word.to_le_bytes());
        let is_full = used + width >= 64;
        word = std::hint::select_unpredictable(is_full, value >> 1 >> (63 - used), word);
        (at, used) = (at + 8 * usize::from(is_full), (used + width) % 64);
    }
    room[at..at + 8].copy_from_slice(&word.to_le_bytes());
    out.truncate(end);
}

/// `DELTA_BINARY_PACKED`.
pub fn deltas(out: &mut Vec<u8>, values: &[i64]) {
    [BLOCK, BLOCK / MINIBLOCK, values.len()].into_iter().for_each(|size| put_varint(out, size as u64));
    put_zigzag(out, values.first().copied().unwrap_or(0));
    let mut deltas = Vec::with_capacity(BLOCK);
    for (block, before) in values.get(1..).unwrap_or_default().chunks(BLOCK).zip(values.chunks(BLOCK)) {
        deltas.clear();
        deltas.extend(block.iter().zip(before).map(|(value, before)| value.wrapping_sub(*before)));
        let least =
            deltas.iter().fold(i64::MAX, |least, &delta| std::hint::select_unpredictable(delta < least, delta, least));
        put_zigzag(out, least);
        let widths = out.len();
        out.extend([0; BLOCK / MINIBLOCK]);
        for (number, miniblock) in deltas.chunks(MINIBLOCK).enumerate() {
            let excesses = || miniblock.iter().map(|delta| delta.wrapping_sub(least) as u64);
            let width = width_of(excesses().fold(0, |all, excess| all | excess));
            out[widths + number] = width as u8;
            if width > 0 {
                pack(out, excesses(), MINIBLOCK, width);
            }
        }
    }
}

/// `RLE_DICTIONARY`, as one bit-packed run of places in a dictionary of `entries`.
pub fn places(out: &mut Vec<u8>, places: &[u32], entries: usize) {
    let (width, groups) = (width_of(entries.saturating_sub(1) as u64).max(1), places.len().div_ceil(8));
    out.push(width as u8);
    if groups > 0 {
        put_varint(out, (groups << 1 | 1) as u64);
        pack(out, places.iter().map(|&place| place.into()), 8 * groups, width);
    }
}

/// The definition levels of a column that may be null.
pub fn levels(out: &mut Vec<u8>, rows: usize, nulls: Option<&NullBuffer>) {
    match nulls.filter(|nulls| (1..rows).contains(&nulls.null_count())) {
        Some(nulls) => {
            put_varint(out, (rows.div_ceil(8) << 1 | 1) as u64);
            out.extend_from_slice(&nulls.inner().sliced()[..rows.div_ceil(8)]);
        }
        None => {
            put_varint(out, (rows << 1) as u64);
            out.push(nulls.is_none_or(|nulls| nulls.null_count() == 0).into());
        }
    }
}
