//! Request bodies: collected, or read from a blocking thread as they arrive.

use std::io::{self, BufRead, Read};
use std::time::Duration;

use axum::body::{Body, BodyDataStream, HttpBody};
use axum::http::StatusCode;
use bytes::{Buf, Bytes};
use futures::StreamExt;
use serde::de::DeserializeOwned;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::time::timeout;

use super::blocking;
use super::failure::Failure;
use crate::{Error, Result};

const LONGEST_STALL: Duration = Duration::from_secs(60);
/// How long the rest of a refused body is read and thrown away.
const LONGEST_DRAIN: Duration = Duration::from_secs(10);
const LARGEST_JSON: usize = 16 << 20;
/// Pieces, of up to 400 KiB, that may wait for the reading thread, so that it seldom waits for the socket.
const PIECES_AHEAD: usize = 4;

/// A body that is drained if it is dropped unread. Closing the socket instead would reset the connection, and a
/// client that is still sending would never see why it was refused.
pub(super) struct Incoming {
    /// `None` once there is nothing more to read.
    pieces: Option<BodyDataStream>,
    length: Option<u64>,
}

impl Incoming {
    pub fn new(body: Body) -> Self {
        let length = body.size_hint().exact();
        Self { pieces: (length != Some(0)).then(|| body.into_data_stream()), length }
    }

    /// Its `Content-Length`.
    pub fn length(&self) -> Option<u64> {
        self.length
    }

    async fn next(&mut self) -> Result<Option<Bytes>, Failure> {
        let Some(pieces) = &mut self.pieces else { return Ok(None) };
        let last = match timeout(LONGEST_STALL, pieces.next()).await {
            Ok(Some(Ok(piece))) => return Ok(Some(piece)),
            Ok(None) => Ok(None),
            Ok(Some(Err(error))) => Err(Error::Input(format!("the body was cut off: {error}; send it again")).into()),
            Err(_) => {
                let message = format!("the body sent nothing for {LONGEST_STALL:?}; send it again");
                Err(Failure::new(StatusCode::REQUEST_TIMEOUT, "timeout", message))
            }
        };
        self.pieces = None;
        last
    }

    /// The body as JSON, whatever its `Content-Type`. An empty one is `{}`.
    pub async fn json<T: DeserializeOwned>(mut self) -> Result<T, Failure> {
        let mut text = Vec::new();
        while let Some(piece) = self.next().await? {
            if text.len() + piece.len() > LARGEST_JSON {
                return Err(Error::TooLarge(format!("a JSON request is at most {} MiB", LARGEST_JSON >> 20)).into());
            }
            text.extend_from_slice(&piece);
        }
        Ok(serde_json::from_slice(if text.is_empty() { b"{}" } else { &text }).map_err(not_this_json)?)
    }

    /// Gives the body to `consume` on a thread that can block. `turn` is held until that returns, even if the
    /// client has gone.
    pub async fn feed<T: Send + 'static>(
        mut self,
        turn: OwnedSemaphorePermit,
        consume: impl FnOnce(BodyReader) -> Result<T> + Send + 'static,
    ) -> Result<T, Failure> {
        let (sender, receiver) = mpsc::channel(PIECES_AHEAD);
        // Most bodies have come whole by now, and then the thread below never waits.
        let first = self.next().await?;
        let reader = BodyReader { has_ended: first.is_none(), piece: first.unwrap_or_default(), receiver };
        let pump = async move {
            loop {
                let piece = tokio::select! {
                    biased;
                    piece = self.next() => piece?,
                    () = sender.closed() => return Ok(()),
                };
                let is_last = piece.is_none();
                if sender.send(piece).await.is_err() || is_last {
                    return Ok::<_, Failure>(());
                }
            }
        };
        let consume = blocking(move || {
            let _turn = turn;
            consume(reader)
        });
        let (pumped, consumed) = tokio::join!(biased; pump, consume);
        // A body that broke is the cause of whatever its reader made of that.
        pumped.and(consumed)
    }
}

pub(super) fn not_this_json(error: serde_json::Error) -> Error {
    Error::Input(format!("the body is not the JSON that this request takes: {error}"))
}

impl Drop for Incoming {
    fn drop(&mut self) {
        if let (Some(mut pieces), Ok(runtime)) = (self.pieces.take(), Handle::try_current()) {
            let drain = async move { while let Some(Ok(_)) = pieces.next().await {} };
            runtime.spawn(async move { timeout(LONGEST_DRAIN, drain).await });
        }
    }
}

/// The end of the body is a message of its own, so that a broken connection is an error and never an end.
pub(super) struct BodyReader {
    piece: Bytes,
    receiver: mpsc::Receiver<Option<Bytes>>,
    has_ended: bool,
}

impl BufRead for BodyReader {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.piece.is_empty() && !self.has_ended {
            // Letting go of the spent piece lets the connection use its buffer again.
            self.piece = Bytes::new();
            match self.receiver.blocking_recv() {
                Some(Some(piece)) => self.piece = piece,
                Some(None) => self.has_ended = true,
                None => return Err(io::Error::new(io::ErrorKind::ConnectionAborted, "the request was cut off")),
            }
        }
        Ok(&self.piece)
    }

    fn consume(&mut self, amount: usize) {
        self.piece.advance(amount.min(self.piece.len()));
    }
}

impl Read for BodyReader {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let length = self.fill_buf()?.read(into)?;
        self.consume(length);
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tokio::sync::Semaphore;

    use super::*;

    /// What the reading thread got, and whether the request succeeded.
    async fn read(pieces: Vec<io::Result<&'static str>>) -> (io::Result<String>, bool) {
        let turn = Arc::new(Semaphore::new(1)).acquire_owned().await.unwrap();
        let (sender, receiver) = std::sync::mpsc::channel();
        let body = Incoming::new(Body::from_stream(futures::stream::iter(pieces)));
        let fed = body.feed(turn, move |reader| Ok(sender.send(io::read_to_string(reader)))).await;
        (receiver.recv().unwrap(), fed.is_ok())
    }

    #[tokio::test]
    async fn a_broken_body_is_an_error_and_not_an_end() {
        let (text, succeeded) = read(vec![Ok("a"), Ok(""), Ok("b")]).await;
        assert!(text.unwrap() == "ab" && succeeded);
        let (text, succeeded) = read(vec![Ok("a"), Err(io::ErrorKind::ConnectionReset.into())]).await;
        assert!(text.is_err() && !succeeded);
    }
}
