//! A bucket that misbehaves: an HTTP proxy before a real S3 server.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::{Body, Bytes, to_bytes};
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, IF_NONE_MATCH, TRANSFER_ENCODING};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use rand::{random_bool, random_range};
use tokio::runtime::Runtime;

use super::{Weather, locked};
use crate::Result;
use crate::launcher::{S3Server, background};

pub struct Bucket {
    proxy: Arc<Proxy>,
    environment: Vec<(&'static str, String)>,
    _runtime: Runtime,
}

struct Proxy {
    http: reqwest::Client,
    server: String,
    weather: Mutex<Weather>,
    overwrites: Mutex<bool>,
}

impl Bucket {
    pub fn new(server: &S3Server) -> Result<Self> {
        server.put(&format!("{}/made", S3Server::OPEN_BUCKET), b"yes")?;
        let (http, runtime) = (reqwest::Client::builder().no_proxy().build()?, background()?);
        let proxy =
            Arc::new(Proxy { http, server: server.url(), weather: Weather::Fair.into(), overwrites: false.into() });
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
        let url = format!("http://{}", listener.local_addr()?);
        runtime
            .spawn(axum::serve(listener, axum::Router::new().fallback(answer).with_state(proxy.clone())).into_future());
        let through = |(name, value)| (name, if value == proxy.server { url.clone() } else { value });
        Ok(Self { environment: server.environment().map(through).into(), proxy, _runtime: runtime })
    }

    pub fn environment(&self) -> &[(&'static str, String)] {
        &self.environment
    }

    pub fn weather(&self) -> Weather {
        *locked(&self.proxy.weather)
    }

    pub fn set_weather(&self, weather: Weather) {
        *locked(&self.proxy.weather) = weather;
    }

    /// From now on, a create-only put of a commit record overwrites it. Other puts stay as they are, so that a
    /// server which tries the store as it starts finds nothing amiss.
    pub fn let_commits_overwrite(&self) {
        *locked(&self.proxy.overwrites) = true;
    }
}

async fn answer(State(proxy): State<Arc<Proxy>>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let Ok(body) = to_bytes(body, usize::MAX).await else { return failure(400, "IncompleteBody") };
    let (weather, is_put, is_change) = (*locked(&proxy.weather), head.method == Method::PUT, !head.method.is_safe());
    // A request that has arrived is carried out even if its sender dies.
    let send_within = |milliseconds| {
        let delay = Duration::from_millis(random_range(0..=milliseconds));
        tokio::spawn(async move {
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
            proxy.forward(head, body).await
        })
    };
    let sent = match weather {
        Weather::Down => return failure(503, "ServiceUnavailable"),
        Weather::Failing if random_bool(0.4) => return failure(500, "InternalError"),
        Weather::Full if is_put => return failure(507, "InsufficientStorage"),
        Weather::Doubtful if is_change && random_bool(0.6) => {
            // It happens before the answer, or well after it.
            match random_bool(0.7) {
                true => _ = send_within(0).await,
                false => drop(send_within(1500)),
            }
            return failure(504, "GatewayTimeout");
        }
        Weather::Slow => send_within(300),
        _ => send_within(0),
    };
    sent.await.ok().and_then(Result::ok).unwrap_or_else(|| failure(502, "BadGateway"))
}

impl Proxy {
    async fn forward(&self, mut head: Parts, body: Bytes) -> reqwest::Result<Response> {
        let is_commit = head.uri.path().rsplit_once("/log/").is_some_and(|(_, name)| name.parse::<u64>().is_ok());
        if is_commit && *locked(&self.overwrites) && head.headers.remove(IF_NONE_MATCH).is_some() {
            // The signature covered that header, and this bucket needs none.
            head.headers.remove(AUTHORIZATION);
        }
        let request = self.http.request(head.method, format!("{}{}", self.server, head.uri));
        let answer = request.headers(head.headers).body(body).send().await?;
        let (status, mut headers) = (answer.status(), answer.headers().clone());
        headers.remove(TRANSFER_ENCODING);
        Ok((status, headers, Body::from(answer.bytes().await?)).into_response())
    }
}

fn failure(status: u16, code: &str) -> Response {
    let status = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    (status, format!("<Error><Code>{code}</Code><Message>injected</Message></Error>")).into_response()
}
