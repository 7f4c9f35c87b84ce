//! One thread's share of a topic's partitions: it copies messages into blocks, which other threads decode.
//!
//! Behind the topic's end, it lets the engine gather blocks into large groups. At the end, it commits as soon as
//! nothing more has been fetched, so that each commit holds what came during the one before.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset};

use super::client::Client;
use super::pace::Pace;
use super::scout::Survey;
use super::values::ORIGIN;
use super::{Positions, Source};
use crate::decode::{Decoded, Messages};
use crate::engine::{Intake, Position, Written};
use crate::store::Action;
use crate::{Error, Result};

const BLOCK_BYTES: usize = 2 << 20;
/// Bounds the memory that a block of tiny bad messages takes once each has a reason.
const BLOCK_MESSAGES: usize = 1 << 15;
/// A steady trickle is committed no more often than this, since every commit costs a sync and a step.
const SHORTEST_EPOCH: Duration = Duration::from_millis(20);
/// How long a block may take to fill while a partition is behind.
const LONGEST_FILLING: Duration = Duration::from_millis(300);
/// So many messages may have filled the queue, and left more on the broker: the next fetch is waited for.
const CROWD: usize = 2048;
const NEXT_FETCH: Duration = Duration::from_millis(15);
const LOOK_UP_EVERY: Duration = Duration::from_millis(500);
const WAIT_FOR_ROOTS: Duration = Duration::from_millis(10);

pub struct Reader<'a> {
    client: Client,
    work: Work<'a>,
}

/// How far one partition has been read.
#[derive(Clone, Copy, Default)]
struct Cursor {
    offset: i64,
    time: Option<i64>,
    /// The offset that the last block ended at.
    sealed: i64,
    /// The partition's end before the reader started.
    first_end: i64,
}

struct Work<'a> {
    source: &'a Source,
    survey: &'a Survey,
    halt: &'a AtomicBool,
    intake: Intake,
    pace: Pace<'a>,
    /// By partition; none for those of other readers.
    cursors: Vec<Option<Cursor>>,
    block: Messages,
    /// The partition and offset of each of the block's messages.
    places: Vec<(i32, i64)>,
    /// When the block was begun, if there is anything to commit.
    begun: Option<Instant>,
    /// When the next commit may start.
    rested: Instant,
    has_met_an_end: bool,
    has_read: bool,
}

impl<'a> Reader<'a> {
    pub fn new(
        source: &'a Source,
        share: Positions,
        survey: &'a Survey,
        prefetch: usize,
        halt: &'a AtomicBool,
    ) -> Result<Self> {
        let client = Client::new(&source.settings, prefetch)?;
        let starts = client.list(share.iter().map(|(&partition, at)| (partition, Offset::Offset(at.offset))))?;
        client.consumer.assign(&starts).map_err(|error| client.fault(&error))?;
        let cursor = |partition| {
            let (&Position { offset, time, .. }, &first_end) =
                share.get(&partition).zip(survey.ends.get(&partition))?;
            Some(Cursor { offset, time, sealed: offset, first_end })
        };
        let work = Work {
            source,
            survey,
            halt,
            intake: source.post.engine.intake(source.post.stream, &format!("{ORIGIN}{}", client.topic)),
            pace: Pace::new(&source.post.engine, &source.roots),
            cursors: (0..=share.keys().copied().max().unwrap_or(0)).map(cursor).collect(),
            block: Messages::default(),
            places: Vec::new(),
            begun: None,
            rested: Instant::now(),
            has_met_an_end: false,
            has_read: false,
        };
        Ok(Self { client, work })
    }

    pub fn run(self) -> Result<()> {
        use RDKafkaErrorCode::{AllBrokersDown, BrokerTransportFailure, Resolve};
        let (Self { client, mut work }, mut wait) = (self, Duration::ZERO);
        while !work.halt.load(Ordering::Relaxed) {
            match client.consumer.poll(std::mem::take(&mut wait)) {
                Some(Ok(message)) => work.take(&client, &message)?,
                Some(Err(KafkaError::PartitionEOF(partition))) => work.meet_end(partition),
                Some(Err(KafkaError::MessageConsumption(AllBrokersDown | BrokerTransportFailure | Resolve))) => {}
                // After some faults, such as a codec that it lacks, librdkafka goes on past the messages.
                Some(Err(error)) => return work.flush(&client).and(Err(client.fault(&error))),
                None => wait = work.when_dry(&client)?,
            }
        }
        work.flush(&client)
    }
}

impl Work<'_> {
    fn cursor(&mut self, partition: i32) -> Option<&mut Cursor> {
        self.cursors.get_mut(usize::try_from(partition).ok()?)?.as_mut()
    }

    fn take(&mut self, client: &Client, message: &BorrowedMessage) -> Result<()> {
        let (partition, offset, time) = (message.partition(), message.offset(), message.timestamp().to_millis());
        let Some(cursor) = self.cursor(partition).filter(|cursor| cursor.offset <= offset) else { return Ok(()) };
        (cursor.offset, cursor.time) = (offset + 1, time);
        self.block.push(message.payload().unwrap_or_default());
        self.places.push((partition, offset));
        self.begun.get_or_insert_with(Instant::now);
        if self.block.size() < BLOCK_BYTES && self.block.count() < BLOCK_MESSAGES {
            return Ok(());
        }
        let (decode, notes) = self.seal(client)?;
        if self.pace.is_ahead(time)? {
            let written = self.intake.flush(Vec::new(), Vec::new())?;
            self.point_out(written);
            while self.pace.is_ahead(time)? && !self.halt.load(Ordering::Relaxed) {
                std::thread::sleep(WAIT_FOR_ROOTS);
            }
        }
        self.intake.push(decode, notes)?;
        self.begun = Some(Instant::now());
        Ok(())
    }

    /// A partition may end in offsets that compaction has left empty.
    fn meet_end(&mut self, partition: i32) {
        self.cursor(partition).into_iter().for_each(|cursor| cursor.offset = cursor.offset.max(cursor.first_end));
        self.has_met_an_end = true;
    }

    /// Commits if that is due, and returns how long to wait for a message.
    fn when_dry(&mut self, client: &Client) -> Result<Duration> {
        if std::mem::take(&mut self.has_met_an_end) {
            // Transactions' markers and aborted messages have offsets too, which only librdkafka has seen.
            for one in client.consumer.position().map_err(|error| client.fault(&error))?.elements() {
                if let (Some(cursor), Offset::Offset(offset)) = (self.cursor(one.partition()), one.offset()) {
                    cursor.offset = cursor.offset.max(offset);
                }
            }
            if self.cursors.iter().flatten().any(|cursor| cursor.offset != cursor.sealed) {
                self.begun.get_or_insert_with(Instant::now);
            }
        }
        let Some(begun) = self.begun else { return Ok(LOOK_UP_EVERY) };
        let due = if self.is_behind() {
            begun + LONGEST_FILLING
        } else if self.block.count() >= CROWD {
            self.rested.max(begun + NEXT_FETCH)
        } else {
            self.rested
        };
        let wait = due.saturating_duration_since(Instant::now());
        if wait.is_zero() {
            self.flush(client)?;
        }
        Ok(wait)
    }

    fn is_behind(&self) -> bool {
        let cursor = |partition: i32| *self.cursors.get(partition as usize)?;
        let report = self.source.post.report.lock();
        report.ends.iter().any(|(&partition, &end)| cursor(partition).is_some_and(|cursor| cursor.offset < end))
    }

    fn flush(&mut self, client: &Client) -> Result<()> {
        (self.begun, self.rested) = (None, Instant::now() + SHORTEST_EPOCH);
        let (decode, notes) = self.seal(client)?;
        let written = self.intake.flush(decode()?, notes)?;
        self.point_out(written);
        Ok(())
    }

    /// Logs the declared columns that the first messages lack. Later commits may be too small to tell.
    fn point_out(&mut self, written: Written) {
        if written.accepted + written.rejected + written.filtered > 0 && !std::mem::replace(&mut self.has_read, true) {
            written
                .notes
                .iter()
                .for_each(|sentence| tracing::warn!("{}: {sentence}", self.source.settings.kafka.topic));
        }
    }

    /// Ends the block. Returns the work of decoding it, and the positions at its end.
    fn seal(&mut self, client: &Client) -> Result<(impl FnOnce() -> Result<Vec<Decoded>> + use<>, Vec<Action>)> {
        let (topic, topic_id) = (client.topic.clone(), &self.survey.topic_id);
        if client.topic_id().zip(topic_id.as_ref()).is_some_and(|(now, first)| now != *first) {
            return Err(Error::Unavailable(format!("the topic {topic} has been deleted and made again")));
        }
        let mut notes = Vec::new();
        for (partition, cursor) in (0..).zip(&mut self.cursors) {
            if let Some(cursor) = cursor.as_mut().filter(|cursor| cursor.offset != cursor.sealed) {
                cursor.sealed = cursor.offset;
                let position = Position { offset: cursor.offset, topic_id: topic_id.clone(), time: cursor.time };
                notes.push(self.source.note(partition, &position)?);
            }
        }
        let (next_block, next_places) = (self.block.like(), Vec::with_capacity(self.places.len()));
        let block = std::mem::replace(&mut self.block, next_block);
        let places = std::mem::replace(&mut self.places, next_places);
        let (values, decoder) = (Arc::clone(&self.source.values), Arc::clone(&self.source.decoder));
        let origin = move |at: usize| format!("{ORIGIN}{topic}:{}:{}", places[at].0, places[at].1);
        Ok((move || decoder.decode(&values.to_json(block)?, origin), notes))
    }
}
