//! Arrow batches, from Parquet or elsewhere.
//!
//! A column that already has its type passes through. Any other goes by way of text, and so by the same rules as
//! JSON and CSV. A batch that is read through nested paths is written as JSON and decoded as that.

pub mod encode;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray, TimestampMicrosecondArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Int64Type, TimeUnit};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use chrono::DateTime;

use super::convert::{self, Value};
use super::finish::{Converted, Failure, finish};
use super::framing::Framing;
use super::layout::{Layout, Matched, path_of};
use super::rows::{Text, Undeclared};
use super::time::local_to_micros;
use super::{Decoded, json};
use crate::error::Result;
use crate::pipeline::ColumnType;

/// `first_row` is the number of the batch's first row in its input.
pub fn decode(layout: &Layout, batch: &RecordBatch, first_row: u64) -> Result<Decoded> {
    let len = batch.num_rows();
    let names: Vec<&str> = batch.schema_ref().fields().iter().map(|field| field.name().as_str()).collect();
    let matched = layout.match_names(&names)?;
    if let Some(renamed) = names_if_nested(layout, batch, &names, &matched)? {
        let lines = encode::lines(batch, &renamed, 0..len).map_err(|error| layout.unreadable(error))?;
        return json::decode(layout, Text { bytes: &lines, first_line: first_row, records: len }, Framing::Lines);
    }

    let mut present = layout.present_at_first();
    let mut failures = Vec::new();
    let mut columns = vec![None; present.len()];
    for &column in &layout.inputs {
        let mut converter = Converter { layout, column, failures: &mut failures };
        if let Some(field) = matched.sources[column] {
            present[column] = true;
            columns[column] = Some(converter.convert(batch.column(field))?);
        } else if let Some(value) = layout.fallback(column) {
            columns[column] = Some(converter.by_rules(std::iter::repeat_n(Some(value), len))?);
        }
    }
    let (objects, undeclared) = undeclared_fields(layout, batch, &names, &matched.undeclared)?.finish(len);
    columns.push(objects);

    finish(layout, Converted { len, columns, failures, present, undeclared }, |failures| {
        let rows = failures.iter().map(|(row, _)| *row);
        let lines = encode::lines(batch, &names, rows).map_err(|error| layout.unreadable(error))?;
        let described = failures.into_iter().zip(lines.split(|byte| *byte == b'\n'));
        Ok(described.map(|((row, reason), line)| layout.rejected(first_row + row as u64, reason, line)).collect())
    })
}

/// The names that JSON would have for the batch's columns, if the stream reads into any of them.
fn names_if_nested<'a>(
    layout: &'a Layout,
    batch: &RecordBatch,
    names: &[&'a str],
    matched: &Matched,
) -> Result<Option<Vec<&'a str>>> {
    let stream = layout.stream();
    let (mut renamed, mut nested) = (names.to_vec(), false);
    let paths = layout.inputs.iter().map(|column| (path_of(&stream.columns[*column]), matched.sources[*column]));
    for (path, source) in paths.chain(stream.unnest.as_deref().map(|path| (path, None))) {
        let root = path.split('.').next().unwrap_or(path);
        if let Some(field) = layout.find_name(names, root)?.filter(|field| batch.column(*field).data_type().is_nested())
        {
            renamed[field] = root;
            nested |= source != Some(field);
        } else if let Some(field) = source {
            renamed[field] = path;
        }
    }
    Ok(nested.then_some(renamed))
}

fn undeclared_fields(layout: &Layout, batch: &RecordBatch, names: &[&str], fields: &[usize]) -> Result<Undeclared> {
    let mut undeclared = Undeclared::new(layout, names, batch.num_rows());
    fields.iter().for_each(|field| undeclared.note_name(names[*field]));
    if layout.stream().keep_undeclared {
        let fields = fields.iter().map(|field| (*field, names[*field]));
        let mut members = encode::Members::new(batch, fields).map_err(|error| layout.unreadable(error))?;
        for row in 0..batch.num_rows() {
            members.write(row, false, &mut undeclared.members);
            undeclared.end_row(row);
        }
    }
    Ok(undeclared)
}

/// Brings arrays to the type of one column.
struct Converter<'a> {
    layout: &'a Layout,
    column: usize,
    failures: &'a mut Vec<Failure>,
}

impl Converter<'_> {
    fn convert(&mut self, array: &ArrayRef) -> Result<ArrayRef> {
        use DataType::*;
        let layout = self.layout;
        let column = &layout.stream().columns[self.column];
        let target = layout.schema.field(self.column).data_type();
        let cast_to = |data_type: &DataType| {
            cast(array, data_type).map_err(|error| layout.unreadable(format_args!("column `{}`: {error}", column.name)))
        };
        match (array.data_type(), target) {
            (Timestamp(unit, zone), Timestamp(..)) => self.times(&cast_to(&Int64)?, *unit, zone.is_some()),
            (Date32 | Date64, Timestamp(..)) => self.convert(&cast_to(&Timestamp(TimeUnit::Millisecond, None))?),
            (Dictionary(_, values), _) => self.convert(&cast_to(values)?),
            (Decimal128(precision, scale), Decimal128(wider, same)) if precision <= wider && scale == same => {
                cast_to(target)
            }
            (source, _) if source == target => Ok(Arc::clone(array)),
            (Null, _)
            | (Utf8View, Utf8)
            | (Int8 | Int16 | Int32 | UInt8 | UInt16 | UInt32, Int64)
            | (Float16 | Float32, Float64) => cast_to(target),
            (Binary | LargeBinary | BinaryView | FixedSizeBinary(_), _) => self.bytes(&cast_to(&Binary)?),
            (Timestamp(..), _) => self.times_as_text(array),
            (source, _) if source.is_nested() => {
                let texts = encode::values(array).map_err(|error| layout.unreadable(error))?;
                self.by_rules(texts.iter())
            }
            (source, _) => {
                if source.is_floating() && column.kind == ColumnType::Int {
                    self.check_exact(&cast_to(&Float64)?, if *source == Float64 { 53 } else { 24 });
                }
                self.by_rules(cast_to(&Utf8)?.as_string::<i32>().iter())
            }
        }
    }

    fn by_rules<'v>(&mut self, values: impl ExactSizeIterator<Item = Value<'v>>) -> Result<ArrayRef> {
        let layout = self.layout;
        let mut builder = layout.builder(self.column, values.len(), usize::MAX);
        for (row, value) in values.enumerate() {
            if let Err(fault) = builder.push(value) {
                self.fail(row, value.unwrap_or_default(), &fault);
            }
        }
        layout.remember_size(self.column, &builder);
        builder.finish(layout.schema.field(self.column).data_type())
    }

    fn fail(&mut self, row: usize, value: &str, fault: &str) {
        self.failures.push((row, convert::reason(&self.layout.stream().columns[self.column].name, value, fault)));
    }

    /// Times without a zone are local. One that overflows saturates, and so fails the check of its year.
    fn times(&self, counts: &ArrayRef, unit: TimeUnit, has_zone: bool) -> Result<ArrayRef> {
        let counts = counts.as_primitive::<Int64Type>();
        let mut times: TimestampMicrosecondArray = match unit {
            TimeUnit::Second => counts.unary(|count| count.saturating_mul(1_000_000)),
            TimeUnit::Millisecond => counts.unary(|count| count.saturating_mul(1000)),
            TimeUnit::Microsecond => counts.reinterpret_cast(),
            TimeUnit::Nanosecond => counts.unary(|count| count.div_euclid(1000)),
        };
        if !has_zone {
            let zone = self.layout.pipeline.timezone;
            let local = |micros| DateTime::from_timestamp_micros(micros).map(|time| time.naive_utc());
            times = times.unary(|micros| local(micros).map_or(micros, |local| local_to_micros(local, zone)));
        }
        Ok(Arc::new(times.with_data_type(self.layout.schema.field(self.column).data_type().clone())))
    }

    /// A cast would fail them all over one that is beyond the calendar.
    fn times_as_text(&mut self, times: &ArrayRef) -> Result<ArrayRef> {
        let formatter = ArrayFormatter::try_new(times, &FormatOptions::new())?;
        let text = |row| {
            let fail = |_: &_| self.fail(row, "a time", "is out of range");
            times.is_valid(row).then(|| formatter.value(row).try_to_string().inspect_err(fail).ok())?
        };
        let texts: StringArray = (0..times.len()).map(text).collect();
        self.by_rules(texts.iter())
    }

    fn bytes(&mut self, array: &ArrayRef) -> Result<ArrayRef> {
        let binary = array.as_binary::<i32>();
        if let Ok(texts) = StringArray::try_from_binary(binary.clone()) {
            return self.convert(&(Arc::new(texts) as ArrayRef));
        }
        let text = |(row, bytes): (usize, Option<_>)| {
            let bytes = bytes?;
            let fail = |_: &_| self.fail(row, &String::from_utf8_lossy(bytes), "is not UTF-8; write it as text");
            std::str::from_utf8(bytes).inspect_err(fail).ok()
        };
        let texts: Vec<Value<'_>> = binary.iter().enumerate().map(text).collect();
        self.by_rules(texts.into_iter())
    }

    /// From 2^`bits` on, a float stands for several whole numbers.
    fn check_exact(&mut self, floats: &ArrayRef, bits: i32) {
        for (row, float) in floats.as_primitive::<Float64Type>().iter().enumerate() {
            if let Some(float) = float.filter(|float| float.abs() >= 2f64.powi(bits)) {
                self.fail(row, &float.to_string(), "is a float too large to be exact; write the column as integers");
            }
        }
    }
}
