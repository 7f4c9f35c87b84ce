//! Reads `kafka` and `watch`: the places from which the server fetches a stream's rows.

use std::time::Duration;

use super::kafka::Kafka;
use super::setting::{Checked, Setting};
use super::value::{Value, web_address};

const MOST_READERS: usize = 64;

#[derive(Clone, Debug)]
pub struct KafkaSource {
    pub kafka: Kafka,
    /// The consumer group to which offsets are mirrored.
    pub group: String,
    /// The threads among which partitions are shared.
    pub readers: Option<usize>,
    /// Without it, values are JSON.
    pub avro: Option<Avro>,
}

#[derive(Clone, Debug)]
pub enum Avro {
    /// Values are bare, and all of the schema in this file.
    File(String),
    /// Values have Confluent's framing, which names their schema. `login` is a user and a password.
    Registry { url: url::Url, login: Option<(Value, Value)> },
}

#[derive(Clone, Debug)]
pub struct Watch {
    /// A folder or an `s3://` prefix.
    pub path: String,
    pub every: Duration,
    /// How long a file in a folder must stay as it is before it counts as whole.
    pub quiet: Duration,
}

impl KafkaSource {
    /// The properties on which reading each message once depends.
    const FIXED: [&str; 10] = [
        "group.id",
        "isolation.level",
        "auto.offset.reset",
        "enable.auto.commit",
        "auto.commit.enable",
        "enable.auto.offset.store",
        "enable.partition.eof",
        "allow.auto.create.topics",
        "debug",
        "log_level",
    ];

    pub(super) fn read(setting: &Setting, stream: &str) -> Checked<Self> {
        let table = setting.table(&[&Kafka::KEYS[..], &["group", "readers", "avro"]].concat())?;
        let readers = |setting: &Setting| {
            let count = setting.scalar()?.parse().ok().filter(|count| (1..=MOST_READERS).contains(count));
            count.ok_or_else(|| setting.fault(format!("`readers` must be a number from 1 to {MOST_READERS}")))
        };
        Ok(Self {
            kafka: Kafka::read(&table, &Self::FIXED)?,
            group: table.optional("group", name)?.unwrap_or_else(|| format!("trueup-{stream}")),
            readers: table.optional("readers", readers)?,
            avro: table.optional("avro", avro)?,
        })
    }
}

fn name(setting: &Setting) -> Checked<String> {
    match setting.text()? {
        "" => Err(setting.fault(format!("`{}` cannot be empty", setting.name))),
        text => Ok(text.to_owned()),
    }
}

fn avro(setting: &Setting) -> Checked<Avro> {
    let table = setting.table(&["registry", "user", "password", "schema"])?;
    let Some(registry) = table.get("registry").filter(|_| table.get("schema").is_none()) else {
        return match table.get("schema").filter(|_| table.settings.len() == 1) {
            Some(file) => name(file).map(Avro::File),
            None => Err(setting.fault("`avro` takes either `registry`, a URL, or `schema`, a file")),
        };
    };
    let url = web_address(registry.text()?)
        .map_err(|_| registry.secret_fault("`registry` must be a URL that begins with http:// or https://"))?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err(
            registry.secret_fault("take the login out of the URL, and write `user` and `password = { env = \"…\" }`")
        );
    }
    let login = match table.get("user").or(table.get("password")) {
        Some(_) => Some((Value::read(table.require("user")?)?, Value::read_secret(table.require("password")?)?)),
        None => None,
    };
    Ok(Avro::Registry { url, login })
}

impl Watch {
    pub(super) fn read(setting: &Setting) -> Checked<Self> {
        let table = setting.is_table().then(|| setting.table(&["path", "every", "quiet"])).transpose()?;
        let path = name(table.as_ref().map_or(Ok(setting), |table| table.require("path"))?)?;
        let duration = |key, seconds| {
            table.as_ref().and_then(|table| table.get(key)).map_or(Ok(Duration::from_secs(seconds)), Setting::pause)
        };
        // Listing a bucket is slow and costs money.
        let every = duration("every", if path.contains("://") { 30 } else { 2 })?;
        Ok(Self { path, every, quiet: duration("quiet", 10)? })
    }
}
