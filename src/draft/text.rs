//! The draft as TOML.

use chrono_tz::Tz;
use datafusion::sql::sqlparser::keywords::ALL_KEYWORDS;
use indexmap::IndexSet;

use super::keys::Session;
use super::names::{is_amount, is_id, singular};
use super::{Column, Table};
use crate::pipeline::ColumnType;
use crate::sql::quote_name;

/// The starter rollup groups by this many columns besides the day, each with at most so many values.
const GROUPS: usize = 3;
const MOST_VALUES: usize = 50;

pub fn write(timezone: Tz, tables: &[Table], session: Option<&Session>) -> String {
    let mut lines = vec![
        "# Drafted from samples. `trueup check` shows how it reads them.".to_owned(),
        String::new(),
        "# Decides the days, and the times that have no offset. It cannot change once there are rows.".to_owned(),
        format!("timezone = {}", string(timezone.name())),
    ];
    tables.iter().for_each(|table| write_table(table, &mut lines));
    let mut taken: IndexSet<String> = tables.iter().map(|table| table.name.to_lowercase()).collect();
    let members = session.map_or(&[][..], |session| &session.streams);
    if let Some(session) = session {
        let streams: Vec<&Table> = members.iter().map(|at| &tables[*at]).collect();
        let name = singular(&streams[0].name);
        let window = |(table, window): (&&Table, &&str)| format!("{} = {}", table.name, string(window));
        let windows: Vec<String> = streams[1..].iter().zip(&session.windows).map(window).collect();
        lines.push(format!("\n# Gives the tables {name}_events and {name}_sessions. The windows cover the samples."));
        lines.push(format!("[session.{name}]\nroot = {}", string(&streams[0].name)));
        lines.push(format!("key = {}\nwithin = {{ {} }}", list(&session.key), windows.join(", ")));
        lines.extend(session.has_early.then(|| "early = \"1m\"".to_owned()));
        let sql = rollup(&streams, &format!("{name}_events"), "event_time");
        lines.push(format!("\n[rollup.{}]\n{sql}", fresh(&mut taken, &format!("{name}_daily"))));
    }
    for (_, table) in tables.iter().enumerate().filter(|(at, _)| !members.contains(at)) {
        let Some(time) = table.time else { continue };
        let sql = rollup(&[table], &table.name, &table.columns[time].name);
        lines.push(format!("\n[rollup.{}]\n{sql}", fresh(&mut taken, &format!("{}_daily", singular(&table.name)))));
    }
    lines.join("\n") + "\n"
}

fn write_table(table: &Table, lines: &mut Vec<String>) {
    let heading = format!("{}.{}", if table.time.is_some() { "stream" } else { "dimension" }, table.name);
    let id = list(table.id.iter().map(|at| &table.columns[*at].name));
    lines.push(format!("\n[{heading}]"));
    match table.time {
        None => lines.push(format!("key = {id}")),
        Some(time) => {
            lines.push(format!("time = {}", string(&table.columns[time].name)));
            lines.push(match table.id.is_empty() {
                true => "# Without `id`, a row that is delivered twice counts twice.".to_owned(),
                false => format!("id = {id}  # Of rows with the same id, only the first counts."),
            });
        }
    }
    lines.extend(table.observed.unnest.as_ref().map(|path| format!("unnest = {}", string(path))));
    if let Some(csv) = &table.observed.csv {
        let mut settings = Vec::new();
        // A header tells its own delimiter, so each file may have another.
        if !csv.header {
            settings.push(format!("delimiter = {}, header = false", string(&char::from(csv.delimiter).to_string())));
        }
        settings.extend((!csv.null.is_empty()).then(|| format!("null = {}", list(&csv.null))));
        lines.extend((!settings.is_empty()).then(|| format!("csv = {{ {} }}", settings.join(", "))));
    }
    lines.push(format!("\n[{heading}.columns]"));
    let position = table.observed.unnest.as_ref().map(|array| format!("{array}.#"));
    for one in &table.columns {
        lines.push(if position.as_ref() == Some(&one.field.path) { position_columns(one) } else { column(one) });
    }
}

/// An empty array gives a row with no position, and an id cannot have a null in it.
fn position_columns(Column { name, field, kind, .. }: &Column) -> String {
    let (read, path) = (format!("{name}_or_null"), string(&field.path));
    let sql = string(&format!("coalesce({}, 0)", identifier(&read)));
    format!(
        "{} = {{ type = \"int\", from = {path} }}\n{} = {{ type = \"{kind}\", sql = {sql} }}",
        key(&read),
        key(name)
    )
}

fn column(Column { name, field, kind, formats }: &Column) -> String {
    let (mut settings, mut comment) = (Vec::new(), String::new());
    settings.extend((field.path != *name).then(|| format!("from = {}", string(&field.path))));
    match formats[..] {
        [] => {}
        [format] => settings.push(format!("format = {}", string(format))),
        [one, other, ..] => comment = format!("  # Choose: format = {} or {}", string(one), string(other)),
    }
    settings.extend(field.is_optional.then(|| "optional = true".to_owned()));
    let key = key(name);
    match settings.is_empty() {
        true => format!("{key} = \"{kind}\"{comment}"),
        false => format!("{key} = {{ type = \"{kind}\", {} }}{comment}", settings.join(", ")),
    }
}

/// Counts and sums by day and by a few columns of the first stream.
fn rollup(streams: &[&Table], from: &str, time: &str) -> String {
    let (root, is_session) = (streams[0], streams.len() > 1);
    let is_group = |column: &&Column| {
        let (distinct, is_word) = (column.field.distinct(), matches!(column.kind, ColumnType::Text | ColumnType::Bool));
        let is_label = column.field.texts().all(|text| text.len() <= 40 && !text.starts_with(['{', '[']));
        let repeats = distinct > 1 && distinct < column.field.values.len();
        let is_own = streams[1..].iter().all(|follower| follower.column(&column.name).is_none());
        let is_few = is_word && distinct <= MOST_VALUES && is_label;
        let is_key = root.id.iter().any(|at| root.columns[*at].name == column.name);
        repeats && is_own && !is_key && (is_few || is_id(&column.name) && distinct * 2 <= column.field.values.len())
    };
    let groups: Vec<&Column> = root.columns.iter().filter(is_group).take(GROUPS).collect();
    let mut taken: IndexSet<String> = groups.iter().map(|column| column.name.clone()).collect();
    // An alias that is also a column's name would make `group by` ambiguous.
    let day =
        ["day", "event_day", "calendar_day"].into_iter().find(|day| streams.iter().all(|s| s.column(day).is_none()));
    let day = fresh(&mut taken, day.unwrap_or("day"));
    let mut keys: Vec<String> = groups.iter().map(|column| identifier(&column.name)).collect();
    keys.insert(keys.len().min(1), format!("cast({} as date) as {day}", identifier(time)));

    let mut items = vec![keys.join(", ")];
    let only =
        |stream: &Table| if is_session { format!(" filter (where stream = '{}')", stream.name) } else { String::new() };
    for stream in streams {
        items.push(format!("count(*){} as {}", only(stream), identifier(&fresh(&mut taken, &stream.name))));
    }
    for stream in streams {
        let can_sum = |column: &&Column| matches!(column.kind, ColumnType::Int | ColumnType::Decimal { .. });
        for column in stream.columns.iter().filter(can_sum).filter(|column| is_amount(&column.name)) {
            let name = identifier(&fresh(&mut taken, &format!("total_{}", column.name)));
            items.push(format!("coalesce(sum({}){}, 0) as {name}", identifier(&column.name), only(stream)));
        }
    }
    let sql = format!("select {}\nfrom {}\ngroup by all\n", items.join(",\n       "), identifier(from));
    match sql.contains("'''") {
        true => format!("sql = {}", string(&sql)),
        false => format!("sql = '''\n{sql}'''"),
    }
}

/// A name like `wanted` that has not been taken.
fn fresh(taken: &mut IndexSet<String>, wanted: &str) -> String {
    let mut names = [wanted.to_owned()].into_iter().chain((2..).map(|number| format!("{wanted}_{number}")));
    names.find(|name| taken.insert(name.to_lowercase())).unwrap_or_default()
}

fn identifier(name: &str) -> String {
    let is_plain = name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_')
        && !name.starts_with(|c: char| c.is_ascii_digit())
        && !ALL_KEYWORDS.contains(&name.to_ascii_uppercase().as_str());
    if is_plain { name.to_owned() } else { quote_name(name) }
}

fn key(name: &str) -> String {
    if name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') { name.to_owned() } else { string(name) }
}

/// JSON's strings are TOML's too, but for the one control character that JSON leaves as it is.
fn string(text: &str) -> String {
    serde_json::Value::from(text).to_string().replace('\u{7f}', "\\u007f")
}

fn list(texts: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    format!("[{}]", texts.into_iter().map(|text| string(text.as_ref())).collect::<Vec<_>>().join(", "))
}
