//! Any JSON record, read with `serde_json`: nested paths, `unnest`, and the reasons for broken ones.

mod nested;

use std::borrow::Cow;
use std::ops::Range;

use serde::de::{Deserialize, Deserializer, Error as _, MapAccess, Visitor};
use serde_json::value::RawValue;

pub use nested::Nested;

use super::{push_json, unquote};
use crate::decode::MAX_NESTING;
use crate::decode::framing::string_end;
use crate::decode::layout::{Layout, path_of};
use crate::decode::rows::{Rows, close_object, write_member};
use crate::error::{Error, Result};

const MAX_MEMBERS: usize = 16_384;
const ROWS_FOR_PATHS: usize = 16;
const MAX_ELEMENTS: usize = 10_000;
/// `unnest` repeats a record's own fields for each element, so a small block can make many bytes.
const MAX_UNNESTED_BYTES: usize = 512 << 20;

/// The stream's paths, as a tree.
pub struct General<'a> {
    root: Node<'a>,
    columns: usize,
}

#[derive(Default)]
struct Node<'a> {
    name: &'a str,
    /// The columns that take the whole value.
    columns: Vec<usize>,
    children: Vec<Node<'a>>,
    /// The value is the array to unnest; `columns` and `children` then mean each element.
    unnested: bool,
    /// The columns that take the element's position.
    positions: Vec<usize>,
}

impl<'a> Node<'a> {
    fn descend(&mut self, names: impl IntoIterator<Item = &'a str>) -> &mut Self {
        names.into_iter().fold(self, |node, name| {
            let at = node.children.iter().position(|child| child.name == name).unwrap_or(node.children.len());
            if at == node.children.len() {
                node.children.push(Node { name, ..Node::default() });
            }
            &mut node.children[at]
        })
    }
}

/// A record's way to one of its rows. A record with an array to unnest is walked once for each element.
struct Walk<'j> {
    /// For each column, its JSON.
    values: Vec<Option<&'j str>>,
    /// The members that no column takes, as `Undeclared::members`.
    rest: Vec<u8>,
    /// The element that this row is of.
    index: usize,
    elements: usize,
    positions: &'j [usize],
}

/// A value, parsed as far as the stream's paths go into it.
enum Parsed<'j> {
    Whole(&'j str),
    Object(&'j str, Vec<Member<'j>>),
    Elements(Vec<Parsed<'j>>),
}

struct Member<'j> {
    name: Cow<'j, str>,
    node: Option<&'j Node<'j>>,
    value: Parsed<'j>,
}

impl<'a> General<'a> {
    pub fn new(layout: &'a Layout) -> Self {
        let stream = layout.stream();
        let mut root = Node::default();
        if let Some(path) = &stream.unnest {
            root.descend(path.split('.')).unnested = true;
        }
        for &column in &layout.inputs {
            let path = path_of(&stream.columns[column]);
            match path.strip_suffix(".#").filter(|array| Some(*array) == stream.unnest.as_deref()) {
                Some(array) => root.descend(array.split('.')).positions.push(column),
                None => root.descend(path.split('.')).columns.push(column),
            }
            if path.contains('.') {
                // Flattened records have the dots in their keys.
                root.descend([path]).columns.push(column);
            }
        }
        Self { root, columns: stream.columns.len() }
    }

    /// Adds the rows of the record, or rejects it.
    pub fn read(&self, rows: &mut Rows<'_>, json: &str, span: Range<usize>) -> Result<()> {
        let members = match self.parse(json) {
            Ok(members) => members,
            Err(reason) => {
                rows.reject(span, reason);
                return Ok(());
            }
        };
        note_undeclared(rows, "", &members);
        let only = rows.layout.only_element;
        let mut walk = self.walk(only.map_or(0, |position| position.saturating_sub(1)));
        loop {
            walk.members(&members);
            if only.is_some() && walk.index >= walk.elements {
                rows.fail("the row is of an element that `unnest` no longer finds; put `unnest` back".to_owned());
            }
            walk.push_row(rows);
            rows.end_row(span.clone());
            walk.index += 1;
            if walk.index >= walk.elements || only.is_some() {
                return Ok(());
            }
            if rows.size() > MAX_UNNESTED_BYTES {
                let (name, limit) = (&rows.layout.origin.name, MAX_UNNESTED_BYTES >> 20);
                return Err(Error::TooLarge(format!(
                    "a block of {name} unnests to over {limit} MiB; split its records"
                )));
            }
        }
    }

    fn walk<'j>(&self, index: usize) -> Walk<'j> {
        Walk { values: vec![None; self.columns], rest: Vec::new(), index, elements: 0, positions: &[] }
    }

    fn parse<'j>(&'j self, json: &'j str) -> Result<Vec<Member<'j>>, String> {
        if !json.trim_ascii_start().starts_with('{') {
            return Err("the record is not a JSON object; write one {…} on each line".to_owned());
        }
        if is_too_deep(json.as_bytes(), MAX_NESTING) {
            return Err(format!("the record is nested more than {MAX_NESTING} deep; flatten it"));
        }
        self.root.parse_members(json)
    }
}

impl Node<'_> {
    fn parse_members<'j>(&'j self, json: &'j str) -> Result<Vec<Member<'j>>, String> {
        let Members(raw) = serde_json::from_str(json).map_err(broken)?;
        let member = |(name, json): (Cow<'j, str>, &'j str)| {
            let node = self.children.iter().find(|child| child.name == name);
            let value = match node {
                Some(node) if node.unnested => node.parse_elements(json)?,
                Some(node) => node.parse_value(json)?,
                None => Parsed::Whole(json),
            };
            Ok(Member { name, node, value })
        };
        raw.into_iter().map(member).collect()
    }

    fn parse_value<'j>(&'j self, json: &'j str) -> Result<Parsed<'j>, String> {
        if self.children.is_empty() || !json.starts_with('{') {
            return Ok(Parsed::Whole(json));
        }
        Ok(Parsed::Object(json, self.parse_members(json)?))
    }

    fn parse_elements<'j>(&'j self, json: &'j str) -> Result<Parsed<'j>, String> {
        let refuse = |fault: &str| format!("`{}` is to be unnested, but {fault}", self.name);
        let elements: Option<Vec<&RawValue>> =
            serde_json::from_str(json).map_err(|_| refuse("is not an array; write it as […]"))?;
        let elements = elements.unwrap_or_default();
        if elements.len() > MAX_ELEMENTS {
            return Err(refuse(&format!("has more than {MAX_ELEMENTS} elements; split the record")));
        }
        elements.iter().map(|element| self.parse_value(element.get())).collect::<Result<_, _>>().map(Parsed::Elements)
    }
}

impl<'j> Walk<'j> {
    /// Of members with the same name, the last stands.
    fn members(&mut self, members: &[Member<'j>]) {
        members.iter().for_each(|member| self.value(&member.name, member.node, &member.value));
    }

    fn value(&mut self, name: &str, node: Option<&'j Node<'j>>, value: &Parsed<'j>) {
        let columns = node.map_or(&[][..], |node| &node.columns);
        match value {
            Parsed::Elements(elements) => {
                self.elements = elements.len();
                self.positions = node.map_or(&[], |node| &node.positions);
                self.value(name, node, elements.get(self.index).unwrap_or(&Parsed::Whole("null")));
            }
            Parsed::Whole("null") if node.is_some() => node.into_iter().for_each(|node| self.set_null(node)),
            Parsed::Whole(json) => {
                columns.iter().for_each(|column| self.values[*column] = Some(json));
                if columns.is_empty() {
                    write_member(&mut self.rest, name, |out| out.extend_from_slice(json.as_bytes()));
                }
            }
            Parsed::Object(json, members) => {
                columns.iter().for_each(|column| self.values[*column] = Some(json));
                let outer = std::mem::take(&mut self.rest);
                self.members(members);
                let inner = std::mem::replace(&mut self.rest, outer);
                if columns.is_empty() && !inner.is_empty() {
                    write_member(&mut self.rest, name, |out| {
                        out.push(b'{');
                        out.extend_from_slice(&inner);
                        close_object(out);
                    });
                }
            }
        }
    }

    /// A null or an empty array stands for all that could be in it.
    fn set_null(&mut self, node: &Node<'_>) {
        node.columns.iter().chain(&node.positions).for_each(|column| self.values[*column] = Some("null"));
        node.children.iter().for_each(|child| self.set_null(child));
    }

    fn push_row(&mut self, rows: &mut Rows<'_>) {
        let mut position = itoa::Buffer::new();
        let position = (self.index < self.elements).then(|| position.format(self.index + 1));
        for (column, value) in self.values.iter_mut().enumerate() {
            if let Some(json) = position.filter(|_| self.positions.contains(&column)).or(value.take()) {
                rows.present[column] = true;
                push_json(rows, column, json);
            }
        }
        rows.undeclared.members.append(&mut self.rest);
    }
}

/// Names the members that no column takes. Paths cost an allocation, so only a block's first rows give them.
fn note_undeclared(rows: &mut Rows<'_>, prefix: &str, members: &[Member<'_>]) {
    for Member { name, node, value } in members {
        let inner = match value {
            Parsed::Elements(elements) => elements.first().unwrap_or(value),
            _ => value,
        };
        match inner {
            _ if node.is_none() && prefix.is_empty() => rows.undeclared.note_name(name),
            _ if node.is_none() => rows.undeclared.note_name(&format!("{prefix}{name}")),
            Parsed::Object(_, inner) if rows.count() < ROWS_FOR_PATHS => {
                note_undeclared(rows, &format!("{prefix}{name}."), inner);
            }
            _ => {}
        }
    }
}

fn broken(error: serde_json::Error) -> String {
    format!("the record is not valid JSON ({error} of the record); mend it where it is written")
}

pub fn is_too_deep(json: &[u8], limit: usize) -> bool {
    if memchr::memchr2_iter(b'{', b'[', json).nth(limit).is_none() {
        return false;
    }
    let (mut at, mut depth) = (0, 0usize);
    while at < json.len() && depth <= limit {
        match json[at] {
            b'"' => at = string_end(json, at) - 1,
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        at += 1;
    }
    depth > limit
}

/// An object's members in their order, with the values as they were written.
struct Members<'j>(Vec<(Cow<'j, str>, &'j str)>);

impl<'j> Deserialize<'j> for Members<'j> {
    fn deserialize<D: Deserializer<'j>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::with_capacity(16)))
    }
}

impl<'j> Visitor<'j> for Members<'j> {
    type Value = Self;

    fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'j>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((name, value)) = map.next_entry::<&RawValue, &RawValue>()? {
            if self.0.len() == MAX_MEMBERS {
                return Err(A::Error::custom(format_args!("an object has more than {MAX_MEMBERS} fields")));
            }
            let name = unquote(name.get()).ok_or_else(|| A::Error::custom("a key has half of a surrogate pair"))?;
            self.0.push((name, value.get()));
        }
        Ok(self)
    }
}
