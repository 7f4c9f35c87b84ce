//! The requests of the pipeline's own reports.

use chrono::NaiveDate;
use serde_json::{Map, Value};

use super::statement::Statement;
use super::{Model, ReportRequest};
use crate::pipeline::{Pipeline, ReportQuery, ScheduledReport};
use crate::{Error, Result};

/// A day in the middle of a month, so that each period that can have several days has them.
const SOME_DAY: NaiveDate = NaiveDate::from_ymd_opt(2026, 1, 15).unwrap();

impl ReportRequest {
    /// A report's `keys`, for a run with this first and last day.
    pub(crate) fn scheduled(
        report: &ScheduledReport,
        keys: &Map<String, Value>,
        (from, to): (NaiveDate, NaiveDate),
    ) -> Result<Self> {
        let request = Self::from_json(keys.clone())?;
        let day = |day: NaiveDate| report.is_dated.then(|| day.to_string());
        Ok(Self { from: day(from), to: day(to), ..request })
    }
}

/// Refuses a pipeline with a report that could never be answered. Reading the file has checked those that are SQL.
pub fn check_reports(pipeline: &Pipeline) -> Result<()> {
    let models = Model::all(pipeline);
    for report in &pipeline.reports {
        let ReportQuery::Request(keys) = &report.query else { continue };
        let check = || {
            let request = ReportRequest::scheduled(report, keys, report.covers.days(SOME_DAY))?;
            let model = models.iter().find(|model| model.name == request.model);
            let model = model.ok_or_else(|| Error::NotFound(format!("`{}` is no model", request.model)))?;
            Statement::new(model, &request, pipeline.timezone, None)?.rows()
        };
        check().map_err(|error| pipeline.report_fault(report, &error.to_string()))?;
    }
    Ok(())
}
