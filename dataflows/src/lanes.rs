//! Differences of any width: zigzag varints, with trailing zeros left out, so that zero is no bytes.
//!
//! Addition wraps, which keeps it a group. Callers add values below 2^64, so it never does.

/// The difference +1 in lane 0.
pub const ONE: &[u8] = &[2];

/// Appends a varint: seven bits to a byte, the lowest first.
#[inline(always)]
pub fn put_unsigned(out: &mut Vec<u8>, mut value: u128) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[inline(always)]
pub(crate) fn take_unsigned(bytes: &mut &[u8]) -> Option<u128> {
    let (&first, rest) = bytes.split_first()?;
    let value;
    (value, *bytes) = if first < 0x80 { (first.into(), rest) } else { take_long(bytes)? };
    Some(value)
}

#[inline(never)]
fn take_long(bytes: &[u8]) -> Option<(u128, &[u8])> {
    let (digits, rest) = bytes.split_at(bytes.iter().position(|&byte| byte < 0x80)? + 1);
    Some((digits.iter().rfold(0, |value, byte| value << 7 | u128::from(byte & 0x7f)), rest))
}

/// Appends the encoding of `lanes`.
#[inline]
pub fn encode(lanes: &[i128], out: &mut Vec<u8>) {
    let used = lanes.iter().rposition(|&lane| lane != 0).map_or(0, |last| last + 1);
    for &lane in &lanes[..used] {
        put_unsigned(out, ((lane << 1) ^ (lane >> 127)) as u128);
    }
}

/// The lanes up to the last that is not zero.
#[inline(always)]
pub fn decode(bytes: &[u8]) -> impl Iterator<Item = i128> {
    Decoder(bytes)
}

struct Decoder<'a>(&'a [u8]);

impl Iterator for Decoder<'_> {
    type Item = i128;

    #[inline(always)]
    fn next(&mut self) -> Option<i128> {
        take_unsigned(&mut self.0).map(|value| (value >> 1) as i128 ^ -((value & 1) as i128))
    }
}

/// Lane 0, which counts rows.
#[inline]
pub fn count(bytes: &[u8]) -> i64 {
    decode(bytes).next().unwrap_or(0) as i64
}

/// Adds an encoded difference to `total`, widening it as needed.
#[inline]
pub fn add(total: &mut Vec<i128>, bytes: &[u8]) {
    for (index, lane) in decode(bytes).enumerate() {
        match total.get_mut(index) {
            Some(sum) => *sum = sum.wrapping_add(lane),
            None => total.push(lane),
        }
    }
}

/// Adds differences up, reusing its buffers.
#[derive(Default)]
pub(crate) struct Adder {
    total: Vec<i128>,
    encoded: Vec<u8>,
}

impl Adder {
    #[inline]
    pub fn sum<'a>(&'a mut self, mut differences: impl ExactSizeIterator<Item = &'a [u8]>) -> &'a [u8] {
        if differences.len() == 1 {
            return differences.next().unwrap_or_default();
        }
        self.total.clear();
        self.encoded.clear();
        differences.for_each(|difference| add(&mut self.total, difference));
        encode(&self.total, &mut self.encoded);
        &self.encoded
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extremes_come_back_and_trailing_zeros_do_not() {
        let mut bytes = Vec::new();
        encode(&[i128::MIN, 0, -1, 64, i128::MAX, 0, 0], &mut bytes);
        assert_eq!(decode(&bytes).collect::<Vec<_>>(), [i128::MIN, 0, -1, 64, i128::MAX]);
    }

    #[test]
    fn opposites_cancel_to_no_bytes() {
        assert_eq!(count(ONE), 1);
        assert!(Adder::default().sum([ONE, &[1]].into_iter()).is_empty());
    }
}
