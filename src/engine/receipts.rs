//! Moves receipts from the log to a checkpoint's files.

use std::sync::Arc;

use super::core::Core;
use crate::Result;
use crate::store::{KeyFile, Receipt, StoredFile};

const FOLDER: &str = "receipts";
/// Those of files are written a checkpoint's worth at a time, and all together when they are in this many files.
const MOST_FILES: usize = 64;
/// A file with fewer keys is written again with the next. One with more stays until they are all forgotten.
const KEYS_IN_A_FILE: usize = 16_384;

impl Core {
    pub fn write_file_receipts(&self, earlier: &[Arc<StoredFile>], recent: &[Receipt]) -> Result<Vec<Arc<StoredFile>>> {
        let recent: Vec<_> = recent.iter().filter(|receipt| !matches!(receipt, Receipt::Key { .. })).collect();
        if recent.is_empty() {
            return Ok(earlier.to_vec());
        }
        if earlier.len() < MOST_FILES {
            return Ok([earlier, &[self.files.write_json(FOLDER, &recent)?]].concat());
        }
        // These may include receipts from after the cut, which are durable, and harmless to meet twice.
        let all = self.ledger.receipts.lock().all_files();
        Ok(vec![self.files.write_json(FOLDER, &all)?])
    }

    pub fn write_keys(&self, earlier: &[KeyFile], recent: &[Receipt]) -> Result<Vec<KeyFile>> {
        let time_of = |receipt: &Receipt| if let Receipt::Key { time, .. } = receipt { Some(*time) } else { None };
        let oldest = self.ledger.receipts.lock().keys.oldest();
        let mut files: Vec<_> = earlier.iter().filter(|keys| Some(keys.time) >= oldest).cloned().collect();
        let Some(time) = recent.iter().filter_map(time_of).max() else { return Ok(files) };
        let last = files.pop_if(|last| last.count < KEYS_IN_A_FILE);
        let mut keys: Vec<Receipt> = last.as_ref().map_or(Ok(Vec::new()), |last| self.files.read_json(&last.file))?;
        keys.extend(recent.iter().filter(|receipt| time_of(receipt).is_some()).cloned());
        let time = last.map_or(time, |last| last.time.max(time));
        files.push(KeyFile { file: self.files.write_json(FOLDER, &keys)?, count: keys.len(), time });
        Ok(files)
    }
}
