//! The object store, for blocking callers, with errors that name the object.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use chrono::{DateTime, Utc};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, ObjectStoreExt, PutMode, PutPayload};
use tokio::runtime::Handle;

use super::S3Prefix;
use super::folders::{self, DurableFolders};
use crate::{Error, Result, parallel};

/// Requests to S3 that are under way at once, where there are many to make.
const AT_ONCE: usize = 16;

#[derive(Clone)]
pub struct Objects {
    store: Arc<dyn ObjectStore>,
    runtime: Handle,
    folder: PathBuf,
    is_folder: bool,
    durable: Arc<DurableFolders>,
}

impl Objects {
    /// Opens a folder or an `s3://` URL.
    pub fn open(place: &str, runtime: Handle) -> Result<Self> {
        if !place.contains("://") {
            return Self::in_folder(place.as_ref(), runtime);
        }
        let prefix = S3Prefix::parse(place)?;
        let store = Arc::new(PrefixStore::new(prefix.client()?, prefix.key));
        Ok(Self { store, runtime, folder: place.into(), is_folder: false, durable: Arc::default() })
    }

    /// Opens a folder, making it if need be. Whatever is put there is synced before the call returns.
    pub fn in_folder(folder: &std::path::Path, runtime: Handle) -> Result<Self> {
        let cannot = |error: &dyn std::fmt::Display| Error::Input(format!("cannot use {}: {error}", folder.display()));
        std::fs::create_dir_all(folder).map_err(|error| cannot(&error))?;
        let store = LocalFileSystem::new_with_prefix(folder).map_err(|error| cannot(&error))?.with_fsync(true);
        Ok(Self {
            store: Arc::new(store),
            runtime,
            folder: folder.to_owned(),
            is_folder: true,
            durable: Arc::default(),
        })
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
            object_store::Error::PermissionDenied { .. } | object_store::Error::Unauthenticated { .. } => {
                Error::Unavailable(format!(
                    "the store refused {}: {error}; check the AWS_* settings",
                    self.locate(name)
                ))
            }
            error => Error::Unavailable(format!("the store failed on {}: {error}", self.locate(name))),
        })
    }

    /// Does something to the folder that holds an object, if the store has folders.
    fn in_parent(&self, name: &str, sync: impl FnOnce(&std::path::Path) -> std::io::Result<()>) -> Result<()> {
        let path = self.folder.join(Path::from(name).as_ref());
        let Some(folder) = path.parent().filter(|_| self.is_folder) else { return Ok(()) };
        sync(folder).map_err(|error| Error::Unavailable(format!("the store failed on {}: {error}", folder.display())))
    }

    /// Writes an object unless it exists, and says whether it did.
    pub fn create(&self, name: &str, payload: PutPayload) -> Result<bool> {
        self.in_parent(name, |folder| self.durable.ensure(folder))?;
        let created = self.call(name, |store, path| async move {
            match store.put_opts(&path, payload, PutMode::Create.into()).await {
                Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
                result => result.map(|_| true),
            }
        })?;
        // It may be from an attempt of ours that failed between its link and the sync of that.
        if !created {
            self.in_parent(name, folders::sync)?;
        }
        Ok(created)
    }

    /// Writes an object, in place of any of that name.
    pub fn replace(&self, name: &str, payload: PutPayload) -> Result<()> {
        self.in_parent(name, |folder| self.durable.ensure(folder))?;
        self.call(name, |store, path| async move { store.put(&path, payload).await.map(drop) })
    }

    /// The same for a file of any size.
    pub fn upload(&self, name: &str, file: std::fs::File) -> Result<()> {
        self.call(name, |store, path| async move {
            let mut writer = object_store::buffered::BufWriter::new(store, path).with_max_concurrency(2);
            let written = match tokio::io::copy(&mut tokio::fs::File::from_std(file), &mut writer).await {
                Ok(_) => tokio::io::AsyncWriteExt::shutdown(&mut writer).await,
                Err(error) => writer.abort().await.map_err(Into::into).and(Err(error)),
            };
            written.map_err(|error| object_store::Error::Generic { store: "upload", source: error.into() })
        })
    }

    /// Refuses a bucket that lets a second create-only put through, since nothing would then fence a second writer.
    pub fn check_create_only(&self) -> Result<()> {
        if self.is_folder {
            return Ok(());
        }
        let name = format!("probes/{:032x}", rand::random::<u128>());
        let put = || self.create(&name, PutPayload::from_static(b"probe"));
        let is_created_twice = put().and_then(|_| put()).map_err(|error| match error {
            Error::Damaged(_) => Error::Input(format!("there is no bucket at {}; make it first", self.locate(""))),
            error => error,
        })?;
        self.delete(vec![name])?;
        let refusal = "ignores create-only puts (If-None-Match), so two writers could overwrite each other's commits";
        if is_created_twice {
            Err(Error::Input(format!("{} {refusal}; use a store that honours them", self.locate(""))))
        } else {
            Ok(())
        }
    }

    /// An object, if it exists.
    pub fn find(&self, name: &str) -> Result<Option<Bytes>> {
        self.call(name, find)
    }

    /// The same for many.
    pub fn find_all(&self, names: Vec<String>) -> Result<Vec<Option<Bytes>>> {
        self.call("", |store, _| {
            stream::iter(names).map(move |name| find(Arc::clone(&store), name.into())).buffered(AT_ONCE).try_collect()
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

    /// The names under a folder, ascending, each with the time of its last change.
    pub fn list_dated(&self, folder: &str) -> Result<Vec<(String, DateTime<Utc>)>> {
        let mut names: Vec<_> = self.call(folder, |store, path| async move {
            store.list(Some(&path)).map_ok(|meta| (meta.location.to_string(), meta.last_modified)).try_collect().await
        })?;
        names.sort_unstable();
        Ok(names)
    }

    pub fn list(&self, folder: &str) -> Result<Vec<String>> {
        Ok(self.list_dated(folder)?.into_iter().map(|(name, _)| name).collect())
    }

    /// The numbers of the objects `folder/N`, ascending.
    pub fn list_numbers(&self, folder: &str) -> Result<Vec<u64>> {
        let number = |name: &String| name.strip_prefix(folder)?.strip_prefix('/')?.parse::<u64>().ok();
        Ok(self.list(folder)?.iter().filter_map(number).collect())
    }

    /// Deletes objects, in any order; one that is gone already is no error.
    pub fn delete(&self, names: Vec<String>) -> Result<()> {
        self.call("", |store, _| async move {
            let mut deleted = store.delete_stream(stream::iter(names).map(|name| Ok(name.into())).boxed());
            while let Some(outcome) = deleted.next().await {
                match outcome {
                    Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                    Err(error) => return Err(error),
                }
            }
            Ok(())
        })
    }

    /// Deletes what puts left behind in a folder when their process died. Listings do not show those.
    pub fn delete_unfinished(&self, folder: &str) {
        self.delete_unfinished_if(folder, |_| true);
    }

    /// The same where others keep files too: only for the objects whose names pass `is_ours`.
    pub fn delete_unfinished_if(&self, folder: &str, is_ours: impl Fn(&str) -> bool) {
        let is_unfinished = |name: &str| {
            name.rsplit_once('#').is_some_and(|(name, count)| count.parse::<u32>().is_ok() && is_ours(name))
        };
        let entries = walkdir::WalkDir::new(self.folder.join(folder)).into_iter().take_while(|_| self.is_folder);
        for entry in entries.flatten().filter(|entry| entry.file_name().to_str().is_some_and(is_unfinished)) {
            _ = std::fs::remove_file(entry.path());
        }
    }
}

async fn find(store: Arc<dyn ObjectStore>, path: Path) -> object_store::Result<Option<Bytes>> {
    match store.get(&path).await {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        found => found?.bytes().await.map(Some),
    }
}
