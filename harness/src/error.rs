//! The one error type of the harness.

use std::time::Duration;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The model cannot read a pipeline file or a row, or has no table of that name.
    #[error("{0}")]
    Model(String),
    /// The server answered with an error.
    #[error("{status} {code}: {message}")]
    Answer { status: u16, code: String, message: String },
    /// A client command exited with a failure.
    #[error("`trueup {command}` failed: {stderr}")]
    Command { command: String, stderr: String },
    /// A server ended while it was expected to serve.
    #[error("the server ended ({status}):\n{log}")]
    Ended { status: std::process::ExitStatus, log: String },
    /// A benchmark's work was not done as asked, so its figures would mislead.
    #[error("{0}")]
    Incomplete(String),
    /// A server broke a promise.
    #[error("{0}")]
    Wrong(String),
    #[error("waited {after:?} in vain for {what}")]
    TimedOut { what: String, after: Duration },
    #[error(transparent)]
    Http(#[from] reqwest::Error),
    #[error(transparent)]
    Kafka(#[from] rdkafka::error::KafkaError),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// What a server meant by an answer that is no success.
    pub(crate) fn answer(status: u16, body: &str) -> Self {
        let answer: serde_json::Value = serde_json::from_str(body).unwrap_or_default();
        let field = |name| answer["error"][name].as_str();
        Self::Answer {
            status,
            code: field("code").unwrap_or_default().into(),
            message: field("message").unwrap_or(body).into(),
        }
    }

    /// Shows the first few of the rows in which two tables differ.
    pub(crate) fn differences(what: &str, rows: &[String]) -> Self {
        Self::Wrong(format!("{what} in {} rows:\n{}", rows.len(), rows[..rows.len().min(8)].join("\n")))
    }

    /// Whether the server was away or said that the same request may succeed later.
    pub fn is_passing(&self) -> bool {
        matches!(self, Self::Answer { status: 503, .. } | Self::Http(_))
    }
}
