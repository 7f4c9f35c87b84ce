//! A server whose calls panic on failure, and which shows its log when a test fails.

use std::fs;
use std::io::Write;
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};

use serde_json::Value as Json;
use trueup_harness::launcher::{KafkaBroker, PostgresServer, Receipt, S3Server, Server, files_under, wait_for};
pub use trueup_harness::subject::lines;
use trueup_harness::{Error, Result};

pub const TWO_PROCESSES: &[&str] = &["--processes", "2", "--workers", "1"];

/// The binary under test: the one that Cargo built, unless `TRUEUP_BINARY` names another.
pub fn binary() -> PathBuf {
    let built = option_env!("CARGO_BIN_EXE_trueup").map(PathBuf::from);
    std::env::var_os("TRUEUP_BINARY").map(PathBuf::from).or(built).expect("TRUEUP_BINARY names the binary")
}

/// Like `unwrap`, but shows the error as a user would read it.
pub trait Must<T> {
    fn must(self) -> T;
}

impl<T, E: std::fmt::Display> Must<T> for Result<T, E> {
    #[track_caller]
    fn must(self) -> T {
        match self {
            Ok(value) => value,
            Err(error) => panic!("{error}"),
        }
    }
}

pub struct Trueup(Server);

impl Trueup {
    /// Not yet started.
    pub fn new(pipeline: &str) -> Self {
        Self(Server::new(binary(), pipeline).must())
    }

    #[track_caller]
    pub fn serve(pipeline: &str, flags: &[&str]) -> Self {
        let mut server = Self::new(pipeline);
        server.start(flags).must();
        server
    }

    /// The rows of a query, as one array of arrays.
    #[track_caller]
    pub fn rows(&self, sql: &str) -> Json {
        self.client().sql(sql).must().rows.into()
    }

    /// The answer to a query of one row and one column.
    #[track_caller]
    pub fn value(&self, sql: &str) -> Json {
        let [[value]]: [[Json; 1]; 1] = serde_json::from_value(self.rows(sql)).must();
        value
    }

    #[track_caller]
    pub fn count(&self, table: &str) -> u64 {
        self.value(&format!("select count(*) from {table}")).as_u64().unwrap()
    }

    /// Posts records, none of which may be rejected.
    #[track_caller]
    pub fn post(&self, stream: &str, records: &[Json]) -> Receipt {
        let receipt = self.client().post_lines(stream, lines(records)).must();
        assert_eq!(receipt.rejected, 0, "good rows were rejected");
        receipt
    }

    /// Runs a command that must succeed. Its words are split at spaces, and then `more` follow as they are.
    #[track_caller]
    pub fn run(&self, command: &str, more: &[&str]) -> Json {
        serde_json::from_str(&self.cli(&words(command, &[more, &["--format", "json"]].concat())).must()).must()
    }

    /// Runs a command that must fail, and returns what it said.
    #[track_caller]
    pub fn refusal(&self, command: &str, more: &[&str]) -> String {
        let outcome = self.attempt(&words(command, more)).must();
        assert!(!outcome.success, "`{command}` succeeded: {}", outcome.stdout);
        outcome.stderr
    }

    /// A place in the folder in which the server and its commands run.
    pub fn path(&self, path: &str) -> PathBuf {
        self.folder().join(path)
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(path).parent().unwrap()).must();
        fs::write(self.path(path), content).must();
    }

    /// The files of the store, without its cache.
    pub fn stored_files(&self) -> Vec<PathBuf> {
        files_under(self.data()).into_iter().filter(|file| !file.starts_with(self.cache())).collect()
    }

    pub fn stored_parquet(&self) -> Vec<PathBuf> {
        self.stored_files().into_iter().filter(|file| file.extension().is_some_and(|end| end == "parquet")).collect()
    }
}

impl Deref for Trueup {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.0
    }
}

impl DerefMut for Trueup {
    fn deref_mut(&mut self) -> &mut Server {
        &mut self.0
    }
}

impl Drop for Trueup {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the server's log ends:\n{}", self.end_of_log());
        }
    }
}

fn words<'a>(command: &'a str, more: &[&'a str]) -> Vec<&'a str> {
    command.split_whitespace().chain(more.iter().copied()).collect()
}

/// Whether a test can run. Outside CI, one that lacks its tool says so and is skipped.
pub fn has(tool: &str, is_installed: bool) -> bool {
    if !is_installed {
        assert!(std::env::var_os("CI").is_none(), "CI must have {tool} on the path");
        // Written past the capture of test output, so that the skip is seen.
        writeln!(std::io::stderr(), "skipped: a test needs {tool} on the path").must();
    }
    is_installed
}

/// Whether a program is on the path.
pub fn runs(program: &str) -> bool {
    std::process::Command::new(program).arg("--version").output().is_ok_and(|output| output.status.success())
}

pub fn kafka_broker() -> Option<KafkaBroker> {
    has("`java` (17 or later) and `mvn`", KafkaBroker::is_installed())
        .then(|| KafkaBroker::start(Path::new(env!("CARGO_TARGET_TMPDIR"))).must())
}

pub fn postgres_server() -> Option<PostgresServer> {
    has("Postgres's `initdb`, `postgres` and `psql`, and `openssl`", PostgresServer::is_installed())
        .then(|| PostgresServer::start().must())
}

pub fn s3_server() -> Option<S3Server> {
    has("SeaweedFS's `weed`", S3Server::is_installed()).then(|| S3Server::start().must())
}

/// Repeats a request for as long as the server is away or asks for that.
#[track_caller]
pub fn patiently<T>(mut request: impl FnMut() -> Result<T>) -> T {
    let attempt = || request().map(Some).or_else(|error| if error.is_passing() { Ok(None) } else { Err(error) });
    wait_for("the server to recover", attempt).must()
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || Ok(holds().then_some(()))).must();
}

/// The status and message of an answer that must be an error.
#[track_caller]
pub fn failure<T: std::fmt::Debug>(answer: Result<T>) -> (u16, String) {
    match answer {
        Err(Error::Answer { status, message, .. }) => (status, message),
        other => panic!("expected an error from the server, not {other:?}"),
    }
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.to_lowercase().contains(&part.to_lowercase()), "{part:?} is not in: {text}");
    }
}

/// Inverts the byte of `file` at the place that `choose` picks from the file's length.
pub fn flip_a_byte(file: &Path, choose: impl FnOnce(usize) -> usize) {
    let mut bytes = fs::read(file).must();
    if !bytes.is_empty() {
        let place = choose(bytes.len());
        bytes[place] = !bytes[place];
        fs::write(file, bytes).must();
    }
}
