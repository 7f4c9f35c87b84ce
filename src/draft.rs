//! Drafts a pipeline file from samples of logs.
//!
//! A guess never costs a row silently: a type is one that every sampled value fits, an id drops only exact copies
//! from the sample, and a date that can be read in two ways is left for the user to decide.

mod keys;
mod kinds;
#[cfg(test)]
mod mutation;
mod names;
mod observed;
mod text;

use indexmap::IndexMap;

use crate::decode::{Found, Sample};
use crate::pipeline::{ColumnType, Pipeline};
use crate::{Error, Result};
pub use names::table_of_file;
use observed::{Field, Observed};

/// For each table.
const MOST_RECORDS: usize = 50_000;
const MOST_FILES: usize = 25;

pub struct Draft {
    /// A pipeline file that has been checked.
    pub text: String,
    /// What the user has to decide or should know.
    pub notes: Vec<String>,
}

/// A stream or, without a time, a dimension.
struct Table {
    name: String,
    observed: Observed,
    columns: Vec<Column>,
    time: Option<usize>,
    /// A stream's id, or a dimension's key.
    id: Vec<usize>,
}

struct Column {
    name: String,
    field: Field,
    kind: ColumnType,
    /// The formats that fit every value of a time that needs one.
    formats: Vec<&'static str>,
}

impl Table {
    fn column(&self, name: &str) -> Option<&Column> {
        let mut untimed = self.columns.iter().enumerate().filter(|(at, _)| Some(*at) != self.time);
        untimed.find(|(_, column)| column.name == name).map(|(_, column)| column)
    }
}

/// Each file's `stream` is the name of its table.
pub fn draft(files: &[Found], timezone: chrono_tz::Tz) -> Result<Draft> {
    let mut by_table: IndexMap<&str, Vec<&Found>> = IndexMap::new();
    files.iter().for_each(|file| by_table.entry(&file.stream).or_default().push(file));
    let (mut tables, mut notes) = (Vec::new(), Vec::new());
    for (name, files) in by_table {
        match table(name, &files)? {
            Ok(table) => tables.push(table),
            Err(why) => notes.push(format!("{} is left out: {why}", files[0].path.display())),
        }
    }
    if tables.iter().all(|table| table.time.is_none()) {
        let need = "there is no stream to draft: a stream needs records, with a field that is a time in all of them";
        return Err(Error::Input([need.to_owned()].into_iter().chain(notes).collect::<Vec<_>>().join("\n")));
    }
    let session = keys::session(&tables, timezone);
    if let Some(session) = &session {
        kinds::agree(&mut tables, &session.streams);
    }
    notes.extend(tables.iter().flat_map(doubts));
    let text = text::write(timezone, &tables, session.as_ref());
    Pipeline::parse(&text, "the draft").map(|_| Draft { text, notes })
}

/// The inner error says why the files make no table.
fn table(name: &str, files: &[&Found]) -> Result<Result<Table, &'static str>> {
    let chosen = files.iter().step_by(files.len().div_ceil(MOST_FILES));
    let share = MOST_RECORDS / chosen.len();
    let samples = chosen.map(|file| Ok((*file, Sample::read(file, share)?))).collect::<Result<Vec<_>>>()?;
    let (observed, fields) = Observed::of(&samples);
    if fields.is_empty() {
        return Ok(Err("it has no record that can be read; remove any lines above a header"));
    }
    let names = names::of_columns(name, &fields, observed.unnest.as_deref());
    let column = |(field, name): (Field, String)| {
        let (kind, formats) = kinds::of(&field, &name);
        Column { name, field, kind, formats }
    };
    let mut columns: Vec<Column> = fields.into_iter().zip(names).map(column).collect();
    let time = kinds::choose_time(&mut columns, observed.rows.len());
    names::avoid_reserved(name, &mut columns, time);
    let mut table = Table { name: name.to_owned(), observed, columns, time, id: Vec::new() };
    table.id = if time.is_some() { keys::id(&table) } else { keys::dimension_key(&table) };
    let is_nothing = time.is_none() && table.id.is_empty();
    Ok(if is_nothing {
        Err("it has neither a time, as a stream does, nor a key, as a dimension does")
    } else {
        Ok(table)
    })
}

fn doubts(table: &Table) -> Vec<String> {
    let (name, mut notes) = (&table.name, Vec::new());
    for column in table.columns.iter().filter(|column| column.formats.len() > 1) {
        notes.push(format!(
            "the day and the month of `{name}.{}` could be swapped: give it `format = {}`. Until then its rows are \
             rejected",
            column.name,
            column.formats.iter().map(|format| format!("{format:?}")).collect::<Vec<_>>().join(" or ")
        ));
    }
    if table.observed.csv.as_ref().is_some_and(|csv| !csv.header) {
        notes.push(format!("`{name}` seems to have no header: rename its columns, and keep their order"));
    }
    if table.time.is_none() {
        notes.push(format!("`{name}` has no time, so it is drafted as a dimension"));
    }
    notes
}
