//! The part of `trueup load` that fills dimensions, and `trueup refresh`.

use std::fs::File;
use std::io::{self, Read, Write};

use indexmap::IndexMap;
use reqwest::header::CONTENT_TYPE;
use tempfile::NamedTempFile;

use super::client::{Client, Repeat};
use super::file_error;
use super::output::{Format, Table, print_result, progress};
use super::sending::Outgoing;
use crate::decode::Found;
use crate::engine::{Edit, Edited};
use crate::error::local_fault;
use crate::server::{FileHeading, SEVERAL_FILES};
use crate::{Error, Result};

/// What became of each dimension.
pub(super) type Edits = IndexMap<String, Edited>;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// A dimension that has a `url` or `postgres`.
    name: String,
}

pub(super) async fn refresh(client: &Client, format: Format, Arguments { name }: Arguments) -> Result<()> {
    let edited: Edited = client.ask(Repeat::Never, || Ok(client.post(&["dimensions", &name, "refresh"]))).await?;
    print_result(format, &edited, &table(&Edits::from([(name, edited.clone())])))
}

pub(super) fn table(edits: &Edits) -> Table {
    let mut table = Table::new(["dimension", "rows", "added", "changed", "deleted"]);
    for (name, &Edited { rows, added, changed, deleted, .. }) in edits {
        table.push([name.clone()].into_iter().chain([rows, added, changed, deleted].map(|count| count.to_string())));
    }
    table
}

/// All the files of one dimension are one edit.
pub(super) async fn load(client: &Client, edit: Edit, files: Vec<Found>) -> Result<Edits> {
    let (mut by_dimension, mut edits) = (IndexMap::<_, Vec<_>>::new(), Edits::new());
    files.into_iter().for_each(|file| by_dimension.entry(file.stream.clone()).or_default().push(file));
    for (name, files) in by_dimension {
        let body = together(&files)?;
        let bar = progress(Some(body.as_file().metadata().map_err(local_fault)?.len()));
        let outgoing = Outgoing::open(body.path(), &bar)?;
        let request = || {
            let request = match edit {
                Edit::Whole => client.put(&["dimensions", &name]),
                Edit::Upsert => client.post(&["dimensions", &name]),
                Edit::Delete => client.post(&["dimensions", &name, "delete"]),
            };
            outgoing.attach(request.header(CONTENT_TYPE, SEVERAL_FILES), None)
        };
        let edited = client.ask(Repeat::Safe, request).await;
        bar.finish_and_clear();
        edits.insert(name.clone(), edited.map_err(|error| Error::Refused(format!("the dimension `{name}`: {error}")))?);
    }
    Ok(edits)
}

fn together(files: &[Found]) -> Result<NamedTempFile> {
    let mut body = NamedTempFile::new().map_err(local_fault)?;
    for Found { path, relative, partition, size, .. } in files {
        let unreadable = file_error("read", path);
        let (name, mut file) = match relative.as_str() {
            "-" => ("standard input".to_owned(), Box::new(io::stdin()) as Box<dyn Read>),
            _ => (path.display().to_string(), Box::new(File::open(path).map_err(&unreadable)?) as Box<dyn Read>),
        };
        let mut size = *size;
        if size == 0 {
            // A pipe does not say how much it has.
            let mut bytes = Vec::new();
            size = file.read_to_end(&mut bytes).map_err(&unreadable)? as u64;
            file = Box::new(io::Cursor::new(bytes));
        }
        let heading = serde_json::to_string(&FileHeading { name, size, partition: partition.clone() });
        writeln!(body, "{}", heading.map_err(|error| Error::Internal(error.to_string()))?).map_err(local_fault)?;
        if io::copy(&mut file, &mut body).map_err(&unreadable)? != size {
            return Err(Error::Input(format!("{} changed while it was read; try again", path.display())));
        }
    }
    Ok(body)
}
