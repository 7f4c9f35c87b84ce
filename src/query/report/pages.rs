//! Paging. A report is computed once and kept in a temporary file, a page to a batch. Its pages are thus of one
//! epoch, each costs only its own rows, and no old snapshot is held.

use std::collections::HashMap;
use std::fs::File;
use std::io::Seek;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::compute::BatchCoalescer;
use arrow::error::ArrowError;
use arrow::ipc::reader::FileReader;
use arrow::ipc::writer::FileWriter;
use parking_lot::Mutex;
use tempfile::{NamedTempFile, TempPath};
use tokio::runtime::Handle;

use super::{Days, Report, ReportRequest};
use crate::error::local_fault;
use crate::query::Answer;
use crate::{Error, Result};

const LIFE: Duration = Duration::from_secs(600);
const REPORT_BYTES: u64 = 256 << 20;
/// Beyond this, the reader who has most loses the oldest report.
const ALL_BYTES: u64 = 2 << 30;
/// What a small report counts as, which bounds their number.
const LEAST_BYTES: u64 = 256 << 10;

pub struct Pages {
    folder: PathBuf,
    kept: Mutex<HashMap<u128, Arc<Kept>>>,
}

struct Kept {
    reader: String,
    /// The hash of its request.
    request: u64,
    made: Instant,
    file: TempPath,
    bytes: u64,
    pages: usize,
    epoch: u64,
    rows: u64,
    days: Vec<Days>,
    totals: Option<RecordBatch>,
}

fn fingerprint(request: &ReportRequest) -> u64 {
    let mut json = serde_json::json!(ReportRequest { page: None, ..request.clone() });
    json.sort_all_objects();
    xxhash_rust::xxh3::xxh3_64(json.to_string().as_bytes())
}

fn unwritable(error: ArrowError) -> Error {
    local_fault(std::io::Error::other(error))
}

impl Pages {
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), kept: Mutex::default() }
    }

    /// Computes the whole report, and gives its first page. Only the same `reader` gets the others.
    pub fn keep(
        &self,
        reader: &str,
        request: &ReportRequest,
        report: Report,
        size: usize,
        runtime: &Handle,
    ) -> Result<Report> {
        let Report { mut answer, days, totals, .. } = report;
        let (epoch, schema) = (answer.epoch(), answer.schema());
        let (mut cutter, mut first, mut rest) = (BatchCoalescer::new(schema.clone(), size), None, None);
        let (mut rows, mut pages, mut bytes, mut has_ended) = (0, 0, 0, false);
        while !has_ended {
            match answer.next().transpose()? {
                Some(batch) => cutter.push_batch(batch)?,
                None => has_ended = cutter.finish_buffered_batch().map(|()| true)?,
            }
            while let Some(page) = cutter.next_completed_batch() {
                (rows, pages) = (rows + page.num_rows() as u64, pages + 1);
                if first.is_none() {
                    first = Some(page);
                    continue;
                }
                let writer = match &mut rest {
                    Some(writer) => writer,
                    None => {
                        let file = NamedTempFile::new_in(&self.folder).map_err(local_fault)?;
                        rest.insert(FileWriter::try_new(file, &schema).map_err(unwritable)?)
                    }
                };
                writer.write(&page).map_err(unwritable)?;
                bytes = writer.get_mut().stream_position().map_err(local_fault)?;
                if bytes > REPORT_BYTES {
                    return Err(Error::TooLarge(format!(
                        "a report with `page_size` is at most {} MiB: narrow it, give it a `limit`, or ask for it whole",
                        REPORT_BYTES >> 20
                    )));
                }
            }
        }
        let mut next = None;
        if let Some(writer) = rest {
            let (id, file) = (rand::random(), writer.into_inner().map_err(unwritable)?.into_temp_path());
            let (reader, request, days, totals) =
                (reader.to_owned(), fingerprint(request), days.clone(), totals.clone());
            let (made, bytes) = (Instant::now(), bytes.max(LEAST_BYTES));
            self.insert(id, Kept { reader, request, made, file, bytes, pages, epoch, rows, days, totals });
            next = Some(token(id, 1));
        }
        let answer = Answer::of(epoch, first.unwrap_or_else(|| RecordBatch::new_empty(schema)), runtime);
        Ok(Report { answer, days, totals, row_count: Some(rows), next })
    }

    fn insert(&self, id: u128, report: Kept) {
        let mut kept = self.kept.lock();
        kept.retain(|_, other| other.made.elapsed() < LIFE);
        kept.insert(id, Arc::new(report));
        while kept.values().map(|report| report.bytes).sum::<u64>() > ALL_BYTES {
            let mut shares = HashMap::<&str, u64>::new();
            kept.values().for_each(|report| *shares.entry(&report.reader).or_default() += report.bytes);
            let loser = kept.iter().max_by_key(|(_, report)| (shares[&*report.reader], std::cmp::Reverse(report.made)));
            let Some(loser) = loser.map(|(id, _)| *id) else { break };
            kept.remove(&loser);
        }
    }

    pub fn open(&self, reader: &str, request: &ReportRequest, written: &str, runtime: &Handle) -> Result<Report> {
        let find = || {
            let (id, page) = written.split_once('-')?;
            let (id, page) = (u128::from_str_radix(id, 16).ok()?, page.parse::<usize>().ok()?);
            let kept = self.kept.lock().get(&id)?.clone();
            (kept.reader == reader && kept.made.elapsed() < LIFE && (1..kept.pages).contains(&page))
                .then_some((id, page, kept))
        };
        let (id, page, kept) = find().ok_or_else(|| {
            let minutes = LIFE.as_secs() / 60;
            Error::NotFound(format!(
                "no such page; pages are kept for {minutes} minutes, so start again without `page`"
            ))
        })?;
        if kept.request != fingerprint(request) {
            return Err(Error::Input(
                "this `page` is of another request: send the same one, or leave `page` out".into(),
            ));
        }
        let mut file = FileReader::try_new(File::open(&kept.file).map_err(local_fault)?, None)?;
        // The first page is not in the file.
        file.set_index(page - 1)?;
        let rows = file.next().unwrap_or_else(|| Ok(RecordBatch::new_empty(file.schema())))?;
        Ok(Report {
            answer: Answer::of(kept.epoch, rows, runtime),
            days: kept.days.clone(),
            totals: kept.totals.clone(),
            row_count: Some(kept.rows),
            next: (page + 1 < kept.pages).then(|| token(id, page + 1)),
        })
    }
}

fn token(id: u128, page: usize) -> String {
    format!("{id:032x}-{page}")
}
