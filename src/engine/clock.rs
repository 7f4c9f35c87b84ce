//! The time by which things expire. It is the machine's, unless that has leapt ahead of the store's own clock.
//!
//! The store's clock moves on by what a wrong clock cannot fake: the server's running time, and days of rows that
//! follow one another without a gap. So it also finds its way back to the machine's after a long stop.

use std::time::Instant;

use chrono::{DateTime, Utc};

use super::Engine;
use super::ledger::Book;
use crate::Result;
use crate::cluster::Command;
use crate::pipeline::Pipeline;
use crate::sql::Zone;
use crate::store::{Action, Catalog, Table};

const HOUR: i64 = 3_600_000_000;
/// The machine's clock is believed while it is at most this far ahead of the store's.
const BELIEVED: i64 = 24 * HOUR;
/// The store's clock is committed when it has moved this much.
const STEP: i64 = HOUR;

fn believed(stored: i64, machine: i64) -> i64 {
    if machine <= stored.saturating_add(BELIEVED) { machine } else { stored }
}

/// In microseconds.
pub fn now(catalog: &Catalog) -> i64 {
    let machine = Utc::now().timestamp_micros();
    catalog.clock.map_or(machine, |stored| believed(stored, machine))
}

fn is_unused(table: &Table) -> bool {
    table.days.is_empty() && table.horizon.is_none()
}

/// Whether no stream has ever taken a row, so that nothing depends on what the clock has said.
pub fn is_fresh(pipeline: &Pipeline, catalog: &Catalog) -> bool {
    pipeline.streams.iter().filter_map(|stream| catalog.tables.get(&stream.name)).all(|table| is_unused(table))
}

/// Where the store's clock stands, once running time has brought it to `run_to`.
fn advanced(pipeline: &Pipeline, catalog: &Catalog, run_to: i64, machine: i64) -> i64 {
    let has_nothing_to_lose = machine < run_to || catalog.tables.values().all(|table| is_unused(table));
    if is_fresh(pipeline, catalog) && has_nothing_to_lose {
        return machine;
    }
    let zone = Zone::new(pipeline.timezone);
    let has_rows = |day: &i32| pipeline.streams.iter().any(|stream| catalog.day(&stream.name, *day).is_some());
    let last = (zone.day(run_to) + 1..=zone.day(machine)).take_while(has_rows).last();
    let borne_out = last.map_or(run_to, |day| zone.day_start(day));
    believed(borne_out, machine).max(borne_out)
}

impl Book {
    /// Commits the store's clock, if it has moved enough.
    pub fn advance_clock(&mut self, pipeline: &Pipeline) -> Result<()> {
        let (Some(stored), machine) = (self.catalog.clock, Utc::now()) else { return Ok(()) };
        let run_to = stored.saturating_add(self.clock_set.elapsed().as_micros() as i64);
        let next = advanced(pipeline, &self.catalog, run_to, machine.timestamp_micros());
        if (next - stored).abs() >= STEP {
            self.commit(vec![Action::Clock(next)], Command::None)?;
            self.clock_set = Instant::now();
            warn_if_doubted(&self.catalog);
        }
        Ok(())
    }
}

pub fn warn_if_doubted(catalog: &Catalog) {
    let machine = Utc::now();
    if let Some(stored) = catalog.clock.filter(|&stored| believed(stored, machine.timestamp_micros()) == stored) {
        tracing::warn!(
            "this machine's clock says {}, but the store's says {}, and things expire by the store's. If the \
             machine's is right, the store's catches up by itself, or at a start with --force",
            machine.format("%F %R UTC"),
            DateTime::from_timestamp_micros(stored).unwrap_or_default().format("%F %R UTC")
        );
    }
}

impl Engine {
    /// The time by which things expire.
    pub(crate) fn now(&self) -> DateTime<Utc> {
        DateTime::from_timestamp_micros(now(&self.core().applier.snapshot().catalog)).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decode::Origin;
    use crate::engine::{Once, Options};

    const DAY: i64 = 24 * HOUR;
    const PIPELINE: &str = "[stream.s]\ntime = 'ts'\ncolumns = { ts = 'timestamp' }\n";

    fn pipeline(more: &str) -> Pipeline {
        Pipeline::parse(&format!("{PIPELINE}{more}"), "test").unwrap()
    }

    #[test]
    fn a_leap_is_followed_only_as_far_as_days_of_rows_lead() {
        let after = |days: &[i32], machine: i64| {
            let mut catalog = Catalog::default();
            days.iter().for_each(|&day| _ = catalog.day_mut("s", day));
            advanced(&pipeline(""), &catalog, 100 * DAY + HOUR, machine * DAY + 2 * HOUR)
        };
        assert_eq!(after(&[100], 100), 100 * DAY + 2 * HOUR, "a short stop");
        assert_eq!(after(&[100], 2000), 100 * DAY + HOUR, "a wrong clock");
        assert_eq!(after(&[100, 1999, 2000], 2000), 100 * DAY + HOUR, "rows that a wrong clock has dated");
        assert_eq!(after(&[100, 101, 102, 2000], 2000), 102 * DAY);
        assert_eq!(after(&[100, 101, 102, 103, 104], 103), 103 * DAY + 2 * HOUR, "a long stop, and its backlog");
        assert_eq!(after(&[100], 0), 100 * DAY + HOUR, "a clock that is behind");
        assert_eq!([after(&[], 0), after(&[], 2000)], [2 * HOUR, 2000 * DAY + 2 * HOUR], "an empty store");
    }

    /// The machine's clock cannot be set here, so the store's is.
    #[test]
    fn a_clock_years_ahead_deletes_nothing_until_a_start_with_force() {
        let folder = tempfile::tempdir().unwrap();
        let options = Options { workers: Some(1), ..Options::new(folder.path().to_str().unwrap()) };
        let (today, retention) = (Utc::now().timestamp_micros(), "retention = '10d'");
        let (then, write) = (today - 1000 * DAY, |engine: &Engine, time: i64| {
            let line = format!("{{\"ts\":{time}}}\n");
            engine.write("s", Origin::default(), Once::No, line.as_bytes()).unwrap().accepted
        });
        let stored_days = |engine: Engine| {
            engine.checkpoint().unwrap();
            let days = engine.core().applier.snapshot().catalog.tables["s"].days.len();
            engine.close().map(|()| days).unwrap()
        };
        let engine = Engine::open(pipeline(""), options.clone()).unwrap();
        assert_eq!([write(&engine, then), write(&engine, today)], [1, 1]);
        engine.commit(&[Action::Clock(then)]).unwrap();
        assert_eq!(stored_days(engine), 2);

        let engine = Engine::open(pipeline(retention), options.clone()).unwrap();
        assert_eq!([write(&engine, then - 5 * DAY), write(&engine, then - 15 * DAY)], [1, 0]);
        assert_eq!(stored_days(engine), 3);
        assert_eq!(stored_days(Engine::open(pipeline(retention), Options { force: true, ..options }).unwrap()), 1);
    }

    #[test]
    fn the_line_of_a_store_that_was_begun_under_a_wrong_clock_comes_back() {
        let (pipeline, mut catalog) = (pipeline("retention = '10d'"), Catalog::default());
        let mut line_after = |wrong: i32, has_rows: bool| {
            catalog.table_mut("s").line = Some(wrong);
            has_rows.then(|| catalog.day_mut("s", wrong));
            crate::engine::retention::due_lines(&pipeline, &catalog).iter().for_each(|line| catalog.apply(line));
            catalog.tables["s"].line.unwrap()
        };
        assert!(i64::from(line_after(90_000, false)) * DAY < Utc::now().timestamp_micros());
        assert_eq!(line_after(90_000, true), 90_000);
    }
}
