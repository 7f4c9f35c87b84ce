//! The values that samples have at each path, with one array unnested.

use std::hash::{BuildHasher, Hash};
use std::rc::Rc;

use arrow::datatypes::DataType;
use indexmap::{IndexMap, IndexSet};
use serde_json::value::RawValue;

use super::kinds::is_number_or_time;
use crate::decode::{Found, Sample};

/// The fields after these stay undeclared, unless their place is all that names them.
const MOST_FIELDS: usize = 200;
/// An object that is deeper, or has more members, is one column of JSON text.
const DEEPEST: usize = 6;
const WIDEST: usize = 100;
const MOST_ROWS: usize = 200_000;
/// Cells that always mean null, and those that do in a column of numbers or times. `NA` is also a country.
const NULLS: [&str; 3] = ["\\N", "NULL", "null"];
const NULLS_AMONG_NUMBERS: [&str; 6] = ["NA", "N/A", "n/a", "None", "nan", "-"];

#[derive(Default)]
pub struct Observed {
    /// For each row, a hash of its record and its place in it.
    pub rows: Vec<u64>,
    pub unnest: Option<String>,
    pub csv: Option<Csv>,
}

pub struct Csv {
    pub delimiter: u8,
    pub header: bool,
    pub null: IndexSet<&'static str>,
}

#[derive(Default)]
pub struct Field {
    pub path: String,
    /// Those that are not null, with their rows, ascending.
    pub values: Vec<(usize, Rc<str>)>,
    /// Some value was a string in JSON or Parquet.
    pub is_quoted: bool,
    /// Its type in Parquet.
    pub stored: Option<DataType>,
    /// Some file lacks it.
    pub is_optional: bool,
    files: IndexSet<usize>,
}

impl Field {
    pub fn at(&self, row: usize) -> Option<&str> {
        self.values.binary_search_by_key(&row, |(row, _)| *row).ok().map(|at| &*self.values[at].1)
    }

    pub fn texts(&self) -> impl Iterator<Item = &str> + Clone {
        self.values.iter().map(|(_, text)| &**text)
    }

    pub fn distinct(&self) -> usize {
        self.texts().collect::<hashbrown::HashSet<_>>().len()
    }
}

/// A path, its value unless that is null, and whether the value was in quotes.
type Leaf = (String, Option<Rc<str>>, bool);
type Object<'j> = IndexMap<String, &'j RawValue>;

#[derive(Default)]
struct Gathering {
    observed: Observed,
    fields: IndexMap<String, Field>,
    file: usize,
    files_with_rows: IndexSet<usize>,
    hasher: hashbrown::DefaultHashBuilder,
}

impl Observed {
    pub fn of(samples: &[(&Found, Sample)]) -> (Self, Vec<Field>) {
        let mut all = Gathering::default();
        all.observed.unnest = busiest_array(samples.iter().flat_map(|(_, sample)| &sample.objects));
        for (number, (file, sample)) in samples.iter().enumerate() {
            all.file = number;
            let folder = |(name, value): &(String, String)| {
                (name.clone(), (value != crate::decode::NULL_FOLDER).then(|| value.as_str().into()), false)
            };
            let folders: Vec<Leaf> = file.partition.iter().map(folder).collect();
            sample.objects.iter().for_each(|json| all.add_object(json, &folders));
            all.add_lines(sample, &folders);
            for field in sample.schema.iter().flat_map(|schema| schema.fields()) {
                all.note_type(field.name().clone(), field.data_type());
            }
        }
        let Gathering { mut observed, fields, files_with_rows, .. } = all;
        // A null in place of an object is no field of its own.
        let is_parent =
            |path: &str| fields.keys().any(|other| other.strip_prefix(path).is_some_and(|s| s.starts_with('.')));
        let kept: Vec<bool> =
            fields.values().map(|field| !field.values.is_empty() || !is_parent(&field.path)).collect();
        let mut fields: Vec<Field> = fields.into_values().zip(kept).filter_map(|(f, kept)| kept.then_some(f)).collect();
        if let Some(csv) = &mut observed.csv {
            fields.iter().for_each(|field| csv.null.extend(null_markers(field)));
            fields.iter_mut().for_each(|field| field.values.retain(|(_, text)| !csv.null.contains(&**text)));
        }
        for field in &mut fields {
            let is_rare = observed.csv.is_none() && field.values.len() * 2 < observed.rows.len();
            field.is_optional = is_rare || field.files.len() < files_with_rows.len();
        }
        (observed, fields)
    }
}

impl Gathering {
    fn add_row<'l>(&mut self, record: impl Hash, leaves: impl Iterator<Item = &'l Leaf>) {
        let row = self.observed.rows.len();
        self.observed.rows.push(self.hasher.hash_one(record));
        self.files_with_rows.insert(self.file);
        let is_by_place = self.observed.csv.as_ref().is_some_and(|csv| !csv.header);
        for (path, value, is_quoted) in leaves {
            if !self.fields.contains_key(path) && (is_by_place || self.fields.len() < MOST_FIELDS) {
                self.fields.insert(path.clone(), Field { path: path.clone(), ..Field::default() });
            }
            let Some(field) = self.fields.get_mut(path) else { continue };
            field.files.insert(self.file);
            field.is_quoted |= is_quoted;
            if field.values.last().is_none_or(|(last, _)| *last < row) {
                field.values.extend(value.clone().map(|value| (row, value)));
            }
        }
    }

    fn add_object(&mut self, json: &[u8], folders: &[Leaf]) {
        let Ok(object) = serde_json::from_slice::<Object>(json) else { return };
        let (unnest, mut own, mut elements) = (self.observed.unnest.clone(), Vec::new(), Vec::new());
        walk_members("", object, 0, &mut |path, value| match Some(&path) == unnest.as_ref() {
            true => elements = serde_json::from_str::<Vec<&RawValue>>(value.get()).unwrap_or_default(),
            false => own.push(leaf(path, value)),
        });
        for place in 0..elements.len().max(1).min(MOST_ROWS.saturating_sub(self.observed.rows.len())) {
            let mut inner = Vec::new();
            if let Some(array) = &unnest {
                inner.push((format!("{array}.#"), Some(elements.len().min(place + 1).to_string().into()), false));
                if let Some(element) = elements.get(place) {
                    walk(array.clone(), element, 1, &mut |path, value| inner.push(leaf(path, value)));
                }
            }
            self.add_row((json, place), own.iter().chain(&inner).chain(folders));
        }
    }

    fn add_lines(&mut self, sample: &Sample, folders: &[Leaf]) {
        let Some((delimiter, first)) = &sample.header else { return };
        let header = !first.iter().any(|cell| is_number_or_time(cell));
        let header =
            self.observed.csv.get_or_insert(Csv { delimiter: *delimiter, header, null: IndexSet::new() }).header;
        let by_place = |at: usize| format!("column{at}");
        let first_row = first.iter().enumerate().map(|(at, cell)| (*cell != by_place(at)).then(|| cell.clone()));
        let first_row: Option<Vec<_>> = (!header).then(|| first_row.collect());
        // Headers match in any case, so the first spelling stands for all.
        let known =
            |name: &String| self.fields.keys().find(|known| known.eq_ignore_ascii_case(name)).unwrap_or(name).clone();
        let name = |(at, name)| if header { known(name) } else { by_place(at) };
        let mut leaves: Vec<Leaf> = first.iter().enumerate().map(|cell| (name(cell), None, false)).collect();
        for cells in first_row.iter().chain(&sample.lines) {
            leaves.iter_mut().zip(cells).for_each(|(leaf, cell)| leaf.1 = cell.as_deref().map(Rc::from));
            self.add_row(cells, leaves.iter().chain(folders));
        }
    }

    fn note_type(&mut self, path: String, stored: &DataType) {
        match stored {
            DataType::Struct(members) => {
                members
                    .iter()
                    .for_each(|member| self.note_type(format!("{path}.{}", member.name()), member.data_type()));
            }
            DataType::List(element) if self.observed.unnest.as_ref() == Some(&path) => {
                self.note_type(path, element.data_type());
            }
            _ => self.fields.get_mut(&path).into_iter().for_each(|field| field.stored = Some(stored.clone())),
        }
    }
}

fn leaf(path: String, value: &RawValue) -> Leaf {
    match serde_json::from_str::<Option<String>>(value.get()) {
        Ok(text) => (path, text.as_deref().map(Rc::from), text.is_some()),
        Err(_) => (path, Some(value.get().into()), false),
    }
}

/// Visits each value that is not an object to go into.
fn walk<'j>(path: String, value: &'j RawValue, depth: usize, visit: &mut dyn FnMut(String, &'j RawValue)) {
    let may_open = depth < DEEPEST && value.get().starts_with('{') && path.split('.').all(|name| !name.is_empty());
    let object = may_open.then(|| serde_json::from_str::<Object>(value.get()).ok()).flatten();
    // `from` has no way to spell these keys.
    let is_spellable = |object: &Object| object.keys().all(|key| !key.is_empty() && !key.contains('.') && key != "#");
    match object.filter(|object| object.len() <= WIDEST && is_spellable(object)) {
        Some(object) => walk_members(&format!("{path}."), object, depth, visit),
        None => visit(path, value),
    }
}

fn walk_members<'j>(prefix: &str, object: Object<'j>, depth: usize, visit: &mut dyn FnMut(String, &'j RawValue)) {
    for (key, value) in object.into_iter().filter(|(key, _)| !key.is_empty()) {
        let depth = if key.contains('.') { DEEPEST } else { depth + 1 };
        walk(format!("{prefix}{key}"), value, depth, visit);
    }
}

/// The array with the most objects in it. It is never one that some record has as anything else.
fn busiest_array<'j>(records: impl Iterator<Item = &'j Vec<u8>>) -> Option<String> {
    let mut counts: IndexMap<String, Option<usize>> = IndexMap::new();
    for object in records.filter_map(|json| serde_json::from_slice::<Object>(json).ok()) {
        let object = object.into_iter().filter(|(key, _)| !key.contains('.')).collect();
        walk_members("", object, 0, &mut |path, value| {
            let elements = serde_json::from_str::<Option<Vec<&RawValue>>>(value.get()).ok();
            let objects = elements.map(|all| all.iter().flatten().filter(|one| one.get().starts_with('{')).count());
            let count = counts.entry(path).or_insert(Some(0));
            *count = count.zip(objects).map(|(before, now)| before + now);
        });
    }
    counts.into_iter().rev().filter(|(_, count)| *count > Some(0)).max_by_key(|(_, count)| *count).map(|(path, _)| path)
}

fn null_markers(field: &Field) -> Vec<&'static str> {
    let is_marker = |text: &str| NULLS.contains(&text) || NULLS_AMONG_NUMBERS.contains(&text);
    let mut others = field.texts().filter(|text| !is_marker(text)).peekable();
    let is_of_numbers = others.peek().is_some() && others.all(is_number_or_time);
    let markers = NULLS.iter().chain(NULLS_AMONG_NUMBERS.iter().filter(|_| is_of_numbers));
    markers.copied().filter(|marker| field.texts().any(|text| text == *marker)).collect()
}
