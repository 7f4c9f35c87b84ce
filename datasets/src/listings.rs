//! Promoted listings: ad requests, and the impressions, clicks and sales that follow them.
//!
//! The logs are synthetic. Ten requests bring about three impressions, and a few sellers have much of the traffic.
//! The *live* logs are what a pipeline sees at first: out of order, with 0.5% of events lost, 0.5% up to two days
//! late, 0.2% delivered twice, and 2% of users bots. The *cleaned* copy is what a warehouse makes of a day later.
//!
//! Every value is a function of the seed and the event's number, so logs of any size take constant memory and any
//! part of them can be made alone.
//!
//! ```
//! use trueup_datasets::listings::{Stream, Traffic};
//!
//! let traffic = Traffic::new(1, 10_000);
//! let mut clicks = Vec::new();
//! let lines = traffic.write_live(Stream::Clicks, 0..traffic.requests, &mut clicks)?;
//! assert_eq!(lines as usize, clicks.iter().filter(|&&byte| byte == b'\n').count());
//! # std::io::Result::Ok(())
//! ```

mod event;
#[cfg(test)]
mod tests;

use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::Range;
use std::path::Path;

use crate::line::Lines;
use event::{Event, LONGEST_DELAY_MS, LONGEST_LEAD_MS};

/// The pipeline file that reads these logs.
pub const PIPELINE: &str = include_str!("../listings/pipeline.toml");

/// The middle one of the three days that [`Traffic::new`] covers. The clocks go forward in it, so it has 23 hours.
pub const CORRECTED_DAY: &str = "2026-03-08";

/// [`CORRECTED_DAY`] in the pipeline's time zone, in epoch milliseconds.
pub const CORRECTED_DAY_MS: Range<i64> = 1_772_956_800_000..1_772_956_800_000 + 23 * HOUR_MS;

const HOUR_MS: i64 = 3_600_000;

/// An event is logged one of these times after its request. Because there are few, the events that are logged at a
/// given point can be found by looking back this many times, with no queue of those still on their way.
const LAGS_MS: [i64; 6] = [0, 5_000, 60_000, 20 * 60_000, 4 * HOUR_MS, 30 * HOUR_MS];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    Requests,
    Impressions,
    Clicks,
    Sales,
}

impl Stream {
    pub const ALL: [Self; 4] = [Self::Requests, Self::Impressions, Self::Clicks, Self::Sales];

    /// Its name in [`PIPELINE`].
    pub fn name(self) -> &'static str {
        match self {
            Self::Requests => "requests",
            Self::Impressions => "impressions",
            Self::Clicks => "clicks",
            Self::Sales => "sales",
        }
    }
}

/// How far a cleaned copy differs from the live logs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cleaning {
    /// No bots, nothing lost or doubled, 3% of clicks at half price and 10% of sales moved to the other slot.
    Ordinary,
    /// The same, and a number is raised by one in every row, so that no live row stays.
    EveryRow,
}

/// What happened on the marketplace over a span of time.
#[derive(Clone, Copy, Debug)]
pub struct Traffic {
    pub seed: u64,
    /// Rows of `requests`, two to a request id. All streams together have about 1.3 times as many.
    pub requests: u64,
    /// The time of the first request, in epoch milliseconds.
    pub start_ms: i64,
    /// Requests are spread evenly over this long. Clicks and sales go on for two days more.
    pub span_ms: i64,
    /// The share of requests that go to the largest seller on top of the usual skew.
    pub largest_seller_share: f64,
}

impl Traffic {
    /// Traffic from the day before [`CORRECTED_DAY`] to the day after it.
    pub fn new(seed: u64, requests: u64) -> Self {
        let start_ms = CORRECTED_DAY_MS.start - 24 * HOUR_MS;
        Self { seed, requests, start_ms, span_ms: 71 * HOUR_MS, largest_seller_share: 0.0 }
    }

    /// All request numbers, in `count` ranges of nearly equal length.
    pub fn slices(&self, count: u64) -> impl Iterator<Item = Range<u64>> + use<> {
        let requests = self.requests;
        (0..count).map(move |slice| requests * slice / count..requests * (slice + 1) / count).filter(|r| !r.is_empty())
    }

    /// Writes, as JSON Lines, what `stream` logged while the requests numbered `range` were made, and returns the
    /// number of lines. The range that ends with the last request also has all that was logged afterwards.
    /// Consecutive ranges give the same bytes as one range over them all.
    pub fn write_live(&self, stream: Stream, range: Range<u64>, out: impl Write) -> io::Result<u64> {
        let lags = LAGS_MS.map(|lag| self.requests_in(lag));
        let is_last = range.contains(&self.requests.saturating_sub(1));
        let end = if is_last { self.requests + lags[lags.len() - 1] } else { range.end.min(self.requests) };
        let mut lines = Lines::new(out);
        for now in range.start..end {
            for (step, lag) in lags.into_iter().enumerate() {
                let Some(request) = now.checked_sub(lag).filter(|&request| request < self.requests) else { continue };
                for event in Event::all(self, stream, request) {
                    let due = LAGS_MS[1..].iter().filter(|&&lag| lag <= event.logged_after_ms()).count();
                    if (due == step || (due + 1 == step && event.is_delivered_twice())) && !event.is_lost() {
                        event.write(None, &mut lines)?;
                    }
                }
            }
        }
        lines.finish()
    }

    /// Writes, as JSON Lines, the cleaned rows of `stream` with a time in `day_ms`, and returns their number.
    pub fn write_cleaned(
        &self,
        stream: Stream,
        day_ms: Range<i64>,
        cleaning: Cleaning,
        out: impl Write,
    ) -> io::Result<u64> {
        // Both rows of a request id share one time, drawn anywhere in their interval: hence the margins.
        let first = self.requests_in(day_ms.start - LONGEST_DELAY_MS - self.start_ms).saturating_sub(4);
        let end = (self.requests_in(day_ms.end + LONGEST_LEAD_MS - self.start_ms) + 4).min(self.requests);
        let mut lines = Lines::new(out);
        for event in (first..end).flat_map(|request| Event::all(self, stream, request)) {
            if day_ms.contains(&event.time_ms()) && !event.is_by_bot() {
                event.write(Some(cleaning), &mut lines)?;
            }
        }
        lines.finish()
    }

    /// Writes all live logs as `folder/SLICE/STREAM.jsonl`, for `trueup load`, and returns the number of lines.
    pub fn write_live_folder(&self, folder: &Path, slices: u64) -> io::Result<u64> {
        let write_slice = |(number, range): (usize, Range<u64>)| {
            write_folder(&folder.join(format!("{number:04}")), |stream, file| {
                self.write_live(stream, range.clone(), file)
            })
        };
        self.slices(slices).enumerate().map(write_slice).sum()
    }

    /// Writes a cleaned day as `folder/STREAM.jsonl`, for `trueup correct`, and returns the number of lines.
    pub fn write_cleaned_folder(&self, folder: &Path, day_ms: Range<i64>, cleaning: Cleaning) -> io::Result<u64> {
        write_folder(folder, |stream, file| self.write_cleaned(stream, day_ms.clone(), cleaning, file))
    }

    /// How many of the requests are made in the first `duration_ms`.
    fn requests_in(&self, duration_ms: i64) -> u64 {
        ((duration_ms as f64 / self.span_ms as f64 * self.requests as f64) as u64).min(self.requests)
    }
}

fn write_folder(folder: &Path, write: impl Fn(Stream, File) -> io::Result<u64>) -> io::Result<u64> {
    fs::create_dir_all(folder)?;
    let write_file = |stream: Stream| write(stream, File::create(folder.join(format!("{}.jsonl", stream.name())))?);
    Stream::ALL.into_iter().map(write_file).sum()
}
