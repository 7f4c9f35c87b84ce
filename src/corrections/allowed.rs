//! The folders and S3 prefixes that the operator lets clients name.

use std::path::{Component, Path, PathBuf};

use walkdir::WalkDir;

use crate::store::S3Prefix;
use crate::{Error, Result};

/// A place from which the server reads.
#[derive(Clone, Debug)]
pub(super) enum Location {
    /// Absolute, with no links or `..` in it.
    Local(PathBuf),
    S3(S3Prefix),
}

impl Location {
    /// As the operator gives it: a folder must be there.
    pub fn of_operator(text: &str) -> Result<Self> {
        if text.contains("://") {
            return S3Prefix::parse(text).map(Self::S3);
        }
        let real = Path::new(text).canonicalize();
        real.map(Self::Local).map_err(|error| Error::Input(format!("cannot allow {text}: {error}; make it first")))
    }
}

#[derive(Debug)]
pub(super) struct Allowed(Vec<Location>);

impl Allowed {
    pub fn new(prefixes: Vec<Location>) -> Self {
        Self(prefixes)
    }

    pub fn prefixes(&self) -> &[Location] {
        &self.0
    }

    /// The place that a client names, if it is under an allowed prefix.
    pub fn resolve(&self, text: &str) -> Result<Location> {
        if !text.contains("://") {
            return self.resolve_local(Path::new(text)).map(Location::Local);
        }
        let wanted = S3Prefix::parse(text)?;
        let is_allowed = self.0.iter().any(|prefix| matches!(prefix, Location::S3(prefix) if prefix.holds(&wanted)));
        if is_allowed { Ok(Location::S3(wanted)) } else { Err(forbidden(text)) }
    }

    pub fn resolve_local(&self, path: &Path) -> Result<PathBuf> {
        match path.canonicalize() {
            Ok(real) if self.holds(&real) => Ok(real),
            Err(error) if self.would_hold(path) => {
                Err(Error::Input(format!("cannot read {}: {error}", path.display())))
            }
            // The same answer whether it is there or not, so that clients learn nothing of other folders.
            _ => Err(forbidden(path.display())),
        }
    }

    /// Refuses a folder with a link that leads out of what is allowed, before anything follows that link.
    pub fn check_links(&self, folder: &Path) -> Result<()> {
        for entry in WalkDir::new(folder).follow_links(true) {
            match entry {
                Ok(entry) if entry.path_is_symlink() => drop(self.resolve_local(entry.path())?),
                Ok(_) => {}
                Err(error) => {
                    self.resolve_local(error.path().unwrap_or(folder))?;
                    return Err(Error::Input(error.to_string()));
                }
            }
        }
        Ok(())
    }

    fn holds(&self, real: &Path) -> bool {
        self.0.iter().any(|prefix| matches!(prefix, Location::Local(prefix) if real.starts_with(prefix)))
    }

    /// Whether a path that is not there would be allowed if it were.
    fn would_hold(&self, path: &Path) -> bool {
        let nearest = path.ancestors().find(|ancestor| ancestor.symlink_metadata().is_ok());
        path.components().all(|part| part != Component::ParentDir)
            && nearest.and_then(|nearest| nearest.canonicalize().ok()).is_some_and(|real| self.holds(&real))
    }
}

fn forbidden(place: impl std::fmt::Display) -> Error {
    Error::Forbidden(format!(
        "{place} is not under a prefix that the server may read; upload the files by giving them without --from, \
         or start the server with --allow"
    ))
}

#[cfg(test)]
mod tests {
    use std::fs::create_dir_all;
    use std::os::unix::fs::symlink;

    use super::*;

    fn code(allowed: &Allowed, text: &str) -> &'static str {
        allowed.resolve(text).map_or_else(|error| error.code(), |_| "ok")
    }

    #[test]
    fn only_what_is_really_under_a_folder_is_allowed() {
        let root = tempfile::tempdir().unwrap();
        let at = |path: &str| root.path().join(path).display().to_string();
        for folder in ["a/day", "a/linked", "ab"] {
            create_dir_all(at(folder)).unwrap();
        }
        symlink(at("ab"), at("a/linked/out")).unwrap();
        symlink(at("nowhere"), at("a/broken")).unwrap();
        let allowed = Allowed::new(vec![Location::of_operator(&at("a")).unwrap()]);

        for path in ["a", "a/day", "a/day/../day"] {
            assert_eq!(code(&allowed, &at(path)), "ok", "{path}");
        }
        for path in ["", "ab", "a/../ab", "a/../absent", "absent", "a/linked/out", "a/linked/out/absent", "a/broken"] {
            assert_eq!(code(&allowed, &at(path)), "forbidden", "{path}");
        }
        assert_eq!(code(&allowed, &at("a/absent")), "bad_input");
        assert!(allowed.check_links(Path::new(&at("a/day"))).is_ok());
        assert_eq!(allowed.check_links(Path::new(&at("a/linked"))).unwrap_err().code(), "forbidden");
    }

    #[test]
    fn s3_prefixes_end_at_a_slash() {
        let allowed = Allowed::new(vec![Location::of_operator("s3://logs/a/").unwrap()]);
        for text in ["s3://logs/a", "s3://logs/a/day=2026-03-08/"] {
            assert_eq!(code(&allowed, text), "ok", "{text}");
        }
        for text in ["s3://logs", "s3://logs/ab", "s3://logs2/a", "/"] {
            assert_eq!(code(&allowed, text), "forbidden", "{text}");
        }
        for text in ["s3://logs/a/../b", "file:///a", "s3://"] {
            assert_eq!(code(&allowed, text), "bad_input", "{text}");
        }
    }
}
