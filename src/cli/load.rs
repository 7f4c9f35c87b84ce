//! `trueup load`.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use indexmap::{IndexMap, IndexSet};
use indicatif::ProgressBar;
use serde::Serialize;
use tokio::sync::Semaphore;

use super::client::Client;
use super::dimensions::{self, Edits};
use super::output::{Format, Table, counted, note, print_result, printable, progress};
use super::sending::Outgoing;
use crate::corrections::split_stream;
use crate::decode::{Found, find_files};
use crate::engine::{Edit, Written};
use crate::{Error, Result};

/// Files that are being sent or await their answers. A large one takes several places.
const PLACES: usize = 16;
const PLACES_OF_LARGE: u32 = 4;
const LARGE_BYTES: u64 = 1 << 20;
const MOST_SENTENCES: usize = 10;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// NAME=FILE_OR_FOLDER, NAME=- for standard input, or a folder with files or folders named after streams
    /// and dimensions. A dimension's files are its whole table.
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<String>,
    /// Add these rows to a dimension, in place of those with their keys, and leave the others.
    #[arg(long)]
    upsert: bool,
    /// Take the rows with these keys out of a dimension.
    #[arg(long, conflicts_with = "upsert")]
    delete: bool,
}

#[derive(Default, Serialize)]
struct Summary {
    epoch: u64,
    #[serde(flatten)]
    total: Tally,
    streams: IndexMap<String, Tally>,
    dimensions: Edits,
    reasons: IndexSet<String>,
    notes: IndexSet<String>,
}

#[derive(Default, Serialize)]
struct Tally {
    files: u64,
    accepted: u64,
    rejected: u64,
    shadowed: u64,
    filtered: u64,
    skipped: u64,
}

pub(super) async fn run(client: &Client, format: Format, arguments: Arguments) -> Result<()> {
    let pipeline = client.pipeline().await?;
    let streams = [&pipeline.streams[..], &pipeline.dimensions].concat();
    let mut files = Vec::new();
    for argument in &arguments.paths {
        files.extend(files_of(argument, &streams)?);
    }
    if files.is_empty() {
        note("There are no data files there. Names that begin with _ or . are not data.");
    }
    let (of_dimensions, files): (Vec<_>, Vec<_>) =
        files.into_iter().partition(|file| pipeline.dimensions.contains(&file.stream));
    let edit = match (arguments.upsert, arguments.delete, files.first()) {
        (false, false, _) => Edit::Whole,
        (.., Some(Found { stream, .. })) => {
            return Err(Error::Input(format!("--upsert and --delete are for dimensions, and `{stream}` is a stream")));
        }
        (true, ..) => Edit::Upsert,
        (false, true, _) => Edit::Delete,
    };
    let dimensions = dimensions::load(client, edit, of_dimensions).await?;
    let epoch = dimensions.values().map(|edited| edited.epoch).max().unwrap_or(0);

    let bar = progress(Some(files.iter().map(|file| file.size).sum()));
    // One body goes at a time, in order, since followers that come before their roots cost a retraction each.
    let (wire, places) = (Arc::new(Semaphore::new(1)), Semaphore::new(PLACES));
    let mut answers =
        futures::stream::iter(&files).map(|file| send(client, file, &wire, &places, &bar)).buffered(PLACES);
    let (mut summary, mut loaded) = (Summary { epoch, dimensions, ..Summary::default() }, files.iter());
    let advice = |error| Error::Refused(format!("{error}\nLoad again once that is mended: no row is added twice."));
    while let Some((written, file)) = answers.try_next().await.map_err(advice)?.zip(loaded.next()) {
        summary.add(&file.stream, written);
    }
    bar.finish_and_clear();

    summary.notes.iter().for_each(|sentence| note(&format!("note: {sentence}")));
    let mut table = summary.table();
    match dimensions::table(&summary.dimensions) {
        edits if edits.is_empty() => {}
        edits if table.is_empty() => table = edits,
        edits => note(&edits.aligned("")),
    }
    print_result(format, &summary, &table)?;
    summary.must_be_whole()
}

/// The files that a `PATH` means.
pub(super) fn files_of(argument: &str, streams: &[String]) -> Result<Vec<Found>> {
    match split_stream(argument, streams) {
        (Some(stream), "-") => Ok(vec![standard_input(stream)]),
        (None, "-") => Err(Error::Input("say which stream standard input is, as in NAME=-".into())),
        _ => find_files(argument, streams),
    }
}

fn standard_input(stream: &str) -> Found {
    Found { stream: stream.into(), path: "-".into(), relative: "-".into(), size: 0, partition: Vec::new() }
}

async fn send(
    client: &Client,
    file: &Found,
    wire: &Arc<Semaphore>,
    places: &Semaphore,
    bar: &ProgressBar,
) -> Result<Written> {
    let mut turn = wire.clone().acquire_owned().await.ok();
    let _place = places.acquire_many(if file.size < LARGE_BYTES { 1 } else { PLACES_OF_LARGE }).await;
    let name = if file.relative == "-" { "standard input".into() } else { file.path.display().to_string() };
    bar.set_message(printable(&name));
    let outgoing = Outgoing::open(&file.path, bar)?;
    let mut query = vec![("file", name.clone())];
    query.extend(file.partition.iter().map(|(column, value)| ("partition", format!("{column}={value}"))));
    let request = || outgoing.attach(client.post(&["streams", &file.stream]).query(&query), turn.take());
    client.ask(outgoing.repeat(), request).await.map_err(|error| match error.to_string() {
        message if message.contains(&name) => error,
        message => Error::Refused(format!("{name}: {message}")),
    })
}

impl Summary {
    fn add(&mut self, stream: &str, written: Written) {
        self.epoch = self.epoch.max(written.epoch);
        for tally in [&mut self.total, self.streams.entry(stream.into()).or_default()] {
            tally.files += 1;
            tally.accepted += written.accepted;
            tally.rejected += written.rejected;
            tally.shadowed += written.shadowed;
            tally.filtered += written.filtered;
            tally.skipped += written.skipped;
        }
        for (kept, new) in [(&mut self.reasons, written.reasons), (&mut self.notes, written.notes)] {
            kept.extend(new);
            kept.truncate(MOST_SENTENCES);
        }
    }

    fn table(&self) -> Table {
        let mut table = Table::new(["stream", "files", "accepted", "rejected", "shadowed", "filtered", "skipped"]);
        for (stream, &Tally { files, accepted, rejected, shadowed, filtered, skipped }) in &self.streams {
            let figures = [files, accepted, rejected, shadowed, filtered, skipped].map(|figure| figure.to_string());
            table.push([stream.clone()].into_iter().chain(figures));
        }
        table
    }

    fn must_be_whole(&self) -> Result<()> {
        let mut lines = Vec::new();
        if self.total.rejected > 0 {
            lines.push(format!("{} rejected; the rest are loaded.", counted(self.total.rejected, "row")));
            lines.extend(self.reasons.iter().map(|reason| format!("  {}", printable(reason))));
            lines.push(
                "See them with: trueup query \"select * from system.rejected\"\n\
                 Mend those rows and load them from a file of their own."
                    .into(),
            );
        }
        if self.total.shadowed > 0 {
            lines.push(format!(
                "{} shadowed: stored, but not shown, since a correction has replaced their days.\n\
                 To show them, correct those days again with these rows included, or undo the correction \
                 (`trueup jobs` lists them).",
                counted(self.total.shadowed, "row")
            ));
        }
        if lines.is_empty() { Ok(()) } else { Err(Error::Refused(lines.join("\n"))) }
    }
}
