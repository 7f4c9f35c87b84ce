//! The fast path for nested paths and `unnest`: one pass over a record, with no tree and no allocation.
//!
//! The pass lists the values that it finds, in order, and a row is that list less the other elements' parts of it.
//! What is unusual or wrong is left to the general path, before any row has been added.

use std::ops::Range;

use super::{General, MAX_ELEMENTS, MAX_MEMBERS, MAX_UNNESTED_BYTES, Node, ROWS_FOR_PATHS, Walk, is_too_deep};
use crate::decode::MAX_NESTING;
use crate::decode::json::flat::{after_spaces, any_value};
use crate::decode::json::scan::plain_string;
use crate::decode::rows::{Rows, close_object};

/// Only the general path watches the size of a record's rows as it adds them.
const MOST_REPEATED_BYTES: usize = 1 << 20;

pub struct Nested<'a> {
    root: &'a Node<'a>,
    text: &'a str,
    found: Vec<(usize, &'a str)>,
    /// As `Undeclared::members`.
    rest: Vec<u8>,
    /// The lengths of `found` and `rest` before each element, and after the last.
    bounds: Vec<(usize, usize)>,
    /// The undeclared top-level names of this record, and of the last that was reported.
    names: Vec<&'a str>,
    reported: Vec<&'a str>,
    walk: Walk<'a>,
}

impl<'a> Nested<'a> {
    /// `text` is a whole block.
    pub fn new(general: &'a General<'a>, text: &'a str) -> Self {
        let (found, rest, bounds, names, reported) = Default::default();
        Self { root: &general.root, text, found, rest, bounds, names, reported, walk: general.walk(0) }
    }

    /// Adds the rows of a record, or returns `None` having added nothing.
    pub fn read(&mut self, rows: &mut Rows<'_>, record: Range<usize>) -> Option<()> {
        let bytes = &self.text.as_bytes()[record.clone()];
        (rows.count() >= ROWS_FOR_PATHS && !is_too_deep(bytes, MAX_NESTING)).then_some(())?;
        self.found.clear();
        self.rest.clear();
        self.bounds.clear();
        self.names.clear();
        (self.object(self.root, record.start, true)? == record.end).then_some(())?;
        let elements = self.bounds.len().saturating_sub(1);
        if elements > 1 && (elements * bytes.len() > MOST_REPEATED_BYTES || rows.size() > MAX_UNNESTED_BYTES / 2) {
            return None;
        }
        if self.names != self.reported {
            self.names.iter().for_each(|name| rows.undeclared.note_name(name));
            self.reported.clone_from(&self.names);
        }

        let bound = |at: usize| self.bounds.get(at).copied().unwrap_or_default();
        let (first, last) = (bound(0), bound(elements));
        self.walk.elements = elements;
        for index in 0..elements.max(1) {
            let (start, end) = (bound(index), bound(elements.min(index + 1)));
            for (from, to) in [((0, 0), first), (start, end), (last, (self.found.len(), self.rest.len()))] {
                self.found[from.0..to.0].iter().for_each(|(column, json)| self.walk.values[*column] = Some(json));
                rows.undeclared.members.extend_from_slice(&self.rest[from.1..to.1]);
            }
            self.walk.index = index;
            self.walk.push_row(rows);
            rows.end_row(record.clone());
        }
        Some(())
    }

    /// The place after the byte at `at`, if it is this one and has only spaces before it.
    #[inline(always)]
    fn past(&self, at: usize, byte: u8) -> Option<usize> {
        let bytes = self.text.as_bytes();
        let at = if *bytes.get(at)? == byte { at } else { after_spaces(bytes, at) };
        (*bytes.get(at)? == byte).then_some(at + 1)
    }

    /// This and the others return the place after what they read.
    fn object(&mut self, node: &'a Node<'a>, at: usize, is_root: bool) -> Option<usize> {
        let (text, mut at, mut guess) = (self.text, self.past(at, b'{')?, 0);
        if let Some(end) = self.past(at, b'}') {
            return Some(end);
        }
        for _ in 0..MAX_MEMBERS {
            let start = self.past(at, b'"')?;
            let end = plain_string(text.as_bytes(), start - 1)?;
            let name = &text[start..end - 1];
            // Keys mostly come in the order of the columns.
            let place = (guess..node.children.len()).chain(0..guess).find(|at| node.children[*at].name == name);
            guess = place.map_or(guess, |place| place + 1);
            at = self.past(end, b':')?;
            at = match place.map(|place| &node.children[place]) {
                Some(array) if array.unnested => {
                    (is_root && self.bounds.is_empty()).then(|| self.elements(array, at))??
                }
                Some(child) => self.value(child, at)?,
                None => {
                    let (json, end) = any_value(text, at)?;
                    self.names.extend(is_root.then_some(name));
                    self.keep(name, &[json, ","]);
                    end
                }
            };
            match self.past(at, b',') {
                Some(next) => at = next,
                None => return self.past(at, b'}'),
            }
        }
        None
    }

    fn elements(&mut self, node: &'a Node<'a>, at: usize) -> Option<usize> {
        self.walk.positions = &node.positions;
        let mut at = self.past(at, b'[')?;
        if let Some(end) = self.past(at, b']') {
            self.set_null(node);
            self.bounds.push((self.found.len(), self.rest.len()));
            return Some(end);
        }
        self.bounds.push((self.found.len(), self.rest.len()));
        while self.bounds.len() <= MAX_ELEMENTS {
            at = self.value(node, at)?;
            self.bounds.push((self.found.len(), self.rest.len()));
            match self.past(at, b',') {
                Some(next) => at = next,
                None => return self.past(at, b']'),
            }
        }
        None
    }

    fn value(&mut self, node: &'a Node<'a>, at: usize) -> Option<usize> {
        if !node.children.is_empty() && self.past(at, b'{').is_some() {
            node.columns.is_empty().then_some(())?;
            let before = self.rest.len();
            self.keep(node.name, &["{"]);
            let (opened, end) = (self.rest.len(), self.object(node, at, false)?);
            if self.rest.len() == opened {
                self.rest.truncate(before);
            } else {
                close_object(&mut self.rest);
                self.rest.push(b',');
            }
            return Some(end);
        }
        let (json, end) = any_value(self.text, at)?;
        match json {
            "null" => self.set_null(node),
            _ if node.columns.is_empty() => self.keep(node.name, &[json, ","]),
            _ => self.found.extend(node.columns.iter().map(|column| (*column, json))),
        }
        Some(end)
    }

    /// The name was found without escapes, so it needs none.
    #[inline(always)]
    fn keep(&mut self, name: &str, value: &[&str]) {
        ["\"", name, "\":"].iter().chain(value).for_each(|part| self.rest.extend_from_slice(part.as_bytes()));
    }

    fn set_null(&mut self, node: &Node<'_>) {
        self.found.extend(node.columns.iter().chain(&node.positions).map(|column| (*column, "null")));
        node.children.iter().for_each(|child| self.set_null(child));
    }
}
