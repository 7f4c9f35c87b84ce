//! Decimal numbers read exactly, never through a float.

/// `digits` × 10^`exponent`, where `digits` does not end in a zero.
#[derive(Clone, Copy, Debug)]
pub struct Number {
    digits: i128,
    exponent: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Misfit {
    NotANumber,
    TooLarge,
    TooFine,
}

impl Number {
    /// Reads an optional sign, digits with an optional point, and an optional exponent.
    pub fn parse(text: &str) -> Result<Self, Misfit> {
        let (mantissa, mut exponent) = match text.bytes().position(|byte| byte | 0x20 == b'e') {
            Some(at) => (&text[..at], i64::from(text[at + 1..].parse::<i32>().map_err(|_| Misfit::NotANumber)?)),
            None => (text, 0),
        };
        let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        if whole.len() + fraction.len() == 0 || !whole.bytes().chain(fraction.bytes()).all(|b| b.is_ascii_digit()) {
            return Err(Misfit::NotANumber);
        }
        let fraction = fraction.trim_end_matches('0');
        let significant = if fraction.is_empty() { whole.trim_end_matches('0') } else { whole };
        exponent += (whole.len() - significant.len()) as i64 - fraction.len() as i64;
        let mut digits = 0i128;
        for byte in significant.bytes().chain(fraction.bytes()) {
            if digits >= 10i128.pow(37) {
                return Err(if exponent < 0 { Misfit::TooFine } else { Misfit::TooLarge });
            }
            digits = digits * 10 + i128::from(byte - b'0');
        }
        let digits = if mantissa.starts_with('-') { -digits } else { digits };
        Ok(Self { digits, exponent: if digits == 0 { 0 } else { exponent } })
    }

    /// The number × 10^`scale`, when that is whole.
    pub fn scaled(self, scale: i8) -> Result<i128, Misfit> {
        if self.digits != 0 && self.exponent + i64::from(scale) < 0 {
            return Err(Misfit::TooFine);
        }
        self.truncated(scale).ok_or(Misfit::TooLarge)
    }

    /// The whole part of the number × 10^`scale`.
    pub fn truncated(self, scale: i8) -> Option<i128> {
        let shift = self.exponent + i64::from(scale);
        let power = u32::try_from(shift.abs()).ok().and_then(|shift| 10i128.checked_pow(shift));
        if shift < 0 { Some(power.map_or(0, |power| self.digits / power)) } else { self.digits.checked_mul(power?) }
    }
}
