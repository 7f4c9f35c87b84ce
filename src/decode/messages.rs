//! Records that come one by one, as the messages of a topic do. They are laid out as JSON Lines and read as that.

use std::ops::Range;
use std::sync::Arc;

use super::framing::Framing;
use super::layout::Layout;
use super::rows::{Rows, Text};
use super::{Decoded, MAX_RECORD_BYTES, Origin, json};
use crate::error::{Error, Result};
use crate::pipeline::Pipeline;

/// A block of records in one buffer, each followed by a line break.
#[derive(Default)]
pub struct Messages {
    bytes: Vec<u8>,
    /// Where the record after each starts.
    ends: Vec<usize>,
    /// The records that are rejected unread, ascending, with their reasons and bytes. They stand as blank lines.
    refused: Vec<(usize, String, Vec<u8>)>,
}

impl Messages {
    /// An empty block with room for as much as this one holds.
    pub fn like(&self) -> Self {
        let (bytes, ends) = (self.bytes.len(), self.ends.len());
        Self {
            bytes: Vec::with_capacity(bytes + bytes / 16),
            ends: Vec::with_capacity(ends + ends / 16),
            refused: Vec::new(),
        }
    }

    pub fn count(&self) -> usize {
        self.ends.len()
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Adds a record of any format, as it came.
    #[inline]
    pub fn push(&mut self, record: &[u8]) {
        self.bytes.extend_from_slice(record);
        self.bytes.push(b'\n');
        self.ends.push(self.bytes.len());
    }

    fn span(&self, records: Range<usize>) -> Range<usize> {
        let start = |record: usize| record.checked_sub(1).map_or(0, |before| self.ends[before]);
        start(records.start)..start(records.end)
    }

    fn records(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.count()).map(|record| &self.bytes[self.span(record..record + 1)]).map(|line| &line[..line.len() - 1])
    }

    /// The same records as JSON, which `convert` writes on one line. Its inner error rejects one record.
    pub fn converted(
        &self,
        mut convert: impl FnMut(&[u8], &mut Vec<u8>) -> Result<Result<(), String>>,
    ) -> Result<Self> {
        let (mut converted, mut json) = (self.like(), Vec::new());
        for record in self.records() {
            json.clear();
            let outcome = match record {
                [] => Err("the message is null or empty; leave such messages out of the topic".to_owned()),
                _ => convert(record, &mut json)?,
            };
            if let Err(reason) = outcome {
                converted.refused.push((converted.count(), reason, record.to_vec()));
                json.clear();
            }
            converted.push(&json);
        }
        Ok(converted)
    }

    /// The same records, which are meant to be JSON, each on one line.
    pub fn on_one_line_each(self) -> Result<Self> {
        let is_plain = |record: &[u8]| record.len() <= MAX_RECORD_BYTES && record.starts_with(b"{");
        if memchr::memchr_iter(b'\n', &self.bytes).count() == self.count() && self.records().all(is_plain) {
            return Ok(self);
        }
        self.converted(|record, json| {
            let trimmed = record.strip_prefix("\u{feff}".as_bytes()).unwrap_or(record).trim_ascii();
            if record.len() > MAX_RECORD_BYTES {
                return Ok(Err(format!("the record is longer than {} MiB; split it", MAX_RECORD_BYTES >> 20)));
            }
            // In valid JSON a line break is white space.
            if (trimmed.is_empty() || trimmed.contains(&b'\n'))
                && let Err(error) = serde_json::from_slice::<serde::de::IgnoredAny>(trimmed)
            {
                return Ok(Err(format!("the record is not one JSON object ({error}); mend it where it is written")));
            }
            json.extend(trimmed.iter().map(|&byte| if byte == b'\n' { b' ' } else { byte }));
            Ok(Ok(()))
        })
    }
}

/// Decodes blocks of JSON records for one stream.
pub struct MessageDecoder(Layout);

impl MessageDecoder {
    pub fn new(pipeline: &Arc<Pipeline>, stream: usize) -> Result<Self> {
        Layout::new(pipeline, stream, Origin::default()).map(Self)
    }

    /// For a record that was rejected: it keeps its folders' values, and gives only the row that was rejected.
    pub fn for_rejected(pipeline: &Arc<Pipeline>, stream: usize, origin: &str) -> Result<Self> {
        let mut layout = Layout::new(pipeline, stream, Origin::of_rejected(origin))?;
        layout.only_element = super::rows::element_of(origin).1;
        Ok(Self(layout))
    }

    /// Each record must be on one line. `origin` names a record by its number in the block.
    pub fn decode(&self, messages: &Messages, origin: impl Fn(usize) -> String) -> Result<Vec<Decoded>> {
        let mut parts = Vec::new();
        self.decode_some(messages, 0..messages.count(), &mut parts)?;
        if !messages.refused.is_empty() {
            let mut part = Rows::new(&self.0, Text { bytes: &[], first_line: 0, records: 0 }, &[]).finish()?;
            let refused = messages.refused.iter();
            part.rejected.extend(refused.map(|(at, reason, bytes)| self.0.rejected(*at as u64, reason.clone(), bytes)));
            parts.push(part);
        }
        for rejected in parts.iter_mut().flat_map(|part| &mut part.rejected) {
            let (place, element) = super::rows::element_of(&rejected.origin);
            let line = place.rsplit(':').next().and_then(|line| line.parse().ok());
            let named = origin(line.ok_or_else(|| Error::Internal(format!("{place} names no line")))?);
            rejected.origin = super::rows::with_element(named, element);
        }
        Ok(parts)
    }

    /// A block that unnests to too much is halved, until the record that does so stands alone.
    fn decode_some(&self, messages: &Messages, records: Range<usize>, parts: &mut Vec<Decoded>) -> Result<()> {
        let bytes = &messages.bytes[messages.span(records.clone())];
        let text = Text { bytes, first_line: records.start as u64, records: records.len() };
        match json::decode(&self.0, text, Framing::Lines) {
            Err(Error::TooLarge(_)) if records.len() > 1 => {
                let middle = records.start.midpoint(records.end);
                self.decode_some(messages, records.start..middle, parts)?;
                self.decode_some(messages, middle..records.end, parts)
            }
            Err(Error::TooLarge(_)) => {
                let mut rows = Rows::new(&self.0, text, &[]);
                rows.reject(0..bytes.len() - 1, "the record unnests to too many bytes; split it".to_owned());
                rows.finish().map(|part| parts.push(part))
            }
            decoded => decoded.map(|part| parts.push(part)),
        }
    }
}
