//! Asks ClickHouse through its HTTP interface.

use std::time::Duration;

use reqwest::Url;

use super::super::client::{Trust, root_cause};
use super::rows::{Kind, Row, Rows, body};
use super::timed;
use crate::{Error, Result};

/// Buffered there, so that a query which fails late still has the status of a failure.
const OPTIONS: [(&str, &str); 2] = [("default_format", "TabSeparatedWithNamesAndTypes"), ("wait_end_of_query", "1")];
/// Without it times have no offset, and the two hours that share a name in autumn look alike.
const TIMES_IN_UTC: (&str, &str) = ("date_time_output_format", "iso");
/// Once it is percent-encoded, longer SQL may not fit in a URL.
const LONGEST_IN_URL: usize = 4000;
const SHOWN_ERROR_CHARACTERS: usize = 500;

pub struct ClickHouse {
    http: reqwest::Client,
    url: Url,
    user: Option<String>,
    password: Option<String>,
    zone: String,
}

impl ClickHouse {
    pub async fn connect(url: &str, trust: &Trust) -> Result<Self> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url = url.ok_or_else(|| Error::Input("--clickhouse is a URL like http://127.0.0.1:8123".into()))?;
        if url.password().is_some() || url.query_pairs().any(|(name, _)| name == "password") {
            return Err(Error::Input("give ClickHouse's password in CLICKHOUSE_PASSWORD, not in its URL".into()));
        }
        url.query_pairs_mut().extend_pairs(OPTIONS);
        let [user, password] = ["CLICKHOUSE_USER", "CLICKHOUSE_PASSWORD"].map(|name| std::env::var(name).ok());
        let user = user.or(Some(url.username().to_owned()).filter(|name| !name.is_empty()));
        url.set_username("").ok();
        let http = trust.http(&url, password.is_some().then_some("password"))?.build();
        let http = http.map_err(|error| Error::Input(format!("cannot set up HTTP: {}", root_cause(&error))))?;
        let mut server = Self { http, url, user, password, zone: String::new() };
        let zone = server.ask("select timezone()").await?.0.values.pop().and_then(|mut row| row.pop()?);
        server.zone = zone.ok_or_else(|| server.not_clickhouse())?;
        // Old versions lack this setting, and some users may not change any.
        let plain = server.url.clone();
        server.url.query_pairs_mut().extend_pairs([TIMES_IN_UTC]);
        if server.ask("select 1").await.is_err() {
            server.url = plain;
        }
        Ok(server)
    }

    pub async fn ask(&self, sql: &str) -> Result<(Rows, Duration)> {
        // ClickHouse lets a GET only read.
        let mut request = match sql.len() {
            ..=LONGEST_IN_URL => self.http.get(self.url.clone()).query(&[("query", sql)]),
            _ => self.http.post(self.url.clone()).query(&[("readonly", "2")]).body(sql.to_owned()),
        };
        if self.user.is_some() || self.password.is_some() {
            request = request.basic_auth(self.user.as_deref().unwrap_or("default"), self.password.as_ref());
        }
        let asking = async {
            let away = |error| Error::Unavailable(format!("{} does not answer: {}", self.shown(), root_cause(&error)));
            let response = request.send().await.map_err(away)?;
            Ok((response.status(), body(response).await?))
        };
        let ((status, bytes), latency) = timed(asking).await?;
        if !status.is_success() {
            let why: String = String::from_utf8_lossy(&bytes).trim().chars().take(SHOWN_ERROR_CHARACTERS).collect();
            return Err(Error::Refused(format!("{} answered {status}: {why}", self.shown())));
        }
        let mut lines = bytes.strip_suffix(b"\n").unwrap_or(&bytes).split(|&byte| byte == b'\n').map(values);
        let (names, types) = lines.next().zip(lines.next()).ok_or_else(|| self.not_clickhouse())?;
        let kinds = types.into_iter().flatten().map(|name| self.kind(&name));
        let mut rows = Rows::new(names.into_iter().flatten().zip(kinds));
        lines.try_for_each(|row| rows.push(row))?;
        Ok((rows, latency))
    }

    fn kind(&self, name: &str) -> Kind {
        let name = name.trim_start_matches("LowCardinality(").trim_start_matches("Nullable(");
        match name.split(['(', ')']).next().unwrap_or(name) {
            "Float64" => Kind::Float,
            "Float32" => Kind::Single,
            "Bool" => Kind::Bool,
            "Date" | "Date32" => Kind::Date,
            "DateTime" | "DateTime64" => Kind::Time(Some(name.split('\'').nth(1).unwrap_or(&self.zone).to_owned())),
            "SimpleAggregateFunction" => name.split_once(", ").map_or(Kind::Text, |(_, inner)| self.kind(inner)),
            other if ["Int", "UInt", "Decimal"].contains(&other.trim_end_matches(char::is_numeric)) => Kind::Exact,
            _ => Kind::Text,
        }
    }

    fn shown(&self) -> String {
        format!("ClickHouse at {}", self.url.origin().ascii_serialization())
    }

    fn not_clickhouse(&self) -> Error {
        Error::Input(format!("{} did not answer with a table; check the URL, and drop any FORMAT", self.shown()))
    }
}

fn values(line: &[u8]) -> Row {
    line.split(|&byte| byte == b'\t').map(|field| (field != b"\\N").then(|| unescape(field))).collect()
}

fn unescape(field: &[u8]) -> String {
    let (mut text, mut bytes) = (Vec::with_capacity(field.len()), field.iter().copied());
    while let Some(byte) = bytes.next() {
        text.push(match (byte == b'\\').then(|| bytes.next()).flatten() {
            None => byte,
            Some(b'b') => 0x08,
            Some(b'f') => 0x0c,
            Some(b'n') => b'\n',
            Some(b'r') => b'\r',
            Some(b't') => b'\t',
            Some(b'0') => 0,
            Some(other) => other,
        });
    }
    String::from_utf8_lossy(&text).into_owned()
}
