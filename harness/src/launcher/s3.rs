//! A real S3 server on loopback: SeaweedFS, whose program is `weed`.

use std::fs;
use std::process::Command;

use serde_json::json;
use tempfile::TempDir;

use super::{Client, ProcessGroup, free_port};
use crate::Result;

const ACCESS_KEY: &str = "trueup-test";
const SECRET_KEY: &str = "not-a-secret";

/// Dropping it ends the server and deletes its objects.
pub struct S3Server {
    _group: ProcessGroup,
    _folder: TempDir,
    gateway: Client,
    filer: Client,
}

impl S3Server {
    /// The one bucket that also takes puts which are not signed.
    pub const OPEN_BUCKET: &str = "open";

    pub fn is_installed() -> bool {
        Command::new("weed").arg("version").output().is_ok()
    }

    pub fn start() -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("trueup-s3-").tempdir()?;
        let credentials = [json!({ "accessKey": ACCESS_KEY, "secretKey": SECRET_KEY })];
        let identity =
            json!({ "name": "test", "credentials": credentials, "actions": ["Admin", "Read", "List", "Write"] });
        let anyone = json!({ "name": "anonymous", "actions": [format!("Write:{}", Self::OPEN_BUCKET)] });
        fs::write(folder.path().join("s3.json"), json!({ "identities": [identity, anyone] }).to_string())?;

        let mut command = Command::new("weed");
        command.current_dir(folder.path()).env("TMPDIR", folder.path());
        command.args(["server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]);
        command.args(["-master.peers=none", "-master.volumeSizeLimitMB=64", "-volume.max=32"]);
        command.args(["-s3", "-s3.config=s3.json", "-s3.port.iceberg=0"]);
        command.args(["-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"]);
        let mut serve = |part: &str| -> Result<u16> {
            let port = free_port()?;
            command.args([format!("-{part}.port={port}"), format!("-{part}.port.grpc={}", free_port()?)]);
            Ok(port)
        };
        let [_, _, filer, gateway] = [serve("master")?, serve("volume")?, serve("filer")?, serve("s3")?];
        let (filer, gateway) = (Client::new(filer)?, Client::new(gateway)?);

        let mut group = ProcessGroup::spawn(command, &folder.path().join("weed.log"))?;
        group.wait_until_ready(|| gateway.get("/healthz").is_ok() && put(&filer, "probe/ready", b"yes").is_ok())?;
        Ok(Self { _group: group, _folder: folder, gateway, filer })
    }

    /// Stores an object at `BUCKET/KEY`, and makes the bucket if need be.
    pub fn put(&self, path: &str, bytes: &[u8]) -> Result<()> {
        put(&self.filer, path, bytes)
    }

    /// The name and the text of each object directly under `BUCKET/PREFIX`.
    pub fn texts(&self, folder: &str) -> Result<Vec<(String, String)>> {
        let request = self.filer.request(reqwest::Method::GET, &format!("/buckets/{folder}/?limit=10000"));
        let listing: serde_json::Value = self.filer.call(request.header("Accept", "application/json"))?;
        let paths = listing["Entries"].as_array().into_iter().flatten().filter_map(|entry| entry["FullPath"].as_str());
        paths.map(|path| Ok((path.rsplit('/').next().unwrap_or(path).to_owned(), self.filer.get(path)?))).collect()
    }

    pub fn url(&self) -> String {
        self.gateway.url("")
    }

    /// The variables that aim a client at this server and at nothing else.
    pub fn environment(&self) -> [(&'static str, String); 6] {
        [
            ("AWS_ENDPOINT", self.gateway.url("")),
            ("AWS_ENDPOINT_URL", self.gateway.url("")),
            ("AWS_ALLOW_HTTP", "true".to_owned()),
            ("AWS_REGION", "us-east-1".to_owned()),
            ("AWS_ACCESS_KEY_ID", ACCESS_KEY.to_owned()),
            ("AWS_SECRET_ACCESS_KEY", SECRET_KEY.to_owned()),
        ]
    }
}

/// The filer holds the gateway's buckets as folders, and takes requests that are not signed.
fn put(filer: &Client, path: &str, bytes: &[u8]) -> Result<()> {
    filer.send(filer.request(reqwest::Method::PUT, &format!("/buckets/{path}")).body(bytes.to_vec())).map(drop)
}
