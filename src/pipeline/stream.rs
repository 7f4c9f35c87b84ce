//! Reads `[stream.NAME]`.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use chrono::format::{Item, StrftimeItems};
use chrono_tz::Tz;

use super::setting::{Checked, Setting, Table};
use super::{Column, ColumnType, CsvOptions, KafkaSource, Stream, Watch};
use crate::sql::{Dialect, unknown};

pub const MAX_COLUMNS: usize = 1000;
const KEYS: [&str; 11] = [
    "time",
    "columns",
    "id",
    "repeats_within",
    "unnest",
    "where",
    "csv",
    "keep_undeclared",
    "retention",
    "kafka",
    "watch",
];

/// A stream's SQL, which can be planned once every name in the file is known.
pub struct Formulas<'a> {
    computed: Vec<Option<Setting<'a>>>,
    filter: Option<Setting<'a>>,
}

pub fn declare<'a>(setting: &Setting<'a>, zone: Tz) -> Checked<(Stream, Formulas<'a>)> {
    let table = setting.table(&KEYS)?;
    let (stream, formulas) = declare_columns(&table, zone)?;
    let columns = &stream.columns;

    let time_setting = table.require("time")?;
    let time = find_column(time_setting, columns)?;
    let Column { name, kind, .. } = &columns[time];
    if *kind != ColumnType::Timestamp {
        return Err(time_setting.fault(format!("the time column `{name}` is of type {kind}: declare it as timestamp")));
    }
    let id = table.optional("id", |id| find_columns(id, columns))?.unwrap_or_default();
    if let Some(setting) = table.get("repeats_within").filter(|_| id.is_empty()) {
        return Err(setting.fault("`repeats_within` needs `id`, the columns that tell a repeat"));
    }

    let stream = Stream {
        time,
        id,
        repeats_within: table.optional("repeats_within", Setting::duration)?,
        unnest: table.optional("unnest", path)?,
        keep_undeclared: table.optional("keep_undeclared", Setting::flag)?.unwrap_or(true),
        retention: table.optional("retention", Setting::retention)?,
        kafka: table.optional("kafka", |kafka| KafkaSource::read(kafka, setting.name))?,
        watch: table.optional("watch", Watch::read)?,
        ..stream
    };
    Ok((stream, formulas))
}

/// What streams and dimensions have in common: columns, and how they are read.
pub fn declare_columns<'a>(table: &Table<'a>, zone: Tz) -> Checked<(Stream, Formulas<'a>)> {
    let entries = table.require("columns")?.entries()?;
    check_column_names(&entries)?;
    let (columns, computed): (Vec<_>, Vec<_>) = entries.iter().map(column).collect::<Checked<_>>()?;
    let fields = columns.iter().map(|column| Field::new(&column.name, column.kind.data_type(zone), true));
    let stream = Stream {
        name: table.owner.name.to_owned(),
        schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())),
        columns,
        time: 0,
        id: Vec::new(),
        repeats_within: None,
        unnest: None,
        filter_sql: table.optional("where", |sql| sql.text().map(|text| text.trim().to_owned()))?,
        filter: None,
        csv: table.optional("csv", csv)?.unwrap_or(CsvOptions { delimiter: None, header: true, null: Vec::new() }),
        keep_undeclared: false,
        retention: None,
        kafka: None,
        watch: None,
    };
    Ok((stream, Formulas { computed, filter: table.get("where").cloned() }))
}

impl Formulas<'_> {
    pub fn plan(self, stream: &mut Stream, dialect: &Dialect) -> Checked<()> {
        let schema = &stream.schema;
        let plan = |sql: &Setting, target| {
            dialect.expression(sql.text()?, schema, target).map_err(|error| sql.sql_fault(&error))
        };
        for (index, sql) in self.computed.iter().enumerate() {
            let Some(sql) = sql else { continue };
            let expression = plan(sql, Some(schema.field(index).data_type()))?;
            if let Some(later) =
                expression.columns().into_iter().find(|&used| used >= index && self.computed[used].is_some())
            {
                let name = &stream.columns[later].name;
                return Err(sql.fault(if later == index {
                    format!(
                        "`{name}` is computed from itself: read the field into another column with `from`, and use that"
                    )
                } else {
                    format!("`{name}` is computed later: declare it before the columns that use it")
                }));
            }
            stream.columns[index].computed = Some(expression);
        }
        stream.filter = self.filter.map(|sql| plan(&sql, None)).transpose()?;
        Ok(())
    }
}

fn find_column(setting: &Setting, columns: &[Column]) -> Checked<usize> {
    setting.find("column", setting.text()?, columns.iter().map(|column| column.name.as_str()))
}

/// The positions of a list of column names.
pub fn find_columns(setting: &Setting, columns: &[Column]) -> Checked<Vec<usize>> {
    column_list(setting)?.iter().map(|name| find_column(name, columns)).collect()
}

/// One or more different names.
pub fn column_list<'a>(setting: &Setting<'a>) -> Checked<Vec<Setting<'a>>> {
    let (names, mut seen) = (setting.list(), HashSet::new());
    for name in &names {
        if !seen.insert(name.text()?) {
            return Err(name.fault(format!("`{}` is listed twice", name.text()?)));
        }
    }
    if names.is_empty() {
        return Err(setting.fault(format!("`{}` needs at least one column", setting.name)));
    }
    Ok(names)
}

fn check_column_names(entries: &[Setting]) -> Checked<()> {
    if let Some(extra) = entries.get(MAX_COLUMNS) {
        return Err(extra.fault(format!("a stream can have at most {MAX_COLUMNS} columns")));
    }
    let mut seen = HashSet::new();
    for entry in entries {
        let (name, folded) = (entry.name, entry.name.to_lowercase());
        if name.is_empty() || name.len() > 255 || name.contains(char::is_control) {
            return Err(entry.fault("a column's name has 1 to 255 bytes and no control characters"));
        }
        if folded.starts_with("_trueup") {
            return Err(entry.fault("names that begin with `_trueup` are reserved: choose another, and use `from`"));
        }
        if !seen.insert(folded) {
            return Err(
                entry.fault(format!("`{name}` differs from another column only in case: rename it, and use `from`"))
            );
        }
    }
    Ok(())
}

/// The column, and its `sql`.
fn column<'a>(setting: &Setting<'a>) -> Checked<(Column, Option<Setting<'a>>)> {
    let name = setting.name.to_owned();
    if !setting.is_table() {
        return Ok((
            Column {
                name,
                kind: column_type(setting)?,
                from: None,
                format: None,
                sql: None,
                computed: None,
                optional: false,
            },
            None,
        ));
    }
    let table = setting.table(&["type", "from", "format", "sql", "optional"])?;
    let kind = column_type(table.require("type")?)?;
    let sql = table.get("sql").cloned();
    if let Some(other) = table.get("from").or(table.get("format")).filter(|_| sql.is_some()) {
        return Err(other.fault(format!("a column with `sql` is not read from the input: remove `{}`", other.name)));
    }
    let column = Column {
        from: table.optional("from", path)?.filter(|from| *from != name),
        format: table.optional("format", |format| time_format(format, kind))?,
        optional: table.optional("optional", Setting::flag)?.unwrap_or(false),
        sql: table.optional("sql", |sql| sql.text().map(str::to_owned))?,
        computed: None,
        name,
        kind,
    };
    Ok((column, sql))
}

fn column_type(setting: &Setting) -> Checked<ColumnType> {
    use ColumnType::{Bool, Float, Int, Text, Timestamp};
    let written = setting.text()?;
    let name = written.replace(' ', "").to_ascii_lowercase();
    if let Some(kind) = [Text, Int, Float, Bool, Timestamp].into_iter().find(|kind| kind.to_string() == name) {
        return Ok(kind);
    }
    if let Some(rest) = name.strip_prefix("decimal") {
        let numbers = rest.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')?.split_once(','));
        return match numbers.map(|(precision, scale)| (precision.parse::<u8>(), scale.parse::<u8>())) {
            Some((Ok(precision @ 1..=38), Ok(scale))) if scale <= precision => {
                Ok(ColumnType::Decimal { precision, scale: scale as i8 })
            }
            _ => Err(setting.fault("write decimal(p,s), with p digits in all (1 to 38) and s of them after the point")),
        };
    }
    let meant: &[&str] = match name.as_str() {
        "string" | "str" | "varchar" => &["text"],
        "integer" | "bigint" | "long" | "int64" => &["int"],
        "double" | "real" => &["float"],
        "datetime" | "time" | "date" => &["timestamp"],
        _ => &["text", "int", "float", "bool", "timestamp", "decimal(p,s)"],
    };
    Err(setting.fault(match meant {
        [meant] => format!("unknown type `{written}`; did you mean `{meant}`?"),
        all => unknown("type", written, all.iter().copied()),
    }))
}

fn time_format(setting: &Setting, kind: ColumnType) -> Checked<String> {
    let format = setting.text()?;
    if kind != ColumnType::Timestamp {
        return Err(setting.fault(format!("`format` is for timestamp columns, and this one is of type {kind}")));
    }
    if !format.contains('%') || StrftimeItems::new(format).any(|item| item == Item::Error) {
        return Err(setting.fault(format!("{format:?} is not a strftime format, such as \"%Y-%m-%d %H:%M:%S%.f\"")));
    }
    Ok(format.to_owned())
}

fn path(setting: &Setting) -> Checked<String> {
    let path = setting.text()?;
    if path.split('.').any(str::is_empty) {
        return Err(setting.fault(format!("{path:?} is not a path of field names, such as \"device.os\"")));
    }
    Ok(path.to_owned())
}

fn csv(setting: &Setting) -> Checked<CsvOptions> {
    let table = setting.table(&["delimiter", "header", "null"])?;
    let delimiter = |setting: &Setting| match setting.text()?.as_bytes() {
        &[byte] if !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => {
            Err(setting.fault("`delimiter` must be one ASCII character, and no quote or line break; a tab is \"\\t\""))
        }
    };
    let texts = |setting: &Setting| setting.list().iter().map(|text| Ok(text.text()?.to_owned())).collect();
    Ok(CsvOptions {
        delimiter: table.optional("delimiter", delimiter)?,
        header: table.optional("header", Setting::flag)?.unwrap_or(true),
        null: table.optional("null", texts)?.unwrap_or_default(),
    })
}
