//! The one SQL dialect of computed columns, rollups and queries.
//!
//! It is DataFusion's, except that whole numbers never wrap, quotients are never cut to a few
//! decimals, and every time is in microseconds and in the pipeline's zone.

mod arithmetic;
mod dialect;
mod expression;
mod floats;
pub mod growth;
mod metered;
mod mistake;
mod outputs;
mod parse;
mod patterns;
mod places;
mod quote;
mod refusals;
mod rewrite;
mod shift;
mod span;
mod subqueries;
mod sum;
mod syntax;
mod time;
pub mod tree;
mod using;
mod zone;

pub use arithmetic::{WITHIN_DIGITS, as_checked};
pub use dialect::{Dialect, tree_of};
pub use expression::{Expression, require_deterministic};
pub use mistake::{Mistake, Place, unknown};
pub use parse::{parser, tokenize};
pub use places::{Places, statements};
pub use quote::{quote_name, quote_text};
pub use sum::{average, exact_sums};
pub use time::parse_time;
pub use zone::{DAY, SECOND, Zone};
