//! Writes messages to a broker.

use std::sync::Mutex;
use std::time::Duration;

use rdkafka::ClientContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};

use super::{KafkaBroker, PATIENCE};
use crate::Result;

/// Writes each message once, also through a restart of the broker.
pub struct TopicWriter(ThreadedProducer<FirstFailure>);

#[derive(Default)]
struct FirstFailure(Mutex<Option<KafkaError>>);

impl ClientContext for FirstFailure {}

impl ProducerContext for FirstFailure {
    type DeliveryOpaque = ();

    fn delivery(&self, outcome: &DeliveryResult<'_>, (): ()) {
        if let (Err((error, _)), Ok(mut first)) = (outcome, self.0.lock()) {
            first.get_or_insert_with(|| error.clone());
        }
    }
}

impl KafkaBroker {
    /// A producer with these properties of librdkafka.
    pub fn writer(&self, properties: &[(&str, &str)]) -> Result<TopicWriter> {
        let mut config = self.config();
        config.set("enable.idempotence", "true").set("reconnect.backoff.max.ms", "500");
        properties.iter().for_each(|&(name, value)| _ = config.set(name, value));
        let writer = TopicWriter(config.create_with_context(FirstFailure::default())?);
        if config.get("transactional.id").is_some() {
            writer.0.init_transactions(PATIENCE)?;
        }
        Ok(writer)
    }
}

impl TopicWriter {
    /// Queues a message, which may be null.
    pub fn send(&self, topic: &str, partition: usize, value: Option<&[u8]>) -> Result<()> {
        let mut record = BaseRecord::<(), [u8]>::to(topic).partition(partition as i32);
        record.payload = value;
        loop {
            match self.0.send(record) {
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), again)) => record = again,
                sent => return Ok(sent.map_err(|(error, _)| error)?),
            }
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    /// Queues a message for each line, for each of the first `partitions` in turn.
    pub fn send_lines(&self, topic: &str, partitions: usize, lines: &[u8]) -> Result<()> {
        let lines = lines.split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
        lines.zip((0..partitions).cycle()).try_for_each(|(line, partition)| self.send(topic, partition, Some(line)))
    }

    /// Waits until the broker has all that was queued.
    pub fn flush(&self) -> Result<()> {
        self.0.flush(PATIENCE)?;
        Ok(self.0.context().0.lock().ok().and_then(|mut first| first.take()).map_or(Ok(()), Err)?)
    }

    /// Begins a transaction, given a `transactional.id`.
    pub fn begin(&self) -> Result<()> {
        Ok(self.0.begin_transaction()?)
    }

    pub fn commit(&self) -> Result<()> {
        Ok(self.0.commit_transaction(PATIENCE)?)
    }

    /// The transaction's messages reach the broker first, so that they take up offsets.
    pub fn abort(&self) -> Result<()> {
        self.flush().and_then(|()| Ok(self.0.abort_transaction(PATIENCE)?))
    }
}
