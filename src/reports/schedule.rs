//! Which runs of the pipeline's reports are due: by the clock, and because a correction or an undo has been made.

use std::collections::BTreeSet;
use std::sync::Arc;

use chrono::{DateTime, NaiveDate, TimeDelta, Utc};
use chrono_tz::Tz;

use super::new_job;
use crate::pipeline::{Followed, Pipeline, ScheduledReport};
use crate::sql::{DAY, Zone};
use crate::store::{Catalog, Corrected, JobState, Period, Progress, Question, Reason, ReportAction, Run};

/// Runs that were missed longer ago are not made up.
const LONGEST_ABSENCE: TimeDelta = TimeDelta::days(366);

pub fn owner(name: &str) -> String {
    format!("report.{name}")
}

/// What to commit now. New jobs and the progress that they stand for are one commit, so no run is lost or doubled.
pub fn plan(pipeline: &Pipeline, catalog: &Catalog, now: DateTime<Utc>) -> Vec<ReportAction> {
    let book = &catalog.reports;
    let is_declared = |name: &&String| pipeline.reports.iter().any(|report| report.name == **name);
    let dropped = book.schedules.keys().filter(|name| !is_declared(name));
    let mut actions: Vec<_> = dropped.map(|name| ReportAction::Reach(name.clone(), None)).collect();

    // A correction of several days switches them one by one, and its reports are delivered once.
    let is_midway = catalog.jobs.iter().any(|job| job.state == JobState::Running && !job.changes.is_empty());
    let corrected = (!pipeline.reports.is_empty() && !is_midway).then(|| corrected_days(pipeline, catalog));
    let corrected = corrected.filter(|days| *days != *book.corrected);
    let first_changed = corrected.as_ref().and_then(|days| first_change(catalog, &book.corrected, days));
    actions.extend(corrected.map(|days| ReportAction::Corrected(Arc::new(days))));

    for report in &pipeline.reports {
        let reach = ReportAction::Reach(report.name.clone(), Some(now));
        let Some(progress) = book.schedules.get(&report.name) else {
            actions.push(reach);
            continue;
        };
        let due = due_periods(report, pipeline.timezone, progress.until.max(now - LONGEST_ABSENCE), now);
        actions.extend((!due.is_empty()).then_some(reach));
        let again = first_changed.map(|day| changed_periods(pipeline, catalog, report, progress, day));
        let again = again.into_iter().flatten().filter(|period| !due.contains(period));
        let runs =
            again.map(|period| (period, Reason::Correction)).chain(due.iter().map(|due| (*due, Reason::Schedule)));
        for (period, reason) in runs {
            let run = Run { name: report.name.clone(), period, reason };
            // One that has no answer yet will see all that this one would.
            let mut waiting = book.jobs.values().filter(|job| job.state == JobState::Queued && job.result.is_none());
            if !waiting.any(|job| job.run() == Some(&run)) {
                let owner = owner(&report.name);
                let job = new_job(&owner, &owner, Question::Scheduled(run), report.keep_seconds);
                actions.push(ReportAction::Save(Arc::new(job)));
            }
        }
    }
    actions
}

/// The periods of the runs after `since` and up to `now`. Runs of one day share their period, and count once.
fn due_periods(report: &ScheduledReport, zone: Tz, since: DateTime<Utc>, now: DateTime<Utc>) -> BTreeSet<Period> {
    let (mut periods, mut after) = (BTreeSet::new(), since.timestamp());
    while let Some(time) = DateTime::from_timestamp(after, 0)
        && let Ok(due) = report.schedule.find_next_occurrence(&time.with_timezone(&zone), false)
        && due <= now
    {
        let (from, to) = report.covers.days(due.date_naive());
        periods.insert(Period { from, to });
        let next_day = Zone::new(zone).day_start(due.date_naive().to_epoch_days() + 1) / 1_000_000;
        after = due.timestamp().max(next_day - 1);
    }
    periods
}

fn corrected_days(pipeline: &Pipeline, catalog: &Catalog) -> Corrected {
    let tables = pipeline.streams.iter().filter_map(|stream| catalog.tables.get_key_value(&stream.name));
    let days = tables.map(|(name, table)| {
        let copies = table.shown().filter_map(|(number, day)| Some((number, day.copy()?.correction.clone())));
        (name.clone(), copies.collect::<std::collections::BTreeMap<_, _>>())
    });
    days.filter(|(_, days)| !days.is_empty()).collect()
}

/// The first day that shows another correction than it did, or none. Passing out of retention is no such change.
fn first_change(catalog: &Catalog, before: &Corrected, after: &Corrected) -> Option<i32> {
    let days =
        [before, after].into_iter().flatten().flat_map(|(stream, days)| days.keys().map(move |day| (stream, day)));
    let changed = days.filter(|(stream, day)| {
        let [old, new] = [before, after].map(|all| all.get(*stream).and_then(|days| days.get(*day)));
        old != new && catalog.tables.get(*stream).is_some_and(|table| table.line <= Some(**day))
    });
    changed.map(|(_, day)| *day).min()
}

/// The periods whose rows a change from `day` on may have changed. A query can look back any way from its period,
/// and a session can move figures to the day of its root.
fn changed_periods(
    pipeline: &Pipeline,
    catalog: &Catalog,
    report: &ScheduledReport,
    progress: &Progress,
    day: i32,
) -> Vec<Period> {
    let mut periods = progress.periods.iter().map(|(period, _)| *period);
    if !report.is_dated {
        return periods.next_back().into_iter().collect();
    }
    let windows = pipeline.sessions.iter().flat_map(|one| one.members.iter().map(|member| member.within + one.early));
    let reach = (windows.max().unwrap_or(0) / DAY + 2) as i32;
    // Rows that have expired would be missing from the new answer, which would then replace a whole one.
    let start = report.tables.iter().filter_map(|table| history_start(pipeline, catalog, *table)).max();
    let number = |day: NaiveDate| day.to_epoch_days();
    periods.filter(|period| number(period.to) + reach >= day && start <= Some(number(period.from))).collect()
}

fn history_start(pipeline: &Pipeline, catalog: &Catalog, table: Followed) -> Option<i32> {
    let line = |stream: usize| catalog.tables.get(&pipeline.streams[stream].name)?.line;
    match table {
        Followed::Stream(stream) => line(stream),
        Followed::Events(session) | Followed::Sessions(session) => {
            pipeline.sessions[session].members.iter().filter_map(|member| line(member.stream)).max()
        }
        Followed::Rollup(rollup) => {
            let state = catalog.definition.rollups.get(&pipeline.rollups[rollup].name)?;
            state.since.max(state.line)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn due(schedule: &str, since: &str, now: &str) -> Vec<String> {
        let text = format!(
            "timezone = 'America/Los_Angeles'\n[stream.s]\ntime = 't'\ncolumns = {{ t = 'timestamp' }}\n\
             [report.r]\nschedule = '{schedule}'\nsql = 'select $to'\nto = 'out'"
        );
        let pipeline = Pipeline::parse(&text, "test.toml").unwrap();
        let periods =
            due_periods(&pipeline.reports[0], pipeline.timezone, since.parse().unwrap(), now.parse().unwrap());
        periods.iter().map(|period| period.to.to_string()).collect()
    }

    #[test]
    fn runs_are_due_on_the_pipelines_clock_and_missed_ones_are_made_up() {
        assert!(due("0 6 * * *", "2026-03-01T12:00:00Z", "2026-03-01T13:59:59Z").is_empty());
        assert_eq!(due("0 6 * * *", "2026-03-01T13:59:59.9Z", "2026-03-01T14:00:00Z"), ["2026-02-28"]);
        assert!(due("0 6 * * *", "2026-03-01T14:00:00.2Z", "2026-03-01T15:00:00Z").is_empty());
        let days = ["2026-03-06", "2026-03-07", "2026-03-08"];
        // The clocks skip 02:30 on 8 March.
        assert_eq!(due("30 2 * * *", "2026-03-07T00:00:00Z", "2026-03-10T00:00:00Z"), days);
        assert_eq!(due("* * * * * *", "2026-03-07T12:00:00Z", "2026-03-09T12:00:00Z"), days);
        assert_eq!(due("0 0 * * *", "2026-03-07T00:00:00Z", "2026-03-10T00:00:00Z"), days);
        // They repeat 01:30 on 1 November.
        assert!(due("30 1 * * *", "2026-11-01T08:30:00Z", "2026-11-01T12:00:00Z").is_empty());
    }
}
