//! What is durable: immutable files, and numbered, create-only commit records that name them.
//!
//! `docs/storage.md` gives the format. Everything here blocks.

mod catalog;
mod commit;
mod file;
mod ids;
mod job;
mod journal;
mod log;
mod objects;
mod parquet;
mod receipts;
mod segment;
mod token;

pub use catalog::{Action, Catalog, Copy, Day, Definition, RollupState, Table};
pub use file::{Files, StoredFile};
pub use ids::Ids;
pub use job::{Change, Job, JobKind, JobState, Mover, RollupChange, StreamChange, Unmatched};
pub use journal::{Addition, Delivered, Entry, Frame, Frames, Histories, History, Journal};
pub use log::{Checkpoint, Log, Opened, RunRef};
pub use objects::Objects;
pub use parquet::{ParquetFile, write_parquet};
pub use receipts::{Counts, Receipt, Receipts};
pub use segment::{Body, Bound, Rows, Segment, batch_bytes, fingerprints};
pub use token::{Role, Token};

/// The version of the store's format. A store of a later one is refused.
pub const FORMAT: u32 = 1;
