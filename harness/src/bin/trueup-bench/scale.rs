//! Speed and memory while the state grows far beyond the budget. The logs are never on disk.

use trueup_datasets::listings::Traffic;
use trueup_harness::Result;

use crate::workload::{bytes_under, send_live};
use crate::{Setup, figure, mebibytes, timed};

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value_t = 100_000_000)]
    requests: u64,
    /// Each process's budget
    #[arg(long, default_value = "1GiB")]
    memory: String,
}

pub fn run(setup: &Setup, options: &Options) -> Result<()> {
    let traffic = Traffic::new(setup.seed, options.requests);
    let mut server = setup.server(&["--memory", &options.memory])?;
    let memory = server.group().watch_memory();
    let (mut rates, mut all_events) = (Vec::new(), 0);
    for (tenth, range) in traffic.slices(10).enumerate() {
        let (events, took) = timed(|| send_live(&server, &traffic, range))?;
        let rate = events as f64 / took.as_secs_f64();
        let value = format!("{rate:.0} events a second, peak {}", mebibytes(memory.take_peak()));
        figure(&format!("tenth {}", tenth + 1), value, &format!("level, within {} a process", options.memory));
        rates.push(rate);
        all_events += events;
    }
    drop(memory);
    if let [first, .., last] = rates[..] {
        figure("fall in speed, first tenth to last", format!("{:.0}%", 100.0 * (1.0 - last / first)), "under 33%");
    }

    server.cli(&["checkpoint"])?;
    let cache = bytes_under(&server.cache());
    for (name, bytes) in [("store", bytes_under(server.data()).saturating_sub(cache)), ("cache", cache)] {
        figure(name, format!("{}, {:.1} bytes an event", mebibytes(bytes), bytes as f64 / all_events as f64), "");
    }
    server.kill();
    let ((), took) = timed(|| server.restart())?;
    figure("restart with the cache in place", format!("{took:.2?}"), "under 5 s");
    Ok(())
}
