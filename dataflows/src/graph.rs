//! Builds the dataflow in a worker, and drives it an epoch at a time.

use std::cell::RefCell;
use std::io;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use differential_dataflow::operators::arrange::arrangement::arrange_core;
use differential_dataflow::operators::arrange::{Arranged, TraceAgent};
use differential_dataflow::trace::TraceReader;
use timely::container::CapacityContainerBuilder;
use timely::dataflow::channels::pact::{DistributorPact, Pipeline};
use timely::dataflow::operators::generic::OutputBuilder;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::dataflow::operators::{Concat, Operator, Probe};
use timely::dataflow::{InputHandle, ProbeHandle, Stream};
use timely::progress::frontier::AntichainRef;
use timely::worker::Worker;

use crate::batch::Slice;
use crate::batcher::ParcelBatcher;
use crate::events::{Evaluate, Shared, Table};
use crate::parcel::{Parcel, ToItsWorker};
use crate::plan::{Arrangement, Plan};
use crate::sums::Sums;
use crate::trace::{Contents, Keep, Pile, PileTrace, Piles, Runs};
use crate::{Epoch, Tally, keyed, keys};

/// More hot batches than this make look-ups dear, so they go to disk whatever their size.
const MOST_HOT_BATCHES: usize = 48;

/// A row as the host gives it.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    /// Permanent and unique. A retraction repeats the whole row.
    pub id: u64,
    /// [Its time](crate::keys::time_bytes), then its columns. These bytes sort as the rows do, and no row's
    /// are a prefix of another's.
    pub bytes: &'a [u8],
    /// A hash of its stream and id, if it [is arranged by id](crate::StreamPlan::is_arranged_by_id).
    pub identity: u128,
    /// A hash of its key in each of its sessions. A key that must match nothing hashes to a value of its own.
    pub session_keys: &'a [u128],
}

/// How rows change the live view and the view being staged: +1, 0 or −1, and never opposite signs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Weight {
    pub live: i8,
    pub corrected: i8,
}

type Parcels<'scope> = Stream<'scope, Epoch, Parcel>;

/// One worker's part of the computation.
///
/// Every worker makes the same calls in the same order, except that rows may be sent by any of them.
pub struct Dataflow {
    shared: Rc<RefCell<Shared>>,
    input: InputHandle<Epoch, CapacityContainerBuilder<Parcel>>,
    probe: ProbeHandle<Epoch>,
    traces: Vec<TraceAgent<PileTrace>>,
}

/// Splits off the parcels for each of the arrangements `wanted`; the last stream has the rest.
fn split(parcels: Parcels<'_>, wanted: Range<usize>) -> Vec<Parcels<'_>> {
    let mut builder = OperatorBuilder::new("Split".to_owned(), parcels.scope());
    let mut input = builder.new_input(parcels, Pipeline);
    let (outputs, streams): (Vec<_>, Vec<_>) = (0..=wanted.len()).map(|_| builder.new_output()).unzip();
    let mut outputs: Vec<OutputBuilder<_, CapacityContainerBuilder<Parcel>>> =
        outputs.into_iter().map(OutputBuilder::from).collect();
    builder.build(move |_| {
        move |_| {
            input.for_each(|capability, parcel| {
                let output = (parcel.arrangement - wanted.start).min(wanted.len());
                outputs[output].activate().session(&capability).give_container(parcel);
            });
        }
    });
    streams
}

/// The updates that follow from each new batch of a keyed arrangement.
fn changes<'scope>(
    arranged: Arranged<'scope, TraceAgent<PileTrace>>,
    session: Option<usize>,
    shared: Rc<RefCell<Shared>>,
) -> Parcels<'scope> {
    let Arranged { stream, mut trace } = arranged;
    stream.unary::<CapacityContainerBuilder<Parcel>, _, _, _>(Pipeline, "Keyed", move |_, _| {
        move |input, output| {
            input.for_each(|capability, spans| {
                for span in spans.drain(..) {
                    if let (Some(new), Some(history)) = (&span.inner, trace.batches_through(span.lower().borrow())) {
                        let shared = &mut *shared.borrow_mut();
                        keyed::apply(shared, session, &history, new);
                        let capability = capability.delayed(&new.epoch, 0);
                        let mut output = output.session(&capability);
                        shared.drain(new.epoch).for_each(|mut parcel| output.give_container(&mut parcel));
                    }
                    trace.set_logical_compaction(span.upper().borrow());
                    trace.set_physical_compaction(span.upper().borrow());
                }
            });
        }
    })
}

impl Dataflow {
    /// Installs `plan` in `worker`. `seed` keys the hashes of groups, and must stay the same for stored runs.
    pub fn new(worker: &mut Worker, plan: Plan, seed: u64, evaluate: Box<dyn Evaluate>) -> Self {
        let arrangements = plan.arrangements();
        let sessions_end = plan.number(Arrangement::Repeats);
        let shared = Rc::new(RefCell::new(Shared::new(plan, seed, worker.peers(), evaluate)));
        let (mut input, probe, mut traces) = (InputHandle::new(), ProbeHandle::new(), Vec::new());
        worker.dataflow(|scope| {
            let mut parcels = input.to_stream(scope);
            for stage in [0..1, 1..sessions_end, sessions_end..arrangements.len()] {
                let mut streams = split(parcels, stage.clone());
                parcels = streams.remove(stage.len());
                for (stream, &name) in streams.into_iter().zip(&arrangements[stage]) {
                    let batcher = |_, _| ParcelBatcher::new(name.is_keyed());
                    let exchange = DistributorPact(|_| ToItsWorker);
                    let arranged = arrange_core::<_, _, _, PileTrace>(stream, exchange, &format!("{name:?}"), batcher);
                    let mut trace = arranged.trace.clone();
                    trace.set_logical_compaction(AntichainRef::new(&[]));
                    trace.set_physical_compaction(AntichainRef::new(&[]));
                    traces.push(trace);
                    match name {
                        Arrangement::Ids => parcels = parcels.concat(changes(arranged, None, Rc::clone(&shared))),
                        Arrangement::Session(session) => {
                            parcels = parcels.concat(changes(arranged, Some(session), Rc::clone(&shared)));
                        }
                        _ => _ = arranged.stream.probe_with(&probe),
                    }
                }
            }
        });
        let dataflow = Self { shared, input, probe, traces };
        for (number, name) in arrangements.iter().enumerate() {
            dataflow.piles(number, |piles| {
                (piles.live.filtered, piles.staged.filtered) = (name.is_keyed(), name.is_keyed())
            });
        }
        dataflow
    }

    fn piles<T>(&self, arrangement: usize, change: impl FnOnce(&mut Piles) -> T) -> T {
        change(&mut self.traces[arrangement].trace_box_unstable().borrow().trace().piles.borrow_mut())
    }

    fn each_pile(&self, mut visit: impl FnMut(&mut Pile)) {
        for arrangement in 0..self.traces.len() {
            self.piles(arrangement, |piles| [&mut piles.live, &mut piles.staged].map(&mut visit));
        }
    }

    /// Lends out an arrangement's live pile between epochs: to restore runs, or to persist it.
    pub fn live_pile<T>(&mut self, arrangement: usize, change: impl FnOnce(&mut Pile) -> T) -> T {
        self.piles(arrangement, |piles| change(&mut piles.live))
    }

    /// Inserts or retracts rows of one stream in the open epoch.
    ///
    /// `count` adds what they would give a table's rollups if they all stood, times a sign. It is asked for the
    /// stream's own table and for each session whose root the stream is, and must agree with [`Evaluate`].
    /// `rows` may be empty for a stream with no id and no session.
    pub fn send<'a>(
        &mut self,
        stream: usize,
        weight: Weight,
        rows: impl Iterator<Item = Row<'a>>,
        mut count: impl FnMut(Table, i8, &mut Sums<'_>),
    ) {
        let shared = &mut *self.shared.borrow_mut();
        let plan = shared.plan.streams[stream].clone();
        let sessions = shared.sessions_of[stream].iter();
        let sessions: Vec<_> = sessions.map(|&session| shared.plan.number(Arrangement::Session(session))).collect();
        let views = [(false, weight.live), (true, weight.corrected - weight.live)];
        let (views, mut carried) = (views.into_iter().filter(|(_, sign)| *sign != 0), Vec::new());
        for table in Vec::from_iter(shared.counted_in(stream)) {
            views.clone().for_each(|(staged, sign)| count(table, sign, &mut shared.sums(staged)));
        }
        for row in rows {
            let id = row.id.to_be_bytes();
            for (staged, sign) in views.clone() {
                if plan.is_arranged_by_id() {
                    carried.clear();
                    row.session_keys.iter().for_each(|key| carried.extend(key.to_le_bytes()));
                    shared.outbox.push_row(0, staged, row.identity, stream, [row.bytes, &id, &carried], sign);
                    continue;
                }
                for (&session, &key) in sessions.iter().zip(row.session_keys) {
                    shared.outbox.push_row(session, staged, key, stream, [row.bytes, &id, &[]], sign);
                }
            }
        }
    }

    /// Closes the open epoch, and works until every arrangement has it. Returns false if `stop` came first,
    /// which is asked whenever the worker wakes.
    pub fn complete(&mut self, worker: &mut Worker, stop: impl Fn() -> bool) -> bool {
        let epoch = *self.input.time();
        (0..self.traces.len()).for_each(|number| self.piles(number, |piles| piles.added.clear()));
        self.shared.borrow_mut().drain(epoch).for_each(|mut parcel| self.input.send_batch(&mut parcel));
        self.input.advance_to(epoch + 1);
        worker.step();
        while self.probe.less_equal(&epoch) {
            if stop() {
                return false;
            }
            worker.step_or_park(None);
        }
        true
    }

    /// Every arrangement as of the last completed epoch, by number.
    pub fn snapshot(&self) -> Vec<Contents> {
        (0..self.traces.len()).map(|arrangement| self.contents(arrangement)).collect()
    }

    fn contents(&self, arrangement: usize) -> Contents {
        let epoch = self.input.time().saturating_sub(1);
        self.piles(arrangement, |piles| Contents { epoch, live: piles.live.slices(), staged: piles.staged.slices() })
    }

    /// Works out what about `updates` more of a keyed arrangement's staged rows lead to. That is sent in the
    /// open epoch.
    pub fn release(&mut self, arrangement: usize, updates: usize) {
        let contents = self.contents(arrangement);
        keyed::release(&mut self.shared.borrow_mut(), arrangement.checked_sub(1), &contents, updates);
    }

    /// For each keyed arrangement, whether all its staged rows are released, and so any that come later.
    pub fn released(&self) -> Vec<bool> {
        self.shared.borrow().released.iter().map(|last| *last == Some(u64::MAX)).collect()
    }

    /// What the last completed epoch, and a switch after it, added to each arrangement's live updates.
    pub fn added(&self) -> Vec<Vec<Slice>> {
        (0..self.traces.len()).map(|arrangement| self.piles(arrangement, |piles| piles.added.clone())).collect()
    }

    /// Makes the staged view the live one. It copies nothing.
    ///
    /// Every worker must have released everything, in an epoch that has been completed.
    pub fn switch(&mut self) {
        (0..self.traces.len()).for_each(|number| self.piles(number, |piles| piles.added.extend(piles.staged.slices())));
        (0..self.traces.len()).for_each(|number| self.piles(number, |piles| piles.live.absorb(&mut piles.staged)));
        self.abandon();
    }

    /// Forgets the staged view.
    pub fn abandon(&mut self) {
        (0..self.traces.len()).for_each(|number| self.piles(number, |piles| piles.staged.clear()));
        let mut shared = self.shared.borrow_mut();
        shared.outbox.staged_rows.fill(Tally::default());
        shared.released.fill(None);
    }

    /// The staged rows that this worker has sent to each worker.
    pub fn staged_sent(&self) -> Vec<Tally> {
        self.shared.borrow().outbox.staged_rows.clone()
    }

    /// Forgets each stream's rows before a time, without retracting what they gave to rollups.
    ///
    /// The host sees to it that no row that can still change depends on them, and sends none so old.
    pub fn forget_before(&mut self, horizons: Vec<i64>) {
        let shared = Rc::clone(&self.shared);
        let mut shared = shared.borrow_mut();
        shared.horizons.clone_from(&horizons);
        let keep: Keep = Arc::new(move |_, data| {
            let (stream, time) = keys::stream_and_time(data);
            horizons.get(stream).is_none_or(|&horizon| time >= horizon)
        });
        for keyed in 0..shared.plan.number(Arrangement::Repeats) {
            self.live_pile(keyed, |pile| pile.keep = Some(Arc::clone(&keep)));
        }
    }

    /// The names of the runs in use or being written.
    pub fn run_names(&self) -> Vec<String> {
        let mut names = Vec::new();
        self.each_pile(|pile| names.extend(pile.names().map(str::to_owned)));
        names
    }

    /// Merges what is due and sends hot batches to disk, waiting if need be, so that they take about
    /// `budget` bytes at most. Call it after each epoch: it also reports a damaged run.
    pub fn maintain(&mut self, runs: &dyn Runs, budget: usize) -> io::Result<()> {
        let tidy = || {
            let (mut result, mut hot, mut leaving) = (Ok(()), Vec::new(), 0);
            self.each_pile(|pile| {
                if result.is_ok() {
                    result = pile.tidy(runs);
                }
                hot.push(pile.hot_bytes());
                leaving += pile.leaving_bytes();
            });
            result.map(|()| (hot.iter().sum::<usize>(), hot.into_iter().max().unwrap_or(0), leaving))
        };
        let (hot, largest, leaving) = tidy()?;
        self.each_pile(|pile| {
            let due = budget == 0 || hot > budget / 2 && pile.hot_bytes() >= largest / 2;
            if due || pile.hot_batches() > MOST_HOT_BATCHES {
                pile.spill(runs);
            }
        });
        if hot + leaving > budget {
            self.each_pile(|pile| pile.wait());
            tidy()?;
        }
        Ok(())
    }
}
