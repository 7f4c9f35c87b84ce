//! Errors with the SQLSTATE by which a Postgres client tells them apart.

use std::ops::ControlFlow;

use arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use pgwire::messages::response::{ErrorResponse, NoticeResponse};

use crate::Error;
use crate::sql::Mistake;

pub const FEATURE_NOT_SUPPORTED: &str = "0A000";
pub const CONNECTION_FAILURE: &str = "08006";
pub const PROTOCOL_VIOLATION: &str = "08P01";
pub const OUT_OF_RANGE: &str = "22003";
pub const INVALID_VALUE: &str = "22023";
pub const INVALID_TEXT: &str = "22P02";
pub const INVALID_AUTHORIZATION: &str = "28000";
pub const INVALID_PASSWORD: &str = "28P01";
pub const TRANSACTION_TIMEOUT: &str = "25P04";
pub const SYNTAX_ERROR: &str = "42601";
pub const UNDEFINED_TABLE: &str = "42P01";
pub const UNDEFINED_OBJECT: &str = "42704";
pub const LIMIT_EXCEEDED: &str = "54000";
pub const QUERY_CANCELED: &str = "57014";
pub const SHUTDOWN: &str = "57P01";

const STALE_STATEMENT: &str = "the types of the answer have changed; prepare the statement again";

/// DataFusion tells its mistakes apart only in words. The first match counts.
const MISTAKES: &[(&str, &str)] = &[
    ("syntax error", SYNTAX_ERROR),
    ("SQL is read-only", "25006"),
    ("unknown column", "42703"),
    ("not supported", FEATURE_NOT_SUPPORTED),
    ("unknown function", "42883"),
    ("no function takes", "42883"),
    ("division by zero", "22012"),
    ("Error parsing timestamp", "22007"),
    ("Cast error", INVALID_TEXT),
    ("overflow", OUT_OF_RANGE),
    ("Ambiguous reference", "42702"),
];

#[derive(Debug)]
pub struct Fault {
    pub code: &'static str,
    pub message: String,
}

pub type Outcome<T = ()> = Result<T, Fault>;

pub fn unsupported(advice: &str) -> Fault {
    Fault::new(FEATURE_NOT_SUPPORTED, format!("not supported: {advice}"))
}

/// An outcome as a visitor of a statement's tree gives it, and back.
pub fn flow(outcome: Outcome) -> ControlFlow<Fault> {
    outcome.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

pub fn outcome(flow: ControlFlow<Fault>) -> Outcome {
    flow.break_value().map_or(Ok(()), Err)
}

impl Fault {
    pub fn new(code: &'static str, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    pub fn stale_statement() -> Self {
        Self::new(FEATURE_NOT_SUPPORTED, STALE_STATEMENT)
    }

    pub fn ends_connection(&self) -> bool {
        matches!(self.code, CONNECTION_FAILURE | INVALID_PASSWORD | SHUTDOWN)
    }

    pub fn error(self) -> ErrorResponse {
        ErrorResponse::new(self.fields("ERROR"))
    }

    pub fn fatal(self) -> ErrorResponse {
        ErrorResponse::new(self.fields("FATAL"))
    }

    pub fn warning(self) -> NoticeResponse {
        NoticeResponse::new(self.fields("WARNING"))
    }

    fn fields(self, severity: &str) -> Vec<(u8, String)> {
        // A zero byte that is quoted from a value would end the field.
        let message = self.message.replace('\0', "\\0");
        // By the name of this routine of Postgres's, drivers know to prepare the statement again.
        let routine = (message == STALE_STATEMENT).then(|| (b'R', "RevalidateCachedQuery".into()));
        let fields = [(b'S', severity.into()), (b'V', severity.into()), (b'C', self.code.into()), (b'M', message)];
        fields.into_iter().chain(routine).collect()
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let code = match &error {
            Error::Query(message) => {
                MISTAKES.iter().find(|(words, _)| message.contains(words)).map_or("42000", |(_, code)| code)
            }
            Error::Pipeline(_) | Error::Input(_) => INVALID_VALUE,
            Error::NotFound(_) => UNDEFINED_TABLE,
            Error::TooLarge(_) => "53200",
            Error::Refused(_) => "55000",
            Error::Unauthenticated(_) => INVALID_PASSWORD,
            Error::Forbidden(_) => "42501",
            Error::Busy(_) => "53000",
            Error::OverLimit(_) => "53400",
            Error::Cancelled(_) => QUERY_CANCELED,
            Error::Unavailable(_) | Error::Fenced(_) => "57P03",
            Error::Damaged(_) | Error::Internal(_) => {
                tracing::error!("{error}");
                if matches!(error, Error::Damaged(_)) { "XX001" } else { "XX000" }
            }
        };
        Self::new(code, error.to_string())
    }
}

impl From<DataFusionError> for Fault {
    fn from(error: DataFusionError) -> Self {
        Error::Query(Mistake::from(&error).message).into()
    }
}

impl From<ArrowError> for Fault {
    fn from(error: ArrowError) -> Self {
        DataFusionError::from(error).into()
    }
}

impl From<std::io::Error> for Fault {
    fn from(error: std::io::Error) -> Self {
        Self::new(CONNECTION_FAILURE, error.to_string())
    }
}

impl From<tokio::task::JoinError> for Fault {
    fn from(error: tokio::task::JoinError) -> Self {
        Error::Internal(error.to_string()).into()
    }
}
