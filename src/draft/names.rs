//! Names for tables and columns, and what a name says of its values.

use std::path::Path;

use hashbrown::HashSet;

use super::Column;
use super::observed::Field;
use crate::decode::undated;

const LONGEST: usize = 50;
/// How tools name the parts of a folder.
const PART_NAMES: [&str; 4] = ["part", "data", "file", "chunk"];
const ID_WORDS: [&str; 4] = ["id", "uuid", "guid", "key"];
const TIME_WORDS: [&str; 11] =
    ["ts", "time", "timestamp", "datetime", "date", "day", "at", "dt", "epoch", "created", "when"];
const AMOUNT_WORDS: [&str; 16] = [
    "amount",
    "cents",
    "click",
    "clicks",
    "cost",
    "count",
    "impressions",
    "micros",
    "paid",
    "price",
    "qty",
    "quantity",
    "revenue",
    "spend",
    "total",
    "value",
];
/// The columns that a session's tables and the starter rollup have of their own.
const RESERVED: [&str; 4] = ["stream", "event_time", "session_time", "nth"];

/// Lower case, with `_` between words.
fn plain(name: &str) -> String {
    let (mut plain, mut after_lower) = (String::new(), false);
    for letter in name.chars().take(LONGEST) {
        if (!letter.is_alphanumeric() || letter.is_uppercase() && after_lower) && !plain.ends_with('_') {
            plain.push('_');
        }
        plain.extend(letter.to_lowercase().filter(|letter| letter.is_alphanumeric()));
        after_lower = letter.is_lowercase();
    }
    plain.trim_matches('_').to_owned()
}

pub fn is_id(name: &str) -> bool {
    name.rsplit('_').next().is_some_and(|word| ID_WORDS.contains(&word))
}

pub fn is_time(name: &str) -> bool {
    !is_id(name) && name.split('_').any(|word| TIME_WORDS.contains(&word))
}

pub fn is_amount(name: &str) -> bool {
    !is_id(name) && name.split('_').any(|word| AMOUNT_WORDS.contains(&word))
}

/// `click` for `clicks` and for `ad.clicks`.
pub fn singular(name: &str) -> String {
    let name = plain(name.rsplit('.').next().unwrap_or(name));
    name.strip_suffix('s').filter(|stem| stem.len() > 1 && !stem.ends_with('s')).unwrap_or(&name).to_owned()
}

/// The file's name without its date and extensions or, if that says nothing, its folder's.
pub fn table_of_file(path: &Path) -> String {
    let whole = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let parts = whole.iter().rev().map(|part| part.to_string_lossy()).filter(|part| !part.contains('='));
    let mut names = parts.map(|part| undated(part.split('.').next().unwrap_or_default()).to_owned());
    let name = names.find(|name| name.starts_with(|c: char| c.is_ascii_alphabetic()) && !PART_NAMES.contains(&&**name));
    let legal = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
    name.map_or("events".to_owned(), |name| name.chars().take(LONGEST).map(legal).collect())
}

/// All different. A bare `id` is named after what it is the id of, as other streams would name it.
pub fn of_columns(table: &str, fields: &[Field], unnest: Option<&str>) -> Vec<String> {
    let full: Vec<String> = fields.iter().map(|field| plain(&field.path)).collect();
    let mut taken = HashSet::new();
    let name = |(at, field): (usize, &Field)| {
        // `from` cannot spell such a key, so the column must have its very name.
        if field.path.split('.').any(str::is_empty) {
            return field.path.clone();
        }
        let inner = unnest.and_then(|array| Some((array, field.path.strip_prefix(array)?.strip_prefix('.')?)));
        let short = match inner {
            Some((_, "#")) => "position".to_owned(),
            Some((array, "id")) => format!("{}_id", singular(array)),
            Some((_, inner)) => plain(inner),
            None if full[at] == "id" => format!("{}_id", singular(table)),
            None => full[at].clone(),
        };
        let name = if full.contains(&short) { full[at].clone() } else { short };
        let name = if name.starts_with(char::is_alphabetic) { name } else { format!("column{at}") };
        let numbered = (2..).map(|number| format!("{name}_{number}"));
        [name.clone()].into_iter().chain(numbered).find(|name| taken.insert(name.clone())).unwrap_or(name)
    };
    fields.iter().enumerate().map(name).collect()
}

pub fn avoid_reserved(table: &str, columns: &mut [Column], time: Option<usize>) {
    for (at, column) in columns.iter_mut().enumerate() {
        if RESERVED.contains(&column.name.as_str()) && Some(at) != time {
            column.name = format!("{}_{}", singular(table), column.name);
        }
    }
}
