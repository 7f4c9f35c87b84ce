//! Exact sessions and rollups over event logs, corrected by retraction and served as SQL.
//!
//! This is the engine of the `trueup` program, for embedding without its server. Every answer equals a batch
//! recomputation over the accepted rows and the active corrections, at one epoch.
//!
//! ```
//! use trueup::{Engine, Once, Options, Origin, Output, Pipeline, write_answer};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let pipeline = r#"
//!     [stream.requests]
//!     time = "ts"
//!     columns = { ts = "timestamp", request = "text", seller = "int" }
//!
//!     [stream.clicks]
//!     time = "ts"
//!     columns = { ts = "timestamp", request = "text", cost = "int" }
//!
//!     [session.ad]
//!     root = "requests"
//!     key = ["request"]
//!     within = { clicks = "1h" }
//!
//!     [rollup.spend]
//!     sql = "select seller, sum(cost) as spend from ad_events group by all"
//! "#;
//! let folder = tempfile::tempdir()?;
//! let options = Options::new(folder.path().to_string_lossy());
//! let engine = Engine::open(Pipeline::parse(pipeline, "example.toml")?, options)?;
//!
//! let write = |stream, line: &str| engine.write(stream, Origin::default(), Once::No, line.as_bytes());
//! let spend = || -> trueup::Result<Vec<u8>> {
//!     let mut csv = Vec::new();
//!     write_answer(engine.query("select * from spend")?, Output::Csv, &mut csv)?;
//!     Ok(csv)
//! };
//!
//! // A click that comes first counts under no seller, and moves when its request comes.
//! write("clicks", r#"{"ts": "2026-03-08T10:00:05Z", "request": "r1", "cost": 70}"#)?;
//! assert_eq!(spend()?, b"seller,spend\n,70\n");
//! write("requests", r#"{"ts": "2026-03-08T10:00:00Z", "request": "r1", "seller": 42}"#)?;
//! assert_eq!(spend()?, b"seller,spend\n42,70\n");
//! engine.close()?;
//! # Ok(())
//! # }
//! ```
//!
//! [`Answer`] is an iterator of Arrow batches. [`Corrections`] replaces days and takes them back. [`Sources`] reads
//! the topics and folders that the pipeline names.

mod access;
#[doc(hidden)]
pub mod cli;
mod cluster;
mod codec;
mod corrections;
#[doc(hidden)]
pub mod decode;
mod digits;
mod draft;
mod engine;
mod error;
mod metrics;
#[cfg(test)]
mod mutation;
mod parallel;
mod pipeline;
mod postgres;
mod query;
mod reports;
mod server;
mod sinks;
mod size;
mod sources;
mod spool;
mod sql;
mod store;

pub use cluster::{Hosts, serve_member};
pub use corrections::{Correction, Corrections, Listed, Manifest, Prefixes, Upload, UploadedFile};
pub use decode::{Format, Origin};
pub use engine::{Edit, Edited, Engine, Found, Once, Options, Plan, PlanStep, Readmitted, Written};
pub use error::{Error, Result};
pub use pipeline::Pipeline;
pub use query::{Answer, Compare, DayState, Days, Grain, Output, Report, ReportRequest, write_answer};
pub use sources::{Resume, Sources, refresh_dimension, replay_rejected};
pub use store::{Change, Job, JobKind, JobState, Mover, RollupChange, StreamChange, Unmatched};
