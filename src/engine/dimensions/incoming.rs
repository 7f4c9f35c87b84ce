//! The rows that are to change a dimension. They count all together or not at all.

use std::io::Read;

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;
use arrow::compute::concat_batches;
use arrow::util::display::array_value_to_string;

use super::Edit;
use crate::decode::{Decoded, Fields, Origin, Reader};
use crate::engine::core::Core;
use crate::store::{Indexed, batch_bytes};
use crate::{Error, Result};

pub struct IncomingRows<'a> {
    core: &'a Core,
    dimension: usize,
    edit: Edit,
    batches: Vec<RecordBatch>,
    bytes: usize,
}

impl<'a> IncomingRows<'a> {
    pub(super) fn new(core: &'a Core, dimension: usize, edit: Edit) -> Self {
        Self { core, dimension, edit, batches: Vec::new(), bytes: 0 }
    }

    /// Adds the rows of one file.
    pub fn read(&mut self, origin: Origin, input: impl Read) -> Result<()> {
        let (core, mut fields, mut decoding) = (self.core, Fields::default(), self.core.ordered());
        let (name, number) = (origin.name.clone(), core.pipeline.streams.len() + self.dimension);
        let mut reader = Reader::open(&core.pipeline, number, origin, input, &core.scratch)?;
        while let Some(block) = reader.next_block()? {
            decoding.push(move || block.decode())?.map(|decoded| self.take(decoded, &mut fields)).transpose()?;
        }
        while let Some(decoded) = decoding.next()? {
            self.take(decoded, &mut fields)?;
        }
        // A field under a wrong name would wipe out an attribute.
        match fields.absent_columns(&core.pipeline.dimensions[self.dimension].rows).first() {
            Some(absent) if self.edit != Edit::Delete => Err(Error::Input(format!("in {name}, {absent}"))),
            _ => Ok(()),
        }
    }

    fn take(&mut self, decoded: Decoded, fields: &mut Fields) -> Result<()> {
        if let Some(row) = decoded.rejected.first() {
            return Err(Error::Input(format!("{}: {}", row.origin, row.reason)));
        }
        fields.absorb(Fields::of(&decoded));
        self.bytes += batch_bytes(&decoded.rows);
        self.batches.push(decoded.rows);
        self.core.check_dimension_bytes(self.bytes)
    }

    pub(super) fn finish(self) -> Result<Indexed> {
        let declared = &self.core.pipeline.dimensions[self.dimension];
        let rows = concat_batches(declared.schema(), &self.batches)?;
        drop(self.batches);
        if self.edit == Edit::Whole && rows.num_rows() == 0 {
            return Err(Error::Input("the table is empty; to take rows away, use `trueup load --delete`".to_owned()));
        }
        let (deleted, key) = (BooleanBuffer::new_unset(rows.num_rows()), declared.key_names());
        let rows = Indexed::of(declared.schema(), rows.columns().to_vec(), deleted, &key)?;
        let Some(row) = rows.first_repeat().filter(|_| self.edit != Edit::Delete) else { return Ok(rows) };
        let cell = |(name, &column): (&String, &usize)| {
            Ok(format!("{name} = {:.80}", array_value_to_string(rows.batch().column(column), row)?))
        };
        let cells = key.iter().zip(declared.key()).map(cell).collect::<Result<Vec<_>>>()?;
        Err(Error::Input(format!("the key {} comes twice; give each key one row", cells.join(", "))))
    }
}
