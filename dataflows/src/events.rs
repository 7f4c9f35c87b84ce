//! Changes to streams and to sessions' events, on their way to the host's expressions.
//!
//! Nearly every row stands, and a root's event depends on no other row. So the host counts those as it sends the
//! rows, while it has them in columns, and a row that turns out to be a repeat is taken back here.

use crate::outbox::Outbox;
use crate::plan::Plan;
use crate::sums::{Combiner, Sums};
use crate::{Epoch, parcel::Parcel};

/// Events are evaluated in batches that stay in cache.
const BATCH: usize = 2048;

/// A table that rollups read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Table {
    /// The rows that stand in a stream.
    Stream,
    /// The events of this session.
    Events(usize),
}

/// An event that comes or goes. Rows begin with the bytes that the host gave, and may have more after them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event<'a> {
    pub row: &'a [u8],
    pub id: u64,
    /// A matched follower's root.
    pub root: Option<&'a [u8]>,
    /// For a matched follower: 1, 2, … up to one more than the session's limit.
    pub nth: u64,
    /// +1 or −1.
    pub sign: i8,
}

/// The host's rollup expressions. They must be deterministic, or a retraction will not cancel.
pub trait Evaluate {
    /// Whether any rollup reads this stream's rows in this table.
    fn reads(&self, table: Table, stream: usize) -> bool;

    /// Adds what these events of one stream contribute, times their signs, to `sums`. They are followers' events,
    /// or they undo what [`Dataflow::send`](crate::Dataflow::send) had counted for a repeat.
    fn evaluate(&mut self, table: Table, stream: usize, events: &[Event<'_>], sums: &mut Sums<'_>);
}

/// What one worker's operators share: the plan, the host's expressions and the way out.
pub(crate) struct Shared {
    pub plan: Plan,
    pub sessions_of: Vec<Vec<usize>>,
    /// For each stream, the time before which its rows are forgotten.
    pub horizons: Vec<i64>,
    /// For each keyed arrangement, the last key whose staged updates the operator has seen.
    pub released: Vec<Option<u64>>,
    pub outbox: Outbox,
    seed: u64,
    pub evaluate: Box<dyn Evaluate>,
    /// Live, then staged.
    combiners: [Vec<Combiner>; 2],
}

impl Shared {
    pub fn new(plan: Plan, seed: u64, peers: usize, evaluate: Box<dyn Evaluate>) -> Self {
        Self {
            sessions_of: plan.sessions_of_streams(),
            horizons: vec![i64::MIN; plan.streams.len()],
            released: vec![None; 1 + plan.sessions.len()],
            outbox: Outbox::new(&plan, peers),
            combiners: [false, true].map(|staged| Combiner::for_plan(&plan, staged)),
            plan,
            seed,
            evaluate,
        }
    }

    /// The tables in which a stream's rows are counted as they are sent.
    pub fn counted_in(&self, stream: usize) -> impl Iterator<Item = Table> {
        let rooted =
            self.sessions_of[stream].iter().filter(move |&&session| self.plan.sessions[session].root == stream);
        let tables = std::iter::once(Table::Stream).chain(rooted.copied().map(Table::Events));
        tables.filter(move |&table| self.evaluate.reads(table, stream))
    }

    pub fn sums(&mut self, staged: bool) -> Sums<'_> {
        Sums { seed: self.seed, combiners: &mut self.combiners[usize::from(staged)], outbox: &mut self.outbox }
    }

    /// Everything sent since the last call.
    pub fn drain(&mut self, epoch: Epoch) -> impl Iterator<Item = Parcel> {
        self.combiners.iter_mut().flatten().for_each(|combiner| combiner.flush(&mut self.outbox));
        self.outbox.drain(epoch)
    }
}

/// Gathers events into batches by stream and view.
pub(crate) struct Events<'a> {
    /// For each stream, the tables that its events are of.
    tables: Vec<Vec<Table>>,
    /// Two for each stream, live and staged.
    waiting: Vec<Vec<Event<'a>>>,
}

impl<'a> Events<'a> {
    pub fn new(shared: &Shared, tables: impl Fn(usize) -> Vec<Table>) -> Self {
        let streams = shared.plan.streams.len();
        Self { tables: (0..streams).map(tables).collect(), waiting: vec![Vec::new(); 2 * streams] }
    }

    #[inline]
    pub fn push(&mut self, shared: &mut Shared, stream: usize, staged: bool, event: Event<'a>) {
        let slot = 2 * stream + usize::from(staged);
        if !self.tables[stream].is_empty() {
            self.waiting[slot].push(event);
            if self.waiting[slot].len() == BATCH {
                self.evaluate(shared, slot);
            }
        }
    }

    pub fn flush(mut self, shared: &mut Shared) {
        (0..self.waiting.len()).for_each(|slot| self.evaluate(shared, slot));
    }

    fn evaluate(&mut self, shared: &mut Shared, slot: usize) {
        let Shared { seed, combiners, outbox, evaluate, .. } = shared;
        let (events, mut sums) =
            (&mut self.waiting[slot], Sums { seed: *seed, combiners: &mut combiners[slot % 2], outbox });
        if !events.is_empty() {
            self.tables[slot / 2].iter().for_each(|&table| evaluate.evaluate(table, slot / 2, events, &mut sums));
            events.clear();
        }
    }
}
