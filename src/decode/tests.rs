//! Tests through the public API, and what they share.

mod files;
pub mod mutation;
mod parquet;
mod resume;
mod text;
mod values;

use std::io::{Read, Write};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::util::display::{ArrayFormatter, FormatOptions};

use super::{Decoded, Format, Mark, Origin, Reader, Rejected};
use crate::error::Result;
use crate::pipeline::Pipeline;

/// A pipeline of one stream, whose time is `ts`.
pub fn pipeline(columns: &str, settings: &str) -> Arc<Pipeline> {
    let text = format!(
        "timezone = 'America/Los_Angeles'\n[stream.events]\ntime = 'ts'\n{settings}\ncolumns = {{ {columns} }}\n"
    );
    Arc::new(Pipeline::parse(&text, "test.toml").unwrap())
}

fn simple() -> Arc<Pipeline> {
    pipeline("ts = 'timestamp', n = 'int', s = 'text'", "")
}

/// All that came of an input. A row is its values after the time, joined by `|`, with `~` for null.
#[derive(Debug, Default, PartialEq)]
pub struct Outcome {
    pub times: Vec<String>,
    pub rows: Vec<String>,
    pub filtered: Vec<String>,
    pub rejected: Vec<Rejected>,
    pub present: Vec<bool>,
    pub undeclared: Vec<String>,
    pub marks: Vec<Mark>,
    pub skipped: u64,
}

impl Outcome {
    pub fn add(mut self, decoded: Decoded) -> Self {
        self.times.extend(shown(&decoded.rows, 0..1));
        self.rows.extend(shown(&decoded.rows, 1..decoded.rows.num_columns()));
        self.filtered.extend(shown(&decoded.filtered, 1..decoded.rows.num_columns()));
        self.rejected.extend(decoded.rejected);
        self.present.resize(decoded.present.len(), false);
        self.present.iter_mut().zip(decoded.present).for_each(|(any, here)| *any |= here);
        self.undeclared.extend(decoded.undeclared);
        self
    }

    fn rejected_at(&self) -> Vec<&str> {
        self.rejected.iter().map(|rejected| rejected.origin.as_str()).collect()
    }
}

fn shown(batch: &RecordBatch, columns: std::ops::Range<usize>) -> Vec<String> {
    let options = FormatOptions::new().with_null("~");
    let formatters: Vec<_> = columns.map(|at| ArrayFormatter::try_new(batch.column(at), &options).unwrap()).collect();
    let row = |row| formatters.iter().map(|column| column.value(row).to_string()).collect::<Vec<_>>().join("|");
    (0..batch.num_rows()).map(row).collect()
}

fn origin(format: Option<Format>) -> Origin {
    Origin { name: "f".into(), format, partition: Vec::new() }
}

fn open<R: Read>(pipeline: &Arc<Pipeline>, origin: Origin, input: R) -> Result<Reader<R>> {
    Reader::open(pipeline, 0, origin, input, &std::env::temp_dir())
}

fn drain(mut reader: Reader<impl Read>, known: &[Mark]) -> Result<Outcome> {
    let mut outcome = Outcome { skipped: reader.skip_known(known)?, ..Outcome::default() };
    while let Some(block) = reader.next_block()? {
        outcome.marks.push(block.mark());
        outcome = outcome.add(block.decode()?);
    }
    Ok(outcome)
}

fn resume(pipeline: &Arc<Pipeline>, input: impl AsRef<[u8]>, known: &[Mark]) -> Result<Outcome> {
    drain(open(pipeline, origin(None), input.as_ref())?, known)
}

fn read(pipeline: &Arc<Pipeline>, input: impl AsRef<[u8]>) -> Outcome {
    resume(pipeline, input, &[]).unwrap()
}

fn error(input: impl AsRef<[u8]>) -> String {
    let error = resume(&simple(), input, &[]).unwrap_err();
    assert_eq!(error.code(), "bad_input");
    error.to_string()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// Replaces `T` by a time.
fn timed(text: &str) -> String {
    text.replace('T', "1772956800000")
}
