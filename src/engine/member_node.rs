//! A machine of a cluster other than the first. It lends its cores, memory and cache to the leader.

use std::fs::File;
use std::net::TcpListener;
use std::sync::Arc;

use tokio::runtime::Runtime;

use super::budget::Budget;
use super::core::RUNS;
use super::options::{Options, claim_cache, start_threads};
use crate::cluster::{Host, Hosts, Part};
use crate::store::{Files, Objects};
use crate::{Error, Result};

pub struct MemberNode {
    pub host: Arc<Host>,
    _runtime: Runtime,
    _lock: File,
}

impl MemberNode {
    /// Waits on `listener` for the leader of `hosts`, for the life of the process.
    pub fn start(options: Options, hosts: Hosts, index: usize, listener: TcpListener) -> Result<Self> {
        let (cache, runtime) = (options.cache_folder(), start_threads()?);
        Budget::new(&options)?;
        let lock = claim_cache(&cache)?;
        let files = Arc::new(Files::read_only(Objects::open(&options.data, runtime.handle().clone())?));
        let secret = hosts.secret;
        let accept = move |part: &mut Part| {
            if (part.index, &part.addresses) != (index, &hosts.addresses) {
                return Err(Error::Input(format!(
                    "the leader has --hosts {} and takes this for node {}, which was given --hosts {} --index {index}; \
                     give every node the same list",
                    part.addresses.join(","),
                    part.index,
                    hosts.addresses.join(",")
                )));
            }
            if files.objects.size(&part.setup.landmark)?.is_none() {
                let data = &options.data;
                return Err(Error::Unavailable(format!(
                    "node {index} finds another store at {data}; give every node the same --data"
                )));
            }
            // Timely needs the same number of workers everywhere.
            let budget = Budget::new(&Options { workers: Some(part.setup.workers), ..options.clone() })?;
            (part.setup.memory, part.setup.hot_bytes) = (budget.memory, budget.hot_bytes);
            part.setup.runs = cache.join(RUNS);
            Ok(Some(Arc::clone(&files)))
        };
        Ok(Self { host: Host::start(listener, secret, Box::new(accept))?, _runtime: runtime, _lock: lock })
    }
}
