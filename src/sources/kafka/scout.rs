//! Asks what a topic holds, and mirrors offsets. It has a connection of its own, where no fetch keeps it waiting.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rdkafka::Offset;
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};

use super::Positions;
use super::client::Client;
use crate::Result;
use crate::engine::Position;
use crate::pipeline::KafkaSource;

const PATIENCE: Duration = Duration::from_secs(5);
/// Offsets that have not moved are mirrored again, since that may have failed, and brokers expire them.
const MIRROR_AGAIN: Duration = Duration::from_secs(30);

pub struct Survey {
    pub topic_id: Option<String>,
    /// For each partition, its last stable offset: no transaction before it is open.
    pub ends: BTreeMap<i32, i64>,
}

impl Survey {
    pub fn is_other_topic_than(&self, position: &Position) -> bool {
        self.topic_id.as_ref().zip(position.topic_id.as_ref()).is_some_and(|(now, then)| now != then)
    }
}

pub struct Scout {
    client: Client,
    mirrored: Option<(Positions, Instant)>,
}

impl Scout {
    pub fn new(settings: &KafkaSource) -> Result<Self> {
        Ok(Self { client: Client::new(settings, 0)?, mirrored: None })
    }

    /// What a call has returned, once all that librdkafka said meanwhile has been heard.
    fn heard<T>(&self, outcome: KafkaResult<T>) -> Result<T> {
        self.client.listen();
        outcome.map_err(|error| self.client.fault(&error))
    }

    pub fn survey(&self) -> Result<Survey> {
        let metadata = self.client.consumer.fetch_metadata(Some(&self.client.topic), PATIENCE);
        let partitions = self.heard(metadata.and_then(|metadata| match metadata.topics() {
            [topic] if topic.error().is_none() => Ok(topic.partitions().iter().map(|one| one.id()).collect::<Vec<_>>()),
            topics => {
                let code = topics.first().and_then(|topic| topic.error());
                Err(KafkaError::MetadataFetch(code.map_or(RDKafkaErrorCode::UnknownTopic, Into::into)))
            }
        }))?;
        Ok(Survey { topic_id: self.client.topic_id(), ends: self.offsets(partitions.into_iter(), Offset::End)? })
    }

    /// Each partition's oldest offset.
    pub fn starts(&self, survey: &Survey) -> Result<BTreeMap<i32, i64>> {
        self.offsets(survey.ends.keys().copied(), Offset::Beginning)
    }

    fn offsets(&self, partitions: impl Iterator<Item = i32>, which: Offset) -> Result<BTreeMap<i32, i64>> {
        let asked = self.client.list(partitions.map(|partition| (partition, which)))?;
        self.heard(self.client.consumer.offsets_for_times(asked, PATIENCE).and_then(|list| {
            let offsets = list.elements().into_iter().map(|one| match (one.error(), one.offset()) {
                (Ok(()), Offset::Offset(offset)) => Ok((one.partition(), offset)),
                (outcome, _) => outcome.and(Err(KafkaError::OffsetFetch(RDKafkaErrorCode::LeaderNotAvailable))),
            });
            offsets.collect()
        }))
    }

    pub fn mirror(&mut self, positions: Positions) -> Result<()> {
        if self.mirrored.as_ref().is_none_or(|(last, when)| *last != positions || when.elapsed() > MIRROR_AGAIN) {
            let offsets = positions.iter().map(|(&partition, position)| (partition, Offset::Offset(position.offset)));
            self.heard(self.client.consumer.commit(&self.client.list(offsets)?, CommitMode::Async))?;
            self.mirrored = Some((positions, Instant::now()));
        }
        Ok(())
    }
}
