//! Where a key's changes go: marks, the sessions' arrangements, and events for rollups.

use super::view::{Row, Status};
use crate::events::{Event, Events, Shared, Table};
use crate::keys;
use crate::outbox::unit;
use crate::plan::{Arrangement, Repeats};

/// The bytes of a session key.
pub const KEY_BYTES: usize = 16;

/// The views that a change is sent to, each with whether it is staged and the sign that it takes there.
pub type Targets = &'static [(bool, i8)];

pub struct Emitter<'s, 'a> {
    pub targets: Targets,
    shared: &'s mut Shared,
    /// `None` in the arrangement by id.
    session: Option<usize>,
    repeated: Events<'a>,
    followers: Events<'a>,
}

impl<'s, 'a> Emitter<'s, 'a> {
    pub fn new(shared: &'s mut Shared, session: Option<usize>) -> Self {
        let repeated = Events::new(shared, |stream| shared.counted_in(stream).collect());
        let followers = Events::new(shared, |stream| {
            session.map(Table::Events).into_iter().filter(|&table| shared.evaluate.reads(table, stream)).collect()
        });
        Self { targets: &[], shared, session, repeated, followers }
    }

    pub fn finish(self) {
        self.repeated.flush(self.shared);
        self.followers.flush(self.shared);
    }

    #[inline]
    pub fn horizon(&self, stream: usize) -> i64 {
        self.shared.horizons[stream]
    }

    /// Whether this arrangement is where it is decided which of the stream's rows stand.
    #[inline]
    fn decides(&self, stream: usize) -> bool {
        self.session.is_none() || self.shared.plan.streams[stream].id_is_session_key
    }

    #[inline]
    pub fn repeats(&self, stream: usize) -> Repeats {
        self.shared.plan.repeats(self.session, stream)
    }

    /// A row takes (+1) or loses (−1) a status.
    #[inline]
    pub fn status(&mut self, stream: usize, row: Row<'a>, status: Status, sign: i8) {
        let goes_nowhere = status == Status::Absent || status == Status::Standing && self.session.is_some();
        if goes_nowhere || !self.decides(stream) {
            return;
        }
        let carried = if self.session.is_none() { KEY_BYTES * self.shared.sessions_of[stream].len() } else { 0 };
        let (row, session_keys) = row.split_at(row.len().saturating_sub(carried));
        let id = keys::word(id_of(row));
        for &(staged, factor) in self.targets {
            let (shared, sign) = (&mut *self.shared, sign * factor);
            if let Status::Repeat(standing) = status {
                let (number, time) = (shared.plan.number(Arrangement::Repeats), standing.map(keys::time_bytes));
                let data = time.as_ref().map_or(&[][..], |time| time);
                shared.outbox.push(number, staged, keys::mark(id), [data], &unit(sign));
                self.repeated.push(shared, stream, staged, Event { row, id, root: None, nth: 0, sign: -sign });
                continue;
            }
            for (key, &session) in session_keys.as_chunks().0.iter().zip(&shared.sessions_of[stream]) {
                let number = shared.plan.number(Arrangement::Session(session));
                shared.outbox.push_row(number, staged, u128::from_le_bytes(*key), stream, [row, &[], &[]], sign);
            }
        }
    }

    /// A follower's event comes (+1) or goes (−1).
    #[inline]
    pub fn event(&mut self, stream: usize, row: Row<'a>, root: Option<Row<'a>>, nth: u64, sign: i8) {
        let Some(session) = self.session else { return };
        let id = keys::word(id_of(row));
        for &(staged, factor) in self.targets {
            let (shared, sign) = (&mut *self.shared, sign * factor);
            self.followers.push(shared, stream, staged, Event { row, id, root, nth, sign });
            if let Some(root) = root {
                let links = shared.plan.number(Arrangement::Links(session));
                shared.outbox.push(links, staged, keys::mark(id), [id_of(root)], &unit(sign));
            }
        }
    }
}

#[inline]
fn id_of(row: Row<'_>) -> &[u8] {
    &row[row.len().saturating_sub(8)..]
}
