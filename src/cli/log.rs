//! The log on stderr, as text or as JSON Lines. The environment sets it up, so that members have the same.

use std::env;
use std::io::{self, IsTerminal};

use tracing_subscriber::EnvFilter;

use super::output;
use crate::{Error, Result};

const FILTER: &str = "TRUEUP_LOG";
const FORMAT: &str = "TRUEUP_LOG_FORMAT";

fn is_json() -> Result<bool> {
    match env::var_os(FORMAT).unwrap_or_default() {
        format if format.is_empty() || format == "text" => Ok(false),
        format if format == "json" => Ok(true),
        format => Err(Error::Input(format!("{FORMAT} is {format:?}; set it to text or json"))),
    }
}

pub(super) fn start(default_filter: &str) -> Result<()> {
    let filter = EnvFilter::try_from_env(FILTER).unwrap_or_else(|_| EnvFilter::new(default_filter));
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr).log_internal_errors(false);
    // These fail only when a program that embeds this one has its own log, which then serves.
    if is_json()? {
        log.json().flatten_event(true).with_current_span(false).with_span_list(false).try_init().ok();
        std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
    } else {
        log.with_target(false).with_ansi(io::stderr().is_terminal()).try_init().ok();
    }
    Ok(())
}

/// Tells why the program ends.
pub(super) fn last_words(error: &Error) {
    if matches!(is_json(), Ok(true)) && tracing::enabled!(tracing::Level::ERROR) {
        tracing::error!(code = error.code(), "{error}");
    } else {
        output::note(&format!("error: {error}"));
    }
}
