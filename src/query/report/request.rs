//! What a client asks for. `docs/reports.md` is its manual.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Error, Result};

/// Of each of dimensions, metrics, filters and order.
const MOST_NAMES: usize = 100;
const MOST_PAGE_ROWS: usize = 100_000;

/// A report. Only `model` is required.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ReportRequest {
    /// Any table.
    pub model: String,
    pub dimensions: Vec<String>,
    pub metrics: Vec<String>,
    /// By dimension: a value, null, a list, or an object of `gt`, `gte`, `lt`, `lte` and `not`.
    pub filters: Map<String, Value>,
    /// The same by metric, applied after summing.
    pub having: Map<String, Value>,
    /// The first day or time.
    pub from: Option<String>,
    /// The last day, or the time at which the period has ended.
    pub to: Option<String>,
    pub grain: Option<Grain>,
    /// Columns of the answer; with `-` in front, descending.
    pub order: Vec<String>,
    pub limit: Option<u64>,
    pub totals: bool,
    pub compare: Option<Compare>,
    /// Asks for the rows themselves, with `dimensions` as their columns.
    pub details: bool,
    pub page_size: Option<usize>,
    /// The `next` of an earlier answer to the same request.
    pub page: Option<String>,
}

/// The unit to which a report cuts its model's time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Grain {
    Hour,
    Day,
    Week,
    Month,
    Quarter,
    Year,
}

/// The period with which a report's own is compared.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[serde(expecting = "`compare` is \"previous\", or an object with the days `from` and `to`")]
pub enum Compare {
    /// As many days, just before.
    Previous,
    #[serde(untagged)]
    Days { from: String, to: String },
}

impl Grain {
    pub(super) fn unit(self) -> &'static str {
        ["hour", "day", "week", "month", "quarter", "year"][self as usize]
    }
}

impl ReportRequest {
    /// An error names the key that is wrong.
    pub(crate) fn from_json(members: Map<String, Value>) -> Result<Self> {
        if !members.contains_key("model") {
            return Err(Error::Input("a report needs a `model`, which is any table; GET /v1/models lists them".into()));
        }
        Self::deserialize(&members).map_err(|error| {
            let is_wrong =
                |(key, value): &(&String, &Value)| Self::deserialize(serde_json::json!({ *key: value })).is_err();
            let key = members.iter().find(is_wrong).map_or("", |(key, _)| key);
            Error::Input(format!("the report's `{key:.100}` is wrong: {error}"))
        })
    }

    /// Refuses what is wrong whatever the model.
    pub(super) fn check(&self) -> Result<()> {
        let sizes =
            [self.dimensions.len(), self.metrics.len(), self.filters.len(), self.having.len(), self.order.len()];
        let needs_metrics = self.totals || self.compare.is_some();
        let is_grouped = !self.metrics.is_empty() || !self.having.is_empty() || self.grain.is_some() || needs_metrics;
        let mistake = match self.page_size {
            _ if sizes.iter().any(|&size| size > MOST_NAMES) => &format!(
                "a report has at most {MOST_NAMES} each of dimensions, metrics, filters and columns to order by"
            ),
            Some(size) if !(1..=MOST_PAGE_ROWS).contains(&size) => &format!("`page_size` is 1 to {MOST_PAGE_ROWS}"),
            None if self.page.is_some() => "send `page` with the request that gave it, `page_size` included",
            _ if self.details && is_grouped => {
                "`details` gives plain rows: leave out `metrics`, `having`, `grain`, `totals` and `compare`"
            }
            _ if needs_metrics && self.metrics.is_empty() => "`totals` and `compare` need `metrics`",
            _ if !self.details && self.dimensions.is_empty() && self.metrics.is_empty() && self.grain.is_none() => {
                "a report needs `dimensions` or `metrics`, or else \"details\": true; GET /v1/models lists them"
            }
            _ => return Ok(()),
        };
        Err(Error::Input(mistake.to_owned()))
    }
}
