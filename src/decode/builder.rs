//! One column under construction, in the buffers that Arrow will own.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, BooleanBufferBuilder, Decimal128Array, Float64Array, Int64Array};
use arrow::array::{StringArray, TimestampMicrosecondArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType;

use super::convert::{self, Value};
use super::time::TimeRule;
use crate::error::{Error, Result};
use crate::pipeline::ColumnType;

pub struct Builder<'a> {
    pub values: Values<'a>,
    /// The rows that are null, in order. A list costs nothing for the rows that are not.
    nulls: Vec<usize>,
}

pub enum Values<'a> {
    Text(Texts),
    Int(Vec<i64>),
    Time(Vec<i64>, &'a TimeRule),
    Float(Vec<f64>),
    Bool(Vec<bool>),
    Decimal { units: Vec<i128>, precision: u8, scale: i8 },
}

pub struct Texts {
    pub bytes: Vec<u8>,
    offsets: Vec<i32>,
}

impl Texts {
    /// Makes a value of the bytes added since the last.
    #[inline]
    pub fn end_value(&mut self) {
        self.offsets.push(self.bytes.len() as i32);
    }

    /// Drops the bytes added since the last value.
    pub fn abandon_value(&mut self) {
        self.bytes.truncate(self.offsets.last().map_or(0, |end| *end as usize));
    }

    fn finish(self, nulls: Option<NullBuffer>) -> Result<StringArray> {
        if i32::try_from(self.bytes.len()).is_err() {
            return Err(Error::TooLarge("a column has over 2 GiB of text in one batch; use smaller batches".into()));
        }
        Ok(StringArray::try_new(OffsetBuffer::new(fitted(self.offsets).into()), fitted(self.bytes).into(), nulls)?)
    }
}

impl<'a> Builder<'a> {
    pub fn new(kind: ColumnType, time: &'a TimeRule, rows: usize, text_bytes: usize) -> Self {
        let values = match kind {
            ColumnType::Text => {
                let mut offsets = Vec::with_capacity(rows + 1);
                offsets.push(0);
                Values::Text(Texts { bytes: Vec::with_capacity(text_bytes), offsets })
            }
            ColumnType::Int => Values::Int(Vec::with_capacity(rows)),
            ColumnType::Timestamp => Values::Time(Vec::with_capacity(rows), time),
            ColumnType::Float => Values::Float(Vec::with_capacity(rows)),
            ColumnType::Bool => Values::Bool(Vec::with_capacity(rows)),
            ColumnType::Decimal { precision, scale } => {
                Values::Decimal { units: Vec::with_capacity(rows), precision, scale }
            }
        };
        Self { values, nulls: Vec::new() }
    }

    pub fn len(&self) -> usize {
        match &self.values {
            Values::Text(texts) => texts.offsets.len() - 1,
            Values::Int(values) | Values::Time(values, _) => values.len(),
            Values::Float(values) => values.len(),
            Values::Bool(values) => values.len(),
            Values::Decimal { units, .. } => units.len(),
        }
    }

    pub fn text_bytes(&self) -> usize {
        if let Values::Text(texts) = &self.values { texts.bytes.len() } else { 0 }
    }

    /// Adds the value, or else a null and says what is wrong with the value.
    #[inline]
    pub fn push(&mut self, value: Value<'_>) -> Result<(), String> {
        let value = if matches!(self.values, Values::Text(_)) { value } else { convert::trimmed(value) };
        let Some(text) = value else {
            self.push_null();
            return Ok(());
        };
        match &mut self.values {
            Values::Text(texts) => {
                texts.bytes.extend_from_slice(text.as_bytes());
                texts.end_value();
                Ok(())
            }
            Values::Int(values) => convert::to_int(text).map(|value| values.push(value)),
            Values::Time(values, rule) => rule.parse(text).map(|value| values.push(value)),
            Values::Float(values) => convert::to_float(text).map(|value| values.push(value)),
            Values::Bool(values) => convert::to_bool(text).map(|value| values.push(value)),
            Values::Decimal { units, precision, scale } => {
                convert::to_decimal(text, *precision, *scale).map(|value| units.push(value))
            }
        }
        .inspect_err(|_| self.push_null())
    }

    pub fn push_null(&mut self) {
        self.nulls.push(self.len());
        match &mut self.values {
            Values::Text(texts) => texts.end_value(),
            Values::Int(values) | Values::Time(values, _) => values.push(0),
            Values::Float(values) => values.push(0.0),
            Values::Bool(values) => values.push(false),
            Values::Decimal { units, .. } => units.push(0),
        }
    }

    pub fn truncate(&mut self, rows: usize) {
        while self.nulls.pop_if(|row| *row >= rows).is_some() {}
        match &mut self.values {
            Values::Text(texts) => {
                texts.offsets.truncate(rows + 1);
                texts.abandon_value();
            }
            Values::Int(values) | Values::Time(values, _) => values.truncate(rows),
            Values::Float(values) => values.truncate(rows),
            Values::Bool(values) => values.truncate(rows),
            Values::Decimal { units, .. } => units.truncate(rows),
        }
    }

    /// `data_type` is the column's own, which carries the zone or the precision.
    pub fn finish(self, data_type: &DataType) -> Result<ArrayRef> {
        let nulls = (!self.nulls.is_empty()).then(|| {
            let mut valid = BooleanBufferBuilder::new(self.len());
            valid.append_n(self.len(), true);
            self.nulls.iter().for_each(|row| valid.set_bit(*row, false));
            NullBuffer::new(valid.finish())
        });
        Ok(match self.values {
            Values::Text(texts) => Arc::new(texts.finish(nulls)?),
            Values::Int(values) => Arc::new(Int64Array::new(fitted(values).into(), nulls)),
            Values::Time(values, _) => {
                Arc::new(TimestampMicrosecondArray::new(fitted(values).into(), nulls).with_data_type(data_type.clone()))
            }
            Values::Float(values) => Arc::new(Float64Array::new(fitted(values).into(), nulls)),
            Values::Bool(values) => Arc::new(BooleanArray::new(values.into(), nulls)),
            Values::Decimal { units, .. } => {
                Arc::new(Decimal128Array::new(fitted(units).into(), nulls).with_data_type(data_type.clone()))
            }
        })
    }
}

/// Arrow keeps a vector's spare room for as long as the batch lives.
fn fitted<T>(mut values: Vec<T>) -> Vec<T> {
    if values.capacity() > values.len() + values.len() / 8 {
        values.shrink_to_fit();
    }
    values
}
