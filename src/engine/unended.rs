//! A file's last line without a line break may be whole or half written, and only the grown file can tell.
//!
//! So its rows count at once, their ids go into the file's receipt, and they are taken back if the line goes on.

use super::core::{Core, everywhere};
use super::ledger::Others;
use super::pieces::{Group, Piece, checksum};
use crate::Result;
use crate::cluster::Feed;
use crate::decode::Mark;
use crate::store::{Action, Ids, Receipt, Rows, Unended};

impl Core {
    /// The rows of `block`, which have no ids yet, by their places once it has been added to `group`.
    pub fn unended_rows(&self, stream: usize, file: u128, mark: Mark, block: &Group, group: &Group) -> Vec<Unended> {
        let rows = block.heaps.iter().map(|(&(shelf, day), heap)| {
            let first = group.heaps.get(&(shelf, day)).map_or(0, |before| before.rows());
            let (table, ids) = (shelf.table(self.stream_name(stream)), first..first + heap.rows());
            Unended { file, prefix: (mark.end, mark.hash), table, day, ids }
        });
        rows.collect()
    }

    /// What takes back those of these rows that still count. For a stream's own rows the caller must have the turn
    /// to stage, until that is committed.
    pub fn retraction(&self, stream: usize, torn: &[Unended]) -> Result<Others> {
        let (catalog, mut others) = (self.ledger.lock().catalog.clone(), Others::default());
        for Unended { table, day: number, ids, .. } in torn {
            let is_open = catalog.tables.get(table).is_some_and(|table| table.line <= Some(*number));
            let Some(day) = catalog.day(table, *number).filter(|_| is_open) else { continue };
            let (ids, mut sum) = (Ids::from_iter(ids.clone()) - &day.removed, 0_u64);
            if table == self.stream_name(stream) {
                // Shadowed rows and settled repeats are not in the dataflow.
                let flowing = if day.copy().is_none() { &ids - &day.settled } else { Ids::new() };
                for (ids, is_flowing) in [(&ids - &flowing, false), (flowing, true)] {
                    self.read_day(stream, day, &ids, Ok, |rows: Rows| {
                        sum = sum.wrapping_add(checksum(&rows.batch)?);
                        others.feeds.extend(is_flowing.then(|| Feed { stream, weight: everywhere(-1), rows }));
                        Ok(())
                    })?;
                }
            }
            if !ids.is_empty() {
                others.actions.push(Action::Remove { table: table.clone(), day: *number, ids, checksum: sum });
            }
        }
        Ok(others)
    }
}

/// Turns the places of a receipt's unended rows into their ids.
pub fn with_ids(mut receipt: Receipt, pieces: &[Piece]) -> Receipt {
    if let Receipt::File { unended, .. } = &mut receipt {
        for Unended { table, day, ids, .. } in unended {
            let piece = pieces.iter().find(|piece| piece.table == *table && piece.day == *day);
            let first = piece.and_then(|piece| piece.segment.ids.min()).unwrap_or(0);
            *ids = first + ids.start..first + ids.end;
        }
    }
    receipt
}
