//! Cuts text into pieces of whole records, and knows each prefix by its hash.

use std::io::{self, Read};

use memchr::{memchr, memchr_iter};
use xxhash_rust::xxh3::Xxh3Default;

use super::framing::{Framing, Record};
use super::input::{BLOCK_BYTES, Buffer};
use super::{MAX_RECORD_BYTES, Mark};

/// Bounds the memory that a block of tiny bad records takes once each has a reason.
const MAX_BLOCK_RECORDS: usize = 1 << 17;
/// The longest piece, and so the furthest that one mark is from the next.
const MAX_PIECE_BYTES: usize = MAX_RECORD_BYTES + 2;
/// How much of an over-long line is kept to show.
const SHOWN_BYTES: usize = 64 << 10;

pub struct Cutter<R> {
    pub framing: Framing,
    input: R,
    ended: bool,
    buffer: Buffer,
    /// Of the bytes before the buffer: their length, hash, line endings and last byte that is not white space.
    offset: u64,
    hasher: Xxh3Default,
    lines: u64,
    pub last_byte: u8,
    /// The buffer starts within an over-long line.
    overlong: bool,
    /// A piece has been cut where the text ends. Had there been more, it and those after it might have been others.
    pub is_unended: bool,
    /// The known prefixes beyond the one that was passed over. They end within a record.
    pub torn: Vec<Mark>,
}

pub struct Piece {
    pub text: Buffer,
    pub first_line: u64,
    pub lines: usize,
    /// The text is only the start of a line that is too long.
    pub overlong: bool,
}

impl<R: Read> Cutter<R> {
    pub fn new(input: R) -> Self {
        Self {
            framing: Framing::Lines,
            input,
            ended: false,
            buffer: Buffer::default(),
            offset: 0,
            hasher: Xxh3Default::new(),
            lines: 0,
            last_byte: 0,
            overlong: false,
            is_unended: false,
            torn: Vec::new(),
        }
    }

    /// The prefix that has been passed.
    pub fn mark(&self) -> Mark {
        Mark { end: self.offset, hash: self.hasher.digest128() }
    }

    /// The next `len` bytes, or all that are left.
    pub fn peek(&mut self, len: usize) -> io::Result<&[u8]> {
        while !self.ended && self.buffer.bytes().len() < len {
            self.ended = !self.buffer.read_from(&mut self.input, len)?;
        }
        let bytes = self.buffer.bytes();
        Ok(&bytes[..len.min(bytes.len())])
    }

    /// Passes over bytes that have been peeked.
    pub fn skip(&mut self, len: usize) {
        self.account(len);
        self.buffer.consume(len);
    }

    /// Makes the next `len` bytes part of the prefix, and returns their number of line endings.
    fn account(&mut self, len: usize) -> usize {
        let bytes = &self.buffer.bytes()[..len];
        let mut lines = 0;
        // By pieces, so that the count finds them in the cache.
        for piece in bytes.chunks(16 << 10) {
            self.hasher.update(piece);
            lines += memchr_iter(b'\n', piece).count();
        }
        self.last_byte = bytes.trim_ascii_end().last().copied().unwrap_or(self.last_byte);
        self.offset += len as u64;
        self.lines += lines as u64;
        lines
    }

    /// The record that starts `from` bytes ahead; `None` when it is too long.
    pub fn record_at(&mut self, from: usize) -> io::Result<Option<Record>> {
        let (framing, mut window) = (self.framing, 4096);
        loop {
            let text = self.peek(from + window)?;
            let last_try = text.len() < from + window || window == MAX_PIECE_BYTES;
            match framing.record(text, from, last_try) {
                Some(record) if record.span.end - from <= MAX_RECORD_BYTES => return Ok(Some(record)),
                _ if last_try => return Ok(None),
                _ => window = (window * 8).min(MAX_PIECE_BYTES),
            }
        }
    }

    pub fn next_piece(&mut self) -> io::Result<Option<Piece>> {
        let (framing, first_line, in_overlong) = (self.framing, self.lines + 1, self.overlong);
        let text = self.peek(BLOCK_BYTES)?;
        if text.is_empty() {
            return Ok(None);
        }
        if in_overlong {
            // The rest of the line goes in empty pieces, so that marks stay close together.
            let end = memchr(b'\n', text);
            let len = end.map_or(text.len(), |at| at + 1);
            self.overlong = end.is_none();
            self.skip(len);
            return Ok(Some(Piece { text: Buffer::default(), first_line, lines: 0, overlong: false }));
        }
        let mut len = framing.whole_records(text);
        if len == 0 {
            // A long record, or the last, which may be half written: either is a piece of its own.
            let Some(record) = self.record_at(0)? else { return self.start_overlong().map(Some) };
            (len, self.is_unended) = (record.next, self.ended);
        } else if is_crowded(framing, &text[..len]) {
            len = framing.records(&text[..len]).nth(MAX_BLOCK_RECORDS - 1).map_or(len, |record| record.next);
        }
        let lines = self.account(len);
        Ok(Some(Piece { text: self.buffer.split_to(len, !self.ended), first_line, lines, overlong: false }))
    }

    fn start_overlong(&mut self) -> io::Result<Piece> {
        let first_line = self.lines + 1;
        if matches!(self.framing, Framing::Objects) {
            let limit = MAX_RECORD_BYTES >> 20;
            return Err(io::Error::other(format!("the object after line {first_line} is over {limit} MiB; split it")));
        }
        let shown = memchr(b'\n', self.peek(SHOWN_BYTES)?).unwrap_or(SHOWN_BYTES);
        self.account(shown);
        self.overlong = true;
        Ok(Piece { text: self.buffer.split_to(shown, true), first_line, lines: 0, overlong: true })
    }

    /// Passes over the longest prefix that one of the marks names, and returns its number of records.
    pub fn skip_known(&mut self, known: &[Mark]) -> io::Result<u64> {
        let mut known = known.to_vec();
        known.sort_by_key(|mark| mark.end);
        // The probe runs ahead of the last match by no more than a piece: an earlier input that agrees with this
        // one for longer left a mark within that reach.
        let (mut probe, mut probed, mut records) = (self.hasher.clone(), 0, 0);
        for mark in known {
            let Some(ahead) = mark.end.checked_sub(self.offset) else { continue };
            if ahead > MAX_PIECE_BYTES as u64 {
                break;
            }
            let len = ahead as usize;
            let Some(unprobed) = self.peek(len)?.get(probed..len) else { break };
            probe.update(unprobed);
            probed = len;
            if probe.digest128() != mark.hash {
                continue;
            }
            self.torn.push(mark);
            if let Some(passed) = self.pass_records(len)? {
                (records, probed) = (records + passed, 0);
                self.torn.clear();
            }
        }
        Ok(records)
    }

    /// Passes over `len` bytes and counts their records, unless that would end within a record.
    fn pass_records(&mut self, len: usize) -> io::Result<Option<u64>> {
        let (mut at, mut records, mut overlong) = (0, 0, self.overlong);
        while at < len {
            if overlong {
                let end = memchr(b'\n', &self.buffer.bytes()[at..len]);
                (at, overlong) = end.map_or((len, true), |end| (at + end + 1, false));
            } else if let Some(record) = self.record_at(at)? {
                if record.span.start < len && len < record.span.end {
                    return Ok(None);
                }
                records += u64::from(record.span.end <= len && !record.is_blank(self.buffer.bytes()));
                at = record.next;
            } else {
                (records, overlong) = (records + 1, true);
            }
        }
        self.overlong = overlong;
        self.skip(len);
        Ok(Some(records))
    }
}

/// Whether the text may hold more records than a block should.
fn is_crowded(framing: Framing, text: &[u8]) -> bool {
    let count = |byte: u8| memchr_iter(byte, text).count();
    count(b'\n') + if matches!(framing, Framing::Objects) { 2 * count(b'{') } else { 0 } > MAX_BLOCK_RECORDS
}
