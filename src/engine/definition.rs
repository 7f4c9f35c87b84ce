//! What of a pipeline the store depends on, and so what a changed pipeline file means for it.

use std::collections::BTreeMap;

use xxhash_rust::xxh3::xxh3_128;

use super::core::date;
use super::pieces::Shelf;
use crate::cluster::Layout;
use crate::pipeline::{Followed, Outlet, Pipeline, Rollup, RollupSource, Stream};
use crate::store::{Catalog, Definition, RollupState};
use crate::{Error, Result};

fn digest(text: &str) -> String {
    format!("{:032x}", xxh3_128(text.as_bytes()))
}

/// What a stream's stored rows depend on, in words that an error can show.
fn stored_form(pipeline: &Pipeline, stream: &Stream) -> String {
    let columns: Vec<_> = stream.columns.iter().map(|column| format!("{} {}", column.name, column.kind)).collect();
    format!("({}) by days of {} in {}", columns.join(", "), stream.columns[stream.time].name, pipeline.timezone.name())
}

/// What decides which of a stream's rows stand.
fn standing_form(stream: &Stream) -> String {
    format!("{} id {:?} within {}", stream.name, stream.id, stream.repeats_within.unwrap_or(-1))
}

/// The streams whose rows a rollup counts.
fn sources(pipeline: &Pipeline, source: RollupSource) -> Vec<usize> {
    match source {
        RollupSource::Stream(stream) => vec![stream],
        RollupSource::Events(session) => {
            pipeline.sessions[session].members.iter().map(|member| member.stream).collect()
        }
    }
}

fn rollup_signature(pipeline: &Pipeline, rollup: &Rollup) -> String {
    let parts = vec![rollup.sql.replace("\r\n", "\n").trim().to_owned(), rollup.lanes.to_string()];
    source_signature(pipeline, rollup.source, parts)
}

/// Differs when a feed's table has another meaning. A route goes on whatever changes.
pub fn outlet_signature(pipeline: &Pipeline, outlet: &Outlet, definition: &Definition) -> String {
    let names = || outlet.schema.fields().iter().map(|field| field.name().clone()).collect();
    match outlet.table {
        _ if outlet.route.is_some() => "route".to_owned(),
        Followed::Stream(stream) => source_signature(pipeline, RollupSource::Stream(stream), names()),
        Followed::Events(session) | Followed::Sessions(session) => {
            source_signature(pipeline, RollupSource::Events(session), names())
        }
        Followed::Rollup(_) => definition.rollups[&outlet.name].signature.clone(),
    }
}

/// Digests `parts` with all that decides the rows of a source.
fn source_signature(pipeline: &Pipeline, source: RollupSource, mut parts: Vec<String>) -> String {
    for stream in sources(pipeline, source).into_iter().map(|stream| &pipeline.streams[stream]) {
        parts.extend([stored_form(pipeline, stream), standing_form(stream)]);
    }
    if let RollupSource::Events(session) = source {
        let session = &pipeline.sessions[session];
        parts.extend(
            session.members.iter().map(|member| format!("{:?} {} {}", member.key, member.within, session.early)),
        );
    }
    digest(&parts.join("\n"))
}

/// The first day whose rows are all there, if any of these streams' rows have been deleted.
fn history_starts(catalog: &Catalog, streams: &[String]) -> Option<i32> {
    let tables = || streams.iter().filter_map(|stream| catalog.tables.get(stream));
    tables().any(|table| table.horizon.is_some()).then(|| tables().filter_map(|table| table.line).max())?
}

/// Refuses to drop or recompute a rollup that has outlived its rows.
fn check_no_loss(catalog: &Catalog, rollups: &BTreeMap<String, RollupState>) -> Result<()> {
    for (name, old) in &catalog.definition.rollups {
        let stays = rollups.get(name).is_some_and(|new| new.signature == old.signature);
        let starts = history_starts(catalog, &old.streams).filter(|&day| Some(day) > old.since.max(old.line));
        if let Some(day) = starts.filter(|_| !stays) {
            return Err(Error::Pipeline(format!(
                "the rollup `{name}`, or a stream or session under it, has changed or is gone, and its figures before {} \
                 cannot be computed again. Put it back and add the new one under another name, or lose them with --force",
                date(day)
            )));
        }
    }
    Ok(())
}

/// The definition under which to run a store. Fails if its stored rows do not fit the pipeline, or, without
/// `force`, if figures would be lost.
pub fn define(layout: &Layout, catalog: &Catalog, force: bool) -> Result<Definition> {
    let (pipeline, old) = (&*layout.pipeline, &catalog.definition);
    let (mut tables, mut rollups) = (old.tables.clone(), BTreeMap::new());
    for stream in &pipeline.streams {
        let form = stored_form(pipeline, stream);
        for table in Shelf::ALL.map(|shelf| shelf.table(&stream.name)) {
            let has_rows = catalog.tables.get(&table).is_some_and(|table| !table.days.is_empty());
            // Rejected rows have columns of their own.
            let fits = |stored: &String| *stored == form || !has_rows || table == Shelf::Rejected.table(&stream.name);
            if let Some(stored) = tables.insert(table.clone(), form.clone()).filter(|stored| !fits(stored)) {
                return Err(Error::Pipeline(format!(
                    "the store has rows of the stream `{}` as {stored}, and the pipeline says {form}. A stream's columns \
                     and time zone cannot change yet: put them back, give the stream a new name, or use a new store",
                    stream.name
                )));
            }
        }
    }
    for rollup in &pipeline.rollups {
        let signature = rollup_signature(pipeline, rollup);
        let kept = old.rollups.get(&rollup.name).filter(|state| state.signature == signature).cloned();
        let streams = sources(pipeline, rollup.source).into_iter().map(|stream| pipeline.streams[stream].name.clone());
        let streams: Vec<_> = streams.collect();
        let new = RollupState { signature, since: history_starts(catalog, &streams), line: None, streams };
        rollups.insert(rollup.name.clone(), kept.unwrap_or(new));
    }
    if !force {
        check_no_loss(catalog, &rollups)?;
    }
    let streams: Vec<_> = pipeline.streams.iter().map(|s| (stored_form(pipeline, s), standing_form(s))).collect();
    let labels: Vec<_> = (0..pipeline.sessions.len()).map(|session| &pipeline.sessions[session].name).collect();
    let signature = digest(&format!("{streams:?} {labels:?} {}", layout.describe_rows()));
    Ok(Definition { pipeline: pipeline.text().to_owned(), signature, tables, rollups })
}
