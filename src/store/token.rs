//! Tokens as the catalog keeps them: by the hash of their secrets, which are never stored.

use std::collections::BTreeSet;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::pipeline::{Limits, Tenant};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Queries, reports, look-ups and feeds.
    Read,
    /// Adding rows.
    Write,
    /// Everything.
    Admin,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Token {
    pub name: String,
    pub roles: BTreeSet<Role>,
    pub tenant: Option<Tenant>,
    /// Those that differ from the pipeline's defaults.
    #[serde(default)]
    pub limits: Limits,
    /// `None` for a token of the pipeline file.
    pub created: Option<DateTime<Utc>>,
}
