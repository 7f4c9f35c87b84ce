//! Reading files from S3. Credentials, region and endpoint come from the environment.

use std::collections::HashSet;
use std::fmt;
use std::fs::{File, create_dir_all};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::path::Path as Key;
use object_store::{ObjectStore, ObjectStoreExt};

use super::local_fault;
use super::manifest::{LARGEST_MANIFEST, MANIFEST, is_hidden};
use crate::engine::Engine;
use crate::{Error, Result};

/// A bucket that does not answer must not hold up other prefixes, or a shutdown.
const LONGEST_WAIT: Duration = Duration::from_secs(20);

#[derive(Clone, Debug)]
pub struct S3Prefix {
    bucket: String,
    key: Key,
}

impl S3Prefix {
    pub fn parse(text: &str) -> Result<Self> {
        let wrong = |why: &str| Error::Input(format!("{text} is not a folder or an s3://BUCKET/PREFIX: {why}"));
        let rest = text.strip_prefix("s3://").ok_or_else(|| wrong("no other scheme is read"))?;
        let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
        if bucket.is_empty() {
            return Err(wrong("it names no bucket"));
        }
        // A key has no `..` parts, so it can be compared, and copied to a folder, as it stands.
        Ok(Self { bucket: bucket.into(), key: Key::parse(key).map_err(|error| wrong(&error.to_string()))? })
    }

    pub fn holds(&self, other: &Self) -> bool {
        self.bucket == other.bucket && other.key.prefix_matches(&self.key)
    }

    /// What stands before a key in its URL.
    pub fn bucket_url(&self) -> String {
        format!("s3://{}", self.bucket)
    }

    pub fn connect(&self) -> Result<Connected> {
        let store = AmazonS3Builder::from_env().with_bucket_name(&self.bucket).build();
        let store =
            store.map_err(|error| Error::Input(format!("cannot use {self}: {error}; check the AWS_* settings")))?;
        Ok(Connected { prefix: self.clone(), store })
    }
}

impl fmt::Display for S3Prefix {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.bucket_url(), self.key)
    }
}

/// Waits for an answer, but not for long.
pub fn ask_s3<T>(engine: &Engine, asking: impl Future<Output = Result<T>>) -> Result<T> {
    let answer = engine.runtime().block_on(async { tokio::time::timeout(LONGEST_WAIT, asking).await });
    answer.map_err(|_| Error::Unavailable(format!("S3 gave no answer in {LONGEST_WAIT:?}")))?
}

pub struct Object {
    pub key: String,
    /// The key without the prefix.
    pub relative: String,
    pub size: u64,
    /// Changes when the object does.
    pub mark: String,
}

pub struct Connected {
    prefix: S3Prefix,
    store: AmazonS3,
}

impl Connected {
    /// Copies the objects at or under the prefix to their keys under `folder`, and gives the prefix's place there.
    pub async fn download(&self, folder: &Path) -> Result<PathBuf> {
        let listing = self.store.list(Some(&self.prefix.key)).map_ok(|object| (object.location, object.size));
        let mut objects: Vec<(Key, u64)> = listing.try_collect().await.map_err(|error| self.fault(error))?;
        objects.sort();
        // Consoles mark folders with empty objects, which cannot be files beside those folders.
        let parents: HashSet<Key> =
            objects.iter().flat_map(|(key, _)| std::iter::successors(key.parent(), Key::parent)).collect();
        objects.retain(|(key, size)| !parents.contains(key) && (*size > 0 || key.extension().is_some()));
        let mut keys: Vec<Key> = objects.into_iter().map(|(key, _)| key).collect();
        if keys.is_empty() {
            keys.push(self.prefix.key.clone());
        }
        let is_hidden_part =
            |key: &Key| key.prefix_match(&self.prefix.key).into_iter().flatten().any(|part| is_hidden(part.as_ref()));
        for key in keys.into_iter().filter(|key| !is_hidden_part(key)) {
            let path = folder.join(key.as_ref());
            let mut pieces = self.store.get(&key).await.map_err(|error| self.fault(error))?.into_stream();
            create_dir_all(path.parent().unwrap_or(folder)).map_err(local_fault)?;
            let mut file = File::create(&path).map_err(local_fault)?;
            while let Some(piece) = pieces.try_next().await.map_err(|error| self.fault(error))? {
                file.write_all(&piece).map_err(local_fault)?;
            }
        }
        Ok(folder.join(self.prefix.key.as_ref()))
    }

    /// For each manifest in a folder directly under the prefix: that folder's name, and a mark that changes with it.
    pub async fn manifests(&self) -> Result<Vec<(String, String)>> {
        let manifest = |object: Object| {
            let (folder, name) = object.relative.split_once('/')?;
            (name == MANIFEST && object.size <= LARGEST_MANIFEST).then(|| (folder.to_owned(), object.mark))
        };
        Ok(self.objects().await?.into_iter().filter_map(manifest).collect())
    }

    /// Every object under the prefix.
    pub async fn objects(&self) -> Result<Vec<Object>> {
        let listing = self.store.list(Some(&self.prefix.key)).map_ok(|object| Object {
            relative: Key::from_iter(object.location.prefix_match(&self.prefix.key).into_iter().flatten()).into(),
            key: object.location.to_string(),
            size: object.size,
            mark: format!("{:?} {}", object.e_tag, object.last_modified),
        });
        listing.try_collect().await.map_err(|error| self.fault(error))
    }

    pub async fn read(&self, key: &str) -> Result<impl Stream<Item = std::io::Result<Bytes>> + Unpin + use<>> {
        let key = Key::parse(key).map_err(|error| self.fault(error.into()))?;
        let object = self.store.get(&key).await.map_err(|error| self.fault(error))?;
        Ok(object.into_stream().map_err(std::io::Error::other))
    }

    pub async fn read_manifest(&self, folder: &str) -> Result<Bytes> {
        let key = self.prefix.key.clone().join(folder).join(MANIFEST);
        let object = self.store.get(&key).await.map_err(|error| self.fault(error))?;
        object.bytes().await.map_err(|error| self.fault(error))
    }

    pub fn prefix(&self) -> &S3Prefix {
        &self.prefix
    }

    fn fault(&self, error: object_store::Error) -> Error {
        use object_store::Error::{Generic, NotFound};
        let prefix = &self.prefix;
        match error {
            Generic { .. } => Error::Unavailable(format!("cannot read {prefix}: {error}")),
            NotFound { .. } => Error::Input(format!("there is nothing at {prefix}")),
            _ => Error::Input(format!("cannot read {prefix}: {error}")),
        }
    }
}
