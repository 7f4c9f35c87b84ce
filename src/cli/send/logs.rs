//! The files that patterns match, followed through renaming and deletion.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use indexmap::IndexMap;

use super::place::{self, Next, Place};
use crate::{Error, Result};

/// A file that was written this recently is kept open, so that it can be finished if it is moved away.
const KEPT_OPEN: Duration = Duration::from_secs(24 * 3600);
/// A file that has been moved away is read until it has not changed for this long.
const LINGER: Duration = Duration::from_secs(60);

pub struct Log {
    pub path: PathBuf,
    open: Option<File>,
    /// Its length and time at the last look.
    state: (u64, Option<SystemTime>),
    is_matched: bool,
    /// It has been moved away and left alone. What it has is shipped, and then it is closed.
    has_ended: bool,
    /// When it was last matched or changed.
    alive: Instant,
    /// There is nothing to ship until it changes.
    pub is_settled: bool,
    /// The id of its place, once it has settled.
    pub place: Option<u64>,
}

#[derive(Default)]
pub struct Logs {
    patterns: Vec<String>,
    /// By device and inode, oldest first.
    pub all: IndexMap<(u64, u64), Log>,
}

impl Log {
    fn see(&mut self, facts: &Metadata) {
        let state = (facts.len(), facts.modified().ok());
        if std::mem::replace(&mut self.state, state) != state {
            (self.is_settled, self.alive) = (false, Instant::now());
        }
    }

    pub fn next<'a>(&self, places: impl Iterator<Item = &'a Place>) -> io::Result<Next> {
        match &self.open {
            Some(file) => place::next(file, places, self.has_ended),
            None => place::next(&File::open(&self.path)?, places, false),
        }
    }
}

impl Logs {
    pub fn add_pattern(&mut self, pattern: &str) -> Result<()> {
        glob::Pattern::new(pattern).map_err(|error| Error::Input(format!("{pattern:?} is not a pattern: {error}")))?;
        self.patterns.push(pattern.to_owned());
        Ok(())
    }

    pub fn look(&mut self) {
        self.all.retain(|_, log| !(log.is_settled && log.has_ended));
        self.all.values_mut().for_each(|log| log.is_matched = false);
        for path in self.patterns.iter().flat_map(|pattern| glob::glob(pattern)).flatten().flatten() {
            let Some(facts) = path.metadata().ok().filter(Metadata::is_file) else { continue };
            let key = (facts.dev(), facts.ino());
            let log = self.all.entry(key).or_insert_with(|| Log {
                path: PathBuf::new(),
                open: None,
                state: (0, None),
                is_matched: true,
                has_ended: false,
                alive: Instant::now(),
                is_settled: false,
                place: None,
            });
            log.see(&facts);
            let age = facts.modified().ok().and_then(|time| time.elapsed().ok());
            if age.is_some_and(|age| age > KEPT_OPEN) {
                log.open = None;
            } else if log.open.is_none() {
                // The name may have passed to another file just now. A fault shows when the file is read.
                let is_it = |file: &File| file.metadata().is_ok_and(|facts| (facts.dev(), facts.ino()) == key);
                log.open = File::open(&path).ok().filter(is_it);
            }
            (log.path, log.is_matched, log.has_ended, log.alive) = (path, true, false, Instant::now());
        }
        self.all.retain(|_, log| log.is_matched || log.open.is_some());
        for log in self.all.values_mut().filter(|log| !log.is_matched) {
            if let Some(Ok(facts)) = log.open.as_ref().map(File::metadata) {
                log.see(&facts);
            }
            log.has_ended = log.alive.elapsed() > LINGER;
            log.is_settled &= !log.has_ended;
        }
        self.all.sort_by_key(|_, log| log.state.1);
    }
}
