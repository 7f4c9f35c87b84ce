//! Answers as files that people open.

use std::io::Write;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use serde::Deserialize;

use super::output::{unwritable, write_csv, write_parquet};
use crate::Result;

/// What begins a formula in Excel, Sheets or LibreOffice, in ASCII and in the wide forms of East Asian text.
const FORMULA_SIGNS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
/// Where a spreadsheet may begin a new cell within ours: many locales split at `;`, whatever the quotes.
const BREAKS: [char; 4] = [';', '\t', '\r', '\n'];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FileFormat {
    #[default]
    Csv,
    Parquet,
}

impl FileFormat {
    pub fn extension(self) -> &'static str {
        ["csv", "parquet"][self as usize]
    }

    pub fn media_type(self) -> &'static str {
        ["text/csv; charset=utf-8", "application/vnd.apache.parquet"][self as usize]
    }
}

/// As `write_answer`, but no text in a CSV file can be taken for a formula.
pub fn write_file(
    schema: SchemaRef,
    batches: impl Iterator<Item = Result<RecordBatch>>,
    format: FileFormat,
    sink: &mut (dyn Write + Send),
) -> Result<()> {
    match format {
        FileFormat::Csv => write_csv(schema, batches, defuse, sink),
        FileFormat::Parquet => write_parquet(schema, batches, sink),
    }?;
    sink.flush().map_err(unwritable)
}

/// Puts `'` wherever the text that `out` has from `start` on could begin a formula. A number stays as it is.
fn defuse(out: &mut Vec<u8>, start: usize) {
    let Ok(text) = std::str::from_utf8(&out[start..]) else { return };
    let is_number = || text.parse::<f64>().is_ok() && text.ends_with(|c: char| c.is_ascii_digit());
    if !text.contains(FORMULA_SIGNS) || is_number() {
        return;
    }
    let mut safe = String::with_capacity(text.len() + 1);
    for (number, piece) in text.split_inclusive(BREAKS).enumerate() {
        // Some spreadsheets trim a cell before they look at it.
        let opening = if number == 0 { piece.trim_start() } else { piece };
        if opening.trim_start_matches('"').starts_with(FORMULA_SIGNS) {
            safe.push('\'');
        }
        safe.push_str(piece);
    }
    out.truncate(start);
    out.extend_from_slice(safe.as_bytes());
}

#[cfg(test)]
#[test]
fn only_what_could_be_a_formula_changes() {
    let unchanged = ["a-b", "-5", "-1.5e3", "+49", "x=1", "Bot/1 (x; +http://b)", "é"].map(|text| (text, text));
    let changed = [
        ("=1+1", "'=1+1"),
        ("-1+1", "'-1+1"),
        ("@SUM(A1)", "'@SUM(A1)"),
        (" +A1", "' +A1"),
        ("＝1", "'＝1"),
        ("\t=1", "\t'=1"),
        ("a;=1;\"=2\"\r\n-inf", "a;'=1;'\"=2\"\r\n'-inf"),
    ];
    for (text, expected) in unchanged.into_iter().chain(changed) {
        let mut out = format!("=,{text}").into_bytes();
        defuse(&mut out, 2);
        assert_eq!(String::from_utf8(out).unwrap(), format!("=,{expected}"));
    }
}
