//! What the blocks of one input share: the stream, and where each of its columns comes from.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::datatypes::SchemaRef;

use super::builder::Builder;
use super::convert::Value;
use super::time::TimeRule;
use super::{Origin, Rejected, stored_schema};
use crate::error::{Error, Result};
use crate::pipeline::{Column, Pipeline, Stream};

/// How Hive names the folder of nulls.
pub const NULL_FOLDER: &str = "__HIVE_DEFAULT_PARTITION__";

pub struct Layout {
    pub pipeline: Arc<Pipeline>,
    stream: usize,
    pub origin: Origin,
    pub schema: SchemaRef,
    /// The columns that are read rather than computed.
    pub inputs: Vec<usize>,
    /// Of the array to unnest, only the element at this position, from 1, gives a row.
    pub only_element: Option<usize>,
    /// For each column, its place in the origin's partition.
    folders: Vec<Option<usize>>,
    times: Vec<TimeRule>,
    /// For each column, the bytes of text in 1024 rows of an earlier block.
    text_rates: Vec<AtomicUsize>,
}

/// How the named fields of a table feed a stream.
pub struct Matched {
    /// For each column, its field.
    pub sources: Vec<Option<usize>>,
    /// The fields that are no column's.
    pub undeclared: Vec<usize>,
}

/// The field that a column reads.
pub fn path_of(column: &Column) -> &str {
    column.from.as_deref().unwrap_or(&column.name)
}

pub fn same_name(a: &str, b: &str) -> bool {
    a.trim().chars().flat_map(char::to_lowercase).eq(b.trim().chars().flat_map(char::to_lowercase))
}

impl Layout {
    pub fn new(pipeline: &Arc<Pipeline>, stream: usize, origin: Origin) -> Result<Self> {
        let declared = pipeline.input(stream).ok_or_else(|| Error::Internal(format!("no stream {stream}")))?;
        let columns = &declared.columns;
        let folder = |column: &Column| origin.partition.iter().position(|(name, _)| same_name(name, path_of(column)));
        Ok(Self {
            pipeline: Arc::clone(pipeline),
            stream,
            schema: stored_schema(declared),
            inputs: (0..columns.len()).filter(|column| columns[*column].computed.is_none()).collect(),
            folders: columns.iter().map(|column| folder(column).filter(|_| column.computed.is_none())).collect(),
            times: columns.iter().map(|column| TimeRule::new(pipeline.timezone, column.format.as_deref())).collect(),
            text_rates: columns.iter().map(|_| AtomicUsize::new(0)).collect(),
            only_element: None,
            origin,
        })
    }

    pub fn stream(&self) -> &Stream {
        match self.stream.checked_sub(self.pipeline.streams.len()) {
            None => &self.pipeline.streams[self.stream],
            Some(dimension) => &self.pipeline.dimensions[dimension].rows,
        }
    }

    /// The columns that no row may lack, each with its role.
    pub fn required(&self) -> impl Iterator<Item = (usize, &'static str)> {
        let (stream, is_stream) = (self.stream(), self.stream < self.pipeline.streams.len());
        let role = if is_stream { "part of the `id`" } else { "part of the `key`" };
        is_stream.then_some((stream.time, "the time")).into_iter().chain(stream.id.iter().map(move |&at| (at, role)))
    }

    /// A builder with room for `rows` like those of earlier blocks, within the `bytes` that they come from.
    pub fn builder(&self, column: usize, rows: usize, bytes: usize) -> Builder<'_> {
        let expected = (self.text_rates[column].load(Ordering::Relaxed).saturating_mul(rows) / 1024).min(bytes);
        Builder::new(self.stream().columns[column].kind, &self.times[column], rows, expected + expected / 32 + 64)
    }

    pub fn remember_size(&self, column: usize, builder: &Builder<'_>) {
        if let Some(rate) = (builder.text_bytes() * 1024).checked_div(builder.len()) {
            self.text_rates[column].store(rate, Ordering::Relaxed);
        }
    }

    pub fn has_folder(&self, column: usize) -> bool {
        self.folders[column].is_some()
    }

    /// The value of a column in a row that lacks its field.
    pub fn fallback(&self, column: usize) -> Value<'_> {
        Some(self.origin.partition[self.folders[column]?].1.as_str()).filter(|value| *value != NULL_FOLDER)
    }

    /// The `name=value` folders that are no column's.
    pub fn undeclared_folders(&self) -> impl Iterator<Item = &(String, String)> {
        let folders = self.origin.partition.iter().enumerate();
        folders.filter(|(at, (_, value))| !self.folders.contains(&Some(*at)) && value != NULL_FOLDER).map(|(_, f)| f)
    }

    /// `Decoded::present` before any field is seen.
    pub fn present_at_first(&self) -> Vec<bool> {
        let columns = self.stream().columns.iter().enumerate();
        columns.map(|(at, column)| column.computed.is_some() || self.has_folder(at)).collect()
    }

    /// Finds each column by its `from`, or else by its own name, as a table of the stream's rows would have it.
    pub fn match_names(&self, names: &[&str]) -> Result<Matched> {
        let columns = &self.stream().columns;
        let mut sources = vec![None; columns.len()];
        for &at in &self.inputs {
            let column = &columns[at];
            let is_anothers = |name: &str| columns.iter().any(|other| path_of(other) == name);
            sources[at] = self.find_name(names, path_of(column))?;
            if sources[at].is_none() && !is_anothers(&column.name) {
                sources[at] = self.find_name(names, &column.name)?;
            }
        }
        let is_computed = |name: &str| columns.iter().any(|column| column.computed.is_some() && column.name == name);
        let undeclared = (0..names.len()).filter(|at| !sources.contains(&Some(*at)) && !is_computed(names[*at]));
        Ok(Matched { undeclared: undeclared.collect(), sources })
    }

    /// The one field with this name; failing that, the one with it in another case.
    pub fn find_name(&self, names: &[&str], wanted: &str) -> Result<Option<usize>> {
        let exact = names.contains(&wanted);
        let mut found =
            (0..names.len()).filter(|at| if exact { names[*at] == wanted } else { same_name(names[*at], wanted) });
        match (found.next(), found.next()) {
            (first, None) => Ok(first),
            _ => Err(self.unreadable(format_args!("two columns are named `{wanted}`; rename one"))),
        }
    }

    pub fn rejected(&self, line: u64, reason: String, bytes: &[u8]) -> Rejected {
        Rejected { reason, origin: format!("{}:{line}", self.origin.name), bytes: bytes.to_vec() }
    }

    pub fn unreadable(&self, cause: impl std::fmt::Display) -> Error {
        Error::Input(format!("cannot read {}: {cause}", self.origin.name))
    }
}
