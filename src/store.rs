//! What is durable: immutable files, and numbered, create-only commit records that name them.
//!
//! `docs/storage.md` gives the format. Everything here blocks.

mod bin;
mod bucket;
mod catalog;
mod commit;
mod dimension;
mod file;
mod folders;
pub mod ids;
pub mod ipc;
mod job;
mod journal;
mod keys;
mod lease;
mod log;
#[cfg(test)]
mod mutation;
mod objects;
mod parquet;
mod receipts;
mod report;
mod segment;
mod taken;
mod token;
mod trail;

pub use bucket::{Bucket, Object, S3Prefix};
pub use catalog::{Action, Catalog, Copy, Day, Definition, RollupState, Table};
pub use dimension::{DimensionState, Indexed, Layer, StoredColumn, StoredDimension};
pub use file::{Files, StoredFile, WRITE_BYTES};
pub use ids::Ids;
pub use job::{Change, Job, JobKind, JobState, Mover, RollupChange, StreamChange, Unmatched};
pub use journal::{Addition, Delivered, Entry, Frame, Frames, Histories, History, Journal};
pub use keys::Keys;
pub use lease::{HeldLease, Lease};
pub use log::Log;
pub use objects::Objects;
pub use parquet::{ParquetFile, write_parquet};
pub use receipts::{Counts, Receipt, Receipts, Unended};
pub use report::{Corrected, Period, Progress, Question, Reason, ReportAction, ReportBook, ReportJob, Run, StoredRows};
pub use segment::{Body, Bound, Rows, Segment, batch_bytes, fingerprints};
pub use taken::Taken;
pub use token::{Role, Token};
pub use trail::{CHECKPOINTS, Checkpoint, KeyFile, RunRef, Trail};

/// The version of the store's format. A store of a later one is refused.
pub const FORMAT: u32 = 1;
