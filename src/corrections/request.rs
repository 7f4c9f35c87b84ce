//! What can be asked of the queue.

use chrono::{NaiveDate, Utc};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::manifest::Manifest;
use crate::pipeline::Pipeline;
use crate::{Error, Result};

/// About ten years.
const MOST_DAYS: i64 = 3_660;
/// Characters of a job's `source`.
const LONGEST_SOURCE: usize = 500;

/// New rows for some days of some streams. The streams are those that any of its sources names.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Correction {
    /// The day, or the first of a range, in the pipeline's zone. It must have ended.
    pub day: NaiveDate,
    /// The last day of a range.
    pub to: Option<NaiveDate>,
    /// Files that have been [uploaded](crate::Corrections::upload).
    #[serde(default)]
    pub files: Vec<UploadedFile>,
    /// What the uploaded files must be.
    #[serde(default)]
    pub manifests: Vec<Manifest>,
    /// Folders and `s3://` prefixes that the operator has allowed, each with an optional `STREAM=`.
    #[serde(default)]
    pub from: Vec<String>,
    /// For a stream, the query that gives its rows.
    #[serde(default)]
    pub sql: IndexMap<String, String>,
    /// Streams that are to have no rows.
    #[serde(default)]
    pub empty: Vec<String>,
    /// Work out the change, but do not make it.
    #[serde(default)]
    pub preview: bool,
    /// Leave out rows outside the days, and do not refuse them.
    #[serde(default)]
    pub trim: bool,
    /// Accept an empty copy, or one that drops more than half of a day.
    #[serde(default)]
    pub force: bool,
    /// Let other jobs go first.
    #[serde(default)]
    pub backfill: bool,
    /// Nobody waits who could send the files again, so they must outlast a power cut.
    #[serde(default)]
    pub detach: bool,
    /// Who asks, for the record.
    #[serde(default)]
    pub who: String,
}

/// One file of a [`Correction`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UploadedFile {
    /// The stream whose rows it holds.
    pub stream: String,
    /// What the sender calls it. This is matched with manifests and shown in messages, and never opened.
    pub path: String,
    /// The name from its [`Upload`](crate::Upload).
    pub upload: String,
    /// Columns that the file's `name=value` folders hold.
    #[serde(default)]
    pub partition: Vec<(String, String)>,
}

/// What a job keeps in order to be taken up again.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Request {
    Correct(Correction),
    Undo(String),
}

impl Request {
    pub fn uploads(&self) -> Vec<&str> {
        match self {
            Self::Correct(correction) => correction.uploads(),
            Self::Undo(_) => Vec::new(),
        }
    }

    pub fn is_backfill(&self) -> bool {
        matches!(self, Self::Correct(correction) if correction.backfill)
    }
}

impl Correction {
    pub(crate) fn last_day(&self) -> NaiveDate {
        self.to.unwrap_or(self.day)
    }

    pub(super) fn days(&self) -> impl Iterator<Item = NaiveDate> + use<> {
        let last = self.last_day();
        self.day.iter_days().take_while(move |day| *day <= last)
    }

    pub(super) fn is_range(&self) -> bool {
        self.last_day() != self.day
    }

    pub(super) fn uploads(&self) -> Vec<&str> {
        self.files.iter().map(|file| file.upload.as_str()).collect()
    }

    /// Refuses what is wrong whatever the rows are.
    pub(super) fn check(&self, pipeline: &Pipeline) -> Result<()> {
        let (first, last) = (self.day, self.last_day());
        if last < first {
            return Err(Error::Input(format!("the last day, {last}, is before the first, {first}")));
        }
        if (last - first).num_days() >= MOST_DAYS {
            return Err(Error::TooLarge(format!("a correction covers at most {MOST_DAYS} days; split the range")));
        }
        if !has_ended(pipeline, last) {
            let zone = pipeline.timezone;
            return Err(Error::Refused(format!("{last} has not ended in {zone}; correct it once it has")));
        }
        if self.files.is_empty() && self.from.is_empty() && self.sql.is_empty() && self.empty.is_empty() {
            self.manifests.iter().try_for_each(|manifest| manifest.check_present(&[]))?;
            return Err(Error::Input(
                "the correction has no data files; give files, --from or --from-sql, \
                 or empty a day on purpose with --empty STREAM --force"
                    .into(),
            ));
        }
        let mut named = self.files.iter().map(|file| &file.stream).chain(self.sql.keys()).chain(&self.empty);
        named.try_for_each(|name| pipeline.stream(name).map(drop))
    }

    /// Where the rows come from, in words.
    pub(super) fn source(&self) -> String {
        let mut parts = match self.files.as_slice() {
            [] => Vec::new(),
            [only] => vec![format!("upload of {}", only.path)],
            [first, others @ ..] => vec![format!("upload of {} and {} more", first.path, others.len())],
        };
        parts.extend(self.from.iter().cloned());
        parts.extend(self.sql.iter().map(|(stream, sql)| format!("{stream} from SQL: {sql}")));
        parts.extend(self.empty.iter().map(|stream| format!("{stream} emptied")));
        parts.join("; ").chars().take(LONGEST_SOURCE).collect()
    }
}

pub(super) fn has_ended(pipeline: &Pipeline, day: NaiveDate) -> bool {
    day < Utc::now().with_timezone(&pipeline.timezone).date_naive()
}

/// The stream and the place of `STREAM=PLACE`. Any other text is all place, since paths may hold `=` too.
pub(crate) fn split_stream<'a>(text: &'a str, streams: &[impl AsRef<str>]) -> (Option<&'a str>, &'a str) {
    match text.split_once('=') {
        Some((name, place)) if streams.iter().any(|stream| stream.as_ref() == name) => (Some(name), place),
        _ => (None, text),
    }
}
