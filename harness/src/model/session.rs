//! `NAME_events` and `NAME_sessions`.

use super::spec::{Session, Stream};
use super::{Logs, Row, Table, Timed, Type, Value, join};

/// The events table and the sessions table, from the standing rows of every stream.
pub fn tables(session: &Session, logs: &Logs) -> (Table, Table) {
    let roots = &logs[&session.root.name];
    let layout = EventLayout::new(session);
    let mut events: Vec<Row> = roots.iter().map(|root| layout.row(&session.root, root, Some((root, 1)))).collect();

    let mut columns = vec![("session_time".to_owned(), Type::Timestamp)];
    columns.extend(session.root.attributes().cloned());
    let root_row = |(time, row): &Timed<Row>| {
        let attributes = session.root.attributes().map(|(name, _)| (name.clone(), row.get(name)));
        Row([("session_time".to_owned(), Value::Time(*time))].into_iter().chain(attributes).collect())
    };
    let mut sessions: Vec<Row> = roots.iter().map(root_row).collect();

    for (stream, within) in &session.followers {
        let followers = &logs[&stream.name];
        let links = join(roots, followers, |row| row.key(&session.key), session.early, *within);
        let mut times_by_root = vec![Vec::new(); roots.len()];
        for (follower, link) in followers.iter().zip(links) {
            events.push(layout.row(stream, follower, link.map(|link| (&roots[link.root], link.nth))));
            if let Some(link) = link {
                times_by_root[link.root].push(follower.0);
            }
        }
        let (count, first) = (stream.name.clone(), format!("{}_first", stream.name));
        for (row, times) in sessions.iter_mut().zip(times_by_root) {
            row.0.push((count.clone(), Value::Number(times.len() as i128)));
            row.0.push((first.clone(), times.into_iter().min().map_or(Value::Null, Value::Time)));
        }
        columns.extend([(count, Type::Int), (first, Type::Timestamp)]);
    }
    let events = Table { columns: layout.0.into_iter().map(|(name, kind, _)| (name, kind)).collect(), rows: events };
    (events, Table { columns, rows: sessions })
}

/// Where a column of `NAME_events` takes its value from.
enum Source {
    Stream,
    EventTime,
    SessionTime,
    Nth,
    OwnOrRoot,
    Root(String),
}

struct EventLayout(Vec<(String, Type, Source)>);

impl EventLayout {
    fn new(Session { root, key, followers, .. }: &Session) -> Self {
        let mut columns = vec![
            ("stream".to_owned(), Type::Text, Source::Stream),
            ("event_time".to_owned(), Type::Timestamp, Source::EventTime),
            ("session_time".to_owned(), Type::Timestamp, Source::SessionTime),
            ("nth".to_owned(), Type::Int, Source::Nth),
        ];
        for (name, kind) in root.attributes().chain(followers.iter().flat_map(|(stream, _)| stream.attributes())) {
            if !columns.iter().any(|(known, ..)| known == name) {
                columns.push((name.clone(), *kind, Source::OwnOrRoot));
            }
        }
        for (name, kind) in root.attributes() {
            if !key.contains(name) && followers.iter().any(|(stream, _)| stream.has_attribute(name)) {
                columns.push((format!("{}_{name}", root.name), *kind, Source::Root(name.clone())));
            }
        }
        Self(columns)
    }

    /// `matched` is the event's root and its `nth`.
    fn row(&self, stream: &Stream, (time, own): &Timed<Row>, matched: Option<(&Timed<Row>, u64)>) -> Row {
        let value = |name: &str, source: &Source| match (source, matched) {
            (Source::Stream, _) => stream.name.as_str().into(),
            (Source::EventTime, _) => Value::Time(*time),
            (Source::OwnOrRoot, _) if stream.has_attribute(name) => own.get(name),
            (_, None) => Value::Null,
            (Source::SessionTime, Some(((root_time, _), _))) => Value::Time(*root_time),
            (Source::Nth, Some((_, nth))) => Value::Number(nth.into()),
            (Source::OwnOrRoot, Some(((_, root), _))) => root.get(name),
            (Source::Root(column), Some(((_, root), _))) => root.get(column),
        };
        Row(self.0.iter().map(|(name, _, source)| (name.clone(), value(name, source))).collect())
    }
}
