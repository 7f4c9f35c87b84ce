//! `trueup export`: one query, put aside by day as it comes, and then written a day at a time.
//! However many days there are, memory is bounded and one Parquet file is open.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use arrow::array::{AsArray, RecordBatch};
use arrow::buffer::Buffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Schema, SchemaRef};
use arrow::ipc::reader::StreamDecoder;
use chrono::NaiveDate;
use serde_json::{Value, json};

use super::client::{Client, Repeat, cut_off};
use super::output::{Format, Table, counted, print_result, progress};
use super::{file_error, unless_interrupted};
use crate::query::{FileFormat, write_file};
use crate::server::{EPOCH_HEADER, TableView, is_day_or_time};
use crate::spool::{Spool, split_by_day};
use crate::sql::quote_name;
use crate::{Error, Result};

/// What Hive, Spark and DuckDB read as null.
const NULL_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// A stream, a session's table, a rollup or system.NAME.
    table: String,
    /// A new or empty folder.
    folder: PathBuf,
}

pub(super) async fn run(client: &Client, format: Format, Arguments { table, folder }: Arguments) -> Result<()> {
    let known = client.pipeline().await?.tables.into_iter().find(|known| known.name == table);
    let was_there = folder.exists();
    fs::create_dir_all(&folder).map_err(file_error("make", &folder))?;
    if fs::read_dir(&folder).map_err(file_error("read", &folder))?.next().is_some() {
        return Err(Error::Refused(format!("{} is not empty; export to a new or empty folder", folder.display())));
    }
    let mut made = Vec::new();
    let summary = unless_interrupted(export(client, &table, known, &folder, &mut made)).await.inspect_err(|_| {
        // Only what this command made goes, and the failure itself matters more than any failure here.
        for path in made.iter().rev().chain((!was_there).then_some(&folder)) {
            fs::remove_file(path).or_else(|_| fs::remove_dir(path)).ok();
        }
    })?;
    print_result(format, &summary, &Table::of_object(&summary))
}

async fn export(
    client: &Client,
    table: &str,
    known: Option<TableView>,
    folder: &Path,
    made: &mut Vec<PathBuf>,
) -> Result<Value> {
    let name = match table.strip_prefix("system.").filter(|_| known.is_none()) {
        Some(name) => format!("system.{}", quote_name(name)),
        None => quote_name(table),
    };
    let body = json!({ "sql": format!("select * from {name}"), "format": "arrow" });
    let mut answer = client.send(Repeat::Safe, || Ok(client.post(&["sql"]).json(&body))).await?;
    let epoch = answer.headers().get(EPOCH_HEADER).and_then(|epoch| epoch.to_str().ok()?.parse::<u64>().ok());
    let time = known.and_then(|known| known.time);

    let (mut decoder, mut spool, mut rows, bar) = (StreamDecoder::new(), Spool::new(folder)?, 0, progress(None));
    while let Some(piece) = answer.chunk().await.map_err(cut_off)? {
        let mut piece = Buffer::from(piece);
        while let Some(batch) = decoder.decode(&mut piece)? {
            rows += batch.num_rows() as u64;
            bar.set_message(format!("{} read", counted(rows, "row")));
            for (day, batch) in Layout::of(batch.schema_ref(), time.as_deref()).split(&batch)? {
                spool.push(day, batch)?;
            }
        }
    }
    decoder.finish()?;
    spool.flush()?;

    let schema = decoder.schema().ok_or_else(|| Error::Internal("the answer has no schema".into()))?;
    let layout = if rows == 0 { Layout::whole(&schema) } else { Layout::of(&schema, time.as_deref()) };
    let days: Vec<Option<i32>> = if rows == 0 { vec![None] } else { spool.keys().collect() };
    for &day in &days {
        let mut path = folder.to_owned();
        if let Some(partition) = layout.folder(day)? {
            bar.set_message(format!("writing {partition}"));
            path.push(partition);
            fs::create_dir(&path).map_err(file_error("make", &path))?;
            made.push(path.clone());
        }
        let file = create(path.join("part-00000.parquet"), made)?;
        let written = write_parquet(file, schema.project(&layout.kept)?.into(), spool.read(day)).await;
        written.map_err(|error| Error::Input(format!("cannot write in {}: {error}", path.display())))?;
    }
    create(folder.join("_SUCCESS"), made)?;
    Ok(json!({ "epoch": epoch, "rows": rows, "files": days.len() }))
}

fn create(path: PathBuf, made: &mut Vec<PathBuf>) -> Result<File> {
    File::create_new(&path).map_err(file_error("write", &path)).inspect(|_| made.push(path))
}

async fn write_parquet(
    mut file: File,
    schema: SchemaRef,
    batches: impl Iterator<Item = Result<RecordBatch>>,
) -> Result<(), Box<dyn std::error::Error>> {
    // On a thread of its own, so that a signal is noticed meanwhile.
    let (sender, mut receiver) = tokio::sync::mpsc::channel(1);
    let writing = tokio::task::spawn_blocking(move || {
        let batches = std::iter::from_fn(|| receiver.blocking_recv());
        write_file(schema, batches, FileFormat::Parquet, &mut file).map(|()| file)
    });
    for batch in batches {
        if sender.send(batch).await.is_err() {
            break;
        }
    }
    drop(sender);
    Ok(writing.await??.sync_all()?)
}

/// How a table's columns become folders and files.
struct Layout {
    /// The column that gives the day.
    time: Option<usize>,
    /// The name of the day in the folders. Readers refuse, or hide, a column that the files have too.
    key: String,
    kept: Vec<usize>,
}

impl Layout {
    fn whole(schema: &Schema) -> Self {
        Self { time: None, key: "day".into(), kept: (0..schema.fields().len()).collect() }
    }

    fn of(schema: &Schema, time: Option<&str>) -> Self {
        let mut layout = Self::whole(schema);
        let named = time.and_then(|name| schema.index_of(name).ok());
        layout.time = named.or_else(|| schema.fields().iter().position(|field| is_day_or_time(field.data_type())));
        let is_the_day =
            |at: usize| schema.field(at).name() == "day" && *schema.field(at).data_type() == DataType::Date32;
        // A file cannot do without columns.
        if let Some(time) = layout.time.filter(|&time| is_the_day(time) && layout.kept.len() > 1) {
            layout.kept.remove(time);
        }
        while layout.kept.iter().any(|&at| schema.field(at).name().eq_ignore_ascii_case(&layout.key)) {
            layout.key.insert_str(0, "partition_");
        }
        layout
    }

    fn split(&self, batch: &RecordBatch) -> Result<Vec<(Option<i32>, RecordBatch)>> {
        let kept = batch.project(&self.kept)?;
        match self.time {
            // A time carries the pipeline's zone in its type, and the cast follows it.
            Some(time) => split_by_day(&kept, cast(batch.column(time), &DataType::Date32)?.as_primitive()),
            None => Ok(vec![(None, kept)]),
        }
    }

    fn folder(&self, day: Option<i32>) -> Result<Option<String>> {
        let name = match day.map(NaiveDate::from_epoch_days) {
            Some(Some(date)) => date.to_string(),
            Some(None) => return Err(Error::Query("the table holds a date beyond the calendar".into())),
            None => NULL_PARTITION.into(),
        };
        Ok(self.time.map(|_| format!("{}={name}", self.key)))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::TimestampMicrosecondArray;
    use arrow::datatypes::Field;

    use super::*;

    fn layout(columns: &[(&str, DataType)]) -> (Option<String>, Vec<usize>) {
        let fields: Vec<_> = columns.iter().map(|(name, kind)| Field::new(*name, kind.clone(), true)).collect();
        let layout = Layout::of(&Schema::new(fields), None);
        (layout.folder(Some(1)).unwrap(), layout.kept)
    }

    #[test]
    fn the_folders_never_repeat_a_column_of_the_files() {
        use DataType::{Date32, Int64};
        let (day, other) = (Some("day=1970-01-02".to_owned()), Some("partition_day=1970-01-02".to_owned()));
        assert_eq!(layout(&[("n", Int64), ("day", Date32)]), (day.clone(), vec![0]));
        assert_eq!(layout(&[("n", Int64), ("on", Date32)]), (day, vec![0, 1]));
        assert_eq!(layout(&[("Day", Int64), ("on", Date32)]), (other.clone(), vec![0, 1]));
        assert_eq!(layout(&[("day", Date32)]), (other, vec![0]));
        assert_eq!(layout(&[("day", Int64)]), (None, vec![0]));
    }

    #[test]
    fn days_are_those_of_the_zone() {
        let midnight = 1_772_956_800_000_000;
        let times = TimestampMicrosecondArray::from(vec![Some(midnight - 1), Some(midnight), None]);
        let batch = RecordBatch::try_from_iter([("ts", Arc::new(times.with_timezone("America/Los_Angeles")) as _)]);
        let batch = batch.unwrap();
        let layout = Layout::of(batch.schema_ref(), Some("ts"));
        let folders = layout.split(&batch).unwrap().into_iter().filter_map(|(day, _)| layout.folder(day).unwrap());
        assert!(folders.eq(["day=__HIVE_DEFAULT_PARTITION__", "day=2026-03-07", "day=2026-03-08"]));
    }
}
