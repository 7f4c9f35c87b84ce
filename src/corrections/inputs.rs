//! Finds the files and queries of a correction, and holds the files to their manifests.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::allowed::Location;
use super::download::download;
use super::manifest::{Listed, Manifest, listings};
use super::queue::Queue;
use super::request::{Correction, split_stream};
use super::ticket::Ticket;
use super::uploads::sha256_in_name;
use crate::decode::{Format, Origin, find_files};
use crate::error::local_fault;
use crate::{Error, Result};

pub(super) struct Inputs {
    pub inputs: Vec<Input>,
    /// The streams that the correction replaces, ascending.
    pub streams: Vec<usize>,
    /// Copies from S3, which go when this does.
    downloads: Vec<TempDir>,
}

pub(super) struct Input {
    pub stream: usize,
    pub origin: Origin,
    pub content: Content,
    pub listed: Option<Listed>,
}

pub(super) enum Content {
    /// Its SHA-256 is checked already.
    Upload(PathBuf),
    File(PathBuf),
    Sql(String),
}

impl Inputs {
    pub fn find(queue: &Queue, ticket: &Ticket, correction: &Correction) -> Result<Self> {
        let pipeline = &queue.engine.pipeline();
        let mut found = Self { inputs: Vec::new(), streams: Vec::new(), downloads: Vec::new() };
        found.add_uploads(queue, correction)?;
        for from in &correction.from {
            found.add_place(queue, ticket, from)?;
        }
        for (name, sql) in &correction.sql {
            let origin = Origin { name: format!("the query for {name}"), ..Origin::default() };
            let content = Content::Sql(sql.clone());
            found.inputs.push(Input { stream: pipeline.stream(name)?, origin, content, listed: None });
        }

        let mut streams: BTreeSet<usize> = found.inputs.iter().map(|input| input.stream).collect();
        for name in correction.empty.iter().collect::<BTreeSet<_>>() {
            if !streams.insert(pipeline.stream(name)?) {
                return Err(Error::Refused(format!("{name} is given rows and --empty too; leave one of them out")));
            }
        }
        let mut seen = BTreeSet::new();
        if let Some(input) = found.inputs.iter().find(|input| !seen.insert((input.stream, input.identity()))) {
            let name = &input.origin.name;
            return Err(Error::Refused(format!("{name} is given twice, which would double its rows; give it once")));
        }
        found.streams = streams.into_iter().collect();
        Ok(found)
    }

    fn add_uploads(&mut self, queue: &Queue, correction: &Correction) -> Result<()> {
        let names: Vec<&str> = correction.files.iter().map(|file| file.path.as_str()).collect();
        for (file, listed) in correction.files.iter().zip(listings(&correction.manifests, &names)?) {
            if !queue.uploads.is_intact(&file.upload) {
                return Err(Error::Refused(format!("the upload of {} was lost in a crash; send it again", file.path)));
            }
            if let Some(listed) = &listed {
                listed.check_sha256(&file.path, sha256_in_name(&file.upload))?;
            }
            self.inputs.push(Input {
                stream: queue.engine.pipeline().stream(&file.stream)?,
                origin: file_origin(file.path.clone(), file.partition.clone()),
                content: Content::Upload(queue.uploads.path(&file.upload)),
                listed,
            });
        }
        Ok(())
    }

    fn add_place(&mut self, queue: &Queue, ticket: &Ticket, from: &str) -> Result<()> {
        let (stream, place) = split_stream(from, &queue.engine.pipeline().stream_names());
        let found = match queue.allowed.resolve(place)? {
            Location::Local(real) => {
                queue.allowed.check_links(&real)?;
                // By the name that was given, which may be a link that names the stream.
                let mut found = local_files(queue, stream, Path::new(place), str::to_owned)?;
                for input in &mut found {
                    if let Content::File(path) = &mut input.content {
                        *path = queue.allowed.resolve_local(path)?;
                    }
                }
                found
            }
            Location::S3(prefix) => {
                let copy = tempfile::tempdir_in(queue.engine.scratch()).map_err(local_fault)?;
                let bucket = prefix.connect(queue.engine.runtime())?;
                let copying = ticket.unless_interrupted(download(&bucket, copy.path()));
                let folder = queue.engine.runtime().block_on(copying)?;
                let shown = |text: &str| text.replace(copy.path().to_string_lossy().as_ref(), &prefix.bucket_url());
                let found = local_files(queue, stream, &folder, shown)?;
                self.downloads.push(copy);
                found
            }
        };
        if found.is_empty() {
            return Err(Error::Refused(format!("{place} has no data files")));
        }
        self.inputs.extend(found);
        Ok(())
    }
}

impl Input {
    fn identity(&self) -> &Path {
        match &self.content {
            Content::File(real) => real,
            Content::Upload(_) | Content::Sql(_) => Path::new(&self.origin.name),
        }
    }
}

/// The data files at a place on this machine. `shown` turns its paths into what the user knows them by.
fn local_files(
    queue: &Queue,
    stream: Option<&str>,
    place: &Path,
    shown: impl Fn(&str) -> String,
) -> Result<Vec<Input>> {
    let pipeline = &queue.engine.pipeline();
    let streams: Vec<String> = pipeline.stream_names().into_iter().map(str::to_owned).collect();
    let argument = stream.map_or_else(String::new, |stream| format!("{stream}=")) + &place.to_string_lossy();
    let refused = |error: Error| Error::Refused(shown(&error.to_string()));
    let files = find_files(&argument, &streams).map_err(refused)?;
    let mut manifests = Manifest::find(place).map_err(refused)?;
    for manifest in &mut manifests {
        manifest.folder = shown(&manifest.folder.to_string_lossy()).into();
    }
    let names: Vec<String> = files.iter().map(|file| shown(&file.path.to_string_lossy())).collect();
    let listed = listings(&manifests, &names.iter().map(String::as_str).collect::<Vec<_>>())?;

    let mut inputs = Vec::new();
    for ((file, name), listed) in files.into_iter().zip(names).zip(listed) {
        // Opening a pipe could hold up the queue for ever.
        if !file.path.is_file() {
            return Err(Error::Refused(format!("{name} is not a regular file")));
        }
        let (stream, origin) = (pipeline.stream(&file.stream)?, file_origin(name, file.partition));
        inputs.push(Input { stream, origin, content: Content::File(file.path), listed });
    }
    Ok(inputs)
}

fn file_origin(name: String, partition: Vec<(String, String)>) -> Origin {
    Origin { format: Format::of_name(&name), name, partition }
}
