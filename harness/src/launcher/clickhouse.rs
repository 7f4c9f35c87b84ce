//! A real ClickHouse server on loopback, with only its HTTP interface.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use super::{Client, ProcessGroup, free_port};
use crate::Result;

/// Dropping it ends the server and deletes its tables.
pub struct ClickHouseServer {
    _group: ProcessGroup,
    _folder: TempDir,
    client: Client,
}

impl ClickHouseServer {
    pub const USER: &str = "analyst";
    pub const PASSWORD: &str = "not-a-secret";

    pub fn is_installed() -> bool {
        Command::new("clickhouse-server").arg("--version").output().is_ok()
    }

    pub fn start() -> Result<Self> {
        let (folder, port) = (tempfile::Builder::new().prefix("trueup-clickhouse-").tempdir()?, free_port()?);
        let (user, password) = (Self::USER, Self::PASSWORD);
        // A zone that is neither UTC nor any test's, so that a time which is read in the wrong one shows.
        let settings = format!(
            "<yandex>
                <logger><console>1</console><level>warning</level></logger>
                <listen_host>127.0.0.1</listen_host><http_port>{port}</http_port>
                <path>./</path><timezone>Asia/Tokyo</timezone><mark_cache_size>8000000</mark_cache_size>
                <users_config>config.xml</users_config>
                <profiles><default/></profiles><quotas><default/></quotas>
                <users><{user}>
                    <password>{password}</password><profile>default</profile><quota>default</quota>
                    <networks><ip>127.0.0.1</ip></networks>
                </{user}></users>
            </yandex>"
        );
        fs::write(folder.path().join("config.xml"), settings)?;
        let mut command = Command::new("clickhouse-server");
        command.arg("--config-file=config.xml").current_dir(folder.path());
        let (mut group, client) =
            (ProcessGroup::spawn(command, &folder.path().join("server.log"))?, Client::new(port)?);
        group.wait_until_ready(|| client.get("/ping").is_ok())?;
        Ok(Self { _group: group, _folder: folder, client })
    }

    pub fn url(&self) -> String {
        self.client.url("")
    }

    pub fn execute(&self, sql: &str) -> Result<String> {
        let request = self.client.request(reqwest::Method::POST, "/").basic_auth(Self::USER, Some(Self::PASSWORD));
        self.client.send(request.body(sql.to_owned()))
    }
}
