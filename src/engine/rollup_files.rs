//! The durable form of a rollup's runs: Parquet, sorted by the first grouping column.
//!
//! Each file holds one stretch of a run, so that a run can be rebuilt a file at a time. The columns are
//! `key_0…`, `lane_0…`, `value_0…` and `failure`. A value is set only for a member of that set, and `failure` only for
//! a row on which an expression failed.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, Decimal128Array, Int64Array, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Field, Schema, SchemaRef};
use trueup_dataflows::{Builder, Record, Slice, Sorter, keys, lanes};

use super::core::Core;
use crate::cluster::Cache;
use crate::cluster::groups::{self, Groups};
use crate::pipeline::Rollup;
use crate::store::{ParquetFile, StoredFile, write_parquet};
use crate::{Error, Result, codec, parallel};

const BATCH_GROUPS: usize = 8192;
const WIDE: DataType = DataType::Decimal128(38, 0);

/// Lanes are 64-bit integers in a file where all fit, and decimals otherwise.
fn schema(rollup: &Rollup, lane: &DataType) -> SchemaRef {
    let keys =
        rollup.stored_types.iter().enumerate().map(|(key, kind)| Field::new(format!("key_{key}"), kind.clone(), true));
    let lanes = (0..rollup.lanes).map(|number| Field::new(format!("lane_{number}"), lane.clone(), false));
    let values =
        rollup.sets.iter().enumerate().map(|(set, kind)| Field::new(format!("value_{set}"), kind.clone(), true));
    let failure = Field::new("failure", DataType::Binary, true);
    Arc::new(Schema::new(keys.chain(lanes).chain(values).chain([failure]).collect::<Vec<_>>()))
}

/// A stretch's groups by their first grouping column.
fn sorted<'a>(rollup: &Rollup, stretch: &'a Slice) -> Vec<Record<'a>> {
    let records: Vec<Record<'_>> = stretch.updates().map(|(_, record)| record).collect();
    let first = |record: &Record<'a>| groups::first(&rollup.stored_types, record.data);
    let mut alike: Vec<&[Record<'_>]> = records.chunk_by(|a, b| b.data.starts_with(first(a))).collect();
    alike.sort_by_key(|records| first(&records[0]));
    alike.concat()
}

/// `None` if a lane does not fit the schema's type.
fn to_batch(rollup: &Rollup, schema: &SchemaRef, records: &[Record<'_>]) -> Result<Option<RecordBatch>> {
    let (all_keys, all_lanes) = (Vec::from_iter(0..rollup.stored_types.len()), Vec::from_iter(0..rollup.lanes));
    let failure = |record: &Record<'_>| record.data.starts_with(groups::FAILED);
    let mut groups = Groups::new(&all_lanes, records.len());
    records.iter().for_each(|record| groups.push(if failure(record) { &[] } else { record.data }, record.difference));
    let mut columns = groups.keys(&rollup.stored_types, &all_keys)?;
    for lane in groups.lanes {
        if *schema.field(columns.len()).data_type() == WIDE {
            columns.push(Arc::new(Decimal128Array::from(lane).with_data_type(WIDE)));
        } else if lane.iter().all(|&value| i64::try_from(value).is_ok()) {
            columns.push(Arc::new(Int64Array::from_iter_values(lane.iter().map(|&value| value as i64))));
        } else {
            return Ok(None);
        }
    }
    for (set, kind) in rollup.sets.iter().enumerate() {
        // Reading the keys has left what follows them.
        let members = groups.groups.iter().map(|rest| groups::as_member(rest).filter(|member| member.0 == set));
        let mut values: Vec<&[u8]> = members.map(|member| member.map_or(&[][..], |(_, value)| value)).collect();
        columns.push(codec::read_column(kind, &mut values)?);
    }
    columns
        .push(Arc::new(records.iter().map(|record| failure(record).then_some(record.data)).collect::<BinaryArray>()));
    Ok(Some(RecordBatch::try_new(Arc::clone(schema), columns)?))
}

impl Core {
    /// Writes the files of each of these runs of rollups.
    pub fn write_rollup_files(&self, runs: &[(usize, String)]) -> Result<BTreeMap<String, Vec<Arc<StoredFile>>>> {
        let (mut tasks, mut files) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for (rollup, name) in runs {
            let run = self.cluster.fetch_run(name)?.ok_or_else(|| self.failure.raise(Cache::gone(name)))?;
            let group_bytes = 2 * run.size() / run.range.len().max(1) + 8 * self.pipeline.rollups[*rollup].lanes;
            let length = (self.budget.group_bytes / group_bytes).max(1);
            for start in run.range.clone().step_by(length) {
                let range = Range { start, end: run.range.end.min(start + length) };
                let stretch = Slice { range, ..run.clone() };
                tasks.push(move || Ok((name, self.write_stretch(*rollup, &stretch)?)));
            }
        }
        for (name, file) in parallel::housekeep(self.budget.threads, tasks)? {
            files.entry(name.clone()).or_default().push(file);
        }
        Ok(files)
    }

    fn write_stretch(&self, rollup: usize, stretch: &Slice) -> Result<Arc<StoredFile>> {
        let rollup = &self.pipeline.rollups[rollup];
        let records = sorted(rollup, stretch);
        self.cluster.cache().check([stretch])?;
        for lane in [DataType::Int64, WIDE] {
            let schema = schema(rollup, &lane);
            let batches = records.chunks(BATCH_GROUPS).map(|records| to_batch(rollup, &schema, records));
            if let Some(batches) = batches.collect::<Result<Option<Vec<_>>>>()? {
                return self.files.write(
                    &format!("rollups/{}", rollup.name),
                    "parquet",
                    write_parquet(&schema, &batches)?,
                );
            }
        }
        Err(Error::Internal("a lane is wider than 128 bits".to_owned()))
    }

    fn read_stretch(&self, rollup: &Rollup, file: &Arc<StoredFile>) -> Result<Option<Slice>> {
        let keys = rollup.stored_types.len();
        let lane = ParquetFile::open(&self.files, file, None)?
            .schema()
            .fields()
            .get(keys)
            .map(|lane| lane.data_type().clone());
        let schema = schema(rollup, &lane.unwrap_or(WIDE));
        let (mut sorter, mut rows, mut values, mut difference) =
            (Sorter::default(), codec::Rows::default(), Vec::new(), Vec::new());
        let (mut members, mut member) = (codec::Rows::default(), Vec::new());
        for batch in ParquetFile::open(&self.files, file, Some(&schema))?
            .read(&Vec::from_iter(0..schema.fields().len()), None)?
        {
            let batch = batch?;
            rows.encode(None, &batch.columns()[..keys].iter().collect::<Vec<_>>(), batch.num_rows())?;
            let columns = batch.columns()[keys..][..rollup.lanes].iter().map(|lane| cast(lane, &WIDE));
            let columns: Vec<ArrayRef> = columns.collect::<Result<_, _>>()?;
            let columns: Vec<_> = columns.iter().map(|lane| lane.as_primitive::<Decimal128Type>().values()).collect();
            let sets = &batch.columns()[keys + rollup.lanes..][..rollup.sets.len()];
            members.encode(None, &sets.iter().collect::<Vec<_>>(), batch.num_rows())?;
            let failures = batch.column(keys + rollup.lanes + sets.len()).as_binary::<i32>();
            for (row, (group, all_values)) in rows.iter().zip(members.iter()).enumerate() {
                let group = if failures.is_valid(row) { failures.value(row) } else { group };
                let mut data = group;
                if let Some(set) = sets.iter().position(|values| values.is_valid(row)) {
                    let value = groups::first(&rollup.sets[set..], groups::from_key(&rollup.sets, set, all_values));
                    groups::write_member(group, set, value, &mut member);
                    data = &member;
                }
                values.clear();
                values.extend(columns.iter().map(|lane| lane[row]));
                difference.clear();
                lanes::encode(&values, &mut difference);
                let key = keys::group(self.seed, group, groups::first(&rollup.stored_types, group).len());
                sorter.push(key, Record { data, difference: &difference });
            }
        }
        Ok(sorter.finish(false))
    }

    /// Makes a run of a rollup again from its files.
    pub fn rebuild_rollup_run(&self, rollup: usize, name: &str, files: &[Arc<StoredFile>]) -> Result<()> {
        let (cache, mut read) = (self.cluster.cache(), Ok(()));
        let written = cache.create(name, |sink| {
            let mut builder = Builder::for_run(sink, false);
            read = files.iter().try_for_each(|file| {
                let stretch = self.read_stretch(&self.pipeline.rollups[rollup], file)?;
                stretch.iter().flat_map(Slice::updates).for_each(|(key, record)| builder.push(key, record));
                Ok(())
            });
            // A run that lacks a file must not look whole.
            if read.is_ok() { builder.finish() } else { Err(std::io::ErrorKind::InvalidData.into()) }
        });
        read.and(written.map(drop).map_err(|error| cache.cannot_write(&error)))
    }
}
