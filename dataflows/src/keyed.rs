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
mod search;
mod view;

pub use read::session_events;

use self::changes::{Changes, Step};
use self::emit::{Emitter, Targets};
use self::search::{Found, Kinded, Search};
use self::view::{Kinds, LIVE, NEW_LIVE, NEW_STAGED, Part, STAGED, Status};
use crate::batch::{Record, Slice, gallop};
use crate::events::Shared;
use crate::keys::PREFIX;
use crate::plan::{Arrangement, SessionPlan};
use crate::trace::Contents;
use crate::{keys, lanes};

const TO_LIVE: Targets = &[(false, 1)];
const TO_LIVE_ALONE: Targets = &[(false, 1), (true, -1)];
const TO_STAGED: Targets = &[(true, 1)];
const LIVE_STEP: Step = Step { before: LIVE, after: LIVE | NEW_LIVE };
const STAGED_STEP: Step = Step { before: LIVE | STAGED, after: LIVE | STAGED | NEW_LIVE | NEW_STAGED };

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
    let reaches = Vec::from_iter((0..shared.plan.streams.len()).map(|stream| shared.plan.reach(session, stream)));
    let mut search = Search::new(history, new, reaches, plan.as_ref().map(|session| session.root));
    let emitter = Emitter::new(shared, session);
    let mut operator = Operator { plan, emitter, changes: Changes::default(), parts, pieces: Vec::new() };
    while search.next_keys(|new, old| operator.key(new, old)) {}
    operator.emitter.finish();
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
            _ if self.is_one_root_at_most(new, old) => {}
            _ => self.rows(new, old),
        }
    }

    /// Whether a key has no follower, and in no view a second root, as when a correction replaces its root. Then
    /// nothing changes, since roots are counted as they are sent.
    #[inline]
    fn is_one_root_at_most(&self, new: &[Found<'a>], old: &[Found<'a>]) -> bool {
        let Some(root) = self.plan.as_ref().map(|session| session.root) else { return false };
        let (mut counts, horizon, mut low) = ([0; 4], self.emitter.horizon(root), None);
        for Found { kind, batch, range, .. } in old.iter().chain(new) {
            if range.len() > 2 {
                return false;
            }
            for Record { data, difference } in range.clone().map(|position| batch.record(position)) {
                let (stream, time) = keys::stream_and_time(data);
                if stream != root || time < horizon || *low.get_or_insert(keys::word(data)) != keys::word(data) {
                    return false;
                }
                counts[kind.trailing_zeros() as usize] += lanes::count(difference);
            }
        }
        let rows = |kinds: Kinds| (0..4).map(|kind| counts[kind] * i64::from(kinds >> kind & 1)).sum::<i64>();
        [LIVE_STEP, STAGED_STEP].iter().all(|step| rows(step.before) <= 1 && rows(step.after) <= 1)
    }

    /// A row with no other in its reach stands, and has no root.
    #[inline]
    fn lone_row(&mut self, found: &Found<'a>) {
        let record = found.batch.record(found.range.start);
        let Some((prefix, row)) = record.data.split_first_chunk::<PREFIX>() else { return };
        let stream = prefix[PREFIX - 1].into();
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
                part.join(&mut self.parts[stream]);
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
