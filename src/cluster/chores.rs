//! The dear part of a large scan, which the machines of a cluster take in turn: reading rows from Parquet. They cross
//! as Arrow IPC, which costs little more than a copy.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{ArrayRef, RecordBatch};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::member::Member;
use super::protocol::{Reply, Request};
use super::{Cluster, unexpected};
use crate::decode::stored_schema;
use crate::pipeline::Pipeline;
use crate::store::{Bound, Files, Ids, Rows, Segment, batch_bytes, ids, ipc};
use crate::{Error, Result};

/// Less than this is done sooner than it is sent.
const LEAST_BYTES: usize = 2 << 20;

/// The arguments of [`Segment::read`].
#[derive(Debug, Serialize, Deserialize)]
pub struct Chore {
    stream: usize,
    /// As JSON, its form in the catalog.
    segment: Vec<u8>,
    columns: Vec<usize>,
    #[serde(with = "ids")]
    wanted: Ids,
    bounds: Vec<(usize, Option<Bytes>, Option<Bytes>)>,
}

fn pack(batches: &[RecordBatch]) -> Result<Bytes> {
    let mut bytes = Vec::with_capacity(batches.iter().map(batch_bytes).sum::<usize>() * 17 / 16 + 4096);
    ipc::write(&mut bytes, batches).map(|()| bytes.into())
}

fn pack_end(end: &Option<ArrayRef>) -> Result<Option<Bytes>> {
    end.clone().map(|value| pack(&[RecordBatch::try_from_iter([("", value)])?])).transpose()
}

fn unpack_end(end: Option<Bytes>) -> Result<Option<ArrayRef>> {
    let batches = end.map(|bytes| ipc::read(&bytes)).transpose()?;
    Ok(batches.and_then(|batches| batches.first()?.columns().first().cloned()))
}

impl Chore {
    pub fn answer(self, pipeline: &Pipeline, files: Option<&Arc<Files>>) -> Result<Reply> {
        let Self { stream, segment, columns, wanted, bounds } = self;
        let segment: Segment = serde_json::from_slice(&segment).map_err(|error| Error::Internal(error.to_string()))?;
        let bounds = bounds.into_iter().map(|(column, low, high)| Ok((column, unpack_end(low)?, unpack_end(high)?)));
        let (bounds, schema) = (bounds.collect::<Result<Vec<_>>>()?, stored_schema(&pipeline.streams[stream]));
        let (mut ids, mut batches) = (Ids::new(), Vec::new());
        for rows in segment.read(files.ok_or_else(unexpected)?, &schema, &columns, &wanted, &bounds)? {
            let rows = rows?;
            ids.extend(rows.ids);
            batches.push(rows.batch);
        }
        Ok(Reply::Rows(ids, pack(&batches)?))
    }
}

impl Cluster {
    /// The machine whose turn it is to do a chore of this size, unless that is this one.
    fn next_helper(&self, bytes: usize) -> Option<&Member> {
        let turn = (bytes >= LEAST_BYTES).then(|| self.chores.fetch_add(1, Relaxed) % (self.remote().len() + 1));
        self.remote().get(turn?)
    }

    /// [`Segment::read`] of a stream's rows, if it is another machine's turn.
    pub fn read_elsewhere(
        &self,
        stream: usize,
        segment: &Segment,
        columns: &[usize],
        wanted: &Ids,
        bounds: &[Bound],
    ) -> Result<Option<Vec<Rows>>> {
        let bytes = segment.file().filter(|_| !columns.is_empty()).map_or(0, |_| segment.bytes);
        let Some(member) = self.next_helper(bytes) else { return Ok(None) };
        let bounds = bounds.iter().map(|(column, low, high)| Ok((*column, pack_end(low)?, pack_end(high)?)));
        let chore = Chore {
            stream,
            segment: serde_json::to_vec(segment).map_err(|error| Error::Internal(error.to_string()))?,
            columns: columns.to_vec(),
            wanted: wanted & &segment.ids,
            bounds: bounds.collect::<Result<_>>()?,
        };
        let Reply::Rows(ids, rows) = member.send(&Request::Chore(chore))?.reply()? else {
            return Err(unexpected());
        };
        let (mut ids, batches) = (ids.into_iter(), ipc::read(&rows)?);
        let with_ids = |batch: RecordBatch| Rows { ids: ids.by_ref().take(batch.num_rows()).collect(), batch };
        Ok(Some(batches.into_iter().map(with_ids).collect()))
    }
}
