//! Gives rejected rows another reading. Those that pass leave `system.rejected` in the commit that admits them.

use arrow::array::AsArray;
use arrow::compute::concat_batches;
use serde::{Deserialize, Serialize};

use super::Engine;
use super::pieces::{Group, Shelf, rejected_schema};
use super::write::{Writer, Written};
use crate::Result;
use crate::decode::Decoded;
use crate::store::{Action, Ids, Rows};

/// What became of a stream's rejected rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Readmitted {
    pub stream: String,
    /// Rows that left `system.rejected`.
    pub admitted: u64,
    pub remaining: u64,
    /// `reasons` says why the first few remain.
    #[serde(flatten)]
    pub written: Written,
}

impl Engine {
    /// `read` is given a row's origin and bytes.
    pub(crate) fn readmit(
        &self,
        stream: usize,
        mut read: impl FnMut(&str, &[u8]) -> Result<Vec<Decoded>>,
    ) -> Result<Readmitted> {
        let core = &self.core();
        let (table, schema) = (Shelf::Rejected.table(core.stream_name(stream)), rejected_schema(&core.pipeline));
        let _turn = self.claim_note(&table);
        let (snapshot, mut writer) = (core.applier.snapshot(), Writer::new(core, stream, None));
        let (columns, mut admitted, mut remaining) = ([schema.index_of("origin")?, schema.index_of("bytes")?], 0, 0);
        for (number, day) in snapshot.catalog.tables.get(&table).into_iter().flat_map(|table| table.shown()) {
            for segment in day.segments() {
                for rows in segment.read(&core.files, &schema, &columns, &(&segment.ids - &day.removed), &[])? {
                    let (Rows { ids, batch }, mut passed, mut group) = (rows?, Ids::new(), Group::default());
                    let (origins, records) = (batch.column(0).as_string::<i32>(), batch.column(1).as_binary::<i32>());
                    for (row, id) in ids.into_iter().enumerate() {
                        let origin = origins.value(row);
                        let one = core.group_all(stream, origin, read(origin, records.value(row))?)?;
                        if one.counts.accepted + one.counts.filtered > 0 {
                            passed.insert(id);
                            remaining += one.counts.rejected;
                            group.absorb(one);
                        } else {
                            remaining += 1;
                            group.absorb(Group { reasons: one.reasons, ..Group::default() });
                        }
                    }
                    for (&(shelf, _), heap) in &mut group.heaps {
                        heap.batches = vec![concat_batches(&core.shelf_schema(stream, shelf), &heap.batches)?];
                    }
                    admitted += passed.len();
                    if !passed.is_empty() {
                        writer.reserve();
                    }
                    let leave = (!passed.is_empty()).then(|| Action::Remove {
                        table: table.clone(),
                        day: number,
                        ids: passed,
                        checksum: 0,
                    });
                    writer.gather(group, leave.into_iter().collect())?;
                }
            }
        }
        Ok(Readmitted {
            stream: core.stream_name(stream).to_owned(),
            admitted,
            remaining,
            written: writer.finish(None)?,
        })
    }
}
