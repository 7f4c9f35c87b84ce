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
//! # Correcting a day
//!
//! [`Corrections`] replaces days and takes them back. An [`Answer`] is an iterator of Arrow batches.
//!
//! ```
//! use trueup::arrow::{array::AsArray, datatypes::Int64Type};
//! use trueup::{Correction, Corrections, Engine, JobState, Once, Options, Origin, Pipeline, Prefixes, UploadedFile};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let pipeline = r#"
//!     [stream.clicks]
//!     time = "ts"
//!     columns = { ts = "timestamp", cost = "int" }
//! "#;
//! let folder = tempfile::tempdir()?;
//! let options = Options::new(folder.path().to_string_lossy());
//! let engine = Engine::open(Pipeline::parse(pipeline, "example.toml")?, options)?;
//! let live = "ts,cost\n2026-03-08 10:00,70\n2026-03-08 11:00,900\n";
//! engine.write("clicks", Origin::default(), Once::No, live.as_bytes())?;
//!
//! let costs = || -> trueup::Result<Vec<i64>> {
//!     let mut costs = Vec::new();
//!     for batch in engine.query("select cost from clicks order by ts")? {
//!         costs.extend(batch?.column(0).as_primitive::<Int64Type>().values());
//!     }
//!     Ok(costs)
//! };
//!
//! // The warehouse's copy of the day lacks the second click.
//! let corrections = Corrections::start(engine.clone(), &Prefixes::default())?;
//! let upload = corrections.upload("ts,cost\n2026-03-08 10:00,70\n".as_bytes())?.upload;
//! let files = vec![UploadedFile { stream: "clicks".into(), path: "cleaned.csv".into(), upload, partition: vec![] }];
//! let job = corrections.submit(Correction { day: "2026-03-08".parse()?, files, ..Correction::default() })?;
//! assert_eq!(corrections.wait(&job.id)?.state, JobState::Done);
//! assert_eq!(costs()?, [70]);
//!
//! let undo = corrections.undo(&job.id, "example".into())?;
//! assert_eq!(corrections.wait(&undo.id)?.state, JobState::Done);
//! assert_eq!(costs()?, [70, 900]);
//! corrections.stop();
//! engine.close()?;
//! # Ok(())
//! # }
//! ```
//!
//! # More
//!
//! | to | use |
//! | --- | --- |
//! | read the topics, folders and dimensions that the pipeline names | [`Sources`] |
//! | fill a dimension | [`Engine::edit_dimension`] |
//! | change the pipeline while it runs | [`Engine::apply`] |
//! | compute in several processes | [`Options::processes`] and [`serve_member`] |

#![deny(missing_docs)]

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

/// The Arrow whose batches an [`Answer`] gives.
pub use arrow;
pub use cluster::{Hosts, serve_member};
pub use corrections::{Correction, Corrections, Listed, Manifest, Prefixes, Upload, UploadedFile};
pub use decode::{Format, Origin};
pub use engine::{Edit, Edited, Engine, Once, Options, Plan, PlanStep, Written};
pub use error::{Error, Result};
pub use pipeline::Pipeline;
pub use query::{Answer, Output, write_answer};
pub use sources::{Resume, Sources};
pub use store::{Change, Job, JobKind, JobState, Mover, RollupChange, StreamChange, Unmatched};
