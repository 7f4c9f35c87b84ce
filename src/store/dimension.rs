//! A dimension's rows, as layers of Parquet: each has the rows that changed and the keys that went since those below.

mod indexed;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::compute::concat_batches;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub use indexed::Indexed;

use super::{Files, ParquetFile, StoredFile, batch_bytes, write_parquet};
use crate::Result;

pub(super) const FOLDER: &str = "dimensions";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StoredDimension {
    pub state: DimensionState,
    /// Oldest first. Each has more than twice the rows of the next.
    pub layers: Vec<Arc<Layer>>,
}

/// Times are in microseconds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DimensionState {
    pub key: Vec<String>,
    pub columns: BTreeMap<String, StoredColumn>,
    pub rows: u64,
    /// In which its rows last changed.
    pub changed_epoch: u64,
    pub refreshed: Option<i64>,
    /// Since when its refreshes have failed, and why.
    pub failure: Option<(i64, String)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredColumn {
    pub kind: String,
    /// It is null in the layers of earlier epochs, whatever they hold under its name.
    pub since: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Layer {
    pub epoch: u64,
    pub rows: usize,
    /// About how much memory it takes.
    pub bytes: usize,
    pub file: Arc<StoredFile>,
    #[serde(skip)]
    loaded: Mutex<Option<Arc<Indexed>>>,
}

impl Layer {
    /// Its `epoch` is for the commit to fill in.
    pub fn write(files: &Files, dimension: &str, rows: Arc<Indexed>) -> Result<Self> {
        let batch = rows.batch();
        let bytes = write_parquet(batch.schema_ref(), std::slice::from_ref(batch))?;
        let file = files.write(&format!("{FOLDER}/{dimension}"), "parquet", bytes)?;
        let bytes = batch_bytes(batch) + rows.index_bytes();
        Ok(Self { epoch: 0, rows: batch.num_rows(), bytes, file, loaded: Some(rows).into() })
    }

    /// Its rows, which are read when they are first asked for.
    pub fn load(&self, files: &Arc<Files>, key: &[String]) -> Result<Arc<Indexed>> {
        let mut loaded = self.loaded.lock();
        if let Some(rows) = &*loaded {
            return Ok(Arc::clone(rows));
        }
        let file = ParquetFile::open(files, &self.file, None)?;
        let schema = Arc::clone(file.schema());
        let batches = file.read(&Vec::from_iter(0..schema.fields().len()), None)?.collect::<Result<Vec<_>>>()?;
        let rows = Indexed::new(concat_batches(&schema, &batches)?, key)?;
        Ok(Arc::clone(loaded.insert(Arc::new(rows))))
    }
}
