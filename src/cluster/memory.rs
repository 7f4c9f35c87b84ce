//! Holds the process as a whole to its budget, whatever its parts have counted.
//!
//! jemalloc keeps freed pages for a while, and for good if the process falls idle. They go back when the process
//! nears its budget, and from time to time. If that is not enough, scans pause, and then give up.

use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::Failure;
use crate::{Error, Result, parallel};

/// A process can fault in some tens of megabytes in this time.
const LOOK_EVERY: Duration = Duration::from_millis(10);
/// With more than half the budget to spare, there is no such hurry.
const GLANCE_EVERY: Duration = Duration::from_millis(50);
/// Nor when nothing has changed since the last look.
const IDLE_GLANCE_EVERY: Duration = Duration::from_millis(100);
const RELEASE_EVERY: Duration = Duration::from_secs(60);
/// Longer than idle threads live, which hold on to memory too.
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// Below this budget, half-used huge pages waste more than can be spared.
const LEAST_FOR_HUGE_PAGES: usize = 3 << 30;

#[derive(Default)]
pub struct Memory {
    exhausted: AtomicBool,
}

/// The resident memory that no file backs.
pub fn anonymous_bytes() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes: usize = status.split_once("RssAnon:")?.1.split_whitespace().next()?.parse().ok()?;
    Some(kibibytes << 10)
}

#[allow(unsafe_code)]
fn release_freed_pages() {
    // 4096 stands for all arenas.
    let name = c"arena.4096.purge".as_ptr();
    // SAFETY: the name is a C string, and this control reads and writes nothing, from any thread. A load can keep as
    // many freed pages as used ones.
    unsafe { tikv_jemalloc_sys::mallctl(name, null_mut(), null_mut(), null_mut(), 0) };
}

#[allow(unsafe_code)]
fn forgo_huge_pages() {
    // SAFETY: this option of `prctl` takes only integers. With it, a load of 13 million events ends at
    // 0.3 GB of pages in use rather than 0.5.
    unsafe { libc::prctl(libc::PR_SET_THP_DISABLE, 1_usize, 0_usize, 0_usize, 0_usize) };
}

impl Memory {
    /// Watches this process until the engine stops.
    pub fn watch(budget: usize, failure: Arc<Failure>) -> Result<Arc<Self>> {
        if budget < LEAST_FOR_HUGE_PAGES {
            forgo_huge_pages();
        }
        let memory = Arc::new(Self::default());
        let watched = Arc::clone(&memory);
        parallel::spawn("memory-watcher", move || {
            let (mut released, mut pause, mut last) = (Instant::now(), LOOK_EVERY, 0);
            while let Some(mut used) = failure.sleep(pause).then(anonymous_bytes).flatten() {
                if (used != last || watched.exhausted.load(Relaxed)) && used > budget / 3 * 2
                    || released.elapsed() > RELEASE_EVERY
                {
                    release_freed_pages();
                    (used, released) = (anonymous_bytes().unwrap_or(used), Instant::now());
                }
                watched.exhausted.store(used > budget / 8 * 7, Relaxed);
                pause = match used {
                    _ if used == last => (2 * pause).min(IDLE_GLANCE_EVERY),
                    _ if used > budget / 2 => LOOK_EVERY,
                    _ => GLANCE_EVERY,
                };
                last = used;
            }
        })?;
        Ok(memory)
    }

    /// Waits while the process is at its budget, and fails if that lasts.
    pub fn check(&self) -> Result<()> {
        for _ in 0..LONGEST_PAUSE.div_duration_f32(LOOK_EVERY) as u32 {
            if !self.exhausted.load(Relaxed) {
                return Ok(());
            }
            std::thread::sleep(LOOK_EVERY);
        }
        Err(Error::TooLarge("the query needs more memory than is free: narrow it, or raise --memory".to_owned()))
    }
}
