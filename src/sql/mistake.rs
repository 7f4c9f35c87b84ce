//! DataFusion's errors, as messages for the author of the SQL.

mod wording;

use arrow::error::ArrowError;
use datafusion::common::{DataFusionError, SchemaError};
use datafusion::sql::sqlparser::parser::ParserError;

/// The most names that a message lists.
const LISTED: usize = 30;

#[derive(Debug)]
pub struct Mistake {
    pub message: String,
}

/// Where in its SQL a mistake is.
pub enum Place<'a> {
    /// Counted from 1.
    Line(usize),
    Word(&'a str),
}

impl Mistake {
    /// DataFusion gives places only as text: a line number, or the culprit in quotes.
    pub fn place(&self) -> Option<Place<'_>> {
        let line = self.message.split_once("at Line: ").and_then(|(_, rest)| rest.split(',').next()?.parse().ok());
        line.map(Place::Line).or_else(|| self.message.split(['`', '\'']).nth(1).map(Place::Word))
    }
}

impl From<&DataFusionError> for Mistake {
    fn from(error: &DataFusionError) -> Self {
        let message = match error {
            DataFusionError::Context(_, cause) | DataFusionError::Diagnostic(_, cause) => return cause.as_ref().into(),
            DataFusionError::Shared(cause) => return cause.as_ref().into(),
            DataFusionError::Collection(causes) if !causes.is_empty() => return (&causes[0]).into(),
            DataFusionError::SchemaError(cause, _) => match cause.as_ref() {
                SchemaError::FieldNotFound { field, valid_fields } => {
                    let known = valid_fields.iter().map(|column| column.name());
                    let misqualified = known.clone().any(|name| name == field.name());
                    unknown("column", &if misqualified { field.flat_name() } else { field.name.clone() }, known)
                }
                other => other.to_string(),
            },
            DataFusionError::SQL(cause, _) => match cause.as_ref() {
                ParserError::ParserError(text) | ParserError::TokenizerError(text) => format!("syntax error: {text}"),
                ParserError::RecursionLimitExceeded => "the SQL is nested too deeply".to_owned(),
            },
            DataFusionError::ArrowError(cause, _) => match cause.as_ref() {
                ArrowError::DivideByZero => "division by zero".to_owned(),
                other => other.to_string(),
            },
            DataFusionError::NotImplemented(text) => format!("not supported: {}", wording::unsupported(text)),
            other => wording::plainer(&other.message()).unwrap_or_else(|| other.message().into_owned()),
        };
        Self { message }
    }
}

/// Says that there is no `kind` called `name`, with the nearest of the `known` names, or else a list of them.
pub fn unknown<'a>(kind: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: indexmap::IndexSet<&str> = known.into_iter().collect();
    let name: String = name.chars().take(200).collect();
    let likeness = |other: &str| strsim::normalized_damerau_levenshtein(&name.to_lowercase(), &other.to_lowercase());
    let nearest = known.iter().rev().map(|other| (likeness(other), other)).max_by(|a, b| a.0.total_cmp(&b.0));
    let hint = match nearest {
        None => String::new(),
        Some((likeness, nearest)) if likeness >= 0.5 => format!("; did you mean `{nearest}`?"),
        Some(_) => {
            let listed: Vec<_> = known.iter().take(LISTED).copied().collect();
            format!("; choose from {}{}", listed.join(", "), if known.len() > LISTED { ", …" } else { "" })
        }
    };
    format!("unknown {kind} `{name}`{hint}")
}
