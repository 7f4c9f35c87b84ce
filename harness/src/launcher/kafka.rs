//! A real Kafka broker on loopback: Apache Kafka from Maven Central, one node in KRaft mode.

mod reader;
mod writer;

use std::fs;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication, TopicResult};
use rdkafka::client::DefaultClientContext;
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::{Offset, TopicPartitionList};
use tempfile::TempDir;
use trueup_datasets::listings::{PIPELINE, Stream};

pub use reader::TopicReader;
pub use writer::TopicWriter;

use super::{PATIENCE, ProcessGroup, fetch_jars, free_port, output_of, wait_for};
use crate::Result;

const POM: &str = include_str!("kafka/pom.xml");
/// The version that the POM names.
const JARS: &str = "kafka-4.1.0";
const CLUSTER_ID: &str = "dHJ1ZXVwLXRlc3RzLTAwMQ";

/// Dropping it ends the broker and deletes its topics.
pub struct KafkaBroker {
    // Declared first, so that the process ends before its folder goes.
    group: Option<ProcessGroup>,
    folder: TempDir,
    jars: PathBuf,
    port: u16,
    sasl_port: u16,
}

impl KafkaBroker {
    /// Who may use [`Self::sasl_brokers`], by the mechanism PLAIN.
    pub const USER: &str = "trueup";
    pub const PASSWORD: &str = "not-a-secret";

    pub fn is_installed() -> bool {
        [("java", "-version"), ("mvn", "--version")]
            .into_iter()
            .all(|(program, flag)| Command::new(program).arg(flag).output().is_ok_and(|output| output.status.success()))
    }

    /// Starts an empty broker. Kafka's libraries are fetched into `cache` the first time.
    pub fn start(cache: &Path) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("trueup-kafka-").tempdir()?;
        let (port, sasl_port, controller) = (free_port()?, free_port()?, free_port()?);
        let listeners = format!("PLAINTEXT://127.0.0.1:{port},SASL_PLAINTEXT://127.0.0.1:{sasl_port}");
        let (user, password) = (Self::USER, Self::PASSWORD);
        let settings = format!(
            "process.roles=broker,controller
             node.id=1
             log.dirs=data
             listeners={listeners},CONTROLLER://127.0.0.1:{controller}
             advertised.listeners={listeners}
             listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT
             controller.listener.names=CONTROLLER
             controller.quorum.voters=1@127.0.0.1:{controller}
             sasl.enabled.mechanisms=PLAIN
             listener.name.sasl_plaintext.plain.sasl.jaas.config=\
                 org.apache.kafka.common.security.plain.PlainLoginModule required user_{user}=\"{password}\";
             auto.create.topics.enable=false
             offsets.topic.replication.factor=1
             offsets.topic.num.partitions=1
             transaction.state.log.replication.factor=1
             transaction.state.log.min.isr=1
             transaction.state.log.num.partitions=1
             group.initial.rebalance.delay.ms=0
             log.cleaner.dedupe.buffer.size=4194304
             initial.broker.registration.timeout.ms=300000\n"
        );
        fs::write(folder.path().join("server.properties"), settings)?;
        let mut broker = Self { group: None, folder, jars: fetch_jars(cache, JARS, POM)?, port, sasl_port };
        let mut format = broker.java("kafka.tools.StorageTool");
        output_of(format.args(["format", "--config", "server.properties", "--cluster-id", CLUSTER_ID]))?;
        broker.restart().map(|()| broker)
    }

    fn java(&self, class: &str) -> Command {
        let mut command = Command::new("java");
        command.args(["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]);
        command.args(["-Djava.io.tmpdir=.", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp"]);
        command.arg(self.jars.join("*")).arg(class).current_dir(self.folder.path());
        command
    }

    /// Starts with the same topics and ports, after a SIGKILL if it is running, and waits until it serves.
    pub fn restart(&mut self) -> Result<()> {
        self.kill();
        let mut command = self.java("kafka.Kafka");
        command.arg("server.properties");
        let mut group = ProcessGroup::spawn(command, &self.folder.path().join("kafka.log"))?;
        group.wait_until_ready(|| TcpStream::connect(("127.0.0.1", self.port)).is_ok())?;
        let admin = self.admin()?;
        group.wait_until_ready(|| {
            admin.inner().fetch_metadata(None, Duration::from_secs(1)).is_ok_and(|all| !all.brokers().is_empty())
        })?;
        self.group = Some(group);
        Ok(())
    }

    pub fn kill(&mut self) {
        self.group = None;
    }

    /// What a pipeline writes as `brokers`.
    pub fn brokers(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn sasl_brokers(&self) -> String {
        format!("127.0.0.1:{}", self.sasl_port)
    }

    /// The start of a producer's or consumer's settings.
    pub fn config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", self.brokers());
        config
    }

    /// The listings pipeline, with each stream read from the topic of its name after `prefix`. `more` are further
    /// keys of `kafka`.
    pub fn listings_pipeline(&self, prefix: &str, more: &str) -> String {
        Stream::ALL.map(Stream::name).into_iter().fold(PIPELINE.to_owned(), |pipeline, name| {
            let (table, brokers) = (format!("[stream.{name}]\n"), self.brokers());
            let kafka = format!("kafka = {{ brokers = '{brokers}', topic = '{prefix}{name}', {more} }}");
            pipeline.replace(&table, &format!("{table}{kafka}\n"))
        })
    }

    fn admin(&self) -> Result<AdminClient<DefaultClientContext>> {
        Ok(self.config().create()?)
    }

    pub fn create_topic(&self, topic: &str, partitions: usize) -> Result<()> {
        let new = NewTopic::new(topic, partitions as i32, TopicReplication::Fixed(1));
        changed(block_on(self.admin()?.create_topics([&new], &patiently()))?)?;
        self.wait_for_partitions(topic, partitions)
    }

    /// Adds partitions until there are this many.
    pub fn grow_topic(&self, topic: &str, partitions: usize) -> Result<()> {
        changed(block_on(self.admin()?.create_partitions([&NewPartitions::new(topic, partitions)], &patiently()))?)?;
        self.wait_for_partitions(topic, partitions)
    }

    pub fn delete_topic(&self, topic: &str) -> Result<()> {
        changed(block_on(self.admin()?.delete_topics(&[topic], &patiently()))?)?;
        self.wait_for_partitions(topic, 0)
    }

    /// Deletes a partition's messages before `offset`, as retention does.
    pub fn delete_before(&self, topic: &str, partition: i32, offset: i64) -> Result<()> {
        let mut offsets = TopicPartitionList::new();
        offsets.add_partition_offset(topic, partition, Offset::Offset(offset))?;
        let deleted = block_on(self.admin()?.delete_records(&offsets, &patiently()))??;
        Ok(deleted.elements().iter().try_for_each(|partition| partition.error())?)
    }

    fn wait_for_partitions(&self, topic: &str, count: usize) -> Result<()> {
        let admin = self.admin()?;
        wait_for("a topic to change", || {
            let metadata = admin.inner().fetch_metadata(Some(topic), PATIENCE)?;
            let partitions = metadata.topics().iter().flat_map(|topic| topic.partitions());
            Ok((partitions.filter(|partition| partition.leader() >= 0).count() == count).then_some(()))
        })
    }
}

fn patiently() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(PATIENCE)).operation_timeout(Some(PATIENCE))
}

fn block_on<T>(future: impl Future<Output = T>) -> Result<T> {
    Ok(tokio::runtime::Builder::new_current_thread().build()?.block_on(future))
}

fn changed(topics: KafkaResult<Vec<TopicResult>>) -> Result<()> {
    Ok(topics?.into_iter().try_for_each(|topic| topic.map(drop).map_err(|(_, code)| KafkaError::AdminOp(code)))?)
}
