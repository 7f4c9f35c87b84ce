//! A stored row's undeclared fields, opened as far as some path goes into them.
//!
//! The JSON was checked when it was stored. It is written back as the decoders would have left it.

use std::borrow::Cow;

use crate::decode::framing::string_end;
use crate::decode::json::unquote;
use crate::decode::layout::same_name;
use crate::decode::rows::{close_object, write_member};

/// The members of an object, in their order.
#[derive(Default)]
pub struct Fields<'a>(Vec<(Cow<'a, str>, Value<'a>)>);

enum Value<'a> {
    Json(&'a str),
    Opened(Fields<'a>),
}

/// The position of the comma or the brace that ends the value at `at`.
fn value_end(json: &[u8], mut at: usize) -> usize {
    let mut depth = 0_usize;
    while let Some(&byte) = json.get(at) {
        match byte {
            b'"' => at = string_end(json, at) - 1,
            b'{' | b'[' => depth += 1,
            b',' | b'}' if depth == 0 => break,
            b'}' | b']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        at += 1;
    }
    at
}

impl<'a> Value<'a> {
    fn open(&mut self) -> Option<&mut Fields<'a>> {
        if let Self::Json(json) = *self
            && json.starts_with('{')
        {
            let mut fields = Fields::default();
            fields.read(json);
            *self = Self::Opened(fields);
        }
        if let Self::Opened(fields) = self { Some(fields) } else { None }
    }

    fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Json(json) => out.extend_from_slice(json.as_bytes()),
            Self::Opened(fields) => fields.write(out),
        }
    }
}

impl<'a> Fields<'a> {
    /// Takes the members of `object` in place of its own.
    pub fn read(&mut self, object: &'a str) {
        let (bytes, mut at) = (object.as_bytes(), 0);
        let find = |byte: u8, from: usize| Some(from + bytes.get(from..)?.iter().position(|other| *other == byte)?);
        let mut member = || {
            let quote = find(b'"', at)?;
            let after = string_end(bytes, quote);
            let start = find(b':', after)? + 1;
            at = value_end(bytes, start);
            Some((unquote(&object[quote..after])?, Value::Json(object[start..at].trim_ascii())))
        };
        self.0.clear();
        self.0.extend(std::iter::from_fn(&mut member));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        out.push(b'{');
        self.0.iter().for_each(|(name, value)| write_member(out, name, |out| value.write(out)));
        close_object(out);
    }

    /// The last member with this name. With `any_case`, one in another case will do, as it does in a CSV header.
    fn position(&self, name: &str, any_case: bool) -> Option<usize> {
        let exact = self.0.iter().rposition(|(other, _)| other == name);
        exact.or_else(|| self.0.iter().rposition(|(other, _)| any_case && same_name(other, name)))
    }

    /// The JSON under a key with the path's whole name, or else at the end of its steps.
    pub fn get(&mut self, path: &str, any_case: bool) -> Option<Cow<'a, str>> {
        let Some(at) = self.position(path, any_case) else {
            let (first, rest) = path.split_once('.')?;
            let at = self.position(first, any_case)?;
            return self.0[at].1.open()?.get(rest, false);
        };
        if let Value::Json(json) = self.0[at].1 {
            return Some(json.into());
        }
        let mut json = Vec::new();
        self.0[at].1.write(&mut json);
        String::from_utf8(json).ok().map(Cow::Owned)
    }

    /// Puts a value at a path, unless one is there.
    pub fn put(&mut self, path: &'a str, json: &'a str) {
        if let Some(at) = self.position(path, false) {
            if matches!(self.0[at].1, Value::Json("null")) {
                self.0[at].1 = Value::Json(json);
            }
            return;
        }
        if let Some((first, rest)) = path.split_once('.') {
            let at = self.position(first, false).unwrap_or(self.0.len());
            if at == self.0.len() {
                self.0.push((first.into(), Value::Opened(Fields::default())));
            }
            if let Some(inner) = self.0[at].1.open() {
                return inner.put(rest, json);
            }
        }
        self.0.push((path.into(), Value::Json(json)));
    }

    /// Removes what [`Self::get`] finds, and the objects on the way that are then empty.
    pub fn remove(&mut self, path: &str, any_case: bool) {
        if let Some(at) = self.position(path, any_case) {
            let (name, _) = self.0.remove(at);
            self.0.retain(|(other, _)| *other != name);
        } else if let Some((first, rest)) = path.split_once('.')
            && let Some(at) = self.position(first, any_case)
        {
            let value = &mut self.0[at].1;
            value.open().into_iter().for_each(|inner| inner.remove(rest, false));
            if matches!(value, Value::Json("null")) || value.open().is_some_and(|inner| inner.is_empty()) {
                self.0.remove(at);
            }
        }
    }
}
