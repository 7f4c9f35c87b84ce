//! The workers that run the dataflow: threads of this process and of its members, here or on other machines.
//!
//! The leader, process 0, moves all workers through the same *steps*: feed rows, complete the epoch, obey a
//! command, publish a snapshot. Rows travel between workers over timely. Commands and reads of snapshots
//! take a connection of their own, so that a reader never queues behind a step.

mod cache;
mod chores;
mod evaluate;
mod failure;
mod feed;
pub mod groups;
mod host;
mod layout;
mod links;
mod member;
mod memory;
mod network;
mod node;
mod protocol;
pub mod relay;
mod runs;
mod service;
mod view;
mod wire;
mod worker;

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

pub use cache::Cache;
pub use evaluate::decode as decode_rows;
pub use failure::Failure;
pub use feed::{Feed, session_key};
pub use host::{Host, serve_member};
pub use layout::Layout;
pub use memory::anonymous_bytes;
pub use network::Hosts;
pub use protocol::{Command, Expiry, Part, Persisted, Setup, Side};
pub use view::{Page, View};

use self::links::Links;
use self::member::{Formed, Local, Member};
use self::node::Node;
use self::protocol::{Reply, Request};
use crate::{Error, Result};

pub struct Cluster {
    node: Node,
    workers: usize,
    members: Arc<[Member]>,
    links: Arc<Links>,
    /// The members' processes, if they are on this machine and so share the cache.
    locals: Mutex<Vec<Local>>,
    has_hosts: bool,
    /// Counts the chores that were handed round.
    chores: AtomicUsize,
    /// Members keep the snapshot of a step for as long as its view lives here.
    views: Mutex<(u64, Vec<Weak<View>>)>,
}

impl Cluster {
    /// Starts every process's workers: on `hosts`, or else on this machine.
    pub fn start(setup: &Setup, hosts: Option<&Hosts>, layout: Arc<Layout>, failure: &Arc<Failure>) -> Result<Self> {
        let Formed { links, members, locals, sockets } = member::form(setup, hosts, failure)?;
        Ok(Self {
            node: Node::start(setup, 0, sockets, layout, Arc::clone(failure)).inspect_err(|_| links.cut())?,
            workers: setup.processes * setup.workers,
            members: members.into(),
            links,
            locals: locals.into(),
            has_hosts: hosts.is_some(),
            chores: AtomicUsize::new(0),
            views: Mutex::default(),
        })
    }

    /// Of every node, if they are machines.
    pub fn hosts(&self) -> Option<&[String]> {
        self.has_hosts.then_some(&self.links.addresses)
    }

    /// The members on other machines.
    fn remote(&self) -> &[Member] {
        if self.has_hosts { &self.members } else { &[] }
    }

    /// In all processes.
    pub fn workers(&self) -> usize {
        self.workers
    }

    /// Waits while this process is at its budget, and fails if that lasts.
    pub fn check_memory(&self) -> Result<()> {
        self.node.memory.check()
    }

    pub fn cache(&self) -> &Arc<Cache> {
        &self.node.cache
    }

    /// Sends rows through the dataflow as one epoch, then obeys `command`. One caller at a time.
    pub fn step(&self, feeds: Vec<Feed>, command: Command) -> Result<Arc<View>> {
        let (step, views) = &mut *self.views.lock();
        *step += 1;
        let pinned: Vec<u64> = views.iter().filter_map(Weak::upgrade).map(|view| view.step).collect();
        views.retain(|view| view.strong_count() > 0);
        let request = Request::Step { step: *step, command: command.clone(), pinned };
        let calls = self.members.iter().map(|member| member.send(&request)).collect::<Result<Vec<_>>>()?;
        let local = self.node.step(feeds, command)?;
        let mut reports: Vec<_> = local.iter().map(|shard| shard.report.clone()).collect();
        for call in calls {
            let Reply::Stepped(more) = call.reply()? else { return Err(unexpected()) };
            reports.extend(more);
        }
        let (members, cache) = (Arc::clone(&self.members), Arc::clone(&self.node.cache));
        let view = Arc::new(View { step: *step, reports, local, members, cache });
        views.push(Arc::downgrade(&view));
        Ok(view)
    }

    /// Waits for the runs that the last [`Command::Persist`] started.
    pub fn persisted(&self) -> Result<Persisted> {
        let mut all = self.node.persisted()?;
        for member in self.members.iter() {
            let Reply::Persisted(more) = member.send(&Request::Persisted)?.reply()? else { return Err(unexpected()) };
            all.runs.extend(more.runs);
            all.in_use.extend(more.in_use);
        }
        Ok(all)
    }

    /// Stops every worker and member.
    pub fn stop(&self) {
        self.node.dismiss();
        self.locals.lock().clear();
        self.links.cut();
        self.node.wait();
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.links.cut();
    }
}

fn unexpected() -> Error {
    Error::Internal("a member answered another question than was asked".to_owned())
}
