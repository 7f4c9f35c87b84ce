//! Reads `[session.NAME]`, and lays out the columns of its tables.

use std::collections::{HashMap, HashSet};

use arrow::datatypes::DataType;
use chrono_tz::Tz;
use datafusion::scalar::ScalarValue;
use indexmap::IndexSet;

use super::setting::{Checked, Setting};
use super::stream::column_list;
use super::{Column, ColumnType, Input, Member, Session, Stream};

/// A column of `NAME_events`.
#[derive(Debug)]
pub struct EventColumn {
    pub name: String,
    pub data_type: DataType,
    /// Its value for the events of each member.
    pub origins: Vec<Origin>,
}

#[derive(Debug)]
pub enum Origin {
    Input(Input),
    Constant(ScalarValue),
    Null,
}

impl Session {
    pub fn events_table(&self) -> String {
        format!("{}_events", self.name)
    }

    pub fn sessions_table(&self) -> String {
        format!("{}_sessions", self.name)
    }

    /// The column of `NAME_sessions` with the time of a follower's first event.
    pub fn first_time_column(follower: &Stream) -> String {
        format!("{}_first", follower.name)
    }
}

impl Stream {
    /// The columns that appear in a session's tables under their own names.
    pub fn untimed_columns(&self) -> impl Iterator<Item = (usize, &Column)> {
        self.columns.iter().enumerate().filter(|(index, _)| *index != self.time)
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name == name)
    }
}

pub fn read(setting: &Setting, streams: &[Stream], zone: Tz) -> Checked<Session> {
    let table = setting.table(&["root", "key", "within", "early"])?;
    let key = column_list(table.require("key")?)?;
    let member = |setting: &Setting, name: &str, within: i64| {
        let stream = setting.find("stream", name, streams.iter().map(|stream| stream.name.as_str()))?;
        let key = key.iter().map(|part| key_column(part, &streams[stream])).collect::<Checked<_>>()?;
        Ok(Member { stream, key, within })
    };
    let root = table.require("root")?;
    let mut members = vec![member(root, root.text()?, 0)?];
    let within = table.require("within")?;
    for follower in within.entries()? {
        if follower.name == root.text()? {
            return Err(follower.fault(format!("`{}` is the root, and cannot follow itself", follower.name)));
        }
        members.push(member(&follower, follower.name, follower.duration()?)?);
    }
    if members.len() == 1 {
        return Err(within.fault("`within` needs a follower stream and its window, as in { clicks = \"24h\" }"));
    }

    let joined: Vec<&Stream> = members.iter().map(|member| &streams[member.stream]).collect();
    let types = column_types(setting, &joined)?;
    let events = event_columns(&joined, &members[0].key, &types, zone);
    let early = table.optional("early", Setting::duration)?.unwrap_or(0);
    let session = Session { name: setting.name.to_owned(), members, early, events };

    require_distinct(setting, &session.events_table(), session.events.iter().map(|column| column.name.clone()))?;
    let own = joined[0].untimed_columns().map(|(_, column)| column.name.clone());
    let tallies = joined[1..].iter().flat_map(|follower| [follower.name.clone(), Session::first_time_column(follower)]);
    require_distinct(setting, &session.sessions_table(), own.chain(tallies).chain(["session_time".to_owned()]))?;
    Ok(session)
}

fn key_column(part: &Setting, stream: &Stream) -> Checked<usize> {
    let kind = format!("column of `{}`:", stream.name);
    let column = part.find(&kind, part.text()?, stream.columns.iter().map(|column| column.name.as_str()))?;
    if column == stream.time {
        return Err(part.fault(format!(
            "`{}` is the time of `{}`, and cannot be in the key",
            part.text()?,
            stream.name
        )));
    }
    Ok(column)
}

/// The one type that each name has in all the streams.
fn column_types<'a>(setting: &Setting, streams: &[&'a Stream]) -> Checked<HashMap<&'a str, ColumnType>> {
    let mut first_seen = HashMap::new();
    for stream in streams {
        for (_, Column { name, kind, .. }) in stream.untimed_columns() {
            let (other_kind, other) = *first_seen.entry(name.as_str()).or_insert((*kind, &stream.name));
            if other_kind != *kind {
                return Err(setting.fault(format!(
                    "`{name}` is of type {other_kind} in `{other}` and {kind} in `{}`: the streams of a session must agree",
                    stream.name
                )));
            }
        }
    }
    Ok(first_seen.into_iter().map(|(name, (kind, _))| (name, kind)).collect())
}

/// `streams` begins with the root, and `key` is among its columns.
fn event_columns(streams: &[&Stream], key: &[usize], types: &HashMap<&str, ColumnType>, zone: Tz) -> Vec<EventColumn> {
    let root = streams[0];
    let column = |name: &str, kind: ColumnType, origin: &dyn Fn(&Stream) -> Origin| EventColumn {
        name: name.to_owned(),
        data_type: kind.data_type(zone),
        origins: streams.iter().map(|stream| origin(stream)).collect(),
    };
    let is_root = |stream: &Stream| stream.name == root.name;
    let of_root =
        |stream: &Stream, index| Origin::Input(if is_root(stream) { Input::Own(index) } else { Input::Root(index) });
    let declared = |name: &str| {
        let inherited = root.position(name).filter(|&index| index != root.time);
        column(name, types[name], &|stream| match (stream.position(name), inherited) {
            (Some(index), _) if index != stream.time => Origin::Input(Input::Own(index)),
            (None, Some(index)) => Origin::Input(Input::Root(index)),
            _ => Origin::Null,
        })
    };

    let mut columns = vec![
        column("stream", ColumnType::Text, &|stream| Origin::Constant(stream.name.as_str().into())),
        column("event_time", ColumnType::Timestamp, &|stream| Origin::Input(Input::Own(stream.time))),
        column("session_time", ColumnType::Timestamp, &|stream| of_root(stream, root.time)),
        column("nth", ColumnType::Int, &|stream| {
            if is_root(stream) { Origin::Constant(1i64.into()) } else { Origin::Input(Input::Nth) }
        }),
    ];
    let mut names: IndexSet<&str> = key.iter().map(|&index| root.columns[index].name.as_str()).collect();
    names.extend(streams.iter().flat_map(|stream| stream.untimed_columns()).map(|(_, column)| column.name.as_str()));
    let root_names = root.columns.len() - 1;
    columns.extend(names.iter().take(root_names).map(|name| declared(name)));
    for (index, Column { name, kind, .. }) in root.untimed_columns() {
        if !key.contains(&index) && streams[1..].iter().any(|follower| follower.position(name).is_some()) {
            columns.push(column(&format!("{}_{name}", root.name), *kind, &|stream| of_root(stream, index)));
        }
    }
    columns.extend(names.iter().skip(root_names).map(|name| declared(name)));
    columns
}

fn require_distinct(setting: &Setting, table: &str, mut names: impl Iterator<Item = String>) -> Checked<()> {
    let mut seen = HashSet::new();
    match names.find(|name| !seen.insert(name.to_lowercase())) {
        Some(name) => Err(setting.fault(format!(
            "`{table}` would have two columns named `{name}`: give the stream's column another name, with from = {name:?}"
        ))),
        None => Ok(()),
    }
}
