//! Tests and measures a trueup binary from outside. It shares no code with the engine, so that it shares no faults.

pub mod endurance;
mod error;
pub mod faults;
pub mod feed;
pub mod launcher;
pub mod load;
pub mod model;
pub mod subject;

pub use error::{Error, Result};
