//! The sessions that are open, which a request to cancel names by their keys.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::fault::{Fault, Outcome};

pub const MOST_CONNECTIONS: usize = 500;
const MOST_FOR_A_TOKEN: usize = 100;

#[derive(Default)]
pub struct Connections(Mutex<HashMap<i32, Entry>>);

struct Entry {
    secret: i32,
    token: String,
    interrupt: Arc<Notify>,
}

/// One session's place, until it is dropped.
pub struct Place<'a> {
    connections: &'a Connections,
    pub process: i32,
    pub secret: i32,
    pub interrupt: Arc<Notify>,
}

impl Connections {
    /// `token` is empty while the server has none.
    pub fn enter(&self, token: &str) -> Outcome<Place<'_>> {
        let mut open = self.0.lock();
        let full = |whose, limit| Fault::new("53300", format!("{whose} has {limit} connections already; close some"));
        if open.len() >= MOST_CONNECTIONS {
            return Err(full("the server", MOST_CONNECTIONS));
        }
        if !token.is_empty() && open.values().filter(|entry| entry.token == token).count() >= MOST_FOR_A_TOKEN {
            return Err(full("this token", MOST_FOR_A_TOKEN));
        }
        let mut process = 0;
        while process == 0 || open.contains_key(&process) {
            process = rand::random_range(1..i32::MAX);
        }
        let (secret, interrupt) = (rand::random(), Arc::<Notify>::default());
        open.insert(process, Entry { secret, token: token.to_owned(), interrupt: interrupt.clone() });
        Ok(Place { connections: self, process, secret, interrupt })
    }

    /// Ends what that session is doing, if anything.
    pub fn cancel(&self, process: i32, secret: i32) {
        if let Some(entry) = self.0.lock().get(&process).filter(|entry| entry.secret == secret) {
            entry.interrupt.notify_waiters();
        }
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.connections.0.lock().remove(&self.process);
    }
}
