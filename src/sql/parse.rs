//! From text to a parser, within limits that keep every later recursion shallow.

use std::collections::HashSet;

use datafusion::common::{Result, plan_err};
use datafusion::sql::parser::{DFParser, DFParserBuilder};
use datafusion::sql::sqlparser::keywords::{Keyword, RESERVED_FOR_COLUMN_ALIAS};
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use super::metered::{self, Metered};

const MAX_BYTES: usize = 1 << 20;
/// Brackets and subqueries inside each other.
const MAX_NESTING: usize = 50;
/// Operators and keywords in one expression, as in `a + b + c`, which is as deep a tree as it is long.
const MAX_CHAIN: usize = 500;
/// Selects, joins and further tables after a `from`.
const MAX_RELATIONS: usize = 128;

/// Without spaces and comments.
pub fn tokenize(sql: &str) -> Result<Vec<TokenWithSpan>> {
    if sql.len() > MAX_BYTES {
        return plan_err!("the SQL is {} bytes long, and the limit is {MAX_BYTES}", sql.len());
    }
    let mut tokens = Tokenizer::new(&Metered, sql).tokenize_with_location().map_err(ParserError::from)?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    for token in &mut tokens {
        if let Token::Number(digits, _) = &mut token.token {
            digits.retain(|digit| digit != '_');
        }
    }
    Ok(tokens)
}

/// `capitalized` holds the declared names that SQL would otherwise fold to lower case.
pub fn parser(mut tokens: Vec<TokenWithSpan>, capitalized: &HashSet<String>) -> Result<DFParser<'static>> {
    check_shape(&tokens)?;
    keep_capitals(&mut tokens, capitalized);
    let dialect = metered::dialect(tokens.len());
    DFParserBuilder::new(exponents_as_floats(tokens))
        .with_dialect(dialect)
        .with_recursion_limit(4 * MAX_NESTING)
        .build()
}

/// What stands between two brackets, or between `case` and `end`.
#[derive(Default)]
struct Level {
    is_case: bool,
    in_from: bool,
    /// The operators of the list item being read, and the deepest bracket in it.
    chain: usize,
    inner: usize,
    /// The depth of the deepest item so far.
    depth: usize,
}

/// Bounds the depth of the tree before it exists: even dropping a very deep one overflows the stack.
fn check_shape(tokens: &[TokenWithSpan]) -> Result<()> {
    let (mut level, mut outer, mut relations) = (Level::default(), Vec::new(), 0);
    for token in tokens {
        let keyword = if let Token::Word(word) = &token.token { word.keyword } else { Keyword::NoKeyword };
        match keyword {
            Keyword::FROM => level.in_from = true,
            Keyword::SELECT | Keyword::WHERE | Keyword::GROUP | Keyword::ORDER => level.in_from = false,
            _ => {}
        }
        let is_relation = matches!(keyword, Keyword::SELECT | Keyword::VALUES | Keyword::JOIN);
        relations += usize::from(is_relation || (level.in_from && token.token == Token::Comma));
        match (&token.token, keyword) {
            (Token::LParen | Token::LBracket | Token::LBrace, _) | (_, Keyword::CASE) => {
                level.chain += 1;
                outer.push(std::mem::replace(
                    &mut level,
                    Level { is_case: keyword == Keyword::CASE, ..Level::default() },
                ));
            }
            (Token::RParen | Token::RBracket | Token::RBrace, _) | (_, Keyword::END)
                if keyword != Keyword::END || level.is_case =>
            {
                if let Some(parent) = outer.pop() {
                    level = Level { inner: parent.inner.max(level.depth), ..parent };
                }
            }
            (Token::Comma, _) | (_, Keyword::WHEN | Keyword::SELECT) => (level.chain, level.inner) = (0, 0),
            (Token::Word(_) | Token::Number(..) | Token::SingleQuotedString(_), Keyword::NoKeyword) => {}
            _ => level.chain += 1,
        }
        level.depth = level.depth.max(level.chain + level.inner);
        if outer.len() > MAX_NESTING {
            return plan_err!("the SQL is nested more than {MAX_NESTING} levels deep");
        }
        if level.depth > MAX_CHAIN {
            return plan_err!(
                "an expression has more than {MAX_CHAIN} operators and keywords: write a list with in (…)"
            );
        }
        if relations > MAX_RELATIONS {
            return plan_err!("the SQL has more than {MAX_RELATIONS} selects and joins");
        }
    }
    Ok(())
}

/// A name that is spelled exactly as it was declared needs no quotes.
fn keep_capitals(tokens: &mut [TokenWithSpan], capitalized: &HashSet<String>) {
    let mut is_syntax = false;
    for token in tokens.iter_mut().rev() {
        if let Token::Word(word) = &token.token
            && !is_syntax
            && capitalized.contains(&word.value)
            && !RESERVED_FOR_COLUMN_ALIAS.contains(&word.keyword)
        {
            token.token = Token::make_word(&word.value, Some('"'));
        }
        // The word before these is a function or a type.
        is_syntax = matches!(token.token, Token::LParen | Token::SingleQuotedString(_));
    }
}

/// `1.5` is a decimal and `1.5e0` a float, as in standard SQL.
fn exponents_as_floats(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let mut rewritten = Vec::with_capacity(tokens.len());
    for TokenWithSpan { token, span } in tokens {
        match token {
            Token::Number(digits, _) if digits.contains(['e', 'E']) => rewritten.extend(
                [Token::make_keyword("DOUBLE"), Token::SingleQuotedString(digits)]
                    .map(|token| TokenWithSpan { token, span }),
            ),
            token => rewritten.push(TokenWithSpan { token, span }),
        }
    }
    rewritten
}
