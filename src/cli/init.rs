//! `trueup init`.

use std::path::Path;

use chrono_tz::Tz;

use super::load::files_of;
use super::output::{note, print};
use crate::decode::Found;
use crate::draft::{draft, table_of_file};
use crate::{Error, Result};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Files or folders of samples. NAME=FILE_OR_FOLDER names the stream, and NAME=- reads standard input.
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<String>,
    /// The IANA zone that decides days, and times written without an offset.
    #[arg(long, value_name = "ZONE", default_value = "UTC")]
    timezone: Tz,
}

pub(super) fn run(Arguments { paths, timezone }: Arguments) -> Result<()> {
    let mut files = Vec::new();
    for argument in &paths {
        files.extend(samples(argument)?);
    }
    let draft = draft(&files, timezone)?;
    print(&draft.text)?;
    draft.notes.iter().for_each(|sentence| note(&format!("note: {sentence}")));
    Ok(())
}

/// The files that an argument means, each with the name of its table.
fn samples(argument: &str) -> Result<Vec<Found>> {
    let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-');
    let named = argument.split_once('=').filter(|(name, _)| is_name(name) && !Path::new(argument).exists());
    let (name, path) = named.unwrap_or(("events", argument));
    let mut files = files_of(&format!("{name}={path}"), &[name.to_owned()])?;
    if named.is_none() && path != "-" {
        files.iter_mut().for_each(|file| file.stream = table_of_file(&file.path));
    }
    if files.is_empty() {
        return Err(Error::Input(format!("{path} has no data files; names that begin with _ or . are not data")));
    }
    // The draft itself, when the shell is writing it to this folder, and the folder's own description.
    let is_prose = |file: &Found| file.path.extension().is_some_and(|end| end == "toml" || end == "md");
    files.retain(|file| !is_prose(file));
    Ok(files)
}
