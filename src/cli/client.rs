//! Requests to the server, repeated after a passing fault where that is safe.

use std::error::Error as _;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use reqwest::{Certificate, RequestBuilder, Response, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::server::{PipelineView, Problem, is_loopback};
use crate::{Error, Result};

const RETRY_FOR: Duration = Duration::from_secs(30);
const FIRST_BACK_OFF: Duration = Duration::from_millis(50);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(2);
const LONGEST_CONNECT: Duration = Duration::from_secs(10);

/// Whether a request that may have taken effect can be made again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Repeat {
    Safe,
    Never,
    /// Not even after a refused connection, since the caller has work to do between attempts.
    ByCaller,
}

/// How far the network is trusted.
#[derive(Default, clap::Args)]
pub(super) struct Trust {
    /// A PEM file of the authorities that a client trusts, in place of the system's.
    #[arg(long, global = true, env = "TRUEUP_CA_CERT", value_name = "FILE")]
    ca_cert: Option<PathBuf>,
    /// Let tokens and data cross the network in clear, where a proxy or the network itself protects them.
    #[arg(long, global = true, env = "TRUEUP_NO_TLS", value_parser = clap::builder::BoolishValueParser::new())]
    pub no_tls: bool,
}

impl Trust {
    /// For requests to `url`. `secret` names what they will carry, if anything.
    pub fn http(&self, url: &Url, secret: Option<&str>) -> Result<reqwest::ClientBuilder> {
        let is_local = url.host_str().is_some_and(is_loopback);
        let mut http = reqwest::Client::builder().connect_timeout(LONGEST_CONNECT);
        if url.scheme() == "http" {
            if let Some(secret) = secret.filter(|_| !is_local && !self.no_tls) {
                let advice = "use an https:// URL, or --no-tls if the network protects it";
                return Err(Error::Forbidden(format!("the {secret} would cross the network in clear; {advice}")));
            }
            // Reading the system's roots would take longer than most commands.
            http = http.tls_certs_only([]);
        } else if let Some(file) = &self.ca_cert {
            http = http.tls_certs_only(authorities(file)?);
        }
        Ok(if is_local { http.no_proxy() } else { http }.redirect(reqwest::redirect::Policy::none()))
    }
}

#[derive(Clone)]
pub(super) struct Client {
    http: reqwest::Client,
    url: Url,
    /// Once a server has been there, a refused connection is taken for its restart.
    has_reached: Arc<AtomicBool>,
}

impl Client {
    /// With the token in `TRUEUP_TOKEN`.
    pub fn new(url: &str, trust: &Trust) -> Result<Self> {
        Self::with_token(url, trust, std::env::var_os("TRUEUP_TOKEN").map(|token| token.to_string_lossy().into()))
    }

    pub fn with_token(url: &str, trust: &Trust, token: Option<String>) -> Result<Self> {
        let whole = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
        let parsed = Url::parse(&whole).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = parsed.ok_or_else(|| Error::Input(format!("{url:?} is not a URL like http://127.0.0.1:7474")))?;
        let token = token.filter(|token| !token.is_empty());
        let http = trust.http(&url, token.as_ref().map(|_| "token"))?;
        let http = http.default_headers(token.as_deref().map(bearing).transpose()?.unwrap_or_default()).build();
        let http = http.map_err(|error| Error::Input(format!("cannot set up HTTP: {}", root_cause(&error))))?;
        Ok(Self { http, url, has_reached: Arc::default() })
    }

    pub fn get(&self, path: &[&str]) -> RequestBuilder {
        self.http.get(self.url_of(path))
    }

    pub fn post(&self, path: &[&str]) -> RequestBuilder {
        self.http.post(self.url_of(path))
    }

    pub fn delete(&self, path: &[&str]) -> RequestBuilder {
        self.http.delete(self.url_of(path))
    }

    pub fn put(&self, path: &[&str]) -> RequestBuilder {
        self.http.put(self.url_of(path))
    }

    fn url_of(&self, path: &[&str]) -> Url {
        let mut url = self.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().push("v1").extend(path);
        }
        url
    }

    pub async fn pipeline(&self) -> Result<PipelineView> {
        self.ask(Repeat::Safe, || Ok(self.get(&["pipeline"]))).await
    }

    /// The JSON of a successful answer.
    pub async fn ask<T: DeserializeOwned>(
        &self,
        repeat: Repeat,
        request: impl FnMut() -> Result<RequestBuilder>,
    ) -> Result<T> {
        let body = self.send(repeat, request).await?.bytes().await.map_err(cut_off)?;
        serde_json::from_slice(&body).map_err(|error| self.not_trueup(error))
    }

    /// A successful answer, with its body still to read. `request` is called for each attempt.
    pub async fn send(&self, repeat: Repeat, mut request: impl FnMut() -> Result<RequestBuilder>) -> Result<Response> {
        let (mut first_fault, mut back_off) = (None, FIRST_BACK_OFF);
        loop {
            let (error, may_repeat) = match request()?.send().await {
                Err(ref error) if let Some(fault) = tls_fault(error) => {
                    let advice = "check the URL's scheme and host, and name a private authority with --ca-cert";
                    return Err(Error::Refused(format!("TLS with {} failed ({fault}); {advice}", self.shown_url())));
                }
                Err(error) if error.is_connect() => {
                    let (url, cause) = (self.shown_url(), root_cause(&error));
                    let advice = "start one with `trueup run`, or name another with --url or TRUEUP_URL";
                    let error = Error::Unavailable(format!("no server answers at {url} ({cause}); {advice}"));
                    (error, repeat != Repeat::ByCaller && self.has_reached.load(Ordering::Relaxed))
                }
                sent => {
                    self.has_reached.store(true, Ordering::Relaxed);
                    let error = match sent {
                        Ok(response) if response.status().is_success() => return Ok(response),
                        Ok(response) => self.error_of(response).await,
                        Err(error) => dropped(&error),
                    };
                    (error, repeat == Repeat::Safe)
                }
            };
            if !may_repeat
                || !error.is_retryable()
                || first_fault.get_or_insert_with(Instant::now).elapsed() > RETRY_FOR
            {
                return Err(error);
            }
            tracing::debug!("trying again in {back_off:?}: {error}");
            tokio::time::sleep(back_off).await;
            back_off = LONGEST_BACK_OFF.min(back_off * 2);
        }
    }

    async fn error_of(&self, response: Response) -> Error {
        #[derive(Deserialize)]
        struct Answer {
            error: Problem,
        }
        let status = response.status();
        match response.json::<Answer>().await {
            Ok(answer) => answer.error.into(),
            Err(_) if matches!(status.as_u16(), 502..=504) => {
                Error::Unavailable(format!("{} answered {status}; try again", self.shown_url()))
            }
            Err(_) => self.not_trueup(status),
        }
    }

    fn not_trueup(&self, answer: impl std::fmt::Display) -> Error {
        let url = self.shown_url();
        Error::Input(format!("{url} does not answer as this version of trueup does ({answer}); check --url"))
    }

    /// Without any password.
    fn shown_url(&self) -> String {
        self.url.origin().ascii_serialization()
    }
}

fn authorities(file: &Path) -> Result<Vec<Certificate>> {
    let pem = std::fs::read(file).map_err(super::file_error("read", file))?;
    let found = Certificate::from_pem_bundle(&pem).ok().filter(|found| !found.is_empty());
    found.ok_or_else(|| Error::Input(format!("{} holds no certificate in PEM form; check --ca-cert", file.display())))
}

fn bearing(token: &str) -> Result<HeaderMap> {
    let value = HeaderValue::try_from(format!("Bearer {}", token.trim()));
    let mut value =
        value.map_err(|_| Error::Input("the token has characters that no token has; copy it again".into()))?;
    value.set_sensitive(true);
    Ok(HeaderMap::from_iter([(AUTHORIZATION, value)]))
}

fn tls_fault<'a>(error: &'a (dyn std::error::Error + 'static)) -> Option<&'a rustls::Error> {
    // The source of an I/O error is not what it wraps, but the source of that.
    let wrapped = error.downcast_ref::<std::io::Error>().and_then(|error| Some(error.get_ref()? as _));
    error.downcast_ref().or_else(|| tls_fault(wrapped.or(error.source())?))
}

pub(super) fn cut_off(error: reqwest::Error) -> Error {
    Error::Unavailable(format!("the answer was cut off ({}); the server's log has the cause", root_cause(&error)))
}

fn dropped(error: &reqwest::Error) -> Error {
    // A file that could not be read shows as a fault of the connection, with our own error as its cause.
    let own = std::iter::successors(error.source(), |error| (*error).source()).find_map(|e| e.downcast_ref::<Error>());
    own.cloned().unwrap_or_else(|| {
        Error::Unavailable(format!(
            "the connection to the server broke ({}), and the request may have taken effect; see the server's log",
            root_cause(error)
        ))
    })
}

pub(super) fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
