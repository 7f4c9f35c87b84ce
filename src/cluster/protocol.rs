//! What the leader and its members say to each other, as length-prefixed bincode.

use std::io::{self, Read, Write};
use std::ops::RangeInclusive;
use std::path::PathBuf;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use trueup_dataflows::Tally;

use super::chores::Chore;
use super::runs::RunRequest;
use crate::store::{Ids, RunRef, ids};

/// What every process needs to start its workers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Setup {
    pub pipeline: String,
    pub seed: u64,
    pub processes: usize,
    /// In each process.
    pub workers: usize,
    /// Each process's budget.
    pub memory: usize,
    /// For each worker's hot batches.
    pub hot_bytes: usize,
    pub runs: PathBuf,
    /// An object by which a node can tell that it has the same store.
    pub landmark: String,
}

/// What a leader asks of a member.
#[derive(Serialize, Deserialize)]
pub struct Part {
    pub session: u64,
    pub setup: Setup,
    pub index: usize,
    /// Of every process.
    pub addresses: Vec<String>,
}

/// What each worker does once a step's rows have gone through.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub enum Command {
    #[default]
    None,
    /// More rows follow before anyone reads, so what this step added is shown with the next.
    More,
    /// Take up these runs, by arrangement.
    Restore(Vec<(usize, RunRef)>),
    /// From now on each rollup counts the events from this time; `i64::MAX` mutes it.
    CountSince(Vec<i64>),
    /// Release some more of this keyed arrangement's staged rows.
    Release {
        arrangement: usize,
        updates: usize,
    },
    Switch,
    Abandon,
    Expire(Expiry),
    /// Start writing all that is live to runs. Rollups' runs other than these are folded into one.
    Persist(Vec<String>),
}

/// What may be forgotten.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Expiry {
    /// For each stream, the time before which its rows are gone.
    pub horizons: Vec<i64>,
    /// Ascending ranges of row ids that are gone.
    pub gone: Vec<std::ops::Range<u64>>,
    /// For each rollup with a retention, the grouping column and its least value, encoded.
    pub lines: Vec<Option<(usize, Vec<u8>)>>,
}

/// Which of an arrangement's updates to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Side {
    Live,
    /// What a switch would add.
    Staged,
    /// The live updates as they would be after a switch.
    Corrected,
    /// What the last step added to the live updates.
    Added,
}

/// How a worker stands after a step.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    /// The live updates of each arrangement.
    pub updates: Vec<u64>,
    pub hot_bytes: u64,
    pub cold_bytes: u64,
    pub runs: u64,
    /// For each keyed arrangement, whether all its staged rows are released.
    pub released: Vec<bool>,
    /// For each worker, the count and checksum of the staged rows sent to it from here.
    pub staged_sent: Vec<Tally>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Persisted {
    /// The runs that hold the live updates, by arrangement.
    pub runs: Vec<(usize, RunRef)>,
    /// Those, and every other run that was in use or being written.
    pub in_use: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PageRequest {
    pub arrangement: usize,
    pub side: Side,
    pub keys: RangeInclusive<u64>,
}

/// `shard` is a worker's place in its process.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Step { step: u64, command: Command, pinned: Vec<u64> },
    Persisted,
    Page { step: u64, shard: usize, page: PageRequest },
    AtKeys { step: u64, shard: usize, arrangement: usize, keys: Vec<u64> },
    StagedTally { step: u64, shard: usize },
    Runs(RunRequest),
    Chore(Chore),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Stepped(Vec<Report>),
    Persisted(Persisted),
    /// A batch, and the last key that it covers.
    Page(Option<Bytes>, u64),
    AtKeys(Option<Bytes>),
    StagedTally(Tally),
    Names(Vec<String>),
    Piece(Bytes),
    /// Rows as Arrow IPC, with their ids.
    Rows(#[serde(with = "ids")] Ids, Bytes),
}

pub fn send(mut to: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut bytes = vec![0; 8];
    bincode::serialize_into(&mut bytes, message).map_err(io::Error::other)?;
    let length = bytes.len() as u64 - 8;
    bytes[..8].copy_from_slice(&length.to_le_bytes());
    to.write_all(&bytes).and_then(|()| to.flush())
}

pub fn receive<T: DeserializeOwned>(mut from: impl Read) -> io::Result<T> {
    let (mut length, mut bytes) = ([0; 8], Vec::new());
    from.read_exact(&mut length)?;
    from.take(u64::from_le_bytes(length)).read_to_end(&mut bytes)?;
    bincode::deserialize(&bytes).map_err(io::Error::other)
}
