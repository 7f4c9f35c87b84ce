//! Takes up `PREFIX/YYYY-MM-DD/` or `PREFIX/day=YYYY-MM-DD/` when its manifest appears, once for each manifest.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use chrono::NaiveDate;
use futures::TryStreamExt;
use sha2::{Digest, Sha256};

use super::allowed::Location;
use super::manifest::{LARGEST_MANIFEST, MANIFEST, read_manifest};
use super::queue::Queue;
use super::request::{Correction, has_ended};
use crate::store::{Bucket, Object};
use crate::{Error, Result};

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// Listing a bucket is slow and costs money.
const LOOK_AT_S3_EVERY: Duration = Duration::from_secs(30);

enum Place {
    Local(PathBuf),
    S3(Bucket),
}

struct Watched {
    place: Place,
    due: Instant,
    /// For each day's folder, the mark of the manifest that was dealt with, so that it is not read at every look.
    marks: HashMap<String, String>,
    /// The last fault, which is logged once and not at every look.
    fault: Option<String>,
}

pub(super) struct Watcher {
    watched: Vec<Watched>,
}

impl Watcher {
    pub fn open(queue: &Queue, locations: Vec<Location>) -> Result<Self> {
        let watch = |location| {
            let place = match location {
                Location::Local(folder) => Place::Local(folder),
                Location::S3(prefix) => Place::S3(prefix.connect(queue.engine.runtime())?),
            };
            Ok(Watched { place, due: Instant::now(), marks: HashMap::new(), fault: None })
        };
        Ok(Self { watched: locations.into_iter().map(watch).collect::<Result<_>>()? })
    }

    pub fn run(mut self, queue: &Queue) {
        loop {
            for watched in self.watched.iter_mut().filter(|watched| watched.due <= Instant::now()) {
                let fault = watched.look(queue).err().map(|error| error.to_string());
                if let Some(new) = fault.as_ref().filter(|_| fault != watched.fault) {
                    tracing::warn!("while watching {}: {new}", watched.place.name());
                }
                watched.fault = fault;
                if matches!(watched.place, Place::S3(_)) {
                    watched.due = Instant::now() + LOOK_AT_S3_EVERY;
                }
            }
            if !queue.sleep(LOOK_EVERY, None) {
                return;
            }
        }
    }
}

impl Watched {
    fn look(&mut self, queue: &Queue) -> Result<()> {
        let dated = |(folder, mark): (String, String)| Some((day_of_folder(&folder)?, folder, mark));
        let mut found: Vec<_> = self.place.manifests()?.into_iter().filter_map(dated).collect();
        found.sort();
        let mut outcome = Ok(());
        for (day, folder, mark) in found {
            if self.marks.get(&folder) != Some(&mark) && has_ended(&queue.engine.pipeline(), day) {
                match self.take_up(queue, day, &folder) {
                    Ok(()) => drop(self.marks.insert(folder, mark)),
                    Err(error) => outcome = outcome.and(Err(error)),
                }
            }
        }
        outcome
    }

    fn take_up(&self, queue: &Queue, day: NaiveDate, folder: &str) -> Result<()> {
        let digest = hex::encode(&Sha256::digest(self.place.read_manifest(queue, folder)?)[..8]);
        let from = format!("{}/{folder}", self.place.name().trim_end_matches('/'));
        // Old jobs are forgotten, so the store notes each manifest apart from them.
        let note = format!("manifest/{digest}/{from}");
        if queue.engine.read_note::<bool>(&note)?.is_some() {
            return Ok(());
        }
        // The jobs know too, should a crash come between the job and the note.
        let source = format!("{from}, manifest {digest}");
        if !queue.engine.jobs().iter().any(|job| job.source == source) {
            let correction = Correction { day, from: vec![from], who: "watch".into(), ..Correction::default() };
            let job = queue.submit_from(correction, source)?;
            tracing::info!(job = job.id, source = job.source, "a job takes up a delivery");
        }
        queue.engine.save_note(&note, &true)
    }
}

impl Place {
    fn name(&self) -> String {
        match self {
            Self::Local(folder) => folder.display().to_string(),
            Self::S3(bucket) => bucket.prefix.to_string(),
        }
    }

    /// Each folder that has a manifest, with a mark that changes when the manifest does.
    fn manifests(&self) -> Result<Vec<(String, String)>> {
        match self {
            Self::Local(folder) => {
                let entries = fs::read_dir(folder).map_err(|error| Error::Input(error.to_string()))?;
                let marked = |entry: fs::DirEntry| {
                    let facts = fs::metadata(entry.path().join(MANIFEST)).ok().filter(fs::Metadata::is_file)?;
                    let mark = format!("{} {:?}", facts.len(), facts.modified().ok());
                    // An empty one is still being written.
                    Some((entry.file_name().into_string().ok()?, mark)).filter(|_| facts.len() > 0)
                };
                Ok(entries.flatten().filter_map(marked).collect())
            }
            Self::S3(bucket) => {
                let marked = |object: Object| {
                    let (folder, name) = object.relative.split_once('/')?;
                    (name == MANIFEST && object.size <= LARGEST_MANIFEST).then(|| (folder.to_owned(), object.mark))
                };
                Ok(bucket.wait_for(bucket.objects())?.into_iter().filter_map(marked).collect())
            }
        }
    }

    fn read_manifest(&self, queue: &Queue, folder: &str) -> Result<Vec<u8>> {
        match self {
            Self::Local(prefix) => read_manifest(&queue.allowed.resolve_local(&prefix.join(folder).join(MANIFEST))?),
            Self::S3(bucket) => {
                let key = bucket.prefix.key.clone().join(folder).join(MANIFEST);
                bucket.wait_for(async { bucket.read(key.as_ref()).await?.map_ok(Vec::from).try_concat().await })
            }
        }
    }
}

pub(super) fn day_of_folder(name: &str) -> Option<NaiveDate> {
    let text = name.strip_prefix("day=").unwrap_or(name);
    text.parse().ok().filter(|day: &NaiveDate| day.to_string() == text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_date_names_a_day() {
        for name in ["2026-03-08", "day=2026-03-08"] {
            assert_eq!(day_of_folder(name), NaiveDate::from_ymd_opt(2026, 3, 8));
        }
        for name in ["2026-3-8", "2026-03-08.tmp", "_2026-03-08", "2026-02-30", "dt=2026-03-08"] {
            assert_eq!(day_of_folder(name), None, "{name}");
        }
    }
}
