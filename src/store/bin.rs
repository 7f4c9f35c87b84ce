//! What is discarded waits here, in order, until no replica can still need it.

use std::collections::VecDeque;

use parking_lot::Mutex;

use super::{Files, Lease};
use crate::Result;

pub(super) struct Garbage {
    /// No catalog of this epoch or later needs it.
    pub epoch: u64,
    pub files: Vec<String>,
    pub records: Vec<String>,
}

#[derive(Default)]
pub(super) struct Bin {
    waiting: Mutex<VecDeque<Garbage>>,
    emptying: Mutex<()>,
}

impl Files {
    pub(super) fn discard(&self, garbage: Garbage) {
        if !garbage.files.is_empty() || !garbage.records.is_empty() {
            self.bin.waiting.lock().push_back(garbage);
        }
    }

    pub fn empty_bin(&self) -> Result<()> {
        let (_alone, waiting) = (self.bin.emptying.lock(), &self.bin.waiting);
        let count = waiting.lock().len();
        if count == 0 {
            return Ok(());
        }
        let needed = Lease::all(&self.objects)?.iter().map(|lease| lease.needs).min().unwrap_or(u64::MAX);
        for _ in 0..count {
            let Some(garbage) = waiting.lock().pop_front_if(|garbage| garbage.epoch <= needed) else { break };
            // Old checkpoints go before records: their absence is what fences a stale writer.
            let deleted = self.objects.delete(garbage.files.clone());
            deleted
                .and_then(|()| self.objects.delete(garbage.records.clone()))
                .inspect_err(|_| waiting.lock().push_front(garbage))?;
        }
        Ok(())
    }
}
