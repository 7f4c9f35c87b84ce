//! The events that one request brings about: whether they happen, when, and with what values.

use std::io::{self, Write};

use super::{Cleaning, Stream, Traffic};
use crate::dice::Dice;
use crate::line::Lines;

/// No event happens later than this after its request.
pub(super) const LONGEST_DELAY_MS: i64 = 170_030_000;
/// No event is stamped earlier than this before its request.
pub(super) const LONGEST_LEAD_MS: i64 = 90_000;

const SITES: [&str; 8] = ["US", "GB", "DE", "AU", "CA", "IT", "FR", "ES"];
const DEVICES: [&str; 4] = ["ios", "android", "desktop", "mweb"];
const PLACEMENTS: [&str; 6] = ["search_top", "search_inline", "item_page", "home", "cart", "watchlist"];
// Keywords have escapes and letters outside ASCII, as real ones do, so that a decoder cannot take the easy way.
const QUALITIES: [&str; 6] = ["cheap ", "rare ", "boxed ", "überholt ", "rétro ", "中古 "];
const GOODS: [&str; 7] = ["bike ", "tripod ", "handbag ", "drone ", "12\\\" vinyl ", "kettle ", "sofa "];

/// What a draw decides.
#[derive(Clone, Copy)]
enum Draw {
    Time,
    IdHigh,
    IdLow,
    User,
    UserId,
    Bot,
    LargestSeller,
    Listing,
    Site,
    Device,
    Placement,
    Quality,
    Goods,
    Model,
    Bid,
    Seen,
    SeenTwice,
    Clicked,
    ClickedTwice,
    Bought,
    ViewPace,
    ViewDelay,
    ClickPace,
    ClickDelay,
    SaleDelay,
    ViewLength,
    Price,
    Quantity,
    Amount,
    Lost,
    Doubled,
    Late,
    Transit,
    Revised,
}

impl From<Draw> for u8 {
    fn from(draw: Draw) -> Self {
        draw as Self
    }
}

#[derive(Clone, Copy)]
pub(super) struct Event<'a> {
    traffic: &'a Traffic,
    stream: Stream,
    request: u64,
    /// 0, or 1 for a second impression or click of the same ad.
    again: i64,
}

impl<'a> Event<'a> {
    /// The events of `stream` that follow from the row of `requests` numbered `request`.
    #[inline]
    pub fn all(traffic: &'a Traffic, stream: Stream, request: u64) -> impl Iterator<Item = Self> {
        let first = Self { traffic, stream, request, again: 0 };
        (0..first.count()).map(move |again| Self { again, ..first })
    }

    #[inline]
    fn count(self) -> i64 {
        let ad = self.ad();
        let seen = || ad.chance(Draw::Seen, 0.3);
        // `&` spares a branch that could not be predicted; most requests are ruled out by the one that is left.
        let clicked_with = |probability| seen() & ad.chance(Draw::Clicked, probability);
        match self.stream {
            Stream::Requests => 1,
            Stream::Impressions if seen() => 1 + i64::from(ad.chance(Draw::SeenTwice, 0.01)),
            Stream::Clicks if clicked_with(0.4) && (clicked_with(0.04) || self.is_by_bot()) => {
                1 + i64::from(ad.chance(Draw::ClickedTwice, 0.05))
            }
            Stream::Sales if clicked_with(0.04) && ad.chance(Draw::Bought, 0.1) && !self.is_by_bot() => 1,
            _ => 0,
        }
    }

    /// Draws that the two slots of a request id share.
    #[inline]
    fn page(self) -> Dice {
        Dice::new(self.traffic.seed, self.request / 2)
    }

    /// Draws that all events of one slot share.
    #[inline]
    fn ad(self) -> Dice {
        Dice::new(self.traffic.seed, self.request)
    }

    /// Draws of this event alone.
    #[inline]
    fn own(self) -> Dice {
        Dice::new(!self.traffic.seed, self.request * 8 + self.stream as u64 * 2 + self.again as u64)
    }

    #[inline]
    fn user(self) -> Dice {
        let users = 1 + self.traffic.requests as i64 / 20;
        Dice::new(self.traffic.seed, self.page().below(Draw::User, users, 2) as u64)
    }

    #[inline]
    pub fn is_by_bot(self) -> bool {
        self.user().chance(Draw::Bot, 0.02)
    }

    #[inline]
    pub fn is_lost(self) -> bool {
        self.own().chance(Draw::Lost, 0.005)
    }

    #[inline]
    pub fn is_delivered_twice(self) -> bool {
        self.own().chance(Draw::Doubled, 0.002)
    }

    pub fn time_ms(self) -> i64 {
        let Traffic { requests, start_ms, span_ms, .. } = *self.traffic;
        let page = (self.request / 2) as f64 + self.page().unit(Draw::Time);
        start_ms + (page * span_ms as f64 / requests.div_ceil(2) as f64) as i64 + self.delay_ms()
    }

    /// From the request to the event. A few of each kind fall outside the session's windows.
    #[inline]
    fn delay_ms(self) -> i64 {
        let ad = self.ad();
        match self.stream {
            Stream::Requests => 0,
            Stream::Impressions => {
                let first = match ad.unit(Draw::ViewPace) {
                    ..0.005 => -ad.below(Draw::ViewDelay, LONGEST_LEAD_MS, 1),
                    ..0.985 => 100 + ad.below(Draw::ViewDelay, 59_000, 6),
                    _ => 60_000 + ad.below(Draw::ViewDelay, 4_500_000, 3),
                };
                first + 30_000 * self.again
            }
            Stream::Clicks => {
                let first = match ad.unit(Draw::ClickPace) {
                    ..0.95 => 2_000 + ad.below(Draw::ClickDelay, 58_000, 2),
                    _ => 60_000 + ad.below(Draw::ClickDelay, 100_000_000, 4),
                };
                first + 700 * self.again
            }
            Stream::Sales => 30_000 + ad.below(Draw::SaleDelay, LONGEST_DELAY_MS - 30_000, 4),
        }
    }

    /// From the request until the event reaches the log.
    #[inline]
    pub fn logged_after_ms(self) -> i64 {
        let own = self.own();
        let transit = if own.chance(Draw::Late, 0.005) {
            own.below(Draw::Transit, 170_000_000, 4)
        } else {
            own.below(Draw::Transit, 20_000, 2)
        };
        self.delay_ms() + transit
    }

    fn bid_micros(self) -> i64 {
        10_000 * (5 + self.ad().below(Draw::Bid, 200, 2))
    }

    /// Writes the event as it was logged, or as `cleaning` leaves it.
    pub fn write(self, cleaning: Option<Cleaning>, lines: &mut Lines<impl Write>) -> io::Result<()> {
        let (page, ad, own) = (self.page(), self.ad(), self.own());
        let is_revised = |share| cleaning.is_some() && own.chance(Draw::Revised, share);
        let nudge = i64::from(cleaning == Some(Cleaning::EveryRow));
        let is_moved = self.stream == Stream::Sales && is_revised(0.1);
        lines.text("{\"ts\":").int(self.time_ms());
        lines.text(",\"request_id\":\"").hex::<16>(page.bits(Draw::IdHigh)).hex::<16>(page.bits(Draw::IdLow));
        lines.text("\",\"slot\":").int(1 + (self.request as i64 + i64::from(is_moved)) % 2);
        match self.stream {
            Stream::Requests => {
                self.write_offer(lines);
                lines.text(",\"bid_micros\":").int(self.bid_micros() + nudge);
            }
            Stream::Impressions => {
                lines.text(",\"view_ms\":").int(200 + own.below(Draw::ViewLength, 9_000, 3) + nudge);
            }
            Stream::Clicks => {
                let cost = self.bid_micros() * (50 + ad.below(Draw::Price, 50, 1)) / 100;
                lines.text(",\"click_id\":\"").hex::<16>(own.bits(Draw::IdHigh)).hex::<4>(own.bits(Draw::IdLow));
                lines.text("\",\"cost_micros\":").int(if is_revised(0.03) { cost / 2 } else { cost } + nudge);
            }
            Stream::Sales => {
                // Above 2^53, where a reader that goes through floats would merge orders.
                lines.text(",\"order_id\":").int((1 << 53) + 1 + self.request as i64);
                lines.text(",\"quantity\":").int(1 + ad.below(Draw::Quantity, 3, 4));
                lines.text(",\"amount\":").cents(99 + ad.below(Draw::Amount, 40_000, 3) + nudge);
            }
        }
        lines.text("}").end_line()
    }

    /// Who was shown whose listing, and where.
    fn write_offer(self, lines: &mut Lines<impl Write>) {
        let (page, ad) = (self.page(), self.ad());
        let mut listing = ad.below(Draw::Listing, 200 + self.traffic.requests as i64 / 40, 4);
        if ad.chance(Draw::LargestSeller, self.traffic.largest_seller_share) {
            listing %= 100;
        }
        lines.text(",\"user_id\":\"").hex::<16>(self.user().bits(Draw::UserId));
        lines.text("\",\"seller_id\":").int(1_000_000 + scatter(listing / 100));
        lines.text(",\"campaign_id\":").int(10_000_000_000 + scatter(listing / 20));
        lines.text(",\"listing_id\":").int(110_000_000_000 + scatter(listing));
        lines.text(",\"site\":\"").text(page.pick(Draw::Site, &SITES, 3));
        lines.text("\",\"device\":\"").text(page.pick(Draw::Device, &DEVICES, 2));
        lines.text("\",\"placement\":\"").text(ad.pick(Draw::Placement, &PLACEMENTS, 2));
        lines.text("\",\"keyword\":\"").text(page.pick(Draw::Quality, &QUALITIES, 2));
        lines.text(page.pick(Draw::Goods, &GOODS, 1)).int(page.below(Draw::Model, 2_000, 3)).text("\"");
    }
}

/// Spreads ranks over 32 bits, one to one, so that ids are neither small nor in order of popularity.
fn scatter(rank: i64) -> i64 {
    i64::from((rank as u32).wrapping_mul(0x9e37_79b1))
}
