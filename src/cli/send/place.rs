//! Tells from a file's content how much of it has been shipped.
//!
//! Names and inodes do not last through rotation, copying and truncation. A file is known by its first lines and
//! by the bytes before the place that shipping has reached, which takes two small reads however large it is.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::sources::MOST_LINES_SHIPPED;

const HEAD_BYTES: usize = 16 << 10;
const HEAD_LINES: usize = 16;
const TAIL_BYTES: usize = 1 << 10;
const USUAL_BYTES: usize = 2 << 20;
/// A line that is longer still is shipped in parts, which the server rejects.
const MOST_BYTES: usize = 17 << 20;

/// How far one file has been shipped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Place {
    /// Random, so that it names the file among those of all senders.
    pub id: u64,
    /// The hashes of its first lines.
    head: Vec<u32>,
    end: u64,
    /// The hash of the bytes before `end`.
    tail: u64,
}

/// Lines to ship, and the place after them.
pub struct Lines {
    pub bytes: Vec<u8>,
    pub offset: u64,
    pub after: Place,
    /// The file had no more when it was read.
    pub is_all: bool,
}

impl Lines {
    /// The hash of the file's first line, if these lines begin it.
    pub fn opening(&self) -> Option<u32> {
        self.after.head.first().copied().filter(|_| self.offset == 0)
    }
}

/// What there is to do for a file.
pub enum Next {
    Ship(Lines),
    /// Nothing until it changes. It has the place with this id, and so many bytes of a line that has not ended.
    Wait {
        id: Option<u64>,
        unended: usize,
    },
    /// It changed while it was read.
    LookAgain,
}

fn read(file: &File, offset: u64, most: usize) -> io::Result<Vec<u8>> {
    let len = file.metadata()?.len().saturating_sub(offset).min(most as u64) as usize;
    let (mut bytes, mut filled) = (vec![0; len], 0);
    while let count @ 1.. = file.read_at(&mut bytes[filled..], offset + filled as u64)? {
        filled += count;
    }
    bytes.truncate(filled);
    Ok(bytes)
}

/// The length of the whole lines. A last line that is a whole JSON object needs no line break.
fn whole(text: &[u8]) -> usize {
    let ended = memchr::memrchr(b'\n', text).map_or(0, |at| at + 1);
    let rest = text[ended..].trim_ascii();
    let is_whole = rest.ends_with(b"}") && serde_json::from_slice::<serde::de::IgnoredAny>(rest).is_ok();
    if is_whole { text.len() } else { ended }
}

fn head(start: &[u8]) -> Vec<u32> {
    let start = &start[..start.len().min(HEAD_BYTES)];
    let lines = match whole(start) {
        0 if start.len() == HEAD_BYTES => start,
        len => &start[..len],
    };
    let lines = lines.split_inclusive(|&byte| byte == b'\n').take(HEAD_LINES);
    lines.map(|line| xxh3_64(line.trim_ascii_end()) as u32).collect()
}

fn tail(before: &[u8]) -> u64 {
    xxh3_64(&before[before.len().saturating_sub(TAIL_BYTES)..])
}

/// A file that `has_ended` has its last line shipped as it is.
pub fn next<'a>(file: &File, places: impl Iterator<Item = &'a Place>, has_ended: bool) -> io::Result<Next> {
    let opening = read(file, 0, HEAD_BYTES)?;
    if [&b"\x1f\x8b"[..], b"\x28\xb5\x2f\xfd", b"BZh", b"\xfd7zXZ", b"PAR1"]
        .iter()
        .any(|magic| opening.starts_with(magic))
    {
        return Err(io::Error::other("it is compressed, and is left out; `trueup load` reads gzip, zstd and Parquet"));
    }
    let first_lines = head(&opening);
    let is_alike = |place: &&Place| {
        // Only a file that has ended is shipped with no whole line.
        place.head.is_empty() == first_lines.is_empty() && place.head.iter().zip(&first_lines).all(|(a, b)| a == b)
    };
    let (mut known, mut longer) = (None::<&Place>, None);
    for place in places.filter(is_alike) {
        let from = place.end.saturating_sub(TAIL_BYTES as u64);
        let before = read(file, from, (place.end - from) as usize)?;
        if from + (before.len() as u64) < place.end {
            longer = Some(place.id).filter(|_| !first_lines.is_empty());
        } else if tail(&before) == place.tail && known.is_none_or(|other| other.end < place.end) {
            known = Some(place);
        }
    }
    match (known, longer) {
        // A copy that is being made, or that was made before the last lines were shipped.
        (None, Some(id)) => Ok(Next::Wait { id: Some(id), unended: 0 }),
        _ => lines_after(file, known, has_ended, &opening),
    }
}

/// What was compared is read again together with the lines, since the file may have been truncated meanwhile.
fn lines_after(file: &File, known: Option<&Place>, has_ended: bool, opening: &[u8]) -> io::Result<Next> {
    let offset = known.map_or(0, |place| place.end);
    let from = if offset <= HEAD_BYTES as u64 { 0 } else { offset - TAIL_BYTES as u64 };
    let start = (offset - from) as usize;
    let mut text = read(file, from, start + USUAL_BYTES)?;
    if text.len() == start + USUAL_BYTES && whole(&text[start..]) == 0 {
        text = read(file, from, start + MOST_BYTES)?;
    }
    let is_same = text.len() >= start && known.is_none_or(|place| tail(&text[..start]) == place.tail);
    if !is_same || from == 0 && !text.starts_with(opening) {
        return Ok(Next::LookAgain);
    }
    let new = &text[start..];
    let len = match whole(new) {
        0 if has_ended || new.len() == MOST_BYTES => new.len(),
        len => memchr::memchr_iter(b'\n', new).nth(MOST_LINES_SHIPPED - 1).map_or(len, |at| at + 1),
    };
    if len == 0 {
        return Ok(Next::Wait { id: known.map(|place| place.id), unended: new.len() });
    }
    let shipped = &text[..start + len];
    let after = Place {
        id: known.map_or_else(rand::random, |place| place.id),
        head: known.filter(|_| from > 0).map_or_else(|| head(shipped), |place| place.head.clone()),
        end: offset + len as u64,
        tail: tail(shipped),
    };
    Ok(Next::Ship(Lines {
        bytes: shipped[start..].to_vec(),
        offset,
        after,
        is_all: len == new.len() && len < USUAL_BYTES,
    }))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    /// All that is shipped of a file with this text.
    fn ship(places: &mut Vec<Place>, text: &str) -> String {
        let (mut file, mut shipped) = (tempfile::tempfile().unwrap(), Vec::new());
        file.write_all(text.as_bytes()).unwrap();
        while let Next::Ship(lines) = next(&file, places.iter(), false).unwrap() {
            places.retain(|place| place.id != lines.after.id);
            places.push(lines.after);
            shipped.extend(lines.bytes);
        }
        String::from_utf8(shipped).unwrap()
    }

    #[test]
    fn a_file_is_known_by_its_content() {
        let places = &mut Vec::new();
        assert_eq!(ship(places, "started\n{\"a\":1}\n{\"a\""), "started\n{\"a\":1}\n");
        assert_eq!(ship(places, "started\n{\"a\":1}\n{\"a\":2}"), "{\"a\":2}");
        assert_eq!(ship(places, "started\n{\"a\":1}\n{\"a\":2}\n{\"a\":3}\n"), "\n{\"a\":3}\n");
        assert_eq!(ship(places, "started\n{\"a\":1}\n{\"a"), "", "an earlier copy");
        assert_eq!(ship(places, "started\n{\"b\":1}\n"), "started\n{\"b\":1}\n", "another file that opens alike");
        assert_eq!(places.len(), 2);
    }

    #[test]
    fn long_files_and_long_lines_are_shipped_once() {
        let places = &mut Vec::new();
        let first = format!("{}\n{}", "x".repeat(USUAL_BYTES + 9), "{}\n".repeat(2 * MOST_LINES_SHIPPED));
        assert!(ship(places, &first) == first);
        assert_eq!(ship(places, &format!("{first}last\n")), "last\n");
    }
}
