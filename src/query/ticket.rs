//! The terms on which one request's queries run: their turn, their limits, and the signal that cancels them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use super::QueryLog;
use super::queues::{Class, Queues};
use crate::pipeline::Limits;
use crate::{Error, Result};

/// By default there are no limits and no queues. Whatever works for the request holds it, so its turn lasts until
/// the work has really stopped.
#[derive(Default)]
pub struct Ticket {
    /// Where its queries are logged, and under which token's name.
    pub log: Option<(Arc<QueryLog>, Arc<str>)>,
    /// The id of its token, unless that is an admin's.
    pub owner: Option<Arc<str>>,
    pub limits: Limits,
    pub cancel: CancellationToken,
    deadline: Option<Instant>,
    queues: Option<Arc<Queues>>,
    /// Bounds the turns, other than interactive ones, that one token has at once.
    share: Option<Arc<Semaphore>>,
    turn: Mutex<Option<(Class, OwnedSemaphorePermit)>>,
    held_share: Mutex<Option<OwnedSemaphorePermit>>,
}

impl Ticket {
    /// Its time runs from now.
    pub fn new(
        log: (Arc<QueryLog>, Arc<str>),
        limits: Limits,
        queues: Option<Arc<Queues>>,
        share: Option<Arc<Semaphore>>,
    ) -> Self {
        let deadline = limits.seconds.and_then(|seconds| Instant::now().checked_add(Duration::from_secs(seconds)));
        Self { log: Some(log), limits, deadline, queues, share, ..Self::default() }
    }

    /// Fails once the request is cancelled or out of time.
    pub fn check(&self) -> Result<()> {
        let is_late = self.deadline.is_some_and(|deadline| Instant::now() >= deadline);
        if is_late || self.cancel.is_cancelled() { Err(self.why_stopped()) } else { Ok(()) }
    }

    fn why_stopped(&self) -> Error {
        match self.limits.seconds {
            Some(seconds) if !self.cancel.is_cancelled() => Error::OverLimit(format!(
                "the query passed this token's time limit of {seconds} s: narrow it, or ask for a report job"
            )),
            _ => Error::Cancelled("the query was cancelled".into()),
        }
    }

    pub fn check_rows(&self, rows: u64) -> Result<()> {
        match self.limits.rows {
            Some(most) if rows > most => Err(Error::OverLimit(format!(
                "the answer passed this token's limit of {most} rows: narrow it, or ask for a report job"
            ))),
            _ => Ok(()),
        }
    }

    /// The outcome of `work`, unless the request is cancelled or out of time first.
    pub async fn within<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.check()?;
        let late = async {
            match self.deadline {
                Some(deadline) => tokio::time::sleep_until(deadline.into()).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            outcome = work => outcome,
            () = self.cancel.cancelled() => Err(self.why_stopped()),
            () = late => Err(self.why_stopped()),
        }
    }

    /// The queue in which it has a turn.
    pub fn class(&self) -> Option<Class> {
        self.turn.lock().as_ref().map(|(class, _)| *class)
    }

    /// Gives up a lighter turn, and waits for one of `class`.
    pub async fn enter(&self, class: Class) -> Result<()> {
        let Some(queues) = self.queues.as_ref().filter(|_| self.class() < Some(class)) else { return Ok(()) };
        *self.turn.lock() = None;
        let share = self.share.clone().filter(|_| class > Class::Interactive && self.held_share.lock().is_none());
        let take_share = async {
            if let Some(share) = share {
                let held = share.acquire_owned().await.ok();
                *self.held_share.lock() = held;
            }
        };
        let turn = self.within(queues.take(class, take_share)).await?;
        *self.turn.lock() = Some((class, turn));
        Ok(())
    }
}
