//! A Kafka topic, written in transactions.
//!
//! The position is committed with the messages, as an offset of a consumer group that nothing else uses.

use std::sync::Arc;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerGroupMetadata, DefaultConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use rdkafka::{Offset, TopicPartitionList};

use super::{Message, Sink};
use crate::pipeline::{Kafka, Outlet};
use crate::query::JsonObjects;
use crate::{Error, Result, parallel};

const PATIENCE: Duration = Duration::from_secs(20);
/// Once the messages have arrived.
const LONGEST_COMMIT: Duration = Duration::from_secs(10);
/// One epoch is never split, so it must be sent within this. Brokers allow 15 minutes unless told otherwise.
const LONGEST_TRANSACTION: Duration = Duration::from_secs(600);
/// The delivery reports that have come are taken in after this many messages.
const POLL_EVERY: usize = 1024;

pub struct KafkaSink {
    producer: Arc<BaseProducer>,
    group: Arc<ConsumerGroupMetadata>,
    topic: String,
    partitions: i32,
    /// The columns that make a message's key.
    key: Vec<String>,
    /// A route's topic has only rows.
    has_markers: bool,
    /// Tells a position in this history from one that another left.
    history: String,
    position: Option<u64>,
}

fn fault(topic: &str, cause: impl std::fmt::Display) -> Error {
    Error::Unavailable(format!("cannot write to the Kafka topic {topic}: {cause}"))
}

fn count_partitions(producer: &BaseProducer, topic: &str) -> Result<i32> {
    let metadata = producer.client().fetch_metadata(Some(topic), PATIENCE).map_err(|error| fault(topic, error))?;
    match metadata.topics().first() {
        Some(found) if !found.partitions().is_empty() => Ok(found.partitions().len() as i32),
        _ => Err(fault(topic, "it does not exist, or may not be seen; create it")),
    }
}

impl KafkaSink {
    /// Fences earlier producers of this outlet, which settles their last transaction, and reads the position.
    pub fn connect(kafka: &Kafka, outlet: &Outlet, key: Vec<String>, history: u64) -> Result<Self> {
        let (topic, history) = (kafka.topic.clone(), format!("{history:016x}"));
        let (id, timeout) = (format!("trueup-{}-{topic}", outlet.name), LONGEST_TRANSACTION.as_millis().to_string());
        let failed = |error: KafkaError| fault(&topic, error);
        let settings = [
            ("transactional.id", id.as_str()),
            ("transaction.timeout.ms", &timeout),
            ("compression.type", "lz4"),
            ("queue.buffering.max.kbytes", "16384"),
        ];
        let producer: BaseProducer = kafka.client(&settings, DefaultProducerContext)?;
        let partitions = count_partitions(&producer, &topic)?;
        producer.init_transactions(PATIENCE).map_err(failed)?;

        let settings =
            [("group.id", id.as_str()), ("isolation.level", "read_committed"), ("enable.auto.commit", "false")];
        let consumer: BaseConsumer = kafka.client(&settings, DefaultConsumerContext)?;
        let mut first = TopicPartitionList::new();
        first.add_partition(&topic, 0);
        let mut position = None;
        for committed in consumer.committed_offsets(first, PATIENCE).map_err(failed)?.elements() {
            committed.error().map_err(failed)?;
            if let Offset::Offset(epoch) = committed.offset()
                && committed.metadata() == history
            {
                position = Some(epoch as u64);
            }
        }
        let group = consumer.group_metadata().ok_or_else(|| fault(&topic, "the client has no consumer group"))?;
        let (producer, group) = (Arc::new(producer), Arc::new(group));
        Ok(Self { producer, group, topic, partitions, key, has_markers: outlet.route.is_none(), history, position })
    }

    fn send(&self, partition: i32, key: &[u8], value: &[u8]) -> Result<()> {
        let mut record = BaseRecord::to(&self.topic).partition(partition).key(key).payload(value);
        loop {
            match self.producer.send(record) {
                Ok(()) => return Ok(()),
                // Messages time out with their transaction, so this ends.
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), again)) => record = again,
                Err((error, _)) => return Err(fault(&self.topic, error)),
            }
            self.producer.poll(Duration::from_millis(5));
        }
    }
}

impl Sink for KafkaSink {
    fn place(&self) -> String {
        self.topic.clone()
    }

    fn is_atomic(&self) -> bool {
        true
    }

    fn position(&self) -> Option<u64> {
        self.position
    }

    fn pause(&self) -> Duration {
        Duration::ZERO
    }

    fn begin(&mut self, _: &str) -> Result<()> {
        self.partitions = count_partitions(&self.producer, &self.topic)?;
        self.producer.begin_transaction().map_err(|error| fault(&self.topic, error))
    }

    fn write(&mut self, message: &Message) -> Result<()> {
        let (mut key, mut value) = (Vec::new(), Vec::new());
        let Message::Rows(rows) = message else {
            message.write_lines(&mut value)?;
            let mut partitions = (0..self.partitions).filter(|_| self.has_markers);
            return partitions.try_for_each(|partition| self.send(partition, b"marker", value.trim_ascii_end()));
        };
        let columns = self.key.iter().map(|name| rows.schema_ref().index_of(name)).collect::<Result<Vec<_>, _>>()?;
        let key_columns = rows.project(&columns)?;
        let (mut keys, mut values) = (JsonObjects::new(&key_columns)?, JsonObjects::new(rows)?);
        for row in 0..rows.num_rows() {
            key.clear();
            value.clear();
            keys.write(row, &mut key)?;
            values.write(row, &mut value)?;
            self.send((crc32fast::hash(&key) % self.partitions as u32) as i32, &key, &value)?;
            if row % POLL_EVERY == 0 {
                self.producer.poll(Duration::ZERO);
            }
        }
        Ok(())
    }

    /// After a broker's restart, librdkafka's `send_offsets_to_transaction` can ignore its time limit. So the commit
    /// runs beside this thread, and one that hangs is left behind: the next connection fences its producer.
    fn commit(&mut self, epoch: u64) -> Result<()> {
        let failed = |error: KafkaError| fault(&self.topic, error);
        let mut position = TopicPartitionList::new();
        let mut first = position.add_partition(&self.topic, 0);
        first.set_metadata(&self.history);
        first.set_offset(Offset::Offset(epoch as i64)).map_err(failed)?;
        self.producer.flush(PATIENCE).map_err(failed)?;
        let (producer, group) = (Arc::clone(&self.producer), Arc::clone(&self.group));
        let (done, outcome) = crossbeam_channel::bounded(1);
        parallel::spawn("kafka-commit", move || {
            let sent = producer.send_offsets_to_transaction(&position, &group, LONGEST_COMMIT);
            _ = done.send(sent.and_then(|()| producer.commit_transaction(LONGEST_COMMIT)));
        })?;
        outcome.recv_timeout(LONGEST_COMMIT).map_err(|_| fault(&self.topic, "a commit got no answer"))?.map_err(failed)
    }
}
