//! Makes up live events and cleaned days that have much in common.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use chrono::{Days, NaiveDate};
use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use serde_json::Value as Json;

use super::{Subject, one_of};
use crate::Result;
use crate::model::Model;

#[derive(Clone)]
pub struct Event {
    pub stream: &'static str,
    time: i64,
    pub record: Json,
}

/// The records of a correction, by stream.
pub type Copies = Vec<(&'static str, Vec<Json>)>;

pub struct Author<'a> {
    subject: &'a Subject,
    /// Only its days are used.
    calendar: Model,
    /// Events that were posted or delivered, from which repeats and the unchanged rows of corrections are drawn.
    known: Vec<Event>,
}

impl<'a> Author<'a> {
    pub fn new(subject: &'a Subject) -> Result<Self> {
        Ok(Self { subject, calendar: Model::new(subject.pipeline)?, known: Vec::new() })
    }

    pub fn remember(&mut self, events: &[Event]) {
        self.known.extend_from_slice(events);
    }

    fn event(&self, rng: &mut StdRng, stream: &'static str) -> Event {
        let time = self.subject.midnight + one_of(rng, self.subject.edges) + rng.random_range(-1..=1);
        Event { stream, time, record: (self.subject.record)(rng, stream, time) }
    }

    /// Events of one stream: new ones, exact repeats, and repeats that differ in one field.
    pub fn batch(&self, rng: &mut StdRng, count: usize) -> Vec<Event> {
        let stream = one_of(rng, self.subject.streams);
        let event = |_| {
            let fresh = self.event(rng, stream);
            let Some(mut old) = self.known.choose(rng).filter(|old| old.stream == stream).cloned() else {
                return fresh;
            };
            if rng.random_bool(0.7) {
                let other = (self.subject.record)(rng, stream, old.time);
                let (field, value) = one_of(rng, &other.as_object().into_iter().flatten().collect::<Vec<_>>());
                old.record[field] = value.clone();
            }
            old
        };
        (0..count).map(event).collect()
    }

    /// This many days in a row, of those that have events.
    pub fn days(&self, rng: &mut StdRng, count: u64) -> RangeInclusive<NaiveDate> {
        let first = self.calendar.day_of(self.subject.midnight) - Days::new(1) + Days::new(one_of(rng, &[0, 1, 1, 2]));
        first..=first + Days::new(count - 1)
    }

    /// A copy of these days of some streams, with most known rows and some new ones.
    pub fn copies(&mut self, rng: &mut StdRng, days: &RangeInclusive<NaiveDate>) -> Copies {
        let count = rng.random_range(1..=self.subject.streams.len());
        let streams: BTreeSet<_> = self.subject.streams.choose_multiple(rng, count).copied().collect();
        let copy = |stream| {
            let fresh: Vec<_> = (0..20).map(|_| self.event(rng, stream)).collect();
            self.known.extend(fresh);
            let share_kept = one_of(rng, &[0.0, 0.5, 0.9, 0.9, 1.0]);
            let is_in_copy =
                |event: &&Event| event.stream == stream && days.contains(&self.calendar.day_of(event.time));
            let mut records: Vec<_> = self.known.iter().filter(is_in_copy).map(|event| event.record.clone()).collect();
            records.retain(|_| rng.random_bool(share_kept));
            records.shuffle(rng);
            (stream, records)
        };
        streams.into_iter().map(copy).collect()
    }
}
