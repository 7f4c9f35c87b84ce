//! The rows of a block of text, gathered field by field.

use std::fmt::Write;
use std::ops::Range;

use arrow::array::{ArrayRef, StringBuilder};
use indexmap::IndexSet;

use super::builder::Builder;
use super::convert::{self, Value};
use super::finish::{Converted, Failure, finish};
use super::input::BLOCK_BYTES;
use super::layout::{Layout, same_name};
use super::{Decoded, MAX_UNDECLARED_NAMES, Rejected};
use crate::error::Result;

pub const NOT_UTF8: &str = "the record is not UTF-8; save the file as UTF-8";

/// Whole records, and where they stand in their input.
#[derive(Clone, Copy)]
pub struct Text<'a> {
    pub bytes: &'a [u8],
    pub first_line: u64,
    /// A guess.
    pub records: usize,
}

/// A bad value leaves a null and a failure, so that the columns stay level; its row is dropped at the end.
pub struct Rows<'a> {
    pub layout: &'a Layout,
    pub columns: Vec<Builder<'a>>,
    pub present: Vec<bool>,
    pub undeclared: Undeclared,
    text: Text<'a>,
    /// For each finished row, its record within `text`.
    spans: Vec<Range<u32>>,
    failures: Vec<Failure>,
    /// The records of failed rows, which will be copied.
    rejected_bytes: usize,
}

impl<'a> Rows<'a> {
    /// `fields` are the names that every record is known to have.
    pub fn new(layout: &'a Layout, text: Text<'a>, fields: &[&str]) -> Self {
        let builder = |(at, column): (usize, &crate::pipeline::Column)| {
            layout.builder(at, if column.computed.is_some() { 0 } else { text.records }, text.bytes.len())
        };
        Self {
            layout,
            columns: layout.stream().columns.iter().enumerate().map(builder).collect(),
            present: layout.present_at_first(),
            undeclared: Undeclared::new(layout, fields, text.records),
            text,
            spans: Vec::with_capacity(text.records),
            failures: Vec::new(),
            rejected_bytes: 0,
        }
    }

    #[inline]
    pub fn push(&mut self, column: usize, value: Value<'_>) {
        if let Err(fault) = self.columns[column].push(value) {
            self.fail(convert::reason(&self.layout.stream().columns[column].name, value.unwrap_or_default(), &fault));
        }
    }

    /// Rejects the row in progress.
    pub fn fail(&mut self, reason: String) {
        self.failures.push((self.spans.len(), reason));
    }

    /// Of finished rows.
    pub fn count(&self) -> usize {
        self.spans.len()
    }

    pub fn has_failed(&self) -> bool {
        self.failures.last().is_some_and(|(row, _)| *row == self.spans.len())
    }

    /// Ends a row that may lack some columns.
    pub fn end_row(&mut self, record: Range<usize>) {
        let layout = self.layout;
        for &column in &layout.inputs {
            if self.columns[column].len() == self.spans.len() {
                self.push(column, layout.fallback(column));
            }
        }
        if self.has_failed() {
            self.rejected_bytes += record.len();
        }
        self.end_full_row(record);
    }

    /// Ends a row that has a value for every column that is not computed.
    #[inline]
    pub fn end_full_row(&mut self, record: Range<usize>) {
        self.undeclared.end_row(self.spans.len());
        self.spans.push(record.start as u32..record.end as u32);
    }

    /// Forgets the row in progress.
    pub fn abandon_row(&mut self) {
        let rows = self.spans.len();
        self.columns.iter_mut().for_each(|column| column.truncate(rows));
        while self.failures.pop_if(|(row, _)| *row == rows).is_some() {}
        self.undeclared.members.clear();
    }

    /// Rejects a record that gives no row.
    pub fn reject(&mut self, record: Range<usize>, reason: String) {
        self.fail(reason);
        self.end_row(record);
    }

    /// About the memory that the rows take.
    pub fn size(&self) -> usize {
        let texts: usize = self.columns.iter().map(Builder::text_bytes).sum();
        let fixed = 8 * self.columns.len() * self.spans.len();
        texts + fixed + self.undeclared.objects.values_slice().len() + self.rejected_bytes
    }

    pub fn finish(self) -> Result<Decoded> {
        let Self { layout, text, spans, .. } = self;
        let mut columns = Vec::new();
        for (at, builder) in self.columns.into_iter().enumerate() {
            layout.remember_size(at, &builder);
            let read = layout.inputs.contains(&at);
            columns.push(read.then(|| builder.finish(layout.schema.field(at).data_type())).transpose()?);
        }
        let (objects, undeclared) = self.undeclared.finish(spans.len());
        columns.push(objects);
        let converted =
            Converted { len: spans.len(), columns, failures: self.failures, present: self.present, undeclared };
        finish(layout, converted, |failures| {
            let (mut line, mut counted) = (text.first_line, 0);
            let describe = |(row, reason): Failure| {
                let (start, end) = (spans[row].start as usize, spans[row].end as usize);
                line += memchr::memchr_iter(b'\n', &text.bytes[counted..start]).count() as u64;
                counted = start;
                let first = spans.partition_point(|span| span.start < spans[row].start);
                let element = (spans.get(first + 1) == Some(&spans[row])).then_some(row - first + 1);
                let rejected = layout.rejected(line, reason, &text.bytes[start..end]);
                Rejected { origin: with_element(rejected.origin, element), ..rejected }
            };
            Ok(failures.into_iter().map(describe).collect())
        })
    }
}

/// The origin of one of the several rows that a record unnests to.
pub fn with_element(origin: String, element: Option<usize>) -> String {
    element.map(|position| format!("{origin}#{position}")).unwrap_or(origin)
}

/// Undoes [`with_element`].
pub fn element_of(origin: &str) -> (&str, Option<usize>) {
    let has_line = |record: &str| record.rsplit_once(':').is_some_and(|(_, line)| line.parse::<u64>().is_ok());
    let split = origin.rsplit_once('#').filter(|(record, _)| has_line(record));
    split.and_then(|(record, position)| Some((record, Some(position.parse().ok()?)))).unwrap_or((origin, None))
}

/// The column of undeclared fields, and their names.
pub struct Undeclared {
    /// The members of the row in progress, each followed by a comma.
    pub members: Vec<u8>,
    /// The brace, and the members that the folders give every row. A row's own field thus overrides one.
    opening: String,
    keep: bool,
    /// Filled up with nulls only when a row has something, since most inputs never do.
    objects: StringBuilder,
    rows: usize,
    expected: usize,
    names: IndexSet<String>,
}

impl Undeclared {
    /// `expected` is a guess at the number of rows.
    pub fn new(layout: &Layout, fields: &[&str], expected: usize) -> Self {
        let mut opening = vec![b'{'];
        let mut names = IndexSet::new();
        for (name, value) in layout.undeclared_folders() {
            if !fields.iter().any(|field| same_name(field, name)) {
                write_member(&mut opening, name, |out| write_string(out, value));
                names.insert(name.clone());
            }
        }
        let keep = layout.stream().keep_undeclared;
        let (opening, objects) = (String::from_utf8_lossy(&opening).into_owned(), StringBuilder::with_capacity(0, 0));
        Self { members: Vec::new(), opening, keep, objects, rows: 0, expected, names }
    }

    pub fn note_name(&mut self, name: &str) {
        if self.names.len() < MAX_UNDECLARED_NAMES && !self.names.contains(name) {
            self.names.insert(name.to_owned());
        }
    }

    #[inline]
    pub fn end_row(&mut self, row: usize) {
        if self.keep && self.members.len() + self.opening.len() > 1 {
            self.write_object(row);
        }
        self.members.clear();
    }

    fn write_object(&mut self, row: usize) {
        if row == 0 {
            // If the first row has such fields, the others mostly do. Growing to that by steps would copy them all.
            let bytes = (self.opening.len() + self.members.len()).saturating_mul(self.expected).min(BLOCK_BYTES);
            self.objects = StringBuilder::with_capacity(self.expected, bytes + bytes / 16);
        }
        self.objects.append_nulls(row - self.rows);
        let (opening, members) = match simdutf8::basic::from_utf8(&self.members).unwrap_or_default() {
            "" => ("", self.opening.as_str()),
            members => (self.opening.as_str(), members),
        };
        // These begin the value that the last call ends, and cannot fail.
        _ = self.objects.write_str(opening).and(self.objects.write_str(members.strip_suffix(',').unwrap_or(members)));
        self.objects.append_value("}");
        self.rows = row + 1;
    }

    pub fn finish(mut self, rows: usize) -> (Option<ArrayRef>, Vec<String>) {
        let objects = (self.rows > 0).then(|| {
            self.objects.append_nulls(rows - self.rows);
            std::sync::Arc::new(self.objects.finish()) as ArrayRef
        });
        (objects, self.names.into_iter().collect())
    }
}

/// Writes `"name":value,`.
pub fn write_member(out: &mut Vec<u8>, name: &str, value: impl FnOnce(&mut Vec<u8>)) {
    write_string(out, name);
    out.push(b':');
    value(out);
    out.push(b',');
}

/// Ends an object whose members were written by [`write_member`].
pub fn close_object(out: &mut Vec<u8>) {
    out.pop_if(|last| *last == b',');
    out.push(b'}');
}

pub fn write_string(out: &mut Vec<u8>, text: &str) {
    // Writing to memory does not fail.
    let _ = serde_json::to_writer(out, text);
}
