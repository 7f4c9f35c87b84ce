//! Takes a scheduled report's answer to a folder, S3 or a webhook.

use std::fs::File;
use std::io::Seek;
use std::time::Duration;

use reqwest::StatusCode;
use reqwest::header::{CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_TYPE, HeaderValue};

use super::attempt::Attempt;
use crate::error::local_fault;
use crate::metrics::word;
use crate::pipeline::{Recipient, ScheduledReport, Value, web_address};
use crate::query::FileFormat;
use crate::store::{Objects, Period, Run};
use crate::{Error, Result};

const LONGEST_CONNECT: Duration = Duration::from_secs(10);
/// A webhook has this long to answer, and a second more for each MiB.
const PATIENCE: Duration = Duration::from_secs(60);

/// Returns where it went. A file takes the place of the one that was delivered for its days before.
pub fn deliver(attempt: &Attempt, report: &ScheduledReport, run: &Run) -> Result<String> {
    let (engine, Period { from, to }) = (attempt.reports.engine(), run.period);
    let format = if report.is_parquet { FileFormat::Parquet } else { FileFormat::Csv };
    let days = if from == to { from.to_string() } else { format!("{from}_{to}") };
    let name = format!("{}-{days}.{}", report.name, format.extension());
    let mut file = tempfile::tempfile_in(engine.scratch()).map_err(local_fault)?;
    attempt.reports.write(&attempt.job, format, &mut file)?;
    file.rewind().map_err(local_fault)?;

    match &report.recipient {
        Recipient::Files(place) => {
            // A folder that cannot be made may be one that is not mounted yet.
            let objects = Objects::open(place, engine.runtime().clone());
            let objects = objects.map_err(|error| Error::Unavailable(error.to_string()))?;
            objects.upload(&name, file).map(|()| objects.locate(&name))
        }
        Recipient::Webhook { url, headers } => {
            let epoch = attempt.job.result.as_ref().map_or(0, |result| result.epoch);
            let own = [
                (CONTENT_TYPE.as_str(), format.media_type().to_owned()),
                (CONTENT_DISPOSITION.as_str(), format!("attachment; filename=\"{name}\"")),
                ("idempotency-key", attempt.job.id.clone()),
                ("trueup-report", report.name.clone()),
                ("trueup-from", from.to_string()),
                ("trueup-to", to.to_string()),
                ("trueup-reason", word(run.reason)),
                ("trueup-epoch", epoch.to_string()),
            ];
            let posted = engine.runtime().block_on(attempt.cancel.run_until_cancelled(post(url, headers, &own, file)));
            posted.unwrap_or_else(|| Err(Error::Cancelled("the report job was cancelled".into())))
        }
    }
}

/// No error shows more of the URL than its host, since its path may be a secret.
async fn post(url: &Value, headers: &[(String, Value)], own: &[(&str, String)], file: File) -> Result<String> {
    let url = web_address(&url.get()?)?;
    let (host, size) = (url.origin().ascii_serialization(), file.metadata().map_err(local_fault)?.len());
    let mut client = reqwest::Client::builder().connect_timeout(LONGEST_CONNECT);
    if url.scheme() == "http" {
        client = client.tls_certs_only([]);
    }
    // A redirect would take the rows and the headers' secrets elsewhere.
    let client = client.redirect(reqwest::redirect::Policy::none()).build();
    let client = client.map_err(|error| Error::Unavailable(format!("cannot set up HTTP: {error}")))?;
    let mut request = client.post(url).timeout(PATIENCE + Duration::from_secs(size >> 20)).header(CONTENT_LENGTH, size);
    for (name, value) in own {
        request = request.header(*name, value);
    }
    for (name, value) in headers {
        let wrong =
            |_| Error::Pipeline(format!("the value of the header `{name}` cannot be sent: keep it to one line"));
        let mut value = HeaderValue::try_from(value.get()?).map_err(wrong)?;
        value.set_sensitive(true);
        request = request.header(name, value);
    }
    let answer = request.body(tokio::fs::File::from_std(file)).send().await.map_err(|error| {
        let error = error.without_url();
        let cause = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source()).last();
        Error::Unavailable(format!("the webhook at {host} did not answer: {}", cause.unwrap_or(&error)))
    })?;
    let status = answer.status();
    let message = format!("the webhook at {host} answered {status}");
    match status {
        _ if status.is_success() => Ok(host),
        StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS => Err(Error::Unavailable(message)),
        _ if status.is_server_error() => Err(Error::Unavailable(message)),
        _ => Err(Error::Refused(format!("{message}; mend that, and then use `trueup report run`"))),
    }
}
