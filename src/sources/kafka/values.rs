//! How a topic's values are written.

use std::sync::Arc;

use super::registry::Registry;
use crate::decode::{AvroSchema, Messages};
use crate::engine::Engine;
use crate::pipeline::{Avro, KafkaSource};
use crate::{Error, Result};

/// The origin of a rejected message is this, and then `TOPIC:PARTITION:OFFSET`.
pub const ORIGIN: &str = "kafka:";

pub enum Values {
    Json,
    Avro(AvroSchema),
    /// A zero, the id of a schema in four bytes, and then Avro.
    Framed(Registry),
}

impl Values {
    pub fn new(engine: &Engine, settings: &KafkaSource) -> Result<Self> {
        Ok(match &settings.avro {
            None => Self::Json,
            Some(Avro::File(path)) => {
                let text = std::fs::read_to_string(path).map_err(|error| error.to_string());
                let schema = text.and_then(|text| AvroSchema::parse(&[text]));
                Self::Avro(schema.map_err(|why| Error::Pipeline(format!("cannot read the Avro schema {path}: {why}")))?)
            }
            Some(Avro::Registry { url, login }) => {
                let login = login.as_ref().map(|(user, password)| Ok::<_, Error>((user.get()?, password.get()?)));
                Self::Framed(Registry::new(engine.runtime(), url, login.transpose()?)?)
            }
        })
    }

    /// Fails, and rejects nothing, when the registry cannot say what a schema is.
    pub fn to_json(&self, messages: Messages) -> Result<Messages> {
        let registry = match self {
            Self::Json => return messages.on_one_line_each(),
            Self::Avro(schema) => return messages.converted(|value, json| Ok(schema.write_json(value, json))),
            Self::Framed(registry) => registry,
        };
        let mut last: Option<(u32, Arc<AvroSchema>)> = None;
        messages.converted(|message, json| {
            let Some((id, value)) = message.strip_prefix(&[0]).and_then(<[u8]>::split_first_chunk) else {
                return Ok(Err("the message lacks Confluent's framing; for bare Avro, give `avro` a `schema`".into()));
            };
            let id = u32::from_be_bytes(*id);
            let schema = match last.take().filter(|(known, _)| *known == id) {
                Some((_, schema)) => Ok(schema),
                None => registry.schema(id)?,
            };
            Ok(schema.and_then(|schema| last.insert((id, schema)).1.write_json(value, json)))
        })
    }
}
