//! A pipeline as the dataflow sees it: the plan, and which columns each stream's rows carry.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use trueup_dataflows::{Arrangement, Follower, Plan, Repeats, SessionPlan, StreamPlan};

use crate::pipeline::{Followed, Input, Member, Pipeline, RollupSource};
use crate::store::RunRef;

pub struct Layout {
    pub pipeline: Arc<Pipeline>,
    pub plan: Plan,
    /// For each stream, the columns that follow the time in its rows, as declared.
    pub(super) carried: Vec<Vec<usize>>,
    /// For each stream, its key's columns in each of its sessions.
    pub(super) keys: Vec<Vec<Vec<usize>>>,
}

/// The columns of a stream that rollups read.
fn read_by_rollups(pipeline: &Pipeline, stream: usize) -> BTreeSet<usize> {
    let mut columns = BTreeSet::new();
    for rollup in &pipeline.rollups {
        let is_root =
            matches!(rollup.source, RollupSource::Events(s) if pipeline.sessions[s].members[0].stream == stream);
        for feed in &rollup.feeds {
            columns.extend(feed.inputs.iter().filter_map(|input| match *input {
                Input::Own(column) if feed.stream == stream => Some(column),
                Input::Root(column) if is_root => Some(column),
                _ => None,
            }));
        }
    }
    columns
}

/// Whether a declared feed or route reads a session of the stream, and so needs all its columns.
fn is_followed(pipeline: &Pipeline, stream: usize) -> bool {
    pipeline.outlets.iter().any(|outlet| match outlet.table {
        Followed::Events(session) => pipeline.sessions[session].members.iter().any(|member| member.stream == stream),
        Followed::Sessions(session) => pipeline.sessions[session].members[0].stream == stream,
        Followed::Stream(_) | Followed::Rollup(_) => false,
    })
}

impl Layout {
    pub fn new(pipeline: Arc<Pipeline>) -> Self {
        let (mut plan, mut carried, mut keys) = (Plan::default(), Vec::new(), Vec::new());
        for (number, stream) in pipeline.streams.iter().enumerate() {
            let members = pipeline.sessions.iter().flat_map(|session| &session.members);
            let own_keys: Vec<_> = members.filter(|m| m.stream == number).map(|member| member.key.clone()).collect();
            let repeats = match stream.repeats_within {
                _ if stream.id.is_empty() => Repeats::Never,
                Some(gap) => Repeats::Within(gap),
                None => Repeats::Always,
            };
            let id_is_session_key =
                matches!(&own_keys[..], [key] if BTreeSet::from_iter(key) == BTreeSet::from_iter(&stream.id));
            plan.streams.push(StreamPlan { repeats, id_is_session_key });

            // Any column may have to break a tie, except one that is the same in all rows under every key.
            let keyed_by = || own_keys.iter().chain(Some(&stream.id).filter(|id| !id.is_empty()));
            let mut read = read_by_rollups(&pipeline, number);
            read.extend((0..stream.columns.len()).filter(|_| is_followed(&pipeline, number)));
            let needed = |column: &usize| read.contains(column) || keyed_by().any(|key| !key.contains(column));
            carried.push((0..stream.columns.len()).filter(|&column| column != stream.time).filter(needed).collect());
            keys.push(own_keys);
        }
        for (number, session) in pipeline.sessions.iter().enumerate() {
            let rollups = pipeline.rollups.iter().filter(|rollup| rollup.source == RollupSource::Events(number));
            let follower = |member: &Member| Follower { stream: member.stream, within: member.within };
            plan.sessions.push(SessionPlan {
                root: session.members[0].stream,
                followers: session.members[1..].iter().map(follower).collect(),
                early: session.early,
                nth_limit: rollups.map(|rollup| rollup.nth_limit).max().unwrap_or(0),
            });
        }
        plan.rollups = pipeline.rollups.iter().map(|rollup| rollup.lanes).collect();
        Self { pipeline, plan, carried, keys }
    }

    /// Whether the dataflow keeps a stream's rows.
    pub(super) fn is_arranged(&self, stream: usize) -> bool {
        self.plan.streams[stream].repeats != Repeats::Never || !self.keys[stream].is_empty()
    }

    /// How a stream's rows are arranged, if they are at all.
    pub fn describe_rows(&self, stream: usize) -> Option<String> {
        let (plan, keys) = (&self.plan.streams[stream], &self.keys[stream]);
        self.is_arranged(stream).then(|| format!("{plan:?} {:?} {keys:?}", self.carried[stream]))
    }

    /// Runs by the labels of their arrangements.
    pub fn label_runs(&self, runs: &[(usize, RunRef)]) -> BTreeMap<String, Vec<RunRef>> {
        let (arrangements, mut labelled) = (self.plan.arrangements(), BTreeMap::<_, Vec<_>>::new());
        runs.iter()
            .for_each(|(number, run)| labelled.entry(self.label(arrangements[*number])).or_default().push(run.clone()));
        labelled
    }

    /// The name under which a checkpoint lists an arrangement's runs.
    pub fn label(&self, arrangement: Arrangement) -> String {
        match arrangement {
            Arrangement::Ids => "ids".to_owned(),
            Arrangement::Repeats => "repeats".to_owned(),
            Arrangement::Session(session) => format!("session/{}", self.pipeline.sessions[session].name),
            Arrangement::Links(session) => format!("links/{}", self.pipeline.sessions[session].name),
            Arrangement::Rollup(rollup) => format!("rollup/{}", self.pipeline.rollups[rollup].name),
        }
    }
}
