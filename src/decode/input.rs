//! An input's bytes, decompressed, and the buffers that they are read into.

use std::io::{self, BufReader, Chain, Cursor, Read};

use flate2::read::MultiGzDecoder;
use parking_lot::Mutex;

pub const BLOCK_BYTES: usize = 4 << 20;
const FIRST_BYTES: usize = 64 << 10;
const SPARE_BUFFERS: usize = 8;

type Peeked<R> = Chain<Cursor<Vec<u8>>, R>;

/// The first four bytes of an input, and the input with them put back.
pub fn peek<R: Read>(mut input: R) -> io::Result<(Vec<u8>, Peeked<R>)> {
    let mut magic = Vec::new();
    input.by_ref().take(4).read_to_end(&mut magic)?;
    Ok((magic.clone(), Cursor::new(magic).chain(input)))
}

pub enum Decompressed<R> {
    Plain(Peeked<R>),
    Gzip(Box<MultiGzDecoder<Peeked<R>>>),
    Zstd(zstd::Decoder<'static, BufReader<Peeked<R>>>),
}

impl<R: Read> Decompressed<R> {
    pub fn new(input: R) -> io::Result<Self> {
        let (magic, input) = peek(input)?;
        Ok(match magic[..] {
            [0x1f, 0x8b, ..] => Self::Gzip(Box::new(MultiGzDecoder::new(input))),
            // A frame, or the skippable frame that `pzstd` begins with.
            [0x28, 0xb5, 0x2f, 0xfd] | [0x50, 0x2a, 0x4d, 0x18] => Self::Zstd(zstd::Decoder::new(input)?),
            _ => Self::Plain(input),
        })
    }
}

impl<R: Read> Read for Decompressed<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let (read, name) = match self {
            Self::Plain(input) => return input.read(into),
            Self::Gzip(input) => (input.read(into), "gzip"),
            Self::Zstd(input) => (input.read(into), "zstd"),
        };
        let explain = |error: io::Error| {
            io::Error::new(error.kind(), format!("its {name} data is cut off or damaged ({error}); copy it again"))
        };
        read.map_err(explain)
    }
}

/// Buffers of a block's size, kept because fresh ones must be zeroed and their pages faulted in.
static SPARE: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

/// Bytes that were read and not yet consumed.
#[derive(Default)]
pub struct Buffer {
    room: Vec<u8>,
    start: usize,
    end: usize,
}

impl Buffer {
    pub fn bytes(&self) -> &[u8] {
        &self.room[self.start..self.end]
    }

    pub fn consume(&mut self, len: usize) {
        self.start += len;
    }

    /// Reads once, towards holding `wanted` bytes. Returns false at the end of the input.
    pub fn read_from(&mut self, input: &mut impl Read, wanted: usize) -> io::Result<bool> {
        if self.end == self.room.len() {
            self.make_room(wanted);
        }
        loop {
            match input.read(&mut self.room[self.end..]) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
                Ok(read) => {
                    self.end += read;
                    return Ok(read > 0);
                }
            }
        }
    }

    /// Grows by steps, so that a small input takes a small buffer.
    fn make_room(&mut self, wanted: usize) {
        self.room.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        if self.room.len() < wanted {
            let size = (self.room.len() * 4).clamp(FIRST_BYTES, wanted.next_multiple_of(BLOCK_BYTES));
            self.move_to(size, 0);
        }
    }

    /// Goes on in other room with the bytes from `from`, and returns a buffer of those before.
    fn move_to(&mut self, size: usize, from: usize) -> Self {
        let rest = &self.bytes()[from..];
        let spare = if (BLOCK_BYTES / 4..=BLOCK_BYTES).contains(&size) { SPARE.lock().pop() } else { None };
        let mut room = spare.unwrap_or_else(|| vec![0; size]);
        room[..rest.len()].copy_from_slice(rest);
        let moved = Self { start: 0, end: rest.len(), room };
        self.end = self.start + from;
        std::mem::replace(self, moved)
    }

    /// Takes the first `len` bytes, copying only the smaller side.
    pub fn split_to(&mut self, len: usize, more_to_come: bool) -> Self {
        let rest = self.bytes().len() - len;
        if len > rest && len > FIRST_BYTES {
            return self.move_to(if more_to_come { rest.max(BLOCK_BYTES) } else { rest }, len);
        }
        let room = self.bytes()[..len].to_vec();
        self.consume(len);
        Self { room, start: 0, end: len }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.room.len() == BLOCK_BYTES {
            let mut spare = SPARE.lock();
            if spare.len() < SPARE_BUFFERS {
                spare.push(std::mem::take(&mut self.room));
            }
        }
    }
}
