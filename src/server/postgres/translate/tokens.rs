//! Drops what Postgres's tools write only to be safe from a changed search path.

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::sql::tree::folded;

/// Text is always compared by its bytes, so any other collation is left for the planner to refuse.
const BYTEWISE: [&str; 3] = ["default", "C", "POSIX"];

/// Without `pg_catalog.`, `OPERATOR(…)` around an operator, and `COLLATE default`.
pub fn plain(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let is = |token: &TokenWithSpan, name: &str| match &token.token {
        Token::Word(word) => word.value.eq_ignore_ascii_case(name) && folded(&word.to_ident(token.span)) == name,
        _ => false,
    };
    let mut kept: Vec<TokenWithSpan> = Vec::with_capacity(tokens.len());
    for token in tokens {
        kept.push(token);
        match kept.as_slice() {
            [.., schema, period] if *period == Token::Period && is(schema, "pg_catalog") => {
                kept.truncate(kept.len() - 2)
            }
            [.., keyword, name] if is(keyword, "collate") && BYTEWISE.iter().any(|known| is(name, known)) => {
                kept.truncate(kept.len() - 2);
            }
            [.., keyword, open, sign, close]
                if (&open.token, &close.token) == (&Token::LParen, &Token::RParen) && is(keyword, "operator") =>
            {
                let sign = sign.clone();
                kept.splice(kept.len() - 4.., [sign]);
            }
            _ => {}
        }
    }
    kept
}
