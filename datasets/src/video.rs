//! Video ads: breaks of several ads, the beacons that players send, media traffic, and the orders behind the ads.
//!
//! The logs are synthetic. A tenth of the breaks find no ad, some come from a crawler, one order is not yet in the
//! order system, and some beacons are sent twice. Every value is a function of the seed and the break's number.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use crate::dice::Dice;
use crate::line::Lines;

/// The pipeline file that reads these logs.
pub const PIPELINE: &str = include_str!("../video/pipeline.toml");

/// Midnight before 2 March 2026 in New York, and the two days from then.
const START_MS: i64 = 1_772_427_600_000;
const SPAN_MINUTES: i64 = 2 * 24 * 60;
const AD_MS: i64 = 30_000;
const CHANNELS: [&str; 4] = ["chess", "cooking", "speedruns", "music"];
const DEVICES: [&str; 4] = ["phone", "desktop", "tv", "crawler"];
const COUNTRIES: [&str; 3] = ["US", "CA", "MX"];
/// Each order's advertiser and price in cents for a thousand. The last is missing from `orders.csv`.
const ORDERS: [(&str, i64); 5] = [("Fizz", 1250), ("Fizz", 900), ("Boots, Inc.", 1875), ("Orbit", 2200), ("", 1000)];
const FIRST_ORDER: i64 = 101;

#[derive(Clone, Copy)]
enum Draw {
    Id,
    Viewer,
    Channel,
    Device,
    Country,
    Filled,
    Ads,
    Order,
    Played,
    SentTwice,
    Watched,
}

impl From<Draw> for u8 {
    fn from(draw: Draw) -> u8 {
        draw as u8
    }
}

/// Ad breaks spread evenly over 2 and 3 March 2026.
#[derive(Clone, Copy, Debug)]
pub struct Breaks {
    pub seed: u64,
    pub count: u64,
}

impl Breaks {
    /// What `video/sample` holds.
    pub const SAMPLE: Self = Self { seed: 1, count: 60 };

    /// Writes `requests.jsonl`, `beacons.jsonl`, `traffic.csv` and `orders.csv`, for `trueup load`.
    pub fn write_folder(&self, folder: &Path) -> io::Result<()> {
        fs::create_dir_all(folder)?;
        let create = |name| File::create(folder.join(name)).map(Lines::new);
        let [mut requests, mut beacons, mut traffic] =
            [create("requests.jsonl")?, create("beacons.jsonl")?, create("traffic.csv")?];
        traffic.text("minute,channel,viewer_id,seconds").end_line()?;
        for number in 0..self.count {
            self.write_break(number, &mut requests, &mut beacons, &mut traffic)?;
        }
        let mut orders = create("orders.csv")?;
        orders.text("order_id,advertiser,goal").end_line()?;
        for (order, (advertiser, _)) in (FIRST_ORDER..).zip(&ORDERS[..ORDERS.len() - 1]) {
            orders.int(order).text(",\"").text(advertiser).text("\",").int(self.count as i64 / 2).end_line()?;
        }
        [requests, beacons, traffic, orders].into_iter().try_for_each(|lines| lines.finish().map(drop))
    }

    fn write_break<W: Write>(
        &self,
        number: u64,
        requests: &mut Lines<W>,
        beacons: &mut Lines<W>,
        traffic: &mut Lines<W>,
    ) -> io::Result<()> {
        let dice = Dice::new(self.seed, number);
        let offset_ms = (number as f64 / self.count as f64 * (SPAN_MINUTES * 60_000) as f64) as i64;
        let (id, time) = (dice.bits(Draw::Id), START_MS + offset_ms);
        let (viewer, channel) =
            (dice.below(Draw::Viewer, self.count as i64 / 4 + 1, 2), dice.pick(Draw::Channel, &CHANNELS, 2));
        let (device, country) = (
            dice.pick(Draw::Device, &DEVICES, 3),
            Dice::new(self.seed, viewer as u64).pick(Draw::Country, &COUNTRIES, 2),
        );
        requests.text(r#"{"ts":"#).int(time).text(r#","id":""#).hex::<16>(id).text(r#"","channel":""#).text(channel);
        requests.text(r#"","viewer":{"id":"#).int(viewer).text(r#","geo":{"country":""#).text(country);
        requests.text(r#""}},"device":{"type":""#).text(device).text(r#""},"ads":["#);

        let ads = if dice.chance(Draw::Filled, 0.9) { 1 + dice.below(Draw::Ads, 3, 1) } else { 0 };
        for position in 1..=ads {
            let ad = Dice::new(id, position as u64);
            let order = ad.below(Draw::Order, ORDERS.len() as i64, 1);
            requests.text(if position > 1 { "," } else { "" }).text(r#"{"order":"#).int(FIRST_ORDER + order);
            requests.text(r#","cpm":"#).cents(ORDERS[order as usize].1).text("}");
            let played = if device == "crawler" { 0 } else { ad.pick(Draw::Played, &[2, 2, 2, 1, 0], 1) };
            for (step, event) in (0..played).zip(["start", "complete"]) {
                for again in 0..=i64::from(ad.chance(Draw::SentTwice, 0.1)) {
                    beacons.text(r#"{"ts":"#).int(time + (position - 1 + step) * AD_MS + 400 + again * 2000);
                    beacons.text(r#","request_id":""#).hex::<16>(id).text(r#"","position":"#).int(position);
                    beacons.text(r#","event":""#).text(event).text(r#""}"#).end_line()?;
                }
            }
        }
        requests.text("]}").end_line()?;

        let minute = offset_ms / 60_000;
        traffic.text(&format!("2026-03-{:02} {:02}:{:02},", 2 + minute / 1440, minute / 60 % 24, minute % 60));
        traffic.text(channel).text(",").int(viewer).text(",").int(60 + dice.below(Draw::Watched, 1800, 2)).end_line()
    }
}
