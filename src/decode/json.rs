//! JSON records.
//!
//! `general` defines what a record means. `flat` and `general::nested` give the same rows several times faster for
//! the usual records, and leave the others to it.

mod flat;
mod general;
mod scan;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

use super::Decoded;
use super::framing::Framing;
use super::layout::Layout;
use super::rows::{NOT_UTF8, Rows, Text};
use crate::error::Result;
use flat::Flat;
use general::{General, Nested};

pub fn decode(layout: &Layout, text: Text<'_>, framing: Framing) -> Result<Decoded> {
    decode_with(layout, text, framing, true)
}

fn decode_with(layout: &Layout, text: Text<'_>, framing: Framing, is_fast: bool) -> Result<Decoded> {
    let mut rows = Rows::new(layout, text, &[]);
    let (general, mut flat) = (General::new(layout), Flat::new(layout).filter(|_| is_fast));
    let valid = simdutf8::basic::from_utf8(text.bytes).ok();
    let lines = valid.filter(|_| matches!(framing, Framing::Lines));
    let may_nest = is_fast && flat.is_none() && layout.only_element.is_none();
    let mut nested = valid.filter(|_| may_nest).map(|valid| Nested::new(&general, valid));
    let mut at = 0;
    loop {
        if let (Some(flat), Some(lines)) = (&mut flat, lines) {
            at = flat.read_lines(&mut rows, lines, at, 0);
        }
        let Some(record) = framing.record(text.bytes, at, true).filter(|record| record.next > at) else { break };
        at = record.next;
        if record.is_blank(text.bytes)
            || nested.as_mut().and_then(|fast| fast.read(&mut rows, record.span.clone())).is_some()
        {
            continue;
        }
        let Ok(json) = simdutf8::basic::from_utf8(&text.bytes[record.span.clone()]) else {
            rows.reject(record.span, NOT_UTF8.to_owned());
            continue;
        };
        let untried = flat.as_mut().filter(|_| lines.is_none() && !json.contains('\n'));
        if untried.is_none_or(|flat| flat.read_lines(&mut rows, json, 0, record.span.start) == 0) {
            general.read(&mut rows, json, record.span)?;
        }
    }
    rows.finish()
}

/// Adds a well-formed JSON value to a column.
fn push_json(rows: &mut Rows<'_>, column: usize, json: &str) {
    match json.as_bytes().first() {
        Some(b'n') => rows.push(column, None),
        Some(b'"') => match unquote(json) {
            Some(text) => rows.push(column, Some(&text)),
            None => {
                let name = &rows.layout.stream().columns[column].name;
                rows.fail(super::convert::reason(name, json, "has half of a surrogate pair; mend its \\u escapes"));
                rows.push(column, None);
            }
        },
        _ => rows.push(column, Some(json)),
    }
}

pub fn unquote(json: &str) -> Option<Cow<'_, str>> {
    if json.contains('\\') {
        serde_json::from_str(json).ok().map(Cow::Owned)
    } else {
        Some(json[1..json.len() - 1].into())
    }
}
