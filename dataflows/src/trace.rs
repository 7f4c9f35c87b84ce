//! A differential trace made of hot batches and runs.
//!
//! It keeps no history of times: settled updates read as one span, which is all that these operators and
//! their readers ask for.

mod pile;

use std::cell::RefCell;

use differential_dataflow::logging::Logger;
use differential_dataflow::trace::{Description, ExertionLogic, Span, Trace, TraceReader};
use timely::PartialOrder;
use timely::dataflow::operators::generic::OperatorInfo;
use timely::progress::frontier::{Antichain, AntichainRef};
use timely::scheduling::Activator;

use crate::Epoch;
use crate::batch::Slice;

pub use pile::{Keep, Persisted, Pile, Promise, RunWriter, Runs};

/// An arrangement's updates, or some of them: immutable, cheap to clone, and safe to read on any thread.
#[derive(Clone, Default)]
pub struct Contents {
    /// No update is later than this.
    pub epoch: Epoch,
    pub live: Vec<Slice>,
    pub staged: Vec<Slice>,
}

/// The settled updates of one arrangement on one worker.
#[derive(Default)]
pub(crate) struct Piles {
    pub live: Pile,
    pub staged: Pile,
    /// What `live` has gained since the last epoch was closed.
    pub added: Vec<Slice>,
}

pub(crate) struct PileTrace {
    /// Differential lends a trace out only by shared reference.
    pub piles: RefCell<Piles>,
    settled: Antichain<Epoch>,
    latest: Epoch,
    /// Spans that an operator has yet to read apart from the rest.
    pending: Vec<Span<Epoch, Contents>>,
    logical: Antichain<Epoch>,
    physical: Antichain<Epoch>,
}

impl PileTrace {
    fn settle(&mut self) {
        // No operator hears of a span without updates, so none would ever release it.
        let ready = |span: &&Span<_, _>| !span.has_updates() || PartialOrder::less_equal(span.upper(), &self.physical);
        let count = self.pending.iter().take_while(ready).count();
        for span in self.pending.drain(..count) {
            self.settled.clone_from(span.upper());
            if let Some(Contents { epoch, live, staged }) = span.inner {
                let piles = self.piles.get_mut();
                piles.added.extend_from_slice(&live);
                live.into_iter().for_each(|slice| piles.live.push(slice));
                staged.into_iter().for_each(|slice| piles.staged.push(slice));
                self.latest = epoch;
            }
        }
    }

    fn settled_span(&self) -> Span<Epoch, Contents> {
        let piles = self.piles.borrow();
        let contents = Contents { epoch: self.latest, live: piles.live.slices(), staged: piles.staged.slices() };
        let since = Antichain::from_elem(self.latest);
        // Restored runs are there from the very start, and a span may not be empty.
        let upper = if self.settled.less_equal(&0) { Antichain::from_elem(1) } else { self.settled.clone() };
        Span::new(Description::new(Antichain::from_elem(0), upper, since), Some(contents))
    }
}

impl TraceReader for PileTrace {
    type Time = Epoch;
    type Batch = Contents;

    fn spans_through(&mut self, upper: AntichainRef<'_, Epoch>) -> Option<Vec<Span<Epoch, Contents>>> {
        let pending = self.pending.iter().filter(|span| PartialOrder::less_equal(&span.upper().borrow(), &upper));
        PartialOrder::less_equal(&self.settled.borrow(), &upper)
            .then(|| std::iter::once(self.settled_span()).chain(pending.cloned()).collect())
    }

    fn set_logical_compaction(&mut self, frontier: AntichainRef<'_, Epoch>) {
        self.logical = frontier.to_owned();
    }

    fn get_logical_compaction(&mut self) -> AntichainRef<'_, Epoch> {
        self.logical.borrow()
    }

    fn set_physical_compaction(&mut self, frontier: AntichainRef<'_, Epoch>) {
        self.physical = frontier.to_owned();
        self.settle();
    }

    fn get_physical_compaction(&mut self) -> AntichainRef<'_, Epoch> {
        self.physical.borrow()
    }

    fn map_spans<F: FnMut(&Span<Epoch, Contents>)>(&self, mut visit: F) {
        visit(&self.settled_span());
        self.pending.iter().for_each(visit);
    }
}

impl Trace for PileTrace {
    fn new(_: OperatorInfo, _: Option<Logger>, _: Option<Activator>) -> Self {
        let start = || Antichain::from_elem(0);
        let piles = RefCell::default();
        Self { piles, settled: start(), latest: 0, pending: Vec::new(), logical: start(), physical: start() }
    }

    // Merging is driven between epochs, by `Dataflow::maintain`.
    fn exert(&mut self) {}

    fn set_exert_logic(&mut self, _: ExertionLogic) {}

    fn insert(&mut self, span: Span<Epoch, Contents>) {
        self.pending.push(span);
        self.settle();
    }

    fn close(&mut self) {
        let upper = self.pending.last().map_or(&self.settled, Span::upper).clone();
        if !upper.is_empty() {
            self.insert(Span::empty(upper, Antichain::new()));
        }
    }
}
