//! The two directions of a connection. Every wait here may be abandoned without losing a byte.

use std::io;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use pgwire::messages::Message;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf};

use super::fault::{Fault, LIMIT_EXCEEDED, Outcome};

/// Room for the longest SQL, and as much again for its parameters.
pub const LONGEST_MESSAGE: usize = 2 << 20;
/// A client that reads nothing for this long loses its answer.
pub const LONGEST_STALL: Duration = Duration::from_secs(600);
const PIECE_BYTES: usize = 64 << 10;
const READ_BYTES: usize = 8 << 10;

pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

pub fn split(socket: Box<dyn Socket>) -> (Input, Output) {
    let (reader, writer) = tokio::io::split(socket);
    (Input { reader, buffer: BytesMut::new() }, Output { writer, buffer: BytesMut::new() })
}

pub struct Input {
    reader: ReadHalf<Box<dyn Socket>>,
    buffer: BytesMut,
}

impl Input {
    /// The next message's type and body. One of over `limit` bytes is refused before it is read.
    pub async fn message(&mut self, limit: usize) -> Outcome<(u8, Bytes)> {
        loop {
            if let Some(&[kind, length @ ..]) = self.buffer.first_chunk::<5>() {
                let length = (u32::from_be_bytes(length) as usize).saturating_sub(4);
                if length > limit {
                    let message = format!("a message is {length} bytes long, and the limit is {limit}");
                    return Err(Fault::new(LIMIT_EXCEEDED, message));
                }
                if self.buffer.len() >= 5 + length {
                    self.buffer.advance(5);
                    // A copy, so that a small parameter that is kept does not keep the whole buffer.
                    return Ok((kind, Bytes::copy_from_slice(&self.buffer.split_to(length))));
                }
            }
            self.read().await?;
        }
    }

    /// Ready when the client has gone. What it sends meanwhile is kept.
    pub async fn closed(&mut self) -> Fault {
        while self.buffer.len() < LONGEST_MESSAGE {
            if let Err(error) = self.read().await {
                return error.into();
            }
        }
        std::future::pending().await
    }

    async fn read(&mut self) -> io::Result<()> {
        self.buffer.reserve(READ_BYTES);
        match self.reader.read_buf(&mut self.buffer).await? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(()),
        }
    }
}

pub struct Output {
    writer: WriteHalf<Box<dyn Socket>>,
    buffer: BytesMut,
}

impl Output {
    pub fn put(&mut self, message: impl Message) -> Outcome {
        let start = self.buffer.len();
        message.encode(&mut self.buffer).map_err(|error| {
            self.buffer.truncate(start);
            Fault::new(LIMIT_EXCEEDED, error.to_string())
        })
    }

    /// Adds a whole message that is encoded already.
    pub fn put_bytes(&mut self, message: &[u8]) {
        self.buffer.extend_from_slice(message);
    }

    pub fn is_full(&self) -> bool {
        self.buffer.len() >= PIECE_BYTES
    }

    pub async fn flush_if_full(&mut self) -> Outcome {
        if self.is_full() {
            self.flush().await?;
            // A client that reads as fast as this writes would keep the thread for ever.
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    pub async fn flush(&mut self) -> Outcome {
        let writing = async {
            self.writer.write_all_buf(&mut self.buffer).await?;
            self.writer.flush().await
        };
        Ok(tokio::time::timeout(LONGEST_STALL, writing).await.map_err(io::Error::from)??)
    }

    /// Tells the client why the connection ends, if it still listens.
    pub async fn end(mut self, fault: Fault) {
        if self.put(fault.fatal()).is_ok() {
            tokio::time::timeout(Duration::from_secs(1), self.flush()).await.ok();
        }
    }
}
