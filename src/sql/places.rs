//! The text of tokens, which know only their line and column.

use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan};

/// The tokens of each statement.
pub fn statements(tokens: &[TokenWithSpan]) -> impl Iterator<Item = &[TokenWithSpan]> {
    tokens.split(|token| token.token == Token::SemiColon).filter(|tokens| !tokens.is_empty())
}

pub struct Places<'a> {
    text: &'a str,
    offset: usize,
    at: Location,
}

impl<'a> Places<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, offset: 0, at: Location::new(1, 1) }
    }

    /// Tokens must be asked for in their order.
    pub fn text_of(&mut self, tokens: &[TokenWithSpan]) -> &'a str {
        let (Some(first), Some(last)) = (tokens.first(), tokens.last()) else { return "" };
        &self.text[self.advance_to(first.span.start)..self.advance_to(last.span.end)]
    }

    fn advance_to(&mut self, goal: Location) -> usize {
        while let Some(next) = self.text[self.offset..].chars().next().filter(|_| self.at < goal) {
            self.offset += next.len_utf8();
            let Location { line, column } = self.at;
            self.at = if next == '\n' { Location::new(line + 1, 1) } else { Location::new(line, column + 1) };
        }
        self.offset
    }
}
