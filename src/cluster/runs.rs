//! Runs across machines. Each node keeps its own, and the leader moves them to where they are needed: to their
//! new owners after a resize, and a rollup's to itself, to write them to the store.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read, Write};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use trueup_dataflows::{Slice, keys};

use super::member::Member;
use super::protocol::{Reply, Request};
use super::wire::Wire;
use super::{Cache, Cluster, unexpected};
use crate::Result;
use crate::store::RunRef;

/// A run is fetched in pieces of this size.
const PIECE_BYTES: usize = 4 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub enum RunRequest {
    List,
    /// Those of these that are there and whole.
    Find(Vec<String>),
    Read {
        name: String,
        start: usize,
    },
    /// The bytes follow the request.
    Write {
        name: String,
        bytes: u64,
    },
    Delete(Vec<String>),
}

impl RunRequest {
    pub fn answer(self, cache: &Cache, socket: &Wire) -> Result<Reply> {
        Ok(match self {
            Self::List => Reply::Names(cache.list()),
            Self::Find(names) => Reply::Names(names.into_iter().filter(|name| cache.open(name).is_some()).collect()),
            Self::Read { name, start } => {
                let whole = cache.bytes(&name)?;
                Reply::Piece(whole.slice(start.min(whole.len())..whole.len().min(start + PIECE_BYTES)))
            }
            Self::Write { name, bytes } => {
                let mut input = socket.take(bytes);
                let written = cache.create(&name, |sink| match io::copy(&mut input, sink)? == bytes {
                    true => Ok(()),
                    false => Err(io::ErrorKind::UnexpectedEof.into()),
                });
                // The leader reads the reply only when it has sent all.
                _ = io::copy(&mut input, &mut io::sink());
                written.map(|_| Reply::Names(vec![name])).map_err(|error| cache.cannot_write(&error))?
            }
            Self::Delete(names) => {
                cache.delete(&names);
                Reply::Names(names)
            }
        })
    }
}

impl Member {
    fn runs(&self, request: RunRequest) -> Result<Vec<String>> {
        let Reply::Names(names) = self.send(&Request::Runs(request))?.reply()? else { return Err(unexpected()) };
        Ok(names)
    }

    fn copy_run(&self, name: &str, sink: &mut dyn Write) -> io::Result<()> {
        let mut start = 0;
        loop {
            let request = Request::Runs(RunRequest::Read { name: name.to_owned(), start });
            let piece = match self.send(&request).and_then(|call| call.reply()).map_err(io::Error::other)? {
                Reply::Piece(piece) if piece.is_empty() => return Ok(()),
                Reply::Piece(piece) => piece,
                _ => return Err(io::Error::other(unexpected())),
            };
            sink.write_all(&piece)?;
            start += piece.len();
        }
    }

    fn give_run(&self, name: &str, run: &Bytes) -> Result<()> {
        let call = self.send(&Request::Runs(RunRequest::Write { name: name.to_owned(), bytes: run.len() as u64 }))?;
        (&call.1).write_all(run).map_err(|error| self.lost(error))?;
        call.reply().map(drop)
    }
}

impl Cluster {
    /// The runs that any node has.
    pub fn list_runs(&self) -> Result<BTreeSet<String>> {
        let mut names = BTreeSet::from_iter(self.cache().list());
        self.remote().iter().try_for_each(|member| member.runs(RunRequest::List).map(|more| names.extend(more)))?;
        Ok(names)
    }

    pub fn delete_runs(&self, names: Vec<String>) -> Result<()> {
        self.cache().delete(&names);
        self.remote().iter().try_for_each(|member| member.runs(RunRequest::Delete(names.clone())).map(drop))
    }

    /// A run, if any node has it. It is copied here if need be.
    pub fn fetch_run(&self, name: &str) -> Result<Option<Slice>> {
        if let Some(run) = self.cache().open(name) {
            return Ok(Some(run));
        }
        for member in self.remote() {
            if !member.runs(RunRequest::Find(vec![name.to_owned()]))?.is_empty() {
                let copied = self.cache().create(name, |sink| member.copy_run(name, sink));
                copied.map_err(|error| error.downcast().unwrap_or_else(|error| self.cache().cannot_write(&error)))?;
                return Ok(self.cache().open(name));
            }
        }
        Ok(None)
    }

    /// Gives these runs to the nodes that own their keys, and returns the names of those that no node has.
    pub fn place_runs<'a>(&self, runs: impl Iterator<Item = &'a RunRef>) -> Result<Vec<&'a str>> {
        let node_of = |key: &u64| keys::owner(*key, self.workers) / (self.workers / (self.remote().len() + 1));
        let mut owners: BTreeMap<&str, BTreeSet<usize>> = BTreeMap::new();
        runs.for_each(|run| {
            owners.entry(&run.name).or_default().extend(node_of(run.keys.start())..=node_of(run.keys.end()))
        });
        let names = Vec::from_iter(owners.keys().map(|&name| name.to_owned()));
        let held = self.remote().iter().map(|member| member.runs(RunRequest::Find(names.clone())));
        let (held, mut lost) = (held.collect::<Result<Vec<_>>>()?, Vec::new());
        for (name, owners) in owners {
            let lacks = |member: &&Member| {
                owners.contains(&member.index) && !held[member.index - 1].iter().any(|held| held == name)
            };
            let (lacking, is_ours) = (Vec::from_iter(self.remote().iter().filter(lacks)), owners.contains(&0));
            if is_ours || !lacking.is_empty() {
                match self.fetch_run(name)? {
                    Some(run) => lacking.iter().try_for_each(|member| member.give_run(name, run.batch.bytes()))?,
                    None => lost.push(name),
                }
            }
            if !is_ours {
                self.cache().delete([name]);
            }
        }
        Ok(lost)
    }
}
