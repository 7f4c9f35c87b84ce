//! What one token is using just now.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::store::Token;
use crate::{Error, Result};

/// A token may spend this much of its rate ahead, so a second's queries may all come at once.
const BURST: Duration = Duration::from_secs(1);
/// The turns, other than interactive ones, that one tenant has at once.
const TENANT_SHARE: usize = 2;

pub struct Usage {
    pub name: Arc<str>,
    pub share: Option<Arc<Semaphore>>,
    /// When the queries so far would have ended, had they come evenly at the token's rate.
    paid_until: Mutex<Instant>,
    under_way: AtomicU64,
}

/// Counts as under way until it is dropped.
pub struct UnderWay(Arc<Usage>);

impl Usage {
    pub fn new(token: &Token) -> Self {
        let share = token.tenant.as_ref().map(|_| Arc::new(Semaphore::new(TENANT_SHARE)));
        Self { name: token.name.as_str().into(), share, paid_until: Instant::now().into(), under_way: 0.into() }
    }

    pub fn count(&self, rate: Option<u64>) -> Result<()> {
        let Some(rate) = rate else { return Ok(()) };
        let (mut paid_until, now) = (self.paid_until.lock(), Instant::now());
        let next = now.max(*paid_until) + Duration::from_nanos(1_000_000_000 / rate.max(1));
        if next > now + BURST {
            return Err(Error::Busy(format!("this token's rate is limited to {rate} queries a second; slow down")));
        }
        *paid_until = next;
        Ok(())
    }

    pub fn begin(self: &Arc<Self>, concurrent: Option<u64>) -> Result<UnderWay> {
        let (others, under_way) = (self.under_way.fetch_add(1, Relaxed), UnderWay(Arc::clone(self)));
        match concurrent {
            Some(most) if others >= most => Err(Error::Busy(format!(
                "this token is limited to {most} queries and subscriptions at once; wait for one to end"
            ))),
            _ => Ok(under_way),
        }
    }
}

impl Drop for UnderWay {
    fn drop(&mut self) {
        self.0.under_way.fetch_sub(1, Relaxed);
    }
}
