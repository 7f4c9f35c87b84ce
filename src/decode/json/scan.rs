//! JSON's strings and integers, several bytes at a time.
//!
//! Each function reads only the plain cases and returns `None` for the rest, right or wrong.

pub const WINDOW: usize = 32;

/// The bytes from `at`, padded with zeros, which no token contains.
#[inline(always)]
pub fn window(text: &[u8], at: usize) -> [u8; WINDOW] {
    match text.get(at..at + WINDOW).and_then(<[u8]>::first_chunk) {
        Some(window) => *window,
        None => padded(text, at),
    }
}

#[cold]
pub fn padded(text: &[u8], at: usize) -> [u8; WINDOW] {
    let mut window = [0; WINDOW];
    window.iter_mut().zip(text.iter().skip(at)).for_each(|(into, byte)| *into = *byte);
    window
}

/// How many bytes come before the first quote, backslash or control character.
///
/// With SSE2 a line of the reference workload decodes a seventh faster than by words.
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
#[allow(unsafe_code)]
#[inline(always)]
fn plain_len(window: &[u8; WINDOW]) -> usize {
    use std::arch::x86_64::*;
    let [low, high] = bytemuck::cast::<_, [__m128i; 2]>(*window).map(|bytes| {
        // SAFETY: these need only SSE2, which the `cfg` above requires, and touch no memory.
        unsafe {
            let is = |byte: u8| _mm_cmpeq_epi8(bytes, _mm_set1_epi8(byte as i8));
            let control = _mm_cmpeq_epi8(_mm_min_epu8(bytes, _mm_set1_epi8(0x1f)), bytes);
            _mm_movemask_epi8(_mm_or_si128(_mm_or_si128(is(b'"'), is(b'\\')), control)) as u32
        }
    });
    (low | high << 16).trailing_zeros() as usize
}

#[cfg(not(all(target_arch = "x86_64", target_feature = "sse2")))]
use plain_len_by_words as plain_len;

#[cfg(any(test, not(all(target_arch = "x86_64", target_feature = "sse2"))))]
#[inline(always)]
pub fn plain_len_by_words(window: &[u8; WINDOW]) -> usize {
    let below = |word: u64, byte: u8| word.wrapping_sub(each(byte)) & !word & each(0x80);
    for (index, word) in words(window).into_iter().enumerate() {
        let special = below(word ^ each(b'"'), 1) | below(word ^ each(b'\\'), 1) | below(word, 0x20);
        if special != 0 {
            return 8 * index + special.trailing_zeros() as usize / 8;
        }
    }
    WINDOW
}

const fn each(byte: u8) -> u64 {
    u64::from_ne_bytes([byte; 8])
}

#[inline(always)]
pub fn words(window: &[u8; WINDOW]) -> [u64; 4] {
    bytemuck::cast::<_, [u64; 4]>(*window).map(u64::from_le)
}

/// The position after the string that opens at `at`, if it has no escapes.
#[inline(always)]
pub fn plain_string(text: &[u8], at: usize) -> Option<usize> {
    (*text.get(at)? == b'"').then_some(())?;
    let mut at = at + 1;
    loop {
        let len = plain_len(&window(text, at));
        at += len;
        if len < WINDOW {
            return (*text.get(at)? == b'"').then_some(at + 1);
        }
    }
}

/// Adds the text of the string that opens at `at` to `out`, and returns the position after it.
#[inline(always)]
pub fn copy_string(text: &[u8], at: usize, out: &mut Vec<u8>) -> Option<usize> {
    (*text.get(at)? == b'"').then_some(())?;
    let mut at = at + 1;
    loop {
        let window = window(text, at);
        let len = plain_len(&window);
        // A copy of fixed length is two moves; one of the right length is a call.
        let kept = out.len() + len;
        out.extend_from_slice(&window);
        out.truncate(kept);
        at += len;
        match *text.get(at)? {
            b'"' => return Some(at + 1),
            b'\\' => at = copy_escape(text, at, out)?,
            _ if len == WINDOW => {}
            _ => return None,
        }
    }
}

fn copy_escape(text: &[u8], at: usize, out: &mut Vec<u8>) -> Option<usize> {
    out.push(match *text.get(at + 1)? {
        byte @ (b'"' | b'\\' | b'/') => byte,
        b'n' => b'\n',
        b't' => b'\t',
        b'r' => b'\r',
        b'b' => 0x08,
        b'f' => 0x0c,
        _ => {
            let unit = |at: usize| {
                let digits = text.get(at..at + 6)?.strip_prefix(b"\\u")?;
                digits.iter().try_fold(0, |unit, digit| Some(unit << 4 | char::from(*digit).to_digit(16)? as u16))
            };
            let character = char::decode_utf16([at, at + 6].into_iter().map_while(unit)).next()?.ok()?;
            out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
            return Some(at + 6 * character.len_utf16());
        }
    });
    Some(at + 2)
}

/// Adds a part of the text to `out`.
#[inline(always)]
pub fn copy(text: &[u8], part: std::ops::Range<usize>, out: &mut Vec<u8>) {
    if part.len() > WINDOW {
        return out.extend_from_slice(&text[part]);
    }
    let kept = out.len() + part.len();
    out.extend_from_slice(&window(text, part.start));
    out.truncate(kept);
}

/// The position after the number at `at`, if it has no exponent.
#[inline(always)]
pub fn plain_number(text: &[u8], at: usize) -> Option<usize> {
    let after_digits = |at: usize| Some(at + text.get(at..)?.iter().take_while(|byte| byte.is_ascii_digit()).count());
    let start = at + usize::from(*text.get(at)? == b'-');
    let mut end = after_digits(start).filter(|end| *end == start + 1 || *end > start && text[start] != b'0')?;
    if text.get(end) == Some(&b'.') {
        end = after_digits(end + 1).filter(|after| *after > end + 1)?;
    }
    (!matches!(text.get(end), Some(b'e' | b'E'))).then_some(end)
}

/// The integer of up to 16 digits at `at`, and the position after it.
#[inline(always)]
pub fn integer(text: &[u8], at: usize) -> Option<(i64, usize)> {
    if *text.get(at)? == b'-' {
        return natural(text, at + 1).map(|(value, end)| (-value, end));
    }
    natural(text, at)
}

#[inline(always)]
fn natural(text: &[u8], at: usize) -> Option<(i64, usize)> {
    const POWERS: [u64; 9] = [1, 10, 100, 1000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000];
    let [first, second, ..] = words(&window(text, at)).map(|word| word ^ each(b'0'));
    let mut len = digit_count(first);
    if len == 0 || (first as u8 == 0 && len > 1) {
        return None;
    }
    let mut value = digits_value(first, len);
    if len == 8 {
        let more = digit_count(second);
        value = value * POWERS[more] + digits_value(second, more);
        len += more;
    }
    let goes_on = matches!(text.get(at + len), Some(b'0'..=b'9' | b'.' | b'e' | b'E'));
    (!goes_on).then_some((value as i64, at + len))
}

/// How many of a word's first bytes are 0 to 9.
#[inline(always)]
fn digit_count(word: u64) -> usize {
    ((word.wrapping_add(each(0x76)) | word) & each(0x80)).trailing_zeros() as usize / 8
}

/// The value of a word's first `count` digits, summed in pairs, fours and then the eight.
#[inline(always)]
fn digits_value(word: u64, count: usize) -> u64 {
    let word = word.unbounded_shl(64 - 8 * count as u32);
    let pairs = (word.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    fours.wrapping_mul(10_000 << 32 | 1) >> 32
}
