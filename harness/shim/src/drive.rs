//! The folder through which the shim and the harness speak. Both compile this file.
//!
//! | in it | holds |
//! | --- | --- |
//! | `files/` | what the program reads and writes |
//! | `syncs` | a line for each sync: a file's length, or the names in a folder |
//! | `kept/INODE` | a link to each file that `syncs` names, so that it can come back and its number is not used again |
//! | `weather`, `deaf` | how the drive behaves |

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// How a store behaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weather {
    Fair,
    Slow,
    /// Some calls fail.
    Failing,
    /// All do.
    Down,
    /// Some changes are reported to have failed, and do happen.
    Doubtful,
    Full,
}

impl Weather {
    pub const BAD: [Self; 5] = [Self::Slow, Self::Failing, Self::Down, Self::Doubtful, Self::Full];
}

pub struct Drive(pub PathBuf);

/// A folder's names, each with its inode if it is a file.
pub type Names = BTreeMap<String, Option<u64>>;

/// What a power cut cannot take.
#[derive(Default)]
pub struct Synced {
    /// By inode. Files are taken to grow only at their ends.
    pub lengths: HashMap<u64, u64>,
    pub folders: HashMap<PathBuf, Names>,
}

impl Drive {
    /// Gives the shim the folder.
    pub const VARIABLE: &str = "TRUEUP_SHIM_DRIVE";

    pub fn files(&self) -> PathBuf {
        self.0.join("files")
    }

    pub fn kept(&self, inode: u64) -> PathBuf {
        self.0.join(format!("kept/{inode}"))
    }

    pub fn weather(&self) -> Weather {
        let name = fs::read_to_string(self.0.join("weather")).unwrap_or_default();
        Weather::BAD.into_iter().find(|weather| format!("{weather:?}") == name).unwrap_or(Weather::Fair)
    }

    pub fn set_weather(&self, weather: Weather) -> io::Result<()> {
        fs::write(self.0.join("weather"), format!("{weather:?}"))
    }

    /// Whether it says yes to a sync and does nothing.
    pub fn is_deaf(&self) -> bool {
        self.0.join("deaf").exists()
    }

    pub fn deafen(&self) -> io::Result<()> {
        fs::write(self.0.join("deaf"), "")
    }

    pub fn note_sync(&self, path: &Path) -> io::Result<()> {
        let began = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let mut fields = Vec::new();
        if path.is_dir() {
            fields.extend(["folder".to_owned(), began.to_string(), path.display().to_string()]);
            for entry in fs::read_dir(path)? {
                let entry = entry?;
                let name = entry.file_name().display().to_string();
                if entry.path().is_dir() {
                    fields.extend([name, String::new()]);
                } else if let Some(file) = self.keep(&entry.path())? {
                    fields.extend([name, file.ino().to_string()]);
                }
            }
        } else if let Some(file) = self.keep(path)? {
            fields.extend(["file".to_owned(), file.ino().to_string(), file.len().to_string()]);
        }
        // A kill can cut a write short, so a line counts only with its full stop.
        let line = format!("\n{}\t.", fields.join("\t"));
        File::options().append(true).open(self.0.join("syncs"))?.write_all(line.as_bytes())
    }

    /// Links a file into `kept`, unless it has been deleted meanwhile.
    fn keep(&self, path: &Path) -> io::Result<Option<fs::Metadata>> {
        let keep = || {
            // While it is open, no other file can get its number.
            let file = File::open(path)?;
            let about = file.metadata()?;
            if !self.kept(about.ino()).exists() {
                let link = self.0.join(format!("kept/new-{}-{:?}", std::process::id(), std::thread::current().id()));
                _ = fs::remove_file(&link);
                fs::hard_link(path, &link)?;
                let linked = link.metadata()?;
                return fs::rename(&link, self.kept(linked.ino())).map(|()| linked);
            }
            Ok(about)
        };
        keep().map(Some).or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(None) } else { Err(error) })
    }

    pub fn synced(&self) -> io::Result<Synced> {
        let (text, mut synced, mut latest) =
            (fs::read_to_string(self.0.join("syncs"))?, Synced::default(), HashMap::new());
        for line in text.lines().filter_map(|line| line.strip_suffix("\t.")) {
            let number = |text: &str| text.parse::<u64>().map_err(io::Error::other);
            match line.split('\t').collect::<Vec<_>>()[..] {
                ["file", inode, length] => {
                    let known = synced.lengths.entry(number(inode)?).or_default();
                    *known = number(length)?.max(*known);
                }
                // Of two syncs at once, the one that began later has seen all that the other was for.
                ["folder", began, path, ref names @ ..] if latest.get(path) <= Some(&number(began)?) => {
                    latest.insert(path, number(began)?);
                    let names = names.chunks_exact(2).map(|pair| (pair[0].to_owned(), pair[1].parse().ok()));
                    synced.folders.insert(path.into(), names.collect());
                }
                _ => {}
            }
        }
        Ok(synced)
    }

    /// Counts all that is in `files` as synced, and forgets the rest.
    pub fn settle(&self) -> io::Result<()> {
        _ = fs::remove_dir_all(self.0.join("kept"));
        fs::create_dir(self.0.join("kept"))?;
        fs::write(self.0.join("syncs"), "")?;
        let mut paths = vec![self.files()];
        while let Some(path) = paths.pop() {
            self.note_sync(&path)?;
            paths.extend(fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path()));
        }
        Ok(())
    }
}
