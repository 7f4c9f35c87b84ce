//! What of a pipeline the store depends on, as signatures: while one stays the same, what it covers need not be
//! computed again.

use std::collections::{BTreeMap, BTreeSet};

use xxhash_rust::xxh3::xxh3_128;

use super::pieces::Shelf;
use crate::cluster::Layout;
use crate::decode::path_of;
use crate::pipeline::{Column, Followed, Input, Outlet, Pipeline, Rollup, RollupSource, Stream};
use crate::store::{Catalog, Definition, RollupState};

fn digest(parts: &[String]) -> String {
    format!("{:032x}", xxh3_128(parts.join("\n").as_bytes()))
}

/// For each column, what decides its values in the stored rows. Their times never change.
fn column_forms(stream: &Stream) -> Vec<String> {
    let read = |column: &Column| format!("{:?} {} {:?}", path_of(column), column.kind, column.format);
    let mut forms: Vec<_> = stream.columns.iter().map(read).collect();
    forms[stream.time] = "time".to_owned();
    for (at, column) in stream.untimed_columns() {
        let Some(expression) = &column.computed else { continue };
        let inputs: BTreeMap<_, _> =
            expression.columns().into_iter().map(|at| (&stream.columns[at].name, &forms[at])).collect();
        forms[at] = digest(&[format!("{:?} {} {inputs:?}", column.sql, column.kind)]);
    }
    forms
}

fn forms(stream: &Stream, columns: impl IntoIterator<Item = usize>) -> String {
    let all = column_forms(stream);
    columns.into_iter().map(|at| all[at].as_str()).collect::<Vec<_>>().join(", ")
}

/// A source's streams, each with its key and window in the session.
fn members(pipeline: &Pipeline, source: RollupSource) -> Vec<(usize, &[usize], i64)> {
    match source {
        RollupSource::Stream(stream) => vec![(stream, &[], 0)],
        RollupSource::Events(session) => {
            let members = pipeline.sessions[session].members.iter();
            members.map(|member| (member.stream, &member.key[..], member.within)).collect()
        }
    }
}

/// What decides which of a source's rows stand and which are joined, but for ties.
fn source_form(pipeline: &Pipeline, source: RollupSource) -> Vec<String> {
    let form = |(stream, key, within): (usize, &[usize], i64)| {
        let stream = &pipeline.streams[stream];
        let (id, key) = (forms(stream, stream.id.iter().copied()), forms(stream, key.iter().copied()));
        format!("{} id {id} within {:?} key {key} within {within}", stream.name, stream.repeats_within)
    };
    let mut parts: Vec<_> = members(pipeline, source).into_iter().map(form).collect();
    parts[1..].sort_unstable();
    parts.push(pipeline.timezone.name().to_owned());
    if let RollupSource::Events(session) = source {
        parts.push(pipeline.sessions[session].early.to_string());
    }
    parts
}

/// A rollup's meaning and its signature, as in [`RollupState`].
fn rollup_signatures(pipeline: &Pipeline, rollup: &Rollup) -> (String, String) {
    let (members, mut parts) = (members(pipeline, rollup.source), source_form(pipeline, rollup.source));
    parts.extend([rollup.sql.replace("\r\n", "\n").trim().to_owned(), rollup.lanes.to_string()]);
    parts.push(format!("{:?} {:?}", rollup.stored_types, rollup.sets));
    let all: BTreeMap<_, _> = members.iter().map(|&(at, ..)| (at, column_forms(&pipeline.streams[at]))).collect();
    let (mut inputs, mut used) = (BTreeSet::new(), BTreeSet::new());
    for (feed, input) in rollup.feeds.iter().flat_map(|feed| feed.inputs.iter().map(move |input| (feed, input))) {
        let (stream, at) = match *input {
            Input::Own(at) => (feed.stream, at),
            Input::Root(at) => (members[0].0, at),
            Input::Nth => continue,
        };
        let (reader, read) = (&pipeline.streams[feed.stream], &pipeline.streams[stream]);
        let name = if at == read.time { "" } else { &read.columns[at].name };
        inputs.insert(format!("{} reads {}.{name}: {}", reader.name, read.name, all[&stream][at]));
        used.insert((stream, at));
    }
    parts.extend(inputs);
    let meaning = digest(&parts);

    // Rows that tie up to the last column that matters are the same to it, whichever comes first.
    let mut ties = BTreeSet::from([meaning.clone()]);
    for &(number, key, _) in &members {
        let stream = &pipeline.streams[number];
        let read = used.iter().filter(|(other, _)| *other == number).map(|(_, at)| at);
        let matters = read.chain(key).chain(&stream.id).filter(|&&at| at != stream.time);
        let last = matters.max().filter(|_| !key.is_empty() || !stream.id.is_empty());
        let before = (0..last.map_or(0, |last| last + 1)).filter(|&at| at != stream.time);
        ties.insert(format!("{}: {}", stream.name, forms(stream, before)));
    }
    (meaning, digest(&Vec::from_iter(ties)))
}

/// Differs when a feed's table has another meaning. A route goes on whatever changes.
pub fn outlet_signature(pipeline: &Pipeline, outlet: &Outlet) -> String {
    let source = match outlet.table {
        _ if outlet.route.is_some() => return "route".to_owned(),
        Followed::Rollup(rollup) => {
            let rollup = &pipeline.rollups[rollup];
            return rollup_signatures(pipeline, rollup).1 + &rollup.joined_form(pipeline);
        }
        Followed::Stream(stream) => RollupSource::Stream(stream),
        Followed::Events(session) | Followed::Sessions(session) => RollupSource::Events(session),
    };
    let mut parts = source_form(pipeline, source);
    let streams = members(pipeline, source).into_iter().map(|(stream, ..)| &pipeline.streams[stream]);
    parts.extend(streams.map(|stream| forms(stream, 0..stream.columns.len())));
    parts.extend(outlet.schema.fields().iter().map(|field| field.name().clone()));
    digest(&parts)
}

/// What the arrangements of rows and marks depend on, as far as some of the streams go.
fn form_of_streams(layout: &Layout, is_in: impl Fn(&Stream) -> bool) -> Vec<String> {
    let (pipeline, mut parts) = (&layout.pipeline, Vec::new());
    for (number, stream) in pipeline.streams.iter().enumerate().filter(|(_, stream)| is_in(stream)) {
        let (name, columns) = (&stream.name, forms(stream, 0..stream.columns.len()));
        parts.extend(
            layout.describe_rows(number).map(|rows| format!("{number} {name} {columns} {:?} {rows}", stream.id)),
        );
    }
    for (session, plan) in pipeline.sessions.iter().zip(&layout.plan.sessions) {
        if session.members.iter().any(|member| is_in(&pipeline.streams[member.stream])) {
            parts.push(format!("{} {} {:?} {}", session.name, plan.root, plan.followers, plan.early));
        }
    }
    parts
}

/// While it is the same, so are the arrangements of the rows that `catalog` has, and of their marks.
pub fn keyed_form(layout: &Layout, catalog: &Catalog) -> Vec<String> {
    let table = |stream: &Stream| catalog.tables.get(&stream.name);
    form_of_streams(layout, |stream| {
        table(stream).is_some_and(|table| !table.days.is_empty() || table.horizon.is_some())
    })
}

/// The first day whose rows are all there, if any of these streams' rows have been deleted.
fn history_starts(catalog: &Catalog, streams: &[String]) -> Option<i32> {
    let tables = || streams.iter().filter_map(|stream| catalog.tables.get(stream));
    tables().any(|table| table.horizon.is_some()).then(|| tables().filter_map(|table| table.line).max())?
}

/// The day before which a rollup has figures that cannot be computed again, if it has such.
pub fn outlived(catalog: &Catalog, rollup: &RollupState) -> Option<i32> {
    history_starts(catalog, &rollup.streams).filter(|&day| Some(day) > rollup.since.max(rollup.line))
}

/// The definition of a store under a pipeline.
pub fn define(layout: &Layout, catalog: &Catalog) -> Definition {
    let (pipeline, old, mut rollups) = (&*layout.pipeline, &catalog.definition, BTreeMap::new());
    for rollup in &pipeline.rollups {
        let (meaning, signature) = rollup_signatures(pipeline, rollup);
        let streams = members(pipeline, rollup.source).into_iter().map(|(at, ..)| pipeline.streams[at].name.clone());
        let streams: Vec<_> = streams.collect();
        let was = old.rollups.get(&rollup.name).filter(|was| was.meaning == meaning);
        let goes_on = was.filter(|was| was.signature == signature || outlived(catalog, was).is_some());
        let since = goes_on.map_or_else(|| history_starts(catalog, &streams), |was| was.since);
        let line = was.and_then(|was| was.line);
        rollups.insert(rollup.name.clone(), RollupState { meaning, signature, streams, since, line });
    }
    Definition {
        pipeline: pipeline.text().to_owned(),
        signature: digest(&form_of_streams(layout, |_| true)),
        tables: pipeline.streams.iter().flat_map(|stream| Shelf::ALL.map(|shelf| shelf.table(&stream.name))).collect(),
        rollups,
        ..Definition::clone(old)
    }
}
