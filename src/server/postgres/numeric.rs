//! Decimals between text and Postgres's binary form, which has digits to the base 10,000.

use bytes::{Buf, BufMut, Bytes};

use super::fault::{Fault, OUT_OF_RANGE, Outcome};

const NEGATIVE: u16 = 0x4000;

/// `text` is an optional minus, digits, and perhaps a point and more digits.
pub fn write_binary(text: &[u8], out: &mut Vec<u8>) {
    let digits = text.strip_prefix(b"-").unwrap_or(text);
    let whole = memchr::memchr(b'.', digits).unwrap_or(digits.len());
    let fraction = digits.get(whole + 1..).unwrap_or_default();
    let zeros = |count: usize| &b"000"[..count.next_multiple_of(4) - count];
    let padded = [zeros(whole), &digits[..whole], fraction, zeros(fraction.len())].concat();
    let value = |group: &[u8]| group.iter().fold(0, |value, digit| value * 10 + u16::from(digit & 0xf));
    let groups: Vec<u16> = padded.chunks(4).map(value).collect();
    let first = groups.iter().position(|&group| group != 0).unwrap_or(0);
    let groups = &groups[first..groups.iter().rposition(|&group| group != 0).map_or(0, |last| last + 1)];
    out.put_u16(groups.len() as u16);
    out.put_i16(whole.div_ceil(4) as i16 - 1 - first as i16);
    out.put_u16(if digits.len() < text.len() { NEGATIVE } else { 0 });
    out.put_u16(fraction.len() as u16);
    groups.iter().for_each(|&group| out.put_u16(group));
}

/// As digits with an exponent.
pub fn read_binary(mut bytes: Bytes) -> Outcome<String> {
    let (count, weight, sign) = (bytes.try_get_u16()?, bytes.try_get_i16()?, bytes.try_get_u16()?);
    let scale = i32::from(bytes.try_get_u16()?);
    let mut text = match sign {
        0 => "0".to_owned(),
        NEGATIVE => "-0".to_owned(),
        _ => return Err(Fault::new(OUT_OF_RANGE, "a decimal cannot be NaN or infinite")),
    };
    for _ in 0..count {
        text += &format!("{:04}", bytes.try_get_u16()?);
    }
    // The last group is filled up with zeros, which are not part of the scale.
    let mut exponent = 4 * (i32::from(weight) + 1 - i32::from(count));
    while count > 0 && exponent < -scale && text.ends_with("0") && text.len() > 2 {
        text.pop();
        exponent += 1;
    }
    Ok(format!("{text}e{exponent}"))
}
