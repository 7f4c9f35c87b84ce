//! How two pipeline files differ, table by table, whatever their comments and layout.

use indexmap::IndexSet;
use toml::{Table, Value};

use super::Pipeline;

/// The settings whose values are short, and can hold nothing private.
const SHOWN: [&str; 10] =
    ["timezone", "time", "id", "repeats_within", "unnest", "retention", "root", "key", "within", "early"];

/// A table of the file, such as `[rollup.NAME]`, that has come, gone or changed.
pub struct Difference {
    pub kind: String,
    /// Empty for one that has none, such as `[access]`.
    pub name: String,
    pub is_new: bool,
    pub is_gone: bool,
    /// The keys that differ, each with a few words on how.
    pub keys: Vec<(String, String)>,
}

/// The keys of either table, with their values where those differ.
fn unlike<'a>(
    old: Option<&'a Value>,
    new: Option<&'a Value>,
) -> Vec<(&'a String, Option<&'a Value>, Option<&'a Value>)> {
    let keys: IndexSet<_> =
        [new, old].into_iter().flatten().filter_map(Value::as_table).flat_map(Table::keys).collect();
    let value = |table: Option<&'a Value>, key: &String| table?.get(key);
    keys.into_iter().map(|key| (key, value(old, key), value(new, key))).filter(|(_, old, new)| old != new).collect()
}

fn describe((key, old, new): (&String, Option<&Value>, Option<&Value>)) -> (String, String) {
    let show = |value: Option<&Value>| value.map_or("none".to_owned(), Value::to_string);
    let words = match SHOWN.contains(&key.as_str()) {
        true => format!("`{key}` from {} to {}", show(old), show(new)),
        false => format!("`{key}`"),
    };
    (key.clone(), words)
}

impl Pipeline {
    /// The same for files that differ only in comments and layout.
    pub(crate) fn fingerprint(&self) -> String {
        let settings = self.text.parse::<Table>().map_or_else(|_| self.text.clone(), |table| table.to_string());
        format!("{:032x}", xxhash_rust::xxh3::xxh3_128(settings.as_bytes()))
    }

    pub(crate) fn differences(&self, next: &Self) -> Vec<Difference> {
        let [old, new] = [self, next].map(|pipeline| pipeline.text.parse::<Table>().map(Value::Table).ok());
        let mut differences = Vec::new();
        for (kind, old, new) in unlike(old.as_ref(), new.as_ref()) {
            let mut add = |name: &str, old: Option<&Value>, new: Option<&Value>, keys: Vec<_>| {
                let (kind, name, keys) = (kind.clone(), name.to_owned(), keys.into_iter().map(describe).collect());
                differences.push(Difference { kind, name, is_new: old.is_none(), is_gone: new.is_none(), keys });
            };
            match kind.as_str() {
                "timezone" => add("", old.or(new), new.or(old), vec![(kind, old, new)]),
                "access" => add("", old, new, unlike(old, new)),
                _ => unlike(old, new).into_iter().for_each(|(name, old, new)| add(name, old, new, unlike(old, new))),
            }
        }
        differences
    }
}
