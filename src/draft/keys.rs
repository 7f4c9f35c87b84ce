//! Likely ids, keys and sessions.

use chrono_tz::Tz;
use hashbrown::HashMap;

use super::names::{is_id, singular};
use super::{Column, Table};
use crate::decode::TimeRule;
use crate::pipeline::ColumnType;
use crate::sql::{DAY, SECOND};

const WINDOWS: [(&str, i64); 4] = [("1h", DAY / 24), ("24h", DAY), ("7d", 7 * DAY), ("30d", 30 * DAY)];
/// How far two machines' clocks may differ.
const SKEW: i64 = 60 * SECOND;
/// Ids that any stream may have for its own rows.
const OWN_IDS: [&str; 5] = ["id", "event_id", "message_id", "uuid", "guid"];
/// A key that is not named as one must tell this many rows of the root apart.
const TELLING_ROWS: usize = 100;

pub struct Session {
    /// The root, and then its followers.
    pub streams: Vec<usize>,
    pub key: Vec<String>,
    /// For each follower.
    pub windows: Vec<&'static str>,
    /// Some follower was stamped before its root.
    pub has_early: bool,
    /// The sampled followers that have a root.
    matched: usize,
}

fn can_be_key(column: &Column) -> bool {
    matches!(column.kind, ColumnType::Text | ColumnType::Int)
}

fn key_at<'t>(columns: &[&'t Column], row: usize) -> Option<Vec<&'t str>> {
    columns.iter().map(|column| column.field.at(row)).collect()
}

/// Whether every row has these columns, and rows that agree in them are exact copies.
fn tells_apart(table: &Table, columns: &[usize]) -> bool {
    let (columns, mut first): (Vec<_>, _) = (columns.iter().map(|at| &table.columns[*at]).collect(), HashMap::new());
    let mut rows = table.observed.rows.iter().enumerate();
    rows.all(|(row, hash)| key_at(&columns, row).is_some_and(|key| *first.entry(key).or_insert(hash) == hash))
}

/// Only a column that is named as the stream's own id: one that merely differs in every sampled row may not later.
pub fn id(table: &Table) -> Vec<usize> {
    let own = format!("{}_id", singular(&table.name));
    let is_own = |column: &Column| can_be_key(column) && (column.name == own || OWN_IDS.contains(&&*column.name));
    let is_place = |column: &Column| {
        column.field.path.ends_with(".#") || ["slot", "position", "line", "index"].contains(&&*column.name)
    };
    let those = |test: &dyn Fn(&Column) -> bool| {
        (0..table.columns.len()).filter(|at| test(&table.columns[*at])).collect::<Vec<_>>()
    };
    let (ids, places) = (those(&is_own), those(&is_place));
    // One record makes several rows, whatever the sample shows.
    let alone = ids.iter().filter(|_| table.observed.unnest.is_none()).map(|id| vec![*id]);
    let with_place = ids.iter().flat_map(|id| places.iter().map(|place| vec![*id, *place]));
    alone.chain(with_place).find(|id| tells_apart(table, id)).unwrap_or_default()
}

/// The first column that differs in every row, if possible one named as an id.
pub fn dimension_key(table: &Table) -> Vec<usize> {
    let is_unique = |column: &Column| can_be_key(column) && column.field.distinct() == table.observed.rows.len();
    let unique = (0..table.columns.len()).filter(|at| is_unique(&table.columns[*at]));
    let is_plain = table.observed.unnest.is_none() && table.columns.len() > 1;
    unique.filter(|_| is_plain).min_by_key(|at| !is_id(&table.columns[*at].name)).into_iter().collect()
}

/// The root and key that the most streams follow.
pub fn session(tables: &[Table], zone: Tz) -> Option<Session> {
    let mut best: Option<(_, Session)> = None;
    for (root, table) in tables.iter().enumerate().filter(|(_, table)| table.time.is_some()) {
        for column in table.columns.iter().filter(|column| can_be_key(column)) {
            let distinct = column.field.distinct();
            let is_telling = is_id(&column.name) || column.kind == ColumnType::Text && distinct >= TELLING_ROWS;
            if !is_telling || distinct * 10 < table.observed.rows.len() {
                continue;
            }
            let Some(session) = followers(tables, zone, root, vec![column.name.clone()]) else { continue };
            let session = narrowed(tables, zone, session);
            let is_own = table.id.first().is_some_and(|id| table.columns[*id].name == column.name);
            let rank = (session.streams.len(), is_own, distinct);
            if !has_clash(tables, &session) && best.as_ref().is_none_or(|(best, _)| rank > *best) {
                best = Some((rank, session));
            }
        }
    }
    best.map(|(_, session)| session)
}

/// Adds a column to a key that several rows of the root share, such as the ad among those of a request.
fn narrowed(tables: &[Table], zone: Tz, session: Session) -> Session {
    let root = &tables[session.streams[0]];
    let place = |name: &str| root.columns.iter().position(|column| column.name == name);
    let Some(first) = place(&session.key[0]).filter(|first| !tells_apart(root, &[*first])) else { return session };
    let ids = (0..root.columns.len()).filter(|at| is_id(&root.columns[*at].name));
    let seconds = root.id.iter().copied().chain(ids).filter(|second| *second != first);
    let mut narrower = seconds.filter_map(|second| {
        let key = vec![session.key[0].clone(), root.columns[second].name.clone()];
        let narrower = followers(tables, zone, session.streams[0], key)?;
        (narrower.streams == session.streams && narrower.matched * 10 >= session.matched * 9).then_some(narrower)
    });
    narrower.next().unwrap_or(session)
}

/// Each row's key and time.
fn keyed_times<'t>(table: &'t Table, zone: Tz, key: &[String]) -> Option<Vec<(Vec<&'t str>, i64)>> {
    let columns: Vec<&Column> = key.iter().map(|name| table.column(name)).collect::<Option<_>>()?;
    let time = &table.columns[table.time?];
    let rule = TimeRule::new(zone, time.formats.first().copied());
    let keyed = |(row, text): &(usize, std::rc::Rc<str>)| key_at(&columns, *row).zip(rule.parse(text.trim()).ok());
    Some(time.field.values.iter().filter_map(keyed).collect())
}

/// The streams whose rows have keys of the root's, and come after them.
fn followers(tables: &[Table], zone: Tz, root: usize, key: Vec<String>) -> Option<Session> {
    let mut starts: HashMap<Vec<&str>, i64> = HashMap::new();
    for (key, time) in keyed_times(&tables[root], zone, &key)? {
        starts.entry(key).and_modify(|start| *start = time.min(*start)).or_insert(time);
    }
    let mut session = Session { streams: vec![root], key, windows: Vec::new(), has_early: false, matched: 0 };
    for (stream, table) in tables.iter().enumerate().filter(|(stream, _)| *stream != root) {
        let rows = keyed_times(table, zone, &session.key).unwrap_or_default();
        let mut delays: Vec<i64> = rows.iter().filter_map(|(key, time)| Some(time - starts.get(key)?)).collect();
        delays.sort_unstable();
        let Some((&shortest, &longest)) = delays.first().zip(delays.last()) else { continue };
        if delays[delays.len() / 2] >= 0 {
            let window = WINDOWS.iter().find(|(_, length)| *length >= 2 * longest).unwrap_or(&WINDOWS[3]);
            session.streams.push(stream);
            session.matched += delays.len();
            session.windows.push(window.0);
            session.has_early |= (-SKEW..0).contains(&shortest);
        }
    }
    (session.streams.len() > 1).then_some(session)
}

/// Whether a table of the session would have two columns with one name, or a name that is taken.
fn has_clash(tables: &[Table], session: &Session) -> bool {
    let root = &tables[session.streams[0]];
    let is_column = |name: &str| session.streams.iter().any(|at| tables[*at].column(name).is_some());
    let counts = session.streams[1..].iter().map(|at| tables[*at].name.to_lowercase());
    let own = ["events", "sessions"].map(|end| format!("{}_{end}", singular(&root.name)));
    counts.flat_map(|name| [format!("{name}_first"), name]).any(|name| root.column(&name).is_some())
        || root.columns.iter().any(|column| is_column(&format!("{}_{}", root.name.to_lowercase(), column.name)))
        || tables.iter().any(|table| own.contains(&table.name.to_lowercase()))
}
