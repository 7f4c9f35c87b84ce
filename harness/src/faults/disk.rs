//! A folder that misbehaves, and that a power cut takes back to what was synced.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rand::Rng;
use rand::rngs::StdRng;

use super::drive::{Drive, Synced};
use crate::Result;

const SHIM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/shim.so"));

/// It holds for the programs that run in [`Self::environment`].
pub struct Disk(pub Drive);

impl Disk {
    pub fn new(folder: &Path) -> Result<Self> {
        fs::create_dir_all(folder.join("files"))?;
        fs::write(folder.join("shim.so"), SHIM)?;
        let drive = Drive(folder.canonicalize()?);
        drive.settle()?;
        Ok(Self(drive))
    }

    pub fn files(&self) -> PathBuf {
        self.0.files()
    }

    pub fn environment(&self) -> [(&'static str, String); 2] {
        let folder = self.0.0.display();
        [("LD_PRELOAD", format!("{folder}/shim.so")), (Drive::VARIABLE, folder.to_string())]
    }

    /// Takes back each change that was not synced, with the chance `loss`: a new name, a deletion, a file's end.
    /// The disk's programs must have been killed.
    pub fn cut_power(&self, rng: &mut StdRng, loss: f64) -> Result<()> {
        self.take_back(&self.files(), &self.0.synced()?, rng, loss)?;
        Ok(self.0.settle()?)
    }

    fn take_back(&self, folder: &Path, synced: &Synced, rng: &mut StdRng, loss: f64) -> io::Result<()> {
        let paths = || fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>();
        let names = synced.folders.get(folder).cloned().unwrap_or_default();
        for path in paths()? {
            let (about, name) = (path.metadata()?, path.file_name().unwrap_or_default().to_string_lossy());
            if names.get(&*name) != Some(&about.is_file().then_some(about.ino())) && rng.random_bool(loss) {
                if about.is_dir() { fs::remove_dir_all(&path)? } else { fs::remove_file(&path)? }
            }
        }
        for (name, inode) in names {
            let path = folder.join(name);
            if !path.exists() && rng.random_bool(loss) {
                inode.map_or_else(|| fs::create_dir(&path), |inode| fs::hard_link(self.0.kept(inode), &path))?;
            }
        }
        for path in paths()? {
            let about = path.metadata()?;
            let safe = synced.lengths.get(&about.ino()).copied().unwrap_or(0);
            if about.is_dir() {
                self.take_back(&path, synced, rng, loss)?;
            } else if safe < about.len() && rng.random_bool(loss) {
                let file = File::options().write(true).open(&path)?;
                file.set_len(rng.random_range(safe..about.len()))?;
                // Some file systems keep the length, and have zeros there.
                if rng.random_bool(0.3) {
                    file.set_len(about.len())?;
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use rand::SeedableRng;

    use super::super::Weather;
    use super::*;

    #[test]
    fn a_power_cut_leaves_what_was_synced_and_no_more() {
        let folder = tempfile::tempdir().unwrap();
        let disk = Disk::new(folder.path()).unwrap();
        let run = |script| {
            let mut shell = Command::new("sh");
            shell.args(["-ec", script]).envs(disk.environment()).current_dir(disk.files());
            shell.output().unwrap().status.success()
        };
        assert!(run("for name in whole torn deleted; do echo text > $name; done; sync whole deleted .
                     rm deleted; echo text > unnamed; sync unnamed"));
        disk.cut_power(&mut StdRng::seed_from_u64(1), 1.0).unwrap();
        let read = |name| fs::read_to_string(disk.files().join(name)).ok().map(|text| text == "text\n");
        assert_eq!(["whole", "torn", "deleted", "unnamed"].map(read), [Some(true), Some(false), Some(true), None]);

        disk.0.set_weather(Weather::Full).unwrap();
        assert!(!run("dd if=whole of=copy"));
    }
}
