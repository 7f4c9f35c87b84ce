//! Arrow values as JSON.

use std::io::Write;
use std::sync::{Arc, LazyLock};

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewArray, RecordBatch, StringArray, StringBuilder, StringViewArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef};
use arrow::error::ArrowError;
use arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};
use arrow::util::display::{ArrayFormatter, FormatOptions};

use crate::decode::rows::{close_object, write_member, write_string};

type Result<T> = std::result::Result<T, ArrowError>;

static OPTIONS: LazyLock<EncoderOptions> =
    LazyLock::new(|| EncoderOptions::default().with_explicit_nulls(true).with_encoder_factory(Arc::new(Overrides)));

/// Some columns of a batch, as the members of an object for each row.
pub struct Members<'a>(Vec<(&'a str, NullableEncoder<'a>)>);

impl<'a> Members<'a> {
    pub fn new(batch: &'a RecordBatch, columns: impl Iterator<Item = (usize, &'a str)>) -> Result<Self> {
        let fields = batch.schema_ref().fields();
        let member = |(at, name)| Ok((name, make_encoder(&fields[at], batch.column(at), &OPTIONS)?));
        columns.map(member).collect::<Result<_>>().map(Self)
    }

    pub fn write(&mut self, row: usize, with_nulls: bool, out: &mut Vec<u8>) {
        for (name, encoder) in self.0.iter_mut().filter(|(_, encoder)| with_nulls || !encoder.is_null(row)) {
            write_member(out, name, |out| write_value(encoder, row, out));
        }
    }
}

/// Some rows of a batch, as JSON Lines.
pub fn lines(batch: &RecordBatch, names: &[&str], rows: impl ExactSizeIterator<Item = usize>) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    if rows.len() > 0 {
        let mut members = Members::new(batch, names.iter().copied().enumerate())?;
        for row in rows {
            out.push(b'{');
            members.write(row, true, &mut out);
            close_object(&mut out);
            out.push(b'\n');
        }
    }
    Ok(out)
}

/// Each value of an array, as JSON text.
pub fn values(array: &ArrayRef) -> Result<StringArray> {
    let field = Arc::new(Field::new("", array.data_type().clone(), true));
    let mut encoder = make_encoder(&field, array, &OPTIONS)?;
    let (mut texts, mut json) = (StringBuilder::new(), Vec::new());
    for row in 0..array.len() {
        json.clear();
        write_value(&mut encoder, row, &mut json);
        texts.append_option((!encoder.is_null(row)).then(|| String::from_utf8_lossy(&json)));
    }
    Ok(texts.finish())
}

fn write_value(encoder: &mut NullableEncoder<'_>, row: usize, out: &mut Vec<u8>) {
    if encoder.is_null(row) { out.extend_from_slice(b"null") } else { encoder.encode(row, out) }
}

/// Arrow writes all bytes in hexadecimal, a time beyond the calendar as broken JSON, NaN as null, and only maps with
/// text keys.
#[derive(Debug)]
struct Overrides;

impl EncoderFactory for Overrides {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>> {
        let encoder: Box<dyn Encoder + 'a> = match array.data_type() {
            DataType::Binary | DataType::LargeBinary | DataType::BinaryView => {
                Box::new(Bytes(cast(array, &DataType::BinaryView)?.as_binary_view().clone()))
            }
            DataType::Timestamp(..) => {
                Box::new(Times(ArrayFormatter::try_new(array, &FormatOptions::new().with_display_error(false))?))
            }
            DataType::Float32 | DataType::Float64 => {
                Box::new(Floats(ArrayFormatter::try_new(array, &FormatOptions::new())?))
            }
            DataType::Map(..) => {
                let map = array.as_map();
                let keys = cast(map.keys(), &DataType::Utf8View)?.as_string_view().clone();
                Box::new(Map { offsets: map.offsets(), keys, values: make_encoder(field, map.values(), options)? })
            }
            _ => return Ok(None),
        };
        Ok(Some(NullableEncoder::new(encoder, array.nulls().cloned())))
    }
}

struct Bytes(BinaryViewArray);

impl Encoder for Bytes {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        match std::str::from_utf8(self.0.value(row)) {
            Ok(text) => write_string(out, text),
            Err(_) => write_string(out, &hex::encode(self.0.value(row))),
        }
    }
}

struct Times<'a>(ArrayFormatter<'a>);

impl Encoder for Times<'_> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        write_string(out, self.0.value(row).try_to_string().as_deref().unwrap_or("a time out of range"));
    }
}

struct Floats<'a>(ArrayFormatter<'a>);

impl Encoder for Floats<'_> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        let start = out.len();
        // Writing to memory does not fail.
        _ = write!(out, "{}", self.0.value(row));
        if !out.last().is_some_and(u8::is_ascii_digit) {
            out.insert(start, b'"');
            out.push(b'"');
        }
    }
}

struct Map<'a> {
    offsets: &'a OffsetBuffer<i32>,
    keys: StringViewArray,
    values: NullableEncoder<'a>,
}

impl Encoder for Map<'_> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        out.push(b'{');
        for entry in self.offsets[row] as usize..self.offsets[row + 1] as usize {
            write_member(out, self.keys.value(entry), |out| write_value(&mut self.values, entry, out));
        }
        close_object(out);
    }
}
