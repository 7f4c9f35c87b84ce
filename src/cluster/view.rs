//! Every arrangement of every worker after one step, readable from any thread.

use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::Bytes;
use trueup_dataflows::{Batch, Builder, Contents, Merge, Record, Slice, Sorter, Tally, keys};

use super::member::Member;
use super::protocol::{PageRequest, Reply, Report, Request, Side};
use super::{Cache, unexpected};
use crate::{Error, Result};

/// About how many updates a page has. All updates of one key are on one page.
const PAGE_UPDATES: usize = 16 << 10;

/// One worker's snapshot.
pub struct Shard {
    pub report: Report,
    /// By arrangement; the first `keyed` hold rows.
    pub contents: Vec<Contents>,
    pub added: Vec<Vec<Slice>>,
    pub keyed: usize,
}

impl Shard {
    /// The first updates in a range of keys, and the last key that they cover.
    fn page(&self, request: &PageRequest, cache: &Cache) -> Result<(Vec<Slice>, u64)> {
        let contents = &self.contents[request.arrangement];
        let both;
        let all = match request.side {
            Side::Corrected => {
                both = [&contents.live[..], &contents.staged].concat();
                &both
            }
            Side::Live => &contents.live,
            Side::Staged => &contents.staged,
            Side::Added => &self.added[request.arrangement],
        };
        let slices = Slice::restrict_all(all, &request.keys);
        let (slices, last) = match Slice::cut(&slices, PAGE_UPDATES).map(|last| last.max(*request.keys.start())) {
            Some(last) => (Slice::restrict_all(&slices, &(*request.keys.start()..=last)), last),
            None => (slices, *request.keys.end()),
        };
        cache.check(all)?;
        Ok((slices, last))
    }

    /// A page as one batch, to send to the leader.
    pub fn merged_page(&self, request: &PageRequest, cache: &Cache) -> Result<(Option<Bytes>, u64)> {
        let (slices, last) = self.page(request, cache)?;
        let mut builder = Builder::in_memory(0, slices.iter().map(Slice::size).sum(), false);
        Page { slices, cache }.for_each(|key, data, difference| builder.push(key, Record { data, difference }))?;
        Ok((builder.seal().map(|slice| slice.batch.bytes().clone()), last))
    }

    /// Gives `sorter` the live updates of `keys`, which ascend.
    pub fn gather(&self, arrangement: usize, keys: &[u64], cache: &Cache, sorter: &mut Sorter) -> Result<()> {
        let slices = &self.contents[arrangement].live;
        for slice in slices {
            if arrangement < self.keyed {
                slice.locate(keys, |index, found| found.for_each(|at| sorter.push(keys[index], slice.record(at))));
                continue;
            }
            for &key in keys {
                slice.restrict(&(key..=key)).updates().for_each(|(key, record)| sorter.push(key, record));
            }
        }
        cache.check(slices)
    }

    pub fn staged_tally(&self) -> Tally {
        Tally::of(self.contents[..self.keyed].iter().flat_map(|contents| &contents.staged))
    }
}

/// Some of an arrangement's updates.
pub struct Page<'c> {
    slices: Vec<Slice>,
    cache: &'c Cache,
}

impl Page<'_> {
    /// No fewer than its updates.
    pub fn capacity(&self) -> usize {
        self.slices.iter().map(|slice| slice.range.len()).sum()
    }

    /// Shows the key, data and difference of each update, in order, with equal ones added up.
    #[inline]
    pub fn for_each<'a>(&'a self, visit: impl FnMut(u64, &'a [u8], &[u8])) -> Result<()> {
        Merge::new(&self.slices).for_each(visit).or_else(|_| self.cache.check(&self.slices))
    }

    /// The same in any order, and with nothing added up, which is quicker.
    #[inline]
    pub fn for_each_unmerged<'a>(&'a self, mut visit: impl FnMut(&'a [u8], &'a [u8])) -> Result<()> {
        for slice in &self.slices {
            for (_, record) in slice.updates() {
                visit(record.data, record.difference);
            }
        }
        self.cache.check(&self.slices)
    }
}

pub struct View {
    pub(super) step: u64,
    /// By worker.
    pub reports: Vec<Report>,
    pub(super) local: Arc<[Shard]>,
    pub(super) members: Arc<[Member]>,
    pub(super) cache: Arc<Cache>,
}

impl View {
    pub fn workers_in_a_process(&self) -> usize {
        self.local.len()
    }

    /// The member that has a worker, unless it is here, and the worker's place in its process.
    fn home(&self, worker: usize) -> (Option<&Member>, usize) {
        ((worker / self.local.len()).checked_sub(1).map(|member| &self.members[member]), worker % self.local.len())
    }

    /// Takes the first page of `keys` off it. `None` when no keys are left.
    pub fn next_page(
        &self,
        arrangement: usize,
        side: Side,
        keys: &mut RangeInclusive<u64>,
    ) -> Result<Option<Page<'_>>> {
        if keys.is_empty() {
            return Ok(None);
        }
        let worker = keys::owner(*keys.start(), self.reports.len());
        let end = *keys.end().min(keys::owned(worker, self.reports.len()).end());
        let page = PageRequest { arrangement, side, keys: *keys.start()..=end };
        let (slices, last) = match self.home(worker) {
            (None, shard) => self.local[shard].page(&page, &self.cache)?,
            (Some(member), shard) => match member.send(&Request::Page { step: self.step, shard, page })?.reply()? {
                Reply::Page(batch, last) => {
                    (batch.map(|bytes| Batch::trusted(None, bytes).into()).into_iter().collect(), last)
                }
                _ => return Err(unexpected()),
            },
        };
        *keys = last..=*keys.end();
        keys.next();
        Ok(Some(Page { slices, cache: &self.cache }))
    }

    /// What [`Self::at_keys`] gave, as a page.
    pub fn page_of(&self, updates: Option<Slice>) -> Page<'_> {
        Page { slices: Vec::from_iter(updates), cache: &self.cache }
    }

    /// Shows every page of `keys` to `visit`.
    pub fn for_each_page(
        &self,
        arrangement: usize,
        side: Side,
        mut keys: RangeInclusive<u64>,
        mut visit: impl FnMut(&Page<'_>) -> Result<()>,
    ) -> Result<()> {
        while let Some(page) = self.next_page(arrangement, side, &mut keys)? {
            visit(&page)?;
        }
        Ok(())
    }

    /// The live updates of `keys`, which ascend, added up.
    pub fn at_keys(&self, arrangement: usize, keys: &[u64]) -> Result<Option<Slice>> {
        let (mut sorter, owner) = (Sorter::default(), |key: &u64| keys::owner(*key, self.reports.len()));
        for keys in keys.chunk_by(|a, b| owner(a) == owner(b)) {
            match self.home(owner(&keys[0])) {
                (None, shard) => self.local[shard].gather(arrangement, keys, &self.cache, &mut sorter)?,
                (Some(member), shard) => {
                    let request = Request::AtKeys { step: self.step, shard, arrangement, keys: keys.to_vec() };
                    let Reply::AtKeys(batch) = member.send(&request)?.reply()? else { return Err(unexpected()) };
                    let slice = batch.map(|bytes| Slice::from(Batch::trusted(None, bytes)));
                    slice.iter().flat_map(Slice::updates).for_each(|(key, record)| sorter.push(key, record));
                }
            }
        }
        Ok(sorter.finish(false))
    }

    /// Checks, for each worker, that the staged rows it holds are those that were sent to it.
    pub fn verify_staged(&self) -> Result<()> {
        let tally = |worker| match self.home(worker) {
            (None, shard) => Ok(self.local[shard].staged_tally()),
            (Some(member), shard) => match member.send(&Request::StagedTally { step: self.step, shard })?.reply()? {
                Reply::StagedTally(tally) => Ok(tally),
                _ => Err(unexpected()),
            },
        };
        let tallies: Vec<_> = std::thread::scope(|scope| {
            let threads: Vec<_> = (0..self.reports.len()).map(|worker| scope.spawn(move || tally(worker))).collect();
            threads.into_iter().map(|thread| thread.join().unwrap_or_else(|_| Err(unexpected()))).collect()
        });
        for (worker, held) in tallies.into_iter().enumerate() {
            let sent: Tally = self.reports.iter().map(|report| report.staged_sent[worker]).sum();
            let held = held?;
            if held != sent {
                return Err(Error::Unavailable(format!(
                    "worker {worker} holds {} staged rows with checksum {:016x}, but was sent {} with {:016x}",
                    held.rows, held.checksum, sent.rows, sent.checksum
                )));
            }
        }
        Ok(())
    }
}
