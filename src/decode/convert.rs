//! The conversion rules: what a value of any format means in a column of each type.
//!
//! An error is the end of a sentence that begins with the value.

use super::number::{Misfit, Number};

/// A field of a record. Numbers, booleans and nested JSON are given as they were written.
pub type Value<'a> = Option<&'a str>;

const NOT_A_NUMBER: &str = "is not a number such as 1234 or -12.5; mend it, or declare the column as text";

/// The value for a column other than text, where spaces around it mean nothing and empty is null.
pub fn trimmed(value: Value<'_>) -> Value<'_> {
    value.map(str::trim_ascii).filter(|text| !text.is_empty())
}

pub fn to_int(text: &str) -> Result<i64, String> {
    if let Ok(int) = text.parse() {
        return Ok(int);
    }
    let whole = Number::parse(text).and_then(|number| number.scaled(0));
    match whole.and_then(|whole| i64::try_from(whole).map_err(|_| Misfit::TooLarge)) {
        Ok(int) if lost_digits(text, int) => {
            Err("has lost its last digits to a spreadsheet or a float; write it in full")
        }
        Ok(int) => Ok(int),
        Err(Misfit::NotANumber) => Err(NOT_A_NUMBER),
        Err(Misfit::TooFine) => Err("is not a whole number; declare the column as decimal(p,s) or float"),
        Err(Misfit::TooLarge) => Err("does not fit an int of 64 bits; declare the column as text or decimal(38,0)"),
    }
    .map_err(str::to_owned)
}

/// Spreadsheets save ids of twelve digits and more as `1.23457E+11`.
fn lost_digits(text: &str, int: i64) -> bool {
    let Some((mantissa, _)) = text.split_once(['e', 'E']) else { return false };
    let written = mantissa.bytes().filter(u8::is_ascii_digit).count() as u32;
    mantissa.contains('.') && int.unsigned_abs().checked_ilog10().is_some_and(|log| log >= written.max(11))
}

pub fn to_decimal(text: &str, precision: u8, scale: i8) -> Result<i128, String> {
    let fits = |units: i128| units.unsigned_abs() < 10u128.saturating_pow(precision.into());
    match Number::parse(text).and_then(|number| number.scaled(scale)) {
        Ok(units) if fits(units) => Ok(units),
        Err(Misfit::NotANumber) => Err(NOT_A_NUMBER.to_owned()),
        Err(Misfit::TooFine) => Err(format!(
            "has more decimals than decimal({precision},{scale}) keeps; round it, or declare a larger scale"
        )),
        _ => Err(format!("is too large for decimal({precision},{scale}); declare a larger precision")),
    }
}

pub fn to_float(text: &str) -> Result<f64, String> {
    match text.parse::<f64>() {
        Ok(float) if float.is_infinite() && text.bytes().any(|byte| byte.is_ascii_digit()) => {
            Err("is too large for a float; declare the column as text".to_owned())
        }
        Ok(float) => Ok(float),
        Err(_) => Err(NOT_A_NUMBER.to_owned()),
    }
}

pub fn to_bool(text: &str) -> Result<bool, String> {
    let among = |words: [&str; 6]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    if among(["true", "1", "t", "yes", "y", "1.0"]) {
        Ok(true)
    } else if among(["false", "0", "f", "no", "n", "0.0"]) {
        Ok(false)
    } else {
        Err("is not true, false, 1 or 0; mend it, or declare the column as text".to_owned())
    }
}

/// The reason for rejecting a row over one of its values.
#[cold]
pub fn reason(column: &str, value: &str, fault: &str) -> String {
    let shown = &value[..value.floor_char_boundary(80)];
    let more = if shown.len() < value.len() { "…" } else { "" };
    format!("column `{column}`: {shown:?}{more} {fault}")
}
