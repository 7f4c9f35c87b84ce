//! A cluster on loopback: one `trueup run` with its processes, or several with `--hosts`.

use std::fmt;
use std::path::PathBuf;
use std::process::ExitStatus;

use super::{Link, Server, free_port, wait_for};
use crate::{Error, Result};

/// What the clusters of one store share.
pub struct Site {
    pub binary: PathBuf,
    pub pipeline: String,
    pub data: PathBuf,
    /// Each node has a cache in the first of these folders, and a log in the second, under its name.
    pub caches: PathBuf,
    pub logs: PathBuf,
    pub environment: Vec<(&'static str, String)>,
    /// Whether hosts reach each other through [`Link`]s, which cost time.
    pub has_links: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub processes: usize,
    pub workers: usize,
    /// Whether each process is a node of `--hosts`.
    pub is_spread: bool,
}

impl fmt::Display for Shape {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(
            out,
            "{} {}, workers {}",
            if self.is_spread { "hosts" } else { "processes" },
            self.processes,
            self.workers
        )
    }
}

/// Dropping it kills its nodes.
pub struct Cluster {
    pub nodes: Vec<Server>,
    /// The way by which its peers reach each host.
    pub links: Vec<Link>,
}

impl Cluster {
    /// Starts every node with these further flags, and does not wait.
    pub fn launch(site: &Site, name: &str, shape: Shape, more: &[&str]) -> Result<Self> {
        let binds =
            (0..shape.processes).filter(|_| shape.is_spread).map(|_| free_port()).collect::<Result<Vec<_>>>()?;
        let links = binds.iter().filter(|_| site.has_links).map(|&port| Link::to(port)).collect::<Result<Vec<_>>>()?;
        let ports = if site.has_links { links.iter().map(Link::port).collect() } else { binds.clone() };
        let hosts = ports.iter().map(|port| format!("127.0.0.1:{port}")).collect::<Vec<_>>().join(",");
        let node = |index: usize| {
            let (mut node, name) = (Server::new(&site.binary, &site.pipeline)?, format!("{name}-{index}"));
            std::os::unix::fs::symlink(site.logs.join(format!("{name}.log")), node.folder().join("server.log"))?;
            node.set_data(&site.data);
            node.set_env("TRUEUP_CLUSTER_SECRET", "not a secret, but long enough");
            site.environment.iter().for_each(|(name, value)| node.set_env(name, value));
            let place = match binds.get(index) {
                Some(port) => format!("--hosts {hosts} --index {index} --bind 127.0.0.1:{port}"),
                None => format!("--processes {}", shape.processes),
            };
            let (workers, cache) = (shape.workers.to_string(), site.caches.join(name).display().to_string());
            let flags = place.split(' ').chain(["--workers", &workers, "--cache", &cache]).chain(more.iter().copied());
            node.launch(free_port()?, &flags.collect::<Vec<_>>()).map(|()| node)
        };
        Ok(Self { nodes: (0..binds.len().max(1)).map(node).collect::<Result<_>>()?, links })
    }

    /// A node that has ended and was not killed, and how.
    pub fn ended(&mut self) -> Result<Option<(&mut Server, ExitStatus)>> {
        for node in self.nodes.iter_mut().filter(|node| node.is_launched()) {
            if let Some(status) = node.group().exit_status()? {
                return Ok(Some((node, status)));
            }
        }
        Ok(None)
    }

    pub fn is_healthy(&self) -> bool {
        self.nodes.iter().all(|node| node.client().within(std::time::Duration::from_secs(5)).get("/health").is_ok())
    }

    pub fn wait_until_healthy(&mut self) -> Result<()> {
        wait_for("the cluster to be whole", || match self.ended()? {
            Some((node, status)) => Err(Error::Ended { status, log: node.end_of_log() }),
            None => Ok(self.is_healthy().then_some(())),
        })
    }

    pub fn kill(&mut self) {
        self.nodes.iter_mut().for_each(Server::kill);
    }
}
