//! `_manifest.json`: the files that a folder must hold, with their rows and SHA-256.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::Read;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use crate::decode::is_data;
use crate::{Error, Result};

pub(super) const MANIFEST: &str = "_manifest.json";
pub(super) const LARGEST_MANIFEST: u64 = 16 << 20;

/// A `_manifest.json`. A correction whose files differ from it is refused.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    /// Where it was found. It governs every data file under this folder.
    #[serde(default)]
    pub folder: PathBuf,
    /// Every data file that must be there.
    pub files: Vec<Listed>,
}

/// One file of a [`Manifest`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Listed {
    /// Relative to the manifest.
    pub path: String,
    /// Its records, before `unnest` and `where`.
    pub rows: u64,
    /// Of its bytes, in hexadecimal.
    pub sha256: String,
}

impl Manifest {
    /// The manifests at any depth under a folder; none for a file.
    pub fn find(folder: &Path) -> Result<Vec<Self>> {
        let walk = WalkDir::new(folder).follow_links(true).min_depth(1).sort_by_file_name();
        let mut found = Vec::new();
        for entry in walk.into_iter().filter_entry(|entry| !is_hidden(&entry.file_name().to_string_lossy())) {
            let entry = entry.map_err(|error| Error::Input(error.to_string()))?;
            if entry.file_name() == MANIFEST && entry.file_type().is_file() {
                found.push(Self::parse(entry.path(), &read_manifest(entry.path())?)?);
            }
        }
        Ok(found)
    }

    fn parse(path: &Path, text: &[u8]) -> Result<Self> {
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        let manifest: Self = serde_json::from_slice(text).map_err(|error| {
            let form = r#"{"files": [{"path", "rows", "sha256"}]}"#;
            Error::Refused(format!("{} is not of the form {form}: {error}", path.display()))
        })?;
        Ok(Self { folder: path.parent().unwrap_or(path).to_owned(), ..manifest })
    }

    fn name(&self) -> String {
        self.folder.join(MANIFEST).display().to_string()
    }

    /// Refuses unless every listed file is among `paths`.
    pub(super) fn check_present(&self, paths: &[&str]) -> Result<()> {
        let present: HashSet<PathBuf> = paths.iter().map(plain).collect();
        let missing = self.files.iter().filter(|listed| !present.contains(&plain(self.folder.join(&listed.path))));
        match missing.map(|listed| listed.path.as_str()).collect::<Vec<_>>().as_slice() {
            [] => Ok(()),
            missing => Err(Error::Refused(format!(
                "{} lists {}, missing from its folder; wait for the whole delivery, or mend the manifest",
                self.name(),
                some_of(missing)
            ))),
        }
    }
}

/// Whether a name is neither data nor a manifest.
pub(super) fn is_hidden(name: &str) -> bool {
    name != MANIFEST && !is_data(name)
}

pub(super) fn read_manifest(path: &Path) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LARGEST_MANIFEST).read_to_end(&mut text))
        .map_err(|error| Error::Input(format!("cannot read {}: {error}", path.display())))?;
    Ok(text)
}

/// For each of `paths`, what the manifests say of it. Refuses a file that is missing or not listed.
pub(super) fn listings(manifests: &[Manifest], paths: &[&str]) -> Result<Vec<Option<Listed>>> {
    let mut listed = HashMap::new();
    for manifest in manifests {
        manifest.check_present(paths)?;
        for file in &manifest.files {
            let earlier = listed.insert(plain(manifest.folder.join(&file.path)), file);
            if earlier.is_some_and(|other| other.rows != file.rows || !other.sha256.eq_ignore_ascii_case(&file.sha256))
            {
                let (name, path) = (manifest.name(), &file.path);
                return Err(Error::Refused(format!("{name} lists {path}, which is also listed with other figures")));
            }
        }
    }
    for manifest in manifests {
        let folder = plain(&manifest.folder);
        let is_unlisted = |path: &&str| is_under(&plain(path), &folder) && !listed.contains_key(&plain(path));
        let unlisted: Vec<&str> = paths.iter().copied().filter(is_unlisted).collect();
        if !unlisted.is_empty() {
            return Err(Error::Refused(format!(
                "{} not listed in {}; remove what does not belong, or mend the manifest",
                some_of(&unlisted) + if unlisted.len() == 1 { " is" } else { " are" },
                manifest.name()
            )));
        }
    }
    Ok(paths.iter().map(|path| listed.get(&plain(path)).map(|file| (*file).clone())).collect())
}

impl Listed {
    pub(super) fn check_sha256(&self, name: &str, found: &str) -> Result<()> {
        if self.sha256.eq_ignore_ascii_case(found) {
            return Ok(());
        }
        Err(Error::Refused(format!(
            "{name} has the SHA-256 {found}, but the manifest says {}; get a fresh copy of both",
            self.sha256
        )))
    }

    pub(super) fn check_rows(&self, name: &str, found: u64) -> Result<()> {
        if self.rows == found {
            return Ok(());
        }
        Err(Error::Refused(format!(
            "{name} has {found} rows, but the manifest says {}; get a fresh copy of both",
            self.rows
        )))
    }
}

/// The path without `.` parts, so that two spellings of it are equal.
fn plain(path: impl AsRef<Path>) -> PathBuf {
    path.as_ref().components().filter(|part| *part != Component::CurDir).collect()
}

fn is_under(path: &Path, folder: &Path) -> bool {
    path.strip_prefix(folder).is_ok_and(|rest| rest.components().all(|part| matches!(part, Component::Normal(_))))
}

fn some_of(names: &[&str]) -> String {
    const SHOWN: usize = 5;
    match names.split_at_checked(SHOWN) {
        Some((first, others)) if !others.is_empty() => format!("{} and {} more", first.join(", "), others.len()),
        _ => names.join(", "),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn manifest(folder: &str, paths: &[&str]) -> Manifest {
        let files = paths.iter().map(|path| Listed { path: (*path).into(), rows: 3, sha256: "AB".into() });
        Manifest { folder: folder.into(), files: files.collect() }
    }

    fn refusal(manifests: &[Manifest], paths: &[&str]) -> String {
        listings(manifests, paths).unwrap_err().to_string()
    }

    #[test]
    fn spellings_of_one_path_match() {
        let found = listings(&[manifest("./day/", &["./a/x.csv"])], &["day/a/x.csv", "day2/y.csv"]).unwrap();
        assert!(found[0].is_some() && found[1].is_none());
    }

    #[test]
    fn missing_and_unlisted_files_are_named() {
        assert!(refusal(&[manifest("d", &["x", "y"])], &["d/x"]).contains("lists y, missing"));
        assert!(refusal(&[manifest("d", &["x"])], &["d/x", "d/e/z"]).contains("d/e/z is not listed"));
    }

    #[test]
    fn the_working_folder_governs_only_what_is_under_it() {
        assert!(listings(&[manifest(".", &["x"])], &["./x", "/elsewhere/y", "../z"]).is_ok());
        assert!(refusal(&[manifest(".", &["x"])], &["./x", "./y"]).contains("not listed"));
    }

    #[test]
    fn listings_that_disagree_are_refused() {
        let mut inner = manifest("d/e", &["x"]);
        assert!(listings(&[manifest("d", &["e/x"]), inner.clone()], &["d/e/x"]).is_ok());
        inner.files[0].rows += 1;
        assert!(refusal(&[manifest("d", &["e/x"]), inner], &["d/e/x"]).contains("other figures"));
    }

    #[test]
    fn figures_are_compared() {
        let listed = &manifest("d", &["x"]).files[0];
        assert!(listed.check_sha256("x", "ab").is_ok() && listed.check_sha256("x", "ac").is_err());
        assert!(listed.check_rows("x", 3).is_ok() && listed.check_rows("x", 4).is_err());
    }

    #[test]
    fn a_manifest_cannot_choose_its_folder() {
        let text = "\u{feff}{\"folder\": \"/\", \"files\": []}";
        assert_eq!(Manifest::parse(Path::new("d/_manifest.json"), text.as_bytes()).unwrap().folder, Path::new("d"));
        assert!(Manifest::parse(Path::new("d/_manifest.json"), br#"{"files": [{"path": "x"}]}"#).is_err());
    }
}
