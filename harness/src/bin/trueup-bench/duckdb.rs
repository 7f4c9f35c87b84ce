//! DuckDB doing the listings pipeline in batch, in a folder that has the live logs under `live`.

use std::path::Path;
use std::process::Command;

use trueup_datasets::listings::{CORRECTED_DAY_MS, Stream};
use trueup_harness::Result;
use trueup_harness::launcher::output_of;

const SETTINGS: &str = "set timezone = 'America/Los_Angeles'; set preserve_insertion_order = false;";
pub const LOAD: &str = include_str!("../../../peers/duckdb/load.sql");
pub const ROLL_UP: &str = include_str!("../../../peers/duckdb/roll_up.sql");
pub const FILE: &str = "peer.duckdb";

#[derive(clap::Args)]
pub struct DuckDb {
    /// DuckDB's command-line program
    #[arg(long, default_value = "duckdb")]
    duckdb: String,
}

impl DuckDb {
    /// Runs scripts on the folder's database, and gives their answers as CSV without headers.
    pub fn run(&self, folder: &Path, scripts: &[&str]) -> Result<String> {
        std::fs::write(folder.join("script.sql"), [&[SETTINGS], scripts].concat().join("\n"))?;
        output_of(
            Command::new(&self.duckdb)
                .args([FILE, "-csv", "-noheader", "-bail", "-f", "script.sql"])
                .current_dir(folder),
        )
    }
}

/// The script that replaces the corrected day with the rows of a query for each stream.
pub fn replace_day(query: impl Fn(&str) -> String) -> String {
    let (start, end) = (CORRECTED_DAY_MS.start, CORRECTED_DAY_MS.end);
    let replace = |name| {
        format!("delete from {name} where ts >= {start} and ts < {end}; insert into {name} by name {};", query(name))
    };
    Stream::ALL.map(Stream::name).map(replace).concat()
}
