//! The computations of trueup: repeats, sessions and rollups, maintained under insertion and retraction.
//!
//! ```text
//! rows → repeats (by id) → sessions (by key) → events ±1 → expressions → rollups (by group)
//!            └→ which rows repeat    └→ which root each follower has
//! ```
//!
//! # Vocabulary
//!
//! - An **update** is a 64-bit *key*, opaque *data*, and a *difference* of any number of whole-number
//!   *lanes*. Every collection here is made of them. Workers own contiguous ranges of keys.
//! - A [`Batch`] is a sorted, immutable set of updates in one buffer. A **run** is a batch in a file.
//! - An **arrangement** is a differential arrangement whose trace is hot batches plus runs, added
//!   together on read.
//! - Beside its **live** updates an arrangement has **staged** ones: what must be added to reach the
//!   view after a correction. Once they are [released](Dataflow::release), [`Dataflow::switch`] adds them.
//!
//! The crate touches no file or socket and knows no schema. The host encodes rows so that their bytes
//! sort as the rows do, and lends expressions through [`Evaluate`] and files through [`Runs`].
//! [`Dataflow::new`] installs the computation in any timely worker.

mod batch;
mod batcher;
mod events;
mod graph;
mod keyed;
pub mod keys;
pub mod lanes;
mod merge;
mod outbox;
mod parcel;
mod plan;
mod sums;
mod trace;

pub use batch::{Batch, Builder, Damaged, Record, Slice};
pub use batcher::Sorter;
pub use events::{Evaluate, Event, Table};
pub use graph::{Dataflow, Row, Tally, Weight};
pub use keyed::session_events;
pub use merge::Merge;
pub use plan::{Arrangement, Follower, Plan, Repeats, SessionPlan, StreamPlan};
pub use sums::Sums;
pub use trace::{Contents, Keep, Persisted, Pile, Promise, RunWriter, Runs};

/// The one clock: updates at an epoch take effect together.
pub type Epoch = u64;
