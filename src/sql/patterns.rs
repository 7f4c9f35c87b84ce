//! Reads Postgres's patterns, as in `to_char(ts, 'YYYY-MM')`. To DataFusion, which knows strftime's, they are plain text.

use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{Expr, lit};

/// The first that fits counts.
const FIELDS: [(&str, &str); 18] = [
    ("YYYY", "%Y"),
    ("IYYY", "%G"),
    ("YY", "%y"),
    ("MM", "%m"),
    ("DDD", "%j"),
    ("DD", "%d"),
    ("IW", "%V"),
    ("HH24", "%H"),
    ("HH12", "%I"),
    ("HH", "%I"),
    ("MI", "%M"),
    ("SS", "%S"),
    ("MS", "%3f"),
    ("US", "%6f"),
    ("FMMonth", "%B"),
    ("FMDay", "%A"),
    ("Mon", "%b"),
    ("Dy", "%a"),
];

fn pattern_of(call: &ScalarFunction) -> Option<&str> {
    let [_, pattern] = &call.args[..] else { return None };
    pattern.as_literal()?.try_as_str()?
}

pub fn is_postgres_style(call: &ScalarFunction) -> bool {
    matches!(call.name(), "to_char" | "to_date") && pattern_of(call).is_some_and(|pattern| !pattern.contains('%'))
}

pub fn translate(mut call: ScalarFunction) -> Result<Expr> {
    let (mut rest, mut strftime) = (pattern_of(&call).unwrap_or_default(), String::new());
    while let Some(first) = rest.chars().next() {
        // Only the fields of digits mean the same in small letters.
        let fits = |name: &str| {
            rest.starts_with(name) || (!name.contains(char::is_lowercase) && rest.starts_with(&name.to_lowercase()))
        };
        let (written, meant) = match FIELDS.into_iter().find(|(name, _)| fits(name)) {
            Some(field) => field,
            None if !first.is_alphabetic() && first != '"' => (&rest[..first.len_utf8()], &rest[..first.len_utf8()]),
            None => {
                let known = FIELDS.map(|(name, _)| name).join(", ");
                return plan_err!(
                    "`{}` cannot read the pattern from `{rest:.20}` on: use {known}, or strftime's, as in '%Y-%m-%d'",
                    call.name()
                );
            }
        };
        strftime += meant;
        rest = &rest[written.len()..];
    }
    call.args[1] = lit(strftime);
    Ok(Expr::ScalarFunction(call))
}
