//! The operator over a keyed arrangement: for each key that changed, new output less old output.
//!
//! Live rows, late rows, corrections and undo are all just updates here. While updates are staged, a key
//! has two views. The live view's change goes onward as usual, and the change in (corrected − live) goes
//! onward as staged, which keeps live rows on the very keys being corrected right in both.
//!
//! A correction's rows come in any order, and a key's rows at different times. So staged updates at first only
//! pile up, and are then *released* in the order of their keys: each key is worked out once, and runs are read
//! front to back. Beyond the last key released, the operator does not see them.

mod changes;
mod emit;
mod read;
mod view;

use std::ops::Range;

pub use read::session_events;

use self::changes::{Changes, Step};
use self::emit::{Emitter, Targets};
use self::view::{Kinds, LIVE, NEW_LIVE, NEW_STAGED, PREFIX, Part, STAGED, Status};
use crate::batch::{Batch, Slice, gallop};
use crate::events::Shared;
use crate::merge::Merge;
use crate::plan::{Arrangement, SessionPlan};
use crate::trace::Contents;
use crate::{keys, lanes};

const TO_LIVE: Targets = &[(false, 1)];
const TO_LIVE_ALONE: Targets = &[(false, 1), (true, -1)];
const TO_STAGED: Targets = &[(true, 1)];
const LIVE_STEP: Step = Step { before: LIVE, after: LIVE | NEW_LIVE };
const STAGED_STEP: Step = Step { before: LIVE | STAGED, after: LIVE | STAGED | NEW_LIVE | NEW_STAGED };

/// Keys are looked up this many at a time, so that what was found is still in cache when it is used.
const KEYS_AT_ONCE: usize = 4096;

/// The stream and the time of a keyed arrangement's update.
pub(crate) fn stream_and_time(data: &[u8]) -> (usize, i64) {
    (data.get(PREFIX - 1).map_or(0, |&stream| stream.into()), keys::time_of(data.get(PREFIX..).unwrap_or_default()))
}

/// The updates that one batch has for one 64-bit key.
#[derive(Clone)]
struct Found<'a> {
    key: usize,
    kind: Kinds,
    batch: &'a Batch,
    range: Range<usize>,
}

/// Some updates of a keyed arrangement, each slice with its kind.
#[derive(Default)]
struct Kinded {
    slices: Vec<Slice>,
    kinds: Vec<Kinds>,
}

impl Kinded {
    /// The live updates, and the staged ones up to the key `released`.
    fn of(contents: &[Contents], released: Option<u64>, live: Kinds, staged: Kinds) -> Self {
        let mut all = Self::default();
        for contents in contents {
            all.slices.extend_from_slice(&contents.live);
            all.kinds.resize(all.slices.len(), live);
            all.slices.extend(released.into_iter().flat_map(|last| Slice::restrict_all(&contents.staged, &(0..=last))));
            all.kinds.resize(all.slices.len(), staged);
        }
        all
    }
}

/// Emits what `new` changes, given `history`. `session` is `None` for the arrangement by id.
pub(crate) fn apply(shared: &mut Shared, session: Option<usize>, history: &[Contents], new: &Contents) {
    let released = shared.released[number(shared, session)];
    let new = Kinded::of(std::slice::from_ref(new), released, NEW_LIVE, NEW_STAGED);
    emit_changes(shared, session, &Kinded::of(history, released, LIVE, STAGED), &new);
}

/// Releases about `updates` more staged updates, and emits what they change.
pub(crate) fn release(shared: &mut Shared, session: Option<usize>, contents: &Contents, updates: usize) {
    let number = number(shared, session);
    let Some(first) = shared.released[number].map_or(Some(0), |last| last.checked_add(1)) else { return };
    let last = Slice::cut(&Slice::restrict_all(&contents.staged, &(first..=u64::MAX)), updates);
    let keys = first..=last.map_or(u64::MAX, |last| last.max(first));
    let slices = Slice::restrict_all(&contents.staged, &keys);
    let new = Kinded { kinds: vec![NEW_STAGED; slices.len()], slices };
    emit_changes(shared, session, &Kinded::of(std::slice::from_ref(contents), None, LIVE, STAGED), &new);
    shared.released[number] = Some(*keys.end());
}

fn number(shared: &Shared, session: Option<usize>) -> usize {
    shared.plan.number(session.map_or(Arrangement::Ids, Arrangement::Session))
}

fn emit_changes(shared: &mut Shared, session: Option<usize>, history: &Kinded, new: &Kinded) {
    let plan = session.map(|session| shared.plan.sessions[session].clone());
    let parts = std::iter::repeat_with(Vec::new).take(shared.plan.streams.len()).collect();
    let emitter = Emitter::new(shared, session);
    let mut operator = Operator { plan, emitter, changes: Changes::default(), parts, pieces: Vec::new() };

    let mut fresh = Merge::new(&new.slices);
    let (mut keys, mut found, mut older) = (Vec::new(), Vec::new(), Vec::new());
    loop {
        keys.clear();
        found.clear();
        older.clear();
        while keys.len() < KEYS_AT_ONCE {
            let key = keys.len();
            let note = |slice: usize, range| {
                found.push(Found { key, kind: new.kinds[slice], batch: &new.slices[slice].batch, range })
            };
            let Some(next) = fresh.next_key(note) else { break };
            keys.push(next);
        }
        if keys.is_empty() {
            return operator.emitter.finish();
        }
        for (slice, &kind) in history.slices.iter().zip(&history.kinds) {
            slice.locate(&keys, |key, range| older.push(Found { key, kind, batch: &slice.batch, range }));
        }
        older.sort_by_key(|found| found.key);
        let mut rest = &older[..];
        for new in found.chunk_by(|a, b| a.key == b.key) {
            let old;
            (old, rest) = rest.split_at(rest.iter().take_while(|found| found.key == new[0].key).count());
            operator.key(new, old);
        }
    }
}

struct Operator<'s, 'a> {
    plan: Option<SessionPlan>,
    emitter: Emitter<'s, 'a>,
    changes: Changes<'a>,
    /// The current key's parts, by stream.
    parts: Vec<Vec<Part<'a>>>,
    /// Parts with the low half of their key and their stream.
    pieces: Vec<(u64, usize, Part<'a>)>,
}

impl<'a> Operator<'_, 'a> {
    #[inline]
    fn key(&mut self, new: &[Found<'a>], old: &[Found<'a>]) {
        match (new, old) {
            ([only], []) if only.range.len() == 1 => self.lone_row(only),
            _ => self.rows(new, old),
        }
    }

    /// Most keys come as one row with no history: it stands, and has no root. A root has been counted already.
    #[inline]
    fn lone_row(&mut self, found: &Found<'a>) {
        let record = found.batch.record(found.range.start);
        let (stream, row) = (record.data[PREFIX - 1].into(), &record.data[PREFIX..]);
        if self.plan.as_ref().is_some_and(|session| session.root == stream) {
            return;
        }
        let sign = lanes::count(record.difference) as i8;
        self.emitter.targets = if found.kind == NEW_LIVE { TO_LIVE } else { TO_STAGED };
        self.emitter.status(stream, row, Status::Standing, sign);
        self.emitter.event(stream, row, None, 0, sign);
    }

    fn rows(&mut self, new: &[Found<'a>], old: &[Found<'a>]) {
        for Found { kind, batch, range, .. } in new.iter().chain(old) {
            let prefix = |position| batch.record(position).data.first_chunk::<PREFIX>();
            let mut start = range.start;
            // A damaged block has no prefix. The caller finds the damage when the epoch ends.
            while let Some(first) = (start < range.end).then(|| prefix(start)).flatten() {
                let end = gallop(start + 1..range.end, start + 1, |position| prefix(position) == Some(first));
                let (low, stream) = (keys::word(first), usize::from(first[PREFIX - 1]));
                let part = Part::new(*kind, batch, start..end, self.emitter.horizon(stream));
                self.pieces.extend(part.map(|part| (low, stream, part)));
                start = end;
            }
        }
        // Two keys may share their high half, though hardly ever.
        while let Some(&(low, stream, _)) = self.pieces.last() {
            let mut kinds = 0;
            for (_, stream, part) in self.pieces.extract_if(.., |piece| piece.0 == low) {
                kinds |= part.kind;
                self.parts[stream].push(part);
            }
            let diverges = kinds & (STAGED | NEW_STAGED) != 0;
            if kinds & NEW_LIVE != 0 {
                self.step(LIVE_STEP, stream, if diverges { TO_LIVE_ALONE } else { TO_LIVE });
            }
            if diverges {
                self.step(STAGED_STEP, stream, TO_STAGED);
            }
            match &self.plan {
                Some(session) => {
                    self.parts[session.root].clear();
                    session.followers.iter().for_each(|follower| self.parts[follower.stream].clear());
                }
                None => self.parts[stream].clear(),
            }
        }
    }

    fn step(&mut self, step: Step, stream: usize, targets: Targets) {
        self.emitter.targets = targets;
        match &self.plan {
            Some(session) => self.changes.session(step, session, &self.parts, &mut self.emitter),
            None => self.changes.by_id(step, stream, &self.parts[stream], &mut self.emitter),
        }
    }
}
