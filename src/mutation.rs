//! Seeded damage, for the tests of everything that reads bytes from outside.
//!
//! `TRUEUP_TEST_MUTATIONS=100` makes each of them a hundred times as long, from the same start.

use std::ops::Range;

use rand::Rng;
use rand::rngs::StdRng;

pub fn rounds(usually: usize) -> Range<usize> {
    0..usually * std::env::var("TRUEUP_TEST_MUTATIONS").map_or(1, |times| times.parse().unwrap())
}

/// Inserts, deletes or replaces a few bytes, mostly with those that mean something in text.
pub fn mutate(bytes: &mut Vec<u8>, rng: &mut StdRng) {
    const TELLING: &[u8] = b"\"\"\\{}[],:;\t\n\n\r -+.eE0019u\0\xff\xc3";
    let at = rng.random_range(0..=bytes.len());
    let end = (at + rng.random_range(0..3)).min(bytes.len());
    let byte = if rng.random_bool(0.9) { TELLING[rng.random_range(0..TELLING.len())] } else { rng.random() };
    bytes.splice(at..end, std::iter::repeat_n(byte, [0, 1, 1, 1, 1, 2, 40][rng.random_range(0..7)]));
}

/// Keeps every byte in its place, so that a binary format's offsets still lead to the damage.
pub fn overwrite(bytes: &mut [u8], rng: &mut StdRng) {
    const EXTREMES: [&[u8]; 6] = [
        b"\0",
        b"\x01",
        b"\x7f",
        b"\xfe\xff\xff\xff\x0f",
        b"\xff\xff\xff\xff\x07",
        b"\xfe\xff\xff\xff\xff\xff\xff\x7f",
    ];
    let at = rng.random_range(0..bytes.len());
    match rng.random_range(0..4) {
        0 => bytes[at] ^= 1 << rng.random_range(0..8),
        1 => bytes[at] = rng.random(),
        2 => bytes[at] = bytes[rng.random_range(0..bytes.len())],
        _ => bytes[at..].iter_mut().zip(EXTREMES[rng.random_range(0..6)]).for_each(|(byte, new)| *byte = *new),
    }
}
