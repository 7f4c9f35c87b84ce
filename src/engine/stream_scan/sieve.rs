//! Finds the rows that pass a scan's comparisons, so that the other columns are read for those rows alone.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use crate::Result;
use crate::engine::snapshot::Reading;
use crate::query::Comparison;
use crate::store::{Bound, Ids, Segment};

/// Comparisons of one stream's columns. It remembers what it found, since the scans of a session's streams all
/// ask the same of their roots.
pub struct Sieve {
    stream: usize,
    tests: Vec<(usize, Comparison)>,
    /// By the segment's first id.
    passed: Mutex<HashMap<Option<u64>, Arc<Passed>>>,
}

/// The first scan that needs it works it out, while the others wait.
type Passed = OnceLock<Result<Ids>>;

/// The sieves of one query.
#[derive(Default)]
pub struct Sieves(Mutex<Vec<Arc<Sieve>>>);

impl Sieves {
    /// `None` if there are no tests.
    pub fn find(&self, stream: usize, tests: Vec<(usize, Comparison)>) -> Option<Arc<Sieve>> {
        tests.first()?;
        let mut sieves = self.0.lock();
        if !sieves.iter().any(|sieve| sieve.stream == stream && sieve.tests == tests) {
            sieves.push(Arc::new(Sieve { stream, tests: tests.clone(), passed: Mutex::default() }));
        }
        sieves.iter().find(|sieve| sieve.stream == stream && sieve.tests == tests).cloned()
    }
}

impl Sieve {
    /// The rows of these segments that pass, whether they stand or not.
    pub fn passing<'a>(&self, reading: &Reading, segments: impl IntoIterator<Item = &'a Arc<Segment>>) -> Result<Ids> {
        let cell = |segment: &Segment| Arc::clone(self.passed.lock().entry(segment.ids.min()).or_default());
        let mut passing = Ids::new();
        for segment in segments {
            passing |= cell(segment).get_or_init(|| self.read(reading, segment)).as_ref().map_err(Clone::clone)?;
        }
        Ok(passing)
    }

    fn read(&self, reading: &Reading, segment: &Arc<Segment>) -> Result<Ids> {
        let columns = super::distinct(self.tests.iter().map(|(column, _)| *column));
        let bound = |(column, test): &(usize, Comparison)| super::bound(*column, test.low.as_ref(), test.high.as_ref());
        let bounds: Vec<Bound> = self.tests.iter().map(bound).collect();
        let mut passing = Ids::new();
        for rows in reading.read_segment(self.stream, segment, &columns, &segment.ids, &bounds)? {
            let rows = rows?;
            let tests =
                self.tests.iter().map(|(column, test)| (test, rows.batch.column(super::rank(&columns, *column))));
            passing.extend(Comparison::all(rows.ids.len(), tests)?.set_indices().map(|row| rows.ids[row]));
        }
        Ok(passing)
    }
}
