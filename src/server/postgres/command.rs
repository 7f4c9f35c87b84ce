//! Splits a client's text into statements, and reads those that concern its session and not the data.

use std::sync::Arc;

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::fault::{FEATURE_NOT_SUPPORTED, Fault, LIMIT_EXCEEDED, Outcome, PROTOCOL_VIOLATION, SYNTAX_ERROR};
use super::request::short_name;
use crate::sql::{Places, statements, tokenize};

const MOST_STATEMENTS: usize = 1000;
/// As many as a message can give values for.
const MOST_PARAMETERS: usize = u16::MAX as usize;

#[derive(Clone)]
pub enum Command {
    Empty,
    /// Anything for the planner, which refuses what would write.
    Query(Arc<str>),
    Begin,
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

fn spell(token: &TokenWithSpan) -> String {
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
        ["begin", modes @ ..] | ["start", "transaction", modes @ ..] => check_modes(modes).map(|()| Command::Begin)?,
        ["commit" | "end"] | ["commit" | "end", "work" | "transaction"] => Command::Commit,
        ["rollback" | "abort"] | ["rollback" | "abort", "work" | "transaction"] => Command::Rollback,
        ["rollback", between @ .., name] if between.contains(&"to") => Command::RollbackTo(short_name(name)),
        ["savepoint", name] => Command::Savepoint(short_name(name)),
        ["release", name] | ["release", "savepoint", name] => Command::Release(short_name(name)),
        ["set", "transaction", modes @ ..] | ["set", "session", "characteristics", modes @ ..] => {
            check_modes(modes).map(|()| Command::Nothing("SET"))?
        }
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
        ["copy", ..] => return Err(unsupported("for a file of results use psql --csv, or `trueup query --output`")),
        ["prepare" | "execute", ..] => return Err(unsupported("prepare statements through the driver, not in SQL")),
        _ => Command::Query(places.text_of(tokens).into()),
    })
}

fn unsupported(advice: &str) -> Fault {
    Fault::new(FEATURE_NOT_SUPPORTED, format!("not supported: {advice}"))
}

pub fn check_modes(modes: &[&str]) -> Outcome {
    if modes.iter().any(|mode| ["repeatable", "serializable", "snapshot"].contains(mode)) {
        return Err(unsupported(
            "each statement reads the latest epoch, so use the isolation level READ COMMITTED, \
             and put what must agree in one statement",
        ));
    }
    Ok(())
}

fn setting_name(words: &[&str]) -> String {
    match words {
        ["time", "zone"] => "timezone".into(),
        ["transaction", "isolation", "level"] => "transaction_isolation".into(),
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
