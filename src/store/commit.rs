//! The bytes of a commit record.
//!
//! ```text
//! "trueup\n\0", format (4 bytes), section*, CRC-32 of all before (4 bytes)
//! section = length (8 bytes), bytes
//! ```
//!
//! Numbers are little-endian. The first section is the [`Record`] as JSON. Each other is the rows of one
//! appended tail, in order, as an Arrow IPC stream.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Action, Body, FORMAT, Objects, StoredFile, ipc};
use crate::{Error, Result};

pub const FOLDER: &str = "log";
const MAGIC: &[u8; 8] = b"trueup\n\0";

#[derive(Debug, Serialize, Deserialize)]
pub struct Record {
    pub epoch: u64,
    /// Tells our own record from another writer's, when a put has failed and may have happened.
    pub nonce: u64,
    /// The nonce of the record before.
    pub follows: u64,
    /// Who leads the store. It stays the same when that process starts again by itself.
    pub writer: u64,
    /// The checkpoint that this record and those before it build on.
    pub checkpoint: Arc<StoredFile>,
    pub actions: Vec<Action>,
}

pub fn name(epoch: u64) -> String {
    format!("{FOLDER}/{epoch:020}")
}

fn section(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
    let start = out.len();
    out.extend([0; 8]);
    write(out)?;
    let length = (out.len() - start - 8) as u64;
    out[start..start + 8].copy_from_slice(&length.to_le_bytes());
    Ok(())
}

impl Record {
    pub fn encode(&self) -> Result<Vec<u8>> {
        let tails = || {
            self.actions.iter().filter_map(|action| match action {
                Action::Append { segment, .. } => match &segment.body {
                    Body::Tail(batches) => Some((segment.bytes, batches)),
                    Body::File(_) => None,
                },
                _ => None,
            })
        };
        let mut out = Vec::with_capacity(tails().map(|(bytes, _)| bytes + bytes / 16 + 8192).sum());
        out.extend(MAGIC);
        out.extend(FORMAT.to_le_bytes());
        section(&mut out, |out| serde_json::to_writer(out, self).map_err(|error| Error::Internal(error.to_string())))?;
        tails().try_for_each(|(_, batches)| section(&mut out, |out| ipc::write(out, batches)))?;
        out.extend(crc32fast::hash(&out).to_le_bytes());
        Ok(out)
    }

    /// Reads the record called `name`.
    pub fn decode(objects: &Objects, name: &str, bytes: &[u8]) -> Result<Self> {
        let damaged = |how: &dyn std::fmt::Display| objects.damaged(name, how);
        let (format, rest) = bytes
            .strip_prefix(MAGIC)
            .and_then(<[u8]>::split_first_chunk)
            .ok_or_else(|| damaged(&"is no commit record"))?;
        let format = u32::from_le_bytes(*format);
        if format > FORMAT {
            return Err(Error::Damaged(format!(
                "{} is of store format {format}, and this trueup reads up to {FORMAT}; upgrade trueup",
                objects.locate(name)
            )));
        }
        let is_whole = |(_, sum): &(_, &[u8; 4])| crc32fast::hash(&bytes[..bytes.len() - 4]).to_le_bytes() == **sum;
        let (mut rest, _) = rest.split_last_chunk().filter(is_whole).ok_or_else(|| damaged(&"fails its checksum"))?;
        let mut section = || {
            let (length, tail) = rest.split_first_chunk()?;
            let section;
            (section, rest) = tail.split_at_checked(usize::try_from(u64::from_le_bytes(*length)).ok()?)?;
            Some(section)
        };
        let unreadable = |error: &dyn std::fmt::Display| damaged(&format!("is unreadable ({error})"));
        let mut record: Self =
            serde_json::from_slice(section().unwrap_or_default()).map_err(|error| unreadable(&error))?;
        for action in &mut record.actions {
            if let Action::Append { segment, .. } = action
                && let Body::Tail(batches) = &mut Arc::make_mut(segment).body
            {
                *batches = ipc::read(section().unwrap_or_default()).map_err(|error| unreadable(&error))?;
            }
        }
        Ok(record)
    }
}
