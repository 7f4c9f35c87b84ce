//! librdkafka's consumer, set up to skip nothing by itself.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::{ClientContext, Offset, TopicPartitionList};

use crate::pipeline::KafkaSource;
use crate::{Error, Result};

const MIB: usize = 1 << 20;
/// About what librdkafka keeps for a queued message beside its bytes.
const MESSAGE_OVERHEAD: usize = 512;
/// What brokers without topic ids give.
const NO_TOPIC_ID: &str = "AAAAAAAAAAAAAAAAAAAAAA";

pub struct Client {
    pub consumer: BaseConsumer<Heard>,
    pub topic: String,
}

/// What librdkafka has said while it was polled.
#[derive(Default)]
pub struct Heard {
    topic_id: Mutex<Option<String>>,
    /// It says more than the code that calls return.
    fault: Mutex<Option<String>>,
    mirror_fault: Mutex<Option<KafkaError>>,
    events: AtomicU64,
}

impl ClientContext for Heard {
    /// The Rust binding has no call for a topic's id. librdkafka logs it, though, and in the queue of messages,
    /// ahead of any that were fetched under that id.
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        self.events.fetch_add(1, Ordering::Relaxed);
        if let Some((_, id)) = message.split_once(" changed id from ").and_then(|(_, ids)| ids.split_once(" to ")) {
            *self.topic_id.lock() = Some(id.to_owned()).filter(|id| id != NO_TOPIC_ID);
        }
        tracing::debug!("librdkafka: {facility} {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let code = error.rdkafka_error_code();
        if !matches!(code, Some(RDKafkaErrorCode::AllBrokersDown | RDKafkaErrorCode::PartitionEOF)) {
            *self.fault.lock() = Some(reason.to_owned());
        }
    }
}

impl ConsumerContext for Heard {
    fn commit_callback(&self, result: KafkaResult<()>, _: &TopicPartitionList) {
        self.events.fetch_add(1, Ordering::Relaxed);
        let (fault, mut last) = (result.err(), self.mirror_fault.lock());
        if let Some(error) = fault.as_ref().filter(|_| fault != *last) {
            tracing::warn!("offsets cannot be mirrored to the consumer group, and reading goes on: {error}");
        }
        *last = fault;
    }
}

/// Finds wrong properties and missing variables at the start.
pub fn check(settings: &KafkaSource) -> Result<()> {
    Client::new(settings, 0).map(drop)
}

impl Client {
    /// It fetches ahead until it holds about `prefetch` bytes, and overshoots that by one fetch, decompressed.
    pub fn new(settings: &KafkaSource, prefetch: usize) -> Result<Self> {
        let half = (prefetch / 2).clamp(MIB, 8 * MIB);
        let [kibibytes, messages, fetch] =
            [half >> 10, half / MESSAGE_OVERHEAD, (half / 2).max(MIB)].map(|n| n.to_string());
        let defaults = [
            ("group.id", settings.group.as_str()),
            ("isolation.level", "read_committed"),
            ("auto.offset.reset", "error"),
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            ("enable.partition.eof", "true"),
            ("check.crcs", "true"),
            ("debug", "topic"),
            ("queued.max.messages.kbytes", &kibibytes),
            ("queued.min.messages", &messages),
            ("fetch.max.bytes", &fetch),
            // A full queue is otherwise left to run dry for a second.
            ("fetch.queue.backoff.ms", "2"),
            ("fetch.wait.max.ms", "250"),
            ("reconnect.backoff.max.ms", "2000"),
            ("socket.keepalive.enable", "true"),
            // This bounds how long closing waits for a commit that no broker takes.
            ("session.timeout.ms", "6000"),
        ];
        Ok(Self { consumer: settings.kafka.client(&defaults, Heard::default())?, topic: settings.kafka.topic.clone() })
    }

    /// As of the last poll.
    pub fn topic_id(&self) -> Option<String> {
        self.consumer.context().topic_id.lock().clone()
    }

    /// Polls a consumer that has no partitions until it has nothing more to say.
    pub fn listen(&self) {
        let events = || self.consumer.context().events.load(Ordering::Relaxed);
        loop {
            let before = events();
            if self.consumer.poll(Duration::ZERO).is_none() && events() == before {
                return;
            }
        }
    }

    pub fn list(&self, offsets: impl IntoIterator<Item = (i32, Offset)>) -> Result<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        for (partition, offset) in offsets {
            list.add_partition_offset(&self.topic, partition, offset).map_err(|error| self.fault(&error))?;
        }
        Ok(list)
    }

    pub fn fault(&self, error: &KafkaError) -> Error {
        let cause = self.consumer.context().fault.lock().take().unwrap_or_else(|| error.to_string());
        let advice = "check the brokers, and the stream's `kafka`";
        Error::Unavailable(format!("cannot read the topic {}: {cause}; {advice}", self.topic))
    }
}
