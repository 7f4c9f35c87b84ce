//! `trueup correct` and `trueup undo`.

use std::collections::HashSet;
use std::path::Path;

use chrono::NaiveDate;
use futures::{StreamExt, TryStreamExt};
use indexmap::IndexMap;
use serde_json::json;

use super::client::{Client, Repeat};
use super::output::{Format, Table, print, print_result, progress};
use super::sending::Outgoing;
use super::{change, file_error, jobs, parse_day};
use crate::corrections::{Correction, Manifest, Upload, UploadedFile, split_stream};
use crate::decode::{Found, find_files};
use crate::server::JobView;
use crate::{Error, Result};

const UPLOADS_AT_ONCE: usize = 4;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The day to replace, or the first of a range, in the pipeline's time zone.
    #[arg(long, value_name = "YYYY-MM-DD", value_parser = parse_day)]
    day: NaiveDate,
    /// The last day of a range.
    #[arg(long, value_name = "YYYY-MM-DD", value_parser = parse_day)]
    to: Option<NaiveDate>,
    /// Files to upload: NAME=FILE_OR_FOLDER, or a folder with files or folders named after streams.
    #[arg(value_name = "PATH", required_unless_present_any = ["from", "from_sql", "empty"])]
    paths: Vec<String>,
    /// Files that the server reads itself, under a prefix that it allows.
    #[arg(long, value_name = "[NAME=]FOLDER_OR_S3_PREFIX")]
    from: Vec<String>,
    /// Take a stream's rows from a query.
    #[arg(long, value_name = "STREAM=SELECT")]
    from_sql: Vec<String>,
    /// Leave a stream with no rows on those days. Needs --force.
    #[arg(long, value_name = "STREAM")]
    empty: Vec<String>,
    /// Print what would change, and change nothing.
    #[arg(long)]
    preview: bool,
    /// Leave out rows outside the days, and count them.
    #[arg(long)]
    trim: bool,
    /// Accept an empty copy, or one that drops more than half of a stream's day.
    #[arg(long)]
    force: bool,
    /// Let other jobs go first, also between the days of this one.
    #[arg(long)]
    backfill: bool,
    /// Return once the job is queued.
    #[arg(long)]
    detach: bool,
}

#[derive(clap::Args)]
pub(super) struct UndoArguments {
    /// The correction, as `correct` and `jobs` print it.
    id: String,
    /// Return once the job is queued.
    #[arg(long)]
    detach: bool,
}

pub(super) async fn run(client: &Client, format: Format, arguments: Arguments) -> Result<()> {
    let Arguments { day, to, paths, from, from_sql, empty, preview, trim, force, backfill, detach } = arguments;
    let streams = client.pipeline().await?.streams;
    let sql = queries(&from_sql)?;
    let from = from.iter().map(|from| absolute(from, &streams)).collect::<Result<_>>()?;
    let (mut found, mut manifests) = (Vec::new(), Vec::new());
    for argument in &paths {
        let (files, listed) =
            (find_files(argument, &streams)?, Manifest::find(Path::new(split_stream(argument, &streams).1))?);
        if files.is_empty() && listed.iter().all(|manifest| manifest.files.is_empty()) {
            return Err(Error::Input(format!(
                "{argument} has no data files; to empty a day on purpose, use --empty STREAM --force"
            )));
        }
        found.extend(files);
        manifests.extend(listed);
    }
    let files = upload(client, found).await?;
    let correction =
        Correction { day, to, files, manifests, from, sql, empty, preview, trim, force, backfill, detach, who: user() };
    let job = client.ask(Repeat::Never, || Ok(client.post(&["corrections"]).json(&correction))).await?;
    follow(client, format, job, detach).await
}

pub(super) async fn undo(client: &Client, format: Format, UndoArguments { id, detach }: UndoArguments) -> Result<()> {
    let request = || Ok(client.post(&["corrections", &id, "undo"]).json(&json!({ "who": user() })));
    follow(client, format, client.ask(Repeat::Never, request).await?, detach).await
}

async fn upload(client: &Client, files: Vec<Found>) -> Result<Vec<UploadedFile>> {
    let mut seen = HashSet::new();
    let mut is_twice =
        |file: &Found| file.path.canonicalize().is_ok_and(|real| !seen.insert((file.stream.clone(), real)));
    if let Some(file) = files.iter().find(|file| is_twice(file)) {
        let name = file.path.display();
        return Err(Error::Input(format!("{name} is given twice, which would double its rows; give it once")));
    }
    let bar = progress(Some(files.iter().map(|file| file.size).sum()));
    let send = async |Found { stream, path, partition, .. }| {
        let outgoing = Outgoing::open(&path, &bar)?;
        let sent: Upload = client.ask(outgoing.repeat(), || outgoing.attach(client.post(&["uploads"]), None)).await?;
        Ok(UploadedFile { stream, path: path.display().to_string(), upload: sent.upload, partition })
    };
    futures::stream::iter(files).map(send).buffered(UPLOADS_AT_ONCE).try_collect().await
}

async fn follow(client: &Client, format: Format, mut job: JobView, detach: bool) -> Result<()> {
    if !detach {
        job = jobs::wait(client, job).await?;
        jobs::must_be_done(&job)?;
    }
    if format == Format::Table {
        return print(change::describe(&job));
    }
    let id = job.same_as.as_ref().unwrap_or(&job.id);
    let mut table = Table::new(["id", "stream", "day", "before", "after", "added", "removed"]);
    for change in job.changes.iter().flat_map(|change| &change.streams) {
        let figures = [change.before, change.after, change.added, change.removed].map(|figure| figure.to_string());
        table.push([id.clone(), change.stream.clone(), change.day.to_string()].into_iter().chain(figures));
    }
    if job.changes.is_empty() {
        table.push([id.clone()]);
    }
    let mut object = json!(job);
    (object["id"], object["job"]) = (json!(id), json!(job.id));
    print_result(format, &object, &table)
}

fn queries(arguments: &[String]) -> Result<IndexMap<String, String>> {
    let mut queries = IndexMap::new();
    for argument in arguments {
        let named = argument.split_once('=').filter(|(stream, _)| !stream.trim().contains(char::is_whitespace));
        let (stream, sql) = named.ok_or_else(|| Error::Input("write --from-sql as STREAM='select ...'".into()))?;
        if queries.insert(stream.trim().to_owned(), sql.to_owned()).is_some() {
            return Err(Error::Input(format!("--from-sql names {stream} twice; join the queries with `union all`")));
        }
    }
    Ok(queries)
}

/// The server has a working folder of its own.
fn absolute(from: &str, streams: &[String]) -> Result<String> {
    let place = split_stream(from, streams).1;
    if place.contains("://") {
        return Ok(from.into());
    }
    let whole = std::path::absolute(place).map_err(file_error("find", Path::new(place)))?;
    Ok(format!("{}{}", &from[..from.len() - place.len()], whole.display()))
}

fn user() -> String {
    let named = ["USER", "LOGNAME"].into_iter().find_map(|name| std::env::var(name).ok());
    named.unwrap_or_else(|| format!("uid {}", rustix::process::getuid().as_raw()))
}
