//! Splits a client's text into statements, and reads those that concern its session and not the data.

use std::sync::Arc;

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::copy::CopyOut;
use super::fault::{Fault, LIMIT_EXCEEDED, Outcome, PROTOCOL_VIOLATION, SYNTAX_ERROR, unsupported};
use super::request::short_name;
use super::settings::{DEFAULT_ISOLATION, ISOLATION};
use crate::sql::{Places, statements, tokenize};

const MOST_STATEMENTS: usize = 1000;
/// As many as a message can give values for.
const MOST_PARAMETERS: usize = u16::MAX as usize;

#[derive(Clone)]
pub enum Command {
    Empty,
    /// Anything for the planner, which refuses what would write.
    Query(Arc<str>),
    Copy(Arc<CopyOut>),
    /// With its level of isolation, if it names one.
    Begin(Option<String>),
    Commit,
    Rollback,
    Savepoint(String),
    Release(String),
    RollbackTo(String),
    /// Without a value, back to the one that the session began with.
    Set {
        name: String,
        value: Option<String>,
        is_local: bool,
    },
    ResetAll,
    Show(String),
    Declare {
        name: String,
        sql: Arc<str>,
        is_held: bool,
    },
    Fetch {
        name: String,
        most_rows: Option<usize>,
    },
    /// Without a name, all.
    Close(Option<String>),
    Deallocate(Option<String>),
    Discard,
    /// Asks for what is so already. This is its tag.
    Nothing(&'static str),
}

/// Each statement with the number of its parameters, or else why it is refused when its turn comes.
pub fn split(text: &str) -> Outcome<Vec<Outcome<(Command, usize)>>> {
    let (tokens, mut places) = (tokenize(text)?, Places::new(text));
    if statements(&tokens).count() > MOST_STATEMENTS {
        return Err(Fault::new(LIMIT_EXCEEDED, format!("one message has at most {MOST_STATEMENTS} statements")));
    }
    Ok(statements(&tokens).map(|tokens| Ok((read(tokens, &mut places)?, count_parameters(tokens)?))).collect())
}

fn count_parameters(tokens: &[TokenWithSpan]) -> Outcome<usize> {
    let numbers = tokens.iter().filter_map(|token| match &token.token {
        Token::Placeholder(name) => parameter_index(name),
        _ => None,
    });
    match numbers.max().map_or(0, |index| index + 1) {
        count @ ..=MOST_PARAMETERS => Ok(count),
        _ => Err(Fault::new(PROTOCOL_VIOLATION, format!("a statement has at most {MOST_PARAMETERS} parameters"))),
    }
}

/// 0 for `$1`.
pub fn parameter_index(name: &str) -> Option<usize> {
    name.strip_prefix('$')?.parse::<usize>().ok()?.checked_sub(1)
}

pub fn spell(token: &TokenWithSpan) -> String {
    match &token.token {
        Token::Word(word) if word.quote_style.is_none() => word.value.to_lowercase(),
        Token::Word(word) => word.value.clone(),
        Token::SingleQuotedString(text) | Token::EscapedStringLiteral(text) => text.clone(),
        other => other.to_string(),
    }
}

fn read(tokens: &[TokenWithSpan], places: &mut Places) -> Outcome<Command> {
    if matches!(spell(&tokens[0]).as_str(), "select" | "with") {
        return Ok(Command::Query(places.text_of(tokens).into()));
    }
    let words: Vec<_> = tokens.iter().map(spell).collect();
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    let named = |name: &str| (name != "all").then(|| short_name(name));
    Ok(match words.as_slice() {
        ["begin", modes @ ..] | ["start", "transaction", modes @ ..] => Command::Begin(isolation(modes)),
        ["commit" | "end"] | ["commit" | "end", "work" | "transaction"] => Command::Commit,
        ["rollback" | "abort"] | ["rollback" | "abort", "work" | "transaction"] => Command::Rollback,
        ["rollback", between @ .., name] if between.contains(&"to") => Command::RollbackTo(short_name(name)),
        ["savepoint", name] => Command::Savepoint(short_name(name)),
        ["release", name] | ["release", "savepoint", name] => Command::Release(short_name(name)),
        ["set", "transaction", "snapshot", ..] => {
            return Err(unsupported("a transaction cannot take another's snapshot"));
        }
        ["set", "transaction", modes @ ..] => set_isolation(ISOLATION, modes),
        ["set", "session", "characteristics", modes @ ..] => set_isolation(DEFAULT_ISOLATION, modes),
        ["set", "local", rest @ ..] => set(rest, true)?,
        ["set", "session", rest @ ..] | ["set", rest @ ..] => set(rest, false)?,
        ["reset", "all"] => Command::ResetAll,
        ["reset", name @ ..] => Command::Set { name: setting_name(name), value: None, is_local: false },
        ["show", "tables" | "columns" | "functions" | "full" | "extended", ..] => {
            Command::Query(places.text_of(tokens).into())
        }
        ["show", "all"] => Command::Query("select name, setting from pg_settings order by name".into()),
        ["show", name @ ..] => Command::Show(setting_name(name)),
        ["declare", name, rest @ ..] => {
            let options = &rest[..rest.iter().position(|word| *word == "for").unwrap_or(0)];
            if !options.contains(&"cursor") || options.contains(&"binary") {
                return Err(unsupported("write DECLARE name CURSOR [WITH HOLD] FOR query"));
            }
            let sql = places.text_of(&tokens[3 + options.len()..]).into();
            Command::Declare { name: short_name(name), sql, is_held: options.contains(&"with") }
        }
        ["fetch", direction @ .., "from" | "in", name] | ["fetch", direction @ .., name] => {
            Command::Fetch { name: short_name(name), most_rows: rows_to_fetch(direction)? }
        }
        ["close", name] => Command::Close(named(name)),
        ["deallocate", name] | ["deallocate", "prepare", name] => Command::Deallocate(named(name)),
        ["discard", "all"] => Command::Discard,
        ["discard", _] => Command::Nothing("DISCARD"),
        ["unlisten", _] => Command::Nothing("UNLISTEN"),
        ["copy", ..] => Command::Copy(CopyOut::read(&tokens[1..], places)?.into()),
        ["prepare" | "execute", ..] => return Err(unsupported("prepare statements through the driver, not in SQL")),
        _ => Command::Query(places.text_of(tokens).into()),
    })
}

/// The level among a transaction's modes, as a setting has it.
fn isolation(modes: &[&str]) -> Option<String> {
    let level = &modes[modes.iter().position(|word| *word == "level")? + 1..];
    Some(level[..level.len().min(if level.first() == Some(&"serializable") { 1 } else { 2 })].join(" "))
}

fn set_isolation(name: &str, modes: &[&str]) -> Command {
    isolation(modes).map_or(Command::Nothing("SET"), |level| Command::Set {
        name: name.into(),
        value: Some(level),
        is_local: false,
    })
}

fn setting_name(words: &[&str]) -> String {
    match words {
        ["time", "zone"] => "timezone".into(),
        ["transaction", "isolation", "level"] => ISOLATION.into(),
        _ => short_name(&words.concat().to_lowercase()),
    }
}

fn set(words: &[&str], is_local: bool) -> Outcome<Command> {
    let (name, value) = match (words, words.iter().position(|word| ["=", "to"].contains(word))) {
        (_, Some(sign)) => (&words[..sign], &words[sign + 1..]),
        (["time", "zone", value @ ..], _) => (&words[..2], value),
        (["names", value @ ..], _) => (&["client_encoding"][..], value),
        (["schema", value @ ..], _) => (&["search_path"][..], value),
        (["role" | "authorization", value @ ..], _) => (&["role"][..], value),
        _ => return Err(Fault::new(SYNTAX_ERROR, "syntax error: write SET name = value")),
    };
    let spaced = value.iter().map(|word| if *word == "," { ", " } else { word });
    let value = (!matches!(value, ["default" | "local"])).then(|| spaced.collect());
    Ok(Command::Set { name: setting_name(name), value, is_local })
}

fn rows_to_fetch(direction: &[&str]) -> Outcome<Option<usize>> {
    let count = match direction.strip_prefix(&["forward"]).unwrap_or(direction) {
        [] | ["next"] => Some(1),
        ["all"] => return Ok(None),
        [count] => count.parse().ok().filter(|&count| count > 0),
        _ => None,
    };
    count.map(Some).ok_or_else(|| unsupported("a cursor only goes forward, as in FETCH 100 FROM name"))
}
