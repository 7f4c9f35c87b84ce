//! A file as the body of a request.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use indicatif::ProgressBar;
use reqwest::header::CONTENT_LENGTH;
use reqwest::{Body, RequestBuilder};
use rustix::buffer::spare_capacity;
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::io::ReaderStream;

use super::client::Repeat;
use super::file_error;
use crate::{Error, Result};

/// Large enough to make system calls few, and small enough to be in the cache still when it is sent.
const PIECE: usize = 256 << 10;

pub(super) struct Outgoing {
    file: File,
    path: PathBuf,
    /// As it was when opened: a log that grows meanwhile is sent up to here. A pipe has none.
    length: Option<u64>,
    bar: ProgressBar,
    /// What the latest attempt has added to the bar.
    sent: AtomicU64,
}

impl Outgoing {
    /// `-` is standard input.
    pub fn open(path: &Path, bar: &ProgressBar) -> Result<Arc<Self>> {
        let open = || {
            if path == Path::new("-") {
                return Ok((File::from(std::os::fd::AsFd::as_fd(&std::io::stdin()).try_clone_to_owned()?), None));
            }
            let file = File::open(path)?;
            let facts = file.metadata()?;
            Ok((file, facts.is_file().then_some(facts.len())))
        };
        let (file, length) = open().map_err(file_error("read", path))?;
        Ok(Arc::new(Self { file, path: path.into(), length, bar: bar.clone(), sent: AtomicU64::new(0) }))
    }

    pub fn repeat(&self) -> Repeat {
        if self.length.is_some() { Repeat::Safe } else { Repeat::Never }
    }

    /// Makes the file the body of `request`. `turn` is given up once the last piece has been read.
    pub fn attach(
        self: &Arc<Self>,
        request: RequestBuilder,
        mut turn: Option<OwnedSemaphorePermit>,
    ) -> Result<RequestBuilder> {
        self.bar.dec(self.sent.swap(0, Ordering::Relaxed));
        let outgoing = self.clone();
        let Some(length) = self.length else {
            let pipe = tokio::fs::File::from_std(self.file.try_clone().map_err(file_error("read", &self.path))?);
            let pieces = ReaderStream::with_capacity(pipe, PIECE).map_err(file_error("read", &self.path));
            return Ok(request.body(Body::wrap_stream(pieces.inspect_ok(move |piece| {
                let _held_to_the_end = &turn;
                outgoing.bar.inc_length(piece.len() as u64);
                outgoing.count(piece.len());
            }))));
        };
        let pieces = futures::stream::iter((0..length).step_by(PIECE)).map(move |offset| {
            let wanted = (length - offset).min(PIECE as u64);
            turn.take_if(|_| offset + wanted == length);
            outgoing.read(offset, wanted as usize)
        });
        Ok(request.header(CONTENT_LENGTH, length).body(Body::wrap_stream(pieces)))
    }

    /// This blocks the one thread, which has nothing better to do: handing each piece over would cost more.
    fn read(&self, offset: u64, wanted: usize) -> Result<Bytes> {
        let mut piece = Vec::with_capacity(wanted);
        while piece.len() < wanted {
            let at = offset + piece.len() as u64;
            let read = rustix::io::retry_on_intr(|| rustix::io::pread(&self.file, spare_capacity(&mut piece), at));
            if read.map_err(|error| file_error("read", &self.path)(error.into()))? == 0 {
                return Err(Error::Input(format!("{} shrank while it was sent; try again", self.path.display())));
            }
        }
        piece.truncate(wanted);
        self.count(wanted);
        Ok(piece.into())
    }

    fn count(&self, bytes: usize) {
        self.sent.fetch_add(bytes as u64, Ordering::Relaxed);
        self.bar.inc(bytes as u64);
    }
}
