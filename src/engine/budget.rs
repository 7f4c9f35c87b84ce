//! How one process's memory and cores are shared out. `docs/architecture.md` has the table.

use super::Options;
use crate::{Error, Result};

const MIB: usize = 1 << 20;
const LEAST_MEMORY: usize = 256 * MIB;
const MOST_PROCESSES: usize = 64;
const MOST_WORKERS: usize = 256;

#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub memory: usize,
    pub processes: usize,
    pub workers: usize,
    /// For decoding, writing files and queries.
    pub threads: usize,
    /// Decoded rows are committed, and stored, in groups of about this size.
    pub group_bytes: usize,
    /// How many groups may be under way.
    pub groups: usize,
    /// A checkpoint is due when the rows in the log take this much.
    pub tail_bytes: usize,
    /// The most that an all-or-nothing write may decode to.
    pub request_bytes: usize,
    /// For each worker.
    pub hot_bytes: usize,
    pub matching_bytes: usize,
    pub query_bytes: usize,
    /// How many queries may scan much of a stream at once.
    pub large_scans: usize,
}

fn machine_memory() -> u64 {
    let limits = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
    let limits = limits.iter().filter_map(|path| std::fs::read_to_string(path).ok()?.trim().parse().ok());
    let machine = rustix::system::sysinfo();
    limits.fold(machine.totalram * u64::from(machine.mem_unit), u64::min)
}

impl Budget {
    pub fn new(options: &Options) -> Result<Self> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let (processes, here) =
            options.hosts.as_ref().map_or((options.processes, options.processes), |hosts| (hosts.addresses.len(), 1));
        let workers = options.workers.unwrap_or((cores / here.max(1)).clamp(1, MOST_WORKERS));
        if !(1..=MOST_PROCESSES).contains(&processes) || !(1..=MOST_WORKERS).contains(&workers) {
            let limits = format!("1 to {MOST_PROCESSES} processes of 1 to {MOST_WORKERS} workers");
            return Err(Error::Input(format!("a cluster has {limits}, not {processes} of {workers}")));
        }
        let default = || (machine_memory() as usize / 2 / here).max(LEAST_MEMORY);
        let memory = options.memory.map_or_else(default, |bytes| bytes as usize);
        if memory < LEAST_MEMORY {
            return Err(Error::Input(format!("a process needs at least 256MiB of memory, not {memory} bytes")));
        }
        let group_bytes = (memory / 24).min(64 * MIB);
        let groups = (memory / 8 / group_bytes).clamp(3, cores.max(2) + 2);
        // A small hot set is also the faster one, so more memory is of no use to it.
        let hot_bytes = (memory / 6 / workers).min(128 * MIB);
        let forced = std::env::var("TRUEUP_HOT_BYTES").ok().and_then(|bytes| bytes.parse().ok());
        Ok(Self {
            memory,
            processes,
            workers,
            threads: cores.min(groups),
            group_bytes,
            groups,
            tail_bytes: (memory / 24).min(192 * MIB),
            request_bytes: (memory / 8).min(512 * MIB),
            hot_bytes: forced.unwrap_or(hot_bytes),
            matching_bytes: memory / 6,
            query_bytes: memory / 5,
            large_scans: (memory / (1024 * MIB)).max(1),
        })
    }
}
