//! Whether two answers say the same, though their systems write and type values differently.

use std::cmp::Ordering;

use serde::Serialize;

use super::super::output::counted;
use super::rows::{Kind, Row, Rows};
use crate::digits::Digits;
use crate::sql::{Zone, parse_time};

/// A float of 32 bits has about seven digits.
const SINGLE_TOLERANCE: f64 = 1e-6;
/// Up to this many rows that sorting left without a partner are tried against each other.
const MOST_RETRIED: usize = 2000;

pub struct Rules<'a> {
    /// Of dates, and of times that say nothing of theirs.
    pub zone: &'a Zone,
    pub tolerance: f64,
    /// The columns whose order counts.
    pub order: Vec<usize>,
    pub shown: usize,
}

#[derive(Serialize)]
pub struct Difference {
    pub reason: String,
    pub columns: Vec<String>,
    /// The first of the rows that differ, as each system wrote them.
    pub in_trueup: Vec<Row>,
    pub in_other: Vec<Row>,
}

enum Value {
    Null,
    /// The same text for the same integer, decimal, instant or text.
    Exact(String),
    /// With the share by which it may differ.
    Near(f64, f64),
}

impl Value {
    fn agrees(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Near(a, share), Self::Near(b, _)) if a.is_finite() && b.is_finite() => {
                (a - b).abs() <= share * a.abs().max(b.abs())
            }
            _ => self.order(other).is_eq(),
        }
    }

    fn order(&self, other: &Self) -> Ordering {
        let rank = |value: &Self| match value {
            Self::Null => 0,
            Self::Exact(_) => 1,
            Self::Near(..) => 2,
        };
        match (self, other) {
            (Self::Exact(a), Self::Exact(b)) => a.cmp(b),
            (Self::Near(a, _), Self::Near(b, _)) => a.total_cmp(b),
            _ => rank(self).cmp(&rank(other)),
        }
    }
}

/// Reads the values of one side's column, so that they can meet those of the other's.
enum Reader {
    Float(f64),
    Number,
    Time(Option<Zone>),
    Text,
}

impl Reader {
    fn new(own: &Kind, other: &Kind, tolerance: f64) -> Self {
        let is_number = |kind: &Kind| matches!(kind, Kind::Exact | Kind::Float | Kind::Single | Kind::Bool);
        match (own, other) {
            _ if is_number(own) && is_number(other) => match [own, other] {
                kinds if kinds.contains(&&Kind::Single) => Self::Float(tolerance.max(SINGLE_TOLERANCE)),
                kinds if kinds.contains(&&Kind::Float) => Self::Float(tolerance),
                _ => Self::Number,
            },
            (Kind::Time(zone), Kind::Time(_) | Kind::Date) => {
                Self::Time(zone.as_ref().and_then(|name| Zone::named(name).ok()))
            }
            (Kind::Date, Kind::Time(_)) => Self::Time(None),
            _ => Self::Text,
        }
    }

    /// What cannot be read as its kind is compared as text.
    fn read(&self, text: Option<&str>, zone: &Zone) -> Value {
        let Some(text) = text else { return Value::Null };
        let number = match text {
            "t" | "true" => "1",
            "f" | "false" => "0",
            other => other,
        };
        let value = match self {
            Self::Float(share) => number.parse::<f64>().ok().map(|float| match float.is_nan() {
                true => Value::Exact("NaN".into()),
                false => Value::Near(float, *share),
            }),
            Self::Number => Digits::read(number).map(|digits| Value::Exact(digits.trimmed().to_string())),
            Self::Time(own) => {
                parse_time(text, own.as_ref().unwrap_or(zone)).ok().map(|time| Value::Exact(time.to_string()))
            }
            Self::Text => None,
        };
        value.unwrap_or_else(|| Value::Exact(text.to_owned()))
    }
}

fn read(rows: &Rows, other: &Rows, rules: &Rules) -> Vec<Vec<Value>> {
    let kinds = rows.kinds.iter().zip(&other.kinds);
    let readers: Vec<_> = kinds.map(|(own, other)| Reader::new(own, other, rules.tolerance)).collect();
    let values =
        |row: &Row| readers.iter().zip(row).map(|(reader, text)| reader.read(text.as_deref(), rules.zone)).collect();
    rows.values.iter().map(values).collect()
}

fn agree(a: &[Value], b: &[Value]) -> bool {
    a.iter().zip(b).all(|(a, b)| a.agrees(b))
}

/// The rows of each side that have no partner on the other. A row that comes twice needs two.
fn unmatched(ours: &[Vec<Value>], theirs: &[Vec<Value>]) -> [Vec<usize>; 2] {
    // Floats sort last, since those that agree need not be equal.
    let is_near = |column: usize| ours.iter().any(|row| matches!(row[column], Value::Near(..)));
    let mut columns: Vec<_> = (0..ours.first().map_or(0, Vec::len)).collect();
    columns.sort_by_cached_key(|&column| is_near(column));
    let order = |a: &[Value], b: &[Value]| {
        columns.iter().map(|&column| a[column].order(&b[column])).find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    };
    let sorted = |rows: &[Vec<Value>]| {
        let mut indexes: Vec<_> = (0..rows.len()).collect();
        indexes.sort_by(|&a, &b| order(&rows[a], &rows[b]));
        indexes.into_iter().peekable()
    };
    let (mut left, mut right, mut only_ours, mut only_theirs) = (sorted(ours), sorted(theirs), Vec::new(), Vec::new());
    while let (Some(&a), Some(&b)) = (left.peek(), right.peek()) {
        if agree(&ours[a], &theirs[b]) {
            (_, _) = (left.next(), right.next());
        } else if order(&ours[a], &theirs[b]).is_lt() {
            only_ours.extend(left.next());
        } else {
            only_theirs.extend(right.next());
        }
    }
    only_ours.extend(left);
    only_theirs.extend(right);
    if only_ours.len().max(only_theirs.len()) <= MOST_RETRIED {
        only_ours.retain(|&a| {
            let partner = only_theirs.iter().position(|&b| agree(&ours[a], &theirs[b]));
            partner.map(|place| only_theirs.remove(place)).is_none()
        });
    }
    [only_ours, only_theirs]
}

impl Difference {
    /// Columns meet by their position, since systems name them differently.
    pub fn between(ours: Rows, theirs: Rows, rules: &Rules) -> Option<Self> {
        let found = |reason, [own, other]: [Vec<usize>; 2]| {
            let pick = |rows: &Rows, indexes: Vec<usize>| {
                indexes.into_iter().take(rules.shown).map(|index| rows.values[index].clone()).collect()
            };
            Some(Self {
                reason,
                columns: ours.names.clone(),
                in_trueup: pick(&ours, own),
                in_other: pick(&theirs, other),
            })
        };
        if ours.kinds.len() != theirs.kinds.len() {
            let columns = counted(ours.kinds.len() as u64, "column");
            return found(format!("trueup gives {columns}, and the other {}", theirs.kinds.len()), Default::default());
        }
        let (own, other) = (read(&ours, &theirs, rules), read(&theirs, &ours, rules));
        let lone = unmatched(&own, &other);
        if lone.iter().any(|rows| !rows.is_empty()) {
            let [here, there] = lone.each_ref().map(|rows| counted(rows.len() as u64, "row"));
            return found(format!("{here} only in trueup, and {there} only in the other"), lone);
        }
        let row = own.iter().zip(&other).position(|(a, b)| !rules.order.iter().all(|&key| a[key].agrees(&b[key])))?;
        found(format!("the rows are the same, but in another order from row {}", row + 1), [vec![row], vec![row]])
    }
}
