//! Writes an answer as it is computed, in a bounded amount of memory.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::util::pretty::pretty_format_batches_with_schema;
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, ZstdLevel};
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;

use super::Answer;
use super::cells::{Cells, Style};
use crate::error::{Error, Result};

/// Text goes to the sink in pieces of this size, so a small answer that fails has written nothing.
const CHUNK_BYTES: usize = 64 << 10;
const ROW_GROUP_BYTES: usize = 32 << 20;
/// A table is aligned, and its header repeated, in pages of this many rows.
const PAGE_ROWS: usize = 1000;
/// A table cuts longer values short.
const CELL_CHARS: usize = 500;

/// A form of query results: a table for a terminal, CSV with a header, one JSON object, or Parquet under zstd.
#[expect(missing_docs, reason = "clap would print them in the help of every command")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Output {
    Table,
    Csv,
    Json,
    Parquet,
}

type Sink<'a> = &'a mut (dyn Write + Send);

/// After an error, the sink may hold the beginning of the answer.
pub fn write_answer(answer: Answer, output: Output, sink: &mut (dyn Write + Send)) -> Result<()> {
    match output {
        Output::Table => write_table(answer, sink),
        Output::Csv => write_csv(answer.schema(), answer, |_, _| {}, sink),
        Output::Json => write_json(answer, sink),
        Output::Parquet => write_parquet(answer.schema(), answer, sink),
    }?;
    sink.flush().map_err(unwritable)
}

pub(super) fn unwritable(cause: impl std::fmt::Display) -> Error {
    Error::Unavailable(format!("the answer could not be written: {cause}"))
}

/// Calls `write_row` for each row, to append to `out`. Returns what has yet to go to the sink.
fn write_rows(
    answer: impl Iterator<Item = Result<RecordBatch>>,
    sink: Sink,
    mut out: Vec<u8>,
    mut write_row: impl FnMut(&mut [Cells], usize, &mut Vec<u8>) -> Result<()>,
) -> Result<Vec<u8>> {
    for batch in answer {
        let batch = batch?;
        let mut columns = batch.columns().iter().map(Cells::new).collect::<Result<Vec<_>>>()?;
        for row in 0..batch.num_rows() {
            write_row(&mut columns, row, &mut out)?;
            if out.len() >= CHUNK_BYTES {
                sink.write_all(&out).map_err(unwritable)?;
                out.clear();
            }
        }
    }
    Ok(out)
}

/// `amend` may change the text that its buffer has from a place on, before that is quoted.
pub(super) fn write_csv(
    schema: SchemaRef,
    answer: impl Iterator<Item = Result<RecordBatch>>,
    amend: impl Fn(&mut Vec<u8>, usize),
    sink: Sink,
) -> Result<()> {
    let mut header = Vec::new();
    for (index, field) in schema.fields().iter().enumerate() {
        header.extend((index > 0).then_some(b','));
        let start = header.len();
        header.extend_from_slice(field.name().as_bytes());
        amend(&mut header, start);
        quote_csv(&mut header, start);
    }
    header.push(b'\n');
    let rest = write_rows(answer, sink, header, |columns, row, out| {
        for (index, column) in columns.iter_mut().enumerate() {
            if index > 0 {
                out.push(b',');
            }
            let start = out.len();
            if column.write(row, out) && column.style == Style::Text {
                amend(out, start);
                quote_csv(out, start);
            }
        }
        out.push(b'\n');
        Ok(())
    })?;
    sink.write_all(&rest).map_err(unwritable)
}

/// Quotes the text that `out` has from `start` on, if it needs it.
fn quote_csv(out: &mut Vec<u8>, start: usize) {
    if out.len() == start || out[start..].iter().any(|byte| matches!(byte, b',' | b'"' | b'\n' | b'\r')) {
        let text = out.split_off(start);
        out.push(b'"');
        for byte in text {
            out.extend((byte == b'"').then_some(b'"'));
            out.push(byte);
        }
        out.push(b'"');
    }
}

fn write_json(mut answer: Answer, sink: Sink) -> Result<()> {
    let end = [b"]", &*std::mem::take(&mut answer.json_members), b"}\n"].concat();
    let names: serde_json::Value = answer.schema().fields().iter().map(|field| field.name().as_str()).collect();
    let head = format!(r#"{{"epoch":{},"columns":{names},"rows":["#, answer.epoch());
    let (mut is_first, mut cell) = (true, Vec::new());
    let mut rest = write_rows(answer, sink, head.into_bytes(), |columns, row, out| {
        out.extend_from_slice(if std::mem::take(&mut is_first) { b"[" } else { b",[" });
        for (index, column) in columns.iter_mut().enumerate() {
            if index > 0 {
                out.push(b',');
            }
            write_json_value(column, row, &mut cell, out)?;
        }
        out.push(b']');
        Ok(())
    })?;
    rest.extend(end);
    sink.write_all(&rest).map_err(unwritable)
}

/// `cell` is a buffer to reuse.
fn write_json_value(column: &mut Cells, row: usize, cell: &mut Vec<u8>, out: &mut Vec<u8>) -> Result<()> {
    cell.clear();
    match (column.write(row, cell), column.style) {
        (false, _) => out.extend_from_slice(b"null"),
        (_, Style::Bare) => out.extend_from_slice(cell),
        (_, Style::Float) if cell.last().is_some_and(u8::is_ascii_digit) => out.extend_from_slice(cell),
        _ => serde_json::to_writer(out, &String::from_utf8_lossy(cell)).map_err(unwritable)?,
    }
    Ok(())
}

/// Writes a batch's rows as JSON objects, with the values that an answer would have.
pub struct JsonObjects<'a> {
    /// Each column, after the text that goes before its values.
    columns: Vec<(String, Cells<'a>)>,
    rows: usize,
    cell: Vec<u8>,
}

impl<'a> JsonObjects<'a> {
    pub fn new(batch: &'a RecordBatch) -> Result<Self> {
        let mut columns = Vec::new();
        for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            let (comma, name) = (if columns.is_empty() { "" } else { "," }, field.name().as_str());
            columns.push((format!("{comma}{}:", serde_json::Value::from(name)), Cells::new(column)?));
        }
        Ok(Self { columns, rows: batch.num_rows(), cell: Vec::new() })
    }

    pub fn write(&mut self, row: usize, out: &mut Vec<u8>) -> Result<()> {
        out.push(b'{');
        for (name, column) in &mut self.columns {
            out.extend_from_slice(name.as_bytes());
            write_json_value(column, row, &mut self.cell, out)?;
        }
        out.push(b'}');
        Ok(())
    }

    /// Every row, each followed by `end`.
    pub fn write_all(mut self, end: u8, out: &mut Vec<u8>) -> Result<()> {
        (0..self.rows).try_for_each(|row| self.write(row, out).map(|()| out.push(end)))
    }
}

fn write_table(answer: Answer, sink: Sink) -> Result<()> {
    let (epoch, schema) = (answer.epoch(), answer.schema());
    // The lines of an explained plan stay lines.
    let is_plan = schema.fields().iter().map(|field| field.name()).eq(["plan_type", "plan"]);
    let mut page = vec![Vec::new(); schema.fields().len()];
    let mut rows = 0;
    let mut rest = write_rows(answer, sink, Vec::new(), |columns, row, out| {
        for (column, texts) in columns.iter_mut().zip(&mut page) {
            let mut cell = Vec::new();
            let text = if column.write(row, &mut cell) { String::from_utf8_lossy(&cell) } else { "NULL".into() };
            texts.push(if is_plan { text.lines().map(shown).collect::<Vec<_>>().join("\n") } else { shown(&text) });
        }
        rows += 1;
        if rows % PAGE_ROWS == 0 { write_page(&schema, &mut page, out) } else { Ok(()) }
    })?;
    if rows == 0 || rows % PAGE_ROWS != 0 {
        write_page(&schema, &mut page, &mut rest)?;
    }
    writeln!(rest, "{rows} {} at epoch {epoch}", if rows == 1 { "row" } else { "rows" }).map_err(unwritable)?;
    sink.write_all(&rest).map_err(unwritable)
}

fn shown(text: &str) -> String {
    printable(&shortened(text, CELL_CHARS))
}

/// Empties `page`, which holds the texts of each column.
fn write_page(schema: &Schema, page: &mut [Vec<String>], out: &mut Vec<u8>) -> Result<()> {
    let (mut fields, mut columns) = (Vec::new(), Vec::<ArrayRef>::new());
    for (field, texts) in schema.fields().iter().zip(page) {
        let name = shown(field.name());
        let widest = texts.iter().map(String::len).fold(name.chars().count(), usize::max);
        let width = if field.data_type().is_numeric() { widest } else { 0 };
        columns.push(Arc::new(StringArray::from_iter_values(texts.drain(..).map(|text| format!("{text:>width$}")))));
        fields.push(Field::new(name, DataType::Utf8, false));
    }
    let schema = Arc::new(Schema::new(fields));
    let batch =
        if columns.is_empty() { RecordBatch::new_empty(schema) } else { RecordBatch::try_new(schema, columns)? };
    writeln!(out, "{}", pretty_format_batches_with_schema(batch.schema(), &[batch])?).map_err(unwritable)
}

/// Text that cannot move a terminal's cursor or change its direction.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        let is_control = c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if is_control { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown
}

/// With `…` for what it has beyond so many characters.
pub fn shortened(text: &str, characters: usize) -> String {
    text.char_indices().nth(characters).map_or_else(|| text.to_owned(), |(end, _)| format!("{}…", &text[..end]))
}

pub(super) fn write_parquet(
    schema: SchemaRef,
    answer: impl Iterator<Item = Result<RecordBatch>>,
    sink: Sink,
) -> Result<()> {
    let failed = |error: ParquetError| match error {
        ParquetError::External(cause) => unwritable(cause),
        other => Error::Query(format!("the answer has no Parquet form: {other}")),
    };
    let properties = WriterProperties::builder().set_compression(Compression::ZSTD(ZstdLevel::default())).build();
    let mut writer = ArrowWriter::try_new(sink, schema, Some(properties)).map_err(failed)?;
    for batch in answer {
        writer.write(&batch?).map_err(failed)?;
        if writer.memory_size() >= ROW_GROUP_BYTES {
            writer.flush().map_err(failed)?;
        }
    }
    writer.close().map(drop).map_err(failed)
}
