//! The fast path, for streams whose columns are top-level fields.
//!
//! Lines of one log have the same keys in the same order. So each key remembers the bytes that followed its value
//! last time, up to the next value, and one comparison takes the place of parsing and finding a key.

use hashbrown::HashMap;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::general::is_too_deep;
use super::push_json;
use super::scan::{self, WINDOW};
use crate::decode::MAX_NESTING;
use crate::decode::builder::Values;
use crate::decode::layout::{Layout, path_of};
use crate::decode::rows::Rows;
use crate::decode::time::epoch_to_micros;

/// Records whose keys are data would fill the table without end.
const MAX_KEYS: usize = 1024;
/// The key that stands for both the start and the end of a record.
const EDGE: usize = 0;

pub struct Flat<'a> {
    keys: Vec<Key<'a>>,
    by_name: HashMap<&'a str, usize>,
    /// Counts the records tried.
    serial: usize,
    /// The keys of the record in progress that no finished record had.
    new_keys: Vec<usize>,
}

struct Key<'a> {
    name: &'a str,
    column: Option<usize>,
    /// The column takes epoch numbers.
    is_epoch: bool,
    /// The last record that had it; 0 until a record with it is finished.
    serial: usize,
    next: Guess,
}

/// The bytes between one value and the next, such as `,"slot":`, and the key in them.
#[derive(Clone, Copy)]
struct Guess {
    bytes: [u64; 4],
    mask: [u64; 4],
    len: usize,
    key: usize,
}

impl Guess {
    const NEVER: Self = Self { bytes: [1; 4], mask: [0; 4], len: 0, key: EDGE };

    fn new(between: &[u8], key: usize) -> Self {
        let Some(ones) = [0xff; WINDOW].get(..between.len()) else { return Self::NEVER };
        let words = |bytes| scan::words(&scan::padded(bytes, 0));
        Self { bytes: words(between), mask: words(ones), len: between.len(), key }
    }

    #[inline(always)]
    fn holds(&self, text: &[u8], at: usize) -> bool {
        let words = scan::words(&scan::window(text, at));
        (0..4).fold(0, |differences, at| differences | ((words[at] & self.mask[at]) ^ self.bytes[at])) == 0
    }
}

impl<'a> Flat<'a> {
    /// `None` when the stream has nested paths, or reads a field twice.
    pub fn new(layout: &'a Layout) -> Option<Self> {
        let stream = layout.stream();
        let edge = Key { name: "", column: None, is_epoch: false, serial: 0, next: Guess::NEVER };
        let mut flat = Self { keys: vec![edge], by_name: HashMap::new(), serial: 0, new_keys: Vec::new() };
        for &at in &layout.inputs {
            let name = path_of(&stream.columns[at]);
            if name.contains('.') || flat.by_name.contains_key(name) {
                return None;
            }
            flat.add_key(name, Some(at), stream.columns[at].format.is_none());
        }
        (stream.unnest.is_none() && layout.only_element.is_none()).then_some(flat)
    }

    fn add_key(&mut self, name: &'a str, column: Option<usize>, is_epoch: bool) -> usize {
        self.by_name.insert(name, self.keys.len());
        self.keys.push(Key { name, column, is_epoch, serial: 0, next: Guess::NEVER });
        self.keys.len() - 1
    }

    /// Adds a row for each line from `at`, and returns where it met one that it leaves to the general path.
    /// `text` starts at `offset` in the block.
    pub fn read_lines(&mut self, rows: &mut Rows<'_>, text: &'a str, mut at: usize, offset: usize) -> usize {
        let inputs = rows.layout.inputs.len();
        while at < text.len() {
            let line = self.read_object(rows, text, at).and_then(|(end, columns)| match text.as_bytes()[end..] {
                [b'\n', ..] => Some((end, end + 1, columns)),
                [b'\r', b'\n', ..] => Some((end, end + 2, columns)),
                [] => Some((end, end, columns)),
                _ => None,
            });
            let Some((end, next, columns)) = line else {
                self.new_keys.drain(..).for_each(|key| self.keys[key].serial = 0);
                rows.abandon_row();
                break;
            };
            if !self.new_keys.is_empty() {
                self.report_new_keys(rows);
            }
            let span = offset + at..offset + end;
            if columns == inputs {
                rows.end_full_row(span)
            } else {
                rows.end_row(span)
            }
            at = next;
        }
        at
    }

    #[cold]
    fn report_new_keys(&mut self, rows: &mut Rows<'_>) {
        for key in self.new_keys.drain(..) {
            match self.keys[key].column {
                Some(column) => rows.present[column] = true,
                None => rows.undeclared.note_name(self.keys[key].name),
            }
        }
    }

    /// Returns the position after the object, and how many columns it had.
    #[inline(always)]
    fn read_object(&mut self, rows: &mut Rows<'_>, text: &'a str, mut at: usize) -> Option<(usize, usize)> {
        let bytes = text.as_bytes();
        let (mut current, mut columns) = (EDGE, 0);
        self.serial += 1;
        loop {
            let guess = &self.keys[current].next;
            (current, at) =
                if guess.holds(bytes, at) { (guess.key, at + guess.len) } else { self.learn(current, text, at)? };
            if current == EDGE {
                return Some((at, columns));
            }
            let key = &mut self.keys[current];
            match std::mem::replace(&mut key.serial, self.serial) {
                0 => self.new_keys.push(current),
                last if last == self.serial => return None,
                _ => {}
            }
            let Some(column) = key.column else {
                at = read_undeclared(rows, key.name, text, at)?;
                continue;
            };
            columns += 1;
            let plain = match &mut rows.columns[column].values {
                Values::Text(texts) => {
                    let end = scan::copy_string(bytes, at, &mut texts.bytes);
                    if end.is_some() {
                        texts.end_value()
                    } else {
                        texts.abandon_value()
                    }
                    end
                }
                Values::Int(values) => scan::integer(bytes, at).map(|(value, end)| {
                    values.push(value);
                    end
                }),
                Values::Time(values, _) if key.is_epoch => scan::integer(bytes, at).and_then(|(value, end)| {
                    values.push(epoch_to_micros(value)?);
                    Some(end)
                }),
                _ => None,
            };
            at = match plain {
                Some(end) => end,
                None => read_declared(rows, column, text, at)?,
            };
        }
    }

    /// Parses what follows the value of `previous`, and makes it the guess for next time.
    #[inline(never)]
    fn learn(&mut self, previous: usize, text: &'a str, from: usize) -> Option<(usize, usize)> {
        let bytes = text.as_bytes();
        let mut at = after_spaces(bytes, from);
        let key = match (previous, *bytes.get(at)?) {
            (EDGE, b'{') | (1.., b',') => {
                let start = after_spaces(bytes, at + 1);
                let end = scan::plain_string(bytes, start)?;
                at = after_spaces(bytes, end);
                (*bytes.get(at)? == b':').then_some(())?;
                at = after_spaces(bytes, at + 1);
                let name = &text[start + 1..end - 1];
                match self.by_name.get(name) {
                    Some(key) => *key,
                    None if self.keys.len() < MAX_KEYS => self.add_key(name, None, false),
                    None => return None,
                }
            }
            (1.., b'}') => {
                at += 1;
                EDGE
            }
            _ => return None,
        };
        self.keys[previous].next = Guess::new(&bytes[from..at], key);
        Some((key, at))
    }
}

pub fn after_spaces(text: &[u8], at: usize) -> usize {
    at + text[at..].iter().take_while(|byte| matches!(byte, b' ' | b'\t')).count()
}

#[inline(never)]
fn read_declared(rows: &mut Rows<'_>, column: usize, text: &str, at: usize) -> Option<usize> {
    let (json, end) = any_value(text, at)?;
    push_json(rows, column, json);
    (!rows.has_failed()).then_some(end)
}

#[inline(always)]
fn read_undeclared(rows: &mut Rows<'_>, name: &str, text: &str, at: usize) -> Option<usize> {
    let (json, end) = any_value(text, at)?;
    let (members, bytes, value) = (&mut rows.undeclared.members, text.as_bytes(), end - json.len());
    if bytes[..value].ends_with(b"\":") {
        // Written without spaces, the member is just as it is to be kept.
        scan::copy(bytes, value - name.len() - 3..end, members);
    } else {
        // The name had no escapes, so it needs none.
        ["\"", name, "\":", json].iter().for_each(|part| members.extend_from_slice(part.as_bytes()));
    }
    members.push(b',');
    Some(end)
}

/// The well-formed value at `at`, if it ends within its line, and the position after it.
#[inline(always)]
pub fn any_value(text: &str, at: usize) -> Option<(&str, usize)> {
    let (bytes, word) = (text.as_bytes(), |word: &str| text[at..].starts_with(word).then_some(at + word.len()));
    let plain = match *bytes.get(at)? {
        b'"' => scan::plain_string(bytes, at),
        b'n' => word("null"),
        b't' => word("true"),
        b'f' => word("false"),
        _ => scan::plain_number(bytes, at),
    };
    plain.map(|end| (&text[at..end], end)).or_else(|| other_value(text, at))
}

#[inline(never)]
fn other_value(text: &str, from: usize) -> Option<(&str, usize)> {
    let (bytes, at) = (text.as_bytes(), after_spaces(text.as_bytes(), from));
    if at > from {
        return any_value(text, at);
    }
    // A number or a string cannot pass the end of its line, but white space and brackets can.
    let rest = match bytes.get(at)? {
        b'{' | b'[' => text[at..].split('\n').next()?,
        b'\r' | b'\n' => return None,
        _ => &text[at..],
    };
    let json = <&RawValue>::deserialize(&mut serde_json::Deserializer::from_str(rest)).ok()?.get();
    (!is_too_deep(json.as_bytes(), MAX_NESTING - 1)).then_some((json, at + json.len()))
}
