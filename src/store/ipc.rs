//! Batches as an Arrow IPC stream. No batches are no bytes.

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;

use crate::Result;

pub fn write(out: &mut Vec<u8>, batches: &[RecordBatch]) -> Result<()> {
    let Some(first) = batches.first() else { return Ok(()) };
    let mut writer = StreamWriter::try_new(out, first.schema_ref())?;
    batches.iter().try_for_each(|batch| writer.write(batch))?;
    Ok(writer.finish()?)
}

/// Unlike Arrow's other readers, this one sets no memory aside for a length that the bytes only claim.
pub fn read(bytes: &[u8]) -> Result<Vec<RecordBatch>, ArrowError> {
    let read = || {
        let (mut rest, mut decoder, mut batches) = (Buffer::from(bytes), StreamDecoder::new(), Vec::new());
        while !rest.is_empty() {
            batches.extend(decoder.decode(&mut rest)?);
        }
        decoder.finish().map(|()| batches)
    };
    // Arrow panics on some offsets that lead outside a message.
    std::panic::catch_unwind(read).unwrap_or_else(|_| Err(ArrowError::IpcError("its parts do not agree".into())))
}
