//! Which of a report's days are corrected, and which are still live.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use chrono::NaiveDate;
use serde::Serialize;

use crate::query::Source;

/// Days in a row that are in the same state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Days {
    pub from: NaiveDate,
    /// Inclusive.
    pub to: NaiveDate,
    pub state: DayState,
}

/// Whether corrections have replaced a day, in the streams that have events on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum DayState {
    Live,
    PartlyCorrected,
    Corrected,
}

pub fn of(source: &dyn Source, streams: &[usize], periods: &[RangeInclusive<i32>]) -> Vec<Days> {
    let mut states = BTreeMap::new();
    for (day, is_corrected) in
        periods.iter().flat_map(|days| streams.iter().flat_map(|&it| source.days(it, days.clone())))
    {
        let state = if is_corrected { DayState::Corrected } else { DayState::Live };
        let known = states.entry(day).or_insert(state);
        *known = if *known == state { state } else { DayState::PartlyCorrected };
    }
    let mut stretches = Vec::<Days>::new();
    for (day, state) in states.into_iter().filter_map(|(day, state)| Some((NaiveDate::from_epoch_days(day)?, state))) {
        match stretches.last_mut() {
            Some(last) if last.state == state && last.to.succ_opt() == Some(day) => last.to = day,
            _ => stretches.push(Days { from: day, to: day, state }),
        }
    }
    stretches
}
