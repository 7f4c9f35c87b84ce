//! Loads a stream's files as they appear in a folder or under an S3 prefix.
//!
//! A file is known by its content, as it is to `trueup load`, so loading one again is harmless. The list of those
//! that have been loaded only saves reading them.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io::Read;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::{Duration, Instant};

use futures::TryStreamExt;
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::Post;
use crate::decode::{Format, Origin, find_files, is_data, partition};
use crate::engine::{Engine, Once, SourceState};
use crate::error::local_fault;
use crate::pipeline::Watch;
use crate::store::{Bucket, S3Prefix, Taken};
use crate::{Error, Result};

/// How programs name a file until it is whole.
const UNFINISHED: [&str; 6] = [".tmp", ".part", ".partial", ".inprogress", ".crdownload", "._COPYING_"];
/// Text that ends within a line has to stay as it is this many times as long.
const DOUBT: u32 = 10;
/// The first bytes of gzip, zstd and Parquet, which are refused when they are cut off.
const CHECKED_FORMATS: [&[u8]; 3] = [b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"PAR1"];
/// A file that could not be read is not read at every look.
const TRY_AGAIN: Duration = Duration::from_secs(300);

pub(super) struct Watcher {
    post: Post,
    settings: Watch,
    bucket: Option<Bucket>,
    loaded: Taken,
    /// The files that have not been loaded, by their lines in that list.
    waiting: HashMap<String, Waiting>,
}

struct Waiting {
    since: Instant,
    /// Why it could not be read, and when. It is tried again when it changes, or after a while.
    fault: Option<(Error, Instant)>,
}

struct Seen {
    /// A path, or an object's key.
    name: String,
    size: u64,
    /// Changes when the file does.
    mark: String,
    partition: Vec<(String, String)>,
}

impl Seen {
    fn line(&self) -> String {
        format!("{:?} {} {}", self.name, self.size, self.mark)
    }
}

/// The bucket that is watched, unless it is a folder.
pub(super) fn bucket(engine: &Engine, settings: &Watch) -> Result<Option<Bucket>> {
    settings.path.contains("://").then(|| S3Prefix::parse(&settings.path)?.connect(engine.runtime())).transpose()
}

impl Watcher {
    pub fn new(post: Post, settings: &Watch) -> Result<Self> {
        let bucket = bucket(&post.engine, settings)?;
        let list = format!("files-loaded-{}.{}", post.report.lock().stream, post.engine.times_dropped(post.stream));
        let loaded = post.engine.taken(&list)?;
        Ok(Self { post, settings: settings.clone(), bucket, loaded, waiting: HashMap::new() })
    }

    pub fn run(mut self) {
        loop {
            let looked = self.look();
            self.post.report.lock().waiting = Some(self.waiting.len());
            match looked.err().or_else(|| self.waiting.values().find_map(|waiting| Some(waiting.fault.clone()?.0))) {
                Some(error) => self.post.tell(SourceState::Retrying, Some(error.to_string())),
                None => self.post.tell(SourceState::Running, None),
            }
            if !self.post.sleep(self.settings.every) {
                return;
            }
        }
    }

    fn look(&mut self) -> Result<()> {
        let mut files = self.list()?;
        let is_new = |file: &Seen| file.size > 0 && !self.loaded.has(&file.line());
        files.retain(|file| is_new(file) && !UNFINISHED.iter().any(|end| file.name.ends_with(end)));
        let (mut before, now) = (std::mem::take(&mut self.waiting), Instant::now());
        for line in files.iter().map(Seen::line) {
            let mut waiting = before.remove(&line).unwrap_or(Waiting { since: now, fault: None });
            waiting.fault.take_if(|(_, when)| when.elapsed() > TRY_AGAIN);
            self.waiting.insert(line, waiting);
        }
        let mut outcome = Ok(());
        for file in files {
            let line = file.line();
            let Some(&Waiting { since, fault: None }) = self.waiting.get(&line) else { continue };
            self.post.report.lock().waiting = Some(self.waiting.len());
            if !self.post.sleep(Duration::ZERO) {
                break;
            }
            match self.load_if_whole(&file, now - since) {
                Ok(false) => {}
                Ok(true) => {
                    self.waiting.remove(&line);
                    self.loaded.add(line).map_err(local_fault)?;
                }
                Err(error) if error.is_retryable() => outcome = outcome.and(Err(error)),
                Err(error) => _ = self.waiting.insert(line, Waiting { since, fault: Some((error, Instant::now())) }),
            }
        }
        outcome
    }

    fn list(&self) -> Result<Vec<Seen>> {
        if let Some(bucket) = &self.bucket {
            let objects = bucket.wait_for(bucket.objects())?.into_iter();
            let data = objects.filter(|object| object.relative.split('/').all(is_data));
            let seen =
                data.map(|one| Seen { partition: partition(&one.key), name: one.key, size: one.size, mark: one.mark });
            return Ok(seen.collect());
        }
        let stream = self.post.report.lock().stream.clone();
        let found = find_files(&format!("{stream}={}", self.settings.path), &[stream])?.into_iter();
        let seen = found.filter_map(|file| {
            let facts = file.path.metadata().ok().filter(Metadata::is_file)?;
            Some(Seen {
                name: file.path.display().to_string(),
                size: facts.len(),
                mark: mark(&facts),
                partition: file.partition,
            })
        });
        Ok(seen.collect())
    }

    /// An object appears whole. A file is taken for whole once it has been `unchanged` for long enough.
    fn load_if_whole(&self, file: &Seen, unchanged: Duration) -> Result<bool> {
        let engine = &self.post.engine;
        let (name, input): (_, Box<dyn Read>) = if let Some(bucket) = &self.bucket {
            let pieces = StreamReader::new(bucket.wait_for(bucket.read(&file.name))?.map_err(std::io::Error::other));
            let name = format!("{}/{}", bucket.prefix.bucket_url(), file.name);
            (name, Box::new(SyncIoBridge::new_with_handle(pieces, engine.runtime().clone())))
        } else {
            let opened = self.open_if_whole(file, unchanged);
            match opened.map_err(|error| Error::Unavailable(format!("cannot read {}: {error}", file.name)))? {
                Some(input) => (file.name.clone(), Box::new(input.take(file.size))),
                None => return Ok(false),
            }
        };
        let origin = Origin { format: Format::of_name(&name), name, partition: file.partition.clone() };
        let written = engine.write(&engine.pipeline().streams[self.post.stream].name, origin, Once::Content, input)?;
        written.reasons.iter().chain(&written.notes).for_each(|sentence| tracing::warn!("{sentence}"));
        Ok(true)
    }

    fn open_if_whole(&self, file: &Seen, unchanged: Duration) -> std::io::Result<Option<File>> {
        if unchanged < self.settings.quiet {
            return Ok(None);
        }
        let (input, mut first, mut last) = (File::open(&file.name)?, [0; 4], [0]);
        let (facts, opening) = (input.metadata()?, input.read_at(&mut first, 0)?);
        let ends_a_line = input.read_at(&mut last, file.size - 1)? == 1 && last == *b"\n";
        let has_ended = ends_a_line || CHECKED_FORMATS.iter().any(|magic| first[..opening].starts_with(magic));
        // Loading the files before it has taken time.
        let is_same = facts.len() == file.size && mark(&facts) == file.mark;
        Ok((is_same && (has_ended || unchanged >= self.settings.quiet * DOUBT)).then_some(input))
    }
}

fn mark(facts: &Metadata) -> String {
    format!("{}.{}", facts.mtime(), facts.mtime_nsec())
}
