//! What a job changed, for people to read.

use arrow::compute::kernels::cast_utils::parse_decimal;
use arrow::datatypes::{DECIMAL256_MAX_PRECISION, Decimal256Type, DecimalType, i256};

use super::output::{Table, counted, grouped, printable};
use crate::server::JobView;
use crate::store::{Change, JobKind, JobState, RollupChange};

/// Of a longer range, only the rows of the streams are shown.
const MOST_DAYS_IN_FULL: usize = 3;
const INDENT: &str = "  ";

pub(super) fn describe(job: &JobView) -> String {
    let mut parts = vec![headline(job) + "\n"];
    if !job.changes.is_empty() {
        parts.push(streams(&job.changes));
    }
    if job.changes.len() > MOST_DAYS_IN_FULL {
        parts.push(format!("For each day's totals and movers: trueup jobs show {} --format json\n", job.id));
    } else {
        for change in &job.changes {
            let day = change.streams.first().filter(|_| job.changes.len() > 1);
            let when = day.map_or_else(String::new, |stream| format!(", on switching {}", stream.day));
            parts.extend(unmatched(change, &when));
            parts.extend(change.rollups.iter().flat_map(|change| rollup(change, &when)));
        }
    }
    parts.join("\n")
}

pub(super) fn days(job: &JobView) -> String {
    if job.first_day == job.last_day {
        job.first_day.to_string()
    } else {
        format!("{} to {}", job.first_day, job.last_day)
    }
}

fn headline(job: &JobView) -> String {
    let (id, days) = (&job.id, days(job));
    let mut text = match (job.state, job.kind, &job.same_as) {
        (JobState::Queued, ..) => {
            format!("Job {id} for {days} is queued. Follow it with: trueup jobs show {id} --wait")
        }
        (JobState::Running, ..) => format!("Job {id} for {days} is running: {}.", progress(job)),
        (JobState::Failed, ..) => format!("Job {id} for {days} failed. {}", kept(job)),
        (JobState::Cancelled, ..) => format!("Job {id} for {days} was cancelled. {}", kept(job)),
        (JobState::Done, _, Some(earlier)) => {
            format!("Nothing changed: correction {earlier} holds these rows for {days}.")
        }
        (JobState::Done, JobKind::Preview, None) => format!("Preview for {days}. Nothing has changed."),
        (JobState::Done, JobKind::Correction, None) => format!("Corrected {days}. To take it back: trueup undo {id}"),
        (JobState::Done, JobKind::Undo, None) => format!("Restored {days} by the {}.", job.source),
    };
    if job.rows_trimmed > 0 {
        text += &format!("\nTrimmed {} outside {days}.", counted(job.rows_trimmed, "row"));
    }
    text
}

pub(super) fn progress(job: &JobView) -> String {
    let all_days = (job.last_day - job.first_day).num_days() + 1;
    format!("{} read, {} of {all_days} days done", counted(job.rows_read, "row"), job.days_done)
}

/// What stays of a job that did not get to its end.
pub(super) fn kept(job: &JobView) -> String {
    if job.days_done == 0 || job.kind == JobKind::Preview {
        return "Nothing changed.".into();
    }
    format!("It had switched {}; `trueup undo {}` takes that back.", counted(job.days_done as u64, "day"), job.id)
}

fn streams(changes: &[Change]) -> String {
    let mut table = Table::new(["stream", "day", "rows before", "added", "removed", "rows after"]);
    for stream in changes.iter().flat_map(|change| &change.streams) {
        let figures = [stream.before, stream.added, stream.removed, stream.after].map(grouped);
        table.push([stream.stream.clone(), stream.day.to_string()].into_iter().chain(figures));
    }
    table.aligned(INDENT)
}

fn unmatched(change: &Change, when: &str) -> Option<String> {
    let mut losses = change.unmatched.iter().filter(|loss| loss.rows > 0).peekable();
    losses.peek()?;
    let mut table = Table::new(["stream", "session", "rows", "sums"]);
    for loss in losses {
        let sums: Vec<String> = loss.sums.iter().map(|(column, sum)| format!("{column} {}", grouped(sum))).collect();
        table.push([loss.stream.clone(), loss.session.clone(), grouped(loss.rows), sums.join("; ")]);
    }
    Some(format!("Followers that stay but lose their root{when}\n{}", table.aligned(INDENT)))
}

fn rollup(change: &RollupChange, when: &str) -> Vec<String> {
    let name = printable(&change.rollup);
    if change.before == change.after && change.movers.is_empty() {
        return vec![format!("{name}{when}: no change\n")];
    }
    let shown = |figure: &Option<String>| figure.as_ref().map_or_else(|| "null".into(), grouped);
    let mut totals = Table::new(["measure", "before", "after", "change"]);
    for ((measure, before), after) in change.measures.iter().zip(&change.before).zip(&change.after) {
        totals.push([measure.clone(), shown(before), shown(after), difference(before, after)]);
    }
    let mut parts = vec![format!("{name}, in total{when}\n{}", totals.aligned(INDENT))];
    if !change.movers.is_empty() {
        let mut movers = Table::new([&change.by].into_iter().chain(&change.measures));
        for mover in &change.movers {
            let moves = mover.before.iter().zip(&mover.after).map(|(before, after)| difference(before, after));
            movers.push([mover.value.clone().unwrap_or_else(|| "null".into())].into_iter().chain(moves));
        }
        parts.push(format!("{name}, the largest changes\n{}", movers.aligned(INDENT)));
    }
    parts
}

/// The exact difference of two decimal figures, with its sign. Null counts as zero.
fn difference(before: &Option<String>, after: &Option<String>) -> String {
    let [before, after] = [before, after].map(|figure| figure.as_deref().unwrap_or("0"));
    let places = |figure: &str| figure.split_once('.').map_or(0, |(_, fraction)| fraction.len());
    let exact = || {
        let scale = i8::try_from(places(before).max(places(after))).ok()?;
        let parse = |figure| parse_decimal::<Decimal256Type>(figure, DECIMAL256_MAX_PRECISION, scale).ok();
        let difference = parse(after)?.checked_sub(parse(before)?)?;
        let text = grouped(Decimal256Type::format_decimal(difference, DECIMAL256_MAX_PRECISION, scale));
        Some(if difference > i256::ZERO { format!("+{text}") } else { text })
    };
    match before == after {
        true => "0".into(),
        false => exact().unwrap_or_else(|| format!("{before} to {after}")),
    }
}

#[cfg(test)]
#[test]
fn differences_are_exact() {
    let between = |before: Option<&str>, after: &str| difference(&before.map(Into::into), &Some(after.into()));
    assert_eq!(between(Some("9007199254740993"), "9007199254741994"), "+1,001");
    assert_eq!(between(Some("0.30"), "0.1"), "-0.20");
    assert_eq!(between(None, "-5"), "-5");
    assert_eq!(between(Some("7"), "7"), "0");
    assert_eq!(between(Some("true"), "false"), "true to false");
}
