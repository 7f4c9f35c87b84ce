//! Proof of what has been written, so that writing it again adds nothing.

use std::ops::Range;

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use super::Keys;

/// What became of a write's rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub accepted: u64,
    pub rejected: u64,
    pub shadowed: u64,
    pub filtered: u64,
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.accepted += other.accepted;
        self.rejected += other.rejected;
        self.shadowed += other.shadowed;
        self.filtered += other.filtered;
    }
}

/// A prefix of an input that has been written: its length and hash.
pub type Prefix = (u64, u128);

/// Rows of one table and day that came of a file's last line, which had no line break.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unended {
    /// The file's head; or, if the line is its first, a hash of its stream and its name.
    pub file: u128,
    /// It ends with that line.
    pub prefix: Prefix,
    pub table: String,
    pub day: i32,
    pub ids: Range<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Receipt {
    /// Prefixes of a file, under a hash of its stream and its first record.
    File {
        head: u128,
        prefixes: Vec<Prefix>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        unended: Vec<Unended>,
    },
    /// A request, under a hash of its stream and idempotency key. `time` is by [`Keys::now`].
    Key { key: u128, body: u128, time: i64, counts: Counts },
    /// A place in a file that its sender no longer lists, as JSON, under a hash of its stream and its first line.
    Place { opening: u128, text: String },
}

#[derive(Default)]
pub struct Receipts {
    files: HashMap<u128, Vec<Prefix>>,
    unended: HashMap<u128, Vec<Unended>>,
    places: HashMap<u128, Vec<String>>,
    pub keys: Keys,
}

impl Receipts {
    pub fn new(keys: Keys) -> Self {
        Self { keys, ..Self::default() }
    }

    pub fn insert(&mut self, receipt: &Receipt) {
        match *receipt {
            Receipt::File { head, ref prefixes, ref unended } => {
                if !prefixes.is_empty() {
                    self.files.entry(head).or_default().extend(prefixes);
                }
                for rows in unended {
                    // A receipt may be read twice, and its rows must be taken back once.
                    let known = self.unended.entry(rows.file).or_default();
                    if known.iter().all(|other| other.ids != rows.ids) {
                        known.push(rows.clone());
                    }
                }
            }
            Receipt::Key { key, body, time, counts } => self.keys.insert(key, body as u64, time, counts),
            Receipt::Place { opening, ref text } => self.places.entry(opening).or_default().push(text.clone()),
        }
    }

    /// What has been written of the files with this head or this name.
    pub fn of_file(&self, head: u128, name: u128) -> (Vec<Prefix>, Vec<Unended>) {
        let unended = Vec::from_iter([head, name].iter().filter_map(|file| self.unended.get(file)).flatten().cloned());
        let prefixes = self.files.get(&head).into_iter().flatten().copied();
        (prefixes.chain(unended.iter().map(|rows| rows.prefix)).collect(), unended)
    }

    pub fn places(&self, opening: u128) -> &[String] {
        self.places.get(&opening).map_or(&[], Vec::as_slice)
    }

    /// All but the keys.
    pub fn all_files(&self) -> Vec<Receipt> {
        let file = |head, prefixes, unended| Receipt::File { head, prefixes, unended };
        let files = self.files.iter().map(|(&head, prefixes)| file(head, prefixes.clone(), Vec::new()));
        let unended = self.unended.iter().map(|(&head, rows)| file(head, Vec::new(), rows.clone()));
        let places = self
            .places
            .iter()
            .flat_map(|(&opening, texts)| texts.iter().map(move |text| Receipt::Place { opening, text: text.clone() }));
        files.chain(unended).chain(places).collect()
    }
}
