//! What the engine knows of report jobs: their place in the catalog, and `system.reports`.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use chrono::{DateTime, Utc};
use chrono_tz::Tz;
use datafusion::scalar::ScalarValue;

use super::Engine;
use super::snapshot::Reading;
use super::system::{Row, word};
use crate::cluster::Command;
use crate::pipeline::ColumnType;
use crate::store::{Action, Catalog, Files, Question, ReportAction, ReportJob};
use crate::{Error, Result};

impl Engine {
    /// At the latest epoch that queries see.
    pub(crate) fn stored_catalog(&self) -> Arc<Catalog> {
        Arc::clone(&self.core().applier.snapshot().catalog)
    }

    pub(crate) fn stored_files(&self) -> Arc<Files> {
        Arc::clone(&self.core().files)
    }

    /// Durably, and in one epoch.
    pub(crate) fn save_reports(&self, actions: Vec<ReportAction>) -> Result<()> {
        let core = self.core();
        let visible = core.ledger.lock().commit(actions.into_iter().map(Action::Report).collect(), Command::None)?;
        visible.wait().map(drop)
    }
}

pub fn schema(zone: Tz) -> SchemaRef {
    use DataType::{Date32 as Date, Int64 as Int, Utf8 as Text};
    let time = || ColumnType::Timestamp.data_type(zone);
    #[rustfmt::skip]
    let columns = [
        ("id", Text), ("state", Text), ("token", Text), ("request", Text), ("name", Text), ("first_day", Date),
        ("last_day", Date), ("reason", Text), ("submitted", time()), ("finished", time()), ("expires", time()),
        ("attempts", Int), ("epoch", Int), ("rows", Int), ("bytes", Int), ("delivered", Text), ("error", Text),
    ];
    Arc::new(Schema::new(columns.map(|(name, kind)| Field::new(name, kind, true)).to_vec()))
}

impl Reading {
    pub(super) fn reports(&self) -> Vec<Row> {
        let (now, zone) = (Utc::now(), self.core.pipeline.timezone.name());
        let time = |time: Option<DateTime<Utc>>| {
            ScalarValue::TimestampMicrosecond(time.map(|time| time.timestamp_micros()), Some(zone.into()))
        };
        let row = |job: &Arc<ReportJob>| {
            let (run, result) = (job.run(), job.result.as_ref());
            vec![
                job.id.as_str().into(),
                word(job.state),
                job.token.as_str().into(),
                ScalarValue::Utf8(match &job.question {
                    Question::Sql(sql) => Some(sql.clone()),
                    Question::Report(request) => Some(request.to_string()),
                    Question::Scheduled(_) => None,
                }),
                run.map(|run| run.name.as_str()).into(),
                ScalarValue::Date32(run.map(|run| run.period.from.to_epoch_days())),
                ScalarValue::Date32(run.map(|run| run.period.to.to_epoch_days())),
                word(run.map(|run| run.reason)),
                time(Some(job.submitted)),
                time(job.finished),
                time(job.expires()),
                i64::from(job.attempts).into(),
                result.map(|result| result.epoch as i64).into(),
                result.map(|result| result.rows as i64).into(),
                result.map(|_| job.bytes() as i64).into(),
                job.delivered.as_deref().into(),
                ScalarValue::Utf8(job.error.as_ref().map(Error::to_string)),
            ]
        };
        let is_shown = |job: &ReportJob| self.owner.as_deref().is_none_or(|owner| owner == job.owner);
        self.snapshot
            .catalog
            .reports
            .jobs
            .values()
            .filter(|job| is_shown(job) && !job.has_expired(now))
            .map(row)
            .collect()
    }
}
