//! An answer on its way to a client, computed only a little ahead of what has been sent.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio_util::sync::DropGuard;

use super::catalog::Identity;
use super::encode::{Form, conform, write_rows};
use super::fault::Outcome;
use super::translate::{columns, translate};
use super::types::Column;
use super::values::Parameters;
use super::wire::{LONGEST_STALL, Output};
use crate::Error;
use crate::access::{Admitted, Caller};
use crate::query::Answer;

/// An answer below this size is computed at once, and holds no turn while it is read.
const PIECE_BYTES: usize = 1 << 20;

struct Batch {
    arrays: Vec<ArrayRef>,
    unsent: std::ops::Range<usize>,
}

type Piece = VecDeque<Batch>;

/// Dropping it cancels the query.
pub struct Rows {
    pub columns: Arc<[Column]>,
    piece: Piece,
    rest: Option<Rest>,
    /// Rows that wait in memory count among what their token has under way.
    waiting: Option<Admitted>,
}

struct Rest {
    pieces: mpsc::Receiver<Piece>,
    computing: JoinHandle<Outcome>,
    _cancel: DropGuard,
}

impl Rows {
    pub fn of_text(name: &str, value: &str) -> Self {
        let array: ArrayRef = Arc::new(StringArray::from(vec![value]));
        let columns = [Column::new(name, array.data_type())].into();
        Self { columns, piece: [Batch { arrays: vec![array], unsent: 0..1 }].into(), rest: None, waiting: None }
    }

    /// Also gives the epoch that it reads.
    pub async fn start(caller: &Caller, identity: Identity, sql: Arc<str>, values: Parameters) -> Outcome<(Self, u64)> {
        let admitted = caller.admit().await?;
        let engine = admitted.engine().pinned();
        let begin = move || -> Outcome<_> {
            let translation = translate(&engine, &identity, &sql, &values.decode()?)?;
            let answer = engine.run(&translation.statement)?;
            let (epoch, columns): (_, Arc<[_]>) =
                (answer.epoch(), columns(&answer.schema(), &translation.names).into());
            Ok((epoch, compute(answer, &columns)?, columns))
        };
        let (epoch, (piece, answer), columns) = spawn_blocking(begin).await??;
        let rest = answer.map(|answer| {
            let ((sender, pieces), _cancel) = (mpsc::channel(1), admitted.canceller().drop_guard());
            Rest {
                pieces,
                computing: tokio::spawn(compute_rest(answer, Arc::clone(&columns), admitted, sender)),
                _cancel,
            }
        });
        Ok((Self { columns, piece, rest, waiting: None }, epoch))
    }

    /// Says how many rows it sent. Fewer than `most` means that there are no more.
    pub async fn send(&mut self, most: Option<usize>, form: Form<'_>, output: &mut Output) -> Outcome<usize> {
        let (most, mut sent) = (most.unwrap_or(usize::MAX), 0);
        while sent < most && self.refill().await? {
            let Some(Batch { arrays, unsent }) = self.piece.front_mut() else { continue };
            let rows = unsent.start..unsent.start + unsent.len().min(most - sent);
            let written = write_rows(arrays, &self.columns, form, rows, output)?;
            (unsent.start, sent) = (unsent.start + written, sent + written);
            self.piece.pop_front_if(|batch| batch.unsent.is_empty());
            output.flush_if_full().await?;
        }
        self.waiting.take_if(|_| self.piece.is_empty());
        Ok(sent)
    }

    /// For rows that the client will come back for.
    pub fn keep(&mut self, caller: &Caller) -> Outcome {
        if self.waiting.is_none() && !self.piece.is_empty() {
            self.waiting = Some(caller.admit_subscription()?);
        }
        Ok(())
    }

    /// False at the end.
    async fn refill(&mut self) -> Outcome<bool> {
        if self.piece.is_empty()
            && let Some(rest) = &mut self.rest
        {
            let Some(piece) = rest.pieces.recv().await else {
                let ended = (&mut rest.computing).await;
                self.rest = None;
                return ended?.map(|()| false);
            };
            self.piece = piece;
            return Ok(true);
        }
        Ok(!self.piece.is_empty())
    }
}

/// The next piece, and the answer if it has more.
fn compute(mut answer: Answer, columns: &[Column]) -> Outcome<(Piece, Option<Answer>)> {
    let (mut piece, mut bytes) = (Piece::new(), 0);
    while bytes <= PIECE_BYTES {
        let Some(batch) = answer.next().transpose()? else { return Ok((piece, None)) };
        bytes += batch.get_array_memory_size().max(batch.num_rows());
        piece.push_back(Batch { arrays: conform(&batch, columns)?, unsent: 0..batch.num_rows() });
    }
    Ok((piece, Some(answer)))
}

/// A task of its own, so that the query's turn is given up in time even if the client never asks again.
async fn compute_rest(answer: Answer, columns: Arc<[Column]>, admitted: Admitted, out: mpsc::Sender<Piece>) -> Outcome {
    let (ticket, mut rest) = (Arc::clone(admitted.engine().ticket()), Some(answer));
    let stalled = || Error::Cancelled(format!("the query was cancelled after no row was read for {LONGEST_STALL:?}"));
    while let Some(answer) = rest {
        let room = async {
            tokio::time::timeout(LONGEST_STALL, out.reserve()).await.ok().and_then(Result::ok).ok_or_else(stalled)
        };
        let (room, columns) = (ticket.within(room).await?, Arc::clone(&columns));
        let computed = spawn_blocking(move || compute(answer, &columns)).await??;
        room.send(computed.0);
        rest = computed.1;
    }
    Ok(())
}
