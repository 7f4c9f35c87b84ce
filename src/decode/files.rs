//! Which files a `PATH` argument means, and the stream of each.

use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::error::{Error, Result};

/// A data file and its stream.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Found {
    pub stream: String,
    pub path: PathBuf,
    /// To the folder given, with `/`; the file's name when a file was given.
    pub relative: String,
    pub size: u64,
    pub partition: Vec<(String, String)>,
}

type Partition = Vec<(String, String)>;

/// The data files of `NAME=FILE_OR_FOLDER`, a file or a folder: by folder, and within one in the order of `streams`.
pub fn find_files(argument: &str, streams: &[String]) -> Result<Vec<Found>> {
    let (named, root) = split_argument(argument, streams)?;
    let unreadable = |error: &dyn std::fmt::Display| Error::Input(format!("cannot read {}: {error}", root.display()));
    let is_folder = std::fs::metadata(root).map_err(|error| unreadable(&error))?.is_dir();
    let above = own_names(&std::path::absolute(root).map_err(|error| unreadable(&error))?, is_folder);

    let mut found = Vec::new();
    let walk = WalkDir::new(root).follow_links(true).into_iter();
    for entry in walk.filter_entry(|entry| entry.depth() == 0 || is_data(&entry.file_name().to_string_lossy())) {
        let entry = entry.map_err(|error| unreadable(&error))?;
        if entry.file_type().is_dir() {
            continue;
        }
        let (relative, whole) = match entry.path().strip_prefix(root) {
            Ok(inner) if entry.depth() > 0 => (slashed(inner), format!("{above}/{}", slashed(inner))),
            _ => (entry.file_name().to_string_lossy().into_owned(), above.clone()),
        };
        let stream = named.or_else(|| owner(&whole, streams));
        found.push(Found {
            stream: stream.ok_or_else(|| no_owner(&entry.path().to_string_lossy(), streams))?.clone(),
            size: entry.metadata().map_err(|error| unreadable(&error))?.len(),
            path: entry.into_path(),
            relative,
            partition: partition(&whole),
        });
    }
    found.sort_by_cached_key(|file| {
        let rank = |name: &str| streams.iter().position(|stream| stream == name);
        // A folder named after a stream stands where that stream's file would, so that roots still come first.
        let folders = file.relative.split('/').rev().skip(1).filter(|folder| rank(folder).is_none());
        let mut folders: Vec<String> = folders.map(str::to_owned).collect();
        folders.reverse();
        (folders, rank(&file.stream), file.relative.clone())
    });
    Ok(found)
}

/// The stream and the `name=value` folders of a path within a folder; `None` when it is not data.
pub fn classify(relative: &str, streams: &[String]) -> Result<Option<(String, Partition)>> {
    if !relative.split('/').all(is_data) || relative.ends_with('/') {
        return Ok(None);
    }
    let stream = owner(relative, streams).ok_or_else(|| no_owner(relative, streams))?;
    Ok(Some((stream.clone(), partition(relative))))
}

fn split_argument<'a>(argument: &'a str, streams: &'a [String]) -> Result<(Option<&'a String>, &'a Path)> {
    let whole = Path::new(argument);
    let Some((name, path)) = argument.split_once('=') else { return Ok((None, whole)) };
    match streams.iter().find(|stream| *stream == name) {
        Some(stream) => Ok((Some(stream), Path::new(path))),
        None if name.contains('/') || whole.exists() => Ok((None, whole)),
        None => Err(Error::NotFound(format!("there is no stream `{name}`; there are {}", streams.join(", ")))),
    }
}

/// The end of a path, back to its first folder that is not `name=value`: what `clicks/day=1` says when given alone.
fn own_names(path: &Path, is_folder: bool) -> String {
    let folder = path
        .ancestors()
        .skip(usize::from(!is_folder))
        .find(|folder| folder.file_name().is_none_or(|name| !name.to_string_lossy().contains('=')));
    slashed(folder.and_then(Path::parent).and_then(|outside| path.strip_prefix(outside).ok()).unwrap_or(path))
}

fn slashed(path: &Path) -> String {
    path.iter().map(|part| part.to_string_lossy()).collect::<Vec<_>>().join("/")
}

/// Hadoop marks its folders in object stores with empty objects named `NAME_$folder$`.
pub fn is_data(name: &str) -> bool {
    !name.starts_with(['_', '.']) && !name.ends_with("_$folder$")
}

/// A name without the date or number that ends it: `clicks` for `clicks-2026-03-08` and `clicks_01`.
pub fn undated(name: &str) -> &str {
    let is_before_digit = |at: &usize| name[at + 1..].starts_with(|c: char| c.is_ascii_digit());
    name.match_indices(['-', '_']).map(|(at, _)| at).find(is_before_digit).map_or(name, |at| &name[..at])
}

/// The stream named by the file's stem, or else by its nearest such folder, or else by its stem without a date.
fn owner<'a>(path: &str, streams: &'a [String]) -> Option<&'a String> {
    let mut parts = path.rsplit('/');
    let stem = parts.next()?.split('.').next();
    stem.into_iter()
        .chain(parts)
        .chain(stem.map(undated))
        .find_map(|name| streams.iter().find(|stream| *stream == name))
}

fn no_owner(path: &str, streams: &[String]) -> Error {
    Error::Input(format!(
        "{path} belongs to no stream: name it or its folder after one of {}, give it as NAME={path}, \
         or begin its name with `_` if it is not data",
        streams.join(", ")
    ))
}

/// The `name=value` folders of a path.
pub fn partition(path: &str) -> Partition {
    let mut pairs = Partition::new();
    for folder in path.rsplit('/').skip(1).filter(|folder| folder.find('=').is_some_and(|at| at > 0)) {
        // Hive escapes with `%`, as forms do, but leaves `+` and `&` as they are.
        let escaped = folder.replace('+', "%2B").replace('&', "%26");
        for (name, value) in url::form_urlencoded::parse(escaped.as_bytes()).into_owned() {
            if pairs.iter().all(|(nearer, _)| *nearer != name) {
                pairs.insert(0, (name, value));
            }
        }
    }
    pairs
}
