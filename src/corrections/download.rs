//! Copies a correction's files from S3, so that they can be read as a folder's are.

use std::collections::HashSet;
use std::fs::{File, create_dir_all};
use std::io::Write;
use std::path::{Path, PathBuf};

use futures::{TryStreamExt, stream};

use super::manifest::is_hidden;
use crate::Result;
use crate::error::local_fault;
use crate::store::{Bucket, Object};

const AT_ONCE: usize = 8;

/// Copies the objects at or under the prefix to their keys under `folder`, and gives the prefix's place there.
pub(super) async fn download(bucket: &Bucket, folder: &Path) -> Result<PathBuf> {
    let (objects, prefix) = (bucket.objects().await?, bucket.prefix.key.as_ref());
    // Consoles mark folders with empty objects, which cannot be files beside those folders.
    let parents: HashSet<&Path> = objects.iter().flat_map(|one| Path::new(&one.key).ancestors().skip(1)).collect();
    let is_file = |object: &&Object| {
        let key = Path::new(&object.key);
        !parents.contains(key) && (object.size > 0 || key.extension().is_some())
    };
    let files: Vec<_> = objects.iter().filter(is_file).collect();
    if files.is_empty() {
        copy(bucket, prefix, folder).await?;
    }
    let wanted = files.into_iter().filter(|file| !file.relative.split('/').any(is_hidden));
    stream::iter(wanted.map(Ok)).try_for_each_concurrent(AT_ONCE, |file| copy(bucket, &file.key, folder)).await?;
    Ok(folder.join(prefix))
}

async fn copy(bucket: &Bucket, key: &str, folder: &Path) -> Result<()> {
    let (mut pieces, path) = (bucket.read(key).await?, folder.join(key));
    create_dir_all(path.parent().unwrap_or(folder)).map_err(local_fault)?;
    let mut file = File::create(&path).map_err(local_fault)?;
    while let Some(piece) = pieces.try_next().await? {
        file.write_all(&piece).map_err(local_fault)?;
    }
    Ok(())
}
