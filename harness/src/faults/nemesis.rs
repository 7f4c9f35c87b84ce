//! Does the harm, a few faults at a time, and then gives back what it took and waits for the cluster to serve.

use std::fs::File;
use std::io::Write;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::sleep;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rustix::process::Signal;

use super::desk::Desk;
use super::{Fault, Store, WRITERS, Weather};
use crate::launcher::{Cluster, Shape, Site, wait_for};
use crate::subject::one_of;
use crate::{Error, Result};

const FIRST: &str = "first";
const SECOND: &str = "second";

pub struct Nemesis<'a> {
    pub desk: &'a Desk,
    site: &'a Site,
    store: &'a Store,
    rng: StdRng,
    is_spread: bool,
    cluster: Cluster,
    /// A rival or a replica.
    second: Option<Cluster>,
    /// Whether a node has had cause to end by itself since the last calm: it was fenced, or could not start.
    may_end: bool,
    story: File,
}

impl<'a> Nemesis<'a> {
    /// Starts a cluster, and waits until it serves.
    pub fn new(desk: &'a Desk, site: &'a Site, store: &'a Store, mut rng: StdRng, is_spread: bool) -> Result<Self> {
        let (shape, story) = (shape(&mut rng, is_spread), File::create(site.logs.join("faults.log"))?);
        let mut cluster = Cluster::launch(site, FIRST, shape, &[])?;
        cluster.wait_until_healthy()?;
        desk.open(FIRST, &cluster, false);
        let mut nemesis = Self { desk, site, store, rng, is_spread, cluster, second: None, may_end: false, story };
        nemesis.tell(format!("started {shape}")).map(|()| nemesis)
    }

    fn tell(&mut self, what: String) -> Result<()> {
        let now = chrono::Utc::now().format("%FT%T%.6fZ");
        Ok(writeln!(self.story, "{now} epoch {}: {what}", self.desk.latest())?)
    }

    /// Injects one to `most` faults of these kinds, each on top of the last. Returns how many.
    pub fn bout(&mut self, kinds: &[Fault], most: usize) -> Result<usize> {
        let count = one_of(&mut self.rng, &[1, 1, 2, 2, 3]).min(most);
        sleep(Duration::from_millis(self.rng.random_range(0..500)));
        let mut injected = 0;
        for _ in 0..count {
            let fault = *kinds
                .choose_weighted(&mut self.rng, Fault::weight)
                .map_err(|error| Error::Model(error.to_string()))?;
            // What a fault draws depends on the state that it finds, and must not shift the faults after it.
            let mut rng = StdRng::from_rng(&mut self.rng);
            self.desk.is_rushing.store(true, SeqCst);
            sleep(Duration::from_millis(rng.random_range(20..80)));
            let done = self.inject(fault, &mut rng);
            self.desk.is_rushing.store(false, SeqCst);
            if let Some(detail) = done? {
                injected += 1;
                self.desk.count(format!("faults: {fault:?}"));
                self.tell(format!("{fault:?} {detail}"))?;
                sleep(Duration::from_millis(one_of(&mut rng, fault.spans())));
            }
        }
        self.calm().map(|()| injected)
    }

    /// Says what it did, unless the fault has nothing to strike.
    fn inject(&mut self, fault: Fault, rng: &mut StdRng) -> Result<Option<String>> {
        let index = rng.random_range(0..self.cluster.nodes.len());
        let (node, link) = (&mut self.cluster.nodes[index], self.cluster.links.get(index));
        Ok(match fault {
            Fault::Kill | Fault::Freeze => {
                let processes = if node.is_launched() { node.group().processes() } else { Vec::new() };
                let Some(&process) = processes.choose(rng) else { return Ok(None) };
                match fault {
                    Fault::Freeze => node.group().signal(process, Signal::STOP),
                    _ if process != processes[0] => node.group().signal(process, Signal::KILL),
                    _ if rng.random_bool(0.5) => node.launch_again()?,
                    _ => node.kill(),
                }
                // A first start that loses a process gives up.
                self.may_end |= !self.is_spread && processes.len() > 1;
                Some(format!(
                    "of {} of node {index}",
                    if process == processes[0] { "the main process" } else { "a member" }
                ))
            }
            Fault::Cut | Fault::Silence => link.map(|link| {
                if fault == Fault::Cut {
                    link.cut()
                } else {
                    link.set_silent(true)
                }
                format!("of the way to node {index}")
            }),
            Fault::Store => {
                let weather = one_of(rng, &Weather::BAD);
                self.store.set_weather(weather)?;
                self.may_end = true;
                Some(format!("{weather:?}"))
            }
            Fault::PowerCut => {
                let Store::Folder(disk) = self.store else { return Ok(None) };
                self.end_second();
                self.cluster.kill();
                let loss = if disk.0.is_deaf() { 1.0 } else { one_of(rng, &[0.3, 0.7, 1.0, 1.0]) };
                disk.cut_power(rng, loss)?;
                self.cluster.nodes.iter_mut().try_for_each(|node| node.launch_again())?;
                Some(format!("that loses {:.0}% of what is not synced", 100.0 * loss))
            }
            Fault::Resize => {
                let is_gentle = rng.random_bool(0.5);
                if is_gentle {
                    self.signal_all(Signal::TERM);
                    sleep(Duration::from_millis(rng.random_range(0..500)));
                }
                let shape = shape(rng, self.is_spread);
                self.relaunch(shape)?;
                Some(format!("to {shape}, after {}", if is_gentle { "SIGTERM" } else { "SIGKILL" }))
            }
            Fault::Rival | Fault::Replica | Fault::Promotion => {
                self.end_second();
                self.desk.is_contested.fetch_or(fault != Fault::Replica, SeqCst);
                self.may_end |= fault != Fault::Replica;
                let (shape, is_replica) = (shape(rng, self.is_spread), fault != Fault::Rival);
                let mut second =
                    Cluster::launch(self.site, SECOND, shape, if is_replica { &["--replica"] } else { &[] })?;
                let venue = self.desk.open(SECOND, &second, is_replica);
                // In bad weather it may not get that far.
                let is_up = matches!(self.store.weather(), Weather::Fair) && second.wait_until_healthy().is_ok();
                if is_up && fault == Fault::Promotion {
                    let client = second.nodes[0].client().within(Duration::from_secs(20));
                    venue.is_replica.store(client.send(client.post("/v1/promote")).is_err(), SeqCst);
                }
                self.second = Some(second);
                Some(format!("of {shape}, which {}", if is_up { "serves" } else { "does not serve yet" }))
            }
        })
    }

    fn signal_all(&mut self, signal: Signal) {
        for node in self.cluster.nodes.iter_mut().filter(|node| node.is_launched()) {
            node.group().processes().into_iter().for_each(|process| node.group().signal(process, signal));
        }
    }

    fn end_second(&mut self) {
        self.desk.close(SECOND);
        self.second = None;
    }

    fn relaunch(&mut self, shape: Shape) -> Result<()> {
        self.cluster.kill();
        self.cluster = Cluster::launch(self.site, FIRST, shape, &[])?;
        self.desk.open(FIRST, &self.cluster, false);
        Ok(())
    }

    /// Ends every fault. With no help but the starting of processes that are gone, writes must then flow again.
    fn calm(&mut self) -> Result<()> {
        self.store.set_weather(Weather::Fair)?;
        self.cluster.links.iter().for_each(|link| link.set_silent(false));
        self.signal_all(Signal::CONT);
        if self.second.is_some() {
            // A cluster that slept through another's start now has its chance to commit beside it.
            sleep(Duration::from_millis(500));
            self.end_second();
        }
        self.cluster.nodes.iter_mut().filter(|node| !node.is_launched()).try_for_each(|node| node.launch_again())?;
        self.tell("calm".to_owned())?;
        // Of so many, one was sent after the calm began.
        let enough = self.desk.acknowledged.load(SeqCst) + WRITERS as u64 + 1;
        let mut restarts = 0;
        wait_for("writes to flow again", || {
            if let Some((node, status)) = self.cluster.ended()? {
                restarts += 1;
                if !self.may_end || restarts > 5 {
                    return Err(Error::Ended { status, log: node.end_of_log() });
                }
                node.launch_again()?;
                self.desk.count(format!("nodes that ended by themselves ({status})"));
            }
            Ok((self.desk.acknowledged.load(SeqCst) >= enough && self.cluster.is_healthy()).then_some(()))
        })?;
        self.may_end = false;
        self.desk.is_contested.store(false, SeqCst);
        self.tell("writes flow".to_owned())
    }

    /// Leaves a new cluster that has nothing but what the store has made durable.
    pub fn start_afresh(&mut self) -> Result<()> {
        self.cluster.kill();
        if let Store::Folder(disk) = self.store {
            disk.cut_power(&mut self.rng, 1.0)?;
        }
        _ = std::fs::remove_dir_all(&self.site.caches);
        let shape = shape(&mut self.rng, self.is_spread);
        self.tell(format!("a last start, without caches, of {shape}"))?;
        self.relaunch(shape)?;
        self.cluster.wait_until_healthy()
    }
}

fn shape(rng: &mut StdRng, is_spread: bool) -> Shape {
    let shapes: &[_] = if is_spread { &[(2, 1), (2, 2), (3, 1)] } else { &[(1, 1), (1, 2), (2, 1), (2, 2), (3, 1)] };
    let (processes, workers) = one_of(rng, shapes);
    Shape { processes, workers, is_spread }
}
