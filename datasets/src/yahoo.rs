//! The Yahoo Streaming Benchmark: views, clicks and purchases of 1,000 ads in 100 campaigns.
//!
//! Every value is a function of the seed and the event's number, so any part of the log can be made alone.
//!
//! ```
//! let events = trueup_datasets::yahoo::Events::new(1, 3_000);
//! assert_eq!(events.write(0..events.count, std::io::sink())?, 3_000);
//! assert!((900..1_100).contains(&events.views().values().sum::<u64>()));
//! # std::io::Result::Ok(())
//! ```

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::Range;
use std::path::Path;

use crate::dice::Dice;
use crate::line::Lines;

/// The pipeline file that reads these logs.
pub const PIPELINE: &str = include_str!("../yahoo/pipeline.toml");

const ADS_OF_A_CAMPAIGN: u64 = 10;
const WINDOW_MS: i64 = 10_000;
const AD_TYPES: [&str; 5] = ["banner", "modal", "sponsored-search", "mail", "mobile"];
const EVENT_TYPES: [&str; 3] = ["view", "click", "purchase"];

#[derive(Clone, Copy)]
enum Draw {
    Ad,
    AdType,
    EventType,
    UserId,
    PageId,
    AdId,
    CampaignId,
}

impl From<Draw> for u8 {
    fn from(draw: Draw) -> u8 {
        // An id takes two draws.
        draw as u8 * 2
    }
}

/// A log of events at a steady rate.
#[derive(Clone, Copy, Debug)]
pub struct Events {
    pub seed: u64,
    pub count: u64,
    /// Each has ten ads.
    pub campaigns: u64,
    /// The time of the first event, in epoch milliseconds.
    pub start_ms: i64,
    pub per_second: u64,
}

impl Events {
    /// 100 campaigns, and 100,000 events a second from noon on 2 March 2026, UTC.
    pub fn new(seed: u64, count: u64) -> Self {
        Self { seed, count, campaigns: 100, start_ms: 1_772_452_800_000, per_second: 100_000 }
    }

    /// What `yahoo/sample` holds.
    pub fn sample() -> Self {
        Self { campaigns: 3, per_second: 2, ..Self::new(1, 60) }
    }

    /// Writes the events numbered `range` as JSON Lines, and returns their number.
    pub fn write(&self, range: Range<u64>, out: impl Write) -> io::Result<u64> {
        let mut lines = Lines::new(out);
        for number in range.start..range.end.min(self.count) {
            let dice = self.dice(number);
            uuid(lines.text(r#"{"user_id":""#), dice, Draw::UserId);
            uuid(lines.text(r#"","page_id":""#), dice, Draw::PageId);
            uuid(lines.text(r#"","ad_id":""#), self.dice(self.ad_of(dice)), Draw::AdId);
            lines.text(r#"","ad_type":""#).text(dice.pick(Draw::AdType, &AD_TYPES, 1));
            lines.text(r#"","event_type":""#).text(dice.pick(Draw::EventType, &EVENT_TYPES, 1));
            lines.text(r#"","event_time":""#).int(self.time_ms(number));
            lines.text(r#"","ip_address":"192.0.2.1"}"#).end_line()?;
        }
        lines.finish()
    }

    /// Writes each ad's campaign as JSON Lines, and returns their number.
    pub fn write_ads(&self, out: impl Write) -> io::Result<u64> {
        let mut lines = Lines::new(out);
        for ad in 0..self.campaigns * ADS_OF_A_CAMPAIGN {
            uuid(lines.text(r#"{"ad_id":""#), self.dice(ad), Draw::AdId);
            lines
                .text(r#"","campaign_id":""#)
                .text(&self.campaign_id(ad / ADS_OF_A_CAMPAIGN))
                .text(r#""}"#)
                .end_line()?;
        }
        lines.finish()
    }

    /// Writes `ads.jsonl` and `events.jsonl`, for `trueup load`.
    pub fn write_folder(&self, folder: &Path) -> io::Result<()> {
        fs::create_dir_all(folder)?;
        self.write_ads(File::create(folder.join("ads.jsonl"))?)?;
        self.write(0..self.count, File::create(folder.join("events.jsonl"))?).map(drop)
    }

    /// The benchmark's answer: views by campaign and by the start of their window, in epoch milliseconds.
    pub fn views(&self) -> BTreeMap<(String, i64), u64> {
        let mut views = BTreeMap::new();
        for (number, dice) in (0..self.count).map(|number| (number, self.dice(number))) {
            if dice.pick(Draw::EventType, &EVENT_TYPES, 1) == "view" {
                let window = self.time_ms(number).div_euclid(WINDOW_MS) * WINDOW_MS;
                *views.entry((self.ad_of(dice) / ADS_OF_A_CAMPAIGN, window)).or_default() += 1;
            }
        }
        views.into_iter().map(|((campaign, window), count)| ((self.campaign_id(campaign), window), count)).collect()
    }

    fn dice(&self, number: u64) -> Dice {
        Dice::new(self.seed, number)
    }

    fn ad_of(&self, event: Dice) -> u64 {
        event.bits(Draw::Ad) % (self.campaigns.max(1) * ADS_OF_A_CAMPAIGN)
    }

    fn time_ms(&self, number: u64) -> i64 {
        self.start_ms + (number * 1000 / self.per_second.max(1)) as i64
    }

    fn campaign_id(&self, campaign: u64) -> String {
        let bits = self.dice(campaign).bits(Draw::CampaignId);
        format!("{:08x}-{:04x}-{:04x}-8000-{campaign:012x}", bits >> 32, (bits >> 16) as u16, bits as u16)
    }
}

fn uuid(lines: &mut Lines<impl Write>, dice: Dice, draw: Draw) {
    let (high, low) = (dice.bits(draw), dice.bits(u8::from(draw) + 1));
    lines.hex::<8>(high).text("-").hex::<4>(high >> 32).text("-").hex::<4>(high >> 48).text("-");
    lines.hex::<4>(low).text("-").hex::<12>(low >> 16);
}
