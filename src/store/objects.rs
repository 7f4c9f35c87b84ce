//! The object store, for blocking callers, with errors that name the object.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use futures::TryStreamExt;
use object_store::aws::AmazonS3Builder;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, ObjectStoreExt, PutMode, PutPayload};
use tokio::runtime::Handle;

use crate::{Error, Result, parallel};

#[derive(Clone)]
pub struct Objects {
    store: Arc<dyn ObjectStore>,
    runtime: Handle,
    folder: PathBuf,
}

impl Objects {
    /// Opens a folder, making it if need be. Whatever is put there is synced before the call returns.
    pub fn in_folder(folder: &std::path::Path, runtime: Handle) -> Result<Self> {
        let cannot = |error: &dyn std::fmt::Display| Error::Input(format!("cannot use {}: {error}", folder.display()));
        std::fs::create_dir_all(folder).map_err(|error| cannot(&error))?;
        let store = LocalFileSystem::new_with_prefix(folder).map_err(|error| cannot(&error))?.with_fsync(true);
        Ok(Self { store: Arc::new(store), runtime, folder: folder.to_owned() })
    }

    /// Opens an `s3://BUCKET/PREFIX`. Credentials, region and endpoint come from the environment.
    pub fn in_bucket(url: &str, runtime: Handle) -> Result<Self> {
        let cannot = |error: &dyn std::fmt::Display| Error::Input(format!("cannot use {url}: {error}"));
        let place = url.trim_start_matches("s3://");
        let (bucket, prefix) = place.split_once('/').unwrap_or((place, ""));
        let store = AmazonS3Builder::from_env().with_bucket_name(bucket).build().map_err(|error| cannot(&error))?;
        let store = PrefixStore::new(store, Path::parse(prefix).map_err(|error| cannot(&error))?);
        Ok(Self { store: Arc::new(store), runtime, folder: url.into() })
    }

    /// An object as the operator would look for it.
    pub fn locate(&self, name: &str) -> String {
        self.folder.join(name).display().to_string()
    }

    pub fn damaged(&self, name: &str, how: impl std::fmt::Display) -> Error {
        Error::Damaged(format!("{} {how}; restore it from a backup", self.locate(name)))
    }

    fn call<T, F>(&self, name: &str, call: impl FnOnce(Arc<dyn ObjectStore>, Path) -> F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = object_store::Result<T>> + Send + 'static,
    {
        let future = call(Arc::clone(&self.store), Path::from(name));
        parallel::join(self.runtime.spawn(async { Ok(future.await) }))?.map_err(|error| match error {
            object_store::Error::NotFound { .. } => self.damaged(name, "is missing"),
            error => Error::Unavailable(format!("the store failed on {}: {error}", self.locate(name))),
        })
    }

    /// Writes an object unless it exists, and says whether it did.
    pub fn create(&self, name: &str, payload: PutPayload) -> Result<bool> {
        self.call(name, |store, path| async move {
            match store.put_opts(&path, payload, PutMode::Create.into()).await {
                Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
                result => result.map(|_| true),
            }
        })
    }

    pub fn get(&self, name: &str) -> Result<Bytes> {
        self.call(name, |store, path| async move { store.get(&path).await?.bytes().await })
    }

    pub fn get_ranges(&self, name: &str, ranges: Vec<Range<u64>>) -> Result<Vec<Bytes>> {
        self.call(name, |store, path| async move { store.get_ranges(&path, &ranges).await })
    }

    /// The size of an object, if it exists.
    pub fn size(&self, name: &str) -> Result<Option<u64>> {
        self.call(name, |store, path| async move {
            match store.head(&path).await {
                Err(object_store::Error::NotFound { .. }) => Ok(None),
                result => result.map(|meta| Some(meta.size)),
            }
        })
    }

    /// The names under a folder, ascending.
    pub fn list(&self, folder: &str) -> Result<Vec<String>> {
        let mut names: Vec<String> = self.call(folder, |store, path| async move {
            store.list(Some(&path)).map_ok(|meta| meta.location.to_string()).try_collect().await
        })?;
        names.sort_unstable();
        Ok(names)
    }

    /// Deletes objects; one that is gone already is no error.
    pub fn delete(&self, names: Vec<String>) -> Result<()> {
        self.call("", |store, _| async move {
            for name in names {
                match store.delete(&Path::from(name)).await {
                    Ok(()) | Err(object_store::Error::NotFound { .. }) => {}
                    Err(error) => return Err(error),
                }
            }
            Ok(())
        })
    }

    /// Deletes what puts left behind in a folder when their process died. Listings do not show those.
    pub fn delete_unfinished(&self, folder: &str) {
        let is_unfinished = |name: &str| name.rsplit_once('#').is_some_and(|(_, number)| number.parse::<u32>().is_ok());
        for entry in walkdir::WalkDir::new(self.folder.join(folder)).into_iter().flatten() {
            if entry.file_name().to_str().is_some_and(is_unfinished) {
                _ = std::fs::remove_file(entry.path());
            }
        }
    }
}
