//! Reads what has been committed to a topic.

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use super::{KafkaBroker, PATIENCE, wait_for};
use crate::{Error, Result};

/// A `read_committed` consumer that keeps its place, also through a restart of the broker.
pub struct TopicReader {
    config: ClientConfig,
    topic: String,
    /// For each partition.
    next: Vec<Offset>,
}

impl KafkaBroker {
    pub fn reader(&self, topic: &str, partitions: usize) -> TopicReader {
        let mut config = self.config();
        config.set("group.id", "harness").set("enable.auto.commit", "false").set("enable.partition.eof", "true");
        config.set("fetch.wait.max.ms", "10").set("fetch.queue.backoff.ms", "10");
        TopicReader { config, topic: topic.to_owned(), next: vec![Offset::Beginning; partitions] }
    }
}

impl TopicReader {
    pub fn partitions(&self) -> usize {
        self.next.len()
    }

    /// Gives `take` the partition and value of each message up to the topic's end.
    pub fn read_on(&mut self, mut take: impl FnMut(usize, &str) -> Result<()>) -> Result<()> {
        let consumer = |level| self.config.clone().set("isolation.level", level).create::<BaseConsumer>();
        let (committed, all) = (consumer("read_committed")?, consumer("read_uncommitted")?);
        let mut places = TopicPartitionList::new();
        for (at, next) in (0..).zip(&self.next) {
            // The broker answers a commit before it has marked every partition.
            let end = |consumer: &BaseConsumer| consumer.fetch_watermarks(&self.topic, at, PATIENCE).map(|ends| ends.1);
            wait_for("transactions to end", || Ok((end(&committed)? == end(&all)?).then_some(())))?;
            places.add_partition_offset(&self.topic, at, *next)?;
        }
        committed.assign(&places)?;
        let mut has_ended = vec![false; self.partitions()];
        while has_ended.contains(&false) {
            match committed.poll(PATIENCE) {
                None => return Err(Error::TimedOut { what: format!("the end of {}", self.topic), after: PATIENCE }),
                Some(Err(KafkaError::PartitionEOF(at))) => has_ended[at as usize] = true,
                Some(message) => {
                    let message = message?;
                    let at = message.partition() as usize;
                    self.next[at] = Offset::Offset(message.offset() + 1);
                    take(at, &String::from_utf8_lossy(message.payload().unwrap_or_default()))?;
                }
            }
        }
        Ok(())
    }
}
