//! A backlog in a real broker, beside Flink SQL in one Java process.

use std::fs;
use std::process::Command;
use std::time::Duration;

use tempfile::TempDir;
use trueup_datasets::listings::{Stream, Traffic};
use trueup_harness::launcher::{KafkaBroker, Server, fetch_jars, output_of};
use trueup_harness::{Error, Result};

use super::{Finish, Heat, Options, Peer, TOTALS, as_csv};
use crate::kafka::{drain, produce_all};
use crate::{Setup, timed};

const POM: &str = include_str!("../../../../peers/flink/pom.xml");
/// The version that the POM names.
const JARS: &str = "flink-2.2.1";
const RUNNER: &str = include_str!("../../../../peers/flink/Script.java");
const JOB: &str = include_str!("../../../../peers/flink/listings.sql");
const PARTITIONS: usize = 4;
const SETTINGS: &[&str] = &[
    "table.local-time-zone=America/Los_Angeles",
    "table.exec.mini-batch.enabled=true",
    "table.exec.mini-batch.allow-latency=1s",
    "table.exec.mini-batch.size=50000",
    "pipeline.object-reuse=true",
    "restart-strategy.type=none",
    "execution.checkpointing.interval=3min",
    "execution.checkpointing.incremental=true",
    "taskmanager.memory.managed.size=4g",
    "taskmanager.memory.network.min=256m",
    "taskmanager.memory.network.max=256m",
    "heartbeat.timeout=10min",
    "rest.bind-address=127.0.0.1",
    "jobmanager.bind-host=127.0.0.1",
    "taskmanager.bind-host=127.0.0.1",
    "taskmanager.host=127.0.0.1",
];

#[derive(clap::Args)]
pub struct Flink {
    /// `hashmap`, if the state fits in two thirds of the machine's memory, or `rocksdb`
    #[arg(long, default_value = "hashmap")]
    flink_state: String,
}

pub fn run(setup: &Setup, options: &Options) -> Result<Heat> {
    let broker = setup.broker()?;
    Stream::ALL.iter().try_for_each(|stream| broker.create_topic(stream.name(), PARTITIONS))?;
    let events = produce_all(&broker.writer(&[])?, "", PARTITIONS, &Traffic::new(setup.seed, options.flink_requests))?;
    let mut server = Server::new(&setup.binary, &broker.listings_pipeline("", ""))?;
    let ours = timed(|| {
        server.start(&["--processes", &setup.processes])?;
        drain(&server, events)?;
        let totals = as_csv(&server, TOTALS)?;
        server.cli(&["checkpoint"]).map(|_| totals)
    })?;
    drop(server);
    Heat::new("a backlog from Kafka", 10, ours, vec![(Peer::Flink, options.flink.run(setup, &broker)?)])
}

impl Flink {
    fn run(&self, setup: &Setup, broker: &KafkaBroker) -> Result<Finish> {
        let (jars, folder) = (fetch_jars(&setup.cache(), JARS, POM)?, TempDir::with_prefix("trueup-flink-")?);
        let kafka = format!(
            "'connector' = 'kafka', 'properties.bootstrap.servers' = '{}', 'format' = 'json', \
             'scan.startup.mode' = 'earliest-offset', 'scan.bounded.mode' = 'latest-offset'",
            broker.brokers()
        );
        fs::write(folder.path().join("Script.java"), RUNNER)?;
        fs::write(folder.path().join("job.sql"), JOB.replace("{kafka}", &kafka) + TOTALS)?;
        let mut java = Command::new("java");
        java.args(["-XX:MaxRAMPercentage=66", "-XX:+UseParallelGC", "-XX:-UsePerfData"]).current_dir(folder.path());
        java.arg(format!("-Djava.io.tmpdir={}", folder.path().display())).arg("-cp").arg(jars.join("*"));
        java.args(["Script.java", "job.sql"]).args(SETTINGS).args([
            format!("parallelism.default={}", std::thread::available_parallelism()?),
            format!("state.backend.type={}", self.flink_state),
            format!("execution.checkpointing.dir=file://{}/checkpoints", folder.path().display()),
        ]);
        rustix::fs::sync();
        let output = output_of(&mut java)?;
        let finish = output.trim().split_once('\n').and_then(|(totals, took)| Some((totals, took.parse().ok()?)));
        let (totals, took) = finish.ok_or_else(|| Error::Incomplete(format!("Flink printed {output}")))?;
        Ok((totals.to_owned(), Duration::from_millis(took)))
    }
}
