//! A column of whole numbers, times or text as a column chunk.
//!
//! The `parquet` crate's writer takes one value at a time, and needs three times as long for these.

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::DataType;
use bytes::Bytes;
use parquet::basic::{Compression, Encoding, Type, ZstdLevel};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result;
use parquet::file::metadata::{ColumnChunkMetaData, ColumnIndexBuilder, OffsetIndexBuilder};
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;
use zstd::bulk::Compressor;

use super::packing;
use super::values::{Dictionary, Values};

const SAMPLE_ROWS: usize = 4096;
pub const PAGE_ROWS: usize = 32 << 10;
/// For a page, on average.
const PAGE_BYTES: usize = 1 << 20;
/// A column that zstd does not shrink is given another try after so many pages.
const PAGES_LEFT_ALONE: usize = 7;
/// A smaller page says too little of that.
const TELLING_BYTES: usize = 4 << 10;

/// The pieces of each page of `rows` rows.
fn paginate(arrays: &[&ArrayRef], rows: usize) -> Vec<Vec<ArrayRef>> {
    let (mut pages, mut room) = (Vec::<Vec<_>>::new(), 0);
    for array in arrays {
        let mut start = 0;
        while start < array.len() {
            if room == 0 {
                pages.push(Vec::new());
                room = rows;
            }
            let length = room.min(array.len() - start);
            pages.last_mut().into_iter().for_each(|page| page.push(array.slice(start, length)));
            (start, room) = (start + length, room - length);
        }
    }
    pages
}

fn dictionary_for(column: &ColumnDescPtr, arrays: &[&ArrayRef]) -> Result<Option<Dictionary>> {
    let Some(largest) = arrays.iter().max_by_key(|array| array.len()) else { return Ok(None) };
    // Numbers that cannot be null are a rollup's lanes, which are small.
    let is_lane = *largest.data_type() == DataType::Int64 && column.max_def_level() == 0;
    if is_lane || matches!(largest.data_type(), DataType::Timestamp(..)) {
        return Ok(None);
    }
    let (sample, _) = Values::of(&[largest.slice(0, largest.len().min(SAMPLE_ROWS))])?;
    Ok(Dictionary::suits(&sample).then(Dictionary::new))
}

struct Encoder<'a> {
    column: ColumnDescPtr,
    compressor: &'a mut Compressor<'static>,
    dictionary: Option<Dictionary>,
    rows_in_dictionary: usize,
    pages: Vec<CompressedPage>,
    /// Each page's nulls, and its least and greatest number.
    statistics: Vec<(usize, Option<(i64, i64)>)>,
    left_alone: usize,
    encoded: Vec<u8>,
}

/// The chunk's bytes, and what the footer says of them.
pub fn encode(
    column: ColumnDescPtr,
    arrays: &[&ArrayRef],
    compressor: &mut Compressor<'static>,
) -> Result<(Bytes, ColumnCloseResult)> {
    let rows: usize = arrays.iter().map(|array| array.len()).sum();
    let bytes: usize = arrays.iter().map(|array| array.to_data().get_slice_memory_size().unwrap_or(0)).sum();
    let dictionary = dictionary_for(&column, arrays)?;
    let (rows_in_dictionary, pages, statistics, left_alone, encoded) = Default::default();
    let mut encoder =
        Encoder { column, compressor, dictionary, rows_in_dictionary, pages, statistics, left_alone, encoded };
    for pieces in paginate(arrays, (PAGE_BYTES / bytes.div_ceil(rows.max(1)).max(1)).clamp(1, PAGE_ROWS)) {
        encoder.add_page(&pieces)?;
    }
    encoder.finish(rows)
}

impl Encoder<'_> {
    fn add_page(&mut self, pieces: &[ArrayRef]) -> Result<()> {
        let ((values, nulls), rows) = (Values::of(pieces)?, pieces.iter().map(|piece| piece.len()).sum());
        let null_count = nulls.as_ref().map_or(0, |nulls| nulls.null_count());
        self.statistics.push((null_count, values.bounds()));
        let mut page = Vec::new();
        if self.column.max_def_level() > 0 {
            packing::levels(&mut page, rows, nulls.as_ref());
        }
        let levels = page.len();

        self.encoded.clear();
        let encoding = match self.dictionary.as_mut().filter(|known| known.is_open(self.rows_in_dictionary)) {
            Some(dictionary) => {
                packing::places(&mut self.encoded, &dictionary.places(&values), dictionary.entries());
                self.rows_in_dictionary += rows;
                Encoding::RLE_DICTIONARY
            }
            None => values.write_plain(&mut self.encoded),
        };
        let compressed = self.compress()?;
        page.extend_from_slice(compressed.as_ref().unwrap_or(&self.encoded));
        let page = Page::DataPageV2 {
            buf: page.into(),
            num_values: rows as u32,
            encoding,
            num_nulls: null_count as u32,
            num_rows: rows as u32,
            def_levels_byte_len: levels as u32,
            rep_levels_byte_len: 0,
            is_compressed: compressed.is_some(),
            statistics: None,
        };
        self.pages.push(CompressedPage::new(page, levels + self.encoded.len()));
        Ok(())
    }

    /// The encoded values under zstd, if that is worth its time.
    fn compress(&mut self) -> Result<Option<Vec<u8>>> {
        if self.left_alone > 0 {
            self.left_alone -= 1;
            return Ok(None);
        }
        let compressed = self.compressor.compress(&self.encoded)?;
        if compressed.len() > self.encoded.len() - self.encoded.len() / 8 && self.encoded.len() > TELLING_BYTES {
            self.left_alone = PAGES_LEFT_ALONE;
        }
        Ok(Some(compressed).filter(|compressed| compressed.len() < self.encoded.len()))
    }

    fn finish(self, rows: usize) -> Result<(Bytes, ColumnCloseResult)> {
        let Self { column, compressor, dictionary, pages, statistics, .. } = self;
        let mut sink = TrackedWrite::new(Vec::new());
        let (mut writer, mut offsets) = (SerializedPageWriter::new(&mut sink), OffsetIndexBuilder::new());
        let (mut encodings, mut plain_bytes, mut data_start) = (vec![Encoding::RLE], 0, 0);
        if let Some(dictionary) = &dictionary {
            let (buf, num_values) = (compressor.compress(&dictionary.page)?.into(), dictionary.entries() as u32);
            let page = Page::DictionaryPage { buf, num_values, encoding: Encoding::PLAIN, is_sorted: false };
            let written = writer.write_page(CompressedPage::new(page, dictionary.page.len()))?;
            (plain_bytes, data_start) = (written.uncompressed_size, written.compressed_size);
            encodings.push(Encoding::PLAIN);
        }
        let mut index = ColumnIndexBuilder::new(Type::INT64);
        for (page, &(nulls, bounds)) in pages.into_iter().zip(&statistics) {
            encodings.push(page.encoding());
            let written = writer.write_page(page)?;
            plain_bytes += written.uncompressed_size;
            offsets.append_row_count(written.num_values.into());
            offsets.append_offset_and_size(written.offset as i64, written.compressed_size as i32);
            let [least, most] =
                bounds.map(|(least, most)| [least, most].map(|end| end.to_le_bytes().to_vec())).unwrap_or_default();
            index.append(bounds.is_none(), least, most, nulls as i64);
        }
        let bytes = Bytes::from(sink.into_inner()?);

        let has_numbers = column.physical_type() == Type::INT64;
        let mut metadata = ColumnChunkMetaData::builder(column)
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_encodings(encodings)
            .set_num_values(rows as i64)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(plain_bytes as i64)
            .set_dictionary_page_offset(dictionary.map(|_| 0))
            .set_data_page_offset(data_start as i64);
        if has_numbers {
            let bounds = || statistics.iter().filter_map(|(_, bounds)| *bounds);
            let (least, most) = (bounds().map(|bounds| bounds.0).min(), bounds().map(|bounds| bounds.1).max());
            let nulls = statistics.iter().map(|(nulls, _)| *nulls as u64).sum();
            metadata = metadata.set_statistics(Statistics::int64(least, most, None, Some(nulls), false));
        }
        let closed = ColumnCloseResult {
            bytes_written: bytes.len() as u64,
            rows_written: rows as u64,
            metadata: metadata.build()?,
            bloom_filter: None,
            column_index: has_numbers.then(|| index.build()).transpose()?,
            offset_index: Some(offsets.build()),
        };
        Ok((bytes, closed))
    }
}
