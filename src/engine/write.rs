//! One input's way in: blocks are decoded side by side, gathered into groups, and committed in order.

use std::io::Read;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::core::Core;
use super::ledger::{Appended, Others};
use super::migration::Successor;
use super::pieces::Group;
use super::unended::with_ids;
use crate::decode::{Block, Mark, Origin, Reader};
use crate::metrics::METRICS;
use crate::parallel::{Claim, Ordered};
use crate::store::{Action, Counts, Receipt, Unended};
use crate::{Error, Result};

/// An input that trickles in is committed at least this often, as blocks of it arrive.
const LONGEST_GATHERING: Duration = Duration::from_secs(2);

/// How a write is kept from counting twice.
#[derive(Clone, Debug)]
pub enum Once {
    /// Not at all. The write is all or nothing, and limited in size.
    No,
    /// By an idempotency key. The write is all or nothing, and limited in size.
    Key(String),
    /// As a file of any size, known by its content. Written again it adds only what it has gained, and
    /// after a failure it resumes.
    Content,
}

/// What became of a write.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Written {
    /// Queries at this epoch or later see it.
    pub epoch: u64,
    /// Rows stored, shadowed ones included.
    pub accepted: u64,
    /// Rows that could not be read, and are in `system.rejected`.
    pub rejected: u64,
    /// Rows of a corrected day, which count only after an undo.
    pub shadowed: u64,
    /// Rows that `where` left out.
    pub filtered: u64,
    /// Records that had been written before.
    pub skipped: u64,
    /// Why the first few rows were rejected.
    pub reasons: Vec<String>,
    /// Declared columns that no row had, and a line that had been half written.
    pub notes: Vec<String>,
}

/// What only one thing may do at a time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Turn {
    /// Write under this receipt.
    Receipt(u128),
    /// Read a note, by the hash of its name, and then write it.
    Note(u128),
    /// Hold more than a group of an all-or-nothing write.
    LargeRequest,
    /// Stage a correction, or change what it would be compared with.
    Staging,
    /// Do a correction's job, or change the pipeline under it.
    Pipeline,
    /// Have a second core, which shares the folder of runs.
    Migration,
}

/// A decoded block.
struct Sorted {
    group: Group,
    mark: Mark,
    is_unended: bool,
}

/// The group that is being gathered, and those that are on their way.
pub struct Writer {
    core: Arc<Core>,
    stream: usize,
    /// The receipt's name, for a file.
    file: Option<u128>,
    /// The name under which the rows of an unended line are kept.
    unended_under: u128,
    group: Group,
    marks: Vec<Mark>,
    unended: Vec<Unended>,
    /// To be committed with the group.
    others: Others,
    began: Instant,
    /// When the group's first rows came. A source's writer may have idled since it `began`.
    arrived: Option<Instant>,
    room: Option<Claim<()>>,
    large: Option<Claim<Turn>>,
    committing: Ordered<(u64, u64)>,
    /// Hears when the last group handed over is durable, and disconnects if it failed.
    previous: Option<crossbeam_channel::Receiver<()>>,
    /// The counts and reasons of the groups handed over.
    total: Group,
    epoch: u64,
}

impl Core {
    pub fn write(self: &Arc<Self>, stream: usize, origin: Origin, once: &Once, input: impl Read) -> Result<Written> {
        self.failure.check().and_then(|()| self.files.check_writable())?;
        let name: Arc<str> = origin.name.as_str().into();
        let place = serde_json::json!([origin.name, origin.partition]).to_string();
        let mut reader = Reader::open(&self.pipeline, stream, origin, input, &self.scratch)?;
        let seed = self.seed.wrapping_add(self.times_dropped(stream));
        let hash = |kind: u8, bytes: &[u8]| {
            xxh3_128_with_seed(&[self.stream_name(stream).as_bytes(), &[kind], bytes].concat(), seed)
        };
        let (file, key) = match once {
            Once::No => (None, None),
            Once::Key(key) => (None, Some(hash(0, key.as_bytes()))),
            Once::Content => (Some(hash(1, &reader.head().to_le_bytes())), None),
        };
        let _turn = file.or(key).map(|receipt| self.turns.claim(Turn::Receipt(receipt)));
        if let Some((body, counts)) = key.map_or(Ok(None), |key| self.ledger.receipts.lock().keys.admit(key))? {
            return self.written_before(&mut reader, body, counts);
        }
        // A file is known by its first record. While that may still grow, only its name tells it from another.
        let (named, mut skipped, mut torn) = (hash(2, place.as_bytes()), 0, Vec::new());
        if let Some(file) = file {
            let prefixes;
            (prefixes, torn) = self.ledger.receipts.lock().of_file(file, named);
            skipped = reader.skip_known(&Vec::from_iter(prefixes.into_iter().map(|(end, hash)| Mark { end, hash })))?;
            torn.retain(|rows| reader.torn().iter().any(|mark| (mark.end, mark.hash) == rows.prefix));
        }

        let (mut writer, mut decoding) = (Writer::new(self, stream, file), self.ordered());
        let decode = |block: Block| {
            let (core, name) = (Arc::clone(self), Arc::clone(&name));
            let (mark, is_unended) = (block.mark(), block.is_unended);
            move || Ok(Sorted { mark, is_unended, group: core.group(stream, &name, block.decode()?)? })
        };
        writer.unended_under = file.filter(|_| skipped > 0).unwrap_or(named);
        let mut mended = None;
        if !torn.is_empty()
            && let Some(block) = reader.next_block()?
            && writer.take_in_place_of(&torn, decode(block)()?)?
        {
            mended = Some(format!("{name} was last loaded with half a line, whose row the whole line has replaced"));
        }
        let mut last = reader.next_block()?;
        writer.arrived = Some(Instant::now());
        while let Some(next) = if last.is_some() { reader.next_block()? } else { None } {
            writer.reserve();
            if let Some(sorted) = last.replace(next).map(|block| decoding.push(decode(block))).transpose()?.flatten() {
                writer.take(sorted)?;
            }
        }
        // The last block is decoded here, so that a small write changes threads as little as it can.
        let last = last.map(|block| decode(block)()).transpose()?;
        while let Some(sorted) = decoding.next()? {
            writer.take(sorted)?;
        }
        last.map(|sorted| writer.take(sorted)).transpose()?;
        let mut written = Written { skipped, ..writer.finish(key)? };
        written.notes.extend(mended);
        Ok(written)
    }

    /// The answer to a request whose key has been seen, provided that it is the same request.
    fn written_before(self: &Arc<Self>, reader: &mut Reader<impl Read>, body: u64, counts: Counts) -> Result<Written> {
        let mut hash = 0;
        while let Some(block) = reader.next_block()? {
            hash = block.mark().hash;
        }
        if hash as u64 != body {
            let message = "this Idempotency-Key was used for another body; give each request a key of its own";
            return Err(Error::Refused(message.to_owned()));
        }
        Ok(written(self.settled_epoch()?, counts))
    }

    /// Waits until all that is committed is visible.
    fn settled_epoch(self: &Arc<Self>) -> Result<u64> {
        let visible = self.ledger.lock().publish(Vec::new(), crate::cluster::Command::None);
        // The old core of a change is up to date no longer.
        self.successor.get().map_or_else(|| Ok(visible.wait()?.catalog.epoch), |next| next.core.settled_epoch())
    }

    /// How many earlier streams of this one's name have been dropped.
    pub fn times_dropped(&self, stream: usize) -> u64 {
        self.applier.snapshot().catalog.definition.drops.get(self.stream_name(stream)).copied().unwrap_or(0)
    }

    /// Rows that were decoded before the pipeline changed go on to the next core.
    fn commit_group(
        self: &Arc<Self>,
        stream: usize,
        group: Group,
        receipt: Option<Receipt>,
        others: Others,
        first: &dyn Fn() -> Result<()>,
    ) -> Result<Appended> {
        // Actions rest on what their source read from this core, so it must start again on the next.
        let successor = {
            let is_free = others.actions.is_empty();
            move || self.successor.get().filter(|_| is_free)
        };
        let pass_on = |next: &Successor, first| {
            let (stream, group) = next.convert(stream, &group)?;
            next.core.commit_group(stream, group, receipt.clone(), Others::default(), first)
        };
        if let Some(next) = successor() {
            return pass_on(next, first);
        }
        let pieces = group.heaps.iter().map(|(&(shelf, day), heap)| self.piece(stream, shelf, day, heap.clone(), true));
        let pieces = pieces.collect::<Result<Vec<_>>>()?;
        let placed = receipt.clone().map(|receipt| with_ids(receipt, &pieces));
        first()?;
        let appended = self.make_room_in_log().and_then(|()| self.ledger.append(pieces, placed, others));
        appended.or_else(|error| successor().map_or(Err(error), |next| pass_on(next, &|| Ok(()))))
    }
}

fn written(epoch: u64, Counts { accepted, rejected, shadowed, filtered }: Counts) -> Written {
    Written { epoch, accepted, rejected, shadowed, filtered, ..Written::default() }
}

impl Writer {
    pub fn new(core: &Arc<Core>, stream: usize, file: Option<u128>) -> Self {
        Self {
            core: Arc::clone(core),
            stream,
            file,
            unended_under: 0,
            group: Group::default(),
            marks: Vec::new(),
            unended: Vec::new(),
            others: Others::default(),
            began: Instant::now(),
            arrived: None,
            room: None,
            large: None,
            committing: Ordered::new(&core.runtime, core.budget.groups),
            previous: None,
            total: Group::default(),
            epoch: 0,
        }
    }

    /// Waits for room for a group. This is what slows a source down.
    pub fn reserve(&mut self) {
        self.arrived.get_or_insert_with(Instant::now);
        if self.room.is_none() {
            (self.room, self.began) = (Some(self.core.groups.claim(())), Instant::now());
        }
    }

    fn add(&mut self, Sorted { group, mark, is_unended }: Sorted) {
        self.marks.push(mark);
        if let Some(file) = self.file {
            if is_unended {
                self.unended.extend(self.core.unended_rows(self.stream, self.unended_under, mark, &group, &self.group));
            } else if !group.heaps.is_empty() {
                self.unended_under = file;
            }
        }
        self.group.absorb(group);
    }

    /// Commits a first block together with the retraction of the rows that half of its first line gave. Says whether
    /// any was a row of the stream.
    fn take_in_place_of(&mut self, torn: &[Unended], sorted: Sorted) -> Result<bool> {
        let is_row = torn.iter().any(|rows| rows.table == self.core.stream_name(self.stream));
        let _turn = is_row.then(|| self.core.turns.claim(Turn::Staging));
        self.others = self.core.retraction(self.stream, torn)?;
        let retracts = is_row && !self.others.actions.is_empty();
        self.add(sorted);
        let result = self.hand_over(None)()?;
        self.count(result);
        Ok(retracts)
    }

    fn take(&mut self, sorted: Sorted) -> Result<()> {
        self.add(sorted);
        if self.file.is_some() {
            return self.gather(Group::default(), Vec::new());
        }
        let (bytes, budget) = (self.group.bytes(), &self.core.budget);
        if bytes > budget.request_bytes {
            return Err(Error::TooLarge(format!(
                "the rows of one request may take {} MiB; split it, or send it as a file with `trueup load`",
                budget.request_bytes >> 20
            )));
        } else if bytes > budget.group_bytes && self.large.is_none() {
            self.large = Some(self.core.turns.claim(Turn::LargeRequest));
        }
        Ok(())
    }

    /// Adds rows that need not be committed with those that follow, and hands the group over if it is due.
    pub fn gather(&mut self, group: Group, actions: Vec<Action>) -> Result<()> {
        self.group.absorb(group);
        self.others.actions.extend(actions);
        let is_due = self.group.bytes() >= self.core.budget.group_bytes || self.began.elapsed() > LONGEST_GATHERING;
        if is_due && self.has_work() {
            let task = self.hand_over(None);
            self.committing.push(task)?.into_iter().for_each(|result| self.count(result));
            self.began = Instant::now();
        }
        Ok(())
    }

    fn has_work(&self) -> bool {
        !self.marks.is_empty() || !self.others.actions.is_empty() || !self.group.heaps.is_empty()
    }

    fn count(&mut self, (epoch, shadowed): (u64, u64)) {
        self.epoch = self.epoch.max(epoch);
        self.total.counts.shadowed += shadowed;
    }

    /// The task that commits the gathered group after the one before it. It gives the epoch and the rows shadowed.
    fn hand_over(&mut self, key: Option<u128>) -> impl FnOnce() -> Result<(u64, u64)> + Send + use<> {
        let (mut group, marks) = (std::mem::take(&mut self.group), std::mem::take(&mut self.marks));
        let (counts, unended) = (group.counts, std::mem::take(&mut self.unended));
        let arrived = self.arrived.take().unwrap_or_else(Instant::now);
        let (reasons, fields) = (std::mem::take(&mut group.reasons), std::mem::take(&mut group.fields));
        self.total.absorb(Group { counts, reasons, fields, ..Group::default() });
        let body = marks.last().map_or(0, |mark| mark.hash);
        let prefixes = marks.iter().map(|mark| (mark.end, mark.hash)).collect();
        let receipt = self.file.map(|head| Receipt::File { head, prefixes, unended });
        let time = || self.core.ledger.receipts.lock().keys.now();
        let receipt = receipt.or(key.map(|key| Receipt::Key { key, body, time: time(), counts }));
        let others = std::mem::take(&mut self.others);
        let (durable, next) = crossbeam_channel::bounded(1);
        let (core, stream, room, previous) =
            (Arc::clone(&self.core), self.stream, self.room.take(), self.previous.replace(next));
        move || {
            let failed =
                |_| Error::Unavailable("an earlier part of the file was not written; load it again".to_owned());
            let in_order = || previous.as_ref().map_or(Ok(()), |previous| previous.recv().map_err(failed));
            let Appended { epoch, shadowed, visible } = core.commit_group(stream, group, receipt, others, &in_order)?;
            _ = durable.send(());
            visible.wait()?;
            drop(room);
            METRICS.wrote(core.stream_name(stream), Counts { shadowed, ..counts }, arrived.elapsed());
            Ok((epoch, shadowed))
        }
    }

    pub fn finish(mut self, key: Option<u128>) -> Result<Written> {
        let last = self.has_work().then(|| self.hand_over(key)());
        self.total.absorb(std::mem::take(&mut self.group));
        while let Some(result) = self.committing.next()? {
            self.count(result);
        }
        last.transpose()?.into_iter().for_each(|result| self.count(result));
        let epoch = if self.epoch == 0 { self.core.settled_epoch()? } else { self.epoch };
        let notes = self.total.fields.absent_columns(&self.core.pipeline.streams[self.stream]);
        Ok(Written { reasons: std::mem::take(&mut self.total.reasons), notes, ..written(epoch, self.total.counts) })
    }
}
