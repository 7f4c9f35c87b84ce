//! Several machines on one store: nodes, replicas and stale leaders.

mod apply;
mod hosts;
mod replicas;
mod store;

use rustix::process::Signal;
use serde_json::Value as Json;
use trueup_harness::launcher::free_port;

use crate::shop;
use crate::support::{Must, Trueup, patiently};

const SECRET: &str = "not a secret, but long enough";

/// The nodes of one cluster on loopback, each with a cache of its own.
struct Nodes(Vec<Trueup>);

impl Nodes {
    /// Not yet started. They share the first one's store.
    fn new(count: usize) -> Self {
        let mut nodes: Vec<_> = (0..count).map(|_| Trueup::new(shop::PIPELINE)).collect();
        let data = nodes[0].data().to_owned();
        for node in &mut nodes {
            node.set_data(&data);
            node.set_env("TRUEUP_CLUSTER_SECRET", SECRET);
        }
        Self(nodes)
    }

    /// Starts the first `count` nodes as a cluster, and does not wait. Returns their addresses for peers.
    fn launch(&mut self, count: usize) -> Vec<String> {
        self.0.iter_mut().for_each(|node| node.kill());
        let hosts: Vec<_> = (0..count).map(|_| format!("127.0.0.1:{}", free_port().must())).collect();
        for (index, node) in self.0[..count].iter_mut().enumerate() {
            let flags = format!("--hosts {} --index {index} --workers 1 --cache cache", hosts.join(","));
            node.launch(free_port().must(), &Vec::from_iter(flags.split(' '))).must();
        }
        hosts
    }

    fn start(&mut self, count: usize) -> Vec<String> {
        let hosts = self.launch(count);
        self.0[..count].iter().for_each(|node| _ = patiently(|| node.client().get("/health")));
        hosts
    }
}

/// The rows of a query, once the server can answer.
#[track_caller]
fn rows(server: &Trueup, sql: &str) -> Json {
    patiently(|| server.client().sql(sql)).rows.into()
}

/// Signals all of a server's processes.
fn signal(server: &mut Trueup, signal: Signal) {
    let group = server.group();
    group.processes().into_iter().for_each(|process| group.signal(process, signal));
}
