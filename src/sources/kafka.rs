//! A Kafka source: it checks the store's positions against the topic, and then has readers go on from them.
//!
//! Partitions are assigned, not subscribed to, since the store lets only one server write. The consumer group
//! only mirrors the store's offsets, and is never read.

mod client;
mod pace;
mod reader;
mod registry;
mod scout;
pub(super) mod values;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crossbeam_channel::{Receiver, select};
use parking_lot::Mutex;

use super::{Order, Post, Resume};
use crate::decode::MessageDecoder;
use crate::engine::{Engine, Position, SourceReport, SourceState};
use crate::pipeline::KafkaSource;
use crate::store::Action;
use crate::{Error, Result};
use reader::Reader;
use scout::{Scout, Survey};
use values::Values;

/// How often the topic is asked for its partitions and their ends, and the group is told the offsets.
const SURVEY_EVERY: Duration = Duration::from_secs(2);
const RETRY_AFTER: Duration = Duration::from_secs(1);

type Positions = BTreeMap<i32, Position>;

pub(super) struct Source {
    post: Post,
    settings: KafkaSource,
    values: Arc<Values>,
    decoder: Arc<MessageDecoder>,
    /// The sources of the streams whose rows this one's follow in a session.
    roots: Vec<Arc<Mutex<SourceReport>>>,
}

/// Why readers ended without a fault.
enum Ending {
    Unwanted,
    TopicChanged,
    /// Going on would skip or double rows. The sentences name the offsets.
    Lost(Vec<String>),
}

/// The stored positions of those partitions that have one.
fn positions(engine: &Engine, report: &SourceReport) -> Result<Positions> {
    let mut positions = Positions::new();
    for &partition in report.ends.keys() {
        let position = engine.read_note(&Position::note_name(&report.stream, &report.name, partition))?;
        positions.extend(position.map(|position| (partition, position)));
    }
    Ok(positions)
}

/// Why a partition cannot go on from its position, given the offsets that it has now.
fn loss(partition: i32, position: &Position, survey: &Survey, start: i64) -> Option<String> {
    let (next, end) = (position.offset, *survey.ends.get(&partition)?);
    if survey.is_other_topic_than(position) || next > end {
        let cause = if survey.is_other_topic_than(position) { "deleted and made again" } else { "cut short" };
        Some(format!(
            "partition {partition} was {cause}: what it had from offset {next} on is lost, and it now has offsets \
             {start} up to {end}"
        ))
    } else {
        (next < start).then(|| {
            format!("offsets {next} to {} of partition {partition} were deleted before they were read", start - 1)
        })
    }
}

/// Fails if a setting is wrong.
pub(super) fn check(engine: &Engine, settings: &KafkaSource) -> Result<()> {
    client::check(settings).and_then(|()| Values::new(engine, settings).map(drop))
}

impl Source {
    /// `earlier` are the sources that have been started, by their streams.
    pub fn new(post: Post, settings: &KafkaSource, earlier: &[(usize, Arc<Mutex<SourceReport>>)]) -> Result<Self> {
        client::check(settings)?;
        let pipeline = &post.engine.pipeline();
        let follows = |root: usize| {
            let mut sessions = pipeline.sessions.iter().filter(|session| session.members[0].stream == root);
            sessions.any(|session| session.members.iter().any(|member| member.stream == post.stream))
        };
        Ok(Self {
            roots: earlier.iter().filter(|(root, _)| follows(*root)).map(|(_, report)| Arc::clone(report)).collect(),
            values: Arc::new(Values::new(&post.engine, settings)?),
            decoder: Arc::new(MessageDecoder::new(pipeline, post.stream)?),
            settings: settings.clone(),
            post,
        })
    }

    pub fn run(self) {
        loop {
            let is_wanted = match self.attempt() {
                Ok(Ending::Unwanted) => false,
                Ok(Ending::TopicChanged) => true,
                Ok(Ending::Lost(losses)) => self.wait_for_operator(&losses),
                Err(_) if self.post.engine.is_replaced() => false,
                Err(error) => {
                    self.post.tell(SourceState::Retrying, Some(error.to_string()));
                    self.post.sleep(RETRY_AFTER)
                }
            };
            if !is_wanted {
                return;
            }
        }
    }

    fn positions(&self) -> Result<Positions> {
        let report = self.post.report.lock().clone();
        positions(&self.post.engine, &report)
    }

    fn note(&self, partition: i32, position: &Position) -> Result<Action> {
        let stream = &self.post.engine.pipeline().streams[self.post.stream].name;
        Action::note(Position::note_name(stream, &self.settings.kafka.topic, partition), position)
    }

    fn survey(&self, scout: &Scout) -> Result<Survey> {
        scout.survey().inspect(|survey| self.post.report.lock().ends = survey.ends.clone())
    }

    /// Gives a position to every partition that has none. Those that cannot go on from theirs are moved if `from`
    /// says where; the sentences that tell why are returned either way.
    fn place(&self, scout: &Scout, from: Option<Resume>) -> Result<(Survey, Vec<String>)> {
        let survey = self.survey(scout)?;
        let (known, mut notes, mut losses) = (self.positions()?, Vec::new(), Vec::new());
        let is_remade = known.values().any(|position| survey.is_other_topic_than(position));
        for (partition, start) in scout.starts(&survey)? {
            let loss = known.get(&partition).map(|position| loss(partition, position, &survey, start));
            let offset = match (&loss, from) {
                (Some(None), _) => continue,
                (None, _) if !is_remade => start,
                (_, Some(Resume::Latest)) => survey.ends[&partition],
                _ => start,
            };
            let moved = if from.is_some() { format!("; it goes on at {offset}") } else { String::new() };
            losses.extend(loss.flatten().map(|loss| loss + &moved));
            notes.push(self.note(partition, &Position { offset, topic_id: survey.topic_id.clone(), time: None })?);
        }
        if !notes.is_empty() && (losses.is_empty() || from.is_some()) {
            self.post.engine.intake(self.post.stream, "").flush(Vec::new(), notes)?;
        }
        Ok((survey, losses))
    }

    fn attempt(&self) -> Result<Ending> {
        let mut scout = Scout::new(&self.settings)?;
        let (survey, losses) = self.place(&scout, None)?;
        if !losses.is_empty() {
            return Ok(Ending::Lost(losses));
        }
        let (engine, positions) = (&self.post.engine, self.positions()?);
        // Decoding is on other threads, so one reader keeps two cores busy.
        let readers = self.settings.readers.unwrap_or(engine.threads().div_ceil(2)).min(positions.len()).max(1);
        let topics = engine.pipeline().streams.iter().filter(|stream| stream.kafka.is_some()).count();
        let (prefetch, halt) = (engine.prefetch_bytes() / topics / readers, AtomicBool::new(false));
        let (ended, endings) = crossbeam_channel::unbounded();
        std::thread::scope(|scope| {
            let start = |number| {
                let share = positions.clone().into_iter().skip(number).step_by(readers).collect();
                let (reader, ended) = (Reader::new(self, share, &survey, prefetch, &halt)?, ended.clone());
                let thread = std::thread::Builder::new().name("kafka-reader".into());
                let spawned = thread.spawn_scoped(scope, move || ended.send(reader.run()));
                spawned.map(drop).map_err(|error| Error::Unavailable(format!("cannot start a thread: {error}")))
            };
            let ending = (0..readers).try_for_each(start).and_then(|()| self.oversee(&mut scout, &survey, &endings));
            halt.store(true, Ordering::Relaxed);
            ending
        })
    }

    /// Readers outlast an outage by themselves, so a survey that fails is only reported.
    fn oversee(&self, scout: &mut Scout, first: &Survey, endings: &Receiver<Result<()>>) -> Result<Ending> {
        // After a fault, that is said once the readers have lasted a while.
        if self.post.report.lock().state != SourceState::Retrying {
            self.post.tell(SourceState::Running, None);
        }
        loop {
            select! {
                recv(self.post.orders) -> order => if order.is_err() { return Ok(Ending::Unwanted) },
                recv(endings) -> ending => return ending.unwrap_or(Ok(())).map(|()| Ending::TopicChanged),
                default(SURVEY_EVERY) => {}
            }
            match self.survey(scout) {
                Ok(now) if now.topic_id != first.topic_id || now.ends.len() != first.ends.len() => {
                    return Ok(Ending::TopicChanged);
                }
                Ok(_) => {
                    self.post.tell(SourceState::Running, None);
                    scout.mirror(self.positions()?)?;
                }
                Err(error) => self.post.tell(SourceState::Retrying, Some(error.to_string())),
            }
        }
    }

    /// Returns whether the source is still wanted.
    fn wait_for_operator(&self, losses: &[String]) -> bool {
        let stream = self.post.report.lock().stream.clone();
        let error = format!(
            "{}. Nothing more is read until `trueup sources resume {stream} --from earliest` (or `latest`) accepts \
             that; `trueup correct` can then mend the days",
            losses.join("; ")
        );
        self.post.tell(SourceState::Stopped, Some(error));
        for Order { from, answer } in &self.post.orders {
            let placed = Scout::new(&self.settings).and_then(|scout| self.place(&scout, Some(from)));
            let moves = placed.map(|(_, moves)| moves);
            if let Ok(moves) = &moves {
                tracing::warn!("an operator has resumed {stream}: {}", moves.join("; "));
                self.post.tell(SourceState::Running, None);
            }
            _ = answer.send(moves.clone());
            if moves.is_ok() {
                return true;
            }
        }
        false
    }
}
