//! Nothing can be written, so a transaction holds only settings and the state that clients keep track of.

use pgwire::messages::response::TransactionStatus;

use super::fault::{Fault, LIMIT_EXCEEDED, Outcome};
use super::settings::Settings;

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
}

impl Transaction {
    pub fn new(initial: Settings) -> Self {
        let state = State { current: initial.clone(), lasting: initial.clone() };
        Self { status: TransactionStatus::Idle, initial, state, saved: Vec::new() }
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
        if !is_local {
            self.state.lasting.set(name, value)?;
        } else if let Err(warning) = self.require_open("SET LOCAL") {
            return Ok(Some(warning));
        }
        self.state.current.set(name, value)
    }

    pub fn reset_settings(&mut self) {
        self.state = State { current: self.initial.clone(), lasting: self.initial.clone() };
    }

    pub fn begin(&mut self) {
        if !self.is_open() {
            (self.status, self.saved) = (TransactionStatus::Transaction, vec![(None, self.state.clone())]);
        }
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
