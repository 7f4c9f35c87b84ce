//! The changes that feeds have given, kept so that a reader can take up where it left off.
//!
//! The journal is a chain of create-only records, `journal/n`: one that holds every feed's whole history,
//! and after it those that add to them. Small frames ride in the records until enough have gathered for a pack.
//!
//! ```text
//! record = bincode of (epoch, entry), CRC-32 of that (4 bytes, little-endian)
//! pack   = bincode of frames
//! frame  = epoch, time, and rows as an Arrow IPC stream under zstd
//! ```

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::ipc::reader::StreamReader;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Files, Objects, StoredFile, ipc};
use crate::{Error, Result};

const FOLDER: &str = "journal";
pub(super) const PACK_FOLDER: &str = "changes";
const PACK_BYTES: usize = 4 << 20;
/// After so many records, a whole one is due. This bounds the time that opening takes.
const MOST_RECORDS: u64 = 4096;

fn internal(error: impl std::fmt::Display) -> Error {
    Error::Internal(error.to_string())
}

/// Some of the changes of one epoch.
#[derive(Clone, Serialize, Deserialize)]
pub struct Frame {
    pub epoch: u64,
    /// When it was made, in microseconds.
    time: i64,
    rows: Bytes,
}

impl Frame {
    pub fn new(epoch: u64, rows: &RecordBatch) -> Result<Self> {
        let mut stream = Vec::new();
        ipc::write(&mut stream, std::slice::from_ref(rows))?;
        let mut rows = zstd::bulk::compress(&stream, 1).map_err(internal)?;
        rows.shrink_to_fit();
        Ok(Self { epoch, time: chrono::Utc::now().timestamp_micros(), rows: rows.into() })
    }

    pub(super) fn read_pack(files: &Files, pack: &StoredFile) -> Result<Vec<Self>> {
        let bytes = files.read(pack, std::slice::from_ref(&(0..pack.size)))?.concat();
        bincode::deserialize(&bytes).map_err(|error| files.objects.damaged(&pack.name, error))
    }

    pub fn rows(&self) -> Result<RecordBatch> {
        let mut reader = StreamReader::try_new(zstd::Decoder::with_buffer(&self.rows[..]).map_err(internal)?, None)?;
        Ok(reader.next().ok_or_else(|| internal("a frame has no rows"))??)
    }
}

/// A file of frames, with the epoch and the time of the last.
#[derive(Clone, Serialize, Deserialize)]
pub struct Pack {
    pub epoch: u64,
    time: i64,
    file: Arc<StoredFile>,
}

impl Pack {
    pub fn frames(&self, files: &Files) -> Result<Vec<Frame>> {
        Frame::read_pack(files, &self.file)
    }
}

/// Frames in the order of their epochs: those in packs, and then the loose ones.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Frames {
    pub packs: Vec<Pack>,
    pub loose: Vec<Frame>,
}

fn bytes_of(frames: &[Frame]) -> usize {
    frames.iter().map(|frame| frame.rows.len()).sum()
}

impl Frames {
    pub fn is_empty(&self) -> bool {
        self.packs.is_empty() && self.loose.is_empty()
    }

    /// Those of later epochs than `epoch`, and in the first pack maybe others.
    pub fn after(&self, epoch: u64) -> (&[Pack], &[Frame]) {
        let packs = &self.packs[self.packs.partition_point(|pack| pack.epoch <= epoch)..];
        (packs, &self.loose[self.loose.partition_point(|frame| frame.epoch <= epoch)..])
    }

    /// Takes on what an [`Addition`] has gathered.
    pub fn extend(&mut self, addition: Self) {
        if !addition.packs.is_empty() {
            self.loose.clear();
        }
        self.packs.extend(addition.packs);
        self.loose.extend(addition.loose);
    }
}

/// Gathers frames to add to others, in bounded memory. Its first pack takes in the loose frames of those.
pub struct Addition {
    frames: Frames,
    bytes: usize,
}

impl Addition {
    pub fn to(earlier: &Frames) -> Self {
        Self { frames: Frames::default(), bytes: bytes_of(&earlier.loose) }
    }

    pub fn push(&mut self, frame: Frame, files: &Files, earlier_loose: impl FnOnce() -> Vec<Frame>) -> Result<()> {
        let (epoch, time) = (frame.epoch, frame.time);
        self.bytes += frame.rows.len();
        self.frames.loose.push(frame);
        if self.bytes >= PACK_BYTES {
            let mut frames = if self.frames.packs.is_empty() { earlier_loose() } else { Vec::new() };
            frames.append(&mut self.frames.loose);
            let file = files.write(PACK_FOLDER, "pack", bincode::serialize(&frames).map_err(internal)?.into())?;
            self.frames.packs.push(Pack { epoch, time, file });
            self.bytes = 0;
        }
        Ok(())
    }

    pub fn finish(self) -> Frames {
        self.frames
    }
}

/// How far a feed's changes have reached a destination.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Delivered {
    pub to: String,
    pub epoch: u64,
    /// The last epoch of a batch that may have been begun, and must be done again in the same way.
    pub planned: Option<u64>,
}

/// What one feed has given.
#[derive(Clone, Serialize, Deserialize)]
pub struct History {
    /// Tells it from other histories, in this store and in others.
    pub id: u64,
    /// Differs when the table has another meaning, and the history is void.
    pub signature: String,
    /// It has every change after this epoch.
    pub floor: u64,
    pub frames: Frames,
    pub delivered: Option<Delivered>,
}

impl History {
    pub fn new(signature: String, floor: u64) -> Self {
        Self { id: rand::random(), signature, floor, frames: Frames::default(), delivered: None }
    }

    /// The last epoch, up to `limit`, that has frames which can go because they were made before `time`.
    pub fn older_than(&self, time: i64, limit: u64) -> Option<u64> {
        let packs = self.frames.packs.iter().map(|pack| (pack.epoch, pack.time));
        let all = packs.chain(self.frames.loose.iter().map(|frame| (frame.epoch, frame.time)));
        all.take_while(|&(epoch, made)| epoch <= limit && made < time).last().map(|(epoch, _)| epoch)
    }

    pub fn forget_until(&mut self, epoch: u64) {
        let (packs, loose) = self.frames.after(epoch);
        self.frames = Frames { packs: packs.to_vec(), loose: loose.to_vec() };
        self.floor = self.floor.max(epoch);
    }
}

/// By the feeds' names.
pub type Histories = BTreeMap<String, History>;

#[derive(Serialize, Deserialize)]
pub enum Entry {
    Whole(Histories),
    Added(BTreeMap<String, Frames>),
    Delivered(String, Delivered),
}

/// The writing end of the journal.
pub struct Journal {
    files: Arc<Files>,
    /// Every feed's changes up to here are recorded.
    epoch: u64,
    /// The numbers of the records that are there.
    records: std::ops::Range<u64>,
}

fn name(number: u64) -> String {
    format!("{FOLDER}/{number:020}")
}

fn read(objects: &Objects, name: &str) -> Result<(u64, Entry)> {
    let bytes = objects.get(name)?;
    let whole = bytes.split_last_chunk().filter(|(body, sum)| crc32fast::hash(body).to_le_bytes() == **sum);
    whole
        .and_then(|(body, _)| bincode::deserialize(body).ok())
        .ok_or_else(|| objects.damaged(name, "fails its checksum"))
}

impl Journal {
    pub fn open(files: &Arc<Files>) -> Result<(Self, Histories)> {
        let objects = &files.objects;
        let numbers = objects.list_numbers(FOLDER)?;
        let records = numbers.first().copied().unwrap_or(0)..numbers.last().map_or(0, |last| last + 1);
        let (mut epoch, mut entries) = (0, Vec::new());
        for name in records.clone().rev().map(name) {
            let (at, entry) = read(objects, &name)?;
            epoch = epoch.max(at);
            entries.push(entry);
            if let Some(Entry::Whole(_)) = entries.last() {
                break;
            }
        }
        if entries.last().is_some_and(|oldest| !matches!(oldest, Entry::Whole(_))) {
            return Err(objects.damaged(FOLDER, "lacks its first records"));
        }
        let mut histories = Histories::new();
        for entry in entries.into_iter().rev() {
            match entry {
                Entry::Whole(whole) => histories = whole,
                Entry::Added(added) => {
                    for (name, frames) in added {
                        histories.entry(name).and_modify(|history| history.frames.extend(frames));
                    }
                }
                Entry::Delivered(name, to) => _ = histories.entry(name).and_modify(|feed| feed.delivered = Some(to)),
            }
        }
        histories.values().flat_map(|history| &history.frames.packs).for_each(|pack| files.adopt(&pack.file));
        Ok((Self { files: Arc::clone(files), epoch, records }, histories))
    }

    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Reads every record again.
    pub fn verify(&self) -> Vec<Result<()>> {
        self.records.clone().map(|number| read(&self.files.objects, &name(number)).map(drop)).collect()
    }

    /// Whether the next entry should be a whole one.
    pub fn is_long(&self) -> bool {
        self.records.end - self.records.start > MOST_RECORDS
    }

    /// Makes an entry durable, and with it that all changes up to `epoch` are recorded. After an error, the
    /// journal must be opened again.
    pub fn write(&mut self, epoch: u64, entry: &Entry) -> Result<()> {
        let (objects, number) = (&self.files.objects, self.records.end);
        let mut bytes = bincode::serialize(&(epoch, entry)).map_err(internal)?;
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        // A put that was sent twice finds its own record.
        let bytes = Bytes::from(bytes);
        if !objects.create(&name(number), bytes.clone().into())? && objects.find(&name(number))? != Some(bytes) {
            return Err(Error::Unavailable(format!("another trueup wrote {}", objects.locate(&name(number)))));
        }
        // A later writer that has deleted that number, so that it could be made again, has deleted our first too.
        if number > self.records.start && objects.size(&name(self.records.start))?.is_none() {
            return Err(Error::Unavailable(format!("another trueup has cut {}", objects.locate(FOLDER))));
        }
        (self.epoch, self.records.end) = (epoch, number + 1);
        if let Entry::Whole(_) = entry {
            objects.delete((self.records.start..number).map(name).collect())?;
            objects.delete_unfinished(FOLDER);
            self.records.start = number;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_writer_that_slept_through_a_take_over_records_nothing() {
        let (folder, runtime) = (tempfile::tempdir().unwrap(), tokio::runtime::Runtime::new().unwrap());
        let files = Arc::new(Files::new(Objects::in_folder(folder.path(), runtime.handle().clone()).unwrap()));
        let (mut stale, whole) = (Journal::open(&files).unwrap().0, Entry::Whole(Histories::new()));
        stale.write(1, &whole).unwrap();
        let mut later = Journal::open(&files).unwrap().0;
        later.write(1, &whole).and_then(|()| later.write(3, &whole)).unwrap();
        assert!(stale.write(2, &Entry::Added(BTreeMap::new())).is_err());
        assert_eq!(Journal::open(&files).unwrap().0.epoch(), 3);
    }
}
