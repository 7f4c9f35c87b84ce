//! Corrections and undo: the rows that differ go into the staged view, and one commit switches to it.
//!
//! Until that commit nothing durable names them, so a failure or a crash just drops them.

use std::sync::Arc;

use arrow::array::RecordBatch;
use parking_lot::Mutex;
use trueup_dataflows::Arrangement;

use super::core::{Core, date, staged};
use super::ledger;
use super::matching::{Compared, Matching};
use super::pieces::{Heap, Shelf, checksum};
use super::snapshot::{Reading, Snapshot};
use super::write::Turn;
use crate::cluster::{Command, Feed};
use crate::parallel::{Claim, both};
use crate::store::{Action, Catalog, Change, Copy, Day, Ids, Job, Segment, StreamChange};
use crate::{Error, Result};

/// Each worker releases this many staged rows at a time, so that live rows get their turn in between; more if none come.
const RELEASE_UPDATES: usize = 128 << 10;

/// The right to stage. Dropping it abandons whatever was staged and not switched.
struct Staging {
    core: Arc<Core>,
    /// The days that are being replaced: stream, number, and what it held at the start.
    days: Vec<(usize, i32, Arc<Day>)>,
    _turn: Claim<Turn>,
}

/// Refuses days that are past retention.
fn check_open<'a>(core: &Core, catalog: &Catalog, days: impl Iterator<Item = &'a ledger::StagedDay>) -> Result<()> {
    for &ledger::StagedDay { stream, day, .. } in days {
        let name = core.stream_name(stream);
        if let Some(line) = catalog.tables.get(name).and_then(|table| table.line).filter(|&line| day < line) {
            let (day, line) = (date(day), date(line));
            return Err(Error::Refused(format!("{day} is past the retention of `{name}`, which starts on {line}")));
        }
    }
    Ok(())
}

impl Core {
    /// Lets the staged rows take effect in the staged view, which can then be read or switched to.
    pub fn release_staged(&self) -> Result<Arc<Snapshot>> {
        for keyed in 0..self.layout.plan.number(Arrangement::Repeats) {
            let updates = || if self.applier.is_quiet() { 4 * RELEASE_UPDATES } else { RELEASE_UPDATES };
            let release = || self.applier.command(Command::Release { arrangement: keyed, updates: updates() }).wait();
            while !release()?.view.reports.iter().all(|report| report.released[keyed]) {}
        }
        self.applier.command(Command::None).wait()
    }
}

impl Staging {
    /// From now on, live rows for the days that `choose` gives count in the right views only.
    fn begin(core: &Arc<Core>, choose: impl FnOnce(&Catalog) -> Result<Vec<ledger::StagedDay>>) -> Result<Self> {
        let turn = core.turns.claim(Turn::Staging);
        let mut book = core.ledger.lock();
        let chosen = choose(&book.catalog)?;
        check_open(core, &book.catalog, chosen.iter())?;
        let held = |stream, day| book.catalog.day(core.stream_name(stream), day).cloned().unwrap_or_default();
        let days = chosen.iter().map(|staged| (staged.stream, staged.day, held(staged.stream, staged.day))).collect();
        book.staging = chosen;
        Ok(Self { core: Arc::clone(core), days, _turn: turn })
    }

    /// Releases the staged rows, checks them on every worker, and works out what a switch would change.
    fn prepare(self, streams: Vec<StreamChange>, removed: &Ids, plan: Plan) -> Result<Prepared> {
        let reading = Reading::new(&self.core, self.core.release_staged()?);
        let verified = || reading.snapshot.view.verify_staged().and_then(|()| reading.unmatched(removed));
        let (unmatched, rollups) = both(verified, || reading.rollup_changes());
        let change = Change { streams, unmatched: unmatched?, rollups: rollups? };
        Ok(Prepared { staging: self, change, plan })
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        let mut book = self.core.ledger.lock();
        if !std::mem::take(&mut book.staging).is_empty() {
            book.publish(Vec::new(), Command::Abandon);
        }
    }
}

/// What has been offered of one stream.
#[derive(Default)]
struct Offered {
    rows: u64,
    checksum: u64,
    /// New rows that have not been written yet.
    gathering: Heap,
    added: Vec<Arc<Segment>>,
}

/// Takes the new rows of a day's streams to files and to the staged view.
struct Additions {
    staging: Staging,
    /// In the order of `staging.days`.
    offered: Vec<Mutex<Offered>>,
}

impl Additions {
    fn of(&self, stream: usize) -> Result<(i32, &Mutex<Offered>)> {
        let place = self.staging.days.iter().position(|day| day.0 == stream);
        let place =
            place.ok_or_else(|| Error::Internal("rows were offered for a stream that is not staged".to_owned()))?;
        Ok((self.staging.days[place].1, &self.offered[place]))
    }

    /// `known` is the rows' checksum, if that is at hand.
    fn add(&self, stream: usize, rows: RecordBatch, known: Option<u64>) -> Result<()> {
        if rows.num_rows() == 0 {
            return Ok(());
        }
        let checksum = known.map_or_else(|| checksum(&rows), Ok)?;
        self.of(stream)?.1.lock().gathering.absorb(Heap::of(rows, checksum));
        self.write(stream, self.staging.core.budget.group_bytes)
    }

    /// Writes and stages the gathered rows, if they take at least `least_bytes`.
    fn write(&self, stream: usize, least_bytes: usize) -> Result<()> {
        let (core, (day, offered)) = (&self.staging.core, self.of(stream)?);
        let heap = match &mut offered.lock().gathering {
            heap if heap.bytes < least_bytes || heap.batches.is_empty() => return Ok(()),
            heap => std::mem::take(heap),
        };
        let (piece, mut slices) = (core.piece(stream, Shelf::Rows, day, heap, false)?, core.slices());
        piece.rows().try_for_each(|rows| slices.push(Feed { stream, weight: staged(1), rows }))?;
        offered.lock().added.push(piece.segment);
        slices.flush()
    }
}

/// A day's replacement, while its rows come in.
pub struct StagedDay {
    additions: Additions,
    matching: Matching,
}

impl StagedDay {
    pub(super) fn begin(core: &Arc<Core>, day: i32, streams: &[usize]) -> Result<Self> {
        if day >= core.today() {
            let zone = core.pipeline.timezone.name();
            return Err(Error::Refused(format!("{} has not ended in {zone}; correct it when it has", date(day))));
        }
        let chosen = streams.iter().map(|&stream| ledger::StagedDay { stream, day, live: false });
        let staging = Staging::begin(core, |_| Ok(chosen.collect()))?;
        let days: Vec<_> = staging.days.iter().map(|(stream, _, day)| (*stream, Arc::clone(day))).collect();
        let offered = days.iter().map(|_| Mutex::default()).collect();
        Ok(Self { matching: Matching::new(core, &days)?, additions: Additions { staging, offered } })
    }

    /// Takes rows of the new copy, all within the day. Several threads may call it at once.
    pub fn offer(&self, stream: usize, rows: RecordBatch) -> Result<()> {
        let Compared { new, checksum } = self.matching.offer(stream, &rows)?;
        {
            let mut offered = self.additions.of(stream)?.1.lock();
            offered.rows += rows.num_rows() as u64;
            offered.checksum = offered.checksum.wrapping_add(checksum);
        }
        let known = (new.num_rows() == rows.num_rows()).then_some(checksum);
        self.additions.add(stream, new, known)
    }

    /// Retracts the rows that were not offered, and verifies that the staged day is the one that was read.
    pub fn finish(self) -> Result<Prepared> {
        let Self { additions, matching } = self;
        let core = Arc::clone(&additions.staging.core);
        let streams: Vec<usize> = additions.staging.days.iter().map(|day| day.0).collect();
        let write_all = || streams.iter().try_for_each(|&stream| additions.write(stream, 0));
        let finish = || matching.finish(&streams, |stream, rows| additions.add(stream, rows, None));
        let (removed, written) = both(|| finish().and_then(|removed| write_all().map(|()| removed)), write_all);
        let removed = written.and(removed)?;

        let Additions { staging, offered } = additions;
        let (mut changes, mut copies) = (Vec::new(), Vec::new());
        let (mut read_checksum, mut staged_checksum) = (0_u64, removed.checksum.wrapping_neg());
        for (&(stream, number, ref day), offered) in staging.days.iter().zip(offered) {
            let Offered { rows, checksum, added, .. } = offered.into_inner();
            let (old, new) = (day.ids(), added.iter().fold(Ids::new(), |ids, segment| ids | &segment.ids));
            // Settled repeats are not in the dataflow.
            core.send_rows(stream, day, &((&old & &removed.ids) - &day.settled), staged(-1))?;
            let mut ids = (&old - &removed.ids) | &new;
            ids.optimize();
            if ids.len() != rows {
                let name = core.stream_name(stream);
                return Err(Error::Internal(format!("{rows} rows of `{name}` were read, but {} staged", ids.len())));
            }
            let checksums = added.iter().map(|segment| segment.checksum).chain([day.checksum()]);
            staged_checksum = checksums.fold(staged_checksum, u64::wrapping_add);
            read_checksum = read_checksum.wrapping_add(checksum);
            changes.push(stream_change(&core, stream, number, &old, &ids));
            copies.push((Copy { correction: String::new(), ids, checksum }, added));
        }
        if staged_checksum != read_checksum {
            return Err(Error::Internal(format!(
                "the rows were read with checksum {read_checksum:016x}, but staged with {staged_checksum:016x}"
            )));
        }
        staging.prepare(changes, &removed.ids, Plan::Correct(copies))
    }
}

fn stream_change(core: &Core, stream: usize, day: i32, before: &Ids, after: &Ids) -> StreamChange {
    StreamChange {
        stream: core.stream_name(stream).to_owned(),
        day: date(day),
        before: before.len(),
        after: after.len(),
        added: after.difference_len(before),
        removed: before.difference_len(after),
    }
}

/// Stages what each day of a correction would show without it.
pub fn undo(core: &Arc<Core>, correction: &str) -> Result<Prepared> {
    let without = |day: &Day| {
        let mut day = day.clone();
        day.withdraw(correction);
        day
    };
    let staging = Staging::begin(core, |catalog| {
        let mut chosen = Vec::new();
        for (table, number, day) in catalog.copies_of(correction) {
            chosen.push(ledger::StagedDay {
                stream: core.pipeline.stream(table)?,
                day: number,
                live: without(day).copy().is_none(),
            });
        }
        let inactive = || {
            Error::NotFound(format!("{correction} is no active correction: it was undone, purged or is past retention"))
        };
        if chosen.is_empty() { Err(inactive()) } else { Ok(chosen) }
    })?;
    let (mut changes, mut removed) = (Vec::new(), Ids::new());
    for &(stream, number, ref before) in &staging.days {
        let after = without(before);
        core.send_difference(stream, before, &after, staged)?;
        let (old, new) = (before.ids(), after.ids());
        changes.push(stream_change(core, stream, number, &old, &new));
        removed |= old - new;
    }
    staging.prepare(changes, &removed, Plan::Undo(correction.to_owned()))
}

/// Withdraws every copy that a newer one hides. No table changes. Returns how many days had such copies.
pub fn purge(core: &Core) -> Result<usize> {
    let _turn = core.turns.claim(Turn::Staging);
    let (mut book, mut actions, mut days) = (core.ledger.lock(), Vec::new(), 0);
    for (table, day, stored) in book.catalog.days().filter(|(.., day)| day.copies.len() > 1) {
        let withdraw =
            |copy: &Arc<Copy>| Action::Withdraw { table: table.to_owned(), day, correction: copy.correction.clone() };
        actions.extend(stored.copies.iter().rev().skip(1).map(withdraw));
        days += 1;
    }
    book.commit(actions, Command::None).map(|_| days)
}

enum Plan {
    /// For each staged day, its copy, as yet unnamed, and the segments that it adds.
    Correct(Vec<(Copy, Vec<Arc<Segment>>)>),
    Undo(String),
}

/// A correction or an undo that is staged and verified.
pub struct Prepared {
    staging: Staging,
    change: Change,
    plan: Plan,
}

impl Prepared {
    pub fn change(&self) -> &Change {
        &self.change
    }

    /// The active correction from which every given stream's day already shows exactly these rows.
    pub fn same_as(&self) -> Option<&str> {
        let mut shown = self.staging.days.iter().map(|(.., day)| day.copy().map(|copy| copy.correction.as_str()));
        let first = shown.next()??;
        let unchanged = self.change.streams.iter().all(|stream| stream.added + stream.removed == 0);
        (matches!(self.plan, Plan::Correct(_)) && unchanged && shown.all(|other| other == Some(first))).then_some(first)
    }

    /// Switches every table on every worker, and saves the job, in one commit. A correction takes the job's id.
    pub fn switch(self, job: Job) -> Result<u64> {
        let core = &self.staging.core;
        let days = self.staging.days.iter().map(|&(stream, day, _)| (core.stream_name(stream).to_owned(), day));
        let mut actions: Vec<Action> = match self.plan {
            Plan::Undo(id) => {
                days.map(|(table, day)| Action::Withdraw { table, day, correction: id.clone() }).collect()
            }
            Plan::Correct(copies) => {
                let named = |copy| Arc::new(Copy { correction: job.id.clone(), ..copy });
                days.zip(copies)
                    .map(|((table, day), (copy, added))| Action::Correct { table, day, copy: named(copy), added })
                    .collect()
            }
        };
        actions.push(Action::Job(Arc::new(job)));
        let (epoch, visible) = {
            let mut book = core.ledger.lock();
            check_open(core, &book.catalog, book.staging.iter())?;
            let visible = book.commit(actions, Command::Switch)?;
            book.staging.clear();
            (book.catalog.epoch, visible)
        };
        visible.wait().map(|_| epoch)
    }
}
