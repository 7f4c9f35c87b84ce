//! A real Postgres server on loopback, which asks for a password and offers TLS.

use std::fs;
use std::os::unix::fs::{FileExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use tempfile::TempDir;

use super::{ProcessGroup, free_port, output_of};
use crate::Result;

const USER: &str = "trueup";
/// Postgres will not run as root, so root lends it this user and group: `nobody`.
const UNPRIVILEGED: u32 = 65534;

/// Dropping it ends the server and deletes its data.
pub struct PostgresServer {
    group: Option<ProcessGroup>,
    folder: TempDir,
    port: u16,
}

impl PostgresServer {
    pub const PASSWORD: &str = "not-a-secret";

    pub fn is_installed() -> bool {
        let programs = [("initdb", "-V"), ("postgres", "-V"), ("psql", "-V"), ("openssl", "version")];
        programs.into_iter().all(|(program, flag)| output_of(Command::new(program).arg(flag)).is_ok())
    }

    pub fn start() -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("trueup-postgres-").tempdir()?;
        fs::write(folder.path().join("password"), Self::PASSWORD)?;
        if rustix::process::geteuid().is_root() {
            chown(folder.path(), Some(UNPRIVILEGED), Some(UNPRIVILEGED))?;
            chown(folder.path().join("password"), Some(UNPRIVILEGED), Some(UNPRIVILEGED))?;
        }
        let mut server = Self { group: None, folder, port: free_port()? };
        let settings = ["--auth=scram-sha-256", "--pwfile=password", "--encoding=UTF8", "--locale=C", "--no-sync"];
        output_of(server.program("initdb").args(["--pgdata=data", "--username", USER]).args(settings))?;
        let request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=postgres \
                       -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:false \
                       -keyout data/server.key -out data/server.crt";
        output_of(server.program("openssl").args(request.split_whitespace()))?;
        server.restart().map(|()| server)
    }

    fn program(&self, name: &str) -> Command {
        let mut command = Command::new(name);
        command.current_dir(self.folder.path());
        if rustix::process::geteuid().is_root() {
            command.uid(UNPRIVILEGED).gid(UNPRIVILEGED);
        }
        command
    }

    /// Starts with the same data and port, after stopping if it is running, and waits until it serves.
    pub fn restart(&mut self) -> Result<()> {
        self.kill();
        let mut command = self.program("postgres");
        command.args(["-D", "data", "-h", "127.0.0.1", "-k", "", "-p", &self.port.to_string()]);
        command.args(["--ssl=on", "--fsync=off", "--shared_buffers=16MB", "--dynamic_shared_memory_type=mmap"]);
        let mut group = ProcessGroup::spawn(command, &self.folder.path().join("postgres.log"))?;
        group.wait_until_ready(|| self.execute("select").is_ok())?;
        self.group = Some(group);
        Ok(())
    }

    /// Stops it at once, and cuts its connections.
    pub fn kill(&mut self) {
        // Its children leave the process group, so only it can end them. If that fails, it is gone already.
        if let Some(mut group) = self.group.take() {
            group.stop_with(rustix::process::Signal::QUIT).ok();
        }
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn url(&self) -> String {
        format!("postgres://{USER}:{}@127.0.0.1:{}/postgres", Self::PASSWORD, self.port)
    }

    pub fn url_without_password(&self) -> String {
        format!("postgres://{USER}@127.0.0.1:{}/postgres", self.port)
    }

    /// Self-signed, and for 127.0.0.1 alone.
    pub fn certificate(&self) -> PathBuf {
        self.folder.path().join("data/server.crt")
    }

    /// Runs statements until one fails. Each row of their answers is a line, with `|` between the values.
    pub fn execute(&self, sql: &str) -> Result<String> {
        let script = tempfile::tempfile()?;
        script.write_all_at(sql.as_bytes(), 0)?;
        let flags = ["--no-psqlrc", "--quiet", "--no-align", "--tuples-only", "--set=ON_ERROR_STOP=1"];
        output_of(Command::new("psql").args(flags).arg(self.url()).stdin(Stdio::from(script)))
    }
}

impl Drop for PostgresServer {
    fn drop(&mut self) {
        self.kill();
    }
}
