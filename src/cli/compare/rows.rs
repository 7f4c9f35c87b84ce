//! An answer of any system, as text with the kind of each column.

use reqwest::Response;

use super::super::client::cut_off;
use crate::{Error, Result};

/// Both answers are held in memory, at several times their size.
const MOST_BYTES: usize = 256 << 20;
const MOST_VALUES: usize = 20_000_000;

#[derive(Clone, PartialEq)]
pub enum Kind {
    /// Integers and decimals.
    Exact,
    Float,
    /// A float of 32 bits.
    Single,
    Bool,
    Date,
    /// With the zone of values that have no offset, if the system names one.
    Time(Option<String>),
    Text,
}

pub type Row = Vec<Option<String>>;

#[derive(Default)]
pub struct Rows {
    pub names: Vec<String>,
    pub kinds: Vec<Kind>,
    pub values: Vec<Row>,
    bytes: usize,
}

impl Rows {
    pub fn new(columns: impl IntoIterator<Item = (String, Kind)>) -> Self {
        let (names, kinds) = columns.into_iter().unzip();
        Self { names, kinds, ..Self::default() }
    }

    pub fn push(&mut self, row: Row) -> Result<()> {
        if row.len() != self.kinds.len() {
            return Err(Error::Input(format!("a row has {} values for {} columns", row.len(), self.kinds.len())));
        }
        self.bytes += row.iter().flatten().map(String::len).sum::<usize>();
        self.values.push(row);
        if self.bytes > MOST_BYTES || self.values.len() * self.kinds.len().max(1) > MOST_VALUES {
            Err(too_large())
        } else {
            Ok(())
        }
    }
}

pub async fn body(mut response: Response) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    while let Some(piece) = response.chunk().await.map_err(cut_off)? {
        body.extend_from_slice(&piece);
        if body.len() > MOST_BYTES {
            return Err(too_large());
        }
    }
    Ok(body)
}

fn too_large() -> Error {
    let limit = format!("{} MiB or {MOST_VALUES} values", MOST_BYTES >> 20);
    Error::TooLarge(format!("the answer has more than {limit}; compare it a day at a time, or compare its sums"))
}
