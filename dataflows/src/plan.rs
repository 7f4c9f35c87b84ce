//! What to compute, and the arrangements that follow from it. Times are in the host's unit.

/// The most streams in a plan: a stream's number is one byte of each stored row.
const MAX_STREAMS: usize = 255;

/// Streams, sessions and rollups, each known by its position.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// At most 255.
    pub streams: Vec<StreamPlan>,
    pub sessions: Vec<SessionPlan>,
    /// The number of lanes of each rollup.
    pub rollups: Vec<usize>,
}

/// How a stream's repeats are found.
#[derive(Clone, Debug)]
pub struct StreamPlan {
    pub repeats: Repeats,
    /// The stream is in one session, whose key is its id, so that one arrangement serves both.
    pub id_is_session_key: bool,
}

/// When a row repeats the row before it with the same id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repeats {
    /// The stream has no id.
    Never,
    Always,
    /// When that row is at most this much earlier.
    Within(i64),
}

/// A root stream, and the streams whose rows join it by key.
#[derive(Clone, Debug)]
pub struct SessionPlan {
    /// The stream whose rows begin sessions.
    pub root: usize,
    pub followers: Vec<Follower>,
    /// How long before its root a follower may come.
    pub early: i64,
    /// Events come with `nth` no higher than one more than this.
    pub nth_limit: u64,
}

/// A stream whose rows join a session's roots.
#[derive(Clone, Copy, Debug)]
pub struct Follower {
    pub stream: usize,
    /// How long after its root a row may come.
    pub within: i64,
}

/// One of a plan's arrangements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrangement {
    /// Rows by id, of the streams whose id is no session's key.
    Ids,
    /// A session's rows by its key.
    Session(usize),
    /// The rows that are repeats, by [`mark`](crate::keys::mark). Under [`Repeats::Always`] the data is the
    /// [time](crate::keys::time_of) of the row that stands.
    Repeats,
    /// A session's matched followers, by mark. The data is the root's id, as a [word](crate::keys::word).
    Links(usize),
    /// A rollup's groups, by [`group`](crate::keys::group) key.
    Rollup(usize),
}

impl Arrangement {
    /// Whether it holds rows, to be looked up by key.
    pub fn is_keyed(self) -> bool {
        matches!(self, Self::Ids | Self::Session(_))
    }
}

impl Plan {
    /// Every arrangement, in the order of their numbers.
    pub fn arrangements(&self) -> Vec<Arrangement> {
        let sessions = || 0..self.sessions.len();
        let keyed = [Arrangement::Ids].into_iter().chain(sessions().map(Arrangement::Session));
        let marks = [Arrangement::Repeats].into_iter().chain(sessions().map(Arrangement::Links));
        keyed.chain(marks).chain((0..self.rollups.len()).map(Arrangement::Rollup)).collect()
    }

    /// Its position in [`Self::arrangements`].
    #[inline]
    pub fn number(&self, arrangement: Arrangement) -> usize {
        let sessions = self.sessions.len();
        match arrangement {
            Arrangement::Ids => 0,
            Arrangement::Session(session) => 1 + session,
            Arrangement::Repeats => 1 + sessions,
            Arrangement::Links(session) => 2 + sessions + session,
            Arrangement::Rollup(rollup) => 2 + 2 * sessions + rollup,
        }
    }

    /// When a stream's row repeats another, as far as an arrangement decides that: a session's, or else that by id.
    #[inline]
    pub(crate) fn repeats(&self, session: Option<usize>, stream: usize) -> Repeats {
        let stream = &self.streams[stream];
        if session.is_none() || stream.id_is_session_key { stream.repeats } else { Repeats::Never }
    }

    /// In that arrangement, a row changes nothing about a key whose other rows are all more than this much earlier.
    pub(crate) fn reach(&self, session: Option<usize>, stream: usize) -> i64 {
        let gap = match self.repeats(session, stream) {
            Repeats::Never => 0,
            Repeats::Always => i64::MAX,
            Repeats::Within(gap) => gap,
        };
        let Some(session) = session.map(|session| &self.sessions[session]) else { return gap };
        let follower = session.followers.iter().find(|follower| follower.stream == stream);
        gap.max(follower.map_or(session.early, |follower| follower.within))
    }

    /// For each stream, the sessions that it is in, ascending.
    pub fn sessions_of_streams(&self) -> Vec<Vec<usize>> {
        assert!(self.streams.len() <= MAX_STREAMS, "a plan has at most {MAX_STREAMS} streams");
        let mut sessions = vec![Vec::new(); self.streams.len()];
        for (number, session) in self.sessions.iter().enumerate() {
            sessions[session.root].push(number);
            session.followers.iter().for_each(|follower| sessions[follower.stream].push(number));
        }
        sessions
    }
}

impl StreamPlan {
    /// Whether its rows pass through [`Arrangement::Ids`], and so need [`Row::identity`](crate::Row).
    pub fn is_arranged_by_id(&self) -> bool {
        self.repeats != Repeats::Never && !self.id_is_session_key
    }
}
