//! `GET /v1/openapi.json`.

use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;

const DOCUMENT: &str = include_str!("../../docs/openapi.json");

pub(super) async fn document() -> impl IntoResponse {
    ([(CONTENT_TYPE, "application/json")], DOCUMENT)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::access::Need;
    use crate::server::roles::need;

    #[test]
    fn each_operation_names_the_role_that_it_needs() {
        let document: Value = serde_json::from_str(DOCUMENT).unwrap();
        for (path, operations) in document["paths"].as_object().unwrap() {
            for (method, operation) in operations.as_object().unwrap() {
                let security = match need(&method.to_uppercase().parse().unwrap(), &path.replace("{file}", "{*file}")) {
                    Need::Nothing => json!([]),
                    Need::Token => json!([{ "token": [] }]),
                    Need::Read => json!([{ "token": ["read"] }]),
                    Need::ReadAll => json!([{ "token": ["read-all"] }]),
                    Need::Write => json!([{ "token": ["write"] }]),
                    Need::Admin => json!([{ "token": ["admin"] }]),
                };
                assert_eq!(operation["security"], security, "{method} {path}");
            }
        }
    }
}
