//! The demo's logs: the last two weeks, cleaned copies of their days, and live traffic.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use chrono::Utc;
use serde::Deserialize;
use trueup_datasets::listings::{Cleaning, Stream, Traffic};

use crate::decode::Origin;
use crate::engine::{Engine, Once};
use crate::sql::Zone;
use crate::{Error, Result};

const HOUR_MS: i64 = 3_600_000;
const DAYS: i32 = 14;
/// Requests that are spread evenly over all hours.
const STEADY_REQUESTS: u64 = 200_000;
const STEADY_SLICES: u64 = 4;
/// On top of those come each day's busy times: the first hour, the hours, and the requests of an average day.
const BUSY_TIMES: [(i64, i64, u64); 2] = [(7, 16, 6_000), (18, 3, 2_000)];
/// In percent, from Thursday, which day 0 was.
const WEEK: [u64; 7] = [85, 100, 150, 175, 70, 55, 65];
const LIVE_REQUESTS_A_SECOND: u64 = 10;
const LIVE_SECONDS: u64 = 7 * 24 * 3600;
/// So that there are rejected rows to look at.
const BROKEN_CLICKS: &str = r#"{"ts": "yesterday", "request_id": "5f0c", "slot": 1, "click_id": "a1", "cost_micros": 90000}
{"ts": 1772956800000, "request_id": "77be", "slot": 2, "click_id": "a2", "cost_mi
"#;

pub struct Logs {
    zone: Zone,
    now_ms: i64,
    steady: Traffic,
    busy: Vec<Traffic>,
}

impl Logs {
    pub fn until_now(zone: Zone) -> Self {
        let now_ms = Utc::now().timestamp_millis();
        let today = zone.day(now_ms * 1000);
        let start_ms = zone.day_start(today - DAYS) / 1000;
        let steady = Traffic { start_ms, span_ms: now_ms - start_ms, ..Traffic::new(1, STEADY_REQUESTS) };
        let mut busy = Vec::new();
        for day in today - DAYS..=today {
            // Business grows.
            let percent = WEEK[day.rem_euclid(7) as usize] + 3 * u64::from(day.abs_diff(today - DAYS));
            for (hour, hours, requests) in BUSY_TIMES {
                let (start_ms, span_ms) = (zone.day_start(day) / 1000 + hour * HOUR_MS, hours * HOUR_MS);
                busy.push(Traffic {
                    start_ms,
                    span_ms,
                    ..Traffic::new(100 + busy.len() as u64, requests * percent / 100)
                });
            }
        }
        Self { zone, now_ms, steady, busy }
    }

    pub fn today(&self) -> i32 {
        self.zone.day(self.now_ms * 1000)
    }

    /// Gives the number of events.
    pub fn write_history(&self, engine: &Engine) -> Result<u64> {
        let steady = self.steady.slices(STEADY_SLICES).map(|slice| vec![(&self.steady, slice)]);
        let busy = self.busy.chunks(8).map(|some| some.iter().map(|traffic| (traffic, 0..traffic.requests)).collect());
        let events = steady.chain(busy).map(|parts: Vec<_>| write(engine, &parts, self.now_ms)).sum();
        engine.write(Stream::Clicks.name(), origin(), Once::No, BROKEN_CLICKS.as_bytes()).and(events)
    }

    /// Writes a file for each stream.
    pub fn write_cleaned(&self, day: i32, folder: &Path) -> io::Result<()> {
        let day_ms = self.zone.day_start(day) / 1000..self.zone.day_start(day + 1) / 1000;
        fs::create_dir_all(folder)?;
        for stream in Stream::ALL {
            let file = File::create(folder.join(format!("{}.jsonl", stream.name())))?;
            for traffic in self.busy.iter().chain([&self.steady]) {
                traffic.write_cleaned(stream, day_ms.clone(), Cleaning::Ordinary, &file)?;
            }
        }
        Ok(())
    }
}

fn origin() -> Origin {
    Origin { name: "generated".into(), ..Origin::default() }
}

/// Writes what every stream logged while these requests were made, less what is still to happen at `now_ms`.
fn write(engine: &Engine, parts: &[(&Traffic, Range<u64>)], now_ms: i64) -> Result<u64> {
    #[derive(Deserialize)]
    struct Event {
        ts: i64,
    }
    let has_happened = |line: &&[u8]| serde_json::from_slice::<Event>(line).is_ok_and(|event| event.ts <= now_ms);
    let write = |stream: Stream| {
        let mut lines = Vec::new();
        for (traffic, requests) in parts {
            let generated = traffic.write_live(stream, requests.clone(), &mut lines);
            generated.map_err(|error| Error::Internal(error.to_string()))?;
        }
        let past: Vec<&[u8]> = lines.split_inclusive(|&byte| byte == b'\n').filter(has_happened).collect();
        Ok(engine.write(stream.name(), origin(), Once::No, past.concat().as_slice())?.accepted)
    };
    Stream::ALL.into_iter().map(write).sum()
}

/// Sends a second's traffic each second, until the sender of `stopped` is dropped.
pub fn send_live_traffic(engine: &Engine, stopped: mpsc::Receiver<()>) {
    let (start_ms, span_ms) = (Utc::now().timestamp_millis(), LIVE_SECONDS as i64 * 1000);
    let traffic = Traffic { start_ms, span_ms, ..Traffic::new(2, LIVE_REQUESTS_A_SECOND * LIVE_SECONDS) };
    let mut due = Instant::now();
    // The last slice would bring all that is logged in the days after it.
    for slice in traffic.slices(LIVE_SECONDS).take(LIVE_SECONDS as usize - 1) {
        due += Duration::from_secs(1);
        if stopped.recv_timeout(due.saturating_duration_since(Instant::now())) != Err(RecvTimeoutError::Timeout) {
            return;
        }
        // Most clicks are logged up to a minute ahead of their time.
        if let Err(error) = write(engine, &[(&traffic, slice)], Utc::now().timestamp_millis() + 60_000) {
            return tracing::warn!("live traffic has stopped: {error}");
        }
    }
}
