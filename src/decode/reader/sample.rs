//! The first records of a file, read before there is a pipeline to say what they mean.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;

use super::{Content, Reader, Syntax};
use crate::decode::{Format, Found, Origin, batch};
use crate::error::{Error, Result};
use crate::pipeline::Pipeline;

/// A stream that reads no field, so that any file fits it.
const ANY_FILE: &str = r#"
    [stream.sample]
    time = "_"
    columns._ = { type = "timestamp", sql = "timestamp '2000-01-01 00:00:00'" }
"#;
const MOST_BYTES: usize = 16 << 20;

#[derive(Default)]
pub struct Sample {
    /// Of JSON or Parquet: each record as JSON, which may be broken.
    pub objects: Vec<Vec<u8>>,
    /// Of Parquet.
    pub schema: Option<SchemaRef>,
    /// Of CSV or TSV: the delimiter, and the cells of the first line, named as a header's are.
    pub header: Option<(u8, Vec<String>)>,
    /// The lines after that which have as many cells.
    pub lines: Vec<Vec<Option<String>>>,
}

impl Sample {
    pub fn read(file: &Found, most_records: usize) -> Result<Self> {
        let mut reader = file.open(&Arc::new(Pipeline::parse(ANY_FILE, "the sampling pipeline")?), 0)?;
        let (mut sample, mut bytes) = (Self::default(), 0);
        while sample.objects.len() + sample.lines.len() < most_records
            && bytes < MOST_BYTES
            && let Some(block) = reader.next_block()?
        {
            bytes += block.size();
            let room = most_records - sample.objects.len() - sample.lines.len();
            match &block.content {
                Content::Text(piece, _) if piece.overlong => {}
                Content::Text(piece, Syntax::Table(table)) => {
                    sample.header.get_or_insert_with(|| (table.dialect.delimiter, table.names.clone()));
                    sample.lines.extend(table.whole_lines(piece.text.bytes()).take(room));
                }
                Content::Text(piece, syntax) => {
                    let text = piece.text.bytes();
                    let records = syntax.framing().records(text).filter(|record| !record.is_blank(text));
                    sample.objects.extend(records.take(room).map(|record| text[record.span].to_vec()));
                }
                Content::Batch(rows) => {
                    sample.schema = Some(rows.schema());
                    let names: Vec<&str> = rows.schema_ref().fields().iter().map(|field| &**field.name()).collect();
                    let lines = batch::encode::lines(rows, &names, 0..rows.num_rows().min(room));
                    let lines = lines.map_err(|error| block.layout.unreadable(error))?;
                    sample.objects.extend(lines.split_inclusive(|byte| *byte == b'\n').map(<[u8]>::to_vec));
                }
            }
        }
        Ok(sample)
    }
}

impl Found {
    /// Opens it for a command that reads it itself.
    pub fn open(&self, pipeline: &Arc<Pipeline>, stream: usize) -> Result<Reader<std::fs::File>> {
        let (path, name) = match self.relative.as_str() {
            "-" => ("/dev/stdin".as_ref(), "standard input".to_owned()),
            _ => (self.path.as_path(), self.path.display().to_string()),
        };
        let file = std::fs::File::open(path).map_err(|error| Error::Input(format!("cannot read {name}: {error}")))?;
        let origin = Origin { format: Format::of_name(&self.relative), name, partition: self.partition.clone() };
        Reader::open_file(pipeline, stream, origin, file, &std::env::temp_dir())
    }
}
