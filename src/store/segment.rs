//! Rows of one table and day, stored once, in the order of their ids.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, BooleanBufferBuilder, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};

use super::{Files, Ids, ParquetFile, StoredFile};
use crate::{Result, codec};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Segment {
    #[serde(with = "super::ids")]
    pub ids: Ids,
    /// The wrapping sum of its rows' checksums.
    pub checksum: u64,
    /// About how much memory its rows take.
    pub bytes: usize,
    pub body: Body,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Body {
    File(Arc<StoredFile>),
    /// Rows that ride inside their commit record, and stay in memory until the next checkpoint.
    Tail(#[serde(skip)] Vec<RecordBatch>),
}

/// Some rows with their ids.
#[derive(Clone)]
pub struct Rows {
    pub ids: Vec<u64>,
    pub batch: RecordBatch,
}

/// The bytes that a batch's rows take, whatever buffers they share with others.
pub fn batch_bytes(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|column| column.to_data().get_slice_memory_size().unwrap_or(0)).sum()
}

/// Shows each row of a batch to `visit` as bytes that depend on its values alone.
pub fn fingerprints(batch: &RecordBatch, mut visit: impl FnMut(&[u8])) -> Result<()> {
    const AT_ONCE: usize = 512;
    let mut rows = codec::Rows::default();
    for start in (0..batch.num_rows()).step_by(AT_ONCE) {
        let slice = batch.slice(start, AT_ONCE.min(batch.num_rows() - start));
        rows.encode(None, &slice.columns().iter().collect::<Vec<_>>(), slice.num_rows())?;
        rows.iter().for_each(&mut visit);
    }
    Ok(())
}

/// An inclusive range of a column; each end is an array of one value.
pub type Bound = (usize, Option<ArrayRef>, Option<ArrayRef>);

impl Segment {
    pub fn file(&self) -> Option<&Arc<StoredFile>> {
        match &self.body {
            Body::File(file) => Some(file),
            Body::Tail(_) => None,
        }
    }

    /// Which of its rows are among `wanted`, a part of its ids.
    fn positions(&self, wanted: &Ids) -> BooleanBuffer {
        let (rows, first) = (self.ids.len() as usize, self.ids.min().unwrap_or(0));
        let mostly = 2 * wanted.len() > self.ids.len();
        let others;
        let exceptions = if mostly {
            others = &self.ids - wanted;
            &others
        } else {
            wanted
        };
        let mut keep = BooleanBufferBuilder::new(rows);
        keep.append_n(rows, mostly);
        if self.ids.max() == Some(first + rows as u64 - 1) {
            exceptions.iter().for_each(|id| keep.set_bit((id - first) as usize, !mostly));
        } else {
            let mut all = self.ids.iter().enumerate();
            let positions = exceptions.iter().filter_map(|id| all.find(|&(_, other)| other == id));
            positions.for_each(|(position, _)| keep.set_bit(position, !mostly));
        }
        keep.finish()
    }

    /// These columns, ascending, of its rows that are among `wanted`. Rows outside `bounds` may be left out.
    pub fn read(
        &self,
        files: &Arc<Files>,
        schema: &SchemaRef,
        columns: &[usize],
        wanted: &Ids,
        bounds: &[Bound],
    ) -> Result<Box<dyn Iterator<Item = Result<Rows>> + Send>> {
        let wanted = &self.ids & wanted;
        if wanted.is_empty() {
            return Ok(Box::new(std::iter::empty()));
        }
        let mut keep = (wanted.len() < self.ids.len()).then(|| self.positions(&wanted));
        let mut ids: Box<dyn Iterator<Item = u64> + Send> = Box::new(wanted.into_iter());
        let batches: Box<dyn Iterator<Item = Result<RecordBatch>> + Send> = match &self.body {
            Body::File(file) => {
                let file = ParquetFile::open(files, file, Some(schema))?;
                let pages = bounds
                    .iter()
                    .filter_map(|(column, low, high)| file.rows_within(*column, low.as_ref(), high.as_ref()));
                if let Some(pages) = pages.reduce(|a, b| &a & &b).filter(|pages| pages.count_set_bits() < pages.len()) {
                    let both = keep.map_or(pages.clone(), |keep| &keep & &pages);
                    let kept: Vec<u64> =
                        self.ids.iter().zip(&both).filter_map(|(id, kept)| kept.then_some(id)).collect();
                    (ids, keep) = (Box::new(kept.into_iter()), Some(both));
                }
                Box::new(file.read(columns, keep.as_ref())?)
            }
            Body::Tail(batches) => {
                let (columns, mut start) = (columns.to_vec(), 0);
                Box::new(batches.clone().into_iter().map(move |batch| {
                    let (batch, rows) = (batch.project(&columns)?, batch.num_rows());
                    start += rows;
                    let keep = keep.as_ref().map(|keep| BooleanArray::new(keep.slice(start - rows, rows), None));
                    Ok(keep.map_or(Ok(batch.clone()), |keep| filter_record_batch(&batch, &keep))?)
                }))
            }
        };
        let mut with_ids = move |batch: RecordBatch| {
            let mut taken = Vec::with_capacity(batch.num_rows());
            taken.extend(ids.by_ref().take(batch.num_rows()));
            Rows { ids: taken, batch }
        };
        Ok(Box::new(batches.map(move |batch| batch.map(&mut with_ids))))
    }
}
