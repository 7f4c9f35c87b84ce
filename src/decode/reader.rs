//! Opens an input, tells its format and hands out its blocks.

mod sample;

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatch;
use xxhash_rust::xxh3::Xxh3Default;

pub use sample::Sample;

use super::csv::{Dialect, Table};
use super::cutter::{Cutter, Piece};
use super::framing::Framing;
use super::input::{self, Decompressed};
use super::layout::Layout;
use super::parquet::{self, ParquetFile};
use super::rows::{Rows, Text};
use super::{Decoded, Format, MAX_RECORD_BYTES, Mark, Origin, batch, json};
use crate::error::{Error, Result};
use crate::pipeline::Pipeline;

/// How much of the start of a text tells its format.
const OPENING_BYTES: usize = 64 << 10;

/// Cuts one input into blocks of whole records. For text that is cheap: the work is in [`Block::decode`].
pub struct Reader<R> {
    layout: Arc<Layout>,
    head: u128,
    source: Source<R>,
}

enum Source<R> {
    Text { cutter: Box<Cutter<Decompressed<R>>>, syntax: Syntax },
    Parquet(Box<ParquetFile>),
}

#[derive(Clone)]
enum Syntax {
    JsonLines,
    JsonObjects,
    JsonArray,
    Table(Arc<Table>),
}

impl Syntax {
    fn framing(&self) -> Framing {
        match self {
            Self::JsonLines => Framing::Lines,
            Self::JsonObjects | Self::JsonArray => Framing::Objects,
            Self::Table(table) => Framing::Cells(table.dialect),
        }
    }
}

impl<R: Read> Reader<R> {
    /// gzip, zstd and Parquet are told by their first bytes. Parquet is copied to an unlinked file in `scratch`.
    /// Text with no format given is JSON if it opens with `{` or `[`, and CSV otherwise.
    pub fn open(pipeline: &Arc<Pipeline>, stream: usize, origin: Origin, input: R, scratch: &Path) -> Result<Self> {
        let layout = Layout::new(pipeline, stream, origin)?;
        let unreadable = |error| layout.unreadable(error);
        let mut cutter = Cutter::new(Decompressed::new(input).map_err(unreadable)?);
        let opening = cutter.peek(8).map_err(unreadable)?;
        if opening.starts_with(parquet::MAGIC) {
            let (file, hash) = spool(&layout, cutter, scratch)?;
            return Self::of_parquet(layout, file, hash);
        }
        check_is_text(&layout, opening)?;
        if opening.starts_with("\u{feff}".as_bytes()) {
            cutter.skip(3);
        }

        let mut head = partition_hasher(&layout);
        let syntax = read_syntax(&layout, &mut cutter, &mut head)?;
        cutter.framing = syntax.framing();
        let first = first_record(&mut cutter).map_err(unreadable)?;
        head.update(&first.0);
        let source = Source::Text { cutter: Box::new(cutter), syntax };
        Ok(Self { layout: Arc::new(layout), head: head.digest128(), source })
    }

    fn of_parquet(layout: Layout, file: File, hash: u128) -> Result<Self> {
        let file = ParquetFile::open(file, hash).map_err(|cause| layout.unreadable(cause))?;
        let mut head = partition_hasher(&layout);
        head.update(&hash.to_le_bytes());
        Ok(Self { layout: Arc::new(layout), head: head.digest128(), source: Source::Parquet(Box::new(file)) })
    }

    /// A hash of the partition values, the header and the first record: equal for a file and the same file grown.
    /// For Parquet it covers the whole file.
    pub fn head(&self) -> u128 {
        self.head
    }

    /// Passes over the longest prefix that one of the marks names and that ends between records, and returns its
    /// number of records. Call it before [`Self::next_block`], with the mark of every block taken from such inputs.
    pub fn skip_known(&mut self, known: &[Mark]) -> Result<u64> {
        match &mut self.source {
            Source::Text { cutter, .. } => cutter.skip_known(known).map_err(|error| self.layout.unreadable(error)),
            Source::Parquet(file) => Ok(file.skip_known(known)),
        }
    }

    /// The known prefixes that turned out to end within a record. What their last blocks gave is read again.
    pub fn torn(&self) -> &[Mark] {
        match &self.source {
            Source::Text { cutter, .. } => &cutter.torn,
            Source::Parquet(_) => &[],
        }
    }

    /// About 4 MiB of text or 16,384 Parquet rows. A last line without a line ending is a block of its own.
    pub fn next_block(&mut self) -> Result<Option<Block>> {
        let layout = &self.layout;
        let (content, mark) = match &mut self.source {
            Source::Text { cutter, syntax } => match cutter.next_piece().map_err(|error| layout.unreadable(error))? {
                Some(piece) => (Content::Text(piece, syntax.clone()), cutter.mark()),
                None if matches!(syntax, Syntax::JsonArray) && cutter.last_byte != b']' => {
                    return Err(layout.unreadable("its JSON array is not closed, so it is cut off; copy it again"));
                }
                None => return Ok(None),
            },
            Source::Parquet(file) => match file.next_batch().map_err(|cause| layout.unreadable(cause))? {
                Some(batch) => (Content::Batch(batch), file.mark()),
                None => return Ok(None),
            },
        };
        let is_unended = matches!(&self.source, Source::Text { cutter, .. } if cutter.is_unended);
        Ok(Some(Block { layout: Arc::clone(layout), mark, is_unended, content }))
    }
}

impl Reader<File> {
    /// As [`Self::open`], but Parquet is read in place and not hashed, so its `head` and marks identify nothing.
    pub fn open_file(
        pipeline: &Arc<Pipeline>,
        stream: usize,
        origin: Origin,
        mut file: File,
        scratch: &Path,
    ) -> Result<Self> {
        // A pipe cannot be rewound, and is read as any other input.
        if file.rewind().is_ok() {
            let layout = Layout::new(pipeline, stream, origin.clone())?;
            let (magic, _) = input::peek(&file).map_err(|error| layout.unreadable(error))?;
            file.rewind().map_err(|error| layout.unreadable(error))?;
            if magic == parquet::MAGIC {
                return Self::of_parquet(layout, file, 0);
            }
        }
        Self::open(pipeline, stream, origin, file, scratch)
    }
}

fn partition_hasher(layout: &Layout) -> Xxh3Default {
    let mut hasher = Xxh3Default::new();
    for (name, value) in &layout.origin.partition {
        hasher.update(format!("{name}={value}\0").as_bytes());
    }
    hasher
}

/// Parquet is read from its end, so it has to be in a file.
fn spool(layout: &Layout, mut cutter: Cutter<impl Read>, scratch: &Path) -> Result<(File, u128)> {
    let no_room = |error: io::Error| {
        Error::Unavailable(format!("cannot keep a copy of {} in {}: {error}", layout.origin.name, scratch.display()))
    };
    let mut file = tempfile::tempfile_in(scratch).map_err(no_room)?;
    loop {
        let bytes = cutter.peek(OPENING_BYTES).map_err(|error| layout.unreadable(error))?;
        let len = bytes.len();
        if len == 0 {
            return Ok((file, cutter.mark().hash));
        }
        file.write_all(bytes).map_err(no_room)?;
        cutter.skip(len);
    }
}

fn check_is_text(layout: &Layout, opening: &[u8]) -> Result<()> {
    let fault = match opening {
        [] => return Ok(()),
        _ if layout.origin.format == Some(Format::Parquet) => {
            "it does not begin as Parquet does; check its name or type"
        }
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => "it is UTF-16; save it as UTF-8",
        [b'P', b'K', 3, 4, ..] => "it is a zip archive or a workbook; unpack it, or save it as CSV",
        [0xfd, b'7', b'z', ..] | [b'B', b'Z', b'h', _, b'1', b'A', ..] => {
            "it is xz or bzip2; unpack it, or use gzip or zstd"
        }
        _ => return Ok(()),
    };
    Err(layout.unreadable(fault))
}

/// Tells the syntax from the first lines. A header is passed over, and added to `head`.
fn read_syntax(layout: &Layout, cutter: &mut Cutter<impl Read>, head: &mut Xxh3Default) -> Result<Syntax> {
    let unreadable = |error| layout.unreadable(error);
    let opening = cutter.peek(OPENING_BYTES).map_err(unreadable)?.trim_ascii_start();
    let first_line = opening.split(|byte| *byte == b'\n').next().unwrap_or_default();
    let options = &layout.stream().csv;
    let delimiter = match (layout.origin.format, opening.first()) {
        (Some(Format::Json), _) | (None, Some(b'{' | b'[')) | (_, None) => return Ok(json_syntax(opening, first_line)),
        (Some(Format::Tsv), _) => options.delimiter.unwrap_or(b'\t'),
        _ => options.delimiter.unwrap_or_else(|| Dialect::guess_delimiter(first_line)),
    };
    // Until the number of cells is known, only a header may be trusted to pass the end of its line.
    if options.header {
        cutter.framing = Framing::Cells(Dialect::first(delimiter));
    }
    let (first, len) = first_record(cutter).map_err(unreadable)?;
    if options.header {
        let len = len.ok_or_else(|| layout.unreadable(format_args!("in the header, {}", too_long())))?;
        head.update(&first);
        head.update(b"\n");
        cutter.skip(len);
    }
    Ok(Syntax::Table(Arc::new(Table::new(layout, delimiter, &first)?)))
}

fn json_syntax(opening: &[u8], first_line: &[u8]) -> Syntax {
    let after = |len: usize| opening[len..].trim_ascii_start().first();
    let is_unfinished =
        || serde_json::from_slice::<serde::de::IgnoredAny>(first_line).is_err_and(|error| error.is_eof());
    match opening.first() {
        Some(b'[') if matches!(after(1), Some(b'{' | b']') | None) => Syntax::JsonArray,
        Some(b'{') if matches!(after(first_line.len()), Some(b'"' | b',')) && is_unfinished() => Syntax::JsonObjects,
        _ => Syntax::JsonLines,
    }
}

/// The first record that is not blank and the length through its end; of one that is too long, only its start.
fn first_record(cutter: &mut Cutter<impl Read>) -> io::Result<(Vec<u8>, Option<usize>)> {
    let mut at = 0;
    while let Some(record) = cutter.record_at(at)? {
        let text = cutter.peek(record.next)?;
        if !record.is_blank(text) || record.next == at || at > OPENING_BYTES {
            return Ok((text[record.span].to_vec(), Some(record.next)));
        }
        at = record.next;
    }
    Ok((cutter.peek(OPENING_BYTES)?.to_vec(), None))
}

fn too_long() -> String {
    format!("the line is longer than {} MiB; put each record on a line of its own", MAX_RECORD_BYTES >> 20)
}

/// Whole records of one input, ready to be decoded on any thread.
pub struct Block {
    layout: Arc<Layout>,
    mark: Mark,
    /// It may be [torn](Reader::torn), if the input is a file that is still being written.
    pub is_unended: bool,
    content: Content,
}

enum Content {
    Text(Piece, Syntax),
    Batch(RecordBatch),
}

impl Block {
    /// The prefix of the input that ends with this block.
    pub fn mark(&self) -> Mark {
        self.mark
    }

    /// The bytes that it holds.
    pub fn size(&self) -> usize {
        match &self.content {
            Content::Text(piece, _) => piece.text.bytes().len(),
            Content::Batch(batch) => parquet::expanded_bytes(batch),
        }
    }

    pub fn decode(self) -> Result<Decoded> {
        let (piece, syntax) = match &self.content {
            Content::Text(piece, syntax) => (piece, syntax),
            Content::Batch(rows) => {
                return batch::decode(&self.layout, rows, self.mark.end + 1 - rows.num_rows() as u64);
            }
        };
        let text = Text { bytes: piece.text.bytes(), first_line: piece.first_line, records: piece.lines.max(1) };
        match syntax {
            _ if piece.overlong => {
                let mut rows = Rows::new(&self.layout, text, &[]);
                rows.reject(0..text.bytes.len(), too_long());
                rows.finish()
            }
            Syntax::Table(table) => table.decode(&self.layout, text),
            _ => json::decode(&self.layout, text, syntax.framing()),
        }
    }
}
