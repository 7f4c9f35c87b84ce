//! How a member answers the leader's calls.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use trueup_dataflows::Sorter;

use super::node::Node;
use super::protocol::{self, Reply, Request};
use super::view::Shard;
use super::wire::Wire;
use super::{Failure, Layout};
use crate::store::Files;
use crate::{Error, Result};

pub struct Service {
    node: OnceLock<Result<Node>>,
    layout: Arc<Layout>,
    files: Option<Arc<Files>>,
    snapshots: Mutex<BTreeMap<u64, Arc<[Shard]>>>,
}

impl Service {
    pub fn new(layout: Arc<Layout>, files: Option<Arc<Files>>) -> Self {
        Self { node: OnceLock::new(), layout, files, snapshots: Mutex::default() }
    }

    /// Lets calls reach `node`, until something fails.
    pub fn run(&self, node: Result<Node>, failure: &Failure) -> Result<()> {
        let node = self.node.get_or_init(|| node).as_ref().map_err(|error| failure.raise(error.clone()))?;
        if self.files.is_some() {
            tracing::info!("joined the cluster");
        }
        let failed = failure.wait();
        node.dismiss();
        failed.map_or(Ok(()), Err)
    }

    pub fn serve(&self, socket: &Wire) -> io::Result<()> {
        loop {
            protocol::send(socket, &self.answer(protocol::receive(socket)?, socket))?;
        }
    }

    fn snapshot(&self, step: u64) -> Result<Arc<[Shard]>> {
        self.snapshots.lock().get(&step).cloned().ok_or_else(|| Error::Internal(format!("step {step} was not kept")))
    }

    fn answer(&self, request: Request, socket: &Wire) -> Result<Reply> {
        let node = self.node.wait().as_ref().map_err(Error::clone)?;
        Ok(match request {
            Request::Step { step, command, pinned } => {
                self.snapshots.lock().retain(|step, _| pinned.contains(step));
                let shards = node.step(Vec::new(), command)?;
                self.snapshots.lock().insert(step, Arc::clone(&shards));
                Reply::Stepped(shards.iter().map(|shard| shard.report.clone()).collect())
            }
            Request::Persisted => Reply::Persisted(node.persisted()?),
            Request::Page { step, shard, page } => {
                let (batch, last) = self.snapshot(step)?[shard].merged_page(&page, &node.cache)?;
                Reply::Page(batch, last)
            }
            Request::AtKeys { step, shard, arrangement, keys } => {
                let mut sorter = Sorter::default();
                self.snapshot(step)?[shard].gather(arrangement, &keys, &node.cache, &mut sorter)?;
                Reply::AtKeys(sorter.finish(false).map(|slice| slice.batch.bytes().clone()))
            }
            Request::StagedTally { step, shard } => Reply::StagedTally(self.snapshot(step)?[shard].staged_tally()),
            Request::Runs(request) => request.answer(&node.cache, socket)?,
            Request::Chore(chore) => chore.answer(&self.layout.pipeline, self.files.as_ref())?,
        })
    }
}
