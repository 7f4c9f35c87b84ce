//! Values of the TOML file that know their place in it, so that every error can show its line.

use std::ops::Range;
use std::time::Duration;

use datafusion::error::DataFusionError;
use toml::de::{DeTable, DeValue};

use crate::sql::{Mistake, Place, unknown};

const MICROS: [(&str, i64); 5] =
    [("ms", 1000), ("s", 1_000_000), ("m", 60_000_000), ("h", 3_600_000_000), ("d", 86_400_000_000)];
/// A thousand years, which leaves room to add durations to times.
const MAX_DAYS: i64 = 365_000;
const DURATION: &str = "a whole number and a unit (ms, s, m, h or d) in quotes, as in \"30d\"";
/// The characters of a line that an error shows.
const SHOWN: usize = 200;

/// What is wrong with the file, and at which byte.
#[derive(Debug)]
pub struct Fault {
    at: usize,
    message: String,
    /// The line is not to be shown.
    is_secret: bool,
}

pub type Checked<T> = Result<T, Fault>;

impl Fault {
    pub fn new(at: usize, message: impl Into<String>) -> Self {
        Self { at, message: message.into(), is_secret: false }
    }

    pub fn show(&self, text: &str, file_name: &str) -> String {
        let before = &text[..text.floor_char_boundary(self.at.min(text.trim_end().len()))];
        let number = before.matches('\n').count() + 1;
        if self.is_secret {
            return format!("{file_name}:{number}: {}", self.message);
        }
        let line = text[before.rfind('\n').map_or(0, |end| end + 1)..].lines().next().unwrap_or_default();
        let line = line.trim_start_matches('\u{feff}').chars().filter(|c| !c.is_control() || *c == '\t');
        format!("{file_name}:{number}: {}\n{number:>5} | {}", self.message, line.take(SHOWN).collect::<String>())
    }
}

/// A key and its value.
#[derive(Clone)]
pub struct Setting<'a> {
    pub name: &'a str,
    value: &'a DeValue<'a>,
    pub key_at: usize,
    span: Range<usize>,
    file: &'a str,
}

/// The settings of a table, in the order of the file.
pub struct Table<'a> {
    pub owner: Setting<'a>,
    pub settings: Vec<Setting<'a>>,
}

impl<'a> Table<'a> {
    pub fn get(&self, name: &str) -> Option<&Setting<'a>> {
        self.settings.iter().find(|setting| setting.name == name)
    }

    pub fn require(&self, name: &str) -> Checked<&Setting<'a>> {
        self.get(name).ok_or_else(|| self.owner.fault(format!("`{}` needs the key `{name}`", self.owner.name)))
    }

    pub fn optional<T>(&self, name: &str, read: impl FnOnce(&Setting<'a>) -> Checked<T>) -> Checked<Option<T>> {
        self.get(name).map(read).transpose()
    }
}

impl<'a> Setting<'a> {
    pub fn document(file: &'a str) -> Checked<DeValue<'a>> {
        match DeTable::parse(file) {
            Ok(table) => Ok(DeValue::Table(table.into_inner())),
            Err(error) => Err(Fault::new(error.span().map_or(0, |span| span.start), error.message())),
        }
    }

    pub fn root(document: &'a DeValue<'a>, file: &'a str) -> Self {
        Self { name: "the file", value: document, key_at: 0, span: 0..0, file }
    }

    pub fn fault(&self, message: impl Into<String>) -> Fault {
        Fault::new(self.key_at, message)
    }

    /// A fault on a line that may hold a secret.
    pub fn secret_fault(&self, message: impl Into<String>) -> Fault {
        Fault { is_secret: true, ..self.fault(message) }
    }

    /// An error in the SQL that is this value, on the line of the SQL where that can be told.
    pub fn sql_fault(&self, error: &DataFusionError) -> Fault {
        let mistake = Mistake::from(error);
        let written = self.file.get(self.span.clone()).unwrap_or_default();
        let offset = match mistake.place() {
            Some(Place::Line(number)) => {
                // TOML drops a line break that follows the opening quotes.
                let dropped = written.trim_start_matches(['"', '\'']).starts_with(['\r', '\n']);
                let lines_before = number.saturating_sub(1) + usize::from(dropped);
                Some(written.split_inclusive('\n').take(lines_before).map(str::len).sum::<usize>().min(written.len()))
            }
            Some(Place::Word(word)) => find_word(&written.to_ascii_lowercase(), &word.to_ascii_lowercase()),
            None => None,
        };
        Fault::new(self.span.start + offset.unwrap_or(0), mistake.message)
    }

    fn expected(&self, what: &str) -> Fault {
        self.fault(format!("`{}` must be {what}, not a TOML {}", self.name, self.value.type_str()))
    }

    pub fn is_table(&self) -> bool {
        self.value.is_table()
    }

    /// A table whose keys are names of the user's choice.
    pub fn entries(&self) -> Checked<Vec<Setting<'a>>> {
        let table = self.value.as_table().ok_or_else(|| self.expected("a table"))?;
        let entries = table.iter().map(|(key, value)| Setting {
            name: key.get_ref(),
            value: value.get_ref(),
            key_at: key.span().start,
            span: value.span(),
            file: self.file,
        });
        Ok(entries.collect())
    }

    /// A table with only these keys.
    pub fn table(&self, keys: &[&str]) -> Checked<Table<'a>> {
        let settings = self.entries()?;
        match settings.iter().find(|setting| !keys.contains(&setting.name)) {
            Some(other) => Err(other.fault(unknown("key", other.name, keys.iter().copied()))),
            None => Ok(Table { owner: self.clone(), settings }),
        }
    }

    /// The elements of an array. A lone value is a list of one.
    pub fn list(&self) -> Vec<Setting<'a>> {
        let Some(elements) = self.value.as_array() else { return vec![self.clone()] };
        let element = |value: &'a toml::Spanned<DeValue<'a>>| Setting {
            value: value.get_ref(),
            key_at: value.span().start,
            span: value.span(),
            ..*self
        };
        elements.iter().map(element).collect()
    }

    pub fn text(&self) -> Checked<&'a str> {
        self.value.as_str().ok_or_else(|| self.expected("text in quotes"))
    }

    /// Text, a whole number or a flag, as text.
    pub fn scalar(&self) -> Checked<String> {
        match self.value {
            DeValue::Integer(number) => Ok(number.to_string()),
            DeValue::Boolean(flag) => Ok(flag.to_string()),
            _ => self.text().map(str::to_owned),
        }
    }

    pub fn flag(&self) -> Checked<bool> {
        self.value.as_bool().ok_or_else(|| self.expected("true or false"))
    }

    /// The position of `name` among the `known` names of some `kind` of thing.
    pub fn find<'k>(&self, kind: &str, name: &str, known: impl Iterator<Item = &'k str> + Clone) -> Checked<usize> {
        known.clone().position(|other| other == name).ok_or_else(|| self.fault(unknown(kind, name, known)))
    }

    /// In microseconds.
    pub fn duration(&self) -> Checked<i64> {
        let text = self.value.as_str().ok_or_else(|| self.expected(DURATION))?;
        parse_duration(text).map_err(|why| self.fault(why))
    }

    /// The value as a request would have it. Dates and fractions are text.
    pub fn json(&self) -> serde_json::Value {
        match self.value {
            DeValue::String(text) => text.as_ref().into(),
            DeValue::Boolean(flag) => (*flag).into(),
            DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix())
                .map_or_else(|_| number.to_string().into(), Into::into),
            DeValue::Float(number) => number.as_str().into(),
            DeValue::Datetime(time) => time.to_string().into(),
            DeValue::Array(_) => self.list().iter().map(Self::json).collect(),
            DeValue::Table(_) => self.entries().into_iter().flatten().map(|entry| (entry.name, entry.json())).collect(),
        }
    }

    /// A duration that is not zero.
    pub fn pause(&self) -> Checked<Duration> {
        match self.duration()? {
            0 => Err(self.fault(format!("`{}` must be more than zero", self.name))),
            micros => Ok(Duration::from_micros(micros.unsigned_abs())),
        }
    }

    pub fn retention(&self) -> Checked<i64> {
        match self.duration()? {
            0 => Err(self.fault("a retention of zero would keep nothing: leave it out to keep rows for ever")),
            duration => Ok(duration),
        }
    }
}

/// In microseconds.
pub fn parse_duration(text: &str) -> Result<i64, String> {
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let Some((_, micros)) = MICROS.iter().find(|(name, _)| *name == unit && !digits.is_empty()) else {
        return Err(format!("{text:?} is not a duration: write {DURATION}"));
    };
    let duration = digits.parse::<i64>().ok().and_then(|count| count.checked_mul(*micros));
    duration
        .filter(|&duration| duration <= MAX_DAYS * 86_400_000_000)
        .ok_or_else(|| format!("{text:?} is too long: the limit is \"{MAX_DAYS}d\""))
}

pub fn find_word(text: &str, word: &str) -> Option<usize> {
    let continues = |c: char| c.is_alphanumeric() || c == '_';
    let mut starts = text.match_indices(word).map(|(start, _)| start);
    starts.find(|&start| !text[..start].ends_with(continues) && !text[start + word.len()..].starts_with(continues))
}
