//! The one error type of the library.

/// Why something could not be done. The message names the cause and, where there is one, the next step.
#[derive(Clone, Debug, thiserror::Error, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum Error {
    /// The pipeline file is wrong.
    #[error("{0}")]
    Pipeline(String),
    /// A request or its data cannot be read as a whole.
    #[error("{0}")]
    Input(String),
    /// A query is wrong, or failed on the data.
    #[error("{0}")]
    Query(String),
    /// No such stream, table, job or correction.
    #[error("{0}")]
    NotFound(String),
    /// A stated limit of size or memory was passed.
    #[error("{0}")]
    TooLarge(String),
    /// A request was understood and refused; nothing changed.
    #[error("{0}")]
    Refused(String),
    /// The operator has not allowed this.
    #[error("{0}")]
    Forbidden(String),
    /// The caller has no token, or one that is not known.
    #[error("{0}")]
    Unauthenticated(String),
    /// A queue is full, or the caller asks too fast; nothing was done.
    #[error("{0}")]
    Busy(String),
    /// A query passed a limit of its token.
    #[error("{0}")]
    OverLimit(String),
    /// The query's client cancelled it, or went away.
    #[error("{0}")]
    Cancelled(String),
    /// A passing fault of the store or the cluster. A write may or may not have happened.
    #[error("{0}")]
    Unavailable(String),
    /// Another server leads the store now. A write may or may not have happened; ask that one.
    #[error("{0}")]
    Fenced(String),
    /// Stored data is missing, fails its checksum or is of a newer format.
    #[error("{0}")]
    Damaged(String),
    /// A fault of trueup itself.
    #[error("internal error: {0}")]
    Internal(String),
}

/// A result whose error is trueup's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// A short, stable name for the kind of error.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Pipeline(_) => "bad_pipeline",
            Self::Input(_) => "bad_input",
            Self::Query(_) => "bad_query",
            Self::NotFound(_) => "not_found",
            Self::TooLarge(_) => "too_large",
            Self::Refused(_) => "refused",
            Self::Forbidden(_) => "forbidden",
            Self::Unauthenticated(_) => "unauthenticated",
            Self::Busy(_) => "too_many_requests",
            Self::OverLimit(_) => "over_limit",
            Self::Cancelled(_) => "cancelled",
            Self::Unavailable(_) | Self::Fenced(_) => "unavailable",
            Self::Damaged(_) => "damaged",
            Self::Internal(_) => "internal",
        }
    }

    /// Whether the same request may succeed later.
    pub fn is_retryable(&self) -> bool {
        matches!(self, Self::Unavailable(_) | Self::Busy(_))
    }
}

impl From<arrow::error::ArrowError> for Error {
    fn from(error: arrow::error::ArrowError) -> Self {
        Self::Internal(error.to_string())
    }
}

/// A fault of the local disk, where temporary files are kept.
pub(crate) fn local_fault(error: std::io::Error) -> Error {
    Error::Unavailable(format!("cannot keep temporary files: {error}; check the disk's space and permissions"))
}
