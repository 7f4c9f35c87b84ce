//! Tests and measures a trueup binary from outside. It shares no code with the engine, so that it shares no faults.

mod error;
pub mod launcher;
pub mod load;
pub mod model;

pub use error::{Error, Result};
