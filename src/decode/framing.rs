//! Where records end.
//!
//! The answer depends only on the text from a record's start, never on where a block was cut. A broken record ends
//! as early as it can, so that it takes no neighbour with it.

use std::ops::Range;

use memchr::{memchr, memchr3, memrchr};

use super::csv::Dialect;

#[derive(Clone, Copy, Debug)]
pub enum Framing {
    /// JSON Lines.
    Lines,
    /// JSON objects in any layout, perhaps within an array.
    Objects,
    Cells(Dialect),
}

#[derive(Clone, Debug)]
pub struct Record {
    /// Without the line ending. It may be blank.
    pub span: Range<usize>,
    pub next: usize,
}

impl Record {
    pub fn is_blank(&self, text: &[u8]) -> bool {
        text[self.span.clone()].trim_ascii_start().is_empty()
    }
}

impl Framing {
    /// The record at `from`; `None` when that takes more text to tell, which it never does once the text has `ended`.
    pub fn record(self, text: &[u8], from: usize, ended: bool) -> Option<Record> {
        match self {
            Self::Lines => line(text, from, ended),
            Self::Objects => object(text, from, ended),
            Self::Cells(dialect) => dialect.split(text, from, ended, &mut Vec::new()).map(|(record, _)| record),
        }
    }

    /// The records of a text that has ended.
    pub fn records(self, text: &[u8]) -> impl Iterator<Item = Record> {
        let after = move |from: usize| self.record(text, from, true).filter(|_| from < text.len());
        std::iter::successors(after(0), move |record| after(record.next))
    }

    /// The length of the records at the start of `text` that no further text can change.
    pub fn whole_records(self, text: &[u8]) -> usize {
        let last_line = |from: usize, to: usize| memrchr(b'\n', &text[from..to]).map_or(from, |at| from + at + 1);
        let (mut at, mut cells) = (0, Vec::new());
        match self {
            Self::Lines => return last_line(0, text.len()),
            Self::Objects => {
                while let Some(record) = object(text, at, false) {
                    at = record.next;
                }
            }
            // Only a line with a quote can be less than a record.
            Self::Cells(dialect) => loop {
                let Some(quote) = memchr(b'"', &text[at..]) else { return last_line(at, text.len()) };
                at = last_line(at, at + quote);
                let Some((record, _)) = dialect.split(text, at, false, &mut cells) else { break };
                at = record.next;
            },
        }
        at
    }
}

#[inline]
pub fn line(text: &[u8], from: usize, ended: bool) -> Option<Record> {
    let (end, next) = match memchr(b'\n', &text[from..]) {
        Some(at) => (from + at, from + at + 1),
        None if ended => (text.len(), text.len()),
        None => return None,
    };
    Some(Record { span: from..end - usize::from(text[from..end].ends_with(b"\r")), next })
}

/// The position after the string that opens at `quote`. One that is not closed ends with its line.
pub fn string_end(text: &[u8], quote: usize) -> usize {
    let mut at = quote + 1;
    while let Some(found) = text.get(at..).and_then(|rest| memchr3(b'"', b'\\', b'\n', rest)) {
        at += found;
        match text[at] {
            b'"' => return at + 1,
            b'\n' => return at,
            _ => at += if text.get(at + 1) == Some(&b'\n') { 1 } else { 2 },
        }
    }
    text.len()
}

/// An object ends at its closing brace. If it is broken, it ends before the next line that opens an object and is
/// indented no further. Anything that is not an object ends with its line or at the next object.
fn object(text: &[u8], from: usize, ended: bool) -> Option<Record> {
    let until =
        |start: usize, next: usize| Record { span: start..start + text[start..next].trim_ascii_end().len(), next };
    let indent = |line: usize| text[line..].iter().take_while(|byte| matches!(byte, b' ' | b'\t')).count();
    let between_objects = |byte: &&u8| byte.is_ascii_whitespace() || matches!(byte, b',' | b'[' | b']');
    let start = from + text[from..].iter().take_while(between_objects).count();
    if text.get(start) != Some(&b'{') {
        let end = memchr::memchr2(b'\n', b'{', &text[start..]).map(|at| start + at);
        return end.or(ended.then_some(text.len())).map(|end| until(start, end));
    }
    let own_indent = indent(memrchr(b'\n', &text[from..start]).map_or(from, |at| from + at + 1));
    // Printed with no indentation at all, the objects of an inner array begin their lines too.
    let flush_left = text[start + 1..].starts_with(b"\n\"") || text[start + 1..].starts_with(b"\r\n\"");
    let (mut at, mut depth, mut last) = (start, 0usize, b'{');
    while let Some(&byte) = text.get(at) {
        at = if byte == b'"' { string_end(text, at) } else { at + 1 };
        match byte {
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth == 1 => return Some(until(start, at)),
            b'}' | b']' => depth -= 1,
            b'\n' => {
                let indent = indent(at);
                let is_element = flush_left && depth > 1 && matches!(last, b'[' | b',');
                if indent <= own_indent && text.get(at + indent) == Some(&b'{') && !is_element {
                    return Some(until(start, at));
                }
            }
            _ => {}
        }
        if !byte.is_ascii_whitespace() {
            last = byte;
        }
    }
    ended.then(|| until(start, text.len()))
}
