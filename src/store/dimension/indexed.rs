//! Rows in memory, with an index on their key, and on any other column once that is asked for.

use std::hash::BuildHasher;
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Field, Schema};
use hashbrown::hash_table::Entry;
use hashbrown::{DefaultHashBuilder, HashTable};

use crate::store::fingerprints;
use crate::{Error, Result};

/// The last column, which is true in a row that takes its key away.
const DELETED: &str = "_trueup_deleted";
const NO_ROW: u32 = u32::MAX;

#[derive(Debug)]
pub struct Indexed {
    batch: RecordBatch,
    deleted: BooleanBuffer,
    keys: Index,
    /// By column.
    others: Vec<OnceLock<Result<Index>>>,
}

/// From encoded values to the rows that have them.
#[derive(Debug, Default)]
struct Index {
    bytes: Vec<u8>,
    /// Row *n*'s value lies between entries *n* and *n* + 1.
    bounds: Vec<usize>,
    /// The last row of each value, and for each row the one before it with the same.
    last: HashTable<u32>,
    earlier: Vec<u32>,
    hasher: DefaultHashBuilder,
}

impl Index {
    fn new(columns: &RecordBatch) -> Result<Self> {
        let mut index = Self { bounds: vec![0], ..Self::default() };
        let Self { bytes, bounds, last, earlier, hasher } = &mut index;
        fingerprints(columns, |value| {
            bytes.extend_from_slice(value);
            bounds.push(bytes.len());
        })?;
        let value = |&row: &u32| &bytes[bounds[row as usize]..bounds[row as usize + 1]];
        for row in 0..columns.num_rows() as u32 {
            let (own, hash) = (value(&row), |row: &u32| hasher.hash_one(value(row)));
            earlier.push(match last.entry(hash(&row), |other| value(other) == own, hash) {
                Entry::Occupied(mut entry) => std::mem::replace(entry.get_mut(), row),
                Entry::Vacant(entry) => {
                    entry.insert(row);
                    NO_ROW
                }
            });
        }
        Ok(index)
    }

    fn value(&self, row: usize) -> &[u8] {
        &self.bytes[self.bounds[row]..self.bounds[row + 1]]
    }

    fn last_row(&self, value: &[u8]) -> Option<u32> {
        self.last.find(self.hasher.hash_one(value), |&row| self.value(row as usize) == value).copied()
    }

    fn rows(&self, value: &[u8]) -> impl Iterator<Item = usize> + use<'_> {
        let earlier = |&row: &u32| Some(self.earlier[row as usize]).filter(|&row| row != NO_ROW);
        std::iter::successors(self.last_row(value), earlier).map(|row| row as usize)
    }
}

impl Indexed {
    pub fn of(schema: &Schema, mut columns: Vec<ArrayRef>, deleted: BooleanBuffer, key: &[String]) -> Result<Self> {
        let fields = schema.fields().iter().cloned().chain([Arc::new(Field::new(DELETED, DataType::Boolean, true))]);
        columns.push(Arc::new(BooleanArray::new(deleted, None)));
        Self::new(RecordBatch::try_new(Arc::new(Schema::new(Vec::from_iter(fields))), columns)?, key)
    }

    pub(super) fn new(batch: RecordBatch, key: &[String]) -> Result<Self> {
        let key = key.iter().map(|name| batch.schema_ref().index_of(name)).collect::<Result<Vec<_>, _>>()?;
        let deleted = batch.column_by_name(DELETED).and_then(|column| column.as_boolean_opt());
        Ok(Self {
            deleted: deleted.ok_or_else(|| Error::Internal(format!("a layer lacks {DELETED}")))?.values().clone(),
            keys: Index::new(&batch.project(&key)?)?,
            others: batch.columns().iter().map(|_| OnceLock::new()).collect(),
            batch,
        })
    }

    pub fn batch(&self) -> &RecordBatch {
        &self.batch
    }

    pub fn rows(&self) -> usize {
        self.batch.num_rows()
    }

    pub(super) fn index_bytes(&self) -> usize {
        self.keys.bytes.len() + 20 * self.rows()
    }

    pub fn is_deleted(&self, row: usize) -> bool {
        self.deleted.value(row)
    }

    /// Encoded.
    pub fn key(&self, row: usize) -> &[u8] {
        self.keys.value(row)
    }

    /// The last row with this key.
    pub fn find(&self, key: &[u8]) -> Option<usize> {
        self.keys.last_row(key).map(|row| row as usize)
    }

    /// The first row whose key an earlier one has.
    pub fn first_repeat(&self) -> Option<usize> {
        self.keys.earlier.iter().position(|&earlier| earlier != NO_ROW)
    }

    /// The rows that have an encoded value in a column.
    pub fn with_value(&self, column: &str, value: &[u8]) -> Result<impl Iterator<Item = usize> + use<'_>> {
        let at = self.batch.schema_ref().index_of(column)?;
        let index = self.others[at].get_or_init(|| Index::new(&self.batch.project(&[at])?));
        Ok(index.as_ref().map_err(Error::clone)?.rows(value))
    }
}
