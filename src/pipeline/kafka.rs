//! How to reach a Kafka topic: the keys that sources and sinks have in common.

use rdkafka::ClientConfig;
use rdkafka::client::ClientContext;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::error::KafkaError;

use super::setting::{Checked, Setting, Table};
use super::value::Value;
use crate::{Error, Result};

/// Properties whose names hold one of these are secrets, and the pipeline file is stored and shown.
const SECRET_WORDS: [&str; 5] = ["password", "passphrase", "secret", "key.pem", "oauthbearer.config"];
/// These make librdkafka run or load other code.
const FORBIDDEN: [&str; 3] = ["plugin.library.paths", "ssl.engine.location", "sasl.kerberos.kinit.cmd"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kafka {
    pub brokers: Value,
    pub topic: String,
    /// For librdkafka.
    properties: Vec<(String, Value)>,
}

impl Kafka {
    pub const KEYS: [&str; 3] = ["brokers", "topic", "properties"];

    /// Reads [`Self::KEYS`] from a table that may have others. The `fixed` properties are the client's own to set.
    pub(super) fn read(table: &Table, fixed: &[&str]) -> Checked<Self> {
        let brokers = table.require("brokers")?;
        let brokers = match brokers.is_table() {
            true => Value::read(brokers)?,
            false => Value::Written(brokers.list().iter().map(Setting::text).collect::<Checked<Vec<_>>>()?.join(",")),
        };
        let topic = table.require("topic")?;
        let name = topic.text()?;
        if !(1..250).contains(&name.len()) || !name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c)) {
            return Err(topic.fault("a topic's name has 1 to 249 ASCII letters, digits, `.`, `_` and `-`"));
        }
        let properties = table.optional("properties", Setting::entries)?.unwrap_or_default();
        let properties = properties.iter().map(|setting| property(setting, fixed)).collect::<Checked<_>>()?;
        Ok(Self { brokers, topic: name.to_owned(), properties })
    }

    /// Makes a consumer or a producer. The file's properties override `defaults`. No error shows a secret.
    pub fn client<C: ClientContext, T: FromClientConfigAndContext<C>>(
        &self,
        defaults: &[(&str, &str)],
        context: C,
    ) -> Result<T> {
        let (mut config, mut secrets) = (ClientConfig::new(), Vec::new());
        config.set("bootstrap.servers", self.brokers.get()?).set("client.id", "trueup");
        // The context decides what reaches the log.
        config.set_log_level(RDKafkaLogLevel::Debug);
        defaults.iter().for_each(|&(name, value)| _ = config.set(name, value));
        for (name, value) in &self.properties {
            let text = value.get()?;
            secrets.extend(matches!(value, Value::Variable(_)).then(|| text.clone()).filter(|text| !text.is_empty()));
            config.set(name, text);
        }
        config.create_with_context(context).map_err(|error| {
            let cause = match error {
                KafkaError::ClientConfig(_, cause, ..) => cause,
                other => other.to_string(),
            };
            let cause = secrets.iter().fold(cause, |cause, secret| cause.replace(secret, "…"));
            Error::Pipeline(format!("the Kafka `properties` for the topic {} are wrong: {cause}", self.topic))
        })
    }
}

fn property(setting: &Setting, fixed: &[&str]) -> Checked<(String, Value)> {
    let name = setting.name;
    // librdkafka knows a topic's properties with and without this prefix.
    let plain = name.strip_prefix("topic.").unwrap_or(name);
    if fixed.contains(&plain) || FORBIDDEN.contains(&plain) {
        return Err(setting.fault(format!("the property `{name}` cannot be set: remove it")));
    }
    if ["bootstrap.servers", "metadata.broker.list"].contains(&name) {
        return Err(setting.fault(format!("remove the property `{name}`, and write its value as `brokers`")));
    }
    if setting.is_table() && setting.table(&["env"]).is_err() {
        let forms = "\"sasl.username\" = \"text\" or \"sasl.password\" = { env = \"VARIABLE\" }";
        return Err(setting.fault(format!("write a property with its whole name in quotes, as in {forms}")));
    }
    let is_secret = SECRET_WORDS.iter().any(|word| name.contains(word));
    Ok((name.to_owned(), if is_secret { Value::read_secret(setting)? } else { Value::read(setting)? }))
}
