//! Bounds on the requests under way, and so on their memory.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{Error, Result};

const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// Room that requests share by their size, in the order they came.
pub(super) struct Turns {
    what: &'static str,
    room: Arc<Semaphore>,
    largest_share: u32,
}

impl Turns {
    pub fn new(what: &'static str, room: usize, largest_share: u32) -> Self {
        Self { what, room: Arc::new(Semaphore::new(room)), largest_share }
    }

    /// Waits for a place for each MiB of a body, up to the largest share, which an unknown length takes too.
    pub async fn take(&self, bytes: Option<u64>) -> Result<OwnedSemaphorePermit> {
        let share = bytes.map_or(u64::MAX, |bytes| bytes.div_ceil(1 << 20)).clamp(1, self.largest_share.into());
        let turn = tokio::time::timeout(LONGEST_WAIT, self.room.clone().acquire_many_owned(share as u32)).await;
        let busy = || Error::Unavailable(format!("the server is busy with other {}; try again", self.what));
        turn.ok().and_then(Result::ok).ok_or_else(busy)
    }
}
