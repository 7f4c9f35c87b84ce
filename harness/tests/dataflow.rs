//! Holds the bare dataflow to the batch model, under random orders, retractions, staging and cluster shapes.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock};

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use timely::{CommunicationConfig, Config};
use trueup_dataflows::{
    Arrangement, Batch, Dataflow, Evaluate, Event, Follower, Merge, Plan, Promise, Repeats, Row, RunWriter, Runs,
    SessionPlan, Slice, StreamPlan, Sums, Table, Weight, keys, lanes,
};
use trueup_harness::model::{Timed, join, standing};

const SEEDS: u64 = 300;
const EPOCHS: usize = 30;

/// A key, an id, a column that only breaks ties, and the row's own number.
type Cells = (u8, u8, u8, u64);
type Rows = Vec<(usize, Timed<Cells>)>;
/// Each event as its row's number, its root's and its `nth`, with how often it is there.
type Events = BTreeMap<[u64; 3], i64>;

const UNMATCHED: u64 = u64::MAX;

/// One rollup, with a group for each event.
struct EveryEvent;

impl Evaluate for EveryEvent {
    fn reads(&self, table: Table, _: usize) -> bool {
        table == Table::Events(0)
    }

    fn evaluate(&mut self, _: Table, _: usize, events: &[Event<'_>], sums: &mut Sums<'_>) {
        for event in events {
            let root = event.root.map_or(UNMATCHED, |root| keys::word(&root[root.len() - 8..]));
            let group = [event.id, root, event.nth].map(u64::to_be_bytes);
            sums.add(0, group.as_flattened(), 8, |lanes| lanes[0] += i128::from(event.sign));
        }
    }
}

struct InMemory;

impl Runs for InMemory {
    fn write(&self, _: bool, writer: RunWriter) -> Promise {
        let mut bytes = Vec::new();
        writer(&mut bytes).unwrap();
        let run = Batch::open("run".to_owned(), bytes.into()).unwrap().into();
        Promise { name: "run".to_owned(), run: Arc::new(OnceLock::from(Ok(run))) }
    }
}

fn random_plan(rng: &mut StdRng) -> Plan {
    let mut stream = || {
        let repeats = *[Repeats::Never, Repeats::Always, Repeats::Within(0), Repeats::Within(3)].choose(rng).unwrap();
        StreamPlan { repeats, id_is_session_key: repeats != Repeats::Never && rng.random() }
    };
    let streams = vec![stream(), stream(), stream()];
    let followers = [1, 2].map(|stream| Follower { stream, within: rng.random_range(0..15) }).to_vec();
    let nth_limit = *[0, 1, 2, u64::MAX].choose(rng).unwrap();
    let session = SessionPlan { root: 0, followers, early: rng.random_range(0..3), nth_limit };
    Plan { streams, sessions: vec![session], rollups: vec![1] }
}

fn recompute(plan: &Plan, rows: &Rows) -> Events {
    let stand = |stream: usize| {
        let rows: Vec<_> = rows.iter().filter(|row| row.0 == stream).map(|row| row.1).collect();
        let id = |cells: &Cells| if plan.streams[stream].id_is_session_key { cells.0 } else { cells.1 };
        match plan.streams[stream].repeats {
            Repeats::Never => rows,
            Repeats::Always => standing(&rows, id, None),
            Repeats::Within(gap) => standing(&rows, id, Some(gap)),
        }
    };
    let (session, roots) = (&plan.sessions[0], stand(0));
    let mut events: Events = roots.iter().map(|root| ([root.1.3, UNMATCHED, 0], 1)).collect();
    for follower in &session.followers {
        let rows = stand(follower.stream);
        for (row, link) in rows.iter().zip(join(&roots, &rows, |cells| Some(cells.0), session.early, follower.within)) {
            let most = session.nth_limit.saturating_add(1);
            let (root, nth) = link.map_or((UNMATCHED, 0), |link| (roots[link.root].1.3, link.nth.min(most)));
            events.insert([row.1.3, root, nth], 1);
        }
    }
    events
}

enum Ending {
    Nothing,
    Switch,
    Abandon,
}

struct Epoch {
    changes: Vec<(usize, Timed<Cells>, Weight)>,
    releases_all: bool,
    ending: Ending,
    /// The rows of the live view, and of the corrected one, afterwards.
    views: [Rows; 2],
}

fn random_epochs(rng: &mut StdRng) -> Vec<Epoch> {
    let (mut views, mut number) = ([Rows::new(), Rows::new()], 0);
    // With many keys and a clock that moves on, rows are often alone, and whole batches are out of their reach.
    let (keys, pace) = *[(rng.random_range(1..6), 0), (rng.random_range(10..120), 2)].choose(rng).unwrap();
    let spread = if pace == 0 { 60 } else { 8 };
    let mut epoch = || {
        let mut changes = Vec::new();
        for _ in 0..rng.random_range(0..25) {
            let sides = *[[true, true], [true, true], [true, false], [false, true]].choose(rng).unwrap();
            let old = views[usize::from(!sides[0])].choose(rng).copied().filter(|_| rng.random_bool(0.3));
            number += 1;
            let cells = (rng.random_range(0..keys), rng.random_range(0..30), rng.random_range(0..2), number);
            let row = old.unwrap_or((
                rng.random_range(0..3),
                (rng.random_range(0..spread) - 20 + pace * number as i64 / 8, cells),
            ));
            let [live, corrected] = [0, 1].map(|side| match views[side].iter().position(|other| *other == row) {
                Some(place) if sides[side] => {
                    views[side].swap_remove(place);
                    -1
                }
                None if sides[side] && old.is_none() => {
                    views[side].push(row);
                    1
                }
                _ => 0,
            });
            changes.push((row.0, row.1, Weight { live, corrected }));
        }
        let ending = match rng.random_range(0..8) {
            0 => Ending::Switch,
            1 => Ending::Abandon,
            _ => Ending::Nothing,
        };
        match ending {
            Ending::Switch => views[0] = views[1].clone(),
            Ending::Abandon => views[1] = views[0].clone(),
            Ending::Nothing => {}
        }
        Epoch {
            changes,
            releases_all: matches!(ending, Ending::Switch) || rng.random_bool(0.2),
            ending,
            views: views.clone(),
        }
    };
    (0..EPOCHS).map(|_| epoch()).collect()
}

fn send(dataflow: &mut Dataflow, stream: usize, (time, (key, id, tie, number)): Timed<Cells>, weight: Weight) {
    // Pairs of keys share the high half of their hash, which real keys do hardly ever.
    let hash = |value: u128| (value / 2 * 0x9e37_79b9_7f4a_7c15) << 64 | value;
    let bytes = [&keys::time_bytes(time)[..], &[key, id, tie]].concat();
    let identity = hash(256 * stream as u128 + u128::from(id));
    dataflow.send(
        stream,
        weight,
        [Row { id: number, bytes: &bytes, identity, session_keys: &[hash(key.into())] }].into_iter(),
        |table, sign, sums| {
            EveryEvent.evaluate(table, stream, &[Event { row: &bytes, id: number, root: None, nth: 0, sign }], sums);
        },
    );
}

fn read(slices: &[Slice]) -> Events {
    let mut events = Events::new();
    let add = |_, group: &[u8], difference: &[u8]| {
        events.insert([0, 8, 16].map(|start| keys::word(&group[start..])), lanes::count(difference));
    };
    Merge::new(slices).for_each(add).unwrap();
    events
}

#[test]
fn both_views_equal_a_recomputation_after_every_epoch() {
    for seed in 0..SEEDS {
        let mut rng = StdRng::seed_from_u64(seed);
        let (plan, epochs) = (random_plan(&mut rng), Arc::new(random_epochs(&mut rng)));
        let (workers, budget) = (rng.random_range(1..4), *[0, 2000, usize::MAX].choose(&mut rng).unwrap());
        // The binary kind encodes every parcel, as between processes.
        let communication =
            if rng.random() { CommunicationConfig::Process } else { CommunicationConfig::ProcessBinary };
        let seen = Arc::new(Mutex::new(vec![[Vec::new(), Vec::new()]; EPOCHS]));

        let (its_plan, its_epochs, its_seen) = (plan.clone(), epochs.clone(), seen.clone());
        let config = Config { communication: communication(workers), worker: Default::default() };
        let running = timely::execute(config, move |worker| {
            let mut dataflow = Dataflow::new(worker, its_plan.clone(), seed, Box::new(EveryEvent));
            for (number, epoch) in its_epochs.iter().enumerate() {
                for &(stream, row, weight) in epoch.changes.iter().skip(worker.index()).step_by(workers) {
                    send(&mut dataflow, stream, row, weight);
                }
                assert!(dataflow.complete(worker, || false));
                // Releasing goes on beside later epochs, and is finished before the corrected view is used.
                dataflow.release((number + worker.index()) % 2, if epoch.releases_all { 0 } else { 10 });
                for keyed in (0..2).filter(|_| epoch.releases_all) {
                    dataflow.release(keyed, usize::MAX);
                }
                assert!(dataflow.complete(worker, || false));
                match epoch.ending {
                    Ending::Switch => dataflow.switch(),
                    Ending::Abandon => dataflow.abandon(),
                    Ending::Nothing => {}
                }
                dataflow.maintain(&InMemory, budget).unwrap();
                let contents = dataflow.snapshot().swap_remove(its_plan.number(Arrangement::Rollup(0)));
                let [live, corrected] = &mut its_seen.lock().unwrap()[number];
                live.extend(contents.live.clone());
                corrected.extend(contents.live.into_iter().chain(contents.staged));
            }
        });
        assert!(running.unwrap().join().iter().all(Result::is_ok));

        for (number, (epoch, seen)) in epochs.iter().zip(seen.lock().unwrap().iter()).enumerate() {
            for (side, (slices, rows)) in
                seen.iter().zip(&epoch.views).enumerate().take(1 + usize::from(epoch.releases_all))
            {
                assert_eq!(read(slices), recompute(&plan, rows), "seed {seed}, epoch {number}, view {side}");
            }
        }
    }
}

#[test]
fn a_batch_that_is_a_run_as_it_is_holds_its_roots_and_every_group_is_counted() {
    const ROOTS: u64 = 60_000;
    let stream = StreamPlan { repeats: Repeats::Never, id_is_session_key: false };
    let session = SessionPlan { root: 0, followers: vec![Follower { stream: 1, within: 9 }], early: 0, nth_limit: 1 };
    let plan = Plan { streams: vec![stream; 2], sessions: vec![session], rollups: vec![1] };
    timely::execute_directly(move |worker| {
        let mut dataflow = Dataflow::new(worker, plan.clone(), 1, Box::new(EveryEvent));
        for (stream, width) in [(0, 250), (1, 0)] {
            let bytes = [&keys::time_bytes(stream as i64)[..], &vec![7; width]].concat();
            let hashes = Vec::from_iter((0..ROOTS).map(|key| u128::from(key).wrapping_mul(u128::MAX / 0x9e37)));
            let ids = stream as u64 * ROOTS..;
            let rows = ids.zip(hashes.chunks(1)).map(|(id, session_keys)| Row {
                id,
                bytes: &bytes,
                identity: 0,
                session_keys,
            });
            dataflow.send(stream, Weight { live: 1, corrected: 1 }, rows, |_, _, _| {});
            assert!(dataflow.complete(worker, || false));
            // The first call starts the run, and the second takes it in.
            (0..2).for_each(|_| dataflow.maintain(&InMemory, usize::MAX).unwrap());
        }
        let contents = dataflow.snapshot();
        let runs =
            contents[plan.number(Arrangement::Session(0))].live.iter().filter(|slice| slice.batch.name().is_some());
        assert!(runs.map(|run| run.range.len() as u64).eq([ROOTS]));
        let expected: Events = (0..ROOTS).map(|root| ([ROOTS + root, root, 1], 1)).collect();
        assert!(read(&contents[plan.number(Arrangement::Rollup(0))].live) == expected);
    });
}
