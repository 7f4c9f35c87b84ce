//! The days' folders that lie ready under the allowed prefixes, for a client to choose from.

use std::cmp::Reverse;
use std::fs;

use chrono::NaiveDate;
use serde::Serialize;

use super::Corrections;
use super::allowed::Location;
use super::watch::day_of_folder;

const MOST_FOLDERS: usize = 1_000;

#[derive(Debug, Default, Serialize)]
pub(crate) struct Deliveries {
    prefixes: Vec<String>,
    /// Newest first. Buckets are not listed, since that is slow and costs money.
    folders: Vec<Folder>,
}

#[derive(Debug, Serialize)]
struct Folder {
    day: NaiveDate,
    from: String,
}

impl Corrections {
    pub(crate) fn deliveries(&self) -> Deliveries {
        let (allowed, mut found) = (&self.queue.allowed, Deliveries::default());
        let folder = |entry: fs::DirEntry| {
            let day = day_of_folder(entry.file_name().to_str()?)?;
            allowed.resolve_local(&entry.path()).ok().filter(|real| real.is_dir())?;
            Some(Folder { day, from: entry.path().to_str()?.into() })
        };
        for prefix in allowed.prefixes() {
            match prefix {
                Location::S3(prefix) => found.prefixes.push(prefix.to_string()),
                Location::Local(prefix) => {
                    found.prefixes.push(prefix.display().to_string());
                    found.folders.extend(fs::read_dir(prefix).into_iter().flatten().flatten().filter_map(folder));
                }
            }
        }
        found.folders.sort_by_key(|folder| Reverse(folder.day));
        found.folders.truncate(MOST_FOLDERS);
        found
    }
}
