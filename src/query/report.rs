//! Reports: a request in the terms of a model, made into SQL and answered at one epoch.

mod days;
mod filter;
mod model;
mod pages;
mod period;
mod request;
mod scheduled;
mod statement;

use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;

pub use days::Days;
pub use model::Model;
pub use request::{Compare, Grain, ReportRequest};
pub use scheduled::check_reports;

use super::catalog::Catalog;
use super::{Answer, JsonObjects, Queries, Source, Ticket};
use crate::pipeline::Pipeline;
use crate::sql::unknown;
use crate::{Error, Result};
use pages::Pages;
use statement::Statement;

/// The answer to a [`ReportRequest`].
pub struct Report {
    /// The rows, computed as they are asked for.
    pub answer: Answer,
    /// The days of the period that have events, by whether they are corrected.
    pub days: Vec<Days>,
    /// One row, if totals were asked for.
    pub totals: Option<RecordBatch>,
    /// With `page_size`, the rows of all pages.
    pub row_count: Option<u64>,
    /// The token of the next page, if there is one.
    pub next: Option<String>,
}

impl Report {
    /// The rows, as an answer whose JSON also has the rest of the report.
    pub(crate) fn into_answer(self) -> Result<Answer> {
        let Self { mut answer, days, totals, row_count, next } = self;
        let members = &mut answer.json_members;
        members.extend_from_slice(br#","days":"#);
        serde_json::to_writer(&mut *members, &days).map_err(|error| Error::Internal(error.to_string()))?;
        if let Some(totals) = totals {
            members.extend_from_slice(br#","totals":"#);
            JsonObjects::new(&totals)?.write(0, members)?;
        }
        if let Some(rows) = row_count {
            members.extend(format!(r#","row_count":{rows},"next":{}"#, serde_json::json!(next)).bytes());
        }
        Ok(answer)
    }
}

/// What all reports share.
pub(super) struct Reports {
    models: Vec<Arc<Model>>,
    pages: Pages,
}

impl Reports {
    pub fn new(pipeline: &Pipeline, folder: &Path) -> Self {
        Self { models: Model::all(pipeline).into_iter().map(Arc::new).collect(), pages: Pages::new(folder) }
    }
}

impl Queries {
    /// The models of the tables that `source` has, less the system tables.
    pub fn models(&self, source: Arc<dyn Source>) -> Vec<Arc<Model>> {
        let catalog = Catalog { pipeline: &self.pipeline, source };
        self.reports.models.iter().filter_map(|model| model.among(|name| catalog.has(name))).collect()
    }

    fn model(&self, source: &Arc<dyn Source>, name: &str) -> Result<Arc<Model>> {
        let catalog = Catalog { pipeline: &self.pipeline, source: source.clone() };
        let system = || {
            let wanted = name.strip_prefix("system.")?;
            let (name, schema) = source.system_tables().into_iter().find(|(name, _)| *name == wanted)?;
            Some(Arc::new(Model::system(name, &schema)))
        };
        let declared = self.reports.models.iter().find(|model| model.name == name);
        declared.and_then(|model| model.among(|name| catalog.has(name))).or_else(system).ok_or_else(|| {
            Error::NotFound(unknown("model", name, self.models(source.clone()).iter().map(|model| &*model.name)))
        })
    }

    /// Plans and starts a report. It blocks, as [`Self::run`] does.
    pub fn report(&self, source: Arc<dyn Source>, request: &ReportRequest, ticket: &Arc<Ticket>) -> Result<Report> {
        let model = self.model(&source, &request.model)?;
        let tenant = source.restricted().map(|source| source.tenant.as_ref());
        let statement = Statement::new(&model, request, self.pipeline.timezone, tenant)?;
        let reader = || tenant.map_or(String::new(), |tenant| format!("{}={}", tenant.column, tenant.value));
        if let Some(token) = &request.page {
            return self.reports.pages.open(&reader(), request, token, &self.runtime);
        }
        let total = |sql: String| {
            let answer = self.run(source.clone(), &sql, ticket)?;
            Ok::<_, Error>(concat_batches(&answer.schema(), &answer.collect::<Result<Vec<_>>>()?)?)
        };
        let totals = request.totals.then(|| statement.totals().and_then(total)).transpose()?;
        let days = days::of(source.as_ref(), &model.streams, &statement.days());
        let report = Report {
            answer: self.run(source.clone(), &statement.rows()?, ticket)?,
            days,
            totals,
            row_count: None,
            next: None,
        };
        match request.page_size {
            Some(size) => self.reports.pages.keep(&reader(), request, report, size, &self.runtime),
            None => Ok(report),
        }
    }
}
