//! Results on stdout; notes and progress on stderr.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use serde_json::Value;

pub(super) use crate::query::{Output as Format, printable, shortened};
use crate::{Error, Result};

/// A few rows of text that a command makes itself.
pub(super) struct Table {
    header: Vec<String>,
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(header: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { header: header.into_iter().map(Into::into).collect(), rows: Vec::new() }
    }

    /// One row, with a column for each key.
    pub fn of_object(object: &Value) -> Self {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let (header, row) = object.as_object().into_iter().flatten().map(|(k, v)| (k.clone(), text(v))).unzip();
        Self { header, rows: vec![row] }
    }

    pub fn push(&mut self, row: impl IntoIterator<Item = String>) {
        let mut row: Vec<String> = row.into_iter().collect();
        row.resize(self.header.len(), String::new());
        self.rows.push(row);
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// In aligned columns, those of figures to the right.
    pub fn aligned(&self, indent: &str) -> String {
        let mut lines = vec![indent.to_owned(); self.rows.len() + 1];
        for (column, name) in self.header.iter().enumerate() {
            let cells = self.rows.iter().map(|row| &row[column]);
            let is_figure = |cell: &String| cell.is_empty() || cell.replace(',', "").parse::<f64>().is_ok();
            let to_the_right = column > 0 && cells.clone().all(|cell| is_figure(cell) || cell == "null");
            let cells: Vec<String> = [name].into_iter().chain(cells).map(|cell| printable(cell)).collect();
            let width = cells.iter().map(|cell| cell.chars().count()).max().unwrap_or(0);
            for (line, cell) in lines.iter_mut().zip(cells) {
                *line += &if to_the_right { format!("{cell:>width$}  ") } else { format!("{cell:<width$}  ") };
            }
        }
        lines.iter().flat_map(|line| [line.trim_end(), "\n"]).collect()
    }

    fn csv(&self) -> Result<Vec<u8>> {
        let column = |at: usize| Arc::new(StringArray::from_iter_values(self.rows.iter().map(|row| &row[at])));
        let columns = self.header.iter().enumerate().map(|(at, name)| (name, column(at) as ArrayRef));
        let mut writer = arrow::csv::Writer::new(Vec::new());
        writer.write(&RecordBatch::try_from_iter(columns)?)?;
        Ok(writer.into_inner())
    }
}

pub(super) fn print_result(format: Format, json: &impl Serialize, table: &Table) -> Result<()> {
    match format {
        Format::Json => print(serde_json::to_string(json).map_err(|error| Error::Internal(error.to_string()))? + "\n"),
        Format::Csv => print(table.csv()?),
        Format::Table | Format::Parquet => print(table.aligned("")),
    }
}

pub(super) fn print(text: impl AsRef<[u8]>) -> Result<()> {
    print_while_read(text.as_ref()).map(drop)
}

/// Tells whether anyone still reads. A reader that has had enough, as `head` has, is no failure.
pub(super) fn print_while_read(text: &[u8]) -> Result<bool> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text).and_then(|()| stdout.flush()) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(Error::Input(format!("cannot write to standard output: {error}"))),
    }
}

pub(super) fn note(text: &str) {
    let lines: Vec<String> = text.lines().map(printable).collect();
    // There is nowhere left to report a failure to write here.
    writeln!(io::stderr(), "{}", lines.join("\n")).ok();
}

/// The beginning of a query, on one line.
pub(super) fn glimpse(query: &str) -> String {
    shortened(&query.split_whitespace().collect::<Vec<_>>().join(" "), 60)
}

/// A decimal figure with commas between its thousands.
pub(super) fn grouped(figure: impl ToString) -> String {
    let mut text = figure.to_string();
    let start = usize::from(text.starts_with(['-', '+']));
    let end = start + text[start..].bytes().take_while(u8::is_ascii_digit).count();
    for at in (start + 1..end.saturating_sub(2)).rev().step_by(3) {
        text.insert(at, ',');
    }
    text
}

/// "1 row", "2,000 rows".
pub(super) fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
}

/// Shows the bytes of `total`, or else only its message. Nothing shows unless stderr is a terminal.
pub(super) fn progress(total: Option<u64>) -> ProgressBar {
    let (bar, template) = match total {
        Some(total) => (ProgressBar::new(total), "{bar:30} {bytes}/{total_bytes} {bytes_per_sec} {eta} {wide_msg}"),
        None => (ProgressBar::no_length(), "{spinner} {elapsed} {wide_msg}"),
    };
    bar.set_style(ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()));
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(100));
    }
    bar.with_finish(ProgressFinish::AndClear)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thousands_are_grouped() {
        let figures = [("", ""), ("999", "999"), ("-1000", "-1,000"), ("+123456.78901", "+123,456.78901")];
        for (figure, expected) in figures {
            assert_eq!(grouped(figure), expected);
        }
    }

    #[test]
    fn a_table_aligns_figures_and_shows_control_characters() {
        let mut table = Table::new(["name", "n"]);
        table.push(["a\x1b[2J".into(), "1,000".into()]);
        table.push(["b".into(), "-2".into()]);
        assert_eq!(table.aligned(""), "name            n\na\\u{1b}[2J  1,000\nb              -2\n");
        assert_eq!(table.csv().unwrap(), b"name,n\na\x1b[2J,\"1,000\"\nb,-2\n");
    }
}
