//! Runs a trueup server as a user would, on loopback and in a temporary folder, and ends it in any manner.

mod clickhouse;
mod client;
mod cluster;
mod group;
mod kafka;
mod link;
mod maven;
mod postgres;
mod s3;

use std::collections::VecDeque;
use std::fs;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use tempfile::TempDir;

pub use clickhouse::ClickHouseServer;
pub use client::{Answer, Client, Receipt};
pub use cluster::{Cluster, Shape, Site};
pub use group::{MemoryWatch, ProcessGroup};
pub use kafka::{KafkaBroker, TopicReader, TopicWriter};
pub use link::Link;
pub use maven::fetch_jars;
pub use postgres::PostgresServer;
pub use s3::S3Server;

use crate::{Error, Result};

/// How long anything that should be prompt may take on a busy machine.
const PATIENCE: Duration = Duration::from_secs(90);

/// One `trueup run` and its store. Dropping it kills the processes and deletes the folder.
pub struct Server {
    // Declared first, so that the processes end before their folder goes.
    group: Option<ProcessGroup>,
    client: Client,
    binary: PathBuf,
    folder: TempDir,
    data: PathBuf,
    flags: Vec<String>,
    env: Vec<(String, String)>,
}

/// How a client command ended.
#[derive(Debug)]
pub struct Outcome {
    pub success: bool,
    pub stdout: String,
    pub stderr: String,
}

impl Server {
    /// A server of the pipeline file `pipeline` with an empty store, not yet started.
    pub fn new(binary: impl AsRef<Path>, pipeline: &str) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("trueup-").tempdir()?;
        fs::write(folder.path().join("pipeline.toml"), pipeline)?;
        Ok(Self {
            group: None,
            client: Client::new(free_port()?)?,
            binary: std::path::absolute(binary)?,
            data: folder.path().join("data"),
            folder,
            flags: Vec::new(),
            env: Vec::new(),
        })
    }

    /// Sets a variable in the server's environment from its next start on.
    pub fn set_env(&mut self, name: &str, value: &str) {
        self.env.push((name.to_owned(), value.to_owned()));
    }

    /// Uses the store at `data` in place of its own, from its next start on.
    pub fn set_data(&mut self, data: &Path) {
        self.data = data.to_owned();
    }

    /// Starts with these flags of `trueup run`, after a SIGKILL if it is running, and waits until it can serve.
    pub fn start(&mut self, flags: &[&str]) -> Result<()> {
        self.flags = flags.iter().map(|flag| flag.to_string()).collect();
        self.restart()
    }

    /// [`Self::start`] with the flags of the last time.
    pub fn restart(&mut self) -> Result<()> {
        self.client.set_port(free_port()?);
        self.restart_on_its_port()
    }

    /// [`Self::restart`] where a client that has outlived it can find it again.
    pub fn restart_on_its_port(&mut self) -> Result<()> {
        self.launch_again()?;
        let client = self.client.clone();
        self.group().wait_until_ready(|| client.get("/health").is_ok())
    }

    /// Starts on this port with these flags, after a SIGKILL if it is running, and does not wait.
    pub fn launch(&mut self, port: u16, flags: &[&str]) -> Result<()> {
        self.client.set_port(port);
        self.flags = flags.iter().map(|flag| flag.to_string()).collect();
        self.launch_again()
    }

    /// [`Self::launch`] as the last time.
    pub fn launch_again(&mut self) -> Result<()> {
        self.kill();
        let port = self.client.port();
        let mut command = Command::new(&self.binary);
        command.args(["run", "pipeline.toml", "--listen", &format!("127.0.0.1:{port}"), "--data"]).arg(&self.data);
        command.args(&self.flags).envs(self.env.iter().cloned()).current_dir(self.folder());
        self.group = Some(ProcessGroup::spawn(command, &self.folder.path().join("server.log"))?);
        Ok(())
    }

    /// Sends SIGKILL to all its processes, and waits until they are gone.
    pub fn kill(&mut self) {
        self.group = None;
    }

    /// Whether it has been started and not killed since. It may have ended by itself.
    pub fn is_launched(&self) -> bool {
        self.group.is_some()
    }

    /// Its processes, for measuring and for signals.
    ///
    /// # Panics
    /// If it has not been started, or has been killed.
    pub fn group(&mut self) -> &mut ProcessGroup {
        self.group.as_mut().expect("the server is not running")
    }

    /// Sends SIGTERM to the process that was started, and waits until all its processes are gone.
    pub fn terminate(&mut self) -> Result<ExitStatus> {
        self.group().terminate()
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    /// The working folder of the server and of client commands.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn data(&self) -> &Path {
        &self.data
    }

    /// Where the cache is unless `--cache` says otherwise.
    pub fn cache(&self) -> PathBuf {
        self.data.join("cache")
    }

    /// All that it has printed, over all its starts.
    pub fn log(&self) -> String {
        fs::read_to_string(self.folder().join("server.log")).unwrap_or_default()
    }

    pub fn end_of_log(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(20)..].join("\n")
    }

    /// A client command aimed at this server, for the caller to run.
    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = Command::new(&self.binary);
        command.args(words).env("TRUEUP_URL", self.client.url("")).env_remove("TRUEUP_TOKEN");
        command.current_dir(self.folder()).stdin(Stdio::null());
        command
    }

    /// Runs a client command that may fail.
    pub fn attempt(&self, words: &[&str]) -> Result<Outcome> {
        let output = self.command(words).output()?;
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Ok(Outcome { success: output.status.success(), stdout: text(&output.stdout), stderr: text(&output.stderr) })
    }

    /// Runs a client command that must succeed, and returns its standard output.
    pub fn cli(&self, words: &[&str]) -> Result<String> {
        let Outcome { success, stdout, stderr } = self.attempt(words)?;
        if success { Ok(stdout) } else { Err(Error::Command { command: words.join(" "), stderr }) }
    }
}

/// A free port on loopback that stays so until its server starts, and while that is down: it is below those that the
/// kernel hands out, and is not given again soon.
pub fn free_port() -> Result<u16> {
    const REMEMBERED: usize = 8000;
    static GIVEN: Mutex<VecDeque<u16>> = Mutex::new(VecDeque::new());
    let mut given = GIVEN.lock().unwrap_or_else(PoisonError::into_inner);
    let is_free = |port: &u16| !given.contains(port) && TcpListener::bind(("127.0.0.1", *port)).is_ok();
    let port = wait_for("a free port", || Ok(Some(rand::random_range(15_000..32_000)).filter(is_free)))?;
    given.push_front(port);
    given.truncate(REMEMBERED);
    Ok(port)
}

/// What a program prints, if it succeeds.
pub fn output_of(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.output().map_err(|error| Error::Incomplete(format!("cannot run {program}: {error}")))?;
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    match output.status.success() {
        true => Ok(stdout),
        false => Err(Error::Incomplete(format!("{program} failed ({}):\n{stdout}{stderr}", output.status))),
    }
}

/// A thread for a proxy's tasks.
pub(crate) fn background() -> Result<tokio::runtime::Runtime> {
    Ok(tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?)
}

/// Calls `poll` until it gives a value, or gives up after a long while.
pub fn wait_for<T>(what: &str, mut poll: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let started = Instant::now();
    while started.elapsed() < PATIENCE {
        if let Some(value) = poll()? {
            return Ok(value);
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    Err(Error::TimedOut { what: what.to_owned(), after: PATIENCE })
}

/// Waits until `measure` gives `goal` or more, for as long as it keeps rising.
pub fn wait_to_reach(what: &str, goal: u64, mut measure: impl FnMut() -> Result<u64>) -> Result<()> {
    let mut reached = measure()?;
    while reached < goal {
        reached = wait_for(what, || Ok(Some(measure()?).filter(|&now| now > reached)))?;
    }
    Ok(())
}

/// Every file in or below `folder`, sorted. What vanishes meanwhile is left out.
pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut files: Vec<_> =
        entries.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect();
    files.sort();
    files
}
