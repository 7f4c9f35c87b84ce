//! Errors as HTTP answers.

use axum::Json;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::http::StatusCode;
use axum::http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::Error;

/// An error as clients see it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Problem {
    pub code: String,
    pub message: String,
}

impl From<&Error> for Problem {
    fn from(error: &Error) -> Self {
        Self { code: error.code().into(), message: error.to_string() }
    }
}

impl From<Problem> for Error {
    /// A client only tells apart what it may try again.
    fn from(problem: Problem) -> Self {
        match problem.code.as_str() {
            "unavailable" | "timeout" => Self::Unavailable(problem.message),
            "too_many_requests" => Self::Busy(problem.message),
            _ => Self::Refused(problem.message),
        }
    }
}

pub(crate) struct Failure {
    status: StatusCode,
    problem: Problem,
}

impl Failure {
    /// For what can only go wrong in HTTP.
    pub fn new(status: StatusCode, code: &str, message: String) -> Self {
        Self { status, problem: Problem { code: code.into(), message } }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Pipeline(_) | Error::Input(_) | Error::Query(_) => StatusCode::BAD_REQUEST,
            Error::OverLimit(_) | Error::Cancelled(_) => StatusCode::BAD_REQUEST,
            Error::Unauthenticated(_) => StatusCode::UNAUTHORIZED,
            Error::Busy(_) => StatusCode::TOO_MANY_REQUESTS,
            Error::NotFound(_) => StatusCode::NOT_FOUND,
            Error::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Error::Refused(_) => StatusCode::CONFLICT,
            Error::Forbidden(_) => StatusCode::FORBIDDEN,
            Error::Unavailable(_) | Error::Fenced(_) => StatusCode::SERVICE_UNAVAILABLE,
            Error::Damaged(_) | Error::Internal(_) => {
                tracing::error!("{error}");
                StatusCode::INTERNAL_SERVER_ERROR
            }
        };
        Self { status, problem: Problem::from(&error) }
    }
}

impl From<PathRejection> for Failure {
    fn from(rejection: PathRejection) -> Self {
        Error::Input(rejection.body_text()).into()
    }
}

impl From<QueryRejection> for Failure {
    fn from(rejection: QueryRejection) -> Self {
        Error::Input(rejection.body_text()).into()
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let advice = match self.status {
            StatusCode::UNAUTHORIZED => Some([(WWW_AUTHENTICATE, "Bearer")]),
            StatusCode::TOO_MANY_REQUESTS => Some([(RETRY_AFTER, "1")]),
            _ => None,
        };
        (self.status, advice, Json(json!({ "error": self.problem }))).into_response()
    }
}
