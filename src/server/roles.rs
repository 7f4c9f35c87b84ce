//! Who may use each route. One that is not named here is for admins.

use axum::http::Method;

use crate::access::Need;

/// `route` is the pattern as the router was given it.
pub(super) fn need(method: &Method, route: &str) -> Need {
    let method = if method == Method::HEAD { "GET" } else { method.as_str() };
    match (method, route) {
        ("GET", "/health" | "/v1/openapi.json" | "/" | "/ui/{*file}") => Need::Nothing,

        ("GET", "/v1/whoami") => Need::Token,
        ("GET", "/v1/pipeline") => Need::Token,

        ("POST", "/v1/sql" | "/v1/report") => Need::Read,
        ("GET", "/v1/models") => Need::Read,
        (_, "/v1/reports" | "/v1/reports/{id}" | "/v1/reports/{id}/cancel" | "/v1/reports/{id}/result") => Need::Read,
        ("GET", "/v1/sessions/{name}") => Need::Read,
        ("GET", "/v1/feeds/{name}") => Need::Read,

        ("GET", "/metrics" | "/v1/status") => Need::ReadAll,
        ("GET", "/v1/feeds") => Need::ReadAll,
        ("GET", "/v1/jobs" | "/v1/jobs/{id}") => Need::ReadAll,

        ("POST", "/v1/streams/{name}") => Need::Write,
        ("GET" | "POST", "/v1/streams/{name}/shipments") => Need::Write,
        ("PUT" | "POST", "/v1/dimensions/{name}") => Need::Write,
        ("POST", "/v1/dimensions/{name}/delete" | "/v1/dimensions/{name}/refresh") => Need::Write,

        _ => Need::Admin,
    }
}
