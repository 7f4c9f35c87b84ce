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
//!
//! # Example
//!
//! One rollup counts the clicks that have a request. A click that comes first counts once its request comes.
//!
//! ```
//! use trueup_dataflows::{
//!     Arrangement, Dataflow, Evaluate, Event, Follower, Plan, Repeats, Row, SessionPlan, StreamPlan, Sums, Table,
//!     Tally, Weight, keys,
//! };
//!
//! const REQUESTS: usize = 0;
//! const CLICKS: usize = 1;
//!
//! struct MatchedClicks;
//!
//! impl Evaluate for MatchedClicks {
//!     fn reads(&self, table: Table, stream: usize) -> bool {
//!         (table, stream) == (Table::Events(0), CLICKS)
//!     }
//!
//!     fn evaluate(&mut self, _: Table, _: usize, events: &[Event<'_>], sums: &mut Sums<'_>) {
//!         for click in events.iter().filter(|click| click.root.is_some()) {
//!             sums.add(0, b"all", 3, |lanes| lanes[0] += i128::from(click.sign));
//!         }
//!     }
//! }
//!
//! let stream = StreamPlan { repeats: Repeats::Never, id_is_session_key: false };
//! let followers = vec![Follower { stream: CLICKS, within: 60 }];
//! let session = SessionPlan { root: REQUESTS, followers, early: 0, nth_limit: 0 };
//! let plan = Plan { streams: vec![stream; 2], sessions: vec![session], rollups: vec![1] };
//! let rollup = plan.number(Arrangement::Rollup(0));
//!
//! timely::execute_directly(move |worker| {
//!     let mut dataflow = Dataflow::new(worker, plan, 1, Box::new(MatchedClicks));
//!     for (id, stream, time, matched) in [(1, CLICKS, 105, 0), (2, REQUESTS, 100, 1)] {
//!         let row = Row { id, bytes: &keys::time_bytes(time), identity: 0, session_keys: &[7] };
//!         // No rollup here reads requests, or clicks apart from their session, so there is nothing to count.
//!         dataflow.send(stream, Weight { live: 1, corrected: 1 }, [row].into_iter(), |_, _, _| {});
//!         dataflow.complete(worker, || false);
//!         assert_eq!(Tally::of(&dataflow.snapshot()[rollup].live).rows, matched);
//!     }
//! });
//! ```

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
mod tally;
mod trace;

pub use batch::{Batch, Builder, Damaged, Record, Slice};
pub use batcher::Sorter;
pub use events::{Evaluate, Event, Table};
pub use graph::{Dataflow, Row, Weight};
pub use keyed::session_events;
pub use merge::Merge;
pub use plan::{Arrangement, Follower, Plan, Repeats, SessionPlan, StreamPlan};
pub use sums::Sums;
pub use tally::Tally;
pub use trace::{Contents, Keep, Persisted, Pile, Promise, RunWriter, Runs};

/// The one clock: updates at an epoch take effect together.
pub type Epoch = u64;
