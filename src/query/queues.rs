//! Bounded queues of queries, one for each weight of work, so that light work never waits behind heavy work.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    /// Planning, and index look-ups.
    Interactive,
    /// Queries of small tables, and the sending of large answers.
    Ordinary,
    /// Large scans, and what can multiply rows.
    Heavy,
}

impl Class {
    pub fn name(self) -> &'static str {
        ["interactive", "ordinary", "heavy"][self as usize]
    }
}

struct Queue {
    turns: Arc<Semaphore>,
    places: Semaphore,
    patience: Duration,
}

pub struct Queues([Queue; 3]);

impl Queues {
    /// All but those that wait for an interactive turn hold a thread, and together they stay well below the 512
    /// that they share with writes.
    pub fn new(memory_bytes: usize, threads: usize) -> Self {
        let queue = |turns, places, seconds| Queue {
            turns: Arc::new(Semaphore::new(turns)),
            places: Semaphore::new(places),
            patience: Duration::from_secs(seconds),
        };
        let light = (memory_bytes >> 25).clamp(8, 32);
        Self([queue(light, 1024, 10), queue(light, 128, 30), queue((2 * threads).clamp(4, 32), 64, 120)])
    }

    /// Waits for a turn, after `first`. Refuses at once if too many wait.
    pub async fn take(&self, class: Class, first: impl Future<Output = ()>) -> Result<OwnedSemaphorePermit> {
        let Queue { turns, places, patience } = &self.0[class as usize];
        let busy = |why: &str| Error::Busy(format!("the queue of {} queries {why}; try again later", class.name()));
        let _place = places.try_acquire().map_err(|_| busy("is full"))?;
        let turn = async {
            first.await;
            Arc::clone(turns).acquire_owned().await.ok()
        };
        let turn = tokio::time::timeout(*patience, turn).await.ok().flatten();
        turn.ok_or_else(|| busy(&format!("had no turn for this one in {patience:?}")))
    }
}
