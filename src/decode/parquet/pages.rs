//! A file's pages, each checked before the library sets memory aside for the number of values that it claims.

use std::fs::File;
use std::sync::Arc;

use parquet::arrow::arrow_reader::RowGroups;
use parquet::basic::Encoding;
use parquet::column::page::{Page, PageIterator, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};
use parquet::file::serialized_reader::SerializedPageReader;

use super::footer::varint;

/// Writers end a page long before this.
const MOST_VALUES: u32 = 1 << 26;

#[derive(Clone)]
pub struct Chunks {
    pub file: Arc<File>,
    pub metadata: Arc<ParquetMetaData>,
}

/// One column's chunks, from a row group on.
struct Column(Chunks, usize, usize);

struct Pages {
    pages: SerializedPageReader<File>,
    /// How many of repetition and definition levels the column has.
    levels: usize,
}

impl RowGroups for Chunks {
    fn num_rows(&self) -> usize {
        self.row_groups().fold(0, |rows, group| rows.saturating_add(group.num_rows() as usize))
    }

    fn column_chunks(&self, column: usize) -> Result<Box<dyn PageIterator>> {
        Ok(Box::new(Column(self.clone(), column, 0)))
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
        let Self(Chunks { file, metadata }, column, next) = self;
        let group = metadata.row_groups().get(std::mem::replace(next, *next + 1))?;
        let chunk = group.column(*column);
        let deepest = [chunk.column_descr().max_rep_level(), chunk.column_descr().max_def_level()];
        let levels = deepest.iter().filter(|level| **level > 0).count();
        let pages = SerializedPageReader::new(Arc::clone(file), chunk, group.num_rows() as usize, None);
        Some(pages.map(|pages| Box::new(Pages { pages, levels }) as _))
    }
}

impl Iterator for Pages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

impl PageReader for Pages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        match self.pages.get_next_page()? {
            Some(page) if page.num_values() > MOST_VALUES || check(&page, self.levels).is_none() => {
                Err(ParquetError::General("a page claims more values than it can hold".into()))
            }
            page => Ok(page),
        }
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.pages.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.pages.skip_next_page()
    }
}

fn check(page: &Page, levels: usize) -> Option<()> {
    let runs = match page.encoding() {
        _ if page.is_dictionary_page() => return (page.num_values() as usize <= 8 * page.buffer().len()).then_some(()),
        Encoding::DELTA_LENGTH_BYTE_ARRAY => 1,
        Encoding::DELTA_BYTE_ARRAY => 2,
        _ => return Some(()),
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
    if bytes.is_empty() { Some(()) } else { (0..runs).try_for_each(|_| skip_lengths(&mut bytes, page.num_values())) }
}

/// Passes over a run of `DELTA_BINARY_PACKED` numbers, unless it claims more than `most`.
fn skip_lengths(bytes: &mut &[u8], most: u32) -> Option<()> {
    let (block, parts, count, _first) = (varint(bytes)?, varint(bytes)?, varint(bytes)?, varint(bytes)?);
    let part = block.checked_div(parts).filter(|_| count <= most.into() && block <= MOST_VALUES.into())?;
    let mut left = count.saturating_sub(1);
    while left > 0 {
        let _least_delta = varint(bytes)?;
        for width in bytes.split_off(..usize::try_from(parts).ok()?)? {
            if left > 0 {
                // Some writers do not pad the last part.
                *bytes = bytes.get((part * u64::from(*width) / 8) as usize..).unwrap_or_default();
            }
            left = left.saturating_sub(part);
        }
    }
    Some(())
}
