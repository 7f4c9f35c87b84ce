//! What `SET` and `SHOW` see. The dialect is the same for every client, so most of it cannot be changed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::fault::{Fault, INVALID_VALUE, LIMIT_EXCEEDED, Outcome, UNDEFINED_OBJECT};

/// The version of Postgres whose catalog clients should expect.
pub const VERSION: &str = concat!("14.0 (trueup ", env!("CARGO_PKG_VERSION"), ")");
pub const APPLICATION_NAME: &str = "application_name";
pub const ISOLATION: &str = "transaction_isolation";
pub const DEFAULT_ISOLATION: &str = "default_transaction_isolation";
/// Weakest first. From the third on, a transaction reads one epoch.
const LEVELS: [&str; 4] = ["read uncommitted", "read committed", "repeatable read", "serializable"];
const STATEMENT_TIMEOUT: &str = "statement_timeout";
const MOST_BYTES: usize = 4096;

/// Told to every client as it connects.
const ANNOUNCED: &[(&str, &str)] = &[
    ("server_version", VERSION),
    ("server_encoding", "UTF8"),
    ("client_encoding", "UTF8"),
    ("DateStyle", "ISO, MDY"),
    ("IntervalStyle", "postgres"),
    ("integer_datetimes", "on"),
    ("standard_conforming_strings", "on"),
    ("is_superuser", "off"),
];
const FIXED: &[(&str, &str)] = &[
    ("server_version_num", "140000"),
    ("search_path", "public"),
    ("role", "none"),
    ("bytea_output", "hex"),
    ("lc_collate", "C"),
    ("lc_ctype", "C"),
    ("max_identifier_length", "63"),
    ("max_index_keys", "32"),
    ("default_table_access_method", "heap"),
    ("transaction_read_only", "on"),
];
const DEFAULTS: &[(&str, &str)] =
    &[(APPLICATION_NAME, ""), (STATEMENT_TIMEOUT, "0"), ("extra_float_digits", "1"), (DEFAULT_ISOLATION, LEVELS[1])];

/// Cheap to copy, as a transaction does.
#[derive(Clone)]
pub struct Settings {
    zone: &'static str,
    chosen: Arc<BTreeMap<String, String>>,
}

impl Settings {
    /// `asked` is from the startup packet, where drivers state their own zone and encoding without being told to.
    /// They heed the answer, so what cannot be had is left out in silence.
    pub fn new(zone: &'static str, asked: &[(String, String)]) -> Outcome<Self> {
        let mut settings = Self { zone, chosen: Arc::default() };
        let options = asked.iter().find(|(name, _)| name == "options").map_or("", |(_, options)| options);
        // A space after a backslash is part of its value.
        let flags: Vec<_> =
            options.replace("\\ ", "\0").split_whitespace().map(|flag| flag.replace('\0', " ")).collect();
        let flags =
            flags.iter().filter_map(|flag| flag.trim_start_matches("-c").trim_start_matches('-').split_once('='));
        for (name, value) in asked.iter().map(|(name, value)| (name.as_str(), value.as_str())).chain(flags) {
            if !["user", "database", "options"].contains(&name) {
                settings.set(&name.to_lowercase(), Some(value))?;
            }
        }
        Ok(settings)
    }

    pub fn announced(&self) -> impl Iterator<Item = (&'static str, &'static str)> + use<> {
        ANNOUNCED.iter().copied().chain([("TimeZone", self.zone)])
    }

    fn fixed(&self) -> impl Iterator<Item = (&'static str, &'static str)> + use<> {
        self.announced().chain(FIXED.iter().copied())
    }

    pub fn all(&self) -> BTreeMap<&str, &str> {
        let mut all: BTreeMap<&str, &str> = self.fixed().chain(DEFAULTS.iter().copied()).collect();
        all.extend(self.chosen.iter().map(|(name, value)| (name.as_str(), value.as_str())));
        all.insert(ISOLATION, self.isolation());
        all
    }

    pub fn isolation(&self) -> &str {
        self.chosen(ISOLATION).or(self.chosen(DEFAULT_ISOLATION)).unwrap_or(LEVELS[1])
    }

    pub fn repeats_reads(&self) -> bool {
        LEVELS[2..].contains(&self.isolation())
    }

    /// The name as Postgres spells it, and the value.
    pub fn get(&self, name: &str) -> Outcome<(&str, &str)> {
        let found = self.all().into_iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        found.ok_or_else(|| Fault::new(UNDEFINED_OBJECT, format!("unknown setting `{name}`; SHOW ALL lists them")))
    }

    pub fn chosen(&self, name: &str) -> Option<&str> {
        self.chosen.get(name).map(String::as_str)
    }

    /// Gives a warning if the setting stays as it is.
    pub fn set(&mut self, name: &str, value: Option<&str>) -> Outcome<Option<Fault>> {
        let Some(value) = value else {
            Arc::make_mut(&mut self.chosen).remove(name);
            return Ok(None);
        };
        let value = if [ISOLATION, DEFAULT_ISOLATION].contains(&name) { level(value)? } else { value };
        if let Some((name, fixed)) = self.fixed().find(|(known, _)| known.eq_ignore_ascii_case(name)) {
            let plain = |text: &str| text.to_lowercase().replace('-', "");
            let is_same = plain(fixed) == plain(value) || (name == "DateStyle" && plain(value) == "iso");
            return Ok((!is_same).then(|| Fault::new("01000", format!("{name} cannot be changed, and stays {fixed}"))));
        }
        if name == STATEMENT_TIMEOUT && duration(value).is_none() {
            return Err(Fault::new(
                INVALID_VALUE,
                format!("{name} is a time like 500 (milliseconds), '30s' or '5min'"),
            ));
        }
        let others = self.chosen.iter().filter(|(other, _)| *other != name);
        if others.map(|(name, value)| name.len() + value.len()).sum::<usize>() + name.len() + value.len() > MOST_BYTES {
            return Err(Fault::new(LIMIT_EXCEEDED, format!("a session's settings take at most {MOST_BYTES} bytes")));
        }
        Arc::make_mut(&mut self.chosen).insert(name.to_owned(), value.replace('\0', ""));
        Ok(None)
    }

    pub fn statement_timeout(&self) -> Option<Duration> {
        self.chosen(STATEMENT_TIMEOUT).and_then(duration).filter(|timeout| !timeout.is_zero())
    }
}

fn level(text: &str) -> Outcome<&'static str> {
    let wrong = || Fault::new(INVALID_VALUE, format!("a level of isolation is one of {}", LEVELS.join(", ")));
    LEVELS.into_iter().find(|level| level.eq_ignore_ascii_case(text)).ok_or_else(wrong)
}

fn duration(text: &str) -> Option<Duration> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let units = [("", 1e-3), ("us", 1e-6), ("ms", 1e-3), ("s", 1.0), ("min", 60.0), ("h", 3600.0), ("d", 86400.0)];
    let (_, seconds) = units.into_iter().find(|(name, _)| *name == unit.trim())?;
    Duration::try_from_secs_f64(number.trim().parse::<f64>().ok()? * seconds).ok()
}
