//! A source of a few rows in memory, which notes what it is asked for.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array, RecordBatch, RecordBatchOptions, StringArray, UInt64Array};
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::scalar::ScalarValue;
use parking_lot::Mutex;

use crate::error::Error;
use crate::pipeline::{Input, Lane, Pipeline};
use crate::query::{Part, ScanColumn, Source, StreamScan};

const REQUESTS: usize = 1;

/// For each stream of `SHOP`, its rows. The last two cells are the root's row and `nth`.
const ROWS: [&[&str]; 3] = [
    &[
        "2026-11-01T01:30:00-08:00,a,5,30,0,3",
        "2026-11-01T01:30:00-07:00,a,,10,0,2",
        "2026-11-01T01:30:00-07:00,a,9,20,0,1",
        "2026-11-01T23:30:00-08:00,b,2,9223372036854775807,1,1",
        "2026-11-02T00:00:00-08:00,x,3,9223372036854775807,,",
    ],
    &[
        "7,2026-10-31T23:59:59.000001-07:00,a,1,0.1,,",
        "8,2026-11-01T20:00:00-08:00,b,2,1e300,,",
        "9007199254740993,2026-11-02T09:00:00-08:00,c,,,,",
    ],
    &["2026-11-03T10:00:00-08:00,a,19.99,1,0,1", "2026-11-03T11:00:00-08:00,a,-0.05,,0,2"],
];

pub struct Memory {
    pub pipeline: Arc<Pipeline>,
    pub scans: Mutex<Vec<StreamScan>>,
    pub lookups: Mutex<Vec<Option<Vec<ScalarValue>>>>,
}

fn cells(stream: usize, column: usize, data_type: &DataType) -> ArrayRef {
    let texts = ROWS[stream].iter().map(|row| row.split(',').nth(column).filter(|cell| !cell.is_empty()));
    cast(&texts.collect::<StringArray>(), data_type).unwrap()
}

fn part(batch: RecordBatch) -> Part {
    Arc::new(move || Ok(Box::new([Ok(batch.clone())].into_iter())))
}

impl Memory {
    fn input(&self, stream: usize, input: Input) -> ArrayRef {
        let schema = &self.pipeline.streams[stream].schema;
        match input {
            Input::Own(column) => cells(stream, column, schema.field(column).data_type()),
            Input::Root(column) => take(&self.input(REQUESTS, Input::Own(column)), &self.roots(stream), None).unwrap(),
            Input::Nth => cells(stream, schema.fields().len() + 1, &DataType::Int64),
        }
    }

    fn roots(&self, stream: usize) -> ArrayRef {
        cells(stream, self.pipeline.streams[stream].columns.len(), &DataType::UInt64)
    }

    /// The lanes of each group, added up one event at a time.
    fn groups(&self, rollup: usize) -> HashMap<Vec<ScalarValue>, Vec<i128>> {
        let rollup = &self.pipeline.rollups[rollup];
        let mut groups = HashMap::new();
        if rollup.key_types.is_empty() {
            groups.insert(Vec::new(), vec![0; rollup.lanes]);
        }
        for feed in &rollup.feeds {
            let inputs: Vec<_> = feed.inputs.iter().map(|&input| self.input(feed.stream, input)).collect();
            let events = ROWS[feed.stream].len();
            let added = feed.evaluate(&inputs, events);
            assert_eq!(added.failures, []);
            assert!(added.keys.iter().map(|key| key.data_type()).eq(&rollup.key_types));
            for event in (0..events).filter(|&event| added.keep.as_ref().is_none_or(|keep| keep.value(event))) {
                let key = added.keys.iter().map(|key| ScalarValue::try_from_array(key, event).unwrap()).collect();
                let sums = groups.entry(key).or_insert_with(|| vec![0; rollup.lanes]);
                for (number, lane) in &added.lanes {
                    sums[*number] += match lane {
                        Lane::One => 1,
                        Lane::Flag(flags) => flags.value(event).into(),
                        Lane::Int(values) if values.is_valid(event) => values.value(event).into(),
                        Lane::Wide(values) if values.is_valid(event) => values.value(event),
                        _ => 0,
                    };
                }
            }
        }
        groups
    }
}

impl Source for Memory {
    fn epoch(&self) -> u64 {
        42
    }

    /// One part for each row.
    fn stream(&self, scan: StreamScan) -> Vec<Part> {
        let rows = ROWS[scan.stream].len();
        let columns = scan.columns.iter().map(|column| match *column {
            ScanColumn::Own(column) => self.input(scan.stream, Input::Own(column)),
            ScanColumn::Root(column) => self.input(scan.stream, Input::Root(column)),
            ScanColumn::Nth => self.input(scan.stream, Input::Nth),
            ScanColumn::OwnId => Arc::new(UInt64Array::from_iter_values(0..rows as u64)),
            ScanColumn::RootId => self.roots(scan.stream),
        });
        let columns: Vec<ArrayRef> = columns.collect();
        let fields: Vec<_> = columns.iter().map(|column| Field::new("", column.data_type().clone(), true)).collect();
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options).unwrap();
        self.scans.lock().push(scan);
        (0..rows).map(|row| part(batch.slice(row, 1))).collect()
    }

    fn stream_rows(&self, stream: usize) -> u64 {
        ROWS[stream].len() as u64
    }

    fn days(&self, _: usize, _: std::ops::RangeInclusive<i32>) -> Vec<(i32, bool)> {
        Vec::new()
    }

    /// One part for each group.
    fn rollup(&self, rollup: usize, columns: &[usize], first: Option<&[ScalarValue]>) -> Vec<Part> {
        self.lookups.lock().push(first.map(<[_]>::to_vec));
        let finisher = self.pipeline.rollups[rollup].finisher(columns);
        let finish = |(key, sums): (Vec<ScalarValue>, Vec<i128>)| {
            let keys = finisher.keys.iter().map(|&index| key[index].to_array().unwrap()).collect();
            part(finisher.finish(keys, finisher.lanes.iter().map(|&lane| vec![sums[lane]]).collect(), 1).unwrap())
        };
        self.groups(rollup).into_iter().map(finish).collect()
    }

    fn dimension(&self, _: usize, _: &[usize], _: Option<(usize, &[ScalarValue])>) -> Vec<Part> {
        Vec::new()
    }

    fn dimension_rows(&self, _: usize) -> u64 {
        0
    }

    /// The first column is the key as text, and any other the key itself.
    fn attributes(&self, _: usize) -> Result<crate::query::Attributes, Error> {
        Ok(Arc::new(|keys, column| Ok(if column == 0 { cast(&keys[0], &DataType::Utf8)? } else { keys[0].clone() })))
    }

    fn system_tables(&self) -> Vec<(&'static str, SchemaRef)> {
        let schema = Arc::new(Schema::new(vec![Field::new("n", DataType::Int64, true)]));
        vec![("damaged", schema.clone()), ("endless", schema)]
    }

    fn system(&self, name: &str, _: &[usize]) -> Vec<Part> {
        if name == "damaged" {
            return vec![Arc::new(|| Err(Error::Damaged("a file is missing".to_owned())))];
        }
        // The part holds the pipeline, so that a test can tell when it has been dropped.
        let pipeline = self.pipeline.clone();
        vec![Arc::new(move || {
            let _held = &pipeline;
            let batch =
                RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from_iter_values(0..1000)) as ArrayRef)])?;
            Ok(Box::new(std::iter::repeat(Ok(batch))))
        })]
    }
}
