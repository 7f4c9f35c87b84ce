//! Rows as the body of a response.
//!
//! The start of an answer is held back. If that is all of it, or the query fails there, the client gets a whole
//! answer with the right status. Later the status has gone, so a failure cuts the connection before the last chunk.

use std::io::{self, Write};
use std::time::Duration;

use arrow::ipc::writer::StreamWriter;
use axum::body::Body;
use axum::http::Version;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::{StreamExt, stream};
use serde::Deserialize;
use tokio::sync::mpsc::{self, error::TrySendError};

use super::failure::Failure;
use crate::access::{Admitted, Caller};
use crate::engine::Engine;
use crate::query::{Answer, Class, FileFormat, Output, write_answer, write_file};
use crate::{Error, Result};

pub(crate) const EPOCH_HEADER: &str = "trueup-epoch";
const PIECE_BYTES: usize = 256 << 10;
const PIECES_AHEAD: usize = 2;
/// A client that reads nothing for this long loses its answer, which holds memory and an old epoch's files.
const LONGEST_STALL: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Format {
    #[default]
    Json,
    Csv,
    Table,
    Parquet,
    Arrow,
}

struct Piece {
    epoch: u64,
    bytes: Bytes,
    is_last: bool,
}

/// Admits a request, and answers with what `write` gives on a thread that may block. It is cancelled when the
/// client goes.
pub(super) async fn respond(
    caller: &Caller,
    version: Version,
    format: Format,
    write: impl FnOnce(&Engine, &mut Sink) -> Result<()> + Send + 'static,
) -> Result<Response, Failure> {
    respond_as(caller, caller.admit().await?, version, format, write).await
}

pub(super) async fn respond_as(
    caller: &Caller,
    admitted: Admitted,
    version: Version,
    format: Format,
    write: impl FnOnce(&Engine, &mut Sink) -> Result<()> + Send + 'static,
) -> Result<Response, Failure> {
    let (engine, (sender, mut receiver)) = (admitted.engine(), mpsc::channel(PIECES_AHEAD));
    tokio::task::spawn_blocking(move || {
        let mut sink = Sink { epoch: 0, held: Vec::new(), sender, engine: engine.clone() };
        let last = write(&engine, &mut sink).map(|()| sink.take(true));
        // An error may have come as a writer's, which hides its kind.
        let last = last.map_err(|error| engine.ticket().check().err().unwrap_or(error));
        // Neither a turn nor a thread waits for a slow client to take the end.
        if let Err(TrySendError::Full(last)) = sink.sender.try_send(last) {
            let sender = sink.sender.clone();
            tokio::spawn(async move { sender.send_timeout(last, LONGEST_STALL).await.is_ok() });
        }
    });

    let first = next(&mut receiver, caller).await?;
    let headers = [(CONTENT_TYPE.as_str(), format.media_type().to_owned()), (EPOCH_HEADER, first.epoch.to_string())];
    if first.is_last {
        return Ok((headers, first.bytes).into_response());
    }
    if version < Version::HTTP_11 {
        let why = "over HTTP/1.0 an answer that is cut off looks whole, so a large one needs HTTP/1.1";
        return Err(Error::TooLarge(why.into()).into());
    }
    let others =
        stream::try_unfold(Some((receiver, caller.clone(), admitted)), async |rest: Option<(_, Caller, Admitted)>| {
            let Some((mut receiver, caller, admitted)) = rest else { return Ok::<_, Error>(None) };
            let piece = next(&mut receiver, &caller).await;
            if let Err(error) = &piece {
                tracing::warn!("an answer was cut off: {error}");
                // This lets the head go out. Without it the client would see a dropped connection, and ask again.
                tokio::task::yield_now().await;
            }
            let piece = piece?;
            Ok(Some((piece.bytes, (!piece.is_last).then_some((receiver, caller, admitted)))))
        });
    Ok((headers, Body::from_stream(stream::iter([Ok(first.bytes)]).chain(others))).into_response())
}

/// A token that has been revoked meanwhile gets no more.
async fn next(receiver: &mut mpsc::Receiver<Result<Piece>>, caller: &Caller) -> Result<Piece> {
    let piece = receiver.recv().await.ok_or_else(|| Error::Internal("the query ended without its answer".into()))?;
    caller.check().and(piece)
}

impl Format {
    fn media_type(self) -> &'static str {
        match self {
            Self::Json => "application/json",
            Self::Csv => FileFormat::Csv.media_type(),
            Self::Table => "text/plain; charset=utf-8",
            Self::Parquet => FileFormat::Parquet.media_type(),
            Self::Arrow => "application/vnd.apache.arrow.stream",
        }
    }

    /// As [`Self::write`], for people who will open it: no text in CSV can become a formula.
    pub fn write_download(self, answer: Answer, sink: &mut Sink) -> Result<()> {
        let Self::Csv = self else { return self.write(answer, sink) };
        sink.epoch = answer.epoch();
        write_file(answer.schema(), answer, FileFormat::Csv, sink)
    }

    pub fn write(self, answer: Answer, sink: &mut Sink) -> Result<()> {
        sink.epoch = answer.epoch();
        match self {
            Self::Json => write_answer(answer, Output::Json, sink),
            Self::Csv => write_answer(answer, Output::Csv, sink),
            Self::Table => write_answer(answer, Output::Table, sink),
            Self::Parquet => write_answer(answer, Output::Parquet, sink),
            Self::Arrow => {
                let mut writer = StreamWriter::try_new(sink, &answer.schema())?;
                for batch in answer {
                    writer.write(&batch?)?;
                }
                Ok(writer.finish()?)
            }
        }
    }
}

/// Writes fail once the client has gone, and that ends the query.
pub(super) struct Sink {
    pub epoch: u64,
    held: Vec<u8>,
    sender: mpsc::Sender<Result<Piece>>,
    engine: Engine,
}

impl Sink {
    fn take(&mut self, is_last: bool) -> Piece {
        Piece { epoch: self.epoch, bytes: std::mem::take(&mut self.held).into(), is_last }
    }

    fn send(&self, piece: Piece) -> io::Result<()> {
        let ticket = self.engine.ticket();
        let send = async {
            let Err(TrySendError::Full(piece) | TrySendError::Closed(piece)) = self.sender.try_send(Ok(piece)) else {
                return Ok(());
            };
            // No interactive turn waits for a client.
            ticket.enter(Class::Ordinary).await?;
            let sent = self.sender.send_timeout(piece, LONGEST_STALL).await;
            sent.map_err(|_| Error::Cancelled("the client has gone, or does not read".into()))
        };
        self.engine.runtime().block_on(ticket.within(send)).map_err(io::Error::other)
    }
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.held.extend_from_slice(bytes);
        if self.held.len() > PIECE_BYTES || self.sender.is_closed() {
            let piece = self.take(false);
            self.send(piece)?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
