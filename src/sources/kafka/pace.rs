//! Keeps a follower's backlog from overtaking its roots': a follower that comes first costs a retraction.
//!
//! This is only a saving. Answers are the same in any order.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{Positions, positions};
use crate::Result;
use crate::engine::{Engine, SourceReport, SourceState};

/// Roots that have not moved for this long are not waited for.
const LONGEST_STANDSTILL: Duration = Duration::from_secs(5);

pub struct Pace<'a> {
    engine: &'a Engine,
    roots: &'a [Arc<Mutex<SourceReport>>],
    /// The roots' partitions that were behind at the last look, and since when they have been where they are.
    behind: Vec<Positions>,
    since: Instant,
}

impl<'a> Pace<'a> {
    pub fn new(engine: &'a Engine, roots: &'a [Arc<Mutex<SourceReport>>]) -> Self {
        Self { engine, roots, behind: Vec::new(), since: Instant::now() }
    }

    /// Whether roots that were written before `time` are on their way.
    pub fn is_ahead(&mut self, time: Option<i64>) -> Result<bool> {
        let (mut behind, mut is_starting) = (Vec::new(), false);
        for report in self.roots.iter().map(|report| report.lock().clone()) {
            is_starting |= report.state == SourceState::Starting;
            let mut positions = positions(self.engine, &report)?;
            let has_more = |partition: &i32, offset| report.ends.get(partition).is_some_and(|&end| offset < end);
            positions.retain(|partition, at| report.state == SourceState::Running && has_more(partition, at.offset));
            behind.push(positions);
        }
        if behind != self.behind {
            (self.behind, self.since) = (behind, Instant::now());
        }
        let is_earlier = self.behind.iter().flat_map(Positions::values).any(|position| position.time < time);
        Ok((is_starting || is_earlier) && self.since.elapsed() < LONGEST_STANDSTILL)
    }
}
