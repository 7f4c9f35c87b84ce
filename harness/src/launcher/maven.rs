//! Java libraries from Maven Central.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::output_of;
use crate::Result;

/// The folder `name` in `cache`, with the libraries that `pom` needs. It appears whole or not at all.
pub fn fetch_jars(cache: &Path, name: &str, pom: &str) -> Result<PathBuf> {
    fs::create_dir_all(cache)?;
    let (jars, lock) = (std::path::absolute(cache.join(name))?, File::create(cache.join("maven.lock"))?);
    lock.lock()?;
    if !jars.exists() {
        let work = tempfile::tempdir_in(cache)?;
        fs::write(work.path().join("pom.xml"), pom)?;
        let goal = ["--batch-mode", "--quiet", "dependency:copy-dependencies", "-DoutputDirectory=jars"];
        output_of(Command::new("mvn").args(goal).current_dir(work.path()))?;
        fs::rename(work.path().join("jars"), &jars)?;
    }
    Ok(jars)
}
