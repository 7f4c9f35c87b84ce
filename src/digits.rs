//! Decimal numbers of any length, read from text without rounding.

use std::fmt;

/// No float has an exponent as large.
const LARGEST_EXPONENT: i32 = 1000;

pub(crate) struct Digits {
    is_negative: bool,
    /// Without leading zeros.
    whole: String,
    fraction: String,
}

impl Digits {
    /// Reads the likes of `7`, `-0.50` and `1.5e3`.
    pub fn read(text: &str) -> Option<Self> {
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let exponent = exponent.parse().ok().filter(|power| (-LARGEST_EXPONENT..=LARGEST_EXPONENT).contains(power))?;
        let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let digits = [whole, fraction].concat();
        if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let point = whole.len() as isize + exponent as isize;
        let zeros = |count: isize| "0".repeat(count.max(0) as usize);
        let padded = [zeros(-point).as_str(), &digits, &zeros(point - digits.len() as isize)].concat();
        let (whole, fraction) = padded.split_at(point.max(0) as usize);
        let is_negative = mantissa.starts_with('-') && digits.bytes().any(|digit| digit != b'0');
        Some(Self { is_negative, whole: whole.trim_start_matches('0').to_owned(), fraction: fraction.to_owned() })
    }

    pub fn precision(&self) -> usize {
        (self.whole.len() + self.scale()).max(1)
    }

    pub fn scale(&self) -> usize {
        self.fraction.len()
    }

    /// Without the zeros at the end, so that equal numbers have equal text.
    pub fn trimmed(mut self) -> Self {
        self.fraction.truncate(self.fraction.trim_end_matches('0').len());
        self
    }
}

impl fmt::Display for Digits {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { is_negative, whole, fraction } = self;
        let (sign, point) = (if *is_negative { "-" } else { "" }, if fraction.is_empty() { "" } else { "." });
        write!(formatter, "{sign}{whole:0>1}{point}{fraction}")
    }
}

#[cfg(test)]
#[test]
fn numbers_keep_every_digit() {
    let read = |text| Digits::read(text).map(|digits| digits.to_string());
    for (text, plain) in [("007", "7"), ("-0.50", "-0.50"), ("1.5e3", "1500"), ("15E-4", "0.0015"), ("-0.0", "0.0")] {
        assert_eq!(read(text).as_deref(), Some(plain));
    }
    for text in ["", "-", ".", "1.2.3", "--1", "1e", "NaN", "1e99999", "１"] {
        assert_eq!(read(text), None, "{text}");
    }
}
