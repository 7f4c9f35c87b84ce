//! A process and all that it starts, watched through Linux's `/proc`.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use super::wait_for;
use crate::{Error, Result};

/// The unit of times in `/proc`, which Linux fixes for every program.
const TICK: Duration = Duration::from_millis(10);

/// Dropping it sends SIGKILL to the whole group and waits until it is gone.
pub struct ProcessGroup {
    leader: Child,
    log: PathBuf,
}

impl ProcessGroup {
    /// Starts `command` in a group of its own, with its output appended to `log`.
    pub fn spawn(mut command: Command, log: &Path) -> Result<Self> {
        let file = File::options().create(true).append(true).open(log)?;
        let leader = command.process_group(0).stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file).spawn()?;
        Ok(Self { leader, log: log.to_owned() })
    }

    /// Waits until `is_ready`, or fails with the log if the leader ends first.
    pub fn wait_until_ready(&mut self, mut is_ready: impl FnMut() -> bool) -> Result<()> {
        wait_for("the server to be ready", || match self.leader.try_wait()? {
            Some(status) => Err(Error::Ended { status, log: fs::read_to_string(&self.log)? }),
            None => Ok(is_ready().then_some(())),
        })
    }

    /// How the leader ended, if it has.
    pub fn exit_status(&mut self) -> Result<Option<ExitStatus>> {
        Ok(self.leader.try_wait()?)
    }

    /// The living processes, the leader first.
    pub fn processes(&self) -> Vec<Pid> {
        let mut processes = members(self.id());
        processes.sort_by_key(|&process| process != self.id());
        processes
    }

    /// Signals one of [`Self::processes`], unless it has ended meanwhile.
    pub fn signal(&self, process: Pid, signal: Signal) {
        if members(self.id()).contains(&process) {
            let _ = kill_process(process, signal);
        }
    }

    /// Sends SIGTERM to the leader alone, and waits for it and then for the rest.
    pub fn terminate(&mut self) -> Result<ExitStatus> {
        self.stop_with(Signal::TERM)
    }

    pub(super) fn stop_with(&mut self, signal: Signal) -> Result<ExitStatus> {
        kill_process(self.id(), signal).map_err(std::io::Error::from)?;
        let status = wait_for("an exit after a signal", || Ok(self.leader.try_wait()?))?;
        self.wait_until_empty()?;
        Ok(status)
    }

    /// The living processes other than the leader.
    pub fn helpers(&self) -> Vec<Pid> {
        members(self.id()).into_iter().filter(|&member| member != self.id()).collect()
    }

    /// Sends SIGKILL to one of [`Self::helpers`], and returns which, if there is any.
    pub fn kill_a_helper(&self) -> Option<Pid> {
        self.helpers().pop().filter(|&helper| kill_process(helper, Signal::KILL).is_ok())
    }

    /// The CPU time that the living processes have used.
    pub fn cpu_time(&self) -> Duration {
        let user_and_system = |member| stat(&folder(member)).into_iter().skip(11).take(2);
        TICK * members(self.id()).into_iter().flat_map(user_and_system).flat_map(|t| t.parse::<u32>()).sum::<u32>()
    }

    /// Samples the group's anonymous memory for as long as the result is kept.
    pub fn watch_memory(&self) -> MemoryWatch {
        let peak = Arc::new(AtomicU64::new(0));
        let (group, watched) = (self.id(), Arc::downgrade(&peak));
        std::thread::spawn(move || {
            while let Some(peak) = Weak::upgrade(&watched) {
                peak.fetch_max(anonymous_bytes(group), Ordering::Relaxed);
                std::thread::sleep(Duration::from_millis(100));
            }
        });
        MemoryWatch { group, peak }
    }

    fn id(&self) -> Pid {
        Pid::from_child(&self.leader)
    }

    fn wait_until_empty(&self) -> Result<()> {
        wait_for("the server's processes to end", || Ok(members(self.id()).is_empty().then_some(())))
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        // The id of an empty group may be given to a stranger. Failures mean that the group is gone already.
        if !members(self.id()).is_empty() {
            let _ = kill_process_group(self.id(), Signal::KILL);
        }
        let _ = self.leader.wait();
        let _ = self.wait_until_empty();
    }
}

pub struct MemoryWatch {
    group: Pid,
    peak: Arc<AtomicU64>,
}

impl MemoryWatch {
    /// The most bytes in use, over all processes, since the last call.
    pub fn take_peak(&self) -> u64 {
        self.peak.swap(0, Ordering::Relaxed).max(anonymous_bytes(self.group))
    }
}

/// The group's processes that have a living thread. Until the last one ends, a process keeps its locks and ports.
fn members(group: Pid) -> Vec<Pid> {
    let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    let is_alive = |&process: &Pid| {
        entries(&folder(process).join("task"))
            .any(|thread| stat(&thread.path()).first().is_some_and(|state| state != "Z"))
    };
    entries(Path::new("/proc"))
        .filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
        .filter(|&process| stat(&folder(process)).get(2).is_some_and(|id| id.parse() == Ok(group.as_raw_pid())))
        .filter(is_alive)
        .collect()
}

fn folder(process: Pid) -> PathBuf {
    format!("/proc/{}", process.as_raw_pid()).into()
}

/// The fields of `stat` after the name: state, parent, group and so on. None if the process is gone.
fn stat(folder: &Path) -> Vec<String> {
    let text = fs::read_to_string(folder.join("stat")).unwrap_or_default();
    text.rsplit_once(") ").map_or(Vec::new(), |(_, fields)| fields.split(' ').map(str::to_owned).collect())
}

fn anonymous_bytes(group: Pid) -> u64 {
    let kibibytes = |member| {
        let status = fs::read_to_string(folder(member).join("status")).ok()?;
        status.split_once("RssAnon:")?.1.split_whitespace().next()?.parse::<u64>().ok()
    };
    1024 * members(group).into_iter().filter_map(kibibytes).sum::<u64>()
}
