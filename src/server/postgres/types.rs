//! Which Postgres type stands for each of Arrow's.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, IntervalUnit, TimeUnit};
use pgwire::messages::data::{FieldDescription, RowDescription};
use tokio_postgres::types::{Kind, Type};

use super::fault::{Fault, LIMIT_EXCEEDED, Outcome};
use super::request::Formats;

/// Postgres counts from 1 January 2000, which is this many days after 1970's.
pub const EPOCH_DAYS: i32 = 10_957;
/// As in Postgres.
const MOST_COLUMNS: usize = 1664;

/// The types that an array may hold, and the types of those arrays.
const ARRAYS: [(Type, Type); 14] = [
    (Type::BOOL, Type::BOOL_ARRAY),
    (Type::INT2, Type::INT2_ARRAY),
    (Type::INT4, Type::INT4_ARRAY),
    (Type::INT8, Type::INT8_ARRAY),
    (Type::FLOAT4, Type::FLOAT4_ARRAY),
    (Type::FLOAT8, Type::FLOAT8_ARRAY),
    (Type::NUMERIC, Type::NUMERIC_ARRAY),
    (Type::TEXT, Type::TEXT_ARRAY),
    (Type::BYTEA, Type::BYTEA_ARRAY),
    (Type::DATE, Type::DATE_ARRAY),
    (Type::TIME, Type::TIME_ARRAY),
    (Type::TIMESTAMP, Type::TIMESTAMP_ARRAY),
    (Type::TIMESTAMPTZ, Type::TIMESTAMPTZ_ARRAY),
    (Type::INTERVAL, Type::INTERVAL_ARRAY),
];

pub fn array_of(element: &Type) -> Type {
    ARRAYS.into_iter().find(|(known, _)| known == element).map_or(Type::TEXT_ARRAY, |(_, array)| array)
}

pub fn element_of(array: &Type) -> Option<&Type> {
    if let Kind::Array(element) = array.kind() { Some(element) } else { None }
}

/// The name that the SQL standard has for it.
pub fn standard_name(kind: &Type) -> &str {
    match *kind {
        Type::BOOL => "boolean",
        Type::INT2 => "smallint",
        Type::INT4 => "integer",
        Type::INT8 => "bigint",
        Type::FLOAT4 => "real",
        Type::FLOAT8 => "double precision",
        Type::TIMESTAMP => "timestamp without time zone",
        Type::TIMESTAMPTZ => "timestamp with time zone",
        _ => kind.name(),
    }
}

#[derive(Clone)]
pub struct Column {
    pub name: String,
    pub kind: Type,
    /// The precision and scale of a decimal, as Postgres packs them, or else -1.
    pub modifier: i32,
    /// The Arrow type from which it is written.
    pub source: DataType,
}

impl Column {
    pub fn new(name: &str, data_type: &DataType) -> Self {
        let (kind, source) = counterpart(data_type);
        let modifier = match source {
            DataType::Decimal128(precision, scale @ 0..) => (i32::from(precision) << 16 | i32::from(scale)) + 4,
            _ => -1,
        };
        Self { name: name.replace('\0', ""), kind, modifier, source }
    }

    /// The bytes of each value, or -1 if they vary.
    pub fn length(&self) -> i16 {
        match self.kind {
            Type::BOOL => 1,
            Type::NUMERIC => -1,
            _ => self.source.primitive_width().map_or(-1, |bytes| bytes as i16),
        }
    }
}

/// What Postgres has no type for is text.
fn counterpart(data_type: &DataType) -> (Type, DataType) {
    use DataType as Arrow;
    let micros = TimeUnit::Microsecond;
    match data_type {
        Arrow::Boolean => (Type::BOOL, Arrow::Boolean),
        Arrow::Int8 | Arrow::UInt8 | Arrow::Int16 => (Type::INT2, Arrow::Int16),
        Arrow::UInt16 | Arrow::Int32 => (Type::INT4, Arrow::Int32),
        Arrow::UInt32 | Arrow::UInt64 | Arrow::Int64 => (Type::INT8, Arrow::Int64),
        Arrow::Float16 | Arrow::Float32 => (Type::FLOAT4, Arrow::Float32),
        Arrow::Float64 => (Type::FLOAT8, Arrow::Float64),
        decimal if decimal.is_decimal() => (Type::NUMERIC, decimal.clone()),
        Arrow::Binary | Arrow::LargeBinary | Arrow::BinaryView | Arrow::FixedSizeBinary(_) => {
            (Type::BYTEA, Arrow::Binary)
        }
        Arrow::Date32 | Arrow::Date64 => (Type::DATE, Arrow::Date32),
        Arrow::Time32(_) | Arrow::Time64(_) => (Type::TIME, Arrow::Time64(micros)),
        Arrow::Timestamp(_, None) => (Type::TIMESTAMP, Arrow::Timestamp(micros, None)),
        Arrow::Timestamp(_, zone) => (Type::TIMESTAMPTZ, Arrow::Timestamp(micros, zone.clone())),
        Arrow::Interval(_) | Arrow::Duration(_) => (Type::INTERVAL, Arrow::Interval(IntervalUnit::MonthDayNano)),
        Arrow::Dictionary(_, values) => counterpart(values),
        Arrow::List(item) | Arrow::LargeList(item) | Arrow::FixedSizeList(item, _) if !item.data_type().is_nested() => {
            let (element, source) = counterpart(item.data_type());
            (array_of(&element), Arrow::List(Arc::new(Field::new_list_field(source, true))))
        }
        other => (Type::TEXT, other.clone()),
    }
}

pub fn describe(columns: &[Column], formats: &Formats) -> Outcome<RowDescription> {
    if columns.len() > MOST_COLUMNS {
        return Err(Fault::new(LIMIT_EXCEEDED, format!("an answer has at most {MOST_COLUMNS} columns")));
    }
    let fields = columns.iter().zip(formats.for_each_of(columns.len())?).map(|(column, is_binary)| {
        let Column { name, kind, modifier, .. } = column;
        FieldDescription::new(name.clone(), 0, 0, kind.oid(), column.length(), *modifier, is_binary.into())
    });
    Ok(RowDescription::new(fields.collect()))
}
