//! Where feeds and routes lead: Kafka topics, and files partitioned by time.

mod files;
mod kafka;

use std::time::Duration;

use arrow::array::RecordBatch;

pub use files::FileSink;
pub use kafka::KafkaSink;

use crate::Result;
use crate::query::JsonObjects;

/// What a feed consists of.
pub enum Message {
    /// The whole table at this epoch follows, in place of all that came before.
    Snapshot(u64),
    /// Rows that come or go, each with its epoch and its sign.
    Rows(RecordBatch),
    /// Every change up to this epoch has been given.
    End(u64),
}

impl Message {
    /// Appends it as JSON Lines.
    pub fn write_lines(&self, out: &mut Vec<u8>) -> Result<()> {
        match self {
            Self::Snapshot(epoch) => out.extend(format!("{{\"_epoch\":{epoch},\"_snapshot\":true}}\n").bytes()),
            Self::End(epoch) => out.extend(format!("{{\"_epoch\":{epoch},\"_end\":true}}\n").bytes()),
            Self::Rows(rows) => JsonObjects::new(rows)?.write_all(b'\n', out)?,
        }
        Ok(())
    }
}

/// A destination, written in batches of whole epochs. After an error it must be opened again.
pub trait Sink {
    /// Names the destination.
    fn place(&self) -> String;

    /// Whether a batch and its position are committed as one. If not, a batch that is written again with the same
    /// label and messages adds only what was missing.
    fn is_atomic(&self) -> bool;

    /// The last epoch that the destination itself knew to have when it was opened.
    fn position(&self) -> Option<u64>;

    /// How long to gather changes between batches.
    fn pause(&self) -> Duration;

    fn begin(&mut self, label: &str) -> Result<()>;

    fn write(&mut self, message: &Message) -> Result<()>;

    /// Ends the batch, which has every change up to `epoch`.
    fn commit(&mut self, epoch: u64) -> Result<()>;
}
