//! Files that clients have sent. One is named by a random part and its SHA-256, so that it is hashed
//! once, as it is written, and can still be checked after a crash.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::error::local_fault;
use crate::{Error, Result};

const UNCLAIMED_FOR: Duration = Duration::from_secs(6 * 3600);

/// The receipt for a file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Upload {
    /// The name by which a correction claims it.
    pub upload: String,
    /// Its size.
    pub bytes: u64,
    /// Of its bytes, in hexadecimal.
    pub sha256: String,
}

pub(super) struct Uploads {
    folder: PathBuf,
    unclaimed: Mutex<HashMap<String, Instant>>,
    /// Those from before this start, which may not have reached the disk.
    inherited: HashSet<String>,
}

impl Uploads {
    /// Removes every file but those that unfinished jobs have `claimed`.
    pub fn open(folder: PathBuf, claimed: &HashSet<&str>) -> Result<Self> {
        fs::create_dir_all(&folder).map_err(local_fault)?;
        for entry in fs::read_dir(&folder).map_err(local_fault)? {
            let entry = entry.map_err(local_fault)?;
            if !claimed.contains(entry.file_name().to_string_lossy().as_ref()) {
                fs::remove_file(entry.path()).map_err(local_fault)?;
            }
        }
        Ok(Self {
            folder,
            unclaimed: Mutex::default(),
            inherited: claimed.iter().map(|name| name.to_string()).collect(),
        })
    }

    pub fn receive(&self, input: impl BufRead) -> Result<Upload> {
        let mut file = tempfile::NamedTempFile::new_in(&self.folder).map_err(local_fault)?;
        let (bytes, sha256) = copy_hashing(input, &mut file, "the upload")?;
        let upload = format!("{:016x}-{sha256}", rand::random::<u64>());
        file.persist(self.path(&upload)).map_err(|failure| local_fault(failure.error))?;
        self.unclaimed.lock().insert(upload.clone(), Instant::now());
        Ok(Upload { upload, bytes, sha256 })
    }

    /// Takes all of these for one job, or none. Only names that `receive` gave get past this.
    pub fn claim(&self, names: &[&str]) -> Result<()> {
        let mut unclaimed = self.unclaimed.lock();
        let mut seen = HashSet::new();
        if let Some(name) = names.iter().find(|name| !unclaimed.contains_key(**name) || !seen.insert(**name)) {
            return Err(Error::NotFound(format!(
                "there is no unused upload {name:?}; the server may have restarted, so send the files again"
            )));
        }
        unclaimed.retain(|name, _| !seen.contains(name.as_str()));
        Ok(())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub fn sync(&self, names: &[&str]) -> Result<()> {
        let mut paths = names.iter().map(|name| self.path(name)).chain([self.folder.clone()]);
        paths.try_for_each(|path| File::open(path)?.sync_all()).map_err(local_fault)
    }

    /// Whether the file is still what was sent.
    pub fn is_intact(&self, name: &str) -> bool {
        !self.inherited.contains(name)
            || sha256_of_file(&self.path(name)).is_ok_and(|found| found == sha256_in_name(name))
    }

    pub fn remove(&self, names: &[&str]) {
        for name in names {
            if let Err(error) = fs::remove_file(self.path(name)) {
                tracing::warn!("cannot remove the upload {name}: {error}");
            }
        }
    }

    pub fn remove_expired(&self) {
        let expired: Vec<_> = self.unclaimed.lock().extract_if(|_, since| since.elapsed() > UNCLAIMED_FOR).collect();
        self.remove(&expired.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>());
    }
}

pub(super) fn sha256_in_name(name: &str) -> &str {
    name.split_once('-').map_or(name, |(_, sha256)| sha256)
}

pub(super) fn sha256_of_file(path: &Path) -> Result<String> {
    let name = path.display().to_string();
    let file = File::open(path).map_err(|error| Error::Input(format!("cannot read {name}: {error}")))?;
    Ok(copy_hashing(BufReader::with_capacity(256 << 10, file), io::sink(), &name)?.1)
}

fn copy_hashing(mut input: impl BufRead, mut output: impl Write, name: &str) -> Result<(u64, String)> {
    let (mut hash, mut bytes) = (Sha256::new(), 0);
    loop {
        let piece = input.fill_buf().map_err(|error| Error::Input(format!("cannot read {name}: {error}")))?;
        let length = piece.len();
        if length == 0 {
            return Ok((bytes, hex::encode(hash.finalize())));
        }
        hash.update(piece);
        output.write_all(piece).map_err(local_fault)?;
        bytes += length as u64;
        input.consume(length);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_upload_is_claimed_once_and_only_claimed_ones_outlast_a_start() {
        let folder = tempfile::tempdir().unwrap();
        let uploads = Uploads::open(folder.path().into(), &HashSet::new()).unwrap();
        let [kept, stray] = [b"abc", b"def"].map(|text| uploads.receive(&text[..]).unwrap());
        assert!(kept.sha256.starts_with("ba7816bf") && kept.bytes == 3);

        assert!(uploads.claim(&["../elsewhere"]).is_err());
        assert!(uploads.claim(&[&kept.upload, &kept.upload]).is_err());
        uploads.claim(&[&kept.upload]).unwrap();
        assert!(uploads.claim(&[&kept.upload]).is_err());

        let uploads = Uploads::open(folder.path().into(), &HashSet::from([kept.upload.as_str()])).unwrap();
        assert!(uploads.is_intact(&kept.upload) && !uploads.path(&stray.upload).exists());
        fs::write(uploads.path(&kept.upload), "ab").unwrap();
        assert!(!uploads.is_intact(&kept.upload));
    }
}
