//! Reads rejected rows again, under the pipeline as it is now.

use serde::de::IgnoredAny;

use super::kafka::values::{ORIGIN, Values};
use crate::decode::{Decoded, Format, MessageDecoder, Messages, Origin, Reader};
use crate::engine::{Engine, Readmitted};
use crate::{Error, Result};

/// Admits those of a stream's rejected rows that can now be read, each once.
///
/// A line of CSV is kept without its file's header. Unless the stream's files have none, it is read only if
/// `header` gives one.
pub fn replay_rejected(engine: &Engine, stream: &str, header: Option<&str>) -> Result<Readmitted> {
    let engine = &engine.pinned();
    let (pipeline, stream) = (&engine.pipeline(), engine.pipeline().stream(stream)?);
    let declared = &pipeline.streams[stream];
    let values = declared.kafka.as_ref().map_or(Ok(Values::Json), |settings| Values::new(engine, settings))?;
    let header = if declared.csv.header { header.map(|line| format!("{line}\n")) } else { Some(String::new()) };
    engine.readmit(stream, |origin, record| {
        let mut one = Messages::default();
        one.push(record);
        let (input, opens_as_json) = (Origin::of_rejected(origin), record.trim_ascii_start().starts_with(b"{"));
        let is_cells = matches!(input.format, Some(Format::Csv | Format::Tsv));
        let json = if origin.starts_with(ORIGIN) && !(opens_as_json && is_json(record)) {
            values.to_json(one)?
        } else if opens_as_json || !is_cells && (input.format.is_some() || header.is_none()) {
            one.on_one_line_each()?
        } else {
            let why = match header.as_ref().map(|header| read_cells(engine, stream, input, header, record)) {
                Some(Err(Error::Input(why))) => why,
                Some(outcome) => return outcome,
                None => "a line of CSV is kept without its header; give that with --header".to_owned(),
            };
            one.converted(|_, _| Ok(Err(why.clone())))?
        };
        MessageDecoder::for_rejected(pipeline, stream, origin)?.decode(&json, |_| origin.to_owned())
    })
}

/// Avro that could be read at all is kept as JSON.
fn is_json(record: &[u8]) -> bool {
    serde_json::from_slice::<IgnoredAny>(record).is_ok()
}

fn read_cells(engine: &Engine, stream: usize, input: Origin, header: &str, record: &[u8]) -> Result<Vec<Decoded>> {
    let text = [header.as_bytes(), record, b"\n"].concat();
    let mut reader = Reader::open(&engine.pipeline(), stream, input, text.as_slice(), engine.scratch())?;
    std::iter::from_fn(|| reader.next_block().transpose()).map(|block| block?.decode()).collect()
}
