//! Folders whose names outlast a power cut.
//!
//! A put syncs the folders that it makes. But it takes one that is there for durable, though its maker may have
//! died or failed before the sync, or not have got to it yet.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

/// Those that this process has made sure of.
#[derive(Default)]
pub struct DurableFolders(Mutex<HashSet<PathBuf>>);

impl DurableFolders {
    /// Makes a folder if need be, and syncs its name and the names above it.
    pub fn ensure(&self, folder: &Path) -> io::Result<()> {
        if self.0.lock().contains(folder) {
            return Ok(());
        }
        fs::create_dir_all(folder)?;
        if let Some(parent) = std::path::absolute(folder)?.parent() {
            self.ensure(parent)?;
            // Such a folder, far above the store, is not one that trueup has added a name to.
            let is_foreign = |error: &io::Error| {
                use ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem, Unsupported};
                matches!(error.kind(), InvalidInput | PermissionDenied | ReadOnlyFilesystem | Unsupported)
            };
            sync(parent).or_else(|error| if is_foreign(&error) { Ok(()) } else { Err(error) })?;
        }
        self.0.lock().insert(folder.to_owned());
        Ok(())
    }
}

pub fn sync(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}
