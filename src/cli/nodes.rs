//! `run --hosts`: a cluster of machines.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Builder;

use super::{runtime, stop_signal};
use crate::cluster::{Hosts, relay};
use crate::engine::{MemberNode, Options};
use crate::server::{Absence, Server};
use crate::{Error, Result};

const SECRET: &str = "TRUEUP_CLUSTER_SECRET";
const PROBE_EVERY: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
#[group(id = "nodes")]
#[command(next_help_heading = "Clusters of machines")]
pub(super) struct Arguments {
    /// Every node's address for its peers, the same on each. They share the secret in TRUEUP_CLUSTER_SECRET.
    #[arg(long, value_name = "HOST:PORT,…", value_delimiter = ',', requires = "index", conflicts_with = "processes")]
    hosts: Vec<String>,
    /// This node's place in --hosts, from 0. Node 0 leads.
    #[arg(long, requires = "hosts")]
    index: Option<usize>,
    /// Where to listen for peers [default: this node's entry in --hosts].
    #[arg(long, value_name = "ADDR", requires = "hosts")]
    bind: Option<String>,
}

/// This machine's place in a cluster.
pub(super) struct Node {
    pub hosts: Hosts,
    pub index: usize,
    pub listener: TcpListener,
}

impl Arguments {
    pub fn bind(&self) -> Result<Option<Node>> {
        let Some(index) = self.index else { return Ok(None) };
        let beyond = || Error::Input(format!("--index counts from 0, and --hosts has {} nodes", self.hosts.len()));
        let address = self.bind.as_ref().unwrap_or(self.hosts.get(index).ok_or_else(beyond)?).clone();
        let hosts = Hosts::new(self.hosts.clone(), &std::env::var(SECRET).unwrap_or_default())?;
        let listener = TcpListener::bind(&address).map_err(|error| {
            Error::Refused(format!("cannot listen for peers on {address}: {error}; check --index, or give --bind"))
        })?;
        Ok(Some(Node { hosts, index, listener }))
    }
}

/// Returns when every other node answers, and until then tells clients which does not.
pub(super) async fn wait_for_members(hosts: &Hosts, absence: &Absence) {
    loop {
        let hosts = hosts.clone();
        let probe = move || (1..hosts.addresses.len()).try_for_each(|index| relay::probe(&hosts, index));
        let Ok(Err(error)) = tokio::task::spawn_blocking(probe).await else { return };
        if absence.explain(error.to_string()) {
            tracing::warn!("{error}");
        }
        tokio::time::sleep(PROBE_EVERY).await;
    }
}

/// Serves as a node other than the first, until a signal. It holds nothing that the store lacks, so it need not drain.
pub(super) fn serve_member(Node { hosts, index, listener }: Node, options: Options, server: &Server) -> Result<()> {
    let (runtime, node) =
        (runtime(Builder::new_multi_thread())?, MemberNode::start(options, hosts.clone(), index, listener)?);
    let excuses = server.beside()?;
    let absence = Arc::new(Absence::start(&excuses, server.is_public(), runtime.handle(), "")?);
    let ports = std::iter::once((server, &excuses)).chain(server.postgres().zip(excuses.postgres()));
    tracing::info!("node {index} is listening on {} for clients, and waits for node 0", server.address());
    let served = runtime.block_on(async {
        let stop = stop_signal()?;
        for (port, (server, excuses)) in ports.enumerate() {
            let (absence, told) = (Arc::clone(&absence), excuses.address());
            let fallback = move |error: Error| -> Option<SocketAddr> {
                absence.explain(error.to_string());
                Some(told)
            };
            tokio::spawn(relay::pass_on(server.listener()?, port, (hosts.clone(), Arc::clone(&node.host)), fallback));
        }
        stop.await;
        Ok(())
    });
    runtime.shutdown_background();
    // Its threads may be waiting for the store, and the process is about to end.
    std::mem::forget(node);
    served
}
