//! A file's pages, each checked before the library sets memory aside for the values that it claims.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use flate2::bufread::MultiGzDecoder;
use parking_lot::Mutex;
use parquet::arrow::arrow_reader::RowGroups;
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{Page, PageIterator, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;

use super::footer::{page_claim, varint};
use super::size::slot_bytes;

/// Writers end a page long before this.
const MOST_VALUES: u32 = 1 << 26;
/// For the pages that one batch of rows opens. Some writers give a row group one page in each column.
const MOST_OPENED_BYTES: usize = 1 << 30;
/// The most bytes that one byte of each can become.
const GZIP_RATIO: usize = 1032;
const LZ4_RATIO: usize = 255;
/// How LZ4's frame begins, in its present and its old form.
const LZ4_FRAMES: [&[u8]; 2] = [b"\x04\x22\x4d\x18", b"\x02\x21\x4c\x18"];

#[derive(Clone)]
pub struct Chunks {
    file: Arc<File>,
    metadata: Arc<ParquetMetaData>,
    /// What the pages that the present batch has opened can grow to.
    opened_bytes: Arc<AtomicUsize>,
}

/// One column's chunks, from a row group on.
struct Column {
    chunks: Chunks,
    column: usize,
    groups: std::ops::RangeFrom<usize>,
}

/// The file as the library reads one chunk of it: a page's header by `get_read`, and then its body by `get_bytes`.
struct Bodies {
    chunks: Chunks,
    codec: Compression,
    /// Of the last two readers. After a peek at a header, the library opens one at the body too.
    starts: Mutex<[u64; 2]>,
}

struct Pages {
    pages: SerializedPageReader<Bodies>,
    /// How many of repetition and definition levels the column has.
    levels: usize,
    /// For each value within a list, of which one row can have any number. Zero outside lists.
    element_bytes: usize,
    opened_bytes: Arc<AtomicUsize>,
}

impl Chunks {
    pub fn new(file: File, metadata: ParquetMetaData) -> Self {
        Self { file: Arc::new(file), metadata: Arc::new(metadata), opened_bytes: Arc::default() }
    }

    pub fn begin_batch(&self) {
        self.opened_bytes.store(0, Relaxed);
    }
}

impl RowGroups for Chunks {
    fn num_rows(&self) -> usize {
        self.row_groups().fold(0, |rows, group| rows.saturating_add(group.num_rows() as usize))
    }

    fn column_chunks(&self, column: usize) -> Result<Box<dyn PageIterator>> {
        Ok(Box::new(Column { chunks: self.clone(), column, groups: 0.. }))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(self.metadata.row_groups().iter())
    }

    fn metadata(&self) -> &ParquetMetaData {
        &self.metadata
    }
}

impl PageIterator for Column {}

impl Iterator for Column {
    type Item = Result<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        let Chunks { metadata, opened_bytes, .. } = &self.chunks;
        let group = metadata.row_groups().get(self.groups.next()?)?;
        let (chunk, opened_bytes) = (group.column(self.column), Arc::clone(opened_bytes));
        let column = chunk.column_descr();
        let levels = usize::from(column.max_rep_level() > 0) + usize::from(column.max_def_level() > 0);
        let element_bytes = if column.max_rep_level() > 0 { slot_bytes(column) } else { 0 };
        let bodies = Bodies { chunks: self.chunks.clone(), codec: chunk.compression(), starts: Mutex::default() };
        let pages = SerializedPageReader::new(Arc::new(bodies), chunk, group.num_rows() as usize, None);
        Some(pages.map(|pages| Box::new(Pages { pages, levels, element_bytes, opened_bytes }) as _))
    }
}

impl Length for Bodies {
    fn len(&self) -> u64 {
        self.chunks.file.len()
    }
}

impl ChunkReader for Bodies {
    type T = BufReader<File>;

    fn get_read(&self, start: u64) -> Result<Self::T> {
        let mut starts = self.starts.lock();
        *starts = [starts[1], start];
        self.chunks.file.get_read(start)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        let Chunks { file, opened_bytes, .. } = &self.chunks;
        let header = self.starts.lock().iter().copied().rfind(|&header| header < start).unwrap_or(start);
        let claim = page_claim(&file.get_bytes(header, (start - header) as usize)?);
        let claim = claim.ok_or_else(|| ParquetError::General("a page's header cannot be read".into()))?;
        let opened = opened_bytes.load(Relaxed);
        check_opened(opened + claim.bytes.max(length))?;
        let body = file.get_bytes(start, length)?;
        if let Some(packed) = claim.packed_from.and_then(|from| body.get(from..)) {
            check_unpacked(packed, self.codec, claim.bytes, opened)?;
        }
        Ok(body)
    }
}

/// With these codecs the library unpacks all that a page holds, and only then compares that with the `claimed` bytes.
fn check_unpacked(packed: &[u8], codec: Compression, claimed: usize, opened: usize) -> Result<()> {
    let at_worst = |ratio: usize| check_opened(opened + packed.len() * ratio);
    let by_trial = |unpacked: &mut dyn Read| match io::copy(&mut unpacked.take(claimed as u64 + 1), &mut io::sink()) {
        Ok(bytes) if bytes > claimed as u64 => {
            Err(ParquetError::General("a page is larger than its header says".into()))
        }
        // The library meets any fault at the same place, and names it.
        _ => Ok(()),
    };
    match codec {
        Compression::GZIP(_) => at_worst(GZIP_RATIO).or_else(|_| by_trial(&mut MultiGzDecoder::new(packed))),
        Compression::BROTLI(_) => by_trial(&mut brotli::Decompressor::new(packed, 64 << 10)),
        // Only early versions of the library wrote frames, and in small pages.
        Compression::LZ4 if LZ4_FRAMES.iter().any(|magic| packed.starts_with(magic)) => at_worst(LZ4_RATIO),
        _ => Ok(()),
    }
}

fn check_opened(bytes: usize) -> Result<()> {
    if bytes > MOST_OPENED_BYTES {
        let gibibytes = MOST_OPENED_BYTES >> 30;
        return Err(ParquetError::General(format!("pages that are read together grow to over {gibibytes} GiB")));
    }
    Ok(())
}

impl Iterator for Pages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

impl PageReader for Pages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        let Some(page) = self.pages.get_next_page()? else { return Ok(None) };
        let shared = shared_bytes(&page, self.levels).filter(|_| page.num_values() <= MOST_VALUES);
        let shared =
            shared.ok_or_else(|| ParquetError::General("a page claims more values than it can hold".into()))?;
        let bytes = page.buffer().len() + shared + page.num_values() as usize * self.element_bytes;
        check_opened(self.opened_bytes.fetch_add(bytes, Relaxed) + bytes)?;
        Ok(Some(page))
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.pages.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.pages.skip_next_page()
    }
}

/// The bytes that a page's values take over from those before them. `None` if it cannot hold what it claims.
fn shared_bytes(page: &Page, levels: usize) -> Option<usize> {
    let has_prefixes = match page.encoding() {
        _ if page.is_dictionary_page() => return (page.num_values() as usize <= 8 * page.buffer().len()).then_some(0),
        Encoding::DELTA_LENGTH_BYTE_ARRAY => false,
        Encoding::DELTA_BYTE_ARRAY => true,
        _ => return Some(0),
    };
    let mut bytes = &page.buffer()[..];
    match page {
        Page::DataPageV2 { def_levels_byte_len, rep_levels_byte_len, .. } => {
            bytes = bytes.get(*def_levels_byte_len as usize + *rep_levels_byte_len as usize..)?;
        }
        _ => {
            for _ in 0..levels {
                let (len, rest) = bytes.split_first_chunk()?;
                bytes = rest.get(u32::from_le_bytes(*len) as usize..)?;
            }
        }
    }
    // A page of nulls may have no values at all.
    if bytes.is_empty() {
        return Some(0);
    }
    let prefixes = if has_prefixes { sum_lengths(&mut bytes, page.num_values())? } else { 0 };
    sum_lengths(&mut bytes, page.num_values()).map(|_| prefixes)
}

/// Passes over a run of `DELTA_BINARY_PACKED` lengths and adds them up, unless it claims more than `most`.
fn sum_lengths(bytes: &mut &[u8], most: u32) -> Option<usize> {
    let signed = |zigzag: u64| ((zigzag >> 1) ^ (zigzag & 1).wrapping_neg()) as u32;
    let (block, parts, count, mut length) = (varint(bytes)?, varint(bytes)?, varint(bytes)?, signed(varint(bytes)?));
    let part = block.checked_div(parts).filter(|_| count <= most.into() && block <= MOST_VALUES.into())? as usize;
    let (mut left, mut sum) = (count.saturating_sub(1) as usize, length as usize);
    while left > 0 {
        let least_delta = signed(varint(bytes)?);
        for &width in bytes.split_off(..usize::try_from(parts).ok()?)? {
            let (width, values) = (usize::from(width), part.min(left));
            for value in 0..values {
                length = length.wrapping_add(least_delta).wrapping_add(bits(bytes, value * width, width)?);
                sum += length as usize;
            }
            if values > 0 {
                // Some writers do not pad the last part.
                *bytes = bytes.get(part * width / 8..).unwrap_or_default();
            }
            left -= values;
        }
    }
    Some(sum)
}

/// The number of `width` bits that starts at bit `start`.
fn bits(bytes: &[u8], start: usize, width: usize) -> Option<u32> {
    let holding = bytes.get(start / 8..(start + width).div_ceil(8)).filter(|_| width <= 32)?;
    let word = holding.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
    Some((word >> (start % 8) & ((1 << width) - 1)) as u32)
}
