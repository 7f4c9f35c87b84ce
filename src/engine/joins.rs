//! How well followers find their roots: `system.joins`, and the match rate of the newest events.

use std::sync::Arc;

use arrow::array::{Array, AsArray};
use arrow::datatypes::TimestampMicrosecondType;
use datafusion::scalar::ScalarValue;
use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};
use trueup_dataflows::Arrangement;

use super::Engine;
use super::snapshot::Reading;
use super::system::{Row, int};
use crate::pipeline::Pipeline;
use crate::query::{Batches, Bound, Part, ScanColumn, StreamScan};
use crate::store::Ids;
use crate::{Error, Result};

/// The columns of `system.joins` from this one on need the times of the roots. The others need only the links.
const FIRST_DELAY_COLUMN: usize = 7;
/// Quantiles of delays are right to this many digits.
const DIGITS: u8 = 3;
/// The recent match rate is of this many events, so that it costs the same whatever is stored.
const RECENT_EVENTS: u64 = 100_000;

/// The newest events of a follower stream.
#[derive(Debug, Serialize, Deserialize)]
pub struct RecentJoin {
    pub session: String,
    pub stream: String,
    pub events: u64,
    pub matched: u64,
}

impl RecentJoin {
    pub fn rate(&self) -> Option<f64> {
        rate(self.matched, self.events)
    }
}

fn rate(matched: u64, events: u64) -> Option<f64> {
    (events > 0).then(|| matched as f64 / events as f64)
}

/// Each session, with each stream that follows in it.
fn followers(pipeline: &Pipeline) -> impl Iterator<Item = (usize, usize)> {
    let sessions = pipeline.sessions.iter().enumerate();
    sessions.flat_map(|(number, session)| session.members[1..].iter().map(move |member| (number, member.stream)))
}

impl Engine {
    pub(crate) fn recent_joins(&self) -> Result<Vec<RecentJoin>> {
        let reading = self.latest()?;
        followers(&reading.core.pipeline).map(|(session, stream)| reading.recent_join(session, stream)).collect()
    }
}

impl Reading {
    /// Of these rows, how many are no repeats, and how many have a root.
    fn count_matches(&self, session: usize, ids: &Ids) -> Result<(u64, u64)> {
        let (standing, mut matched) = (ids - self.repeats_among(ids)?, 0);
        self.marks_of(Arrangement::Links(session), &standing, |_, _| matched += 1)?;
        Ok((standing.len(), matched))
    }

    fn recent_join(&self, session: usize, stream: usize) -> Result<RecentJoin> {
        let (stream, mut newest) = (self.core.stream_name(stream), Ids::new());
        let days: Vec<_> = self.snapshot.catalog.tables.get(stream).into_iter().flat_map(|t| t.shown()).collect();
        for (_, day) in days.into_iter().rev() {
            let Some(wanted) = RECENT_EVENTS.checked_sub(newest.len()).filter(|&wanted| wanted > 0) else { break };
            let mut ids = day.flowing();
            // Ids rise with arrival.
            let first = ids.select(ids.len().saturating_sub(wanted));
            ids.remove_range(..first.unwrap_or(0));
            newest |= ids;
        }
        let (events, matched) = self.count_matches(session, &newest)?;
        let session = self.core.pipeline.sessions[session].name.clone();
        Ok(RecentJoin { session, stream: stream.into(), events, matched })
    }

    /// A part for each row, so that days are read side by side.
    pub(super) fn join_parts(&self, columns: &[usize]) -> Vec<Part> {
        let mut parts = Vec::new();
        for (session, stream) in followers(&self.core.pipeline) {
            let table = self.snapshot.catalog.tables.get(self.core.stream_name(stream));
            for (number, day) in table.into_iter().flat_map(|table| table.shown()).filter(|(_, day)| day.rows() > 0) {
                let (reading, day, columns) = (self.clone(), Arc::clone(day), columns.to_vec());
                parts.push(Arc::new(move || {
                    let mut row = reading.match_row(session, stream, number, &day.flowing())?;
                    if columns.iter().any(|&column| column >= FIRST_DELAY_COLUMN) {
                        row.extend(reading.delays(session, stream, number)?);
                    }
                    Ok(Box::new(std::iter::once(reading.table("joins", &columns, &[row]))) as Batches)
                }) as Part);
            }
        }
        parts
    }

    fn match_row(&self, session: usize, stream: usize, day: i32, ids: &Ids) -> Result<Row> {
        let (events, matched) = self.count_matches(session, ids)?;
        Ok(vec![
            self.core.pipeline.sessions[session].name.as_str().into(),
            self.core.stream_name(stream).into(),
            ScalarValue::Date32(Some(day)),
            int(events),
            int(matched),
            int(events - matched),
            ScalarValue::Float64(rate(matched, events)),
        ])
    }

    /// How many of a day's followers came before their roots, and the quantiles and the greatest of the delays.
    fn delays(&self, session: usize, stream: usize, day: i32) -> Result<Row> {
        let (pipeline, zone) = (&self.core.pipeline, &self.core.zone);
        let root = pipeline.sessions[session].members[0].stream;
        let (own_time, root_time) = (pipeline.streams[stream].time, pipeline.streams[root].time);
        let time =
            |micros| Some(ScalarValue::TimestampMicrosecond(Some(micros), Some(pipeline.timezone.name().into())));
        let (low, high) = (time(zone.day_start(day)), time(zone.day_start(day + 1) - 1));
        let scan = StreamScan {
            stream,
            session: Some(session),
            columns: vec![ScanColumn::Own(own_time), ScanColumn::Root(root_time)],
            bounds: vec![Bound { column: own_time, low, high }],
            tests: Vec::new(),
        };
        let internal = |error: &dyn std::fmt::Display| Error::Internal(format!("cannot count delays: {error}"));
        let mut spread = Histogram::<u64>::new(DIGITS).map_err(|error| internal(&error))?;
        let (mut early, mut longest) = (0_u64, None);
        for part in self.stream_parts(scan) {
            for batch in part()? {
                let batch = batch?;
                let [own, root] = [0, 1].map(|column| batch.column(column).as_primitive::<TimestampMicrosecondType>());
                let days = zone.days(own.values());
                for row in (0..batch.num_rows()).filter(|&row| root.is_valid(row) && days[row] == day) {
                    let delay = own.value(row) - root.value(row);
                    early += u64::from(delay < 0);
                    longest = longest.max(Some(delay.max(0)));
                    spread.record(delay.max(0).unsigned_abs()).map_err(|error| internal(&error))?;
                }
            }
        }
        let seconds = |micros: Option<i64>| ScalarValue::Float64(micros.map(|micros| micros as f64 / 1e6));
        let quantile = |share| seconds(longest.map(|longest| longest.min(spread.value_at_quantile(share) as i64)));
        Ok(vec![int(early), quantile(0.5), quantile(0.9), quantile(0.99), seconds(longest)])
    }
}
