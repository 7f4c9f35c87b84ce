//! The top level of the pipeline file, and the names of its tables.

use std::collections::HashMap;

use chrono_tz::{TZ_VARIANTS, Tz};

use super::setting::{Checked, Fault, Setting, Table};
use super::{Pipeline, Session, dimension, outlet, rollup, session, stream};
use crate::sql::{Dialect, unknown};

pub const MAX_BYTES: usize = 1 << 20;
/// Of each kind.
const MAX_TABLES: usize = 200;
const MAX_NAME_BYTES: usize = 64;

pub fn parse(text: &str, file_name: &str) -> Checked<Pipeline> {
    if text.len() > MAX_BYTES {
        return Err(Fault::new(0, format!("the file is larger than the limit of {MAX_BYTES} bytes")));
    }
    let document = Setting::document(text)?;
    let file = Setting::root(&document, text).table(&[
        "timezone",
        "stream",
        "session",
        "dimension",
        "rollup",
        "feed",
        "route",
        "report",
        "access",
    ])?;
    let timezone = file.optional("timezone", timezone)?.unwrap_or(Tz::UTC);

    let mut names = TableNames::default();
    let streams = names.declare(&file, "stream", &[""])?;
    let sessions = names.declare(&file, "session", &["_events", "_sessions"])?;
    let dimensions = names.declare(&file, "dimension", &[""])?;
    let rollups = names.declare(&file, "rollup", &[""])?;
    let routes = names.declare(&file, "route", &[""])?;
    if streams.is_empty() {
        return Err(Fault::new(0, "there is no stream: add a table [stream.NAME] with `time` and `columns`"));
    }

    let streams = streams.iter().map(|setting| stream::declare(setting, timezone)).collect::<Checked<Vec<_>>>()?;
    let (mut streams, formulas): (Vec<_>, Vec<_>) = streams.into_iter().unzip();
    let sessions =
        sessions.iter().map(|setting| session::read(setting, &streams, timezone)).collect::<Checked<Vec<_>>>()?;

    let dimensions = dimensions.iter().map(|setting| dimension::declare(setting, timezone));
    let (mut dimensions, dimension_formulas): (Vec<_>, Vec<_>) = dimensions.collect::<Checked<_>>()?;

    let inputs = streams.iter().chain(dimensions.iter().map(|dimension| &dimension.rows));
    let stream_columns = inputs.flat_map(|input| &input.columns).map(|column| column.name.clone());
    let event_columns = sessions.iter().flat_map(|session| &session.events).map(|column| column.name.clone());
    let tallies = streams.iter().map(Session::first_time_column);
    let declared =
        names.owners.into_values().map(|(name, _)| name).chain(stream_columns).chain(event_columns).chain(tallies);
    let dialect = Dialect::new(timezone, declared).map_err(|error| file.owner.sql_fault(&error))?;
    for (stream, formulas) in streams.iter_mut().zip(formulas) {
        formulas.plan(stream, &dialect)?;
    }
    for (dimension, formulas) in dimensions.iter_mut().zip(dimension_formulas) {
        formulas.plan(&mut dimension.rows, &dialect)?;
    }

    let mut pipeline = Pipeline {
        text: text.to_owned(),
        file_name: file_name.to_owned(),
        timezone,
        streams,
        sessions,
        dimensions,
        rollups: Vec::new(),
        outlets: Vec::new(),
        reports: Vec::new(),
        access: file.optional("access", super::access::read)?.unwrap_or_default(),
        dialect,
    };
    pipeline.rollups = rollups.iter().map(|setting| rollup::read(setting, &pipeline)).collect::<Checked<_>>()?;
    for feed in file.optional("feed", Setting::entries)?.unwrap_or_default() {
        pipeline.outlets.push(outlet::read_feed(&feed, &pipeline)?.into());
    }
    for route in &routes {
        pipeline.outlets.push(outlet::read_route(route, &pipeline)?.into());
    }
    pipeline.reports = file.optional("report", |all| super::report::read_all(all, &pipeline))?.unwrap_or_default();
    Ok(pipeline)
}

fn timezone(setting: &Setting) -> Checked<Tz> {
    let name = setting.text()?;
    name.parse().map_err(|_| {
        let ends_alike =
            |zone: &&Tz| zone.name().rsplit('/').next().is_some_and(|city| city.eq_ignore_ascii_case(name));
        setting.fault(match TZ_VARIANTS.iter().find(ends_alike) {
            Some(zone) => format!("unknown time zone `{name}`; did you mean `{zone}`?"),
            None => unknown("time zone", name, TZ_VARIANTS.iter().map(|zone| zone.name())),
        })
    })
}

pub fn check_name(setting: &Setting, kind: &str) -> Checked<()> {
    let name = setting.name;
    if !setting.is_table() {
        return Err(setting.fault(format!("`{name}` must be in a table with a name, as in [{kind}.NAME]")));
    }
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-');
    if !is_plain || !name.starts_with(|c: char| c.is_ascii_alphanumeric()) || name.len() > MAX_NAME_BYTES {
        return Err(setting.fault(format!(
            "{name:?} cannot name a {kind}: use up to {MAX_NAME_BYTES} ASCII letters, digits, `_` and `-`, \
             beginning with a letter or digit"
        )));
    }
    Ok(())
}

/// Each table's name and what made it, by the name in lower case: some file systems ignore case.
#[derive(Default)]
struct TableNames {
    owners: HashMap<String, (String, String)>,
}

impl TableNames {
    /// The entries of one `kind`, each of which makes a table for each of `suffixes`.
    fn declare<'a>(&mut self, file: &Table<'a>, kind: &str, suffixes: &[&str]) -> Checked<Vec<Setting<'a>>> {
        let settings = file.optional(kind, Setting::entries)?.unwrap_or_default();
        if let Some(extra) = settings.get(MAX_TABLES) {
            return Err(extra.fault(format!("a pipeline can have at most {MAX_TABLES} {kind}s")));
        }
        for setting in &settings {
            check_name(setting, kind)?;
            let name = setting.name;
            for table in suffixes.iter().map(|suffix| format!("{name}{suffix}")) {
                let folded = table.to_ascii_lowercase();
                if ["system", "information_schema"].contains(&folded.as_str()) {
                    return Err(setting.fault(format!("the name `{table}` is reserved: choose another")));
                }
                if let Some((_, owner)) = self.owners.insert(folded, (table.clone(), format!("{kind} `{name}`"))) {
                    return Err(setting.fault(format!("the table name `{table}` is taken by the {owner}: rename one")));
                }
            }
        }
        Ok(settings)
    }
}
