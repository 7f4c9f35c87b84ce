//! Every table at one epoch, as SQL reads it.

use std::ops::RangeInclusive;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use datafusion::scalar::ScalarValue;
use trueup_dataflows::{Arrangement, keys, lanes};

use super::core::Core;
use super::stream_scan::Sieves;
use super::system;
use crate::cluster::{Side, View};
use crate::parallel::Claim;
use crate::pipeline::Tenant;
use crate::query::{Attributes, Part, Source, StreamScan};
use crate::store::{Catalog, Ids};
use crate::{Error, Result};

const LONGEST_WAIT: Duration = Duration::from_secs(120);

/// What is stored and what the dataflow has made of it. Holding it keeps its files and batches.
pub struct Snapshot {
    pub catalog: Arc<Catalog>,
    pub view: Arc<View>,
}

/// A snapshot with the means to read it.
#[derive(Clone)]
pub struct Reading {
    pub core: Arc<Core>,
    pub snapshot: Arc<Snapshot>,
    /// The token whose report jobs alone it shows.
    pub owner: Option<Arc<str>>,
    /// The tenant to whom the keys of other tenants' rows in dimensions are unknown.
    pub tenant: Option<Arc<Tenant>>,
    /// Taken when a large scan starts, and kept until the query ends.
    scan_turn: Arc<OnceLock<Option<Claim<()>>>>,
    pub(super) sieves: Arc<Sieves>,
    /// Its reader only adds the rows of rollups up.
    pub(super) is_for_sums: bool,
}

impl Reading {
    pub fn new(core: &Arc<Core>, snapshot: Arc<Snapshot>) -> Self {
        Self {
            core: Arc::clone(core),
            snapshot,
            owner: None,
            tenant: None,
            scan_turn: Arc::default(),
            sieves: Arc::default(),
            is_for_sums: false,
        }
    }

    /// Waits until there is memory for a large scan, which the pool of the queries does not count.
    pub fn wait_for_scan_turn(&self) -> Result<()> {
        match self.scan_turn.get_or_init(|| self.core.large_scans.claim_within((), LONGEST_WAIT)) {
            Some(_) => Ok(()),
            None => Err(Error::Unavailable("the server is busy with other large queries; try again".to_owned())),
        }
    }

    pub fn number(&self, arrangement: Arrangement) -> usize {
        self.core.layout.plan.number(arrangement)
    }

    /// Shows the id and the data of the live marks of these rows, in ascending order.
    pub fn marks_of(&self, marks: Arrangement, ids: &Ids, mut visit: impl FnMut(u64, &[u8])) -> Result<()> {
        self.marks_among(marks, ids, |id, data| {
            if ids.contains(id) {
                visit(id, data);
            }
        })
    }

    /// The same, but with the marks of some rows that lie between those.
    pub fn marks_among(&self, marks: Arrangement, ids: &Ids, mut visit: impl FnMut(u64, &[u8])) -> Result<()> {
        let (number, view, mut rest) = (self.number(marks), &self.snapshot.view, ids.iter());
        if view.reports.iter().all(|report| report.updates[number] == 0) {
            return Ok(());
        }
        while let Some(first) = rest.next() {
            let last = (first | keys::MARK_BITS).min(ids.max().unwrap_or(first));
            view.for_each_page(number, Side::Live, keys::mark(first)..=keys::mark(last), |page| {
                page.for_each(|key, data, _| visit(keys::mark(key), data))
            })?;
            rest.advance_to(last + 1);
        }
        Ok(())
    }

    /// Shows the id, the data and the count of every mark.
    pub fn all_marks(&self, marks: Arrangement, side: Side, mut visit: impl FnMut(u64, &[u8], i64)) -> Result<()> {
        self.snapshot.view.for_each_page(self.number(marks), side, 0..=u64::MAX, |page| {
            page.for_each(|key, data, difference| visit(keys::mark(key), data, lanes::count(difference)))
        })
    }

    /// Which of these rows the dataflow holds to be repeats.
    pub fn repeats_among(&self, ids: &Ids) -> Result<Ids> {
        let mut repeats = Ids::new();
        self.marks_of(Arrangement::Repeats, ids, |id, _| _ = repeats.insert(id))?;
        Ok(repeats)
    }
}

impl Source for Reading {
    fn epoch(&self) -> u64 {
        self.snapshot.catalog.epoch
    }

    fn check_memory(&self) -> Result<()> {
        self.core.cluster.check_memory()
    }

    fn for_sums(&self) -> Option<Arc<dyn Source>> {
        Some(Arc::new(Self { is_for_sums: true, ..self.clone() }))
    }

    fn stream(&self, scan: StreamScan) -> Vec<Part> {
        self.stream_parts(scan)
    }

    fn stream_rows(&self, stream: usize) -> u64 {
        let table = self.snapshot.catalog.tables.get(self.core.stream_name(stream));
        table.map_or(0, |table| table.shown().map(|(_, day)| day.rows()).sum())
    }

    fn days(&self, stream: usize, days: RangeInclusive<i32>) -> Vec<(i32, bool)> {
        let table = self.snapshot.catalog.tables.get(self.core.stream_name(stream));
        let shown = table.into_iter().flat_map(|table| table.shown()).filter(|(number, _)| days.contains(number));
        let known = shown.filter(|(_, day)| day.copy().is_some() || day.live_rows() > 0);
        known.map(|(number, day)| (number, day.copy().is_some())).collect()
    }

    fn rollup(&self, rollup: usize, columns: &[usize], first: Option<&[ScalarValue]>) -> Vec<Part> {
        self.rollup_parts(rollup, columns, first)
    }

    fn dimension(&self, dimension: usize, columns: &[usize], among: Option<(usize, &[ScalarValue])>) -> Vec<Part> {
        self.dimension_parts(dimension, columns, among)
    }

    fn dimension_rows(&self, dimension: usize) -> u64 {
        self.rows_in_dimension(dimension)
    }

    fn attributes(&self, dimension: usize) -> Result<Attributes> {
        let current = self.current(dimension)?;
        Ok(Arc::new(move |keys, column| Ok(current.attributes(keys, &[column])?.remove(0))))
    }

    fn system_tables(&self) -> Vec<(&'static str, SchemaRef)> {
        system::schemas(&self.core.pipeline)
    }

    fn system(&self, name: &str, columns: &[usize]) -> Vec<Part> {
        self.system_parts(name, columns)
    }
}
