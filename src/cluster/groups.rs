//! A rollup's groups between their encoded form and Arrow.
//!
//! A *member* of a group's set is a record of its own: the group, the set's number and the value, counted in lane 0.
//! It has the group's key, so a group is followed by each of its sets in ascending order.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use trueup_dataflows::{keys, lanes};

use crate::{Result, codec};

/// The first bytes of a group that stands for a row on which an expression failed. No value begins so.
pub const FAILED: &[u8] = &[0xfe];

/// The group for a failed row. Being a sum like any other, it goes when the row does.
pub fn failed(row: u64, cause: &str) -> Vec<u8> {
    [FAILED, &row.to_be_bytes(), cause.as_bytes()].concat()
}

/// The row and the cause, if the group stands for a failure.
pub fn as_failed(group: &[u8]) -> Option<(u64, String)> {
    let rest = group.strip_prefix(FAILED)?;
    Some((keys::word(rest), String::from_utf8_lossy(rest.get(8..)?).into_owned()))
}

/// Replaces `record` by the one for a member.
#[inline]
pub fn write_member(group: &[u8], set: usize, value: &[u8], record: &mut Vec<u8>) {
    record.clear();
    record.extend_from_slice(group);
    record.push(set as u8);
    record.extend_from_slice(value);
}

/// A record's group, and what [`as_member`] reads.
pub fn split<'a>(kinds: &[DataType], record: &'a [u8]) -> (&'a [u8], &'a [u8]) {
    record.split_at(record.len() - from_key(kinds, kinds.len(), record).len())
}

/// The set and the value in what follows a record's group; `None` for the group itself.
#[inline]
pub fn as_member(rest: &[u8]) -> Option<(usize, &[u8])> {
    rest.split_first().map(|(&set, value)| (set.into(), value))
}

/// The bytes of a group's first grouping column.
pub fn first<'a>(kinds: &[DataType], group: &'a [u8]) -> &'a [u8] {
    match kinds.first() {
        _ if group.starts_with(FAILED) => FAILED,
        Some(kind) => &group[..codec::value_length(kind, group)],
        None => &[],
    }
}

/// The groups from the grouping column `key` on.
pub fn from_key<'a>(kinds: &[DataType], key: usize, group: &'a [u8]) -> &'a [u8] {
    kinds[..key].iter().fold(group, |rest, kind| &rest[codec::value_length(kind, rest)..])
}

/// Whether a group lies before the retention line: `line` is an encoded value of the grouping column `key`.
pub fn is_expired(kinds: &[DataType], (key, line): &(usize, Vec<u8>), group: &[u8]) -> bool {
    !group.starts_with(FAILED) && from_key(kinds, *key, group) < &line[..]
}

/// Collects groups, and some of their lanes, by column.
pub struct Groups<'a> {
    pub groups: Vec<&'a [u8]>,
    pub lanes: Vec<Vec<i128>>,
    wanted: &'a [usize],
}

impl<'a> Groups<'a> {
    /// `wanted` lanes ascend.
    pub fn new(wanted: &'a [usize], capacity: usize) -> Self {
        let lanes = wanted.iter().map(|_| Vec::with_capacity(capacity)).collect();
        Self { groups: Vec::with_capacity(capacity), lanes, wanted }
    }

    #[inline]
    pub fn push(&mut self, group: &'a [u8], difference: &[u8]) {
        self.groups.push(group);
        let (mut values, mut next) = (lanes::decode(difference), 0);
        for (&lane, column) in self.wanted.iter().zip(&mut self.lanes) {
            column.push(values.nth(lane - next).unwrap_or(0));
            next = lane + 1;
        }
    }

    /// These grouping columns, ascending. It uses the groups up.
    pub fn keys(&mut self, kinds: &[DataType], wanted: &[usize]) -> Result<Vec<ArrayRef>> {
        codec::read_columns(codec::up_to_last(kinds, wanted), &mut self.groups)
    }
}
