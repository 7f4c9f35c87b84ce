//! Nothing can be written, so a transaction holds only settings, the state that clients keep track of, and perhaps an epoch.

use pgwire::messages::response::TransactionStatus;
use tokio::time::Instant;

use super::fault::{Fault, LIMIT_EXCEEDED, Outcome};
use super::settings::{ISOLATION, Settings};
use crate::access::{Caller, Frozen};

const MOST_SAVEPOINTS: usize = 1000;

#[derive(Clone)]
struct State {
    current: Settings,
    /// Without what `SET LOCAL` has done.
    lasting: Settings,
}

pub struct Transaction {
    status: TransactionStatus,
    initial: Settings,
    state: State,
    /// The start of the transaction, with no name, and then the savepoints.
    saved: Vec<(Option<String>, State)>,
    has_read: bool,
    /// From the first query on, at `repeatable read`.
    frozen: Option<Frozen>,
}

impl Transaction {
    pub fn new(initial: Settings) -> Self {
        let state = State { current: initial.clone(), lasting: initial.clone() };
        Self { status: TransactionStatus::Idle, initial, state, saved: Vec::new(), has_read: false, frozen: None }
    }

    pub fn status(&self) -> TransactionStatus {
        self.status
    }

    pub fn is_open(&self) -> bool {
        self.status != TransactionStatus::Idle
    }

    pub fn require_open(&self, what: &str) -> Outcome {
        let outside = || Fault::new("25P01", format!("{what} can only be used in a transaction"));
        self.is_open().then_some(()).ok_or_else(outside)
    }

    pub fn require_sound(&self) -> Outcome {
        let failed = || Fault::new("25P02", "the transaction has failed, and takes nothing more until ROLLBACK");
        (self.status != TransactionStatus::Error).then_some(()).ok_or_else(failed)
    }

    pub fn settings(&self) -> &Settings {
        &self.state.current
    }

    pub fn set(&mut self, name: &str, value: Option<&str>, is_local: bool) -> Outcome<Option<Fault>> {
        let value = value.or(self.initial.chosen(name));
        if name == ISOLATION && self.has_read {
            return Err(Fault::new("25001", "set the level of isolation before the transaction's first query"));
        }
        if !is_local && name != ISOLATION {
            self.state.lasting.set(name, value)?;
        } else if let Err(warning) = self.require_open(if is_local { "SET LOCAL" } else { "SET TRANSACTION" }) {
            return Ok(Some(warning));
        }
        self.state.current.set(name, value)
    }

    pub fn reset_settings(&mut self) {
        self.state = State { current: self.initial.clone(), lasting: self.initial.clone() };
    }

    pub fn begin(&mut self, isolation: Option<&str>) -> Outcome {
        if self.is_open() {
            return isolation.map_or(Ok(()), |level| self.set(ISOLATION, Some(level), true).map(drop));
        }
        let level = isolation.unwrap_or(self.settings().isolation()).to_owned();
        let start = self.state.clone();
        self.state.current.set(ISOLATION, Some(&level))?;
        (self.status, self.saved) = (TransactionStatus::Transaction, vec![(None, start)]);
        Ok(())
    }

    /// The caller for its next query.
    pub fn reader<'a>(&'a mut self, caller: &'a Caller) -> Outcome<&'a Caller> {
        if self.is_open() && !self.has_read && self.settings().repeats_reads() {
            self.frozen = Some(caller.freeze()?);
        }
        self.has_read = self.is_open();
        Ok(self.frozen.as_ref().map_or(caller, |frozen| &frozen.caller))
    }

    /// When it must give its epoch up.
    pub fn deadline(&self) -> Option<Instant> {
        self.frozen.as_ref()?.deadline
    }

    pub fn fail(&mut self) {
        if self.is_open() {
            self.status = TransactionStatus::Error;
        }
    }

    /// Says whether it was committed, which one that has failed is not.
    pub fn end(&mut self, commit: bool) -> bool {
        let commit = commit && self.status != TransactionStatus::Error;
        if let Some((_, start)) = self.saved.drain(..).next().filter(|_| !commit) {
            self.state = start;
        }
        (self.status, self.state.current) = (TransactionStatus::Idle, self.state.lasting.clone());
        (self.has_read, self.frozen) = (false, None);
        commit
    }

    pub fn save(&mut self, name: &str) -> Outcome {
        self.require_open("SAVEPOINT")?;
        if self.saved.len() > MOST_SAVEPOINTS {
            return Err(Fault::new(LIMIT_EXCEEDED, format!("there are {MOST_SAVEPOINTS} savepoints; release some")));
        }
        self.saved.push((Some(name.to_owned()), self.state.clone()));
        Ok(())
    }

    pub fn release(&mut self, name: &str) -> Outcome {
        self.find(name).map(|index| self.saved.truncate(index))
    }

    pub fn roll_back_to(&mut self, name: &str) -> Outcome {
        let index = self.find(name)?;
        self.saved.truncate(index + 1);
        (self.status, self.state) = (TransactionStatus::Transaction, self.saved[index].1.clone());
        Ok(())
    }

    fn find(&self, name: &str) -> Outcome<usize> {
        self.require_open("a savepoint")?;
        let index = self.saved.iter().rposition(|(saved, _)| saved.as_deref() == Some(name));
        index.ok_or_else(|| Fault::new("3B001", format!("there is no savepoint `{name}`")))
    }
}
