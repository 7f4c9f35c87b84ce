//! Bytes in, Arrow rows of a stream out.
//!
//! A [`Reader`] cuts one input into [`Block`]s of whole records, which any thread can decode. Every format hands
//! its values to the same rules (`convert`) and its columns to the same last steps (`finish`), so a row reads the
//! same however it came. A bad row is rejected alone; only an input that cannot be read as a whole is an error.

mod avro;
mod batch;
mod builder;
mod convert;
mod csv;
mod cutter;
mod fields;
mod files;
mod finish;
mod format;
mod framing;
mod input;
mod json;
mod layout;
mod messages;
mod number;
mod parquet;
mod reader;
mod refill;
mod rows;
#[cfg(test)]
pub(crate) mod tests;
mod time;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use serde::{Deserialize, Serialize};

pub use avro::AvroSchema;
pub use fields::Fields;
pub use files::{Found, classify, find_files, is_data, partition, undated};
pub use format::Format;
pub use layout::{NULL_FOLDER, path_of};
pub use messages::{MessageDecoder, Messages};
pub use reader::{Block, Reader, Sample};
pub use refill::{Fill, Refill};
pub use time::{PLAUSIBLE_SECONDS, TimeRule};

use crate::error::Result;
use crate::pipeline::{Pipeline, Stream};
use layout::Layout;

/// The name of the last column of [`stored_schema`].
pub const UNDECLARED_COLUMN: &str = "_trueup_undeclared";

const MAX_RECORD_BYTES: usize = 16 << 20;
const MAX_NESTING: usize = 64;
const MAX_UNDECLARED_NAMES: usize = 64;

/// What is known of an input besides its bytes.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    /// Shown in errors and with rejected rows.
    pub name: String,
    /// Told from the content when `None`.
    pub format: Option<Format>,
    /// `name=value` folders, read as fields that the rows lack.
    pub partition: Vec<(String, String)>,
}

impl Origin {
    /// What [`Rejected::origin`] tells of the input.
    pub(crate) fn of_rejected(origin: &str) -> Self {
        let name = origin.rsplit_once(':').map_or(origin, |(name, _)| name);
        Self { name: name.to_owned(), format: Format::of_name(name), partition: partition(name) }
    }
}

/// A prefix of an input, wherever its blocks were cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    /// Bytes after decompression; for Parquet, rows.
    pub end: u64,
    /// The `xxh3_128` of those bytes; for Parquet, of the whole file.
    pub hash: u128,
}

/// The rows of one block.
#[derive(Debug)]
pub struct Decoded {
    /// Accepted rows, in [`stored_schema`]. The time and every part of the id are there.
    pub rows: RecordBatch,
    /// Rows that `where` left out, in the same schema.
    pub filtered: RecordBatch,
    /// In the order of the input.
    pub rejected: Vec<Rejected>,
    /// For each declared column, whether the input has its field at all, even as null. True for computed columns.
    pub present: Vec<bool>,
    /// Paths of undeclared fields, at most 64.
    pub undeclared: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rejected {
    /// Names the column, the value and the fix.
    pub reason: String,
    /// `name:line`; for Parquet, `name:row`. If the record has other rows, `#` and its element follow.
    pub origin: String,
    /// The record as it came, without its line ending. A Parquet row is given as JSON.
    pub bytes: Vec<u8>,
}

/// The stream's columns and then [`UNDECLARED_COLUMN`], a JSON object of the other fields or null.
pub fn stored_schema(stream: &Stream) -> SchemaRef {
    let mut fields = stream.schema.fields().to_vec();
    fields.push(Arc::new(Field::new(UNDECLARED_COLUMN, DataType::Utf8, true)));
    Arc::new(Schema::new(fields))
}

/// Reads any Arrow batch by its column names, as if it came from Parquet.
pub fn decode_batch(pipeline: &Arc<Pipeline>, stream: usize, origin: &str, batch: &RecordBatch) -> Result<Decoded> {
    let origin = Origin { name: origin.to_owned(), ..Origin::default() };
    batch::decode(&Layout::new(pipeline, stream, origin)?, batch, 1)
}
