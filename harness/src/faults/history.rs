//! What the clients did and saw, and whether the model can explain it.
//!
//! A client cannot always know the epoch of a change, but it knows a span in which that epoch lies. And changes come
//! in *lanes*, within which each follows the last: one lane for each writer, and one for the jobs. So a state of the
//! store is a count of changes for each lane. The history is right if each read equals the model in a state that its
//! epoch allows, and those states only ever move forward, and only from one epoch to a later one.

use std::collections::BTreeMap;

use chrono::NaiveDate;
use serde_json::Value as Json;

use crate::model::{Model, Row, Table, Type, Value};
use crate::subject::{Copies, Subject, Tables};
use crate::{Error, Result};

/// Stands for a table in a [`Read`]: the size of every table and the number of live rows, at one epoch. A torn
/// change shows here, and so does a doubled write, which a stream's `id` would hide.
const CENSUS: &str = "the census";
const LIVE_ROWS: &str =
    r#"select coalesce(sum(case when state = 'live' then "rows" else shadowed end), 0) from system.days"#;

#[derive(Clone)]
pub enum Act {
    Write { stream: &'static str, records: Vec<Json> },
    Correct { id: String, day: NaiveDate, copies: Copies },
    Undo { id: String },
}

pub struct Change {
    pub act: Act,
    /// It is in no epoch up to this one.
    pub after: u64,
    /// It is in this epoch and all later ones.
    pub by: u64,
}

pub struct Read {
    pub epoch: u64,
    pub table: String,
    pub rows: Vec<Vec<Json>>,
    /// Who gave it.
    pub source: String,
}

#[derive(Default)]
pub struct History {
    pub lanes: Vec<Vec<Change>>,
    pub reads: Vec<Read>,
}

type State = Vec<usize>;

/// Each table's name, and the query that reads it.
pub fn questions(subject: &Subject) -> Result<Vec<(String, String)>> {
    let tables = subject.tables(&Model::new(subject.pipeline)?);
    let counts = tables.keys().map(|name| format!("(select count(*) from {name}) as {name}, "));
    let census = (CENSUS.to_owned(), format!("select {}({LIVE_ROWS}) as live", counts.collect::<String>()));
    Ok(tables.iter().map(|(name, table)| (name.clone(), table.select_from(name))).chain([census]).collect())
}

impl History {
    pub fn check(&mut self, subject: &Subject) -> Result<()> {
        self.reads.sort_by_key(|read| read.epoch);
        let mut known: BTreeMap<State, Tables> = BTreeMap::new();
        let (mut possible, mut last_epoch) = (vec![vec![0; self.lanes.len()]], None);
        for read in &self.reads {
            let is_same_epoch = last_epoch.replace(read.epoch) == Some(read.epoch);
            let follows = |state: &State, earlier: &State| match is_same_epoch {
                true => state == earlier,
                false => state.iter().zip(earlier).all(|(now, then)| now >= then),
            };
            let mut states = self.states_at(read.epoch);
            states.retain(|state| possible.iter().any(|earlier| follows(state, earlier)));
            known.retain(|state, _| states.contains(state));
            let mut misfits = Vec::new();
            possible.clear();
            for state in states {
                if !known.contains_key(&state) {
                    known.insert(state.clone(), self.tables(subject, &state)?);
                }
                match known[&state][&read.table].differences(&read.rows)? {
                    differences if differences.is_empty() => possible.push(state),
                    differences => misfits.push(differences),
                }
            }
            if possible.is_empty() {
                let what = format!("{} at epoch {}, from {},", read.table, read.epoch, read.source);
                return Err(match misfits.iter().min_by_key(|differences| differences.len()) {
                    Some(nearest) => Error::differences(&format!("{what} differs from the model"), nearest),
                    None => Error::Wrong(format!("{what} differs from the model: no order of the changes allows it")),
                });
            }
        }
        Ok(())
    }

    /// The states that the spans of the changes allow.
    fn states_at(&self, epoch: u64) -> Vec<State> {
        self.lanes.iter().fold(vec![State::new()], |states, lane| {
            let least = lane.iter().rposition(|change| change.by <= epoch).map_or(0, |last| last + 1);
            let most = lane.iter().position(|change| change.after >= epoch).unwrap_or(lane.len());
            states.iter().flat_map(|state| (least..=most).map(move |count| [state, &[count][..]].concat())).collect()
        })
    }

    fn tables(&self, subject: &Subject, state: &State) -> Result<Tables> {
        let (mut model, mut live) = (Model::new(subject.pipeline)?, 0);
        for change in self.lanes.iter().zip(state).flat_map(|(lane, &count)| &lane[..count]) {
            match &change.act {
                Act::Write { stream, records } => live += model.add(stream, records).map(|_| records.len())?,
                Act::Correct { id, day, copies } => model.correct(id, *day..=*day, copies)?,
                Act::Undo { id } => model.undo(id),
            }
        }
        let mut tables = subject.tables(&model);
        let counts = tables.iter().map(|(name, table)| (name.clone(), table.rows.len())).chain([("live".into(), live)]);
        let row = Row(counts.map(|(name, count)| (name, Value::Number(count as i128))).collect());
        let columns = row.0.iter().map(|(name, _)| (name.clone(), Type::Int)).collect();
        tables.insert(CENSUS.to_owned(), Table { columns, rows: vec![row] });
        Ok(tables)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::subject::FLEET;

    /// Two writers each add a ping: one of 1 metre, within epochs 3 to 5, and one of 2, within 4 to 7.
    fn explains(reads: &[(u64, &[i64])]) -> bool {
        let write = |metres, after, by| {
            let records = vec![json!({ "seen": 1_762_050_600, "metres": metres })];
            vec![Change { act: Act::Write { stream: "pings", records }, after, by }]
        };
        let read = |&(epoch, pings): &(u64, &[i64])| {
            let row = |metres| vec![json!(1_762_050_600), Json::Null, Json::Null, Json::Null, json!(metres)];
            Read { epoch, table: "pings".into(), rows: pings.iter().map(row).collect(), source: "a test".into() }
        };
        let mut history =
            History { lanes: vec![write(1, 2, 5), write(2, 3, 7)], reads: reads.iter().map(read).collect() };
        history.check(&FLEET).is_ok()
    }

    #[test]
    fn changes_may_come_anywhere_in_their_spans() {
        assert!(explains(&[(2, &[]), (4, &[2]), (5, &[1, 2])]));
        assert!(explains(&[(3, &[1]), (6, &[1]), (7, &[2, 1])]));
    }

    #[test]
    fn what_is_lost_doubled_early_or_taken_back_is_caught() {
        assert!(!explains(&[(5, &[2])]));
        assert!(!explains(&[(7, &[1, 2, 2])]));
        assert!(!explains(&[(3, &[2])]));
        assert!(!explains(&[(5, &[1, 2]), (6, &[1])]));
        assert!(!explains(&[(4, &[1]), (4, &[1, 2])]));
    }
}
