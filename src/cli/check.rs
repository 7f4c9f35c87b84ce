//! `trueup check`: what a pipeline declares, and how it reads files, without a server.

use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::compute::{max, min};
use arrow::datatypes::TimestampMicrosecondType;
use chrono::NaiveDate;
use indexmap::IndexMap;
use serde::Serialize;
use serde_json::value::RawValue;

use super::load::files_of;
use super::output::{Format, Table, counted, grouped, note, print, print_result, printable, progress, shortened};
use crate::decode::{Decoded, Fields, Found};
use crate::pipeline::{Pipeline, Stream};
use crate::query::{JsonObjects, check_reports};
use crate::sql::Zone;
use crate::{Error, Result};

const MOST_SENTENCES: usize = 10;
const WIDEST_CELL: usize = 36;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The pipeline file.
    pipeline: PathBuf,
    /// Files to read, named as for `load`.
    #[arg(value_name = "PATH")]
    paths: Vec<String>,
    /// How many of each stream's first rows to show.
    #[arg(long, default_value_t = 3)]
    rows: usize,
}

#[derive(Serialize)]
struct Declared {
    name: String,
    columns: Vec<String>,
}

/// What came of the files of one stream or dimension.
#[derive(Default, Serialize)]
struct Reading {
    files: u64,
    accepted: u64,
    rejected: u64,
    filtered: u64,
    first_day: Option<NaiveDate>,
    last_day: Option<NaiveDate>,
    /// For each column, among the accepted rows.
    nulls: IndexMap<String, usize>,
    rows: Vec<IndexMap<String, Box<RawValue>>>,
    undeclared: indexmap::IndexSet<String>,
    reasons: Vec<String>,
    notes: Vec<String>,
}

pub(super) fn run(format: Format, Arguments { pipeline, paths, rows }: Arguments) -> Result<()> {
    let pipeline = Arc::new(Pipeline::read(pipeline)?);
    check_reports(&pipeline)?;
    if paths.is_empty() {
        return list_tables(format, &pipeline);
    }
    let inputs: Vec<&Stream> = (0..).map_while(|number| pipeline.input(number)).collect();
    let streams: Vec<String> = inputs.iter().map(|input| input.name.clone()).collect();
    let number = |name: &str| streams.iter().position(|known| known == name).unwrap_or_default();
    let mut readings: IndexMap<String, Reading> = IndexMap::new();
    let bar = progress(None);
    for argument in &paths {
        for file in files_of(argument, &streams)? {
            bar.set_message(printable(&file.relative));
            readings.entry(file.stream.clone()).or_default().add_file(&pipeline, number(&file.stream), &file, rows)?;
        }
    }
    bar.finish_and_clear();

    let mut counts = Table::new(["stream", "files", "accepted", "rejected", "filtered", "first_day", "last_day"]);
    for (name, reading) in &readings {
        let figures = [reading.files, reading.accepted, reading.rejected, reading.filtered].map(|n| n.to_string());
        let days = [reading.first_day, reading.last_day].map(|day| day.map(|day| day.to_string()).unwrap_or_default());
        counts.push([name.clone()].into_iter().chain(figures).chain(days));
        if format == Format::Table {
            print(reading.columns(inputs[number(name)]))?;
        }
    }
    print_result(format, &IndexMap::from([("streams", &readings)]), &counts)?;
    readings.values().flat_map(|reading| &reading.notes).for_each(|sentence| note(&format!("note: {sentence}")));
    match readings.values().map(|reading| reading.rejected).sum() {
        0 => Ok(()),
        rejected => {
            let reasons = readings.values().flat_map(|reading| &reading.reasons);
            let reasons: String = reasons.map(|reason| format!("\n  {}", printable(reason))).collect();
            Err(Error::Refused(format!("{} would be rejected{reasons}", counted(rejected, "row"))))
        }
    }
}

fn list_tables(format: Format, pipeline: &Pipeline) -> Result<()> {
    let (mut declared, mut table) = (Vec::new(), Table::new(["table", "columns"]));
    for (name, _, schema) in pipeline.all_tables() {
        let columns: Vec<String> = schema.fields().iter().map(|field| field.name().clone()).collect();
        table.push([name.clone(), columns.join(", ")]);
        declared.push(Declared { name, columns });
    }
    print_result(format, &IndexMap::from([("tables", declared)]), &table)
}

impl Reading {
    fn add_file(&mut self, pipeline: &Arc<Pipeline>, at: usize, file: &Found, shown: usize) -> Result<()> {
        let stream = pipeline.input(at).ok_or_else(|| Error::Internal(format!("no input {at}")))?;
        let (mut reader, mut fields) = (file.open(pipeline, at)?, Fields::default());
        while let Some(block) = reader.next_block()? {
            let decoded = block.decode()?;
            fields.absorb(Fields::of(&decoded));
            if at < pipeline.streams.len() {
                self.add_days(decoded.rows.column(stream.time), &Zone::new(pipeline.timezone));
            }
            self.add_block(stream, decoded, shown)?;
        }
        self.files += 1;
        self.notes.extend(fields.absent_columns(stream).iter().map(|why| format!("{}: {why}", file.path.display())));
        self.notes.truncate(MOST_SENTENCES);
        self.undeclared.extend(fields.undeclared);
        Ok(())
    }

    fn add_days(&mut self, times: &dyn Array, zone: &Zone) {
        let times = times.as_primitive::<TimestampMicrosecondType>();
        let day = |time: Option<i64>| time.and_then(|time| NaiveDate::from_epoch_days(zone.day(time)));
        self.first_day = self.first_day.into_iter().chain(day(min(times))).min();
        self.last_day = self.last_day.max(day(max(times)));
    }

    fn add_block(&mut self, stream: &Stream, decoded: Decoded, shown: usize) -> Result<()> {
        let Decoded { rows, filtered, rejected, .. } = decoded;
        self.accepted += rows.num_rows() as u64;
        self.filtered += filtered.num_rows() as u64;
        self.rejected += rejected.len() as u64;
        let room = MOST_SENTENCES - self.reasons.len();
        self.reasons.extend(rejected.iter().take(room).map(|row| format!("{}: {}", row.origin, row.reason)));
        for (column, values) in stream.columns.iter().zip(rows.columns()) {
            *self.nulls.entry(column.name.clone()).or_default() += values.null_count();
        }
        self.keep(&rows.project(&(0..stream.columns.len()).collect::<Vec<_>>())?, shown)
    }

    fn keep(&mut self, rows: &RecordBatch, shown: usize) -> Result<()> {
        let mut objects = JsonObjects::new(rows)?;
        for row in 0..rows.num_rows().min(shown - self.rows.len()) {
            let mut json = Vec::new();
            objects.write(row, &mut json)?;
            self.rows.push(serde_json::from_slice(&json).map_err(|error| Error::Internal(error.to_string()))?);
        }
        Ok(())
    }

    /// A line for each column, with its values in the first rows.
    fn columns(&self, stream: &Stream) -> String {
        let rows = (1..=self.rows.len()).map(|row| format!("row {row}"));
        let mut table = Table::new([&stream.name, "type", "nulls"].map(str::to_owned).into_iter().chain(rows));
        for column in &stream.columns {
            let nulls = grouped(self.nulls.get(&column.name).unwrap_or(&0));
            let values = self
                .rows
                .iter()
                .map(|row| row.get(&column.name).map_or(String::new(), |json| shortened(json.get(), WIDEST_CELL)));
            table.push([column.name.clone(), column.kind.to_string(), nulls].into_iter().chain(values));
        }
        let undeclared = match self.undeclared.iter().map(|name| printable(name)).collect::<Vec<_>>() {
            names if names.is_empty() => String::new(),
            names => format!("Not declared: {}\n", names.join(", ")),
        };
        format!("{}{undeclared}\n", table.aligned(""))
    }
}
