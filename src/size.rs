//! Sizes as people write them.

/// Bytes of `1GiB`, `512MB` or `1.5G`. A bare letter is binary, as in container limits.
pub fn parse(text: &str) -> Result<u64, String> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.trim().to_ascii_lowercase();
    let power = |letter: &u8| b"kmgt".iter().position(|known| known == letter).map(|position| position as i32 + 1);
    let factor = match unit.as_bytes() {
        [] | [b'b'] => Some(1.0),
        [letter] | [letter, b'i'] | [letter, b'i', b'b'] => power(letter).map(|power| 1024f64.powi(power)),
        [letter, b'b'] => power(letter).map(|power| 1000f64.powi(power)),
        _ => None,
    };
    let bytes = number.trim().parse::<f64>().ok().zip(factor).map(|(number, factor)| number * factor);
    let bytes = bytes.filter(|bytes| (1.0..u64::MAX as f64).contains(bytes));
    bytes.map(|bytes| bytes as u64).ok_or_else(|| "write a size above zero, such as 1GiB or 512MB".into())
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn units_are_binary_unless_they_say_otherwise() {
        let sizes = [("1GiB", 1 << 30), ("512MB", 512_000_000), ("1.5g", 3 << 29), ("2 Mi", 2 << 20), ("4096", 4096)];
        for (text, bytes) in sizes {
            assert_eq!(parse(text), Ok(bytes), "{text}");
        }
    }

    #[test]
    fn what_is_no_size_is_refused() {
        for text in ["", "GiB", "0", "-1G", "1XB", "1e9", "inf", "99999999999T", "1é"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
