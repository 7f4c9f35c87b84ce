//! Keeps the memory that the allocator holds on to from counting against the budget.
//!
//! The program has mimalloc keep freed pages, since fresh ones are dear. They go back when the process nears
//! its budget, and from time to time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Failure;
use crate::{Result, parallel};

/// A process can fault in some tens of megabytes in this time.
const LOOK_EVERY: Duration = Duration::from_millis(10);
/// With more than half the budget to spare, there is no such hurry.
const GLANCE_EVERY: Duration = Duration::from_millis(100);
const RELEASE_EVERY: Duration = Duration::from_secs(60);

/// The resident memory that no file backs.
fn anonymous_bytes() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes: usize = status.split_once("RssAnon:")?.1.split_whitespace().next()?.parse().ok()?;
    Some(kibibytes << 10)
}

#[allow(unsafe_code)]
fn release_freed_pages() {
    // SAFETY: it takes no pointer and may be called from any thread. Without it, freed pages double the peak.
    unsafe { libmimalloc_sys::mi_collect(true) };
}

/// Watches this process until the engine stops.
pub fn watch(budget: usize, failure: Arc<Failure>) -> Result<()> {
    let watch = move || {
        let (mut released, mut pause) = (Instant::now(), LOOK_EVERY);
        while let Some(used) = failure.sleep(pause).then(anonymous_bytes).flatten() {
            if used > budget / 4 * 3 || released.elapsed() > RELEASE_EVERY {
                release_freed_pages();
                released = Instant::now();
            }
            pause = if used > budget / 2 { LOOK_EVERY } else { GLANCE_EVERY };
        }
    };
    parallel::spawn("memory-watcher", watch).map(drop)
}
