//! Fetches dimensions from URLs and from Postgres, on their schedules.

use std::error::Error as _;
use std::fs::File;
use std::io::{BufWriter, Seek, Write};
use std::pin::pin;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError};
use futures::TryStreamExt;
use reqwest::StatusCode;
use reqwest::header::{CONTENT_TYPE, HeaderValue};

use crate::decode::{Format, Origin};
use crate::engine::{Edit, Edited, Engine};
use crate::error::local_fault;
use crate::pipeline::{Fetch, Value, web_address};
use crate::postgres::Postgres;
use crate::{Error, Result};

const LONGEST_CONNECT: Duration = Duration::from_secs(10);
const LONGEST_FETCH: Duration = Duration::from_secs(600);
/// After a failure the wait starts at the first, and doubles up to the second or to `every`.
const RETRIES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(60)];
const MOST_BYTES: u64 = 8 << 30;
const MOST_REDIRECTS: usize = 10;

/// What a source gives, on disk, so that the source does not wait for the decoder.
struct Download {
    file: BufWriter<File>,
    bytes: u64,
}

impl Download {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.bytes += bytes.len() as u64;
        if self.bytes > MOST_BYTES {
            return Err(Error::TooLarge(format!("the source gives more than {} GiB; ask for less", MOST_BYTES >> 30)));
        }
        self.file.write_all(bytes).map_err(local_fault)
    }
}

/// Refreshes a dimension now and whenever it is due, until `stop` disconnects.
pub(super) fn keep_fresh(engine: &Engine, name: &str, every: Duration, stop: &Receiver<()>) {
    let mut retry = RETRIES[0];
    loop {
        let began = Instant::now();
        // The engine logs a failure and shows it in `system.dimensions`.
        let due = match refresh_dimension(engine, name) {
            Ok(_) => {
                retry = RETRIES[0];
                began + every
            }
            Err(_) => {
                let wait = retry.min(every);
                retry = (2 * retry).min(RETRIES[1]);
                Instant::now() + wait
            }
        };
        if stop.recv_deadline(due) != Err(RecvTimeoutError::Timeout) {
            return;
        }
    }
}

/// Fetches a dimension from its `url` or `postgres` now, and returns when its rows are durable and visible.
pub fn refresh_dimension(engine: &Engine, name: &str) -> Result<Edited> {
    let engine = engine.pinned();
    let pipeline = engine.pipeline();
    let Some(fetch) = &pipeline.dimensions[pipeline.dimension(name)?].fetch else {
        return Err(Error::Refused(format!("`{name}` has no `url` or `postgres`: use `trueup load {name}=FILE`")));
    };
    // Of two fetches, the older must not be the last to commit.
    let _turn = engine.claim_note(&format!("fetch/{name}"));
    engine.edit_dimension_with(name, Edit::Whole, |rows| {
        let file = tempfile::tempfile_in(engine.scratch()).map_err(local_fault)?;
        let mut download = Download { file: BufWriter::with_capacity(256 << 10, file), bytes: 0 };
        let fetching = async {
            match fetch {
                Fetch::Url { url, headers } => get(url, headers, &mut download).await,
                Fetch::Postgres { url, query } => select(url, query, &mut download).await,
            }
        };
        let too_slow = |_| Error::Unavailable(format!("the source took more than {LONGEST_FETCH:?}"));
        let origin = engine.runtime().block_on(async { tokio::time::timeout(LONGEST_FETCH, fetching).await });
        let origin = origin.map_err(too_slow)??;
        let mut file = download.file.into_inner().map_err(|error| local_fault(error.into_error()))?;
        file.rewind().map_err(local_fault)?;
        rows.read(origin, file)
    })
}

/// Errors show only the origin of the URL, since its path or query may be a secret.
async fn get(url: &Value, headers: &[(String, Value)], download: &mut Download) -> Result<Origin> {
    let url = web_address(&url.get()?)?;
    let (origin, format) = (url.origin(), url.path().rsplit('/').next().and_then(Format::of_name));
    let name = origin.ascii_serialization();
    let failed = |error: reqwest::Error| {
        let error = error.without_url();
        let cause = std::iter::successors(error.source(), |cause| (*cause).source()).last();
        let cause = cause.map_or_else(|| error.to_string(), ToString::to_string);
        Error::Unavailable(format!("cannot fetch from {name}: {cause}; check `url`"))
    };
    // Headers may be secrets, which are for this origin alone.
    let (has_headers, is_secure) = (!headers.is_empty(), url.scheme() == "https");
    let redirects = reqwest::redirect::Policy::custom(move |next| {
        let is_safe =
            if has_headers { next.url().origin() == origin } else { !is_secure || next.url().scheme() == "https" };
        if is_safe && next.previous().len() <= MOST_REDIRECTS { next.follow() } else { next.stop() }
    });
    let client = || reqwest::Client::builder().connect_timeout(LONGEST_CONNECT).referer(false);
    // A machine may have no roots of trust, and needs none for plain HTTP.
    let has_roots = is_secure || client().build().is_ok();
    let client = if has_roots { client() } else { client().tls_certs_only([]) };
    let mut request = client.redirect(redirects).build().map_err(failed)?.get(url);
    for (header, value) in headers {
        let value = HeaderValue::try_from(value.get()?);
        request =
            request.header(header, value.map_err(|_| Error::Pipeline(format!("the header {header} is not one line")))?);
    }
    let mut response = request.send().await.map_err(failed)?;
    if response.status() != StatusCode::OK {
        return Err(Error::Unavailable(format!("{name} answered {}; check `url` and `headers`", response.status())));
    }
    let media_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let format = format.or(media_type.and_then(Format::of_media_type));
    while let Some(bytes) = response.chunk().await.map_err(failed)? {
        download.write(&bytes)?;
    }
    Ok(Origin { name, format, partition: Vec::new() })
}

/// Postgres writes the rows as JSON, in which numbers keep their digits and times their offsets.
async fn select(url: &Value, query: &str, download: &mut Download) -> Result<Origin> {
    let server = Postgres::parse(&url.get()?)?;
    let (client, failed) = (server.connect().await?, |error| server.error(&error));
    let settings = format!("begin read only; set local statement_timeout = {}", LONGEST_FETCH.as_millis());
    client.batch_execute(&settings).await.map_err(failed)?;
    let query = query.trim_end_matches(|end: char| end == ';' || end.is_whitespace());
    let query = format!("select to_jsonb(trueup_row)::text from ({query}\n) as trueup_row");
    let mut rows = pin!(client.query_raw(query.as_str(), [""; 0]).await.map_err(failed)?);
    while let Some(row) = rows.try_next().await.map_err(failed)? {
        download.write(row.try_get::<_, &str>(0).map_err(failed)?.as_bytes())?;
        download.write(b"\n")?;
    }
    Ok(Origin { name: server.to_string(), format: Some(Format::Json), partition: Vec::new() })
}
