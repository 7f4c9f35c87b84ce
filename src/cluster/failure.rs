//! The one place where a process learns that it cannot go on.

use std::thread::Thread;

use parking_lot::{Condvar, Mutex};

use crate::{Error, Result};

#[derive(Default)]
struct State {
    error: Option<Error>,
    closed: bool,
    parked: Vec<Thread>,
}

/// The first fatal error, after which the engine must be opened again.
#[derive(Default)]
pub struct Failure {
    state: Mutex<State>,
    changed: Condvar,
}

impl Failure {
    /// Records `error`, unless another came first or all is closed, and gives it back.
    pub fn raise(&self, error: Error) -> Error {
        let mut state = self.state.lock();
        if state.error.is_none() && !state.closed {
            state.error = Some(error.clone());
            state.parked.iter().for_each(Thread::unpark);
            self.changed.notify_all();
        }
        error
    }

    /// From now on, the end of a worker or member is expected.
    pub fn close(&self) {
        self.state.lock().closed = true;
        self.changed.notify_all();
    }

    pub fn check(&self) -> Result<()> {
        self.state.lock().error.clone().map_or(Ok(()), Err)
    }

    /// Has the calling thread unparked on failure.
    pub fn wake_me(&self) {
        self.state.lock().parked.push(std::thread::current());
    }

    /// Sleeps, and says whether all is still well and open.
    pub fn sleep(&self, time: std::time::Duration) -> bool {
        let mut state = self.state.lock();
        self.changed.wait_while_for(&mut state, |state| state.error.is_none() && !state.closed, time).timed_out()
    }

    /// Waits for a failure, or for the close.
    pub fn wait(&self) -> Option<Error> {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| state.error.is_none() && !state.closed);
        state.error.clone()
    }
}
