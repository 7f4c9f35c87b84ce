//! Avro values, written out as JSON so that the same rules read them.
//!
//! Each value is read alone and within limits, so that a bad one takes no other with it.

mod schema;
#[cfg(test)]
mod tests;

use std::io::Write;

use arrow::datatypes::i256;
use chrono::{DateTime, NaiveDate};

pub use schema::AvroSchema;

use super::rows::{close_object, write_string};
use super::{MAX_NESTING, MAX_RECORD_BYTES};
use schema::{Logical, Type};

/// An error is the end of a sentence about the value.
type Read<T> = Result<T, &'static str>;

impl AvroSchema {
    /// Adds one value in Avro's binary encoding to `json`. The error is the reason for rejecting it.
    pub fn write_json(&self, value: &[u8], json: &mut Vec<u8>) -> Result<(), String> {
        let mut walk = Walk { schema: self, rest: value, json };
        let fault = match walk.value(&self.root, 0) {
            Ok(()) if walk.rest.is_empty() => return Ok(()),
            Ok(()) => "has bytes left over",
            Err(fault) => fault,
        };
        Err(format!("the Avro value {fault}; check that it was written with this schema"))
    }
}

struct Walk<'a> {
    schema: &'a AvroSchema,
    rest: &'a [u8],
    json: &'a mut Vec<u8>,
}

impl<'a> Walk<'a> {
    fn take(&mut self, len: usize) -> Read<&'a [u8]> {
        self.rest.split_off(..len).ok_or("is cut off")
    }

    fn array<const N: usize>(&mut self) -> Read<[u8; N]> {
        self.take(N)?.try_into().map_err(|_| "is cut off")
    }

    fn long(&mut self) -> Read<i64> {
        let mut zigzag = 0_u64;
        for shift in (0..64).step_by(7) {
            let [byte] = self.array()?;
            zigzag |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        Err("has a number that never ends")
    }

    fn bytes(&mut self) -> Read<&'a [u8]> {
        let len = usize::try_from(self.long()?).map_err(|_| "has a negative length")?;
        self.take(len)
    }

    fn text(&mut self) -> Read<()> {
        let text = simdutf8::basic::from_utf8(self.bytes()?).map_err(|_| "has a string that is not UTF-8")?;
        write_string(self.json, text);
        Ok(())
    }

    fn choice<T>(&mut self, choices: &'a [T]) -> Read<&'a T> {
        let chosen = usize::try_from(self.long()?).ok().and_then(|index| choices.get(index));
        chosen.ok_or("chooses a symbol or a branch that its schema lacks")
    }

    fn show(&mut self, text: std::fmt::Arguments) {
        // Writing to memory does not fail.
        _ = self.json.write_fmt(text);
    }

    fn value(&mut self, kind: &'a Type, depth: usize) -> Read<()> {
        // Values such as null take no bytes, so a few bytes can ask for any number of them.
        if depth > 2 * MAX_NESTING || self.json.len() > MAX_RECORD_BYTES {
            return Err("is nested too deep or is too large");
        }
        match kind {
            Type::Null => self.json.extend(b"null"),
            Type::Boolean => match self.array()? {
                [0] => self.json.extend(b"false"),
                [1] => self.json.extend(b"true"),
                _ => return Err("has a boolean that is neither 0 nor 1"),
            },
            Type::Long(logical) => self.long().and_then(|number| self.whole(number, *logical))?,
            Type::Float => self.array().map(|bytes| self.float(f32::from_le_bytes(bytes).into()))?,
            Type::Double => self.array().map(|bytes| self.float(f64::from_le_bytes(bytes)))?,
            Type::String => self.text()?,
            Type::Bytes { size, logical } => {
                let bytes = if let Some(size) = size { self.take(*size)? } else { self.bytes()? };
                self.binary(bytes, *logical)?;
            }
            Type::Enum(symbols) => self.choice(symbols).map(|symbol| write_string(self.json, symbol))?,
            Type::Union(branches) => self.choice(branches).and_then(|branch| self.value(branch, depth + 1))?,
            Type::Named(index) => self.value(&self.schema.named[*index], depth)?,
            Type::Array(item) => self.blocks(*b"[]", |walk| walk.value(item, depth + 1))?,
            Type::Map(item) => self.blocks(*b"{}", |walk| {
                walk.text()?;
                walk.json.push(b':');
                walk.value(item, depth + 1)
            })?,
            Type::Record(fields) => {
                self.json.push(b'{');
                for (key, field) in fields {
                    self.json.extend_from_slice(key);
                    self.value(field, depth + 1)?;
                    self.json.push(b',');
                }
                close_object(self.json);
            }
        }
        Ok(())
    }

    fn blocks(&mut self, [open, close]: [u8; 2], item: impl Fn(&mut Self) -> Read<()>) -> Read<()> {
        self.json.push(open);
        while let count @ (..=-1 | 1..) = self.long()? {
            if count < 0 {
                let _size_in_bytes = self.long()?;
            }
            for _ in 0..count.unsigned_abs() {
                item(self)?;
                self.json.push(b',');
            }
        }
        self.json.pop_if(|last| *last == b',');
        self.json.push(close);
        Ok(())
    }

    fn float(&mut self, float: f64) {
        if float.is_finite() { self.show(format_args!("{float:?}")) } else { self.show(format_args!("\"{float}\"")) }
    }

    fn whole(&mut self, number: i64, logical: Logical) -> Read<()> {
        const BEYOND: &str = "has a time beyond the calendar";
        match logical {
            Logical::Date => {
                let date = i32::try_from(number).ok().and_then(NaiveDate::from_epoch_days).ok_or(BEYOND)?;
                self.show(format_args!("\"{date}\""));
            }
            Logical::Time { per_second, is_local } => {
                let nanos = number.rem_euclid(per_second) * (1_000_000_000 / per_second);
                let time = DateTime::from_timestamp(number.div_euclid(per_second), nanos as u32).ok_or(BEYOND)?;
                self.show(format_args!("\"{:?}{}\"", time.naive_utc(), if is_local { "" } else { "Z" }));
            }
            _ => self.json.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
        }
        Ok(())
    }

    fn binary(&mut self, bytes: &[u8], logical: Logical) -> Read<()> {
        match (logical, std::str::from_utf8(bytes)) {
            (Logical::Decimal { scale }, _) => {
                let mut wide = [if bytes.first().is_some_and(|first| *first >= 0x80) { 0xff } else { 0 }; 32];
                let start = wide.len().checked_sub(bytes.len()).ok_or("has a decimal of more than 32 bytes")?;
                wide[start..].copy_from_slice(bytes);
                let unscaled = i256::from_be_bytes(wide).to_string();
                let (sign, digits) = unscaled.split_at(usize::from(unscaled.starts_with('-')));
                let digits = format!("{digits:0>width$}", width = scale + 1);
                let (whole, fraction) = digits.split_at(digits.len() - scale);
                self.show(format_args!("{sign}{whole}{}{fraction}", if scale > 0 { "." } else { "" }));
            }
            (Logical::Uuid, _) if bytes.len() == 16 => {
                let parts = [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hex::encode(&bytes[part]));
                write_string(self.json, &parts.join("-"));
            }
            (_, Ok(text)) => write_string(self.json, text),
            (_, Err(_)) => write_string(self.json, &hex::encode(bytes)),
        }
        Ok(())
    }
}
