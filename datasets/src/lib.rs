//! Example pipelines for trueup, with seeded generators of their logs.

mod dice;
mod line;
pub mod listings;
pub mod video;
pub mod yahoo;
