//! Runs the fault harness over many seeds.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, ValueEnum};
use trueup_harness::Result;
use trueup_harness::faults::{Fault, Ordeal, Sabotage};
use trueup_harness::launcher::S3Server;

/// Writes, corrects, undoes and reads at random under random faults, and holds every answer to the batch model.
#[derive(Parser)]
struct Options {
    /// The trueup binary
    binary: PathBuf,
    /// The first seed
    #[arg(long, default_value_t = 1)]
    seed: u64,
    #[arg(long, default_value_t = 32)]
    seeds: u64,
    /// For each seed
    #[arg(long, default_value_t = 16)]
    faults: usize,
    /// Only these kinds of fault
    #[arg(long, value_delimiter = ',')]
    only: Vec<Fault>,
    /// [default: by the seed; S3 needs SeaweedFS's `weed` on the path]
    #[arg(long)]
    store: Option<Store>,
    /// [default: by the seed]
    #[arg(long)]
    cluster: Option<Cluster>,
    /// Has the store break a promise, so that seeds should fail
    #[arg(long)]
    sabotage: Option<Sabotage>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Store {
    Folder,
    S3,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Cluster {
    Processes,
    Hosts,
}

fn main() -> ExitCode {
    match run(&Options::parse()) {
        Ok(failed) if failed.is_empty() => return ExitCode::SUCCESS,
        Ok(failed) => eprintln!("error: the seeds {failed:?} failed; run one again with `--seed N --seeds 1`"),
        Err(error) => eprintln!("error: {error}"),
    }
    ExitCode::FAILURE
}

/// Returns the seeds that failed.
fn run(options: &Options) -> Result<Vec<u64>> {
    let Options { binary, faults, only, sabotage, .. } = options;
    let kinds = if only.is_empty() { Fault::value_variants() } else { only };
    let (mut server, mut totals, mut failed) = (None, BTreeMap::<_, u64>::new(), Vec::new());
    for seed in (options.seed..).take(options.seeds as usize) {
        let needed = sabotage.map(|sabotage| if sabotage == Sabotage::NoSync { Store::Folder } else { Store::S3 });
        let store = options.store.or(needed).unwrap_or(if seed % 2 == 0 { Store::S3 } else { Store::Folder });
        let cluster = options.cluster.unwrap_or(if seed % 8 < 2 { Cluster::Processes } else { Cluster::Hosts });
        if store == Store::S3 && server.is_none() {
            server = Some(S3Server::start()?);
        }
        let (s3, is_spread) = (server.as_ref().filter(|_| store == Store::S3), cluster == Cluster::Hosts);
        match (Ordeal { binary, seed, faults: *faults, kinds, s3, is_spread, sabotage: *sabotage }).run() {
            Ok(tally) => {
                println!("{store:?}, {cluster:?}, seed {seed}: right");
                tally.into_iter().for_each(|(what, count)| *totals.entry(what).or_default() += count);
            }
            Err(error) => {
                println!("{store:?}, {cluster:?}, {error}");
                failed.push(seed);
            }
        }
    }
    let faults = totals.iter().filter(|(what, _)| what.starts_with("faults")).map(|(_, count)| count);
    println!("The seeds that were right had {} faults.", faults.sum::<u64>());
    totals.iter().for_each(|(what, count)| println!("{count:>8} {what}"));
    Ok(failed)
}
