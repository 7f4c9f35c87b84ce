//! CSV and TSV.
//!
//! Cells are split here because CSV libraries read on through a stray quote, which costs the rows after it.

use std::borrow::Cow;
use std::ops::Range;

use memchr::{memchr, memchr_iter};

use super::Decoded;
use super::framing::{self, Framing, Record};
use super::layout::{Layout, Matched, path_of};
use super::rows::{NOT_UTF8, Rows, Text, write_member, write_string};
use crate::error::Result;

const MAX_CELLS: usize = 16_384;
/// Each row keeps the names of its undeclared cells. This is the most that they may take in one block.
const MAX_NAME_BYTES: usize = 512 << 20;
const STRAY_QUOTE: &str = "a quote is stray or not closed; put the whole cell in quotes and double those inside it";

#[derive(Clone, Copy, Debug)]
pub struct Dialect {
    pub delimiter: u8,
    /// The cells in a record; `None` while the header is read.
    pub width: Option<usize>,
    /// A space follows each delimiter of the header, so such a space is no part of a cell.
    spaced: bool,
}

#[derive(Clone, Debug)]
pub struct Cell {
    /// Without the quotes around it.
    span: Range<usize>,
    quoted: bool,
}

enum Quoted {
    Whole(Record),
    Broken,
    NeedsMore,
}

impl Dialect {
    /// For a header or a first record, before anything else is known.
    pub fn first(delimiter: u8) -> Self {
        Self { delimiter, width: None, spaced: false }
    }

    /// Where the cell after the delimiter at `at` starts.
    fn after_delimiter(self, text: &[u8], at: usize) -> usize {
        at + 1 + usize::from(self.spaced && text.get(at + 1) == Some(&b' '))
    }

    /// The delimiter that is most frequent outside the quotes of a first line.
    pub fn guess_delimiter(line: &[u8]) -> u8 {
        let unquoted = || line.split(|byte| *byte == b'"').step_by(2).flatten();
        let count = |delimiter: &u8| unquoted().filter(|byte| *byte == delimiter).count();
        b"|;\t,".iter().copied().max_by_key(count).unwrap_or(b',')
    }

    /// Splits the record at `from`, and says whether its quotes are sound. See `Framing::record` for `ended`.
    ///
    /// A record passes the end of its first line only when its quotes are sound and it has the right number of cells.
    pub fn split(self, text: &[u8], from: usize, ended: bool, cells: &mut Vec<Cell>) -> Option<(Record, bool)> {
        let line = framing::line(text, from, ended)?;
        let has_quotes = memchr(b'"', &text[line.span.clone()]).is_some();
        if has_quotes {
            match self.split_quoted(text, &line, ended, cells) {
                Quoted::Whole(record) if self.is_one_record(text, &line, &record, cells) => {
                    return Some((record, true));
                }
                Quoted::NeedsMore => return None,
                _ => {}
            }
        }
        cells.clear();
        let mut start = from;
        for at in memchr_iter(self.delimiter, &text[line.span.clone()]).take(MAX_CELLS) {
            cells.push(Cell { span: start..from + at, quoted: false });
            start = self.after_delimiter(text, from + at);
        }
        cells.push(Cell { span: start..line.span.end, quoted: false });
        Some((line, !has_quotes || self.has_bare_quotes()))
    }

    /// Much TSV is written with no quoting at all, so there a quote that makes no sense is a plain character.
    fn has_bare_quotes(self) -> bool {
        self.delimiter == b'\t'
    }

    fn is_one_record(self, text: &[u8], line: &Record, record: &Record, cells: &[Cell]) -> bool {
        if self.width.is_some_and(|width| width != cells.len()) {
            return record.next == line.next && !self.has_bare_quotes();
        }
        if record.next == line.next || !self.has_bare_quotes() {
            return true;
        }
        let mut lines = text[record.span.clone()].split(|byte| *byte == b'\n');
        let is_full = |line: &[u8]| memchr_iter(self.delimiter, line).count() + 1 == cells.len();
        !(lines.next().is_some_and(is_full) && lines.next_back().is_some_and(is_full))
    }

    fn split_quoted(self, text: &[u8], first: &Record, ended: bool, cells: &mut Vec<Cell>) -> Quoted {
        cells.clear();
        let (mut at, mut line) = (first.span.start, first.clone());
        loop {
            if text.get(at) == Some(&b'"') {
                let Some(close) = closing_quote(text, at) else {
                    return if ended { Quoted::Broken } else { Quoted::NeedsMore };
                };
                cells.push(Cell { span: at + 1..close, quoted: true });
                at = close + 1;
                if at > line.span.end {
                    let Some(later) = framing::line(text, at, ended) else { return Quoted::NeedsMore };
                    line = later;
                }
            } else {
                let rest = &text[at..line.span.end];
                let stop = if self.has_bare_quotes() { self.delimiter } else { b'"' };
                let end = at + memchr::memchr2(self.delimiter, stop, rest).unwrap_or(rest.len());
                cells.push(Cell { span: at..end, quoted: false });
                at = end;
            }
            if at == line.span.end {
                return Quoted::Whole(Record { span: first.span.start..at, next: line.next });
            }
            let most = self.width.filter(|_| line.next > first.next).unwrap_or(MAX_CELLS);
            if text[at] != self.delimiter || cells.len() >= most {
                return Quoted::Broken;
            }
            at = self.after_delimiter(text, at);
        }
    }
}

fn closing_quote(text: &[u8], open: usize) -> Option<usize> {
    let mut at = open + 1;
    loop {
        at += memchr(b'"', &text[at..])?;
        if text.get(at + 1) != Some(&b'"') {
            return Some(at);
        }
        at += 2;
    }
}

impl Cell {
    /// `record` starts at `start` of the text that was split.
    #[inline]
    fn text<'a>(&self, record: &'a str, start: usize) -> Cow<'a, str> {
        let text = record.get(self.span.start - start..self.span.end - start).unwrap_or_default();
        if self.quoted && text.contains('"') { text.replace("\"\"", "\"").into() } else { text.into() }
    }
}

/// The cells of a file and the columns that they feed.
pub struct Table {
    pub dialect: Dialect,
    pub names: Vec<String>,
    matched: Matched,
}

impl Table {
    /// `first` is the header or, where the stream says that there is none, the first record.
    pub fn new(layout: &Layout, delimiter: u8, first: &[u8]) -> Result<Self> {
        let mut cells = Vec::new();
        let has_header = layout.stream().csv.header;
        let follows_space = memchr_iter(delimiter, first).map(|at| first.get(at + 1) == Some(&b' ')).min();
        let spaced = has_header && delimiter != b' ' && follows_space == Some(true);
        let dialect = Dialect { spaced, ..Dialect::first(delimiter) };
        let split = dialect.split(first, 0, true, &mut cells);
        let names = if has_header {
            header_names(layout, first, &cells, split.is_some_and(|(_, sound)| sound))?
        } else {
            // Hive leaves out of its files the columns that their folders give.
            let in_file = layout.inputs.iter().filter(|column| !layout.has_folder(**column)).count();
            let columns = layout.inputs.iter().filter(|column| cells.len() != in_file || !layout.has_folder(**column));
            columns.map(|column| path_of(&layout.stream().columns[*column]).to_owned()).collect()
        };
        let matched = layout.match_names(&names.iter().map(String::as_str).collect::<Vec<_>>())?;
        if matched.sources.iter().all(Option::is_none) && layout.inputs.iter().any(|at| !layout.has_folder(*at)) {
            let line = String::from_utf8_lossy(&first[..first.len().min(80)]);
            return Err(layout.unreadable(format_args!(
                "its first line, {line:?}, names no column of `{}`; remove any lines above the header, \
                 or set `csv.header` or `csv.delimiter`",
                layout.stream().name
            )));
        }
        Ok(Self { dialect: Dialect { width: Some(names.len()), ..dialect }, names, matched })
    }

    pub fn decode(&self, layout: &Layout, text: Text<'_>) -> Result<Decoded> {
        let name_bytes: usize = self.matched.undeclared.iter().map(|cell| self.names[*cell].len()).sum();
        let most_rows = text.records.min(text.bytes.len() / self.names.len().max(1));
        if layout.stream().keep_undeclared && name_bytes * most_rows > MAX_NAME_BYTES {
            return Err(layout.unreadable(
                "the names of its undeclared columns are too long to keep with every row; shorten them, or set \
                 `keep_undeclared = false`",
            ));
        }
        let mut rows = Rows::new(layout, text, &self.names.iter().map(String::as_str).collect::<Vec<_>>());
        rows.present.iter_mut().zip(&self.matched.sources).for_each(|(present, source)| *present |= source.is_some());
        self.matched.undeclared.iter().for_each(|cell| rows.undeclared.note_name(&self.names[*cell]));

        let valid = simdutf8::basic::from_utf8(text.bytes).ok();
        let (mut at, mut cells) = (0, Vec::new());
        while let Some((record, sound)) =
            self.dialect.split(text.bytes, at, true, &mut cells).filter(|(r, _)| r.next > at)
        {
            at = record.next;
            // Spreadsheets save an empty row as its delimiters.
            if cells.iter().all(|cell| !cell.quoted && text.bytes[cell.span.clone()].trim_ascii().is_empty()) {
                continue;
            }
            let span = record.span;
            let checked = || simdutf8::basic::from_utf8(&text.bytes[span.clone()]).ok();
            match valid.and_then(|valid| valid.get(span.clone())).or_else(checked) {
                None => rows.reject(span, NOT_UTF8.to_owned()),
                Some(_) if !sound => rows.reject(span, STRAY_QUOTE.to_owned()),
                Some(_) if cells.len() != self.names.len() => rows.reject(span, self.miscounted(cells.len())),
                Some(record) => self.push_row(&mut rows, record, span, &cells),
            }
        }
        rows.finish()
    }

    /// The cells of each record that is sound and not blank, with `None` for an empty one.
    pub fn whole_lines<'a>(&'a self, text: &'a [u8]) -> impl Iterator<Item = Vec<Option<String>>> + 'a {
        Framing::Cells(self.dialect).records(text).filter_map(move |record| {
            let (line, mut cells) = (std::str::from_utf8(&text[record.span]).ok()?, Vec::new());
            let (_, sound) = self.dialect.split(line.as_bytes(), 0, true, &mut cells)?;
            let value =
                |cell: &Cell| Some(cell.text(line, 0).into_owned()).filter(|text| cell.quoted || !text.is_empty());
            let values: Vec<_> = cells.iter().map(value).collect();
            (sound && values.len() == self.names.len() && values.iter().any(Option::is_some)).then_some(values)
        })
    }

    fn push_row(&self, rows: &mut Rows<'_>, record: &str, span: Range<usize>, cells: &[Cell]) {
        let layout = rows.layout;
        let stream = layout.stream();
        let value = |cell: &Cell| {
            let text = cell.text(record, span.start);
            (cell.quoted || !(text.is_empty() || stream.csv.null.iter().any(|null| *null == text))).then_some(text)
        };
        for &column in &layout.inputs {
            match self.matched.sources[column] {
                Some(cell) => rows.push(column, value(&cells[cell]).as_deref()),
                None => rows.push(column, layout.fallback(column)),
            }
        }
        for &cell in self.matched.undeclared.iter().filter(|_| stream.keep_undeclared) {
            if let Some(text) = value(&cells[cell]) {
                write_member(&mut rows.undeclared.members, &self.names[cell], |out| write_string(out, &text));
            }
        }
        rows.end_full_row(span);
    }

    fn miscounted(&self, cells: usize) -> String {
        format!(
            "expected {} cells but found {cells}; quote any cell that holds {:?}, or set `csv.delimiter` and `csv.header`",
            self.names.len(),
            char::from(self.dialect.delimiter)
        )
    }
}

fn header_names(layout: &Layout, header: &[u8], cells: &[Cell], sound: bool) -> Result<Vec<String>> {
    let refuse = |fault: &str| layout.unreadable(format_args!("in the header, {fault}"));
    let header = std::str::from_utf8(header).map_err(|_| refuse(NOT_UTF8))?;
    if header.contains('\r') && !header.contains('\n') {
        return Err(refuse("a line ends in CR alone; save the file with LF or CRLF"));
    } else if cells.len() > MAX_CELLS {
        return Err(refuse(&format!("there are more than {MAX_CELLS} cells")));
    } else if !sound {
        return Err(refuse(STRAY_QUOTE));
    }
    let name = |(at, cell): (usize, &Cell)| match cell.text(header, 0).trim() {
        "" => format!("column{at}"),
        name => name.to_owned(),
    };
    Ok(cells.iter().enumerate().map(name).collect())
}
