//! Seconds from a day's Parquet files to that day being in every table.

use std::time::Duration;

use trueup_datasets::listings::Cleaning;
use trueup_harness::Result;

use crate::workload::Day;
use crate::{Setup, figure, timed};

#[derive(clap::Args)]
pub struct Options {
    /// Rows of the day
    #[arg(long, default_value_t = 4_200_000)]
    day_rows: u64,
}

/// A virtual machine soon gives freed pages back to its host, and they are then dear to get again. After a pause, no
/// step has the ones that the step before it freed.
fn rested<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, Duration)> {
    std::thread::sleep(Duration::from_secs(5));
    timed(work)
}

pub fn run(setup: &Setup, options: &Options) -> Result<()> {
    let day = Day::new(setup.seed, options.day_rows);
    let (ordinary, every_row) = (day.cleaned(setup, Cleaning::Ordinary)?, day.cleaned(setup, Cleaning::EveryRow)?);

    // A correction ends with its rows in Parquet, so the load that it is compared with does too.
    let empty = setup.server(&[])?;
    let (_, fresh) = rested(|| empty.cli(&["load", &every_row.path()]).and_then(|_| empty.cli(&["checkpoint"])))?;
    figure("fresh load and checkpoint", format!("{fresh:.2?}"), "");
    drop(empty);

    let server = day.loaded(setup)?;
    for (name, delivery, target) in [
        ("ordinary correction", ordinary, "half of DuckDB's time for the day"),
        ("correction of every row", every_row, "at most 2 times"),
    ] {
        let (id, took) = rested(|| delivery.correct(&server))?;
        figure(name, format!("{took:.2?}, {:.2} times the fresh load", took.div_duration_f64(fresh)), target);
        let (_, took) = rested(|| server.cli(&["undo", &id]))?;
        figure("  its undo", format!("{took:.2?}"), "");
    }
    Ok(())
}
