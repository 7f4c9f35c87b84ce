//! Reads `[report.NAME]`: a query that runs on a schedule, and where its answer goes.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use chrono::{Datelike, Days, NaiveDate};
use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule};
use datafusion::common::{TableReference, plan_err};
use datafusion::logical_expr::{LogicalTableSource, TableSource};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use serde_json::{Map, Value as Json};

use super::outlet::place;
use super::setting::{Checked, Fault, Setting, Table, find_word};
use super::value::{Value, web_request};
use super::{Followed, Pipeline};
use crate::Error;
use crate::sql::unknown;

const KEYS: [&str; 8] = ["schedule", "covers", "sql", "format", "to", "webhook", "headers", "keep"];
/// Those of a report request, less its period and what only an answer in JSON has.
const REQUEST_KEYS: [&str; 10] =
    ["model", "dimensions", "metrics", "filters", "having", "grain", "order", "limit", "compare", "details"];
const MOST_REPORTS: usize = 200;
const MOST_DAYS: u64 = 3660;
pub const KEEP_SECONDS: u32 = 7 * 86_400;
pub const LONGEST_KEEP_SECONDS: u32 = 90 * 86_400;

#[derive(Debug)]
pub struct ScheduledReport {
    pub name: String,
    pub schedule: Cron,
    pub covers: Covers,
    pub query: ReportQuery,
    /// Whether the query is told its period. If not, it reads whatever days it likes.
    pub is_dated: bool,
    /// Those that it reads, less dimensions and system tables.
    pub tables: Vec<Followed>,
    /// Or else CSV.
    pub is_parquet: bool,
    pub recipient: Recipient,
    pub keep_seconds: u32,
    /// The byte of the file at which it is declared.
    at: usize,
}

#[derive(Debug)]
pub enum ReportQuery {
    Sql(String),
    Request(Map<String, Json>),
}

#[derive(Debug)]
pub enum Recipient {
    /// A folder, or an `s3://` prefix.
    Files(String),
    Webhook {
        url: Value,
        headers: Vec<(String, Value)>,
    },
}

/// The days that a run is about, seen from the day on which it is due.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Covers {
    Today,
    /// So many whole days before.
    Before(u64),
    LastWeek,
    ThisMonth,
    LastMonth,
}

impl Covers {
    /// The first and the last day.
    pub fn days(self, due: NaiveDate) -> (NaiveDate, NaiveDate) {
        let back = |day: NaiveDate, days: u64| day - Days::new(days);
        let first_of_month = |day: NaiveDate| back(day, day.day0().into());
        let (monday, first) = (back(due, due.weekday().num_days_from_monday().into()), first_of_month(due));
        match self {
            Self::Today => (due, due),
            Self::Before(days) => (back(due, days), back(due, 1)),
            Self::LastWeek => (back(monday, 7), back(monday, 1)),
            Self::ThisMonth => (first, first + Days::new(u64::from(due.num_days_in_month()) - 1)),
            Self::LastMonth => (first_of_month(back(first, 1)), back(first, 1)),
        }
    }
}

/// The SQL with dates in place of `$from` and `$to`; `None` if it has neither.
pub fn with_days(sql: &str, from: NaiveDate, to: NaiveDate) -> Option<String> {
    let (mut filled, mut is_dated) = (String::new(), false);
    for token in Tokenizer::new(&GenericDialect, sql).with_unescape(false).tokenize().ok()? {
        let day = match &token {
            Token::Placeholder(name) if name == "$from" => Some(from),
            Token::Placeholder(name) if name == "$to" => Some(to),
            _ => None,
        };
        is_dated |= day.is_some();
        filled += &day.map_or_else(|| token.to_string(), |day| format!("(date '{day}')"));
    }
    is_dated.then_some(filled)
}

pub(super) fn read_all(setting: &Setting, pipeline: &Pipeline) -> Checked<Vec<ScheduledReport>> {
    let entries = setting.entries()?;
    if let Some(extra) = entries.get(MOST_REPORTS) {
        return Err(extra.fault(format!("a pipeline can have at most {MOST_REPORTS} reports")));
    }
    entries.iter().map(|entry| read(entry, pipeline)).collect()
}

fn read(setting: &Setting, pipeline: &Pipeline) -> Checked<ScheduledReport> {
    super::file::check_name(setting, "report")?;
    let table = setting.table(&[&KEYS[..], &REQUEST_KEYS].concat())?;
    let request: Vec<_> = table.settings.iter().filter(|one| REQUEST_KEYS.contains(&one.name)).collect();
    let (query, is_dated, tables) = match (table.get("sql"), request.first()) {
        (Some(sql), None) => read_sql(sql, pipeline)?,
        (None, Some(_)) => read_request(table.require("model")?, &request, pipeline)?,
        _ => return Err(setting.fault("a report has either `sql`, or `model` with its `dimensions` and `metrics`")),
    };
    if let Some(covers) = table.get("covers").filter(|_| !is_dated) {
        return Err(covers.fault("`covers` needs $from or $to in the `sql`, or a `model` that has a time"));
    }
    let formats = |setting: &Setting| setting.find("format", setting.text()?, ["csv", "parquet"].into_iter());
    let keep = |setting: &Setting| {
        let seconds = u32::try_from(setting.duration()? / crate::sql::SECOND).ok();
        let seconds = seconds.filter(|seconds| (1..=LONGEST_KEEP_SECONDS).contains(seconds));
        seconds.ok_or_else(|| setting.fault("`keep` is from \"1s\" to \"90d\""))
    };
    Ok(ScheduledReport {
        name: setting.name.to_owned(),
        schedule: schedule(table.require("schedule")?)?,
        covers: table.optional("covers", covers)?.unwrap_or(if is_dated { Covers::Before(1) } else { Covers::Today }),
        is_parquet: table.optional("format", formats)? == Some(1),
        recipient: recipient(&table)?,
        keep_seconds: table.optional("keep", keep)?.unwrap_or(KEEP_SECONDS),
        at: setting.key_at,
        query,
        is_dated,
        tables,
    })
}

fn read_sql(setting: &Setting, pipeline: &Pipeline) -> Checked<(ReportQuery, bool, Vec<Followed>)> {
    let (sql, dialect) = (setting.text()?, &pipeline.dialect);
    let dated = with_days(sql, NaiveDate::default(), NaiveDate::default());
    let (tables, is_unplanned) = (RefCell::new(Vec::new()), Cell::new(false));
    let find = |name: TableReference| {
        // Only a running server knows the columns of its system tables.
        is_unplanned.set(is_unplanned.get() || name.schema().is_some_and(|schema| schema != "public"));
        match pipeline.report_table(name.table()) {
            Ok((table, schema)) => {
                tables.borrow_mut().extend(table);
                Ok(Arc::new(LogicalTableSource::new(schema)) as Arc<dyn TableSource>)
            }
            Err(message) => plan_err!("{message}"),
        }
    };
    let planned = dialect.parse(dated.as_deref().unwrap_or(sql)).and_then(|statement| dialect.plan(statement, &find));
    if let Err(error) = planned.and_then(|plan| dialect.analyze(plan))
        && !is_unplanned.get()
    {
        return Err(setting.sql_fault(&error));
    }
    Ok((ReportQuery::Sql(sql.to_owned()), dated.is_some(), tables.into_inner()))
}

fn read_request(
    model: &Setting,
    keys: &[&Setting],
    pipeline: &Pipeline,
) -> Checked<(ReportQuery, bool, Vec<Followed>)> {
    let (table, schema) = pipeline.report_table(model.text()?).map_err(|message| model.fault(message))?;
    let is_time = |kind: &DataType| matches!(kind, DataType::Date32 | DataType::Timestamp(..));
    let is_dated = table.is_some() && schema.fields().iter().any(|field| is_time(field.data_type()));
    let request = keys.iter().map(|key| (key.name.to_owned(), key.json())).collect();
    Ok((ReportQuery::Request(request), is_dated, table.into_iter().collect()))
}

impl Pipeline {
    /// A mistake in a report that only its model can tell, on the line of the first name that the message quotes.
    pub(crate) fn report_fault(&self, report: &ScheduledReport, message: &str) -> Error {
        let own = self.text[report.at..].split("\n[").next().unwrap_or_default();
        let offset = message.split('`').nth(1).and_then(|name| find_word(own, name)).unwrap_or(0);
        let fault = Fault::new(report.at + offset, format!("in the report `{}`: {message}", report.name));
        Error::Pipeline(fault.show(&self.text, &self.file_name))
    }

    fn report_table(&self, name: &str) -> Result<(Option<Followed>, SchemaRef), String> {
        let tables = self.all_tables();
        let found = tables.iter().find(|table| table.0 == name).map(|(_, table, schema)| (*table, Arc::clone(schema)));
        found.ok_or_else(|| unknown("table", name, tables.iter().map(|table| table.0.as_str())))
    }
}

fn schedule(setting: &Setting) -> Checked<Cron> {
    const FORM: &str = "minute, hour, day, month and weekday, as in \"0 6 * * *\"";
    // As in cron, a job at set hours runs once on a day when the clocks change.
    let parser = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard).build();
    let text = setting.text()?;
    let cron = parser.parse(text).map_err(|error| setting.fault(format!("{error}; a `schedule` is {FORM}")))?;
    match cron.find_next_occurrence(&chrono::DateTime::UNIX_EPOCH, true) {
        Ok(_) => Ok(cron),
        Err(_) => Err(setting.fault(format!("{text:?} is never due; a `schedule` is {FORM}"))),
    }
}

fn covers(setting: &Setting) -> Checked<Covers> {
    let text = setting.text()?;
    let days = text.strip_suffix('d').and_then(|days| days.parse().ok()).filter(|days| (1..=MOST_DAYS).contains(days));
    Ok(match (text, days) {
        (_, Some(days)) => Covers::Before(days),
        ("yesterday", _) => Covers::Before(1),
        ("today", _) => Covers::Today,
        ("last week", _) => Covers::LastWeek,
        ("this month", _) => Covers::ThisMonth,
        ("last month", _) => Covers::LastMonth,
        _ => {
            return Err(setting.fault(
                "`covers` is \"yesterday\", \"today\", \"last week\", \"this month\", \"last month\", or a number of days \
                 such as \"7d\"",
            ));
        }
    })
}

fn recipient(table: &Table) -> Checked<Recipient> {
    match (table.get("to"), table.get("webhook"), table.get("headers")) {
        (Some(to), None, None) => place(to).map(Recipient::Files),
        (Some(_), None, Some(headers)) => Err(headers.fault("`headers` needs `webhook`")),
        (None, Some(url), _) => {
            let (url, headers) = web_request(url, table)?;
            Ok(Recipient::Webhook { url, headers })
        }
        _ => Err(table.owner.fault("a report needs one of `to`, a folder or an s3:// prefix, and `webhook`, a URL")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn day(text: &str) -> NaiveDate {
        text.parse().unwrap()
    }

    #[test]
    fn a_run_covers_days_seen_from_its_own() {
        let cases = [
            (Covers::Today, "2028-03-01", "2028-03-01"),
            (Covers::Before(7), "2028-02-23", "2028-02-29"),
            (Covers::LastWeek, "2028-02-21", "2028-02-27"),
            (Covers::ThisMonth, "2028-03-01", "2028-03-31"),
            (Covers::LastMonth, "2028-02-01", "2028-02-29"),
        ];
        for (covers, from, to) in cases {
            assert_eq!(covers.days(day("2028-03-01")), (day(from), day(to)), "{covers:?}");
        }
    }

    #[test]
    fn days_replace_placeholders_and_nothing_else() {
        let fill = |sql| with_days(sql, day("2026-03-01"), day("2026-03-02"));
        let filled = fill("select 'it''s $to', \"a\"\"b\" -- $to\nfrom t where d between $from and $to+1");
        let expected = "select 'it''s $to', \"a\"\"b\" -- $to\nfrom t where d between (date '2026-03-01') and (date '2026-03-02')+1";
        assert_eq!(filled.unwrap(), expected);
        assert_eq!(fill("select '$from', $total"), None);
    }
}
