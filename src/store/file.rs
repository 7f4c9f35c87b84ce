//! Immutable files with a checksum for every 64 KiB, deleted once nothing refers to them.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Objects;
use super::bin::Bin;
use super::trail::CHECKPOINTS;
use crate::{Error, Result};

const CHECKED_BYTES: u64 = 64 << 10;

/// Files are written in pieces of this size. For larger ones the kernel takes huge pages, which a virtual machine
/// must often get from its host first: that is up to five times as slow.
pub const WRITE_BYTES: usize = 64 << 10;

/// The folders whose every file is a [`StoredFile`].
const FOLDERS: [&str; 7] = [
    CHECKPOINTS,
    "rows",
    "rollups",
    "receipts",
    super::dimension::FOLDER,
    super::journal::PACK_FOLDER,
    super::report::FOLDER,
];

/// A file lives as long as an `Arc` of this does: in a catalog, a checkpoint, or a query that is running.
#[derive(Debug, Serialize, Deserialize)]
pub struct StoredFile {
    pub name: String,
    pub size: u64,
    /// The CRC-32 of each stretch, big-endian.
    #[serde(with = "hex_bytes")]
    checksums: Vec<u8>,
}

impl StoredFile {
    pub fn is_checkpoint(&self) -> bool {
        self.name.starts_with(CHECKPOINTS)
    }
}

mod hex_bytes {
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&hex::encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        hex::decode(String::deserialize(deserializer)?).map_err(Error::custom)
    }
}

fn checksums(bytes: &[u8]) -> impl Iterator<Item = u8> {
    bytes.chunks(CHECKED_BYTES as usize).flat_map(|stretch| crc32fast::hash(stretch).to_be_bytes())
}

/// Writes, reads and deletes the store's files.
pub struct Files {
    pub objects: Objects,
    known: Mutex<HashMap<String, Weak<StoredFile>>>,
    pub(super) bin: Bin,
    is_read_only: bool,
}

impl Files {
    pub fn new(objects: Objects) -> Self {
        Self { objects, known: Mutex::default(), bin: Bin::default(), is_read_only: false }
    }

    /// For those who follow the store, and do not lead it.
    pub fn read_only(objects: Objects) -> Self {
        Self { is_read_only: true, ..Self::new(objects) }
    }

    pub fn check_writable(&self) -> Result<()> {
        let message = "this is a replica, which only reads; send this to the leader, or run `trueup promote`";
        if self.is_read_only { Err(Error::Refused(message.to_owned())) } else { Ok(()) }
    }

    /// Keeps a file for as long as this `Arc` or a clone of it lives.
    pub fn adopt(&self, file: &Arc<StoredFile>) {
        self.known.lock().insert(file.name.clone(), Arc::downgrade(file));
    }

    /// Writes a file under a new name in `folder`.
    pub fn write(&self, folder: &str, extension: &str, bytes: Bytes) -> Result<Arc<StoredFile>> {
        let name = format!("{folder}/{:032x}.{extension}", rand::random::<u128>());
        let file = Arc::new(StoredFile { name, size: bytes.len() as u64, checksums: checksums(&bytes).collect() });
        self.check_writable()?;
        let pieces = bytes.chunks(WRITE_BYTES).map(|piece| bytes.slice_ref(piece));
        // No one else can have this name, so if it exists, the put was sent twice.
        let created = self.objects.create(&file.name, pieces.collect());
        // A put that failed may have happened, and must be deleted too.
        self.adopt(&file);
        created.map(|_| file)
    }

    /// Every file that is in use.
    pub fn in_use(&self) -> Vec<Arc<StoredFile>> {
        self.known.lock().values().filter_map(Weak::upgrade).collect()
    }

    /// Reads all of a file, a piece at a time.
    pub fn verify(&self, file: &StoredFile) -> Result<()> {
        const PIECE_BYTES: u64 = 128 * CHECKED_BYTES;
        let mut pieces =
            (0..file.size).step_by(PIECE_BYTES as usize).map(|start| start..file.size.min(start + PIECE_BYTES));
        pieces.try_for_each(|piece| self.read(file, &[piece]).map(drop))
    }

    /// Reads ranges of a file, checking every stretch that they touch.
    pub fn read(&self, file: &StoredFile, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let damaged = |how: &str| self.objects.damaged(&file.name, how);
        let widen = |range: &Range<u64>| {
            range.start / CHECKED_BYTES * CHECKED_BYTES..range.end.next_multiple_of(CHECKED_BYTES).min(file.size)
        };
        let mut spans: Vec<_> = ranges.iter().map(widen).collect();
        spans.sort_unstable_by_key(|span| span.start);
        spans.dedup_by(|next, span| (next.start <= span.end).then(|| span.end = span.end.max(next.end)).is_some());
        let read = self.objects.get_ranges(&file.name, spans.clone()).or_else(|error| {
            let cut_off = self.objects.size(&file.name)?.is_some_and(|size| size != file.size);
            Err(if cut_off { damaged("is not of its recorded size") } else { error })
        })?;
        for (span, bytes) in spans.iter().zip(&read) {
            let stretches = (span.start / CHECKED_BYTES) as usize * 4..span.end.div_ceil(CHECKED_BYTES) as usize * 4;
            if !file.checksums.get(stretches).is_some_and(|expected| checksums(bytes).eq(expected.iter().copied())) {
                return Err(damaged("fails its checksum"));
            }
        }
        let slice = |range: &Range<u64>| {
            let index = spans.partition_point(|span| span.start <= range.start) - 1;
            let within = (range.start - spans[index].start) as usize..(range.end - spans[index].start) as usize;
            read[index].get(within).map(|bytes| read[index].slice_ref(bytes)).ok_or_else(|| damaged("is too short"))
        };
        ranges.iter().map(slice).collect()
    }

    /// Writes a value as compressed JSON.
    pub fn write_json(&self, folder: &str, value: &impl Serialize) -> Result<Arc<StoredFile>> {
        let json = serde_json::to_vec(value).map_err(|error| Error::Internal(error.to_string()))?;
        let compressed = zstd::bulk::compress(&json, 1).map_err(|error| Error::Internal(error.to_string()))?;
        self.write(folder, "json.zst", compressed.into())
    }

    pub fn read_json<T: serde::de::DeserializeOwned>(&self, file: &StoredFile) -> Result<T> {
        let unreadable =
            |error: &dyn std::fmt::Display| self.objects.damaged(&file.name, format!("is unreadable ({error})"));
        let compressed = self.read(file, std::slice::from_ref(&(0..file.size)))?.concat();
        let json = zstd::decode_all(&compressed[..]).map_err(|error| unreadable(&error))?;
        serde_json::from_slice(&json).map_err(|error| unreadable(&error))
    }

    /// Forgets the files that nothing refers to any more, and gives their names.
    pub(super) fn take_unused(&self) -> Vec<String> {
        self.known.lock().extract_if(|_, file| file.strong_count() == 0).map(|(name, _)| name).collect()
    }

    /// Every file in the store.
    pub fn list(&self) -> Result<Vec<String>> {
        Ok(FOLDERS.iter().map(|folder| self.objects.list(folder)).collect::<Result<Vec<_>>>()?.concat())
    }

    /// Those of `names` that were never adopted.
    pub(super) fn unknown(&self, mut names: Vec<String>) -> Vec<String> {
        let known = self.known.lock();
        names.retain(|name| !known.contains_key(name));
        names
    }

    pub(super) fn delete_unfinished(&self) {
        FOLDERS.iter().for_each(|folder| self.objects.delete_unfinished(folder));
    }
}
