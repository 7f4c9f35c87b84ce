//! Finds out who is calling, and whether they may use the route.
//!
//! With no tokens, being on this machine is the only credential, and a browser lends that to any page.
//! `Origin` gives away a page's request from elsewhere, and `Host` one whose name was pointed at loopback.

use std::net::IpAddr;

use axum::extract::{FromRequestParts, MatchedPath, Request, State};
use axum::http::HeaderMap;
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::failure::Failure;
use super::incoming::Incoming;
use super::roles;
use crate::access::{Access, Caller, Need};
use crate::{Error, Result};

pub(super) async fn guard(State(access): State<Access>, mut request: Request, next: Next) -> Response {
    match identify(&access, &mut request) {
        Ok(()) => next.run(request).await,
        Err(error) => {
            drop(Incoming::new(request.into_body()));
            Failure::from(error).into_response()
        }
    }
}

fn identify(access: &Access, request: &mut Request) -> Result<()> {
    if access.is_open() {
        check(request.headers())?;
    }
    // With no route, the answer only says so.
    let route = request.extensions().get::<MatchedPath>();
    let need = route.map_or(Need::Token, |route| roles::need(request.method(), route.as_str()));
    if need != Need::Nothing {
        let caller = access.caller(secret(request.headers())?)?;
        caller.require(need)?;
        request.extensions_mut().insert(caller);
    }
    Ok(())
}

fn secret(headers: &HeaderMap) -> Result<Option<&str>> {
    let Some(header) = headers.get(AUTHORIZATION) else { return Ok(None) };
    match header.to_str().ok().and_then(|header| header.split_once(' ')) {
        Some((scheme, secret)) if scheme.eq_ignore_ascii_case("bearer") => Ok(Some(secret.trim())),
        _ => Err(Error::Unauthenticated("send a token as `Authorization: Bearer TOKEN`".into())),
    }
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        let caller = parts.extensions.get().cloned();
        caller.ok_or_else(|| Error::Internal("a route that needs no token has no caller".into()).into())
    }
}

fn check(headers: &HeaderMap) -> Result<()> {
    let host = headers.get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    if host.contains('@') || !host.parse::<Authority>().is_ok_and(|authority| is_loopback(authority.host())) {
        return Err(Error::Forbidden(format!("the Host {host:?} is not this machine; use localhost or 127.0.0.1")));
    }
    let own = [format!("http://{host}"), format!("https://{host}")];
    let is_own = |origin: &[u8]| own.iter().any(|own| origin.eq_ignore_ascii_case(own.as_bytes()));
    match headers.get_all(ORIGIN).iter().find(|origin| !is_own(origin.as_bytes())) {
        Some(origin) => Err(Error::Forbidden(format!("pages from the Origin {origin:?} may not use this server"))),
        None => Ok(()),
    }
}

/// Whether a host, as a URL writes it, is this machine.
pub(crate) fn is_loopback(host: &str) -> bool {
    let address = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
    host.eq_ignore_ascii_case("localhost") || address.parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(host: &str, origin: Option<&str>) -> bool {
        let mut headers = HeaderMap::new();
        headers.insert(HOST, host.parse().unwrap());
        headers.extend(origin.map(|origin| (ORIGIN, origin.parse().unwrap())));
        check(&headers).is_ok()
    }

    #[test]
    fn the_host_must_be_loopback() {
        for host in ["localhost", "LocalHost:7474", "127.0.0.1:7474", "127.1.2.3", "[::1]:80"] {
            assert!(passes(host, None), "{host}");
        }
        for host in ["", "example.com", "localhost.example.com", "127.0.0.1.example.com", "0.0.0.0", "a@localhost"] {
            assert!(!passes(host, None), "{host}");
        }
        assert!(check(&HeaderMap::new()).is_err());
    }

    #[test]
    fn an_origin_must_be_the_server_itself() {
        assert!(passes("localhost:7474", Some("http://localhost:7474")));
        for origin in ["null", "http://localhost:3000", "https://example.com", "http://localhost:7474.example.com"] {
            assert!(!passes("localhost:7474", Some(origin)), "{origin}");
        }
    }
}
