//! Calls to a server's HTTP API.

use std::io::{self, PipeWriter};
use std::time::Duration;

use reqwest::blocking::{Body, RequestBuilder};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value as Json, json};

use crate::{Error, Result};

#[derive(Clone)]
pub struct Client {
    http: reqwest::blocking::Client,
    port: u16,
    token: Option<String>,
    timeout: Duration,
}

/// The answer to a query.
#[derive(Debug, Deserialize)]
pub struct Answer {
    pub epoch: u64,
    pub columns: Vec<Json>,
    pub rows: Vec<Vec<Json>>,
}

/// The answer to a write.
#[derive(Debug, Deserialize, PartialEq, Eq)]
pub struct Receipt {
    pub epoch: u64,
    pub accepted: u64,
    pub rejected: u64,
    pub shadowed: u64,
}

impl Client {
    /// A client of the server on this port of loopback.
    pub fn new(port: u16) -> Result<Self> {
        let http = reqwest::blocking::Client::builder().no_proxy().build()?;
        Ok(Self { http, port, token: None, timeout: Duration::from_secs(600) })
    }

    /// A client of the same server that sends this token.
    pub fn with_token(&self, token: &str) -> Self {
        Self { token: Some(token.to_owned()), ..self.clone() }
    }

    /// The same client, giving up on a request after this long.
    pub fn within(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    pub(super) fn set_port(&mut self, port: u16) {
        self.port = port;
    }

    pub(super) fn port(&self) -> u16 {
        self.port
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }

    /// A request for the caller to complete and give to [`Self::send`].
    pub fn request(&self, method: reqwest::Method, path: &str) -> RequestBuilder {
        self.token
            .iter()
            .fold(self.http.request(method, self.url(path)).timeout(self.timeout), RequestBuilder::bearer_auth)
    }

    /// The body of a successful answer.
    pub fn send(&self, request: RequestBuilder) -> Result<String> {
        let response = request.send()?;
        let (status, body) = (response.status(), response.text()?);
        if status.is_success() { Ok(body) } else { Err(Error::answer(status.as_u16(), &body)) }
    }

    /// [`Self::send`], for an answer in JSON.
    pub fn call<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        Ok(serde_json::from_str(&self.send(request)?)?)
    }

    pub fn get(&self, path: &str) -> Result<String> {
        self.send(self.request(reqwest::Method::GET, path))
    }

    pub fn post(&self, path: &str) -> RequestBuilder {
        self.request(reqwest::Method::POST, path)
    }

    pub fn sql(&self, sql: &str) -> Result<Answer> {
        self.call(self.post("/v1/sql").json(&json!({ "sql": sql })))
    }

    /// The whole answer to a report.
    pub fn report(&self, request: &Json) -> Result<Json> {
        self.call(self.post("/v1/report").json(request))
    }

    /// A write of JSON Lines, for the caller to add to and send.
    pub fn lines_request(&self, stream: &str, lines: impl Into<Body>) -> RequestBuilder {
        self.post(&format!("/v1/streams/{stream}")).header("Content-Type", "application/x-ndjson").body(lines)
    }

    pub fn post_lines(&self, stream: &str, lines: impl Into<Body>) -> Result<Receipt> {
        self.call(self.lines_request(stream, lines))
    }

    /// Sends the JSON Lines that `write` makes as a file called `name`, while it makes them.
    pub fn post_file(
        &self,
        stream: &str,
        name: &str,
        write: impl FnOnce(PipeWriter) -> io::Result<u64> + Send,
    ) -> Result<Receipt> {
        let (reader, writer) = io::pipe()?;
        std::thread::scope(|scope| {
            let writing = scope.spawn(|| write(writer));
            let receipt = self.call(self.lines_request(stream, Body::new(reader)).query(&[("file", name)]))?;
            writing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            Ok(receipt)
        })
    }
}
