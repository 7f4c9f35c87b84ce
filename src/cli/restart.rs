//! After a fault that recovery mends, `run` executes itself again. A new image has no thread, socket or lock of the
//! old one, and supervisors see the same process.

use std::env;
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Error;

const VARIABLE: &str = "TRUEUP_RESTART";
const FIRST_BACK_OFF: Duration = Duration::from_millis(50);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(2);

/// How far this process has come with the store.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Standing {
    /// As the command line says.
    #[default]
    New,
    Promoted,
    /// It has led the store, and must not take it back from another that has taken over.
    Leader,
}

/// What one image hands to the next.
#[derive(Serialize, Deserialize)]
pub(super) struct Restart {
    pub writer: u64,
    pub standing: Standing,
    /// In a row.
    pub failures: u32,
    /// Of the last failure.
    pub cause: Option<String>,
    /// This matters when the port was 0.
    pub address: Option<SocketAddr>,
    pub postgres: Option<SocketAddr>,
}

impl Restart {
    pub fn inherited() -> Self {
        let first = || Self {
            writer: rand::random(),
            standing: Standing::New,
            failures: 0,
            cause: None,
            address: None,
            postgres: None,
        };
        env::var(VARIABLE).ok().and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_else(first)
    }

    pub fn back_off(&self) -> Duration {
        let doubled = |times: u32| FIRST_BACK_OFF.saturating_mul(2_u32.saturating_pow(times));
        self.failures.checked_sub(1).map_or(Duration::ZERO, doubled).min(LONGEST_BACK_OFF)
    }

    /// Returns only if it fails.
    pub fn execute(&self, program: &Path) -> Error {
        let json = serde_json::to_string(self).unwrap_or_default();
        let error = Command::new(program).args(env::args_os().skip(1)).env(VARIABLE, json).exec();
        Error::Internal(format!("cannot start again: {error}"))
    }
}
