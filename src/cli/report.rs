//! `trueup report`.

use std::path::{Path, PathBuf};

use chrono::NaiveDate;

use super::client::{Client, Repeat};
use super::output::{Format, Table, glimpse, note, print_result, progress};
use super::parse_day;
use super::query::{given_or_read, receive};
use crate::metrics::word;
use crate::pipeline::parse_duration;
use crate::query::FileFormat;
use crate::server::{ReportList, ReportView, Submission};
use crate::store::JobState;
use crate::{Error, Result, decode};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Start a report job, and print it.
    Submit {
        /// SQL, or a report request as JSON; - reads either from standard input.
        query: String,
        /// Return when the job has ended.
        #[arg(long)]
        wait: bool,
        /// Wait, and write the answer to this file: Parquet if its name says so, and otherwise CSV.
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
        /// How long its answer is kept, such as 12h [default: 7d].
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        keep: Option<i64>,
    },
    /// List this token's report jobs; an admin sees all.
    List,
    /// Show one.
    Show {
        id: String,
        /// Return when it has ended.
        #[arg(long)]
        wait: bool,
    },
    /// Wait for one, and print its answer as CSV.
    Download {
        id: String,
        /// Write it to this file, whole or not at all: Parquet if its name says so.
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Stop one that has not ended.
    Cancel { id: String },
    /// Forget one and its answer before they expire.
    Delete { id: String },
    /// Run one of the pipeline's reports now, and deliver it.
    Run {
        name: String,
        /// The first day that it covers.
        #[arg(long, value_parser = parse_day)]
        day: NaiveDate,
        /// The last day [default: the first].
        #[arg(long, value_name = "DAY", value_parser = parse_day)]
        to: Option<NaiveDate>,
    },
}

pub(super) async fn run(client: &Client, format: Format, command: Command) -> Result<()> {
    let submit = async |body: Submission| -> Result<ReportView> {
        client.ask(Repeat::Never, || Ok(client.post(&["reports"]).json(&body))).await
    };
    let job = match command {
        Command::Submit { query, wait, output, keep } => {
            file_format(format, output.as_deref())?;
            let job = submit(submission(given_or_read(query)?, keep)?).await?;
            if !wait && output.is_none() {
                return print(format, &job);
            }
            note(&format!("Report job {} goes on even if this command does not.", job.id));
            match &output {
                Some(path) => download(client, format, &job.id, Some(path)).await?,
                None => ended(client, &job.id).await?,
            }
        }
        Command::List => {
            let list: ReportList = client.ask(Repeat::Safe, || Ok(client.get(&["reports"]))).await?;
            return print_result(format, &list, &table(&list.reports));
        }
        Command::Show { id, wait: true } => ended(client, &id).await?,
        Command::Show { id, .. } => client.ask(Repeat::Safe, || Ok(client.get(&["reports", &id]))).await?,
        Command::Download { id, output } => return download(client, format, &id, output.as_deref()).await.map(drop),
        Command::Cancel { id } => client.ask(Repeat::Safe, || Ok(client.post(&["reports", &id, "cancel"]))).await?,
        Command::Delete { id } => client.ask(Repeat::Never, || Ok(client.delete(&["reports", &id]))).await?,
        Command::Run { name, day, to } => {
            let job = submit(Submission { name: Some(name), from: Some(day), to, ..Submission::default() }).await?;
            ended(client, &job.id).await?
        }
    };
    print(format, &job)
}

fn submission(query: String, keep: Option<i64>) -> Result<Submission> {
    let keep_seconds = keep.map(|micros| u32::try_from(micros / crate::sql::SECOND).unwrap_or(u32::MAX));
    if !query.trim_start().starts_with('{') {
        return Ok(Submission { sql: Some(query), keep_seconds, ..Submission::default() });
    }
    let wrong = |error| Error::Input(format!("the report request is not valid JSON: {error}"));
    Ok(Submission { report: Some(serde_json::from_str(&query).map_err(wrong)?), keep_seconds, ..Submission::default() })
}

/// The job once it is done. One that failed or was cancelled is an error.
async fn ended(client: &Client, id: &str) -> Result<ReportView> {
    let bar = progress(None);
    loop {
        let poll = || Ok(client.get(&["reports", id]).query(&[("wait", 5)]));
        let job: ReportView = client.ask(Repeat::Safe, poll).await?;
        let cause = job.error.as_ref().map(|error| error.message.as_str());
        match job.state {
            JobState::Done => return Ok(job),
            JobState::Failed => return Err(Error::Refused(format!("report job {id} failed: {}", cause.unwrap_or("")))),
            JobState::Cancelled => return Err(Error::Refused(format!("report job {id} was cancelled"))),
            _ => bar.set_message(cause.map_or(word(job.state), |cause| format!("trying again after: {cause}"))),
        }
    }
}

fn file_format(format: Format, output: Option<&Path>) -> Result<FileFormat> {
    let named = output.and_then(|path| decode::Format::of_name(&path.file_name()?.to_string_lossy()));
    match (format, output) {
        (Format::Parquet, None) => Err(Error::Input("--format parquet needs --output FILE".into())),
        (Format::Parquet, _) => Ok(FileFormat::Parquet),
        (Format::Table | Format::Json, _) if named == Some(decode::Format::Parquet) => Ok(FileFormat::Parquet),
        _ => Ok(FileFormat::Csv),
    }
}

async fn download(client: &Client, format: Format, id: &str, output: Option<&Path>) -> Result<ReportView> {
    let query = [("format", file_format(format, output)?.extension())];
    let job = ended(client, id).await?;
    receive(client.send(Repeat::Safe, || Ok(client.get(&["reports", id, "result"]).query(&query))), output).await?;
    Ok(job)
}

fn print(format: Format, job: &ReportView) -> Result<()> {
    print_result(format, job, &table(std::slice::from_ref(job)))
}

fn table(jobs: &[ReportView]) -> Table {
    let mut table = Table::new(["id", "state", "submitted", "rows", "what", "outcome"]);
    for job in jobs {
        let what = match (&job.name, job.from.zip(job.to)) {
            (Some(name), Some((from, to))) if from == to => format!("{name} for {from}"),
            (Some(name), Some((from, to))) => format!("{name} for {from} to {to}"),
            _ => glimpse(&job.sql.clone().or(job.report.as_ref().map(ToString::to_string)).unwrap_or_default()),
        };
        let outcome = job.error.as_ref().map(|error| error.message.clone()).or(job.delivered.clone());
        let (submitted, rows) = (job.submitted.format("%Y-%m-%dT%H:%M:%SZ"), job.rows.map(|rows| rows.to_string()));
        let (rows, outcome) = (rows.unwrap_or_default(), outcome.unwrap_or_default());
        table.push([job.id.clone(), word(job.state), submitted.to_string(), rows, what, outcome]);
    }
    table
}
