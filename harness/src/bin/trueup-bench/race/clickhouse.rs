//! ClickHouse, as the library chDB, with its tables in a folder.

use std::fs;
use std::path::Path;
use std::process::Command;

use chrono::NaiveDate;
use trueup_datasets::listings::{CORRECTED_DAY, Stream};
use trueup_harness::launcher::output_of;
use trueup_harness::{Error, Result};

const LOAD: &str = include_str!("../../../../peers/clickhouse/load.sql");
const ROLL_UP: &str = include_str!("../../../../peers/clickhouse/roll_up.sql");
const SETTINGS: &str = "create database if not exists peer; use peer;
    set session_timezone = 'America/Los_Angeles', do_not_merge_across_partitions_select_final = 1,
        allow_replace_partition_from_empty_source = 1, input_format_read_datetime_number_as_raw_value = 1;";
/// Runs each statement of `script.sql`, and prints its answer.
const RUNNER: &str = r"from chdb.session import Session
with Session('clickhouse') as session:
    for statement in open('script.sql').read().strip().split(';\n'):
        print(session.query(statement, 'CSV'), end='')";
const ROLLUPS: [&str; 2] = ["seller_daily", "placement_hourly"];

#[derive(clap::Args)]
pub struct ClickHouse {
    /// A Python that has ClickHouse's package `chdb`
    #[arg(long, default_value = "python3")]
    python: String,
}

impl ClickHouse {
    pub fn run(&self, folder: &Path, script: &str) -> Result<String> {
        let (cores, script) =
            (std::thread::available_parallelism()?, script.replace("{folder}", &folder.to_string_lossy()));
        fs::write(folder.join("script.sql"), format!("{SETTINGS}\nset max_insert_threads = {cores};\n{script}"))?;
        output_of(Command::new(&self.python).args(["-c", RUNNER]).current_dir(folder))
    }

    /// Does the merges that a server would do in time, and gives the bytes stored then.
    pub fn settle(&self, folder: &Path) -> Result<u64> {
        let merges = tables().map(|name| format!("optimize table {name} final;\n")).collect::<String>();
        let bytes = self.run(folder, &(merges + "select sum(bytes_on_disk) from system.parts where active"))?;
        bytes.trim().parse().map_err(|_| Error::Incomplete(format!("ClickHouse gave its size as {bytes}")))
    }
}

fn tables() -> impl Iterator<Item = &'static str> {
    Stream::ALL.map(Stream::name).into_iter().chain(ROLLUPS)
}

fn roll_up(suffix: &str, first_day: &str) -> String {
    ROLL_UP.replace("{suffix}", suffix).replace("{first_day}", first_day)
}

pub fn load() -> String {
    LOAD.to_owned() + &roll_up("", "2000-01-02")
}

/// Stages the day, rolls up again what it can touch, and swaps the partitions one by one.
pub fn correction(cleaned: &str) -> String {
    let swap = |name: &str, day: NaiveDate| format!("alter table {name} replace partition '{day}' from {name}_new;\n");
    let day: NaiveDate = CORRECTED_DAY.parse().expect("it is a date");
    let mut script: String = tables().map(|name| format!("create table {name}_new as {name};\n")).collect();
    for name in Stream::ALL.map(Stream::name) {
        script +=
            &format!("insert into {name}_new select * from file('{cleaned}/{name}.parquet');\n{}", swap(name, day));
    }
    script += &roll_up("_new", CORRECTED_DAY);
    // The requests end with the next day, and their sales within two more.
    script.extend(day.iter_days().take(4).map(|day| swap(ROLLUPS[0], day)));
    script.extend((day - chrono::Days::new(1)).iter_days().take(3).map(|day| swap(ROLLUPS[1], day)));
    script
}
