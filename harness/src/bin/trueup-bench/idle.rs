//! What a cluster costs when nothing happens.

use std::thread::sleep;
use std::time::Duration;

use trueup_datasets::listings::{PIPELINE, Traffic};
use trueup_harness::Result;
use trueup_harness::launcher::Server;

use crate::workload::send_live;
use crate::{Setup, figure};

/// Merges that a load leaves behind are work, not idling.
const SETTLING: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value_t = 10)]
    seconds: u64,
}

pub fn run(setup: &Setup, options: &Options) -> Result<()> {
    let (traffic, span) = (Traffic::new(setup.seed, 100_000), Duration::from_secs(options.seconds));
    for processes in ["1", "2"] {
        let mut server = Server::new(&setup.binary, PIPELINE)?;
        server.start(&["--processes", processes])?;
        send_live(&server, &traffic, 0..traffic.requests)?;
        sleep(SETTLING);
        let before = server.group().cpu_time();
        sleep(span);
        let share = server.group().cpu_time().saturating_sub(before).div_duration_f64(span);
        figure(&format!("--processes {processes}"), format!("{:.1}% of a core", 100.0 * share), "under 1%");
    }
    Ok(())
}
