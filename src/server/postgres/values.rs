//! A parameter's bytes, as a constant in a statement's tree. It is never part of any text that is parsed as SQL.

use bytes::{Buf, Bytes};
use chrono::{DateTime, NaiveDate, NaiveTime, TimeDelta};
use datafusion::sql::sqlparser::ast::{DataType, ExactNumberInfo, Expr, TimezoneInfo, TypedString, Value};
use tokio_postgres::types::Type;

use super::array::array_items;
use super::fault::{FEATURE_NOT_SUPPORTED, Fault, INVALID_TEXT, LIMIT_EXCEEDED, OUT_OF_RANGE, Outcome};
use super::numeric;
use super::request::{Fields, utf8};
use super::types::{EPOCH_DAYS, element_of};
use crate::digits::Digits;
use crate::sql::DAY;
use crate::sql::tree::{array, cast, null, number, text};

const MOST_VALUE_BYTES: usize = 32 << 20;
const MOST_ITEMS: usize = 1 << 16;
const MOST_DIGITS: usize = 38;

fn bytes_of(constant: &Expr) -> usize {
    size_of::<Expr>()
        + match constant {
            Expr::Array(items) => items.elem.iter().map(bytes_of).sum(),
            other => other.to_string().len(),
        }
}

/// The dialect's type for a parameter of this one.
fn sql_type(kind: &Type) -> DataType {
    match *kind {
        Type::BOOL => DataType::Boolean,
        Type::INT2 | Type::INT4 | Type::INT8 | Type::OID => DataType::BigInt(None),
        Type::FLOAT4 | Type::FLOAT8 => DataType::DoublePrecision,
        Type::NUMERIC => DataType::Decimal(ExactNumberInfo::PrecisionAndScale(10, 2)),
        Type::BYTEA => DataType::Bytea,
        Type::DATE => DataType::Date,
        Type::TIME => DataType::Time(None, TimezoneInfo::None),
        Type::TIMESTAMP | Type::TIMESTAMPTZ => DataType::Timestamp(None, TimezoneInfo::None),
        Type::INTERVAL => DataType::Interval { fields: None, precision: None },
        _ => DataType::Text,
    }
}

/// Stands in for a value that is yet to come, so that the types of an answer can be told.
pub fn sample(kind: &Type) -> Expr {
    match element_of(kind) {
        Some(element) => array(vec![sample(element)]),
        None => cast(null(), sql_type(kind)),
    }
}

/// Parameters as they came. As constants they take far more memory, so they wait like this for their turn.
#[derive(Default)]
pub struct Parameters(pub Vec<Parameter>);

pub struct Parameter {
    pub bytes: Option<Bytes>,
    pub kind: Type,
    pub is_binary: bool,
}

impl Parameters {
    pub fn bytes(&self) -> usize {
        size_of_val(&*self.0) + self.0.iter().flat_map(|value| &value.bytes).map(Bytes::len).sum::<usize>()
    }

    pub fn decode(self) -> Outcome<Vec<Option<Expr>>> {
        let mut budget = Budget::default();
        let values = (1..).zip(self.0).map(|(number, Parameter { bytes, kind, is_binary })| {
            let numbered = |Fault { code, message }| Fault::new(code, format!("parameter ${number}: {message}"));
            let value = decode(bytes, &kind, is_binary).map_err(numbered)?;
            budget.spend(&value).map(|()| Some(value))
        });
        values.collect()
    }
}

/// Bounds the memory of one statement's constants.
#[derive(Default)]
pub struct Budget(usize);

impl Budget {
    pub fn spend(&mut self, constant: &Expr) -> Outcome {
        self.0 += bytes_of(constant);
        let spent = || Fault::new(LIMIT_EXCEEDED, "the parameters are too large; ask for fewer values at a time");
        (self.0 <= MOST_VALUE_BYTES).then_some(()).ok_or_else(spent)
    }
}

fn decode(bytes: Option<Bytes>, kind: &Type, is_binary: bool) -> Outcome<Expr> {
    match (bytes, element_of(kind)) {
        (None, None) => Ok(sample(kind)),
        (None, Some(_)) => Ok(null()),
        (Some(bytes), None) if is_binary => constant(&binary_as_text(bytes, kind)?, kind),
        (Some(bytes), None) => constant(utf8(&bytes)?, kind),
        (Some(bytes), Some(element)) => {
            let items = match is_binary {
                true => binary_items(Fields(bytes))?,
                false => array_items(utf8(&bytes)?)?.into_iter().map(|item| item.map(Bytes::from)).collect(),
            };
            if items.len() > MOST_ITEMS {
                return Err(Fault::new(LIMIT_EXCEEDED, format!("an array has at most {MOST_ITEMS} items")));
            }
            items.into_iter().map(|item| decode(item, element, is_binary)).collect::<Outcome<_>>().map(array)
        }
    }
}

fn binary_items(mut fields: Fields) -> Outcome<Vec<Option<Bytes>>> {
    let (dimensions, _flags_and_type) = (fields.0.try_get_u32()?, fields.0.try_get_u64()?);
    match dimensions {
        0 => Ok(Vec::new()),
        1 => {
            let (count, _first_index) = (fields.0.try_get_u32()?, fields.0.try_get_u32()?);
            (0..count).map(|_| fields.value()).collect()
        }
        _ => Err(Fault::new(FEATURE_NOT_SUPPORTED, "an array has at most one dimension here")),
    }
}

fn binary_as_text(mut bytes: Bytes, kind: &Type) -> Outcome<String> {
    let out_of_range = || Fault::new(OUT_OF_RANGE, format!("the {kind} is out of range"));
    let text = match *kind {
        Type::BOOL => (bytes.try_get_u8()? != 0).to_string(),
        Type::INT2 => bytes.try_get_i16()?.to_string(),
        Type::INT4 => bytes.try_get_i32()?.to_string(),
        Type::OID => bytes.try_get_u32()?.to_string(),
        Type::INT8 => bytes.try_get_i64()?.to_string(),
        Type::FLOAT4 => bytes.try_get_f32()?.to_string(),
        Type::FLOAT8 => bytes.try_get_f64()?.to_string(),
        Type::DATE => {
            let days = bytes.try_get_i32()?.saturating_add(EPOCH_DAYS);
            NaiveDate::from_epoch_days(days).ok_or_else(out_of_range)?.to_string()
        }
        Type::TIME => (NaiveTime::MIN + TimeDelta::microseconds(bytes.try_get_i64()?)).to_string(),
        Type::TIMESTAMP | Type::TIMESTAMPTZ => {
            let micros = bytes.try_get_i64()?.saturating_add(i64::from(EPOCH_DAYS) * DAY);
            let time = DateTime::from_timestamp_micros(micros).ok_or_else(out_of_range)?;
            if *kind == Type::TIMESTAMP { time.naive_utc().to_string() } else { time.to_rfc3339() }
        }
        Type::INTERVAL => {
            let (micros, days, months) = (bytes.try_get_i64()?, bytes.try_get_i32()?, bytes.try_get_i32()?);
            format!("{months} months {days} days {micros} microseconds")
        }
        Type::UUID => {
            let hex = format!("{:032x}", bytes.try_get_u128()?);
            [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
        }
        Type::NUMERIC => return numeric::read_binary(bytes),
        Type::BYTEA => return Ok(format!("\\x{}", hex::encode(bytes))),
        Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::NAME | Type::CHAR | Type::JSON => {
            return utf8(&bytes).map(str::to_owned);
        }
        _ => return Err(Fault::new(FEATURE_NOT_SUPPORTED, format!("a {kind} cannot be read in binary; send text"))),
    };
    bytes
        .is_empty()
        .then_some(text)
        .ok_or_else(|| Fault::new("22P03", format!("there are too many bytes for a {kind}")))
}

fn constant(value: &str, kind: &Type) -> Outcome<Expr> {
    let wrong =
        || Fault::new(INVALID_TEXT, format!("{:?} cannot be read as {kind}", &value[..value.floor_char_boundary(100)]));
    let typed = |value: String, data_type| {
        let value = Value::SingleQuotedString(value).into();
        Expr::TypedString(TypedString { data_type, value, uses_odbc_syntax: false })
    };
    let plain = value.trim();
    // JDBC gives a date the offset of its machine.
    let day_and_offset = plain.split_once(' ').filter(|(_, offset)| offset.starts_with(['+', '-']));
    Ok(match *kind {
        Type::BOOL => Expr::value(Value::Boolean(match plain.to_lowercase().as_str() {
            "t" | "true" | "y" | "yes" | "on" | "1" => true,
            "f" | "false" | "n" | "no" | "off" | "0" => false,
            _ => return Err(wrong()),
        })),
        Type::INT2 | Type::INT4 | Type::INT8 | Type::OID => number(plain.parse().map_err(|_| wrong())?),
        Type::FLOAT4 | Type::FLOAT8 => {
            typed(format!("{:e}", plain.parse::<f64>().map_err(|_| wrong())?), sql_type(kind))
        }
        Type::NUMERIC => {
            let digits = Digits::read(plain).ok_or_else(wrong)?;
            let (precision, scale) = (digits.precision(), digits.scale());
            if precision > MOST_DIGITS {
                return Err(Fault::new(OUT_OF_RANGE, format!("a decimal has at most {MOST_DIGITS} digits")));
            }
            let size = ExactNumberInfo::PrecisionAndScale(precision as u64, scale as i64);
            typed(digits.to_string(), DataType::Decimal(size))
        }
        Type::BYTEA => Expr::value(Value::HexStringLiteral(plain.strip_prefix("\\x").ok_or_else(wrong)?.to_owned())),
        Type::DATE => typed(plain.split([' ', 'T']).next().unwrap_or_default().to_owned(), DataType::Date),
        Type::TIME => typed(plain.to_owned(), sql_type(kind)),
        Type::TIMESTAMP | Type::TIMESTAMPTZ => {
            typed(day_and_offset.map_or(plain, |(day, _)| day).to_owned(), sql_type(kind))
        }
        Type::INTERVAL => typed(plain.split(' ').map(clock_in_words).collect::<Vec<_>>().join(" "), sql_type(kind)),
        _ => text(value),
    })
}

/// Arrow reads `2 hours 3 minutes 4 seconds`, and not `2:03:04`.
fn clock_in_words(word: &str) -> String {
    if !word.contains(':') {
        return word.to_owned();
    }
    let (sign, clock) = word.strip_prefix('-').map_or(("", word), |clock| ("-", clock));
    let parts = clock.splitn(3, ':').zip(["hours", "minutes", "seconds"]);
    parts.map(|(count, unit)| format!("{sign}{count} {unit}")).collect::<Vec<_>>().join(" ")
}
